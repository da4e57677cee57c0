//! FilterPolicy. No message here quotes a Secret.

use portico_api::{
    Kind, Name, NamespacedName, Object, ObjectKey, Quoted,
    policy::{
        SecretRef, TargetRef,
        filter::{self as api, FilterPolicySpec},
    },
};
use portico_ir::{BackendProtocol, Private, policy as ir};

use super::{Compiled, at, networks, positive};
use crate::{
    engine::Cx,
    stages::{
        Link,
        destination::{HTTP, Schemes, Target, resolve_url},
        filter::{absolute, settable_header},
    },
};

const REDIS: Schemes = Schemes {
    plain: ("redis", 6379),
    tls: ("rediss", 6379),
    protocol: BackendProtocol::Stream,
};
/// Each step doubles the work. This one takes about a second.
const MAX_BCRYPT_COST: u8 = 14;
const MAX_SHA_ROUNDS: u32 = 1_000_000;
/// The time that an empty bucket may take to fill: ten years.
const MAX_REFILL_NS: u64 = 315_360_000_000_000_000;

struct Compiler<'a> {
    cx: &'a Cx<'a>,
    key: &'a ObjectKey,
    servers: Vec<Target>,
}

pub(super) fn compile(cx: &Cx, key: &ObjectKey, spec: &FilterPolicySpec) -> Result<Compiled, String> {
    let mut compiler = Compiler {
        cx,
        key,
        servers: Vec::new(),
    };
    let mut policy = ir::Policy::default();
    if let Some(access) = &spec.ip_access {
        policy.allow = networks(&access.allow, "ipAccess.allow")?;
        policy.deny = networks(&access.deny, "ipAccess.deny")?;
    }
    if let Some(csrf) = &spec.csrf {
        policy.csrf = Some(at("csrf.allowedOrigins", origins(csrf))?);
    }
    if let Some(auth) = &spec.basic_auth {
        policy.basic_auth = Some(compiler.basic_auth(auth)?);
    }
    if let Some(jwt) = &spec.jwt {
        if jwt.providers.is_empty() {
            return at("jwt.providers", Err("there are none"));
        }
        for provider in &jwt.providers {
            let field = format!("jwt.providers[{}]", provider.name);
            policy.jwt.push(at(&field, compiler.provider(provider))?);
        }
    }
    if let Some(opa) = &spec.opa {
        policy.opa = Some(compiler.opa(opa)?);
    }
    if let Some(limit) = &spec.rate_limit {
        policy.rate_limit = Some(compiler.rate_limit(limit)?);
    }
    if let Some(limit) = &spec.body_limit {
        let bytes = at("bodyLimit.maxBytes", limit.max_bytes.quantity().ok_or("not a quantity"))?;
        policy.body_limit = Some(bytes as u64);
    }
    if let Some(response) = &spec.direct_response {
        policy.direct_response = Some(at("directResponse", direct_response(response))?);
    }
    if let Some(rewrite) = &spec.regex_rewrite {
        policy.regex_rewrite = Some(at("regexRewrite", regex_rewrite(rewrite))?);
    }
    policy.compression = spec.compression.as_ref().map(compression);

    let is_stream = |target: &TargetRef| matches!(&*target.kind, "TCPRoute" | "TLSRoute" | "UDPRoute");
    if policy.needs_http() && spec.target_refs.iter().any(is_stream) {
        return Err("only ipAccess can apply to a TCPRoute, TLSRoute or UDPRoute".into());
    }
    Ok(Compiled::Filter {
        policy: policy.into(),
        servers: compiler.servers,
        has_secrets: has_secrets(spec),
    })
}

/// Any pod can ask for a sidecar's config, so a policy for which this holds is never part of one.
fn has_secrets(spec: &FilterPolicySpec) -> bool {
    // Every field is named, so that a new one does not compile until it is judged here.
    let FilterPolicySpec {
        target_refs: _,
        ip_access: _,
        csrf: _,
        basic_auth,
        jwt,
        opa: _,
        rate_limit,
        body_limit: _,
        direct_response: _,
        regex_rewrite: _,
        compression: _,
    } = spec;
    let is_secret = |jwks: &api::Jwks| {
        let has_shared_key = jwks
            .inline
            .as_ref()
            .is_some_and(|json| portico_ir::jwks::has_shared_key(json.as_bytes()));
        has_shared_key || jwks.secret_ref.is_some()
    };
    let mut providers = jwt.iter().flat_map(|jwt| &jwt.providers);
    let store = rate_limit.as_ref().and_then(|limit| limit.store.as_ref());
    basic_auth.is_some()
        || providers.any(|provider| is_secret(&provider.jwks))
        || store.is_some_and(|store| store.password_secret_ref.is_some())
}

