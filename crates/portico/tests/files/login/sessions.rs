//! `oidc`: what a session survives, and what ends it.

use futures::future::join_all;
use portico_testkit::{
    backend::Backend,
    browser::Browser,
    client::get,
    manifests::*,
    provider::{CLIENT_SECRET, Provider, client_secret},
};
use serde_json::json;

use super::flow::{HOME, Site};
use crate::harness::{Portico, app, by_path, entries, eventually, on_route};

#[tokio::test]
async fn any_proxy_finishes_a_login_and_opens_its_session() {
    let site = Site::start("").await;
    let mut browser = site.browser();
    let to_provider = browser.load(HOME).await;
    let other = Portico::http(&site.manifests).await;
    browser.gateway = other.address;
    assert_eq!(browser.open(to_provider.header("location")).await.outcome(), "web");
    browser.gateway = site.portico.address;
    assert_eq!(browser.fetch(HOME).await.outcome(), "web");
    assert_eq!(site.provider.state().logins, 1);
}

#[tokio::test]
async fn two_hundred_groups_fit_in_cookies_that_a_browser_keeps() {
    let site = Site::start("claimsToHeaders: [{claim: groups, header: x-groups}], forwardAccessToken: true").await;
    let mut random = fastrand::Rng::with_seed(1);
    let mut groups = |count| -> Vec<String> { (0..count).map(|_| format!("{:036x}", random.u128(..))).collect() };
    let many = groups(200);
    site.provider.state().claims = json!({"groups": many});
    let mut browser = site.browser();
    let seen = browser.open(HOME).await.seen();
    assert_eq!(seen.headers["x-groups"], many.join(","));
    assert!(seen.headers["authorization"].len() > 10_000 && browser.cookies.len() > 1);

    site.provider.state().claims = json!({"groups": groups(2000)});
    let reply = site.browser().open(HOME).await;
    assert_eq!((reply.status, site.provider.state().logins), (500, 2));
}

#[tokio::test]
async fn a_forged_cookie_is_just_no_session() {
    let site = Site::start("").await;
    let browser = site.logged_in_browser().await;
    let value = &browser.cookies[0].value;
    let mut forgeries = vec![
        value[..value.len() - 1].into(),
        format!("2{}", &value[1..]),
        "1.".into(),
        "%".into(),
    ];
    for index in (2..value.len() - 1).step_by(37) {
        let other = if &value[index..=index] == "A" { "B" } else { "A" };
        forgeries.push(format!("{}{other}{}", &value[..index], &value[index + 1..]));
    }
    for forgery in forgeries {
        let mut forger = browser.clone();
        forger.cookies[0].value = forgery;
        assert_eq!(forger.fetch(HOME).await.status, 401);
        assert_eq!(forger.load(HOME).await.status, 302);
    }
    assert_eq!(site.web.hits(), 1);
}

#[tokio::test]
async fn a_session_opens_only_its_own_policys_routes() {
    let provider = Provider::start().await;
    let web = Backend::start("web").await;
    let guarded = |name| by_path(name, "") + &service(name, &[web.address]) + &on_route(name, &provider.oidc(""));
    let portico = Portico::http(&[guarded("shop"), guarded("bank"), client_secret()]).await;
    let [mut shopper, mut banker] = [(); 2].map(|()| Browser::new(portico.address));
    assert_eq!(shopper.open("http://app.test/shop").await.status, 200);
    assert_eq!(banker.open("http://app.test/bank").await.status, 200);
    assert_eq!(shopper.fetch("http://app.test/bank").await.status, 401);
    banker.cookies[0].value = shopper.cookies[0].value.clone();
    assert_eq!(banker.fetch("http://app.test/bank").await.status, 401);
}

#[tokio::test]
async fn a_session_survives_a_rotation_of_its_key() {
    let provider = Provider::start().await;
    let web = Backend::start("web").await;
    let login = on_route("app", &provider.oidc("sessionSecretRef: {name: sessions}"));
    let with = |keys| {
        [
            app(&[web.address]),
            login.clone(),
            client_secret(),
            entries("sessions", keys),
        ]
    };
    let old = "the first key of sessions";
    let new = "the second key of sessions";
    let mut portico = Portico::http(&with(json!({"1": old}))).await;
    let mut active = Browser::new(portico.address);
    active.open(HOME).await;
    let mut absent = active.clone();

    portico.edit_http(&with(json!({"1": old, "2": new}))).await;
    assert_eq!(active.fetch(HOME).await.status, 200);
    portico.edit_http(&with(json!({"2": new}))).await;
    assert_eq!(active.fetch(HOME).await.status, 200);
    assert_eq!(absent.fetch(HOME).await.status, 401);
}

