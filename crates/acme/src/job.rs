//! One pass over one Secret: whether it needs a certificate, an attempt at one, and when to look again.

pub(crate) mod names;
mod outcome;
mod records;

use std::{sync::Arc, time::Duration};

use portico_api::{
    Name, NamespacedName,
    acme::{DnsCredentials, Issuer, Progress, Request, Setback, SetbackKind},
};
use portico_reconcile::Next;

use crate::{
    HOUR, MINUTE, WEEK,
    budget::{self, Claim, Purpose},
    hex_digest,
    ledger::Entry,
    now, renewal,
    stop::Stop,
    term::{Memo, Term},
};

/// Time for the translator to see a Secret that was just written. In seconds, like the next three.
const SETTLING: i64 = 30;
const DNS_RECHECK: i64 = 15;
const RIVAL_RECHECK: i64 = 30;
const FOREIGN_RECHECK: i64 = 5 * MINUTE;
const WAIT_FOR_TURN: Duration = Duration::from_secs(1);

pub(crate) struct Job<'a> {
    pub term: &'a Term<'a>,
    pub request: &'a Request,
    pub issuer: &'a Issuer,
    pub entry: Entry,
    memo: Memo,
    /// Whether the certificate is missing, or its time has come.
    pub is_due: bool,
}

fn at(second: i64) -> Next {
    jiff::Timestamp::from_second(second).map_or(Next::Done, Next::at)
}

/// Whether nothing may be tried before its time. The other kinds are judged anew on each pass.
fn is_pause(setback: &Setback) -> bool {
    !matches!(setback.kind, SetbackKind::DnsNotReady | SetbackKind::OverBudget) && setback.next_try > Some(now())
}

fn next_look(setback: &Setback) -> Next {
    let on_time = match setback.next_try {
        Some(time) if time > now() => at(time),
        // Its name was not tried, since another one holds the certificate up.
        Some(_) => at(now() + DNS_RECHECK),
        None => Next::Done,
    };
    match setback.kind {
        SetbackKind::DnsNotReady => on_time.min(at(now() + DNS_RECHECK)),
        SetbackKind::NotAllowed => at(now() + RIVAL_RECHECK),
        SetbackKind::OverBudget => on_time.min(at(now() + budget::RECHECK)),
        SetbackKind::RateLimited | SetbackKind::OrderFailed | SetbackKind::Unavailable => on_time,
    }
}

/// The ledger is as secret as the credentials, so it may hold a digest of them.
fn digest_of_settings(request: &Request, issuer: &Issuer) -> String {
    let mut text = format!(
        "{} {} {:?} {:?}",
        request.retry, issuer.directory, issuer.profile, request.dns
    );
    let secret = match request.dns.as_ref().and_then(|dns| dns.credentials.as_ref().ok()) {
        Some(DnsCredentials::Cloudflare { token } | DnsCredentials::DigitalOcean { token }) => Some(token),
        Some(DnsCredentials::Route53 { access_key, .. }) => access_key.as_ref().map(|(_, secret)| secret),
        Some(DnsCredentials::Rfc2136 { key, .. }) => Some(key),
        None => None,
    };
    text.extend(secret.map(|secret| hex::encode(secret.expose())));
    hex_digest(&text)
}

pub(crate) async fn run(term: &Term<'_>, secret: NamespacedName) -> Next {
    let Some(request) = term.acme.request(&secret) else {
        return withdraw(term, &secret).await;
    };
    let Some(issuer) = term.acme.settings.options.issuers.get(&request.issuer) else {
        return Next::Done;
    };
    if request.is_waiting {
        return Next::Done;
    }
    let mut job = Job {
        term,
        request: &request,
        issuer,
        entry: term.ledger.certificates.get(&secret.to_string()),
        memo: term.memos.borrow().get(&secret).cloned().unwrap_or_default(),
        is_due: true,
    };
    let before = job.entry.progress.clone();
    let mut next = match job.pass().await {
        Ok(next) => next,
        Err(stop) => {
            job.note(stop);
            job.next_after_setbacks()
        }
    };
    if job.entry.order.is_none() {
        next = next.min(records::remove(term, request.dns.as_ref(), &mut job.entry).await);
    }
    if let Err(stop) = job.save().await {
        tracing::warn!(%secret, ?stop, "cannot record the state of a certificate");
        next = Next::Retry;
    }
    job.announce_setbacks(&before).await;
    term.site.report(&secret, job.entry.progress).await;
    job.memo.request = Some(request.clone());
    term.memos.borrow_mut().insert(secret, job.memo);
    next
}

