//! Another project's server, as a process on a loopback port.

use std::{net::SocketAddr, process::Stdio};

use tokio::{
    net::TcpStream,
    process::{Child, Command},
};

use crate::harness::{eventually, free_port};

pub struct Peer {
    pub address: SocketAddr,
    _process: Child,
}

impl Peer {
    /// `$ADDRESS` and `$PORT` in an argument stand for where it is to listen.
    pub async fn start(program: &str, arguments: &[&str]) -> Self {
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let mut command = Command::new(program);
        for argument in arguments {
            let argument = argument.replace("$ADDRESS", &address.to_string());
            command.arg(argument.replace("$PORT", &address.port().to_string()));
        }
        let process = command.stdout(Stdio::null()).kill_on_drop(true).spawn();
        let process = process.unwrap_or_else(|error| panic!("this test needs {program}: {error}"));
        eventually(async || TcpStream::connect(address).await.is_ok()).await;
        Self {
            address,
            _process: process,
        }
    }
}
