//! Certificates, the redirect to HTTPS, and TLS to backends.

use portico_testkit::{
    backend::Backend,
    client::get,
    manifests::*,
    pki::{Ca, Pair},
};
use serde_json::json;

use super::rig::{PASSWORD, Rig, curl_status, ingress};
use crate::harness::entries;

#[tokio::test]
async fn every_host_has_https_and_one_with_a_certificate_is_redirected_there() {
    let ca = Ca::new("ca");
    let ingresses = [
        ingress("shop", "shop.test", &["/ a"])
            .tls(&["shop.test"], "shop")
            .with_password(),
        ingress("solver", "shop.test", &["=/.well-known/acme-challenge/token b"])
            .with("whitelist-source-range", "0.0.0.0/0,::/0"),
        ingress("guest/blog", "shop.test", &["/blog c"]),
        ingress("lenient", "shop.test", &["/plain b"]).with("ssl-redirect", "false"),
        ingress("bare", "bare.test", &["/ b"]),
        ingress("waiting", "waiting.test", &["/ c"]).tls(&["waiting.test"], "later"),
    ];
    let guest = Backend::start("guest").await;
    let fields = format!(
        "parentRefs: [{{name: ingress, namespace: portico-system}}], hostnames: [shop.test], rules: [{{matches: [{{path: {{value: /route}}}}], {}}}]",
        to("c")
    );
    let mut more = vec![
        secret("shop", &ca.issue(&["shop.test"])),
        service("c", &[guest.address])
            .replace("\"name\":", "\"namespace\":\"guest\",\"name\":")
            .replace("{name: c-0", "{namespace: guest, name: c-0"),
        spec("HTTPRoute", "beside", &fields),
    ];
    let mut rig = Rig::start(&ingresses, &more).await;
    rig.expect(&[
        ("shop.test/.well-known/acme-challenge/token", "b"),
        ("shop.test/plain", "b"),
        ("bare.test/", "b"),
    ])
    .await;
    assert_eq!(
        rig.send(get("shop.test:8080/dir/")).await.header("location"),
        "https://shop.test/dir"
    );

    let mut client = rig.secure("shop.test", &ca, None).await;
    let refusal = client.send(get("shop.test/")).await;
    assert_eq!(
        (refusal.status, refusal.header("strict-transport-security")),
        (401, "max-age=31536000; includeSubDomains")
    );
    assert_eq!(
        client
            .send(get("shop.test/").header("authorization", PASSWORD))
            .await
            .outcome(),
        "a"
    );
    assert_eq!(client.outcome("shop.test/blog").await, "guest");
    assert_eq!(client.outcome("shop.test/route").await, "c");
    // As from a balancer, which names no server.
    for host in ["bare.test", "waiting.test"] {
        assert_eq!(
            curl_status(&["-H", &format!("Host: {host}"), &format!("https://{}/", rig.https)]).await,
            "200"
        );
    }

    more.push(secret("later", &ca.issue(&["waiting.test"])));
    rig.edit(&ingresses, &more).await;
    assert_eq!(
        rig.secure("waiting.test", &ca, None)
            .await
            .outcome("waiting.test/")
            .await,
        "c"
    );
}

#[tokio::test]
async fn a_host_below_a_wildcard_keeps_its_own_paths() {
    let ca = Ca::new("ca");
    let ingresses = [
        ingress("wild", "*.shop.test", &["/ a"]).tls(&["*.shop.test"], "wild"),
        ingress("admin", "admin.shop.test", &["/ a"]).with_password(),
    ];
    let rig = Rig::start(&ingresses, &[secret("wild", &ca.issue(&["*.shop.test"]))]).await;
    assert_eq!(
        rig.secure("eu.shop.test", &ca, None)
            .await
            .outcome("eu.shop.test/")
            .await,
        "a"
    );
    assert_eq!(
        rig.secure("admin.shop.test", &ca, None)
            .await
            .outcome("admin.shop.test/")
            .await,
        "401"
    );
}

