//! One workload's demand on this proxy.

use std::{
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use portico_ir::{Demand, Name};
use portico_net::{Id, SharedState};
use tokio::{sync::Notify, time::Instant};

/// A proxy that has left the count may only be reconnecting, and still be using its share.
const RECONNECT_GRACE: Duration = Duration::from_secs(10);

/// Held requests take turns on it, in order of arrival.
pub(super) type Queue = tokio::sync::Mutex<()>;

#[derive(Default)]
pub(crate) struct Workload {
    pub(super) requests: AtomicU32,
    /// The most that `requests` has been since the last report.
    pub(super) peak: AtomicU32,
    /// Those of the requests that wait.
    pub(super) held: AtomicU32,
    /// How many proxies share each endpoint's cap.
    pub(super) proxies: AtomicU32,
    /// The scaler is about to stop the last pod, so no request may reach it.
    pub(super) is_parked: AtomicBool,
    /// An endpoint may have room now.
    pub(super) room: Notify,
    pub(super) urgent: Arc<Notify>,
    /// One for each backend, since a port with no endpoints must not hold up the workload's others.
    queues: Mutex<SharedState<Queue>>,
    /// When the scaler last counted at least `proxies`.
    counted_at: Mutex<Option<Instant>>,
}

impl Workload {
    pub(super) fn new(urgent: Arc<Notify>) -> Self {
        Self {
            urgent,
            ..Self::default()
        }
    }

    pub(super) fn queue(&self, backend: Id) -> Arc<Queue> {
        self.queues
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get_or_make(backend, Queue::default)
    }

    pub(super) fn follow(&self, counted_proxies: u32, is_parked: bool) {
        let mut counted_at = self.counted_at.lock().unwrap_or_else(PoisonError::into_inner);
        let earlier_proxies = self.proxies.load(SeqCst);
        let is_in_grace = counted_at.is_some_and(|at| at.elapsed() < RECONNECT_GRACE);
        if counted_proxies >= earlier_proxies || !is_in_grace {
            *counted_at = Some(Instant::now());
            self.proxies.store(counted_proxies, SeqCst);
        }
        let was_parked = self.is_parked.swap(is_parked, SeqCst);
        if was_parked != is_parked || self.proxies.load(SeqCst) != earlier_proxies {
            self.room.notify_waiters();
        }
    }

    /// A request counts itself before it looks at `is_parked`, and this reads the two in the other order. So a parked
    /// workload that reports no requests has let none by.
    pub(super) fn take_demand(&self, name: &Name) -> Option<Demand> {
        let is_parked = self.is_parked.load(SeqCst);
        let current = self.requests.load(SeqCst);
        let requests = self.peak.swap(current, SeqCst).max(current);
        if requests == 0 && !is_parked {
            return None;
        }
        Some(Demand {
            workload: name.clone(),
            requests,
            is_parked,
        })
    }
}
