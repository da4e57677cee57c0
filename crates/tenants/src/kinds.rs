//! The objects that a tenant's reconciler reads.

use portico_api::{
    status::stored,
    tenant::{TenantGatewaySpec, TenantGatewayStatus},
};
use portico_reconcile::{Custom, Stored};
use serde::{Deserialize, de::IgnoredAny};

pub(crate) type TenantBody = Custom<TenantGatewaySpec, TenantGatewayStatus>;
pub(crate) type Tenant = Stored<TenantBody>;

/// For a kind of which only the conditions matter.
pub(crate) type Reported = Custom<IgnoredAny, stored::Status>;

pub(crate) type Class = Custom<IgnoredAny, ClassStatus>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClassStatus {
    supported_features: Vec<Feature>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Feature {
    Named {
        name: String,
    },
    /// As older classes list them.
    Plain(String),
}

impl ClassStatus {
    /// A class that lists no features may have any.
    pub fn lacks(&self, feature: &str) -> bool {
        let mut names = self.supported_features.iter().map(|listed| match listed {
            Feature::Named { name } | Feature::Plain(name) => name,
        });
        !self.supported_features.is_empty() && !names.any(|name| name == feature)
    }
}
