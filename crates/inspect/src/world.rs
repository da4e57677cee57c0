//! Some objects, and all that the translator makes of them.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use portico_api::{
    Kind, Name, NamespacedName, Object, ObjectKey,
    acme::Progress,
    core::Namespace,
    fleet::Fleet,
    gateway::GatewaySpec,
    ingress::{IngressStatus, Level},
    policy::filter::FilterPolicySpec,
    route::{RouteSpec, Rule},
    status::{Detail, Status},
};
use portico_ingress::{
    Manifest,
    migrate::{self, Document},
};
use portico_ir::{self as ir, Key, Resource};
use portico_server::inspect::Inspector;
use portico_translate::{Bundle, Mode, Settings, Translator, gateway_name, is_mesh_scope, mesh_scopes, peers_scope};
use serde_json::Value;

#[derive(Clone)]
pub struct Item {
    pub object: Arc<Object>,
    /// What the cluster has. Files have none.
    pub status: Option<Box<Value>>,
}

pub struct World {
    pub(crate) settings: Settings,
    pub(crate) items: BTreeMap<ObjectKey, Item>,
    pub(crate) statuses: BTreeMap<ObjectKey, Arc<Status>>,
    /// By Gateway, or scope of the mesh.
    pub(crate) configs: BTreeMap<Name, Config>,
    /// By a pod's scope: what it lets in.
    pub(crate) sidecars: BTreeMap<Name, Config>,
    /// The addresses that take mutual TLS.
    pub(crate) peers: BTreeSet<IpAddr>,
    /// By Gateway, for those that share their proxies.
    pub(crate) fleets: BTreeMap<Name, Fleet>,
    /// What the Ingresses are lowered to. Each is among `items` too.
    pub(crate) manifests: BTreeMap<ObjectKey, Manifest>,
    pub ingress_gateway: Option<NamespacedName>,
}

#[derive(Default)]
pub(crate) struct Config {
    pub resources: BTreeMap<Key, Resource>,
    pub is_mesh: bool,
    inspector: OnceCell<Inspector>,
}

impl World {
    /// Files have no bundle.
    pub fn new(settings: Settings, bundle: Option<Bundle>, items: BTreeMap<ObjectKey, Item>) -> Self {
        Self::with_progress(settings, bundle, items, &BTreeMap::new())
    }

    /// `progress` says how the certificate of each Secret fares.
    pub fn with_progress(
        settings: Settings,
        bundle: Option<Bundle>,
        mut items: BTreeMap<ObjectKey, Item>,
        progress: &BTreeMap<NamespacedName, Progress>,
    ) -> Self {
        let mut translator = Translator::new(Settings {
            shows_lowered: true,
            ..settings.clone()
        });
        if let Some(bundle) = bundle {
            translator.set_bundle(bundle);
        }
        for (key, item) in &items {
            translator.share(key.clone(), Some(item.object.clone()));
        }
        for (secret, progress) in progress {
            translator.set_progress(secret.clone(), progress.clone());
        }
        let output = translator.take_output();
        let mut manifests = BTreeMap::new();
        for (key, object, manifest) in translator.lowered() {
            let object = object.clone();
            items.insert(key.clone(), Item { object, status: None });
            manifests.insert(key.clone(), manifest.clone());
        }
        let ingress_gateway = translator.ingress_gateway().cloned();
        drop(translator);

        let mut configs = BTreeMap::<Name, Config>::new();
        for (key, resource) in output.resources {
            // A shared fleet's own settings only repeat those of one of its Gateways.
            let is_fleets = matches!(&resource, Some(Resource::Gateway(settings)) if settings.is_shared_fleet);
            if let Some(resource) = resource
                && !is_fleets
            {
                let config = configs.entry(key.gateway.clone()).or_default();
                config.resources.insert(key, resource);
            }
        }
        let is_a_pods = |config: &Config| config.resources.keys().any(|key| key.kind == ir::Kind::Inbound);
        let sidecars = configs.extract_if(.., |_, config| is_a_pods(config)).collect();
        let mut peers = BTreeSet::new();
        for resource in configs
            .remove(&gateway_name(&peers_scope()))
            .unwrap_or_default()
            .resources
            .values()
        {
            if let Resource::Peer(peer) = resource {
                peers.extend(&peer.addresses);
            }
        }
        let mut statuses = BTreeMap::new();
        for (key, status) in output.statuses {
            if let Some(status) = status {
                statuses.insert(key, status);
            }
        }
        let mut fleets = BTreeMap::new();
        for (gateway, fleet) in output.memberships {
            if let Some(fleet) = fleet {
                fleets.insert(gateway_name(&gateway), fleet);
            }
        }
        let mut world = Self {
            settings,
            sidecars,
            peers,
            items,
            statuses,
            configs,
            fleets,
            manifests,
            ingress_gateway,
        };
        world.doubt_unread_secrets();
        world
    }

