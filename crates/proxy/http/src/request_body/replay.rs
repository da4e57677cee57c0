//! The start of a request's body, kept for another attempt.

use bytes::Bytes;
use http::HeaderName;
use portico_net::{
    budget::{self, Charge, Pressure},
    limits,
};

use crate::{Chunk, Fields};

/// The data is copied into one piece, since each chunk could keep a whole read buffer alive.
#[derive(Default)]
pub(super) struct Replay {
    data: Vec<u8>,
    trailers: Option<Fields>,
    charge: Charge,
    /// Without one, it follows how short memory is.
    capacity: Option<usize>,
    unread: Unread,
}

/// What the reader is still to get from here, before it goes on with the source.
#[derive(Clone, Copy, Default, PartialEq)]
enum Unread {
    All,
    Trailers,
    #[default]
    Nothing,
}

impl Replay {
    pub fn of(data: Bytes) -> Self {
        Self::unread(data.into(), None)
    }

    pub fn copy(&self) -> Self {
        Self::unread(self.data.clone(), self.trailers.clone())
    }

    fn unread(data: Vec<u8>, trailers: Option<Fields>) -> Self {
        let mut replay = Self {
            data,
            trailers,
            ..Self::default()
        };
        replay.update_charge();
        replay.rewind();
        replay
    }

    pub fn data(&self) -> &[u8] {
        &self.data
    }

    pub fn set_capacity(&mut self, bytes: usize) {
        self.capacity = Some(bytes);
    }

    pub fn remove_trailer(&mut self, name: &HeaderName) {
        if let Some(trailers) = &mut self.trailers {
            trailers.remove_every_spelling(name);
        }
    }

    /// Adds a chunk that the reader is getting from the source. Returns whether there was room for it.
    pub fn keep(&mut self, chunk: &Chunk) -> bool {
        match chunk {
            Chunk::Data(data) if !self.has_room_for(data.len()) => return false,
            Chunk::Data(data) => self.data.extend_from_slice(data),
            Chunk::Trailers(trailers) => self.trailers = Some(trailers.clone()),
        }
        self.update_charge();
        true
    }

    fn has_room_for(&self, bytes: usize) -> bool {
        let total = self.data.len() + bytes;
        match self.capacity {
            Some(capacity) => total <= capacity,
            None if total <= limits::SHORT_REPLAY_BYTES => true,
            None => total <= limits::REPLAY_BYTES && budget::memory_pressure() == Pressure::Low,
        }
    }

    fn update_charge(&mut self) {
        let of_trailers = self.trailers.as_ref().map_or(0, |trailers| trailers.footprint());
        self.charge.set(self.data.capacity() + of_trailers);
    }

    pub fn rewind(&mut self) {
        self.unread = if self.data.is_empty() {
            self.after_data()
        } else {
            Unread::All
        };
    }

    fn after_data(&self) -> Unread {
        match self.trailers {
            Some(_) => Unread::Trailers,
            None => Unread::Nothing,
        }
    }

    pub fn is_read(&self) -> bool {
        self.unread == Unread::Nothing
    }

    pub fn read(&mut self) -> Option<Chunk> {
        match self.unread {
            Unread::All => {
                self.unread = self.after_data();
                Some(Chunk::Data(Bytes::copy_from_slice(&self.data)))
            }
            Unread::Trailers => {
                self.unread = Unread::Nothing;
                self.trailers.clone().map(Chunk::Trailers)
            }
            Unread::Nothing => None,
        }
    }
}
