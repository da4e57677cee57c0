//! How a policy reaches a server outside.

use std::sync::Arc;

use portico_testkit::{
    backend::Backend,
    client::get,
    manifests::*,
    pki::Ca,
    raw::{self, Scripted},
};
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::harness::{HTTP, Portico, app, on_route};

#[tokio::test]
async fn a_call_goes_through_https_proxy_and_still_verifies_the_server() {
    let ca = Ca::new("test");
    let auth = Backend::start_tls("auth", ca.issue(&["auth.example.test"]).server(None)).await;
    let web = Backend::start("web").await;
    let asked = Arc::new(std::sync::Mutex::new(String::new()));
    let noted = asked.clone();
    let proxy = raw::serve(move |mut client, _| {
        let noted = noted.clone();
        async move {
            let head = raw::read_head(&mut client).await?;
            *noted.lock().unwrap() = head;
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.ok()?;
            let mut server = TcpStream::connect(auth.address).await.ok()?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await.ok()
        }
    });
    let proxy = format!("http://ada:word@{}", proxy.await);
    let roots = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&roots, ca.pem()).unwrap();
    let variables = [
        ("HTTPS_PROXY", &*proxy),
        ("NO_PROXY", ""),
        ("SSL_CERT_FILE", roots.path().to_str().unwrap()),
    ];

    for (host, outcome) in [("auth.example.test", "web"), ("other.example.test", "503")] {
        let guard = on_route("app", &format!("forwardAuth: {{url: 'https://{host}/verify'}}"));
        let portico = Portico::start_with_variables(&[gateway(HTTP, ""), app(&[web.address]), guard], &variables).await;
        assert_eq!(
            portico.client().await.outcome("/").await,
            outcome,
            "{}",
            portico.output()
        );
        let head = asked.lock().unwrap().to_lowercase();
        assert!(head.starts_with(&format!("connect {host}:443 ")) && head.contains("proxy-authorization: basic"));
    }
}

#[tokio::test]
async fn a_failed_call_is_logged_with_its_status_and_url_but_no_query() {
    let server = Scripted::start().await;
    let url = format!("http://{}/v1/data/allow", server.address);
    let opa = format!("opa: {{url: '{url}?key=hunter2', tokenSecretRef: {{name: token}}, timeout: 20s}}");
    let mut portico = Portico::http(&[app(&[]), on_route("app", &opa), opaque("token", "hunter2\n")]).await;
    let mut client = portico.client().await;
    let answer = server.answer("HTTP/1.1 418 X\r\ncontent-length: 0\r\n\r\n");
    let (reply, asked) = tokio::join!(client.send(get("/")), answer);
    assert_eq!(reply.status, 502);
    let asked = asked.to_lowercase();
    assert!(
        asked.contains("authorization: bearer hunter2\\r") && asked.contains("user-agent: portico/"),
        "{asked}"
    );
    portico.has_said(url.trim_start_matches("http://")).await;
    assert!(
        portico.output().contains("418") && !portico.output().contains("hunter2"),
        "{}",
        portico.output()
    );
}
