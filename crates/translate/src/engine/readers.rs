//! Which tasks have read each key, and so must run again when its value changes.

use std::collections::BTreeSet;

use super::{Dependency, records::TaskId};

#[derive(Default)]
pub(super) struct Readers(BTreeSet<Read>);

/// There are dozens for each route, so it has no padding.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed(4))]
struct Read {
    dependency: Dependency,
    task: TaskId,
}

impl Readers {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, dependency: Dependency, task: TaskId) {
        self.0.insert(Read { dependency, task });
    }

    pub fn remove(&mut self, dependency: Dependency, task: TaskId) {
        self.0.remove(&Read { dependency, task });
    }

    pub fn of(&self, dependency: Dependency) -> impl Iterator<Item = TaskId> {
        let first = Read { dependency, task: 0 };
        let last = Read {
            dependency,
            task: TaskId::MAX,
        };
        self.0.range(first..=last).map(|read| read.task)
    }
}
