//! Header modifiers, redirects, rewrites, mirrors and CORS.

use portico_testkit::{
    backend::Backend,
    client::{get, request},
    manifests::*,
    raw,
};

use crate::harness::Portico;

fn filtered(path: &str, filters: &str, backends: &str) -> String {
    http_route(
        &path[1..],
        &format!("{{matches: [{{path: {{value: {path}}}}}], filters: [{filters}], {backends}}}"),
    )
}

fn mirror(service: &str, share: &str) -> String {
    format!("{{type: RequestMirror, requestMirror: {{backendRef: {{name: {service}, port: 80}}, {share}}}}}")
}

#[tokio::test]
async fn headers_are_changed_by_the_rule_and_then_by_the_backends_filters() {
    let web = Backend::start("web").await;
    let of_rule = "{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: a, value: rule}, {name: Host, value: inner.test}], add: [{name: b, value: rule}], remove: [C]}},
        {type: ResponseHeaderModifier, responseHeaderModifier: {add: [{name: set-cookie, value: b=2}], remove: [x-backend]}}";
    let of_backend = "backendRefs: [{name: web, port: 80, filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: a, value: backend}]}}]}]";
    let portico = Portico::http(&[filtered("/app", of_rule, of_backend), service("web", &[web.address])]).await;
    let reply = portico
        .client()
        .await
        .send(
            get("/app")
                .header("a", 0)
                .header("b", 0)
                .header("c", 0)
                .header("x-respond", "set-cookie=a=1"),
        )
        .await;
    let seen = reply.seen();
    assert_eq!(
        (
            &*seen.headers["a"],
            &*seen.headers["b"],
            seen.headers.get("c"),
            &*seen.host
        ),
        ("backend", "0,rule", None, "inner.test")
    );
    assert_eq!(
        (
            reply.headers.get_all("set-cookie").iter().count(),
            reply.header("x-backend")
        ),
        (2, "")
    );
}

#[tokio::test]
async fn redirects_and_rewrites_keep_the_query_and_the_rest_of_the_path() {
    let web = Backend::start("web").await;
    let prefix = |value| format!("path: {{type: ReplacePrefixMatch, replacePrefixMatch: {value}}}");
    let portico = Portico::http(&[
        filtered(
            "/secure",
            "{type: RequestRedirect, requestRedirect: {scheme: https, statusCode: 308}}",
            "",
        ),
        filtered(
            "/moved",
            &format!(
                "{{type: RequestRedirect, requestRedirect: {{hostname: new.test, {}}}}}",
                prefix("/here/")
            ),
            "",
        ),
        filtered(
            "/strip",
            &format!(
                "{{type: URLRewrite, urlRewrite: {{hostname: inner.test, {}}}}}",
                prefix("/")
            ),
            &to("web"),
        ),
        service("web", &[web.address]),
    ])
    .await;
    let mut client = portico.client().await;
    let reply = client.send(get("shop.test:81/secure/a?q=1")).await;
    assert_eq!(
        (reply.status, reply.header("location")),
        (308, "https://shop.test/secure/a?q=1")
    );
    assert_eq!(
        client.send(get("/moved/a")).await.header("location"),
        format!("http://new.test:{}/here/a", portico.address.port())
    );
    for (asked, sent) in [("/strip", "/"), ("/strip/", "/"), ("/strip/a/?q=1", "/a/?q=1")] {
        let seen = client.send(get(asked)).await.seen();
        assert_eq!(
            (&*seen.target, &*seen.host, &*seen.headers["x-forwarded-host"]),
            (sent, "inner.test", "any.test")
        );
    }
}

#[tokio::test]
async fn mirrors_get_the_whole_request_and_never_hold_it_up() {
    let [web, copy, never] = [
        Backend::start("web").await,
        Backend::start("copy").await,
        Backend::start("never").await,
    ];
    let stuck = raw::serve(async |stream, _| (std::future::pending::<()>().await, stream)).await;
    let mirrors = [
        mirror("stuck", ""),
        mirror("copy", ""),
        mirror("never", "percent: 0"),
        mirror("missing", ""),
    ]
    .join(", ");
    let services = [
        ("web", web.address),
        ("copy", copy.address),
        ("never", never.address),
        ("stuck", stuck),
    ]
    .map(|(name, address)| service(name, &[address]));
    let portico = Portico::http(&[filtered("/app", &mirrors, &to("web")), services.concat()]).await;
    let mut client = portico.client().await;
    assert_eq!(
        client
            .send_body(request("POST", "/app?q"), "x".repeat(200_000))
            .await
            .outcome(),
        "web"
    );
    let copied = copy.last().await;
    assert_eq!(
        (&*copied.target, copied.body.len(), never.hits()),
        ("/app?q", 200_000, 0)
    );

    // Far more than the stuck mirror's socket takes.
    let reply = client
        .send_body(request("POST", "/app").header("x-echo", 1), vec![0; 30 << 20])
        .await;
    assert_eq!(reply.body.len(), 30 << 20);
}

#[tokio::test]
async fn cors_answers_preflights_and_overrules_the_backend() {
    let web = Backend::start("web").await;
    let cors = "{type: CORS, cors: {allowOrigins: ['https://*.shop.test'], allowMethods: ['*'], allowHeaders: [x-a], allowCredentials: true, maxAge: 60}}";
    let portico = Portico::http(&[filtered("/app", cors, &to("web")), service("web", &[web.address])]).await;
    let mut client = portico.client().await;
    let reply = client
        .send(
            request("OPTIONS", "/app")
                .header("origin", "https://eu.shop.test")
                .header("access-control-request-method", "PUT"),
        )
        .await;
    let allowed = [
        "allow-origin",
        "allow-methods",
        "allow-headers",
        "allow-credentials",
        "max-age",
    ]
    .map(|name| reply.header(&format!("access-control-{name}")).to_owned());
    assert_eq!(
        (reply.status, allowed.join(" "), web.hits()),
        (204, "https://eu.shop.test PUT x-a true 60".into(), 0)
    );
    for origin in [
        "https://eushop.test",
        "http://eu.shop.test",
        "https://eu.shop.test:8443",
        "https://evil.test/.shop.test",
        "null",
    ] {
        let reply = client
            .send(
                get("/app")
                    .header("origin", origin)
                    .header("x-respond", "access-control-allow-origin=*"),
            )
            .await;
        assert_eq!(
            (
                reply.status,
                reply.header("access-control-allow-origin"),
                reply.header("vary")
            ),
            (200, "", "origin"),
            "{origin}"
        );
    }
}
