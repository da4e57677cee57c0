//! Traffic through twenty minutes of changes. Memory and open files must end where they were.

use std::time::{Duration, Instant};

use portico_testkit::{backend::Backend, load::Load, manifests::*, pki::Ca};
use serde_json::json;

use crate::{
    api::{Api, application},
    portico::leader,
    space::{HTTP, Space, WITH_PARAMETERS, app, backend},
};

const MINUTES: u64 = 20;

pub async fn run() {
    let (space, address) = Space::serving("soak", 1).await;
    let ca = Ca::new("soak");
    let listeners =
        format!("{HTTP}, {{name: https, protocol: HTTPS, port: 443, tls: {{certificateRefs: [{{name: tls}}]}}}}");
    space
        .apply(&[
            secret("tls", &ca.issue(&["any.test"])),
            gateway(&listeners, WITH_PARAMETERS),
            backend("next", 1),
        ])
        .await;
    space.kubectl("rollout status deployment/next").await;
    let pods = [leader().await, space.proxies(1).await.remove(0)];
    let node = Backend::start_on("node", "10.244.0.1:0", None).await;
    let mut load = Load::start(address);
    let mut api = Api::new(&space.0).await;
    let started = Instant::now();
    load.add((pods[1].ip, 443).into(), Some(ca.client(None)));
    println!(
        "| Minute | Changes | Requests | Controller | Its files | Proxy | Its files |\n| --- | --- | --- | --- | --- | --- | --- |"
    );
    let mut changes = 0;
    for minute in 1..=MINUTES {
        space.kubectl("rollout restart deployment/next").await;
        while started.elapsed() < Duration::from_secs(60 * minute) {
            let objects: Vec<_> = (0..10)
                .flat_map(|at| application(&format!("r{}", changes + at), json!([{"name": "edge"}]), node.address))
                .collect();
            for object in &objects {
                api.create(object).await;
            }
            space
                .apply(&[
                    app(if changes % 124 == 0 { "next" } else { "web" }),
                    secret("tls", &ca.issue(&["any.test"])),
                ])
                .await;
            load.wait_for(2000).await;
            for object in objects.iter().rev() {
                api.delete(object).await;
            }
            changes += 2 * objects.len() + 2;
        }
        let mut row = format!("| {minute} | {changes} | {} |", load.check().await);
        for pod in &pods {
            let files = std::fs::read_dir(format!("/proc/{}/fd", pod.pid().await))
                .unwrap()
                .count();
            row += &format!(" {:.1} MiB | {files} |", pod.mebibytes("VmRSS").await);
        }
        println!("{row}");
    }
    println!("\nNone of {} requests failed.", load.finish().await);
}
