//! Portico's own class, which follows the specification.

use portico_testkit::{client::get, manifests::*, pki::Ca};

use super::rig::{Ingress, Rig, backend, ingress};

fn own(ingress: Ingress) -> Ingress {
    ingress.field("ingressClassName", "portico".into())
}

fn class() -> String {
    object(
        "networking.k8s.io/v1",
        "IngressClass",
        "portico",
        "spec: {controller: portico.dev/ingress}",
    )
}

#[tokio::test]
async fn paths_match_by_whole_segments_and_the_longest_wins() {
    let rules = ingress("paths", "exact.test", &["=/foo a", "=/dir/ b"])
        .and_host("prefix.test", &["/aaa a", "/aaa/bbb/ b", "/foo c"])
        .and_host("mixed.test", &["/foo a", "=/foo b"]);
    let rig = Rig::start(&[own(rules)], &[class()]).await;
    rig.expect(&[
        ("exact.test/foo", "a"),
        ("exact.test/foo/", "404"),
        ("exact.test/FOO", "404"),
        ("exact.test/dir", "404"),
        ("exact.test/dir/", "b"),
        ("prefix.test/foo/", "c"),
        ("prefix.test/aaa/bbb", "b"),
        ("prefix.test/aaa/bbb/ccc", "b"),
        ("prefix.test/aaa/bbbxyz", "a"),
        ("prefix.test/aaaccc", "404"),
        ("mixed.test/foo", "b"),
        ("mixed.test/foo/bar", "a"),
    ])
    .await;
}

#[tokio::test]
async fn a_wildcard_is_one_label_and_the_default_backend_takes_the_rest() {
    let ca = Ca::new("ca");
    let hosts = ingress("hosts", "*.foo.test", &["/ a"])
        .and_host("bar.test", &["/only b"])
        .tls(&["bar.test"], "bar");
    let mut ingresses = vec![own(hosts)];
    let more = [class(), secret("bar", &ca.issue(&["bar.test"]))];
    let mut rig = Rig::start(&ingresses, &more).await;
    rig.expect(&[
        ("x.foo.test/", "a"),
        ("X.foo.test:80/", "a"),
        ("y.x.foo.test/", "404"),
        ("foo.test/", "404"),
    ])
    .await;
    let reply = rig.secure("bar.test", &ca, None).await.send(get("bar.test/only")).await;
    assert_eq!(
        (reply.outcome().as_str(), reply.header("strict-transport-security")),
        ("b", "")
    );
    assert_eq!(reply.header("server"), "Portico");

    ingresses.push(own(ingress("default", "", &[]).field("defaultBackend", backend("c"))));
    rig.edit(&ingresses, &more).await;
    rig.expect(&[("bar.test/only", "b"), ("bar.test/other", "c"), ("y.x.foo.test/", "c")])
        .await;
}

#[tokio::test]
async fn another_class_is_not_served_and_a_guard_meant_for_nginx_closes() {
    let foreign = ingress("foreign", "foreign.test", &["/ a"]).field("ingressClassName", "other".into());
    let guarded = own(ingress("guarded", "guarded.test", &["/ a"]).with_password());
    let rig = Rig::start(&[foreign, guarded], &[]).await;
    rig.expect(&[("foreign.test/", "404"), ("guarded.test/", "503")]).await;
}
