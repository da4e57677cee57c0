//! GatewayParameters, and the Gateway's `Programmed` condition.

use portico_api::{
    NamespacedName,
    parameters::ServiceType,
    status::{ConditionType, Reason},
};
use portico_testkit::manifests::{gateway, object};
use portico_translate::{Observation, Output, Plan, Settings};

use crate::{CLASS, load, parse, translate};

const HTTP: &str = "{name: http, protocol: HTTP, port: 80}";

fn layered(of_class: &str, of_gateway: &str) -> Output {
    let reference = "parametersRef: {group: portico.dev, kind: GatewayParameters";
    let parameters = |name, spec| {
        object(
            "portico.dev/v1alpha1",
            "GatewayParameters",
            name,
            &format!("spec: {{{spec}}}"),
        )
    };
    let manifests = [
        CLASS.replace(
            "gateway}",
            &format!("gateway, {reference}, name: house, namespace: platform}}}}"),
        ),
        gateway(HTTP, &format!("infrastructure: {{{reference}, name: own}}}}")),
        parameters("platform/house", of_class),
        parameters("own", of_gateway),
    ];
    translate(&Settings::default(), &parse(&manifests.concat()))
}

fn plan(output: Output) -> Option<Plan> {
    output.workloads.into_values().flatten().next().unwrap().plan
}

fn condition(output: &Output, kind: ConditionType) -> (bool, Reason) {
    let key = NamespacedName::new("default", "edge").of_kind(portico_api::Kind::Gateway);
    let conditions = output.statuses[&key].as_ref().unwrap().conditions();
    conditions
        .iter()
        .find(|(_, condition)| condition.kind == kind)
        .map(|(_, found)| (found.status, found.reason))
        .unwrap()
}

#[test]
fn the_class_wins_field_by_field_unless_it_says_otherwise() {
    let class = "deployment: {replicas: 3}, service: {annotations: {a: class, b: class}, loadBalancerSourceRanges: [192.0.2.0/24]}";
    let own = "mergingMode: prefer-gateway, deployment: {replicas: 1},
        service: {type: NodePort, annotations: {b: own, c: own}, loadBalancerSourceRanges: ['::/0']}"
        .replace('\n', "");
    for (mode, replicas, winner, range) in [
        ("", 3, "class", "192.0.2.0/24"),
        ("mergingMode: prefer-gateway,", 1, "own", "::/0"),
    ] {
        let merged = plan(layered(&format!("{mode} {class}"), &own)).unwrap().parameters;
        assert_eq!(
            (merged.deployment.replicas, merged.service.kind),
            (Some(replicas), Some(ServiceType::NodePort))
        );
        assert_eq!(
            merged.service.annotations.values().collect::<Vec<_>>(),
            ["class", winner, "own"]
        );
        assert_eq!(merged.service.load_balancer_source_ranges.unwrap(), [range]);
    }
}

#[test]
fn invalid_parameters_freeze_the_workload_and_leave_the_traffic() {
    for (of_class, of_gateway) in [
        ("mergingMode: prefer-gateway", "deployment: {image: other}"),
        ("", "deployment: {resources: {limits: {memory: lots}}}"),
        ("service: {loadBalancerSourceRanges: [192.0.2.0/33]}", ""),
        (
            "horizontalPodAutoscaler: {maxReplicas: 2}",
            "horizontalPodAutoscaler: {minReplicas: 3}",
        ),
        ("", "podDisruptionBudget: {minAvailable: 1, maxUnavailable: 50%}"),
    ] {
        let output = layered(of_class, of_gateway);
        assert_eq!(
            condition(&output, ConditionType::Accepted),
            (false, Reason::InvalidParameters),
            "{of_class} {of_gateway}"
        );
        assert!(
            output
                .resources
                .keys()
                .any(|key| key.kind == portico_ir::Kind::Listener)
        );
        assert_eq!(plan(output), None);
    }
}

#[test]
fn programmed_follows_the_proxies_and_the_address() {
    let running = Observation {
        addresses: vec!["192.0.2.1".into()],
        has_ready_proxy: true,
        ..Observation::default()
    };
    let quota = Some("exceeded quota".to_owned());
    for (asked, observation, expected) in [
        ("", running.clone(), (true, Reason::Programmed)),
        (
            "",
            Observation {
                addresses: Vec::new(),
                ..running.clone()
            },
            (false, Reason::AddressNotAssigned),
        ),
        (
            "",
            Observation {
                has_ready_proxy: false,
                ..running.clone()
            },
            (false, Reason::Pending),
        ),
        (
            "",
            Observation {
                refusal: quota.clone(),
                ..running.clone()
            },
            (false, Reason::NoResources),
        ),
        (
            "",
            Observation {
                pod_failure: quota,
                has_ready_proxy: false,
                ..running.clone()
            },
            (false, Reason::NoResources),
        ),
        (
            "addresses: [{value: 192.0.2.1}]",
            running.clone(),
            (true, Reason::Programmed),
        ),
        (
            "addresses: [{value: 192.0.2.1}, {value: 192.0.2.2}]",
            running.clone(),
            (false, Reason::AddressNotUsable),
        ),
    ] {
        let mut translator = load(&Settings::default(), &parse(&[CLASS, &gateway(HTTP, asked)].concat()));
        translator.observe(NamespacedName::new("default", "edge"), Some(observation));
        assert_eq!(
            condition(&translator.take_output(), ConditionType::Programmed),
            expected
        );
    }
}
