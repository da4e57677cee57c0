//! FilterPolicy. No message here quotes a Secret.

use portico_api::{
    Kind, Name, NamespacedName, Object, ObjectKey,
    policy::{
        SecretRef,
        filter::{self as api, FilterPolicySpec},
    },
};
use portico_ir::{BackendProtocol, Private, policy as ir};

use super::{Compiled, at, networks, positive};
use crate::{
    engine::Cx,
    stages::{
        Link,
        destination::{Target, resolve_url},
        rules::{absolute, settable_header},
    },
};

const HTTP: [(&str, u16); 2] = [("http", 80), ("https", 443)];
const REDIS: [(&str, u16); 2] = [("redis", 6379), ("rediss", 6379)];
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
    let (allow, deny) = spec
        .ip_access
        .as_ref()
        .map_or((&[][..], &[][..]), |access| (&access.allow, &access.deny));
    let providers = spec.jwt.iter().flat_map(|jwt| &jwt.providers);
    let body_limit = spec.body_limit.as_ref().map(|limit| {
        limit
            .max_bytes
            .quantity()
            .map(|bytes| bytes as u64)
            .ok_or("not a quantity")
    });
    let policy = ir::Policy {
        allow: networks(allow, "ipAccess.allow")?,
        deny: networks(deny, "ipAccess.deny")?,
        csrf: at("csrf.allowedOrigins", spec.csrf.as_ref().map(origins).transpose())?,
        basic_auth: at(
            "basicAuth",
            spec.basic_auth
                .as_ref()
                .map(|auth| compiler.basic_auth(auth))
                .transpose(),
        )?,
        jwt: providers
            .map(|provider| {
                at(
                    &format!("jwt.providers[{}]", provider.name),
                    compiler.provider(provider),
                )
            })
            .collect::<Result<_, _>>()?,
        opa: spec.opa.as_ref().map(|opa| compiler.opa(opa)).transpose()?,
        rate_limit: spec
            .rate_limit
            .as_ref()
            .map(|limit| compiler.rate_limit(limit))
            .transpose()?,
        body_limit: at("bodyLimit.maxBytes", body_limit.transpose())?,
        direct_response: at(
            "directResponse",
            spec.direct_response.as_ref().map(direct_response).transpose(),
        )?,
        regex_rewrite: at(
            "regexRewrite",
            spec.regex_rewrite.as_ref().map(regex_rewrite).transpose(),
        )?,
        compression: spec.compression.as_ref().map(compression),
    };
    if spec.jwt.is_some() && policy.jwt.is_empty() {
        return at("jwt.providers", Err("there are none"));
    }
    if policy.needs_http()
        && spec
            .target_refs
            .iter()
            .any(|target| matches!(&*target.kind, "TCPRoute" | "TLSRoute" | "UDPRoute"))
    {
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
            return Err(format!("{key} does not exist"));
        };
        match &reference.key {
            Some(entry) => secret.get(entry).ok_or_else(|| format!("{key} has no entry {entry}")),
            None => secret
                .only_entry()
                .ok_or_else(|| format!("{key} does not have exactly one entry, so give its key")),
        }
    }

    fn url(&mut self, url: &str, schemes: [(&str, u16); 2], protocol: BackendProtocol) -> Result<ir::Url, String> {
        let (target, url) = resolve_url(self.cx, self.key, url, schemes, protocol)?;
        self.servers.push(target);
        Ok(url)
    }

    fn basic_auth(&self, spec: &api::BasicAuth) -> Result<ir::BasicAuth, String> {
        let file = String::from_utf8_lossy(self.secret(&spec.secret_ref)?);
        let lines = (1..)
            .zip(file.trim_start_matches('\u{feff}').lines().map(str::trim))
            .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let user = |(number, line): (usize, &str)| match line.split(':').collect::<Vec<_>>()[..] {
            [name, hash, ..] if http::HeaderValue::from_str(name).is_ok() && is_hash(hash) => {
                Ok((name.into(), Private::new(hash.as_bytes())))
            }
            _ => Err(format!(
                "line {number} of the Secret is not a name with a bcrypt (cost {MAX_BCRYPT_COST} at most), apr1 or SHA-2 hash"
            )),
        };
        let users: Vec<_> = lines.map(user).collect::<Result<_, _>>()?;
        let realm = spec.realm.clone().unwrap_or_else(|| "restricted".into());
        if users.is_empty() || realm.contains(|c: char| c.is_control() || matches!(c, '"' | '\\')) {
            return Err("the Secret has no users, or the realm has a quote, backslash or control character".into());
        }
        Ok(ir::BasicAuth {
            users,
            realm,
            user_header: spec.user_header.as_ref().map(own_header).transpose()?,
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
            (None, None, Some(url)) => ir::Keys::Remote(self.url(url, HTTP, BackendProtocol::Http1)?),
            _ => return Err("jwks: give exactly one of secretRef, inline and url".into()),
        };
        let claims = spec
            .claims_to_headers
            .iter()
            .map(|pair| Ok((pair.claim.clone(), own_header(&pair.header)?)));
        Ok(ir::JwtProvider {
            issuer: spec.issuer.clone(),
            audiences: spec.audiences.clone(),
            keys,
            claims: claims.collect::<Result<_, String>>()?,
        })
    }

    fn opa(&mut self, spec: &api::Opa) -> Result<ir::Opa, String> {
        let url = at("opa.url", self.url(&spec.url, HTTP, BackendProtocol::Http1))?;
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
        let (interval_ns, burst) = (
            period_ns.div_ceil(spec.requests.max(1).into()),
            spec.burst.unwrap_or(spec.requests),
        );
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
        let url = at(
            "rateLimit.store.url",
            self.url(&spec.url, REDIS, BackendProtocol::Stream),
        )?;
        let database = Some(&url.path[1..])
            .filter(|number| !number.is_empty())
            .map_or(Ok(0), str::parse);
        let password = spec
            .password_secret_ref
            .as_ref()
            .map(|secret| self.secret(secret))
            .transpose();
        Ok(ir::Store {
            backend: url.backend,
            database: at(
                "rateLimit.store.url",
                database.map_err(|_| "its path is not the number of a database"),
            )?,
            username: spec.username.clone(),
            password: at("rateLimit.store.passwordSecretRef", password)?
                .map(|password| Private::new(password.trim_ascii_end())),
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
    Some(settable_header(name)?)
        .filter(|name| !matches!(&**name, "host" | "authorization"))
        .ok_or_else(|| format!("the header {name} cannot be set here"))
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
        Some(text) => Err(format!("{text:?} is not an origin, such as https://shop.example")),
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
                "the pattern has no capture {name:?}; before a letter, write ${{1}}"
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
