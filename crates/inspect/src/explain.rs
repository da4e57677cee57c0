//! Why a request goes where it does.

mod text;

use std::{cmp::Reverse, collections::BTreeMap, net::IpAddr};

use http::{HeaderName, HeaderValue, Method, Uri, header::HOST};
use portico_api::{Kind, Name, NamespacedName, Object, status::ConditionType};
use portico_http::{RequestHead, Target};
use portico_ir::{self as ir, Port, Transport, hostname};
pub use portico_server::inspect::Probe;
use portico_server::inspect::{self as inspect, Branch, Contender, Preview, Rivals};
use serde::Serialize;

use crate::{
    World, parents,
    steps::{self, Step},
    world::{Config, endpoints, object_of},
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub gateway: Option<Name>,
    /// They have a listener for the request too.
    pub other_gateways: Vec<Name>,
    pub listener: Option<Name>,
    pub route: Option<Match>,
    pub rivals: Vec<Match>,
    /// If no route matches: the routes for the host that no listener took, each with the cause.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unattached: Vec<String>,
    pub steps: Vec<Step>,
    pub backends: Vec<Backend>,
    /// One for each of `backends`, or else just one. None if no connection can be made.
    pub outcomes: Vec<Outcome>,
    /// It is a call to a Service that no mesh route governs.
    pub passes_through: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Match {
    pub kind: &'static str,
    pub namespace: Name,
    pub name: Name,
    pub rule: u16,
    pub rule_name: Option<Name>,
    pub hostname: Name,
    #[serde(rename = "match")]
    pub matched: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost_because: Option<String>,
}

#[derive(Serialize)]
pub struct Backend {
    pub name: Name,
    pub namespace: Name,
    pub port: Option<u16>,
    pub weight: u32,
}

/// A backend gets `request`, unless the proxy answers with `status`.
#[derive(Default, Serialize)]
pub struct Outcome {
    /// The backend's own, which come after the rule's.
    pub filters: Vec<Step>,
    pub endpoints: Vec<String>,
    pub request: Option<Request>,
    pub status: Option<u16>,
    /// Why the proxy fails the request.
    pub reason: Option<&'static str>,
    /// Those of the proxy's own answer.
    pub headers: BTreeMap<String, String>,
}

#[derive(Serialize)]
pub struct Request {
    pub method: String,
    /// With the query.
    pub path: String,
    pub headers: BTreeMap<String, String>,
}

pub fn probe(
    url: &str,
    method: Method,
    headers: impl IntoIterator<Item = (HeaderName, HeaderValue)>,
    client: IpAddr,
) -> Result<Probe, String> {
    // The proxy takes targets that are no valid URI, so only what comes before the target is parsed as one.
    let (origin, target) = split_url(url);
    let origin: Uri = origin.parse().map_err(|error| format!("not a URL: {error}"))?;
    let (transport, is_secure, usual_port) = match origin.scheme_str() {
        Some("http") => (Transport::Tcp, false, Some(80)),
        Some("https" | "tls") => (Transport::Tcp, true, Some(443)),
        Some("tcp") => (Transport::Tcp, false, None),
        Some("udp") => (Transport::Udp, false, None),
        _ => return Err("the URL must begin with http://, https://, tls://, tcp:// or udp://".into()),
    };
    let authority = origin.authority().map_or("", |authority| authority.as_str());
    let host = origin.host().unwrap_or_default();
    let number = if authority.ends_with(host) {
        usual_port
    } else {
        origin.port_u16()
    };
    let number = number.ok_or("the URL needs a port from 1 to 65535")?;
    let target = if target.starts_with('/') {
        target.to_owned()
    } else {
        format!("/{target}")
    };
    let target = Target::new(target).map_err(|_| "not a URL: it has a space or a control character")?;
    let mut head = RequestHead::new(method, target);
    for (name, value) in headers {
        head.fields.append(&name, value);
    }
    if !head.fields.contains(&HOST) {
        let without_credentials = authority.rsplit('@').next().unwrap_or_default();
        head.fields
            .append(&HOST, without_credentials.parse().map_err(|_| "not a host")?);
    }
    Ok(Probe {
        port: Port { number, transport },
        is_secure,
        host: host.trim_end_matches('.').to_ascii_lowercase(),
        client,
        head,
    })
}

/// The scheme and the authority, and the rest.
fn split_url(url: &str) -> (&str, &str) {
    let authority_start = url.find("://").map_or(0, |at| at + "://".len());
    match url[authority_start..].find(['/', '?', '#']) {
        Some(length) => url.split_at(authority_start + length),
        None => (url, ""),
    }
}

/// Of the Gateways that would take the request, it picks as `portico run` does: by hostname, and then by age.
/// `from` is the caller's namespace, for a host such as `web.shop.svc`.
pub fn explain(world: &World, probe: &Probe, only: Option<&str>, from: &str) -> Result<Explanation, String> {
    let is_asked =
        |name: &str| only.is_none_or(|only| name == only || name.split_once('/').is_some_and(|(_, name)| name == only));
    if let Some(only) = only.filter(|_| !world.configs.keys().any(|name| is_asked(name))) {
        return Err(format!("there is no Gateway {only}"));
    }
    if let ([name, namespace, "svc", ..], None) = (&probe.host.split('.').collect::<Vec<_>>()[..], only) {
        return in_mesh(world, probe, format!("{name}.{namespace}.svc"), from);
    }
    let mut candidates = Vec::new();
    for (name, config) in world.configs.iter().filter(|(name, _)| is_asked(name)) {
        if config
            .listeners()
            .any(|(_, listener)| listener.protocol.port(listener.port) == probe.port)
        {
            let preview = config.inspector()?.preview(probe, Rivals::Find);
            let listener = preview.listener.as_ref().and_then(|key| config.listener(key));
            let specificity = listener.map(|listener| hostname::index_key(&listener.hostname).len());
            let created = world.gateway(name).map(|gateway| &gateway.meta.creation_timestamp);
            candidates.push(((Reverse(specificity), created, name), config, preview));
        }
    }
    candidates.sort_by_key(|(rank, ..)| *rank);
    let others = candidates
        .iter()
        .skip(1)
        .filter(|(.., preview)| preview.listener.is_some());
    let other_gateways = others.map(|((.., name), ..)| (*name).clone()).collect();
    let Some(((.., name), config, preview)) = candidates.first() else {
        return Ok(Explanation::default());
    };
    let mut explanation = Explanation::of(world, config, preview);
    explanation.gateway = Some((*name).clone());
    explanation.other_gateways = other_gateways;
    if explanation.route.is_none() {
        explanation.unattached = unattached_routes(world, &probe.host);
    }
    Ok(explanation)
}

fn unattached_routes(world: &World, host: &str) -> Vec<String> {
    const MOST: usize = 5;
    let mut found = Vec::new();
    for (key, route) in world.routes() {
        let is_for_host = route.hostnames.is_empty() || route.hostnames.iter().any(|own| hostname::covers(own, host));
        if !is_for_host {
            continue;
        }
        let cause = match world.status(key) {
            None => Some(parents::why_unclaimed(world, key)),
            Some(status) => {
                let mut conditions = status.conditions().into_iter();
                let refusal = conditions.find(|(_, found)| found.kind == ConditionType::Accepted && !found.status);
                refusal.map(|(place, condition)| format!("{place}: {}", condition.message))
            }
        };
        if let Some(cause) = cause {
            found.push(format!("{key} is not attached: {cause}"));
        }
        if found.len() == MOST {
            break;
        }
    }
    found
}

fn in_mesh(world: &World, probe: &Probe, service: String, from: &str) -> Result<Explanation, String> {
    let (config, mut probe) = (world.sidecar(from), probe.clone());
    // A sidecar goes by the address that was called, whatever the header says.
    probe.head.fields.set(&HOST, service.parse().map_err(|_| "not a host")?);
    let preview = config.inspector()?.preview(&probe, Rivals::Find);
    Ok(Explanation {
        gateway: preview.listener.as_ref().map(|key| key.gateway.clone()),
        ..Explanation::of(world, &config, &preview)
    })
}

/// The FilterPolicies of a request, the least specific first.
pub(crate) fn policies<'a>(
    config: &'a Config,
    preview: &'a Preview,
    chosen: Option<&'a ir::WeightedBackend>,
) -> Vec<(&'a Name, Option<&'a ir::policy::Policy>)> {
    let (Some(key), rule) = (
        &preview.listener,
        preview.rule.as_ref().and_then(|rule| config.rule(rule)),
    ) else {
        return Vec::new();
    };
    let is_challenge = rule.is_some_and(|(route, _)| route.standing == ir::Standing::Challenge);
    let of_listener = config
        .listener(key)
        .filter(|_| !is_challenge)
        .map(|listener| &listener.settings.policies);
    let levels = [
        of_listener,
        rule.map(|(_, rule)| &rule.action.policies),
        chosen.map(|chosen| &chosen.policies),
    ];
    let mut all: Vec<(&Name, _)> = Vec::new();
    for name in levels.into_iter().flatten().flatten() {
        all.retain(|(earlier, _)| *earlier != name);
        all.push((name, config.policy(key, name)));
    }
    all
}

