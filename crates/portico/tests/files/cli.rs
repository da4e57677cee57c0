//! `demo`, `check`, the admin port, and what `run` does when it cannot start.

use portico_testkit::{
    backend::Backend,
    client::{Client, get, request},
    manifests::*,
};
use serde_json::Value;

use crate::harness::{BINARY, HTTP, Portico, ROOT, on_files, program};

async fn on_file(command: &str, manifests: &[String], flags: &[&str]) -> (Option<i32>, String) {
    on_files(command, &[manifests], flags).await
}

#[tokio::test]
async fn the_demo_serves_what_it_suggests() {
    let mut portico = Portico::launch(|_, port| vec!["demo".into(), format!("--port={port}")]).await;
    portico.expect("a redirect").await;
    let mut client = portico.client().await;
    for (ask, expected) in [
        (get("/"), "blue"),
        (get("/").header("x-version", "green"), "green"),
        (get("/split"), "/split"),
        (get("/api/v1/users"), "\"/users"),
    ] {
        assert!(
            String::from_utf8_lossy(&client.send(ask).await.body).contains(expected),
            "{expected}"
        );
    }
    assert_eq!(client.outcome("/old").await, "301");
    assert!(!portico.output().contains("problem"));
}

#[tokio::test]
async fn check_tells_fine_from_troubled_from_refused() {
    let edge = gateway(HTTP, "");
    let app = http_route("app", &format!("{{{}}}", to("web")));
    assert_eq!(
        on_file("check", &[edge.clone(), app.clone(), service("web", &[])], &[])
            .await
            .0,
        Some(0)
    );
    assert_eq!(
        on_file("check", &[edge.clone(), app.clone()], &["--class=other"])
            .await
            .0,
        Some(0)
    );
    assert_eq!(
        on_file("check", &[edge.clone(), app.replace("port", "prot")], &[])
            .await
            .0,
        Some(2)
    );
    assert_eq!(program(BINARY, &["check", "no-such-file"]).await.0, Some(2));

    let (code, output) = on_file("check", &[edge, app], &["-o", "json"]).await;
    let list: Value = serde_json::from_str(&output).unwrap();
    assert_eq!(
        (
            code,
            &list["kind"],
            &list["items"][0]["status"]["listeners"][0]["attachedRoutes"]
        ),
        (Some(1), &"List".into(), &1.into())
    );
    assert_eq!(
        list["items"][1]["status"]["parents"][0]["conditions"][1]["reason"],
        "BackendNotFound"
    );
}

#[tokio::test]
async fn the_examples_have_nothing_to_fix() {
    let folders: Vec<_> = std::fs::read_dir(format!("{ROOT}/examples"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(!folders.is_empty());
    for folder in folders {
        let (code, output) = program(BINARY, &["check", folder.to_str().unwrap()]).await;
        assert!(code == Some(0) && output.contains("Nothing to fix"), "{output}");
    }
}

#[tokio::test]
async fn run_says_why_it_cannot_start() {
    let first = Portico::start_with(&[gateway(HTTP, "")], &["--threads=2"]).await;
    let (code, output) = on_file(
        "run",
        &[gateway(&HTTP.replace("$PORT", &first.address.port().to_string()), "")],
        &["--threads=2"],
    )
    .await;
    assert!(code == Some(2) && output.contains("in use"), "{output}");
    let (code, output) = on_file("run", &[gateway("", "")], &[]).await;
    assert!(code == Some(2) && output.contains("spec.listeners"), "{output}");
}

#[tokio::test]
async fn the_admin_port_is_read_only_and_out_of_a_routes_reach() {
    let mut portico = Portico::http(&[]).await;
    portico
        .edit_http(&[
            http_route("app", &format!("{{{}}}", to("admin"))),
            service("admin", &[portico.admin]),
        ])
        .await;
    assert_eq!(portico.client().await.outcome("/config").await, "403");
    assert_eq!(
        Client::http1(portico.admin)
            .await
            .send(request("POST", "/config"))
            .await
            .status,
        405
    );
    assert_eq!(
        (
            &*portico.admin("/readyz").await,
            portico.metric("responses_total{class=\"4xx\"}").await
        ),
        ("ok\n", 1)
    );
}

#[tokio::test]
async fn the_policies_in_the_manual_are_accepted() {
    for page in ["gateway", "backend", "filter"] {
        let text = std::fs::read_to_string(format!("{ROOT}/docs/reference/{page}-policy.md")).unwrap();
        let examples: Vec<_> = text
            .split("```yaml")
            .skip(1)
            .map(|block| format!("---{}", block.split("```").next().unwrap()))
            .collect();
        let (code, output) = on_file("check", &examples, &[&format!("{ROOT}/examples/policies/gateway.yaml")]).await;
        assert!(
            code == Some(0) && !examples.is_empty() && output.matches("Policy default/").count() == examples.len(),
            "{output}"
        );
    }
}

#[tokio::test]
async fn the_local_example_serves_two_programs() {
    let site = Backend::start("site").await;
    let api = Backend::start("api").await;
    let mut example = std::fs::read_to_string(format!("{ROOT}/examples/local/gateway.yaml"))
        .unwrap()
        .replace("port: 8080", "port: $PORT");
    for (port, backend) in [(9001, &site), (9002, &api)] {
        example = example.replace(
            &format!("port: {port}}}"),
            &format!("port: {}}}", backend.address.port()),
        );
    }
    let portico = Portico::start(&[example]).await;
    let mut client = portico.client().await;
    let seen = client.send(get("/api/users")).await.seen();
    assert_eq!(
        (&*client.outcome("/").await, &*seen.backend, &*seen.target),
        ("site", "api", "/users")
    );
}

#[tokio::test]
async fn bash_completes_a_flag() {
    let script = r#"source <("$0" completions bash); COMP_WORDS=(portico explain --ur); COMP_CWORD=2; _portico portico --ur explain; echo $COMPREPLY"#;
    assert_eq!(program("bash", &["-c", script, BINARY]).await.1, "--url\n");
}
