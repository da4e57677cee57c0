//! Merges the Ingresses of one host, and lowers them.

mod declared;

use std::collections::{BTreeMap, BTreeSet};

use portico_api::{
    Kind, Name, NamespacedName,
    ingress::{Level, Note},
};
use serde_json::json;

use self::declared::Declared;
use crate::{
    Lowered, Objects, Role, Setup,
    claims::{Member, aliases},
    draft::Owner,
    listener::{Listener, Parents},
    location::{self, Site},
    paths::PathMatch,
    routes::{Action, Rules},
};

pub fn lower_host<'a>(objects: &dyn Objects<'a>, setup: &Setup, host: &Name) -> Lowered {
    let mut lowering = Lowering {
        objects,
        setup,
        host,
        lowered: Lowered::default(),
        rules: BTreeMap::new(),
    };
    let members = Member::all(objects, host, &Role::Rules);
    if !members.is_empty() || host.is_empty() {
        lowering.serve(host, &members);
    } else if let Some(origin) = alias_origin(objects, host) {
        lowering.serve(origin, &Member::all(objects, origin, &Role::Rules));
    } else {
        lowering.redirect_twin();
    }
    lowering.lowered
}

/// Of a host's Ingresses, only the oldest that has aliases counts.
fn alias_origin<'a>(objects: &dyn Objects<'a>, host: &Name) -> Option<&'a Name> {
    objects.claims(host).iter().find_map(|claim| {
        let Role::AliasOf(origin) = &claim.role else {
            return None;
        };
        let members = Member::all(objects, origin, &Role::Rules);
        let first = members
            .iter()
            .find(|member| member.get("server-alias").is_some() && !member.is_true("canary"))?;
        (*first.name == claim.ingress).then_some(origin)
    })
}

struct Lowering<'l, 'a> {
    objects: &'l dyn Objects<'a>,
    setup: &'l Setup,
    host: &'l Name,
    lowered: Lowered,
    rules: BTreeMap<&'a NamespacedName, (Member<'a>, Rules)>,
}

