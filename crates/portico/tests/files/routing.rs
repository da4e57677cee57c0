//! Which rule a request gets.

use portico_testkit::{
    backend::Backend,
    client::{Client, get, request},
    manifests::*,
};

use crate::harness::{Portico, tally};

/// A rule that tells the backend its label.
fn rule(label: &str, matches: &str) -> String {
    let filter =
        format!("{{type: RequestHeaderModifier, requestHeaderModifier: {{set: [{{name: rule, value: {label}}}]}}}}");
    format!("{{matches: [{matches}], filters: [{filter}], {}}}", to("web"))
}

async fn label(client: &mut Client, request: http::request::Builder) -> String {
    let reply = client.send(request).await;
    if reply.status == 200 {
        reply.seen().headers["rule"].clone()
    } else {
        reply.outcome()
    }
}

#[tokio::test]
async fn the_more_specific_host_outranks_the_longer_path() {
    let web = Backend::start("web").await;
    let on = |name, host: &str, path: &str| {
        route(
            "HTTPRoute",
            name,
            &format!(
                "hostnames: [{host}], rules: [{}]",
                rule(name, &format!("{{path: {{value: {path}}}}}"))
            ),
        )
    };
    let portico = Portico::http(&[
        on("exact", "eu.shop.test", "/cart"),
        on("wild", "'*.shop.test'", "/cart/items"),
        on("any", "", "/"),
        service("web", &[web.address]),
    ])
    .await;
    for mut client in [portico.client().await, Client::http2(portico.address).await] {
        for (target, expected) in [
            ("eu.shop.test/cart/items", "exact"),
            ("EU.Shop.test:1234/cart", "exact"),
            ("us.shop.test/cart/items/1", "wild"),
            ("a.b.shop.test/cart/items", "wild"),
            ("eu.shop.test/cartoon", "any"),
            ("shop.test/cart/items", "any"),
        ] {
            assert_eq!(label(&mut client, get(target)).await, expected, "{target}");
        }
    }
}

#[tokio::test]
async fn matches_rank_as_the_specification_says() {
    let web = Backend::start("web").await;
    let rules = [
        rule("prefix", "{path: {value: /a}}"),
        rule("longer", "{path: {value: /a/b/}}"),
        rule("query", "{path: {value: /a}, queryParams: [{name: q, value: 'x y'}]}"),
        rule(
            "header",
            "{path: {value: /a}, headers: [{name: X-V, type: RegularExpression, value: 'v[0-9]'}]}",
        ),
        rule("method", "{path: {value: /a}, method: PUT}"),
        rule("pattern", "{path: {type: RegularExpression, value: '/a/b/[0-9]+'}}"),
        rule("exact", "{path: {type: Exact, value: /a/b/1}}"),
    ];
    let older = |year, name| created(year, &http_route(name, &rule(name, "{path: {value: /tie}}")));
    let portico = Portico::http(&[
        http_route("app", &rules.join(", ")),
        older(2021, "aa"),
        older(2020, "cc"),
        older(2020, "bb"),
        service("web", &[web.address]),
    ])
    .await;
    let mut client = portico.client().await;
    for (request, expected) in [
        (get("/a/"), "prefix"),
        (get("/ab"), "404"),
        (get("/a?z=1&q=x%20y"), "query"),
        (get("/a?q=x+y").header("x-v", "v1"), "header"),
        (get("/a").header("x-v", "v12"), "prefix"),
        (request("PUT", "/a").header("x-v", "v1"), "method"),
        (request("PUT", "/a/b"), "longer"),
        (get("/a/b/22"), "pattern"),
        (get("/a/b/22x"), "longer"),
        (get("/a/b/1"), "exact"),
        (get("/tie"), "bb"),
    ] {
        assert_eq!(label(&mut client, request).await, expected);
    }
}

#[tokio::test]
async fn matching_and_forwarding_see_one_path() {
    let web = Backend::start("web").await;
    let rules = [
        rule("open", "{path: {value: /open}}"),
        rule("private", "{path: {value: /private}}"),
    ];
    let portico = Portico::http(&[http_route("app", &rules.join(", ")), service("web", &[web.address])]).await;
    let mut client = portico.client().await;
    for same in [
        "/open/a%2Fb",
        "/open//a",
        "/open/a%252Fb",
        "/open/a?x=%2e%2E/../&&y=%zz",
    ] {
        assert_eq!(client.send(get(same)).await.seen().target, same);
    }
    for sly in ["/open/../private", "/open/%2e%2e/private", "/%70rivate"] {
        let seen = client.send(get(sly)).await.seen();
        assert_eq!((&*seen.headers["rule"], &*seen.target), ("private", "/private"));
    }
    assert_eq!(client.outcome("/open/%%32e").await, "400");
}

