//! Puts rules together into HTTPRoutes, within the API's limits.

use portico_api::{
    Kind, NamespacedName,
    core::PortProtocol,
    ingress::{LAST_RESORT, ServicePort},
};
use serde_json::{Value, json};

use crate::{
    Lowered, Objects,
    draft::{DIGEST_MARK, Draft, Origins, Owner, tidy},
    paths::PathMatch,
};

const MOST_RULES: usize = 16;
/// A route may have 128 in all.
const MOST_MATCHES: usize = 8;

/// What is done with the requests for a path that have these headers.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Action {
    pub headers: Vec<Value>,
    pub filters: Vec<Value>,
    pub backends: Vec<Value>,
}

struct Rule {
    matches: Vec<Value>,
    filters: Vec<Value>,
    backends: Vec<Value>,
    is_last_resort: bool,
}

/// One Ingress's rules for one host.
#[derive(Default)]
pub(crate) struct Rules {
    rules: Vec<Rule>,
    pub origins: Origins,
}

impl Rules {
    /// Of several actions that fit a request, the first wins.
    pub fn add(&mut self, host: &str, path: &PathMatch, actions: &[Action], is_last_resort: bool) {
        for action in actions {
            let mut headers = action.headers.clone();
            headers.extend(one_label(host));
            let matched = tidy(json!({"path": path.to_json(), "headers": headers}));
            let is_alike = |rule: &&mut Rule| {
                let has_room = rule.matches.len() < MOST_MATCHES && !rule.is_last_resort;
                has_room && rule.filters == action.filters && rule.backends == action.backends
            };
            // Where headers decide, the order of the rules does too.
            let may_share = actions.len() == 1 && !is_last_resort;
            match self
                .rules
                .iter_mut()
                .rev()
                .take(MOST_RULES)
                .find(is_alike)
                .filter(|_| may_share)
            {
                Some(rule) => rule.matches.push(matched),
                None => self.rules.push(Rule {
                    matches: vec![matched],
                    filters: action.filters.clone(),
                    backends: action.backends.clone(),
                    is_last_resort: is_last_resort && action.headers.is_empty(),
                }),
            }
        }
    }

    pub fn write(self, owner: Owner<'_>, host: &str, parents: &[Value], lowered: &mut Lowered) {
        for (index, chunk) in self.rules.chunks(MOST_RULES).enumerate() {
            let rules: Vec<_> = chunk.iter().map(Rule::to_json).collect();
            let hostnames = (!host.is_empty()).then_some([host]);
            let mut draft = Draft::of(tidy(
                json!({"parentRefs": parents, "hostnames": hostnames, "rules": rules}),
            ));
            draft.origins = self.origins.clone();
            // Between equal matches the lesser name wins, so the names keep the rules' order.
            let suffix = if index == 0 {
                host.into()
            } else {
                format!("{host}{DIGEST_MARK}{index:04}")
            };
            lowered.add(Kind::HttpRoute, owner, &suffix, draft);
        }
    }
}

impl Rule {
    fn to_json(&self) -> Value {
        tidy(json!({
            "name": self.is_last_resort.then_some(LAST_RESORT),
            "matches": self.matches,
            "filters": self.filters,
            "backendRefs": self.backends,
        }))
    }
}

/// An Ingress's wildcard stands for exactly one label, and a route's for any number.
fn one_label(host: &str) -> Option<Value> {
    let domain = host.strip_prefix('*')?.replace('.', r"\.");
    Some(json!({"type": "RegularExpression", "name": "Host", "value": format!(r"(?i)[^.]+{domain}\.?(:[0-9]*)?")}))
}

/// A route needs a number. For a Service that is not there, it is the usual one for the port's name.
///
/// If the Service lacks the name, it is one that the Service lacks too, so that the reference does not resolve.
pub(crate) fn port_number(objects: &dyn Objects<'_>, service: &NamespacedName, port: &ServicePort) -> u16 {
    if port.number != 0 {
        return port.number;
    }
    let usual = if &*port.name == "https" { 443 } else { 80 };
    let Some(service) = objects.service(service) else {
        return usual;
    };
    let fits = |own: &&portico_api::core::ServicePort| {
        own.name == port.name || (port.name.is_empty() && own.protocol == PortProtocol::Tcp)
    };
    match service.ports.iter().find(fits) {
        Some(own) => own.port,
        None => {
            let is_listed = |number| service.ports.iter().any(|own| own.port == number);
            (usual..u16::MAX).find(|number| !is_listed(*number)).unwrap_or(usual)
        }
    }
}
