//! A login with Keycloak, in Chromium.

use std::{net::SocketAddr, path::PathBuf, process::Command};

use portico_testkit::{
    backend::Seen,
    chromium::{Chromium, ProcessGroup},
    manifests::*,
    raw,
};
use serde_json::{Value, json};
use tokio::{io::copy_bidirectional, net::TcpStream, sync::watch};

use crate::{
    kubectl::{eventually, text},
    portico::{fetch, node_state},
    space::{Space, answers},
};

const KEYCLOAK: &str = "10.244.0.1:8180";
/// WebDriver's name for the key.
const ENTER: char = '\u{e007}';

/// One user in 200 groups. Tokens last ten seconds, and a refresh token works once.
fn realm(site: &str) -> Value {
    let groups: Vec<_> = (0..200)
        .map(|index| format!("department-{index}-{:016x}", fastrand::u64(..)))
        .collect();
    let config =
        json!({"claim.name": "groups", "full.path": "false", "id.token.claim": "true", "access.token.claim": "true"});
    json!({
        "realm": "company", "enabled": true, "sslRequired": "none", "accessTokenLifespan": 10, "revokeRefreshToken": true,
        "groups": groups.iter().map(|name| json!({"name": name})).collect::<Vec<_>>(),
        "users": [{
            "username": "user", "enabled": true, "email": "user@example.test", "firstName": "Zoë", "lastName": "User",
            "credentials": [{"type": "password", "value": "password"}], "groups": groups,
        }],
        "clients": [{
            "clientId": "app", "secret": "hunter2", "redirectUris": [format!("{site}/oauth2/callback")],
            "attributes": {"pkce.code.challenge.method": "S256", "post.logout.redirect.uris": format!("{site}/")},
            "protocolMappers": [{
                "name": "groups", "protocol": "openid-connect", "protocolMapper": "oidc-group-membership-mapper", "config": config,
            }],
        }],
    })
}

async fn start_keycloak(site: &str) -> ProcessGroup {
    node_state();
    let folder = PathBuf::from(std::env::var("KEYCLOAK").unwrap());
    std::fs::create_dir_all(folder.join("data/import")).unwrap();
    std::fs::write(folder.join("data/import/company-realm.json"), realm(site).to_string()).unwrap();
    let address: SocketAddr = KEYCLOAK.parse().unwrap();
    let mut command = Command::new(folder.join("bin/kc.sh"));
    command.args(["start-dev", "--import-realm", "--db=dev-mem"]);
    command.arg(format!("--http-host={}", address.ip()));
    command.stdout(std::process::Stdio::null());
    let keycloak = ProcessGroup::start(command.arg(format!("--http-port={}", address.port())));
    eventually("Keycloak has the realm", async || {
        let reply = fetch(address, "/realms/company").await;
        reply.is_some_and(|(_, body)| body.contains("public_key"))
    })
    .await;
    keycloak
}

/// A load balancer that sends everything to the proxy that the test chooses.
async fn start_balancer(chosen: watch::Receiver<SocketAddr>) -> SocketAddr {
    raw::serve(move |mut client, _| {
        let mut chosen = chosen.clone();
        async move {
            let proxy = *chosen.borrow_and_update();
            let mut server = TcpStream::connect(proxy).await.ok()?;
            tokio::select! {
                _ = copy_bidirectional(&mut client, &mut server) => Some(()),
                _ = chosen.changed() => None,
            }
        }
    })
    .await
}

/// What the backend sees of a request by the page's script. Such a request cannot log in again unnoticed.
async fn ask_from_script(browser: &Chromium) -> Seen {
    let body = browser.evaluate("fetch('/data').then(reply => reply.text())").await;
    serde_json::from_str(text(&body)).unwrap_or_else(|_| panic!("not from the backend: {body}"))
}

#[tokio::test]
#[ignore = "long"]
async fn a_login_lasts_across_two_proxies_a_refresh_and_a_rollout_until_the_logout() {
    let (space, address) = Space::serving("keycloak", 2).await;
    let proxies =
        async || -> Vec<SocketAddr> { space.proxies(2).await.iter().map(|pod| (pod.ip, 80).into()).collect() };
    let first_proxies = proxies().await;
    let (choice, chosen) = watch::channel(first_proxies[0]);
    let site = format!("http://{}", start_balancer(chosen).await);
    let _keycloak = start_keycloak(&site).await;
    let oidc = format!(
        "oidc: {{issuer: 'http://{KEYCLOAK}/realms/company', clientID: app, clientSecretRef: {{name: client}},
          postLogoutURL: '{site}/', forwardAccessToken: true,
          claimsToHeaders: [{{claim: given_name, header: x-name}}, {{claim: groups, header: x-groups}}]}}"
    );
    space
        .apply(&[
            opaque("client", "hunter2"),
            policy("FilterPolicy", "login", "HTTPRoute/app", &oidc),
        ])
        .await;
    for proxy in [address].iter().chain(&first_proxies) {
        answers(*proxy, "401").await;
    }

    let browser = Chromium::start(&[]).await;
    let page = format!("{site}/reports?year=1");
    browser.open(&page).await;
    choice.send_replace(first_proxies[1]);
    browser.type_into("#username", "user").await;
    browser.type_into("#password", &format!("password{ENTER}")).await;
    eventually("the browser is back", async || {
        browser.evaluate("location.href").await == *page
    })
    .await;
    let seen = ask_from_script(&browser).await;
    assert_eq!(
        (&*seen.headers["x-name"], seen.headers["x-groups"].split(',').count()),
        ("Zoë", 200)
    );

    let through_a_refresh = async |proxies: &[SocketAddr]| {
        choice.send_replace(proxies[0]);
        let token = ask_from_script(&browser).await.headers["authorization"].clone();
        let mut turns = proxies.iter().cycle();
        eventually("the token is refreshed", async || {
            choice.send_replace(*turns.next().unwrap());
            ask_from_script(&browser).await.headers["authorization"] != token
        })
        .await;
    };
    through_a_refresh(&first_proxies).await;
    space.kubectl("rollout restart deployment/edge-portico").await;
    space.kubectl("rollout status deployment/edge-portico").await;
    let new_proxies = proxies().await;
    assert!(new_proxies.iter().all(|proxy| !first_proxies.contains(proxy)));
    through_a_refresh(&new_proxies).await;

    // Keycloak shows its form only if its own session has ended too.
    browser.open(&format!("{site}/oauth2/logout")).await;
    browser.open(&page).await;
    assert_eq!(
        browser.evaluate("document.querySelectorAll('#password').length").await,
        1
    );
}
