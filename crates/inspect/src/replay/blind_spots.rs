//! The hosts whose rules go by something that a log may lack.

use std::collections::{BTreeSet, HashMap};

use portico_api::Name;
use portico_ir::{self as ir, hostname};

use super::log::{Logged, Place};
use crate::World;

#[derive(Default)]
struct Needs {
    headers: BTreeSet<Name>,
    query: bool,
}

/// By Gateway, and then by the index key of a hostname.
#[derive(Default)]
pub(super) struct BlindSpots(HashMap<Name, HashMap<String, Needs>>);

impl BlindSpots {
    pub fn new(worlds: [&World; 2]) -> Self {
        let mut spots = Self::default();
        for config in worlds.into_iter().flat_map(|world| world.configs.values()) {
            for (key, route) in config.routes() {
                spots.add(&key.gateway, route);
            }
        }
        spots
    }

    fn add(&mut self, gateway: &Name, route: &ir::Route) {
        for spec in route.rules.iter().flat_map(|rule| rule.matches.iter()) {
            if spec.headers.is_empty() && spec.query.is_empty() {
                continue;
            }
            let hosts = self.0.entry(gateway.clone()).or_default();
            for name in route.attachments.iter().flat_map(|attachment| &attachment.hostnames) {
                let needs = hosts.entry(hostname::index_key(name).into()).or_default();
                needs.headers.extend(spec.headers.iter().map(|(name, _)| name.clone()));
                needs.query |= !spec.query.is_empty();
            }
        }
    }

    /// Adds to `lacking` what the line does not have. Returns whether there is any such thing.
    pub fn check(&self, gateway: &Name, host: &str, logged: &Logged, lacking: &mut BTreeSet<String>) -> bool {
        let Some(hosts) = self.0.get(gateway) else {
            return false;
        };
        let mut is_blind = false;
        for needs in hostname::candidates(host).filter_map(|key| hosts.get(key)) {
            for name in &needs.headers {
                if **name != *"user-agent" && !logged.headers.iter().any(|(own, _)| **own == **name) {
                    is_blind = true;
                    lacking.insert(format!("the header {name}"));
                }
            }
            if needs.query && matches!(logged.place, Place::Portico { .. }) {
                is_blind = true;
                lacking.insert("the query".into());
            }
        }
        is_blind
    }
}