#[tokio::test]
async fn a_bad_pattern_drops_only_its_rule() {
    let web = Backend::start("web").await;
    let with = |pattern: &str| {
        let rules = [
            rule(
                "pattern",
                &format!("{{path: {{type: RegularExpression, value: '{pattern}'}}}}"),
            ),
            rule("fine", "{path: {value: /fine}}"),
        ];
        [
            http_route("app", &rules.join(", ")),
            http_route("other", &rule("other", "{path: {value: /other}}")),
            service("web", &[web.address]),
        ]
    };
    let mut edited = Portico::http(&with("/v1")).await;
    edited.edit_http(&with("/v(1")).await;
    for mut portico in [edited, Portico::http(&with("((a{1000}){1000}){1000}")).await] {
        portico
            .has_said("PartiallyInvalid=True UnsupportedValue: Dropped Rule")
            .await;
        let mut client = portico.client().await;
        for (target, expected) in [("/fine", "fine"), ("/other", "other"), ("/v1", "404")] {
            assert_eq!(label(&mut client, get(target)).await, expected);
        }
    }
}

#[tokio::test]
async fn a_rule_with_a_broken_filter_fails_and_never_falls_through() {
    let web = Backend::start("web").await;
    let auth = |backend: &str| {
        format!(
            "{{type: ExternalAuth, externalAuth: {{protocol: HTTP, http: {{}}, backendRef: {{{backend}, port: 80}}}}}}"
        )
    };
    for filter in [
        "{type: ExtensionRef, extensionRef: {group: example.test, kind: Auth, name: login}}".to_owned(),
        "{type: URLRewrite, urlRewrite: {path: {type: ReplaceFullPath, replaceFullPath: \"/a b\\r\\n\"}}}".to_owned(),
        auth("name: missing"),
        auth("name: auth, namespace: other"),
    ] {
        let admin = http_route(
            "admin",
            &format!(
                "{{matches: [{{path: {{value: /admin}}}}], filters: [{filter}], {}}}",
                to("web")
            ),
        );
        let portico = Portico::http(&[
            admin,
            http_route("open", &rule("open", "{}")),
            service("web", &[web.address]),
            service("other/auth", &[web.address]),
        ])
        .await;
        let mut client = portico.client().await;
        let before = web.hits();
        assert_eq!(
            (&*client.outcome("/admin/users").await, web.hits()),
            ("500", before),
            "{filter}"
        );
        assert_eq!(client.outcome("/").await, "web");
    }
}

#[tokio::test]
async fn a_missing_backend_keeps_its_share_and_fails_it() {
    let web = Backend::start("web").await;
    let split = |a, b| {
        http_route(
            "app",
            &format!("{{backendRefs: [{{name: web, port: 80, weight: {a}}}, {{name: next, port: 80, weight: {b}}}]}}"),
        )
    };
    let mut portico = Portico::http(&[split(100, 0), service("web", &[web.address])]).await;
    let mut client = portico.client().await;
    assert_eq!(tally(&mut client, "/", 200, ["web"]).await, [200]);
    // The bounds are over six standard deviations from the mean.
    portico
        .edit_http(&[split(80, 20), service("web", &[web.address])])
        .await;
    assert!((120..280).contains(&tally(&mut client, "/", 1000, ["500", "web"]).await[0]));
    portico
        .edit_http(&[split(80, 20), service("web", &[web.address]), service("next", &[])])
        .await;
    assert!((120..280).contains(&tally(&mut client, "/", 1000, ["503", "web"]).await[0]));
}

#[tokio::test]
async fn a_host_reaches_only_the_routes_of_its_most_specific_listener() {
    let web = Backend::start("web").await;
    let on = |name, path: &str| {
        spec(
            "HTTPRoute",
            name,
            &format!(
                "parentRefs: [{{name: edge, sectionName: {name}}}], rules: [{}]",
                rule(name, &format!("{{path: {{value: {path}}}}}"))
            ),
        )
    };
    let listeners =
        "{name: any, protocol: HTTP, port: $PORT}, {name: shop, protocol: HTTP, port: $PORT, hostname: shop.test}";
    let portico = Portico::start(&[
        gateway(listeners, ""),
        on("any", "/"),
        on("shop", "/cart"),
        service("web", &[web.address]),
    ])
    .await;
    let mut client = portico.client().await;
    for (target, expected) in [
        ("shop.test/cart", "shop"),
        ("shop.test/", "404"),
        ("other.test/cart", "any"),
    ] {
        assert_eq!(label(&mut client, get(target)).await, expected);
    }
}
