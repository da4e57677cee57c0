//! Two HAProxy hops with mutual TLS: one container in a client's pod, and one in a server's.
//!
//! Each has a sidecar's requests and seccomp profile, since both change what a system call and a wake-up cost.

use std::net::{Ipv4Addr, SocketAddr};

use portico_testkit::{manifests::object, pki::Ca};
use serde_json::json;

use crate::{
    kubectl::{items, text, try_run},
    member::Member,
    portico::Pod,
    space::{Space, backend_with},
};

/// The client's and the server's. Each pair has its own port, counted from the three below.
const MODES: [(&str, &str); 3] = [("tcp", "tcp"), ("tcp", "http"), ("http", "http")];
const LISTENED: u16 = 7000;
const CALLED_BY_CLIENT: u16 = 7100;
const CALLED_BY_PROXY: u16 = 7200;

const COMMON: &str =
    "global\n nbthread 1\n maxconn 1000\ndefaults\n timeout connect 5s\n timeout client 5m\n timeout server 5m\n";
const TLS: &str = "ssl crt /config/own.pem ca-file /config/ca.pem verify required";

#[derive(Clone, Copy, PartialEq)]
pub enum Reached {
    /// As a sidecar is. The kernel then tracks and translates each packet, and its time counts as the sender's.
    ByRedirect,
    ByAddress,
}

pub struct Haproxies {
    pub client: Member,
    pub server: Member,
    pub process_ids: Vec<u32>,
    reached: Reached,
}

impl Haproxies {
    pub async fn start(space: &Space, [client_name, server_name]: [&str; 2], reached: Reached) -> Self {
        let ca = Ca::new("bench");
        let mut inbound = String::from(COMMON);
        for (index, (_, mode)) in (0..).zip(MODES) {
            inbound += &format!("listen {index}\n mode {mode}\n bind :{} {TLS}\n", LISTENED + index);
            inbound += " server app 127.0.0.1:8080\n";
            if mode == "http" {
                inbound += " http-request set-header x-source %[ssl_c_s_dn]\n";
            }
        }
        let server = start_pod(space, server_name, &inbound, &ca).await;

        let first_port = match reached {
            Reached::ByRedirect => CALLED_BY_PROXY,
            Reached::ByAddress => LISTENED,
        };
        let mut outbound = String::from(COMMON);
        for (index, (mode, _)) in (0..).zip(MODES) {
            let next = server.at(first_port + index);
            outbound += &format!("listen {index}\n mode {mode}\n bind 127.0.0.1:{}\n", LISTENED + index);
            outbound += &format!(" server next {next} {TLS} verifyhost web.test\n");
        }
        let client = start_pod(space, client_name, &outbound, &ca).await;

        if reached == Reached::ByRedirect {
            for (index, _) in (0..).zip(MODES) {
                redirect(&client, "output", CALLED_BY_CLIENT + index, LISTENED + index).await;
                redirect(&server, "prerouting", CALLED_BY_PROXY + index, LISTENED + index).await;
            }
        }
        Self {
            process_ids: vec![process_id(space, &client).await, process_id(space, &server).await],
            client,
            server,
            reached,
        }
    }

    /// What the client calls, for that pair of modes.
    pub fn address(&self, modes: u16) -> SocketAddr {
        match self.reached {
            Reached::ByRedirect => self.server.at(CALLED_BY_CLIENT + modes),
            Reached::ByAddress => (Ipv4Addr::LOCALHOST, LISTENED + modes).into(),
        }
    }
}

async fn start_pod(space: &Space, name: &str, config: &str, ca: &Ca) -> Member {
    let pair = ca.issue(&["web.test"]);
    let files = json!({"haproxy.cfg": config, "own.pem": pair.certificate + &pair.key, "ca.pem": ca.pem()});
    let workload = backend_with(name, 1, |pod| {
        let haproxy = json!({
            "name": "haproxy",
            "image": "localhost/haproxy:dev",
            "args": ["-f", "/config/haproxy.cfg"],
            "resources": {"requests": {"cpu": "5m", "memory": "16Mi"}},
            "securityContext": pod["spec"]["containers"][0]["securityContext"],
            "volumeMounts": [{"name": "config", "mountPath": "/config"}],
        });
        pod["metadata"]["labels"]["portico.dev/mesh"] = json!("disabled");
        pod["spec"]["containers"].as_array_mut().unwrap().push(haproxy);
        pod["spec"]["volumes"] = json!([{"name": "config", "secret": {"secretName": name}}]);
    });
    let secret = object("v1", "Secret", name, &format!("stringData: {files}"));
    space.apply(&[secret, workload]).await;
    Member::of(space, name).await
}

async fn process_id(space: &Space, member: &Member) -> u32 {
    let pod = space.get(&format!("pod/{}", member.pod.name)).await;
    let mut containers = items(&pod["status"]["containerStatuses"]).iter();
    let status = containers.find(|status| status["name"] == "haproxy").unwrap();
    let haproxy = Pod {
        container: text(&status["containerID"]).replace("containerd://", ""),
        ..member.pod.clone()
    };
    haproxy.pid().await
}

async fn redirect(pod: &Member, hook: &str, from: u16, to: u16) {
    let rules = format!(
        "table ip bench {{\n chain {hook} {{\n type nat hook {hook} priority -100\n tcp dport {from} redirect to :{to}\n }}\n}}\n"
    );
    let load = format!("{} nft -f -", pod.enter().await);
    try_run(&load, &[], &rules).await.unwrap();
}
