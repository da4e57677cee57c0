//! Requests of every kind that two configs can tell apart.
//!
//! If some request's outcome changes, one match wins it before and one after. The least request that satisfies those
//! two has the same winners. So for each kind of host and path, it is enough to try each pair of matches.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::Ipv4Addr,
};

use portico_ir::{self as ir, Family, PathMatch, Protocol, ValueMatch, hostname};
use portico_server::inspect::Probe;
use regex::{bytes::Regex, escape};
use serde::Serialize;

use super::witnesses::{IN_PATHS, IN_VALUES, witnesses};
use crate::{explain, world::Config};

const MAX_EXAMPLES: usize = 300_000;
const METHODS: [&str; 8] = ["GET", "POST", "PUT", "DELETE", "PATCH", "HEAD", "TRACE", "PROPFIND"];

#[derive(Serialize)]
pub struct Example {
    pub method: String,
    pub url: String,
    pub headers: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Field {
    Method,
    Header(String),
    Parameter(String),
}

/// Patterns for some fields.
type Tests = BTreeSet<(Field, String)>;
type Values = BTreeMap<Field, String>;

pub(super) struct Examples<'a> {
    /// By scheme and port, and then by the hostname's index key.
    ports: BTreeMap<(&'static str, u16), BTreeMap<String, Vec<&'a ir::Match>>>,
    compiled: HashMap<String, Option<Regex>>,
    /// By their patterns, and how they begin.
    witnesses: HashMap<(BTreeSet<String>, &'static str), Vec<String>>,
    is_complete: bool,
}

fn scheme(protocol: Protocol) -> &'static str {
    match (protocol, protocol.family()) {
        (Protocol::Udp, _) => "udp",
        (_, Family::Opaque) => "tcp",
        (_, Family::Http) => "http",
        (_, Family::Tls) => "https",
    }
}

fn pattern(value: &ValueMatch) -> String {
    match value {
        ValueMatch::Exact(text) => escape(text),
        ValueMatch::Regex(pattern) => pattern.to_string(),
    }
}

fn call_pattern(spec: &ir::Match) -> Option<String> {
    let grpc = spec
        .grpc
        .as_ref()
        .filter(|grpc| grpc.service.is_some() || grpc.method.is_some())?;
    let part_pattern = |part: &Option<ValueMatch>| part.as_ref().map_or("[^/]+".into(), pattern);
    let service = part_pattern(&grpc.service);
    let method = part_pattern(&grpc.method);
    Some(format!(
        "/(?:{})/(?:{})",
        service.trim_matches(['^', '$']),
        method.trim_matches(['^', '$'])
    ))
}

fn path_pattern(spec: &ir::Match) -> String {
    match &spec.path {
        PathMatch::Exact(path) => escape(path),
        PathMatch::Prefix(path) => format!("{}(?:/.*)?", escape(path)),
        PathMatch::Regex(pattern) => pattern.to_string(),
    }
}

fn tests(spec: &ir::Match) -> Tests {
    let mut tests = Tests::new();
    if let Some(method) = &spec.method {
        tests.insert((Field::Method, escape(method)));
    }
    for (name, value) in &spec.headers {
        tests.insert((Field::Header(name.to_string()), pattern(value)));
    }
    for (name, value) in &spec.query {
        tests.insert((Field::Parameter(name.to_string()), pattern(value)));
    }
    if spec.grpc.is_some() {
        tests.insert((Field::Header("content-type".into()), "application/grpc.*".into()));
    }
    tests
}

/// A hostname that falls under this index key, and under no narrower one.
fn host_for(key: &str, hosts: &BTreeMap<String, Vec<&ir::Match>>) -> String {
    if !key.is_empty() && !key.starts_with('.') {
        return key.to_owned();
    }
    let suffix = if key.is_empty() { ".invalid" } else { key };
    let mut host = format!("any{suffix}");
    while hosts.contains_key(&host) {
        host.insert(0, 'x');
    }
    host
}

impl<'a> Examples<'a> {
    pub fn new(configs: [&'a Config; 2]) -> Self {
        let mut ports = BTreeMap::<_, BTreeMap<String, Vec<_>>>::new();
        for config in configs {
            let claimed: Vec<_> = config
                .resources
                .keys()
                .filter(|key| key.kind == ir::Kind::Host)
                .map(|key| &key.name)
                .collect();
            for (_, listener) in config.listeners() {
                let hosts = ports.entry((scheme(listener.protocol), listener.port)).or_default();
                for name in claimed.iter().copied().chain([&listener.hostname]) {
                    hosts.entry(hostname::index_key(name).into()).or_default();
                }
            }
            for (key, route) in config.routes() {
                for attachment in &route.attachments {
                    let Some(listener) = config.listener(&key.sibling(ir::Kind::Listener, &attachment.listener)) else {
                        continue;
                    };
                    let hosts = ports.entry((scheme(listener.protocol), listener.port)).or_default();
                    for name in &attachment.hostnames {
                        let name = if hostname::covers(name, &listener.hostname) {
                            &listener.hostname
                        } else {
                            name
                        };
                        hosts
                            .entry(hostname::index_key(name).into())
                            .or_default()
                            .extend(route.rules.iter().flat_map(|rule| rule.matches.iter()));
                    }
                }
            }
        }
        Self {
            ports,
            compiled: HashMap::new(),
            witnesses: HashMap::new(),
            is_complete: true,
        }
    }

    /// Returns whether there was one of every kind.
    pub fn for_each(mut self, mut visit: impl FnMut(Example, &Probe)) -> bool {
        let mut count = 0;
        for ((scheme, port), hosts) in std::mem::take(&mut self.ports) {
            let port = if matches!((scheme, port), ("http", 80) | ("https", 443)) {
                String::new()
            } else {
                format!(":{port}")
            };
            for key in hosts.keys() {
                let host = host_for(key, &hosts);
                let matches: Vec<_> = hostname::candidates(&host)
                    .filter_map(|key| hosts.get(key))
                    .flatten()
                    .copied()
                    .collect();
                let with_tests: Vec<_> = matches
                    .iter()
                    .map(|spec| (*spec, tests(spec)))
                    .filter(|(_, tests)| !tests.is_empty())
                    .collect();
                for path in self.paths(&matches) {
                    let applying = with_tests
                        .iter()
                        .filter(|(spec, _)| self.takes_path(spec, &path))
                        .map(|(_, tests)| tests)
                        .collect();
                    for values in self.values(&applying) {
                        count += 1;
                        let example = example(format!("{scheme}://{host}{port}{path}"), values);
                        if let Some(probe) = probe(&example) {
                            visit(example, &probe);
                        }
                    }
                    if count > MAX_EXAMPLES {
                        return false;
                    }
                }
            }
        }
        self.is_complete
    }

    fn fits(&mut self, pattern: &str, text: &str) -> bool {
        let regex = self
            .compiled
            .entry(pattern.into())
            .or_insert_with(|| ir::pattern::compile(pattern).ok());
        regex.as_ref().is_some_and(|regex| regex.is_match(text.as_bytes()))
    }

    fn takes_path(&mut self, spec: &ir::Match, path: &str) -> bool {
        match &spec.path {
            PathMatch::Exact(exact) => **exact == *path,
            PathMatch::Prefix(prefix) => path
                .strip_prefix(&**prefix)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/')),
            PathMatch::Regex(pattern) => self.fits(pattern, path),
        }
    }

    fn witnesses(&mut self, patterns: &BTreeSet<String>, start: &'static str, alphabet: &str) -> Vec<String> {
        let key = (patterns.clone(), start);
        if let Some(known) = self.witnesses.get(&key) {
            return known.clone();
        }
        let found = match witnesses(patterns, start, alphabet) {
            Some(found) => found,
            None => {
                // There are too many combinations, so each pattern is tried alone.
                self.is_complete = false;
                let mut found = Vec::new();
                for one in patterns {
                    found.extend(witnesses(&[one.clone()].into(), start, alphabet).unwrap_or_default());
                }
                found
            }
        };
        self.witnesses.insert(key, found.clone());
        found
    }

    fn paths(&mut self, matches: &[&ir::Match]) -> BTreeSet<String> {
        let mut paths = BTreeSet::from(["/".to_owned()]);
        for spec in matches {
            if let PathMatch::Exact(path) | PathMatch::Prefix(path) = &spec.path
                && !path.is_empty()
            {
                paths.insert(path.to_string());
            }
        }
        for literal in paths.clone() {
            let mut below = (0..).map(|at| format!("{}/{}any", literal.trim_end_matches('/'), "x".repeat(at)));
            if let Some(unused) = below.find(|path| !paths.contains(path)) {
                paths.insert(unused);
            }
        }
        if matches
            .iter()
            .any(|spec| matches!(spec.path, PathMatch::Regex(_)) || call_pattern(spec).is_some())
        {
            let patterns = matches
                .iter()
                .flat_map(|spec| call_pattern(spec).into_iter().chain([path_pattern(spec)]))
                .collect();
            paths.extend(self.witnesses(&patterns, "/", IN_PATHS));
        }
        paths
    }

    fn values(&mut self, all: &BTreeSet<&Tests>) -> BTreeSet<Values> {
        let mut patterns = BTreeMap::<&Field, BTreeSet<String>>::new();
        for (field, pattern) in all.iter().copied().flatten() {
            patterns.entry(field).or_default().insert(pattern.clone());
        }
        let is_named = |method: &&str| {
            patterns
                .get(&Field::Method)
                .is_some_and(|named| named.contains(*method))
        };
        let unnamed_method = METHODS.into_iter().find(|method| !is_named(method)).unwrap_or_default();
        let plain = Values::from([(Field::Method, unnamed_method.into())]);
        let mut choices = BTreeMap::new();
        for (field, patterns) in &patterns {
            choices.insert(*field, self.witnesses(patterns, "", IN_VALUES));
        }
        let mut found = BTreeSet::from([plain.clone()]);
        for (at, one) in all.iter().enumerate() {
            for other in all.iter().skip(at) {
                found.extend(self.values_for_both(one, other, &plain, &choices));
                if found.len() > MAX_EXAMPLES {
                    return found;
                }
            }
        }
        found
    }

    /// Each way to fill in `plain` from `choices` that passes both sets of tests.
    fn values_for_both(
        &mut self,
        one: &Tests,
        other: &Tests,
        plain: &Values,
        choices: &BTreeMap<&Field, Vec<String>>,
    ) -> Vec<Values> {
        let fields: BTreeSet<_> = one.union(other).map(|(field, _)| field).collect();
        let mut partial = vec![plain.clone()];
        for field in fields {
            let mut texts = Vec::new();
            for text in &choices[field] {
                let mut wanted = one.union(other).filter(|(own, _)| own == field);
                if wanted.all(|(_, pattern)| self.fits(pattern, text)) {
                    texts.push(text);
                }
            }
            let mut extended = Vec::new();
            for values in &partial {
                for text in texts.iter().take(MAX_EXAMPLES - extended.len()) {
                    let mut values = values.clone();
                    values.insert(field.clone(), text.to_string());
                    extended.push(values);
                }
            }
            partial = extended;
        }
        partial
    }
}

fn example(mut url: String, values: Values) -> Example {
    let mut method = String::new();
    let mut headers = BTreeMap::new();
    let mut query = form_urlencoded::Serializer::new(String::new());
    for (field, value) in values {
        match field {
            Field::Method => method = value,
            Field::Header(name) => {
                headers.insert(name, value);
            }
            Field::Parameter(name) => {
                query.append_pair(&name, &value);
            }
        }
    }
    let query = query.finish();
    if !query.is_empty() {
        url.push('?');
        url.push_str(&query);
    }
    Example { method, url, headers }
}

/// `None` for one that no client could send.
fn probe(example: &Example) -> Option<Probe> {
    let mut headers = Vec::new();
    for (name, value) in &example.headers {
        headers.push((name.parse().ok()?, value.parse().ok()?));
    }
    explain::probe(
        &example.url,
        example.method.parse().ok()?,
        headers,
        Ipv4Addr::LOCALHOST.into(),
    )
    .ok()
}
