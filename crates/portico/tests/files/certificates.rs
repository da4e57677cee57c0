//! A listener's certificate when it gets old, and when its Secret turns bad.

use portico_testkit::{
    client::{Client, tls},
    manifests::*,
    pki::{Ca, Pair},
};

use crate::harness::{Portico, app, find_metric, on_files};

fn serving(pair: &Pair) -> [String; 2] {
    let listener =
        "{name: https, protocol: HTTPS, port: $PORT, hostname: a.test, tls: {certificateRefs: [{name: cert}]}}";
    [gateway(listener, "") + &app(&[]), secret("cert", pair)]
}

#[tokio::test]
async fn a_bad_secret_leaves_the_last_good_certificate_and_a_deleted_one_does_not() {
    let ca = Ca::new("test");
    let good = ca.issue(&["a.test"]);
    let mut portico = Portico::start(&serving(&good)).await;
    let mismatched = Pair {
        certificate: ca.issue(&["a.test"]).certificate,
        key: good.key.clone(),
    };
    portico.edit(&serving(&mismatched)).await;
    portico.has_said("last good certificate").await;
    let stream = tls(portico.address, "a.test", ca.client(None)).await.unwrap();
    assert_eq!(stream.get_ref().1.peer_certificates().unwrap()[0], good.der());

    portico.edit(&serving(&good)[..1]).await;
    assert!(tls(portico.address, "a.test", ca.client(None)).await.is_err());
    portico.edit(&serving(&mismatched)).await;
    assert!(tls(portico.address, "a.test", ca.client(None)).await.is_err());
}

#[tokio::test]
async fn an_expired_certificate_shows_in_check_status_and_the_metrics() {
    let manifests = serving(&Ca::new("test").issue_until(&["a.test"], 2020));
    let complaint = "the certificate in Secret default/cert expired on 2020-01-01 at 00:00 UTC";
    let (code, output) = on_files("check", &[&manifests], &[]).await;
    assert!(code == Some(0) && output.contains(complaint), "{output}");
    assert_eq!(on_files("check", &[&manifests], &["--strict"]).await.0, Some(1));
    let (_, tree) = on_files("status", &[&manifests], &["--problems"]).await;
    assert!(tree.contains(&format!("! {complaint}")), "{tree}");

    let metrics = Portico::start(&manifests).await.admin("/metrics").await;
    let labels = r#"{gateway="default/edge",listener="https",secret="default/cert"}"#;
    let expiry = find_metric(&metrics, &format!("certificate_expiry_timestamp_seconds{labels}"));
    let overdue = find_metric(&metrics, &format!("certificate_overdue_timestamp_seconds{labels}"));
    assert_eq!([expiry, expiry - overdue], [1_577_836_800, 14 * 24 * 3600]);
}

#[tokio::test]
async fn a_certificate_draws_a_warning_in_its_last_two_weeks() {
    for (days, is_warned_of) in [(13, true), (15, false)] {
        let left = std::time::Duration::from_secs(days * 24 * 3600);
        let manifests = serving(&Ca::new("test").issue_expiring_in(&["a.test"], left));
        let (code, output) = on_files("check", &[&manifests], &["--strict"]).await;
        let (_, tree) = on_files("status", &[&manifests], &[]).await;
        assert_eq!(code, Some(is_warned_of.into()), "{output}");
        for printed in [output, tree] {
            assert_eq!(printed.contains("default/cert expires on"), is_warned_of, "{printed}");
        }
    }
}

#[tokio::test]
async fn a_name_that_no_listener_has_is_logged_and_reported() {
    let ca = Ca::new("test");
    let mut portico = Portico::start(&serving(&ca.issue(&["a.test"]))).await;
    assert!(
        Client::https(portico.address, "b.test", ca.client(None), false)
            .await
            .is_err()
    );
    portico.has_said("b.test").await;
    let report = portico.admin("/status").await;
    assert!(report.contains("a name that no listener has (b.test)"), "{report}");
}
