//! Logs in once, for a session that the load then presents.

use anyhow::{Result, ensure};
use portico_testkit::{
    browser::Browser,
    provider::{Provider, client_secret},
};
use serde_json::json;

use super::{
    contenders::{Launcher, Setup},
    everyday::Session,
    manifests::on_everyday_route,
};

/// The policy that the session in `launcher.tools` is for.
pub fn policy(launcher: &Launcher<'_>) -> Result<String> {
    if let Some(session) = launcher.tools.session.get() {
        return Ok(session.policy.clone());
    }
    let session = tokio::runtime::Runtime::new()?.block_on(log_in(launcher))?;
    Ok(launcher.tools.session.get_or_init(|| session).policy.clone())
}

/// The provider is gone afterwards. So a proxy that does not accept the session fails its requests, with no redirect.
async fn log_in(launcher: &Launcher<'_>) -> Result<Session> {
    let provider = Provider::start().await;
    provider.state().token_seconds = 24 * 3600;
    provider.state().claims = json!({
        "sub": "3d6f0a52-7c1e-4b98-a2f4-91e5c08b7d36",
        "exp": 9_000_000_000_u64,
        "email": "customer@one.test",
        "groups": ["customers", "newsletter"],
    });
    let oidc = provider.oidc("claimsToHeaders: [{claim: sub, header: x-user}]");
    let policy = on_everyday_route(&oidc) + &client_secret();
    let proxy = launcher.portico(&(launcher.manifests(Setup::Everyday) + &policy))?;
    let mut browser = Browser::new(([127, 0, 0, 1], proxy.ports.plain).into());
    let reply = browser.open("http://one.test/").await;
    ensure!(reply.status == 200, "the login failed: {reply:?}");
    Ok(Session {
        policy,
        cookies: browser.cookie_header("one.test"),
    })
}
