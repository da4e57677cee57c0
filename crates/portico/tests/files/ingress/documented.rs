//! Holds `docs/reference/ingress-annotations.md` to the code.

use portico_ingress::{
    CLOSING_KEYS, KEYS,
    annotations::{ANNOTATIONS, Support},
};

use super::rig::{ingress, tool, verdict};
use crate::harness::ROOT;

fn page() -> String {
    std::fs::read_to_string(format!("{ROOT}/docs/reference/ingress-annotations.md")).unwrap()
}

#[test]
fn the_page_has_every_annotation_and_key_as_the_code_does() {
    let mut table = String::from("| Annotation | Support | Remark |\n| --- | --- | --- |\n");
    let mut counts = [0; 3];
    for (name, support, remark) in ANNOTATIONS {
        let (word, count) = match support {
            Support::Honoured => ("Honoured", &mut counts[0]),
            Support::Harmless => ("Ignored", &mut counts[1]),
            Support::Differs(_) => ("Ignored, with a note", &mut counts[1]),
            Support::Closes => ("Closes", &mut counts[2]),
        };
        *count += 1;
        table += &format!("| `{name}` | {word} | {remark} |\n").replace("|  |", "| |");
    }
    let page = page();
    assert!(page.contains(&format!("{table}\n")), "the table should be:\n{table}");
    let [honoured, ignored, closing] = counts;
    let summary =
        format!("honours {honoured}, ignores {ignored} that guard nothing, and closes the paths of {closing}");
    assert!(page.contains(&summary), "{summary}");
    for key in KEYS.iter().chain(&CLOSING_KEYS) {
        assert!(
            page.split_once("## The ConfigMap")
                .unwrap()
                .1
                .contains(&format!("`{key}`")),
            "{key}"
        );
    }
}

/// The value that shows an annotation at work, and the others that it needs beside it.
fn sample(name: &str) -> (&'static str, &'static [(&'static str, &'static str)]) {
    const BASIC: &[(&str, &str)] = &[("auth-type", "basic"), ("auth-secret", "users")];
    const SERVER: &[(&str, &str)] = &[("auth-url", "http://auth/check")];
    const CLIENTS: &[(&str, &str)] = &[("auth-tls-secret", "clients")];
    const CANARY: &[(&str, &str)] = &[("canary", "true"), ("canary-by-header", "x-beta")];
    const CORS: &[(&str, &str)] = &[("enable-cors", "true")];
    const LIMIT: &[(&str, &str)] = &[("limit-rps", "1")];
    const HTTPS: &[(&str, &str)] = &[("backend-protocol", "HTTPS"), ("proxy-ssl-secret", "inner")];
    const STICKY: &[(&str, &str)] = &[("affinity", "cookie")];
    const PAGES: &[(&str, &str)] = &[("custom-http-errors", "404"), ("default-backend", "pages")];
    let needs = match name {
        "auth-type" | "auth-secret" | "auth-secret-type" | "auth-realm" | "satisfy" => BASIC,
        "disable-proxy-intercept-errors" | "custom-http-errors" => PAGES,
        "permanent-redirect-code" => &[("permanent-redirect", "https://new.test")],
        "temporal-redirect-code" => &[("temporal-redirect", "https://new.test")],
        "x-forwarded-prefix" => &[("rewrite-target", "/")],
        "proxy-redirect-from" | "proxy-redirect-to" => &[("proxy-redirect-from", "/a"), ("proxy-redirect-to", "/b")],
        "force-ssl-redirect" => &[("ssl-redirect", "false")],
        _ if name.starts_with("auth-tls") => CLIENTS,
        _ if name.starts_with("auth-") => SERVER,
        _ if name.starts_with("canary") => CANARY,
        _ if name.starts_with("cors-") => CORS,
        _ if name.starts_with("limit-") => LIMIT,
        _ if name.starts_with("proxy-ssl") => HTTPS,
        _ if name.starts_with("session-") => STICKY,
        _ => &[],
    };
    let value = match name {
        "affinity" => "cookie",
        "auth-type" => "basic",
        "auth-secret-type" => "auth-map",
        "auth-method" | "cors-allow-methods" => "PUT",
        "auth-snippet" | "configuration-snippet" => "proxy_set_header A b;",
        "server-snippet" => "return 403;",
        "auth-tls-verify-client" => "optional",
        "auth-proxy-set-headers" | "custom-headers" => "headers",
        "backend-protocol" => "GRPC",
        "cors-allow-credentials" | "enable-global-auth" | "ssl-redirect" => "false",
        "custom-http-errors" => "404",
        "load-balance" => "round_robin",
        "mirror-target" => "http://copy.default.svc$request_uri",
        "proxy-cookie-domain" | "proxy-cookie-path" => "/a /b",
        "proxy-next-upstream" => "off",
        "proxy-ssl-server-name" | "proxy-ssl-verify" => "on",
        "satisfy" => "any",
        "session-cookie-samesite" => "Strict",
        "upstream-hash-by" => "$request_uri",
        "app-root" | "rewrite-target" | "session-cookie-path" | "auth-request-redirect" => "/other",
        "auth-url"
        | "auth-signin"
        | "auth-tls-error-page"
        | "cors-allow-origin"
        | "permanent-redirect"
        | "temporal-redirect" => "https://new.test",
        _ if name.ends_with("-code") => "307",
        _ if name.ends_with("range") || name.ends_with("allowlist") => "10.0.0.0/8",
        _ if [
            "depth", "weight", "age", "ier", "ons", "rpm", "rps", "size", "out", "tries", "expires",
        ]
        .iter()
        .any(|end| name.ends_with(end)) =>
        {
            "7"
        }
        "canary-weight-total" => "700",
        _ => "true",
    };
    (value, needs)
}

#[tokio::test]
async fn each_annotation_does_what_its_row_says() {
    let around = super::rig::config(&[("global-auth-url", "http://auth/global")])
        + &super::rig::config_map("headers", &[("A", "b")]);
    for (name, support, _) in ANNOTATIONS {
        let (value, needs) = sample(name);
        let mut without = ingress("shop", "shop.test", &["/ a", "/dir/ a"]).tls(&["shop.test"], "shop");
        for (other, value) in needs.iter().filter(|(other, _)| *other != name) {
            without = without.with(other, value);
        }
        let with = without.clone().with(name, value);
        let beside = match name {
            _ if name.starts_with("canary") => ingress("primary", "shop.test", &["/ b"]).since(2001).yaml() + &around,
            "ssl-passthrough" => String::new(),
            _ => around.clone(),
        };
        let objects = async |manifest: String| {
            let (_, printed) = tool(&["migrate"], &(manifest + &beside)).await;
            printed
                .lines()
                .filter(|line| !line.starts_with('#'))
                .collect::<String>()
        };
        let (before, after) = tokio::join!(objects(without.yaml()), objects(with.yaml()));
        assert_eq!(
            before != after,
            matches!(support, Support::Honoured | Support::Closes),
            "{name}"
        );
        assert_eq!(after.contains("status: 503"), support == Support::Closes, "{name}");
        if let Support::Differs(_) = support {
            assert_eq!(
                verdict(&without.with(name, "other").yaml()).await.0,
                "Differs",
                "{name}"
            );
        }
    }
}
