//! A watcher's token, and the Tail that has the proxies accept it.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, DynamicObject, ListParams, PostParams},
};
use portico_api::{
    Kind, NamespacedName,
    tail::{LIFETIME, TailSpec},
};
use portico_ir::tail::token_digest;
use portico_reconcile::{
    backoff::{self, bounded},
    watch::{api, resource_of},
};
use serde_json::json;
use tokio::time::timeout;

use crate::admin_port::describe_failure;

/// Well within a Tail's lifetime, since the nodes' clocks may differ.
pub(super) const RENEWAL: Duration = Duration::from_secs(50 * 60);
/// Someone is waiting for the command to end.
const DELETE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Ticket {
    tails: Api<DynamicObject>,
    name: String,
    pub token: String,
}

impl Ticket {
    pub async fn create(client: &Client, gateway: &NamespacedName) -> Result<Self, String> {
        let mut random = [0; 32];
        aws_lc_rs::rand::fill(&mut random).map_err(|_| "there is no randomness for a token")?;
        let token = BASE64_URL_SAFE_NO_PAD.encode(random);
        let spec = TailSpec {
            gateway: gateway.name.clone(),
            token_digest: token_digest(token.as_bytes()).into(),
        };
        let resource = resource_of(Kind::Tail, Kind::Tail.versions()[0]);
        let mut tail = DynamicObject::new("", &resource).data(json!({"spec": spec}));
        tail.metadata.name = None;
        tail.metadata.generate_name = Some("tail-".into());

        let tails = api(client, &resource, &gateway.namespace);
        let name = match bounded(tails.create(&PostParams::default(), &tail)).await {
            Ok(created) => created.name_any(),
            Err(error) => {
                let cause = describe_failure(&error);
                return Err(match backoff::code(&error) {
                    Some(403) => format!("{cause}. Watching requests needs the ClusterRole portico-tail"),
                    Some(404) => "the cluster has no CRD tails.portico.dev. Apply the chart's CRDs".into(),
                    _ => format!("cannot create a Tail: {cause}"),
                });
            }
        };
        delete_expired(&tails).await;
        Ok(Self { tails, name, token })
    }

    pub async fn is_revoked(&self) -> bool {
        matches!(bounded(self.tails.get_opt(&self.name)).await, Ok(None))
    }

    /// If this fails, the Tail expires.
    pub async fn delete(self) {
        let _ = timeout(DELETE_TIMEOUT, self.tails.delete(&self.name, &DeleteParams::default())).await;
    }
}

/// A watcher that was killed leaves its Tail behind.
async fn delete_expired(tails: &Api<DynamicObject>) {
    let Ok(listed) = bounded(tails.list_metadata(&ListParams::default())).await else {
        return;
    };
    for tail in listed {
        let age = tail
            .creation_timestamp()
            .map(|created| Timestamp::now().duration_since(created.0));
        if age.is_some_and(|age| age > LIFETIME) {
            let _ = bounded(tails.delete(&tail.name_any(), &DeleteParams::default())).await;
        }
    }
}
