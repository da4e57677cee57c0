//! What a path gets from its host and from the ConfigMap, whichever Ingress has it: closures and snippets.

use std::cmp::Reverse;

use portico_api::ingress::{Level, Note};

use super::Builder;
use crate::{
    Config, Setup,
    claims::Member,
    snippet::{
        self, Context, Snippet,
        answers::{Answer, Block, BlockKind},
    },
};

/// A policy's limit.
const MOST_ANSWERS: usize = 60;

pub(crate) struct Site<'s, 'a> {
    pub setup: &'s Setup,
    pub host: &'s str,
    pub is_regex: bool,
    pub has_tls: bool,
    pub verifies_clients: bool,
    pub app_root: Option<&'a str>,
    /// The oldest Ingress that has a `server-snippet`.
    snippet_owner: Option<Member<'a>>,
    /// Each closes every path of the nginx classes, with the Ingress that is the cause.
    pub closures: Vec<(Member<'a>, Note)>,
}

impl<'s, 'a> Site<'s, 'a> {
    pub fn new(setup: &'s Setup, host: &'s str, members: &[Member<'a>], is_regex: bool) -> Self {
        Self {
            setup,
            host,
            is_regex,
            has_tls: members
                .iter()
                .any(|member| member.is_nginx() && !member.ingress.spec.tls.is_empty()),
            verifies_clients: false,
            app_root: members.iter().find_map(|member| member.get("app-root")),
            snippet_owner: members
                .iter()
                .find(|member| member.get("server-snippet").is_some())
                .copied(),
            closures: Vec::new(),
        }
    }
}

impl<'a> Builder<'_, 'a> {
    pub(super) fn inherit_closures(&mut self) {
        let of_config = self.config.notes.iter().filter(|note| note.level == Level::Closed);
        self.notes.extend(of_config.cloned());
        for (cause, note) in &self.site.closures {
            self.close_with_host(*cause, note.clone());
        }
    }

    /// Another namespace is told where to ask, and not what the annotation holds.
    fn close_with_host(&mut self, cause: Member<'a>, note: Note) {
        if cause.name == self.location.member.name {
            return self.notes.push(note);
        }
        let message = format!(
            "Ingress {} has it for the whole host, and it cannot be honoured",
            cause.name
        );
        self.close(&note.subject, message);
        self.lowered.notes.insert((cause.name.clone(), note));
    }

    fn snippet(&mut self, text: &str, context: Context, origin: &str) -> Result<Snippet, String> {
        if self.config.is_false("allow-snippet-annotations") {
            return Err("the ConfigMap's allow-snippet-annotations is false".into());
        }
        let mut snippet = snippet::translate(text, context, &self.known, origin)?;
        for difference in std::mem::take(&mut snippet.differences) {
            self.differs(origin, difference);
        }
        Ok(snippet)
    }

    fn config_snippet(&mut self, key: &str, context: Context) -> Option<(Snippet, String)> {
        let origin = Config::origin(key);
        let snippet = snippet::translate(self.config.get(key)?, context, &self.known, &origin);
        Some((self.or_close(&origin, snippet)?, origin))
    }

    fn server_snippets(&mut self) -> Vec<(Snippet, String)> {
        let mut all = Vec::new();
        let outer = self.config_snippet("http-snippet", Context::Server);
        all.extend(self.config_snippet("server-snippet", Context::Server));
        if let Some(owner) = self.site.snippet_owner {
            let text = owner.get("server-snippet").unwrap_or_default();
            match self.snippet(text, Context::Server, "server-snippet") {
                Ok(snippet) => all.push((snippet, "server-snippet".into())),
                Err(cause) => self.close_with_host(owner, Level::Closed.note("server-snippet", cause)),
            }
        }
        // In nginx, a server's address rules take the place of those around it.
        if let Some((mut snippet, origin)) = outer {
            if all.iter().any(|(inner, _)| !inner.address_rules.is_empty()) {
                snippet.address_rules.clear();
            }
            all.insert(0, (snippet, origin));
        }
        all
    }

    fn location_snippets(&mut self) -> Vec<(Snippet, String)> {
        let mut all = Vec::new();
        if let Some(text) = self.get("configuration-snippet") {
            let snippet = self.snippet(text, Context::Location, "configuration-snippet");
            all.extend(
                self.or_close("configuration-snippet", snippet)
                    .map(|own| (own, "configuration-snippet".into())),
            );
        }
        all.extend(self.config_snippet("location-snippet", Context::Location));
        all
    }

    /// A location inherits the server's `add_header`, `allow` and `deny` only if it has none of its own.
    pub(super) fn read_snippets(&mut self) {
        let of_server = self.server_snippets();
        let of_location = self.location_snippets();
        let adds_headers =
            self.get("auth-url").is_some() || of_location.iter().any(|(own, _)| own.response.has_additions());
        let has_address_rules = of_location.iter().any(|(own, _)| !own.address_rules.is_empty())
            || self
                .address_list("allowlist-source-range")
                .or(self.address_list("denylist-source-range"))
                .is_some();

        let mut blocks = Vec::new();
        for (mut snippet, origin) in of_server {
            if adds_headers {
                snippet.response.drop_additions();
            }
            if has_address_rules {
                snippet.address_rules.clear();
            }
            blocks.extend(snippet.blocks.drain(..).map(|block| (block, origin.clone())));
            self.take(snippet, &origin);
        }
        self.app_root();
        blocks.sort_by_key(|(block, _)| (block.kind, Reverse(block.path.len())));
        for (block, origin) in blocks {
            if self.gives_way_to(&block) {
                self.answer(vec![block.answer], &origin);
            }
        }
        for (snippet, origin) in of_location {
            self.take(snippet, &origin);
        }
        let answers = self.policy.spec.get("answers").and_then(|all| all.as_array());
        if answers.is_some_and(|all| all.len() > MOST_ANSWERS) {
            self.close("", format!("its snippets have more than {MOST_ANSWERS} answers"));
        }
    }

    fn take(&mut self, snippet: Snippet, origin: &str) {
        self.answer(snippet.answers, origin);
        self.request.merge(snippet.request);
        self.response.merge(snippet.response);
        if !snippet.address_rules.is_empty() {
            self.policy.origins.insert(("ipAccess", origin.into()));
        }
        self.snippets.address_rules.extend(snippet.address_rules);
        self.snippets
            .auth_response_headers
            .extend(snippet.auth_response_headers);
        if snippet.rewrite.is_some() && self.snippets.rewrite.is_none() {
            self.snippets.rewrite = snippet.rewrite;
        }
    }

    pub(super) fn answer(&mut self, answers: Vec<Answer>, origin: &str) {
        let is_relative = self.is_set("relative-redirects");
        let mut all = Vec::new();
        for answer in answers {
            all.push(if is_relative { answer } else { answer.with_origin() }.to_json());
        }
        self.policy.extend("answers", all, origin);
    }

    /// Whether nginx would choose the snippet's location over this path, for a request that both could take.
    fn gives_way_to(&self, block: &Block) -> bool {
        let path = self.location.path;
        match block.kind {
            BlockKind::Exact => true,
            BlockKind::FirmPrefix | BlockKind::Regex if self.site.is_regex => true,
            // In regex mode even `/` is a regular expression, and outranks it.
            BlockKind::Prefix if self.site.is_regex => false,
            _ if self.location.is_exact => false,
            BlockKind::Regex => true,
            BlockKind::FirmPrefix | BlockKind::Prefix => block.path.starts_with(path),
        }
    }
}