/// What the CA would still hold against the Secret is kept for a week, so that asking anew resets nothing.
async fn withdraw(term: &Term<'_>, secret: &NamespacedName) -> Next {
    let key = secret.to_string();
    let mut entry = term.ledger.certificates.get(&key);
    let last: Option<Arc<Request>> = term.memos.borrow_mut().remove(secret).and_then(|memo| memo.request);
    term.site.withdraw_answers(secret).await;
    term.site.report(secret, Progress::default()).await;
    records::remove(term, last.as_ref().and_then(|request| request.dns.as_ref()), &mut entry).await;

    let is_at_ca = |setback: &Setback| matches!(setback.kind, SetbackKind::RateLimited | SetbackKind::OrderFailed);
    if let Some(setback) = &entry.progress.setback
        && !is_at_ca(setback)
    {
        entry.progress.setback = None;
    }
    entry.progress.names.retain(|_, setback| is_at_ca(setback));
    entry.progress.is_foreign = false;
    entry.order = None;
    entry.held.clear();
    entry.proofs.clear();
    let end = *entry.withdrawn.get_or_insert(now()) + WEEK;
    let is_kept = now() < end && (entry.certified.is_some() || entry.progress != Progress::default());
    let entry = if is_kept { entry } else { Entry::default() };
    match term
        .ledger
        .certificates
        .update(term.site, &key, |stored| *stored = entry)
        .await
    {
        Ok(()) if is_kept => at(end),
        Ok(()) => Next::Done,
        Err(_) => Next::Retry,
    }
}

