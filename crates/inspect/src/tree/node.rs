//! One line of the tree, with all that is below it.

use std::sync::Arc;

use portico_api::{Name, ObjectKey};
use serde::Serialize;

use crate::Finding;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub kind: &'static str,
    pub name: String,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_endpoints: Option<usize>,
    pub problems: Vec<Finding>,
    /// What works today, and needs a look.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Finding>,
    pub children: Vec<Node>,
    /// A listener and a proxy have none.
    #[serde(skip)]
    pub object: Option<ObjectKey>,
    /// A backend's that are ready.
    #[serde(skip)]
    pub endpoints: Arc<[String]>,
    #[serde(skip)]
    pub(super) owner: Owner,
}

/// Who needs to see a node.
#[derive(Default)]
pub(super) enum Owner {
    /// Whoever sees its parent.
    #[default]
    Parent,
    Namespace(Name),
    Everyone,
}

impl Node {
    pub(super) fn of(key: &ObjectKey) -> Self {
        let key = &crate::world::as_written(key);
        let owner = if key.kind.is_namespaced() {
            Owner::Namespace(key.name.namespace.clone())
        } else {
            Owner::Everyone
        };
        Self {
            kind: key.kind.name(),
            name: key.name.to_string(),
            object: Some(key.clone()),
            owner,
            ..Self::default()
        }
    }

    pub fn has_findings(&self) -> bool {
        !self.problems.is_empty() || !self.warnings.is_empty()
    }
}

/// Keeps what the namespace owns, with all that is above and below it.
pub fn keep_namespace(nodes: &mut Vec<Node>, namespace: &str) {
    nodes.retain_mut(|node| match &node.owner {
        Owner::Everyone => true,
        Owner::Namespace(own) if **own == *namespace => true,
        _ => {
            keep_namespace(&mut node.children, namespace);
            !node.children.is_empty()
        }
    });
}

/// Keeps what has a problem or a warning, with all that is above it.
pub fn keep_problems(nodes: &mut Vec<Node>) {
    nodes.retain_mut(|node| {
        keep_problems(&mut node.children);
        node.has_findings() || !node.children.is_empty()
    });
}
