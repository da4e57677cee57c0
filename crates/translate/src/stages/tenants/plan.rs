//! A tenant's listeners and certificates.

use std::collections::BTreeSet;

use portico_api::{
    Meta, Name, NamespacedName, Object, ObjectKey,
    acme::largest_share,
    reference::Reference,
    status::Reason,
    tenant::{
        CertMode, GATEWAY_LABEL, HTTP_APEX_LISTENER, HTTP_LISTENER, HostnameOwner,
        plan::{Certificate, Layout, Listener, Plan, Tls},
    },
};

use super::{
    Host, HostKey, Tenant, apex_of, certificate_name, claims::Purpose, class_name, is_at_or_below, is_trusted, label,
    namespace, spec, tag,
};
use crate::{
    engine::{Cx, Emission},
    pem,
    stages::{Link, acme, certificate::resolve_key_pair},
};

/// The API's limit on a Gateway's listeners.
const MAX_LISTENERS: usize = 64;
/// Each has an entry or two in the tenant's status, which must fit in one object.
const MAX_HOSTNAMES: usize = 1000;
/// With the apex's own two names, as many as a public CA puts in one certificate.
const MAX_CHILD_APEXES: usize = 49;
const DEFAULT_ISSUER: &str = "letsencrypt-prod";

pub(in crate::stages) fn emit_plan(cx: &Cx, key: &ObjectKey) -> Option<()> {
    let tenant = cx.get(&cx.db.tenants, &key.name)?;
    let Object::TenantGateway(object) = cx.object(key)? else {
        return None;
    };
    let labelled = cx.members(&cx.db.labelled, &key.name.namespace).to_vec();
    let layout = match &object.resource.undecodable {
        Some(cause) => Err(cause.clone()),
        None if tenant.is_displaced => Err(format!("Gateway {}: it exists, and belongs to someone else", key.name)),
        None => {
            let planner = Planner {
                cx,
                key,
                tenant,
                meta: &object.resource.meta,
                layout: Layout::default(),
            };
            planner.plan(&labelled)
        }
    };
    let plan = Plan {
        uid: tenant.uid.clone(),
        generation: object.resource.meta.generation,
        spec: tenant.spec.clone(),
        labelled,
        layout,
        is_waiting: cx.take_unread(),
    };
    cx.emit(Emission::Tenant(key.name.clone(), plan.into()));
    Some(())
}

struct Planner<'a> {
    cx: &'a Cx<'a>,
    key: &'a ObjectKey,
    tenant: &'a Tenant,
    meta: &'a Meta,
    layout: Layout,
}

impl<'a> Planner<'a> {
    fn plan(mut self, labelled: &[Name]) -> Result<Layout, String> {
        spec::check(self.cx, self.key, self.tenant)?;
        let spec = &self.tenant.spec;
        self.layout.class = class_name(spec);
        self.layout.parameters = spec.parameters_ref.as_ref().map(|reference| reference.name.clone());
        self.choose_members();
        let mut passthrough = spec::passthrough(spec);
        if spec.cert_mode != CertMode::Edge {
            self.listen_for_http();
        }
        // Another class needs a listener for each hostname, so the listeners limit the hostnames.
        let is_capped = spec.cert_mode == CertMode::Http01 && !self.tenant.is_our_class;
        let wildcard_and_apex = if is_capped { 0 } else { 2 };
        let fixed = self.layout.listeners.len().max(1) + passthrough.len() + wildcard_and_apex;
        let Some(room) = MAX_LISTENERS.checked_sub(fixed) else {
            return Err(format!(
                "a Gateway holds {MAX_LISTENERS} listeners: shorten tlsPassthroughServices or tlsPassthroughListeners"
            ));
        };
        let hosts = self.choose_hosts(if is_capped { room } else { MAX_HOSTNAMES });
        let terminated: Vec<_> = hosts
            .iter()
            .filter(|(_, host)| host.purpose == Purpose::Https)
            .map(|(name, _)| name.clone())
            .collect();
        // Declaring a passthrough listener takes no hostname from an HTTPRoute. Only a TLSRoute does.
        passthrough.retain(|listener| {
            listener.port != 443 || !listener.hostname.as_ref().is_some_and(|name| terminated.contains(name))
        });
        match spec.cert_mode {
            CertMode::Http01 => self.for_each_hostname(&terminated, room + wildcard_and_apex),
            _ => self.for_wildcards(labelled, room),
        }
        self.ask_for_certificates();
        self.layout.listeners.extend(passthrough);
        self.layout.owners = hosts
            .into_iter()
            .map(|(hostname, host)| HostnameOwner {
                hostname,
                namespace: host.owner.clone(),
            })
            .collect();
        Ok(self.layout)
    }

