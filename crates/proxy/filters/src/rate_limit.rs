//! `rateLimit`. A bucket is one number: the time at which it will be full again.

mod buckets;
mod store;

use std::{net::IpAddr, sync::Arc, time::Duration};

use http::{HeaderName, header::RETRY_AFTER};
use portico_http::Error;
use portico_ir::{
    InField, InvalidSetting, Name,
    policy::{self as ir, OnFailure, RateKey},
};
use portico_net::{Id, SharedState};

pub(crate) use self::{buckets::Buckets, store::RateStores};
use self::{buckets::Rate, store::Store};
use crate::{
    FilterContext, Phase,
    declaration::{Declaration, Declare, DryRun, Levels},
};

pub(crate) struct RateLimit {
    /// Changes with the limit itself, and with nothing else.
    id: Id,
    rate: Rate,
    key: Key,
    buckets: Arc<Buckets>,
    store: Option<Store>,
    exempt: ir::Networks,
}

/// What has a bucket of its own.
enum Key {
    Policy,
    ClientAddress,
    Header(HeaderName),
    Claim(Name),
}

impl Declare for RateLimit {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "rateLimit",
            phase: match self.key {
                Key::Policy | Key::ClientAddress => Phase::AnonymousRateLimit,
                Key::Header(_) | Key::Claim(_) => Phase::IdentityRateLimit,
            },
            levels: Levels::MostSpecificRuns,
            owned_headers: &[],
            holds_secrets: self.store.as_ref().is_some_and(|store| store.spec.password.is_some()),
            dry_run: DryRun::AssumePass,
        }
    }

    fn describe(&self) -> String {
        let burst = self.rate.burst;
        match &self.key {
            Key::Policy => format!("burst {burst}, for all clients together"),
            Key::ClientAddress => format!("burst {burst}, by ClientAddress"),
            Key::Header(name) => format!("burst {burst}, by header {name}"),
            Key::Claim(name) => format!("burst {burst}, by claim {name}"),
        }
    }
}

impl RateLimit {
    pub fn new(
        gateway: &str,
        policy: Id,
        spec: &ir::RateLimit,
        buckets: &mut SharedState<Buckets>,
    ) -> Result<Self, InvalidSetting> {
        let id = limit_id(policy, spec);
        let key = match &spec.key {
            RateKey::None => Key::Policy,
            RateKey::ClientAddress => Key::ClientAddress,
            RateKey::Header(name) => Key::Header(name.parse::<HeaderName>().in_field("rateLimit.key")?),
            RateKey::Claim(name) => Key::Claim(name.clone()),
        };
        Ok(Self {
            id,
            rate: Rate {
                interval_ns: spec.interval_ns,
                burst: spec.burst,
            },
            key,
            buckets: buckets.get_or_make(id, Buckets::default),
            store: spec.store.as_ref().map(|spec| Store::new(gateway, spec)),
            exempt: spec.exempt.clone(),
        })
    }

    pub async fn check(&self, context: &mut FilterContext<'_>, stores: &RateStores) -> Result<(), Error> {
        if self.exempt.contains(context.client.address) {
            return Ok(());
        }
        let wait = self.take(self.bucket(context), stores).await?;
        if wait.is_zero() {
            return Ok(());
        }
        let seconds = wait.as_secs_f64().ceil() as u64;
        context.response_edits.append(RETRY_AFTER, seconds.into());
        Err(Error::RateLimited)
    }

    /// Takes one request from the bucket, or says how long to wait for one.
    async fn take(&self, bucket: Id, stores: &RateStores) -> Result<Duration, Error> {
        let Some(store) = &self.store else {
            return Ok(self.buckets.take(bucket, self.rate));
        };
        if let Some(wait) = Box::pin(stores.take(store, bucket, self.rate)).await {
            return Ok(wait);
        }
        match store.spec.on_failure {
            OnFailure::Local => Ok(self.buckets.take(bucket, self.rate)),
            OnFailure::Allow => Ok(Duration::ZERO),
            OnFailure::Deny => Err(Error::StoreUnavailable),
        }
    }

    /// A request that lacks the header or claim is counted by its address.
    fn bucket(&self, context: &FilterContext<'_>) -> Id {
        let name = match &self.key {
            Key::Policy => return self.id,
            Key::ClientAddress => None,
            Key::Header(header) => context.head.fields.get(header).map(<[u8]>::to_vec),
            Key::Claim(claim) => context.identity.claim_for(context.rank, claim).map(String::into_bytes),
        };
        match (name, context.client.address) {
            (Some(name), _) => self.bucket_of(0, &name),
            (None, IpAddr::V4(v4)) => self.bucket_of(4, &v4.octets()),
            // One subscriber has a whole /64.
            (None, IpAddr::V6(v6)) => self.bucket_of(6, &v6.octets()[..8]),
        }
    }

    /// The tag keeps a name from standing for an address.
    fn bucket_of(&self, tag: u8, key: &[u8]) -> Id {
        let Id([high, low]) = self.id;
        Id::digest(&[&high.to_be_bytes()[..], &low.to_be_bytes(), &[tag], key].concat())
    }
}

/// The text is fixed, because the store's keys derive from it, and releases share a store during an upgrade.
fn limit_id(Id([high, low]): Id, spec: &ir::RateLimit) -> Id {
    let key = match &spec.key {
        RateKey::None => "None".to_owned(),
        RateKey::ClientAddress => "ClientAddress".to_owned(),
        RateKey::Header(name) => format!("Header(\"{name}\")"),
        RateKey::Claim(name) => format!("Claim(\"{name}\")"),
    };
    Id::digest(format!("Id([{high}, {low}])({}, {}, {key})", spec.interval_ns, spec.burst).as_bytes())
}
