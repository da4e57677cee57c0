//! The stages of translation, and the tables between them.

pub(crate) mod acme;
mod addresses;
mod attachment;
mod backend;
mod certificate;
mod class;
mod destination;
mod filter;
mod fleet;
mod gateway;
mod http3;
mod ingress;
mod listeners;
pub(crate) mod mesh;
mod objects;
mod parameters;
mod parent;
mod parent_status;
mod policies;
mod reference;
mod route;
mod rules;
mod session;
mod tail;
mod tenants;
mod xbackend;

use std::{net::IpAddr, sync::Arc};

use portico_api::{Kind, Name, NamespacedName, Object, ObjectKey, fleet::Fleet, ingress::Note, status::Problem};
use portico_ir as ir;

pub(crate) use self::ingress::LoweredObject;
use self::{
    attachment::{Attachments, HostKey},
    backend::BackendKey,
    mesh::FrontendKey,
    parent::{Attachable, Claim, Parent, PortKey},
    reference::GrantKey,
};
use crate::{
    Bundle, Observation,
    engine::{Changed, Cx, Index, Table},
};

/// Oldest first, then by name: how the specification settles every conflict.
type Seniority = (Name, NamespacedName);

macro_rules! database {
    (tables { $($table:ident: $key:ty => $row:ty,)* }
     indexes { $($(#[$doc:meta])* $index:ident as $link:ident: $index_key:ty => $member:ty,)* }) => {
        #[derive(Default)]
        pub(crate) struct Db {
            $(pub $table: Table<$key, $row>,)*
            $($(#[$doc])* $index: Index<$index_key, $member>,)*
        }

        /// One member of one index.
        #[derive(PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Link {
            $($link($index_key, $member),)*
        }

        impl Db {
            pub fn link(&mut self, link: &Link, present: bool) -> Changed {
                match link {
                    $(Link::$link(key, member) => self.$index.link(key, member, present),)*
                }
            }

            pub fn is_empty(&self) -> bool {
                $(self.$table.is_empty() &&)* $(self.$index.is_empty())&&*
            }
        }
    };
}

database! {
    tables {
        objects: ObjectKey => Arc<Object>,
        observations: NamespacedName => Observation,
        bundle: () => Bundle,
        serves_ingress: () => (),
        // These two are by Secret, and come from the ACME client.
        acme_progress: NamespacedName => portico_api::acme::Progress,
        acme_answers: NamespacedName => Vec<portico_api::acme::Answer>,
        // The objects that Ingresses give rise to. Later stages read them as they do `objects`.
        lowered: ObjectKey => LoweredObject,
        ingress_setup: () => portico_ingress::Setup,
        ingress_front: () => ingress::Front,
        last_good: NamespacedName => Arc<ir::Certificate>,
        key_pairs: NamespacedName => Result<Arc<ir::Certificate>, String>,
        ca_bundles: ObjectKey => Result<Vec<ir::Der>, String>,
        classes: Name => class::Class,
        gateways: NamespacedName => gateway::Gateway,
        parents: ObjectKey => Parent,
        attachables: ObjectKey => Attachable,
        conflicts: ObjectKey => listeners::Conflicts,
        policies: ObjectKey => policies::Policy,
        xbackends: NamespacedName => xbackend::XBackend,
        // These two have rows only for what is broken, so that any other edit wakes no route.
        faults: ObjectKey => Problem,
        listener_faults: ObjectKey => listeners::Faults,
        attachments: ObjectKey => Attachments,
        tenants: NamespacedName => tenants::Tenant,
        hosts: tenants::HostKey => tenants::Host,
        issuances: NamespacedName => acme::Issuance,
    }
    indexes {
        grants as Grant: Box<GrantKey> => Name,
        /// By Service, or by XBackend under the name in the slice's label.
        slices as Slice: ObjectKey => Name,
        /// Secrets and ConfigMaps, with the objects that refer to them.
        wanted as Wanted: ObjectKey => ObjectKey,
        /// One member for each task that makes the object.
        lowerings as Lowering: ObjectKey => (),
        /// By host.
        ingress_claims as IngressClaim: Name => portico_ingress::Claim,
        /// By Service.
        ingress_bindings as IngressBinding: NamespacedName => Box<portico_ingress::Binding>,
        /// By Ingress. Those on what no Ingress owns have the empty name.
        ingress_notes as IngressNote: NamespacedName => Box<Note>,
        /// By host: the name in the IR of the listener that has its certificate.
        ingress_listeners as IngressListener: Name => Name,
        /// In files, the Gateways that have the Ingresses' HTTP port for every host.
        ingress_entrances as IngressEntrance: () => NamespacedName,
        default_gateways as DefaultGateway: () => NamespacedName,
        port_claims as PortClaim: PortKey => Arc<Claim>,
        host_claims as HostClaim: (PortKey, ir::Family, Name) => Arc<Claim>,
        fleet_ports as FleetPort: Fleet => (ir::Port, ObjectKey),
        /// The UDP ports that HTTPS listeners ask for.
        quic_ports as QuicPort: Fleet => (ir::Port, ObjectKey),
        /// A shared fleet's Gateways in its own namespace.
        fleet_leads as FleetLead: Fleet => Seniority,
        /// By shared fleet and apex: the tenants' namespaces.
        tenant_apexes as TenantApex: Box<(Fleet, Name)> => Name,
        /// By Gateway.
        tails as Tail: NamespacedName => Seniority,
        listener_sets as ListenerSet: NamespacedName => NamespacedName,
        /// By Gateway and Secret.
        certificate_users as CertificateUser: Arc<(NamespacedName, NamespacedName)> => ObjectKey,
        /// By target.
        policy_targets as PolicyTarget: ObjectKey => Box<policies::Attached>,
        /// By Gateway and FilterPolicy.
        policy_users as PolicyUser: Arc<(NamespacedName, NamespacedName)> => ObjectKey,
        /// By FilterPolicy.
        policy_gateways as PolicyGateway: NamespacedName => NamespacedName,
        /// The Gateways that reach an XBackend, or a Service which some policy targets.
        reached_by as ReachedBy: ObjectKey => Arc<BackendKey>,
        route_hosts as RouteHost: Box<HostKey> => Seniority,
        /// By parent and listener.
        attached_routes as AttachedRoute: (ObjectKey, Name) => ObjectKey,
        backend_users as BackendUser: Arc<BackendKey> => ObjectKey,
        frontend_routes as FrontendRoute: Arc<FrontendKey> => ObjectKey,
        grpc_frontends as GrpcFrontend: Arc<FrontendKey> => NamespacedName,
        residents as Resident: IpAddr => Box<mesh::Resident>,
        /// By Service: its slices that list a pod of the mesh.
        mesh_slices as MeshSlice: NamespacedName => Name,
        /// By pod: what its Services say that its ports speak.
        declared_ports as DeclaredPort: NamespacedName => (u16, ir::mesh::PortProtocol),
        /// By namespace: the Services that a FilterPolicy targets.
        guarded_services as GuardedService: Name => Name,
        /// By Deployment.
        scaling_policies as ScalingPolicy: NamespacedName => Seniority,
        /// By the value of their gateway label.
        labelled as Labelled: Name => Name,
        recorded_owners as RecordedOwner: tenants::HostKey => Name,
        hostname_claims as HostnameClaim: tenants::HostKey => Box<tenants::Claim>,
        tenant_hostnames as TenantHostname: NamespacedName => Name,
        /// The hostnames that a tenant has no room for.
        crowded_out as CrowdedOut: tenants::HostKey => (),
        /// By the value of their apex label.
        delegations as Delegation: Name => Name,
        /// By Secret.
        asks as Ask: NamespacedName => Arc<acme::Ask>,
        /// By hostname, on any port of any fleet.
        hostname_listeners as HostnameListener: Name => Arc<Claim>,
        /// By the fleet of their key.
        http_ports as HttpPort: Option<Fleet> => u16,
    }
}

/// A unit of work. The variants stand in the order of their stages.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Task {
    IngressSetup,
    Ingress(ObjectKey),
    IngressHost(Name),
    Grant(ObjectKey),
    Tail(ObjectKey),
    Resident(ObjectKey),
    Slice(ObjectKey),
    KeyPair(ObjectKey),
    CaBundle(ObjectKey),
    XBackend(ObjectKey),
    Policy(ObjectKey),
    Class(ObjectKey),
    Mesh(ObjectKey),
    Namespace(ObjectKey),
    Tenant(ObjectKey),
    Gateway(ObjectKey),
    Parent(ObjectKey),
    Listeners(ObjectKey),
    Fleet(ObjectKey),
    Certificate(Arc<(NamespacedName, NamespacedName)>),
    Host(tenants::HostKey),
    Attachment(ObjectKey),
    /// Before the plan that asks for it, so that a thousand of these wake that only once.
    Issuance(NamespacedName),
    TenantPlan(ObjectKey),
    Route(ObjectKey),
    Frontend(Arc<FrontendKey>),
    MeshService(NamespacedName),
    Inbound(ObjectKey),
    Filter(Arc<(NamespacedName, NamespacedName)>),
    Backend(Arc<BackendKey>),
    XBackendStatus(ObjectKey),
    PolicyStatus(ObjectKey),
    Scaler(NamespacedName),
    ParentStatus(ObjectKey),
    IngressFront,
}

/// What a task leaves for later stages.
pub(crate) enum Row {
    IngressSetup(Box<portico_ingress::Setup>),
    IngressFront(ingress::Front),
    KeyPair(Result<Arc<ir::Certificate>, String>),
    CaBundle(Result<Vec<ir::Der>, String>),
    Class(Box<class::Class>),
    Gateway(Box<gateway::Gateway>),
    Parent(Parent),
    Listeners(listeners::Outcome),
    Policy(policies::Policy),
    XBackend(xbackend::XBackend),
    Attachments(Attachments),
    Tenant(Box<tenants::Tenant>),
    Host(tenants::Host),
    Issuance(Box<acme::Issuance>),
}

impl Task {
    /// The tasks that exist for as long as this object does.
    pub fn rooted_in(key: &ObjectKey) -> impl Iterator<Item = Task> {
        let tasks: &[fn(ObjectKey) -> Task] = match key.kind {
            Kind::ReferenceGrant => &[Task::Grant],
            Kind::Tail => &[Task::Tail],
            Kind::EndpointSlice => &[Task::Slice],
            Kind::Pod => &[Task::Resident, Task::Inbound],
            Kind::Secret => &[Task::KeyPair, Task::CaBundle],
            Kind::ConfigMap | Kind::ClusterTrustBundle => &[Task::CaBundle],
            Kind::XBackend => &[Task::XBackend, Task::XBackendStatus],
            Kind::GatewayClass => &[Task::Class, Task::Fleet],
            Kind::XMesh => &[Task::Mesh],
            Kind::Ingress => &[Task::Ingress],
            Kind::Namespace => &[Task::Namespace],
            Kind::TenantGateway => &[Task::Tenant, Task::TenantPlan],
            Kind::Gateway => &[Task::Gateway, Task::Parent, Task::Listeners, Task::ParentStatus],
            Kind::ListenerSet => &[Task::Parent, Task::Listeners, Task::ParentStatus],
            kind if kind.is_policy() => &[Task::Policy, Task::PolicyStatus],
            kind if kind.is_route() => &[Task::Attachment, Task::Route],
            _ => &[],
        };
        tasks.iter().map(|task| task(key.clone()))
    }

    /// The task that exists for as long as this link's key has members.
    pub fn rooted_in_link(link: &Link) -> Option<Task> {
        match link {
            Link::CertificateUser(key, _) => Some(Task::Certificate(key.clone())),
            Link::PolicyUser(key, _) => Some(Task::Filter(key.clone())),
            Link::BackendUser(key, _) => Some(Task::Backend(key.clone())),
            Link::HostnameClaim(key, _) => Some(Task::Host(key.clone())),
            Link::IngressClaim(host, _) => Some(Task::IngressHost(host.clone())),
            Link::Ask(secret, _) => Some(Task::Issuance(secret.clone())),
            Link::ScalingPolicy(key, _) => Some(Task::Scaler(key.clone())),
            Link::FrontendRoute(key, _) => Some(Task::Frontend(key.clone())),
            Link::MeshSlice(service, _) => Some(Task::MeshService(service.clone())),
            _ => None,
        }
    }

    pub fn is_rooted(&self, db: &Db) -> bool {
        use Task::*;
        match self {
            Certificate(key) => db.certificate_users.contains(key),
            Filter(key) => db.policy_users.contains(key),
            Backend(key) => db.backend_users.contains(key),
            Host(key) => db.hostname_claims.contains(key),
            Issuance(secret) => db.asks.contains(secret),
            Scaler(key) => db.scaling_policies.contains(key),
            Frontend(key) => db.frontend_routes.contains(key),
            MeshService(service) => db.mesh_slices.contains(service),
            IngressSetup | IngressFront => db.serves_ingress.contains(&()),
            IngressHost(host) => db.ingress_claims.contains(host),
            Ingress(key) | Grant(key) | Slice(key) | KeyPair(key) | CaBundle(key) | Class(key) | Mesh(key)
            | Namespace(key) | Tenant(key) | TenantPlan(key) | Gateway(key) | Parent(key) | Listeners(key)
            | Policy(key) | Attachment(key) | Route(key) | PolicyStatus(key) | ParentStatus(key) | XBackend(key)
            | XBackendStatus(key) | Fleet(key) | Resident(key) | Inbound(key) | Tail(key) => {
                db.objects.contains(key) || db.lowered.contains(key)
            }
        }
    }

    pub fn run(&self, cx: &Cx) -> Option<Row> {
        match self {
            Task::IngressSetup => return ingress::set_up(cx).map(Box::new).map(Row::IngressSetup),
            Task::IngressFront => return ingress::front(cx).map(Row::IngressFront),
            Task::KeyPair(key) => return certificate::key_pair(cx, key).map(Row::KeyPair),
            Task::CaBundle(key) => return certificate::ca_bundle(cx, key).map(Row::CaBundle),
            Task::Class(key) => return class::run(cx, key).map(Box::new).map(Row::Class),
            Task::Gateway(key) => return gateway::run(cx, key).map(Box::new).map(Row::Gateway),
            Task::Parent(key) => return parent::run(cx, key).map(Row::Parent),
            Task::Listeners(key) => return listeners::run(cx, key).map(Row::Listeners),
            Task::XBackend(key) => return xbackend::run(cx, key).map(Row::XBackend),
            Task::Policy(key) => return policies::run(cx, key).map(Row::Policy),
            Task::Attachment(key) => return attachment::run(cx, key).map(Row::Attachments),
            Task::Tenant(key) => return tenants::run(cx, key).map(Box::new).map(Row::Tenant),
            Task::Host(key) => return tenants::settle(cx, key).map(Row::Host),
            Task::Issuance(secret) => return acme::run(cx, secret).map(Box::new).map(Row::Issuance),
            Task::Ingress(key) => ingress::run(cx, key),
            Task::IngressHost(host) => ingress::lower_host(cx, host),
            Task::Namespace(key) => tenants::index_namespace(cx, key),
            Task::Fleet(key) => fleet::emit_shared(cx, key),
            Task::TenantPlan(key) => tenants::emit_plan(cx, key),
            Task::Scaler(key) => policies::emit_scaler(cx, key),
            Task::Grant(key) => reference::index_grant(cx, key),
            Task::Tail(key) => tail::index(cx, key),
            Task::Slice(key) => backend::index_slice(cx, key),
            Task::Certificate(key) => certificate::emit(cx, &key.0, &key.1),
            Task::Route(key) => route::run(cx, key),
            Task::Mesh(key) => mesh::report(cx, key),
            Task::Frontend(key) => mesh::emit_frontend(cx, key),
            Task::Resident(key) => mesh::index_pod(cx, key),
            Task::MeshService(service) => mesh::emit_service(cx, service),
            Task::Inbound(key) => mesh::emit_pod(cx, key),
            Task::Backend(key) => backend::run(cx, key),
            Task::Filter(key) => policies::emit_filter(cx, &key.0, &key.1),
            Task::XBackendStatus(key) => xbackend::report(cx, key),
            Task::PolicyStatus(key) => policies::report(cx, key),
            Task::ParentStatus(key) => parent_status::run(cx, key),
        };
        None
    }

    pub fn store(&self, db: &mut Db, row: Option<Row>) -> [Changed; 2] {
        macro_rules! row {
            ($variant:ident) => {
                if let Some(Row::$variant(row)) = row {
                    Some(row)
                } else {
                    None
                }
            };
        }
        let changed = match self {
            Task::IngressSetup => db.ingress_setup.set((), row!(IngressSetup).map(|row| *row)),
            Task::IngressFront => db.ingress_front.set((), row!(IngressFront)),
            Task::KeyPair(key) => db.key_pairs.set(key.name.clone(), row!(KeyPair)),
            Task::CaBundle(key) => db.ca_bundles.set(key.clone(), row!(CaBundle)),
            Task::Class(key) => db.classes.set(key.name.name.clone(), row!(Class).map(|row| *row)),
            Task::Gateway(key) => db.gateways.set(key.name.clone(), row!(Gateway).map(|row| *row)),
            Task::Listeners(key) => {
                let (conflicts, faults) = match row!(Listeners) {
                    Some(outcome) => (Some(outcome.conflicts), outcome.faults),
                    None => (None, Vec::new()),
                };
                let faults = if faults.is_empty() { None } else { Some(faults) };
                return [
                    db.listener_faults.set(key.clone(), faults),
                    db.conflicts.set(key.clone(), conflicts),
                ];
            }
            Task::Policy(key) => {
                let policy = row!(Policy);
                let fault = policy.as_ref().and_then(|policy| policy.compiled.as_ref().err());
                return [
                    db.faults.set(key.clone(), fault.cloned()),
                    db.policies.set(key.clone(), policy),
                ];
            }
            Task::XBackend(key) => {
                let backend = row!(XBackend);
                let fault = backend.as_ref().and_then(|backend| backend.compiled.as_ref().err());
                return [
                    db.faults.set(key.clone(), fault.cloned()),
                    db.xbackends.set(key.name.clone(), backend),
                ];
            }
            Task::Attachment(key) => db.attachments.set(key.clone(), row!(Attachments)),
            Task::Tenant(key) => db.tenants.set(key.name.clone(), row!(Tenant).map(|row| *row)),
            Task::Host(key) => db.hosts.set(key.clone(), row!(Host)),
            Task::Issuance(secret) => db.issuances.set(secret.clone(), row!(Issuance).map(|row| *row)),
            Task::Parent(key) => {
                // Routes read a part of their own, so that a certificate's troubles wake none of them.
                let parent = row!(Parent);
                let attachable = db.attachables.set(key.clone(), parent.as_ref().map(Parent::attachable));
                return [attachable, db.parents.set(key.clone(), parent)];
            }
            _ => Changed::default(),
        };
        [changed, Changed::default()]
    }
}
