//! Waits for the manifest files to change.

use std::{
    collections::{BTreeSet, HashSet},
    path::PathBuf,
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    time::{Duration, Instant},
};

use notify::{
    Event, EventKind, RecommendedWatcher, RecursiveMode, Watcher as _,
    event::{AccessKind, AccessMode, ModifyKind},
};

use crate::{Manifests, discover::has_manifest_extension};

/// Covers file systems that send no events.
const POLL: Duration = Duration::from_secs(2);
/// An editor's save is several operations.
const QUIET: Duration = Duration::from_millis(40);
/// How long a file that is open for writing, or a stream of changes, may put a reload off.
const LONGEST_DELAY: Duration = Duration::from_secs(10);

pub struct Watcher {
    notifier: Option<RecommendedWatcher>,
    watched: BTreeSet<PathBuf>,
    events: Receiver<Event>,
    /// Keeps the channel open when there is no notifier.
    _sender: SyncSender<Event>,
}

impl Default for Watcher {
    fn default() -> Self {
        let (sender, events) = sync_channel(4096);
        let queue = sender.clone();
        let notifier = notify::recommended_watcher(move |event: notify::Result<Event>| {
            if let Ok(event) = event
                && (!event.kind.is_access() || is_closed(&event))
            {
                // A full queue already means a reload.
                let _ = queue.try_send(event);
            }
        });
        Self {
            notifier: notifier.ok(),
            watched: BTreeSet::new(),
            events,
            _sender: sender,
        }
    }
}

fn is_closed(event: &Event) -> bool {
    event.kind == EventKind::Access(AccessKind::Close(AccessMode::Write))
}

impl Watcher {
    /// Returns when `manifests` may be out of date and no write is under way.
    pub fn wait(&mut self, manifests: &Manifests) {
        if self.follow(manifests.folders()) {
            // A change may have come before the watch did.
            return;
        }
        let Ok(mut event) = self.events.recv_timeout(POLL) else {
            return;
        };
        let started = Instant::now();
        // `generate > routes.yaml` leaves the file empty until the program has run.
        let mut open = HashSet::new();
        let mut quiet_from = started;
        while started.elapsed() < LONGEST_DELAY {
            // A busy log file beside the manifests must not put the reload off.
            for path in event.paths.iter().filter(|path| has_manifest_extension(path)) {
                quiet_from = Instant::now();
                match event.kind {
                    EventKind::Modify(ModifyKind::Data(_)) if cfg!(target_os = "linux") => {
                        open.insert(path.clone());
                    }
                    EventKind::Modify(ModifyKind::Metadata(_)) => {}
                    _ => {
                        open.remove(path);
                    }
                }
            }
            let until = if open.is_empty() {
                quiet_from + QUIET
            } else {
                started + LONGEST_DELAY
            };
            let Some(left) = until.checked_duration_since(Instant::now()) else {
                return;
            };
            match self.events.recv_timeout(left) {
                Ok(next) => event = next,
                Err(_) => return,
            }
        }
    }

    /// Whether a new folder is watched.
    fn follow(&mut self, folders: &BTreeSet<PathBuf>) -> bool {
        let Some(notifier) = &mut self.notifier else {
            return false;
        };
        for gone in self.watched.difference(folders) {
            let _ = notifier.unwatch(gone);
        }
        // A folder that was replaced has lost its watch, so all are renewed. Polling covers any that fail.
        for folder in folders {
            let _ = notifier.watch(folder, RecursiveMode::NonRecursive);
        }
        let has_new = !folders.is_subset(&self.watched);
        self.watched = folders.clone();
        has_new
    }
}
