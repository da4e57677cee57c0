//! The paths of one host: which Ingress has each, and how each is matched.

use std::collections::BTreeMap;

use portico_api::ingress::{Level, Path, PathType};

use crate::{
    Binding, Lowered, Objects,
    claims::Member,
    location::Location,
    paths::{self, PathMatch},
};

pub(super) struct Declared<'a> {
    pub locations: Vec<(Location<'a>, PathMatch)>,
    /// Whether some path makes regular expressions of all those of the nginx classes.
    pub is_regex: bool,
}

/// For a name that an Ingress has only under `tls`, they are those of its rules with no host.
fn paths_of<'a>(member: Member<'a>, host: &str) -> impl Iterator<Item = &'a Path> {
    let rules = &member.ingress.spec.rules;
    let host = if rules.iter().any(|rule| *rule.host == *host) {
        host
    } else {
        ""
    };
    let own = rules.iter().filter(move |rule| *rule.host == *host);
    own.flat_map(|rule| &rule.http.paths)
}

fn location<'a>(member: Member<'a>, path: &'a Path) -> Location<'a> {
    let declared = if path.path.is_empty() { "/" } else { &path.path };
    let is_exact = path.path_type == PathType::Exact;
    // The specification disregards a prefix's final slash.
    let is_trimmed = !member.is_nginx() && !is_exact && declared.len() > 1;
    Location {
        member,
        path: declared.strip_suffix('/').filter(|_| is_trimmed).unwrap_or(declared),
        is_exact,
        service: path.backend.service.as_ref(),
        is_last_resort: false,
        closure: None,
    }
}

impl<'a> Declared<'a> {
    pub fn of(objects: &dyn Objects<'a>, members: &[Member<'a>], host: &str, lowered: &mut Lowered) -> Self {
        let claimed = first_claims(members, host, lowered);
        let mut declared = Self {
            is_regex: claimed.iter().any(Location::needs_regex),
            locations: Vec::new(),
        };
        let with_slash: Vec<_> = claimed
            .iter()
            .filter(|own| !own.is_exact)
            .filter_map(|own| own.path.strip_suffix('/'))
            .collect();
        for mut location in claimed.iter().cloned() {
            location.note_missing_port(objects, lowered);
            let matched = if declared.is_regex && location.member.is_nginx() {
                regex_match(&mut location, lowered)
            } else {
                // `/dir/` gets all that is below it, which leaves `/dir` only itself.
                literal_match(
                    &location,
                    location.is_exact || with_slash.contains(&location.path),
                    lowered,
                )
            };
            // In regex mode an exact path and a prefix are alike, and the first wins. A closed one stands for a longer path.
            let is_new =
                |matched: &PathMatch| !declared.is_regex || declared.locations.iter().all(|(_, own)| own != matched);
            if let Some(matched) = matched.filter(|matched| location.closure.is_some() || is_new(matched)) {
                declared.locations.push((location, matched));
            }
        }
        let mut patterns = Vec::new();
        for (location, matched) in &mut declared.locations {
            if let PathMatch::Regex(pattern) = matched {
                patterns.push((location.path, pattern));
            }
        }
        paths::order_patterns(&mut patterns);
        if !declared.has_root()
            && let Some(location) = last_resort(members, host)
        {
            declared.locations.push((location, PathMatch::Prefix("/".into())));
        }
        declared
    }

    pub fn has_root(&self) -> bool {
        let takes_all = |matched: &PathMatch| match matched {
            PathMatch::Prefix(prefix) => prefix == "/",
            PathMatch::Regex(pattern) => ["(?i)/(.*).*", "(?i)/.*.*", "(?i)/?(.*).*"].contains(&pattern.as_str()),
            PathMatch::Exact(_) => false,
        };
        self.locations.iter().any(|(_, matched)| takes_all(matched))
    }

    /// Where `/dir/` is declared and `/dir` is not, nginx redirects the one to the other.
    pub fn missing_slashes(&self) -> Vec<(&Location<'a>, String)> {
        let mut missing = BTreeMap::new();
        for (location, _) in self.locations.iter().filter(|_| !self.is_regex) {
            if let Some(bare) = location.path.strip_suffix('/')
                && location.member.is_nginx()
                && !bare.is_empty()
                && self.locations.iter().all(|(other, _)| other.path != bare)
            {
                missing.entry(paths::encode(bare)).or_insert(location);
            }
        }
        missing.into_iter().map(|(bare, location)| (location, bare)).collect()
    }

    /// Ties canaries and balancers to the Services that they are for.
    pub fn bind(&self, objects: &dyn Objects<'a>, canaries: &[Member<'a>], host: &str, lowered: &mut Lowered) {
        let mut bind = |primary: &Location<'a>, owner: Member<'a>, canary| {
            if let Some(service) = primary.service {
                let binding = Binding {
                    created: owner.ingress.meta.creation_timestamp.clone(),
                    owner: owner.name.clone(),
                    port: primary.port(objects, service),
                    canary,
                };
                lowered.bindings.insert((primary.service_name(service), binding));
            }
        };
        for (location, _) in &self.locations {
            if location
                .member
                .get("load-balance")
                .or(location.member.get("upstream-hash-by"))
                .is_some()
            {
                bind(location, location.member, None);
            }
        }
        for canary in canaries {
            let mut own: Vec<_> = paths_of(*canary, host).map(|path| location(*canary, path)).collect();
            own.extend(last_resort(&[*canary], host).filter(|_| canary.ingress.spec.rules.is_empty()));
            for location in own {
                let is_primary = |other: &&Location| {
                    other.member.is_nginx()
                        && other.service.is_some()
                        && (other.path, other.is_exact) == (location.path, location.is_exact)
                };
                match (
                    self.locations.iter().map(|(other, _)| other).find(is_primary),
                    location.service,
                ) {
                    (Some(primary), Some(service)) => {
                        bind(
                            primary,
                            *canary,
                            Some((service.name.clone(), location.port(objects, service))),
                        );
                    }
                    _ => {
                        let message = format!(
                            "no other Ingress has {host}{} with the same pathType, so it gets no traffic",
                            location.path
                        );
                        lowered
                            .notes
                            .insert((canary.name.clone(), Level::Warning.note("canary", message)));
                    }
                }
            }
        }
    }
}

