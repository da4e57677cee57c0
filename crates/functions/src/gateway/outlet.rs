//! What follows from a FunctionGateway's spec: its Gateway, its listeners, and the hosts and paths of functions.

use portico_api::{
    INTERNAL_PORT, NamespacedName,
    function::{NamespacedRef, gateway::FunctionGatewaySpec},
};
use portico_ir::hostname;
use portico_reconcile::json::{items, name_of};
use serde_json::{Value, json};

use crate::{Term, spec};

pub(crate) const INTERNAL_LISTENER: &str = "ofn-http-internal";

pub(crate) struct Outlet {
    pub name: NamespacedName,
    pub spec: FunctionGatewaySpec,
    pub gateway: NamespacedName,
    pub cluster_domain: String,
    pub has_address: bool,
}

/// Replaces each `{{.Name}}` and the like. The error is what could not be replaced.
fn expand(template: &str, variables: &[(&str, &str)]) -> Result<String, String> {
    let mut pieces = template.split("{{");
    pieces
        .next()
        .map(String::from)
        .into_iter()
        .map(Ok)
        .chain(pieces.map(|piece| {
            let (name, rest) = piece.split_once("}}").ok_or_else(|| format!("{{{{{piece}"))?;
            let found = variables
                .iter()
                .find(|(known, _)| name.trim().strip_prefix('.') == Some(known));
            found
                .map(|(_, value)| format!("{value}{rest}"))
                .ok_or_else(|| format!("{{{{{name}}}}}"))
        }))
        .collect()
}

impl Term<'_> {
    pub(crate) fn outlet(&self, object: &Value) -> Result<Outlet, String> {
        let (name, spec) = (name_of(object), spec::<FunctionGatewaySpec>(object)?);
        let defined = spec.gateway_def.as_ref().map(|definition| {
            NamespacedName::new(
                definition.namespace.clone().unwrap_or(name.namespace.clone()),
                definition.name.clone().unwrap_or(name.name.clone()),
            )
        });
        let gateway = defined
            .xor(spec.gateway_ref.as_ref().map(NamespacedRef::target))
            .ok_or("give exactly one of gatewayRef and gatewayDef")?;
        let cluster_domain = spec
            .cluster_domain
            .clone()
            .unwrap_or_else(|| self.shared.cluster_domain.clone());
        // Either would let the load balancer reach a name that is for the cluster alone.
        if hostname::intersect(&format!("*.{}", spec.domain), &format!("*.{cluster_domain}")) {
            return Err("domain: it overlaps the cluster's domain".into());
        }
        let mut own = spec
            .gateway_spec
            .listeners
            .iter()
            .filter(|listener| listener.name != INTERNAL_LISTENER)
            .peekable();
        if own.peek().is_none() || own.any(|listener| listener.port == INTERNAL_PORT) {
            return Err(format!(
                "gatewaySpec.listeners: give one of your own, and none on port {INTERNAL_PORT}"
            ));
        }
        let outlet = Outlet {
            name,
            spec,
            gateway,
            cluster_domain,
            has_address: !items(&object["status"]["addresses"]).is_empty(),
        };
        outlet
            .try_host(&outlet.name)
            .map_err(|unknown| format!("hostTemplate: {unknown} is not .Name, .Namespace or .Domain"))?;
        outlet
            .try_path(&outlet.name)
            .map_err(|unknown| format!("pathTemplate: {unknown} is not .Name or .Namespace"))?;
        Ok(outlet)
    }
}

impl Outlet {
    fn try_host(&self, function: &NamespacedName) -> Result<String, String> {
        let template = self
            .spec
            .host_template
            .as_deref()
            .unwrap_or("{{.Name}}.{{.Namespace}}.{{.Domain}}");
        expand(
            template,
            &[
                ("Name", &function.name),
                ("Namespace", &function.namespace),
                ("Domain", &self.spec.domain),
            ],
        )
    }

    fn try_path(&self, function: &NamespacedName) -> Result<String, String> {
        let template = self.spec.path_template.as_deref().unwrap_or("{{.Namespace}}/{{.Name}}");
        expand(
            template,
            &[("Name", &function.name), ("Namespace", &function.namespace)],
        )
    }

    pub fn host(&self, function: &NamespacedName) -> String {
        self.try_host(function).unwrap_or_default()
    }

    pub fn path(&self, function: &NamespacedName) -> String {
        format!(
            "/{}",
            self.try_path(function).unwrap_or_default().trim_start_matches('/')
        )
    }

    pub(super) fn listeners(&self) -> Vec<Value> {
        let own = self
            .spec
            .gateway_spec
            .listeners
            .iter()
            .filter(|listener| listener.name != INTERNAL_LISTENER)
            .map(|listener| {
                let mut listener = json!(listener);
                listener["hostname"] = format!("*.{}", self.spec.domain).into();
                listener
            });
        let hostname = format!("*.{}", self.cluster_domain);
        let internal = json!({"name": INTERNAL_LISTENER, "protocol": "HTTP", "port": INTERNAL_PORT, "hostname": hostname, "allowedRoutes": {"namespaces": {"from": "All"}}});
        own.chain([internal]).collect()
    }

    /// In the Gateway's namespace.
    pub(super) fn service(&self) -> String {
        format!(
            "functions-{:012x}",
            portico_ir::digest(self.name.to_string().as_bytes()) >> 80
        )
    }

    pub fn internal_host(&self) -> String {
        format!(
            "{}.{}.svc.{}",
            self.service(),
            self.gateway.namespace,
            self.cluster_domain
        )
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_template_has_only_its_own_variables() {
        let expand = |template| super::expand(template, &[("Name", "a")]);
        assert_eq!(expand("x-{{ .Name }}.{{.Name}}"), Ok("x-a.a".into()));
        assert_eq!(
            [expand("{{.Domain}}"), expand("{{.Name")],
            [Err("{{.Domain}}".into()), Err("{{.Name".into())]
        );
    }
}
