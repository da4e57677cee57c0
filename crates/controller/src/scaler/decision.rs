//! How many replicas a Deployment should have: more at once, and fewer only after a while.

use std::time::Duration;

use portico_translate::Scaler as Rules;
use tokio::time::Instant;

/// How long demand must stay lower before pods go, unless the idle timeout is shorter.
const STABILITY: Duration = Duration::from_secs(60);

/// What is remembered of a Deployment's demand.
pub(super) struct History {
    last_request: Instant,
    surplus: Option<Surplus>,
}

/// A time in which fewer replicas would have done.
struct Surplus {
    since: Instant,
    most_needed: u32,
}

impl History {
    pub fn new(last_request: Instant) -> Self {
        Self {
            last_request,
            surplus: None,
        }
    }

    pub fn note_request(&mut self, at: Instant) {
        self.last_request = self.last_request.max(at);
    }

    pub fn decide(&mut self, rules: &Rules, replicas: u32, requests: u32, now: Instant) -> u32 {
        let quiet_for = now.saturating_duration_since(self.last_request);
        let is_idle = requests == 0 && (replicas == 0 || quiet_for >= rules.idle_timeout);
        let mut needed = requests.div_ceil(rules.target_concurrency);
        if !is_idle {
            needed = needed.max(1);
        }
        let needed = needed.max(rules.min_replicas).min(rules.max_replicas);

        let earlier = self.surplus.take();
        if needed >= replicas || is_idle {
            return needed;
        }
        if replicas > rules.max_replicas {
            return rules.max_replicas;
        }
        let mut surplus = earlier.unwrap_or(Surplus {
            since: now,
            most_needed: needed,
        });
        surplus.most_needed = surplus.most_needed.max(needed);
        if now - surplus.since >= STABILITY.min(rules.idle_timeout) {
            return surplus.most_needed;
        }
        self.surplus = Some(surplus);
        replicas
    }
}

#[cfg(test)]
mod tests {
    use portico_api::{Kind, NamespacedName};

    use super::*;

    #[test]
    fn it_grows_at_once_and_shrinks_after_a_while() {
        let rules = Rules {
            policy: (NamespacedName::default().of_kind(Kind::BackendPolicy), "".into()),
            min_replicas: 0,
            max_replicas: 6,
            target_concurrency: 10,
            idle_timeout: Duration::from_secs(100),
        };
        let start = Instant::now();
        let mut history = History::new(start);
        let mut replicas = 0;
        for (second, requests, expected) in [
            (0, 0, 0),
            (1, 1, 1),
            (2, 500, 6),
            (3, 5, 6),
            (30, 25, 6),
            (63, 5, 3),
            (64, 0, 3),
            (124, 0, 1),
            (162, 0, 1),
            (163, 0, 0),
        ] {
            let now = start + Duration::from_secs(second);
            if requests > 0 {
                history.note_request(now);
            }
            replicas = history.decide(&rules, replicas, requests, now);
            assert_eq!(replicas, expected, "at {second} s");
        }
    }
}
