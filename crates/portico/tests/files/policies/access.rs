//! FilterPolicy: levels, conflicts, and the access rules but JWT.

use base64::{Engine, prelude::BASE64_STANDARD};
use portico_testkit::{
    backend::Backend,
    client::{get, request},
    manifests::*,
    raw,
};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::{HTTP, Portico, app, program, trusting_loopback};

#[tokio::test]
async fn access_rules_of_every_level_apply_and_the_most_specific_setting_wins() {
    let level = |name: &str, target, denied: u8| {
        policy(
            "FilterPolicy",
            name,
            target,
            &format!("ipAccess: {{deny: [192.0.2.{denied}]}}, directResponse: {{status: 200, body: {name}}}"),
        )
    };
    let extension =
        "filters: [{type: ExtensionRef, extensionRef: {group: portico.dev, kind: FilterPolicy, name: extension}}]";
    let rules = format!(
        "{{matches: [{{path: {{value: /route}}}}]}}, {{name: named, matches: [{{path: {{value: /rule}}}}]}}, {{matches: [{{path: {{value: /extension}}}}], {extension}}}"
    );
    let portico = Portico::http(&[
        trusting_loopback(),
        http_route("app", &rules),
        policy(
            "FilterPolicy",
            "gateway",
            "Gateway/edge",
            "ipAccess: {allow: [192.0.2.0/24], deny: [192.0.2.1]}",
        ),
        level("listener", "Gateway/edge#http", 2),
        created(2020, &level("route", "HTTPRoute/app", 3)),
        created(2021, &level("newer", "HTTPRoute/app", 9)),
        level("rule", "HTTPRoute/app#named", 4),
        level("extension", "", 5),
    ])
    .await;
    let mut client = portico.client().await;
    for (name, denied) in [
        ("listener", &[1, 2][..]),
        ("route", &[1, 2, 3, 9]),
        ("rule", &[1, 2, 3, 4, 9]),
        ("extension", &[1, 2, 3, 5, 9]),
    ] {
        for host in [1, 2, 3, 4, 5, 9] {
            let reply = client
                .send(get(&format!("/{name}")).header("x-forwarded-for", format!("192.0.2.{host}")))
                .await;
            assert!(
                if denied.contains(&host) {
                    reply.status == 403
                } else {
                    reply.body == name
                },
                "{name} {host}: {reply:?}"
            );
        }
    }
    assert_eq!(client.outcome("/route").await, "403");
    assert!(!portico.output().contains("problem"), "{}", portico.output());
}

#[tokio::test]
async fn a_broken_policy_fails_its_target_and_nothing_else() {
    let web = Backend::start("web").await;
    let admin = |filters: &str| {
        http_route(
            "admin",
            &format!(
                "{{matches: [{{path: {{value: /admin}}}}], filters: [{filters}], {}}}",
                to("admin")
            ),
        ) + &service("admin", &[web.address])
    };
    let on_admin = |fields| admin("") + &policy("FilterPolicy", "guard", "HTTPRoute/admin", fields);
    let mut portico = Portico::http(&[]).await;
    for (broken, cause) in [
        (on_admin("ipAccess: {allow: [192.0.2.0/33]}"), "not a CIDR"),
        (
            on_admin("basicAuth: {secretRef: {name: absent}}"),
            "Secret default/absent does not exist",
        ),
        (
            on_admin("basicAuth: {secretRef: {name: users}}") + &opaque("users", "ada:hunter2"),
            "line 1",
        ),
        (
            on_admin("jwt: {providers: [{name: a, issuer: a, jwks: {inline: hunter2}}]}"),
            "not a JSON Web Key Set",
        ),
        (
            on_admin("regexRewrite: {pattern: '/(a)', replacement: /$2}"),
            "no capture",
        ),
        (
            on_admin("rateLimit: {requests: 1, per: 1s, scope: Global}"),
            "rateLimit.store",
        ),
        (
            admin("{type: ExtensionRef, extensionRef: {group: portico.dev, kind: FilterPolicy, name: absent}}"),
            "FilterPolicy default/absent does not exist",
        ),
        (
            admin("") + &policy("BackendPolicy", "check", "Service/admin", "healthCheck: {}"),
            "exactly one",
        ),
    ] {
        portico.edit_http(&[app(&[web.address]), broken]).await;
        let mut client = portico.client().await;
        let before = web.hits();
        assert_eq!(
            (
                &*client.outcome("/admin").await,
                web.hits(),
                &*client.outcome("/").await
            ),
            ("500", before, "web"),
            "{cause}"
        );
        portico.has_said(cause).await;
    }
    portico
        .edit_http(&[
            app(&[web.address]),
            policy("GatewayPolicy", "edge", "Gateway/edge", "timeouts: {idle: 0s}"),
        ])
        .await;
    assert_eq!(portico.client().await.outcome("/").await, "500");
    assert!(!portico.output().contains("hunter2"));
}

