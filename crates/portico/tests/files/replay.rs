//! `portico diff --replay`.

use portico_testkit::{backend::Backend, client::get, manifests::*, pki::Ca};
use serde_json::{Value, json};

use crate::harness::{HTTP, Portico, on_files};

async fn run(old: &[String], new: &[String], log: &[u8], flags: &[&str]) -> (Option<i32>, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, log).unwrap();
    let replay = ["--replay", file.path().to_str().unwrap()];
    on_files("diff", &[old, new], &[&replay, flags].concat()).await
}

async fn report(old: &[String], new: &[String], log: &str, flags: &[&str]) -> Value {
    let (_, output) = run(old, new, log.as_bytes(), &[flags, &["-o", "json"]].concat()).await;
    let mut whole: Value = serde_json::from_str(&output).unwrap_or_else(|_| panic!("{output}"));
    whole["replay"].take()
}

fn counts(report: &Value, names: &[&str]) -> Vec<u64> {
    names.iter().map(|name| report[name].as_u64().unwrap()).collect()
}

fn shop(more_rules: &str) -> Vec<String> {
    let nowhere = ["192.0.2.1:80".parse().unwrap()];
    vec![
        gateway(HTTP, ""),
        route(
            "HTTPRoute",
            "shop",
            &format!("hostnames: [shop.test], rules: [{{{}}}, {more_rules}]", to("web")),
        ),
        service("web", &nowhere) + &service("api", &nowhere),
    ]
}

