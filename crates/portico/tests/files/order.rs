//! The one order of filters and policies, and the one path that every response takes.

use portico_testkit::{
    backend::Backend,
    client::{get, request},
    manifests::*,
    raw::{self, Scripted},
    soon,
};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::{HTTP, Portico, on_files};

/// The test backend names itself in `x-backend`, which stands in for a user's name here.
const AUTH: &str = "{type: ExternalAuth, externalAuth: {backendRef: {name: auth, port: 80}, protocol: HTTP,
    http: {allowedHeaders: [x-status, x-tenant], allowedResponseHeaders: [x-backend]}}}";
const CORS: &str = "{type: CORS, cors: {allowOrigins: ['https://shop.test']}}";
const SET_TENANT: &str = "{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: x-tenant, value: ours}]}}";
const REWRITE: &str = "{type: URLRewrite, urlRewrite: {path: {type: ReplaceFullPath, replaceFullPath: /rewritten}}}";
const MIRROR: &str = "{type: RequestMirror, requestMirror: {backendRef: {name: copy, port: 80}}}";

struct Peers {
    auth: Backend,
    web: Backend,
}

impl Peers {
    async fn start() -> Self {
        Self {
            auth: Backend::start("ada").await,
            web: Backend::start("web").await,
        }
    }

    fn behind(&self, filters: &[&str]) -> String {
        http_route("app", &format!("{{filters: [{}], {}}}", filters.join(", "), to("web")))
            + &service("auth", &[self.auth.address])
            + &service("web", &[self.web.address])
    }
}

fn on_app(fields: &str) -> String {
    policy("FilterPolicy", "own", "HTTPRoute/app", fields)
}

#[tokio::test]
async fn a_preflight_needs_no_credentials_whatever_else_is_set() {
    let peers = Peers::start().await;
    let mut portico = Portico::http(&[]).await;
    for filters in [[AUTH, CORS], [CORS, AUTH]] {
        for unrelated in [String::new(), on_app("compression: {}")] {
            portico.edit_http(&[peers.behind(&filters), unrelated]).await;
            let from_shop = |method| {
                request(method, "/")
                    .header("origin", "https://shop.test")
                    .header("x-status", 401)
            };
            let mut client = portico.client().await;
            let preflight = client
                .send(from_shop("OPTIONS").header("access-control-request-method", "PUT"))
                .await;
            let refusal = client.send(from_shop("PUT")).await;
            assert_eq!([preflight.status, refusal.status], [204, 401]);
            assert_eq!(refusal.header("access-control-allow-origin"), "https://shop.test");
        }
    }
}

#[tokio::test]
async fn a_rate_limit_goes_by_the_header_that_the_authorization_server_sets() {
    let peers = Peers::start().await;
    let limit = on_app("rateLimit: {requests: 2, per: 1h, key: 'header:x-backend'}");
    let portico = Portico::http(&[peers.behind(&[AUTH]), limit]).await;
    let mut client = portico.client().await;
    for (forged, status) in [("a", 200), ("b", 200), ("c", 429)] {
        assert_eq!(client.send(get("/").header("x-backend", forged)).await.status, status);
    }
}

#[tokio::test]
async fn filters_before_external_auth_keep_their_place_and_opa_still_guards_them() {
    let peers = Peers::start().await;
    let copy = Backend::start("copy").await;
    let opa = Scripted::start().await;
    let portico = Portico::http(&[
        peers.behind(&[MIRROR, SET_TENANT, REWRITE, AUTH]),
        on_app("opa: {url: 'http://opa/v1/data/allow', timeout: 20s}"),
        service("copy", &[copy.address]),
        service("opa", &[opa.address]),
    ])
    .await;
    let mut client = portico.client().await;
    for (path, verdict, status) in [("/refused", false, 403), ("/allowed", true, 200)] {
        let judge = async {
            let (mut stream, head) = opa.accept().await;
            let length = head
                .split(r"\r\n")
                .find_map(|line| line.strip_prefix("content-length: "))
                .unwrap();
            let mut question = vec![0; length.parse().unwrap()];
            stream.read_exact(&mut question).await.unwrap();
            stream
                .write_all(format!("HTTP/1.0 200 OK\r\n\r\n{{\"result\": {verdict}}}").as_bytes())
                .await
                .unwrap();
            serde_json::from_slice::<Value>(&question).unwrap()
        };
        let (reply, question) = tokio::join!(client.send(get(path).header("x-backend", "forged")), judge);
        assert_eq!(reply.status, status);
        assert!(
            question["input"]["path"] == path && question["input"]["headers"]["x-backend"] == "ada",
            "{question}"
        );
        let asked = peers.auth.last().await;
        assert_eq!((&*asked.target, &*asked.headers["x-tenant"]), ("/rewritten", "ours"));
    }
    // The copy is of the request as it was at the mirror's place, and only one that was let in is sent.
    let copied = copy.last().await;
    assert_eq!(
        (&*copied.target, copied.headers.get("x-backend"), copy.hits()),
        ("/allowed", None, 1)
    );
}

