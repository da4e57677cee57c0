//! `oidc`: from a page load to the provider, and back.

use portico_testkit::{
    backend::Backend,
    browser::{Browser, parameters},
    client::{Client, get, request},
    manifests::*,
    pki::Ca,
    provider::{CLIENT_SECRET, Provider, client_secret},
    tokens::Signer,
};
use serde_json::json;

use crate::harness::{Portico, app, by_path, eventually, on_route};

pub const HOME: &str = "http://app.test/";

/// A provider, and a proxy whose every path needs a login there.
pub struct Site {
    pub provider: Provider,
    pub web: Backend,
    pub portico: Portico,
    pub manifests: Vec<String>,
}

impl Site {
    /// `more` is any further fields of `oidc`.
    pub async fn start(more: &str) -> Self {
        let provider = Provider::start().await;
        let web = Backend::start("web").await;
        let manifests = vec![
            app(&[web.address]),
            on_route("app", &provider.oidc(more)),
            client_secret(),
        ];
        Self {
            portico: Portico::http(&manifests).await,
            provider,
            web,
            manifests,
        }
    }

    pub fn browser(&self) -> Browser {
        Browser::new(self.portico.address)
    }

    pub async fn logged_in_browser(&self) -> Browser {
        let mut browser = self.browser();
        assert_eq!(browser.open(HOME).await.outcome(), "web");
        browser
    }
}

/// Goes as far as the provider, and returns the URL that it sends the browser back to.
async fn callback_url(browser: &mut Browser, page: &str) -> String {
    let to_provider = browser.load(page).await;
    browser
        .load(to_provider.header("location"))
        .await
        .header("location")
        .into()
}

#[tokio::test]
async fn a_page_load_comes_back_to_its_url_with_claims_and_a_token() {
    let claims = "claimsToHeaders: [{claim: name, header: x-name}, {claim: groups, header: x-groups}]";
    let site = Site::start(&format!("{claims}, forwardAccessToken: true, scopes: [groups]")).await;
    site.provider.state().claims = json!({"name": "Zoë 李", "groups": ["a", "b"]});
    let mut browser = site.browser();
    let page = "http://app.test/reports/a%20b?q=1%262&rd=http://other.test";
    let asked = parameters(browser.load(page).await.header("location"));
    assert_eq!(asked["scope"], "openid groups");
    assert_eq!(asked["redirect_uri"], "http://app.test/oauth2/callback");

    let seen = browser.open(page).await.seen();
    assert_eq!(browser.url, page);
    assert_eq!([&seen.headers["x-name"], &seen.headers["x-groups"]], ["Zoë 李", "a,b"]);
    assert!(seen.headers["authorization"].starts_with("Bearer ey"));
    assert!(site.provider.state().user_agent.to_lowercase().starts_with("portico/"));

    let forged = get("app.test/").header("x_name", "forged").header("cookie", "own=1");
    let seen = browser.send(forged, "").await.seen();
    assert_eq!((seen.headers.get("x_name"), &*seen.headers["cookie"]), (None, "own=1"));
    let shown = site.portico.output() + &site.portico.admin("/config").await;
    assert!(!shown.contains(CLIENT_SECRET), "{shown}");
}

#[tokio::test]
async fn the_callback_needs_no_route_and_no_other_route_takes_it() {
    let provider = Provider::start().await;
    let web = Backend::start("web").await;
    let guarded = by_path("admin", "") + &service("admin", &[web.address]) + &on_route("admin", &provider.oidc(""));
    for others in [String::new(), app(&[web.address])] {
        let portico = Portico::http(&[guarded.clone(), client_secret(), others]).await;
        let reply = Browser::new(portico.address).open("http://app.test/admin/a").await;
        assert_eq!(reply.seen().target, "/admin/a");
    }
    assert_eq!(web.hits(), 2);
}

#[tokio::test]
async fn two_tabs_log_in_while_a_script_polls() {
    let site = Site::start("").await;
    let mut browser = site.browser();
    let first = callback_url(&mut browser, "http://app.test/first").await;
    let second = callback_url(&mut browser, "http://app.test/second").await;
    for _ in 0..200 {
        let reply = browser.fetch(HOME).await;
        assert_eq!((reply.status, reply.header("set-cookie")), (401, ""));
    }
    for other in [get("/"), request("POST", "/").header("accept", "text/html")] {
        assert_eq!(browser.send(other, "").await.status, 401);
    }
    assert_eq!(browser.open(&first).await.seen().target, "/first");
    assert_eq!(browser.open(&second).await.seen().target, "/second");
    assert_eq!(browser.cookies.len(), 1, "{:?}", browser.cookies);
}

#[tokio::test]
async fn logins_that_are_never_finished_do_not_pile_up() {
    let site = Site::start("").await;
    let mut browser = site.browser();
    for _ in 0..30 {
        browser.load(HOME).await;
    }
    assert_eq!(browser.cookies.len(), 8);
    let long = format!("http://app.test/page?{}", "q=0123456789abcdef&".repeat(300));
    assert!(browser.open(&long).await.seen().target.starts_with("/page"));
}