impl<'a> Compiler<'a> {
    fn secret(&self, reference: &SecretRef) -> Result<&'a [u8], String> {
        let key = NamespacedName::new(self.key.name.namespace.clone(), reference.name.clone()).of_kind(Kind::Secret);
        self.cx.link(Link::Wanted(key.clone(), self.key.clone()));
        let Some(Object::Secret(secret)) = self.cx.object(&key) else {
            return Err(self.cx.absence(&key));
        };
        match &reference.key {
            Some(entry) => secret.get(entry).ok_or_else(|| format!("{key} has no entry {entry}")),
            None => secret
                .only_entry()
                .ok_or_else(|| format!("{key} does not have exactly one entry, so give its key")),
        }
    }

    fn url(&mut self, url: &str, schemes: &Schemes) -> Result<ir::Url, String> {
        let (target, url) = resolve_url(self.cx, self.key, url, schemes)?;
        self.servers.push(target);
        Ok(url)
    }

    fn basic_auth(&self, spec: &api::BasicAuth) -> Result<ir::BasicAuth, String> {
        let users = at("basicAuth.secretRef", self.secret(&spec.secret_ref).and_then(users))?;
        let realm = spec.realm.clone().unwrap_or_else(|| "restricted".into());
        if realm.contains(|c: char| c.is_control() || matches!(c, '"' | '\\')) {
            return at(
                "basicAuth.realm",
                Err("it has a quote, a backslash or a control character"),
            );
        }
        Ok(ir::BasicAuth {
            users,
            realm,
            user_header: at(
                "basicAuth.userHeader",
                spec.user_header.as_ref().map(own_header).transpose(),
            )?,
        })
    }

    fn provider(&mut self, spec: &api::JwtProvider) -> Result<ir::JwtProvider, String> {
        let given = |json: &[u8]| {
            portico_ir::jwks::parse(json)
                .map(|_| ir::Keys::Given(Private::new(json)))
                .map_err(|cause| format!("jwks: {cause}"))
        };
        let keys = match (&spec.jwks.secret_ref, &spec.jwks.inline, &spec.jwks.url) {
            (Some(secret), None, None) => given(self.secret(secret)?)?,
            (None, Some(json), None) => given(json.as_bytes())?,
            (None, None, Some(url)) => ir::Keys::Remote(self.url(url, &HTTP)?),
            _ => return Err("jwks: give exactly one of secretRef, inline and url".into()),
        };
        let mut claims = Vec::new();
        for pair in &spec.claims_to_headers {
            claims.push((pair.claim.clone(), own_header(&pair.header)?));
        }
        Ok(ir::JwtProvider {
            issuer: spec.issuer.clone(),
            audiences: spec.audiences.clone(),
            keys,
            claims,
        })
    }

    fn opa(&mut self, spec: &api::Opa) -> Result<ir::Opa, String> {
        let url = at("opa.url", self.url(&spec.url, &HTTP))?;
        Ok(ir::Opa {
            url,
            timeout_ms: positive(spec.timeout, "opa.timeout")?.unwrap_or(1000),
        })
    }

    fn rate_limit(&mut self, spec: &api::RateLimit) -> Result<ir::RateLimit, String> {
        let key = spec.key.as_deref().unwrap_or("ClientIP");
        let key = match key.split_once(':') {
            None if key == "ClientIP" => ir::RateKey::ClientAddress,
            None if key.eq_ignore_ascii_case("None") => ir::RateKey::None,
            Some(("header", name)) => ir::RateKey::Header(at("rateLimit.key", settable_header(&name.into()))?),
            Some(("claim", name)) if !name.is_empty() => ir::RateKey::Claim(name.into()),
            _ => return at("rateLimit.key", Err("use ClientIP, None, header:NAME or claim:NAME")),
        };
        let store = match (spec.scope, &spec.store) {
            (Some(api::Scope::Global), Some(store)) => Some(self.store(store)?),
            (None | Some(api::Scope::Local), None) => None,
            _ => {
                return at(
                    "rateLimit.store",
                    Err("it goes with the scope Global, and that needs it"),
                );
            }
        };
        let period_ns = positive(Some(spec.per), "rateLimit.per")?
            .unwrap_or_default()
            .saturating_mul(1_000_000);
        let interval_ns = period_ns.div_ceil(spec.requests.max(1).into());
        let burst = spec.burst.unwrap_or(spec.requests);
        if interval_ns.saturating_mul(burst.into()) > MAX_REFILL_NS {
            return at("rateLimit", Err("the bucket would take more than ten years to fill"));
        }
        Ok(ir::RateLimit {
            interval_ns,
            burst,
            key,
            store,
        })
    }

    fn store(&mut self, spec: &api::Store) -> Result<ir::Store, String> {
        let url = at("rateLimit.store.url", self.url(&spec.url, &REDIS))?;
        let database = match &url.path[1..] {
            "" => Ok(0),
            number => number.parse().map_err(|_| "its path is not the number of a database"),
        };
        let mut password = None;
        if let Some(reference) = &spec.password_secret_ref {
            let entry = at("rateLimit.store.passwordSecretRef", self.secret(reference))?;
            password = Some(Private::new(entry.trim_ascii_end()));
        }
        Ok(ir::Store {
            backend: url.backend,
            database: at("rateLimit.store.url", database)?,
            username: spec.username.clone(),
            password,
            timeout_ms: positive(spec.timeout, "rateLimit.store.timeout")?.unwrap_or(250),
            on_failure: match spec.on_failure {
                None | Some(api::OnFailure::Local) => ir::OnFailure::Local,
                Some(api::OnFailure::Allow) => ir::OnFailure::Allow,
                Some(api::OnFailure::Deny) => ir::OnFailure::Deny,
            },
        })
    }
}

