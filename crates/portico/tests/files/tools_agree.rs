//! On generated routes, the tools say what the running proxy does.

use std::collections::BTreeMap;

use fastrand::Rng;
use portico_inspect::{Item, World, diff::diff, explain};
use portico_testkit::{backend::Backend, client::*, manifests::*};
use portico_translate::{Mode, Settings};
use serde_json::{Value, json};

use crate::harness::Portico;

const NAMES: [&str; 3] = ["red", "green", "blue"];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn rule(rng: &mut Rng) -> Value {
    let value = |rng: &mut Rng, name| {
        let (kind, value) = pick(
            rng,
            &[
                ("Exact", "1"),
                ("Exact", "2"),
                ("RegularExpression", "[12]"),
                ("RegularExpression", "[23]+"),
            ],
        );
        json!({"name": name, "type": kind, "value": value})
    };
    let one_match = |rng: &mut Rng| {
        let (kind, path) = pick(
            rng,
            &[
                ("PathPrefix", "/"),
                ("PathPrefix", "/a"),
                ("PathPrefix", "/a/b"),
                ("Exact", "/a"),
                ("Exact", "/b/"),
                ("RegularExpression", "/a/[bc].*"),
                ("RegularExpression", "/[ab]+"),
            ],
        );
        let mut found = json!({"path": {"type": kind, "value": path}});
        found["headers"] = ["h", "i"]
            .map(|name| (rng.u8(..4) == 0).then(|| value(rng, name)))
            .into_iter()
            .flatten()
            .collect();
        found["queryParams"] = (rng.u8(..4) == 0).then(|| value(rng, "q")).into_iter().collect();
        if rng.u8(..4) == 0 {
            found["method"] = pick(rng, &["GET", "POST"]).into();
        }
        found
    };
    let matches: Vec<_> = (0..rng.usize(1..3)).map(|_| one_match(rng)).collect();
    let name = pick(rng, &["red", "green", "blue", "red", "green", "blue", "missing"]);
    let is_prefix = matches.len() == 1 && matches[0]["path"]["type"] == "PathPrefix";
    let path = if is_prefix {
        json!({"type": "ReplacePrefixMatch", "replacePrefixMatch": "/new"})
    } else {
        json!({"type": "ReplaceFullPath", "replaceFullPath": "/full"})
    };
    let filter = match rng.u8(..6) {
        0 => {
            return json!({"matches": matches, "filters": [{"type": "RequestRedirect", "requestRedirect": {"path": path}}]});
        }
        1 => Some(json!({"type": "URLRewrite", "urlRewrite": {"path": path, "hostname": "inner.test"}})),
        2 => Some(
            json!({"type": "RequestHeaderModifier", "requestHeaderModifier": {"add": [{"name": "h", "value": "more"}], "remove": ["i"]}}),
        ),
        _ => None,
    };
    json!({"matches": matches, "filters": filter.as_slice(), "backendRefs": [{"name": name, "port": 80}]})
}

fn route(rng: &mut Rng) -> Value {
    let hostnames = pick(
        rng,
        &[
            &[][..],
            &[],
            &["a.test"],
            &["*.test"],
            &["*.b.test", "a.test"],
            &["x.b.test"],
        ],
    );
    let parent = pick(rng, &["any", "b", ""]);
    let parent = if parent.is_empty() {
        json!({"name": "edge"})
    } else {
        json!({"name": "edge", "sectionName": parent})
    };
    json!({"year": rng.u16(2020..2023), "spec": {"parentRefs": [parent], "hostnames": hostnames, "rules": (0..rng.usize(1..4)).map(|_| rule(rng)).collect::<Value>()}})
}

fn edit(rng: &mut Rng, routes: &mut [Value]) {
    let at = rng.usize(..routes.len());
    let other = route(rng);
    let field = pick(
        rng,
        &[
            "/year",
            "/spec/hostnames",
            "/spec/parentRefs",
            "/spec/rules/0",
            "/spec/rules/0",
            "/spec/rules",
        ],
    );
    *routes[at].pointer_mut(field).unwrap() = other.pointer(field).unwrap().clone();
}

fn manifests(routes: &[Value], backends: &[Backend]) -> Vec<String> {
    let listeners =
        "{name: any, protocol: HTTP, port: $PORT}, {name: b, protocol: HTTP, port: $PORT, hostname: '*.b.test'}";
    let one = |(at, route): (usize, &Value)| {
        created(
            route["year"].as_u64().unwrap() as u16,
            &object(
                "gateway.networking.k8s.io/v1",
                "HTTPRoute",
                &format!("r{at}"),
                &format!("spec: {}", route["spec"]),
            ),
        )
    };
    let services = NAMES
        .iter()
        .zip(backends)
        .map(|(name, backend)| service(name, &[backend.address]));
    routes
        .iter()
        .enumerate()
        .map(one)
        .chain(services)
        .chain([gateway(listeners, "")])
        .collect()
}

fn world(manifests: &[String], port: u16) -> World {
    let parsed = portico_manifest::parse(
        "generated".as_ref(),
        manifests.concat().replace("$PORT", &port.to_string()).as_bytes(),
    );
    assert_eq!(parsed.diagnostics, []);
    let items = parsed.documents.into_iter().map(|document| {
        (
            document.key,
            Item {
                object: document.object,
                status: None,
            },
        )
    });
    World::new(
        Settings {
            mode: Mode::Files {
                class: None,
                shared_ports: false,
            },
            ..Settings::default()
        },
        None,
        items.collect(),
    )
}

/// A method, a URL with no scheme, and headers.
type Sample = (String, String, BTreeMap<String, String>);

