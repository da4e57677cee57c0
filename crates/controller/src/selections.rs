//! A headless Service for each XBackend that selects pods. It is only there so that Kubernetes lists their endpoints.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use k8s_openapi::{
    api::core::v1::{Service, ServicePort, ServiceSpec},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::api::ObjectMeta;
use portico_api::{
    Kind, NamespacedName,
    backend::{SLICE_LABEL, slice_label},
};
use portico_reconcile::{
    Failure, Next, Objects, Queue,
    events::{Event, Recorder},
    json::{name_of, parent},
    lock,
    watch::{Watcher, resource},
};
use portico_translate::Selection;
use tokio::sync::watch;

const PARALLEL_BACKENDS: usize = 4;

pub(crate) struct Selections {
    watcher: Watcher,
    recorder: Recorder,
    /// By XBackend.
    wanted: Mutex<BTreeMap<NamespacedName, Selection>>,
    is_translated: watch::Sender<bool>,
    queue: Queue<NamespacedName>,
}

impl Selections {
    pub fn new(watcher: Watcher, recorder: Recorder) -> Self {
        Self {
            watcher,
            recorder,
            wanted: Mutex::default(),
            is_translated: watch::Sender::new(false),
            queue: Queue::default(),
        }
    }

    pub fn set(&self, changes: BTreeMap<NamespacedName, Option<Selection>>) {
        for (name, selection) in changes {
            match selection {
                Some(selection) => lock(&self.wanted).insert(name.clone(), selection),
                None => lock(&self.wanted).remove(&name),
            };
            self.queue.mark(name);
        }
        if !*self.is_translated.borrow() {
            self.is_translated.send_replace(true);
        }
    }

    /// Never returns.
    pub async fn lead(self: Arc<Self>) {
        // Until the first translation, every Service would look unwanted.
        let _ = self.is_translated.subscribe().wait_for(|is| *is).await;
        let services = Objects::new(&self.watcher.client, resource("", "v1", "Service", "services"));
        let follow = services.follow(&self.watcher, SLICE_LABEL, |service| {
            if let Some(backend) = parent(service, Kind::XBackend) {
                self.queue.mark(backend);
            }
        });
        let work = async {
            services.listed().await;
            for name in lock(&self.wanted).keys() {
                self.queue.mark(name.clone());
            }
            self.queue
                .run(PARALLEL_BACKENDS, |name| self.reconcile(&services, name))
                .await;
        };
        tokio::join!(follow, work);
    }

    async fn reconcile(&self, services: &Objects, backend: NamespacedName) -> Next {
        let selection = lock(&self.wanted).get(&backend).cloned();
        let Err(failure) = provide(services, &backend, selection.as_ref()).await else {
            return Next::Done;
        };
        tracing::warn!(%backend, %failure, "cannot provide an XBackend's Service");
        if let (Failure::Refused(note), Some(selection)) = (&failure, &selection) {
            let event = Event {
                is_warning: true,
                reason: "ServiceRefused",
                action: "SelectEndpoints",
                note,
            };
            self.recorder
                .record(&backend.of_kind(Kind::XBackend), &selection.uid, event)
                .await;
        }
        Next::Retry
    }
}

async fn provide(services: &Objects, backend: &NamespacedName, selection: Option<&Selection>) -> Result<(), Failure> {
    let mut kept = None;
    if let Some(selection) = selection {
        let wanted = serde_json::to_value(render(backend, selection)).map_err(kube::Error::SerdeError)?;
        kept = Some(name_of(&*services.apply(wanted).await?));
    }
    let is_own = |service: &_| parent(service, Kind::XBackend).as_ref() == Some(backend);
    for service in services.select(&backend.namespace, is_own) {
        if Some(name_of(&service)) != kept {
            services.delete(&service).await?;
        }
    }
    Ok(())
}

fn render(backend: &NamespacedName, selection: &Selection) -> Service {
    let owner = OwnerReference {
        api_version: Kind::XBackend.api_version(Kind::XBackend.versions()[0]),
        kind: Kind::XBackend.name().into(),
        name: backend.name.to_string(),
        uid: selection.uid.to_string(),
        controller: Some(true),
        ..OwnerReference::default()
    };
    Service {
        metadata: ObjectMeta {
            // Nobody can foresee it, so nobody comes to rely on its name in DNS.
            name: Some(format!(
                "xbackend-{:016x}",
                portico_ir::digest(selection.uid.as_bytes()) as u64
            )),
            namespace: Some(backend.namespace.to_string()),
            labels: Some([(SLICE_LABEL.into(), slice_label(&backend.name).to_string())].into()),
            owner_references: Some(vec![owner]),
            ..ObjectMeta::default()
        },
        spec: Some(ServiceSpec {
            cluster_ip: Some("None".into()),
            selector: Some(selection.labels.clone()),
            ports: Some(vec![ServicePort {
                port: selection.port.into(),
                protocol: Some("TCP".into()),
                ..ServicePort::default()
            }]),
            ..ServiceSpec::default()
        }),
        status: None,
    }
}
