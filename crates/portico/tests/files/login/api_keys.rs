//! `apiKey`, alone and as one of several methods.

use base64::{Engine, prelude::BASE64_STANDARD};
use portico_testkit::{
    backend::Backend,
    browser::Browser,
    client::{get, request},
    manifests::*,
    provider::{CLIENT_SECRET, Provider, client_secret},
    tokens::Signer,
};
use serde_json::json;

use crate::harness::{HTTP, Portico, app, entries, on_files, on_route};

const API_KEY: &str = "apiKey: {secretRef: {name: keys}, clientHeader: x-client}";

fn keys() -> String {
    entries("keys", json!({"billing": "hunter2-a\n", "reports": "hunter2-b"}))
}

#[tokio::test]
async fn a_key_names_its_client_and_goes_no_further() {
    let web = Backend::start("web").await;
    let guard = on_route(
        "app",
        &format!("{API_KEY}, rateLimit: {{requests: 2, per: 1h, key: Subject}}"),
    );
    let log = policy(
        "GatewayPolicy",
        "log",
        "Gateway/edge",
        "accessLog: {fields: [status, subject]}",
    );
    let mut portico = Portico::http(&[app(&[web.address]), guard, keys(), log]).await;
    let mut client = portico.client().await;
    let with_key = |key| get("/").header("x-api-key", key).header("x-client", "forged");
    for wrong in [
        get("/"),
        with_key(""),
        with_key("hunter2"),
        with_key("hunter2-aa"),
        with_key("billing"),
    ] {
        assert_eq!(client.send(wrong).await.status, 401);
    }
    for _ in 0..2 {
        let seen = client.send(with_key("hunter2-a")).await.seen();
        assert_eq!(
            (&*seen.headers["x-client"], seen.headers.get("x-api-key")),
            ("billing", None)
        );
    }
    assert_eq!(client.send(with_key("hunter2-a")).await.status, 429);
    assert_eq!(client.send(with_key("hunter2-b")).await.status, 200);
    portico.has_said(r#""subject":"reports""#).await;
    let shown = portico.output() + &portico.admin("/config").await;
    assert!(!shown.contains("hunter2"), "{shown}");
}

#[tokio::test]
async fn keys_that_cannot_tell_clients_apart_close_the_route() {
    let web = Backend::start("web").await;
    let mut portico = Portico::http(&[]).await;
    for secret in [String::new(), entries("keys", json!({"a": "hunter2", "b": "hunter2"}))] {
        portico
            .edit_http(&[app(&[web.address]), on_route("app", API_KEY), secret])
            .await;
        let reply = portico
            .client()
            .await
            .send(get("/").header("x-api-key", "hunter2"))
            .await;
        assert_eq!(reply.status, 500);
    }
    portico.has_said("apiKey.secretRef").await;
    assert!(!portico.output().contains("hunter2"));
}

#[tokio::test]
async fn a_preflight_needs_no_key_and_a_refusal_has_cors_headers() {
    let web = Backend::start("web").await;
    let cors = "{type: CORS, cors: {allowOrigins: ['https://a.test'], allowHeaders: [x-api-key]}}";
    let route = http_route("app", &format!("{{filters: [{cors}], {}}}", to("web")));
    let portico = Portico::http(&[route, service("web", &[web.address]), on_route("app", API_KEY), keys()]).await;
    let mut client = portico.client().await;
    let preflight = request("OPTIONS", "/").header("access-control-request-method", "GET");
    for (request, status) in [(preflight, 204), (get("/"), 401)] {
        let reply = client.send(request.header("origin", "https://a.test")).await;
        assert_eq!(
            (reply.status, reply.header("access-control-allow-origin")),
            (status, "https://a.test")
        );
    }
}

/// A policy with every method that needs no other server, and a rule on the subject.
fn every_method(mode: &str, provider: &Provider, signer: &Signer) -> String {
    let fields = format!(
        "authentication: {{mode: {mode}}}, {API_KEY}, basicAuth: {{secretRef: {{name: users}}}},
         jwt: {{providers: [{{name: a, issuer: a, audiences: [api], jwks: {{inline: '{}'}}}}]}}, {},
         authorization: {{rules: [{{action: Allow, when: \"identity.subject in ['ada', 'billing', 'zoë', 'job']\"}}]}}",
        signer.jwks(),
        provider.oidc("claimsToHeaders: [{claim: sub, header: x-user}]")
    );
    // The password is "password".
    let users = opaque("users", "zoë:{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g=");
    [on_route("app", &fields), keys(), client_secret(), users].concat()
}

#[tokio::test]
async fn with_any_each_method_opens_the_route_and_one_rule_judges_them_all() {
    let provider = Provider::start().await;
    let signer = Signer::new("k");
    let web = Backend::start("web").await;
    let mut portico = Portico::http(&[app(&[web.address]), every_method("Any", &provider, &signer)]).await;
    let mut browser = Browser::new(portico.address);
    assert_eq!(browser.open("http://app.test/").await.seen().headers["x-user"], "ada");

    let mut client = portico.client().await;
    let token = |subject| signer.bearer(&json!({"iss": "a", "aud": "api", "sub": subject}));
    let basic = |pair| format!("Basic {}", BASE64_STANDARD.encode(pair));
    for (name, value, status) in [
        ("x-api-key", "hunter2-a".into(), 200),
        ("x-api-key", "hunter2-b".into(), 403),
        ("x-api-key", "wrong".into(), 401),
        ("authorization", token("job"), 200),
        ("authorization", token("other"), 403),
        ("authorization", basic("zoë:password"), 200),
        ("authorization", basic("zoë:wrong"), 401),
    ] {
        let reply = client.send(get("/").header(name, &value).header("x-user", "ada")).await;
        assert_eq!(reply.status, status, "{value}");
        assert_eq!(reply.headers.contains_key("www-authenticate"), status == 401);
        assert!(status != 200 || !reply.seen().headers.contains_key("x-user"));
    }

    provider.state().is_down = true;
    assert_eq!(client.send(get("/").header("x-api-key", "hunter2-a")).await.status, 200);
    portico
        .edit_http(&[app(&[web.address]), every_method("All", &provider, &signer)])
        .await;
    assert_eq!(client.send(get("/").header("x-api-key", "hunter2-a")).await.status, 401);
}

#[tokio::test]
async fn explain_shows_each_step_and_no_secret() {
    let provider = Provider::start().await;
    let others = "forwardAuth: {url: 'http://127.0.0.1:9/auth'}, errorPages: [{body: sorry}],
                  headers: {response: {set: [{name: x-frame-options, value: DENY}]}}";
    let manifests = [
        gateway(HTTP, ""),
        app(&[provider.address]),
        every_method("Any", &provider, &Signer::new("k")),
        policy("FilterPolicy", "others", "Gateway/edge", others),
    ];
    for format in ["text", "json"] {
        let flags = [
            "--url=http://app.test:8080/",
            "-H",
            "x-api-key: hunter2-a",
            "-o",
            format,
        ];
        let (code, output) = on_files("explain", &[&manifests], &flags).await;
        for step in [
            "apiKey",
            "oidc",
            "forwardAuth",
            "authorization",
            "errorPages",
            "x-frame-options",
        ] {
            assert!(code == Some(0) && output.contains(step), "no {step} in:\n{output}");
        }
        assert!(
            !output.contains("hunter2") && !output.contains(CLIENT_SECRET),
            "{output}"
        );
    }
    let (_, output) = on_files(
        "explain",
        &[&manifests],
        &["--url=http://app.test:8080/oauth2/callback"],
    )
    .await;
    assert!(output.contains("finishes a login"), "{output}");
    assert_eq!(provider.state().user_agent, "", "explain has called the provider");
}

#[tokio::test]
async fn a_key_is_not_logged_even_if_its_header_is_asked_for() {
    let guard = "apiKey: {secretRef: {name: keys}, header: x-token}, ipAccess: {allow: [192.0.2.1]}";
    let log = policy(
        "GatewayPolicy",
        "log",
        "Gateway/edge",
        "accessLog: {fields: [status, 'requestHeader:x-token']}",
    );
    let mut portico = Portico::http(&[app(&[]), on_route("app", guard), keys(), log]).await;
    portico
        .client()
        .await
        .send(get("/").header("x-token", "hunter2-a"))
        .await;
    portico.has_said(r#""status":403"#).await;
    assert!(!portico.output().contains("hunter2"));
}

#[tokio::test]
async fn a_client_with_a_key_cannot_supply_the_token_that_a_login_would() {
    let provider = Provider::start().await;
    let web = Backend::start("web").await;
    let guard = format!(
        "authentication: {{mode: Any}}, {API_KEY}, {}",
        provider.oidc("forwardAccessToken: true")
    );
    let portico = Portico::http(&[app(&[web.address]), on_route("app", &guard), keys(), client_secret()]).await;
    let request = get("/")
        .header("x-api-key", "hunter2-a")
        .header("authorization", "Bearer forged");
    assert_eq!(
        portico
            .client()
            .await
            .send(request)
            .await
            .seen()
            .headers
            .get("authorization"),
        None
    );
}