#[tokio::test]
async fn client_certificates_are_asked_for_by_host() {
    let ca = Ca::new("ca");
    let clients = Ca::new("clients");
    let strangers = Ca::new("strangers");
    let host = |name: &str| ingress(name, &format!("{name}.test"), &["/ a"]).tls(&[], "all");
    let ingresses = [
        host("strict")
            .with("auth-tls-secret", "default/clients")
            .with("auth-tls-pass-certificate-to-upstream", "true"),
        host("optional")
            .with("auth-tls-secret", "clients")
            .with("auth-tls-verify-client", "optional"),
        host("picky")
            .with("auth-tls-secret", "clients")
            .with("auth-tls-match-cn", "CN=nobody"),
        host("foreign").with("auth-tls-secret", "other/clients"),
        host("revoking").with("auth-tls-secret", "revoking"),
        host("open"),
    ];
    let names = [
        "strict.test",
        "optional.test",
        "picky.test",
        "foreign.test",
        "revoking.test",
        "open.test",
    ];
    let more = [
        secret("all", &ca.issue(&names)),
        entries("clients", json!({"ca.crt": clients.pem()})),
        entries("other/clients", json!({"ca.crt": clients.pem()})),
        entries("revoking", json!({"ca.crt": clients.pem(), "ca.crl": "any"})),
    ];
    let rig = Rig::start(&ingresses, &more).await;
    let known = clients.issue(&["ada"]);
    let unknown = strangers.issue(&["eve"]);
    let outcome = async |host: &str, identity: Option<&Pair>| {
        rig.secure(host, &ca, identity).await.outcome(&format!("{host}/")).await
    };
    for (host, expected) in [
        ("strict.test", ["a", "400", "400"]),
        ("optional.test", ["a", "400", "a"]),
        ("picky.test", ["403", "400", "400"]),
        ("foreign.test", ["503", "503", "503"]),
        ("revoking.test", ["503", "503", "503"]),
        ("open.test", ["a", "a", "a"]),
    ] {
        let got = [
            outcome(host, Some(&known)).await,
            outcome(host, Some(&unknown)).await,
            outcome(host, None).await,
        ];
        assert_eq!(got, expected, "{host}");
    }
    assert_eq!(
        rig.secure("open.test", &ca, None).await.outcome("strict.test/").await,
        "400"
    );

    let forged = |host| {
        get(host)
            .header("ssl-client-verify", "SUCCESS")
            .header("ssl-client-subject-dn", "CN=root")
    };
    let headers = rig
        .secure("optional.test", &ca, None)
        .await
        .send(forged("optional.test/"))
        .await
        .seen()
        .headers;
    assert_eq!(
        (&*headers["ssl-client-verify"], headers.get("ssl-client-subject-dn")),
        ("NONE", None)
    );
    let headers = rig
        .secure("strict.test", &ca, Some(&known))
        .await
        .send(forged("strict.test/"))
        .await
        .seen()
        .headers;
    assert_eq!(
        (&*headers["ssl-client-verify"], &*headers["ssl-client-issuer-dn"]),
        ("SUCCESS", "CN=clients")
    );
    assert!(headers["ssl-client-cert"].starts_with("-----BEGIN%20CERTIFICATE-----%0A"));
}

#[tokio::test]
async fn backends_are_reached_over_tls_or_http2_or_given_the_clients_own_tls() {
    let ca = Ca::new("ca");
    let clients = Ca::new("clients");
    let pair = ca.issue(&["inner.test", "through.test"]);
    let secure = Backend::start_tls("secure", pair.server(None)).await;
    let mutual = Backend::start_tls("mutual", pair.server(Some(&clients))).await;
    let identity = clients.issue(&["proxy"]);
    let https = |name: &str, path| ingress(name, &format!("{name}.test"), &[path]).with("backend-protocol", "HTTPS");
    let verified = |name| {
        https(name, "/ mutual")
            .with("proxy-ssl-secret", "default/inner")
            .with("proxy-ssl-verify", "on")
    };
    let ingresses = [
        https("lax", "/ secure"),
        verified("right").with("proxy-ssl-name", "inner.test"),
        verified("wrong").with("proxy-ssl-name", "other.test"),
        ingress("grpc", "grpc.test", &["/ a"]).with("backend-protocol", "GRPC"),
        ingress("plain", "plain.test", &["/ a"]),
        ingress("through", "through.test", &["/ secure"]).with("ssl-passthrough", "true"),
        ingress("both", "both.test", &["/ secure"])
            .with("ssl-passthrough", "true")
            .with_password(),
    ];
    let more = [
        service("secure", &[secure.address]),
        service("mutual", &[mutual.address]),
        entries(
            "inner",
            json!({"ca.crt": ca.pem(), "tls.crt": identity.certificate, "tls.key": identity.key}),
        ),
    ];
    let rig = Rig::start(&ingresses, &more).await;
    rig.expect(&[
        ("lax.test/", "secure"),
        ("right.test/", "mutual"),
        ("wrong.test/", "502"),
        ("both.test/", "503"),
    ])
    .await;
    assert!(rig.send(get("grpc.test/")).await.seen().is_http2);
    assert!(!rig.send(get("plain.test/")).await.seen().is_http2);
    assert_eq!(
        rig.secure("through.test", &ca, None)
            .await
            .outcome("through.test/")
            .await,
        "secure"
    );
    assert_eq!(
        curl_status(&["-H", "Host: both.test", &format!("https://{}/", rig.https)]).await,
        "503"
    );
}
