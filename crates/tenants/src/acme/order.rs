//! One order, from wherever it stands. Its URL and key are stored first, so a new leader finishes the same order.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use instant_acme::{
    AuthorizationStatus, ChallengeStatus, ChallengeType, Identifier, NewOrder, Order, OrderStatus, RetryPolicy,
};
use portico_api::{
    status::ConditionType,
    tenant::plan::{Certificate, Layout, Plan},
};
use portico_reconcile::{Failure, Meta, Stored, Wanted};
use rcgen::{CertificateParams, DistinguishedName, KeyPair};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{client, now, rfc2136::Updater};
use crate::{
    Issuer, Term,
    kinds::Reported,
    ledger::{self, Entry, Ledger},
    render,
};

const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(120));
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(60);
const DAY: i64 = 86_400;

pub(super) enum Setback {
    /// The CA has said no. Another try takes a new order.
    Final(String),
    /// The same order can go on later.
    Passing(String),
    /// The tenant may place no more orders for now.
    Capped(String),
}

impl From<instant_acme::Error> for Setback {
    fn from(error: instant_acme::Error) -> Self {
        let is_refusal = matches!(&error, instant_acme::Error::Api(problem) if problem.status < Some(500));
        if is_refusal && !is_problem(&error, "badNonce") {
            Self::Final(error.to_string())
        } else {
            Self::Passing(error.to_string())
        }
    }
}

fn is_problem(error: &instant_acme::Error, name: &str) -> bool {
    let instant_acme::Error::Api(problem) = error else {
        return false;
    };
    let urn = problem.r#type.as_deref().unwrap_or_default();
    urn.rsplit(':').next() == Some(name)
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::Passing(failure.to_string())
    }
}

impl From<rcgen::Error> for Setback {
    fn from(error: rcgen::Error) -> Self {
        Self::Final(error.to_string())
    }
}

pub(super) struct Attempt<'a> {
    pub term: &'a Term<'a>,
    pub tenant: &'a Meta,
    pub plan: &'a Plan,
    pub layout: &'a Layout,
    pub wanted: &'a Certificate,
    pub issuer: &'a Issuer,
    pub ledger: &'a Ledger,
    pub entry: Entry,
}