#[tokio::test]
async fn addresses_are_checked_on_tcp_too() {
    let greeter = raw::serve(async |mut stream, _| stream.write_all(b"hello").await).await;
    let tcp = gateway(&HTTP.replace("HTTP", "TCP"), "") + &app(&[greeter]).replace("HTTPRoute", "TCPRoute");
    let mut portico = Portico::start(std::slice::from_ref(&tcp)).await;
    for (target, rule, expected) in [
        ("Gateway/edge", "deny", ""),
        ("TCPRoute/app", "allow", "hello"),
        ("TCPRoute/app", "deny", ""),
    ] {
        portico
            .edit(&[
                tcp.clone(),
                policy(
                    "FilterPolicy",
                    "guard",
                    target,
                    &format!("ipAccess: {{{rule}: [127.0.0.0/8]}}"),
                ),
            ])
            .await;
        assert_eq!(raw::exchange(portico.address, "").await, expected);
    }
    portico
        .edit(&[tcp, policy("FilterPolicy", "guard", "Gateway/edge#http", "csrf: {}")])
        .await;
    portico.has_said("only ipAccess can apply").await;
    assert_eq!(raw::exchange(portico.address, "").await, "");
}

#[tokio::test]
async fn passwords_are_checked_off_the_traffic_thread() {
    let web = Backend::start("web").await;
    let hash = async |scheme| program("openssl", &["passwd", scheme, "pass:word"]).await.1;
    let bcrypt = htauth::hash_password("pass:word", htauth::HashAlgorithm::Bcrypt).unwrap();
    let slow = format!("$2y$14${}", &bcrypt[7..]);
    let users = format!(
        "# staff\r\napr:{}sha:{}ada:{bcrypt}\r\nslow:{slow}\n",
        hash("-apr1").await,
        hash("-6").await
    );
    let guard = policy(
        "FilterPolicy",
        "login",
        "HTTPRoute/app",
        "basicAuth: {secretRef: {name: users, key: entry}, realm: staff, userHeader: x-user}",
    );
    let open = http_route(
        "open",
        &format!("{{matches: [{{path: {{value: /open}}}}], {}}}", to("web")),
    );
    let mut portico = Portico::http(&[app(&[web.address]), open, guard.clone(), opaque("users", &users)]).await;
    let login = |pair: &str| {
        get("/")
            .header("authorization", format!("basic {}", BASE64_STANDARD.encode(pair)))
            .header("x-user", "forged")
    };
    let mut client = portico.client().await;
    for name in ["apr", "sha", "ada", "ada"] {
        assert_eq!(
            client.send(login(&format!("{name}:pass:word"))).await.seen().headers["x-user"],
            name
        );
    }
    for refused in [
        get("/"),
        login("apr:wrong"),
        login("nobody:pass:word"),
        login("apr"),
        get("/").header("authorization", "Basic !"),
    ] {
        let reply = client.send(refused).await;
        assert_eq!(
            (reply.status, reply.header("www-authenticate")),
            (401, "Basic realm=\"staff\", charset=\"UTF-8\"")
        );
    }
    assert!(
        !portico
            .admin("/config")
            .await
            .contains(&BASE64_STANDARD.encode(&bcrypt))
    );

    // The proxy has one thread, and the slow hash takes far longer than these requests.
    let mut other = portico.client().await;
    tokio::select! {
        biased;
        _ = other.send(login("slow:guess")) => panic!("hashing held up other requests"),
        _ = crate::harness::tally(&mut client, "/open", 10, ["web"]) => {}
    }
    portico
        .edit_http(&[
            app(&[web.address]),
            guard,
            opaque("users", users.lines().nth(1).unwrap()),
        ])
        .await;
    assert_eq!(client.send(login("ada:pass:word")).await.status, 401);
}