    /// The controller may well be able to read a Secret that our user cannot, so that is no fault of an Ingress.
    fn doubt_unread_secrets(&mut self) {
        let unread = self.unread_secrets();
        if unread.is_empty() {
            return;
        }
        for (_, status) in self.statuses.iter_mut().filter(|(key, _)| key.kind == Kind::Ingress) {
            let Detail::Ingress(ingress) = &mut Arc::make_mut(status).detail else {
                continue;
            };
            for note in &mut ingress.notes {
                if let Some(secret) = unread
                    .iter()
                    .find(|secret| note.message.contains(&format!("{secret} ")))
                {
                    note.level = Level::Warning;
                    note.message = format!("not checked, because {secret} could not be read");
                }
            }
            ingress.notes.sort();
        }
    }

    pub(crate) fn unread_secrets(&self) -> Vec<ObjectKey> {
        let is_unread = |key: &&ObjectKey| matches!(self.object(key), Some(Object::Unread(_)));
        self.keys_of(Kind::Secret).filter(is_unread).cloned().collect()
    }

    pub(crate) fn is_cluster(&self) -> bool {
        !matches!(self.settings.mode, Mode::Files { .. })
    }

    pub fn set_stored_status(&mut self, key: &ObjectKey, status: Option<Box<Value>>) {
        if let Some(item) = self.items.get_mut(key) {
            item.status = status;
        }
    }

    /// The Ingresses that are served, and then ingress-nginx's ConfigMap if there is something to say of it.
    pub fn ingress_statuses(&self) -> impl Iterator<Item = (&ObjectKey, &IngressStatus)> {
        let all = || {
            self.statuses
                .iter()
                .filter_map(|(key, status)| Some((key, status.ingress()?)))
        };
        all()
            .filter(|(key, _)| key.kind == Kind::Ingress)
            .chain(all().filter(|(key, _)| key.kind != Kind::Ingress))
    }

    pub fn count_of(&self, kind: Kind) -> usize {
        self.keys_of(kind).count()
    }

    /// The objects that would take the place of the Ingresses.
    pub fn migration(&self) -> Vec<Document> {
        let written = self.items.iter().filter(|(key, _)| !self.manifests.contains_key(key));
        migrate::migrate(
            &self.manifests,
            written.map(|(key, item)| (key, &*item.object)).collect(),
        )
    }

    /// Those that must be migrated together with these hosts.
    pub fn ingresses_for(&self, hosts: &[String]) -> BTreeSet<NamespacedName> {
        let mut ingresses = Vec::new();
        for (key, item) in &self.items {
            if let Object::Ingress(ingress) = &*item.object {
                ingresses.push((&key.name, &ingress.spec));
            }
        }
        migrate::serving_hosts(&ingresses, hosts)
    }

    /// What the translator makes of the object. `None` if it is not Portico's.
    pub fn status(&self, key: &ObjectKey) -> Option<&Status> {
        self.statuses.get(key).map(Arc::as_ref)
    }

    pub(crate) fn object(&self, key: &ObjectKey) -> Option<&Object> {
        self.items.get(key).map(|item| &*item.object)
    }

    pub(crate) fn namespace(&self, name: &str) -> Option<&Namespace> {
        match self.object(&NamespacedName::new("", name).of_kind(Kind::Namespace))? {
            Object::Namespace(namespace) => Some(namespace),
            _ => None,
        }
    }

    /// The FilterPolicies of each Service that has any.
    pub(crate) fn service_policies(&self) -> BTreeMap<NamespacedName, Vec<&FilterPolicySpec>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for key in self.keys_of(Kind::FilterPolicy) {
            let Some(Object::FilterPolicy(policy)) = self.object(key) else {
                continue;
            };
            for target in &policy.spec.target_refs {
                if Kind::Service.is(&target.group, &target.kind) {
                    let service = NamespacedName::new(key.name.namespace.clone(), target.name.clone());
                    all.entry(service).or_default().push(&policy.spec);
                }
            }
        }
        all
    }

    pub(crate) fn keys_of(&self, kind: Kind) -> impl Iterator<Item = &ObjectKey> {
        let first = NamespacedName::new("", "").of_kind(kind);
        let keys = self.items.range(first..).map(|(key, _)| key);
        keys.take_while(move |key| key.kind == kind)
    }

    pub(crate) fn route(&self, key: &ObjectKey) -> Option<&RouteSpec> {
        match self.object(key) {
            Some(Object::Route(route)) => Some(&route.spec),
            _ => None,
        }
    }

    pub(crate) fn routes(&self) -> impl Iterator<Item = (&ObjectKey, &RouteSpec)> {
        self.items.iter().filter_map(|(key, item)| match &*item.object {
            Object::Route(route) => Some((key, &route.spec)),
            _ => None,
        })
    }

    /// What a namespace's sidecars run, as a Gateway on which each Service has the hostname `NAME.NAMESPACE.svc`.
    /// The consumer's listeners sort last, and so take the place of the producer's.
    pub(crate) fn sidecar(&self, namespace: &str) -> Config {
        let mut sidecar = Config {
            is_mesh: true,
            ..Config::default()
        };
        for scope in mesh_scopes(namespace) {
            let Some(config) = self.configs.get(&gateway_name(&scope)) else {
                continue;
            };
            for (key, resource) in &config.resources {
                let resource = match resource {
                    Resource::Listener(listener) => Resource::Listener(with_service_hostname(key, listener).into()),
                    other => other.clone(),
                };
                sidecar.resources.insert(key.clone(), resource);
            }
        }
        sidecar
    }

    pub(crate) fn gateway(&self, name: &str) -> Option<&portico_api::Resource<GatewaySpec>> {
        let (namespace, name) = name.split_once('/')?;
        match self.object(&NamespacedName::new(namespace, name).of_kind(Kind::Gateway))? {
            Object::Gateway(gateway) => Some(gateway),
            _ => None,
        }
    }

    /// Whether the Gateway's class has a shared fleet that it could not join.
    pub(crate) fn is_shut_out(&self, name: &str) -> bool {
        let Some(gateway) = self.gateway(name).filter(|_| !self.fleets.contains_key(name)) else {
            return false;
        };
        let own = &gateway.spec.gateway_class_name;
        self.fleets
            .values()
            .any(|fleet| matches!(fleet, Fleet::Shared { class, .. } if class == own))
    }

    pub(crate) fn rules(&self, route: &ObjectKey) -> &[Rule] {
        self.route(route).map_or(&[], |route| &route.rules)
    }
}

