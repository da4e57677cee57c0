//! HTTPS listeners, client certificates and TLS to backends.

use portico_testkit::{
    backend::Backend,
    client::{Body, Client, get},
    manifests::*,
    pki::{Ca, Pair},
};
use rustls::ClientConfig;

use crate::harness::{HTTP, Portico, program};

/// For the host `NAME.test`, unless the name is `wild`.
fn https(name: &str, secrets: &[&str]) -> String {
    let references: Vec<_> = secrets.iter().map(|secret| format!("{{name: {secret}}}")).collect();
    let host = if name == "wild" { "*" } else { name };
    format!(
        "{{name: {name}, protocol: HTTPS, port: $PORT, hostname: '{host}.test', tls: {{certificateRefs: [{}]}}}}",
        references.join(", ")
    )
}

/// Trusts the ConfigMap `ca`.
pub fn tls_policy(service: &str, fields: &str) -> String {
    let validation = format!("validation: {{caCertificateRefs: [{{group: '', kind: ConfigMap, name: ca}}], {fields}}}");
    spec(
        "BackendTLSPolicy",
        service,
        &format!("targetRefs: [{{group: '', kind: Service, name: {service}}}], {validation}"),
    )
}

fn app(web: &Backend) -> String {
    http_route("app", &format!("{{{}}}", to("web"))) + &service("web", &[web.address])
}

/// The outcome of one request on a new connection.
async fn visit(portico: &Portico, host: &str, config: ClientConfig) -> String {
    let Ok(mut client) = Client::https(portico.address, host, config, false).await else {
        return "refused".into();
    };
    client
        .try_send(get(&format!("{host}/")), Body::empty())
        .await
        .map_or("refused".into(), |reply| reply.outcome())
}

#[tokio::test]
async fn a_broken_secret_closes_only_its_listener() {
    let ca = Ca::new("test");
    let web = Backend::start("web").await;
    let listeners = [https("a", &["a"]), https("b", &["b"]), https("wild", &["wild"])].join(", ");
    let [a, b, wild] = ["a.test", "b.test", "*.test"].map(|name| ca.issue(&[name]));
    let with = |a: &Pair, b: String| {
        [
            gateway(&listeners, ""),
            app(&web),
            secret("a", a),
            b,
            secret("wild", &wild),
        ]
    };
    let mut portico = Portico::start(&with(&a, secret("b", &b))).await;
    let mut established = Client::https(portico.address, "a.test", ca.client(None), true)
        .await
        .unwrap();
    for (broken, cause) in [
        (String::new(), "does not exist"),
        (
            secret(
                "b",
                &Pair {
                    certificate: "junk".into(),
                    ..b.clone()
                },
            ),
            "holds no PEM certificate",
        ),
        (
            secret(
                "b",
                &Pair {
                    key: a.key.clone(),
                    ..b.clone()
                },
            ),
            "does not belong",
        ),
    ] {
        let rotated = ca.issue(&["a.test"]);
        portico.edit(&with(&rotated, broken)).await;
        assert!(
            portico.output().lines().any(
                |line| line.contains("listener b: ResolvedRefs=False InvalidCertificateRef") && line.contains(cause)
            )
        );
        assert_eq!(visit(&portico, "b.test", ca.client(None)).await, "refused");
        assert_eq!(
            Client::https(portico.address, "a.test", ca.client(None), false)
                .await
                .unwrap()
                .certificate,
            Some(rotated.der())
        );
        assert_eq!(established.outcome("a.test/").await, "web");
    }
    assert!(!portico.output().contains("listener a:") && !portico.output().contains("listener wild:"));

    portico
        .edit(&with(&a, secret("b", &ca.issue_until(&["b.test"], 2001))))
        .await;
    portico.has_said("expired").await;
    let port = portico.address.port();
    let (_, page) = program(
        "curl",
        &[
            "-sk",
            "--noproxy",
            "*",
            "--resolve",
            &format!("b.test:{port}:127.0.0.1"),
            &format!("https://b.test:{port}/"),
        ],
    )
    .await;
    assert!(page.contains("\"x-forwarded-proto\":\"https\""), "{page}");
    let config = portico.admin("/config").await;
    assert!(config.contains("redacted") && !config.contains(&a.key.lines().nth(1).unwrap()[..60]));
}

