//! Other projects' own servers. `tests/peers` builds ZITADEL's provider, and a server of Envoy's ext_authz protos.

use portico_testkit::{
    backend::Backend,
    browser::{Browser, parameters},
    client::{Reply, get, request},
    manifests::*,
};
use serde_json::{Value, json};

use crate::{
    harness::{Portico, app, by_path, entries, on_route},
    peer::Peer,
};

const CALLBACK: &str = "http://app.test/oauth2/callback";
const PAGE: &str = "http://app.test/reports?year=1&q=a%26b";
/// The address of the user in ZITADEL's example.
const EMAIL: &str = "test-user2@zitadel.ch";

async fn start_peer(arguments: &[&str]) -> Peer {
    Peer::start(&std::env::var("PEERS").unwrap(), arguments).await
}

/// Opens the page, and fills in the provider's form.
async fn log_in(browser: &mut Browser, provider: &Peer) -> Reply {
    browser.open(PAGE).await;
    let id = &parameters(&browser.url)["authRequestID"];
    let fields = [("id", &**id), ("username", "test-user2"), ("password", "verysecure")];
    browser
        .submit(&format!("http://{}/login/username", provider.address), &fields)
        .await
}

#[tokio::test]
#[ignore = "needs tests/peers"]
async fn a_user_logs_in_and_out_through_a_real_provider() {
    let provider = start_peer(&["provider", "$ADDRESS", CALLBACK]).await;
    let web = Backend::start("web").await;
    let oidc = format!(
        "oidc: {{issuer: 'http://{}', clientID: web, clientSecretRef: {{name: client}}, forwardAccessToken: true,
          scopes: [email, offline_access], claimsToHeaders: [{{claim: email, header: x-email}}]}}",
        provider.address
    );
    let portico = Portico::http(&[app(&[web.address]), on_route("app", &oidc), opaque("client", "secret")]).await;
    let mut browser = Browser::new(portico.address);
    let seen = log_in(&mut browser, &provider).await.seen();
    assert_eq!((&*browser.url, &*seen.headers["x-email"]), (PAGE, EMAIL));

    let user_info =
        || get(&format!("{}/userinfo", provider.address)).header("authorization", &seen.headers["authorization"]);
    assert_eq!(browser.send(user_info(), "").await.status, 200);
    browser.open("http://app.test/oauth2/logout").await;
    assert!(browser.url.ends_with("/logged-out"), "{}", browser.url);
    assert_eq!(browser.fetch(PAGE).await.status, 401);
    assert_ne!(browser.send(user_info(), "").await.status, 200);
}