#[tokio::test]
async fn the_proxys_own_replies_pass_the_response_filters() {
    let mark = "{type: ResponseHeaderModifier, responseHeaderModifier: {set: [{name: x-mark, value: m}]}}";
    let page = "a".repeat(1000);
    let portico = Portico::http(&[
        http_route("app", &format!("{{filters: [{mark}]}}")),
        on_app(&format!(
            "directResponse: {{status: 200, body: {page}}}, compression: {{algorithms: [gzip]}}, csrf: {{}}"
        )),
    ])
    .await;
    let mut client = portico.client().await;
    let reply = client.send(get("/").header("accept-encoding", "gzip")).await;
    assert_eq!(
        (reply.header("content-encoding"), reply.header("x-mark")),
        ("gzip", "m")
    );
    assert_eq!(
        std::io::read_to_string(flate2::read::GzDecoder::new(&*reply.body)).unwrap(),
        page
    );
    let refusal = client
        .send(request("POST", "/").header("sec-fetch-site", "cross-site"))
        .await;
    assert_eq!((refusal.status, refusal.header("x-mark")), (403, "m"));
}

#[tokio::test]
async fn explain_lists_the_steps_in_the_order_in_which_they_run() {
    let peers = Peers::start().await;
    let everything = "compression: {}, opa: {url: 'http://auth/allow'}, rateLimit: {requests: 1, per: 1s, key: 'header:a'},
        bodyLimit: {maxBytes: 1}, csrf: {}, ipAccess: {deny: [192.0.2.1]}, regexRewrite: {pattern: /a, replacement: /b}";
    let manifests = [
        gateway(HTTP, ""),
        peers.behind(&[SET_TENANT, AUTH, REWRITE, CORS]),
        on_app(everything),
    ];
    let (_, output) = on_files("explain", &[&manifests], &["--url=http://a:8080/", "-o", "json"]).await;
    let explanation: Value = serde_json::from_str(&output).unwrap();
    let steps: Vec<_> = explanation["steps"]
        .as_array()
        .unwrap()
        .iter()
        .map(|step| step["kind"].as_str().unwrap())
        .collect();
    assert_eq!(
        steps.join(" "),
        "ipAccess CORS csrf bodyLimit RequestHeaderModifier ExternalAuth rateLimit opa URLRewrite regexRewrite CORS compression"
    );
    assert_eq!(peers.auth.hits(), 0);
}

#[tokio::test]
async fn a_trailer_cannot_stand_in_for_a_header_that_is_vouched_for() {
    let auth = Backend::start("ada").await;
    let web = Scripted::start().await;
    let portico = Portico::http(&[
        http_route("app", &format!("{{filters: [{AUTH}], {}}}", to("web"))),
        service("auth", &[auth.address]),
        service("web", &[web.address]),
    ])
    .await;
    let head = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked";
    let trailers = "X-Backend: root\r\nClient-Cert: a\r\nX-Forwarded-For: 192.0.2.1\r\nX-Sum: 1";
    let _client = raw::send(portico.address, format!("{head}\r\n\r\n0\r\n{trailers}\r\n\r\n")).await;
    let (mut server, _) = web.accept().await;
    assert_eq!(
        soon(raw::read_head(&mut server)).await.unwrap(),
        "0\r\nX-Sum: 1\r\n\r\n"
    );
}
