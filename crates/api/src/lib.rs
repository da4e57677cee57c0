//! Gateway API types, and slim views of the Kubernetes kinds that they refer to.
//!
//! The types hold only the fields that Portico reads. Experimental fields are a superset of the standard ones, and
//! every enum is open, so an object from a newer bundle still decodes. Its further fields are noted as [`UnknownField`]s.

/// Declares a string enum whose `Unknown` variant keeps a value that this release does not know.
macro_rules! open_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident $(= $text:literal)?),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
        pub enum $name {
            $($(#[$variant_meta])* $(#[serde(rename = $text)])? $variant,)+
            #[serde(untagged)]
            Unknown($crate::Name),
        }

        impl $name {
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => [$($text,)? stringify!($variant)][0],)+
                    Self::Unknown(text) => text,
                }
            }
        }
    };
}

/// Declares an enum whose variants are spelt the same here and in the API.
macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident $(= $text:literal)?),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[$variant_meta])* $variant,)+
        }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => [$($text,)? stringify!($variant)][0],)+
                }
            }

            pub fn parse(text: &str) -> Option<Self> {
                [$(Self::$variant),+].into_iter().find(|known| known.as_str() == text)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.as_str())
            }
        }
    };
}

pub mod acme;
pub mod backend;
pub mod core;
pub mod crd;
pub mod duration;
pub mod filter;
pub mod fleet;
pub mod function;
pub mod gateway;
pub mod ingress;
mod kind;
mod meta;
mod object;
pub mod parameters;
pub mod pod;
pub mod policy;
mod quoted;
pub mod reference;
pub mod route;
pub mod running;
pub mod selector;
pub mod session;
pub mod status;
pub mod tail;
pub mod tenant;
mod unknown;
mod upgrade;

pub use kind::Kind;
pub use meta::{Labels, Meta, Name, NamespacedName, ObjectKey};
pub use object::{Object, Resource, Unread};
pub use quoted::Quoted;
pub use unknown::{Owner, UnknownField};

/// The API group of Gateway API.
pub const GROUP: &str = "gateway.networking.k8s.io";
/// The API group of Gateway API's experimental kinds.
pub const EXPERIMENTAL_GROUP: &str = "gateway.networking.x-k8s.io";
/// The API group of Portico's own kinds.
pub const PORTICO_GROUP: &str = "portico.dev";
/// The `controllerName` of the GatewayClasses that Portico serves.
pub const CONTROLLER_NAME: &str = "portico.dev/gateway";
/// The `controllerName` of the entries in which a route learns which of a tenant's hostnames it has.
pub const TENANT_CONTROLLER_NAME: &str = "portico.dev/tenant-gateway";
/// A listener on this port is left out of its Gateway's Service, so no load balancer leads to it.
pub const INTERNAL_PORT: u16 = 19080;
/// Where the pods that the controller makes serve health and metrics.
pub const ADMIN_PORT: u16 = portico_ir::mesh::ADMIN_PORT;
