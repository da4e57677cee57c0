//! `examples/aws-nlb`, behind a stand-in for AWS's balancer and its controller. Nothing here has run on AWS.
//!
//! The stand-in has the habits that lose connections. It speaks the PROXY protocol, in its health checks too. It begins
//! to use a pod only after three checks, ten seconds apart. It goes on sending new connections to a stopping pod for
//! the whole of the example's deregistration delay.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use portico_testkit::{load::Load, manifests::*, raw};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncWriteExt, copy_bidirectional},
    net::TcpStream,
    sync::watch,
    time::{Instant, interval},
};

use crate::{
    kubectl::{items, text, try_run},
    portico::node_state,
    space::{Space, backend},
};

const EXAMPLE: &str = include_str!("../../../../../examples/aws-nlb/gateway.yaml");
const GATE: &str = "target-health.elbv2.k8s.aws/stand-in";
const REGISTRATION: Duration = Duration::from_secs(30);
/// Version 2, from 192.0.2.7 to 192.0.2.1.
const PROXY_HEADER: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x07\xc0\0\x02\x01\x30\x39\0\x50";

enum Target {
    Registering(Instant),
    InUse,
    Deregistering(Instant),
    Unused,
}

fn deregistration_delay() -> Duration {
    let (_, rest) = EXAMPLE.split_once("deregistration_delay.timeout_seconds=").unwrap();
    Duration::from_secs(rest.split(',').next().unwrap().parse().unwrap())
}

async fn is_healthy(pod: IpAddr) -> bool {
    let Ok(mut stream) = TcpStream::connect((pod, 19100)).await else {
        return false;
    };
    let check = [PROXY_HEADER, b"GET /readyz HTTP/1.1\r\nhost: a\r\n\r\n"].concat();
    stream.write_all(&check).await.is_ok() && raw::read_rest(&mut stream).await.starts_with("HTTP/1.1 200")
}

/// Never returns. It keeps `in_use` to the pods that get new connections, and opens their readiness gates.
async fn follow_pods(space: &Space, in_use: &watch::Sender<Vec<IpAddr>>) {
    let mut targets = BTreeMap::<IpAddr, Target>::new();
    let mut pace = interval(Duration::from_secs(2));
    loop {
        pace.tick().await;
        for pod in items(&space.get("pods -l portico.dev/proxy").await["items"]) {
            let Ok(address) = text(&pod["status"]["podIP"]).parse() else {
                continue;
            };
            let is_stopping = pod["metadata"]["deletionTimestamp"].is_string();
            let next = match targets.get(&address) {
                None if is_healthy(address).await => Target::Registering(Instant::now()),
                Some(Target::Registering(since)) if since.elapsed() > REGISTRATION && is_healthy(address).await => {
                    open_gate(space, pod).await;
                    Target::InUse
                }
                Some(Target::InUse) if is_stopping => Target::Deregistering(Instant::now()),
                _ => continue,
            };
            targets.insert(address, next);
        }
        for target in targets.values_mut() {
            if matches!(target, Target::Deregistering(since) if since.elapsed() > deregistration_delay()) {
                *target = Target::Unused;
            }
        }
        let used = targets
            .iter()
            .filter(|(_, target)| matches!(target, Target::InUse | Target::Deregistering(_)));
        in_use.send_replace(used.map(|(address, _)| *address).collect());
    }
}

async fn open_gate(space: &Space, pod: &Value) {
    let status = json!({"status": {"conditions": [{"type": GATE, "status": "True"}]}});
    let patch = format!(
        "kubectl -n {} patch pod {} --subresource=status -p",
        space.0,
        text(&pod["metadata"]["name"])
    );
    try_run(&patch, &[&status.to_string()], "").await.unwrap();
}

async fn start_front(in_use: watch::Receiver<Vec<IpAddr>>) -> SocketAddr {
    raw::serve(move |mut client, _| {
        let target = fastrand::choice(in_use.borrow().clone());
        async move {
            let mut pod = TcpStream::connect((target?, 80)).await.ok()?;
            pod.set_nodelay(true).ok()?;
            pod.write_all(PROXY_HEADER).await.ok()?;
            copy_bidirectional(&mut client, &mut pod).await.ok()
        }
    })
    .await
}

#[tokio::test]
#[ignore = "long"]
async fn the_aws_example_loses_nothing_in_a_rollout_behind_a_stand_in_balancer() {
    node_state();
    let space = Space::new("nlb").await;
    // AWS's controller adds the gate with a webhook. Here the class does.
    let gated = format!("deployment: {{podTemplate: {{spec: {{readinessGates: [{{conditionType: {GATE}}}]}}}}}}");
    let reference = format!(
        "{{group: portico.dev, kind: GatewayParameters, name: class, namespace: {}}}",
        space.0
    );
    let example = EXAMPLE
        .replace("minReplicas: 3", "minReplicas: 1")
        .replace("500m", "5m");
    space
        .apply(&[
            own("GatewayParameters", "class", &gated),
            spec(
                "GatewayClass",
                &space.0,
                &format!("controllerName: portico.dev/gateway, parametersRef: {reference}"),
            ),
            format!(
                "---\n{}",
                example.replace("ClassName: portico", &format!("ClassName: {}", space.0))
            ),
            backend("web", 1),
            spec(
                "HTTPRoute",
                "app",
                &format!("parentRefs: [{{name: public}}], rules: [{{{}}}]", to("web")),
            ),
        ])
        .await;
    let (sender, mut in_use) = watch::channel(Vec::new());
    let front = start_front(in_use.clone()).await;
    let scenario = async {
        let old = in_use.wait_for(|pods| !pods.is_empty()).await.unwrap()[0];
        space.wait_live("httproute/app", "2m").await.unwrap();
        let load = Load::start(front);
        space.kubectl("rollout restart deployment/public-portico").await;
        in_use.wait_for(|pods| !pods.contains(&old)).await.unwrap();
        load.finish().await
    };
    tokio::select! {
        requests = tokio::time::timeout(2 * deregistration_delay(), scenario) => eprintln!("none of {} requests failed", requests.unwrap()),
        () = follow_pods(&space, &sender) => {}
    }
    space.kubectl(&format!("delete gatewayclass/{}", space.0)).await;
    space.kubectl("delete gateway/public").await;
    space
        .kubectl("delete pods -l portico.dev/proxy --grace-period=1 --wait=false")
        .await;
}
