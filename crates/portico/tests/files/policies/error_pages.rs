//! FilterPolicy: `errorPages`.

use portico_testkit::{
    backend::Backend,
    client::{Client, Reply, get, request},
    manifests::*,
    raw::Scripted,
};
use serde_json::{Value, json};

use crate::harness::{Portico, app, by_path, on_route};

fn on_gateway(pages: &str) -> String {
    policy(
        "FilterPolicy",
        "pages",
        "Gateway/edge",
        &format!("errorPages: [{pages}]"),
    )
}

fn shown(reply: &Reply) -> String {
    format!("{} {}", reply.status, String::from_utf8_lossy(&reply.body))
}

#[tokio::test]
async fn a_page_is_for_the_proxys_errors_and_for_those_of_the_backend_that_are_listed() {
    let web = Backend::start("web").await;
    let portico = Portico::http(&[
        by_path("web", "") + &service("web", &[web.address]),
        by_path("empty", "") + &service("empty", &[]),
        on_gateway("{body: 'usual ${status} ${reason}'}"),
        on_route("web", "errorPages: [{codes: [5xx, 410], configMapRef: {name: pages}}]"),
        object("v1", "ConfigMap", "pages", "data: {sorry.html: sorry}"),
    ])
    .await;
    let mut client = portico.client().await;
    assert_eq!(shown(&client.send(get("/nowhere")).await), "404 usual 404 no_route");
    assert!(shown(&client.send(get("/empty")).await).starts_with("503 usual 503"));
    for status in [410, 502] {
        let reply = client.send(get("/web").header("x-status", status)).await;
        assert_eq!(shown(&reply), format!("{status} sorry"));
        assert_eq!(reply.header("content-type"), "text/html; charset=utf-8");
    }
    assert_eq!(
        client.send(get("/web").header("x-status", 404)).await.seen().backend,
        "web"
    );
    assert_eq!(shown(&client.send(request("HEAD", "/nowhere")).await), "404 ");

    let call = request("POST", "/empty").header("content-type", "application/grpc");
    let reply = Client::http2(portico.address).await.send(call).await;
    assert_eq!((reply.header("grpc-status"), reply.body.len()), ("14", 0));
}

#[tokio::test]
async fn a_page_replaces_a_gzipped_401_and_keeps_its_challenge() {
    let web = Scripted::start().await;
    let portico = Portico::http(&[app(&[web.address]), on_gateway("{codes: [401], body: 'Please log in'}")]).await;
    let mut client = portico.client().await;
    let answer = "HTTP/1.1 401 X\r\nwww-authenticate: Basic\r\ncontent-encoding: gzip\r\ncontent-length: 3\r\netag: \"a\"\r\n\r\nzip";
    let (reply, _) = tokio::join!(client.send(get("/")), web.answer(answer));
    assert_eq!(shown(&reply), "401 Please log in");
    let headers = ["www-authenticate", "content-encoding", "content-length", "etag"].map(|name| reply.header(name));
    assert_eq!(headers, ["Basic", "", "13", ""]);
}

#[tokio::test]
async fn what_a_client_chose_stays_text_in_a_page() {
    let mut portico = Portico::http(&[on_gateway("{body: '<p>${path} ${other}</p>'}")]).await;
    let mut client = portico.client().await;
    let path = "/a'&\"${status}";
    assert_eq!(
        shown(&client.send(get(path)).await).matches(['\'', '"', '{']).count(),
        1
    );

    portico
        .edit_http(&[on_gateway(
            r#"{contentType: application/json, body: '{"path": "${path}"}'}"#,
        )])
        .await;
    let page: Value = serde_json::from_slice(&client.send(get("/a',b&c")).await.body).unwrap();
    assert_eq!(page, json!({"path": "/a',b&c"}));
}

#[tokio::test]
async fn a_service_is_told_of_the_error_and_not_of_the_clients_credentials() {
    let pages = Backend::start("pages").await;
    let from_service = on_gateway("{backendRef: {name: pages, port: 80, path: '/${status}.html'}}, {body: spare}");
    let portico = Portico::http(&[from_service, service("pages", &[pages.address])]).await;
    let mut client = portico.client().await;
    let reply = client
        .send(request("DELETE", "/a?token=1").header("cookie", "a=1"))
        .await;
    let seen = reply.seen();
    assert_eq!((reply.status, &*seen.method, &*seen.target), (404, "GET", "/404.html"));
    let headers = ["x-code", "x-original-uri", "cookie"].map(|name| seen.headers.get(name));
    assert_eq!(json!(headers), json!(["404", "/a", null]));

    pages.stop().await;
    assert_eq!(shown(&client.send(get("/")).await), "404 spare");
}

#[tokio::test]
async fn a_page_that_is_missing_closes_nothing() {
    let web = Backend::start("web").await;
    let mut portico = Portico::http(&[app(&[web.address])]).await;
    portico
        .edit_http(&[
            app(&[web.address]),
            on_gateway("{codes: [500], configMapRef: {name: absent}}"),
        ])
        .await;
    let mut client = portico.client().await;
    assert_eq!(client.outcome("/").await, "web");
    assert_eq!(
        client.send(get("/").header("x-status", 500)).await.seen().backend,
        "web"
    );
    portico.has_said("absent").await;
}

#[tokio::test]
async fn a_page_shows_the_url_from_before_a_rewrite() {
    let rewrite = "{type: URLRewrite, urlRewrite: {hostname: internal.test, path: {type: ReplaceFullPath, replaceFullPath: /inner}}}";
    let route = http_route("app", &format!("{{filters: [{rewrite}], {}}}", to("web")));
    let portico = Portico::http(&[route, service("web", &[]), on_gateway("{body: '${host}${path}'}")]).await;
    assert_eq!(
        shown(&portico.client().await.send(get("shop.test/a")).await),
        "503 shop.test/a"
    );
}