impl Explanation {
    pub(crate) fn of(world: &World, config: &Config, preview: &Preview) -> Self {
        if config.is_mesh && preview.listener.is_none() {
            return Self {
                passes_through: true,
                ..Self::default()
            };
        }
        let no_action = ir::Action::default();
        let action = preview
            .rule
            .as_ref()
            .and_then(|rule| config.rule(rule))
            .map_or(&no_action, |(_, rule)| &rule.action);
        let written = preview.rule.iter().flat_map(|(route, index)| {
            let route = object_of(route);
            let references = world
                .rules(&route)
                .get(usize::from(*index))
                .into_iter()
                .flat_map(|rule| &rule.backend_refs);
            references.map(move |one| {
                let target = one.backend.target(&route.name.namespace);
                let port = match world.object(&target.of_kind(Kind::XBackend)) {
                    Some(Object::XBackend(own)) if one.backend.is(Kind::XBackend) => Some(own.spec.port.number),
                    _ => one.backend.port,
                };
                let NamespacedName { namespace, name } = target;
                Backend {
                    name,
                    namespace,
                    port,
                    weight: one.weight.unwrap_or(1),
                }
            })
        });
        let mut outcomes: Vec<_> = preview.branches.iter().map(Outcome::of).collect();
        for request in outcomes
            .iter_mut()
            .flat_map(|outcome| &mut outcome.request)
            .filter(|_| config.is_mesh)
        {
            request
                .headers
                .retain(|name, _| !matches!(&**name, "x-forwarded-for" | "x-forwarded-host" | "x-forwarded-proto"));
        }
        for (outcome, chosen) in outcomes.iter_mut().zip(&action.backends) {
            let backend = preview
                .listener
                .as_ref()
                .zip(chosen.backend.as_ref())
                .and_then(|(near, name)| config.backend(near, name));
            outcome.endpoints = backend.map(endpoints).unwrap_or_default();
        }
        let (winner, rivals): (Vec<_>, Vec<_>) = preview
            .contenders
            .iter()
            .map(Match::of)
            .partition(|one| one.lost_because.is_none());
        let has_share = |backend: &Backend| backend.weight > 0 || action.session.is_some();
        Self {
            listener: preview.listener.as_ref().map(|key| key.name.clone()),
            route: winner.into_iter().next(),
            rivals,
            steps: steps::of_rule(&preview.steps, action),
            backends: written
                .filter(has_share)
                .take(if outcomes.len() == action.backends.len() {
                    usize::MAX
                } else {
                    0
                })
                .collect(),
            outcomes,
            ..Self::default()
        }
    }
}

