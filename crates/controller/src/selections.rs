//! A headless Service for each XBackend that selects pods. It is only there so that Kubernetes lists their endpoints.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use k8s_openapi::api::core::v1::{ServicePort, ServiceSpec};
use kube::api::ObjectMeta;
use portico_api::{
    Kind, NamespacedName,
    backend::{SLICE_LABEL, slice_label},
};
use portico_reconcile::{
    Failure, Followed, Meta, Next, Objects, Opaque, Queue, Stored, Wanted, controlled_by,
    events::{Event, Recorder},
    lock,
    watch::Watcher,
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
        let services = Objects::of_kind(&self.watcher.client, Kind::Service);
        let mark_owner = |service: &Meta| {
            if let Some(backend) = service.parent(Kind::XBackend) {
                self.queue.mark(backend);
            }
        };
        let follow = services.follow(&self.watcher, SLICE_LABEL, &mark_owner);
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

    async fn reconcile(&self, services: &Objects<Opaque>, backend: NamespacedName) -> Next {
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

async fn provide(
    services: &Objects<Opaque>,
    backend: &NamespacedName,
    selection: Option<&Selection>,
) -> Result<(), Failure> {
    let mut kept = None;
    if let Some(selection) = selection {
        kept = Some(services.apply(render(backend, selection)).await?.meta.key());
    }
    let is_own = |service: &Stored<Opaque>| service.meta.parent(Kind::XBackend).as_ref() == Some(backend);
    for service in services.select(&backend.namespace, is_own) {
        if Some(service.meta.key()) != kept {
            services.delete(&service.meta).await?;
        }
    }
    Ok(())
}

fn render(backend: &NamespacedName, selection: &Selection) -> Wanted {
    let metadata = ObjectMeta {
        // Nobody can foresee it, so nobody comes to rely on its name in DNS.
        name: Some(format!(
            "xbackend-{:016x}",
            portico_ir::digest(selection.uid.as_bytes()) as u64
        )),
        namespace: Some(backend.namespace.to_string()),
        labels: Some([(SLICE_LABEL.into(), slice_label(&backend.name).to_string())].into()),
        owner_references: Some(vec![controlled_by(Kind::XBackend, &backend.name, &selection.uid)]),
        ..ObjectMeta::default()
    };
    let spec = ServiceSpec {
        cluster_ip: Some("None".into()),
        selector: Some(selection.labels.clone()),
        ports: Some(vec![ServicePort {
            port: selection.port.into(),
            protocol: Some("TCP".into()),
            ..ServicePort::default()
        }]),
        ..ServiceSpec::default()
    };
    Wanted::with_spec(metadata, spec)
}
