//! What `explain`, `diff`, `status` and the warnings of `check` print.

use portico_testkit::manifests::*;
use serde_json::{Value, json};

use crate::harness::{HTTP, on_files};

fn shop() -> Vec<String> {
    let rewrite = "{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /v2}}}";
    let split = "backendRefs: [{name: web, port: 80, weight: 9}, {name: next, port: 80, weight: 1}]";
    let rules = format!(
        "{{name: api, matches: [{{path: {{value: /api}}}}], filters: [{rewrite}], {split}}}, {{matches: [{{path: {{value: /api}}, headers: [{{name: x-v, value: b}}]}}], {}}}, {{matches: [{{path: {{value: /gone}}}}], {}}}",
        to("next"),
        to("gone")
    );
    vec![
        gateway(HTTP, ""),
        route(
            "HTTPRoute",
            "shop",
            &format!("hostnames: [shop.test], rules: [{rules}]"),
        ),
        http_route("rest", &format!("{{{}}}", to("web"))),
        policy(
            "FilterPolicy",
            "slow",
            "HTTPRoute/shop",
            "rateLimit: {requests: 5, per: 1s}, ipAccess: {deny: [192.0.2.0/24]}",
        ),
        service("web", &["10.0.0.1:80".parse().unwrap()]),
        service("next", &[]),
    ]
}

async fn explain(manifests: &[String], flags: &str) -> Value {
    let (code, output) = on_files(
        "explain",
        &[manifests],
        &format!("-o json {flags}").split(' ').collect::<Vec<_>>(),
    )
    .await;
    assert_eq!(code, Some(0), "{output}");
    serde_json::from_str(&output).unwrap()
}

#[tokio::test]
async fn explain_says_why_a_backend_is_invalid() {
    let notes = explain(&shop(), "--url http://shop.test:8080/gone").await["notes"].take();
    assert!(
        notes.to_string().contains("Service default/gone does not exist"),
        "{notes}"
    );
}

#[tokio::test]
async fn status_warns_of_a_route_that_a_more_specific_listener_hides() {
    let own = "{name: own, protocol: HTTP, port: 8080, hostname: '*.shop.test'}";
    let status = async |parent: &str, hostname: &str| {
        let fields = format!("parentRefs: [{parent}], hostnames: [{hostname}]");
        let manifests = [
            gateway(&format!("{HTTP}, {own}"), ""),
            spec("HTTPRoute", "app", &fields),
        ];
        on_files("status", &[&manifests], &["--problems"]).await.1
    };
    let general = "{name: edge, sectionName: http}";
    let hidden = status(general, "a.shop.test").await;
    assert!(hidden.contains("go to the more specific listener own"), "{hidden}");
    for (parent, hostname) in [(general, "other.test"), ("{name: edge}", "a.shop.test")] {
        let output = status(parent, hostname).await;
        assert!(output.contains("no problems"), "{output}");
    }
}

#[tokio::test]
async fn explain_shows_the_winner_its_rivals_and_what_the_backend_gets() {
    insta::assert_snapshot!(
        on_files(
            "explain",
            &[&shop()],
            &["--url=http://shop.test:8080/api/cart?a=1", "-X", "POST", "-H", "x-v: a"]
        )
        .await
        .1
    );
    let backend = |name, weight| json!({"name": name, "namespace": "default", "port": 80, "weight": weight});
    assert_eq!(
        explain(&shop(), "--url http://shop.test:8080/api").await["backends"],
        json!([backend("web", 9), backend("next", 1)])
    );
    assert_eq!(
        explain(&shop(), "--url http://shop.test:8080/api --client 192.0.2.1").await["outcomes"][0]["reason"],
        "address_denied"
    );
    for url in [
        "http://other.test:8080/",
        "http://shop.test/api",
        "https://shop.test:8080/api",
    ] {
        assert_eq!(
            explain(&shop()[..2], &format!("--url {url}")).await["backends"],
            json!([]),
            "{url}"
        );
    }
    for flags in [
        &["--url=shop.test"][..],
        &["--url=http://a:99999/"],
        &["--url=http://a/", "--gateway=none"],
    ] {
        assert_eq!(on_files("explain", &[&shop()], flags).await.0, Some(2), "{flags:?}");
    }
}

