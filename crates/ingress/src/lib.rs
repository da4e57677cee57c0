//! Lowers Ingresses to Gateway API objects and policies. No I/O, clock or async.
//!
//! The translator serves those objects as it does any others, and `portico migrate` prints them. So an Ingress and its
//! migration cannot drift apart.
//!
//! Ingresses merge by host, so a host is the unit of work: [`claims`] says which hosts an Ingress has a part in, and
//! [`lower_host`] makes the objects of one. [`lower_shared`] makes those that are no single host's.

pub mod annotations;
mod claims;
mod config;
mod defaults;
mod draft;
mod edits;
mod host;
mod listener;
mod location;
pub mod migrate;
mod options;
mod paths;
mod routes;
mod shared;
mod snippet;
mod values;
mod variables;

use portico_api::{
    Name, NamespacedName,
    core::{Entries, Service},
    ingress::Ingress,
};

pub use self::{
    claims::{Claim, Role, claims},
    config::{CLOSING_KEYS, Config, KEYS},
    draft::{Lowered, Manifest},
    host::lower_host,
    options::{NginxOptions, Options},
    shared::{Entrance, implicit_gateway, lower_shared},
};

/// Whose rules an Ingress is served by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Specification,
    Nginx,
}

/// All that lowering reads. The translator records each read, to know when to lower again.
pub trait Objects<'a> {
    /// `None` unless it is of a class that Portico serves.
    fn ingress(&self, name: &NamespacedName) -> Option<(&'a Ingress, Dialect)>;
    fn claims(&self, host: &Name) -> &'a [Claim];
    fn bindings(&self, service: &NamespacedName) -> Vec<&'a Binding>;
    fn service(&self, name: &NamespacedName) -> Option<&'a Service>;
    fn config_map(&self, name: &NamespacedName) -> Result<&'a Entries, Absence>;
}

pub enum Absence {
    Missing,
    /// With the cause.
    Unread(String),
}

/// ingress-nginx ties canaries and balancing to a Service's port, whichever path leads there. The oldest sorts first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Binding {
    created: Name,
    /// The Ingress that has the annotations.
    owner: NamespacedName,
    port: u16,
    /// The canary's Service and port, in the owner's namespace. With none, the owner only chooses the balancer.
    canary: Option<(Name, u16)>,
}

/// What every host is lowered with.
#[derive(PartialEq)]
pub struct Setup {
    pub entrance: Entrance,
    pub config: Config,
}
