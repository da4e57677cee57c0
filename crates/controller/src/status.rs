//! Writes status: only as the leader, only on a difference, and always against the version that was read.

mod board;
mod events;
mod live;
mod merge;
mod stored;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use kube::api::{Patch, PatchParams};
use portico_api::{Name, NamespacedName, ObjectKey, status::Status};
use portico_delivery::Store;
use portico_reconcile::{
    FIELD_MANAGER,
    backoff::{self, bounded},
    events::Recorder,
    lock,
    watch::{api, resource_of, to_json},
};
use prometheus_client::{metrics::counter::Counter, registry::Registry};
use serde_json::json;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep_until},
};

use self::board::{Board, Write};
pub(crate) use self::stored::Stored;
use crate::lease::while_leading;

const PARALLEL_WRITES: usize = 8;

pub(crate) struct Writer {
    recorder: Recorder,
    store: Arc<Store>,
    board: Mutex<Board>,
    wake: Notify,
    writes: Counter,
    failures: Counter,
}

impl Writer {
    pub fn new(recorder: Recorder, store: Arc<Store>, registry: &mut Registry) -> Self {
        let writes = Counter::default();
        let failures = Counter::default();
        registry.register("status_writes", "Status patches that succeeded", writes.clone());
        registry.register(
            "status_write_failures",
            "Status patches that failed, conflicts included",
            failures.clone(),
        );
        Self {
            recorder,
            board: Board::new(store.clone()).into(),
            store,
            wake: Notify::new(),
            writes,
            failures,
        }
    }

    /// `ready` has the ready proxies of each Gateway for which they may have changed.
    pub fn update(
        &self,
        stored: HashMap<ObjectKey, Option<Box<Stored>>>,
        wanted: BTreeMap<ObjectKey, Option<Arc<Status>>>,
        ready: Vec<(NamespacedName, Vec<Name>)>,
        changed_listeners: Vec<portico_ir::Key>,
    ) {
        let mut board = lock(&self.board);
        for (key, stored) in stored {
            board.set_stored(key, stored);
        }
        for (key, wanted) in wanted {
            board.set_wanted(key, wanted);
        }
        for (gateway, pods) in ready {
            board.set_ready(&gateway, pods);
        }
        // A listener can start or stop a route's traffic, and change nothing else about the route.
        for key in changed_listeners {
            let listener = (key.kind == portico_ir::Kind::Listener).then_some(&key.name);
            board.mark_routes(&key.gateway, listener);
        }
        self.wake.notify_one();
    }

    pub async fn run(self: Arc<Self>, leadership: watch::Receiver<bool>) {
        while_leading(leadership, || self.lead()).await;
    }

    async fn lead(&self) {
        lock(&self.board).begin_term();
        let mut reports = self.store.reports();
        let mut writes = FuturesUnordered::new();
        loop {
            while writes.len() < PARALLEL_WRITES {
                let Some(next) = lock(&self.board).next() else { break };
                writes.extend(next.map(|write| self.write(write)));
                tokio::task::coop::consume_budget().await;
            }
            let due = lock(&self.board).next_due().filter(|_| writes.len() < PARALLEL_WRITES);
            tokio::select! {
                Some(()) = writes.next() => {}
                () = self.wake.notified() => {}
                _ = reports.changed() => lock(&self.board).recheck_lagging(),
                () = sleep_until(due.unwrap_or_else(|| Instant::now() + Duration::from_secs(3600))) => {}
            }
        }
    }

    async fn write(&self, write: Write) {
        let Write {
            key, stored, status, ..
        } = &write;
        events::announce_notes(&self.recorder, &write).await;
        let Some(status) = status else {
            return lock(&self.board).finish(key);
        };
        let api = api(
            &self.recorder.client,
            &resource_of(key.kind, stored.version),
            &key.name.namespace,
        );
        let patch = Patch::Merge(json!({"metadata": {"resourceVersion": stored.resource_version}, "status": status}));
        let params = PatchParams {
            field_manager: Some(FIELD_MANAGER.into()),
            ..PatchParams::default()
        };
        match bounded(api.patch_status(&key.name.name, &params, &patch)).await {
            Ok(object) => {
                self.writes.inc();
                lock(&self.board).written(&write, Stored::new(stored.version, &to_json(object)));
                events::announce(&self.recorder, &write).await;
            }
            Err(error) => {
                self.failures.inc();
                // After a conflict or a deletion, the watch brings the news.
                if !matches!(backoff::code(&error), Some(404 | 409)) {
                    tracing::warn!(object = %key, error = backoff::describe(&error), "cannot write status");
                }
                lock(&self.board).failed(key);
            }
        }
    }
}
