//! `authorization`: rules in CEL.

use portico_testkit::{
    backend::Backend,
    client::{get, request},
    manifests::*,
    tokens::Signer,
};
use serde_json::{Value, json};

use crate::harness::{Portico, app, by_path, entries, on_files, on_route};

fn rules(rules: Value) -> String {
    format!("authorization: {}", json!({"rules": rules}))
}

#[tokio::test]
async fn the_first_rule_that_holds_decides() {
    let web = Backend::start("web").await;
    let signer = Signer::new("k");
    let jwt = format!(
        "jwt: {{providers: [{{name: a, issuer: a, jwks: {{inline: '{}'}}}}]}}",
        signer.jwks()
    );
    let guard = rules(json!([
        {"action": "Deny", "when": "'debug' in request.query || client.ip != '127.0.0.1'"},
        {"action": "Allow", "when": "identity.claims.groups.exists(group, group.endsWith('-admins'))"},
        {"action": "Deny", "when": "request.path.matches('^/admin(/|$)')"},
        {"action": "Allow", "when": "request.method == 'GET' && request.host == 'any.test'"},
    ]));
    let login = policy("FilterPolicy", "login", "Gateway/edge", &jwt);
    let portico = Portico::http(&[app(&[web.address]), login, on_route("app", &guard)]).await;
    let mut client = portico.client().await;
    for (group, method, target, status) in [
        ("web-admins", "POST", "/admin", 200),
        ("web-admins", "GET", "/?%64ebug", 403),
        ("staff", "GET", "/", 200),
        ("staff", "GET", "ANY.test:80/", 200),
        ("staff", "POST", "/", 403),
        ("staff", "GET", "other.test/", 403),
        ("staff", "GET", "/admin/users", 403),
        ("staff", "GET", "/%61dmin", 403),
        ("staff", "GET", "/a/../admin", 403),
        ("staff", "GET", "//admin", 403),
    ] {
        let token = signer.bearer(&json!({"iss": "a", "groups": [group]}));
        let reply = client
            .send(request(method, target).header("authorization", token))
            .await;
        assert_eq!(reply.status, status, "{group} {method} {target}");
    }
}

#[tokio::test]
async fn a_rule_that_cannot_be_evaluated_refuses() {
    let web = Backend::start("web").await;
    let mut portico = Portico::http(&[]).await;
    for when in [
        "request.headers['x-role'] == 'guest'",
        "identity.claims.role == 'guest'",
        "1 / size(request.query) == 5",
    ] {
        let guard = rules(json!([{"action": "Deny", "when": when}, {"action": "Allow"}]));
        portico.edit_http(&[app(&[web.address]), on_route("app", &guard)]).await;
        assert_eq!(portico.client().await.outcome("/").await, "403", "{when}");
    }
    portico.has_said("rules[0]").await;
    assert_eq!(web.hits(), 0);
}

#[tokio::test]
async fn a_rule_that_does_not_compile_closes_only_its_route() {
    let web = Backend::start("web").await;
    let mut portico = Portico::http(&[]).await;
    let nested = format!("{}true{}", "!(".repeat(1000), ")".repeat(1000));
    for when in [
        "request.path ==",
        "reqest.path == '/'",
        "request.pth == '/'",
        "request.path.matches('(')",
        "frob(1)",
        &nested,
    ] {
        let guard = on_route("admin", &rules(json!([{"action": "Allow", "when": when}])));
        portico
            .edit_http(&[
                app(&[web.address]),
                by_path("admin", ""),
                service("admin", &[web.address]),
                guard,
            ])
            .await;
        let mut client = portico.client().await;
        assert_eq!(
            [client.outcome("/admin").await, client.outcome("/").await],
            ["500", "web"],
            "{when}"
        );
    }
    portico.has_said("authorization.rules[0].when").await;
}

