//! Routes on Services, seen from inside a pod.

use std::net::SocketAddr;

use portico_testkit::{
    backend::Backend,
    client::{Client, get},
    grpc,
    load::Load,
    manifests::*,
    pki::Ca,
    raw,
};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    inside::{Inside, plain_service},
    kubectl::{condition_of, eventually, items, text},
    portico::{Pod, fetch},
    space::backend,
};

fn on_web(name: &str, path: &str, rest: &str) -> String {
    mesh_route(
        "HTTPRoute",
        name,
        "web",
        &format!("{{matches: [{{path: {{value: {path}}}}}], {rest}}}"),
    )
}

#[tokio::test]
async fn routes_on_one_service_merge_and_leave_it_plain_again() {
    let (space, pod) = Inside::new_space("mesh").await;
    let namesake = spec(
        "Gateway",
        "web",
        "gatewayClassName: portico, listeners: [{name: a, protocol: HTTP, port: 80}]",
    );
    let rewrite = "{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /new}}}";
    let redirect = "filters: [{type: RequestRedirect, requestRedirect: {hostname: else.test, port: 8083}}]";
    space.apply(&[backend("web", 1), backend("next", 1), namesake]).await;
    let web = space.frontend("web").await;
    pod.answers(web, "/", "web").await;
    space
        .apply(&[
            on_web("a", "/a", &format!("filters: [{rewrite}], {}", to("next"))),
            on_web("b", "/b", redirect),
        ])
        .await;
    pod.answers(web, "/a", "next").await;
    space.wait_live("httproute/b", "2m").await.unwrap();

    let seen = pod
        .send(web, get("other.test/a/x?q").header("x-forwarded-host", "shop.test"))
        .await
        .seen();
    assert_eq!(
        [&seen.target, &seen.host, &seen.headers["x-forwarded-host"]],
        ["/new/x?q", "other.test", "shop.test"]
    );
    assert!(!seen.headers.contains_key("x-forwarded-for"));
    assert_eq!(
        pod.send(web, get("/b/c")).await.header("location"),
        "http://else.test:8083/b/c"
    );
    assert_eq!(pod.send(web, get("/c")).await.status, 404);
    let gateway = space
        .until_condition("gateway/web", "Programmed", "True/Programmed")
        .await;
    assert_eq!(gateway["status"]["listeners"][0]["attachedRoutes"], 0);
    let proxy = Pod::ready(&format!("pods -n {} -l portico.dev/proxy", space.0), 1)
        .await
        .remove(0);
    assert_eq!(fetch((proxy.ip, 80).into(), "/a").await.unwrap().0, "404");
    assert!(space.get(&format!("pod/{}", proxy.name)).await["spec"]["initContainers"].is_null());

    // A consumer's routes replace the producer's, for that namespace alone.
    let (other, consumer) = Inside::new_space("consumer").await;
    consumer.answers(web, "/a", "next").await;
    let parent = format!("web, namespace: {}", space.0);
    let rule = format!("{{{}}}", to(&format!("web, namespace: {}", space.0)));
    other.apply_live(mesh_route("HTTPRoute", "app", &parent, &rule)).await;
    assert_eq!(consumer.send(web, get("/a")).await.outcome(), "web");
    assert_eq!(pod.send(web, get("/a")).await.outcome(), "next");

    let mut kept = pod.run(Client::http1(web)).await;
    assert_eq!(kept.outcome("/a").await, "next");
    space.kubectl("delete httproutes a b").await;
    pod.answers(web, "/c", "web").await;
    assert_eq!(kept.outcome("/a").await, "web");
}

