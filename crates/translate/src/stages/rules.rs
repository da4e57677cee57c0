//! Compiles the rules of a route.
//!
//! A rule whose matches are invalid is dropped. One whose action is invalid keeps its matches and answers 500.

mod filters;
mod matches;

use std::sync::Arc;

use portico_api::{
    Kind, Name, NamespacedName, ObjectKey, Resource, duration,
    reference::Reference,
    route::{CookieLifetime, Retry, RouteSpec, Rule, SessionPersistence, SessionType},
    status::{Problem, Reason},
};
use portico_ir::{self as ir, BackendProtocol};

pub(super) use self::filters::{absolute, settable_header};
use super::{
    destination::{self, Target},
    mesh, policies,
};
use crate::engine::Cx;

const DEFAULT_RETRY_ATTEMPTS: u64 = 2;
const MAX_RETRY_ATTEMPTS: u64 = 10;
const DEFAULT_RETRY_BACKOFF_MS: u64 = 25;

pub(super) struct Compiled {
    pub rules: Arc<[ir::Rule]>,
    pub backends: Vec<Target>,
    pub policies: Vec<NamespacedName>,
    pub has_valid_rule: bool,
    pub invalid: Option<Problem>,
    pub unresolved: Option<Problem>,
}

/// Why an action cannot run.
enum Failure {
    Invalid(Problem),
    /// Already noted among the unresolved references.
    Unresolved,
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Failure::Invalid(problem)
    }
}

fn unsupported(message: impl Into<String>) -> Problem {
    Reason::UnsupportedValue.because(message)
}

struct Compiler<'a> {
    cx: &'a Cx<'a>,
    key: &'a ObjectKey,
    uid: &'a Name,
    in_mesh: bool,
    backends: Vec<Target>,
    policies: Vec<NamespacedName>,
    unresolved: Vec<Problem>,
}

pub(super) fn compile(cx: &Cx, key: &ObjectKey, route: &Resource<RouteSpec>, in_mesh: bool) -> Compiled {
    let mut compiler = Compiler {
        cx,
        key,
        uid: &route.meta.uid,
        in_mesh,
        backends: Vec::new(),
        policies: Vec::new(),
        unresolved: Vec::new(),
    };
    let (mut rules, mut invalid) = (Vec::new(), Vec::new());
    if let Some(cause) = &route.undecodable {
        invalid.push(unsupported(cause));
        rules.push(ir::Rule {
            index: 0,
            name: None,
            matches: vec![ir::Match::default()],
            action: ir::Action::default(),
        });
    }
    let mut pattern_budget = matches::PatternBudget::default();
    for (at, rule) in route.spec.rules.iter().enumerate() {
        let field = format!("spec.rules[{at}]");
        let (index, name, action) = (at as u16, rule.name.clone(), compiler.action(rule, &field));
        match (matches::compile(key.kind, rule, &field, &mut pattern_budget), action) {
            (Err(problem), _) => invalid.push(problem),
            (Ok(matches), Ok(action)) => rules.push(ir::Rule {
                index,
                name,
                matches,
                action,
            }),
            (Ok(matches), Err(failure)) => {
                rules.push(ir::Rule {
                    index,
                    name,
                    matches,
                    action: ir::Action::default(),
                });
                if let Failure::Invalid(problem) = failure {
                    invalid.push(problem);
                }
            }
        }
    }
    Compiled {
        rules: rules.into(),
        backends: compiler.backends,
        policies: compiler.policies,
        has_valid_rule: invalid.is_empty() || invalid.len() < route.spec.rules.len(),
        invalid: Problem::join(invalid),
        unresolved: Problem::join(compiler.unresolved),
    }
}

