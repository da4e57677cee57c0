//! GatewayParameters, down to the objects that they shape.

use portico_testkit::{load::Load, manifests::*};
use serde_json::json;

use crate::{
    kubectl::{condition, text, try_run},
    space::{HTTP, Space, WITH_PARAMETERS, answers, parameters},
};

#[tokio::test]
async fn parameters_shape_the_objects_and_invalid_ones_leave_traffic_alone() {
    let (space, address) = Space::serving("parameters", 2).await;
    let load = Load::start(address);
    for invalid in [
        "deployment: {image: other, replicas: 0}",
        "horizontalPodAutoscaler: {minReplicas: 2}",
    ] {
        space.apply(&[parameters(invalid)]).await;
        space
            .until_event("InvalidParameters", invalid.split(':').next().unwrap())
            .await;
    }
    space.kubectl("delete gatewayparameters/edge").await;
    space.until_event("InvalidParameters", "does not exist").await;
    let refused = space
        .until_condition("gateway/edge", "Accepted", "False/InvalidParameters")
        .await;
    assert_eq!(condition(&refused, "Programmed"), "True/Programmed");
    space
        .apply(&[gateway(
            &format!("{HTTP}, {{name: added, protocol: HTTP, port: 8080}}"),
            WITH_PARAMETERS,
        )])
        .await;
    answers((address.ip(), 8080).into(), "web").await;

    space.apply(&[parameters("horizontalPodAutoscaler: {maxReplicas: 4}, podDisruptionBudget: {minAvailable: 50%}, service: {annotations: {a: b}}")]).await;
    space
        .until("hpa/edge-portico", |autoscaler| autoscaler["spec"]["maxReplicas"] == 4)
        .await;
    space
        .until("pdb/edge-portico", |budget| budget["spec"]["minAvailable"] == "50%")
        .await;
    assert_eq!(
        space.get("service/edge-portico").await["metadata"]["annotations"]["a"],
        "b"
    );
    assert_eq!(
        space.get("deployment/edge-portico").await["spec"]["replicas"],
        2,
        "the autoscaler takes over what runs"
    );
    load.finish().await;

    space
        .apply(&[parameters("service: {type: ClusterIP}, deployment: {replicas: 1}")])
        .await;
    space.until_gone("hpa/edge-portico pdb/edge-portico").await;
    let service = space
        .until("service/edge-portico", |service| service["spec"]["type"] == "ClusterIP")
        .await;
    space
        .until("gateway/edge", |gateway| {
            gateway["status"]["addresses"][0]["value"] == service["spec"]["clusterIP"]
        })
        .await;
    answers(
        (
            text(&service["spec"]["clusterIP"]).parse::<std::net::IpAddr>().unwrap(),
            80,
        )
            .into(),
        "web",
    )
    .await;
}

#[tokio::test]
async fn a_class_and_a_gateway_are_merged_into_the_pod_and_the_service() {
    let space = Space::new("layers").await;
    let reference = format!(
        "parametersRef: {{group: portico.dev, kind: GatewayParameters, name: house, namespace: {}}}",
        space.0
    );
    let class = spec(
        "GatewayClass",
        &space.0,
        &format!("controllerName: portico.dev/gateway, {reference}"),
    );
    let house = "deployment: {replicas: 0, image: 'localhost/other:1', imagePullSecrets: [{name: pull}], resources: {limits: {memory: 1Gi}}},
        service: {loadBalancerSourceRanges: [192.0.2.0/24]}";
    let own = "deployment: {replicas: 5, imagePullPolicy: Never, nodeSelector: {disk: ssd}, tolerations: [{operator: Exists}], resources: {requests: {cpu: 1}}},
        service: {externalTrafficPolicy: Local, ipFamilies: [IPv4]}";
    let edge = gateway(HTTP, WITH_PARAMETERS).replace("ClassName: portico", &format!("ClassName: {}", space.0));
    space
        .apply(&[
            parameters(house).replace("\"edge\"", "house"),
            parameters(own),
            class,
            edge,
        ])
        .await;

    let deployment = space
        .until("deployment/edge-portico", |deployment| {
            deployment["spec"]["replicas"] == 0
        })
        .await;
    let pod = &deployment["spec"]["template"]["spec"];
    let service = &space.get("service/edge-portico").await["spec"];
    let container = &pod["containers"][0];
    assert_eq!(
        json!([
            container["image"],
            container["imagePullPolicy"],
            pod["imagePullSecrets"]
        ]),
        json!(["localhost/other:1", "Never", [{"name": "pull"}]])
    );
    assert_eq!(
        container["resources"],
        json!({"limits": {"memory": "1Gi"}, "requests": {"cpu": "1", "memory": "32Mi"}})
    );
    assert_eq!(
        json!([pod["nodeSelector"], pod["tolerations"]]),
        json!([{"disk": "ssd"}, [{"operator": "Exists"}]])
    );
    assert_eq!(
        json!([service["loadBalancerSourceRanges"], service["externalTrafficPolicy"]]),
        json!([["192.0.2.0/24"], "Local"])
    );

    space.kubectl("delete gatewayparameters/house").await;
    space
        .until_condition(
            &format!("gatewayclass/{}", space.0),
            "Accepted",
            "False/InvalidParameters",
        )
        .await;
    space.kubectl(&format!("delete gatewayclass/{}", space.0)).await;
    let nlb = include_str!("../../../../../examples/aws-nlb/gateway.yaml");
    try_run(
        &format!("kubectl -n {} apply -f -", space.0),
        &[],
        &nlb.replace("minReplicas: 3", "minReplicas: 1").replace("500m", "5m"),
    )
    .await
    .unwrap();
    let public = space
        .until_condition("gateway/public", "Programmed", "False/AddressNotAssigned")
        .await;
    assert!(public["status"].to_string().contains("MetalLB"), "{public}");
}

#[tokio::test]
async fn several_replicas_spread_and_get_a_budget_unless_the_user_has_one() {
    let space = Space::new("replicas").await;
    space
        .apply(&[parameters("deployment: {replicas: 2}"), gateway(HTTP, WITH_PARAMETERS)])
        .await;
    let allows_one = |budget: &serde_json::Value| budget["status"]["disruptionsAllowed"] == 1;
    space.until("pdb/edge-portico", allows_one).await;
    let pod = &space.get("deployment/edge-portico").await["spec"]["template"]["spec"];
    let apart = &pod["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"][0];
    assert_eq!(apart["podAffinityTerm"]["topologyKey"], "kubernetes.io/hostname");
    assert_eq!(
        pod["topologySpreadConstraints"][0]["topologyKey"],
        "topology.kubernetes.io/zone"
    );

    space
        .kubectl("create pdb own --min-available=1 --selector=gateway.networking.k8s.io/gateway-name=edge")
        .await;
    space.until_gone("pdb/edge-portico").await;
    space.kubectl("delete pdb own").await;
    space.until("pdb/edge-portico", |_| true).await;
    space
        .apply(&[parameters(
            "deployment: {replicas: 2}, podDisruptionBudget: {enabled: false}",
        )])
        .await;
    space.until_gone("pdb/edge-portico").await;
}
