//! The installed Portico: its controller, and the containers of any of its pods.

use std::{net::SocketAddr, path::PathBuf};

use portico_testkit::{
    client::{Body, Client, get},
    load::Load,
};
use serde_json::Value;

use crate::kubectl::{eventually, items, run, text, until};

pub const BINARY: &str = env!("CARGO_BIN_EXE_portico");
pub const LIVE: &str = "portico.dev/Live";
const CONTROLLERS: &str = "pods -n portico-system -l app.kubernetes.io/name=portico";

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub name: String,
    pub ip: std::net::IpAddr,
    pub container: String,
}

impl Pod {
    /// Waits until there are this many pods, all of them ready.
    pub async fn ready(what: &str, count: usize) -> Vec<Self> {
        let is_staying = |pod: &Value| pod["metadata"]["deletionTimestamp"].is_null();
        let is_ready = |pod: &Value| {
            items(&pod["status"]["conditions"])
                .iter()
                .any(|c| c["type"] == "Ready" && c["status"] == "True")
        };
        let pods = until(what, |pods| {
            let staying: Vec<_> = pods.iter().filter(|pod| is_staying(pod)).collect();
            staying.len() == count && staying.iter().all(|pod| is_ready(pod))
        });
        let describe = |pod: &Value| Self {
            name: text(&pod["metadata"]["name"]).into(),
            ip: text(&pod["status"]["podIP"]).parse().unwrap(),
            container: text(&pod["status"]["containerStatuses"][0]["containerID"]).replace("containerd://", ""),
        };
        pods.await.iter().filter(|pod| is_staying(pod)).map(describe).collect()
    }

    pub async fn signal(&self, signal: &str) {
        node_state();
        run(&format!(
            "ctr -n k8s.io tasks kill --signal {signal} {}",
            self.container
        ))
        .await;
    }

    pub async fn pid(&self) -> u32 {
        node_state();
        let tasks = run("ctr -n k8s.io tasks list").await;
        tasks
            .lines()
            .find_map(|line| {
                line.strip_prefix(&self.container)?
                    .split_whitespace()
                    .next()?
                    .parse()
                    .ok()
            })
            .unwrap()
    }

    /// `field` is one of the sizes in `/proc/PID/status`.
    pub async fn mebibytes(&self, field: &str) -> f64 {
        mebibytes(self.pid().await, field)
    }

    /// Waits until this proxy finds that the other pod's host has gone silent, and then sends it no request.
    pub async fn until_it_avoids(&self, silent: &Pod, load: &Load) {
        eventually("the proxy notices", async || {
            let report = fetch((self.ip, 19100).into(), "/status").await.unwrap().1;
            report.contains("does not answer") && report.contains(&format!("{}:", silent.ip))
        })
        .await;
        // Each request that goes there ends with a retry. Those that were under way may take some seconds to.
        for _ in 0..20 {
            let before = self.metric("proxy_retries_total").await.unwrap();
            load.wait_for_each(100).await;
            if self.metric("proxy_retries_total").await == Some(before) {
                return;
            }
        }
        panic!("requests still go to {}", silent.ip);
    }

    pub async fn metric(&self, name: &str) -> Option<u64> {
        let metrics = fetch((self.ip, 19100).into(), "/metrics").await?.1;
        metrics
            .lines()
            .find_map(|line| line.strip_prefix(&format!("portico_{name} ")))?
            .parse()
            .ok()
    }
}

pub fn mebibytes(pid: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse::<f64>().ok())
        .unwrap()
        / 1024.0
}

/// The outcome and the body of one request, if there was an answer.
pub async fn fetch(address: SocketAddr, target: &str) -> Option<(String, String)> {
    let reply = Client::connect(address, false)
        .await
        .ok()?
        .try_send(get(target), Body::empty())
        .await
        .ok()?;
    Some((reply.outcome(), String::from_utf8_lossy(&reply.body).into()))
}

pub fn node_state() -> PathBuf {
    std::env::var_os("PORTICO_NODE_STATE")
        .expect("this test needs the project's own cluster, to reach its processes")
        .into()
}

pub fn in_project(path: &str) -> String {
    format!("{}/{path}", std::env::var("PORTICO_ROOT").unwrap())
}

pub async fn controllers() -> Vec<Pod> {
    Pod::ready(CONTROLLERS, 2).await
}

pub async fn leader() -> Pod {
    let pods = controllers().await;
    let holder = |lease: &Value| {
        pods.iter()
            .find(|pod| lease["spec"]["holderIdentity"] == pod.name)
            .cloned()
    };
    holder(
        &until("leases -n portico-system", |leases| {
            leases.iter().any(|lease| holder(lease).is_some())
        })
        .await[0],
    )
    .unwrap()
}

/// Ends the leader with no chance to hand its Lease over, and keeps it from coming back under the same name.
pub async fn kill_leader() {
    let killed = leader().await;
    killed.signal("SIGSTOP").await;
    run(&format!(
        "kubectl -n portico-system delete pod {} --wait=false",
        killed.name
    ))
    .await;
    killed.signal("SIGKILL").await;
    assert_ne!(leader().await.name, killed.name);
}

pub async fn stop_controllers() {
    run("kubectl -n portico-system scale deployment/portico --replicas=0").await;
    run(&format!("kubectl wait {CONTROLLERS} --for=delete --timeout=2m")).await;
}

pub async fn start_controllers() {
    run("kubectl -n portico-system scale deployment/portico --replicas=2").await;
    leader().await;
}

pub async fn upgrade(values: &str) {
    let [chart, file] = ["charts/portico", "tests/cluster/values.yaml"].map(in_project);
    let peers = std::env::var("PORTICO_NODE_STATE").map_or(file.clone(), |state| state + "/values.yaml");
    let upgrade = format!(
        "helm upgrade portico -n portico-system --reset-values --server-side=true --force-conflicts --wait {values}"
    );
    crate::kubectl::try_run(&upgrade, &[&chart, "--values", &file, "--values", &peers], "")
        .await
        .unwrap();
    leader().await;
}