#[tokio::test]
async fn explain_follows_streams_and_mesh_routes() {
    let rules = |service| format!("{{{}}}", to(service));
    let manifests = [
        gateway(
            "{name: tls, protocol: TLS, port: 443, tls: {mode: Passthrough}}, {name: dns, protocol: UDP, port: 53}",
            "",
        ),
        route(
            "TLSRoute",
            "db",
            &format!("hostnames: [db.test], rules: [{}]", rules("db")),
        ),
        route("UDPRoute", "dns", &format!("rules: [{}]", rules("dns"))),
        mesh_route("HTTPRoute", "all", "web", &rules("next")),
        mesh_route("HTTPRoute", "team/own", "web, namespace: default", &rules("mine")),
        service("web", &[]),
    ];
    for (flags, backend) in [
        ("https://db.test/", "db"),
        ("udp://any:53", "dns"),
        ("http://web.default.svc.cluster.local/", "next"),
        ("http://web.default.svc/ --from team", "mine"),
    ] {
        assert_eq!(
            explain(&manifests, &format!("--url {flags}")).await["backends"][0]["name"],
            backend
        );
    }
}

#[tokio::test]
async fn explain_gives_the_verdict_of_the_called_pods_sidecar() {
    let rules = "authorization: {rules: [
        {action: Allow, when: \"request.path == '/health'\"},
        {action: Allow, when: \"has(source.namespace) && source.serviceAccount == 'cart'\"}]}";
    let manifests = [
        object(
            "v1",
            "Service",
            "web",
            "spec: {selector: {app: web}, ports: [{port: 80, targetPort: http}]}",
        ),
        policy("FilterPolicy", "callers", "Service/web", rules),
    ];
    for (flags, is_allowed, status) in [
        ("http://web.default.svc/ --from shop/cart", true, Value::Null),
        ("http://web.default.svc/ --from shop", false, json!(403)),
        ("http://web.default.svc/", false, json!(403)),
        ("http://web.default.svc/health", true, Value::Null),
        ("http://web.default/ --from shop/cart", true, Value::Null),
        ("http://web/ --from default/other", false, json!(403)),
        // A rule about the request cannot be judged for bytes.
        ("tcp://web.default.svc:80 --from shop/cart", false, Value::Null),
    ] {
        let explanation = explain(&manifests, &format!("--url {flags}")).await;
        let verdict = &explanation["verdicts"][0];
        assert_eq!(
            [&verdict["isAllowed"], &verdict["status"]],
            [&json!(is_allowed), &status],
            "{flags}"
        );
    }
    let (code, output) = on_files(
        "explain",
        &[&manifests],
        &["--url=http://web.default.svc/", "--from=a/b/c"],
    )
    .await;
    assert!(
        code == Some(2) && output.contains("NAMESPACE/SERVICEACCOUNT"),
        "{output}"
    );
    let notes = explain(&manifests, "--url http://web.default.svc:81/").await["notes"].take();
    assert_eq!(notes, json!(["Service default/web has no port 81"]));

    // A mistake in rules that only audit closes nothing.
    let trial = "authorization: {mode: Audit, rules: [{action: Allow, when: 'source.acount == 1'}]}";
    let manifests = [
        manifests[0].clone(),
        policy("FilterPolicy", "callers", "Service/web", trial),
    ];
    let explanation = explain(&manifests, "--url http://web.default.svc/").await;
    assert_eq!(explanation["verdicts"][0]["isAllowed"], true);
    let (_, output) = on_files("check", &[&manifests], &[]).await;
    assert!(output.contains("nothing is audited"), "{output}");
}

#[tokio::test]
async fn diff_gives_an_example_of_each_change() {
    let edited: Vec<_> = shop()
        .iter()
        .map(|manifest| {
            manifest
                .replace("value: b", "value: 'b|c', type: RegularExpression")
                .replace("name: gone", "name: web")
        })
        .collect();
    let (code, output) = on_files("diff", &[&shop(), &edited], &[]).await;
    assert_eq!(code, Some(1));
    insta::assert_snapshot!(output);
    assert_eq!(on_files("diff", &[&shop(), &["kind: [".into()]], &[]).await.0, Some(2));
    let renamed: Vec<_> = shop()
        .iter()
        .map(|manifest| {
            manifest
                .replace("rest", "other")
                .replace("weight: 9", "weight: 90")
                .replace("weight: 1}", "weight: 10}")
        })
        .collect();
    assert_eq!(
        on_files("diff", &[&shop(), &renamed], &[]).await,
        (Some(0), "No request or condition changes.\n".into())
    );
}

#[tokio::test]
async fn status_puts_each_problem_beside_its_cause() {
    let more = [
        route("HTTPRoute", "elsewhere/lost", ""),
        route("GRPCRoute", "astray", "").replace("name: edge", "name: edge, sectionName: no-such"),
        policy("BackendPolicy", "idle", "Service/none", ""),
    ];
    for format in ["text", "mermaid"] {
        insta::assert_snapshot!(
            format!("status_{format}"),
            on_files("status", &[&shop(), &more], &["-o", format]).await.1
        );
    }
}

#[tokio::test]
async fn check_warns_of_rules_that_can_never_match() {
    let rule = |matches: &str| format!("{{matches: [{matches}], {}}}", to("web"));
    let regex = |pattern| format!("{{path: {{type: RegularExpression, value: '{pattern}'}}}}");
    let headers = |first, second| format!("{{headers: [{{name: {first}, value: x}}, {{name: {second}, value: x}}]}}");
    let rules = [
        headers("a", "b"),
        headers("b", "a"),
        format!("{}, {{method: PUT}}", headers("a", "b")),
        regex("/api/.*"),
        "{path: {value: /api/v1}}".into(),
        "{path: {value: /api}}".into(),
        regex("v[0-9]/.*"),
    ];
    let (code, output) = on_files(
        "check",
        &[&[
            gateway(HTTP, ""),
            service("web", &[]),
            http_route("app", &rules.map(|matches| rule(&matches)).join(", ")),
        ]],
        &[],
    )
    .await;
    let warned: Vec<_> = output
        .lines()
        .filter_map(|line| line.split_once(": can never match")?.0.rsplit(' ').next())
        .collect();
    assert_eq!(
        (code, warned),
        (Some(0), vec!["spec.rules[1]", "spec.rules[4]", "spec.rules[6]"]),
        "{output}"
    );
}

#[tokio::test]
async fn diff_sees_the_servers_on_the_way_and_prints_no_secret() {
    let with = |endpoint: &str, hash: &str| {
        let mirror = "filters: [{type: RequestMirror, requestMirror: {backendRef: {name: copy, port: 80}}}]";
        [
            gateway(HTTP, ""),
            http_route("app", &format!("{{{mirror}, {}}}", to("web"))),
            service("copy", &[endpoint.parse().unwrap()]),
            opaque("users", &format!("a:$apr1$saltsalt${}", hash.repeat(22))),
            policy(
                "FilterPolicy",
                "login",
                "HTTPRoute/app",
                "basicAuth: {secretRef: {name: users}}",
            ),
        ]
    };
    let (code, output) = on_files("diff", &[&with("10.0.0.1:80", "."), &with("10.0.0.2:80", "/")], &[]).await;
    assert!(
        code == Some(1) && output.contains(r#"endpoints: "10.0.0.1:80" -> "10.0.0.2:80""#),
        "{output}"
    );
    assert!(output.contains(r#"users: "redacted" -> "redacted""#), "{output}");
}

#[tokio::test]
async fn explain_knows_a_misdirected_request() {
    let listener = |name| {
        format!(
            "{{name: {name}, protocol: HTTPS, port: 443, hostname: {name}.test, tls: {{certificateRefs: [{{name: tls}}]}}}}"
        )
    };
    let manifests = [gateway(&format!("{}, {}", listener("a"), listener("b")), "")];
    assert_eq!(
        explain(&manifests, "--url https://a.test/ -H host:b.test").await["outcomes"][0]["status"],
        421
    );
}

#[tokio::test]
async fn explain_knows_that_a_shared_fleet_has_one_address() {
    let of_class = |name: &str, class: &str, hostname: &str, more: &str| {
        let listener = format!("{{name: http, protocol: HTTP, port: 80, hostname: '{hostname}'}}");
        spec(
            "Gateway",
            name,
            &format!("gatewayClassName: {class}, listeners: [{listener}], {more}"),
        )
    };
    let reference = "parametersRef: {group: portico.dev, kind: GatewayParameters, name: shared, namespace: default}";
    let manifests = [
        own("GatewayParameters", "shared", "deployment: {shared: true}"),
        spec(
            "GatewayClass",
            "shared",
            &format!("controllerName: portico.dev/gateway, {reference}"),
        ),
        of_class("wild", "shared", "*.test", ""),
        of_class("shop", "shared", "shop.test", ""),
        of_class(
            "private",
            "shared",
            "private.test",
            "addresses: [{routability: Cluster}]",
        ),
    ];
    let shop = explain(&manifests, "--url http://shop.test/ --gateway wild").await;
    assert_eq!(
        json!([shop["gateway"], shop["otherGateways"]]),
        json!(["default/shop", []])
    );
    let private = explain(&manifests, "--url http://private.test/").await;
    assert_eq!(private["gateway"], "default/wild");
}
