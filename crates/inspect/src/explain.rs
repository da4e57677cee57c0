//! Why a request goes where it does.

mod annotations;
mod candidates;
mod inbound;
mod text;

use std::{collections::BTreeMap, net::IpAddr};

use http::{HeaderName, HeaderValue, Method, Uri, header::HOST};
use portico_api::{Kind, Name, NamespacedName, Object, ObjectKey, fleet::Fleet, status::ConditionType};
use portico_http::{Error, RequestHead, Target};
use portico_ir::{self as ir, Port, SpiffeId, Transport, hostname};
use portico_manifest::near_match;
pub use portico_server::inspect::Probe;
use portico_server::inspect::{self as inspect, Branch, Contender, Preview, Rivals};
use serde::Serialize;

pub use self::inbound::Verdict;
use crate::{
    World,
    conceal::{self, Values},
    parents,
    steps::{self, Step},
    world::{Config, as_written, endpoints, object_of},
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
    /// Those of the Ingress that takes the request, and what is odd about the question.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    pub backends: Vec<Backend>,
    /// One for each of `backends`, or else just one. None if no connection can be made.
    pub outcomes: Vec<Outcome>,
    /// It is a call to a Service that no mesh route governs.
    pub passes_through: bool,
    /// One for each Service that may get the request, and whose pods have sidecars.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub verdicts: Vec<Verdict>,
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
    #[serde(skip)]
    concealed_match: String,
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

pub fn parse_header(text: &str) -> Result<(HeaderName, HeaderValue), &'static str> {
    let parsed = text
        .split_once(':')
        .and_then(|(name, value)| name.parse().ok().zip(value.trim().parse().ok()));
    parsed.ok_or("write it like 'name: value'")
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
        is_http: matches!(origin.scheme_str(), Some("http" | "https")),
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

/// Of the Gateways that would take the request, it picks as `portico run` does: by hostname, and then by age. Among a
/// cluster's Gateways that have addresses of their own, one with a route for the request comes before an older one.
/// `from` is the caller's namespace, with or without a service account, for a host such as `web.shop.svc`.
pub fn explain(world: &World, probe: &Probe, only: Option<&str>, from: &str) -> Result<Explanation, String> {
    let is_asked =
        |name: &str| only.is_none_or(|only| name == only || name.split_once('/').is_some_and(|(_, name)| name == only));
    match (only, inbound::service_named(world, &probe.host, from)) {
        (Some(only), _) if !world.configs.keys().any(|name| is_asked(name)) => return Err(no_gateway(world, only)),
        (None, Some(service)) => return in_mesh(world, probe, &service, from),
        _ => {}
    }

    let candidates = candidates::ranked(world, probe, is_asked);
    let Some((chosen, others)) = candidates.split_first() else {
        return Ok(Explanation::default());
    };
    let mut explanation = Explanation::of(world, chosen.config, &chosen.preview);
    explanation.gateway = Some(chosen.name.clone());
    if !from.is_empty() {
        let note = "--from has no effect, because the host is no Service's. This is a call to a Gateway";
        explanation.notes.push(note.into());
    }
    let fleet = world.fleets.get(chosen.name);
    if let Some((namespace, name)) = chosen.name.split_once('/') {
        let own = Fleet::Own(NamespacedName::new(namespace, name));
        let account = fleet.unwrap_or(&own).objects();
        let source = SpiffeId::new(world.settings.trust_domain(), &account.namespace, &account.name);
        explanation.add_verdicts(world, probe, &chosen.preview, Some(&source));
    }
    for other in others {
        let has_same_address = fleet.is_some() && world.fleets.get(other.name) == fleet;
        if other.preview.listener.is_some() && !has_same_address {
            explanation.other_gateways.push(other.name.clone());
        }
    }
    if let Some((route, rule)) = &chosen.preview.rule {
        explanation.name_annotations(world, &object_of(route), *rule);
        explanation.add_causes(world, &object_of(route));
    }
    if explanation.route.is_none() {
        explanation.unattached = unattached_routes(world, &probe.host);
    }
    Ok(explanation)
}

fn no_gateway(world: &World, asked: &str) -> String {
    let mut names = Vec::new();
    for name in world.configs.keys() {
        names.push(&**name);
        names.extend(name.split_once('/').map(|(_, short)| short));
    }
    match near_match(asked, names) {
        Some(near) => format!("there is no Gateway {asked}. Did you mean {near}?"),
        None => format!("there is no Gateway {asked}"),
    }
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
            found.push(format!("{} is not attached: {cause}", as_written(key)));
        }
        if found.len() == MOST {
            break;
        }
    }
    found
}

