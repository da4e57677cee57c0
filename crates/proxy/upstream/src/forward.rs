//! Sends a request to a backend, again if that is safe or the rule asks for it.

use std::time::Duration;

use portico_http::{Error, InterimResponses, RequestBody, RequestHead, names::X_PORTICO_UNDELIVERED};
use portico_ir::{BackendProtocol, Retry};
use portico_net::{limits, rarely};
use tokio::time::{Instant, sleep_until};

use crate::{
    Backend, Lease, PickOptions, Picker, PrivatePools, Upstreams,
    attempt::Attempt,
    connector::Way,
    deadline::Deadline,
    exchange::{Exchange, Response},
    failures,
};

#[derive(Default)]
pub struct ForwardOptions<'a> {
    /// For each attempt, to its response's last byte.
    pub attempt_timeout: Option<Duration>,
    pub retry: Option<&'a Retry>,
    /// Where the backend's interim responses go. Without it they are dropped.
    pub interim: Option<&'a InterimResponses>,
    /// Those of the client's connection.
    pub private_pools: Option<&'a PrivatePools>,
    /// For a request that must not meet a pooled connection which has just closed, since it cannot go again.
    pub needs_new_connection: bool,
    /// For a gRPC call that the proxy has made, whatever the backend is said to speak.
    pub needs_http2: bool,
}

/// What to do after an attempt.
enum Next {
    Finish,
    /// Try again at once, which does not count against the rule's retries.
    FailOver,
    Retry {
        at: Instant,
    },
    /// A policy's budget has no retry left, and for that the specification demands a 503.
    Refuse,
}

/// What the attempts so far have used up.
#[derive(Default)]
struct Spent {
    failovers: u32,
    retries: u32,
    /// A pooled connection turned out to be closed, so its neighbours may be too.
    needs_new_connection: bool,
}

/// Picks an endpoint and forwards to it, for a request that the proxy makes itself.
pub async fn send(
    upstreams: &Upstreams,
    backend: &Backend,
    head: &RequestHead,
    body: &RequestBody,
    deadline: Option<Instant>,
    options: &ForwardOptions<'_>,
) -> Result<Response, Error> {
    let pick_options = PickOptions {
        deadline,
        request: Some(head),
        ..PickOptions::default()
    };
    let mut picker = Picker::new(upstreams, backend, pick_options);
    let lease = picker.pick().await?;
    forward(&mut picker, lease, head, body, options).await
}

/// The first attempt goes to `lease`, and `picker` gives the endpoints for any others.
pub async fn forward(
    picker: &mut Picker<'_>,
    mut lease: Lease,
    head: &RequestHead,
    body: &RequestBody,
    options: &ForwardOptions<'_>,
) -> Result<Response, Error> {
    if options.retry.is_some() || picker.backend().settings().retry_budget.is_some() {
        picker.upstreams.retry_budgets.deposit(picker.backend());
    }
    let mut spent = Spent::default();
    loop {
        let address = lease.address();
        let attempt = Attempt {
            head,
            protocol: if options.needs_http2 {
                BackendProtocol::Http2
            } else {
                picker.backend().protocol
            },
            connector: picker.connector(address),
            deadline: Deadline::of_rule(picker.options.deadline, options.attempt_timeout),
            may_reuse: !spent.needs_new_connection && !options.needs_new_connection,
            interim: options.interim,
            private_pools: options.private_pools,
        };
        let mut outcome = Exchange::start(&attempt, lease, body).await;
        // The endpoint's sidecar still answers when its application has stopped listening.
        if let (Way::Mesh(_), Ok(response)) = (attempt.connector.way, &outcome)
            && let Some(reason) = response.head.fields.get(&X_PORTICO_UNDELIVERED)
        {
            response.exchange.lease.failed();
            outcome = Err(Error::from_sidecar(reason));
        }

        let is_final = (outcome.is_ok() && options.retry.is_none()) || !body.can_rewind();
        let next = if is_final {
            Next::Finish
        } else {
            if matches!(outcome, Err(Error::BackendClosedIdle)) {
                spent.needs_new_connection = true;
            } else {
                picker.avoid(address);
            }
            decide(&outcome, head, options.retry, &spent, picker)
        };
        match next {
            Next::FailOver => {
                drop(outcome);
                spent.failovers += 1;
                picker.upstreams.origin.counters.retries.increment();
            }
            Next::Retry { at } => {
                drop(outcome);
                spent.retries += 1;
                rarely(|| sleep_until(at)).await;
                picker.upstreams.origin.counters.retries.increment();
            }
            Next::Refuse => return Err(Error::RetryBudgetSpent),
            Next::Finish => {
                let is_waiting = match &mut outcome {
                    Ok(response) => {
                        picker.settle(&mut response.exchange.lease);
                        false
                    }
                    Err(error) if may_be_starting(*error) && body.can_rewind() => picker.wait_again(),
                    Err(_) => false,
                };
                if !is_waiting {
                    if let Err(error @ (Error::BackendRefused | Error::BackendClosedIdle)) = outcome {
                        failures::report(address, error, None);
                    }
                    return outcome;
                }
                spent = Spent::default();
            }
        }
        lease = rarely(|| picker.pick()).await?;
    }
}