#[tokio::test]
#[ignore = "needs tests/peers and oauth2-proxy"]
async fn oauth2_proxy_works_as_it_is_documented_for_nginx_and_for_traefik() {
    let provider = start_peer(&["provider", "$ADDRESS", CALLBACK]).await;
    let flags = format!(
        "--http-address=$ADDRESS --provider=oidc --oidc-issuer-url=http://{}/ --client-id=web --client-secret=secret \
         --cookie-secret=0123456789abcdef --cookie-secure=false --email-domain=* --whitelist-domain=app.test \
         --reverse-proxy --set-xauthrequest --skip-provider-button --upstream=static://202",
        provider.address
    );
    let proxy = Peer::start("oauth2-proxy", &flags.split_whitespace().collect::<Vec<_>>()).await;
    let web = Backend::start("web").await;
    for way in [
        "url: 'http://oauth2:80/oauth2/auth', signInURL: /oauth2/start",
        "url: 'http://oauth2:80/'",
    ] {
        let guard = format!(
            "forwardAuth: {{{way}, responseHeaders: [x-auth-request-email]}},
             authorization: {{rules: [{{action: Allow, when: \"identity.subject == 'id2'\"}}]}}"
        );
        let own_paths = by_path("oauth2", "") + &service("oauth2", &[proxy.address]);
        let portico = Portico::http(&[app(&[web.address]), on_route("app", &guard), own_paths]).await;
        let mut browser = Browser::new(portico.address);
        let seen = log_in(&mut browser, &provider).await.seen();
        assert_eq!(
            (&*browser.url, &*seen.headers["x-auth-request-email"]),
            (PAGE, EMAIL),
            "{way}"
        );
        browser.load("http://app.test/oauth2/sign_out").await;
        assert_eq!(browser.load(PAGE).await.status, 302);
    }
}

#[tokio::test]
#[ignore = "needs opa"]
async fn opa_decides_by_the_request_and_the_identity() {
    let folder = tempfile::tempdir().unwrap();
    let rules = "package http\nallow if {\n input.claims.sub == \"billing\"\n input.method == \"GET\"\n}\n";
    let own_rules = "package system.authz\ndefault allow := false\nallow if input.identity == \"hunter2\"\n";
    std::fs::write(folder.path().join("http.rego"), rules).unwrap();
    std::fs::write(folder.path().join("system.rego"), own_rules).unwrap();
    let flags =
        "run --server --addr=$ADDRESS --skip-version-check --authentication=token --authorization=basic -l error";
    let mut arguments: Vec<_> = flags.split(' ').collect();
    arguments.push(folder.path().to_str().unwrap());
    let opa = Peer::start("opa", &arguments).await;
    let web = Backend::start("web").await;
    let guard = format!(
        "apiKey: {{secretRef: {{name: keys}}}},
         opa: {{url: 'http://{}/v1/data/http/allow', tokenSecretRef: {{name: token}}, timeout: 20s}}",
        opa.address
    );
    let keys = entries("keys", json!({"billing": "key-one", "reports": "key-two"}));
    let with_token = |token| {
        [
            app(&[web.address]),
            on_route("app", &guard),
            keys.clone(),
            opaque("token", token),
        ]
    };
    let mut portico = Portico::http(&with_token("hunter2")).await;
    let mut client = portico.client().await;
    for (method, key, status) in [
        ("GET", "key-one", 200),
        ("POST", "key-one", 403),
        ("GET", "key-two", 403),
    ] {
        assert_eq!(
            client.send(request(method, "/").header("x-api-key", key)).await.status,
            status
        );
    }
    portico.edit_http(&with_token("wrong")).await;
    assert_eq!(client.send(get("/").header("x-api-key", "key-one")).await.status, 502);
}

async fn start_ext_authz(web: &Backend) -> (Peer, Portico) {
    let auth = start_peer(&["authz", "$ADDRESS"]).await;
    let filter = "{type: ExternalAuth, externalAuth: {backendRef: {name: auth, port: 80}, protocol: GRPC, grpc: {},
                   forwardBody: {maxSize: 100}}}";
    let route = http_route("app", &format!("{{filters: [{filter}], {}}}", to("web")));
    let portico = Portico::http(&[route, service("auth", &[auth.address]), service("web", &[web.address])]).await;
    (auth, portico)
}

#[tokio::test]
#[ignore = "needs tests/peers"]
async fn envoys_protos_read_the_question_as_envoy_would_ask_it() {
    let web = Backend::start("web").await;
    let (_auth, portico) = start_ext_authz(&web).await;
    let asking = request("POST", "app.test/a?b=c").header("x-two", 1).header("x-two", 2);
    let reply = portico.client().await.send_body(asking, "hello").await;
    assert_eq!(reply.status, 403);
    let asked = serde_json::from_slice::<Value>(&reply.body).unwrap()["attributes"].take();
    let http = &asked["request"]["http"];
    assert_eq!(
        json!(["method", "path", "host", "scheme", "protocol", "body", "size"].map(|name| &http[name])),
        json!(["POST", "/a?b=c", "app.test", "http", "HTTP/1.1", "hello", "5"])
    );
    assert_eq!(
        json!([http["headers"][":path"], http["headers"]["x-two"]]),
        json!(["/a?b=c", "1,2"])
    );
    assert_eq!(asked["source"]["address"]["socketAddress"]["address"], "127.0.0.1");
    assert_eq!(
        asked["destination"]["address"]["socketAddress"]["portValue"],
        portico.address.port()
    );
    assert!(
        asked["request"]["time"].is_string() && http["id"].is_string(),
        "{asked}"
    );
}

#[tokio::test]
#[ignore = "needs tests/peers"]
async fn an_answer_in_envoys_protos_does_what_it_does_in_envoy() {
    let web = Backend::start("web").await;
    let (_auth, portico) = start_ext_authz(&web).await;
    let mut client = portico.client().await;
    let answered = |answer: Value| get("/a?drop=1&keep=%2F&set=old").header("x-answer", answer.to_string());
    let header = |key: &str, value: &str| json!({"key": key, "value": value});
    let allowed = json!({
        "headers": [
            {"header": header("x-user", "ada")},
            {"header": header("x-list", "b"), "append": true},
            {"header": header("x-own", "theirs"), "appendAction": "ADD_IF_ABSENT"},
            {"header": {"key": "x-raw", "rawValue": "cmF3"}},
        ],
        "headersToRemove": ["authorization"],
        "responseHeadersToAdd": [{"header": header("set-cookie", "a=1")}, {"header": header("set-cookie", "b=2")}],
        "queryParametersToSet": [{"key": "set", "value": "a b"}],
        "queryParametersToRemove": ["drop"],
    });
    let request = answered(json!({"status": {}, "okResponse": allowed}))
        .header("x-user", "forged")
        .header("x-list", "a")
        .header("x-own", "own")
        .header("authorization", "secret");
    let reply = client.send(request).await;
    let seen = reply.seen();
    let headers = ["x-user", "x-list", "x-own", "x-raw", "authorization"].map(|name| seen.headers.get(name));
    assert_eq!(json!(headers), json!(["ada", "a|b", "own", "raw", null]));
    assert_eq!(parameters(&seen.target), parameters("?keep=/&set=a+b"));
    assert_eq!(reply.headers.get_all("set-cookie").iter().count(), 2);

    let redirect = json!({"status": {"code": "Found"}, "headers": [{"header": header("location", "/login")}]});
    let reply = client
        .send(answered(json!({"status": {"code": 16}, "deniedResponse": redirect})))
        .await;
    assert_eq!((reply.status, reply.header("location")), (302, "/login"));
    for unclear in [
        json!({}),
        json!({"okResponse": {}}),
        json!({"status": {"code": 7}, "okResponse": {}}),
    ] {
        assert_eq!(client.send(answered(unclear)).await.status, 403);
    }
    assert_eq!(web.hits(), 1);
}
