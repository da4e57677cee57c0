//! ingress-nginx's ConfigMap.

use std::collections::BTreeMap;

use portico_api::{
    Name, NamespacedName,
    ingress::{Level, Note},
};

use crate::{
    Absence, Objects, Options, defaults,
    draft::Manifest,
    values::{self, Parser},
};

/// The keys that lowering reads. A test holds `docs/reference/ingress-annotations.md` to this list.
pub const KEYS: [&str; 57] = [
    "add-headers",
    "allow-backend-server-header",
    "allow-snippet-annotations",
    "allowlist-source-range",
    "block-cidrs",
    "block-referers",
    "block-user-agents",
    "compute-full-forwarded-for",
    "custom-http-errors",
    "denylist-source-range",
    "enable-brotli",
    "enable-real-ip",
    "enable-underscores-in-headers",
    "force-ssl-redirect",
    "forwarded-for-header",
    "global-auth-always-set-cookie",
    "global-auth-method",
    "global-auth-request-redirect",
    "global-auth-response-headers",
    "global-auth-signin",
    "global-auth-signin-redirect-param",
    "global-auth-snippet",
    "global-auth-url",
    "gzip-min-length",
    "hide-headers",
    "hsts",
    "hsts-include-subdomains",
    "hsts-max-age",
    "hsts-preload",
    "http-redirect-code",
    "http-snippet",
    "limit-req-status-code",
    "load-balance",
    "location-snippet",
    "no-auth-locations",
    "no-tls-redirect-locations",
    "proxy-add-original-uri-header",
    "proxy-body-size",
    "proxy-connect-timeout",
    "proxy-cookie-domain",
    "proxy-cookie-path",
    "proxy-next-upstream",
    "proxy-next-upstream-tries",
    "proxy-read-timeout",
    "proxy-real-ip-cidr",
    "proxy-set-headers",
    "relative-redirects",
    "retry-non-idempotent",
    "server-snippet",
    "service-upstream",
    "ssl-protocols",
    "ssl-redirect",
    "use-forwarded-headers",
    "use-gzip",
    "use-port-in-redirects",
    "use-proxy-protocol",
    "whitelist-source-range",
];
/// Each may guard every path, and cannot be honoured.
pub const CLOSING_KEYS: [&str; 5] = [
    "enable-modsecurity",
    "enable-owasp-modsecurity-crs",
    "global-rate-limit-memcached-host",
    "main-snippet",
    "plugins",
];

#[derive(Default, PartialEq)]
pub struct Config {
    pub name: NamespacedName,
    entries: BTreeMap<String, String>,
    /// One that is `Closed` closes every path of the nginx classes.
    pub notes: Vec<Note>,
    pub(crate) default_backend: Option<NamespacedName>,
    pub(crate) allows_passthrough: bool,
    /// The policy that every path has.
    pub(crate) defaults: Option<Manifest>,
}

impl Config {
    pub fn read(objects: &dyn Objects<'_>, options: &Options) -> Self {
        let nginx = &options.nginx;
        if !nginx.is_in_use() {
            return Self::default();
        }
        let mut config = Self {
            name: nginx.config_map_name(),
            default_backend: nginx.default_backend.clone(),
            allows_passthrough: nginx.ssl_passthrough,
            ..Self::default()
        };
        match objects.config_map(&config.name) {
            Ok(entries) => {
                for (key, value) in entries.iter() {
                    config
                        .entries
                        .insert(key.into(), String::from_utf8_lossy(value).trim().into());
                }
            }
            Err(Absence::Missing) if nginx.config_map.is_none() => {}
            Err(absence) => {
                let message = format!(
                    "{}, and it may hold a guard for every path",
                    absence.describe(&config.name)
                );
                config.notes.push(Level::Closed.note("", message));
            }
        }
        config.entries.retain(|_, value| !value.is_empty());
        config.survey();
        let mut notes = Vec::new();
        config.defaults = Some(defaults::policy(objects, &config, &mut notes));
        config.notes.extend(notes);
        config
    }

    fn survey(&mut self) {
        let mut unread = Vec::new();
        for (key, value) in &self.entries {
            if CLOSING_KEYS.contains(&key.as_str()) {
                if values::boolean(value) != Ok(false) {
                    let message = "it may guard every path, and Portico has nothing like it";
                    self.notes.push(Level::Closed.note(Self::origin(key), message));
                }
            } else if !KEYS.contains(&key.as_str()) {
                unread.push(key.as_str());
            }
        }
        if !unread.is_empty() {
            let message = format!("these keys have no effect in Portico: {}", unread.join(", "));
            self.notes.push(Level::Warning.note("", message));
        }
    }

    /// How a key is named in notes, and by `explain`.
    pub(crate) fn origin(key: &str) -> String {
        format!("the ConfigMap's {key}")
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        debug_assert!(KEYS.contains(&key), "{key} is not listed");
        self.entries.get(key).map(String::as_str)
    }

    /// Only a key that is listed can be the default of its annotation.
    pub(crate) fn default_for(&self, annotation: &str) -> Option<&str> {
        self.entries
            .get(annotation)
            .filter(|_| KEYS.contains(&annotation))
            .map(String::as_str)
    }

    /// A value that cannot be read counts as left out, as in ingress-nginx.
    pub(crate) fn parse<T>(&self, key: &str, parser: Parser<T>, notes: &mut Vec<Note>) -> Option<T> {
        match parser(self.get(key)?) {
            Ok(value) => Some(value),
            Err(cause) => {
                notes.push(Level::Warning.note(Self::origin(key), format!("{cause}, so the default applies")));
                None
            }
        }
    }

    pub(crate) fn is_true(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| values::boolean(value) == Ok(true))
    }

    pub(crate) fn is_false(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| values::boolean(value) == Ok(false))
    }

    /// A key that guards every path.
    pub(crate) fn guard(&self) -> Option<&'static str> {
        const GUARDS: [&str; 7] = [
            "allowlist-source-range",
            "block-cidrs",
            "block-referers",
            "block-user-agents",
            "denylist-source-range",
            "global-auth-url",
            "whitelist-source-range",
        ];
        if self.notes.iter().any(|note| note.level == Level::Closed) {
            return Some("the ConfigMap");
        }
        // Of the directives that can be translated, only these two refuse a request.
        for key in ["http-snippet", "location-snippet", "server-snippet"] {
            if self
                .get(key)
                .is_some_and(|text| text.contains("deny") || text.contains("return"))
            {
                return Some(key);
            }
        }
        GUARDS.into_iter().find(|key| self.get(key).is_some())
    }

    /// Whether a declared path begins with one of the key's.
    pub(crate) fn exempts(&self, key: &str, path: &str) -> bool {
        let listed = self.get(key).unwrap_or("/.well-known/acme-challenge");
        values::list(listed).any(|start| path.starts_with(start))
    }

    /// A ConfigMap that a key names. Without a namespace, it is in that of this one.
    pub(crate) fn referenced(&self, key: &str) -> Option<NamespacedName> {
        let text = self.get(key)?;
        let (namespace, name) = text.split_once('/').unwrap_or((&self.name.namespace, text));
        Some(NamespacedName::new(Name::from(namespace), name))
    }
}

impl Absence {
    pub(crate) fn describe(self, name: &NamespacedName) -> String {
        match self {
            Self::Missing => format!("ConfigMap {name} does not exist"),
            Self::Unread(cause) => cause,
        }
    }
}
