//! What each task did in its last run.

use std::{hash::BuildHasher, mem};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use slab::Slab;

use super::{Dependency, Emission};
use crate::stages::{Link, Task};

/// Stands for a task while it has a record. It is smaller than the task, and quicker to compare.
pub(super) type TaskId = u32;

#[derive(Default)]
pub(super) struct Record {
    pub reads: Box<[Dependency]>,
    pub links: Box<[Link]>,
    pub emissions: Box<[Emission]>,
}

#[derive(Default)]
pub(super) struct Records {
    rows: Slab<Row>,
    /// By the hash of the task, which is stored only in its row.
    ids: HashTable<TaskId>,
    hasher: RandomState,
}

struct Row {
    task: Task,
    record: Record,
}

impl Records {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.ids.is_empty()
    }

    pub fn task(&self, id: TaskId) -> &Task {
        &self.rows[id as usize].task
    }

    /// Takes out a task's record, which is empty for a new task. Follow it with [`Self::put`] or [`Self::remove`].
    pub fn take(&mut self, task: &Task) -> (TaskId, Record) {
        let hash = self.hasher.hash_one(task);
        if let Some(&id) = self.ids.find(hash, |id| self.task(*id) == task) {
            return (id, mem::take(&mut self.rows[id as usize].record));
        }
        let row = Row {
            task: task.clone(),
            record: Record::default(),
        };
        // Memory runs out long before the IDs do.
        let id = self.rows.insert(row) as TaskId;
        let hash_of = |id: &TaskId| self.hasher.hash_one(&self.rows[*id as usize].task);
        self.ids.insert_unique(hash, id, hash_of);
        (id, Record::default())
    }

    pub fn put(&mut self, id: TaskId, record: Record) {
        self.rows[id as usize].record = record;
    }

    pub fn remove(&mut self, id: TaskId) {
        let row = self.rows.remove(id as usize);
        let hash = self.hasher.hash_one(&row.task);
        if let Ok(entry) = self.ids.find_entry(hash, |other| *other == id) {
            entry.remove();
        }
    }
}
