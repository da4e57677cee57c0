//! Compiles the rules of a route.
//!
//! A rule whose matches are invalid is dropped. One whose action is invalid keeps its matches and answers 500.

mod filters;
mod matches;

use std::sync::Arc;

use portico_api::{
    Kind, Name, ObjectKey, Owner, Resource, duration,
    ingress::LAST_RESORT,
    route::{BackendRef, Retry, RouteSpec, Rule},
    status::{Problem, Reason},
};
use portico_ir::{self as ir, BackendProtocol};

use super::{
    destination::{self, Target, Wanted},
    mesh, policies, session,
};
use crate::engine::Cx;

/// The CRDs of v1.7 store a default of their own.
const DEFAULT_RETRY_ATTEMPTS: u64 = 2;
const MAX_RETRY_ATTEMPTS: u64 = 10;
pub(super) const DEFAULT_RETRY_BACKOFF_MS: u64 = 25;

pub(super) struct Compiled {
    pub rules: Arc<[ir::Rule]>,
    /// Those that requests depend on.
    pub backends: Vec<Target>,
    pub mirrors: Vec<Target>,
    pub policies: Vec<ObjectKey>,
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
    route: &'a Resource<RouteSpec>,
    in_mesh: bool,
    backends: Vec<Target>,
    mirrors: Vec<Target>,
    policies: Vec<ObjectKey>,
    unresolved: Vec<Problem>,
}

