//! The flags and the warnings of `check`.

use std::fs;

use portico_testkit::manifests::*;

use crate::harness::{BINARY, HTTP, app, on_files, program};

/// It must be a mere warning, which only `--strict` fails on.
async fn warning(manifests: &[String]) -> String {
    let (code, output) = on_files("check", &[manifests], &[]).await;
    assert_eq!(code, Some(0), "{output}");
    assert!(output.contains("No problems, and 1 warning."), "{output}");
    assert_eq!(on_files("check", &[manifests], &["--strict"]).await.0, Some(1));
    output
}

async fn is_clean(manifests: &[String]) -> bool {
    on_files("check", &[manifests], &["--strict"]).await.0 == Some(0)
}

#[tokio::test]
async fn a_missing_parent_is_a_warning_only_with_a_near_match() {
    let with_parent = |parent| [gateway(HTTP, ""), app(&[]).replace("name: edge", parent)];
    for parent in ["name: egde", "name: edge, namespace: other"] {
        let output = warning(&with_parent(parent)).await;
        assert!(output.contains("spec.parentRefs[0]") && output.contains("did you mean default/edge?"));
    }
    assert!(is_clean(&with_parent("name: internal")).await);

    let (_, explained) = on_files("explain", &[&with_parent("name: egde")], &["--url=http://a.test:8080"]).await;
    assert!(
        explained.contains("HTTPRoute default/app is not attached"),
        "{explained}"
    );
    assert!(explained.contains("did you mean default/edge?"), "{explained}");
}

#[tokio::test]
async fn a_capture_group_is_a_warning() {
    let rewriting = |path: &str| {
        let rewrite =
            format!("{{type: URLRewrite, urlRewrite: {{path: {{type: ReplaceFullPath, replaceFullPath: '{path}'}}}}}}");
        let route = http_route("app", &format!("{{filters: [{rewrite}], {}}}", to("web")));
        [gateway(HTTP, ""), route, service("web", &[])]
    };
    let output = warning(&rewriting("/v1/$2")).await;
    assert!(output.contains("urlRewrite.path.replaceFullPath") && output.contains("$2 is sent as it is written"));
    assert!(is_clean(&rewriting("/$metadata/$")).await);
}

#[tokio::test]
async fn plain_http_beside_a_redirect_is_a_warning() {
    let on = |section: &str, route: String| route.replace("name: edge", &format!("name: edge, sectionName: {section}"));
    let redirect = "{filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]}";
    let rest = [
        gateway(&format!("{HTTP}, {{name: other, protocol: HTTP, port: 81}}"), ""),
        on("http", http_route("redirect", redirect)),
        service("web", &[]),
    ]
    .concat();
    let serving = |path: &str| {
        let rule = format!("{{matches: [{{path: {{value: {path}}}}}], {}}}", to("web"));
        route("HTTPRoute", "app", &format!("hostnames: [a.test], rules: [{rule}]"))
    };
    let output = warning(&[rest.clone(), serving("/")]).await;
    assert!(
        output.contains("where HTTPRoute default/redirect redirects to HTTPS"),
        "{output}"
    );
    assert!(is_clean(&[rest.clone(), on("other", serving("/"))]).await);
    assert!(is_clean(&[rest, serving("/.well-known/acme-challenge/a")]).await);
}

#[tokio::test]
async fn the_namespace_flag_is_for_objects_that_name_none() {
    let route = http_route("shop/app", &format!("{{{}}}", to("web")));
    let manifests = [
        gateway(HTTP, "").replace(r#""edge""#, r#""edge", "namespace": "shop""#),
        route,
        service("web", &[]),
    ];
    assert_eq!(on_files("check", &[&manifests], &[]).await.0, Some(1));
    assert_eq!(on_files("check", &[&manifests], &["-n", "shop"]).await.0, Some(0));
    assert_eq!(on_files("check", &[&manifests], &["-n", "Shop!"]).await.0, Some(2));
}

#[tokio::test]
async fn the_standard_channel_refuses_experimental_fields() {
    let rule = format!("{{sessionPersistence: {{}}, {}}}", to("web"));
    let manifests = [gateway(HTTP, ""), http_route("app", &rule), service("web", &[])];
    assert!(is_clean(&manifests).await);
    let (code, output) = on_files("check", &[&manifests], &["--channel=standard"]).await;
    assert!(
        code == Some(2) && output.contains("spec.rules[0].sessionPersistence"),
        "{output}"
    );
}

#[tokio::test]
async fn excluded_files_and_folders_are_passed_over() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir_all(folder.path().join("chart/templates")).unwrap();
    fs::write(
        folder.path().join("edge.yaml"),
        gateway(HTTP, "").replace("$PORT", "80"),
    )
    .unwrap();
    fs::write(folder.path().join("chart/templates/a.yaml"), "{{- if .Values.a }}: [").unwrap();
    fs::write(folder.path().join("chart/values-test.yaml"), "a: [").unwrap();
    let check = async |flags: &[&str]| {
        program(BINARY, &[&["check", folder.path().to_str().unwrap()], flags].concat())
            .await
            .0
    };
    assert_eq!(check(&["--exclude=templates"]).await, Some(2));
    assert_eq!(
        check(&["--exclude=templates/", "--exclude=values*.yaml"]).await,
        Some(0)
    );
    assert_eq!(check(&["--exclude=chart", "--exclude=["]).await, Some(2));
}

#[tokio::test]
async fn a_guard_that_would_do_nothing_is_a_warning() {
    let with = |policy: String| [gateway(HTTP, ""), app(&[]), policy];
    for (fields, path) in [
        ("jwt: null", "spec.jwt"),
        ("ipAccess: {allow: null}", "spec.ipAccess.allow"),
    ] {
        let output = warning(&with(policy("FilterPolicy", "guard", "HTTPRoute/app", fields))).await;
        assert!(output.contains(&format!("{path}: it has no value")), "{output}");
    }
    let fields = "targetRefs: [{group: '', kind: service, name: web}],
        validation: {hostname: web.test, wellKnownCACertificates: System}";
    let output = warning(&with(spec("BackendTLSPolicy", "tls", fields))).await;
    assert!(output.contains("service (the kind is spelt Service)"), "{output}");
}

#[tokio::test]
async fn a_wrong_group_is_not_blamed_on_the_kind() {
    let route = http_route("app", "{backendRefs: [{kind: XBackend, name: outside}]}");
    let (_, output) = on_files("check", &[&[gateway(HTTP, ""), route]], &[]).await;
    assert!(
        output.contains(r#"its group must be "gateway.networking.x-k8s.io""#),
        "{output}"
    );
}
