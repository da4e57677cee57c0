//! Whether the traffic threads are alive, for `/healthz`.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

/// A thread shows signs of life every few seconds. After this long with none, it is taken to be stuck.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// That of all of a proxy's threads. Cloning it is cheap.
#[derive(Clone, Default)]
pub struct Health(pub(crate) Vec<Pulse>);

impl Health {
    /// What is wrong, if some thread cannot serve traffic.
    pub fn problem(&self) -> Option<&'static str> {
        self.0.iter().find_map(Pulse::problem)
    }
}

/// One thread's.
#[derive(Clone)]
pub(crate) struct Pulse(Arc<Mutex<State>>);

enum State {
    Alive { last_beat: Instant },
    Dead(&'static str),
}

impl Pulse {
    pub fn new() -> Self {
        let last_beat = Instant::now();
        Self(Arc::new(Mutex::new(State::Alive { last_beat })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn beat(&self) {
        if let State::Alive { last_beat } = &mut *self.state() {
            *last_beat = Instant::now();
        }
    }

    fn problem(&self) -> Option<&'static str> {
        match *self.state() {
            State::Alive { last_beat } if last_beat.elapsed() < LONGEST_SILENCE => None,
            State::Alive { .. } => Some("a traffic thread is stuck"),
            State::Dead(problem) => Some(problem),
        }
    }

    /// For work that the thread cannot do without.
    pub fn vital(&self, problem: &'static str) -> Vital {
        Vital {
            pulse: Some(self.clone()),
            problem,
        }
    }
}

/// Its thread counts as dead if it is dropped, as it is by a panic, before it is dismissed.
pub(crate) struct Vital {
    pulse: Option<Pulse>,
    problem: &'static str,
}

impl Vital {
    pub fn dismiss(mut self) {
        self.pulse = None;
    }
}

impl Drop for Vital {
    fn drop(&mut self) {
        if let Some(pulse) = &self.pulse {
            *pulse.state() = State::Dead(self.problem);
        }
    }
}
