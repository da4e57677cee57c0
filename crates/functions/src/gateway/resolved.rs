//! What follows from a FunctionGateway's spec: its Gateway, its listeners, and the hosts and paths of functions.

use portico_api::{
    INTERNAL_PORT, NamespacedName,
    fleet::{Fleet, PROXY_LABEL},
    function::gateway::{FunctionGatewaySpec, Listener},
};
use portico_ir::hostname;
use portico_reconcile::Stored;
use serde_json::{Value, json};

use crate::{Term, kinds::FunctionGateway};

pub(crate) const INTERNAL_LISTENER: &str = "ofn-http-internal";

/// A FunctionGateway whose spec is valid, with its Gateway, class and fleet looked up.
pub(crate) struct ResolvedGateway {
    pub name: NamespacedName,
    pub spec: FunctionGatewaySpec,
    pub gateway: NamespacedName,
    /// `None` if the Gateway is borrowed, and does not exist.
    pub class: Option<String>,
    pub fleet: Fleet,
    pub cluster_domain: String,
    pub has_address: bool,
}

/// Replaces each `{{.Name}}` and the like. The error is what could not be replaced.
fn expand(template: &str, variables: &[(&str, &str)]) -> Result<String, String> {
    let mut pieces = template.split("{{");
    let mut expanded = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let Some((name, rest)) = piece.split_once("}}") else {
            return Err(format!("{{{{{piece}"));
        };
        let wanted = name.trim().strip_prefix('.');
        let Some((_, value)) = variables.iter().find(|(known, _)| wanted == Some(known)) else {
            return Err(format!("{{{{{name}}}}}"));
        };
        expanded += value;
        expanded += rest;
    }
    Ok(expanded)
}

/// Whether a FunctionGateway puts a listener of this name on its Gateway.
pub(super) fn has_listener(spec: &FunctionGatewaySpec, name: &str) -> bool {
    name == INTERNAL_LISTENER || spec.gateway_spec.listeners.iter().any(|own| own.name == name)
}

impl Term<'_> {
    pub(crate) fn resolve_gateway(&self, object: &Stored<FunctionGateway>) -> Result<ResolvedGateway, String> {
        let name = object.meta.key();
        let spec = object.spec.clone()?;
        let gateway = match (&spec.gateway_def, &spec.gateway_ref) {
            (Some(definition), None) => NamespacedName::new(
                definition.namespace.clone().unwrap_or(name.namespace.clone()),
                definition.name.clone().unwrap_or(name.name.clone()),
            ),
            (None, Some(reference)) => reference.target(),
            _ => return Err("give exactly one of gatewayRef and gatewayDef".into()),
        };
        let cluster_domain = spec
            .cluster_domain
            .as_ref()
            .unwrap_or(&self.shared.cluster_domain)
            .clone();
        // Either would let the load balancer reach a name that is for the cluster alone.
        if hostname::intersect(&format!("*.{}", spec.domain), &format!("*.{cluster_domain}")) {
            return Err("domain: it overlaps the cluster's domain".into());
        }
        let class = self.class_of(&spec, &gateway);
        let shared_fleet = class.as_deref().and_then(|class| self.shared_fleet(class));
        let resolved = ResolvedGateway {
            fleet: shared_fleet.unwrap_or_else(|| Fleet::Own(gateway.clone())),
            class,
            name,
            spec,
            gateway,
            cluster_domain,
            has_address: !object.status.addresses.is_empty(),
        };
        let ports: Vec<_> = resolved.own_listeners().map(|listener| listener.port).collect();
        if ports.is_empty() || ports.contains(&INTERNAL_PORT) {
            return Err(format!(
                "gatewaySpec.listeners: give one of your own, and none on port {INTERNAL_PORT}"
            ));
        }
        if let Err(unknown) = resolved.try_host(&resolved.name) {
            return Err(format!("hostTemplate: {unknown} is not .Name, .Namespace or .Domain"));
        }
        if let Err(unknown) = resolved.try_path(&resolved.name) {
            return Err(format!("pathTemplate: {unknown} is not .Name or .Namespace"));
        }
        Ok(resolved)
    }

    fn class_of(&self, spec: &FunctionGatewaySpec, gateway: &NamespacedName) -> Option<String> {
        if let Some(definition) = &spec.gateway_def {
            return Some(definition.gateway_class_name.as_deref().unwrap_or("portico").into());
        }
        let borrowed = self.gateways.get(gateway)?;
        Some(
            borrowed
                .spec
                .as_ref()
                .map_or("", |spec| &spec.gateway_class_name)
                .into(),
        )
    }

    fn shared_fleet(&self, name: &str) -> Option<Fleet> {
        let class = self.classes.get(&NamespacedName::new("", name))?;
        let class = class.spec.as_ref().ok()?;
        let parameters = self.parameters.get(&class.parameters()?);
        if let Some(Ok(parameters)) = parameters.as_ref().map(|parameters| &parameters.spec) {
            return Fleet::shared_by(name, class, parameters);
        }
        // With no parameters to say so, functions stay on a shared fleet that their Service leads to.
        let fleet = Fleet::of_class(name, class)?;
        let proxies = fleet.objects();
        let leading_there = self.services.select(&proxies.namespace, |service| {
            let selector = service.spec.as_ref().and_then(|spec| spec.selector.as_ref());
            selector
                .and_then(|labels| labels.get(PROXY_LABEL))
                .is_some_and(|name| **name == *proxies.name)
        });
        if leading_there.is_empty() { None } else { Some(fleet) }
    }
}

impl ResolvedGateway {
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

    /// All but the internal one.
    pub fn own_listeners(&self) -> impl Iterator<Item = &Listener> {
        let listed = self.spec.gateway_spec.listeners.iter();
        listed.filter(|listener| listener.name != INTERNAL_LISTENER)
    }

    pub(super) fn listeners(&self) -> Vec<Value> {
        let mut listeners = Vec::new();
        for listener in self.own_listeners() {
            listeners.push(json!(Listener {
                hostname: Some(format!("*.{}", self.spec.domain)),
                ..listener.clone()
            }));
        }
        listeners.push(json!({
            "name": INTERNAL_LISTENER,
            "protocol": "HTTP",
            "port": INTERNAL_PORT,
            "hostname": format!("*.{}", self.cluster_domain),
            "allowedRoutes": {"namespaces": {"from": "All"}},
        }));
        listeners
    }

    /// In the proxies' namespace.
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
            self.fleet.namespace(),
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