pub(super) fn compile(cx: &Cx, key: &ObjectKey, route: &Resource<RouteSpec>, in_mesh: bool) -> Compiled {
    let mut compiler = Compiler {
        cx,
        key,
        route,
        in_mesh,
        backends: Vec::new(),
        mirrors: Vec::new(),
        policies: Vec::new(),
        unresolved: Vec::new(),
    };
    let mut rules = Vec::new();
    let mut invalid = Vec::new();
    if let Some(cause) = &route.undecodable {
        invalid.push(unsupported(cause));
        rules.push(ir::Rule {
            index: 0,
            name: None,
            matches: ir::Match::everything(),
            action: ir::Action::default(),
            is_last_resort: false,
        });
    }
    let mut pattern_budget = matches::PatternBudget::default();
    for (index, rule) in route.spec.rules.iter().enumerate() {
        let field = format!("spec.rules[{index}]");
        let action = compiler.action(index, rule, &field);
        let matches = match matches::compile(key.kind, rule, &field, &mut pattern_budget) {
            Ok(matches) => ir::Match::shared(matches),
            Err(problem) => {
                invalid.push(problem);
                continue;
            }
        };
        let action = match action {
            Ok(action) => action,
            Err(Failure::Unresolved) => ir::Action::default(),
            Err(Failure::Invalid(problem)) => {
                invalid.push(problem);
                ir::Action::default()
            }
        };
        rules.push(ir::Rule {
            index: index as u16,
            name: rule.name.clone(),
            matches,
            action,
            is_last_resort: key.name.is_lowered() && rule.name.as_deref() == Some(LAST_RESORT),
        });
    }
    let has_valid_rule = invalid.is_empty() || invalid.len() < route.spec.rules.len();
    invalid.dedup();
    Compiled {
        rules: rules.into(),
        backends: compiler.backends,
        mirrors: compiler.mirrors,
        policies: compiler.policies,
        has_valid_rule,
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

    /// The fields of a lowered route would mean nothing to the author of its Ingress.
    fn note_unresolved(&mut self, problem: Problem, field: &str) {
        let problem = if self.key.name.is_lowered() {
            problem
        } else {
            problem.at(field)
        };
        if !self.unresolved.contains(&problem) {
            self.unresolved.push(problem);
        }
    }

    fn resolve(&mut self, wanted: Wanted<'_>, field: &str) -> Option<Target> {
        match destination::resolve(self.cx, self.key, wanted, self.in_mesh) {
            Ok(target) => {
                if let Some(problem) = destination::fault(self.cx, &target) {
                    self.note_unresolved(problem, field);
                }
                Some(target)
            }
            Err(problem) => {
                self.note_unresolved(problem, field);
                None
            }
        }
    }

    fn backend(&mut self, wanted: Wanted<'_>, field: &str) -> Option<Name> {
        let target = self.resolve(wanted, field)?;
        let name = target.name();
        self.backends.push(target);
        Some(name)
    }

    fn policy(&mut self, policy: ObjectKey) -> Name {
        if self.in_mesh
            && let Some(problem) = policies::refusal_in_mesh(self.cx, &policy)
        {
            self.unresolved
                .push(Reason::RefNotPermitted.because(problem.message).at(&policy));
        }
        let name = policy.name.to_string().into();
        self.policies.push(policy);
        name
    }

    fn action(&mut self, index: usize, rule: &Rule, field: &str) -> Result<ir::Action, Failure> {
        if let Some(unknown) = self.route.unknown_field(Owner::Rule(index)) {
            return Err(unsupported(unknown.to_string()).into());
        }
        // The backends are looked at even after a failure here, so that the status names all that is unresolved.
        let filters = self.filters(rule.filters.iter().enumerate(), field);
        let mut policies = self.attached_policies(None)?;
        if let Some(name) = &rule.name {
            policies.extend(self.attached_policies(Some(name))?);
        }
        let has_failover = self.has_failover(&rule.filters);
        let mut backends = Vec::with_capacity(rule.backend_refs.len());
        for (index, reference) in rule.backend_refs.iter().enumerate() {
            let backend = self.weighted_backend(reference, &format!("{field}.backendRefs[{index}]"))?;
            // A backend that takes no new sessions still keeps its old ones.
            if backend.weight > 0 || rule.session_persistence.is_some() || has_failover {
                backends.push(backend);
            }
        }
        let filters = filters?;
        policies.extend(filters.policies);
        let backend_timeout_ms = millis(&rule.timeouts.backend_request, field, "timeouts.backendRequest")?;
        Ok(ir::Action {
            filters: filters.ir,
            backends,
            policies,
            request_timeout_ms: millis(&rule.timeouts.request, field, "timeouts.request")?,
            backend_timeout_ms: backend_timeout_ms.filter(|millis| *millis > 0),
            retry: rule.retry.as_deref().map(|spec| retry(spec, field)).transpose()?,
            session: self.session(rule, field)?,
            has_failover,
        })
    }

    fn attached_policies(&mut self, rule: Option<&Name>) -> Result<Vec<Name>, Problem> {
        let attached = policies::filter_policies(self.cx, self.key, rule).map_err(unsupported)?;
        Ok(attached.into_iter().map(|policy| self.policy(policy)).collect())
    }

    fn weighted_backend(&mut self, reference: &BackendRef, field: &str) -> Result<ir::WeightedBackend, Problem> {
        let (policy, filters) = self.split_backend_policy(&reference.filters, field)?;
        let wanted = Wanted {
            policy: policy.as_ref(),
            ..Wanted::new(&reference.backend, self.protocol())
        };
        let mut weighted = ir::WeightedBackend {
            weight: reference.weight.unwrap_or(1),
            backend: self.backend(wanted, field),
            filters: Vec::new(),
            policies: Vec::new(),
        };
        match self.filters(filters, field) {
            Ok(filters) => {
                weighted.filters = filters.ir;
                weighted.policies = filters.policies;
            }
            Err(Failure::Unresolved) => weighted.backend = None,
            Err(Failure::Invalid(problem)) => return Err(problem),
        }
        Ok(weighted)
    }

    fn session(&self, rule: &Rule, field: &str) -> Result<Option<Box<ir::Session>>, Problem> {
        let Some(spec) = &rule.session_persistence else {
            return Ok(None);
        };
        let owner = session::Owner {
            // A named rule keeps its sessions when the rules are reordered.
            identity: &format!("{} {}", self.key, rule.name.as_deref().unwrap_or(field)),
            uid: &self.route.meta.uid,
        };
        let mut session = owner
            .compile(spec)
            .map_err(|cause| unsupported(format!("{field}.{cause}")))?;
        if self.in_mesh {
            mesh::rekey(&mut session);
        }
        Ok(Some(session.into()))
    }
}

fn millis(text: &Option<Name>, field: &str, name: &str) -> Result<Option<u64>, Problem> {
    let Some(text) = text else {
        return Ok(None);
    };
    match duration::parse(text) {
        Some(duration) => Ok(Some(duration.as_millis() as u64)),
        None => Err(unsupported(format!("{field}.{name}: not a duration"))),
    }
}

fn retry(spec: &Retry, field: &str) -> Result<Box<ir::Retry>, Problem> {
    Ok(Box::new(ir::Retry {
        codes: spec.codes.clone(),
        attempts: spec.attempts.unwrap_or(DEFAULT_RETRY_ATTEMPTS).min(MAX_RETRY_ATTEMPTS) as u32,
        backoff_ms: millis(&spec.backoff, field, "retry.backoff")?.unwrap_or(DEFAULT_RETRY_BACKOFF_MS),
        is_for_idempotent_only: false,
    }))
}
