//! Proxies that clients reach at their nodes' addresses. The tests share the node, so each has ports of its own.

use std::net::SocketAddr;

use portico_testkit::{load::Load, manifests::*};
use serde_json::{Value, json};

use crate::{
    function::BACKEND,
    kubectl::{condition, condition_of, items, text},
    site::Site,
    space::{HTTP, WITH_PARAMETERS, answers, app, backend, parameters},
};

const NODE: [u8; 4] = [10, 244, 0, 1];

impl Site {
    /// With a short drain.
    async fn add_gateway(&self, name: &str, ports: &[u16]) {
        let listener = |port| json!({"name": format!("http-{port}"), "protocol": "HTTP", "port": port});
        let listeners: Value = ports.iter().map(listener).collect();
        let fields = format!("gatewayClassName: {}, listeners: {listeners}", self.0.0);
        let drain = policy("GatewayPolicy", name, &format!("Gateway/{name}"), "drain: {delay: 1s}");
        self.0.apply(&[spec("Gateway", name, &fields), drain]).await;
    }

    async fn until_programmed_says(&self, gateway: &str, verdict: &str, words: &str) -> Value {
        let says = |gateway: &Value| {
            let mut conditions = items(&gateway["status"]["conditions"]).iter();
            let has_words = conditions.any(|one| one["type"] == "Programmed" && text(&one["message"]).contains(words));
            has_words && condition(gateway, "Programmed") == verdict
        };
        self.0.until(&format!("gateway/{gateway}"), says).await
    }

    async fn roll(&self) {
        let old = self.0.proxies(1).await.remove(0);
        self.0.kubectl("rollout restart daemonset/edge-portico").await;
        self.0.until_gone(&format!("pod/{}", old.name)).await;
        self.0.proxies(1).await;
    }
}

#[tokio::test]
async fn on_the_hosts_network_a_rollout_refuses_nobody_and_a_port_has_one_owner() {
    let site = Site::new("host", "restricted", "deployment: {kind: DaemonSet, hostNetwork: true}").await;
    let space = &site.0;
    site.add_gateway("edge", &[80]).await;
    space.apply(&[backend("web", 1), app("web")]).await;
    site.until_programmed_says("edge", "False/NoResources", "violates PodSecurity")
        .await;

    space
        .label(json!({"pod-security.kubernetes.io/enforce": "privileged"}))
        .await;
    space.kubectl("rollout restart daemonset/edge-portico").await;
    let address = SocketAddr::new(space.address().await, 80);
    assert_eq!(address, (NODE, 80).into());
    answers(address, "web").await;
    let process = space.proxies(1).await[0].pid().await;
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    assert!(status.contains("Uid:\t65532"), "{status}");

    let load = Load::start(address);
    load.wait_for(30).await;
    site.roll().await;
    load.finish().await;
    answers((NODE, 19100).into(), "404").await;

    site.add_gateway("second", &[80]).await;
    site.until_programmed_says("second", "False/PortUnavailable", "on node node")
        .await;
    site.add_gateway("second", &[80, 81]).await;
    let second = site
        .until_programmed_says("second", "True/Programmed", "listener http-80")
        .await;
    let taken = &second["status"]["listeners"][0];
    assert_eq!(condition_of(&second, taken, "Programmed"), "False/PortUnavailable");

    space.kubectl("delete gateway/edge").await;
    let has_its_port =
        |second: &Value| condition_of(second, &second["status"]["listeners"][0], "Programmed") == "True/Programmed";
    space.until("gateway/second", has_its_port).await;
}