fn sample(rng: &mut Rng, port: u16) -> Sample {
    let host = pick(
        rng,
        &["a.test", "A.test", "b.test", "x.b.test", "y.z.b.test", "else.example"],
    );
    let path = pick(
        rng,
        &[
            "/", "/a", "/a/", "/ab", "/a/b", "/a/b/c", "/a/cd", "/b/", "/b", "/c/../a",
        ],
    );
    let query = pick(rng, &["", "", "?q=1", "?q=2", "?q=33"]);
    let headers = ["h", "i"].map(|name| {
        rng.bool()
            .then(|| (name.into(), pick(rng, &["1", "2", "3", "22"]).into()))
    });
    let headers = headers.into_iter().flatten().collect();
    (
        pick(rng, &["GET", "POST", "PUT"]).into(),
        format!("{host}:{port}{path}{query}"),
        headers,
    )
}

async fn observed(client: &mut Client, (method, target, headers): &Sample) -> Value {
    let reply = client
        .send(
            headers
                .iter()
                .fold(request(method, target), |ask, (name, value)| ask.header(name, value)),
        )
        .await;
    if reply.status != 200 {
        return json!([
            reply.status,
            reply.headers.contains_key("location").then(|| reply.header("location"))
        ]);
    }
    let mut seen = reply.seen();
    seen.headers.remove("content-length");
    json!([seen.backend, {"method": seen.method, "path": seen.target, "headers": seen.headers}])
}

fn explained(world: &World, (method, target, headers): &Sample) -> Value {
    let headers = headers
        .iter()
        .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    let probe = explain::probe(
        &format!("http://{target}"),
        method.parse().unwrap(),
        headers,
        [127, 0, 0, 1].into(),
    )
    .unwrap();
    let found = explain::explain(world, &probe, None, "").unwrap();
    // The list of rivals must agree with the lookup on who won.
    let has_winner = found.outcomes[0].reason != Some("no_route");
    assert_eq!(found.route.is_some(), has_winner);
    match &found.outcomes[0] {
        explain::Outcome {
            status: Some(status),
            headers,
            ..
        } => json!([status, headers.get("location")]),
        forwarded => json!([found.backends[0].name, forwarded.request]),
    }
}

#[tokio::test]
async fn explain_and_diff_agree_with_the_running_proxy() {
    let mut rng = Rng::with_seed(1);
    let backends = futures::future::join_all(NAMES.map(Backend::start)).await;
    let mut routes: Vec<_> = (0..4).map(|_| route(&mut rng)).collect();
    let mut portico = Portico::start(&manifests(&routes, &backends)).await;
    let port = portico.address.port();
    let mut client = portico.client().await;
    let mut verdicts = [0; 2];
    for round in 0..20 {
        let old = world(&manifests(&routes, &backends), port);
        let before = routes.clone();
        while routes == before {
            edit(&mut rng, &mut routes);
        }
        let new = world(&manifests(&routes, &backends), port);
        let changes = diff(&old, &new);
        let examples = changes.requests.iter().map(|change| &change.example);
        let examples = examples.map(|example| {
            (
                example.method.clone(),
                example.url.replace("http://", ""),
                example.headers.clone(),
            )
        });
        let samples: Vec<_> = (0..60).map(|_| sample(&mut rng, port)).chain(examples).collect();
        let mut outcomes = [Vec::new(), Vec::new()];
        for (is_new, world) in [(false, &old), (true, &new)] {
            if is_new {
                portico.edit(&manifests(&routes, &backends)).await;
            }
            for sample in &samples {
                let outcome = observed(&mut client, sample).await;
                assert_eq!(explained(world, sample), outcome, "round {round}: {sample:?}");
                outcomes[usize::from(is_new)].push(outcome);
            }
        }
        assert!(
            outcomes[0] == outcomes[1] || !changes.requests.is_empty(),
            "round {round}"
        );
        verdicts[usize::from(outcomes[0] != outcomes[1])] += 1;
    }
    assert!(verdicts.iter().all(|count| *count >= 2), "{verdicts:?}");
}

/// With no proxy, many more edits fit: `explain` stands in for it.
#[tokio::test]
async fn diff_misses_no_change_and_a_reordering_is_none() {
    let mut rng = Rng::with_seed(2);
    let backends = futures::future::join_all(NAMES.map(Backend::start)).await;
    let mut quiet = 0;
    for round in 0..50 {
        let mut routes: Vec<_> = (0..3).map(|_| route(&mut rng)).collect();
        let old = world(&manifests(&routes, &backends), 80);
        let mut reordered = routes.clone();
        for route in &mut reordered {
            route["spec"]["hostnames"].as_array_mut().unwrap().reverse();
            route["spec"]["rules"]
                .as_array_mut()
                .unwrap()
                .iter_mut()
                .for_each(|rule| rule["matches"].as_array_mut().unwrap().reverse());
        }
        let reordered: Vec<_> = manifests(&reordered, &backends).into_iter().rev().collect();
        assert!(
            round % 5 > 0 || diff(&old, &world(&reordered, 80)).is_empty(),
            "round {round}"
        );

        // The order of rules breaks ties, so this may or may not be a change.
        if round % 2 == 0 {
            routes[0]["spec"]["rules"].as_array_mut().unwrap().reverse()
        } else {
            edit(&mut rng, &mut routes)
        }
        let new = world(&manifests(&routes, &backends), 80);
        if diff(&old, &new).requests.is_empty() {
            quiet += 1;
            (0..30).map(|_| sample(&mut rng, 80)).for_each(|sample| {
                assert_eq!(
                    explained(&old, &sample),
                    explained(&new, &sample),
                    "round {round}: {sample:?}"
                )
            });
        }
    }
    assert!(quiet > 15, "{quiet}");
}
