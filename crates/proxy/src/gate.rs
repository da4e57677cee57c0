//! Counts the requests for a workload that scales, and holds them while no endpoint has room.
//!
//! All threads share a gate. A request that need not wait touches only atomics.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{
        Arc, Mutex, PoisonError, Weak,
        atomic::{AtomicBool, AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use portico_ir::{Demand, Directive, Name};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, interval, timeout_at},
};

use crate::{
    error::Error,
    snapshot::{Backend, Id, Lasting},
    worker::Worker,
};

const REPORTS: Duration = Duration::from_secs(1);
/// A leader that parks a workload and then dies must not keep it closed.
const LONGEST_PARKING: Duration = Duration::from_secs(10);
/// How long a request keeps away from an endpoint that it could not connect to.
const PAUSE: Duration = Duration::from_millis(100);
/// A proxy that has left the count may only be reconnecting, and still be using its share.
const RECONNECTING: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Gates {
    all: Mutex<HashMap<Name, Weak<Gate>>>,
    /// There is news that should not wait for the next report.
    urgent: Arc<Notify>,
}

#[derive(Default)]
pub(crate) struct Gate {
    requests: AtomicU32,
    peak: AtomicU32,
    held: AtomicU32,
    proxies: AtomicU32,
    is_parked: AtomicBool,
    room: Notify,
    /// Held requests take turns, in order of arrival. A port with no endpoints must not hold up the workload's others.
    lines: Mutex<Lasting<tokio::sync::Mutex<()>>>,
    /// When the scaler last counted at least `proxies`.
    counted_at: Mutex<Option<Instant>>,
    urgent: Arc<Notify>,
}

impl Gates {
    pub(crate) fn get(&self, workload: &Name) -> Arc<Gate> {
        let mut all = self.all.lock().unwrap_or_else(PoisonError::into_inner);
        all.get(workload).and_then(Weak::upgrade).unwrap_or_else(|| {
            if all.len() == all.capacity() {
                all.retain(|_, gate| gate.strong_count() > 0);
            }
            let gate = Arc::new(Gate {
                urgent: self.urgent.clone(),
                ..Gate::default()
            });
            all.insert(workload.clone(), Arc::downgrade(&gate));
            self.urgent.notify_one();
            gate
        })
    }

    /// Call it once every thread has the new endpoints.
    pub(crate) fn release(&self, workloads: &[Name]) {
        workloads
            .iter()
            .for_each(|workload| self.get(workload).room.notify_waiters());
    }

    /// Follows the scaler's directives and reports to it, until either channel closes.
    pub async fn exchange(&self, mut directives: watch::Receiver<Vec<Directive>>, demand: watch::Sender<Vec<Demand>>) {
        let (mut ticks, mut directed_at) = (interval(REPORTS), Instant::now());
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = ticks.tick() => {}
                () = self.urgent.notified() => {}
                changed = directives.changed() => match changed { Ok(()) => directed_at = Instant::now(), Err(_) => return },
            }
            let all = self.all.lock().unwrap_or_else(PoisonError::into_inner);
            for directive in directives.borrow().iter() {
                let is_parked = directive.is_parked && directed_at.elapsed() < LONGEST_PARKING;
                all.get(&directive.workload)
                    .and_then(Weak::upgrade)
                    .inspect(|gate| gate.follow(directive.proxies, is_parked));
            }
            let mut report: Vec<_> = all
                .iter()
                .filter_map(|(name, gate)| gate.upgrade()?.demand(name))
                .collect();
            report.sort_by(|a, b| a.workload.cmp(&b.workload));
            demand.send_if_modified(|known| std::mem::replace(known, report) != *known);
        }
    }
}

impl Gate {
    fn line(&self, backend: Id) -> Arc<tokio::sync::Mutex<()>> {
        self.lines
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get(backend, Default::default)
    }

    fn follow(&self, counted: u32, is_parked: bool) {
        let (mut counted_at, known) = (
            self.counted_at.lock().unwrap_or_else(PoisonError::into_inner),
            self.proxies.load(SeqCst),
        );
        let proxies = if counted < known && counted_at.is_some_and(|at| at.elapsed() < RECONNECTING) {
            known
        } else {
            *counted_at = Some(Instant::now());
            counted
        };
        if (
            self.proxies.swap(proxies, SeqCst),
            self.is_parked.swap(is_parked, SeqCst),
        ) != (proxies, is_parked)
        {
            self.room.notify_waiters();
        }
    }

    /// A request counts itself before it looks at `is_parked`. So a parked gate that reports none has let none by.
    fn demand(&self, workload: &Name) -> Option<Demand> {
        let (is_parked, now) = (self.is_parked.load(SeqCst), self.requests.load(SeqCst));
        let requests = self.peak.swap(now, SeqCst).max(now);
        (requests > 0 || is_parked).then(|| Demand {
            workload: workload.clone(),
            requests,
            is_parked,
        })
    }

    pub fn enter(self: &Arc<Self>) -> Ticket {
        self.peak.fetch_max(self.requests.fetch_add(1, SeqCst) + 1, SeqCst);
        Ticket {
            gate: self.clone(),
            seat: None,
            since: Instant::now(),
            refused: Vec::new(),
        }
    }
}

