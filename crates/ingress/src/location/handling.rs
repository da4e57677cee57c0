//! Headers, error pages, mirrors, and what is rewritten in a backend's responses.

use portico_api::{Kind, NamespacedName, ingress::ServicePort};
use portico_ir::template::escape;
use serde_json::{Value, json};

use super::{Builder, external_auth::service_in};
use crate::{draft::tidy, edits::Header, routes::port_number, values, variables::Template};

impl Builder<'_, '_> {
    pub(super) fn handling(&mut self) {
        self.upstream_host();
        self.custom_headers();
        self.response_rewrite();
        self.error_pages();
        self.mirror();
    }

    fn upstream_host(&mut self) {
        let Some(text) = self.get("upstream-vhost") else {
            return;
        };
        let header = self.known.translate(text).and_then(|value| match value.constant() {
            Some(host) if host.parse::<http::uri::Authority>().is_err() => Err("it is not a host".into()),
            _ => Header::of_request("Host", value),
        });
        // The backend may serve something else altogether under the client's host.
        if let Some(header) = self.or_close("upstream-vhost", header) {
            self.request.set(header, "upstream-vhost");
        }
    }

    fn custom_headers(&mut self) {
        let Some(text) = self.get("custom-headers") else {
            return;
        };
        for (name, value) in self
            .or_close("custom-headers", self.own_config_map(text))
            .unwrap_or_default()
        {
            let header = Header::of_response(name, Template(escape(&value)), false);
            if let Some(header) = self.or_close("custom-headers", header) {
                self.response.set(header, "custom-headers");
            }
        }
    }

    fn response_rewrite(&mut self) {
        let mut rewrite = serde_json::Map::new();
        let from = self.get("proxy-redirect-from").filter(|from| *from != "off");
        let to = self.get("proxy-redirect-to").filter(|to| *to != "off");
        if let Some(from) = from.filter(|from| to.is_some() || *from == "default") {
            let replacement = self.replacement("proxy-redirect-from", from, to.unwrap_or_default());
            rewrite.extend(replacement.map(|value| ("location".into(), value)));
        }
        for (annotation, field) in [
            ("proxy-cookie-domain", "cookieDomain"),
            ("proxy-cookie-path", "cookiePath"),
        ] {
            let Some((text, origin)) = self.text(annotation).filter(|(text, _)| *text != "off") else {
                continue;
            };
            let (from, to) = text.split_once(' ').unwrap_or((text, ""));
            let replacement = self.replacement(&origin, from, to.trim());
            rewrite.extend(replacement.map(|value| (field.into(), value)));
        }
        if !rewrite.is_empty() {
            self.policy.spec.insert("responseRewrite".into(), rewrite.into());
        }
    }

    fn replacement(&mut self, origin: &str, from: &str, to: &str) -> Option<Value> {
        let known = self.known_with_host();
        let constant = |text: &str| {
            let is_plain = text.len() <= 512 && text.is_ascii() && !text.starts_with('~');
            known
                .translate(text.trim_matches(['"', '\'']))
                .ok()?
                .constant()
                .filter(|text| is_plain && !text.is_empty())
        };
        let (Some(from), Some(to)) = (constant(from), constant(to)) else {
            self.differs(
                origin,
                "only one fixed text can be replaced with another, so nothing is",
            );
            return None;
        };
        self.policy.origins.insert(("responseRewrite", origin.into()));
        Some(json!({"from": from, "to": to}))
    }

    /// The Ingress's own `default-backend`.
    pub(super) fn own_default_backend(&mut self) -> Option<NamespacedName> {
        let owner = self.location.member.name;
        match values::local_name(self.get("default-backend")?, owner) {
            Ok(name) => Some(NamespacedName::new(owner.namespace.clone(), name)),
            Err(cause) => {
                self.differs("default-backend", format!("{cause}. Until then it has no effect"));
                None
            }
        }
    }

    /// To a Service's first port. `from` is the kind of the object that will hold it.
    pub(super) fn reference_to(&mut self, service: &NamespacedName, port: Option<u16>, from: Kind) -> Value {
        let home = &self.location.member.name.namespace;
        self.lowered.grant(from, home, service);
        tidy(json!({
            "name": service.name,
            "namespace": (service.namespace != *home).then_some(&service.namespace),
            "port": port.unwrap_or_else(|| port_number(self.objects, service, &ServicePort::default())),
        }))
    }

    fn error_pages(&mut self) {
        let Some((text, origin)) = self.text("custom-http-errors") else {
            return;
        };
        let mut codes = Vec::new();
        for item in values::list(text).take(64) {
            match values::error_status(item) {
                Ok(code) => codes.push(code),
                Err(cause) => self.differs(&origin, format!("{cause}, so it is left out")),
            }
        }
        let Some(service) = self.own_default_backend().or(self.config.default_backend.clone()) else {
            return self.differs(
                &origin,
                "there is no default backend to fetch the pages from, so errors stay as they are",
            );
        };
        if codes.is_empty() {
            return;
        }
        let page = tidy(json!({
            "codes": codes,
            "from": self.is_set("disable-proxy-intercept-errors").then_some("Proxy"),
            "backendRef": self.reference_to(&service, None, Kind::FilterPolicy),
        }));
        self.policy.set("errorPages", json!([page]), origin);
    }

    fn mirror(&mut self) {
        let Some(url) = self.get("mirror-target") else {
            return;
        };
        let home = &self.location.member.name.namespace;
        let authority = url
            .strip_prefix("http://")
            .and_then(|rest| rest.strip_suffix("$request_uri"));
        let (host, port) = authority
            .map(|own| own.split_once(':').unwrap_or((own, "80")))
            .unwrap_or_default();
        match (service_in(url), port.parse::<u16>()) {
            (Some(service), Ok(port @ 1..)) if service.namespace == *home && !host.contains('/') => {
                let backend = json!({"backendRef": {"name": service.name, "port": port}});
                self.add_filter("RequestMirror", "requestMirror", backend, "mirror-target");
                // It gets the path as it was before any rewrite.
                self.filters.rotate_right(1);
            }
            _ => self.differs(
                "mirror-target",
                format!("only http://SERVICE.{home}.svc:PORT$request_uri can be a mirror"),
            ),
        }
    }
}
