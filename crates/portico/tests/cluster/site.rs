//! One test's GatewayClass.

use portico_testkit::manifests::*;
use serde_json::json;

use crate::{portico::node_state, space::Space};

/// A namespace with a class of the same name, and that class's parameters.
pub struct Site(pub Space);

impl Site {
    pub async fn new(purpose: &str, level: &str, fields: &str) -> Self {
        node_state();
        let site = Self(Space::new(purpose).await);
        let name = &site.0.0;
        site.0.label(json!({"pod-security.kubernetes.io/enforce": level})).await;
        let reference = format!("{{group: portico.dev, kind: GatewayParameters, name: class, namespace: {name}}}");
        let class = format!("controllerName: portico.dev/gateway, parametersRef: {reference}");
        site.set(fields).await;
        site.0.apply(&[spec("GatewayClass", name, &class)]).await;
        site
    }

    pub async fn set(&self, fields: &str) {
        self.0.apply(&[own("GatewayParameters", "class", fields)]).await;
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let _ = std::process::Command::new("kubectl")
            .args(["delete", "gatewayclass", &self.0.0])
            .output();
    }
}