#[tokio::test]
async fn with_host_ports_each_old_pod_makes_way_and_a_taken_port_is_reported() {
    let site = Site::new("ports", "privileged", "").await;
    let space = &site.0;
    site.add_gateway("edge", &[88]).await;
    space.apply(&[backend("web", 1), app("web")]).await;
    space.address().await;

    let template = "{metadata: {labels: {team: red, portico.dev/proxy: forged}},
                    spec: {containers: [{name: proxy, env: [{name: PORTICO_THREADS, value: '1'}]}]}}";
    site.set(&format!(
        "deployment: {{kind: DaemonSet, hostPorts: true, podTemplate: {template}}}"
    ))
    .await;
    space.until_gone("deployment/edge-portico").await;
    space
        .until("gateway/edge", |edge| {
            edge["status"]["addresses"][0]["value"] == "10.244.0.1"
        })
        .await;
    answers((NODE, 88).into(), "web").await;
    let pod = space.get(&format!("pod/{}", space.proxies(1).await[0].name)).await;
    assert_eq!(pod["metadata"]["labels"]["team"], "red");
    assert_eq!(pod["spec"]["containers"][0]["env"][1]["name"], "PORTICO_THREADS");

    site.roll().await;
    answers((NODE, 88).into(), "web").await;
    site.add_gateway("second", &[88]).await;
    site.until_programmed_says("second", "False/NoResources", "free ports")
        .await;
}

#[tokio::test]
async fn a_proxy_that_cannot_start_says_why_and_node_ports_are_fixed() {
    let site = Site::new("stuck", "restricted", "deployment: {nodeSelector: {disk: none}}").await;
    let space = &site.0;
    site.add_gateway("edge", &[80]).await;
    site.until_programmed_says("edge", "False/NoResources", "cannot be scheduled")
        .await;
    space.kubectl("delete gateway/edge").await;
    space.until_gone("deployment/edge-portico").await;
    site.set("deployment: {image: 'localhost/absent:1', imagePullPolicy: Never}")
        .await;
    site.add_gateway("edge", &[80]).await;
    site.until_programmed_says("edge", "False/NoResources", "localhost/absent:1 cannot be pulled")
        .await;

    // Kubernetes keeps the low end of the range for such choices.
    site.set("service: {type: NodePort, nodePorts: [{port: 80, nodePort: 30080}]}")
        .await;
    answers((NODE, 30080).into(), "404").await;

    for field in [
        "kind: DaemonSet",
        "hostNetwork: true",
        "hostPorts: true",
        "podTemplate: {}",
    ] {
        space
            .apply(&[
                parameters(&format!("deployment: {{{field}}}")),
                gateway(HTTP, WITH_PARAMETERS),
            ])
            .await;
        let name = field.split(':').next().unwrap();
        space
            .until_event("InvalidParameters", &format!("{name}: only the GatewayClass's"))
            .await;
    }
}

#[tokio::test]
async fn a_restricted_function_has_its_name_in_the_cluster_while_the_balancer_has_no_address() {
    let site = Site::new(
        "pending",
        "restricted",
        "service: {loadBalancerClass: example.test/none}",
    )
    .await;
    let space = &site.0;
    let definition = format!("gatewayDef: {{gatewayClassName: {}}}", space.0);
    let function = format!(
        "image: '{BACKEND}', serving: {{triggers: {{http: {{route: {{gatewayRef: {{name: edge, namespace: {}}}}}}}}},
         template: {{securityContext: {{runAsUser: 1000}}, containers: [{{name: function, args: [inside]}}]}}}}",
        space.0
    );
    space
        .apply(&[
            crate::function::function_gateway(&definition),
            own("Function", "app", &function),
        ])
        .await;
    let is_internal = |address: &Value| address["type"] == "Internal";
    space
        .until("function/app", |app| {
            items(&app["status"]["addresses"]).iter().any(is_internal)
        })
        .await;
    site.until_programmed_says("edge", "False/AddressNotAssigned", "MetalLB")
        .await;

    let host = format!("app.{}.svc.cluster.local", space.0);
    let curl = format!("exec deployment/caller -- /bin/busybox wget -qO- http://{host}/");
    space.apply(&[backend("caller", 1)]).await;
    crate::kubectl::eventually("a pod can call the function", async || {
        let reply = crate::kubectl::try_run(&format!("kubectl -n {} {curl}", space.0), &[], "").await;
        reply.is_ok_and(|body| body.contains("inside"))
    })
    .await;
}
