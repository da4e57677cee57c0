//! What belongs to no single host: the Gateway's own settings, and the ports of `tcp-services` and `udp-services`.

use portico_api::{
    Kind, Name, NamespacedName,
    gateway::{GatewaySpec, Protocol},
    ingress::{FALLBACK_CERTIFICATE, Level, Note, ServicePort},
};
use serde_json::{Value, json};

use crate::{
    Absence, Config, Lowered, Manifest, NginxOptions, Objects, Options, Setup,
    draft::{Draft, Owner, target, tidy},
    routes::port_number,
    values,
};

const EVERYONE: [&str; 2] = ["0.0.0.0/0", "::/0"];

/// The Gateway that Ingresses are served from.
#[derive(PartialEq)]
pub struct Entrance {
    pub gateway: NamespacedName,
    pub http_port: Option<u16>,
    pub https_port: u16,
    /// The names of its HTTP and HTTPS listeners.
    web_listeners: Vec<Name>,
}

impl Entrance {
    pub fn new(gateway: NamespacedName, spec: Option<&GatewaySpec>) -> Self {
        let listeners = spec.map_or(&[][..], |spec| &spec.listeners);
        let port_for = |protocol| {
            let fitting = listeners.iter().filter(|listener| listener.protocol == protocol);
            Some(fitting.min_by_key(|listener| listener.hostname.is_some())?.port)
        };
        let for_web = listeners
            .iter()
            .filter(|listener| matches!(listener.protocol, Protocol::Http | Protocol::Https));
        Self {
            gateway,
            http_port: port_for(Protocol::Http),
            https_port: port_for(Protocol::Https).unwrap_or(443),
            web_listeners: for_web.map(|listener| listener.name.clone()).collect(),
        }
    }

    /// From an object in this namespace.
    pub(crate) fn reference(&self, namespace: &Name, port: Option<u16>) -> Value {
        let other = (self.gateway.namespace != *namespace).then_some(&self.gateway.namespace);
        tidy(json!({"name": self.gateway.name, "namespace": other, "port": port}))
    }
}

/// For files that have no Gateway for Ingresses. The chart makes the same one.
pub fn implicit_gateway([http, https]: [u16; 2]) -> Manifest {
    let all = json!({"namespaces": {"from": "All"}});
    let spec = json!({
        "gatewayClassName": "portico",
        "allowedListeners": all,
        "listeners": [
            {"name": "http", "protocol": "HTTP", "port": http, "allowedRoutes": all},
            {
                "name": "https",
                "protocol": "HTTPS",
                "port": https,
                "allowedRoutes": all,
                "tls": {"options": {FALLBACK_CERTIFICATE: "true"}},
            },
        ],
    });
    Manifest::new(Draft::of(spec), None)
}

/// The notes are about the ConfigMaps.
pub fn lower_shared(objects: &dyn Objects<'_>, options: &Options, setup: &Setup) -> (Lowered, Vec<Note>) {
    let mut shared = Shared {
        objects,
        setup,
        owner: Owner::shared(&setup.entrance.gateway.namespace),
        lowered: Lowered::default(),
        notes: Vec::new(),
    };
    shared.tls(options);
    if options.nginx.is_in_use() {
        shared.client_address();
        shared.streams(Kind::TcpRoute, options.nginx.tcp_services.as_ref());
        shared.streams(Kind::UdpRoute, options.nginx.udp_services.as_ref());
    }
    (shared.lowered, shared.notes)
}

struct Shared<'a, 'o> {
    objects: &'a dyn Objects<'o>,
    setup: &'a Setup,
    owner: Owner<'a>,
    lowered: Lowered,
    notes: Vec<Note>,
}

/// An entry of `tcp-services` or `udp-services`.
struct Stream {
    port: u16,
    service: NamespacedName,
    service_port: ServicePort,
    accepts_proxy_header: bool,
    sends_proxy_header: bool,
}

impl Stream {
    fn parse(port: &str, value: &str) -> Option<Self> {
        let mut parts = value.trim().split(':');
        let service = Options::parse_name(parts.next()?).ok()?;
        let service_port = parts.next().filter(|port| !port.is_empty())?;
        let mut is_proxy = || parts.next().is_some_and(|part| part.eq_ignore_ascii_case("PROXY"));
        Some(Self {
            port: port.parse().ok().filter(|port| *port > 0)?,
            service,
            service_port: ServicePort {
                name: service_port.into(),
                number: service_port.parse().unwrap_or_default(),
            },
            accepts_proxy_header: is_proxy(),
            sends_proxy_header: is_proxy(),
        })
    }
}

impl Shared<'_, '_> {
    fn tls(&mut self, options: &Options) {
        let versions = self.setup.config.get("ssl-protocols");
        let certificate = Some(&options.default_certificate).filter(|name| !name.is_empty());
        let tls = tidy(json!({
            "minVersion": (versions == Some("TLSv1.3")).then_some("1.3"),
            "defaultCertificateRef": certificate.map(|name| json!({"name": name})),
        }));
        if tls != json!({}) {
            let gateway = target(Kind::Gateway, &self.setup.entrance.gateway.name, None);
            let spec = json!({"targetRefs": [gateway], "tls": tls});
            self.lowered
                .add(Kind::GatewayPolicy, self.owner, "ingress-tls", Draft::of(spec));
        }
        if versions.is_some_and(|all| all.split_whitespace().any(|one| !matches!(one, "TLSv1.2" | "TLSv1.3"))) {
            let note = Level::Differs.note(Config::origin("ssl-protocols"), "Portico has only TLS 1.2 and 1.3");
            self.notes.push(note);
        }
    }

