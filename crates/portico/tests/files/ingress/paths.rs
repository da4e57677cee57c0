//! How ingress-nginx matches paths, and merges the Ingresses of a host.

use portico_testkit::{client::get, manifests::*};

use super::rig::{Rig, backend, ingress};

#[tokio::test]
async fn a_host_never_falls_to_another_and_the_oldest_ingress_keeps_a_path() {
    let ingresses = [
        ingress("young", "shop.test", &["/ b", "/young b"]).since(2022),
        ingress("old", "shop.test", &["/ a"]).since(2021),
        ingress("tie-a", "tie.test", &["/ a"]).since(2020),
        ingress("tie-b", "tie.test", &["/ b"]).since(2020),
        ingress("partial", "partial.test", &["/api a"]),
        ingress("own-default", "own.test", &["/api a"]).field("defaultBackend", backend("b")),
        ingress("guarded", "guarded.test", &["/api a"]).with_password(),
        ingress("wild", "*.test", &["/wild b"]),
        ingress("any", "", &["/ c"]),
    ];
    let rig = Rig::start(&ingresses, &[]).await;
    rig.expect(&[
        ("shop.test/", "a"),
        ("shop.test/young", "b"),
        ("tie.test/", "b"),
        ("partial.test/wild", "404"),
        ("own.test/other", "b"),
        ("guarded.test/other", "401"),
        ("unknown.test/wild", "b"),
        ("unknown.test/", "404"),
        ("two.labels.test/wild", "c"),
    ])
    .await;
}

#[tokio::test]
async fn one_regular_expression_changes_every_path_of_its_host_until_it_goes() {
    let plain = ingress("plain", "shop.test", &["=/foo a", "/dir/ b"]);
    // Both take /ab, and are equally long. nginx tries the greater text first, whoever is older.
    let lesser = ingress("lesser", "shop.test", &["/a. a"])
        .with("use-regex", "true")
        .since(2001);
    let greater = ingress("greater", "shop.test", &["/ab c"]).since(2002);
    let mut rig = Rig::start(&[plain.clone(), lesser, greater], &[]).await;
    rig.expect(&[
        ("shop.test/FOObar", "a"),
        ("shop.test/dir", "404"),
        ("shop.test/ab", "c"),
        ("shop.test/ax", "a"),
    ])
    .await;
    rig.edit(&[plain], &[]).await;
    rig.expect(&[
        ("shop.test/FOObar", "404"),
        ("shop.test/foo", "a"),
        ("shop.test/dir", "301"),
    ])
    .await;
}

#[tokio::test]
async fn an_untidy_path_meets_the_guard_of_the_path_that_it_decodes_to() {
    let ingresses = [
        ingress("open", "shop.test", &["/ a", "/docs b"]),
        ingress("admin", "shop.test", &["/admin a"]).with_password(),
    ];
    let rig = Rig::start(&ingresses, &[]).await;
    rig.expect(&[
        ("shop.test//admin", "401"),
        ("shop.test/admin%2Fx", "401"),
        ("shop.test/x/..%2Fadmin", "401"),
        ("shop.test/admin;x", "400"),
        ("shop.test/admin/..%2Fdocs", "401"),
    ])
    .await;
    let seen = rig.send(get("shop.test//docs%2Fx")).await.seen();
    assert_eq!((&*seen.backend, &*seen.target), ("b", "//docs%2Fx"));
}

#[tokio::test]
async fn a_broken_ingress_closes_its_own_paths_and_no_others() {
    let unquoted = ingress("unquoted", "shop.test", &["/private a"])
        .with("enable-cors", "true")
        .yaml();
    let ingresses = [
        ingress("sound", "shop.test", &["/ a"]),
        ingress("lookaround", "shop.test", &["/api/(?!health) b"]).with("use-regex", "true"),
        ingress("unclosed", "shop.test", &["/( b"]).with("use-regex", "true"),
        ingress("missing", "shop.test", &["/missing absent"]),
    ];
    let mut rig = Rig::start(&ingresses[..1], &[]).await;
    rig.edit(&ingresses, &[unquoted.replace("\"true\"", "true")]).await;
    rig.expect(&[
        ("shop.test/", "a"),
        ("shop.test/api/x", "503"),
        ("shop.test/missing", "503"),
        ("shop.test/private", "503"),
    ])
    .await;
}

#[tokio::test]
async fn aliases_twins_and_routes_share_the_gateway() {
    let ingresses = [
        ingress("shop", "shop.test", &["/app a"])
            .with("server-alias", "store.test, taken.test")
            .with("from-to-www-redirect", "true"),
        ingress("taken", "taken.test", &["/ b"]),
    ];
    let fields = format!(
        "parentRefs: [{{name: ingress, namespace: portico-system}}], hostnames: [shop.test], rules: [{{{}}}]",
        to("c")
    );
    let rig = Rig::start(&ingresses, &[created(2030, &spec("HTTPRoute", "rest", &fields))]).await;
    rig.expect(&[
        ("store.test/app", "a"),
        ("taken.test/app", "b"),
        ("shop.test/app", "a"),
        ("shop.test/other", "c"),
    ])
    .await;
    let reply = rig.send(get("www.shop.test/app?x=1")).await;
    assert_eq!(
        (reply.status, reply.header("location")),
        (308, "http://shop.test/app?x=1")
    );
    assert!(
        !rig.send(get("shop.test/other"))
            .await
            .seen()
            .headers
            .contains_key("x-scheme")
    );
}
