//! Leader election. Every write carries the version that was read, and expiry is measured on our own clock.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use k8s_openapi::{api::coordination::v1 as api, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, Client, api::PostParams};
use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout, timeout_at},
};

use crate::{Options, backoff};

const DURATION: Duration = Duration::from_secs(15);
/// A leader that cannot renew steps down this long after its last renewal, well before anyone may take over.
const DEADLINE: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_secs(1);
const ADDRESS: &str = "portico.dev/address";

pub(crate) struct Lease {
    api: Api<api::Lease>,
    name: String,
    identity: String,
    address: SocketAddr,
    leadership: watch::Sender<bool>,
    other_leader: watch::Sender<Option<SocketAddr>>,
    gauge: Gauge,
}

impl Lease {
    pub fn new(client: &Client, options: &Options, registry: &mut Registry) -> Self {
        let gauge = Gauge::default();
        registry.register("leader", "Whether this replica is the leader", gauge.clone());
        Self {
            api: Api::namespaced(client.clone(), &options.namespace),
            name: options.name.clone(),
            identity: options.pod_name.clone(),
            address: options.advertise,
            leadership: watch::Sender::new(false),
            other_leader: watch::Sender::new(None),
            gauge,
        }
    }

    pub fn leadership(&self) -> watch::Receiver<bool> {
        self.leadership.subscribe()
    }

    /// The leader's address, while that is another replica.
    pub fn other_leader(&self) -> watch::Receiver<Option<SocketAddr>> {
        self.other_leader.subscribe()
    }

    pub async fn contend(self: Arc<Self>) {
        let (mut seen, mut leads_until) = ((None, Instant::now()), None);
        loop {
            let started = Instant::now();
            match timeout_at(leads_until.unwrap_or(started + DEADLINE), self.try_to_lead(&mut seen)).await {
                Ok(Ok(leads)) => leads_until = leads.then_some(started + DEADLINE),
                Ok(Err(error)) if backoff::code(&error) == Some(409) => {}
                Ok(Err(error)) => tracing::warn!(error = backoff::describe(&error), "cannot read or write the Lease"),
                Err(_) => tracing::warn!("the API server did not answer about the Lease"),
            }
            let next = if leads_until == Some(started + DEADLINE) {
                started + RENEWAL
            } else {
                Instant::now() + POLL
            };
            let leads = leads_until.filter(|until| *until > next).is_some();
            leads_until.take_if(|_| !leads);
            if self
                .leadership
                .send_if_modified(|known| std::mem::replace(known, leads) != leads)
            {
                tracing::info!(leads, "leadership changed");
                self.gauge.set(leads.into());
            }
            sleep_until(next).await;
        }
    }

    /// `seen` is the version last read, and when that was first read.
    async fn try_to_lead(&self, seen: &mut (Option<String>, Instant)) -> kube::Result<bool> {
        let mut lease = self.api.get_opt(&self.name).await?.unwrap_or_default();
        if seen.0 != lease.metadata.resource_version {
            *seen = (lease.metadata.resource_version.clone(), Instant::now());
        }
        let (spec, annotations) = (
            lease.spec.get_or_insert_default(),
            lease.metadata.annotations.get_or_insert_default(),
        );
        let is_ours = spec.holder_identity.as_ref() == Some(&self.identity);
        let is_taken = !is_ours
            && spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty())
            && seen.1.elapsed() < DURATION;
        let other = annotations
            .get(ADDRESS)
            .filter(|_| is_taken)
            .and_then(|address| address.parse().ok());
        self.other_leader
            .send_if_modified(|known| std::mem::replace(known, other) != other);
        if is_taken {
            return Ok(false);
        }
        let now = Some(MicroTime(jiff::Timestamp::now()));
        if !is_ours {
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        (spec.holder_identity, spec.renew_time) = (Some(self.identity.clone()), now);
        spec.lease_duration_seconds = Some(DURATION.as_secs() as i32);
        annotations.insert(ADDRESS.into(), self.address.to_string());
        lease.metadata.name = Some(self.name.clone());
        match lease.metadata.resource_version {
            Some(_) => self.api.replace(&self.name, &PostParams::default(), &lease).await?,
            None => self.api.create(&PostParams::default(), &lease).await?,
        };
        Ok(true)
    }

    /// Lets another replica take over at once. Call it only when all writing has stopped.
    pub async fn release(&self) {
        let release = async {
            let mut lease = self.api.get(&self.name).await?;
            if lease
                .spec
                .get_or_insert_default()
                .holder_identity
                .take_if(|holder| *holder == self.identity)
                .is_some()
            {
                self.api.replace(&self.name, &PostParams::default(), &lease).await?;
            }
            kube::Result::Ok(())
        };
        let _: Result<kube::Result<()>, _> = timeout(RENEWAL, release).await;
    }
}

/// Runs `work` while this replica leads, afresh each time it comes to.
pub(crate) async fn while_leading<F: Future<Output = ()>>(
    mut leadership: watch::Receiver<bool>,
    mut work: impl FnMut() -> F,
) {
    while leadership.wait_for(|leads| *leads).await.is_ok() {
        tokio::select! {
            () = work() => return,
            _ = leadership.wait_for(|leads| !leads) => {}
        }
    }
}
