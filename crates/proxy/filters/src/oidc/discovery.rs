//! A provider's metadata, with each endpoint held to the rules for outside hosts.

use std::{rc::Rc, sync::Arc};

use http::Uri;
use portico_net::limits;
use portico_upstream::{Upstreams, side_call::Server};
use serde::Deserialize;

use super::Settings;

#[derive(Deserialize)]
struct Metadata {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    userinfo_endpoint: Option<String>,
    revocation_endpoint: Option<String>,
    end_session_endpoint: Option<String>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

pub(super) struct Endpoints {
    /// As the provider writes it, which may differ from the policy's in a final slash.
    pub issuer: String,
    pub authorization_url: String,
    pub logout_url: Option<String>,
    pub token: Server,
    pub keys: Server,
    pub user_info: Option<Server>,
    pub revocation: Option<Server>,
    /// The ways to show the client's secret, the preferred one first.
    pub secret_places: Vec<SecretPlace>,
}

#[derive(Clone, Copy)]
pub(super) enum SecretPlace {
    Header,
    Body,
}

/// A failure is logged.
pub(super) async fn discover(settings: Arc<Settings>, upstreams: Rc<Upstreams>) -> Option<Endpoints> {
    let server = &settings.discovery;
    let json = server.get(&upstreams, limits::CONNECT_TIMEOUT).await.ok()?;
    let reader = Reader {
        settings: &settings,
        upstreams: &upstreams,
    };
    let endpoints = reader.read(&json);
    endpoints
        .inspect_err(|cause| server.warn("cannot use the provider's metadata", cause))
        .ok()
}

struct Reader<'a> {
    settings: &'a Settings,
    upstreams: &'a Upstreams,
}

impl Reader<'_> {
    fn read(&self, json: &[u8]) -> Result<Endpoints, String> {
        let metadata: Metadata = serde_json::from_slice(json).map_err(|error| format!("{:.200}", error.to_string()))?;
        let expected = &self.settings.spec.issuer;
        if metadata.issuer.trim_end_matches('/') != expected.trim_end_matches('/') {
            return Err(format!(
                "its issuer is {:.200}, and the policy's is {expected}",
                metadata.issuer
            ));
        }
        let logout_url = metadata
            .end_session_endpoint
            .map(|url| self.browser_url("end_session_endpoint", url));
        let user_info = metadata
            .userinfo_endpoint
            .map(|url| self.server("userinfo_endpoint", &url));
        let revocation = metadata
            .revocation_endpoint
            .map(|url| self.server("revocation_endpoint", &url));
        Ok(Endpoints {
            issuer: metadata.issuer,
            authorization_url: self.browser_url("authorization_endpoint", metadata.authorization_endpoint)?,
            token: self.server("token_endpoint", &metadata.token_endpoint)?,
            keys: self.server("jwks_uri", &metadata.jwks_uri)?,
            logout_url: self.optional(logout_url, "logouts will not reach the provider"),
            user_info: self.optional(user_info, "sessions will have only the ID token's claims"),
            revocation: self.optional(revocation, "logouts will not revoke tokens"),
            secret_places: secret_places(metadata.token_endpoint_auth_methods_supported.unwrap_or_default()),
        })
    }

    fn server(&self, name: &str, url: &str) -> Result<Server, String> {
        let url: Uri = url.parse().map_err(|_| format!("{name} is not a URL"))?;
        let hosts = &self.settings.spec.outside_hosts;
        let server = self.settings.discovery.follow(self.upstreams, &url, hosts);
        server.map_err(|cause| format!("{name}: {cause}"))
    }

    /// The issuer's own host needs no leave here, since the proxy itself does not call it.
    fn browser_url(&self, name: &str, url: String) -> Result<String, String> {
        let issuer = self.settings.spec.issuer.parse::<Uri>().unwrap_or_default();
        let parsed = url.parse::<Uri>().unwrap_or_default();
        if parsed.scheme() != issuer.scheme() || parsed.authority() != issuer.authority() {
            self.server(name, &url)?;
        }
        Ok(url)
    }

    /// An endpoint that a login can do without is left out if it may not be used.
    fn optional<T>(&self, endpoint: Option<Result<T, String>>, consequence: &'static str) -> Option<T> {
        endpoint?
            .inspect_err(|cause| self.settings.discovery.warn(consequence, cause))
            .ok()
    }
}

fn secret_places(methods: Vec<String>) -> Vec<SecretPlace> {
    let offers = |name: &str| methods.iter().any(|method| method == name);
    match (offers("client_secret_basic"), offers("client_secret_post")) {
        (_, false) => vec![SecretPlace::Header],
        (false, true) => vec![SecretPlace::Body],
        (true, true) => vec![SecretPlace::Header, SecretPlace::Body],
    }
}