/// One request's place. It counts as demand for as long as it lives.
pub(crate) struct Ticket {
    gate: Arc<Gate>,
    seat: Option<Arc<AtomicU32>>,
    since: Instant,
    refused: Vec<(SocketAddr, Instant)>,
}

struct Held<'a>(&'a AtomicU32);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl Ticket {
    /// Waits for room. Returns the backend as it is by then, and the endpoint to use if there is no choice.
    pub async fn wait(
        &mut self,
        worker: &Worker,
        mut backend: Arc<Backend>,
        pinned: Option<SocketAddr>,
        deadline: Option<Instant>,
    ) -> Result<(Arc<Backend>, Option<SocketAddr>), Error> {
        let (gate, mut place) = (self.gate.clone(), None);
        loop {
            backend = worker.snapshot().backend(backend.id).cloned().unwrap_or(backend);
            let Some(scaling) = &backend.settings().scaling else {
                return Ok((backend, None));
            };
            let expiry = self.since + Duration::from_millis(scaling.start_timeout_ms);
            let (limit, error) = deadline
                .filter(|at| *at < expiry)
                .map_or((expiry, Error::StartTimeout), |at| (at, Error::RequestTimeout));
            if (place.is_some() || !self.refused.is_empty()) && Instant::now() >= limit {
                return Err(error);
            }
            let room = gate.room.notified();
            // Those that wait already go first.
            if let Some(address) = (place.is_some() || gate.held.load(SeqCst) == 0)
                .then(|| self.sit(worker, &backend, pinned))
                .flatten()
            {
                return Ok((backend, address));
            }
            if place.is_some() {
                let pause_ends = self
                    .refused
                    .iter()
                    .map(|(_, until)| *until)
                    .min()
                    .unwrap_or(Instant::now() + REPORTS);
                let _ = timeout_at(limit.min(pause_ends), room).await;
                continue;
            }
            let (earlier, held) = (gate.held.fetch_add(1, SeqCst), Held(&gate.held));
            if earlier >= scaling.max_pending {
                return Err(Error::QueueFull);
            }
            if earlier == 0 && (backend.spec.endpoints.addresses.is_empty() || gate.is_parked.load(SeqCst)) {
                gate.urgent.notify_one();
            }
            place = Some((
                held,
                timeout_at(limit, gate.line(backend.id).lock_owned())
                    .await
                    .map_err(|_| error)?,
            ));
        }
    }

    /// `None` when there is no room.
    fn sit(&mut self, worker: &Worker, backend: &Backend, pinned: Option<SocketAddr>) -> Option<Option<SocketAddr>> {
        self.refused.retain(|(_, until)| Instant::now() < *until);
        let endpoints = &backend.spec.endpoints;
        let failing = worker
            .upstreams
            .verdicts
            .borrow()
            .get(&backend.id)
            .cloned()
            .unwrap_or_default();
        let is_usable = |address: &SocketAddr| {
            !failing.contains(address) && !self.refused.iter().any(|(refused, _)| refused == address)
        };
        if self.gate.is_parked.load(SeqCst) {
            return None;
        }
        let Some(cap) = backend
            .settings()
            .scaling
            .as_ref()?
            .max_concurrency
            .filter(|_| endpoints.names.is_empty())
        else {
            return (endpoints.addresses.iter().any(is_usable)
                || (!endpoints.names.is_empty() && self.refused.is_empty()))
            .then_some(None);
        };
        let share = (cap / self.gate.proxies.load(SeqCst).max(1)).max(1);
        loop {
            let free = endpoints
                .addresses
                .iter()
                .zip(&backend.seats)
                .filter(|(address, taken)| is_usable(address) && taken.load(SeqCst) < share);
            let (address, taken) =
                free.min_by_key(|(address, taken)| (Some(**address) != pinned, taken.load(SeqCst)))?;
            if taken
                .fetch_update(SeqCst, SeqCst, |count| (count < share).then_some(count + 1))
                .is_ok()
            {
                self.seat = Some(taken.clone());
                return Some(Some(*address));
            }
        }
    }

    /// No connection could be made: to this endpoint, or to any if it is `None`.
    pub fn refused(&mut self, backend: &Backend, address: Option<SocketAddr>) {
        self.leave_seat();
        let unnamed = SocketAddr::from(([0; 4], 0));
        let all = backend
            .spec
            .endpoints
            .addresses
            .iter()
            .chain([&unnamed])
            .filter(|one| address.is_none_or(|address| address == **one));
        self.refused
            .extend(all.map(|address| (*address, Instant::now() + PAUSE)));
    }

    fn leave_seat(&mut self) {
        if self
            .seat
            .take()
            .inspect(|taken| _ = taken.fetch_sub(1, SeqCst))
            .is_some()
            && self.gate.held.load(SeqCst) > 0
        {
            self.gate.room.notify_waiters();
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.leave_seat();
        self.gate.requests.fetch_sub(1, SeqCst);
    }
}