impl Compiler<'_> {
    fn protocol(&self) -> BackendProtocol {
        match self.key.kind {
            Kind::GrpcRoute => BackendProtocol::Http2,
            Kind::TlsRoute => BackendProtocol::Stream,
            Kind::TcpRoute => BackendProtocol::Tcp,
            Kind::UdpRoute => BackendProtocol::Udp,
            _ if self.in_mesh => BackendProtocol::SameHttp,
            _ => BackendProtocol::Http1,
        }
    }

    fn backend(&mut self, reference: &Reference, protocol: BackendProtocol, field: &str) -> Option<Name> {
        let resolved = destination::resolve(self.cx, self.key, reference, protocol, self.in_mesh);
        let target = resolved
            .map_err(|problem| self.unresolved.push(problem.at(field)))
            .ok()?;
        let name = target.name();
        self.backends.push(target);
        Some(name)
    }

    fn policy(&mut self, policy: NamespacedName) -> Name {
        if self.in_mesh
            && let Some(problem) = policies::refusal_in_mesh(self.cx, &policy.of_kind(Kind::FilterPolicy))
        {
            self.unresolved.push(
                Reason::RefNotPermitted
                    .because(problem.message)
                    .at(format_args!("FilterPolicy {policy}")),
            );
        }
        let name = policy.to_string().into();
        self.policies.push(policy);
        name
    }

    fn action(&mut self, rule: &Rule, field: &str) -> Result<ir::Action, Failure> {
        let filters = self.filters(&rule.filters, field);
        let sections = [None].into_iter().chain(rule.name.as_ref().map(Some));
        let attached =
            sections.filter_map(|section| policies::oldest(self.cx, Kind::FilterPolicy, self.key, section, None));
        let attached: Vec<_> = attached.map(|policy| self.policy(policy.name)).collect();
        let mut backends = Vec::with_capacity(rule.backend_refs.len());
        for (at, reference) in rule.backend_refs.iter().enumerate() {
            let field = format!("{field}.backendRefs[{at}]");
            let backend = self.backend(&reference.backend, self.protocol(), &field);
            let (backend, (filters, policies)) = match self.filters(&reference.filters, &field) {
                Ok(filters) => (backend, filters),
                Err(Failure::Unresolved) => (None, Default::default()),
                Err(invalid) => return Err(invalid),
            };
            backends.push(ir::WeightedBackend {
                weight: reference.weight.unwrap_or(1),
                backend,
                filters,
                policies,
            });
        }
        // A backend that takes no new sessions still keeps its old ones.
        backends.retain(|backend| backend.weight > 0 || rule.session_persistence.is_some());
        let (filters, referenced) = filters?;
        Ok(ir::Action {
            filters,
            backends,
            policies: [attached, referenced].concat(),
            request_timeout_ms: millis(&rule.timeouts.request, field, "timeouts.request")?,
            backend_timeout_ms: millis(&rule.timeouts.backend_request, field, "timeouts.backendRequest")?
                .filter(|ms| *ms > 0),
            retry: rule.retry.as_deref().map(|spec| retry(spec, field)).transpose()?,
            session: rule
                .session_persistence
                .as_deref()
                .map(|spec| self.session(spec, rule, field))
                .transpose()?,
        })
    }

    fn session(&self, spec: &SessionPersistence, rule: &Rule, field: &str) -> Result<Box<ir::Session>, Problem> {
        let invalid = |message| unsupported(format!("{field}.sessionPersistence: {message}"));
        let carrier = match (&spec.kind, &spec.cookie_config.lifetime_type) {
            (SessionType::Header, _) => ir::SessionCarrier::Header,
            (SessionType::Cookie, CookieLifetime::Session) => ir::SessionCarrier::SessionCookie,
            (SessionType::Cookie, CookieLifetime::Permanent) => ir::SessionCarrier::PermanentCookie,
            _ => return Err(invalid("unknown type")),
        };
        // A named rule keeps its sessions when the rules are reordered.
        let identity = format!("{} {}", self.key, rule.name.as_deref().unwrap_or(field));
        let lifetime_ms = millis(&spec.absolute_timeout, field, "sessionPersistence.absoluteTimeout")?;
        let mut session = session(carrier, spec.session_name.as_ref(), lifetime_ms, (&identity, self.uid));
        session.iter_mut().filter(|_| self.in_mesh).for_each(mesh::rekey);
        session
            .map(Box::new)
            .ok_or_else(|| invalid("sessionName cannot be the name of a cookie or header"))
    }
}

/// `identity` gives the default name, and with the owner's uid the key. `None` for a name that cannot be used.
pub(super) fn session(
    carrier: ir::SessionCarrier,
    name: Option<&Name>,
    lifetime_ms: Option<u64>,
    (identity, uid): (&str, &str),
) -> Option<ir::Session> {
    let generated = || format!("portico-{:08x}", ir::digest(identity.as_bytes()) as u32).into();
    let name = name.filter(|name| !name.is_empty()).cloned().unwrap_or_else(generated);
    settable_header(&name).ok()?;
    let key = ir::Private::new(&ir::digest(format!("{uid} {identity}").as_bytes()).to_be_bytes());
    Some(ir::Session {
        carrier,
        name,
        lifetime_ms: lifetime_ms.filter(|ms| *ms > 0),
        key,
    })
}

fn millis(text: &Option<Name>, field: &str, name: &str) -> Result<Option<u64>, Problem> {
    let parse =
        |text: &Name| duration::parse(text).ok_or_else(|| unsupported(format!("{field}.{name}: not a duration")));
    Ok(text
        .as_ref()
        .map(parse)
        .transpose()?
        .map(|duration| duration.as_millis() as u64))
}

fn retry(spec: &Retry, field: &str) -> Result<Box<ir::Retry>, Problem> {
    Ok(Box::new(ir::Retry {
        codes: spec.codes.clone(),
        attempts: spec.attempts.unwrap_or(DEFAULT_RETRY_ATTEMPTS).min(MAX_RETRY_ATTEMPTS) as u32,
        backoff_ms: millis(&spec.backoff, field, "retry.backoff")?.unwrap_or(DEFAULT_RETRY_BACKOFF_MS),
    }))
}
