//! An OpenID provider that a test can make misbehave. Its one user is always logged in.
//!
//! It is strict: it checks the client's secret, PKCE and the redirect URL, and each code and refresh token works once.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard},
    time::SystemTime,
};

use aws_lc_rs::digest::{SHA256, digest};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use http::{Request, Response, request::Parts};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};

use crate::{browser::parameters, manifests::object, raw, tokens::Signer};

pub const CLIENT_SECRET: &str = "hunter2-of-the-client";

type Parameters = BTreeMap<String, String>;

pub struct Provider {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

pub struct State {
    /// They are laid over the usual ones of an ID token.
    pub claims: Value,
    /// They are laid over the usual members of its metadata.
    pub metadata: Value,
    /// It signs the tokens. The published key is the first one's.
    pub signer: Signer,
    /// What `/userinfo` tells beside the subject. With `None`, it fails.
    pub user_info: Option<Value>,
    pub renews_id_token: bool,
    pub token_seconds: u64,
    pub is_down: bool,
    pub logins: usize,
    pub refreshes: usize,
    pub refresh_tokens: BTreeSet<String>,
    /// The parameters of each request to end the session.
    pub logouts: Vec<Parameters>,
    pub user_agent: String,
    issuer: String,
    jwks: String,
    /// The parameters of the request that each was given for.
    codes: BTreeMap<String, Parameters>,
}

impl Provider {
    pub async fn start() -> Self {
        Self::start_on("127.0.0.1:0").await
    }

    pub async fn start_on(address: &str) -> Self {
        let signer = Signer::new("one");
        let state = Arc::new(Mutex::new(State {
            claims: json!({}),
            metadata: json!({}),
            jwks: signer.jwks(),
            signer,
            user_info: Some(json!({})),
            renews_id_token: true,
            token_seconds: 3600,
            is_down: false,
            logins: 0,
            refreshes: 0,
            refresh_tokens: BTreeSet::new(),
            logouts: Vec::new(),
            user_agent: String::new(),
            issuer: String::new(),
            codes: BTreeMap::new(),
        }));
        let shared = state.clone();
        let serving = raw::serve_on(address, move |stream, _| {
            let state = shared.clone();
            let service = service_fn(move |request| respond(state.clone(), request));
            http1::Builder::new().serve_connection(TokioIo::new(stream), service)
        });
        let provider = Self {
            address: serving.await,
            state,
        };
        provider.state().issuer = provider.issuer();
        provider
    }

    pub fn issuer(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// A FilterPolicy's `oidc` field, which needs [`client_secret`]. `more` is any further fields of it.
    pub fn oidc(&self, more: &str) -> String {
        let issuer = self.issuer();
        format!("oidc: {{issuer: '{issuer}', clientID: app, clientSecretRef: {{name: client}}, {more}}}")
    }
}

/// The Secret `client`, with a newline after the secret, as `echo` leaves it.
pub fn client_secret() -> String {
    let data = json!({"client-secret": format!("{CLIENT_SECRET}\n")});
    object("v1", "Secret", "client", &format!("stringData: {data}"))
}

async fn respond(state: Arc<Mutex<State>>, request: Request<Incoming>) -> Result<Response<String>, Infallible> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.unwrap_or_default().to_bytes();
    let form = form_urlencoded::parse(&body).into_owned().collect();
    Ok(state.lock().unwrap().answer(&head, &form))
}

fn reply(status: u16, body: &impl ToString) -> Response<String> {
    Response::builder().status(status).body(body.to_string()).unwrap()
}

fn redirect(url: &str) -> Response<String> {
    let response = Response::builder().status(302).header("location", url);
    response.body(String::new()).unwrap()
}

fn overlay(mut usual: Value, changes: &Value) -> Value {
    for (name, value) in changes.as_object().unwrap() {
        usual[name] = value.clone();
    }
    usual
}

impl State {
    fn answer(&mut self, head: &Parts, form: &Parameters) -> Response<String> {
        let header = |name| head.headers.get(name).map_or("", |value| value.to_str().unwrap());
        self.user_agent = header("user-agent").into();
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("app:{CLIENT_SECRET}")));
        let query = parameters(&head.uri.to_string());
        match head.uri.path() {
            _ if self.is_down => reply(502, &"down"),
            "/.well-known/openid-configuration" => reply(200, &self.describe()),
            "/keys" => reply(200, &self.jwks),
            "/userinfo" => match &self.user_info {
                Some(claims) => reply(200, &overlay(json!({"sub": "ada"}), claims)),
                None => reply(503, &"down"),
            },
            "/authorize" => self.authorize(query),
            "/token" | "/revoke" if header("authorization") != basic => reply(401, &json!({"error": "invalid_client"})),
            "/token" => match self.redeem(form) {
                Some(tokens) => reply(200, &tokens),
                None => reply(400, &json!({"error": "invalid_grant"})),
            },
            "/revoke" => {
                self.refresh_tokens.remove(&form["token"]);
                reply(200, &"")
            }
            "/logout" => {
                self.logouts.push(query);
                reply(200, &"logged out")
            }
            _ => reply(404, &""),
        }
    }

    fn describe(&self) -> Value {
        let issuer = &self.issuer;
        let usual = json!({
            "issuer": issuer,
            "authorization_endpoint": format!("{issuer}/authorize?tenant=one"),
            "token_endpoint": format!("{issuer}/token"),
            "jwks_uri": format!("{issuer}/keys"),
            "userinfo_endpoint": format!("{issuer}/userinfo"),
            "revocation_endpoint": format!("{issuer}/revoke"),
            "end_session_endpoint": format!("{issuer}/logout"),
        });
        overlay(usual, &self.metadata)
    }

    fn authorize(&mut self, query: Parameters) -> Response<String> {
        if query["tenant"] != "one" || query["code_challenge_method"] != "S256" || query["client_id"] != "app" {
            return reply(400, &"bad request");
        }
        let code = fastrand::u64(..).to_string();
        let back = format!("{}?code={code}&state={}", query["redirect_uri"], query["state"]);
        self.codes.insert(code, query);
        redirect(&back)
    }

    fn redeem(&mut self, form: &Parameters) -> Option<Value> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let mut claims = json!({"iss": self.issuer, "aud": "app", "sub": "ada", "exp": now + 3600});
        let is_refresh = form["grant_type"] == "refresh_token";
        if is_refresh {
            self.refresh_tokens.take(&form["refresh_token"])?;
            self.refreshes += 1;
        } else {
            let asked = self.codes.remove(&form["code"])?;
            let challenge = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, form["code_verifier"].as_bytes()));
            if challenge != asked["code_challenge"] || form["redirect_uri"] != asked["redirect_uri"] {
                return None;
            }
            claims["nonce"] = json!(asked["nonce"]);
            self.logins += 1;
        }
        let mut claims = overlay(claims, &self.claims);
        let id_token = (self.renews_id_token || !is_refresh).then(|| self.signer.sign(&claims));
        claims["aud"] = json!("api");
        let refresh_token = fastrand::u64(..).to_string();
        self.refresh_tokens.insert(refresh_token.clone());
        Some(json!({
            "id_token": id_token,
            "access_token": self.signer.sign(&claims),
            "refresh_token": refresh_token,
            "expires_in": self.token_seconds,
        }))
    }
}
