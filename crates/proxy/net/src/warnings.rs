//! Warnings that may come with every request. The first of each kind is logged at once, and the rest as a count.
//!
//! A thread counts by itself. It takes the shared lock for the first of a kind after each sweep, and at the sweep.

use std::{
    cell::RefCell,
    collections::hash_map::Entry,
    fmt::{self, Display},
    mem,
    net::{IpAddr, SocketAddr},
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use foldhash::HashMap;

use crate::Id;

/// The time between two counts doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_secs(4);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// Past so many, further subjects are counted together.
const MOST_KINDS: usize = 1024;
const RECENT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Warning {
    pub subject: Subject,
    /// As in the metrics and the access log.
    pub reason: &'static str,
    /// What has happened, in plain words.
    pub text: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Subject {
    Backend(SocketAddr),
    /// The port of a listener.
    Port(u16),
    /// Who has called a sidecar's pod, and on which port.
    Caller(IpAddr, u16),
    /// A server that a policy calls. The cause names its URL.
    Server(Id),
    /// The cause names it.
    Policy(Id),
    Proxy,
}

impl Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Backend(address) => write!(formatter, "backend {address}"),
            Self::Port(number) => write!(formatter, "port {number}"),
            Self::Caller(address, port) => write!(formatter, "caller {address} on port {port}"),
            Self::Server(_) => formatter.write_str("side call"),
            Self::Policy(_) => formatter.write_str("policy"),
            Self::Proxy => formatter.write_str("proxy"),
        }
    }
}

struct Tally {
    unreported: u64,
    last_report: Instant,
    pause: Duration,
    last_seen: Instant,
    last_cause: Option<String>,
}

thread_local! {
    static COUNTS: RefCell<HashMap<Warning, u64>> = RefCell::default();
}

fn tallies() -> MutexGuard<'static, HashMap<Warning, Tally>> {
    static TALLIES: LazyLock<Mutex<HashMap<Warning, Tally>>> = LazyLock::new(Mutex::default);
    TALLIES.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Warning {
    /// `cause` is what the system or a library said. It is logged only for the first.
    pub fn report(self, cause: Option<&dyn Display>) {
        COUNTS.with_borrow_mut(|counts| match counts.entry(self.within_bound(counts)) {
            Entry::Occupied(mut count) => *count.get_mut() += 1,
            Entry::Vacant(vacant) => {
                vacant.insert(0);
                self.add_to_tally(1, cause);
            }
        });
    }

    fn within_bound<T>(self, known: &HashMap<Self, T>) -> Self {
        if known.len() < MOST_KINDS || known.contains_key(&self) {
            return self;
        }
        Self {
            subject: Subject::Proxy,
            ..self
        }
    }

    fn add_to_tally(self, count: u64, cause: Option<&dyn Display>) {
        // As a string, it is escaped.
        let cause = cause.map(ToString::to_string);
        let mut tallies = tallies();
        let key = self.within_bound(&tallies);
        match tallies.entry(key) {
            Entry::Occupied(mut tally) => {
                let tally = tally.get_mut();
                tally.unreported += count;
                tally.last_seen = Instant::now();
                if cause.is_some() {
                    tally.last_cause = cause;
                }
            }
            Entry::Vacant(vacant) => {
                vacant.insert(Tally {
                    unreported: count - 1,
                    last_report: Instant::now(),
                    pause: FIRST_PAUSE,
                    last_seen: Instant::now(),
                    last_cause: cause.clone(),
                });
                tracing::warn!(reason = %self.reason, cause, "{}: {}", self.subject, self.text);
            }
        }
    }
}

/// The kinds that came in the last minute, each with its latest known cause.
pub fn recent() -> Vec<(Warning, Option<String>)> {
    let mut recent = Vec::new();
    for (warning, tally) in tallies().iter() {
        if tally.last_seen.elapsed() < RECENT {
            recent.push((*warning, tally.last_cause.clone()));
        }
    }
    recent
}

/// Logs the counts that are due. A kind that has not come for a long time is forgotten, so its next is a first again.
pub fn sweep() {
    log_counts(|tally| tally.last_report.elapsed() >= tally.pause);
    tallies().retain(|_, tally| tally.unreported > 0 || tally.last_report.elapsed() < 2 * LONGEST_PAUSE);
}

/// Logs all counts, since the process is ending.
pub fn flush() {
    log_counts(|_| true);
}

fn log_counts(is_due: impl Fn(&Tally) -> bool) {
    for (warning, count) in COUNTS.with_borrow_mut(mem::take) {
        if count > 0 {
            warning.add_to_tally(count, None);
        }
    }
    for (warning, tally) in tallies().iter_mut() {
        if tally.unreported > 0 && is_due(tally) {
            let count = mem::take(&mut tally.unreported);
            // Only the cause says which policy it is, and whom it has refused.
            let cause = match warning.subject {
                Subject::Policy(_) => tally.last_cause.as_ref(),
                _ => None,
            };
            tracing::warn!(reason = %warning.reason, count, cause, "{}: again: {}", warning.subject, warning.text);
            tally.last_report = Instant::now();
            tally.pause = LONGEST_PAUSE.min(tally.pause * 2);
        }
    }
}
