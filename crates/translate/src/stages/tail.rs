//! Who may watch each Gateway's requests.

use portico_api::{Kind, NamespacedName, Object, ObjectKey};
use portico_ir::tail::Ticket;

use super::Link;
use crate::engine::Cx;

/// The newest count, so those that were left behind crowd out nobody.
const MOST_TICKETS: usize = 32;

pub(super) fn index(cx: &Cx, key: &ObjectKey) -> Option<()> {
    let Object::Tail(tail) = cx.object(key)? else {
        return None;
    };
    let gateway = NamespacedName::new(key.name.namespace.clone(), tail.spec.gateway.clone());
    let seniority = (tail.meta.creation_timestamp.clone(), key.name.clone());
    cx.link(Link::Tail(gateway, seniority));
    Some(())
}

pub(super) fn tickets(cx: &Cx, gateway: &NamespacedName) -> Vec<Ticket> {
    let mut tickets = Vec::new();
    for (_, name) in cx.members(&cx.db.tails, gateway).iter().rev().take(MOST_TICKETS) {
        if let Some(Object::Tail(tail)) = cx.object(&name.of_kind(Kind::Tail)) {
            tickets.extend(tail.ticket());
        }
    }
    tickets
}