#[tokio::test]
async fn the_rules_of_every_level_must_allow() {
    let web = Backend::start("web").await;
    let needing = |header: &str| rules(json!([{"action": "Allow", "when": format!("'{header}' in request.headers")}]));
    let portico = Portico::http(&[
        http_route("app", &format!("{{name: main, {}}}", to("web"))),
        service("web", &[web.address]),
        policy("FilterPolicy", "a", "Gateway/edge", &needing("a")),
        policy("FilterPolicy", "b", "Gateway/edge#http", &needing("b")),
        policy("FilterPolicy", "c", "HTTPRoute/app", &needing("c")),
        policy("FilterPolicy", "d", "HTTPRoute/app#main", &needing("d")),
    ])
    .await;
    for missing in ["a", "b", "c", "d", "none"] {
        let mut request = get("/");
        for header in ["a", "b", "c", "d"].into_iter().filter(|header| *header != missing) {
            request = request.header(header, 1);
        }
        let status = portico.client().await.send(request).await.status;
        assert_eq!(status, if missing == "none" { 200 } else { 403 });
    }
}

#[tokio::test]
async fn no_other_spelling_gets_past_a_rule_that_denies() {
    let web = Backend::start("web").await;
    let when = "'x-debug' in request.headers || ('debug' in request.query && request.query.debug == '1')";
    let guard = rules(json!([{"action": "Deny", "when": when}, {"action": "Allow"}]));
    let portico = Portico::http(&[app(&[web.address]), on_route("app", &guard)]).await;
    let mut client = portico.client().await;
    for query in ["debug=1&debug=1", "debug=0&debug=1", "debug=1&debug=0"] {
        assert_eq!(client.outcome(&format!("/?{query}")).await, "403");
    }
    let reply = client.send(get("/?tag=a&tag=b").header("x_debug", 1)).await;
    assert_eq!(reply.seen().headers.get("x_debug"), None);
}

#[tokio::test]
async fn a_gateways_rule_trusts_no_identity_that_another_namespace_has_made() {
    let web = Backend::start("web").await;
    let listener = "{name: http, protocol: HTTP, port: $PORT, allowedRoutes: {namespaces: {from: All}}}";
    let guard = rules(json!([{"action": "Allow", "when": "identity.subject == 'admin'"}]));
    for (namespace, status) in [("default", 200), ("tenant", 403)] {
        let route = format!(
            "parentRefs: [{{name: edge, namespace: default}}], rules: [{{{}}}]",
            to("web")
        );
        let portico = Portico::start(&[
            gateway(listener, ""),
            policy("FilterPolicy", "admins", "Gateway/edge", &guard),
            spec("HTTPRoute", &format!("{namespace}/app"), &route),
            object(
                "v1",
                "Service",
                &format!("{namespace}/web"),
                "spec: {ports: [{port: 80}]}",
            ),
            policy(
                "BackendPolicy",
                &format!("{namespace}/web"),
                "Service/web",
                &format!("endpoints: [{{address: 127.0.0.1, port: {}}}]", web.address.port()),
            ),
            policy(
                "FilterPolicy",
                &format!("{namespace}/own"),
                "HTTPRoute/app",
                "apiKey: {secretRef: {name: keys}}",
            ),
            entries(&format!("{namespace}/keys"), json!({"admin": "hunter2"})),
        ])
        .await;
        let reply = portico
            .client()
            .await
            .send(get("/").header("x-api-key", "hunter2"))
            .await;
        assert_eq!(reply.status, status, "{namespace}");
    }
}

#[tokio::test]
async fn a_rule_names_a_path_as_people_write_it() {
    let web = Backend::start("web").await;
    let guard = rules(json!([{"action": "Allow", "when": "request.path.startsWith('/café noir/')"}]));
    let portico = Portico::http(&[app(&[web.address]), on_route("app", &guard)]).await;
    let mut client = portico.client().await;
    for (path, outcome) in [
        ("/caf%C3%A9%20noir/a", "web"),
        ("/caf%c3%a9%20noir/", "web"),
        ("/caf%C3%A9%20noir%2Fa", "403"),
    ] {
        assert_eq!(client.outcome(path).await, outcome, "{path}");
    }
}

#[tokio::test]
async fn a_condition_that_yaml_swallows_is_an_error() {
    for when in [
        "",
        "!request.path.startsWith('/admin')",
        "! ('debug' in request.headers)",
    ] {
        let spec = format!("spec:\n  authorization:\n    rules:\n    - action: Allow\n      when: {when}");
        let (code, output) = on_files(
            "check",
            &[&[object("portico.dev/v1alpha1", "FilterPolicy", "a", &spec)]],
            &[],
        )
        .await;
        assert!(code == Some(2) && output.contains("rules[0].when"), "{output}");
        assert_eq!(output.contains("in quotes"), !when.is_empty(), "{output}");
    }
}
