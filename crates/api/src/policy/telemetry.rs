//! XTelemetryPolicy.

use std::fmt;

use serde::Deserialize;

use super::TargetRef;
use crate::{Name, filter::Fraction, reference::Reference};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TelemetryPolicySpec {
    pub target_refs: Vec<TargetRef>,
    pub tracing: Tracing,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tracing {
    pub mode: Mode,
    pub provider: Option<Provider>,
    pub sampling_rate: Option<Fraction>,
    pub parent_based_sampling: ParentBasedSampling,
    pub service_name: Option<Name>,
    pub span_name: Option<Name>,
    pub attributes: Vec<Attribute>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Provider {
    pub backend_ref: Reference,
    #[serde(default)]
    pub headers: Vec<ProviderHeader>,
}

/// Its value is often a credential.
#[derive(Clone, PartialEq, Deserialize)]
pub struct ProviderHeader {
    pub name: Name,
    pub value: Name,
}

impl fmt::Debug for ProviderHeader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProviderHeader").finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ParentBasedSampling {
    pub mode: Mode,
    pub sampling_rate: Option<Fraction>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attribute {
    pub name: Name,
    pub source_type: SourceType,
    #[serde(default)]
    pub header_name: Name,
    #[serde(default)]
    pub literal_value: Name,
    #[serde(default)]
    pub attribute_key: Name,
}

open_enum!(
    #[derive(Default)]
    Mode {
        Enabled,
        Disabled,
        #[default]
        ImplementationDefault
    }
);
open_enum!(SourceType {
    Header,
    Literal,
    Attribute
});
