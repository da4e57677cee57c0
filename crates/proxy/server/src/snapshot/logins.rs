//! Finds the login that a callback or a logout is for. Those paths need no route of their own.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use portico_filters::{Filter, Login, Policies};
use portico_http::RequestHead;
use portico_ir::{self as ir, Key, Name};
use portico_net::Id;
use portico_router::HostTable;

use super::{Listener, Snapshot};

#[derive(Clone, Default)]
pub(super) struct Logins {
    /// Of all policies.
    paths: Arc<HashSet<Box<[u8]>>>,
    /// By listener: the policies of the routes for each hostname. Any of them may come to have a login.
    policies: HostTable<Id, Box<[Id]>>,
}

impl Snapshot {
    #[inline]
    pub fn login_for<'a>(&'a self, listener: &'a Listener, host: &str, head: &RequestHead) -> Option<&'a Login> {
        if self.logins.paths.is_empty() || !self.logins.paths.contains(head.target.raw_path()) {
            return None;
        }
        self.choose_login(listener, host, head)
    }

    /// A login takes its paths from another namespace's route only for a browser that has its cookie.
    #[cold]
    fn choose_login<'a>(&'a self, listener: &'a Listener, host: &str, head: &RequestHead) -> Option<&'a Login> {
        let serving = |policy: Id| logins_of(&self.policies, policy).filter(|login| login.serves(head));
        let mut of_routes = Vec::new();
        for policies in self.logins.policies.find_all(listener.id, host) {
            of_routes.extend(policies.iter().copied().flat_map(serving));
        }
        let query = self.query(listener, host, head);
        // On a tenant's Gateway, a host is its owner's alone.
        of_routes.retain(|login| query.owner.is_none_or(|owner| login.namespace() == owner));
        let of_listener: Vec<_> = listener.policy_ids().flat_map(serving).collect();

        if let Some(login) = of_routes
            .iter()
            .chain(&of_listener)
            .find(|login| login.recognises(head))
        {
            return Some(login);
        }
        if let Some(found) = self.routes.find(&query) {
            let [namespace, ..] = found.action.origin.route.key.route();
            of_routes.retain(|login| login.namespace() == namespace);
        }
        of_listener.into_iter().chain(of_routes).next()
    }
}

fn logins_of(policies: &Policies, policy: Id) -> impl Iterator<Item = &Login> {
    let filters = policies.get(&policy).map_or(&[][..], |filters| filters);
    filters.iter().filter_map(Filter::login)
}

/// A listener and a hostname.
type Place = (Id, Name);

/// How many times the routes of one place name a policy.
struct Use {
    policy: Name,
    id: Id,
    count: usize,
}

#[derive(Default)]
pub(super) struct LoginsBuilder {
    /// By policy.
    paths: HashMap<Id, [Name; 2]>,
    have_paths_changed: bool,
    /// Sorted by policy. Most places have one or two, for which a tree would take ten times the memory.
    users: HashMap<Place, Vec<Use>>,
    changed: HashSet<Place>,
}

impl LoginsBuilder {
    pub fn set_policy(&mut self, id: Id, spec: Option<&ir::policy::Policy>) {
        let earlier = self.paths.remove(&id);
        if let Some(oidc) = spec.and_then(|spec| spec.oidc.as_ref()) {
            self.paths
                .insert(id, [oidc.redirect_path.clone(), oidc.logout_path.clone()]);
        }
        self.have_paths_changed |= earlier.as_ref() != self.paths.get(&id);
    }

    pub fn insert_route(&mut self, key: &Key, spec: &ir::Route) {
        self.count(key, spec, 1);
    }

    pub fn remove_route(&mut self, key: &Key, spec: &ir::Route) {
        self.count(key, spec, -1);
    }

    fn count(&mut self, key: &Key, spec: &ir::Route, change: isize) {
        let mut policies = Vec::new();
        for rule in spec.rules.iter() {
            policies.extend(&rule.action.policies);
            policies.extend(rule.action.backends.iter().flat_map(|backend| &backend.policies));
        }
        if policies.is_empty() {
            return;
        }
        for attachment in spec.attachments.iter() {
            for hostname in &attachment.hostnames {
                let place = (Id::of(&key.gateway, &attachment.listener), hostname.clone());
                let users = self.users.entry(place.clone()).or_default();
                for name in &policies {
                    let index = match users.binary_search_by(|known| known.policy.cmp(name)) {
                        Ok(index) => index,
                        Err(index) => {
                            let first = Use {
                                policy: Name::clone(name),
                                id: Id::of(&key.gateway, name),
                                count: 0,
                            };
                            users.reserve_exact(1);
                            users.insert(index, first);
                            index
                        }
                    };
                    users[index].count = users[index].count.saturating_add_signed(change);
                }
                self.changed.insert(place);
            }
        }
    }

    /// Brings a snapshot's up to date with the changes since the last call.
    pub fn update(&mut self, logins: &mut Logins) {
        if std::mem::take(&mut self.have_paths_changed) {
            let paths = self.paths.values().flatten().map(|path| path.as_bytes().into());
            logins.paths = Arc::new(paths.collect());
        }
        for place in std::mem::take(&mut self.changed) {
            let users = self.users.entry(place.clone()).or_default();
            users.retain(|known| known.count > 0);
            let policies: Box<[Id]> = users.iter().map(|known| known.id).collect();
            let (listener, hostname) = &place;
            if policies.is_empty() {
                logins.policies.remove(*listener, hostname);
                self.users.remove(&place);
            } else {
                logins.policies.insert(*listener, hostname, policies);
            }
        }
    }
}
