//! The policy that every path of the nginx classes has: ingress-nginx's defaults, as its ConfigMap leaves them.

use portico_api::ingress::{Level, Note};
use serde_json::{Value, json};

use crate::{
    Config, Objects,
    draft::{Draft, Manifest, tidy},
    edits::{self, Edits, Header},
    paths,
    snippet::answers::test,
    values,
    variables::{Known, Template},
};

pub(crate) const READ_TIMEOUT_SECONDS: u32 = 60;
const DEFAULTS: &str = "ingress-nginx's defaults";

struct Defaults<'a> {
    config: &'a Config,
    notes: &'a mut Vec<Note>,
    policy: Draft,
}

pub(crate) fn policy(objects: &dyn Objects<'_>, config: &Config, notes: &mut Vec<Note>) -> Manifest {
    let mut defaults = Defaults {
        config,
        notes,
        policy: Draft::default(),
    };
    defaults.behaviour();
    defaults.hsts();
    defaults.compression();
    if let Err(note) = defaults.blocklists().and_then(|()| defaults.headers(objects)) {
        defaults.notes.push(note);
    }
    Manifest::new(defaults.policy, None)
}

fn closing(key: &str, cause: String) -> Note {
    Level::Closed.note(Config::origin(key), cause)
}

impl Defaults<'_> {
    fn origin(&self, key: &str) -> String {
        match self.config.get(key) {
            Some(_) => Config::origin(key),
            None => DEFAULTS.into(),
        }
    }

    fn behaviour(&mut self) {
        let config = self.config;
        let appends = config.is_true("use-forwarded-headers") && config.is_true("compute-full-forwarded-for");
        let nginx = tidy(json!({
            "limitStatus": config.parse("limit-req-status-code", values::error_status, self.notes),
            "keepUnderscores": config.is_true("enable-underscores-in-headers").then_some(true),
            "appendForwardedFor": appends.then_some(true),
        }));
        self.policy.set("ingressNginx", nginx, DEFAULTS);

        let size = config
            .parse("proxy-body-size", values::size, self.notes)
            .unwrap_or("1Mi".into());
        self.policy
            .set("bodyLimit", json!({"maxBytes": size}), self.origin("proxy-body-size"));

        let idle = config.parse("proxy-read-timeout", values::timeout, self.notes);
        let connect = config.parse("proxy-connect-timeout", values::timeout, self.notes);
        self.policy
            .set("timeouts", timeouts(connect, idle), self.origin("proxy-read-timeout"));
    }

    fn hsts(&mut self) {
        let config = self.config;
        if config.is_false("hsts") {
            return;
        }
        let hsts = tidy(json!({
            "maxAgeSeconds": config.parse("hsts-max-age", values::number, self.notes),
            "includeSubdomains": (!config.is_false("hsts-include-subdomains")).then_some(true),
            "preload": config.is_true("hsts-preload").then_some(true),
        }));
        self.policy.set("hsts", hsts, self.origin("hsts-max-age"));
    }

    fn compression(&mut self) {
        let mut algorithms = Vec::new();
        for (key, algorithm) in [("enable-brotli", "brotli"), ("use-gzip", "gzip")] {
            if self.config.is_true(key) {
                algorithms.push(algorithm);
                let least = self.config.parse("gzip-min-length", values::number, self.notes);
                let compression = tidy(json!({"algorithms": algorithms, "minBytes": least}));
                self.policy.set("compression", compression, Config::origin(key));
            }
        }
    }

    fn blocklists(&mut self) -> Result<(), Note> {
        if let Some(text) = self.config.get("block-cidrs") {
            let networks = values::networks(text).map_err(|cause| closing("block-cidrs", cause))?;
            self.policy
                .set("ipAccess", json!({"deny": networks}), Config::origin("block-cidrs"));
        }
        for (key, header) in [
            ("block-user-agents", "${header:user-agent}"),
            ("block-referers", "${header:referer}"),
        ] {
            let mut alternatives = Vec::new();
            for entry in values::list(self.config.get(key).unwrap_or_default()) {
                alternatives.push(format!("(?:{})", map_pattern(entry.trim_matches(['"', '\'']))));
            }
            if !alternatives.is_empty() {
                let pattern = alternatives.join("|");
                paths::count_groups(&pattern).map_err(|cause| closing(key, cause))?;
                let answer = json!({"when": [test(header, &pattern, false)], "status": 403});
                self.policy.extend("answers", vec![answer], Config::origin(key));
            }
        }
        Ok(())
    }

    fn headers(&mut self, objects: &dyn Objects<'_>) -> Result<(), Note> {
        let config = self.config;
        let mut request = Edits::default();
        let mut response = Edits::default();
        if !config.is_true("allow-backend-server-header") {
            response.remove("Server", DEFAULTS);
        }
        for name in values::list(config.get("hide-headers").unwrap_or_default()) {
            let name = values::header_name(name).map_err(|cause| closing("hide-headers", cause))?;
            response.remove(&name, &Config::origin("hide-headers"));
        }
        if config.is_true("proxy-add-original-uri-header") {
            let key = "proxy-add-original-uri-header";
            let header = Header::of_request("X-Original-URI", Template("${uri}".into()));
            request.set(header.map_err(|cause| closing(key, cause))?, &Config::origin(key));
        }
        self.listed_headers(objects, "proxy-set-headers", Header::of_request, &mut request)?;
        let of_response = |name: &str, value| Header::of_response(name, value, false);
        self.listed_headers(objects, "add-headers", of_response, &mut response)?;
        edits::write(&request, &response, &mut self.policy).map_err(|cause| closing("add-headers", cause))
    }

    /// A header whose value cannot be worked out is removed, so that a client's own is never taken for it.
    fn listed_headers(
        &mut self,
        objects: &dyn Objects<'_>,
        key: &str,
        header: fn(&str, Template) -> Result<Header, String>,
        edits: &mut Edits,
    ) -> Result<(), Note> {
        let Some(map) = self.config.referenced(key) else {
            return Ok(());
        };
        let origin = Config::origin(key);
        let entries = objects
            .config_map(&map)
            .map_err(|absence| closing(key, absence.describe(&map)))?;
        for (name, value) in entries.iter() {
            let template = Known::default().translate(String::from_utf8_lossy(value).trim());
            match template.and_then(|template| header(name, template)) {
                Ok(header) => edits.set(header, &origin),
                Err(cause) => {
                    edits.remove(name, &origin);
                    self.notes
                        .push(Level::Differs.note(&origin, format!("{name} is not sent: {cause}")));
                }
            }
        }
        Ok(())
    }
}

pub(crate) fn timeouts(connect: Option<u32>, idle: Option<u32>) -> Value {
    tidy(json!({
        "connect": connect.map(values::duration),
        "idle": values::duration(idle.unwrap_or(READ_TIMEOUT_SECONDS)),
    }))
}

/// An entry of nginx's `map`: a regular expression after `~` or `~*`, or else a whole text in any case.
fn map_pattern(entry: &str) -> String {
    match (entry.strip_prefix("~*"), entry.strip_prefix('~')) {
        (Some(pattern), _) => paths::searching_pattern(pattern, true),
        (None, Some(pattern)) => paths::searching_pattern(pattern, false),
        (None, None) => format!("(?i){}", regex::escape(entry)),
    }
}