#[tokio::test]
async fn a_weight_shift_loses_no_request_in_either_ip_family() {
    let (space, pod) = Inside::new_space("shift").await;
    let dual = plain_service("shop", "ipFamilyPolicy: RequireDualStack, ports: [{port: 80}]");
    let split = |weight: u8| {
        let backends = format!(
            "{{name: old, port: 80, weight: {}}}, {{name: new, port: 80, weight: {weight}}}",
            10 - weight
        );
        mesh_route("HTTPRoute", "app", "shop", &format!("{{backendRefs: [{backends}]}}"))
    };
    space.apply(&[backend("old", 1), backend("new", 1), dual]).await;
    let service = space.get("service/shop").await;
    let [v4, v6] = [0, 1].map(|at| SocketAddr::new(text(&service["spec"]["clusterIPs"][at]).parse().unwrap(), 80));
    for (weight, name) in [(10, "new"), (0, "old")] {
        space.apply(&[split(weight)]).await;
        pod.answers(v6, "/", name).await;
    }
    let load = pod
        .run(async move {
            let mut load = Load::start(v4);
            load.add(v6, None);
            load
        })
        .await;
    for weight in 1..=10 {
        space.apply_live(split(weight)).await;
        load.wait_for(60).await;
    }
    println!("a weight shift: none of {} requests failed", load.finish().await);
    assert_eq!(pod.send(v4, get("/")).await.outcome(), "new");

    // Policies: one for the backend applies, and one that needs a Secret closes its rule.
    space
        .apply(&[policy(
            "BackendPolicy",
            "new",
            "Service/new",
            "endpoints: [{address: old}]",
        )])
        .await;
    pod.answers(v4, "/", "old").await;
    let users = opaque("users", "ada:$apr1$salt$0123456789012345678901");
    space
        .apply(&[
            users,
            policy(
                "FilterPolicy",
                "login",
                "HTTPRoute/app",
                "basicAuth: {secretRef: {name: users}}",
            ),
        ])
        .await;
    space
        .until_condition("httproute/app", "ResolvedRefs", "False/RefNotPermitted")
        .await;
    space
        .until("filterpolicy/login", |p| {
            condition_of(p, &p["status"]["ancestors"][0], "Accepted") == "False/Invalid"
        })
        .await;
    pod.answers(v4, "/", "500").await;
    let config = pod
        .run(fetch(([127, 0, 0, 1], 19100).into(), "/config"))
        .await
        .unwrap()
        .1;
    assert!(config.contains("shop:80") && !config.contains("basic_auth"));
}

#[tokio::test]
async fn other_protocols_pass_through_a_routed_service() {
    let (space, pod) = Inside::new_space("protocols").await;
    let ca = Ca::new("test");
    let node = "10.244.0.1:0";
    let secure = Backend::start_on("secure", node, Some(ca.issue(&["any.test"]).server(None))).await;
    let plain = Backend::start_on("plain", node, None).await;
    let routed = Backend::start_on("routed", node, None).await;
    let greeter = raw::serve_on(
        node,
        |mut stream, _| async move { stream.write_all(b"220 hello\r\n").await },
    )
    .await;
    let echo = raw::serve_on(node, |mut stream, _| async move {
        let (mut reader, mut writer) = stream.split();
        tokio::io::copy(&mut reader, &mut writer).await
    });
    let servers = [
        ("secure", secure.address),
        ("greeter", greeter),
        ("echo", echo.await),
        ("plain", plain.address),
    ];
    let route = |(name, address): (&str, _)| {
        service(name, &[address]) + &mesh_route("HTTPRoute", name, name, &format!("{{{}}}", to("routed")))
    };
    space
        .apply(&[service("routed", &[routed.address]), servers.map(route).concat()])
        .await;
    let mut frontends = Vec::new();
    for (name, _) in servers {
        space.wait_live(&format!("httproute/{name}"), "2m").await.unwrap();
        let frontend = space.frontend(name).await;
        eventually("kube-proxy has the Service", async || {
            TcpStream::connect(frontend).await.is_ok()
        })
        .await;
        frontends.push(frontend);
    }
    pod.answers(frontends[3], "/", "routed").await;
    pod.run(async move {
        let mut client = Client::https(frontends[0], "any.test", ca.client(None), true)
            .await
            .unwrap();
        assert_eq!(client.outcome("/").await, "secure");
        assert_eq!(raw::exchange(frontends[1], "").await, "220 hello\r\n");
        let mut stream = TcpStream::connect(frontends[2]).await.unwrap();
        let mut answer = [0; 9];
        stream.write_all(b"GET key\r\n").await.unwrap();
        stream.read_exact(&mut answer).await.unwrap();
        assert_eq!(&answer, b"GET key\r\n");
        // gRPC stays HTTP/2 with no appProtocol.
        assert_eq!(
            grpc::Client::connect(frontends[3])
                .await
                .call("/test.Echo/Say", &["hi"])
                .await,
            ["routed:hi"]
        );
    })
    .await;

    // A client that connects long before it speaks still follows the routes.
    let (connected, mut probes) = tokio::sync::mpsc::unbounded_channel();
    let silent = raw::serve_on(node, move |stream, _| std::future::ready(connected.send(stream))).await;
    space.apply(&[route(("silent", silent))]).await;
    let frontend = space.frontend("silent").await;
    pod.answers(frontend, "/", "routed").await;
    eventually("the sidecar asks the server, and then hears the client", async || {
        let mut early = pod.run(Client::http1(frontend)).await;
        let probe = probes.recv().await;
        probe.is_some() && early.outcome("/").await == "routed"
    })
    .await;
}

