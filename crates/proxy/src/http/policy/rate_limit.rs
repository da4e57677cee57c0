//! Rate limits. A bucket is one number: the time at which it will be full again.

use std::{net::IpAddr, sync::Arc, time::Duration};

use http::header::RETRY_AFTER;
use portico_ir::policy::{self as ir, OnFailure, RateKey};
use serde_json::Value;

use super::{Buckets, jwt::claim};
use crate::{
    error::Error,
    http::filters::Call,
    snapshot::{Id, Lasting},
};

pub(super) struct RateLimit {
    /// Changes with the limit itself, and with nothing else.
    id: Id,
    spec: ir::RateLimit,
    buckets: Arc<Buckets>,
    store: Option<Id>,
}

impl RateLimit {
    pub fn new(gateway: &str, policy: Id, spec: &ir::RateLimit, buckets: &mut Lasting<Buckets>) -> Self {
        let id = policy.with((spec.interval_ns, spec.burst, &spec.key));
        let store = spec.store.as_ref().map(|store| Id::of(gateway, &store.backend));
        Self {
            id,
            spec: spec.clone(),
            buckets: buckets.get(id, Buckets::default),
            store,
        }
    }

    /// A header may be one that authentication sets.
    pub fn needs_identity(&self) -> bool {
        matches!(self.spec.key, RateKey::Header(_) | RateKey::Claim(_))
    }

    /// A request that lacks the header or claim is counted by its address.
    fn bucket(&self, call: &Call<'_>, claims: &[Value]) -> Id {
        let named = match &self.spec.key {
            RateKey::None => return self.id,
            RateKey::ClientAddress => None,
            RateKey::Header(name) => call.head.headers.get(&**name).map(|value| value.as_bytes().to_vec()),
            RateKey::Claim(name) => claims
                .iter()
                .rev()
                .find_map(|claims| claim(claims, name))
                .map(String::into_bytes),
        };
        let (tag, key) = match (named, call.address) {
            (Some(named), _) => (0, named),
            (None, IpAddr::V4(v4)) => (4, v4.octets().into()),
            // One subscriber has a whole /64.
            (None, IpAddr::V6(v6)) => (6, v6.octets()[..8].into()),
        };
        Id::digest(
            &[
                &self.id.0[0].to_be_bytes()[..],
                &self.id.0[1].to_be_bytes(),
                &[tag],
                &key,
            ]
            .concat(),
        )
    }

    pub async fn check(&self, call: &mut Call<'_>, claims: &[Value]) -> Result<(), Error> {
        let (bucket, worker) = (self.bucket(call, claims), &call.client.worker);
        let local = || self.buckets.take(bucket, self.spec.interval_ns, self.spec.burst);
        let wait = match self.spec.store.as_ref().zip(self.store) {
            None => local(),
            Some((store, backend)) => {
                match worker
                    .policies
                    .stores
                    .take(worker, backend, store, bucket, &self.spec)
                    .await
                {
                    Some(wait) => wait,
                    None => {
                        worker.counters.store_failures.increment();
                        match store.on_failure {
                            OnFailure::Local => local(),
                            OnFailure::Allow => Duration::ZERO,
                            OnFailure::Deny => return Err(Error::StoreUnavailable),
                        }
                    }
                }
            }
        };
        if wait.is_zero() {
            return Ok(());
        }
        call.response_headers
            .get_or_insert_default()
            .insert(RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).into());
        Err(Error::RateLimited)
    }
}
