//! What a rule does with the requests that it matches.

use std::{
    hint::black_box,
    sync::{Arc, OnceLock},
    time::Duration,
};

use portico_filters::{Filter, PolicyRef};
use portico_ir::{self as ir, InvalidSetting};
use portico_net::Id;
use portico_telemetry::{RuleOrigin, ThreadIndex, ThreadRouteCounters};
use portico_upstream::SessionPersistence;
use smallvec::SmallVec;

pub(crate) struct Rule {
    pub origin: RuleOrigin,
    /// It answers ACME challenges, so the listener's policies do not hold for it.
    pub is_challenge: bool,
    pub policies: Box<[PolicyRef]>,
    pub filters: Box<[Filter]>,
    pub backend_refs: SmallVec<[BackendRef; 1]>,
    total_weight: u64,
    pub request_timeout_ms: Option<u64>,
    pub attempt_timeout: Option<Duration>,
    pub retry: Option<Box<ir::Retry>>,
    pub session: Option<Box<SessionPersistence>>,
    pub has_failover: bool,
    /// The route's, one cache miss nearer.
    counters: OnceLock<Arc<[ThreadRouteCounters]>>,
}

pub(crate) struct BackendRef {
    weight: u32,
    /// `None` keeps its share of the traffic, and fails it.
    pub(super) backend: Option<Id>,
    pub policies: Box<[PolicyRef]>,
    pub filters: Box<[Filter]>,
}

impl Rule {
    /// It has no backend, so it answers 500.
    pub(super) fn failing(origin: RuleOrigin) -> Self {
        Self {
            origin,
            is_challenge: false,
            policies: Box::default(),
            filters: Box::default(),
            backend_refs: SmallVec::new(),
            total_weight: 0,
            request_timeout_ms: None,
            attempt_timeout: None,
            retry: None,
            session: None,
            has_failover: false,
            counters: OnceLock::new(),
        }
    }

    pub(super) fn new(origin: RuleOrigin, standing: &ir::Standing, spec: &ir::Action) -> Result<Self, InvalidSetting> {
        let gateway = &origin.route.key.gateway;
        let mut backend_refs = SmallVec::with_capacity(spec.backends.len());
        for backend in &spec.backends {
            backend_refs.push(BackendRef {
                weight: backend.weight,
                backend: backend.backend.as_ref().map(|name| Id::of(gateway, name)),
                policies: PolicyRef::all(gateway, &backend.policies),
                filters: Filter::of_route(gateway, &backend.filters)?,
            });
        }
        let session = match &spec.session {
            Some(session) => Some(Box::new(SessionPersistence::new(session)?)),
            None => None,
        };
        Ok(Self {
            is_challenge: *standing == ir::Standing::Challenge,
            policies: PolicyRef::all(gateway, &spec.policies),
            filters: Filter::of_route(gateway, &spec.filters)?,
            backend_refs,
            total_weight: spec.backends.iter().map(|backend| u64::from(backend.weight)).sum(),
            request_timeout_ms: spec.request_timeout_ms,
            attempt_timeout: spec.backend_timeout_ms.map(Duration::from_millis),
            retry: spec.retry.clone(),
            session,
            has_failover: spec.has_failover,
            counters: OnceLock::new(),
            origin,
        })
    }

    pub(super) fn holds_secrets(&self) -> bool {
        let of_backends = self.backend_refs.iter().flat_map(|backend_ref| &backend_ref.filters);
        self.filters.iter().chain(of_backends).any(Filter::holds_secrets)
    }

    /// With thousands of routes, each part of a rule misses the cache. Asked for together, the waits overlap.
    pub fn prefetch(&self) {
        black_box(self.policies.len() + self.filters.len() + self.backend_refs.len());
        black_box((
            self.request_timeout_ms,
            self.attempt_timeout.is_some(),
            self.is_challenge,
        ));
        black_box((self.retry.is_some(), self.counters.get().is_some()));
    }

    pub fn counters(&self, thread: ThreadIndex) -> Option<&ThreadRouteCounters> {
        self.counters
            .get_or_init(|| self.origin.route.of_threads(thread.count))
            .get(thread.index)
    }

    /// One of the backendRefs at random, in proportion to their weights.
    pub fn choose_backend_ref(&self) -> Option<&BackendRef> {
        let mut ticket = if self.backend_refs.len() > 1 {
            fastrand::u64(..self.total_weight.max(1))
        } else {
            0
        };
        for backend_ref in &self.backend_refs {
            let weight = u64::from(backend_ref.weight);
            if ticket < weight {
                return Some(backend_ref);
            }
            ticket -= weight;
        }
        None
    }
}
