//! Routes and rules, compiled.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use portico_ir::{self as ir, Name};
use smallvec::SmallVec;

use super::{Id, Matcher};
use crate::{
    http::{Filter, Session},
    metrics::{OfThread, RouteCounters},
};

pub(super) struct Route {
    /// They outlive an edit, and have the route's key.
    pub counters: Arc<RouteCounters>,
    pub spec: Arc<ir::Route>,
    pub rules: Box<[Arc<Rule>]>,
}

#[derive(Default)]
pub(crate) struct Rule {
    pub(super) matchers: Box<[Matcher]>,
    pub filters: Box<[Filter]>,
    pub backends: SmallVec<[WeightedBackend; 1]>,
    total_weight: u64,
    pub policies: Box<[Id]>,
    pub request_timeout_ms: Option<u64>,
    pub backend_timeout: Option<Duration>,
    pub retry: Option<Box<ir::Retry>>,
    pub session: Option<Box<Session>>,
    pub is_challenge: bool,
    /// `None` for the stand-in that a request with no route gets.
    pub origin: Option<Origin>,
}

pub(crate) struct Origin {
    pub route: Arc<RouteCounters>,
    pub index: u16,
    pub name: Option<Name>,
    /// The route's, one cache miss nearer.
    counters: OnceLock<Arc<[OfThread]>>,
}

pub(crate) struct WeightedBackend {
    weight: u32,
    pub backend: Option<Id>,
    pub policies: Box<[Id]>,
    pub filters: Box<[Filter]>,
}

impl Route {
    pub fn new(counters: Arc<RouteCounters>, spec: &Arc<ir::Route>) -> Self {
        let key = &counters.key;
        let compile = |rule: &ir::Rule| {
            let matchers: Option<Box<[_]>> = rule.matches.iter().map(Matcher::new).collect();
            let action = matchers.as_ref().and_then(|_| Rule::action(&key.gateway, &rule.action));
            if action.is_none() {
                tracing::error!(route = %key, "a rule is unusable, so it answers 500");
            }
            Rule {
                matchers: matchers.unwrap_or_else(|| [Matcher::default()].into()),
                is_challenge: spec.standing == ir::Standing::Challenge,
                origin: Some(Origin {
                    route: counters.clone(),
                    index: rule.index,
                    name: rule.name.clone(),
                    counters: OnceLock::new(),
                }),
                ..action.unwrap_or_default()
            }
        };
        Self {
            rules: spec.rules.iter().map(compile).map(Arc::new).collect(),
            spec: spec.clone(),
            counters,
        }
    }
}

impl Rule {
    fn action(gateway: &Name, spec: &ir::Action) -> Option<Self> {
        let filters = |specs: &[ir::Filter]| {
            specs
                .iter()
                .map(|spec| Filter::new(gateway, spec))
                .collect::<Option<_>>()
        };
        let ids = |names: &[Name]| names.iter().map(|name| Id::of(gateway, name)).collect();
        let backend = |spec: &ir::WeightedBackend| {
            let backend = spec.backend.as_ref().map(|name| Id::of(gateway, name));
            Some(WeightedBackend {
                weight: spec.weight,
                backend,
                policies: ids(&spec.policies),
                filters: filters(&spec.filters)?,
            })
        };
        Some(Self {
            matchers: Box::default(),
            filters: filters(&spec.filters)?,
            backends: spec.backends.iter().map(backend).collect::<Option<_>>()?,
            total_weight: spec.backends.iter().map(|backend| u64::from(backend.weight)).sum(),
            policies: ids(&spec.policies),
            request_timeout_ms: spec.request_timeout_ms,
            backend_timeout: spec.backend_timeout_ms.map(Duration::from_millis),
            retry: spec.retry.clone(),
            is_challenge: false,
            origin: None,
            session: match &spec.session {
                Some(session) => Some(Box::new(Session::new(session)?)),
                None => None,
            },
        })
    }

    pub fn counters(&self, (thread, threads): (usize, usize)) -> Option<&OfThread> {
        let origin = self.origin.as_ref()?;
        origin
            .counters
            .get_or_init(|| origin.route.of_threads(threads))
            .get(thread)
    }

    pub fn choose(&self) -> Option<&WeightedBackend> {
        let mut left = if self.backends.len() > 1 {
            fastrand::u64(..self.total_weight.max(1))
        } else {
            0
        };
        self.backends.iter().find(|backend| {
            left.checked_sub(backend.weight.into())
                .map(|rest| left = rest)
                .is_none()
        })
    }
}