#[tokio::test]
async fn a_callback_must_have_this_browsers_state() {
    let mut site = Site::start("").await;
    let mut browser = site.browser();
    let callback = callback_url(&mut browser, HOME).await;
    let (without_state, state) = callback.split_once("&state=").unwrap();
    for wrong in [
        without_state.into(),
        format!("{callback}x"),
        format!("{callback}&iss=other"),
    ] {
        assert_eq!(browser.clone().load(&wrong).await.status, 400, "{wrong}");
    }
    assert_eq!(site.browser().load(&callback).await.status, 400);

    let refused = format!("http://app.test/oauth2/callback?state={state}&error=access_denied%3Cb%3E");
    let reply = browser.clone().load(&refused).await;
    assert!(reply.status == 403 && !reply.body.contains(&b'<'), "{reply:?}");
    site.portico.has_said("access_denied").await;
    assert_eq!(site.web.hits(), 0);

    let mut replaying = browser.clone();
    assert_eq!(browser.open(&callback).await.outcome(), "web");
    assert_eq!(replaying.load(&callback).await.status, 400);
}

#[tokio::test]
async fn no_url_leads_a_login_to_another_site() {
    let site = Site::start("").await;
    for path in ["//other.test/a", "/%2Fother.test", "/?next=//other.test"] {
        let mut browser = site.browser();
        let callback = callback_url(&mut browser, &format!("http://app.test{path}")).await;
        let reply = browser.load(&format!("{callback}&rd=http://other.test")).await;
        assert!(reply.header("location").starts_with(HOME), "{reply:?}");
    }
}

#[tokio::test]
async fn an_id_token_must_be_right_in_every_way() {
    let site = Site::start("").await;
    for claims in [
        json!({"iss": "other"}),
        json!({"aud": "other"}),
        json!({"aud": ["app", "other"], "azp": "other"}),
        json!({"nonce": "other"}),
        json!({"exp": 1000}),
        json!({"exp": null}),
        json!({"sub": null}),
    ] {
        site.provider.state().claims = claims.clone();
        assert_eq!(site.browser().open(HOME).await.status, 400, "{claims}");
    }
    site.provider.state().claims = json!({});
    site.provider.state().signer = Signer::new("one");
    assert_eq!(site.browser().open(HOME).await.status, 400);
    assert_eq!(site.web.hits(), 0);
}

#[tokio::test]
async fn a_provider_that_is_down_lets_nobody_new_in() {
    let mut site = Site::start("").await;
    site.provider.state().is_down = true;
    assert_eq!(site.browser().open(HOME).await.status, 503);
    let url = format!("{}/.well-known/openid-configuration", site.provider.address);
    site.portico.has_said(&url).await;
    site.portico.has_said("502").await;

    site.provider.state().is_down = false;
    let mut browser = site.browser();
    eventually(async || browser.open(HOME).await.status == 200).await;
    site.provider.state().is_down = true;
    assert_eq!(browser.open(HOME).await.outcome(), "web");
}

#[tokio::test]
async fn metadata_of_another_issuer_is_refused() {
    let mut site = Site::start("").await;
    site.provider.state().metadata = json!({"issuer": "https://other.test"});
    assert_eq!(site.browser().open(HOME).await.status, 503);
    site.portico.has_said("its issuer is https://other.test").await;
}

#[tokio::test]
async fn a_missing_secret_closes_the_route() {
    let mut site = Site::start("").await;
    let mut browser = site.logged_in_browser().await;
    site.portico.edit_http(&site.manifests[..2]).await;
    assert_eq!(browser.open(HOME).await.status, 500);
    site.portico.has_said("oidc.clientSecretRef").await;
}

#[tokio::test]
async fn over_https_the_cookies_are_bound_to_their_host() {
    let site = Site::start("").await;
    let ca = Ca::new("test");
    let listener = "{name: https, protocol: HTTPS, port: $PORT, tls: {certificateRefs: [{name: tls}]}}";
    let edge = gateway(listener, "") + &secret("tls", &ca.issue(&["app.test"]));
    let portico = Portico::start(&[edge, site.manifests.concat()]).await;
    let client = Client::https(portico.address, "app.test", ca.client(None), true).await;
    let page = get("app.test/").header("sec-fetch-mode", "navigate");
    let reply = client.unwrap().send(page).await;
    let cookie = reply.header("set-cookie");
    assert!(
        cookie.starts_with("__Host-") && cookie.ends_with("HttpOnly; SameSite=Lax; Secure"),
        "{cookie}"
    );
    assert_eq!(
        parameters(reply.header("location"))["redirect_uri"],
        "https://app.test/oauth2/callback"
    );
}

#[tokio::test]
async fn a_login_fails_while_the_user_info_cannot_be_had() {
    let site = Site::start("").await;
    site.provider.state().user_info = None;
    assert_eq!(site.browser().open(HOME).await.status, 503);
}

#[tokio::test]
async fn an_https_endpoint_never_gets_the_secret_in_plain_text() {
    let site = Site::start("").await;
    let token_endpoint = format!("https://{}/token", site.provider.address);
    site.provider.state().metadata = json!({"token_endpoint": token_endpoint});
    assert_eq!(site.browser().open(HOME).await.status, 503);
    assert_eq!(site.provider.state().logins, 0);
}
