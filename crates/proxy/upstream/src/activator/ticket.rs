//! One request's place among a workload's demand.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use portico_http::Error;
use portico_ir::Scaling;
use portico_net::Id;
use tokio::{
    sync::OwnedMutexGuard,
    time::{Instant, timeout_at},
};

use super::{REPORT_INTERVAL, Workload};

/// How long a request keeps away from an endpoint that it could not connect to.
const REFUSAL_PAUSE: Duration = Duration::from_millis(100);

/// It counts as demand for as long as it lives.
pub(crate) struct Ticket {
    workload: Arc<Workload>,
    /// The count of the endpoint that it has a place on, if requests are capped.
    place: Option<Arc<AtomicU32>>,
    /// Set while it is the first of those that wait.
    turn: Option<Turn>,
    since: Instant,
    refusals: Vec<Refusal>,
}

struct Turn {
    _held: Held,
    _first_in_queue: OwnedMutexGuard<()>,
}

/// Counts a request as held.
struct Held(Arc<Workload>);

impl Drop for Held {
    fn drop(&mut self) {
        self.0.held.fetch_sub(1, SeqCst);
    }
}

struct Refusal {
    /// `None` stands for all the endpoints.
    endpoint: Option<SocketAddr>,
    until: Instant,
}

/// A backend as it is at one moment.
pub(crate) struct Candidates<'a> {
    pub backend: Id,
    pub scaling: &'a Scaling,
    pub addresses: &'a [SocketAddr],
    /// How many requests each of the addresses has, if that is capped.
    pub concurrency: &'a [Arc<AtomicU32>],
    pub has_names: bool,
    /// Those that fail their health check.
    pub failing: &'a [SocketAddr],
    /// The one that a session is bound to.
    pub pinned: Option<SocketAddr>,
}

/// Where a request may go.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Room {
    Anywhere,
    On(SocketAddr),
}

impl Ticket {
    pub fn new(workload: &Arc<Workload>) -> Self {
        let requests = workload.requests.fetch_add(1, SeqCst) + 1;
        workload.peak.fetch_max(requests, SeqCst);
        Self {
            workload: workload.clone(),
            place: None,
            turn: None,
            since: Instant::now(),
            refusals: Vec::new(),
        }
    }

    /// Takes room if there is some. Otherwise it waits for a change and returns `None`, and the caller tries again
    /// with the backend as it is by then.
    pub async fn try_enter(
        &mut self,
        candidates: &Candidates<'_>,
        deadline: Option<Instant>,
    ) -> Result<Option<Room>, Error> {
        let start_deadline = self.since + Duration::from_millis(candidates.scaling.start_timeout_ms);
        let (deadline, expired) = match deadline {
            Some(deadline) if deadline < start_deadline => (deadline, Error::RequestTimeout),
            _ => (start_deadline, Error::StartTimeout),
        };
        let has_waited = self.turn.is_some() || !self.refusals.is_empty();
        if has_waited && Instant::now() >= deadline {
            return Err(expired);
        }

        let workload = self.workload.clone();
        // It is made before looking, so that no change in between is missed.
        let changed = workload.room.notified();
        // Those that wait already go first.
        if (self.turn.is_some() || workload.held.load(SeqCst) == 0)
            && let Some(room) = self.take_room(candidates)
        {
            self.leave_queue();
            return Ok(Some(room));
        }
        if self.turn.is_some() {
            let pause_end = self.refusals.iter().map(|refusal| refusal.until).min();
            let next_look = pause_end.unwrap_or(Instant::now() + REPORT_INTERVAL);
            let _ = timeout_at(deadline.min(next_look), changed).await;
        } else {
            let held = self.hold(candidates)?;
            let queue = workload.queue(candidates.backend);
            let first_in_queue = timeout_at(deadline, queue.lock_owned()).await.map_err(|_| expired)?;
            self.turn = Some(Turn {
                _held: held,
                _first_in_queue: first_in_queue,
            });
        }
        Ok(None)
    }

    fn hold(&self, candidates: &Candidates<'_>) -> Result<Held, Error> {
        let earlier = self.workload.held.fetch_add(1, SeqCst);
        let held = Held(self.workload.clone());
        if earlier >= candidates.scaling.max_pending {
            return Err(Error::QueueFull);
        }
        let needs_waking = candidates.addresses.is_empty() || self.workload.is_parked.load(SeqCst);
        if earlier == 0 && needs_waking {
            self.workload.urgent.notify_one();
        }
        Ok(held)
    }

    pub fn leave_queue(&mut self) {
        self.turn = None;
    }

    fn take_room(&mut self, candidates: &Candidates<'_>) -> Option<Room> {
        self.refusals.retain(|refusal| Instant::now() < refusal.until);
        if self.workload.is_parked.load(SeqCst) {
            return None;
        }
        if let Some(cap) = candidates.scaling.max_concurrency
            && !candidates.has_names
        {
            return self.take_place(candidates, cap).map(Room::On);
        }
        let has_usable_address = candidates
            .addresses
            .iter()
            .any(|address| self.is_usable(*address, candidates));
        let has_usable_name = candidates.has_names && self.refusals.is_empty();
        (has_usable_address || has_usable_name).then_some(Room::Anywhere)
    }

    /// Takes a place on the session's endpoint, or else on the least busy one.
    fn take_place(&mut self, candidates: &Candidates<'_>, cap: u32) -> Option<SocketAddr> {
        let share = (cap / self.workload.proxies.load(SeqCst).max(1)).max(1);
        // Another thread may take the last place between the choice and the claim.
        loop {
            let (address, count) = self.best_endpoint(candidates, share)?;
            let claim = count.fetch_update(SeqCst, SeqCst, |taken| (taken < share).then_some(taken + 1));
            if claim.is_ok() {
                self.place = Some(count.clone());
                return Some(address);
            }
        }
    }

    fn best_endpoint<'c>(&self, candidates: &Candidates<'c>, share: u32) -> Option<(SocketAddr, &'c Arc<AtomicU32>)> {
        let mut best = None;
        let mut fewest = share;
        for (&address, count) in candidates.addresses.iter().zip(candidates.concurrency) {
            let taken = count.load(SeqCst);
            if taken >= share || !self.is_usable(address, candidates) {
                continue;
            }
            if candidates.pinned == Some(address) {
                return Some((address, count));
            }
            if taken < fewest {
                fewest = taken;
                best = Some((address, count));
            }
        }
        best
    }

    fn is_usable(&self, address: SocketAddr, candidates: &Candidates<'_>) -> bool {
        let has_refused = self
            .refusals
            .iter()
            .any(|refusal| refusal.endpoint.is_none_or(|refused| refused == address));
        !has_refused && !candidates.failing.contains(&address)
    }

    /// Notes that no connection could be made where there was room.
    pub fn refused(&mut self, room: Room) {
        self.leave_place();
        let endpoint = match room {
            Room::Anywhere => None,
            Room::On(address) => Some(address),
        };
        self.refusals.push(Refusal {
            endpoint,
            until: Instant::now() + REFUSAL_PAUSE,
        });
    }

    fn leave_place(&mut self) {
        let Some(count) = self.place.take() else {
            return;
        };
        count.fetch_sub(1, SeqCst);
        if self.workload.held.load(SeqCst) > 0 {
            self.workload.room.notify_waiters();
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.leave_place();
        self.workload.requests.fetch_sub(1, SeqCst);
    }
}
