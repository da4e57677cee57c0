//! Kubernetes Events. kube's recorder folds those of one reason together, and keeps only the first message.

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use portico_api::{CONTROLLER_NAME, ObjectKey};

use crate::backoff::{self, bounded};

const MAX_NOTE: usize = 1000;

#[derive(Clone)]
pub struct Recorder {
    pub client: Client,
    pub pod_name: String,
}

pub struct Event<'a> {
    pub is_warning: bool,
    pub reason: &'a str,
    pub action: &'a str,
    pub note: &'a str,
}

impl Recorder {
    /// An Event that cannot be recorded is lost: status has the same news.
    pub async fn record(
        &self,
        key: &ObjectKey,
        uid: &str,
        Event {
            is_warning,
            reason,
            action,
            note,
        }: Event<'_>,
    ) {
        let reference = ObjectReference {
            api_version: Some(key.kind.api_version(key.kind.versions()[0])),
            kind: Some(key.kind.name().into()),
            namespace: key.kind.is_namespaced().then(|| key.name.namespace.to_string()),
            name: Some(key.name.name.to_string()),
            uid: Some(uid.into()),
            ..ObjectReference::default()
        };
        let api = Api::namespaced(self.client.clone(), reference.namespace.as_deref().unwrap_or("default"));
        let name = format!("{:.200}-{:016x}", key.name.name.replace('.', "-"), fastrand::u64(..));
        let event = v1::Event {
            metadata: ObjectMeta {
                name: Some(name),
                ..ObjectMeta::default()
            },
            event_time: Some(MicroTime(jiff::Timestamp::now())),
            type_: Some(if is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(reason.into()),
            action: Some(action.into()),
            note: Some(note[..note.floor_char_boundary(MAX_NOTE)].into()),
            regarding: Some(reference),
            reporting_controller: Some(CONTROLLER_NAME.into()),
            reporting_instance: Some(self.pod_name.clone()),
            ..v1::Event::default()
        };
        if let Err(error) = bounded(api.create(&PostParams::default(), &event)).await {
            tracing::debug!(object = %key, error = backoff::describe(&error), "cannot record an Event");
        }
    }
}
