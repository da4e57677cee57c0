//! Brings pods into the mesh: which namespaces are enrolled, the webhook that gives their pods a sidecar, and the CA.

mod authority;
mod inject;
mod probes;
mod webhook;

use std::{
    collections::HashSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use ipnet::IpNet;
use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{MutatingWebhook, MutatingWebhookConfiguration},
};
use kube::api::{Patch, PatchParams};
use portico_api::{Name, NamespacedName, Object};
use portico_delivery::Store;
use portico_reconcile::{
    Body,
    backoff::{self, bounded},
    lock,
    watch::{LONGEST_RETRY, Watcher, api, resource},
};
use portico_translate::{gateway_name, mesh_scopes};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch, task::JoinSet, time::sleep};

pub(crate) use self::authority::Issuing;
use self::{authority::Keeper, inject::Injector};
use crate::{
    Options,
    authority::{Roots, Tls},
};

pub struct MeshOptions {
    pub webhook_port: u16,
    /// Sidecars leave a pod's connections to these alone.
    pub excluded_ranges: Vec<IpNet>,
    /// As in a container's spec.
    pub sidecar_resources: Value,
    pub trust_domain: Name,
    pub certificate_lifetime: Duration,
    /// The administrator's CA, in the controller's namespace.
    pub ca_secret: Option<String>,
}

/// The enrolled namespaces.
pub(crate) struct Members {
    /// `None` while the mesh is off.
    pub trust_domain: Option<Name>,
    is_open: AtomicBool,
    enrolled: Mutex<HashSet<Name>>,
    store: Arc<Store>,
}

impl Members {
    pub fn new(mesh: Option<&MeshOptions>, store: Arc<Store>) -> Self {
        Self {
            trust_domain: mesh.map(|mesh| mesh.trust_domain.clone()),
            is_open: false.into(),
            enrolled: Mutex::default(),
            store,
        }
    }

    pub fn is_enabled(&self) -> bool {
        self.trust_domain.is_some()
    }

    pub fn record(&self, name: &Name, object: Option<&Object>) {
        let is_enrolled = self.is_enabled() && matches!(object, Some(Object::Namespace(own)) if own.is_enrolled());
        // Its sidecars connect again, and get the scopes that they should now have.
        if is_enrolled && lock(&self.enrolled).insert(name.clone()) {
            self.store.end_streams(&outside_scope(name));
        } else if !is_enrolled && lock(&self.enrolled).remove(name) {
            let [_, consumers] = mesh_scopes(name);
            self.store.end_streams(&gateway_name(&consumers));
        }
    }

    /// Says that the whole config is in the store.
    pub fn open(&self) {
        self.is_open.store(true, Ordering::Release);
    }

    /// `None` while this replica is starting.
    pub fn is_enrolled(&self, namespace: &Name) -> Option<bool> {
        let is_open = self.is_open.load(Ordering::Acquire);
        is_open.then(|| lock(&self.enrolled).contains(namespace))
    }
}

/// A sidecar that has outlived its namespace's enrolment gets this scope, with nothing in it. It then passes everything
/// on, whereas a refusal would leave it with endpoints that go stale.
pub(crate) fn outside_scope(namespace: &str) -> Name {
    format!("{namespace}/(outside)").into()
}

pub(crate) fn start(
    watcher: &Watcher,
    options: &Options,
    mesh: &MeshOptions,
    listener: TcpListener,
    tls: Tls,
    roots: Roots,
    tasks: &mut JoinSet<()>,
) -> Issuing {
    tasks.spawn(keep_ca_bundle(
        watcher.clone(),
        NamespacedName::new("", &*options.name),
        roots.clone(),
    ));
    tasks.spawn(webhook::serve(
        listener,
        tls,
        Arc::new(Injector::new(options, mesh, roots)),
    ));
    let (keeper, issuing) = Keeper::new(&watcher.client, options, mesh);
    tasks.spawn(keeper.run());
    issuing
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
