//! `portico.dev/Live` is a promise about every ready proxy.

use portico_testkit::manifests::*;

use crate::{
    kubectl::{items, text},
    portico::{LIVE, controllers, fetch, leader},
    space::Space,
};

fn marked(name: &str, mark: usize) -> String {
    let filter =
        format!("{{type: RequestHeaderModifier, requestHeaderModifier: {{set: [{{name: mark, value: m{mark}}}]}}}}");
    http_route(
        name,
        &format!(
            "{{matches: [{{path: {{value: /{name}}}}}], filters: [{filter}], {}}}",
            to("web")
        ),
    )
}

async fn every_proxy_serves_what_is_live(rounds: usize) {
    let (space, _) = Space::serving("live", 3).await;
    // The point is to have proxies that the leader does not feed. Which replica a proxy finds is chance.
    let leading = leader().await;
    let follower = controllers().await.into_iter().find(|pod| *pod != leading).unwrap();
    for _ in 0..20 {
        let proxies = space.proxies(3).await;
        if follower.metric("controller_streams").await > Some(0) {
            break;
        }
        space.kubectl(&format!("delete pod {} --now", proxies[0].name)).await;
    }
    assert!(follower.metric("controller_streams").await > Some(0));
    let proxies = space.proxies(3).await;
    for round in 0..rounds {
        let name = format!("r{}", round / 2);
        let route = format!("httproute/{name}");
        let manifest = [marked(&name, round)];
        space.apply(&manifest).await;
        space.wait_live(&route, "2m").await.unwrap();
        for proxy in &proxies {
            let (_, seen) = fetch((proxy.ip, 80).into(), &format!("/{name}")).await.unwrap();
            assert!(
                seen.contains(&format!("\"m{round}\"")),
                "{} missed round {round}: {seen}",
                proxy.name
            );
        }
    }

    proxies[1].signal("SIGSTOP").await;
    space.apply(&[marked("r0", rounds)]).await;
    let held = space
        .until_condition("httproute/r0", LIVE, "False/ProxiesLagging")
        .await;
    let message = items(&held["status"]["parents"][0]["conditions"])
        .iter()
        .find(|condition| condition["type"] == LIVE)
        .map(|live| text(&live["message"]));
    assert_eq!(message, Some(&*format!("waiting for {}", proxies[1].name)));
    assert!(
        space
            .wait_live("httproute/r0", "2s")
            .await
            .unwrap_err()
            .contains(&proxies[1].name)
    );
    space.wait_live("httproute/r1", "2m").await.unwrap();
    proxies[1].signal("SIGCONT").await;
    space.wait_live("httproute/r0", "2m").await.unwrap();
}

#[tokio::test]
async fn ten_changes_and_a_frozen_proxy() {
    every_proxy_serves_what_is_live(10).await;
}

#[tokio::test]
#[ignore = "long"]
async fn two_hundred_changes_and_a_frozen_proxy() {
    every_proxy_serves_what_is_live(200).await;
}