#[tokio::test]
async fn a_connection_serves_only_the_hosts_of_its_listener() {
    let ca = Ca::new("test");
    let web = Backend::start("web").await;
    let [first, second, own] = ["x.test", "y.test", "own.test"].map(|name| ca.issue(&[name]));
    let listeners = [https("wild", &["first", "second"]), https("own", &["own"])].join(", ");
    let portico = Portico::start(&[
        gateway(&listeners, ""),
        app(&web),
        secret("first", &first),
        secret("second", &second),
        secret("own", &own),
    ])
    .await;
    for (host, pair) in [("x.test", first), ("y.test", second)] {
        let mut client = Client::https(portico.address, host, ca.client(None), true)
            .await
            .unwrap();
        assert_eq!(client.certificate, Some(pair.der()));
        for (target, expected) in [
            ("z.test/", "web"),
            ("own.test/", "421"),
            ("elsewhere.example/", "404"),
            ("x.test/", "web"),
        ] {
            assert_eq!(client.outcome(target).await, expected);
        }
    }
}

#[tokio::test]
async fn keys_load_in_the_forms_that_openssl_writes() {
    let web = Backend::start("web").await;
    let folder = tempfile::tempdir().unwrap();
    let script = "cd \"$0\" && eval \"$1\" >key && openssl req -new -key key -subj /CN=a.test | openssl x509 -req -signkey key $2 >crt";
    for (generate, options) in [
        (
            "openssl genrsa 2048 | (openssl rsa -traditional || openssl genrsa 2048)",
            "-text",
        ),
        (
            "openssl ecparam -name prime256v1 -genkey",
            "-trustout -addtrust serverAuth",
        ),
        ("openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384", ""),
        ("openssl genpkey -algorithm ed25519", ""),
    ] {
        let (code, output) = program(
            "sh",
            &["-c", script, folder.path().to_str().unwrap(), generate, options],
        )
        .await;
        assert_eq!(code, Some(0), "{output}");
        let [certificate, key] = ["crt", "key"].map(|name| std::fs::read_to_string(folder.path().join(name)).unwrap());
        // Both entries hold everything, with Windows line endings, and the issuer comes first.
        let both = format!("\u{feff}{}{}{certificate}", Ca::new("other").pem(), key.trim_end()).replace('\n', "\r\n");
        let portico = Portico::start(&[
            gateway(&https("a", &["a"]), ""),
            app(&web),
            secret(
                "a",
                &Pair {
                    certificate: both.clone(),
                    key: both,
                },
            ),
        ])
        .await;
        let port = portico.address.port();
        let (_, page) = program(
            "curl",
            &[
                "-skS",
                "--noproxy",
                "*",
                "--resolve",
                &format!("a.test:{port}:127.0.0.1"),
                &format!("https://a.test:{port}/"),
            ],
        )
        .await;
        assert!(
            page.contains("\"backend\":\"web\""),
            "{generate}: {page} {}",
            portico.output()
        );
    }
}

