//! Routes of every kind. TLS, TCP and UDP routes have one rule that matches everything.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};

use crate::{Filter, Name, Private, compact, names::shared};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    /// Between equal matches, the older route wins, and then the one whose name sorts first.
    #[serde(deserialize_with = "shared")]
    pub created: Name,
    #[serde(deserialize_with = "compact")]
    pub attachments: Vec<Attachment>,
    pub rules: Arc<[Rule]>,
    #[serde(default, skip_serializing_if = "Standing::is_open")]
    pub standing: Standing,
}

/// Whose requests a route may get.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Standing {
    #[default]
    Open,
    /// Only those for the hostnames of this owner.
    Owner(Name),
    /// It answers ACME challenges, so the listener's policies do not hold for it.
    Challenge,
}

impl Standing {
    fn is_open(&self) -> bool {
        *self == Self::Open
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    #[serde(deserialize_with = "shared")]
    pub listener: Name,
    /// The route's own hostnames that the listener admits. An empty name stands for any host.
    #[serde(deserialize_with = "compact")]
    pub hostnames: Vec<Name>,
}

/// What a proxy cannot decode matches everything and fails: skipping it could expose a broader rule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "UndecodedRule")]
pub struct Rule {
    /// Its place in the route as written, where some rules may be invalid.
    pub index: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
    pub matches: Arc<[Match]>,
    pub action: Action,
    /// It loses to an equal match of any other rule, however young.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_last_resort: bool,
}

#[derive(Deserialize)]
struct UndecodedRule {
    #[serde(default)]
    index: u16,
    name: Option<Name>,
    #[serde(deserialize_with = "decodable")]
    matches: Option<Vec<Match>>,
    #[serde(deserialize_with = "decodable")]
    action: Option<Action>,
    #[serde(default)]
    is_last_resort: bool,
}

fn decodable<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<Option<T>, D::Error> {
    Ok(T::deserialize(serde_json::Value::deserialize(deserializer)?).ok())
}

impl From<UndecodedRule> for Rule {
    fn from(rule: UndecodedRule) -> Self {
        let action = rule.action.filter(|_| rule.matches.is_some()).unwrap_or_default();
        Rule {
            index: rule.index,
            name: rule.name,
            matches: rule.matches.map_or_else(Match::everything, Match::shared),
            action,
            is_last_resort: rule.is_last_resort,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Match {
    pub path: PathMatch,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<Name>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<(Name, ValueMatch)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub query: Vec<(Name, ValueMatch)>,
    /// Admits gRPC calls only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grpc: Option<Box<GrpcMatch>>,
}

impl Match {
    /// The matches of a rule that takes every request.
    pub fn everything() -> Arc<[Self]> {
        static EVERYTHING: LazyLock<Arc<[Match]>> = LazyLock::new(|| Arc::new([Match::default()]));
        EVERYTHING.clone()
    }

    /// The many rules that take every request share one list.
    pub fn shared(matches: Vec<Self>) -> Arc<[Self]> {
        let everything = Self::everything();
        if *matches == *everything {
            everything
        } else {
            matches.into()
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PathMatch {
    Exact(Name),
    /// Whole segments, with no trailing slash: the empty prefix matches every path.
    Prefix(#[serde(deserialize_with = "shared")] Name),
    Regex(Name),
}

impl Default for PathMatch {
    fn default() -> Self {
        PathMatch::Prefix(Name::default())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ValueMatch {
    Exact(Name),
    Regex(Name),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GrpcMatch {
    pub service: Option<ValueMatch>,
    pub method: Option<ValueMatch>,
}

/// The default action has no backend, so it answers 500.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Action {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<Filter>,
    pub backends: Vec<WeightedBackend>,
    /// The least specific first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub policies: Vec<Name>,
    /// Zero is no limit, and hides the defaults of the backend and the listener.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_timeout_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backend_timeout_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<Box<Retry>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<Box<Session>>,
    /// In the place of a backend that has no endpoints, the first that has some is used.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_failover: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WeightedBackend {
    pub weight: u32,
    /// `None` keeps its share of the traffic, and fails it.
    pub backend: Option<Name>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<Filter>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub policies: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Retry {
    pub codes: Vec<u16>,
    pub attempts: u32,
    pub backoff_ms: u64,
    /// Even a listed status does not have a POST or a PATCH sent again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_for_idempotent_only: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Session {
    pub carrier: SessionCarrier,
    pub name: Name,
    pub lifetime_ms: Option<u64>,
    /// Hides the endpoint in the token, and is the same on every replica.
    pub key: Private,
    /// A cookie's, if it is not `/`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cookie: Option<Box<CookieAttributes>>,
}

/// Those of a session's cookie that are not the usual ones.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CookieAttributes {
    pub domain: Option<Name>,
    pub same_site: Option<Name>,
    /// Otherwise it is `Secure` only over HTTPS.
    pub is_always_secure: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SessionCarrier {
    Header,
    SessionCookie,
    PermanentCookie,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_cannot_be_decoded_fails_closed() {
        let backends = json!([{"weight": 1, "backend": "web"}]);
        let admin = json!([{"path": {"Prefix": "/admin"}}]);
        let decode = |json| serde_json::from_value::<Rule>(json).unwrap();

        let rule = decode(json!({"matches": admin, "action": {"backends": backends, "filters": [{"New": {}}]}}));
        assert_eq!(
            (&rule.matches[0].path, &rule.action),
            (&PathMatch::Prefix("/admin".into()), &Action::default())
        );

        let rule = decode(json!({"matches": [{"new": 1}], "action": {"backends": backends}}));
        assert_eq!((rule.matches, rule.action), (Match::everything(), Action::default()));
    }
}