/// A header that a policy may fill with what a client said.
fn own_header(name: &Name) -> Result<Name, String> {
    let settable = settable_header(name)?;
    if matches!(&*settable, "host" | "authorization") {
        return Err(format!("the header {name} cannot be set here"));
    }
    Ok(settable)
}

/// The names and hashes of an htpasswd file.
fn users(file: &[u8]) -> Result<Vec<(Name, Private)>, String> {
    let file = String::from_utf8_lossy(file);
    let mut users = Vec::new();
    for (index, line) in file.trim_start_matches('\u{feff}').lines().map(str::trim).enumerate() {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        match line.split(':').collect::<Vec<_>>()[..] {
            [name, hash, ..] if http::HeaderValue::from_str(name).is_ok() && is_hash(hash) => {
                users.push((name.into(), Private::new(hash.as_bytes())));
            }
            _ => {
                return Err(format!(
                    "line {} of the Secret is not a name with a bcrypt (cost {MAX_BCRYPT_COST} at most), apr1 or SHA-2 hash",
                    index + 1
                ));
            }
        }
    }
    if users.is_empty() {
        return Err("the Secret has no users".into());
    }
    Ok(users)
}

fn is_hash(hash: &str) -> bool {
    match hash.split('$').collect::<Vec<_>>()[..] {
        _ if !hash.is_ascii() => false,
        ["", "2a" | "2b" | "2y", cost, rest] => {
            cost.parse().is_ok_and(|cost| (4..=MAX_BCRYPT_COST).contains(&cost)) && rest.len() == 53
        }
        ["", "5" | "6", rounds, _, _] => rounds
            .strip_prefix("rounds=")
            .and_then(|rounds| rounds.parse().ok())
            .is_some_and(|rounds: u32| rounds <= MAX_SHA_ROUNDS),
        ["", "apr1" | "5" | "6", _, digest] => digest.len() >= 22,
        _ => false,
    }
}

fn origins(spec: &api::Csrf) -> Result<Vec<Name>, String> {
    let is_origin = |text: &&Name| {
        text.split_once("://").is_some_and(|(scheme, host)| {
            matches!(scheme, "http" | "https") && host.parse::<http::uri::Authority>().is_ok()
        })
    };
    match spec.allowed_origins.iter().find(|text| !is_origin(text)) {
        Some(text) => Err(format!(
            "{} is not an origin, such as https://shop.example",
            Quoted(text)
        )),
        None => Ok(spec.allowed_origins.clone()),
    }
}

fn direct_response(spec: &api::DirectResponse) -> Result<ir::DirectResponse, &'static str> {
    let content_type = spec
        .content_type
        .clone()
        .unwrap_or_else(|| "text/plain; charset=utf-8".into());
    http::HeaderValue::from_str(&content_type).map_err(|_| "contentType is not valid in a header")?;
    if matches!(spec.status, 204 | 304) && !spec.body.is_empty() {
        return Err("this status has no body");
    }
    Ok(ir::DirectResponse {
        status: spec.status,
        body: spec.body.clone(),
        content_type,
    })
}

fn regex_rewrite(spec: &api::RegexRewrite) -> Result<(Name, Name), String> {
    let regex =
        portico_ir::pattern::compile(&spec.pattern).map_err(|cause| format!("invalid regular expression: {cause}"))?;
    absolute(&spec.replacement.replace(['{', '}'], ""))?;
    // An unknown capture would be replaced with nothing, in silence.
    for rest in spec.replacement.replace("$$", "").split('$').skip(1) {
        let name = rest
            .trim_start_matches('{')
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .next()
            .unwrap_or_default();
        if !name.parse().is_ok_and(|number: usize| number < regex.captures_len())
            && !regex.capture_names().any(|known| known == Some(name))
        {
            return Err(format!(
                "the pattern has no capture {}; before a letter, write ${{1}}",
                Quoted(name)
            ));
        }
    }
    Ok((spec.pattern.clone(), spec.replacement.clone()))
}

fn compression(spec: &api::Compression) -> ir::Compression {
    let all = [api::Algorithm::Zstd, api::Algorithm::Brotli, api::Algorithm::Gzip];
    let coding = |algorithm: &api::Algorithm| match algorithm {
        api::Algorithm::Gzip => ir::Coding::Gzip,
        api::Algorithm::Brotli => ir::Coding::Brotli,
        api::Algorithm::Zstd => ir::Coding::Zstd,
    };
    ir::Compression {
        codings: spec.algorithms.as_deref().unwrap_or(&all).iter().map(coding).collect(),
        min_bytes: spec.min_bytes.unwrap_or(256).into(),
    }
}