fn in_mesh(world: &World, probe: &Probe, service: &NamespacedName, from: &str) -> Result<Explanation, String> {
    let source = inbound::identity(world, from)?;
    let config = world.sidecar(from.split('/').next().unwrap_or_default());
    let mut routed = probe.clone();
    // A sidecar goes by the address that was called, whatever the header says.
    let host = format!("{}.{}.svc", service.name, service.namespace);
    routed.head.fields.set(&HOST, host.parse().map_err(|_| "not a host")?);
    let preview = config.inspector().preview(&routed, Rivals::Find);
    let mut explanation = Explanation::of(world, &config, &preview);
    explanation.gateway = preview.listener.as_ref().map(|key| key.gateway.clone());
    explanation
        .notes
        .extend(inbound::doubts(world, service, probe.port.number, from));
    if explanation.passes_through {
        explanation
            .verdicts
            .extend(inbound::verdict(world, service, probe, source.as_ref()));
    } else {
        explanation.add_verdicts(world, probe, &preview, source.as_ref());
    }
    Ok(explanation)
}

/// The FilterPolicies of a request, the least specific first.
pub(crate) fn policies<'a>(
    config: &'a Config,
    preview: &'a Preview,
    chosen: Option<&'a ir::WeightedBackend>,
) -> Vec<(&'a Name, Option<&'a ir::policy::Policy>)> {
    let Some(key) = &preview.listener else {
        return Vec::new();
    };
    let rule = preview.rule.as_ref().and_then(|rule| config.rule(rule));
    let is_challenge = rule.is_some_and(|(route, _)| route.standing == ir::Standing::Challenge);
    let mut names = Vec::new();
    if let Some(listener) = config.listener(key)
        && !is_challenge
    {
        names.extend(&listener.settings.policies);
    }
    if let Some((_, rule)) = rule {
        names.extend(&rule.action.policies);
    }
    if let Some(chosen) = chosen {
        names.extend(&chosen.policies);
    }
    let mut all: Vec<(&Name, _)> = Vec::new();
    for name in names {
        all.retain(|(earlier, _)| *earlier != name);
        all.push((name, config.policy(key, name)));
    }
    all
}

impl Explanation {
    /// Takes out every value that may be a credential.
    pub fn conceal(&mut self) {
        for one in self.route.iter_mut().chain(&mut self.rivals) {
            one.matched.clone_from(&one.concealed_match);
        }
        let mut steps: Vec<&mut Step> = self.steps.iter_mut().collect();
        steps.extend(self.verdicts.iter_mut().flat_map(|verdict| &mut verdict.steps));
        for outcome in &mut self.outcomes {
            steps.extend(&mut outcome.filters);
            let mut headers: Vec<_> = outcome.headers.iter_mut().collect();
            if let Some(request) = &mut outcome.request {
                request.path = conceal::without_query_values(&request.path);
                headers.extend(&mut request.headers);
            }
            for (name, value) in headers {
                *value = conceal::header_value(name, value);
            }
        }
        for step in steps {
            step.detail.clone_from(&step.concealed_detail);
        }
    }

    /// For the reasons that only say that something is invalid.
    fn add_causes(&mut self, world: &World, route: &ObjectKey) {
        let has_reason = |error: Error| self.outcomes.iter().any(|own| own.reason == Some(error.reason()));
        if has_reason(Error::InvalidRule)
            && !route.name.is_lowered()
            && let Some(status) = world.status(route)
        {
            for (_, condition) in status.conditions() {
                let is_new = !self.notes.iter().any(|note| *note == *condition.message);
                if condition.kind == ConditionType::ResolvedRefs && !condition.status && is_new {
                    self.notes.push(condition.message.to_string());
                }
            }
        }
        if has_reason(Error::InvalidPolicy) && !world.unread_secrets().is_empty() {
            let note = "Some Secrets could not be read, so a policy that needs one looks invalid here, even if it works. \
                        The policy's status says what the controller found";
            self.notes.push(note.into());
        }
    }

