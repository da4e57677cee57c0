//! Translates a snippet of nginx's configuration whole, or not at all: the line that is not understood may be the guard.
//!
//! Nothing in a snippet is ever run.

pub(crate) mod answers;
mod headers;
mod syntax;

use self::{
    answers::{Answer, Block},
    syntax::Directive,
};
use crate::{edits::Edits, paths, values, variables::Known};

/// Where ingress-nginx puts a snippet.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Context {
    Server,
    Location,
    /// The location that asks the authentication server.
    Auth,
}

#[derive(Clone, Default)]
pub(crate) struct Snippet {
    pub answers: Vec<Answer>,
    pub blocks: Vec<Block>,
    pub request: Edits,
    pub response: Edits,
    /// The first that fits decides.
    pub address_rules: Vec<AddressRule>,
    /// A pattern, and its replacement.
    pub rewrite: Option<(String, String)>,
    pub auth_response_headers: Vec<String>,
    pub differences: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct AddressRule {
    pub allows: bool,
    /// `None` for all.
    pub network: Option<String>,
}

struct Translator<'a> {
    context: Context,
    known: &'a Known<'a>,
    origin: &'a str,
    snippet: Snippet,
    /// Each with the header of the authentication server's reply that it holds.
    auth_variables: Vec<(String, String)>,
}

/// `origin` is the annotation or the key that holds it.
pub(crate) fn translate(text: &str, context: Context, known: &Known, origin: &str) -> Result<Snippet, String> {
    let mut translator = Translator {
        context,
        known,
        origin,
        snippet: Snippet::default(),
        auth_variables: Vec::new(),
    };
    let directives = syntax::parse(text).map_err(|cause| format!("it cannot be read: {cause}"))?;
    for directive in &directives {
        if let Err(cause) = translator.add(directive) {
            let name = portico_api::Quoted(&directive.name[..directive.name.floor_char_boundary(40)]);
            return Err(format!("the directive {name} cannot be translated: {cause}"));
        }
    }
    Ok(translator.snippet)
}

impl Translator<'_> {
    fn add(&mut self, directive: &Directive) -> Result<(), String> {
        const NO_EQUAL: &str = "Portico has nothing like it";
        let arguments: Vec<&str> = directive.arguments.iter().map(String::as_str).collect();
        let is_server = self.context == Context::Server;
        match (directive.name.as_str(), &arguments[..], directive.block.is_some()) {
            ("proxy_set_header", [name, value], false) if self.context == Context::Auth => {
                self.set_request_header(name, value)?;
            }
            _ if self.context == Context::Auth => return Err(NO_EQUAL.into()),
            ("if", _, true) => self.add_answers(vec![answers::of_if(directive, self.known)?])?,
            ("location", _, true) if is_server => {
                self.snippet.blocks.push(answers::of_location(directive, self.known)?)
            }
            (_, _, true) => return Err(NO_EQUAL.into()),
            ("return", ..) => self.add_answers(vec![answers::of_return(&directive.arguments, self.known, None)?])?,
            ("rewrite", [pattern, target], _) => self.rewrite(pattern, target, "")?,
            ("rewrite", [pattern, target, flag], _) => self.rewrite(pattern, target, flag)?,
            (verb @ ("allow" | "deny"), [network], _) => self.address_rule(verb == "allow", network)?,
            // Each location has some of its own, and so inherits none.
            ("proxy_set_header" | "grpc_set_header", [_, _], _) if is_server => {}
            ("proxy_set_header" | "grpc_set_header", [name, value], _) => self.proxy_set_header(name, value)?,
            ("auth_request_set", [variable, source], _) if !is_server => self.auth_request_set(variable, source)?,
            ("add_header", [name, value], _) => self.add_header(name, value, true)?,
            ("add_header", [name, value, "always"], _) => self.add_header(name, value, false)?,
            ("more_set_headers", lines @ [_, ..], _) => self.more_set_headers(lines)?,
            ("more_set_input_headers" | "more_clear_input_headers", lines @ [_, ..], _) => {
                self.more_set_input_headers(lines)?;
            }
            ("proxy_hide_header" | "more_clear_headers", names @ [_, ..], _) => self.hide_headers(names)?,
            ("expires", [time], _) => self.expires(time)?,
            // These ask for what Portico does anyway.
            ("server_tokens" | "log_not_found" | "proxy_buffering" | "proxy_request_buffering", ["off"], _)
            | ("proxy_http_version", ["1.1"], _)
            | ("proxy_cache_bypass", ["$http_upgrade"], _) => {}
            _ => return Err(NO_EQUAL.into()),
        }
        Ok(())
    }

    fn add_answers(&mut self, answers: Vec<Answer>) -> Result<(), String> {
        if self.snippet.rewrite.is_some() {
            return Err("it follows a rewrite with break".into());
        }
        self.snippet.answers.extend(answers);
        Ok(())
    }

    fn rewrite(&mut self, pattern: &str, target: &str, flag: &str) -> Result<(), String> {
        let pattern = paths::searching_pattern(&paths::with_escapes(pattern), false);
        let status = match flag {
            "permanent" => 301,
            "redirect" => 302,
            "" | "break" | "last" if answers::is_url(target) => 302,
            "break" if self.context == Context::Location && self.snippet.rewrite.is_none() => {
                let replacement = paths::replacement(&pattern, target, self.known)?;
                self.snippet.rewrite = Some((pattern, replacement));
                return Ok(());
            }
            _ => return Err("only redirects, and one rewrite with break for a path, are available".into()),
        };
        self.add_answers(answers::of_redirect(&pattern, target, status, self.known)?)
    }

    fn address_rule(&mut self, allows: bool, network: &str) -> Result<(), String> {
        let network = match network {
            "all" => None,
            _ if network.contains(',') => return Err("it takes one address or CIDR".into()),
            _ => values::networks(network)?.pop(),
        };
        self.snippet.address_rules.push(AddressRule { allows, network });
        Ok(())
    }
}
