//! What the log says at its default level when a peer cannot be served.

use portico_testkit::{
    backend::Backend,
    manifests::*,
    pki::{self, Ca},
    raw,
};
use tokio::io::AsyncWriteExt;

use crate::{
    harness::{Portico, app},
    tls::tls_policy,
};

#[tokio::test]
async fn a_backends_first_failure_is_logged_and_the_rest_are_counted() {
    let (dead, _socket) = raw::refusing();
    let mut portico = Portico::http(&[app(&[dead])]).await;
    let mut client = portico.client().await;
    for _ in 0..20 {
        assert_eq!(client.outcome("/").await, "503");
    }
    portico.terminate();
    portico.expect("count=19").await;
    assert_eq!(portico.output().matches(&format!("backend {dead}")).count(), 2);
    assert!(portico.output().contains("Connection refused"), "{}", portico.output());
}

#[tokio::test]
async fn a_self_signed_certificate_in_the_bundle_is_trusted_for_its_names_and_dates() {
    let good = pki::self_signed("web.test", 4000);
    let expired = pki::self_signed("web.test", 2001);
    let misnamed = pki::self_signed("other.test", 4000);
    let stranger = pki::self_signed("web.test", 4000);
    let bundle = [&good, &expired, &misnamed].map(|pair| &*pair.certificate).concat();
    for (pair, complaint) in [
        (&good, None),
        (&expired, Some("its certificate has expired")),
        (&misnamed, Some("does not have the name that its TLS settings ask for")),
        (&stranger, Some("not one that its TLS settings trust")),
    ] {
        let web = Backend::start_tls("web", pair.server(None)).await;
        let trust = tls_policy("web", "hostname: web.test") + &ca_bundle("ca", &bundle);
        let mut portico = Portico::http(&[app(&[web.address]), trust]).await;
        let outcome = portico.client().await.outcome("/").await;
        match complaint {
            None => assert_eq!(outcome, "web"),
            Some(complaint) => {
                assert_eq!(outcome, "502");
                portico.has_said(complaint).await;
            }
        }
    }
}

#[tokio::test]
async fn a_backend_with_only_old_ciphers_is_explained() {
    const HANDSHAKE_FAILURE: &[u8] = b"\x15\x03\x03\0\x02\x02\x28";
    let old = raw::serve(|mut stream, _| async move {
        stream.write_all(HANDSHAKE_FAILURE).await.unwrap();
        raw::read_rest(&mut stream).await
    });
    let trust = tls_policy("web", "hostname: web.test") + &ca_bundle("ca", &Ca::new("ca").pem());
    let mut portico = Portico::http(&[app(&[old.await]), trust]).await;
    assert_eq!(portico.client().await.outcome("/").await, "502");
    portico.has_said("it shares no TLS version or cipher").await;
}

#[tokio::test]
async fn a_backend_that_wants_a_client_certificate_is_explained() {
    let ca = Ca::new("ca");
    let web = Backend::start_tls("web", ca.issue(&["web.test"]).server(Some(&ca))).await;
    let trust = tls_policy("web", "hostname: web.test") + &ca_bundle("ca", &ca.pem());
    let mut portico = Portico::http(&[app(&[web.address]), trust]).await;
    assert_ne!(portico.client().await.outcome("/").await, "web");
    portico.has_said("it wants a client certificate").await;
}

/// A ClientHello of TLS 1.2 that offers one cipher suite.
fn client_hello(suite: u16, server_name: &str) -> Vec<u8> {
    let with_length = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes(), bytes].concat();
    let names = with_length(&[&[0], &*with_length(server_name.as_bytes())].concat());
    // The name, and then P-256 as the group, the point format and the signature.
    let others = b"\0\x0a\0\x04\0\x02\0\x17\0\x0b\0\x02\x01\0\0\x0d\0\x04\0\x02\x04\x03";
    let extensions = [&[0, 0], &*with_length(&names), others].concat();
    let suites = with_length(&suite.to_be_bytes());
    let hello = [&[3, 3], &[7; 32][..], &[0], &suites, &[1, 0], &with_length(&extensions)].concat();
    let message = [&[1, 0], &*with_length(&hello)].concat();
    [&[0x16, 3, 1], &*with_length(&message)].concat()
}

#[tokio::test]
async fn a_client_that_rustls_cannot_serve_is_explained() {
    const RSA_WITH_AES_128_CBC_SHA: u16 = 0x002f;
    const ECDHE_ECDSA_WITH_AES_128_GCM_SHA256: u16 = 0xc02b;
    let listener = "{name: https, protocol: HTTPS, port: $PORT, tls: {certificateRefs: [{name: tls}]}}";
    let certificate = secret("tls", &Ca::new("ca").issue(&["web.test"]));
    let mut portico = Portico::start(&[gateway(listener, ""), certificate]).await;
    for (suite, name, complaint) in [
        (
            RSA_WITH_AES_128_CBC_SHA,
            "web.test",
            "offers only TLS versions, ciphers",
        ),
        (
            ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
            "web.test:443",
            "malformed server name",
        ),
    ] {
        raw::exchange(portico.address, client_hello(suite, name)).await;
        portico.expect(complaint).await;
    }
}