#[tokio::test]
async fn unfit_parents_are_refused_and_jobs_finish() {
    let (space, pod) = Inside::new_space("parents").await;
    let rule = format!("{{{}}}", to("client"));
    let pod_spec = |script: &str| json!({"restartPolicy": "Never", "containers": [{"name": "job", "image": "localhost/pause:1", "command": ["busybox", script]}]});
    space
        .apply(&[
            plain_service("headless", "clusterIP: None, ports: [{port: 80}]"),
            plain_service("outside", "type: ExternalName, externalName: outside.test"),
            plain_service("calls", "ports: [{name: grpc, port: 80}]"),
            mesh_route("HTTPRoute", "missing", "missing", &rule),
            mesh_route("HTTPRoute", "headless", "headless", &rule),
            mesh_route("HTTPRoute", "outside", "outside", &rule),
            mesh_route("HTTPRoute", "port", "client, port: 81", "{}"),
            mesh_route("HTTPRoute", "outranked", "calls", &rule),
            mesh_route("GRPCRoute", "calls", "calls, sectionName: grpc", &rule),
            object("batch/v1", "Job", "job", &format!("spec: {}", json!({"template": {"spec": pod_spec("true")}}))),
            object("batch/v1", "Job", "out", &format!("spec: {}", json!({"template": {"metadata": {"labels": {"portico.dev/mesh": "disabled"}}, "spec": pod_spec("true")}}))),
        ])
        .await;
    for (name, reason) in [
        ("missing", "NoMatchingParent"),
        ("headless", "UnsupportedValue"),
        ("outside", "UnsupportedValue"),
        ("port", "NoMatchingParent"),
        ("outranked", "Conflicted"),
    ] {
        space
            .until_condition(&format!("httproute/{name}"), "Accepted", &format!("False/{reason}"))
            .await;
    }
    pod.answers(space.frontend("client").await, "/", "client").await;
    pod.answers(space.frontend("calls").await, "/", "404").await;
    for (job, injected) in [("job", 2), ("out", 0)] {
        space
            .until(&format!("job/{job}"), |job| job["status"]["succeeded"] == 1)
            .await;
        assert_eq!(
            items(&space.get(&format!("pods -l job-name={job}")).await["items"][0]["spec"]["initContainers"]).len(),
            injected
        );
    }
    let mesh = space
        .until_condition("xmesh/portico", "Accepted", "True/Accepted")
        .await;
    assert!(items(&mesh["status"]["supportedFeatures"]).contains(&json!({"name": "MeshConsumerRoute"})));
}