#[tokio::test]
async fn client_validation_holds_for_old_connections_and_resumed_sessions() {
    let ca = Ca::new("test");
    let clients = Ca::new("clients");
    let strangers = Ca::new("strangers");
    let web = Backend::start("web").await;
    let member = clients.issue(&["member"]);
    let stranger = strangers.issue(&["stranger"]);
    let server = secret("a", &ca.issue(&["a.test"]));
    let with = |mode: &str, trusted: String| {
        let validation = format!(
            "tls: {{frontend: {{default: {{validation: {{mode: {mode}, caCertificateRefs: [{{group: '', kind: ConfigMap, name: ca}}]}}}}}}}}"
        );
        [
            gateway(&https("a", &["a"]), if mode.is_empty() { "" } else { &validation }),
            app(&web),
            server.clone(),
            ca_bundle("ca", &trusted),
        ]
    };
    let mut portico = Portico::start(&with("", String::new())).await;
    // Clones of a config share its session tickets.
    let anonymous = ca.client(None);
    let known = ca.client(Some(&member));
    let mut early = Client::https(portico.address, "a.test", anonymous.clone(), true)
        .await
        .unwrap();
    assert_eq!(early.outcome("a.test/").await, "web");

    portico.edit(&with("AllowValidOnly", clients.pem())).await;
    assert_eq!(early.outcome("a.test/").await, "421");
    assert_eq!(
        [
            visit(&portico, "a.test", anonymous.clone()).await,
            visit(&portico, "a.test", ca.client(Some(&stranger))).await
        ],
        ["refused"; 2]
    );
    let mut established = Client::https(portico.address, "a.test", known.clone(), true)
        .await
        .unwrap();
    assert!(
        established
            .send(get("a.test/").header("client-cert", "forged"))
            .await
            .seen()
            .headers["client-cert"]
            .starts_with(":MII")
    );

    portico
        .edit(&with("AllowValidOnly", clients.pem() + &strangers.pem()))
        .await;
    assert_eq!(established.outcome("a.test/").await, "web");
    portico.edit(&with("AllowValidOnly", strangers.pem())).await;
    assert_eq!(
        [
            established.outcome("a.test/").await,
            visit(&portico, "a.test", known.clone()).await
        ],
        ["421", "refused"]
    );

    portico.edit(&with("AllowInsecureFallback", strangers.pem())).await;
    for config in [anonymous.clone(), known] {
        assert_eq!(visit(&portico, "a.test", config).await, "web");
        assert_eq!(web.last().await.headers.get("client-cert"), None);
    }
    portico.edit(&with("AllowInsecureFallback", "junk".into())).await;
    assert_eq!(visit(&portico, "a.test", anonymous).await, "refused");
}

#[tokio::test]
async fn backend_tls_is_verified_and_never_falls_back_to_cleartext() {
    let ca = Ca::new("backends");
    let clients = Ca::new("clients");
    let web = Backend::start_tls(
        "web",
        ca.issue(&["web.test", "spiffe://test/web"]).server(Some(&clients)),
    )
    .await;
    let plain = Backend::start("plain").await;
    let identity = secret("me", &clients.issue(&["gateway"]));
    let with = |backend: &Backend, fields: &str, trusted: String, identity: &str| {
        let edge = gateway(HTTP, "tls: {backend: {clientCertificateRef: {name: me}}}");
        [
            edge,
            app(backend),
            tls_policy("web", fields),
            ca_bundle("ca", &trusted),
            identity.to_owned(),
        ]
    };
    let mut portico = Portico::start(&with(&web, "hostname: web.test", ca.pem(), &identity)).await;
    let mut client = portico.client().await;
    assert_eq!(client.outcome("/").await, "web");
    let named = |name| format!("hostname: other.test, subjectAltNames: [{{{name}}}]");
    for (backend, fields, trusted, identity, expected) in [
        (&web, "hostname: other.test".into(), ca.pem(), &*identity, "502"),
        (
            &web,
            named("type: URI, uri: 'spiffe://test/web'"),
            ca.pem(),
            &identity,
            "web",
        ),
        (
            &web,
            named("type: URI, uri: 'spiffe://test/db'"),
            ca.pem(),
            &identity,
            "502",
        ),
        (
            &web,
            named("type: Hostname, hostname: web.test"),
            ca.pem(),
            &identity,
            "web",
        ),
        (&web, "hostname: web.test".into(), clients.pem(), &identity, "502"),
        (&web, "hostname: web.test".into(), ca.pem(), "", "500"),
        (&plain, "hostname: web.test".into(), ca.pem(), &identity, "502"),
        (&plain, "hostname: web.test".into(), "junk".into(), &identity, "500"),
    ] {
        portico.edit(&with(backend, &fields, trusted, identity)).await;
        assert_eq!(client.outcome("/").await, expected, "{fields}");
    }
    assert_eq!(plain.hits(), 0);
}
