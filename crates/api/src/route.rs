//! One spec for all five route kinds. Each kind uses a subset of its fields.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor, value::MapAccessDeserializer},
};

use crate::{
    Name,
    filter::Filter,
    gateway::DefaultScope,
    reference::{ParentReference, Reference},
    session::SessionPersistence,
};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RouteSpec {
    pub parent_refs: Box<[ParentReference]>,
    pub use_default_gateways: DefaultScope,
    pub hostnames: Box<[Name]>,
    pub rules: Box<[Rule]>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    pub name: Option<Name>,
    pub matches: Box<[Match]>,
    pub filters: Box<[Filter]>,
    pub backend_refs: Box<[BackendRef]>,
    pub timeouts: Timeouts,
    pub retry: Option<Box<Retry>>,
    pub session_persistence: Option<Box<SessionPersistence>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Match {
    pub path: PathMatch,
    pub method: Option<MethodMatch>,
    pub headers: Box<[ValueMatch]>,
    pub query_params: Box<[ValueMatch]>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PathMatch {
    #[serde(rename = "type")]
    pub kind: PathMatchType,
    #[serde(deserialize_with = "portico_ir::names::shared_option")]
    pub value: Option<Name>,
}

open_enum!(
    #[derive(Default)]
    PathMatchType {
        Exact,
        #[default]
        PathPrefix,
        RegularExpression
    }
);
open_enum!(
    #[derive(Default)]
    MatchType {
        #[default]
        Exact,
        RegularExpression
    }
);

#[derive(Clone, Debug, PartialEq)]
pub enum MethodMatch {
    Http(Name),
    Grpc(GrpcMethod),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct GrpcMethod {
    #[serde(default, rename = "type")]
    pub kind: MatchType,
    pub service: Option<Name>,
    pub method: Option<Name>,
}

/// An untagged enum would hide unknown fields.
impl<'de> Deserialize<'de> for MethodMatch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = MethodMatch;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an HTTP method, or a gRPC service and method")
            }

            fn visit_str<E>(self, method: &str) -> Result<MethodMatch, E> {
                Ok(MethodMatch::Http(method.into()))
            }

            fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<MethodMatch, A::Error> {
                GrpcMethod::deserialize(MapAccessDeserializer::new(fields)).map(MethodMatch::Grpc)
            }
        }

        deserializer.deserialize_any(Either)
    }
}

/// A header or query parameter match.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct ValueMatch {
    #[serde(default, rename = "type")]
    pub kind: MatchType,
    pub name: Name,
    pub value: Name,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "WrittenBackendRef")]
pub struct BackendRef {
    pub backend: Reference,
    pub weight: Option<u32>,
    pub filters: Box<[Filter]>,
}

/// A flattened [`Reference`] would hide unknown fields.
#[derive(Default, Deserialize)]
#[serde(default)]
struct WrittenBackendRef {
    #[serde(deserialize_with = "portico_ir::names::shared")]
    group: Name,
    #[serde(deserialize_with = "portico_ir::names::shared_option")]
    kind: Option<Name>,
    namespace: Option<Name>,
    name: Name,
    port: Option<u16>,
    weight: Option<u32>,
    filters: Box<[Filter]>,
}

impl From<WrittenBackendRef> for BackendRef {
    fn from(written: WrittenBackendRef) -> Self {
        Self {
            backend: Reference {
                group: written.group,
                kind: written.kind,
                namespace: written.namespace,
                name: written.name,
                port: written.port,
                section_name: None,
            },
            weight: written.weight,
            filters: written.filters,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Timeouts {
    pub request: Option<Name>,
    pub backend_request: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Retry {
    pub codes: Vec<u16>,
    pub attempts: Option<u64>,
    pub backoff: Option<Name>,
}
