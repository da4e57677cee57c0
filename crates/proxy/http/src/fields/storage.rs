//! Where a message's fields are kept. A thread uses its storage again, so that a message allocates nothing for it, and
//! a head is small to move.

use std::ops::{Deref, DerefMut};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use portico_net::Spares;

use super::{Line, name_filter::NameFilter};
use crate::names::Roles;

/// Storage that has grown to more fields than this is not kept.
const MOST_SPARE_FIELDS: usize = 48;

thread_local! {
    static SPARE_STORAGE: Spares<Box<Storage>> = const { Spares::new() };
}

pub fn free_spare_fields() {
    SPARE_STORAGE.with(Spares::free);
}

#[derive(Clone)]
pub(super) struct Storage {
    pub source: Bytes,
    pub lines: Vec<Line>,
    /// An HTTP/2 message has this in place of lines.
    pub map: Option<HeaderMap>,
    /// They follow those that came.
    pub added: Vec<(HeaderName, HeaderValue)>,
    pub names: NameFilter,
    /// Of the fields that came, removed ones included.
    pub roles: Roles,
    /// Of the names and values that are not in `source`, removed ones included.
    pub other_bytes: usize,
}

static EMPTY: Storage = Storage::new();

impl Storage {
    const fn new() -> Self {
        Self {
            source: Bytes::new(),
            lines: Vec::new(),
            map: None,
            added: Vec::new(),
            names: NameFilter::EMPTY,
            roles: Roles::NONE,
            other_bytes: 0,
        }
    }

    /// Nothing of the message is left afterwards. The pattern names each field, so a new one cannot be forgotten.
    fn clear(&mut self) {
        let Self {
            source,
            lines,
            map,
            added,
            names,
            roles,
            other_bytes,
        } = self;
        *source = Bytes::new();
        lines.clear();
        *map = None;
        added.clear();
        *names = NameFilter::EMPTY;
        *roles = Roles::NONE;
        *other_bytes = 0;
    }
}

/// It has no storage until it is first written to, and gives that back to the thread when it is dropped.
#[derive(Clone, Default)]
pub(super) struct LazyStorage(Option<Box<Storage>>);

impl LazyStorage {
    pub fn is_unused(&self) -> bool {
        self.0.is_none()
    }
}

impl Deref for LazyStorage {
    type Target = Storage;

    fn deref(&self) -> &Storage {
        self.0.as_deref().unwrap_or(&EMPTY)
    }
}

impl DerefMut for LazyStorage {
    #[inline]
    fn deref_mut(&mut self) -> &mut Storage {
        self.0.get_or_insert_with(take_spare)
    }
}

#[inline(never)]
fn take_spare() -> Box<Storage> {
    SPARE_STORAGE
        .with(Spares::take)
        .unwrap_or_else(|| Box::new(Storage::new()))
}

#[inline(never)]
fn keep_spare(mut storage: Box<Storage>) {
    if storage.lines.capacity().max(storage.added.capacity()) <= MOST_SPARE_FIELDS {
        storage.clear();
        // This fails only while the thread is ending.
        let _ = SPARE_STORAGE.try_with(|spares| spares.keep(storage));
    }
}

impl Drop for LazyStorage {
    #[inline]
    fn drop(&mut self) {
        if let Some(storage) = self.0.take() {
            keep_spare(storage);
        }
    }
}
