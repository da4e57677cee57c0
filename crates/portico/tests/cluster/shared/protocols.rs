//! HTTP/3 through a Gateway's Service, and what is in front of gRPC services.

use std::net::SocketAddr;

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_STANDARD};
use portico_testkit::{
    chromium::Chromium,
    client::{Client, get},
    http3::Connection,
    library::{DESCRIPTORS, config_map},
    manifests::*,
    pki::{Ca, Pair},
};
use serde_json::{Value, json};

use crate::{
    http3_clients::{assert_ngtcp2_is_served, assert_quic_go_is_served},
    kubectl::{condition_of, eventually, items, text, try_run},
    space::{Space, WITH_PARAMETERS, app, backend, parameters},
};

const HTTPS: &str = "{name: https, protocol: HTTPS, port: 443, tls: {certificateRefs: [{name: cert}]}}";
const SERVICE: &str = "service/edge-portico";

struct Secure {
    space: Space,
    ca: Ca,
    pair: Pair,
    address: SocketAddr,
}

impl Secure {
    /// `fields` are those of the GatewayParameters.
    async fn start(purpose: &str, fields: &str) -> Self {
        let space = Space::new(purpose).await;
        let ca = Ca::new("test");
        let pair = ca.issue(&["any.test", "api.test"]);
        let front = gateway(HTTPS, WITH_PARAMETERS) + &parameters(fields) + &secret("cert", &pair);
        let http3 = policy("GatewayPolicy", "http3", "Gateway/edge", "http3: {}");
        space.apply(&[front, http3, backend("web", 1), app("web")]).await;
        let address = SocketAddr::new(space.address().await, 443);
        Self {
            space,
            ca,
            pair,
            address,
        }
    }

    /// Waits for the listener's condition, and for replies over TCP to agree with it. Returns its message.
    async fn until_http3_is(&self, expected: &str) -> String {
        let has_it =
            |edge: &Value| condition_of(edge, &edge["status"]["listeners"][0], "portico.dev/HTTP3") == expected;
        let edge = self.space.until("gateway/edge", has_it).await;
        eventually("HTTPS is served, and Alt-Svc agrees", async || {
            let Ok(mut client) = Client::https(self.address, "any.test", self.ca.client(None), true).await else {
                return false;
            };
            let reply = client.send(get("/")).await;
            reply.outcome() == "web" && reply.headers.contains_key("alt-svc") == expected.starts_with("True")
        })
        .await;
        let mut conditions = items(&edge["status"]["listeners"][0]["conditions"]).iter();
        text(&conditions.find(|one| one["type"] == "portico.dev/HTTP3").unwrap()["message"]).into()
    }

    async fn until_quic_answers(&self) {
        self.until_http3_is("True/Programmed").await;
        eventually("kube-proxy has the UDP port", async || {
            Connection::open(self.address, "any.test", self.ca.client(None))
                .await
                .is_ok()
        })
        .await;
    }

    async fn protocols(&self) -> String {
        let words = format!("get {SERVICE} -o jsonpath={{.spec.ports[*].protocol}}");
        self.space.kubectl(&words).await
    }

    async fn try_again(&self) {
        self.space
            .kubectl(&format!("annotate {SERVICE} portico.dev/udp-refused-"))
            .await;
        self.until_http3_is("True/Programmed").await;
    }
}

#[tokio::test]
async fn other_projects_clients_are_served_and_a_service_that_cannot_have_udp_keeps_https() {
    let secure = Secure::start("http3", "deployment: {replicas: 1}").await;
    let space = &secure.space;
    secure.until_quic_answers().await;
    assert_eq!(secure.protocols().await, "TCP UDP");
    assert_ngtcp2_is_served(secure.address).await;
    assert_quic_go_is_served(secure.address).await;

    // The test plays a load balancer that complains, first in an Event and then in the Service's status.
    let uid = space.get(SERVICE).await["metadata"]["uid"].take();
    let event = json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": "complaint"}, "type": "Warning",
        "involvedObject": {"kind": "Service", "namespace": space.0, "name": "edge-portico", "uid": uid},
        "reason": "SyncLoadBalancerFailed", "message": "mixed protocol is not supported",
        "lastTimestamp": jiff::Timestamp::now().to_string(),
    });
    space.apply(&[event.to_string()]).await;
    let message = secure.until_http3_is("False/PortUnavailable").await;
    assert!(message.contains("mixed protocol is not supported"), "{message}");
    assert_eq!(secure.protocols().await, "TCP");
    space.kubectl("delete event/complaint").await;
    secure.try_again().await;

    let condition = json!({
        "type": "LoadBalancerPortsError", "status": "True", "reason": "LoadBalancerMixedProtocolNotSupported",
        "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z",
    });
    let patch = format!(
        "kubectl -n {} patch {SERVICE} --subresource=status --type=merge -p",
        space.0
    );
    let status = json!({"status": {"conditions": [condition]}}).to_string();
    try_run(&patch, &[&status], "").await.unwrap();
    secure.until_http3_is("False/PortUnavailable").await;
    space.until_status_says("LoadBalancerMixedProtocolNotSupported").await;
    assert_eq!(secure.protocols().await, "TCP");
}

