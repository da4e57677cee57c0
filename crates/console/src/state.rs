//! All that the console has been told. Nothing is translated until a page needs it.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use portico_api::{NamespacedName, ObjectKey, acme::Progress, running::ProxyState};
use portico_inspect::{
    Item, World,
    lints::{self, Lint},
    tree::Running,
};
use portico_manifest::{Diagnostic, Place};
use portico_translate::{Bundle, Settings};

use crate::{
    history::{Counts, History},
    picture::Picture,
};

/// Certificates age without any change.
const PICTURE_LIFETIME: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub enum Origin {
    Cluster,
    Files {
        /// The paths, for the page's header.
        name: String,
        has_proxy: bool,
    },
}

pub struct Entry {
    pub item: Item,
    /// Where it stands in a file.
    pub place: Option<Place>,
    /// The names of the fields that a policy sets.
    pub fields: Vec<String>,
}

#[derive(Default)]
pub struct Config {
    pub settings: Settings,
    pub bundle: Option<Bundle>,
    pub entries: BTreeMap<ObjectKey, Entry>,
    pub diagnostics: Vec<Diagnostic>,
    /// What could not be read.
    pub warnings: Vec<String>,
}

pub enum Update {
    /// Takes the place of all that was known.
    Config(Box<Config>),
    Objects(Vec<(ObjectKey, Option<Entry>)>),
    Certificates(BTreeMap<NamespacedName, Progress>),
    Connection {
        /// Why the config may be out of date.
        outage: Option<String>,
        warnings: Vec<String>,
    },
    Proxies {
        running: Running,
        warnings: Vec<String>,
    },
}

struct Translated {
    world: World,
    lints: Vec<Lint>,
}

pub(crate) struct State {
    origin: Origin,
    config: Config,
    has_config: bool,
    progress: BTreeMap<NamespacedName, Progress>,
    outage: Option<String>,
    connection_warnings: Vec<String>,
    /// `None` until the proxies have been asked.
    running: Option<Running>,
    proxy_warnings: Vec<String>,
    history: History,
    translated: Option<Translated>,
    picture: Option<(Picture, Instant)>,
}

/// What a page is made from.
pub(crate) struct View<'a> {
    pub origin: &'a Origin,
    pub world: &'a World,
    pub picture: &'a Picture,
    pub entries: &'a BTreeMap<ObjectKey, Entry>,
    pub history: &'a History,
    pub outage: Option<&'a str>,
    pub warnings: Vec<&'a String>,
    pub awaits_proxies: bool,
}

impl Origin {
    pub(crate) fn has_proxies(&self) -> bool {
        matches!(self, Self::Cluster | Self::Files { has_proxy: true, .. })
    }
}

impl State {
    pub fn new(origin: Origin) -> Self {
        Self {
            origin,
            config: Config::default(),
            progress: BTreeMap::new(),
            has_config: false,
            outage: None,
            connection_warnings: Vec::new(),
            running: None,
            proxy_warnings: Vec::new(),
            history: History::default(),
            translated: None,
            picture: None,
        }
    }

    pub fn apply(&mut self, update: Update) {
        match update {
            Update::Config(config) => {
                self.config = *config;
                self.has_config = true;
                self.translated = None;
            }
            Update::Objects(changes) => {
                for (key, entry) in changes {
                    self.set_object(key, entry);
                }
            }
            Update::Certificates(progress) if progress == self.progress => {}
            Update::Certificates(progress) => {
                self.progress = progress;
                self.translated = None;
            }
            Update::Connection { outage, warnings } => {
                self.outage = outage;
                self.connection_warnings = warnings;
            }
            Update::Proxies { mut running, warnings } => {
                self.history.add(Instant::now(), take_counts(&mut running));
                self.proxy_warnings = warnings;
                if self.running.as_ref() != Some(&running) {
                    self.running = Some(running);
                    self.picture = None;
                }
            }
        }
    }

    /// Most news is of an object's status alone, and that needs no new translation.
    fn set_object(&mut self, key: ObjectKey, entry: Option<Entry>) {
        let earlier = self.config.entries.remove(&key);
        match (&earlier, &entry, &mut self.translated) {
            (None, None, _) => {}
            (Some(old), Some(new), Some(translated)) if old.item.object == new.item.object => {
                if old.item.status != new.item.status {
                    translated.world.set_stored_status(&key, new.item.status.clone());
                    self.picture = None;
                }
            }
            _ => self.translated = None,
        }
        if let Some(entry) = entry {
            self.config.entries.insert(key, entry);
        }
    }

    /// Nobody has asked them for a while, so what they said must not pass for news.
    pub fn forget_proxies(&mut self) {
        self.running = None;
        self.proxy_warnings.clear();
        self.history = History::default();
        self.picture = None;
    }

    pub fn view(&mut self) -> View<'_> {
        let now = Timestamp::now();
        let is_old = |(_, made): &(Picture, Instant)| made.elapsed() > PICTURE_LIFETIME;
        if self.translated.is_none() || self.picture.as_ref().is_some_and(is_old) {
            self.picture = None;
        }
        let config = &self.config;
        let Translated { world, lints } = self.translated.get_or_insert_with(|| {
            let items = config
                .entries
                .iter()
                .map(|(key, entry)| (key.clone(), entry.item.clone()));
            let world = World::with_progress(
                config.settings.clone(),
                config.bundle.clone(),
                items.collect(),
                &self.progress,
            );
            let lints = lints::of_objects(&world);
            Translated { world, lints }
        });
        let (picture, _) = self.picture.get_or_insert_with(|| {
            let nothing = Running::default();
            let running = self.running.as_ref().unwrap_or(&nothing);
            (
                Picture::new(world, running, lints, &config.diagnostics, now),
                Instant::now(),
            )
        });
        let warnings = [&config.warnings, &self.connection_warnings, &self.proxy_warnings];
        View {
            origin: &self.origin,
            world,
            picture,
            entries: &config.entries,
            history: &self.history,
            outage: if self.has_config {
                self.outage.as_deref()
            } else {
                Some("The config has not been read yet.")
            },
            warnings: warnings.into_iter().flatten().collect(),
            awaits_proxies: self.running.is_none() && self.origin.has_proxies(),
        }
    }
}

/// What is left changes only when something goes wrong or recovers.
fn take_counts(running: &mut Running) -> Vec<Counts> {
    let mut all = Vec::new();
    for pod in &mut running.proxies {
        if let ProxyState::Running(report) = &mut pod.state
            && let Some(routes) = report.traffic.take()
        {
            all.push(Counts {
                proxy: pod.name.clone(),
                is_sidecar: pod.gateways.is_empty(),
                routes,
            });
        }
    }
    all
}
