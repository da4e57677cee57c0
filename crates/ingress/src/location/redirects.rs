//! Redirects and rewrites.

use portico_api::{Kind, ingress::Level};
use portico_ir::template::Variable;
use serde_json::json;

use super::{Builder, Location, Site, defaults};
use crate::{
    Config, Lowered,
    draft::{Draft, Owner, tidy},
    edits::Header,
    paths,
    routes::Action,
    snippet::answers::{self, Answer},
    values,
    variables::Template,
};

/// For the redirects to HTTPS, and to a host's twin.
pub(crate) fn redirect_status(config: &Config) -> u16 {
    let given = config.get("http-redirect-code");
    given.and_then(|text| values::redirect_status(text).ok()).unwrap_or(308)
}

/// Redirects `/dir` to the `/dir/` of this location.
pub(crate) fn add_slash(site: &Site<'_, '_>, location: &Location<'_>, lowered: &mut Lowered) -> Action {
    let member = location.member;
    let path = paths::encode(location.path);
    let mut filters = defaults(site.setup, &member.name.namespace, lowered);
    if member.is_true("relative-redirects") || site.setup.config.is_true("relative-redirects") {
        let mut policy = Draft::default();
        let url = portico_ir::template::escape(&path) + "${search}";
        policy.set(
            "answers",
            json!([{"status": 301, "location": url}]),
            "relative-redirects",
        );
        filters.extend(lowered.add_policy(Kind::FilterPolicy, member.owner(), "slash", policy));
    } else {
        let redirect = json!({"statusCode": 301, "path": {"type": "ReplaceFullPath", "replaceFullPath": path}});
        filters.push(json!({"type": "RequestRedirect", "requestRedirect": redirect}));
    }
    Action {
        filters,
        ..Action::default()
    }
}

impl Builder<'_, '_> {
    pub(super) fn redirects(&mut self) {
        self.fixed_redirect();
        self.rewrite();
        self.https_redirect();
    }

    pub(super) fn app_root(&mut self) {
        let Some(root) = self.site.app_root else {
            return;
        };
        if !self.site.is_regex && self.location.path != "/" {
            return;
        }
        match answers::location(root, &self.known, None) {
            Ok(path) if path.starts_with('/') => {
                let answer = Answer {
                    tests: vec![answers::test("${path}", "/", false)],
                    status: 302,
                    location: Some(format!("${{scheme}}://${{authority}}{path}")),
                    ..Answer::default()
                };
                self.answer(vec![answer], "app-root");
            }
            Ok(_) => self
                .notes
                .push(Level::Warning.note("app-root", "it is not a path, so it has no effect")),
            Err(cause) => self.differs("app-root", format!("{cause}, so / is not redirected")),
        }
    }

    /// A path that is meant to redirect must not reach its backend instead.
    fn fixed_redirect(&mut self) {
        for (annotation, usual_status) in [("temporal-redirect", 302), ("permanent-redirect", 301)] {
            let Some(url) = self.get(annotation) else {
                continue;
            };
            let status = self.parse(&format!("{annotation}-code"), values::redirect_status);
            let pattern = paths::pattern_of(self.location.path);
            let groups = paths::count_groups(&pattern).ok().filter(|_| self.site.is_regex);
            let outcome = answers::location(url, &self.known, Some(groups.unwrap_or_default()));
            let Some(url) = self.or_close(annotation, outcome) else {
                return;
            };
            let mut answer = Answer {
                status: status.unwrap_or(usual_status),
                ..Answer::default()
            };
            if !Template(url.clone()).has_only(|variable| !matches!(variable, Variable::Capture(_))) {
                answer.tests.push(answers::test("${path}", &pattern, false));
            }
            answer.location = Some(url);
            return self.answer(vec![answer], annotation);
        }
    }

