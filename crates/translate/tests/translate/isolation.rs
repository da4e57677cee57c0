//! In a cluster, what one user writes affects that user alone, and what cannot be understood closes.

use portico_api::{
    Kind, NamespacedName, Object, ObjectKey, Unread,
    status::{ConditionType, Reason},
};
use portico_ir::{self as ir, Resource};
use portico_testkit::{manifests::*, pki::Ca};
use portico_translate::{Output, Settings};
use serde_json::{Value, json};

use crate::{CLASS, Objects, parse, translate};

const HTTP: &str = "{name: http, protocol: HTTP, port: 80}";

fn key(kind: Kind, name: &str) -> ObjectKey {
    NamespacedName::new("default", name).of_kind(kind)
}

/// As the API server would give it, with fields and status that no manifest may have.
fn store(objects: &mut Objects, kind: Kind, name: &str, spec: Value, status: Value) {
    let json = json!({"metadata": {"generation": 1}, "spec": spec, "status": status});
    objects.insert(key(kind, name), Object::decode(kind, &json).unwrap());
}

fn problems(output: &Output, kind: Kind, name: &str) -> String {
    let status = output.statuses[&key(kind, name)].as_ref().unwrap();
    let mut lines = Vec::new();
    for (place, condition) in status.conditions() {
        if condition.is_problem() && condition.kind != ConditionType::Programmed {
            lines.push(format!("{place} {}: {}", condition.kind, condition.message));
        }
    }
    lines.join("\n")
}

fn names(output: &Output, kind: ir::Kind) -> Vec<&str> {
    let keys = output.resources.keys().filter(|key| key.kind == kind);
    keys.map(|key| &*key.name).collect()
}

fn route(output: &Output) -> &ir::Route {
    let found = output.resources.values().find_map(|resource| match resource {
        Some(Resource::Route(route)) => Some(route),
        _ => None,
    });
    found.unwrap()
}

fn true_condition(kind: &str, reason: &str) -> Value {
    json!({"type": kind, "status": "True", "reason": reason, "observedGeneration": 1})
}

#[test]
fn an_unknown_field_closes_its_listener_or_its_rule_and_nothing_else() {
    let mut objects = parse(&(CLASS.to_owned() + &service("web", &[])));
    let listeners = json!([
        {"name": "open", "protocol": "HTTP", "port": 80},
        {"name": "guarded", "protocol": "HTTP", "port": 81, "login": {"required": true}},
    ]);
    let gateway = json!({"gatewayClassName": "portico", "listeners": listeners});
    store(&mut objects, Kind::Gateway, "edge", gateway, Value::Null);
    let backends = json!([{"name": "web", "port": 80}]);
    let rules = json!([
        {"backendRefs": backends, "timeouts": {"idle": "1s"}},
        {"backendRefs": backends, "matches": [{"path": {"value": "/admin"}}], "login": "required"},
    ]);
    let spec = json!({"parentRefs": [{"name": "edge"}], "rules": rules});
    store(&mut objects, Kind::HttpRoute, "app", spec, Value::Null);

    let output = translate(&Settings::default(), &objects);
    let of_gateway = problems(&output, Kind::Gateway, "edge");
    assert!(of_gateway.contains("listener guarded") && of_gateway.contains("spec.listeners[1].login"));
    assert!(!of_gateway.contains("listener open"), "{of_gateway}");
    let of_route = problems(&output, Kind::HttpRoute, "app");
    assert!(
        of_route.contains("spec.rules[1].login") && !of_route.contains("idle"),
        "{of_route}"
    );
    let mut closed = Vec::new();
    for (key, resource) in &output.resources {
        if matches!(resource, Some(Resource::Listener(listener)) if listener.settings.is_broken) {
            closed.push(&*key.name);
        }
    }
    assert_eq!(closed, ["guarded"]);
    let route = route(&output);
    // The closed rule keeps its matches, so that its requests do not fall to the other.
    let backends: Vec<_> = route.rules.iter().map(|rule| rule.action.backends.len()).collect();
    assert_eq!(backends, [1, 0]);
}

