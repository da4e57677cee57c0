//! When a certificate is ordered: early, with jitter, with back-off after a failure, and within the tenant's cap.

mod client;
mod order;
mod rfc2136;

use std::time::Duration;

use jiff::Timestamp;
use portico_api::{
    Kind, Name, NamespacedName,
    status::ConditionType,
    tenant::plan::{Certificate, Issued, Plan},
};
use portico_reconcile::{Failure, Next, events::Event};

use self::order::{Attempt, Setback};
use crate::{Issuer, Term, ledger::Entry, reconcile::is_issued_here};

const DEFAULT_ISSUER: &str = "letsencrypt-prod";
/// In seconds. Five attempts in the first hour is what a public CA allows for one hostname.
const PAUSES: [i64; 6] = [5, 30, 180, 1200, 3600, 6 * 3600];
/// For a failure that cost the CA nothing, such as a missing Secret.
const LONGEST_CHEAP_PAUSE: i64 = 30;
const CAPPED_PAUSE: i64 = 900;
/// Time for the translator to see a Secret that was just written.
const SETTLING: i64 = 10;
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(600);

fn now() -> i64 {
    Timestamp::now().as_second()
}

fn at(second: i64) -> Next {
    Timestamp::from_second(second).map_or(Next::Done, Next::at)
}

/// After 60 to 66% of its life. The jitter comes from the name, so every leader agrees on it.
fn renewal_time(secret: &str, issued: &Issued) -> i64 {
    let share = 600 + (portico_ir::digest(secret.as_bytes()) % 67) as i64;
    issued.not_before + (issued.not_after - issued.not_before) * share / 1000
}

impl Term<'_> {
    pub(crate) fn issuer(&self, plan: &Plan) -> Result<&Issuer, String> {
        let name = plan.spec.issuer_name.as_deref().unwrap_or(DEFAULT_ISSUER);
        let all = &self.shared.options.issuers;
        all.get(name).ok_or_else(|| {
            let known: Vec<_> = all.keys().map(|name| &**name).collect();
            let known = known.join(", ");
            format!("spec.issuerName: there is no issuer {name}; the administrator has set up: {known}")
        })
    }

    pub(crate) async fn maintain_certificate(&self, name: NamespacedName, secret: Name) -> Next {
        let outcome = self.try_to_maintain(&name, &secret).await;
        outcome
            .inspect_err(|failure| tracing::warn!(tenant = %name, %secret, %failure, "cannot record an order"))
            .unwrap_or(Next::Retry)
    }

    async fn try_to_maintain(&self, name: &NamespacedName, secret: &Name) -> Result<Next, Failure> {
        let current = self
            .current(name)
            .filter(|(tenant, plan)| !tenant.meta.is_deleting() && is_issued_here(plan));
        let Some((tenant, plan)) = current else {
            return Ok(Next::Done);
        };
        let (Ok(layout), Ok(issuer)) = (&plan.layout, self.issuer(&plan)) else {
            return Ok(Next::Done);
        };
        let Some(wanted) = layout.certificates.iter().find(|wanted| wanted.secret == *secret) else {
            return Ok(Next::Done);
        };
        let ledger = self.ledger(&plan.uid).await?;
        let mut entry = ledger.entry(secret);
        let request = describe_request(&issuer.directory, &wanted.dns_names, layout.nameserver.as_ref());
        let request = format!("{:032x}", portico_ir::digest(request.as_bytes()));
        if entry.request != request {
            entry = Entry {
                issuer: entry.issuer,
                request,
                ..Entry::default()
            };
        }
        let due = due_time(wanted, &entry, issuer).max(entry.next_attempt);
        if now() < due {
            return Ok(at(due));
        }
        // With nobody to answer its challenge, an order would only use up the CA's patience.
        let is_reachable = self.gateways.get(name).is_some_and(|gateway| {
            let conditions = &gateway.status.conditions;
            conditions.holds(ConditionType::Programmed, gateway.meta.generation())
        });
        if layout.nameserver.is_none() && !is_reachable {
            return Ok(Next::Done);
        }
        let Some(work) = ledger.begin(secret) else {
            return Ok(Next::After(Duration::from_millis(500)));
        };
        let narrowed = without_newcomers(wanted, &entry);
        let wanted = narrowed.as_ref().unwrap_or(wanted);
        let mut attempt = Attempt {
            term: self,
            tenant: &tenant.meta,
            plan: &plan,
            layout,
            wanted,
            issuer,
            ledger: &ledger,
            entry,
        };
        let outcome = tokio::time::timeout(ATTEMPT_TIMEOUT, attempt.run()).await;
        let outcome = outcome.unwrap_or_else(|_| Err(Setback::Passing("the order took too long".into())));
        let (is_repeat, entry) = record(attempt.entry, &outcome, issuer);
        let stored = ledger.set_entry(secret, Some(&entry)).await;
        drop(work);
        self.shared.queue.mark(name.clone());
        if !is_repeat {
            let (reason, what) = entry
                .error
                .as_ref()
                .map_or(("Issued", "a new certificate"), |error| ("OrderFailed", error));
            let event = Event {
                is_warning: entry.error.is_some(),
                reason,
                action: "Order",
                note: &format!("{secret}: {what}"),
            };
            self.shared
                .recorder
                .record(&name.of_kind(Kind::TenantGateway), &plan.uid, event)
                .await;
        }
        stored.map(|()| at(entry.next_attempt))
    }
}