    /// A list that cannot be read makes the policy invalid, which closes its listeners.
    fn trusted_networks(&self) -> Vec<String> {
        match self.setup.config.get("proxy-real-ip-cidr") {
            Some(text) => values::networks(text).unwrap_or_else(|_| vec![text.into()]),
            None => EVERYONE.map(String::from).into(),
        }
    }

    fn client_address(&mut self) {
        let Setup { entrance, config } = self.setup;
        let trusted = self.trusted_networks();
        let header = config
            .get("forwarded-for-header")
            .filter(|name| !name.eq_ignore_ascii_case("x-forwarded-for"));
        let client_address = if config.is_true("use-proxy-protocol") {
            json!({"source": "ProxyProtocol", "trustedCIDRs": trusted})
        } else if !config.is_true("use-forwarded-headers") && !config.is_true("enable-real-ip") {
            return;
        } else if let Some(header) = header {
            json!({"header": header, "trustedCIDRs": trusted})
        } else {
            json!({"source": "XForwardedFor", "trustedCIDRs": trusted})
        };
        if config.is_true("use-forwarded-headers") {
            let message =
                "Portico believes the forwarded address and scheme, and not X-Forwarded-Host or X-Forwarded-Port";
            self.notes
                .push(Level::Differs.note(Config::origin("use-forwarded-headers"), message));
        }
        let listener = |name: &Name| target(Kind::Gateway, &entrance.gateway.name, Some(name));
        let targets: Vec<_> = entrance.web_listeners.iter().map(listener).collect();
        let spec = json!({"targetRefs": targets, "clientAddress": client_address});
        self.lowered.add(
            Kind::GatewayPolicy,
            self.owner,
            "ingress-client-address",
            Draft::of(spec),
        );
    }

    fn streams(&mut self, kind: Kind, given: Option<&NamespacedName>) {
        let protocol = if kind == Kind::TcpRoute { "tcp" } else { "udp" };
        for map in NginxOptions::stream_map_names(given, protocol) {
            let entries = match self.objects.config_map(&map) {
                Ok(entries) => entries,
                Err(Absence::Missing) if given.is_none() => continue,
                Err(absence) => return self.notes.push(Level::Unresolved.note("", absence.describe(&map))),
            };
            for (port, value) in entries.iter() {
                match Stream::parse(port, &String::from_utf8_lossy(value)) {
                    Some(stream) => self.stream(kind, protocol, &stream),
                    None => {
                        let message = "it is not a port with NAMESPACE/SERVICE:PORT[:PROXY[:PROXY]], so it is left out";
                        self.notes
                            .push(Level::Warning.note(format!("{port:.40} in {map}"), message));
                    }
                }
            }
            return;
        }
    }

    fn stream(&mut self, kind: Kind, protocol: &str, stream: &Stream) {
        let entrance = &self.setup.entrance;
        let name = format!("{protocol}-{}", stream.port);
        let home = &stream.service.namespace;
        let listener = json!({
            "name": protocol,
            "protocol": protocol.to_ascii_uppercase(),
            "port": stream.port,
            "allowedRoutes": crate::listener::routes_from([home]),
        });
        let spec = json!({"parentRef": entrance.reference(self.owner.namespace, None), "listeners": [listener]});
        let set = self.lowered.add(Kind::ListenerSet, self.owner, &name, Draft::of(spec));

        let port = port_number(self.objects, &stream.service, &stream.service_port);
        let spec = json!({
            "parentRefs": [{"kind": "ListenerSet", "namespace": self.owner.namespace, "name": set}],
            "rules": [{"backendRefs": [{"name": stream.service.name, "port": port}]}],
        });
        self.lowered.add(kind, Owner::shared(home), &name, Draft::of(spec));

        if kind == Kind::TcpRoute && stream.accepts_proxy_header {
            let spec = json!({
                "targetRefs": [target(Kind::ListenerSet, &set, Some(protocol))],
                "clientAddress": {"source": "ProxyProtocol", "trustedCIDRs": EVERYONE},
            });
            self.lowered
                .add(Kind::GatewayPolicy, self.owner, &name, Draft::of(spec));
        }
        if kind == Kind::TcpRoute && stream.sends_proxy_header {
            let ports = self
                .objects
                .service(&stream.service)
                .map_or(&[][..], |service| &service.ports);
            let section = ports.iter().find(|own| own.port == port && !own.name.is_empty());
            let spec = json!({
                "targetRefs": [target(Kind::Service, &stream.service.name, section.map(|own| &*own.name))],
                "gateways": [entrance.reference(home, None)],
                "proxyProtocol": "V1",
            });
            self.lowered
                .add(Kind::BackendPolicy, Owner::shared(home), &name, Draft::of(spec));
        }
    }
}
