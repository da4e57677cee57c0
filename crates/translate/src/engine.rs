//! Runs the tasks that a change wakes, in the order of their stages.
//!
//! A task reads through a [`Cx`], and produces rows, index links and emissions. Only differences from its previous run
//! wake other tasks or reach the output.

mod context;
mod readers;
mod records;
mod table;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use portico_api::ObjectKey;

pub(crate) use self::{
    context::{Cx, Emission},
    table::{Changed, Dependency, Index, Table},
};
use self::{readers::Readers, records::Records};
use crate::{
    Output, Settings,
    stages::{Db, Link, LoweredObject, Task},
};

#[derive(Default)]
pub struct Translator {
    settings: Settings,
    db: Db,
    records: Records,
    readers: Readers,
    dirty: BTreeSet<Task>,
    output: Output,
    wanted: BTreeMap<ObjectKey, bool>,
    runs: u64,
}

impl Translator {
    pub fn new(settings: Settings) -> Self {
        let mut translator = Self {
            settings,
            ..Self::default()
        };
        if translator.settings.ingress.is_some() {
            translator.update(
                |db| db.serves_ingress.set((), Some(())),
                [Task::IngressSetup, Task::IngressFront],
            );
        }
        translator
    }

    pub(crate) fn db(&self) -> &Db {
        &self.db
    }

    /// Brings everything up to date, and returns what changed.
    pub fn take_output(&mut self) -> Output {
        self.settle();
        mem::take(&mut self.output)
    }

    /// The Secrets and ConfigMaps that came into use (`true`) or went out of it, so that no others need be read.
    pub fn take_wanted(&mut self) -> BTreeMap<ObjectKey, bool> {
        self.settle();
        mem::take(&mut self.wanted)
    }

    /// How many tasks have run so far.
    pub fn runs(&self) -> u64 {
        self.runs
    }

    /// How many tasks it holds the results of.
    pub fn rows(&self) -> usize {
        self.records.len()
    }

    /// How many tasks, and reads of theirs, are stored.
    pub fn size(&self) -> usize {
        self.records.len() + self.readers.len()
    }

    /// Whether nothing at all is stored.
    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.readers.is_empty() && self.db.is_empty()
    }

    pub(crate) fn update(&mut self, write: impl FnOnce(&mut Db) -> Changed, roots: impl IntoIterator<Item = Task>) {
        let changed = write(&mut self.db);
        if changed.is_any() {
            self.dirty.extend(roots);
            self.wake(changed);
        }
    }

    fn wake(&mut self, changed: Changed) {
        for dependency in changed.dependencies() {
            for reader in self.readers.of(dependency) {
                self.dirty.insert(self.records.task(reader).clone());
            }
        }
    }

    fn settle(&mut self) {
        while let Some(task) = self.dirty.pop_first() {
            self.runs += 1;
            self.run(task);
        }
    }

    fn run(&mut self, task: Task) {
        let (id, old) = self.records.take(&task);
        let cx = Cx::new(&self.db, &self.settings);
        let is_rooted = task.is_rooted(&self.db);
        let row = if is_rooted { task.run(&cx) } else { None };
        let lowered = cx.take_lowered();
        let new = cx.finish();
        for (key, object) in lowered {
            self.set_lowered(&key, Some(object));
        }

        for read in missing(&old.reads, &new.reads) {
            self.readers.remove(*read, id);
        }
        for read in missing(&new.reads, &old.reads) {
            self.readers.add(*read, id);
        }
        for link in missing(&new.links, &old.links) {
            self.link(link, true);
        }
        for link in missing(&old.links, &new.links) {
            self.link(link, false);
        }
        for emission in &old.emissions {
            if !new.emissions.iter().any(|other| other.has_key_of(emission)) {
                emission.publish(&mut self.output, false);
            }
        }
        for emission in &new.emissions {
            if !old.emissions.contains(emission) {
                emission.publish(&mut self.output, true);
            }
        }
        for changed in task.store(&mut self.db, row) {
            self.wake(changed);
        }
        if is_rooted {
            self.records.put(id, new);
        } else {
            self.records.remove(id);
        }
    }

    fn set_lowered(&mut self, key: &ObjectKey, object: Option<LoweredObject>) {
        self.update(|db| db.lowered.set(key.clone(), object), Task::rooted_in(key));
    }

    fn link(&mut self, link: &Link, present: bool) {
        let changed = self.db.link(link, present);
        self.wake(changed);
        if changed.is_first_or_last {
            self.dirty.extend(Task::rooted_in_link(link));
            if let Link::Lowering(key, ()) = link
                && !present
            {
                self.set_lowered(key, None);
            }
            if let Link::Wanted(key, _) = link
                && self.wanted.remove(key).is_none()
            {
                self.wanted.insert(key.clone(), present);
            }
        }
    }
}

/// The items of one sorted slice that another lacks.
fn missing<'a, T: Ord>(items: &'a [T], from: &'a [T]) -> impl Iterator<Item = &'a T> {
    items.iter().filter(|item| from.binary_search(item).is_err())
}
