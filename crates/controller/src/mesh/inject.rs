//! What a pod gets: a step that redirects its connections to Services, and the sidecar that takes them.

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Container, Pod};
use portico_api::fleet::PROXY_LABEL;
use portico_delivery::MESH_AUDIENCE;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{LABEL, MeshOptions, SIDECAR};
use crate::{Options, authority::Roots, provision::ProxyContainer};

/// Its connections are not captured, so it must be one that no image uses.
const SIDECAR_UID: u32 = 61_937;
const CAPTURE_PORT: u16 = 19101;

/// A container, with its resources as the administrator wrote them.
#[derive(Serialize)]
struct Sidecar<'a> {
    #[serde(flatten)]
    container: Container,
    resources: &'a Value,
}

pub(super) struct Injector {
    container: ProxyContainer,
    resources: Value,
    roots: Roots,
    ranges: watch::Receiver<Vec<IpNet>>,
}

impl Injector {
    pub fn new(options: &Options, mesh: &MeshOptions, roots: Roots, ranges: watch::Receiver<Vec<IpNet>>) -> Self {
        Self {
            container: ProxyContainer::new(options),
            resources: mesh.sidecar_resources.clone(),
            roots,
            ranges,
        }
    }

    /// A JSON patch, or `None` for a pod that stays as it is.
    pub fn patch(&self, pod: Pod) -> Result<Option<Vec<Value>>, &'static str> {
        let labels = pod.metadata.labels.unwrap_or_default();
        let spec = pod.spec.unwrap_or_default();
        let has_sidecar = spec
            .init_containers
            .iter()
            .flatten()
            .any(|container| container.name == SIDECAR);
        // On the host's network, the rule would capture the whole node.
        let is_unfit = spec.host_network == Some(true) || spec.os.is_some_and(|os| os.name == "windows");
        let is_exempt = labels.get(LABEL).is_some_and(|value| value == "disabled") || labels.contains_key(PROXY_LABEL);
        if has_sidecar || is_unfit || is_exempt {
            return Ok(None);
        }
        let ranges: Vec<_> = self.ranges.borrow().iter().map(IpNet::to_string).collect();
        if ranges.is_empty() {
            return Err("Portico has not found the cluster's Service ranges; set the chart's mesh.serviceCIDRs");
        }
        // Ours come first, so that the pod's own init containers are in the mesh too.
        let containers = [self.capture(&ranges), json!(self.sidecar())];
        let mut patch = prepend("initContainers", spec.init_containers.is_some(), containers);
        patch.extend(prepend(
            "volumes",
            spec.volumes.is_some(),
            ProxyContainer::volumes(MESH_AUDIENCE),
        ));
        Ok(Some(patch))
    }

    fn capture(&self, ranges: &[String]) -> Value {
        let flags = [format!("--port={CAPTURE_PORT}"), format!("--exempt-uid={SIDECAR_UID}")];
        json!({
            "name": "portico-capture",
            "image": self.container.image,
            "imagePullPolicy": self.container.pull_policy,
            "args": ([&["capture".into()], &flags[..], ranges].concat()),
            "resources": self.resources,
            "securityContext": {
                "runAsUser": 0,
                "runAsNonRoot": false,
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"], "add": ["NET_ADMIN"]},
            },
        })
    }

    fn sidecar(&self) -> Sidecar<'_> {
        // It is told to stop only when the application has ended, so there is nothing to wait for.
        let flags = [
            &format!("--capture-port={CAPTURE_PORT}"),
            "--threads=1",
            "--drain-delay=0s",
            "--drain-timeout=2s",
        ];
        let mut container = self.container.render(SIDECAR, &self.roots.borrow(), &flags);
        container.restart_policy = Some("Always".into());
        // A port's name must be unique in its pod.
        container.ports = Some(vec![ProxyContainer::admin_port("portico-admin")]);
        let security = container.security_context.get_or_insert_default();
        security.run_as_user = Some(SIDECAR_UID.into());
        security.run_as_non_root = Some(true);
        Sidecar {
            container,
            resources: &self.resources,
        }
    }
}

/// The operations that put the items at the start of one of the spec's lists.
fn prepend(field: &str, list_exists: bool, items: [Value; 2]) -> Vec<Value> {
    if !list_exists {
        return vec![json!({"op": "add", "path": format!("/spec/{field}"), "value": items})];
    }
    let mut operations = Vec::new();
    for (index, item) in items.into_iter().enumerate() {
        operations.push(json!({"op": "add", "path": format!("/spec/{field}/{index}"), "value": item}));
    }
    operations
}