    fn listen_for_http(&mut self) {
        let apex = &self.tenant.spec.apex;
        if self.tenant.has_shared_fleet {
            self.listen(HTTP_LISTENER.into(), format!("*.{apex}"), Tls::None);
            self.listen(HTTP_APEX_LISTENER.into(), apex.to_string(), Tls::None);
            return;
        }
        self.layout.listeners.push(Listener {
            name: HTTP_LISTENER.into(),
            port: 80,
            hostname: None,
            tls: Tls::None,
            // Another class would serve every route there that names no listener, in the clear.
            is_shared: self.tenant.is_our_class,
        });
    }

    fn choose_members(&mut self) {
        let spec = &self.tenant.spec;
        let mut names = BTreeSet::from([&self.key.name.namespace]);
        names.extend(&spec.attached_namespaces);
        for name in names {
            // One that does not exist yet joins when it does.
            if namespace(self.cx, name).is_none() {
                continue;
            }
            match self.why_not_a_member(name) {
                Some(cause) => self.layout.omissions.push(cause),
                None => self.layout.members.push(name.clone()),
            }
        }
    }

    /// Attaching a namespace keeps it from any other tenant, so it takes the word of whoever may label namespaces.
    fn why_not_a_member(&self, name: &Name) -> Option<String> {
        let cx = self.cx;
        let home = &self.key.name.namespace;
        let own_apex = &self.tenant.spec.apex;
        let apex = apex_of(cx, name);
        if name != home && apex.as_ref().is_some_and(|apex| !is_at_or_below(apex, own_apex)) {
            return Some(format!("the apex of namespace {name} is not at or below {own_apex}"));
        }
        match label(cx, name, GATEWAY_LABEL) {
            Some(tenant) if tenant == &**home => None,
            Some(_) => Some(format!("namespace {name} is attached to another tenant")),
            None if name == home || apex.is_some() || is_trusted(cx, home) => None,
            None => Some(format!(
                "namespace {name} has not agreed to be attached: give it the label {GATEWAY_LABEL}={home}"
            )),
        }
    }

    /// Sorted. Those on record come first when room is short, so that a newcomer displaces none.
    fn choose_hosts(&self, room_for_https: usize) -> Vec<(Name, &'a Host)> {
        let cx = self.cx;
        let tenant = &self.key.name;
        let mut keys = Vec::new();
        for hostname in cx.members(&cx.db.tenant_hostnames, tenant).iter() {
            keys.push(HostKey::new((tenant.clone(), hostname.clone())));
        }
        keys.sort_by_cached_key(|key| cx.first(&cx.db.recorded_owners, key).is_none());
        let mut chosen = Vec::new();
        let mut terminated = 0;
        let mut tags = BTreeSet::new();
        for key in &keys {
            let Some(host) = cx.get(&cx.db.hosts, key) else {
                continue;
            };
            let (_, hostname) = &**key;
            let is_terminated = host.purpose == Purpose::Https;
            let mut fits = chosen.len() < MAX_HOSTNAMES;
            if fits && is_terminated {
                // A tag is short enough for someone to find two hostnames that share one.
                fits = terminated < room_for_https && tags.insert(tag(hostname));
            }
            if !fits {
                cx.link(Link::CrowdedOut(key.clone(), ()));
                continue;
            }
            if is_terminated {
                terminated += 1;
            }
            chosen.push((hostname.clone(), host));
        }
        chosen.sort_by(|a, b| a.0.cmp(&b.0));
        chosen
    }

    fn listen(&mut self, name: String, hostname: String, tls: Tls) {
        let port = if tls == Tls::None { 80 } else { 443 };
        self.layout.listeners.push(Listener {
            name: name.into(),
            port,
            hostname: Some(hostname.into()),
            tls,
            is_shared: true,
        });
    }

