//! `portico run` in network and mount namespaces of its own. It needs root, as the cluster does, and no cluster.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr, SocketAddrV4},
    process::Stdio,
};

use portico_testkit::{
    manifests::{gateway, policy},
    soon,
};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::{inside::Inside, portico::BINARY};

pub const PROXY: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8080));
pub const BACKEND: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 8081));

const START: &str = r#"ip link set lo up
mount --bind hosts /etc/hosts
mount --bind resolv.conf /etc/resolv.conf
exec "$0" run --threads=1 manifests/all.yaml >access.log"#;

/// Its only network is loopback, and its resolver is whatever listens there.
pub struct LoneProxy {
    pub network: Inside,
    pub process: Child,
    pub folder: TempDir,
}

impl LoneProxy {
    /// With the Gateway `edge`, and an access log. `hosts` is the content of `/etc/hosts`.
    pub async fn start(manifests: &[String], hosts: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let gateway = gateway("{name: http, protocol: HTTP, port: 8080}", "");
        let log = policy("GatewayPolicy", "log", "Gateway/edge", "accessLog: {}");
        fs::create_dir(folder.path().join("manifests")).unwrap();
        for (name, content) in [
            ("manifests/all.yaml", &*(gateway + &log + &manifests.concat())),
            ("hosts", hosts),
            ("resolv.conf", "nameserver 127.0.0.1\noptions timeout:30 attempts:5\n"),
        ] {
            fs::write(folder.path().join(name), content).unwrap();
        }
        let mut process = Command::new("unshare")
            .args(["--net", "--mount", "sh", "-ec", START, BINARY])
            .current_dir(&folder)
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(process.stderr.as_mut().unwrap()).lines();
        let mut said = String::new();
        while !said.contains("Listening on") {
            let line = soon(lines.next_line()).await.unwrap();
            said += &line.unwrap_or_else(|| panic!("the proxy did not start: {said}"));
        }
        Self {
            network: Inside::of_process(process.id().unwrap()),
            process,
            folder,
        }
    }
}
