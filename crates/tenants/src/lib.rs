//! Brings about what the translator plans for each TenantGateway: ordinary Gateway API objects, namespace labels,
//! certificates and status. Only the leader does.

mod acme;
mod ledger;
mod metrics;
mod reconcile;
mod render;
mod status;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
};

use futures::future::join_all;
use portico_api::{Kind, Name, NamespacedName, tenant::plan::Plan};
use portico_reconcile::{
    Objects, Queue,
    events::Recorder,
    json::{name_of, parent, text},
    lock,
    watch::{Watcher, resource, resource_of},
};
use prometheus_client::registry::Registry;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;

use self::{ledger::Ledger, render::TENANT_LABEL};

const PARALLEL_TENANTS: usize = 4;
const PARALLEL_ORDERS: usize = 32;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Options {
    pub issuers: BTreeMap<Name, Issuer>,
    pub trusted_namespaces: Vec<Name>,
    /// For each tenant.
    pub max_orders_per_day: usize,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Issuer {
    pub directory: String,
    #[serde(default)]
    pub email: String,
    /// In PEM. Empty for the system's CAs.
    #[serde(default)]
    pub ca_bundle: String,
}

pub struct Tenants {
    options: Options,
    /// The controller's own, which holds the ledgers.
    namespace: Name,
    watcher: Watcher,
    recorder: Recorder,
    plans: Mutex<BTreeMap<NamespacedName, Arc<Plan>>>,
    expiries: metrics::Expiries,
    has_plans: watch::Sender<bool>,
    queue: Queue<NamespacedName>,
}

impl Tenants {
    pub fn new(
        options: Options,
        namespace: &str,
        watcher: Watcher,
        recorder: Recorder,
        registry: &mut Registry,
    ) -> Arc<Self> {
        let (plans, expiries, has_plans) = (
            Mutex::default(),
            metrics::Expiries::default(),
            watch::Sender::new(false),
        );
        registry.register_collector(Box::new(expiries.clone()));
        Self {
            options,
            namespace: namespace.into(),
            watcher,
            recorder,
            plans,
            expiries,
            has_plans,
            queue: Queue::default(),
        }
        .into()
    }

    pub fn set_plans(&self, changes: BTreeMap<NamespacedName, Option<Plan>>) {
        for (name, plan) in changes {
            // A plan that follows will say what the Secret holds.
            if plan.as_ref().is_some_and(|plan| plan.is_waiting) {
                continue;
            }
            let plan = plan.map(Arc::new);
            self.expiries.follow(&name, plan.as_ref());
            if let Some(plan) = plan {
                lock(&self.plans).insert(name.clone(), plan);
                self.queue.mark(name);
                self.has_plans.send_replace(true);
            } else {
                lock(&self.plans).remove(&name);
                self.queue.forget(&name);
            }
        }
    }

    /// Never returns. It watches nothing until there is a tenant.
    pub async fn lead(self: Arc<Self>) {
        let _ = self.has_plans.subscribe().wait_for(|has| *has).await;
        let term = &Term::new(&self);
        let mark_owner = |child: &Value| {
            parent(child, Kind::TenantGateway)
                .into_iter()
                .for_each(|name| self.queue.mark(name))
        };
        let mark_users = |class: &Value| {
            let uses = |plan: &Plan| {
                plan.layout
                    .as_ref()
                    .is_ok_and(|layout| *layout.class == *text(&class["metadata"]["name"]))
            };
            lock(&self.plans)
                .iter()
                .filter(|(_, plan)| uses(plan))
                .for_each(|(name, _)| self.queue.mark(name.clone()));
        };
        let children = [&term.gateways, &term.routes, &term.policies, &term.certificates];
        let work = async {
            join_all(
                children
                    .iter()
                    .chain(&[&term.tenants, &term.classes])
                    .map(|objects| objects.listed()),
            )
            .await;
            tokio::join!(
                self.queue.run(PARALLEL_TENANTS, |name| term.reconcile(name)),
                term.orders.run(PARALLEL_ORDERS, |(name, secret)| term
                    .maintain_certificate(name, secret)),
            )
        };
        tokio::join!(
            work,
            term.tenants
                .follow(&self.watcher, "", |tenant| self.queue.mark(name_of(tenant))),
            term.classes.follow(&self.watcher, "", mark_users),
            join_all(children.map(|objects| objects.follow(&self.watcher, TENANT_LABEL, mark_owner))),
        );
    }
}

/// What one term as the leader knows.
struct Term<'a> {
    shared: &'a Tenants,
    tenants: Objects,
    classes: Objects,
    gateways: Objects,
    routes: Objects,
    policies: Objects,
    /// cert-manager's.
    certificates: Objects,
    /// Not followed: the translator reads those that matter.
    secrets: Objects,
    /// By tenant and Secret.
    orders: Queue<(NamespacedName, Name)>,
    /// By the tenant's uid.
    ledgers: Mutex<HashMap<Name, Arc<Ledger>>>,
    /// By the tenant's uid and a namespace: whether our last word was to have its label.
    labels: Mutex<BTreeMap<(Name, Name), bool>>,
}

impl<'a> Term<'a> {
    fn new(shared: &'a Tenants) -> Self {
        let client = &shared.watcher.client;
        let of = |kind: Kind| Objects::new(client, resource_of(kind, kind.versions()[0]));
        Self {
            shared,
            tenants: of(Kind::TenantGateway),
            classes: of(Kind::GatewayClass),
            gateways: of(Kind::Gateway),
            routes: of(Kind::HttpRoute),
            policies: of(Kind::FilterPolicy),
            certificates: Objects::new(client, resource("cert-manager.io", "v1", "Certificate", "certificates")),
            secrets: of(Kind::Secret),
            orders: Queue::default(),
            ledgers: Mutex::default(),
            labels: Mutex::default(),
        }
    }

    /// A tenant and its plan, if the two are of one generation. Otherwise news of the older one is on its way.
    fn current(&self, name: &NamespacedName) -> Option<(Arc<Value>, Arc<Plan>)> {
        let (tenant, plan) = (self.tenants.get(name)?, lock(&self.shared.plans).get(name)?.clone());
        let metadata = &tenant["metadata"];
        (metadata["uid"] == *plan.uid && metadata["generation"] == plan.generation).then_some((tenant, plan))
    }
}
