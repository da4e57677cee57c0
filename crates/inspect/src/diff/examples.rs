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
    let [service, method] = [&grpc.service, &grpc.method].map(|part| part.as_ref().map_or("[^/]+".into(), pattern));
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
    let headers = spec
        .headers
        .iter()
        .map(|(name, value)| (Field::Header(name.to_string()), pattern(value)));
    let query = spec
        .query
        .iter()
        .map(|(name, value)| (Field::Parameter(name.to_string()), pattern(value)));
    let grpc = spec
        .grpc
        .iter()
        .map(|_| (Field::Header("content-type".into()), "application/grpc.*".into()));
    spec.method
        .iter()
        .map(|method| (Field::Method, escape(method)))
        .chain(headers)
        .chain(query)
        .chain(grpc)
        .collect()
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
                claimed
                    .iter()
                    .copied()
                    .chain([&listener.hostname])
                    .for_each(|name| _ = hosts.entry(hostname::index_key(name).into()).or_default());
            }
            for (key, route) in config.routes() {
                for attachment in &route.attachments {
                    let Some(listener) = config.listener(&key.sibling(ir::Kind::Listener, &attachment.listener)) else {
                        continue;
                    };
                    let hosts = ports.entry((scheme(listener.protocol), listener.port)).or_default();
                    for name in attachment.hostnames.iter().map(|name| {
                        if hostname::covers(name, &listener.hostname) {
                            &listener.hostname
                        } else {
                            name
                        }
                    }) {
                        hosts
                            .entry(hostname::index_key(name).into())
                            .or_default()
                            .extend(route.rules.iter().flat_map(|rule| &rule.matches));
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
                let is_exact = !key.is_empty() && !key.starts_with('.');
                let mut labels =
                    (0..).map(|at| format!("{}any{}", "x".repeat(at), if key.is_empty() { ".invalid" } else { key }));
                let host = if is_exact {
                    key.clone()
                } else {
                    labels.find(|host| !hosts.contains_key(host)).unwrap_or_default()
                };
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
                        probe(&example)
                            .into_iter()
                            .zip([example])
                            .for_each(|(probe, example)| visit(example, &probe));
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
        let find = || {
            witnesses(patterns, start, alphabet).unwrap_or_else(|| {
                self.is_complete = false;
                patterns
                    .iter()
                    .filter_map(|one| witnesses(&[one.clone()].into(), start, alphabet))
                    .flatten()
                    .collect()
            })
        };
        self.witnesses
            .entry((patterns.clone(), start))
            .or_insert_with(find)
            .clone()
    }

    fn paths(&mut self, matches: &[&ir::Match]) -> BTreeSet<String> {
        let literals = matches.iter().filter_map(|spec| {
            if let PathMatch::Exact(path) | PathMatch::Prefix(path) = &spec.path {
                Some(&**path)
            } else {
                None
            }
        });
        let mut paths: BTreeSet<_> = literals
            .filter(|path| !path.is_empty())
            .chain(["/"])
            .map(String::from)
            .collect();
        for literal in paths.clone() {
            let mut below = (0..).map(|at| format!("{}/{}any", literal.trim_end_matches('/'), "x".repeat(at)));
            paths.extend(below.find(|path| !paths.contains(path)));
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
        all.iter()
            .copied()
            .flatten()
            .for_each(|(field, pattern)| _ = patterns.entry(field).or_default().insert(pattern.clone()));
        let is_named = |method: &&str| {
            patterns
                .get(&Field::Method)
                .is_some_and(|named| named.contains(*method))
        };
        let plain = Values::from([(
            Field::Method,
            METHODS
                .into_iter()
                .find(|method| !is_named(method))
                .unwrap_or_default()
                .into(),
        )]);
        let choices: BTreeMap<_, _> = patterns
            .iter()
            .map(|(field, patterns)| (*field, self.witnesses(patterns, "", IN_VALUES)))
            .collect();
        let mut found = BTreeSet::from([plain.clone()]);
        for (one, other) in all
            .iter()
            .enumerate()
            .flat_map(|(at, one)| all.iter().skip(at).map(move |other| (one, other)))
        {
            let mut partial = vec![plain.clone()];
            for field in one.union(other).map(|(field, _)| field).collect::<BTreeSet<_>>() {
                let wanted = || one.union(other).filter(|(own, _)| own == field);
                let texts: Vec<_> = choices[field]
                    .iter()
                    .filter(|text| wanted().all(|(_, pattern)| self.fits(pattern, text)))
                    .collect();
                let with = |values: &Values, text: &String| {
                    values
                        .clone()
                        .into_iter()
                        .chain([(field.clone(), text.clone())])
                        .collect()
                };
                partial = partial
                    .iter()
                    .flat_map(|values| texts.iter().map(|text| with(values, text)))
                    .take(MAX_EXAMPLES)
                    .collect();
            }
            found.extend(partial);
            if found.len() > MAX_EXAMPLES {
                break;
            }
        }
        found
    }
}

fn example(mut url: String, values: Values) -> Example {
    let (mut method, mut headers, mut query) = (
        String::new(),
        BTreeMap::new(),
        form_urlencoded::Serializer::new(String::new()),
    );
    for (field, value) in values {
        match field {
            Field::Method => method = value,
            Field::Header(name) => drop(headers.insert(name, value)),
            Field::Parameter(name) => drop(query.append_pair(&name, &value)),
        }
    }
    url.extend(
        Some(query.finish())
            .filter(|query| !query.is_empty())
            .map(|query| format!("?{query}")),
    );
    Example { method, url, headers }
}

/// `None` for one that no client could send.
fn probe(Example { method, url, headers }: &Example) -> Option<Probe> {
    let headers: Option<Vec<_>> = headers
        .iter()
        .map(|(name, value)| name.parse().ok().zip(value.parse().ok()))
        .collect();
    explain::probe(url, method.parse().ok()?, headers?, Ipv4Addr::LOCALHOST.into()).ok()
}
