//! State that outlives a snapshot: it is handed to the next one for as long as some snapshot holds it.

use std::{
    convert::Infallible,
    sync::{Arc, Weak},
};

use foldhash::HashMap;

use super::Id;

pub(crate) struct Lasting<T>(HashMap<Id, Weak<T>>);

impl<T> Default for Lasting<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T> Lasting<T> {
    pub fn get(&mut self, id: Id, make: impl FnOnce() -> T) -> Arc<T> {
        let Ok(state) = self.try_get(id, || Ok::<_, Infallible>(make()));
        state
    }

    pub fn try_get<E>(&mut self, id: Id, make: impl FnOnce() -> Result<T, E>) -> Result<Arc<T>, E> {
        if let Some(known) = self.0.get(&id).and_then(Weak::upgrade) {
            return Ok(known);
        }
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, state| state.strong_count() > 0);
        }
        let state = Arc::new(make()?);
        self.0.insert(id, Arc::downgrade(&state));
        Ok(state)
    }
}
