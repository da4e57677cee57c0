//! What a pod gets: a step that redirects its connections to Services, and the sidecar that takes them.

use ipnet::IpNet;
use portico_delivery::MESH_AUDIENCE;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{LABEL, MeshOptions, SIDECAR};
use crate::{
    Options, PROXY_ADMIN_PORT,
    authority::Roots,
    provision::{PROXY_LABEL, ProxyContainer},
};

/// Its connections are not captured, so it must be one that no image uses.
const SIDECAR_UID: u32 = 61_937;
const CAPTURE_PORT: u16 = 19101;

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
    pub fn patch(&self, pod: &Value) -> Result<Option<Value>, &'static str> {
        let (labels, spec) = (&pod["metadata"]["labels"], &pod["spec"]);
        let has_sidecar = spec["initContainers"]
            .as_array()
            .is_some_and(|all| all.iter().any(|one| one["name"] == SIDECAR));
        // On the host's network, the rule would capture the whole node.
        let is_unfit = spec["hostNetwork"] == true || spec["os"]["name"] == "windows";
        if has_sidecar || is_unfit || labels[LABEL] == "disabled" || labels[PROXY_LABEL].is_string() {
            return Ok(None);
        }
        let ranges: Vec<_> = self.ranges.borrow().iter().map(IpNet::to_string).collect();
        if ranges.is_empty() {
            return Err("Portico has not found the cluster's Service ranges; set the chart's mesh.serviceCIDRs");
        }
        // Ours come first, so that the pod's own init containers are in the mesh too.
        let prepend = |field: &str, items: [Value; 2]| match spec[field].is_array() {
            true => (0..)
                .zip(items)
                .map(|(at, item)| json!({"op": "add", "path": format!("/spec/{field}/{at}"), "value": item}))
                .collect(),
            false => vec![json!({"op": "add", "path": format!("/spec/{field}"), "value": items})],
        };
        let containers = prepend("initContainers", [self.capture(&ranges), self.sidecar()]);
        Ok(Some(
            [containers, prepend("volumes", ProxyContainer::volumes(MESH_AUDIENCE))]
                .concat()
                .into(),
        ))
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

    fn sidecar(&self) -> Value {
        // It is told to stop only when the application has ended, so there is nothing to wait for.
        let flags = [
            &format!("--capture-port={CAPTURE_PORT}"),
            "--threads=1",
            "--drain-delay=0s",
            "--drain-timeout=2s",
        ];
        let mut sidecar = self.container.render(SIDECAR, &self.roots.borrow(), &flags);
        sidecar["restartPolicy"] = "Always".into();
        sidecar["resources"] = self.resources.clone();
        // A port's name must be unique in its pod.
        sidecar["ports"] = json!([{"name": "portico-admin", "containerPort": PROXY_ADMIN_PORT}]);
        for (field, value) in [("runAsUser", json!(SIDECAR_UID)), ("runAsNonRoot", json!(true))] {
            sidecar["securityContext"][field] = value;
        }
        sidecar
    }
}