impl<'a> Lowering<'_, 'a> {
    fn note(&mut self, member: Member<'_>, note: Note) {
        self.lowered.notes.insert((member.name.clone(), note));
    }

    fn rules_of(&mut self, member: Member<'a>) -> &mut Rules {
        &mut self.rules.entry(member.name).or_insert((member, Rules::default())).1
    }

    /// `declared_host` is the host of the rules. It differs from the one being lowered only for an alias.
    fn serve(&mut self, declared_host: &str, all: &[Member<'a>]) {
        let (canaries, members): (Vec<Member>, Vec<Member>) = all.iter().partition(|member| member.is_true("canary"));
        let declared = Declared::of(self.objects, &members, declared_host, &mut self.lowered);
        declared.bind(self.objects, &canaries, declared_host, &mut self.lowered);

        let mut site = Site::new(self.setup, self.host, &members, declared.is_regex);
        let listener = self.listener(&members, &declared, declared_host, &mut site);
        site.verifies_clients = listener.as_ref().is_some_and(Listener::is_verifying);
        self.note_host_wide(&members);

        let host = self.host;
        for (location, matched) in &declared.locations {
            let (actions, origins) = location::lower(self.objects, &site, location, &mut self.lowered);
            let rules = self.rules_of(location.member);
            rules.origins.extend(origins);
            rules.add(host, matched, &actions, location.is_last_resort);
        }
        for (location, bare) in declared.missing_slashes() {
            let action = location::add_slash(&site, location, &mut self.lowered);
            let rules = self.rules_of(location.member);
            rules
                .origins
                .insert(("RequestRedirect", "the final slash of its path".into()));
            rules.add(host, &PathMatch::Exact(bare), &[action], false);
        }
        if host.is_empty() && !declared.has_root() {
            self.serve_default_backend();
        }
        self.write(listener);
    }

    fn listener(
        &mut self,
        members: &[Member<'a>],
        declared: &Declared<'a>,
        declared_host: &str,
        site: &mut Site<'_, 'a>,
    ) -> Option<Listener<'a>> {
        if let Some(member) = members.iter().find(|member| member.is_true("ssl-passthrough")) {
            match self.passthrough(members, declared) {
                Ok(listener) => return Some(listener),
                Err(note) if note.level == Level::Closed => site.closures.push((*member, note)),
                Err(note) => self.note(*member, note),
            }
        }
        // An alias has the certificate of its host, unless an entry names the alias itself.
        let is_named = |member: &Member| member.ingress.spec.tls.iter().any(|tls| tls.hosts.contains(self.host));
        let certified = if members.iter().any(is_named) {
            &**self.host
        } else {
            declared_host
        };
        let plain = Listener::of(self.objects, members, certified, self.host);
        let Some(verifier) = members.iter().find(|member| member.get("auth-tls-secret").is_some()) else {
            return plain;
        };
        Listener::verifying(plain, *verifier, self.host).unwrap_or_else(|note| {
            site.closures.push((*verifier, note));
            Listener::of(self.objects, members, certified, self.host)
        })
    }

    fn passthrough(&self, members: &[Member<'a>], declared: &Declared<'a>) -> Result<Listener<'a>, Note> {
        let refuse = |level: Level, message: &str| Err(level.note("ssl-passthrough", message));
        let config = &self.setup.config;
        if !config.allows_passthrough {
            return refuse(
                Level::Warning,
                "it has no effect while ingress.nginx.sslPassthrough is false",
            );
        }
        let root = declared
            .locations
            .iter()
            .map(|(location, _)| location)
            .find(|location| location.path == "/");
        let Some((root, service)) = root
            .and_then(|root| Some((root, root.service?)))
            .filter(|_| !self.host.is_empty())
        else {
            return refuse(
                Level::Warning,
                "it has no effect without a host whose path / has a backend",
            );
        };
        // Whether ingress-nginx passed it through or guarded it depends on a flag that cannot be seen from here.
        let guard = members
            .iter()
            .find_map(|member| member.annotations().guard())
            .or(config.guard());
        if let Some(guard) = guard {
            return refuse(
                Level::Closed,
                &format!("TLS that is passed through would go around {guard}"),
            );
        }
        let port = root.port(self.objects, service);
        Ok(Listener::passing_through(
            root.member,
            json!({"name": service.name, "port": port}),
        ))
    }

    fn note_host_wide(&mut self, members: &[Member<'a>]) {
        for annotation in ["server-snippet", "server-alias", "auth-tls-secret"] {
            let mut having = members.iter().filter(|member| member.get(annotation).is_some());
            let Some(first) = having.next() else {
                continue;
            };
            for later in having.filter(|later| later.get(annotation) != first.get(annotation)) {
                let message = format!(
                    "it has no effect on {}, which has that of the older Ingress {}",
                    self.host, first.name
                );
                self.note(*later, Level::Warning.note(annotation, message));
            }
        }
        for member in members.iter().filter(|member| member.is_nginx()) {
            for alias in aliases(member.annotations()).filter_map(Result::err) {
                let message = format!("{} is not a hostname, so it is not served", portico_api::Quoted(alias));
                self.note(*member, Level::Differs.note("server-alias", message));
            }
        }
    }

    /// For the hosts that no Ingress has.
    fn serve_default_backend(&mut self) {
        let Some(service) = &self.setup.config.default_backend else {
            return;
        };
        let port = crate::routes::port_number(self.objects, service, &Default::default());
        let action = Action {
            filters: location::defaults(self.setup, &service.namespace, &mut self.lowered),
            backends: vec![json!({"name": service.name, "port": port})],
            ..Action::default()
        };
        let mut rules = Rules::default();
        rules.add("", &PathMatch::Prefix("/".into()), &[action], true);
        let parents = Parents::GATEWAY.references(self.setup, &service.namespace);
        rules.write(Owner::shared(&service.namespace), "", &parents, &mut self.lowered);
    }

    fn redirect_twin(&mut self) {
        let host = self.host;
        let twins = self.objects.claims(host).iter().find_map(|claim| match &claim.role {
            Role::TwinOf(origin) => Some((origin, Member::all(self.objects, host, &claim.role))),
            Role::Rules | Role::AliasOf(_) => None,
        });
        let Some((origin, member)) = twins.and_then(|(origin, members)| Some((origin, *members.first()?))) else {
            return;
        };
        let mut filters = location::defaults(self.setup, &member.name.namespace, &mut self.lowered);
        let status = location::redirect_status(&self.setup.config);
        filters.push(json!({"type": "RequestRedirect", "requestRedirect": {"hostname": origin, "statusCode": status}}));
        let action = Action {
            filters,
            ..Action::default()
        };
        let rules = self.rules_of(member);
        rules.origins.insert(("RequestRedirect", "from-to-www-redirect".into()));
        rules.add(host, &PathMatch::Prefix("/".into()), &[action], false);
        self.write(Listener::of(self.objects, &[member], host, host));
    }

    fn write(&mut self, listener: Option<Listener<'a>>) {
        let all = std::mem::take(&mut self.rules);
        let namespaces: BTreeSet<&Name> = all.keys().map(|name| &name.namespace).collect();
        let parents = match listener {
            Some(listener) => listener.write(self.setup, self.host, &namespaces, &mut self.lowered),
            None => Parents::GATEWAY,
        };
        for (member, rules) in all.into_values() {
            let references = parents.references(self.setup, &member.name.namespace);
            rules.write(member.owner(), self.host, &references, &mut self.lowered);
        }
    }
}

impl Lowered {
    /// The name in the IR of the listener that has a host's certificate, if it has one of its own.
    pub fn listener(&self) -> Option<Name> {
        let has = |kind| self.manifests.keys().find(|key| key.kind == kind);
        let set = has(Kind::ListenerSet).filter(|_| has(Kind::TlsRoute).is_none())?;
        Some(format!("{}/{}", set.name, crate::listener::SECTION).into())
    }
}
