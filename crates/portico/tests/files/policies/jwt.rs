//! FilterPolicy: bearer tokens.

use std::sync::{Arc, Mutex};

use aws_lc_rs::{
    hmac,
    rand::SystemRandom,
    rsa::KeySize,
    signature::{KeyPair, RSA_PKCS1_SHA256, RsaKeyPair},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use portico_testkit::{
    backend::Backend,
    client::{get, request},
    manifests::*,
    pki::Ca,
    raw,
    tokens::{Signer, token},
};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::{HTTP, Portico, app, by_path, eventually, on_files};

fn bearer(header: &Value, claims: &Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
    format!("Bearer {}", token(header, claims, sign))
}

#[tokio::test]
async fn a_token_must_be_right_in_every_way() {
    let web = Backend::start("web").await;
    let corp = Signer::new("k");
    let partner = Signer::new("k");
    let providers = format!(
        "{{name: corp, issuer: corp, audiences: [api], jwks: {{secretRef: {{name: keys}}}},
          claimsToHeaders: [{{claim: sub, header: x-user}}, {{claim: org.teams, header: x-teams}}]}},
        {{name: partner, issuer: partner, jwks: {{inline: '{}'}}}}",
        partner.jwks()
    );
    let cors = http_route(
        "app",
        &format!(
            "{{filters: [{{type: RequestHeaderModifier, requestHeaderModifier: {{remove: [access-control-request-method]}}}}, {{type: CORS, cors: {{allowOrigins: ['*']}}}}], {}}}",
            to("web")
        ),
    );
    let guard = policy(
        "FilterPolicy",
        "api",
        "HTTPRoute/app",
        &format!("jwt: {{providers: [{providers}]}}, rateLimit: {{requests: 2, per: 1h, key: 'claim:sub'}}"),
    );
    let portico = Portico::http(&[
        cors,
        service("web", &[web.address]),
        guard,
        opaque("keys", &corp.jwks()),
    ])
    .await;
    let mut client = portico.client().await;
    let mut send = async |token: &str| {
        client
            .send(
                get("/")
                    .header("authorization", token)
                    .header("x-user", "forged")
                    .header("origin", "https://a.test"),
            )
            .await
    };
    let good = json!({"iss": "corp", "aud": ["other", "api"], "sub": "ada", "exp": 9_000_000_000_u64, "org": {"teams": ["a", "b"]}});
    let with = |name: &str, value: Value| {
        let mut claims = good.clone();
        claims[name] = value;
        claims
    };
    let seen = send(&corp.bearer(&good)).await.seen();
    assert_eq!((&*seen.headers["x-user"], &*seen.headers["x-teams"]), ("ada", "a,b"));
    assert_eq!(
        send(&partner.bearer(&json!({"iss": "partner"})))
            .await
            .seen()
            .headers
            .get("x-user"),
        None
    );
    assert_eq!(
        send(&corp.bearer(&with("sub", "a\r\nx-admin: 1".into())))
            .await
            .seen()
            .headers
            .get("x-user"),
        None
    );

    let public = hmac::Key::new(hmac::HMAC_SHA256, corp.public_key());
    let wrong = [
        ("exp", json!(1000)),
        ("exp", json!("never")),
        ("nbf", json!(9_000_000_000_u64)),
        ("aud", json!("other")),
        ("aud", Value::Null),
        ("iss", json!("partner")),
    ];
    let forged = [
        partner.bearer(&good),
        bearer(&json!({"alg": "none"}), &good, |_| Vec::new()),
        bearer(&json!({"alg": "HS256", "kid": "k"}), &good, |data| {
            hmac::sign(&public, data).as_ref().into()
        }),
        "Bearer junk".into(),
        "Basic YTpi".into(),
    ];
    for (at, token) in wrong
        .map(|(name, value)| corp.bearer(&with(name, value)))
        .iter()
        .chain(&forged)
        .enumerate()
    {
        let reply = send(token).await;
        assert!(
            reply.status == 401
                && reply.header("www-authenticate").starts_with("Bearer")
                && reply.header("access-control-allow-origin") == "https://a.test",
            "{at}"
        );
    }
    assert_eq!(
        [
            send(&corp.bearer(&good)).await.status,
            send(&corp.bearer(&good)).await.status,
            send(&corp.bearer(&with("sub", "bob".into()))).await.status
        ],
        [200, 429, 200]
    );
    let preflight = request("OPTIONS", "/")
        .header("origin", "https://a.test")
        .header("access-control-request-method", "GET");
    assert_eq!(
        (
            client.send(preflight).await.status,
            client.send(request("OPTIONS", "/")).await.status,
            web.hits()
        ),
        (204, 401, 5)
    );
}

