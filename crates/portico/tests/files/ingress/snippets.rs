//! A snippet is translated whole, or closes its paths.

use portico_testkit::{backend::Backend, client::get};

use super::rig::{Rig, config, ingress, verdict};

#[tokio::test]
async fn one_line_that_cannot_be_translated_closes() {
    for snippet in [
        "sub_filter a b;",
        "proxy_pass http://other;",
        "return 444;",
        "rewrite ^/a /b last;",
        "if ($host = a) { set $x 1; }",
        "if ($http_x_forwarded_proto = http) { return 301 https://a; }",
        "access_by_lua_block { os.execute('true') }",
        "include /etc/passwd;",
        "more_set_headers -s 404 'A: b';",
        "add_header X-Cache $upstream_cache_status;",
        "more_set_headers \"A: b\\r\\nSet-Cookie: c\";",
        "allow 10.0.0.0/8; deny 10.0.0.1; allow all;",
        "location /x { deny all; }",
        "deny all",
        "} location /y {",
        &"if ($a) { ".repeat(10_000),
    ] {
        let whole = format!("more_set_headers 'X-Frame-Options: DENY';\n{snippet}");
        let own = ingress("shop", "shop.test", &["/ a"]).with("configuration-snippet", &whole);
        assert_eq!(verdict(&own.yaml()).await.0, "Closed", "{snippet:.80}");
    }
    let sound =
        ingress("shop", "shop.test", &["/ a"]).with("configuration-snippet", "server_tokens off; # a comment {");
    assert_eq!(verdict(&sound.yaml()).await.0, "Exact");
    assert_eq!(
        verdict(&(sound.yaml() + &config(&[("allow-snippet-annotations", "false")])))
            .await
            .0,
        "Closed"
    );
}

#[tokio::test]
async fn a_guard_is_not_lost_beside_a_weaker_one() {
    let refusing = r#"location ~ "/top secret" { deny all; } if ($uri ~ "^/no entry") { return 403; }"#;
    let ingresses = [
        ingress("root", "shop.test", &["/ a"]).with("denylist-source-range", "192.0.2.1"),
        ingress("admin", "shop.test", &["/admin a"]).with("configuration-snippet", "return 403;"),
        ingress("open", "regex.test", &["/ a", "/admin a"])
            .with("server-snippet", refusing)
            .since(2001),
        ingress(
            "staff",
            "regex.test",
            &["/admin(?!/public) b", "/my files b", "/café b"],
        )
        .with("use-regex", "true")
        .with_password()
        .since(2002),
        ingress("inner", "inner.test", &["/ a"]).with("server-snippet", "allow 192.0.2.1; deny all;"),
    ];
    let everywhere = config(&[("http-snippet", "allow 127.0.0.0/8; deny all;")]);
    let rig = Rig::start(&ingresses, std::slice::from_ref(&everywhere)).await;
    rig.expect(&[
        ("shop.test/", "a"),
        ("shop.test//admin", "400"),
        ("regex.test/", "a"),
        ("regex.test/admin/secret", "503"),
        ("regex.test/my%20files", "401"),
        ("regex.test/caf%C3%A9", "401"),
        ("regex.test/top%20secret", "403"),
        ("regex.test/no%20entry", "403"),
        ("inner.test/", "403"),
    ])
    .await;
    let through = ingress("through", "through.test", &["/ a"]).with("ssl-passthrough", "true");
    assert_eq!(verdict(&(through.yaml() + &everywhere)).await.0, "Closed");
}

#[tokio::test]
async fn a_server_snippet_is_for_the_whole_host() {
    let owner = |snippet| {
        ingress("owner", "shop.test", &["/ a"])
            .with("server-snippet", snippet)
            .since(2001)
    };
    let others = [
        ingress("api", "shop.test", &["/api b"]).since(2002),
        ingress("far", "far.test", &["/ c"]),
    ];
    let mut rig = Rig::start(
        &[&others[..], &[owner("location ~* /metrics { deny all; }")]].concat(),
        &[],
    )
    .await;
    rig.expect(&[
        ("shop.test/api/METRICS", "403"),
        ("shop.test/api//%6Detrics", "403"),
        ("shop.test/api", "b"),
    ])
    .await;
    rig.edit(&[&others[..], &[owner("auth_request /check;")]].concat(), &[])
        .await;
    rig.expect(&[("shop.test/", "503"), ("shop.test/api", "503"), ("far.test/", "c")])
        .await;
}

#[tokio::test]
async fn a_snippet_passes_on_what_the_authentication_server_says_and_nothing_that_a_client_does() {
    let auth = Backend::start("auth").await;
    let snippet = "auth_request_set $user $upstream_http_x_user; proxy_set_header X-User $user;";
    let open = ingress("open", "open.test", &["/ a"]).with("configuration-snippet", snippet);
    let guarded = ingress("guarded", "guarded.test", &["/ a"]).with("configuration-snippet", snippet);
    let rig = Rig::start(
        &[open, guarded.with("auth-url", &format!("http://{}", auth.address))],
        &[],
    )
    .await;
    let user = async |request: http::request::Builder| {
        rig.send(request.header("x-user", "root"))
            .await
            .seen()
            .headers
            .remove("x-user")
    };
    assert_eq!(
        user(get("guarded.test/").header("x-respond", "x-user=ada"))
            .await
            .as_deref(),
        Some("ada")
    );
    assert_eq!(user(get("guarded.test/")).await, None);
    assert_eq!(user(get("open.test/")).await, None);
}
