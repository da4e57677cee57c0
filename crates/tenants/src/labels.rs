//! The label by which a namespace's routes may use a tenant's Gateway.
//!
//! Each tenant is a field manager of its own. So a label that someone else set too stays when we give it up, and one with
//! another value is never overwritten.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
};

use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api,
    api::{DynamicObject, Patch, PatchParams},
};
use portico_api::{
    Name,
    tenant::{GATEWAY_LABEL, plan::Plan},
};
use portico_reconcile::{
    Failure,
    backoff::{self, bounded},
    lock,
};

/// With a tenant's uid after it, this is the name of its field manager.
pub const LABEL_MANAGER: &str = "portico-tenant-";
const ATTACHED_BY: &str = "portico.dev/gateway-attached-by";

pub(crate) struct Labeller {
    namespaces: Api<DynamicObject>,
    /// By the tenant's uid, and then by namespace.
    last_words: Mutex<BTreeMap<Name, BTreeMap<Name, Word>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Word {
    Set,
    GivenUp,
}

impl Labeller {
    pub fn new(namespaces: Api<DynamicObject>) -> Self {
        Self {
            namespaces,
            last_words: Mutex::default(),
        }
    }

    /// Labels the members, and no other namespace. One failure does not keep the others from being tried.
    pub async fn label(&self, home: &str, plan: &Plan, members: &[Name]) -> Result<(), Failure> {
        let mut said = lock(&self.last_words).get(&plan.uid).cloned().unwrap_or_default();
        said.retain(|namespace, word| *word == Word::Set || plan.labelled.contains(namespace));
        let concerned: BTreeSet<Name> = members
            .iter()
            .chain(&plan.labelled)
            .chain(said.keys())
            .cloned()
            .collect();

        let mut outcome = Ok(());
        for namespace in concerned {
            let word = if members.contains(&namespace) {
                Word::Set
            } else {
                Word::GivenUp
            };
            let was_removed = word == Word::Set && !plan.labelled.contains(&namespace);
            if said.get(&namespace) == Some(&word) && !was_removed {
                continue;
            }
            match self.say(word, home, &plan.uid, &namespace).await {
                Ok(()) => drop(said.insert(namespace, word)),
                Err(failure) => outcome = Err(failure),
            }
        }
        lock(&self.last_words).insert(plan.uid.clone(), said);
        outcome
    }

    pub fn forget(&self, tenant_uid: &Name) {
        lock(&self.last_words).remove(tenant_uid);
    }

    async fn say(&self, word: Word, home: &str, tenant_uid: &str, name: &str) -> Result<(), Failure> {
        let mut namespace = Namespace::default();
        namespace.metadata.name = Some(name.into());
        if word == Word::Set {
            namespace.metadata.labels = Some([(GATEWAY_LABEL.into(), home.into())].into());
            namespace.metadata.annotations = Some([(ATTACHED_BY.into(), home.into())].into());
        }
        let params = PatchParams::apply(&format!("{LABEL_MANAGER}{tenant_uid}"));
        match bounded(self.namespaces.patch(name, &params, &Patch::Apply(namespace))).await {
            Ok(_) => Ok(()),
            // For a namespace that is gone, this would be a creation, which we may not do.
            Err(error) if word == Word::GivenUp && matches!(backoff::code(&error), Some(403 | 404)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
