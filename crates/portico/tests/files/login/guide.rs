//! Runs the manifests of the guide "Put a login in front of an app", with only the provider's address changed.

use portico_testkit::{
    backend::Backend,
    browser::Browser,
    client::{get, request},
    manifests::*,
    provider::{CLIENT_SECRET, Provider},
    raw::Scripted,
};
use serde_json::json;

use crate::harness::{Portico, entries};

const GUIDE: &str = include_str!("../../../../../docs/guides/login.md");
const PAGE: &str = "http://dashboard.example.com/reports";

/// The YAML block in the section with this title.
fn manifest(title: &str) -> String {
    let (_, section) = GUIDE.split_once(&format!("## {title}\n")).unwrap();
    let (_, block) = section.split_once("```yaml\n").unwrap();
    format!("---\n{}", block.split_once("```").unwrap().0)
}

#[tokio::test]
async fn each_step_does_what_the_guide_says() {
    let provider = Provider::start().await;
    provider.state().claims = json!({"email": "ada@example.com", "groups": ["staff"]});
    let web = Backend::start("web").await;
    let step = |title| {
        manifest(title)
            .replace("https://id.example.com", &provider.issuer())
            .replace("clientID: dashboard", "clientID: app")
    };
    let mut manifests = vec![
        step("Add the login"),
        manifest("Before you begin"),
        service("dashboard", &[web.address]),
        entries("dashboard-client", json!({"client-secret": CLIENT_SECRET})),
        entries("dashboard-keys", json!({"nightly-report": "0123456789"})),
    ];
    let mut portico = Portico::http(&manifests).await;
    let mut browser = Browser::new(portico.address);
    assert_eq!(browser.open(PAGE).await.seen().headers["x-user"], "ada@example.com");

    manifests[0] = step("Let scripts in, and decide who may do what");
    manifests.push(manifest("Show a page to those who are refused"));
    portico.edit_http(&manifests).await;
    assert_eq!(browser.fetch(PAGE).await.status, 200);
    let refused = browser.open("http://dashboard.example.com/admin").await;
    assert_eq!(refused.status, 403);
    assert!(String::from_utf8_lossy(&refused.body).contains("You may not open /admin"));
    let mut client = portico.client().await;
    for (method, status) in [("GET", 200), ("POST", 403)] {
        let script = request(method, "dashboard.example.com/reports").header("x-api-key", "0123456789");
        assert_eq!(client.send(script).await.status, status);
    }
    provider.state().claims = json!({"groups": ["admins"]});
    let reply = Browser::new(portico.address)
        .open("http://dashboard.example.com/admin")
        .await;
    assert_eq!(reply.status, 200);
}

#[tokio::test]
async fn the_manifests_for_oauth2_proxy_send_a_stranger_to_it() {
    let proxy = Scripted::start().await;
    let proxy_service = service("oauth2-proxy", &[proxy.address]).replace("port: 80,", "port: 4180,");
    let portico = Portico::http(&[
        manifest("Before you begin"),
        manifest("Keep oauth2-proxy or Authelia"),
        service("dashboard", &[]),
        proxy_service,
    ])
    .await;
    let mut client = portico.client().await;
    let answer = "HTTP/1.1 401 X\r\nconnection: close\r\n\r\n";
    let (reply, asked) = tokio::join!(client.send(get("dashboard.example.com/")), proxy.answer(answer));
    assert!(asked.starts_with("GET /oauth2/auth "), "{asked}");
    let start = format!("dashboard.example.com{}", reply.header("location"));
    let (_, asked) = tokio::join!(client.send(get(&start)), proxy.answer(answer));
    assert!(asked.starts_with("GET /oauth2/start?rd="), "{asked}");
}