#[tokio::test]
async fn cross_site_requests_are_refused() {
    let web = Backend::start("web").await;
    let portico = Portico::http(&[
        app(&[web.address]),
        policy(
            "FilterPolicy",
            "csrf",
            "HTTPRoute/app",
            "csrf: {allowedOrigins: ['https://*.partner.test']}",
        ),
    ])
    .await;
    let mut client = portico.client().await;
    for (method, site, origin, expected) in [
        ("POST", "", "", 200),
        ("POST", "same-origin", "https://shop.test", 200),
        ("POST", "", "https://shop.test", 200),
        ("POST", "cross-site", "https://eu.partner.test", 200),
        ("GET", "cross-site", "https://evil.test", 200),
        ("POST", "cross-site", "https://evil.test", 403),
        ("DELETE", "same-site", "https://sub.shop.test", 403),
        ("POST", "", "https://shop.test.evil.test", 403),
        ("POST", "", "null", 403),
    ] {
        let headers = [("sec-fetch-site", site), ("origin", origin)]
            .into_iter()
            .filter(|(_, value)| !value.is_empty());
        let asking = headers.fold(request(method, "shop.test/"), |asking, (name, value)| {
            asking.header(name, value)
        });
        assert_eq!(client.send(asking).await.status, expected, "{method} {site} {origin}");
    }
    let socket = get("shop.test/")
        .header("origin", "https://evil.test")
        .header("connection", "upgrade")
        .header("upgrade", "websocket");
    assert_eq!(client.send(socket).await.status, 403);
}

#[tokio::test]
async fn only_a_clear_yes_from_opa_passes() {
    // It answers with the query's `reply`, provided that the rest of the input is right.
    let opa = raw::serve(async |mut stream, _| {
        let head = raw::read_head(&mut stream).await?;
        let mut body = vec![
            0;
            head.split_once("content-length: ")?
                .1
                .split('\r')
                .next()?
                .parse()
                .ok()?
        ];
        stream.read_exact(&mut body).await.ok()?;
        let input = &serde_json::from_slice::<Value>(&body).ok()?["input"];
        assert!(head.starts_with("POST /v1/data/allow HTTP"));
        let given = json!([
            input["method"],
            input["host"],
            input["path"],
            input["client_ip"],
            input["headers"]["x-a"]
        ]);
        assert_eq!(given, json!(["GET", "any.test", "/p", "127.0.0.1", "1"]));
        let Some(reply) = input["query"]["reply"][0].as_str() else {
            return std::future::pending().await;
        };
        stream
            .write_all(format!("HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{reply}").as_bytes())
            .await
            .ok()
    });
    let web = Backend::start("web").await;
    let with = |opa: &[_], timeout: &str| {
        [
            app(&[web.address]),
            service("opa", opa),
            policy(
                "FilterPolicy",
                "opa",
                "HTTPRoute/app",
                &format!("opa: {{url: 'http://opa/v1/data/allow', timeout: {timeout}}}"),
            ),
        ]
    };
    let opa = opa.await;
    let mut portico = Portico::http(&[]).await;
    for (endpoints, timeout, query, expected) in [
        (&[opa][..], "20s", "reply={%22result%22:true}", "web"),
        (&[opa], "21s", "reply={%22result%22:{%22allow%22:true}}", "web"),
        (&[opa], "22s", "reply={%22result%22:%22true%22}", "403"),
        (&[opa], "23s", "reply={}", "403"),
        (&[opa], "24s", "reply=junk", "502"),
        (&[opa], "100ms", "", "504"),
        (&[], "20s", "", "503"),
    ] {
        portico.edit_http(&with(endpoints, timeout)).await;
        assert_eq!(
            portico
                .client()
                .await
                .send(get(&format!("/p?{query}")).header("x-a", 1))
                .await
                .outcome(),
            expected,
            "{query}"
        );
    }
}
