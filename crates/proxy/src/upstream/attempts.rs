//! Sends a request to a backend, again if that is safe or the rule asks for it.

use std::{
    cell::RefCell,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use foldhash::HashMap;
use http::{Response, request::Parts};
use portico_ir::Retry;
use tokio::time::{Instant, sleep_until};

use super::{Addresses, Deadline, Exchange, exchange::Terms};
use crate::{
    error::Error,
    gate::Ticket,
    http::RequestBody,
    limits,
    observe::Trail,
    snapshot::{Backend, Id},
    worker::Worker,
};

#[derive(Default)]
pub(crate) struct Policy<'a> {
    pub deadline: Option<Instant>,
    pub attempt_timeout: Option<Duration>,
    pub retry: Option<&'a Retry>,
    /// The endpoint that a session is bound to.
    pub pinned: Option<SocketAddr>,
    pub client: Option<IpAddr>,
    /// The listener's default.
    pub connect_timeout_ms: Option<u64>,
    pub trail: Option<&'a Trail>,
}

pub(crate) async fn send(
    worker: &Worker,
    backend: &Backend,
    head: &Parts,
    body: &RequestBody,
    policy: &Policy<'_>,
) -> Result<Response<Box<Exchange>>, Error> {
    match &backend.gate {
        None => attempt(worker, (backend, None), head, body, policy).await,
        Some(gate) => Box::pin(send_when_ready(worker, (backend.id, gate.enter()), head, body, policy)).await,
    }
}

/// A pod that has just started, or is just stopping, may refuse. The request then goes back to waiting.
async fn send_when_ready(
    worker: &Worker,
    (id, mut ticket): (Id, Ticket),
    head: &Parts,
    body: &RequestBody,
    policy: &Policy<'_>,
) -> Result<Response<Box<Exchange>>, Error> {
    let mut backend = worker.snapshot().backend(id).cloned().ok_or(Error::InvalidRule)?;
    loop {
        let only;
        (backend, only) = ticket.wait(worker, backend, policy.pinned, policy.deadline).await?;
        match attempt(worker, (&backend, only), head, body, policy).await {
            Ok(mut response) => {
                response.body_mut().lease.ticket = Some(ticket.into());
                return Ok(response);
            }
            Err(error) if error.is_unprocessed() && error != Error::BackendTls && body.can_rewind() => {
                ticket.refused(&backend, only)
            }
            Err(error) => return Err(error),
        }
    }
}

async fn attempt(
    worker: &Worker,
    (backend, only): (&Backend, Option<SocketAddr>),
    head: &Parts,
    body: &RequestBody,
    policy: &Policy<'_>,
) -> Result<Response<Box<Exchange>>, Error> {
    let upstreams = &worker.upstreams;
    let addresses = match &only {
        Some(only) => Addresses::Listed(std::slice::from_ref(only)),
        None => upstreams.addresses(backend).await,
    };
    if policy.retry.is_some() {
        upstreams.budgets.deposit(backend.id);
    }
    let (mut tried, mut failovers, mut retries, mut may_reuse) = (Vec::new(), 0, 0, true);
    let hash = super::hash(backend, Some(&head.headers), policy.client);
    loop {
        let turn = backend.wait_for_turn(policy.deadline).await?;
        let lease = match policy.pinned.filter(|_| tried.is_empty() && only.is_none()) {
            Some(address) => upstreams.lease(backend, address),
            None => upstreams
                .pick(backend, &addresses, &tried, hash)
                .ok_or(Error::NoEndpoints)?,
        };
        let (address, lease) = (lease.address(), lease.holding(turn));
        policy.trail.inspect(|trail| trail.attempt(address));
        let deadline = Deadline::earlier(policy.deadline, policy.attempt_timeout);
        let terms = Terms {
            deadline,
            connect_timeout: backend.connect_timeout(policy.connect_timeout_ms),
            may_reuse,
        };
        let outcome = Exchange::start(worker, backend, lease, (head, body.rewound()), terms).await;
        let error = outcome.as_ref().err().copied();
        if (error.is_none() && policy.retry.is_none()) || !body.can_rewind() {
            return outcome;
        }
        if error != Some(Error::BackendClosedIdle) && !tried.contains(&address) {
            tried.push(address);
        }
        may_reuse &= error != Some(Error::BackendClosedIdle);
        let is_free = error.is_some_and(|error| match error {
            Error::BackendRefused => true,
            // Under a retry policy, every attempt that a backend may have seen counts.
            Error::BackendClosedIdle => head.method.is_idempotent() && policy.retry.is_none(),
            // A backend that stops listening resets the connections that it had not accepted yet.
            Error::BackendReset => {
                head.method.is_idempotent() && policy.retry.is_none() && tried.len() < addresses.len().min(2)
            }
            _ => error.is_unprocessed() && tried.len() < addresses.len(),
        });
        if is_free && failovers < limits::FAILOVERS {
            failovers += 1;
        } else {
            let retry = policy
                .retry
                .filter(|retry| retries < retry.attempts && is_retriable(retry, head, &outcome));
            let Some(resume) = retry.map(|retry| Instant::now() + backoff(retry, retries)) else {
                return outcome;
            };
            if policy.deadline.is_some_and(|deadline| deadline <= resume) || !upstreams.budgets.withdraw(backend.id) {
                return outcome;
            }
            drop(outcome);
            retries += 1;
            Box::pin(sleep_until(resume)).await;
        }
        worker.counters.retries.increment();
    }
}

/// A request that is not idempotent goes again only if a listed status says so, or no backend saw it.
fn is_retriable(retry: &Retry, head: &Parts, outcome: &Result<Response<Box<Exchange>>, Error>) -> bool {
    match outcome {
        Ok(response) => retry.codes.contains(&response.status().as_u16()),
        Err(Error::BackendClosedIdle | Error::BackendReset | Error::BackendTimeout) => head.method.is_idempotent(),
        Err(error) => error.is_unprocessed(),
    }
}

/// At least the rule's back-off, doubling up to ten times that, with jitter.
fn backoff(retry: &Retry, retries: u32) -> Duration {
    let ceiling = retry.backoff_ms.saturating_mul((2_u64 << retries.min(4)).min(10));
    Duration::from_millis(fastrand::u64(retry.backoff_ms..=ceiling))
}

/// Keeps retries from multiplying the load on a backend that is down. Each request earns a fifth of a retry.
#[derive(Default)]
pub(super) struct Budgets(RefCell<HashMap<Id, u32>>);

const RETRY_COST: u32 = 5;
/// What each sweep gives back, so that a quiet backend can always retry.
const RESERVE: u32 = 50 * RETRY_COST;

impl Budgets {
    fn deposit(&self, backend: Id) {
        self.0
            .borrow_mut()
            .entry(backend)
            .and_modify(|spent| *spent = spent.saturating_sub(1));
    }

    fn withdraw(&self, backend: Id) -> bool {
        let mut all = self.0.borrow_mut();
        let spent = all.entry(backend).or_default();
        let is_affordable = *spent + RETRY_COST <= RESERVE;
        *spent += if is_affordable { RETRY_COST } else { 0 };
        is_affordable
    }

    pub fn sweep(&self) {
        self.0.take();
    }
}
