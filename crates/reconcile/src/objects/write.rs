//! Writes. They happen only on a difference, and never to an object that is someone else's.

use std::{fmt, sync::Arc};

use kube::{
    Api,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions},
};
use portico_api::NamespacedName;
use serde_json::{Value, json};

use super::Objects;
use crate::{
    FIELD_MANAGER,
    backoff::{self, bounded},
    json::{controller, drop_nulls, fingerprint, items, name_of, text},
    lock,
    watch::{api, is_object_name, to_json},
};

/// Stands for an owner reference on an object in another namespace than its owner's.
const OWNER: &str = "portico.dev/owner-uid";

#[derive(Debug)]
pub enum Failure {
    /// It goes into the owner's status.
    Refused(String),
    /// It says nothing about the owner.
    Transient(kube::Error),
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        let message = backoff::describe(&error);
        match backoff::code(&error) {
            Some(400 | 403 | 413 | 422) => Failure::Refused(message),
            Some(500)
                if ["webhook", "allocate", "typed patch"]
                    .iter()
                    .any(|cause| message.contains(cause)) =>
            {
                Failure::Refused(message)
            }
            _ => Failure::Transient(error),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Failure::Refused(cause) => f.write_str(cause),
            Failure::Transient(error) => f.write_str(&backoff::describe(error)),
        }
    }
}

fn owner(object: &Value) -> Option<&str> {
    controller(object)["uid"]
        .as_str()
        .or(object["metadata"]["annotations"][OWNER].as_str())
}

impl Objects {
    pub const OWNER: &str = OWNER;

    pub fn api(&self, namespace: &str) -> Api<DynamicObject> {
        api(&self.client, &self.resource, namespace)
    }

    /// From the API server, since a watch sees only what has its label.
    pub async fn fetch(&self, name: &NamespacedName) -> Result<Option<Value>, Failure> {
        if !is_object_name(&name.name) || !is_object_name(&name.namespace) {
            return Ok(None);
        }
        Ok(bounded(self.api(&name.namespace).get_opt(&name.name))
            .await?
            .map(to_json))
    }

    /// Server-side apply, so that the fields of others stay. An object that exists must have the same owner.
    pub async fn apply(&self, mut wanted: Value) -> Result<Arc<Value>, Failure> {
        (wanted["apiVersion"], wanted["kind"]) = (json!(self.resource.api_version), json!(self.resource.kind));
        drop_nulls(&mut wanted);
        let (name, digest) = (name_of(&wanted), portico_ir::digest(wanted.to_string().as_bytes()));
        let refused = |cause: &str| Failure::Refused(format!("{} {name}: {cause}", self.resource.kind));
        if *self.state.borrow() == Some(false) {
            return Err(refused("the cluster has no CRD for this kind"));
        }
        if !is_object_name(&name.name) || !is_object_name(&name.namespace) {
            return Err(refused("not a valid name"));
        }
        let known = lock(&self.entries)
            .get(&name)
            .map(|entry| (entry.object.clone(), entry.applied));
        let existing = match known {
            Some((object, applied)) if applied == Some((digest, fingerprint(&object))) => return Ok(object),
            Some((object, _)) => Some(object),
            None => self.fetch(&name).await?.map(Arc::new),
        };
        if let Some(existing) = existing {
            if owner(&existing).is_none() || owner(&existing) != owner(&wanted) {
                return Err(refused("it exists, and belongs to someone else"));
            }
            wanted["metadata"]["uid"] = existing["metadata"]["uid"].clone();
        }
        let params = PatchParams::apply(FIELD_MANAGER).force();
        let object = match bounded(
            self.api(&name.namespace)
                .patch(&name.name, &params, &Patch::Apply(&wanted)),
        )
        .await
        {
            Ok(object) => to_json(object),
            Err(error) if backoff::code(&error) == Some(404) => return Err(refused(&backoff::describe(&error))),
            Err(error) => {
                return Err(match error.into() {
                    Failure::Refused(cause) => refused(&cause),
                    other => other,
                });
            }
        };
        let applied = Some((digest, fingerprint(&object)));
        let object = self.keep(object);
        lock(&self.entries)
            .entry(name)
            .and_modify(|entry| entry.applied = applied);
        Ok(object)
    }

    /// A kind that is not followed is not remembered, since nothing would say when that became wrong.
    fn keep(&self, object: Value) -> Arc<Value> {
        if self.state.borrow().is_none() {
            return object.into();
        }
        self.record(name_of(&object), Some(object)).unwrap_or_default()
    }

    /// A merge patch that fails if the object has changed since it was read.
    pub async fn patch(&self, object: &Value, mut patch: Value) -> Result<Arc<Value>, Failure> {
        let name = name_of(object);
        patch["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
        let params = PatchParams {
            field_manager: Some(FIELD_MANAGER.into()),
            ..PatchParams::default()
        };
        Ok(self.keep(to_json(
            bounded(
                self.api(&name.namespace)
                    .patch(&name.name, &params, &Patch::Merge(patch)),
            )
            .await?,
        )))
    }

    pub async fn set_finalizer(
        &self,
        object: Arc<Value>,
        finalizer: &str,
        is_wanted: bool,
    ) -> Result<Arc<Value>, Failure> {
        let mut all: Vec<_> = items(&object["metadata"]["finalizers"]).iter().map(text).collect();
        if all.contains(&finalizer) == is_wanted {
            return Ok(object);
        }
        all.retain(|other| *other != finalizer);
        all.extend(is_wanted.then_some(finalizer));
        self.patch(&object, json!({"metadata": {"finalizers": all}})).await
    }

    /// Replaces the whole status. Returns whether that changed anything.
    pub async fn set_status(&self, object: &Value, mut status: Value) -> Result<bool, Failure> {
        drop_nulls(&mut status);
        if object["status"] == status {
            return Ok(false);
        }
        let (name, mut changed) = (name_of(object), object.clone());
        (changed["apiVersion"], changed["kind"]) = (json!(self.resource.api_version), json!(self.resource.kind));
        changed["status"] = status;
        let changed = serde_json::from_value(changed).map_err(kube::Error::SerdeError)?;
        let params = PostParams {
            field_manager: Some(FIELD_MANAGER.into()),
            ..PostParams::default()
        };
        self.keep(to_json(
            bounded(self.api(&name.namespace).replace_status(&name.name, &params, &changed)).await?,
        ));
        Ok(true)
    }

    /// Only this very object, and not a later one of its name.
    pub async fn delete(&self, object: &Value) -> Result<(), Failure> {
        let (name, uid) = (name_of(object), Some(text(&object["metadata"]["uid"]).into()));
        let params = DeleteParams::background().preconditions(Preconditions {
            uid,
            resource_version: None,
        });
        match bounded(self.api(&name.namespace).delete(&name.name, &params)).await {
            Err(error) if !matches!(backoff::code(&error), Some(404 | 409)) => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Applies these, and deletes the owner's other children. One failure does not keep the others from being tried.
    pub async fn sync(&self, owner: &Value, wanted: Vec<Value>) -> Result<(), Failure> {
        let (names, mut outcome): (Vec<_>, _) = (wanted.iter().map(name_of).collect(), Ok(()));
        for object in wanted {
            outcome = outcome.and(self.apply(object).await.map(drop));
        }
        for child in self
            .children(owner)
            .iter()
            .filter(|child| !names.contains(&name_of(child)))
        {
            outcome = outcome.and(self.delete(child).await);
        }
        outcome
    }
}
