//! State that outlives a snapshot of the config. It is handed to the next one for as long as some snapshot holds it.

use std::{
    convert::Infallible,
    sync::{Arc, Weak},
};

use foldhash::HashMap;

use crate::Id;

pub struct SharedState<T>(HashMap<Id, Weak<T>>);

impl<T> Default for SharedState<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T> SharedState<T> {
    pub fn get_or_make(&mut self, id: Id, make: impl FnOnce() -> T) -> Arc<T> {
        let Ok(state) = self.get_or_try(id, || Ok::<_, Infallible>(make()));
        state
    }

    pub fn get_or_try<E>(&mut self, id: Id, make: impl FnOnce() -> Result<T, E>) -> Result<Arc<T>, E> {
        if let Some(known) = self.0.get(&id).and_then(Weak::upgrade) {
            return Ok(known);
        }
        // Forgetting the dead entries before the map would grow keeps it in proportion to the living ones.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, state| state.strong_count() > 0);
        }
        let state = Arc::new(make()?);
        self.0.insert(id, Arc::downgrade(&state));
        Ok(state)
    }
}