fn line(path: &str, more: &str) -> String {
    format!(r#"{{"time":"t","client":"10.0.0.1","port":8080,"host":"shop.test","method":"GET","path":"{path}"{more}}}"#)
}

#[tokio::test]
async fn a_real_log_is_counted_by_how_its_requests_change() {
    let web = Backend::start("web").await;
    let logging = policy("GatewayPolicy", "log", "Gateway/edge", "accessLog: {}");
    let rules = format!("hostnames: [shop.test], rules: [{{{}}}]", to("web"));
    let mut portico = Portico::http(&[
        logging,
        route("HTTPRoute", "shop", &rules),
        service("web", &[web.address]),
    ])
    .await;
    let mut client = portico.client().await;
    for target in [
        "shop.test/",
        "shop.test:81/api/users",
        "other.test/api",
        "shop.test/api",
        "shop.test/last",
    ] {
        client.send(get(target)).await;
    }
    portico.has_said("/last").await;
    let log = portico.output().replace(&portico.address.port().to_string(), "8080");

    let new = shop(&format!("{{matches: [{{path: {{value: /api}}}}], {}}}", to("api")));
    let (code, output) = run(&shop(""), &new, log.as_bytes(), &[]).await;
    let manual = include_str!("../../../../docs/reference/tools.md");
    let (_, shown) = manual.split_once("```\n2 of the 5").unwrap();
    assert!(
        code == Some(1) && output.contains(shown.split("```").next().unwrap()),
        "{output}"
    );
    let replayed = report(&shop(""), &new, &log, &[]).await;
    assert_eq!(
        counts(
            &replayed,
            &["requests", "changed", "mismatched", "blind", "skippedLines"]
        ),
        [5, 2, 0, 0, 1]
    );
    assert_eq!(report(&new, &new, &log, &[]).await["changes"], json!([]));
}

#[tokio::test]
async fn requests_of_one_rule_are_told_apart_by_their_client_and_their_path() {
    let with = |fields: &str| [shop(""), vec![policy("FilterPolicy", "own", "HTTPRoute/shop", fields)]].concat();
    let log = [
        line("/a", ""),
        line("/b/c", ""),
        line("/a", "").replace("10.0.0.1", "10.0.0.2"),
    ]
    .join("\n");
    let new = with("ipAccess: {deny: [10.0.0.2]}, regexRewrite: {pattern: '/b/(.*)', replacement: /$1}");
    let replayed = report(&shop(""), &new, &log, &[]).await;
    let changes = replayed["changes"].as_array().unwrap().iter();
    let summaries: Vec<_> = changes
        .map(|change| change["new"]["summary"].as_str().unwrap())
        .collect();
    assert_eq!(summaries.len(), 3, "{replayed:#}");
    assert!(
        summaries[1].contains("gets /c") && summaries[2].contains("403"),
        "{summaries:?}"
    );
}

#[tokio::test]
async fn a_tails_lines_are_read_and_a_malformed_request_is_not_and_no_session_is_printed() {
    let route = r#","route":{"kind":"HTTPRoute","namespace":"default","name":"shop"}"#;
    let log = [
        line("/a;jsessionid=s3cr3t/b", route),
        line("/a", r#","status":400,"reason":"invalid_host""#),
    ]
    .join("\n");
    let new = shop(&format!(
        "{{matches: [{{path: {{type: RegularExpression, value: /a.*}}}}], {}}}",
        to("api")
    ));
    let replayed = report(&shop(""), &new, &log, &[]).await;
    let names = ["requests", "changed", "mismatched", "skippedLines"];
    assert_eq!(counts(&replayed, &names), [1, 1, 0, 1], "{replayed:#}");
    let text = replayed.to_string();
    assert!(text.contains("/a;…/b") && !text.contains("s3cr3t"), "{text}");
}

#[tokio::test]
async fn an_untidy_log_reads_as_a_clean_one_and_what_it_lacks_is_said() {
    let new = shop(&format!(
        "{{matches: [{{headers: [{{name: x-beta, value: 'yes'}}]}}], {}}}",
        to("api")
    ));
    let lines = [
        format!("\u{feff}{}\r", line("/", r#","request_header_x_beta":"yes""#)),
        format!("[pod/edge/proxy] 2026-01-01T00:00:00Z {}", line("/\\u001b[2J", "")),
        format!(
            "2026-01-01T00:00:00Z stdout F {}",
            line("/", r#","route":"default/gone""#)
        ),
        line("/", "").replace("8080", "81"),
        String::new(),
        "x".repeat(300_000),
        line("/", "")[..40].into(),
    ];
    let replayed = report(&shop(""), &new, &lines.join("\n"), &[]).await;
    let names = ["requests", "changed", "blind", "mismatched", "unplaced", "skippedLines"];
    assert_eq!(counts(&replayed, &names), [4, 1, 1, 1, 2, 2]);
    assert_eq!(replayed["lacking"], json!(["the header x-beta"]));

    let (code, output) = run(&shop(""), &new, b"\x1f\x8b\x08\0packed", &[]).await;
    assert!(code == Some(2) && output.contains("it has no request"), "{output}");
}

#[tokio::test]
async fn ingress_nginxs_lines_find_their_hosts_by_their_upstream() {
    let ingress = |name: &str, service: &str, more: &str| {
        let backend = format!("{{service: {{name: {service}, port: {{number: 80}}}}}}");
        let rule =
            format!("{{host: {name}.test, http: {{paths: [{{path: /, pathType: Prefix, backend: {backend}}}]}}}}");
        let fields = format!("spec: {{ingressClassName: nginx, rules: [{rule}], {more}}}");
        object("networking.k8s.io/v1", "Ingress", name, &fields)
    };
    let nowhere = ["192.0.2.1:80".parse().unwrap()];
    let with = |shop: &str, blog: &str| {
        let services = ["my-shop", "site", "next"].map(|name| service(name, &nowhere)).concat();
        vec![
            services + &secret("cert", &Ca::new("test").issue(&["shop.test"])),
            ingress("shop", shop, "tls: [{hosts: [shop.test], secretName: cert}]"),
            ingress("blog", blog, "") + &ingress("news", "site", ""),
        ]
    };
    let line = |target: &str, status: u16, upstream: &str| {
        format!(
            r#"2001:db8::1 - - [01/Jan/2026:00:00:00 +0000] "GET {target} HTTP/2.0" {status} 5 "-" "curl/8 \x22x\x22" 30 0.002 [{upstream}] [] 10.0.0.9:80 5 0.002 200 abc"#
        )
    };
    let lines = [
        line("/caf\\xC3\\xA9?token=hunter2", 200, "default-my-shop-http-port"),
        line("/cart", 200, "default-my-shop-80"),
        line("/", 200, "default-site-80"),
        line("/", 404, "upstream-default-backend"),
        "I0101 00:00:00.000000 7 controller.go:195] \"Backend successfully reloaded\"".into(),
    ];
    let old = with("my-shop", "site");
    let new = with("next", "next");
    let replayed = report(&old, &new, &lines.join("\n"), &["--ingress", "nginx"]).await;
    let names = [
        "requests",
        "changed",
        "inferred",
        "uncertain",
        "unplaced",
        "skippedLines",
    ];
    assert_eq!(counts(&replayed, &names), [4, 2, 3, 1, 1, 1]);
    let url = replayed["changes"][0]["url"].as_str().unwrap();
    assert!(
        url.starts_with("https://shop.test") && url.ends_with("/caf%C3%A9"),
        "{url}"
    );
    assert!(!replayed.to_string().contains("hunter2"), "{replayed:#}");
}