    fn for_each_hostname(&mut self, hostnames: &[Name], room: usize) {
        let apex = &self.tenant.spec.apex;
        // The rest share one wildcard listener, which cannot take the apex itself.
        let overflows = hostnames.len() > room;
        let mut spare = room - usize::from(overflows) - usize::from(hostnames.contains(apex));
        for hostname in hostnames {
            let secret = certificate_name(&self.key.name, hostname);
            if hostname == apex || spare > 0 {
                if hostname != apex {
                    spare -= 1;
                }
                self.listen(
                    format!("https-{}", tag(hostname)),
                    hostname.to_string(),
                    Tls::Secret(secret.clone()),
                );
            }
            self.certify(secret, vec![hostname.clone()]);
        }
        if overflows {
            self.listen("https".into(), format!("*.{apex}"), Tls::ByHostname);
        }
    }

    fn for_wildcards(&mut self, labelled: &[Name], room: usize) {
        let spec = &self.tenant.spec;
        let NamespacedName { namespace: home, name } = &self.key.name;
        let apex = &*spec.apex;
        let is_child =
            |child: &String| child != apex && is_at_or_below(child, apex) && spec::is_hostname(&format!("*.{child}"));
        let children: BTreeSet<_> = labelled
            .iter()
            .filter(|other| *other != home)
            .filter_map(|other| apex_of(self.cx, other))
            .filter(is_child)
            .collect();
        let secret = match (spec.cert_mode, &spec.wildcard_secret_ref) {
            (CertMode::Edge, _) => None,
            (CertMode::ExistingSecret, Some(supplied)) => Some(supplied.name.clone()),
            _ => Some(format!("{name}-gateway-tls").into()),
        };
        let prefix = if secret.is_some() { "https" } else { "edge" };
        let tls = secret.clone().map_or(Tls::None, Tls::Secret);
        self.listen(prefix.into(), format!("*.{apex}"), tls.clone());
        self.listen(format!("{prefix}-apex"), apex.into(), tls.clone());
        let mut names: Vec<Name> = vec![apex.into(), format!("*.{apex}").into()];
        for (at, child) in children.iter().enumerate() {
            // Here a wildcard spans any number of labels, so a child with no listener of its own is served all the same.
            if at < room {
                self.listen(
                    format!("{prefix}-child-{}", tag(child)),
                    format!("*.{child}"),
                    tls.clone(),
                );
            }
            if at < MAX_CHILD_APEXES || spec.cert_mode != CertMode::Dns01 {
                // A CA refuses a name that a wildcard in the same order covers.
                let is_covered = child
                    .split_once('.')
                    .is_some_and(|(_, parent)| parent == apex || children.contains(parent));
                if !is_covered {
                    names.push(child.as_str().into());
                }
                names.push(format!("*.{child}").into());
            } else {
                self.layout
                    .omissions
                    .push(format!("the certificate has no room for the child apex {child}"));
            }
        }
        if let Some(secret) = secret {
            self.certify(secret, names);
        }
    }

    fn certify(&mut self, secret: Name, dns_names: Vec<Name>) {
        let reference = Reference {
            name: secret.clone(),
            ..Reference::default()
        };
        let found = resolve_key_pair(self.cx, self.key, &reference, Reason::InvalidCertificateRef);
        let current = found
            .map_err(|problem| problem.message)
            .and_then(|pair| pem::describe(&pair));
        self.layout.certificates.push(Certificate {
            secret,
            dns_names,
            current,
            setback: None,
        });
    }

    fn ask_for_certificates(&mut self) {
        let spec = &self.tenant.spec;
        if spec.issuer_ref.is_some() || !matches!(spec.cert_mode, CertMode::Http01 | CertMode::Dns01) {
            return;
        }
        let name = spec.issuer_name.clone().unwrap_or_else(|| DEFAULT_ISSUER.into());
        let issuer = match acme::issuer_for(self.cx, self.key, &name) {
            Ok(issuer) => issuer,
            Err(cause) => {
                self.layout.omissions.push(format!("spec.issuerName: {cause}"));
                return;
            }
        };
        for certificate in &mut self.layout.certificates {
            certificate.setback = acme::ask_for_tenant(self.cx, self.key, self.meta, &name, certificate);
        }
        let certificates = self.layout.certificates.iter();
        let missing = certificates.filter(|certificate| certificate.current.is_err()).count();
        if let Some(share) = issuer.weekly_limit().map(largest_share)
            && missing > share
        {
            self.layout.warning = Some(format!(
                "{missing} hostnames still need a certificate each, and issuer {name} gives one namespace at most \
                 {share} a week for a registered domain. With certMode dns01, one wildcard covers them all"
            ));
        }
    }
}