/// Whether a pod that is starting or stopping fails like this.
fn may_be_starting(error: Error) -> bool {
    error.is_unprocessed() && error != Error::BackendTls
}

#[cold]
fn decide(
    outcome: &Result<Response, Error>,
    head: &RequestHead,
    retry: Option<&Retry>,
    spent: &Spent,
    picker: &Picker<'_>,
) -> Next {
    if retry.is_some_and(|retry| retry.attempts == 0) {
        return Next::Finish;
    }
    // Under a retry policy, every attempt that a backend may have seen counts.
    let may_repeat_freely = head.method.is_idempotent() && retry.is_none();
    let may_fail_over = match outcome {
        Ok(_) => false,
        Err(Error::BackendRefused) => true,
        Err(Error::BackendClosedIdle) => may_repeat_freely,
        // A backend that stops listening resets the connections that it had not accepted yet.
        Err(Error::BackendReset) => may_repeat_freely && picker.has_untried() && picker.tried() < 2,
        Err(error) => error.is_unprocessed() && picker.has_untried(),
    };
    if may_fail_over && spent.failovers < limits::FAILOVERS {
        return Next::FailOver;
    }

    let Some(retry) = retry else {
        return Next::Finish;
    };
    if spent.retries >= retry.attempts || !is_retriable(outcome, head, retry) {
        return Next::Finish;
    }
    let at = Instant::now() + backoff(retry, spent.retries);
    if picker.options.deadline.is_some_and(|deadline| deadline <= at) {
        return Next::Finish;
    }
    if picker.upstreams.retry_budgets.withdraw(picker.backend()) {
        Next::Retry { at }
    } else if picker.backend().settings().retry_budget.is_some() {
        Next::Refuse
    } else {
        Next::Finish
    }
}

/// A request that is not idempotent goes again only if a listed status says so, or no backend saw it.
fn is_retriable(outcome: &Result<Response, Error>, head: &RequestHead, retry: &Retry) -> bool {
    match outcome {
        Ok(_) if retry.is_for_idempotent_only && !head.method.is_idempotent() => false,
        Ok(response) => retry.codes.contains(&response.head.status.as_u16()),
        Err(Error::BackendClosedIdle | Error::BackendReset | Error::BackendTimeout) => head.method.is_idempotent(),
        Err(error) => error.is_unprocessed(),
    }
}

/// At least the rule's back-off, doubling up to ten times that, with jitter.
fn backoff(retry: &Retry, retries: u32) -> Duration {
    let factor = (2_u64 << retries.min(4)).min(10);
    Duration::from_millis(fastrand::u64(
        retry.backoff_ms..=retry.backoff_ms.saturating_mul(factor),
    ))
}
