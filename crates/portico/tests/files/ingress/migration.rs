//! `migrate`, and what the other tools say of Ingresses.

use portico_testkit::{load::Load, manifests::*, pki::Ca};
use serde_json::json;

use super::rig::{Ingress, Rig, backend, config, config_map, ingress, tool, users, verdict, yaml};
use crate::harness::{free_port, on_files};

fn varied() -> Vec<Ingress> {
    let many: Vec<_> = (0..40).map(|index| format!("/v{index}(/|$)(.*) a")).collect();
    let many: Vec<_> = many.iter().map(String::as_str).collect();
    vec![
        ingress("shop", "shop.test", &["/ a", "/static/ b", "=/a b|c a"])
            .and_host("www.shop.test", &["/ a", "/static/ b", "=/a b|c a"])
            .tls(&["shop.test", "www.shop.test"], "shop")
            .with("enable-cors", "true")
            .with("limit-rps", "5")
            .with("affinity", "cookie"),
        ingress("beta", "shop.test", &["/ c"])
            .with("canary", "true")
            .with("canary-by-header", "x-beta")
            .with("canary-weight", "5"),
        ingress("team/admin", "shop.test", &["/admin a"])
            .with_password()
            .with("whitelist-source-range", "10.0.0.1/8"),
        ingress("api", "*.api.test", &many)
            .with("rewrite-target", "/$2")
            .with("backend-protocol", "GRPCS"),
        ingress("mutual", "mutual.test", &["/app a"])
            .tls(&[], "shop")
            .with("auth-tls-secret", "ca")
            .with("app-root", "/app"),
        ingress("through", "through.test", &["/ a"]).with("ssl-passthrough", "true"),
        ingress("odd", "odd.test", &["/ a"]).with(
            "server-snippet",
            "location = /hi { return 200 'it\\'s \"é\"\\n: #yes'; }",
        ),
        ingress("closed", "closed.test", &["/ a"]).with("enable-modsecurity", "true"),
        ingress("rest", "", &[]).field("defaultBackend", backend("c")),
    ]
}

async fn diff(old: &str, new: &str) -> (Option<i32>, String) {
    on_files("diff", &[&[old.to_owned()], &[new.to_owned()]], &["--ingress", "nginx"]).await
}

#[tokio::test]
async fn a_migration_fits_the_standard_channel_and_changes_nothing() {
    let settings = config(&[
        ("use-proxy-protocol", "true"),
        ("global-auth-url", "http://auth.login.svc/check"),
    ]);
    let ports = config_map("ingress-nginx/tcp-services", &[("5432", "default/a:80:PROXY:PROXY")]);
    let endpoint = ["127.0.0.1:9".parse().unwrap()];
    let present = ["a", "b", "c"].map(|name| service(name, &endpoint)).concat()
        + &users()
        + &secret("shop", &Ca::new("ca").issue(&["shop.test"]));
    for more in [String::new(), present.clone(), present + &settings + &ports] {
        let old = yaml(&varied()) + &more;
        let (code, new) = tool(&["migrate"], &old).await;
        assert!(code == 0 && !new.contains('@'), "{new}");
        assert_ne!(tool(&["check", "--channel", "standard"], &new).await.0, 2, "{new}");
        let (code, changes) = diff(&old, &new).await;
        assert_eq!(code, Some(0), "{changes}");
        let (code, changes) = diff(&old, &new.replace("maxBytes: 1Mi", "maxBytes: 2Mi")).await;
        assert!(
            code == Some(1) && changes.contains("body_limit: 1048576 -> 2097152"),
            "{changes}"
        );
    }
}

#[tokio::test]
async fn a_migration_reads_as_a_person_would_write_it() {
    let (_, printed) = tool(&["migrate"], &yaml(&varied()[..3])).await;
    insta::assert_snapshot!(printed);
    let (_, one_host) = tool(&["migrate", "--host", "www.shop.test"], &yaml(&varied())).await;
    assert_eq!(one_host, printed);
}

#[tokio::test]
async fn a_host_moves_to_its_route_and_back_under_load() {
    let ingresses = [ingress("shop", "shop.test", &["/ a"]).with("proxy-body-size", "8m")];
    let mut rig = Rig::start(&ingresses, &[]).await;
    let ports = format!("--ingress-ports={},{}", rig.portico.address.port(), rig.https.port());
    let (_, migrated) = tool(&["migrate", &ports], &yaml(&ingresses)).await;
    let migrated = [format!("---\n{migrated}")];
    let mut load = Load::default();
    load.add_for("shop.test/", rig.portico.address, None);
    for (own, more) in [
        (&ingresses[..], &migrated[..]),
        (&[], &migrated),
        (&ingresses, &migrated),
        (&ingresses, &[]),
    ] {
        rig.edit(own, more).await;
        load.wait_for_each(20).await;
    }
    load.finish().await;
}

