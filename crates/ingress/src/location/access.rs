//! Who may use a path: address lists and passwords, and how they combine with an authentication server.

use portico_api::ingress::Level;
use serde_json::{Value, json};

use super::Builder;
use crate::{Config, draft::tidy, snippet::AddressRule, values};

/// A policy's `ipAccess`.
#[derive(Default)]
struct Addresses {
    allow: Vec<String>,
    deny: Vec<String>,
}

impl Addresses {
    /// In nginx the first rule that fits decides, and here `deny` always does. They agree if all denials come first.
    fn of(rules: &[AddressRule]) -> Result<Self, String> {
        let mut addresses = Self::default();
        for rule in rules {
            match (&rule.network, rule.allows) {
                (Some(network), true) => addresses.allow.push(network.clone()),
                (Some(_), false) if !addresses.allow.is_empty() => {
                    return Err("a deny for some addresses follows an allow, which ipAccess cannot say".into());
                }
                (Some(network), false) => addresses.deny.push(network.clone()),
                (None, true) => break,
                (None, false) => {
                    if addresses.allow.is_empty() {
                        addresses.deny = vec!["0.0.0.0/0".into(), "::/0".into()];
                    }
                    return Ok(addresses);
                }
            }
        }
        // Nothing has refused the rest.
        addresses.allow.clear();
        Ok(addresses)
    }

    fn to_json(&self) -> Value {
        tidy(json!({"allow": self.allow, "deny": self.deny}))
    }
}

impl<'b> Builder<'b, '_> {
    pub(super) fn access(&mut self) {
        let addresses = self.addresses();
        let mut methods = 0;
        if !self.config.exempts("no-auth-locations", self.location.path) {
            methods += usize::from(self.basic_auth());
            methods += usize::from(self.external_auth());
        }
        let is_any = match self.get("satisfy") {
            Some("any") => methods > 0,
            Some("all") | None => false,
            Some(_) => {
                self.notes
                    .push(Level::Warning.note("satisfy", "it is not any or all, so all applies"));
                false
            }
        };
        if is_any {
            let bypass = (!addresses.allow.is_empty()).then(|| addresses.to_json());
            self.policy.set(
                "authentication",
                tidy(json!({"mode": "Any", "bypass": bypass})),
                "satisfy",
            );
        } else if !(addresses.allow.is_empty() && addresses.deny.is_empty()) {
            self.policy.spec.insert("ipAccess".into(), addresses.to_json());
        }
    }

    /// With where it is from. An annotation that is empty counts, since leaving it out would open the path.
    pub(super) fn address_list(&self, name: &'static str) -> Option<(&'b str, String)> {
        let annotations = self.location.member.annotations();
        let spelling = annotations.spelling(name);
        if let Some(text) = annotations.written(spelling) {
            return Some((text, spelling.into()));
        }
        let older = name.replace("allowlist", "whitelist");
        [name, &older]
            .into_iter()
            .find_map(|key| Some((self.config.get(key)?, Config::origin(key))))
    }

    fn addresses(&mut self) -> Addresses {
        let mut rules = Vec::new();
        for (name, allows) in [("denylist-source-range", false), ("allowlist-source-range", true)] {
            let Some((text, origin)) = self.address_list(name) else {
                continue;
            };
            for network in self.or_close(&origin, values::networks(text)).unwrap_or_default() {
                rules.push(AddressRule {
                    allows,
                    network: Some(network),
                });
            }
            if allows {
                rules.push(AddressRule {
                    allows: false,
                    network: None,
                });
            }
            self.policy.origins.insert(("ipAccess", origin));
        }
        rules.append(&mut self.snippets.address_rules);
        self.or_close("snippet", Addresses::of(&rules)).unwrap_or_default()
    }

    /// Returns whether the path has it.
    fn basic_auth(&mut self) -> bool {
        let Some(kind) = self.get("auth-type") else {
            if self.get("auth-secret").is_some() {
                let note = Level::Warning.note("auth-secret", "it has no effect without auth-type");
                self.notes.push(note);
            }
            return false;
        };
        if kind != "basic" {
            self.close(
                "auth-type",
                "it must be basic, in lower case. Portico has no digest authentication".into(),
            );
        }
        let secret = match self.get("auth-secret") {
            Some(text) => values::local_name(text, self.location.member.name),
            None => Err("auth-type needs it".into()),
        };
        let secret = self.or_close("auth-secret", secret);
        let (key, format) = match self.get("auth-secret-type") {
            None | Some("auth-file") => (Some("auth"), None),
            Some("auth-map") => (None, Some("Entries")),
            Some(_) => {
                self.close("auth-secret-type", "it is not auth-file or auth-map".into());
                (None, None)
            }
        };
        let is_allowed = |c: &char| !c.is_control() && !matches!(c, '"' | '\\');
        let realm: String = self
            .get("auth-realm")
            .unwrap_or_default()
            .chars()
            .filter(is_allowed)
            .take(256)
            .collect();
        let auth = json!({"secretRef": tidy(json!({"name": secret, "key": key})), "format": format, "realm": realm});
        self.policy.set("basicAuth", tidy(auth), "auth-secret");
        self.request.remove("Authorization", "auth-type");
        true
    }
}
