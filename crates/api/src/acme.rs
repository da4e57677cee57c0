//! Certificates through ACME: what the administrator sets up, and the annotations that ask for one.

pub mod dns01;
mod progress;
mod request;

use std::{collections::BTreeMap, net::SocketAddr};

use serde::Deserialize;

use self::dns01::Dns01;
pub use self::{
    progress::{Progress, Setback, SetbackKind, format_time},
    request::{Answer, DnsAccess, DnsCredentials, Front, Issued, Method, Request, WantedName},
};
use crate::{Name, policy::SecretRef};

/// On a Gateway, a ListenerSet or an Ingress: the issuer that fills the Secrets which it names.
pub const ISSUER_ANNOTATION: &str = "portico.dev/issuer";
pub const CHALLENGE_PATH: &str = "/.well-known/acme-challenge/";
/// The most that a public CA puts in one certificate.
pub const MAX_NAMES: usize = 100;

const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";
const LETS_ENCRYPT_CERTIFICATES_PER_DOMAIN: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Annotations {
    #[serde(rename = "portico.dev/issuer")]
    pub issuer: Option<Name>,
    /// Each new value ends the pause after a failure.
    #[serde(rename = "portico.dev/retry")]
    pub retry: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Options {
    pub issuers: BTreeMap<Name, Issuer>,
    /// For each namespace.
    pub max_orders_per_day: usize,
    /// `None` stands for `auto`: a check that has never passed does not hold up what worked without it.
    pub self_check: Option<bool>,
    /// Empty for the system's.
    pub resolvers: Vec<SocketAddr>,
    pub aws_identity: Vec<AwsGrant>,
    /// Where the issuers' Secrets are.
    #[serde(skip)]
    pub namespace: Name,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            issuers: BTreeMap::new(),
            max_orders_per_day: 250,
            self_check: None,
            resolvers: Vec::new(),
            aws_identity: Vec::new(),
            namespace: "default".into(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Issuer {
    pub directory: String,
    pub email: String,
    /// In PEM. Empty for the system's CAs.
    pub ca_bundle: String,
    pub profile: Option<String>,
    pub external_account: Option<ExternalAccount>,
    /// Those that may name it in an annotation. A name may end with `*`.
    pub namespaces: Vec<Name>,
    /// Those whose TenantGateways may name it. `None` is all.
    pub tenant_namespaces: Option<Vec<Name>>,
    /// Zero is no limit.
    pub certificates_per_domain: Option<usize>,
    /// How annotated objects prove the names in `dns_zones`.
    pub dns01: Option<Dns01>,
    pub dns_zones: Vec<Name>,
}

impl Issuer {
    /// How many certificates the CA gives one registered domain in a week.
    pub fn weekly_limit(&self) -> Option<usize> {
        match self.certificates_per_domain {
            Some(0) => None,
            Some(limit) => Some(limit),
            None if self.directory == LETS_ENCRYPT => Some(LETS_ENCRYPT_CERTIFICATES_PER_DOMAIN),
            None => None,
        }
    }
}

/// How much of a domain's weekly limit one namespace can use, if no other wants any.
pub fn largest_share(limit: usize) -> usize {
    (limit * 3).div_ceil(5)
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ExternalAccount {
    #[serde(rename = "keyID")]
    pub key_id: String,
    /// In files the key comes from a file instead.
    pub key_secret_ref: Option<SecretRef>,
}

/// Lets the TenantGateways of these namespaces write to these zones as the controller.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AwsGrant {
    pub namespaces: Vec<Name>,
    pub zones: Vec<Name>,
}

/// By whole labels. The zone may be written in any case, with its final dot, or as its wildcard.
pub fn is_in_zone(name: &str, zone: &str) -> bool {
    let zone = zone.trim_start_matches("*.").trim_end_matches('.').to_ascii_lowercase();
    match name.strip_suffix(&zone) {
        Some(rest) => !zone.is_empty() && (rest.is_empty() || rest.ends_with('.')),
        None => false,
    }
}
