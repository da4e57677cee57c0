//! Counts the requests for each workload that scales, and holds them while no endpoint has room.
//!
//! All threads share a workload's counts. A request that need not wait touches only atomics.

mod ticket;
mod workload;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use portico_ir::{Demand, Directive, Name};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, MissedTickBehavior, interval},
};

pub(crate) use self::{
    ticket::{Candidates, Room, Ticket},
    workload::Workload,
};

const REPORT_INTERVAL: Duration = Duration::from_secs(1);
/// A leader that parks a workload and then dies must not keep it closed.
const LONGEST_PARKING: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Activator {
    workloads: Mutex<HashMap<Name, Weak<Workload>>>,
    /// There is news that should not wait for the next report.
    urgent: Arc<Notify>,
}

impl Activator {
    pub(crate) fn workload(&self, name: &Name) -> Arc<Workload> {
        let mut workloads = self.workloads.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = workloads.get(name).and_then(Weak::upgrade) {
            return known;
        }
        if workloads.len() == workloads.capacity() {
            workloads.retain(|_, workload| workload.strong_count() > 0);
        }
        let workload = Arc::new(Workload::new(self.urgent.clone()));
        workloads.insert(name.clone(), Arc::downgrade(&workload));
        self.urgent.notify_one();
        workload
    }

    /// Has the held requests look again. Call it once every thread has the new endpoints.
    pub fn release(&self, workloads: &[Name]) {
        for name in workloads {
            self.workload(name).room.notify_waiters();
        }
    }

    /// Follows the scaler's directives and reports the demand to it, until the directives end.
    pub async fn run(&self, mut directives: watch::Receiver<Vec<Directive>>, demand: watch::Sender<Vec<Demand>>) {
        let mut ticks = interval(REPORT_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut directed_at = Instant::now();
        loop {
            tokio::select! {
                _ = ticks.tick() => {}
                () = self.urgent.notified() => {}
                changed = directives.changed() => match changed {
                    Ok(()) => directed_at = Instant::now(),
                    Err(_) => return,
                },
            }
            self.follow(&directives.borrow(), directed_at);
            let report = self.take_demand();
            if *demand.borrow() != report {
                demand.send_replace(report);
            }
        }
    }

    fn follow(&self, directives: &[Directive], directed_at: Instant) {
        let workloads = self.workloads.lock().unwrap_or_else(PoisonError::into_inner);
        for directive in directives {
            if let Some(workload) = workloads.get(&directive.workload).and_then(Weak::upgrade) {
                let is_parked = directive.is_parked && directed_at.elapsed() < LONGEST_PARKING;
                workload.follow(directive.proxies, is_parked);
            }
        }
    }

    fn take_demand(&self) -> Vec<Demand> {
        let workloads = self.workloads.lock().unwrap_or_else(PoisonError::into_inner);
        let mut report = Vec::new();
        for (name, workload) in workloads.iter() {
            if let Some(workload) = workload.upgrade() {
                report.extend(workload.take_demand(name));
            }
        }
        report.sort_by(|a, b| a.workload.cmp(&b.workload));
        report
    }
}