/// The first to claim a path with a type keeps it.
fn first_claims<'a>(members: &[Member<'a>], host: &str, lowered: &mut Lowered) -> Vec<Location<'a>> {
    let mut owners = BTreeMap::new();
    let mut claimed = Vec::new();
    for member in members {
        for path in paths_of(*member, host) {
            let mut location = location(*member, path);
            if location.service.is_none() && member.ingress.refusal.is_none() {
                let message = "its backend is not a Service";
                if member.is_nginx() {
                    location.note(lowered, Level::Warning, &format!("{message}, so it is left out"));
                    continue;
                }
                location.closure = Some(message.into());
            }
            match owners.get(&(location.path, location.is_exact)) {
                Some(first) if *first == member.name => {}
                Some(first) => {
                    let message = format!("Ingress {first} has this path of {host:?} too, and comes first");
                    location.note(lowered, Level::Warning, &message);
                }
                None => {
                    owners.insert((location.path, location.is_exact), member.name);
                    claimed.push(location);
                }
            }
        }
    }
    claimed
}

fn literal_match(location: &Location<'_>, is_exact: bool, lowered: &mut Lowered) -> Option<PathMatch> {
    let mut path = paths::encode(location.path);
    // Only nginx takes an escape in a declared path for its three characters.
    if !location.member.is_nginx() && portico_ir::path::normalize(location.path).is_some() {
        path = path.replace("%25", "%");
    }
    let matched = paths::literal(&path, is_exact);
    matched
        .inspect_err(|cause| location.note(lowered, Level::Warning, &format!("{cause}, so it is left out")))
        .ok()
}

/// A pattern that cannot be used closes all that it could have taken. If that is the whole host, and nothing would
/// have guarded it, other Ingresses are spared.
fn regex_match(location: &mut Location<'_>, lowered: &mut Lowered) -> Option<PathMatch> {
    if location.path == "/" {
        return Some(PathMatch::Prefix("/".into()));
    }
    let cause = match paths::checked_pattern(location.path) {
        Ok(pattern) => return Some(PathMatch::Regex(pattern)),
        Err(cause) => cause,
    };
    let start = paths::certain_start(location.path);
    if start.len() <= 1 && location.member.annotations().guard().is_none() {
        location.note(lowered, Level::Closed, &cause);
        return None;
    }
    location.closure = Some(cause);
    let start = start.split(|c: char| !c.is_ascii()).next().unwrap_or_default();
    Some(PathMatch::Regex(paths::pattern_of(&start[..start.len().min(256)])))
}

/// The `/` of a host on which nobody has declared one.
fn last_resort<'a>(members: &[Member<'a>], host: &str) -> Option<Location<'a>> {
    let has_default = |member: &&Member| member.ingress.spec.default_backend.is_some();
    let member = if host.is_empty() {
        let mut candidates = members.iter().filter(has_default);
        let without_rules = candidates.clone().find(|member| member.ingress.spec.rules.is_empty());
        without_rules.or_else(|| candidates.find(|member| !member.is_nginx()))?
    } else {
        // In ingress-nginx a request never falls to another host's rules, so there the host always gets one.
        members.iter().find(|member| member.is_nginx() || has_default(member))?
    };
    Some(Location {
        member: *member,
        path: "/",
        is_exact: false,
        service: member
            .ingress
            .spec
            .default_backend
            .as_ref()
            .and_then(|backend| backend.service.as_ref()),
        is_last_resort: true,
        closure: None,
    })
}