impl Attempt<'_> {
    pub async fn run(&mut self) -> Result<(), Setback> {
        let name = self.tenant.neighbour(&self.wanted.secret);
        let existing = self.term.secrets.fetch(&name).await?;
        if existing.is_some_and(|found| !found.meta.is_controlled_by(&self.plan.uid)) {
            return Err(Setback::Passing(format!(
                "Secret {name} exists, and belongs to someone else"
            )));
        }
        let updater = self.updater().await?;
        let (mut order, key) = self.resume_or_place().await?;
        let mut records = Vec::new();
        let outcome = self.authorize(&mut order, updater.as_ref(), &mut records).await;
        // Unless the CA may still come looking for them.
        if let Some(updater) = updater
            && !matches!(outcome, Err(Setback::Passing(_)))
        {
            updater.remove(&records).await;
        }
        outcome?;
        if order.state().status == OrderStatus::Ready {
            let mut request = CertificateParams::new(self.names().collect::<Vec<_>>())?;
            request.distinguished_name = DistinguishedName::new();
            let signed = request.serialize_request(&KeyPair::from_pem(&key)?)?;
            order.finalize_csr(signed.der()).await?;
        }
        let chain = order.poll_certificate(&POLLING).await?;
        let data = json!({"tls.crt": BASE64_STANDARD.encode(chain), "tls.key": BASE64_STANDARD.encode(key)});
        let metadata = render::metadata(self.tenant, &name.name);
        let secret = Wanted::new(metadata, json!({"type": "kubernetes.io/tls", "data": data}));
        self.term.secrets.apply(secret).await?;
        Ok(())
    }

    /// `None` if the challenges are answered over HTTP.
    async fn updater(&self) -> Result<Option<Updater>, Setback> {
        let (Some(server), Some(dns01)) = (&self.layout.nameserver, &self.plan.spec.dns01) else {
            return Ok(None);
        };
        let updater = Updater::new(&self.term.secrets, &self.tenant.key().namespace, server, dns01).await;
        updater.map(Some).map_err(Setback::Passing)
    }

    fn names(&self) -> impl Iterator<Item = String> {
        self.wanted.dns_names.iter().map(ToString::to_string)
    }

    async fn resume_or_place(&mut self) -> Result<(Order, String), Setback> {
        if let Some(ledger::Order { url, key }) = self.entry.order.clone() {
            let account = client::account(self.issuer, self.ledger).await?;
            return Ok((account.order(url).await?, key));
        }
        // A tenant at its cap does not even make an account.
        self.recent_orders()?;
        let account = client::account(self.issuer, self.ledger).await?;
        self.count_order().await?;
        let identifiers: Vec<_> = self.names().map(Identifier::Dns).collect();
        let order = match account.new_order(&NewOrder::new(&identifiers)).await {
            Ok(order) => order,
            Err(error) => {
                if is_problem(&error, "accountDoesNotExist") {
                    self.ledger.set("account", None).await?;
                }
                let setback = Setback::from(error);
                // An outage at the CA must not use up the cap.
                if matches!(setback, Setback::Passing(_)) {
                    self.uncount_order().await?;
                }
                return Err(setback);
            }
        };
        let key = KeyPair::generate()?.serialize_pem();
        self.entry.order = Some(ledger::Order {
            url: order.url().into(),
            key: key.clone(),
        });
        self.ledger.set_entry(&self.wanted.secret, Some(&self.entry)).await?;
        Ok((order, key))
    }

    async fn count_order(&self) -> Result<(), Setback> {
        let _turn = self.ledger.turn.lock().await;
        let mut placed = self.recent_orders()?;
        placed.push(now());
        Ok(self.ledger.set("placed", Some(json!(placed))).await?)
    }

    async fn uncount_order(&self) -> Result<(), Setback> {
        let _turn = self.ledger.turn.lock().await;
        let mut placed: Vec<i64> = self.ledger.get("placed").unwrap_or_default();
        placed.pop();
        Ok(self.ledger.set("placed", Some(json!(placed))).await?)
    }

    /// When those of the last day were placed, if there is room for one more.
    fn recent_orders(&self) -> Result<Vec<i64>, Setback> {
        let cap = self.term.shared.options.max_orders_per_day;
        let mut placed: Vec<i64> = self.ledger.get("placed").unwrap_or_default();
        placed.retain(|time| now() - time < DAY);
        // Part of the cap is kept for renewals, so that hostnames which keep failing let no certificate lapse.
        let is_renewal = self.wanted.current.is_ok();
        let limit = if is_renewal { cap } else { cap - cap / 5 };
        if placed.len() >= limit {
            return Err(Setback::Capped(format!(
                "the tenant is at its cap of {cap} orders a day"
            )));
        }
        Ok(placed)
    }

    /// `records` gets the DNS names and values that the order has, now or from an earlier attempt.
    async fn authorize(
        &self,
        order: &mut Order,
        updater: Option<&Updater>,
        records: &mut Vec<(String, String)>,
    ) -> Result<(), Setback> {
        let is_any_pending = self.answer_challenges(order, updater, records).await?;
        if let Some(updater) = updater
            && is_any_pending
        {
            sleep(updater.propagation_delay).await;
        }
        let (kind, _) = challenge_type(updater);
        let mut authorizations = order.authorizations();
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            if authorization.status == AuthorizationStatus::Pending
                && let Some(mut challenge) = authorization.challenge(kind.clone())
                && challenge.status == ChallengeStatus::Pending
            {
                challenge.set_ready().await?;
            }
        }

        let polled = match order.state().status {
            OrderStatus::Pending => order.poll_ready(&POLLING).await,
            status => Ok(status),
        };
        if order.state().status == OrderStatus::Invalid {
            return Err(Setback::Final(why_invalid(order).await));
        }
        polled?;
        Ok(())
    }

    /// Returns whether the CA has any of them still to check.
    async fn answer_challenges(
        &self,
        order: &mut Order,
        updater: Option<&Updater>,
        records: &mut Vec<(String, String)>,
    ) -> Result<bool, Setback> {
        let (kind, kind_name) = challenge_type(updater);
        let mut is_any_pending = false;
        let mut authorizations = order.authorizations();
        while let Some(mut authorization) = authorizations.next().await.transpose()? {
            let is_pending = authorization.status == AuthorizationStatus::Pending;
            let hostname = authorization.identifier().to_string();
            let Some(challenge) = authorization.challenge(kind.clone()) else {
                if is_pending {
                    let cause = format!("the CA offers no {kind_name} challenge for {hostname}");
                    return Err(Setback::Final(cause));
                }
                continue;
            };
            let answer = challenge.key_authorization();
            is_any_pending |= is_pending;
            if let Some(updater) = updater {
                let name = format!("_acme-challenge.{}.", hostname.trim_start_matches("*."));
                let record = (name, answer.dns_value());
                if is_pending {
                    updater.add(&record).await.map_err(Setback::Passing)?;
                }
                records.push(record);
            } else if is_pending {
                self.publish(&hostname, &challenge.token, answer.as_str()).await?;
            }
        }
        Ok(is_any_pending)
    }

    /// Returns once every ready proxy answers the challenge.
    async fn publish(&self, hostname: &str, token: &str, answer: &str) -> Result<(), Setback> {
        let render::Challenge { policy, route } =
            render::challenge(self.tenant, self.layout, &self.wanted.secret, hostname, token, answer);
        let name = route.meta.key();
        let is_live = |route: &Stored<Reported>| {
            route.status.own_parents().any(|parent| {
                let holds = |kind| parent.conditions.holds(kind, route.meta.generation());
                holds(ConditionType::Live) && holds(ConditionType::ResolvedRefs)
            })
        };
        let deliver = async {
            // The policy comes first: a route that was live without it would not be judged again.
            self.term.policies.apply(policy).await?;
            self.term.policies.until(&name, |policy| policy.has_status()).await;
            self.term.routes.apply(route).await?;
            self.term.routes.until(&name, is_live).await;
            Ok(())
        };
        let late = || {
            Setback::Passing(format!(
                "HTTPRoute {name}, which answers the challenge, has not become live"
            ))
        };
        timeout(DELIVERY_TIMEOUT, deliver).await.unwrap_or_else(|_| Err(late()))
    }
}

/// With its name for messages.
fn challenge_type(updater: Option<&Updater>) -> (ChallengeType, &'static str) {
    match updater {
        Some(_) => (ChallengeType::Dns01, "dns-01"),
        None => (ChallengeType::Http01, "http-01"),
    }
}

/// The cause is in a challenge, and seldom in the order.
async fn why_invalid(order: &mut Order) -> String {
    let mut cause = order.state().error.as_ref().map(ToString::to_string);
    let mut authorizations = order.authorizations();
    while let Some(Ok(mut authorization)) = authorizations.next().await {
        if let Ok(state) = authorization.refresh().await
            && let Some(error) = state.challenges.iter().find_map(|challenge| challenge.error.as_ref())
        {
            cause = Some(error.to_string());
        }
    }
    cause.unwrap_or_else(|| "the CA found the order invalid".into())
}
