//! The console in Chromium.

use portico_testkit::{
    chromium::{Chromium, ENTER, TAB},
    client::{Client, get},
    raw,
    shop::SCREENS,
};
use rustix::process::Signal;
use serde_json::json;

use super::rig::Rig;

const MARKUP: &str = "<img/src=x/onerror=alert(1)>";

#[tokio::test]
#[ignore = "needs Chromium"]
async fn each_screen_fits_wide_and_narrow_with_no_error() {
    let rig = Rig::start().await;
    let browser = Chromium::for_loopback().await;
    for (name, path) in SCREENS {
        browser.open(&rig.url(path)).await;
        browser
            .until_shown(match name {
                "overview" => "Service shop/partner-api does not exist",
                "map" => "limits rateLimit",
                "routes" => "Ingress · blog.example",
                "requests" => "Live, from 1 proxy",
                "explain" => "shop/api-next:80 (10%)",
                "certificates" => "In 60 days",
                "functions" => "shop/thumbnail",
                "ingresses" => "Served, with a difference",
                "route" => "weight 90",
                "service" => "Not ready",
                "policy" => "Accepted=True",
                _ => panic!("nothing is expected of {name}"),
            })
            .await;
        for width in [1440, 1240, 900, 360] {
            browser.resize(width, 800, 1.0).await;
            let page_width = browser.evaluate("document.documentElement.scrollWidth").await;
            assert_eq!(page_width, width, "{name} is too wide");
        }
        assert_eq!(browser.complaints().await, json!([]), "on {name}");
    }
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn an_open_page_follows_edits_and_traffic_and_tells_when_it_is_cut_off() {
    let rig = Rig::start().await;
    let browser = Chromium::for_loopback().await;
    browser.open(&rig.url("/")).await;
    browser.evaluate("window.wasNotReloaded = true").await;
    rig.mend();
    browser.until_shown("Everything is in order").await;
    assert_eq!(browser.evaluate("window.wasNotReloaded").await, true);

    browser.open(&rig.url("/objects/HTTPRoute/shop/api")).await;
    let mut client = Client::http1(rig.gateway).await;
    for status in [200, 200, 404, 500] {
        client.send(get("shop.example/api").header("x-status", status)).await;
    }
    let text = browser
        .until("the errors", |text| text.contains("5xx 25%\n4xx 25%"))
        .await;
    assert!(text.contains("p99 "), "{text}");
    let charts_drawn = "[...document.querySelectorAll('.plot')].filter(plot => plot.querySelector('.line')).length";
    assert_eq!(browser.evaluate(charts_drawn).await, 3);
    assert_eq!(browser.complaints().await, json!([]));

    // A console that hangs sends no error, unlike one that has gone.
    rig.ui.signal(Signal::STOP);
    browser.until_shown("The console does not answer").await;
    let filter = browser
        .evaluate("getComputedStyle(document.getElementById('content')).filter")
        .await;
    assert_eq!(filter, "grayscale(1)");
    rig.ui.signal(Signal::CONT);
    browser
        .until("it to recover", |text| !text.contains("does not answer"))
        .await;
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn it_works_by_keyboard_in_both_themes() {
    let rig = Rig::start().await;
    let browser = Chromium::for_loopback().await;
    let focus = async || browser.evaluate("document.activeElement.innerText").await;
    let background = async || {
        browser
            .evaluate("getComputedStyle(document.body).backgroundColor")
            .await
    };
    browser.prefer("light").await;
    browser.open(&rig.url("/")).await;
    let light = background().await;
    browser.press(&format!("{}{ENTER}", TAB.repeat(4))).await;
    let dark = background().await;
    assert_ne!(dark, light);

    browser.press(&format!("/api-next{ENTER}")).await;
    let text = browser.until_shown("shop/api-next:80").await;
    assert!(!text.contains("storefront"), "{text}");
    assert_eq!(background().await, dark);

    // Past the screens, the filter and its checkbox, to the first box of the map. A refresh leaves the focus there.
    browser.press(&format!("{TAB}{ENTER}{}", TAB.repeat(3))).await;
    assert_eq!(focus().await, "shop/edge");
    rig.edit("routes.yaml", "hostnames: [shop.example]", "hostnames: [store.example]");
    browser.until_shown("store.example").await;
    assert_eq!(focus().await, "shop/edge");
    browser.press(ENTER).await;
    browser.until_shown("Watch its requests").await;

    browser.open(&rig.url("/routes")).await;
    browser.type_into("main input", "blog").await;
    browser
        .until("the filter", |text| {
            text.contains("shop/blog") && !text.contains("storefront")
        })
        .await;
    assert_eq!(browser.evaluate("location.search").await, "?q=blog");

    browser.open(&rig.url("/explain")).await;
    let url = format!("http://store.example:{}/search{ENTER}", rig.gateway.port());
    browser.type_into("[name=url]", &url).await;
    browser.until_shown("HTTPRoute shop/search rules[0]").await;
    assert_eq!(browser.complaints().await, json!([]));
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn requests_and_mistakes_stay_text() {
    let rig = Rig::start().await;
    let browser = Chromium::for_loopback().await;
    browser.open(&rig.url("/tail?status=5xx")).await;
    browser.until_shown("Live, from 1 proxy").await;
    for path in ["/fine".to_owned(), format!("/search/{MARKUP}?q=s3cr3t")] {
        raw::exchange(
            rig.gateway,
            format!("GET {path} HTTP/1.0\r\nhost: shop.example\r\n\r\n"),
        )
        .await;
    }
    let text = browser.until_shown("no_endpoints").await;
    assert!(
        text.contains(MARKUP) && !text.contains("s3cr3t") && !text.contains("/fine"),
        "{text}"
    );
    assert_eq!(
        browser.evaluate("document.querySelectorAll('main img').length").await,
        0
    );

    rig.portico.terminate();
    browser.until_shown("No proxy is being watched").await;
    browser.open(&rig.url("/tail?status=teapot")).await;
    browser.until_shown("such as 404,5xx").await;

    browser.open(&rig.url("/")).await;
    rig.edit("routes.yaml", "weight: 90", &format!("\"{MARKUP}\": 90"));
    browser.until_shown(MARKUP).await;
    assert_eq!(
        browser.evaluate("document.querySelectorAll('main img').length").await,
        0
    );
    assert_eq!(browser.complaints().await, json!([]));
}
