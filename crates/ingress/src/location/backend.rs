//! Where a path's requests go, and how they get there.

use portico_api::{Kind, NamespacedName, ingress::Level};
use serde_json::{Value, json};

use super::{Builder, fixed_answer};
use crate::{
    Binding,
    claims::Member,
    draft::{Draft, tidy},
    routes::Action,
    values,
};

const COOKIE: &str = "INGRESSCOOKIE";

impl<'a> Builder<'_, 'a> {
    pub(super) fn backends(&mut self) -> Vec<Action> {
        let Some(service) = self.location.service else {
            return vec![self.unmatched()];
        };
        let name = self.location.service_name(service);
        let port = self.location.port(self.objects, service);
        let mut bindings = self.objects.bindings(&name);
        bindings.retain(|binding| binding.port == port);
        let find = |binding: &&'a Binding| Member::find(self.objects, &binding.owner);
        let balanced_by = bindings
            .iter()
            .filter(|binding| binding.canary.is_none())
            .find_map(find);
        let canary = bindings
            .iter()
            .find_map(|binding| Some((find(binding)?, binding.canary.as_ref()?)));

        let primary = self.backend(&name, port, balanced_by);
        let mut actions = match canary {
            Some((owner, (service, port))) => {
                let name = NamespacedName::new(owner.name.namespace.clone(), service.clone());
                let canary = self.backend(&name, *port, Some(owner));
                self.split(owner, &primary, &canary)
            }
            None => vec![Action {
                backends: vec![primary],
                ..Action::default()
            }],
        };
        if let Some(service) = self.own_default_backend() {
            let mut spare = self.reference_to(&service, None, Kind::HttpRoute);
            spare["weight"] = 0.into();
            spare["filters"] = json!([{
                "type": "RequestHeaderModifier",
                "requestHeaderModifier": {"set": [{"name": "X-Code", "value": "503"}]},
            }]);
            for action in &mut actions {
                action.backends.push(spare.clone());
            }
            self.policy.spec.insert("failover".into(), true.into());
            self.origins.insert(("backendRefs", "default-backend".into()));
        }
        actions
    }

    /// For a `/` that has no backend of its own.
    fn unmatched(&mut self) -> Action {
        let mut action = Action::default();
        match &self.config.default_backend {
            Some(service) => action.backends.push(self.reference_to(service, None, Kind::HttpRoute)),
            None => {
                let namespace = &self.location.member.name.namespace;
                let body = "404 Not Found: no_route\n";
                self.filters
                    .push(fixed_answer(namespace, "not-found", 404, body, &mut self.lowered));
                self.origins.insert(("directResponse", "a host with no path /".into()));
            }
        }
        action
    }

    fn backend(&mut self, service: &NamespacedName, port: u16, balanced_by: Option<Member<'a>>) -> Value {
        let mut policy = Draft::default();
        self.protocol(&mut policy);
        self.affinity(&mut policy);
        self.balancer(balanced_by, &mut policy);
        if self.is_set("service-upstream") {
            policy.set("useClusterIP", true.into(), "service-upstream");
        }
        let mut reference = self.reference_to(service, Some(port), Kind::HttpRoute);
        let owner = self.location.member.owner();
        if let Some(filter) = self.lowered.add_policy(Kind::BackendPolicy, owner, "", policy) {
            reference["filters"] = json!([filter]);
        }
        reference
    }

    fn protocol(&mut self, policy: &mut Draft) {
        let annotation = "backend-protocol";
        let (version, has_tls) = match self.get(annotation).map(str::to_ascii_uppercase).as_deref() {
            None | Some("HTTP") => return,
            Some("HTTPS") => ("HTTP1", true),
            Some("GRPC") => ("HTTP2", false),
            Some("GRPCS") => ("HTTP2", true),
            Some(other @ ("FCGI" | "AUTO_HTTP" | "AJP")) => {
                return self.close(annotation, format!("Portico does not speak {other}"));
            }
            Some(_) => {
                let message = "it is not HTTP, HTTPS, GRPC or GRPCS, so HTTP applies";
                return self.notes.push(Level::Warning.note(annotation, message));
            }
        };
        policy.set("protocol", version.into(), annotation);
        if has_tls {
            policy.set("tls", self.backend_tls(), annotation);
        }
    }

    fn backend_tls(&mut self) -> Value {
        let secret = self
            .get("proxy-ssl-secret")
            .map(|text| values::local_name(text, self.location.member.name));
        let secret = secret
            .and_then(|name| self.or_close("proxy-ssl-secret", name))
            .map(|name| json!({"name": name}));
        let verifies = self.parse("proxy-ssl-verify", values::switch) == Some(true);
        if verifies && self.get("proxy-ssl-secret").is_none() {
            self.notes
                .push(Level::Warning.note("proxy-ssl-verify", "it has no effect without proxy-ssl-secret"));
        }
        let authority = secret.as_ref().filter(|_| verifies);
        let hostname = self.get("proxy-ssl-name").map(|text| {
            let name = self
                .known_with_host()
                .translate(text)?
                .constant()
                .map(|name| name.to_ascii_lowercase());
            name.filter(|name| values::is_dns_name(name))
                .ok_or("it is not a DNS name".to_owned())
        });
        tidy(json!({
            "insecureSkipVerify": authority.is_none().then_some(true),
            "caSecretRef": authority,
            "clientCertificateRef": secret,
            "hostname": hostname.and_then(|name| self.or_close("proxy-ssl-name", name)),
            "sendSNI": (self.parse("proxy-ssl-server-name", values::switch) != Some(true)).then_some(false),
        }))
    }

    fn affinity(&mut self, policy: &mut Draft) {
        match self.get("affinity") {
            Some("cookie") => {}
            Some(_) => {
                return self
                    .notes
                    .push(Level::Warning.note("affinity", "it is not cookie, so it has no effect"));
            }
            None => return,
        }
        let name = self
            .parse("session-cookie-name", values::header_name)
            .filter(|name| name.len() <= 128);
        let lifetime = self.parse("session-cookie-max-age", values::number);
        let lifetime = lifetime
            .or(self.parse("session-cookie-expires", values::number))
            .filter(|seconds| *seconds > 0);
        let declared = if self.site.is_regex { "/" } else { self.location.path };
        let path = self
            .parse("session-cookie-path", cookie_path)
            .or(cookie_path(declared).ok());
        let cookie = tidy(json!({
            "name": name.as_deref().unwrap_or(COOKIE),
            "ttl": lifetime.map(values::duration),
            "path": path.filter(|path| path != "/"),
            "domain": self.parse("session-cookie-domain", cookie_domain),
            "sameSite": self.parse("session-cookie-samesite", same_site),
            "secure": self.is_set("session-cookie-secure").then_some(true),
        }));
        policy.set("affinity", json!({"cookie": cookie}), "affinity");
    }

    /// `owner` is the Ingress that has chosen for this Service, which need not be this one.
    fn balancer(&mut self, owner: Option<Member<'a>>, policy: &mut Draft) {
        if let Some(owner) = owner
            && let Some(key) = owner.get("upstream-hash-by")
        {
            match hash_by(key) {
                Some(balancer) => return policy.set("loadBalancer", balancer, "upstream-hash-by"),
                None => {
                    let how = "only the address, the URI, the host, or one header, cookie or parameter can be hashed, so nothing is";
                    self.lowered
                        .notes
                        .insert((owner.name.clone(), Level::Differs.note("upstream-hash-by", how)));
                }
            }
        }
        if owner
            .and_then(|owner| owner.get("load-balance"))
            .or(self.config.get("load-balance"))
            == Some("round_robin")
        {
            policy.set("loadBalancer", json!({"type": "RoundRobin"}), "load-balance");
        }
    }
}