#[tokio::test]
async fn verdicts_judge_the_ingress_itself() {
    let plain = || ingress("shop", "shop.test", &["/ absent"]).tls(&["shop.test"], "absent");
    assert_eq!(verdict(&plain().yaml()).await, ("Exact".into(), "[]".into()));
    assert_eq!(verdict(&plain().with("limit-rate", "100").yaml()).await.0, "Differs");
    let (outcome, notes) = verdict(
        &plain()
            .with("proxy-bodysize", "8m")
            .with("proxy-read-timeout", "7200s")
            .yaml(),
    )
    .await;
    assert!(
        outcome == "Exact" && notes.contains("The nearest is proxy-body-size") && notes.contains("default applies"),
        "{notes}"
    );
}

#[tokio::test]
async fn check_says_what_it_skips_and_what_is_closed() {
    let closed = ingress("closed", "closed.test", &["/ a"])
        .with("auth-type", "digest")
        .yaml();
    let invalid = ingress("invalid", "UPPER.test", &["/ a"]).yaml();
    let (code, output) = tool(&["check"], &(closed.clone() + &invalid)).await;
    assert!(
        code == 0 && output.contains("skipped  2 Ingresses") && !output.contains("Nothing to fix"),
        "{output}"
    );
    let (code, output) = tool(&["check", "--ingress", "nginx"], &closed).await;
    assert!(code == 1 && output.contains("Closed: auth-type: "), "{output}");
    assert_eq!(tool(&["check", "--ingress", "nginx"], &invalid).await.0, 2);
    let (code, output) = tool(&["check", "--ingress", "other"], &closed).await;
    assert!(code == 0 && output.contains("it is of another class"), "{output}");
    let (_, tree) = tool(&["status", "--ingress", "nginx"], &closed).await;
    assert!(
        tree.contains("Ingress default/closed") && tree.contains("digest") && !tree.contains('@'),
        "{tree}"
    );
}

#[tokio::test]
async fn explain_names_the_annotation_behind_each_step() {
    let own = ingress("shop", "shop.test", &["/app(/|$)(.*) a"])
        .with("rewrite-target", "/$2")
        .with("force-ssl-redirect", "true")
        .with("whitelist-source-range", "127.0.0.1")
        .with("backend-protocol", "GRPC")
        .with_password();
    let manifests = own.yaml() + &users() + &service("a", &[([127, 0, 0, 1], free_port()).into()]);
    let words = ["explain", "--ingress", "nginx", "--url", "https://shop.test/app/cart"];
    let (_, text) = tool(&words, &manifests).await;
    for expected in [
        "Ingress default/shop",
        "from rewrite-target",
        "from force-ssl-redirect",
        "from whitelist-source-range",
        "from auth-secret",
        "from backend-protocol",
        "GET /cart",
    ] {
        assert!(text.contains(expected), "{expected}\n{text}");
    }
    let (_, output) = tool(&[&words[..], &["-o", "json"]].concat(), &manifests).await;
    let explanation: serde_json::Value = serde_json::from_str(&output).unwrap();
    for step in explanation["steps"].as_array().unwrap() {
        assert!(
            step["annotations"].is_array() && step["policy"] == json!(null),
            "{step}"
        );
    }
}

#[tokio::test]
async fn one_hosts_migration_is_what_it_has_in_the_whole() {
    let all = yaml(&[
        ingress("shop", "shop.test", &["/ a"]).with("limit-rps", "5"),
        ingress("shop-rate", "rate.test", &["/ a"]).with("whitelist-source-range", "10.0.0.0/8"),
        ingress("old", "old.test", &["/admin b"]).with("server-alias", "shop.test"),
        ingress("beta", "shop.test", &["/ c"])
            .with("canary", "true")
            .with("canary-weight", "50"),
    ]);
    let (_, whole) = tool(&["migrate"], &all).await;
    for (host, has_canary) in [("shop.test", true), ("rate.test", true), ("old.test", false)] {
        let (_, part) = tool(&["migrate", "--host", host], &all).await;
        assert!(
            part.contains(host) && part.contains("weight: 50") == has_canary,
            "{part}"
        );
        for document in part.split("---\n") {
            let object = &document[document.find("apiVersion").unwrap_or(document.len())..];
            assert!(whole.contains(object), "{object}");
        }
    }
}

#[tokio::test]
async fn no_two_objects_get_one_name() {
    let hosts = ["*.a.test", "wildcard.a.test"];
    let ingresses = yaml(&[
        ingress("shop", hosts[0], &["/ a"])
            .and_host(hosts[1], &["/ a"])
            .tls(&hosts, "shop"),
        ingress("https-redirect", "moved.test", &["/ a"]).with("permanent-redirect", "https://elsewhere.test/"),
    ]);
    let old = ingresses + &secret("shop", &Ca::new("ca").issue(&hosts));
    let (_, new) = tool(&["migrate"], &old).await;
    let (code, changes) = diff(&old, &new).await;
    assert_eq!(code, Some(0), "{changes}\n{new}");

    let (_, again) = tool(&["migrate"], &format!("{old}---\n{new}")).await;
    assert!(!again.contains("nginx-defaults-2"), "{again}");
    let guard = own("FilterPolicy", "nginx-defaults", "ipAccess: {allow: [10.0.0.0/8]}");
    let (_, beside) = tool(&["migrate"], &(old + &guard)).await;
    assert!(beside.contains("name: nginx-defaults-2"), "{beside}");
}