#[tokio::test]
async fn a_session_survives_a_new_client_secret_beside_the_previous_one() {
    let mut site = Site::start("").await;
    let mut browser = site.logged_in_browser().await;
    let secrets = json!({"client-secret": "another", "previous-client-secret": CLIENT_SECRET});
    site.manifests[2] = entries("client", secrets);
    site.portico.edit_http(&site.manifests).await;
    assert_eq!(browser.fetch(HOME).await.status, 200);
}

#[tokio::test]
async fn twenty_requests_at_two_proxies_share_a_refresh_token_that_works_once() {
    let site = Site::start("").await;
    site.provider.state().token_seconds = 1;
    let other = Portico::http(&site.manifests).await;
    let mut browser = site.logged_in_browser().await;
    eventually(async || {
        let requests = (0..20).map(async |index| {
            let mut tab = browser.clone();
            tab.gateway = [site.portico.address, other.address][index % 2];
            tab.fetch(HOME).await
        });
        for reply in join_all(requests).await {
            assert_eq!(reply.outcome(), "web");
            browser.keep_cookies("app.test", &reply);
        }
        site.provider.state().refreshes >= 2
    })
    .await;
    assert_eq!(site.provider.state().logins, 1);
}

#[tokio::test]
async fn a_refresh_brings_new_claims() {
    let site = Site::start("claimsToHeaders: [{claim: role, header: x-role}]").await;
    site.provider.state().token_seconds = 1;
    site.provider.state().claims = json!({"role": "admin"});
    let mut browser = site.logged_in_browser().await;
    site.provider.state().claims = json!({"role": "guest"});
    eventually(async || browser.fetch(HOME).await.seen().headers["x-role"] == "guest").await;
}

#[tokio::test]
async fn a_session_ends_with_its_lifetime() {
    let mut site = Site::start("").await;
    let mut browser = site.logged_in_browser().await;
    site.manifests[1] = on_route("app", &site.provider.oidc("sessionLifetime: 1s"));
    site.portico.edit_http(&site.manifests).await;
    eventually(async || browser.fetch(HOME).await.status == 401).await;
}

#[tokio::test]
async fn a_logout_reaches_the_provider_and_makes_a_copied_cookie_useless() {
    let site = Site::start("postLogoutURL: 'http://app.test/bye'").await;
    site.provider.state().token_seconds = 1;
    let mut browser = site.logged_in_browser().await;
    let mut copy = browser.clone();
    let reply = browser.open("http://app.test/oauth2/logout?rd=http://other.test").await;
    assert_eq!((&*reply.body, &browser.cookies[..]), (&b"logged out"[..], &[][..]));
    let asked = site.provider.state().logouts[0].clone();
    assert_eq!(asked["post_logout_redirect_uri"], "http://app.test/bye");
    assert!(asked["id_token_hint"].starts_with("ey"));
    assert!(site.provider.state().refresh_tokens.is_empty());
    eventually(async || copy.send(get("app.test/"), "").await.status == 401).await;
}

#[tokio::test]
async fn a_refresh_with_no_id_token_takes_new_claims_from_the_user_info() {
    let site = Site::start("claimsToHeaders: [{claim: role, header: x-role}]").await;
    site.provider.state().token_seconds = 1;
    site.provider.state().renews_id_token = false;
    site.provider.state().claims = json!({"role": "admin"});
    let mut browser = site.logged_in_browser().await;
    site.provider.state().user_info = Some(json!({"role": "guest"}));
    eventually(async || browser.fetch(HOME).await.seen().headers["x-role"] == "guest").await;
}

#[tokio::test]
async fn a_logout_ends_the_sessions_of_every_policy_on_the_host() {
    let provider = Provider::start().await;
    let web = Backend::start("web").await;
    let guarded = |name| by_path(name, "") + &service(name, &[web.address]) + &on_route(name, &provider.oidc(""));
    let portico = Portico::http(&[guarded("shop"), guarded("bank"), client_secret()]).await;
    let mut browser = Browser::new(portico.address);
    for path in ["shop", "bank", "oauth2/logout"] {
        assert_eq!(browser.open(&format!("{HOME}{path}")).await.status, 200);
    }
    assert_eq!(browser.cookies, []);
}
