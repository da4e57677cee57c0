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

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::StreamExt;
use ipnet::IpNet;
use kube::{
    api::{Patch, PatchParams},
    runtime::watcher::Config,
};
use portico_api::{Name, NamespacedName, Object};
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
        let label = if let Some(Object::Namespace(namespace)) = object {
            namespace.labels.get(LABEL)
        } else {
            None
        };
        match label.is_some_and(|value| self.is_enabled && value == "enabled") {
            true => lock(&self.enrolled).insert(name.clone()),
            false => lock(&self.enrolled).remove(name),
        };
    }

    /// Says that the whole config is in the store.
    pub fn open(&self) {
        self.is_open.store(true, Ordering::Release);
    }

    /// A sidecar that has outlived its namespace's enrolment gets a scope with nothing in it. It then passes everything
    /// on, whereas a refusal would leave it with endpoints that go stale.
    pub fn scopes(&self, namespace: &Name) -> Option<Vec<Name>> {
        self.is_open
            .load(Ordering::Acquire)
            .then(|| match lock(&self.enrolled).contains(namespace) {
                true => mesh_scopes(namespace).iter().map(gateway_name).collect(),
                false => vec!["(outside)".into()],
            })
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
    let (resource, mut known) = (
        resource("networking.k8s.io", "v1", "ServiceCIDR", "servicecidrs"),
        HashSet::new(),
    );
    let mut changes = pin!(watcher.changes(&resource, "", Config::default(), &mut known));
    let (mut all, mut has_listed) = (BTreeMap::new(), false);
    while let Some(change) = changes.next().await {
        match change {
            Change::Object(name, Some(mut object)) => drop(all.insert(name, object["spec"]["cidrs"].take())),
            Change::Object(name, None) => drop(all.remove(&name)),
            Change::Listed => has_listed = true,
        }
        let cidrs = all
            .values()
            .filter_map(Value::as_array)
            .flatten()
            .filter(|_| has_listed);
        ranges.send_replace(IpNet::aggregate(
            &cidrs.filter_map(|cidr| cidr.as_str()?.parse().ok()).collect(),
        ));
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
        seen.send_replace(object);
        std::future::ready(())
    });
    let repair = async {
        loop {
            let bundle = BASE64_STANDARD.encode(&*roots.borrow_and_update());
            let webhook = stored
                .borrow_and_update()
                .as_ref()
                .map(|object: &Value| object["webhooks"][0].clone());
            if let Some(webhook) =
                webhook.filter(|hook| !bundle.is_empty() && hook["clientConfig"]["caBundle"] != bundle)
            {
                let patch = json!({"webhooks": [{"name": webhook["name"], "clientConfig": {"caBundle": bundle}}]});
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
