//! What one thread remembers for its filters. Each filter is given only its own part.

use std::{rc::Rc, sync::Arc};

use portico_upstream::Upstreams;

use crate::{Counters, basic_auth::VerifiedPasswords, jwt::KeySets, mirror::Mirrors, rate_limit::RateStores};

pub struct FilterState {
    pub(crate) upstreams: Rc<Upstreams>,
    pub(crate) passwords: VerifiedPasswords,
    pub(crate) key_sets: KeySets,
    pub(crate) rate_stores: RateStores,
    pub(crate) mirrors: Mirrors,
}

impl FilterState {
    pub fn new(upstreams: &Rc<Upstreams>, counters: &Arc<Counters>) -> Self {
        Self {
            upstreams: upstreams.clone(),
            passwords: VerifiedPasswords::default(),
            key_sets: KeySets::new(upstreams.clone()),
            rate_stores: RateStores::new(upstreams.clone(), counters.clone()),
            mirrors: Mirrors::new(upstreams.clone(), counters.clone()),
        }
    }

    /// Gives up the mirrored requests that are in progress.
    pub fn abandon_mirrors(&self) {
        self.mirrors.abandon_all();
    }

    /// Forgets what is no longer used.
    pub fn sweep(&self) {
        self.key_sets.sweep();
        self.rate_stores.sweep();
    }
}