impl Job<'_> {
    pub fn namespace(&self) -> &Name {
        &self.request.secret.namespace
    }

    pub async fn save(&self) -> Result<(), Stop> {
        let key = self.request.secret.to_string();
        let certificates = &self.term.ledger.certificates;
        certificates
            .update(self.term.site, &key, |stored| *stored = self.entry.clone())
            .await
    }

    async fn pass(&mut self) -> Result<Next, Stop> {
        self.follow_request();
        if self.memo.taken_over.as_ref() != Some(&self.request.owner_uid) {
            self.term.take_over(self.request, self.issuer, &mut self.entry).await?;
            self.memo.taken_over = Some(self.request.owner_uid.clone());
        }
        if let Some(until) = self.settling_until() {
            return Ok(at(until));
        }
        if self.is_foreign().await? {
            self.entry.order = None;
            self.entry.progress = Progress {
                is_foreign: true,
                ..Progress::default()
            };
            return Ok(at(now() + FOREIGN_RECHECK));
        }
        self.entry.progress.is_foreign = false;

        let (due, next_advice) = self.schedule().await;
        self.is_due = now() >= due;
        let on_schedule = if self.is_due {
            Next::Done
        } else {
            at(due.min(next_advice))
        };
        let is_complete = self.request.names.iter().all(|wanted| self.is_covered(&wanted.name));
        if !self.is_due && is_complete && self.entry.order.is_none() {
            self.entry.progress = Progress::default();
            self.entry.keep_names(|_| false);
            self.term.site.withdraw_answers(&self.request.secret).await;
            return Ok(on_schedule);
        }
        if !self.entry.progress.setback.as_ref().is_some_and(is_pause) {
            let Some(_turn) = self.term.take_turn(self.request) else {
                return Ok(Next::After(WAIT_FOR_TURN));
            };
            if let Some(next) = self.attempt().await? {
                return Ok(next);
            }
        }
        Ok(on_schedule.min(self.next_after_setbacks()))
    }

    /// Ends what no longer applies after a change to the request.
    fn follow_request(&mut self) {
        let request = self.request;
        let settings = digest_of_settings(request, self.issuer);
        if self.entry.settings != settings {
            self.entry.settings = settings;
            self.entry.end_pauses();
            self.memo.advice = None;
        }
        self.entry.withdrawn = None;
        self.entry.keep_names(|name| request.wanted(name).is_some());
        self.entry.proofs.retain(|name, _| request.wanted(name).is_some());
        self.entry.held.retain(|name| request.wanted(name).is_some());
        for wanted in &request.names {
            if self.entry.has_certified(&wanted.name) && self.check_rivals(wanted).is_ok() {
                self.entry.held.insert(wanted.name.clone());
            }
        }
        if let Some(order) = &self.entry.order
            && order.directory != self.issuer.directory
        {
            self.entry.order = None;
        }
        let is_same_secret =
            |last: &Arc<Request>| last.current == request.current && last.owner_uid == request.owner_uid;
        self.memo.is_ours &= self.memo.request.as_ref().is_some_and(is_same_secret);
    }

    /// While the translator still shows what the Secret had before we wrote it.
    fn settling_until(&self) -> Option<i64> {
        let certified = self.entry.certified.as_ref()?;
        let shown = self.request.current.as_ref().ok().map(|issued| &issued.id);
        let until = certified.stored + SETTLING;
        (now() < until && shown == certified.replaced.as_ref()).then_some(until)
    }

    async fn is_foreign(&mut self) -> Result<bool, Stop> {
        if !self.memo.is_ours {
            let is_foreign = self.term.site.is_foreign(self.request).await;
            self.memo.is_ours = !is_foreign.map_err(Stop::Unavailable)?;
        }
        Ok(!self.memo.is_ours)
    }

    pub fn is_covered(&self, name: &str) -> bool {
        self.request.current.as_ref().is_ok_and(|issued| issued.covers(name))
    }

    /// Whether the Secret's certificate came from the issuer that is asked for now, as far as we know.
    pub fn has_same_issuer(&self) -> bool {
        let certified = self.entry.certified.as_ref();
        certified.is_none_or(|certified| certified.directory == self.issuer.directory)
    }

    /// When the certificate is due, and when the CA is next asked about that.
    async fn schedule(&mut self) -> (i64, i64) {
        let issued = match &self.request.current {
            Ok(issued) if self.has_same_issuer() => issued,
            _ => return (0, now() + HOUR),
        };
        let known = self.memo.advice.take().filter(|advice| advice.id == issued.id);
        let advice = match known {
            Some(advice) if now() < advice.ask_again => advice,
            known => self.term.ask_for_advice(self.issuer, issued, known.as_ref()).await,
        };
        let due = renewal::time(issued, advice.window, self.entry.certified.as_ref());
        (due, self.memo.advice.insert(advice).ask_again)
    }

    fn next_after_setbacks(&self) -> Next {
        let progress = &self.entry.progress;
        match &progress.setback {
            Some(setback) => next_look(setback),
            None => progress.names.values().map(next_look).min().unwrap_or(Next::Done),
        }
    }

    /// What a certificate with these names would count as.
    pub fn claim<'n>(&self, names: impl IntoIterator<Item = &'n Name>) -> Claim<'_> {
        let renewed = self.entry.certified.as_ref();
        let renewed = renewed.filter(|_| self.is_due && self.request.current.is_ok() && self.has_same_issuer());
        let purpose = match renewed {
            Some(certified) if certified.names.iter().eq(names) => Purpose::PlainRenewal,
            Some(_) => Purpose::Renewal,
            None => Purpose::New,
        };
        Claim {
            issuer: self.issuer,
            namespace: self.namespace(),
            purpose,
        }
    }
}
