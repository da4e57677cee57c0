//! What the console's server sends, with no browser.

use portico_testkit::{
    client::{Client, get, request},
    manifests::*,
    shop::{SCREENS, SECRETS},
};
use tokio::process::Command;

use super::rig::{Rig, page, start_ui};
use crate::harness::{BINARY, HTTP, Portico, by_path, program};

#[tokio::test]
async fn it_opens_on_each_problem_with_its_cause_field_and_fix() {
    let rig = Rig::start().await;
    let overview = rig.page("/").await;
    for words in [
        "2 problems and 1 warning",
        "Service shop/partner-api does not exist",
        "<code>spec.rules[0].backendRefs[0]</code>",
        "routes.yaml:17:1",
        "Create what is missing",
        "its one pod is not ready",
        "<code>enable-opentelemetry</code>",
    ] {
        assert!(overview.contains(words), "no {words:?} in {overview}");
    }
    rig.mend();
    rig.page_with("/", "Everything is in order").await;
}

#[tokio::test]
async fn a_broken_file_or_a_lost_proxy_is_never_green() {
    let mut rig = Rig::start().await;
    rig.mend();
    rig.page_with("/", "Everything is in order").await;

    rig.edit("routes.yaml", "weight: 90", "wieght: 90");
    let overview = rig.page_with("/", "1 problem").await;
    assert!(
        overview.contains("routes.yaml:") && overview.contains("&quot;weight&quot;?"),
        "{overview}"
    );
    assert!(rig.page("/objects/HTTPRoute/shop/api").await.contains("wieght"));
    assert!(
        rig.page("/map?problems=on")
            .await
            .contains("/objects/HTTPRoute/shop/api")
    );
    rig.edit("routes.yaml", "wieght: 90", "weight: 90");
    rig.page_with("/", "Everything is in order").await;

    // Its endpoint is marked as ready, but only a request shows that nothing listens there.
    Client::http1(rig.gateway).await.send(get("shop.example/search")).await;
    rig.page_with("/", "In the last minute, at 127.0.0.1:").await;

    rig.portico.terminate();
    assert!(rig.portico.exits_cleanly().await);
    let overview = rig.page_with("/", "The state is unknown").await;
    assert!(
        overview.contains("answers at") && overview.contains("class=\"stale\""),
        "{overview}"
    );
}

#[tokio::test]
async fn no_page_has_a_secret() {
    let rig = Rig::start().await;
    let more = [
        "/objects/Secret/shop/keys",
        "/objects/Secret/shop/shop",
        "/objects/FilterPolicy/shop/keys",
        "/map?q=shop",
        "/explain?url=http://shop.example:$PORT/",
    ];
    for path in SCREENS.map(|(_, path)| path).into_iter().chain(more) {
        let html = rig.page(path).await;
        for secret in SECRETS.into_iter().chain(["PRIVATE KEY"]) {
            assert!(!html.contains(secret), "{path} has {secret}");
        }
    }
    // Only the form has what the user typed.
    let html = rig
        .page("/explain?url=http://shop.example:$PORT/api?a=typed&headers=cookie:typed")
        .await;
    let (_, answer) = html.split_once("id=\"content\"").unwrap();
    assert!(
        answer.contains("/api?a=(hidden)") && answer.contains("set x-internal") && !answer.contains("typed"),
        "{answer}"
    );
    // Nor does a search tell whether a guess is right.
    assert!(rig.page("/map?q=s3cr3t").await.contains("Nothing matches"));
}

#[tokio::test]
async fn it_answers_only_reads_for_its_own_hosts() {
    let rig = Rig::start().await;
    let mut client = Client::http1(rig.console).await;
    for (request, status) in [
        (get("console.test/"), 200),
        (get("[::1]:1/console.css"), 200),
        (get("rebound.test/"), 421),
        (get("rebound.test/tail/events"), 421),
        (get("localhost/tail/events").header("sec-fetch-site", "cross-site"), 403),
        (request("POST", "localhost/"), 405),
        (get("localhost/objects/Nothing/a/b"), 404),
        (
            get("localhost/objects/Service/%00/%3Cb%3E?page=99999999999999999999"),
            200,
        ),
        (get("localhost/map?page=0&q=%ff"), 200),
        (get("localhost/explain?url=%3Cb%3E&method=%20(&client=x"), 200),
    ] {
        let reply = client.send(request).await;
        assert_eq!(reply.status, status, "{reply:?}");
        assert!(
            reply
                .header("content-security-policy")
                .starts_with("default-src 'none'")
        );
        assert!(!String::from_utf8_lossy(&reply.body).contains("<b>"));
    }
}

#[tokio::test]
async fn a_large_config_comes_in_pages_and_can_be_searched() {
    let mut manifests = gateway(&HTTP.replace("$PORT", "8080"), "");
    for number in 0..120 {
        let name = format!("app{number:03}");
        manifests += &(by_path(&name, "") + &service(&name, &[([10, 0, 0, number], 80).into()]));
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, manifests).unwrap();
    let (_ui, console) = start_ui(Command::new(BINARY).arg("ui").arg(file.path())).await;
    assert!(page(console, "/").await.contains("No problems in these files"));
    for (path, routes, last) in [
        ("/map", 50, "app049"),
        ("/map?page=3", 20, "app119"),
        ("/routes?page=2", 50, "app099"),
        ("/map?q=EDGE+10.0.0.77", 1, "app077"),
        ("/routes?q=app11", 10, "app119"),
        ("/objects/Service/default/app100", 1, "app100"),
    ] {
        let html = page(console, path).await;
        let (_, after_last) = html.rsplit_once("/objects/HTTPRoute/default/").unwrap();
        assert_eq!(
            (html.matches("/objects/HTTPRoute/").count(), &after_last[..6]),
            (routes, last),
            "{path}"
        );
    }
    assert!(page(console, "/map?problems=on").await.contains("Nothing matches"));
}

#[tokio::test]
async fn the_demo_serves_it_even_when_its_usual_port_is_taken() {
    let mut consoles = Vec::new();
    let mut demos = Vec::new();
    for _ in 0..2 {
        let mut demo = Portico::launch(|_, port| vec!["demo".into(), format!("--port={port}")]).await;
        let line = demo.program.expect("The console is at").await;
        let console = line.split_once("http://").unwrap().1.parse().unwrap();
        assert!(
            page(console, "/map")
                .await
                .contains(&format!("*:{}", demo.address.port()))
        );
        consoles.push(console);
        demos.push(demo);
    }
    let (code, output) = program(BINARY, &["ui", "/dev/null", &format!("--listen={}", consoles[1])]).await;
    assert!(
        code == Some(2) && output.contains("cannot serve the console"),
        "{output}"
    );
}