/// Ledgers hold a digest of this text, so it must never change.
fn describe_request(directory: &str, dns_names: &[Name], nameserver: Option<&(Name, u16)>) -> String {
    let quoted: Vec<_> = dns_names.iter().map(|name| format!("\"{name}\"")).collect();
    let nameserver = match nameserver {
        Some((host, port)) => format!("Some((\"{host}\", {port}))"),
        None => "None".into(),
    };
    format!("(\"{directory}\", [{}], {nameserver})", quoted.join(", "))
}

fn due_time(wanted: &Certificate, entry: &Entry, issuer: &Issuer) -> i64 {
    let is_other_issuers = entry
        .issuer
        .as_ref()
        .is_some_and(|directory| *directory != issuer.directory);
    match &wanted.current {
        Ok(issued) if issued.uncovered.is_empty() && !is_other_issuers && entry.order.is_none() => {
            renewal_time(&wanted.secret, issued)
        }
        _ => 0,
    }
}

/// A new name that keeps failing, such as a child apex in another zone, must not let the other names lapse.
fn without_newcomers(wanted: &Certificate, entry: &Entry) -> Option<Certificate> {
    let issued = wanted
        .current
        .as_ref()
        .ok()
        .filter(|issued| entry.failures > 0 && now() >= renewal_time(&wanted.secret, issued))?;
    let dns_names: Vec<_> = wanted
        .dns_names
        .iter()
        .filter(|name| !issued.uncovered.contains(name))
        .cloned()
        .collect();
    (!dns_names.is_empty()).then(|| Certificate {
        dns_names,
        ..wanted.clone()
    })
}

/// Also says whether the outcome is the same failure as before.
fn record(mut entry: Entry, outcome: &Result<(), Setback>, issuer: &Issuer) -> (bool, Entry) {
    let Err(setback) = outcome else {
        let issuer = Some(issuer.directory.clone());
        return (
            false,
            Entry {
                issuer,
                request: entry.request,
                next_attempt: now() + SETTLING,
                ..Entry::default()
            },
        );
    };
    let pause = PAUSES[(entry.failures as usize).min(PAUSES.len() - 1)];
    let (pause, cause) = match setback {
        Setback::Final(cause) => {
            (entry.order, entry.failures) = (None, entry.failures + 1);
            (pause, cause)
        }
        Setback::Capped(cause) => (CAPPED_PAUSE, cause),
        Setback::Passing(cause) => (
            if entry.error.is_some() {
                LONGEST_CHEAP_PAUSE
            } else {
                PAUSES[0]
            },
            cause,
        ),
    };
    entry.next_attempt = now() + pause;
    (entry.error.replace(cause.clone()).as_ref() == Some(cause), entry)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_described_as_the_first_release_did() {
        let names = ["a.test".into(), "*.a.test".into()];
        assert_eq!(
            describe_request("https://ca.test/dir", &names, Some(&("ns.test".into(), 53))),
            r#"("https://ca.test/dir", ["a.test", "*.a.test"], Some(("ns.test", 53)))"#
        );
        assert_eq!(describe_request("d", &names[..1], None), r#"("d", ["a.test"], None)"#);
    }

    #[test]
    fn renewals_are_early_and_spread_out() {
        let issued = Issued {
            not_before: 0,
            not_after: 90 * 86_400,
            uncovered: Vec::new(),
        };
        let days: std::collections::BTreeSet<_> = (0..100)
            .map(|at| renewal_time(&format!("s{at}"), &issued) / 86_400)
            .collect();
        assert!(
            days.len() > 3 && days.iter().all(|day| (54..60).contains(day)),
            "{days:?}"
        );
    }

    #[test]
    fn a_failing_newcomer_is_left_out_once_renewal_is_due() {
        let names = |age: i64, failures| {
            let current = Ok(Issued {
                not_before: now() - age,
                not_after: now() - age + 1000,
                uncovered: vec!["new".into()],
            });
            let wanted = Certificate {
                secret: "s".into(),
                dns_names: vec!["old".into(), "new".into()],
                current,
            };
            without_newcomers(
                &wanted,
                &Entry {
                    failures,
                    ..Entry::default()
                },
            )
            .map(|narrowed| narrowed.dns_names)
        };
        assert_eq!(
            [names(100, 1), names(700, 0), names(700, 1)],
            [None, None, Some(vec!["old".into()])]
        );
    }

    #[test]
    fn a_hostname_fails_at_most_five_times_in_an_hour() {
        let issuer = Issuer {
            directory: String::new(),
            email: String::new(),
            ca_bundle: String::new(),
        };
        let (mut entry, mut elapsed, mut attempts) = (Entry::default(), 0, 0);
        while elapsed < 3600 {
            (_, entry) = record(entry, &Err(Setback::Final("refused".into())), &issuer);
            (elapsed, attempts) = (elapsed + entry.next_attempt - now(), attempts + 1);
        }
        assert_eq!(attempts, 5);
    }
}
