//! Writes. They happen only on a difference, and never to an object that is someone else's.

use std::{sync::Arc, time::Duration};

use kube::{
    Api,
    api::{DeleteParams, DynamicObject, ObjectMeta, Patch, PatchParams, PostParams, Preconditions, TypeMeta},
};
use portico_api::NamespacedName;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Failure, Objects, State};
use crate::{
    Body, Custom, FIELD_MANAGER, Meta, Stored,
    backoff::{self, bounded},
    json::drop_nulls,
    lock,
    watch::{api, is_object_name, to_json},
};

/// Longer than an election in etcd takes.
const SECOND_TRY: Duration = Duration::from_secs(2);

/// An object as we want it. A field that is null is left out.
pub struct Wanted {
    pub meta: Meta,
    fields: Value,
    fixed_changes: Vec<&'static str>,
}

impl Wanted {
    /// `fields` is an object, with all but the metadata.
    pub fn new(metadata: ObjectMeta, mut fields: Value) -> Self {
        drop_nulls(&mut fields);
        Self {
            meta: Meta(metadata),
            fields,
            fixed_changes: Vec::new(),
        }
    }

    pub fn with_spec(metadata: ObjectMeta, spec: impl Serialize) -> Self {
        Self::new(metadata, json!({"spec": spec}))
    }

    /// Names the fields that it changes, and that are fixed at creation. If the API server finds one fault in each of
    /// them and no other, the object is deleted, so that the next attempt makes it afresh.
    pub fn replacing_for(mut self, fields: Vec<&'static str>) -> Self {
        self.fixed_changes = fields;
        self
    }

    fn needs_new_object(&self, error: &kube::Error) -> bool {
        let blamed = blamed_fields(error);
        let are_all_blamed = self.fixed_changes.iter().all(|field| blamed.contains(field));
        !blamed.is_empty() && blamed.len() == self.fixed_changes.len() && are_all_blamed
    }
}

fn blamed_fields(error: &kube::Error) -> Vec<&str> {
    let kube::Error::Api(status) = error else {
        return Vec::new();
    };
    let causes = status.details.iter().flat_map(|details| &details.causes);
    causes.map(|cause| cause.field.as_str()).collect()
}

impl<T: Body> Objects<T> {
    pub fn api(&self, namespace: &str) -> Api<DynamicObject> {
        api(&self.client, &self.resource, namespace)
    }

    /// From the API server, since a watch sees only what has its label.
    pub async fn fetch(&self, name: &NamespacedName) -> Result<Option<Stored<T>>, Failure> {
        if !is_object_name(&name.namespace) {
            return Ok(None);
        }
        self.fetch_from(&name.namespace, &name.name).await
    }

    /// The same, for a kind that has no namespace.
    pub async fn fetch_cluster_wide(&self, name: &str) -> Result<Option<Stored<T>>, Failure> {
        self.fetch_from("", name).await
    }

    async fn fetch_from(&self, namespace: &str, name: &str) -> Result<Option<Stored<T>>, Failure> {
        if !is_object_name(name) {
            return Ok(None);
        }
        let found = bounded(self.api(namespace).get_opt(name)).await?;
        Ok(found.map(|object| Stored::decode(&to_json(object))))
    }

    /// Server-side apply, so that the fields of others stay. An object that exists must have the same owner.
    pub async fn apply(&self, wanted: Wanted) -> Result<Arc<Stored<T>>, Failure> {
        let name = wanted.meta.key();
        let refused = |cause: &str| Failure::Refused(format!("{} {name}: {cause}", self.kind()));
        if *self.state.borrow() == State::NotInstalled {
            return Err(refused("the cluster has no CRD for this kind"));
        }
        if !is_object_name(&name.name) || !is_object_name(&name.namespace) {
            return Err(refused("not a valid name"));
        }
        let mut body = self.whole(&wanted.meta, wanted.fields.clone());
        let digest = portico_ir::digest(json!(body).to_string().as_bytes());
        if let Some(object) = lock(&self.cache).unchanged(&name, digest) {
            return Ok(object);
        }

        let existing = match self.get(&name) {
            Some(known) => Some(known),
            None => self.fetch(&name).await?.map(Arc::new),
        };
        if let Some(existing) = &existing {
            if existing.meta.owner().is_none() || existing.meta.owner() != wanted.meta.owner() {
                return Err(refused("it exists, and belongs to someone else"));
            }
            body.metadata.uid = existing.meta.uid.clone();
        }
        let error = match self.send_apply(&name, &body).await {
            Ok(reply) => {
                let object = Stored::decode(&to_json(reply));
                let fingerprint = object.fingerprint;
                let object = self.keep(object);
                lock(&self.cache).record_applied(&name, digest, fingerprint);
                return Ok(object);
            }
            Err(error) => error,
        };

        if let Some(existing) = existing.filter(|_| wanted.needs_new_object(&error)) {
            if let Some(cause) = self.why_not_replaceable(&wanted).await? {
                return Err(refused(&cause));
            }
            self.delete(&existing.meta).await?;
            return Err(Failure::Transient(error));
        }
        if matches!(backoff::code(&error), Some(404 | 500)) {
            return Err(refused(&backoff::describe(&error)));
        }
        match Failure::from(error) {
            Failure::Refused(cause) => Err(refused(&cause)),
            transient => Err(transient),
        }
    }