    /// Each backend's sidecar judges the request as the route has left it.
    fn add_verdicts(&mut self, world: &World, probe: &Probe, preview: &Preview, source: Option<&SpiffeId>) {
        for (backend, branch) in self.backends.iter().zip(&preview.branches) {
            let (inspect::Outcome::Forwarded(head), Some(port)) = (&branch.outcome, backend.port) else {
                continue;
            };
            let onward = Probe {
                port: Port {
                    number: port,
                    ..probe.port
                },
                is_secure: false,
                is_http: head.is_some(),
                head: head.as_deref().cloned().unwrap_or_default(),
                ..probe.clone()
            };
            let service = NamespacedName::new(backend.namespace.clone(), backend.name.clone());
            self.verdicts.extend(inbound::verdict(world, &service, &onward, source));
        }
    }

    pub(crate) fn of(world: &World, config: &Config, preview: &Preview) -> Self {
        let mut explanation = Self::default();
        if config.is_mesh && preview.listener.is_none() {
            explanation.passes_through = true;
            return explanation;
        }
        let no_action = ir::Action::default();
        let rule = preview.rule.as_ref().and_then(|rule| config.rule(rule));
        let action = rule.map_or(&no_action, |(_, rule)| &rule.action);
        explanation.listener = preview.listener.as_ref().map(|key| key.name.clone());
        explanation.steps = steps::of_rule(&preview.steps, action);
        for contender in &preview.contenders {
            match contender.loss {
                Some(_) => explanation.rivals.push(Match::of(contender)),
                None => explanation.route = Some(Match::of(contender)),
            }
        }

        for (index, branch) in preview.branches.iter().enumerate() {
            let mut outcome = Outcome::of(branch);
            if let Some(request) = &mut outcome.request
                && config.is_mesh
            {
                // The preview ran as a Gateway, and a sidecar adds none of these.
                for name in ["x-forwarded-for", "x-forwarded-host", "x-forwarded-proto"] {
                    request.headers.remove(name);
                }
            }
            if let Some(near) = &preview.listener
                && let Some(name) = action.backends.get(index).and_then(|chosen| chosen.backend.as_ref())
                && let Some(backend) = config.backend(near, name)
            {
                outcome.endpoints = endpoints(backend);
            }
            explanation.outcomes.push(outcome);
        }
        if let Some((route, index)) = &preview.rule
            && explanation.outcomes.len() == action.backends.len()
        {
            explanation.backends = written_backends(world, &object_of(route), *index);
            // A session or a failover can still lead to a backend that has no share.
            if action.session.is_none() && !action.has_failover {
                explanation.backends.retain(|backend| backend.weight > 0);
            }
        }
        explanation
    }
}

/// A rule's backendRefs, as its author wrote them.
pub(crate) fn written_backends(world: &World, route: &ObjectKey, index: u16) -> Vec<Backend> {
    let Some(rule) = world.rules(route).get(usize::from(index)) else {
        return Vec::new();
    };
    let mut backends = Vec::new();
    for reference in &rule.backend_refs {
        let target = reference.backend.target(&route.name.namespace);
        let port = match world.object(&target.of_kind(Kind::XBackend)) {
            Some(Object::XBackend(own)) if reference.backend.is(Kind::XBackend) => Some(own.spec.port.number),
            _ => reference.backend.port,
        };
        backends.push(Backend {
            name: target.name,
            namespace: target.namespace,
            port,
            weight: reference.weight.unwrap_or(1),
        });
    }
    backends
}

impl Match {
    fn of(contender: &Contender) -> Self {
        let route = as_written(&object_of(&contender.route));
        Self {
            kind: route.kind.name(),
            namespace: route.name.namespace,
            name: route.name.name,
            rule: contender.rule.index,
            rule_name: contender.rule.name.clone(),
            hostname: contender.hostname.clone(),
            matched: steps::describe_match(&contender.matched, Values::Shown),
            concealed_match: steps::describe_match(&contender.matched, Values::Concealed),
            lost_because: contender.loss.clone(),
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
            inspect::Outcome::Failed(error, status) => {
                outcome.status = Some(status.as_u16());
                outcome.reason = Some(error.reason());
            }
            inspect::Outcome::Reset(error) => outcome.reason = Some(error.reason()),
        }
        outcome
    }
}
