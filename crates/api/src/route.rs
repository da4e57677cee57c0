//! One spec for all five route kinds. Each kind uses a subset of its fields.

use serde::Deserialize;

use crate::{
    Name,
    filter::Filter,
    gateway::DefaultScope,
    reference::{ParentReference, Reference},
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
open_enum!(
    #[derive(Default)]
    SessionType {
        #[default]
        Cookie,
        Header
    }
);
open_enum!(
    #[derive(Default)]
    CookieLifetime {
        #[default]
        Session,
        Permanent
    }
);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged)]
pub enum MethodMatch {
    Http(Name),
    Grpc {
        #[serde(default, rename = "type")]
        kind: MatchType,
        service: Option<Name>,
        method: Option<Name>,
    },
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
pub struct BackendRef {
    #[serde(flatten)]
    pub backend: Reference,
    pub weight: Option<u32>,
    #[serde(default)]
    pub filters: Box<[Filter]>,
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

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SessionPersistence {
    pub session_name: Option<Name>,
    pub absolute_timeout: Option<Name>,
    #[serde(rename = "type")]
    pub kind: SessionType,
    pub cookie_config: CookieConfig,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CookieConfig {
    pub lifetime_type: CookieLifetime,
}
