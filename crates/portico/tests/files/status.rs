//! The flags of `status`, and the causes that it finds in files.

use std::{fs, process::Stdio};

use portico_testkit::{manifests::*, soon};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::harness::{BINARY, app, on_files};

const OPEN: &str = "{name: http, protocol: HTTP, port: 80, allowedRoutes: {namespaces: {from: All}}}";

#[tokio::test]
async fn the_flags_keep_one_namespace_and_its_problems() {
    let team = |name: &str, endpoints: &[std::net::SocketAddr]| {
        let route = http_route(&format!("{name}/app"), &format!("{{{}}}", to("web")));
        route.replace("name: edge", "name: edge, namespace: default") + &service(&format!("{name}/web"), endpoints)
    };
    let manifests = [
        gateway(OPEN, ""),
        team("good", &["10.0.0.1:80".parse().unwrap()]),
        team("bad", &[]),
    ];
    let status = async |flags| on_files("status", &[&manifests], flags).await.1;

    let own = status(&["-n", "good"]).await;
    assert!(
        own.contains("Gateway default/edge") && own.contains("good/web") && !own.contains("bad/"),
        "{own}"
    );
    let problems = status(&["--problems"]).await;
    assert!(
        problems.contains("bad/web") && !problems.contains("good/"),
        "{problems}"
    );
    assert_eq!(status(&["--problems", "-n", "good"]).await, "There are no problems.\n");
    assert!(
        status(&["-n", "none"])
            .await
            .contains("no Gateways or routes in this namespace")
    );
}

#[tokio::test]
async fn it_tells_why_a_service_has_no_endpoint() {
    let unready = "endpoints: [{addresses: [10.0.0.1], conditions: {ready: false}}]";
    let cases = [
        ("endpoints: []", "its selector matches no running pod"),
        ("endpoints: [{addresses: [10.0.0.1]}]", "a container port with the name"),
        (&format!("ports: [{{port: 80}}]\n{unready}"), "its one pod is not ready"),
    ];
    for (fields, cause) in cases {
        let manifests = [
            gateway(OPEN, ""),
            app(&[]),
            slice("web", "web", &format!("addressType: IPv4\n{fields}")),
        ];
        let (_, tree) = on_files("status", &[&manifests], &[]).await;
        assert!(tree.contains(cause), "{tree}");
    }
}

#[tokio::test]
async fn watching_draws_again_after_a_change() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, gateway(OPEN, "")).unwrap();
    let mut process = Command::new(BINARY)
        .args(["status", "--watch", file.path().to_str().unwrap()])
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
    let mut until = async |text| while !soon(lines.next_line()).await.unwrap().unwrap().contains(text) {};
    until("Listener http").await;
    fs::write(&file, gateway(OPEN, "") + &app(&[])).unwrap();
    until("HTTPRoute default/app").await;
}