fn hash_by(key: &str) -> Option<Value> {
    // To ingress-nginx a further word, such as `consistent`, is only a constant in every key.
    let mut variables = key.split_whitespace().filter(|word| word.contains('$'));
    let name = variables
        .next()
        .filter(|_| variables.next().is_none())?
        .strip_prefix('$')?;
    if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return None;
    }
    let kind = "ConsistentHash";
    Some(match (name, name.split_once('_')) {
        ("remote_addr" | "binary_remote_addr", _) => json!({"type": kind}),
        ("request_uri", _) => json!({"type": kind, "uri": true}),
        ("host", _) => json!({"type": kind, "header": "host"}),
        (_, Some((_, ""))) => return None,
        (_, Some(("http", header))) => json!({"type": kind, "header": header.replace('_', "-")}),
        (_, Some(("cookie", cookie))) => json!({"type": kind, "cookie": cookie}),
        (_, Some(("arg", parameter))) => json!({"type": kind, "query": parameter}),
        _ => return None,
    })
}

fn cookie_path(text: &str) -> Result<String, String> {
    if !text.starts_with('/') || text.len() > 1024 || !text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b';')
    {
        return Err("it is not a path".into());
    }
    Ok(text.into())
}

fn cookie_domain(text: &str) -> Result<String, String> {
    let name = text.trim_start_matches('.').to_ascii_lowercase();
    if !values::is_dns_name(&name) {
        return Err("it is not a DNS name".into());
    }
    Ok(name)
}

fn same_site(text: &str) -> Result<&'static str, String> {
    let known = ["Lax", "Strict", "None"]
        .into_iter()
        .find(|known| known.eq_ignore_ascii_case(text));
    known.ok_or("it is not Lax, Strict or None".into())
}