#[tokio::test]
async fn a_token_that_was_verified_is_remembered_only_for_the_same_policy_and_keys() {
    let web = Backend::start("web").await;
    let guard = |route: &str, audience: &str| {
        let provider = format!(
            "{{name: corp, issuer: corp, audiences: [{audience}], jwks: {{secretRef: {{name: keys}}}},
              claimsToHeaders: [{{claim: sub, header: x-user}}]}}"
        );
        let fields = format!("jwt: {{providers: [{provider}]}}");
        let guard = policy("FilterPolicy", route, &format!("HTTPRoute/{route}"), &fields);
        by_path(route, "") + &service(route, &[web.address]) + &guard
    };
    let with_keys = |signer: &Signer| {
        [
            guard("shop", "shop"),
            guard("bank", "bank"),
            opaque("keys", &signer.jwks()),
        ]
    };
    let signer = Signer::new("k");
    let token = signer.bearer(&json!({"iss": "corp", "aud": "shop", "sub": "ada"}));
    let mut portico = Portico::http(&with_keys(&signer)).await;
    let mut client = portico.client().await;
    let with_token = |path| get(path).header("authorization", &token).header("x-user", "forged");
    for _ in 0..2 {
        assert_eq!(client.send(with_token("/shop")).await.seen().headers["x-user"], "ada");
    }
    assert_eq!(client.send(with_token("/bank")).await.status, 401);
    portico.edit_http(&with_keys(&Signer::new("k"))).await;
    assert_eq!(client.send(with_token("/shop")).await.status, 401);
}

#[tokio::test]
async fn remote_keys_are_cached_and_fetched_again_for_an_unknown_id() {
    let web = Backend::start("web").await;
    let old = Signer::new("old");
    let new = Signer::new("new");
    let published = Arc::new(Mutex::new((String::new(), 0)));
    let shared = published.clone();
    let server = raw::serve(move |mut stream, _| {
        let shared = shared.clone();
        async move {
            raw::read_head(&mut stream)
                .await
                .filter(|head| head.starts_with("GET /keys?v=1 "))?;
            shared.lock().unwrap().1 += 1;
            let response = format!(
                "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{}",
                shared.lock().unwrap().0
            );
            stream.write_all(response.as_bytes()).await.ok()
        }
    });
    let jwt = format!(
        "jwt: {{providers: [{{name: corp, issuer: corp, jwks: {{url: 'http://{}/keys?v=1'}}}}]}}",
        server.await
    );
    let portico = Portico::http(&[app(&[web.address]), policy("FilterPolicy", "api", "Gateway/edge", &jwt)]).await;
    // Each token is signed once, so that the proxy remembers it.
    let [old_token, new_token] = [&old, &new].map(|signer| signer.bearer(&json!({"iss": "corp"})));
    let status = async |token: &str| {
        let request = get("/").header("authorization", token);
        portico.client().await.send(request).await.status
    };
    assert_eq!(status(&old_token).await, 503);
    published.lock().unwrap().0 = old.jwks();
    eventually(async || status(&old_token).await == 200).await;
    let fetches = published.lock().unwrap().1;
    for _ in 0..20 {
        assert_eq!(status(&old_token).await, 200);
    }
    assert_eq!(published.lock().unwrap().1, fetches);

    published.lock().unwrap().0 = new.jwks();
    eventually(async || status(&new_token).await == 200).await;
    assert_eq!(status(&old_token).await, 401);
}