    fn rewrite(&mut self) {
        if let Some((pattern, replacement)) = self.snippets.rewrite.take() {
            if self.location.rewrite_target().is_some() {
                self.close(
                    "configuration-snippet",
                    "its rewrite cannot go with rewrite-target".into(),
                );
            }
            return self.regex_rewrite(&pattern, &replacement, "configuration-snippet");
        }
        let Some(target) = self
            .location
            .rewrite_target()
            .filter(|_| self.location.closure.is_none())
        else {
            return;
        };
        let pattern = paths::pattern_of(self.location.path);
        if answers::is_url(target) {
            let redirect = answers::of_redirect(&pattern, target, 302, &self.known);
            let redirect = self.or_close("rewrite-target", redirect).unwrap_or_default();
            return self.answer(redirect, "rewrite-target");
        }
        // It would only answer 404 under another name.
        if self.location.service.is_none() && self.config.default_backend.is_none() {
            return;
        }
        let Some(replacement) = self.or_close("rewrite-target", paths::replacement(&pattern, target, &self.known))
        else {
            return;
        };
        if replacement.contains(['$', '?', '{', '}']) {
            self.regex_rewrite(&pattern, &replacement, "rewrite-target");
        } else {
            let path = json!({"type": "ReplaceFullPath", "replaceFullPath": replacement});
            self.add_filter("URLRewrite", "urlRewrite", json!({"path": path}), "rewrite-target");
        }
        if let Some(prefix) = self.get("x-forwarded-prefix") {
            let header = self
                .known
                .translate(prefix)
                .and_then(|value| Header::of_request("X-Forwarded-Prefix", value));
            match header {
                Ok(header) => self.request.set(header, "x-forwarded-prefix"),
                Err(cause) => {
                    self.request.remove("X-Forwarded-Prefix", "x-forwarded-prefix");
                    self.differs("x-forwarded-prefix", format!("{cause}, so the header is not sent"));
                }
            }
        }
    }

    fn regex_rewrite(&mut self, pattern: &str, replacement: &str, origin: &str) {
        let mut policy = Draft::default();
        policy.set(
            "regexRewrite",
            json!({"pattern": pattern, "replacement": replacement}),
            origin,
        );
        self.add_policy("rewrite", policy);
    }

    fn https_redirect(&mut self) {
        let is_forced = self.is_set("force-ssl-redirect");
        let is_wanted = self.setting("ssl-redirect", values::boolean).unwrap_or(true);
        let is_exempt = self.config.exempts("no-tls-redirect-locations", self.location.path);
        if is_exempt || !(is_forced || (is_wanted && self.site.has_tls)) {
            if self.site.verifies_clients && !is_exempt {
                let message = "plain HTTP is not redirected, and is served with no client certificate";
                self.notes.push(Level::Warning.note("auth-tls-secret", message));
            }
            return;
        }
        let status = redirect_status(self.config);
        let has_port = self.is_set("use-port-in-redirects");
        let keeps_slash = self.is_set("preserve-trailing-slash");
        let redirect = tidy(json!({
            "statusCode": (status != 308).then_some(status),
            "port": has_port.then_some(self.site.setup.entrance.https_port),
            "dropTrailingSlash": (!keeps_slash).then_some(true),
        }));
        let name = match (has_port, keeps_slash) {
            (false, false) => "https-redirect",
            (false, true) => "https-redirect-with-slash",
            (true, false) => "https-redirect-with-port",
            (true, true) => "https-redirect-with-port-and-slash",
        };
        let origin = if is_forced {
            "force-ssl-redirect"
        } else {
            "ssl-redirect"
        };
        // It stands alone, so that a namespace's Ingresses share it even where they differ in all else.
        let policy = Draft::of(json!({"httpsRedirect": redirect}));
        let owner = Owner::shared(&self.location.member.name.namespace);
        self.filters
            .extend(self.lowered.add_policy(Kind::FilterPolicy, owner, name, policy));
        self.origins.insert(("httpsRedirect", origin.into()));
    }
}
