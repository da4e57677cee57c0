//! A client cannot say who it is.

use portico_testkit::{
    backend::Backend,
    client::{Client, get},
    manifests::*,
    raw,
};

use crate::harness::{Portico, app, by_path, trusting_loopback};

#[tokio::test]
async fn x_real_ip_is_the_resolved_address_and_proxy_is_dropped() {
    let web = Backend::start("web").await;
    let mut portico = Portico::http(&[app(&[web.address])]).await;
    let forged = || {
        get("/")
            .header("x-real-ip", "203.0.113.1")
            .header("x-forwarded-for", "192.0.2.7")
            .header("proxy", "http://evil.test")
    };
    for is_http2 in [false, true] {
        let mut client = Client::connect(portico.address, is_http2).await.unwrap();
        let seen = client.send(forged()).await.seen();
        assert_eq!(seen.headers["x-real-ip"], "127.0.0.1");
        assert!(!seen.headers.contains_key("proxy"));
    }
    portico.edit_http(&[app(&[web.address]), trusting_loopback()]).await;
    let seen = portico.client().await.send(forged()).await.seen();
    assert_eq!(seen.headers["x-real-ip"], "192.0.2.7");
}

#[tokio::test]
async fn what_the_proxy_vouches_for_is_removed_in_every_spelling_and_from_trailers() {
    let web = Backend::start("web").await;
    let hash = htauth::hash_password("secret", htauth::HashAlgorithm::Sha256).unwrap();
    let users = opaque("users", &format!("ada:{hash}"));
    let sign_in = "basicAuth: {secretRef: {name: users}, userHeader: x-signed-in}";
    let guard = policy("FilterPolicy", "guard", "HTTPRoute/app", sign_in);
    let portico = Portico::http(&[app(&[web.address]), users, guard]).await;

    let mut fields = String::new();
    for name in [
        "X-Signed-In",
        "x_signed_in",
        "X-Signed_In",
        "x.signed.in",
        "x.real.ip",
        "X_Real_IP",
        "x-real-ip",
        "X_Forwarded_For",
        "x_forwarded-proto",
        "X_Forwarded_Host",
        "Client_Cert",
        "Proxy",
    ] {
        fields += &format!("{name}: forged\r\n");
    }
    fields += "my_own: kept\r\n";
    let start = "POST / HTTP/1.1\r\nhost: a\r\nconnection: close\r\nauthorization: Basic YWRhOnNlY3JldA==\r\n";
    let request = format!("{start}transfer-encoding: chunked\r\n{fields}\r\n1\r\nx\r\n0\r\n{fields}\r\n");
    assert!(
        raw::exchange(portico.address, request)
            .await
            .starts_with("HTTP/1.1 200")
    );

    let seen = web.last().await;
    assert_eq!(seen.headers["x-signed-in"], "ada");
    for fields in [seen.headers, seen.trailers] {
        assert_eq!(fields["my_own"], "kept");
        assert!(!fields.values().any(|value| value.contains("forged")), "{fields:?}");
    }
}

#[tokio::test]
async fn a_backend_connection_that_has_signed_in_belongs_to_its_client() {
    let first = Backend::start("first").await;
    let second = Backend::start("second").await;
    let portico = Portico::http(&[app(&[first.address, second.address])]).await;
    let connection_of = async |client: &mut Client, credentials: &str| {
        let request = get("/").header("authorization", credentials);
        let seen = client.send(request).await.seen();
        (seen.backend, seen.peer_port)
    };
    let mut stranger = portico.client().await;
    for (scheme, is_http2) in [("NTLM", false), ("negotiate", false), ("Negotiate", true)] {
        let mut owner = Client::connect(portico.address, is_http2).await.unwrap();
        let own = connection_of(&mut owner, &format!("{scheme} TlRMTVNTUAAB")).await;
        for _ in 0..10 {
            assert_ne!(connection_of(&mut stranger, "none").await, own);
            assert_eq!(connection_of(&mut owner, "none").await, own);
        }
        drop(owner);
        for _ in 0..10 {
            assert_ne!(connection_of(&mut stranger, "none").await, own);
        }
    }
}

#[tokio::test]
async fn a_path_is_refused_only_if_tidying_it_would_pass_a_guard() {
    let web = Backend::start("web").await;
    let mut manifests = vec![app(&[web.address])];
    for name in ["admin", "forms", "gone", "open"] {
        manifests.push(by_path(name, "") + &service(name, &[web.address]));
    }
    manifests.push(policy(
        "FilterPolicy",
        "a",
        "HTTPRoute/admin",
        "ipAccess: {deny: [127.0.0.1]}",
    ));
    manifests.push(policy(
        "FilterPolicy",
        "b",
        "HTTPRoute/gone",
        "directResponse: {status: 410}",
    ));
    manifests.push(policy("FilterPolicy", "c", "HTTPRoute/forms", "csrf: {}"));
    manifests.push(http_route("odd", "{matches: [{path: {value: /@caf%C3%A9}}]}"));
    manifests.push(policy(
        "FilterPolicy",
        "d",
        "HTTPRoute/odd",
        "directResponse: {status: 410}",
    ));
    let portico = Portico::http(&manifests).await;
    let mut client = portico.client().await;

    for path in [
        "//admin",
        "/admin;v=1/users",
        "/admin%2Fusers",
        "/%2fadmin",
        "/x/..%2Fadmin",
        "/open/..;/admin",
        "/%40caf%C3%A9",
        "/@caf%c3%a9",
        "//forms",
        "//gone",
    ] {
        let reply = client.send(get(path)).await;
        assert_eq!(reply.body, "400 Bad Request: ambiguous_path\n", "{path}");
    }
    // Each selects the same rule either way, or one that has no guard.
    assert_eq!(client.outcome("/admin//users").await, "403");
    for path in [
        "//open",
        "/open;v=1",
        "/a%2Fb",
        "/%40caf%c3",
        "/x//admin",
        "/x?next=//admin",
    ] {
        assert_eq!(client.send(get(path)).await.seen().target, path);
    }
}
