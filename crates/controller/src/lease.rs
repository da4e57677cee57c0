//! Leader election. Every write carries the version that was read, and expiry is measured on our own clock.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use k8s_openapi::{api::coordination::v1 as api, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, Client, api::PostParams};
use portico_reconcile::backoff;
use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout, timeout_at},
};

use crate::Options;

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

#[derive(Clone, Copy)]
enum Role {
    Follower,
    Leader { until: Instant },
}

/// The Lease's version as last read, and when that version was first read.
struct Sighting {
    version: Option<String>,
    since: Instant,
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
        let mut role = Role::Follower;
        let mut sighting = Sighting {
            version: None,
            since: Instant::now(),
        };
        loop {
            let started = Instant::now();
            let deadline = match role {
                Role::Leader { until } => until,
                Role::Follower => started + DEADLINE,
            };
            let outcome = timeout_at(deadline, self.try_to_lead(&mut sighting)).await;
            let mut next_try = Instant::now() + POLL;
            match outcome {
                Ok(Ok(true)) => {
                    role = Role::Leader {
                        until: started + DEADLINE,
                    };
                    next_try = started + RENEWAL;
                }
                Ok(Ok(false)) => role = Role::Follower,
                Ok(Err(error)) if backoff::code(&error) == Some(409) => {}
                Ok(Err(error)) => tracing::warn!(error = backoff::describe(&error), "cannot read or write the Lease"),
                Err(_) => tracing::warn!("the API server did not answer about the Lease"),
            }
            if matches!(role, Role::Leader { until } if until <= next_try) {
                role = Role::Follower;
            }
            self.announce(role);
            sleep_until(next_try).await;
        }
    }

    fn announce(&self, role: Role) {
        let leads = matches!(role, Role::Leader { .. });
        if *self.leadership.borrow() != leads {
            tracing::info!(leads, "leadership changed");
            self.gauge.set(leads.into());
            self.leadership.send_replace(leads);
        }
    }

    fn announce_other_leader(&self, address: Option<SocketAddr>) {
        if *self.other_leader.borrow() != address {
            self.other_leader.send_replace(address);
        }
    }

    async fn try_to_lead(&self, sighting: &mut Sighting) -> kube::Result<bool> {
        let mut lease = self.api.get_opt(&self.name).await?.unwrap_or_default();
        if sighting.version != lease.metadata.resource_version {
            sighting.version = lease.metadata.resource_version.clone();
            sighting.since = Instant::now();
        }
        let spec = lease.spec.get_or_insert_default();
        let annotations = lease.metadata.annotations.get_or_insert_default();
        let holder = spec.holder_identity.as_deref().unwrap_or_default();
        let is_ours = holder == self.identity;
        if !is_ours && !holder.is_empty() && sighting.since.elapsed() < DURATION {
            self.announce_other_leader(annotations.get(ADDRESS).and_then(|address| address.parse().ok()));
            return Ok(false);
        }
        self.announce_other_leader(None);

        let now = MicroTime(jiff::Timestamp::now());
        if !is_ours {
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.holder_identity = Some(self.identity.clone());
        spec.renew_time = Some(now);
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
        // If this fails, the Lease expires by itself.
        let _ = timeout(RENEWAL, self.clear_holder()).await;
    }

    async fn clear_holder(&self) -> kube::Result<()> {
        let mut lease = self.api.get(&self.name).await?;
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.as_ref() == Some(&self.identity) {
            spec.holder_identity = None;
            self.api.replace(&self.name, &PostParams::default(), &lease).await?;
        }
        Ok(())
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
