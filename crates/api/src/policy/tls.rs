//! BackendTLSPolicy.

use serde::Deserialize;

use super::TargetRef;
use crate::{Labels, Name, reference::Reference};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BackendTlsPolicySpec {
    pub target_refs: Vec<TargetRef>,
    pub validation: Validation,
    /// They are other implementations'.
    options: Labels,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Validation {
    pub ca_certificate_refs: Vec<Reference>,
    #[serde(rename = "wellKnownCACertificates")]
    pub well_known_ca_certificates: Option<WellKnownCa>,
    pub hostname: Name,
    pub subject_alt_names: Vec<SubjectAltName>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct SubjectAltName {
    #[serde(rename = "type")]
    pub kind: SubjectAltNameType,
    #[serde(default)]
    pub hostname: Name,
    #[serde(default)]
    pub uri: Name,
}

open_enum!(WellKnownCa { System });
open_enum!(SubjectAltNameType { Hostname, Uri = "URI" });
