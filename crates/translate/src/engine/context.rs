//! A task's view of the tables. It records every key that is read, misses included.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    hash::Hash,
    sync::Arc,
};

use portico_api::{NamespacedName, ObjectKey, acme, fleet::Fleet, status::Status, tenant};
use portico_ir as ir;

use super::{Dependency, Index, Table, records::Record, table::Aspect};
use crate::{
    Output, Scaler, Selection, Settings, Workload,
    stages::{Db, Link, LoweredObject},
};

pub(crate) struct Cx<'a> {
    pub db: &'a Db,
    pub settings: &'a Settings,
    reads: RefCell<Vec<Dependency>>,
    links: RefCell<Vec<Link>>,
    emissions: RefCell<Vec<Emission>>,
    lowered: RefCell<Vec<(ObjectKey, LoweredObject)>>,
    has_met_unread: Cell<bool>,
}

impl<'a> Cx<'a> {
    pub(super) fn new(db: &'a Db, settings: &'a Settings) -> Self {
        Self {
            db,
            settings,
            reads: RefCell::default(),
            links: RefCell::default(),
            emissions: RefCell::default(),
            lowered: RefCell::default(),
            has_met_unread: Cell::new(false),
        }
    }

    pub fn get<K: Hash + Eq, V>(&self, table: &'a Table<K, V>, key: &K) -> Option<&'a V> {
        self.reads.borrow_mut().push(table.dependency(key, Aspect::Value));
        table.peek(key)
    }

    pub fn members<K: Hash + Eq, V>(&self, index: &'a Index<K, V>, key: &K) -> &'a [V] {
        self.get(index, key).map_or(&[], Vec::as_slice)
    }

    /// Unlike [`Self::members`], this is not woken by a change to a later member.
    pub fn first<K: Hash + Eq, V>(&self, index: &'a Index<K, V>, key: &K) -> Option<&'a V> {
        self.reads.borrow_mut().push(index.dependency(key, Aspect::First));
        index.peek(key)?.first()
    }

    pub fn link(&self, link: Link) {
        self.links.borrow_mut().push(link);
    }

    pub fn emit(&self, emission: Emission) {
        self.emissions.borrow_mut().push(emission);
    }

    /// Adds an object to the inputs, for as long as some task does so. All that give one key must give the same.
    pub fn lower(&self, key: ObjectKey, object: LoweredObject) {
        self.link(Link::Lowering(key.clone(), ()));
        self.lowered.borrow_mut().push((key, object));
    }

    pub(super) fn take_lowered(&self) -> Vec<(ObjectKey, LoweredObject)> {
        self.lowered.take()
    }

    pub fn note_unread(&self) {
        self.has_met_unread.set(true);
    }

    /// Whether the task has needed a Secret or a ConfigMap that is not read yet, since this was last asked.
    pub fn take_unread(&self) -> bool {
        self.has_met_unread.take()
    }

    pub(super) fn finish(self) -> Record {
        fn sorted<T: Ord>(items: RefCell<Vec<T>>) -> Box<[T]> {
            let mut items = items.into_inner();
            items.sort_unstable();
            items.dedup();
            items.into()
        }
        Record {
            reads: sorted(self.reads),
            links: sorted(self.links),
            emissions: self.emissions.into_inner().into(),
        }
    }
}

/// A part of the output. Each key belongs to one task.
#[derive(PartialEq)]
pub(crate) enum Emission {
    Resource(ir::Key, ir::Resource),
    Held(ir::Key),
    Selection(NamespacedName, Box<Selection>),
    Status(ObjectKey, Arc<Status>),
    Workload(Fleet, Box<Workload>),
    Membership(NamespacedName, Fleet),
    Scaler(NamespacedName, Box<Scaler>),
    Tenant(NamespacedName, Box<tenant::plan::Plan>),
    Certificate(NamespacedName, Arc<acme::Request>),
}

impl Emission {
    pub(super) fn has_key_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Resource(a, _), Self::Resource(b, _)) | (Self::Held(a), Self::Held(b)) => a == b,
            (Self::Status(a, _), Self::Status(b, _)) => a == b,
            (Self::Workload(a, _), Self::Workload(b, _)) => a == b,
            (Self::Membership(a, _), Self::Membership(b, _))
            | (Self::Scaler(a, _), Self::Scaler(b, _))
            | (Self::Selection(a, _), Self::Selection(b, _))
            | (Self::Certificate(a, _), Self::Certificate(b, _))
            | (Self::Tenant(a, _), Self::Tenant(b, _)) => a == b,
            _ => false,
        }
    }

    pub(super) fn publish(&self, output: &mut Output, present: bool) {
        fn put<K: Clone + Ord, V: Clone>(changes: &mut BTreeMap<K, Option<V>>, key: &K, value: &V, present: bool) {
            changes.insert(key.clone(), present.then(|| value.clone()));
        }
        match self {
            Self::Resource(key, resource) => put(&mut output.resources, key, resource, present),
            Self::Held(key) => {
                output.held.insert(key.clone(), present);
            }
            Self::Selection(key, selection) => put(&mut output.selections, key, selection, present),
            Self::Status(key, status) => put(&mut output.statuses, key, status, present),
            Self::Membership(key, fleet) => put(&mut output.memberships, key, fleet, present),
            Self::Tenant(key, plan) => put(&mut output.tenants, key, plan, present),
            Self::Certificate(key, request) => put(&mut output.certificates, key, request, present),
            Self::Scaler(key, scaler) => put(&mut output.scalers, key, scaler, present),
            Self::Workload(key, workload) => put(&mut output.workloads, key, workload, present),
        }
    }
}
