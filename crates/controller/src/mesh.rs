//! Brings pods into the mesh: which namespaces are enrolled, and the webhook that gives their pods a sidecar.

mod inject;
mod webhook;

use std::{
    collections::{BTreeMap, HashSet},
    pin::pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use futures::StreamExt;
use ipnet::IpNet;
use k8s_openapi::{
    ByteString,
    api::{
        admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration},
        networking::v1::ServiceCIDR,
    },
};
use kube::{
    api::{Patch, PatchParams},
    runtime::watcher::Config,
};
use portico_api::{Name, NamespacedName, Object};
use portico_reconcile::Body;
use portico_translate::{gateway_name, mesh_scopes};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch, task::JoinSet, time::sleep};

use self::inject::Injector;
use crate::{
    Options,
    authority::{Roots, Tls},
    backoff::{self, bounded},
    lock,
    watch::{Change, LONGEST_RETRY, Watcher, api, resource},
};

/// `enabled` enrols a namespace, and `disabled` takes one of its pods out.
pub(crate) const LABEL: &str = "portico.dev/mesh";
pub(crate) const SIDECAR: &str = "portico-sidecar";

pub struct MeshOptions {
    pub webhook_port: u16,
    /// When empty, they are those of the cluster's ServiceCIDRs.
    pub service_ranges: Vec<IpNet>,
    /// As in a container's spec.
    pub sidecar_resources: Value,
}

/// The enrolled namespaces.
pub(crate) struct Members {
    pub is_enabled: bool,
    is_open: AtomicBool,
    enrolled: Mutex<HashSet<Name>>,
}

impl Members {
    pub fn new(is_enabled: bool) -> Self {
        Self {
            is_enabled,
            is_open: false.into(),
            enrolled: Mutex::default(),
        }
    }

    pub fn record(&self, name: &Name, object: Option<&Object>) {
        let label = match object {
            Some(Object::Namespace(namespace)) => namespace.labels.get(LABEL),
            _ => None,
        };
        if self.is_enabled && label.is_some_and(|value| value == "enabled") {
            lock(&self.enrolled).insert(name.clone());
        } else {
            lock(&self.enrolled).remove(name);
        }
    }

    /// Says that the whole config is in the store.
    pub fn open(&self) {
        self.is_open.store(true, Ordering::Release);
    }

    /// A sidecar that has outlived its namespace's enrolment gets a scope with nothing in it. It then passes everything
    /// on, whereas a refusal would leave it with endpoints that go stale.
    pub fn scopes(&self, namespace: &Name) -> Option<Vec<Name>> {
        if !self.is_open.load(Ordering::Acquire) {
            None
        } else if lock(&self.enrolled).contains(namespace) {
            Some(mesh_scopes(namespace).iter().map(gateway_name).collect())
        } else {
            Some(vec!["(outside)".into()])
        }
    }
}

pub(crate) fn start(
    watcher: &Watcher,
    (options, mesh): (&Options, &MeshOptions),
    (listener, tls, roots): (TcpListener, Tls, Roots),
    tasks: &mut JoinSet<()>,
) {
    let (discovered, ranges) = watch::channel(mesh.service_ranges.clone());
    if mesh.service_ranges.is_empty() {
        tasks.spawn(discover_ranges(watcher.clone(), discovered));
    }
    tasks.spawn(keep_ca_bundle(
        watcher.clone(),
        NamespacedName::new("", &*options.name),
        roots.clone(),
    ));
    tasks.spawn(webhook::serve(
        listener,
        tls,
        Arc::new(Injector::new(options, mesh, roots, ranges)),
    ));
}

async fn discover_ranges(watcher: Watcher, ranges: watch::Sender<Vec<IpNet>>) {
    let resource = resource("networking.k8s.io", "v1", "ServiceCIDR", "servicecidrs");
    let mut known = HashSet::new();
    let mut changes = pin!(watcher.changes(&resource, "", Config::default(), &mut known));
    let mut all = BTreeMap::new();
    let mut has_listed = false;
    while let Some(change) = changes.next().await {
        match change {
            Change::Object(name, Some(object)) => {
                let cidrs = ServiceCIDR::decode(&object).spec.and_then(|spec| spec.cidrs);
                all.insert(name, cidrs.unwrap_or_default());
            }
            Change::Object(name, None) => drop(all.remove(&name)),
            Change::Listed => has_listed = true,
        }
        if has_listed {
            let networks = all.values().flatten().filter_map(|cidr| cidr.parse().ok());
            ranges.send_replace(IpNet::aggregate(&networks.collect()));
        }
    }
}

/// Tells the API server which CAs the webhook's certificate may come from. All replicas write the same.
async fn keep_ca_bundle(watcher: Watcher, name: NamespacedName, mut roots: Roots) {
    let kind = "MutatingWebhookConfiguration";
    let resource = resource(
        "admissionregistration.k8s.io",
        "v1",
        kind,
        "mutatingwebhookconfigurations",
    );
    let (seen, mut stored) = watch::channel(None);
    let follow = watcher.follow(&resource, &name, |object| {
        let webhooks = object.and_then(|object| MutatingWebhookConfiguration::decode(&object).webhooks);
        seen.send_replace(webhooks.and_then(|all| all.into_iter().next()));
        std::future::ready(())
    });
    let repair = async {
        loop {
            let bundle = ByteString(roots.borrow_and_update().as_bytes().to_vec());
            let webhook: Option<MutatingWebhook> = stored.borrow_and_update().clone();
            if let Some(webhook) = webhook
                && !bundle.0.is_empty()
                && webhook.client_config.ca_bundle.as_ref() != Some(&bundle)
            {
                let patch = json!({"webhooks": [{"name": webhook.name, "clientConfig": {"caBundle": bundle}}]});
                let api = api(&watcher.client, &resource, "");
                if let Err(error) =
                    bounded(api.patch(&name.name, &PatchParams::default(), &Patch::Strategic(patch))).await
                {
                    tracing::warn!(error = backoff::describe(&error), "cannot give the webhook its CA");
                    stored.mark_changed();
                }
                // For a moment after a renewal, two replicas can disagree.
                sleep(LONGEST_RETRY).await;
            }
            tokio::select! {
                _ = stored.changed() => {}
                Ok(()) = roots.changed() => {}
            }
        }
    };
    tokio::join!(follow, repair);
}
