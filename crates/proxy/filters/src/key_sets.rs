//! Key sets that are fetched from a URL.

use std::rc::Rc;

use portico_ir::jwks::{self, Key};
use portico_net::limits;
use portico_upstream::{Upstreams, side_call::Server};

use crate::fetched::Fetched;

/// One thread's.
pub(crate) struct KeySets {
    upstreams: Rc<Upstreams>,
    sets: Fetched<Vec<Key>>,
}

impl KeySets {
    pub fn new(upstreams: Rc<Upstreams>) -> Self {
        Self {
            upstreams,
            sets: Fetched::default(),
        }
    }

    /// It waits for a fetch only if the key is not known. `None` means that there are no keys to be had.
    pub async fn get(&self, server: &Server, key_id: Option<&str>) -> Option<Rc<Vec<Key>>> {
        let has_key = |keys: &Vec<Key>| key_id.is_none() || keys.iter().any(|key| key.id.as_deref() == key_id);
        let fetch = || fetch(self.upstreams.clone(), server.clone());
        self.sets.get(server.id, has_key, fetch).await
    }

    pub fn sweep(&self) {
        self.sets.sweep();
    }
}

async fn fetch(upstreams: Rc<Upstreams>, server: Server) -> Option<Vec<Key>> {
    let json = server.get(&upstreams, limits::CONNECT_TIMEOUT).await.ok()?;
    let keys = jwks::parse(&json).inspect_err(|cause| server.warn("cannot use a key set", cause));
    keys.ok()
}
