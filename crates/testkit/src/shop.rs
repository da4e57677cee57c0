//! A small site that has something for each of the console's screens, and two mistakes.

use std::time::Duration;

use serde_json::json;

use crate::{backend::Backend, manifests::*, pki::Ca};

/// They stand in the manifests, and must never be shown.
pub const SECRETS: [&str; 4] = ["s3cr3t-key", "s3cr3t-header", "s3cr3t-match", "s3cr3t-query"];
pub const SCREENS: [(&str, &str); 11] = [
    ("overview", "/"),
    ("map", "/map"),
    ("routes", "/routes"),
    ("requests", "/tail"),
    ("explain", "/explain?url=http://shop.example:$PORT/api/orders?token=abc"),
    ("certificates", "/certificates"),
    ("functions", "/functions"),
    ("ingresses", "/ingresses"),
    ("route", "/objects/HTTPRoute/shop/api"),
    ("service", "/objects/Service/shop/search"),
    ("policy", "/objects/FilterPolicy/shop/limits"),
];

const DAY: Duration = Duration::from_secs(24 * 3600);

pub struct Shop {
    backends: Vec<Backend>,
    ca: Ca,
    /// For HTTP and for HTTPS.
    ports: [u16; 2],
}

impl Shop {
    pub async fn start(ports: [u16; 2]) -> Self {
        let mut backends = Vec::new();
        for name in ["web", "web", "api", "api-next"] {
            backends.push(Backend::start(name).await);
        }
        Self {
            backends,
            ca: Ca::new("shop"),
            ports,
        }
    }

    /// The flags that `run` and `ui` need beside the files.
    pub fn flags(&self) -> [String; 3] {
        let [http, https] = self.ports;
        [
            "--ingress=nginx".into(),
            format!("--ingress-ports={http},{https}"),
            "--ingress-gateway=shop/edge".into(),
        ]
    }

    /// By file name.
    pub fn files(&self) -> [(&'static str, String); 4] {
        let files = [
            ("gateway.yaml", self.gateway()),
            ("routes.yaml", routes()),
            ("services.yaml", self.services()),
            ("others.yaml", others()),
        ];
        files.map(|(name, text)| {
            (
                name,
                text.replace("metadata: {", "metadata: {\"namespace\": \"shop\", "),
            )
        })
    }

    fn gateway(&self) -> String {
        let [http, https] = self.ports;
        let tls = "tls: {certificateRefs: [{name: shop}, {name: partners}]}";
        let listeners = format!(
            "{{name: http, protocol: HTTP, port: {http}}}, {{name: https, protocol: HTTPS, port: {https}, {tls}}}"
        );
        let own = self
            .ca
            .issue_expiring_in(&["shop.example", "www.shop.example"], DAY * 61);
        let partners = self.ca.issue_expiring_in(&["partners.example"], DAY * 200);
        gateway(&listeners, "") + &secret("shop", &own) + &secret("partners", &partners)
    }

    fn services(&self) -> String {
        let addresses: Vec<_> = self.backends.iter().map(|backend| backend.address).collect();
        let unready =
            "addressType: IPv4\nports: [{port: 9}]\nendpoints: [{addresses: [127.0.0.1], conditions: {ready: false}}]";
        [
            service("web", &addresses[..2]),
            service("api", &addresses[2..3]),
            service("api-next", &addresses[3..]),
            service("search", &[]),
            slice("search", "search", unready),
        ]
        .concat()
    }
}

fn routes() -> String {
    let on = |listener: &str, name: &str, host: &str, rules: &str| {
        let fields =
            format!("parentRefs: [{{name: edge, sectionName: {listener}}}], hostnames: [{host}], rules: [{rules}]");
        spec("HTTPRoute", name, &fields)
    };
    let under = |path: &str, more: &str| format!("{{matches: [{{path: {{value: {path}}}}}], {more}}}");
    let [_, header, matched, query] = SECRETS;
    let split = format!(
        "filters: [{{type: RequestHeaderModifier, requestHeaderModifier: {{set: [{{name: x-internal, value: {header}}}]}}}}], \
         backendRefs: [{{name: api, port: 80, weight: 90}}, {{name: api-next, port: 80, weight: 10}}]"
    );
    let preview = format!(
        "{{name: preview, matches: [{{headers: [{{name: x-origin-verify, value: {matched}}}], queryParams: [{{name: v, value: {query}}}]}}], {}}}",
        to("api-next")
    );
    [
        on("http", "storefront", "shop.example", &under("/", &to("web"))),
        on(
            "http",
            "api",
            "shop.example",
            &format!("{}, {preview}", under("/api", &split)),
        ),
        on("http", "search", "shop.example", &under("/search", &to("search"))),
        on("https", "partners", "partners.example", &under("/", &to("partner-api"))),
    ]
    .concat()
}

fn others() -> String {
    let ingress = |name: &str, annotations| {
        let path =
            json!({"path": "/", "pathType": "Prefix", "backend": {"service": {"name": "web", "port": {"number": 80}}}});
        let rules = json!([{"host": format!("{name}.example"), "http": {"paths": [path]}}]);
        let fields = format!("spec: {{ingressClassName: nginx, rules: {rules}}}");
        annotated(&annotations, &object("networking.k8s.io/v1", "Ingress", name, &fields))
    };
    let keys = format!("stringData: {{acme: {}}}", SECRETS[0]);
    [
        policy(
            "FilterPolicy",
            "limits",
            "HTTPRoute/api",
            "rateLimit: {requests: 5000, per: 1s}",
        ),
        policy(
            "FilterPolicy",
            "keys",
            "HTTPRoute/partners",
            "apiKey: {secretRef: {name: keys}}",
        ),
        object("v1", "Secret", "keys", &keys),
        own(
            "Function",
            "thumbnail",
            "image: registry.example/thumbnail:1, serving: {}",
        ),
        ingress("blog", json!({"nginx.ingress.kubernetes.io/proxy-body-size": "8m"})),
        ingress(
            "help",
            json!({"nginx.ingress.kubernetes.io/enable-opentelemetry": "true"}),
        ),
    ]
    .concat()
}