#[test]
fn a_default_gateway_needs_leave_unless_it_was_one_before() {
    let is_default = |allowed: &[&str], status: Value| {
        let route = spec("HTTPRoute", "app", "useDefaultGateways: All, rules: [{}]");
        let mut objects = parse(&(CLASS.to_owned() + &route));
        let listeners = json!([{"name": "http", "protocol": "HTTP", "port": 80}]);
        let gateway = json!({"gatewayClassName": "portico", "defaultScope": "All", "listeners": listeners});
        store(&mut objects, Kind::Gateway, "edge", gateway, status);
        let settings = Settings {
            default_gateway_namespaces: allowed.iter().map(|name| (*name).into()).collect(),
            ..Settings::default()
        };
        !names(&translate(&settings, &objects), ir::Kind::Route).is_empty()
    };
    assert!(!is_default(&["other"], Value::Null));
    assert!(is_default(&["def*"], Value::Null));

    let accepted = true_condition("Accepted", "Accepted");
    let verdict = |reason| json!({"conditions": [accepted, true_condition("portico.dev/DefaultScope", reason)]});
    assert!(is_default(&[], json!({"conditions": [accepted]})));
    assert!(is_default(&[], verdict("AllowedEarlier")));
    assert!(!is_default(&[], verdict("Allowed")));
}

#[test]
fn a_policy_that_lost_before_the_upgrade_stays_inert_until_it_is_edited() {
    let with_status_of = |generation: i64| {
        let older = created(
            2020,
            &policy("FilterPolicy", "older", "HTTPRoute/app", "compression: {}"),
        );
        let mut objects = parse(&[CLASS, &gateway(HTTP, ""), &http_route("app", "{}"), &older].concat());
        let target = json!({"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "name": "app"});
        let lost =
            json!({"type": "Accepted", "status": "False", "reason": "Conflicted", "observedGeneration": generation});
        let ancestor =
            json!({"ancestorRef": {"name": "edge"}, "controllerName": "portico.dev/gateway", "conditions": [lost]});
        let newer = json!({
            "metadata": {"generation": 2, "creationTimestamp": "2021-01-01T00:00:00Z"},
            "spec": {"targetRefs": [target], "csrf": {}},
            "status": {"ancestors": [ancestor]},
        });
        objects.insert(
            key(Kind::FilterPolicy, "newer"),
            Object::decode(Kind::FilterPolicy, &newer).unwrap(),
        );
        translate(&Settings::default(), &objects)
    };
    let unedited = with_status_of(2);
    assert_eq!(names(&unedited, ir::Kind::Policy), ["default/older"]);
    let status = unedited.statuses[&key(Kind::FilterPolicy, "newer")].as_ref().unwrap();
    assert_eq!(status.conditions()[0].1.reason, Reason::Conflicted);
    assert_eq!(
        names(&with_status_of(1), ir::Kind::Policy),
        ["default/newer", "default/older"]
    );
}

#[test]
fn an_unread_secret_holds_back_only_what_needs_it() {
    let https = |name| {
        format!(
            "{{name: {name}, protocol: HTTPS, port: 443, hostname: {name}.test, tls: {{certificateRefs: [{{name: {name}}}]}}}}"
        )
    };
    let manifests = [
        CLASS.into(),
        gateway(&format!("{HTTP}, {}, {}", https("read"), https("unread")), ""),
        secret("read", &Ca::new("test").issue(&["read.test"])),
        http_route("app", &format!("{{{}}}", to("web"))),
        service("web", &["10.0.0.1:80".parse().unwrap()]),
    ];
    let mut objects = parse(&manifests.concat());
    objects.insert(
        key(Kind::Secret, "unread"),
        Object::Unread(Unread::Failing("429".into())),
    );
    let output = translate(&Settings::default(), &objects);
    let held: Vec<_> = output.held.keys().map(|key| (key.kind, &*key.name)).collect();
    assert_eq!(held, [(ir::Kind::Listener, "unread")]);
    assert_eq!(names(&output, ir::Kind::Certificate), ["default/read"]);
    assert_eq!(names(&output, ir::Kind::Backend).len(), 1);
}

#[test]
fn a_grant_for_a_service_does_not_give_away_its_client_key() {
    let route = "parentRefs: [{name: edge}], rules: [{backendRefs: [{name: web, namespace: shop, port: 80}]}]";
    let grant = "from: [{group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: default}], to: [{group: '', kind: Service}]";
    let base = [
        CLASS.to_owned(),
        gateway(HTTP, ""),
        spec("HTTPRoute", "app", route),
        spec("ReferenceGrant", "shop/web", grant),
        service("shop/web", &[]),
        secret("shop/client", &Ca::new("ca").issue(&["client"])),
    ];
    for (gateways, has_key) in [("", false), (", gateways: [{name: edge, namespace: default}]", true)] {
        let fields = format!("tls: {{clientCertificateRef: {{name: client}}}}{gateways}");
        let manifests = base.concat() + &policy("BackendPolicy", "shop/web", "Service/web", &fields);
        let output = translate(&Settings::default(), &parse(&manifests));
        assert_eq!(names(&output, ir::Kind::Backend).len(), usize::from(has_key));
        let problems = problems(&output, Kind::HttpRoute, "app");
        assert_eq!(problems.contains("list that in gateways"), !has_key, "{problems}");
    }
}