#[tokio::test]
async fn a_node_port_has_one_number_for_both_and_the_api_server_may_refuse_the_second() {
    let secure = Secure::start("node-port", "service: {type: NodePort}").await;
    let space = &secure.space;
    secure.until_http3_is("True/Programmed").await;
    let service = space.get(SERVICE).await;
    let ports = &service["spec"]["ports"];
    assert_eq!(
        (&ports[0]["nodePort"], text(&ports[1]["protocol"])),
        (&ports[1]["nodePort"], "UDP")
    );

    // A balancer first sees the Service without UDP. One of this class never gives it an address.
    let pending = "service: {type: LoadBalancer, loadBalancerClass: example.test/none}";
    space.apply(&[parameters(pending)]).await;
    let service = space
        .until(SERVICE, |service| service["spec"]["type"] == "LoadBalancer")
        .await;
    assert_eq!(items(&service["spec"]["ports"]).len(), 1);
    space.apply(&[parameters("service: {type: NodePort}")]).await;
    secure.until_http3_is("True/Programmed").await;

    space.kubectl("delete gatewaypolicy/http3").await;
    space
        .until(SERVICE, |service| items(&service["spec"]["ports"]).len() == 1)
        .await;
    space.kubectl("create quota one --hard=services.nodeports=1").await;
    space
        .until("resourcequota/one", |quota| {
            quota["status"]["used"]["services.nodeports"] == "1"
        })
        .await;
    space
        .apply(&[policy("GatewayPolicy", "http3", "Gateway/edge", "http3: {}")])
        .await;
    let message = secure.until_http3_is("False/PortUnavailable").await;
    assert!(message.contains("exceeded quota"), "{message}");
    space
        .until_condition("gateway/edge", "Programmed", "True/Programmed")
        .await;
}

#[tokio::test]
async fn json_reaches_a_grpc_service_by_a_config_map_or_by_reflection() {
    let (space, address) = Space::serving("transcoding", 1).await;
    for (source, name) in [
        ("descriptorSetRef: {name: protos}", "serialNumber"),
        ("reflection: {}, useProtoNames: true", "serial_number"),
    ] {
        let fields = format!("grpcTranscoding: {{{source}}}, grpcWeb: {{}}");
        space
            .apply(&[
                config_map(&DESCRIPTORS),
                policy("FilterPolicy", "json", "HTTPRoute/app", &fields),
            ])
            .await;
        eventually("the call is transcoded", async || {
            let reply = Client::http1(address)
                .await
                .send(get("/v1/books?serial_number=7"))
                .await;
            serde_json::from_slice(&reply.body).ok() == Some(json!({name: "7"}))
        })
        .await;
    }
}

/// Calls with the `grpc-web` package, whose messages are left as bytes. Gives the messages and the ending of each call.
const GRPC_WEB_CALLS: &str = "(async () => {
  const call = (format, host, name, type, metadata) => new Promise(resolve => {
    const {GrpcWebClientBase, MethodDescriptor, MethodType} = module.exports;
    const client = new GrpcWebClientBase({format});
    const method = new MethodDescriptor(name, MethodType[type], Object, Object, bytes => bytes, bytes => bytes);
    const [url, book, seen] = [`https://${host}${name}`, new Uint8Array([10, 2, 104, 105]), []];
    const text = bytes => new TextDecoder().decode(bytes.slice(2));
    const failure = error => `${error.code} ${error.message}`;
    if (type == 'UNARY') {
      client.rpcCall(url, book, metadata, method, (error, reply) => resolve([error ? failure(error) : text(reply)]));
      return;
    }
    client.serverStreaming(url, book, metadata, method)
      .on('data', reply => { seen.push(text(reply)); if (metadata['x-hang']) resolve(seen); })
      .on('error', error => resolve([...seen, failure(error)]))
      .on('end', () => resolve([...seen, 'end']));
  });
  const [get, watch] = ['/library.Books/Get', '/library.Books/Watch'];
  return [
    await call('binary', 'api.test', get, 'UNARY', {}),
    await call('text', 'api.test', get, 'UNARY', {}),
    await call('text', 'any.test', get, 'UNARY', {}),
    await call('binary', 'api.test', get, 'UNARY', {'x-repeat': '0', 'x-fail': '5'}),
    await call('text', 'api.test', watch, 'SERVER_STREAMING', {'x-repeat': '3'}),
    await call('text', 'api.test', watch, 'SERVER_STREAMING', {'x-fail': '9'}),
    await call('text', 'api.test', watch, 'SERVER_STREAMING', {'x-hang': '1'}),
    await call('text', 'api.test', '/library.Admin/Burn', 'UNARY', {}),
  ];
})()";