    /// A dry run of the creation, so that a mistyped value does not cost the object that works. It fails in any case,
    /// since that still exists, so only a fault in one of the changed fields counts.
    async fn why_not_replaceable(&self, wanted: &Wanted) -> Result<Option<String>, Failure> {
        let dry_run = PostParams {
            dry_run: true,
            ..PostParams::default()
        };
        let body = self.whole(&wanted.meta, wanted.fields.clone());
        let Err(error) = bounded(self.api(wanted.meta.namespace()).create(&dry_run, &body)).await else {
            return Ok(None);
        };
        if !matches!(backoff::code(&error), Some(400..=422)) {
            return Err(Failure::Transient(error));
        }
        for blamed in blamed_fields(&error) {
            if wanted.fixed_changes.iter().any(|field| field.starts_with(blamed)) {
                return Ok(Some(backoff::describe(&error)));
            }
        }
        Ok(None)
    }

    /// The API server answers 500 both for its own hiccups and for lasting refusals, such as a webhook that is down or
    /// a range of ports that is full. Only the second kind repeats.
    async fn send_apply(&self, name: &NamespacedName, body: &DynamicObject) -> kube::Result<DynamicObject> {
        let api = self.api(&name.namespace);
        let params = PatchParams::apply(FIELD_MANAGER).force();
        let patch = Patch::Apply(body);
        match bounded(api.patch(&name.name, &params, &patch)).await {
            Err(error) if backoff::code(&error) == Some(500) => {
                tokio::time::sleep(SECOND_TRY).await;
                bounded(api.patch(&name.name, &params, &patch)).await
            }
            outcome => outcome,
        }
    }

    fn whole(&self, metadata: &ObjectMeta, fields: Value) -> DynamicObject {
        DynamicObject {
            types: Some(TypeMeta {
                api_version: self.resource.api_version.clone(),
                kind: self.resource.kind.clone(),
            }),
            metadata: metadata.clone(),
            data: fields,
        }
    }

    /// A kind that is not followed is not remembered, since nothing would say when that became wrong.
    fn keep(&self, object: Stored<T>) -> Arc<Stored<T>> {
        if *self.state.borrow() == State::Unlisted {
            return Arc::new(object);
        }
        let object = lock(&self.cache).record_written(object);
        self.state.send_modify(|_| {});
        object
    }

    /// A merge patch that fails if the object has changed since it was read.
    pub async fn patch(&self, object: &Meta, mut patch: Value) -> Result<Arc<Stored<T>>, Failure> {
        patch["metadata"]["resourceVersion"] = json!(object.resource_version);
        let params = PatchParams {
            field_manager: Some(FIELD_MANAGER.into()),
            ..PatchParams::default()
        };
        let api = self.api(object.namespace());
        let reply = bounded(api.patch(object.name(), &params, &Patch::Merge(patch))).await?;
        Ok(self.keep(Stored::decode(&to_json(reply))))
    }

    pub async fn add_finalizer(&self, object: Arc<Stored<T>>, finalizer: &str) -> Result<Arc<Stored<T>>, Failure> {
        let mut all = object.meta.finalizers.clone().unwrap_or_default();
        if all.iter().any(|other| other == finalizer) {
            return Ok(object);
        }
        all.push(finalizer.into());
        self.patch(&object.meta, json!({"metadata": {"finalizers": all}})).await
    }

    pub async fn remove_finalizer(&self, object: &Meta, finalizer: &str) -> Result<(), Failure> {
        let mut all = object.finalizers.clone().unwrap_or_default();
        if all.iter().any(|other| other == finalizer) {
            all.retain(|other| other != finalizer);
            self.patch(object, json!({"metadata": {"finalizers": all}})).await?;
        }
        Ok(())
    }

    /// Only this very object, and not a later one of its name.
    pub async fn delete(&self, object: &Meta) -> Result<(), Failure> {
        let params = DeleteParams::background().preconditions(Preconditions {
            uid: Some(object.uid().into()),
            resource_version: None,
        });
        match bounded(self.api(object.namespace()).delete(object.name(), &params)).await {
            Err(error) if !matches!(backoff::code(&error), Some(404 | 409)) => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Applies these, and deletes the owner's other children. One failure does not keep the others from being tried.
    pub async fn sync(&self, owner: &Meta, wanted: Vec<Wanted>) -> Result<(), Failure> {
        let names: Vec<_> = wanted.iter().map(|object| object.meta.key()).collect();
        let mut outcome = Ok(());
        for object in wanted {
            outcome = outcome.and(self.apply(object).await.map(drop));
        }
        for child in self.children(owner) {
            if !names.contains(&child.meta.key()) {
                outcome = outcome.and(self.delete(&child.meta).await);
            }
        }
        outcome
    }
}

impl<Spec, Status: Serialize> Objects<Custom<Spec, Status>>
where
    Custom<Spec, Status>: Body,
{
    /// Replaces the whole status. Returns whether that changed anything.
    pub async fn set_status(&self, object: &Stored<Custom<Spec, Status>>, status: &Status) -> Result<bool, Failure> {
        let mut status = json!(status);
        drop_nulls(&mut status);
        if object.stored_status == status {
            return Ok(false);
        }
        let changed = self.whole(&object.meta, json!({"spec": object.written, "status": status}));
        let params = PostParams {
            field_manager: Some(FIELD_MANAGER.into()),
            ..PostParams::default()
        };
        let api = self.api(object.meta.namespace());
        let reply = bounded(api.replace_status(object.meta.name(), &params, &changed)).await?;
        self.keep(Stored::decode(&to_json(reply)));
        Ok(true)
    }
}
