//! The OpenTelemetry collector's own receiver, which `tests/otlp` builds.

use std::{net::SocketAddr, process::Stdio};

use portico_testkit::soon;
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use crate::harness::free_port;

pub struct Receiver {
    pub address: SocketAddr,
    lines: Lines<BufReader<ChildStdout>>,
    _process: Child,
}

impl Receiver {
    /// `protocol` is `http` or `grpc`.
    pub async fn start(protocol: &str) -> Self {
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let mut process = Command::new(std::env::var("OTLP_RECEIVER").unwrap())
            .args([protocol, &address.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        assert_eq!(soon(lines.next_line()).await.unwrap().unwrap(), "ready");
        Self {
            address,
            lines,
            _process: process,
        }
    }

    pub async fn next_span(&mut self) -> Value {
        serde_json::from_str(&soon(self.lines.next_line()).await.unwrap().unwrap()).unwrap()
    }
}
