//! Gives each Gateway its proxies, and watches what becomes of them.

mod container;
mod inventory;
mod names;
mod reconcile;
mod render;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    pin::pin,
    sync::{Arc, Mutex},
};

use futures::StreamExt;
use kube::{Client, runtime::watcher::Config};
use portico_api::{Name, NamespacedName};
use portico_reconcile::{Next, Queue};
use portico_translate::{Observation, Workload};
use tokio::{
    sync::{mpsc::Sender, watch},
    task::JoinSet,
};

use self::inventory::{Inventory, Part};
pub(crate) use self::{
    container::ProxyContainer,
    names::{PROXY_LABEL, of_objects as name_of_objects},
};
use crate::{
    Options,
    authority::Roots,
    lease::while_leading,
    lock,
    pipeline::Event,
    watch::{Change, Watcher},
};

const PARALLEL_GATEWAYS: usize = 4;

pub(crate) struct Provisioner {
    client: Client,
    container: ProxyContainer,
    roots: Roots,
    events: Sender<Event>,
    state: Mutex<State>,
    has_workloads: watch::Sender<bool>,
    queue: Queue<NamespacedName>,
}

/// Keyed by the name that all the objects of one Gateway share.
#[derive(Default)]
struct State {
    workloads: HashMap<NamespacedName, (NamespacedName, Workload)>,
    inventories: HashMap<NamespacedName, Inventory>,
    refusals: HashMap<NamespacedName, String>,
}

impl Provisioner {
    pub fn new(client: Client, options: &Options, roots: Roots, events: Sender<Event>) -> Self {
        Self {
            client,
            container: ProxyContainer::new(options),
            roots,
            events,
            state: Mutex::default(),
            has_workloads: watch::Sender::new(false),
            queue: Queue::default(),
        }
    }

    /// Returns the number of sources that will each report [`Event::Listed`] once.
    pub fn start(
        self: &Arc<Self>,
        watcher: &Watcher,
        leadership: watch::Receiver<bool>,
        tasks: &mut JoinSet<()>,
    ) -> usize {
        let provisioner = self.clone();
        tasks.spawn(async move { while_leading(leadership, || provisioner.lead()).await });
        Part::WATCHED
            .map(|part| tasks.spawn(self.clone().watch(watcher.clone(), part)))
            .len()
    }

    /// `edited` are Gateways of any class that may have changed.
    pub fn set_workloads(
        &self,
        changes: BTreeMap<NamespacedName, Option<Workload>>,
        edited: impl Iterator<Item = NamespacedName>,
    ) {
        let mut state = lock(&self.state);
        for (gateway, workload) in changes {
            let name = names::of_objects(&gateway);
            let earlier = state.workloads.remove(&name).map(|(_, earlier)| earlier);
            if let Some(mut workload) = workload {
                // The listeners go on changing while the parameters are invalid, and the Service must follow them.
                workload.plan = workload.plan.or(earlier
                    .filter(|earlier| earlier.uid == workload.uid)
                    .and_then(|earlier| earlier.plan));
                state.workloads.insert(name.clone(), (gateway, workload));
            } else {
                state.refusals.remove(&name);
            }
            self.mark(&state, name);
        }
        // One of ours has a new workload if anything matters. Any other may have just left for another class.
        for name in edited.map(|gateway| names::of_objects(&gateway)) {
            if !state.workloads.contains_key(&name) {
                self.mark(&state, name);
            }
        }
        self.has_workloads.send_if_modified(|has| !std::mem::replace(has, true));
    }

    /// What runs for a Gateway of ours, and the names of its ready proxies.
    pub fn observe(&self, gateway: &NamespacedName) -> Option<(Observation, Vec<Name>)> {
        let (state, name) = (lock(&self.state), names::of_objects(gateway));
        let (_, workload) = state.workloads.get(&name)?;
        let (observation, pods) = state
            .inventories
            .get(&name)
            .map(|inventory| inventory.observe(&workload.uid))
            .unwrap_or_default();
        Some((
            Observation {
                refusal: state.refusals.get(&name).cloned(),
                ..observation
            },
            pods,
        ))
    }

    /// The Gateway that we made this very ServiceAccount for.
    pub fn gateway_of(&self, account: &NamespacedName, uid: &str) -> Option<NamespacedName> {
        let state = lock(&self.state);
        let (gateway, workload) = state.workloads.get(account)?;
        let account = state
            .inventories
            .get(account)?
            .owned(Part::ServiceAccount, &workload.uid)?;
        (account.uid == uid).then(|| gateway.clone())
    }

    async fn watch(self: Arc<Self>, watcher: Watcher, part: Part) {
        let (resource, mut known) = (part.resource(), HashSet::new());
        let mut changes =
            pin!(watcher.changes(&resource, "", Config::default().labels(names::PROXY_LABEL), &mut known));
        let (mut services, mut has_listed) = (HashMap::new(), false);
        while let Some(change) = changes.next().await {
            let Change::Object(own_name, object) = change else {
                if !std::mem::replace(&mut has_listed, true) {
                    let _ = self.events.send(Event::Listed).await;
                }
                continue;
            };
            // A slice has a name of its own, and inherits its Service's labels.
            let service = object
                .as_ref()
                .and_then(|object| object["metadata"]["labels"]["kubernetes.io/service-name"].as_str());
            let name = match service.map(|service| NamespacedName::new(own_name.namespace.clone(), service)) {
                _ if part != Part::EndpointSlice => own_name.clone(),
                Some(service) => services.entry(own_name.clone()).or_insert(service).clone(),
                None => services.remove(&own_name).unwrap_or_default(),
            };
            let gateway = {
                let mut state = lock(&self.state);
                if !state
                    .inventories
                    .entry(name.clone())
                    .or_default()
                    .record(part, &own_name.name, object.as_ref())
                {
                    state.inventories.remove(&name);
                }
                self.mark(&state, name.clone());
                state.workloads.get(&name).map(|(gateway, _)| gateway.clone())
            };

            if let Some(gateway) = gateway {
                let _ = self.events.send(Event::Observed(gateway)).await;
            }
        }
    }

    async fn lead(&self) {
        // Until the first translation, every object would look unwanted.
        let _ = self.has_workloads.subscribe().wait_for(|has| *has).await;
        let mut roots = self.roots.clone();
        let follow_roots = async {
            roots.mark_changed();
            while roots.changed().await.is_ok() {
                let state = lock(&self.state);
                state
                    .workloads
                    .keys()
                    .chain(state.inventories.keys())
                    .for_each(|name| self.queue.mark(name.clone()));
            }
        };
        let work = |name| async move {
            if self.reconcile(&name).await {
                Next::Done
            } else {
                Next::Retry
            }
        };
        tokio::join!(follow_roots, self.queue.run(PARALLEL_GATEWAYS, work));
    }

    fn mark(&self, state: &State, name: NamespacedName) {
        if state.workloads.contains_key(&name) || state.inventories.contains_key(&name) {
            self.queue.mark(name)
        } else {
            self.queue.forget(&name)
        }
    }
}