impl Match {
    fn of(
        Contender {
            route,
            rule,
            matched,
            hostname,
            loss,
        }: &Contender,
    ) -> Self {
        let portico_api::ObjectKey {
            kind,
            name: NamespacedName { namespace, name },
        } = object_of(route);
        Self {
            kind: kind.name(),
            namespace,
            name,
            rule: rule.index,
            rule_name: rule.name.clone(),
            hostname: hostname.clone(),
            matched: steps::describe_match(matched),
            lost_because: loss.clone(),
        }
    }
}

impl Outcome {
    fn of(branch: &Branch) -> Self {
        let mut outcome = Self {
            filters: branch.steps.iter().map(Step::from).collect(),
            ..Self::default()
        };
        match &branch.outcome {
            inspect::Outcome::Forwarded(None) => {}
            inspect::Outcome::Forwarded(Some(head)) => {
                outcome.request = Some(Request {
                    method: head.method.to_string(),
                    path: head.target.to_text().into(),
                    headers: head.fields.to_text_map(),
                });
            }
            inspect::Outcome::Answered { status, fields } => {
                outcome.status = Some(status.as_u16());
                outcome.headers = fields.to_text_map();
            }
            inspect::Outcome::Failed(error) => {
                outcome.status = Some(error.status().as_u16());
                outcome.reason = Some(error.reason());
            }
        }
        outcome
    }
}