/// A listener of the mesh is named `NAMESPACE/SERVICE:PORT`.
fn with_service_hostname(key: &Key, listener: &ir::Listener) -> ir::Listener {
    let mut listener = listener.clone();
    if let Some((service, _port)) = key.name.split_once(':')
        && let Some((namespace, name)) = service.split_once('/')
    {
        listener.hostname = format!("{name}.{namespace}.svc").into();
        listener.frontend = None;
    }
    listener
}

/// The namespace of a scope of the mesh, which is empty for the producers'. `None` for a Gateway.
pub(crate) fn mesh_namespace(scope: &str) -> Option<&str> {
    let (namespace, name) = scope.split_once('/').unwrap_or(("", scope));
    is_mesh_scope(&NamespacedName::new(namespace, name)).then_some(namespace)
}

/// The Ingress in the place of what is lowered from it.
pub(crate) fn as_written(key: &ObjectKey) -> ObjectKey {
    match key.name.ingress() {
        Some(ingress) => ingress.of_kind(Kind::Ingress),
        None => key.clone(),
    }
}

pub(crate) fn object_of(route: &Key) -> ObjectKey {
    let [namespace, name, kind] = route.route();
    NamespacedName::new(namespace, name).of_kind(Kind::find(portico_api::GROUP, kind).unwrap_or(Kind::HttpRoute))
}

impl Config {
    pub fn inspector(&self) -> &Inspector {
        self.inspector.get_or_init(|| Inspector::new(self.resources.clone()))
    }

    /// Those that open a port.
    pub fn listeners(&self) -> impl Iterator<Item = (&Key, &ir::Listener)> {
        self.resources.iter().filter_map(|(key, resource)| match resource {
            Resource::Listener(listener) if listener.frontend.is_none() => Some((key, &**listener)),
            _ => None,
        })
    }

    pub fn routes(&self) -> impl Iterator<Item = (&Key, &ir::Route)> {
        self.resources.iter().filter_map(|(key, resource)| {
            if let Resource::Route(route) = resource {
                Some((key, &**route))
            } else {
                None
            }
        })
    }

    pub fn listener(&self, key: &Key) -> Option<&ir::Listener> {
        if let Resource::Listener(listener) = self.resources.get(key)? {
            Some(listener)
        } else {
            None
        }
    }

    pub fn rule(&self, (key, index): &(Key, u16)) -> Option<(&ir::Route, &ir::Rule)> {
        let Resource::Route(route) = self.resources.get(key)? else {
            return None;
        };
        Some((route, route.rules.iter().find(|rule| rule.index == *index)?))
    }

    /// `near` is any key of this Gateway.
    pub fn backend(&self, near: &Key, name: &Name) -> Option<&ir::Backend> {
        if let Resource::Backend(backend) = self.resources.get(&near.sibling(ir::Kind::Backend, name))? {
            Some(backend)
        } else {
            None
        }
    }

    pub fn policy(&self, near: &Key, name: &Name) -> Option<&ir::policy::Policy> {
        if let Resource::Policy(policy) = self.resources.get(&near.sibling(ir::Kind::Policy, name))? {
            Some(policy)
        } else {
            None
        }
    }
}

pub(crate) fn endpoints(backend: &ir::Backend) -> Vec<String> {
    let mut all = Vec::new();
    for address in &backend.endpoints.addresses {
        all.push(address.to_string());
    }
    for (host, port) in &backend.endpoints.names {
        all.push(format!("{host}:{port}"));
    }
    all
}
