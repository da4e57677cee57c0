//! Session persistence, as v1.6 and v1.7 spell it.

use portico_testkit::{backend::Backend, client::get, manifests::*};

use crate::harness::{Portico, by_path};

#[tokio::test]
async fn both_spellings_name_the_cookie_and_keep_a_client_on_its_endpoint() {
    let blue = Backend::start("blue").await;
    let green = Backend::start("green").await;
    let endpoints = [blue.address, green.address];
    let old = "sessionName: seat, absoluteTimeout: 1h, cookieConfig: {lifetimeType: Permanent}";
    let new = "absoluteTimeout: 1h, cookie: {name: seat, path: /new, lifetimeType: Permanent}";
    let portico = Portico::http(&[
        by_path("old", &format!("sessionPersistence: {{{old}}}")),
        by_path("new", &format!("sessionPersistence: {{{new}}}")),
        service("old", &endpoints),
        service("new", &endpoints),
    ])
    .await;
    let mut client = portico.client().await;
    for (target, path) in [("/old", "Path=/;"), ("/new", "Path=/new;")] {
        let first = client.send(get(target)).await;
        let cookie = first.header("set-cookie");
        assert!(cookie.starts_with("seat="), "{cookie}");
        assert!(cookie.contains(path) && cookie.contains("Max-Age=3600"), "{cookie}");
        let pair = cookie.split(';').next().unwrap();
        for _ in 0..8 {
            let next = client.send(get(target).header("cookie", pair)).await;
            assert_eq!(next.outcome(), first.outcome());
        }
    }
}
