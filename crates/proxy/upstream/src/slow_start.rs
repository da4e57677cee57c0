//! Gives a new endpoint a share of the requests that grows with its age.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use portico_net::{Id, SharedState, roughly_now};
use tokio::time::Instant;

const FIRST_WEIGHT: f32 = 0.1;

pub(crate) struct SlowStart {
    window: Duration,
    /// When this proxy first knew each endpoint, sorted by address.
    arrivals: Vec<(SocketAddr, Arc<Instant>)>,
    first_arrival: Instant,
}

impl SlowStart {
    /// `known` has the arrivals that earlier versions of the backend have noted.
    pub fn new(backend: Id, addresses: &[SocketAddr], window: Duration, known: &mut SharedState<Instant>) -> Self {
        let now = Instant::now();
        let mut slow_start = Self {
            window,
            arrivals: Vec::new(),
            first_arrival: now,
        };
        for address in addresses {
            let arrival = known.get_or_make(Id::of_settings(&(backend, address)), || now);
            slow_start.first_arrival = slow_start.first_arrival.min(*arrival);
            slow_start.arrivals.push((*address, arrival));
        }
        slow_start
    }

    /// Decides by chance. Weights count against the oldest endpoint's, so those that came together share equally.
    pub fn passes_over(&self, address: SocketAddr) -> bool {
        let Ok(index) = self.arrivals.binary_search_by_key(&address, |(known, _)| *known) else {
            return false;
        };
        fastrand::f32() * self.weight(self.first_arrival) > self.weight(*self.arrivals[index].1)
    }

    fn weight(&self, arrival: Instant) -> f32 {
        let age = roughly_now().saturating_duration_since(arrival);
        age.div_duration_f32(self.window).clamp(FIRST_WEIGHT, 1.0)
    }
}
