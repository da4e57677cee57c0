//! What the running proxies say, sorted by what it is about.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use portico_api::{
    NamespacedName,
    running::{ProxyPod, ProxyState},
};

use super::node::{Node, Owner};
use crate::Finding;

const READ_ITS_LOG: &str = "Follow the message. The proxy's own log has the details.";

pub(super) struct Proxies<'a> {
    by_gateway: BTreeMap<Option<&'a NamespacedName>, Vec<&'a ProxyPod>>,
    endpoint_failures: BTreeMap<SocketAddr, BTreeSet<&'a str>>,
    port_failures: BTreeMap<(&'a NamespacedName, u16), BTreeSet<&'a str>>,
}

impl<'a> Proxies<'a> {
    pub fn new(pods: &'a [ProxyPod]) -> Self {
        let mut proxies = Self {
            by_gateway: BTreeMap::new(),
            endpoint_failures: BTreeMap::new(),
            port_failures: BTreeMap::new(),
        };
        for pod in pods {
            if pod.gateways.is_empty() {
                proxies.by_gateway.entry(None).or_default().push(pod);
            }
            for gateway in &pod.gateways {
                proxies.by_gateway.entry(Some(gateway)).or_default().push(pod);
            }
            let ProxyState::Running(report) = &pod.state else {
                continue;
            };
            for failure in &report.failures {
                if let Some(endpoint) = failure.endpoint {
                    let messages = proxies.endpoint_failures.entry(endpoint).or_default();
                    messages.insert(&failure.message);
                } else if let Some(port) = failure.port {
                    for gateway in &pod.gateways {
                        proxies
                            .port_failures
                            .entry((gateway, port))
                            .or_default()
                            .insert(&failure.message);
                    }
                }
            }
        }
        proxies
    }

    pub fn serve(&self, gateway: &NamespacedName) -> bool {
        self.by_gateway.contains_key(&Some(gateway))
    }

    /// The Gateway's pods that have a problem, or with `None` the sidecars that have one.
    pub fn troubled(&self, gateway: Option<&NamespacedName>) -> Vec<Node> {
        let mut nodes = Vec::new();
        for pod in self.by_gateway.get(&gateway).into_iter().flatten() {
            let mut node = Node {
                kind: if gateway.is_some() { "Proxy" } else { "Sidecar" },
                name: pod.name.to_string(),
                owner: Owner::Namespace(gateway.unwrap_or(&pod.name).namespace.clone()),
                ..Node::default()
            };
            match &pod.state {
                ProxyState::NotRunning(cause) => {
                    let fix = "Remove what keeps it from running. For a Gateway's pod, that is often in the GatewayParameters.";
                    node.problems.push(Finding::new(cause, fix));
                }
                ProxyState::Unguarded(cause) => {
                    node.kind = "Pod";
                    let problem = format!("it lets plain connections in, although its namespace is strict: {cause}");
                    node.problems.push(Finding::new(
                        problem,
                        "Give the pod a current sidecar, as the message says.",
                    ));
                }
                ProxyState::Running(report) => {
                    for problem in &report.problems {
                        node.problems.push(Finding::new(problem, READ_ITS_LOG));
                    }
                    if let Some(cause) = &report.outage {
                        let problem = format!("it is cut off from the controller, and gets no changes: {cause}");
                        let fix = "Start the controller, or let the pod reach the controller's port 18443.";
                        node.problems.push(Finding::new(problem, fix));
                    }
                    for failure in &report.failures {
                        if failure.endpoint.is_none() && failure.port.is_none() {
                            let warning = format!("in the last minute, {}", failure.message);
                            node.warnings.push(Finding::new(warning, READ_ITS_LOG));
                        }
                    }
                    node.warnings.sort();
                }
                ProxyState::Unasked => {}
            }
            if node.has_findings() {
                nodes.push(node);
            }
        }
        nodes
    }

    pub fn endpoint_failures(&self, endpoints: &[SocketAddr]) -> Vec<Finding> {
        let mut by_message = BTreeMap::<&str, Vec<SocketAddr>>::new();
        for endpoint in endpoints {
            for message in self.endpoint_failures.get(endpoint).into_iter().flatten() {
                by_message.entry(message).or_default().push(*endpoint);
            }
        }
        let mut findings = Vec::new();
        for (message, failing) in by_message {
            let more = match failing.len() - 1 {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            let problem = format!("in the last minute, at {}{more}: {message}", failing[0]);
            let fix = "Check that the backend runs, and that the Service's targetPort and appProtocol are what it listens with.";
            findings.push(Finding::new(problem, fix).in_field("spec.ports"));
        }
        findings
    }

    pub fn port_failures(&self, gateway: &NamespacedName, port: u16) -> Vec<Finding> {
        let fix =
            "If those clients are yours, check the name and protocol that they use against this port's listeners.";
        let messages = self.port_failures.get(&(gateway, port)).into_iter().flatten();
        messages
            .map(|message| Finding::new(format!("in the last minute, {message}"), fix))
            .collect()
    }
}
