//! Has the proxies answer HTTP-01 challenges, each with a route and a policy that no object stands behind.

use std::sync::Arc;

use portico_api::{
    Kind, Name, NamespacedName,
    acme::{Answer, CHALLENGE_PATH, Front, Method, Request},
    ingress::LOWERED_MARK,
};
use portico_ir::{self as ir, policy};

use crate::engine::{Cx, Emission};

/// The route that gives the answer. Its name is one that no object can have.
pub fn answer_key(front: &Front, secret: &NamespacedName, answer: &Answer) -> ir::Key {
    let digest = ir::digest(format!("{secret} {} {}", answer.hostname, answer.token).as_bytes()) as u64;
    let name = format!(
        "{}/{LOWERED_MARK}acme-{digest:016x} {}",
        secret.namespace,
        Kind::HttpRoute
    );
    ir::Key {
        gateway: crate::gateway_name(&front.gateway),
        kind: ir::Kind::Route,
        name: name.into(),
    }
}

/// A name that is no longer granted gets no answer.
pub(super) fn emit(cx: &Cx, request: &Request) {
    for answer in cx.get(&cx.db.acme_answers, &request.secret).into_iter().flatten() {
        if let Some(wanted) = request.wanted(&answer.hostname)
            && let Method::Http01(front) = &wanted.method
            && !front.listener.is_empty()
        {
            emit_one(cx, answer_key(front, &request.secret, answer), front, answer);
        }
    }
}

fn emit_one(cx: &Cx, key: ir::Key, front: &Front, answer: &Answer) {
    let [namespace, name, _] = key.route();
    let policy_name = Name::from(format!("{namespace}/{name}"));
    let policy = policy::Policy {
        direct_response: Some(policy::DirectResponse {
            status: 200,
            body: answer.text.clone(),
            content_type: "text/plain".into(),
        }),
        ..policy::Policy::default()
    };
    let policy_key = key.sibling(ir::Kind::Policy, &policy_name);
    cx.emit(Emission::Resource(policy_key, ir::Resource::Policy(policy.into())));

    let rule = ir::Rule {
        index: 0,
        name: None,
        matches: Arc::new([ir::Match {
            path: ir::PathMatch::Exact(format!("{CHALLENGE_PATH}{}", answer.token).into()),
            ..ir::Match::default()
        }]),
        action: ir::Action {
            policies: vec![policy_name],
            ..ir::Action::default()
        },
        is_last_resort: false,
    };
    let route = ir::Route {
        created: Name::default(),
        attachments: vec![ir::Attachment {
            listener: front.listener.clone(),
            hostnames: vec![answer.hostname.clone()],
        }],
        rules: Arc::new([rule]),
        standing: ir::Standing::Challenge,
    };
    cx.emit(Emission::Resource(key, ir::Resource::Route(route.into())));
}
