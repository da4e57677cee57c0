//! What one thread remembers for its filters. Each filter is given only its own part.

use std::{rc::Rc, sync::Arc};

use portico_upstream::Upstreams;

use crate::{
    Counters,
    basic_auth::VerifiedPasswords,
    compression::free_spare_encoder,
    jwt::{KeySets, VerifiedTokens},
    mirror::Mirrors,
    rate_limit::RateStores,
};

pub struct FilterState {
    pub(crate) upstreams: Rc<Upstreams>,
    pub(crate) passwords: VerifiedPasswords,
    pub(crate) key_sets: KeySets,
    pub(crate) tokens: VerifiedTokens,
    pub(crate) rate_stores: RateStores,
    pub(crate) mirrors: Mirrors,
}

impl FilterState {
    pub fn new(upstreams: &Rc<Upstreams>, counters: &Arc<Counters>) -> Self {
        Self {
            upstreams: upstreams.clone(),
            passwords: VerifiedPasswords::default(),
            key_sets: KeySets::new(upstreams.clone()),
            tokens: VerifiedTokens::default(),
            rate_stores: RateStores::new(upstreams.clone(), counters.clone()),
            mirrors: Mirrors::new(upstreams.clone(), counters.clone()),
        }
    }

    /// Gives up what can be done without: the mirrored requests in progress, and the tokens that are remembered.
    pub fn relieve(&self) {
        self.mirrors.abandon_all();
        self.tokens.clear();
    }

    /// Forgets what is no longer used.
    pub fn sweep(&self) {
        self.key_sets.sweep();
        self.tokens.sweep();
        free_spare_encoder();
        self.rate_stores.sweep();
    }
}