const WEBSOCKET_ECHO: &str = "new Promise(resolve => {
  const socket = new WebSocket('wss://any.test/chat');
  socket.onopen = () => socket.send('hello');
  socket.onmessage = event => resolve(event.data);
  socket.onerror = () => resolve('failed');
})";

#[tokio::test]
#[ignore = "long"]
async fn chromium_finds_http3_and_speaks_websocket_and_grpc_web() {
    let secure = Secure::start("chromium", "deployment: {replicas: 1}").await;
    let to_service = |name: &str, service: &str| {
        let rule = format!("{{matches: [{{method: {{service: {service}}}}}], {}}}", to("web"));
        route("GRPCRoute", name, &format!("hostnames: [api.test], rules: [{rule}]"))
    };
    let grpc_web = "grpcWeb: {allowOrigins: ['https://any.test']}";
    let manifests = [
        to_service("books", "library.Books") + &to_service("admin", "library.Admin"),
        policy("FilterPolicy", "web", "Gateway/edge", grpc_web),
        policy(
            "FilterPolicy",
            "closed",
            "GRPCRoute/admin",
            "authorization: {rules: [{action: Deny}]}",
        ),
        policy("GatewayPolicy", "log", "Gateway/edge", "accessLog: {}"),
    ];
    secure.space.apply(&manifests).await;
    secure.space.wait_live("grpcroute/admin", "2m").await.unwrap();
    secure.until_quic_answers().await;

    let key = digest(&SHA256, &secure.pair.public_key_der());
    let browser = Chromium::start(&[
        format!(
            "--host-resolver-rules=MAP *.test {}, MAP * ~NOTFOUND",
            secure.address.ip()
        ),
        format!("--ignore-certificate-errors-spki-list={}", BASE64_STANDARD.encode(key)),
        // This lets the host have a private CA over QUIC. Its port 443 is still found by Alt-Svc alone.
        "--origin-to-force-quic-on=any.test:1".into(),
    ])
    .await;
    browser.open("https://any.test/").await;
    assert_eq!(browser.evaluate(WEBSOCKET_ECHO).await, "hello");

    let fetch = async |path: &str, options: &str| {
        let script = format!(
            "fetch('{path}', {options}).then(reply => reply.text()).then(body => new Promise(resolve =>
               new PerformanceObserver(list => {{
                 const [entry] = list.getEntriesByName('https://any.test{path}');
                 if (entry) resolve([entry.nextHopProtocol, body.length]);
               }}).observe({{type: 'resource', buffered: true}})))"
        );
        browser.evaluate(&script).await
    };
    eventually("Chromium has moved to HTTP/3", async || {
        fetch(&format!("/{}", fastrand::u32(..)), "{}").await[0] == "h3"
    })
    .await;
    let upload = "{method: 'POST', headers: {'x-echo': '1'}, body: 'x'.repeat(500000)}";
    assert_eq!(fetch("/echo", upload).await, json!(["h3", 500_000]));
    assert_eq!(fetch("/ticks/2", "{}").await, json!(["h3", 10]));
    let first_piece =
        "fetch('/ticks/600').then(reply => reply.body.getReader().read()).then(piece => piece.value.length)";
    assert_eq!(browser.evaluate(first_piece).await, 5);

    let package = std::fs::read_to_string(std::env::var("GRPC_WEB").unwrap()).unwrap();
    let load = format!(
        "(window.exports = {{}}, window.module = {{exports}}, window.eval({}), true)",
        json!(package)
    );
    browser.evaluate(&load).await;
    let expected = json!([
        ["hi"],
        ["hi"],
        ["hi"],
        ["5 100% gone: é"],
        ["hi", "hi", "hi", "end"],
        ["hi", "9 100% gone: é"],
        ["hi"],
        ["7 denied_by_policy"],
    ]);
    assert_eq!(browser.evaluate(GRPC_WEB_CALLS).await, expected);
}