#[tokio::test]
async fn rsa_keys_come_over_verified_tls() {
    let web = Backend::start("web").await;
    let ca = Ca::new("test");
    let key = RsaKeyPair::generate(KeySize::Rsa2048).unwrap();
    let [n, e] = [
        key.public_key().modulus().big_endian_without_leading_zero(),
        b"\x01\0\x01",
    ]
    .map(|part| BASE64.encode(part));
    let response = format!(
        "HTTP/1.1 200 OK\r\n\r\n{}",
        json!({"keys": [{"kty": "RSA", "use": "sig", "alg": "RS256", "n": n, "e": e}]})
    );
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(ca.issue(&["id.test"]).server(None)));
    let server = raw::serve(move |stream, _| {
        let handshake = acceptor.accept(stream);
        let response = response.clone();
        async move {
            let mut stream = handshake.await?;
            stream.read_u8().await?;
            stream.write_all(response.as_bytes()).await?;
            stream.shutdown().await
        }
    });
    let guard = policy(
        "FilterPolicy",
        "api",
        "Gateway/edge",
        "jwt: {providers: [{name: a, issuer: a, jwks: {url: 'https://id:80/'}}]}",
    );
    let untrusted = [app(&[web.address]), guard, service("id", &[server.await])].concat();
    let signed = bearer(&json!({"alg": "RS256"}), &json!({"iss": "a"}), |data| {
        let mut signature = vec![0; key.public_modulus_len()];
        key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), data, &mut signature)
            .unwrap();
        signature
    });
    let trust = crate::tls::tls_policy("id", "hostname: id.test") + &ca_bundle("ca", &ca.pem());
    for (trust, expected) in [(String::new(), 503), (trust, 200)] {
        let portico = Portico::http(&[untrusted.clone(), trust]).await;
        assert_eq!(
            portico
                .client()
                .await
                .send(get("/").header("authorization", &signed))
                .await
                .status,
            expected
        );
    }
}

#[tokio::test]
async fn tokens_and_keys_are_taken_as_real_providers_write_them() {
    let web = Backend::start("web").await;
    let padded = Signer::new("padded");
    let strong = Signer::es512("strong");
    let mut padded_key = padded.jwk();
    for coordinate in ["x", "y"] {
        padded_key[coordinate] = format!("{}=", padded_key[coordinate].as_str().unwrap()).into();
    }
    let jwt = format!(
        "jwt: {{providers: [{{name: corp, issuer: corp, audiences: [api], jwks: {{inline: '{}'}},
          claimsToHeaders: [{{claim: name, header: x-name}}]}}]}}",
        json!({"keys": [padded_key, strong.jwk()]})
    );
    let portico = Portico::http(&[app(&[web.address]), policy("FilterPolicy", "api", "Gateway/edge", &jwt)]).await;
    let mut client = portico.client().await;
    let claims = json!({"iss": "corp", "aud": "api", "name": "Zoë 李"});
    for signer in [&padded, &strong] {
        let reply = client
            .send(get("/").header("authorization", signer.bearer(&claims)))
            .await;
        assert_eq!(reply.seen().headers["x-name"], "Zoë 李");
    }
    let critical = json!({"alg": "ES256", "kid": "padded", "crit": ["future"], "future": true});
    for (token, status) in [
        (padded.sign(&json!({"iss": "corp", "client_id": "api"})), 200),
        (
            padded.sign(&json!({"iss": "corp", "client_id": "api", "aud": "other"})),
            401,
        ),
        (Signer::es512("strong").sign(&claims), 401),
        (padded.sign_with(&critical, &claims), 401),
    ] {
        let request = get("/").header("authorization", format!("Bearer {token}"));
        assert_eq!(client.send(request).await.status, status, "{token}");
    }
}

#[tokio::test]
async fn a_provider_with_no_audiences_draws_a_warning() {
    let jwks = Signer::new("k").jwks();
    for (audiences, is_warned) in [("", true), ("audiences: [api]", false)] {
        let jwt = format!("jwt: {{providers: [{{name: a, issuer: a, jwks: {{inline: '{jwks}'}}, {audiences}}}]}}");
        let manifests = [gateway(HTTP, ""), policy("FilterPolicy", "api", "Gateway/edge", &jwt)];
        let (code, output) = on_files("check", &[&manifests], &[]).await;
        assert_eq!((code, output.contains("audiences")), (Some(0), is_warned), "{output}");
    }
}
