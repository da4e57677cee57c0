//! Uses each refresh token once, however many of a browser's requests need it at the same time.
//!
//! The threads share one table, and its lock is taken only by a request whose session is due.

use std::{
    collections::HashMap,
    rc::Rc,
    sync::{Arc, LazyLock, Mutex, PoisonError},
    time::Duration,
};

use portico_ir::Name;
use portico_net::Id;
use tokio::{sync::watch, time::Instant};

use super::{
    Settings,
    provider::{Grant, GrantError, Providers},
    session::Session,
};

/// For the requests that were sent before the browser had the new cookie.
const OUTCOME_KEPT: Duration = Duration::from_secs(60);
const FAILURE_KEPT: Duration = Duration::from_secs(1);
/// For each policy, so that one slow provider holds up no other's users.
const MOST_REFRESHES: usize = 1024;

#[derive(Clone, PartialEq)]
pub(super) enum Refreshed {
    /// The new session, sealed.
    Renewed(Arc<str>),
    Refused,
    Unavailable,
}

#[derive(Clone)]
struct Outcome {
    refreshed: Refreshed,
    kept_until: Instant,
}

/// It holds `None` while the provider is being asked.
type Refresh = watch::Receiver<Option<Outcome>>;

/// One policy's, by refresh token.
type Refreshes = HashMap<Id, Refresh>;

/// By policy.
static REFRESHES: LazyLock<Mutex<HashMap<Name, Refreshes>>> = LazyLock::new(Mutex::default);

pub(super) async fn once(settings: &Arc<Settings>, session: &Session, providers: &Rc<Providers>) -> Refreshed {
    let Some(token) = &session.refresh_token else {
        return Refreshed::Refused;
    };
    let id = Id::of_settings(&(token, session.expiry));
    let Some(mut refresh) = join_or_start(id, settings, session, providers) else {
        return Refreshed::Unavailable;
    };
    match refresh.wait_for(Option::is_some).await.as_deref() {
        Ok(Some(outcome)) => outcome.refreshed.clone(),
        Ok(None) | Err(_) => Refreshed::Unavailable,
    }
}

/// `None` if the table is full of refreshes that are under way.
fn join_or_start(id: Id, settings: &Arc<Settings>, session: &Session, providers: &Rc<Providers>) -> Option<Refresh> {
    let mut policies = REFRESHES.lock().unwrap_or_else(PoisonError::into_inner);
    let refreshes = policies.entry(settings.spec.owner.clone()).or_default();
    if let Some(refresh) = refreshes.get(&id).filter(|refresh| is_current(refresh)) {
        return Some(refresh.clone());
    }
    if refreshes.len() >= MOST_REFRESHES {
        let ended = refreshes
            .iter()
            .filter_map(|(id, refresh)| Some((kept_until(refresh)?, *id)));
        let (_, oldest) = ended.min_by_key(|(until, _)| *until)?;
        refreshes.remove(&oldest);
    }
    let (sender, refresh) = watch::channel(None);
    refreshes.insert(id, refresh.clone());
    // It has a task of its own, so that a client which hangs up does not lose a token that works only once.
    tokio::task::spawn_local(run(settings.clone(), session.clone(), providers.clone(), sender));
    Some(refresh)
}

fn kept_until(refresh: &Refresh) -> Option<Instant> {
    refresh.borrow().as_ref().map(|outcome| outcome.kept_until)
}

fn is_current(refresh: &Refresh) -> bool {
    kept_until(refresh).is_none_or(|until| Instant::now() < until)
}

pub(super) fn sweep() {
    let mut policies = REFRESHES.lock().unwrap_or_else(PoisonError::into_inner);
    for refreshes in policies.values_mut() {
        refreshes.retain(|_, refresh| is_current(refresh));
    }
    policies.retain(|_, refreshes| !refreshes.is_empty());
}

async fn run(
    settings: Arc<Settings>,
    session: Session,
    providers: Rc<Providers>,
    sender: watch::Sender<Option<Outcome>>,
) {
    let renewed = match providers.get(&settings).await {
        Ok(provider) => provider.redeem(Grant::Refresh(&session)).await,
        Err(_) => Err(GrantError::Unavailable),
    };
    let (refreshed, kept_for) = match renewed {
        Ok(renewed) => match settings.seal_session(&renewed) {
            Ok(sealed) => {
                let life = renewed.expiry.saturating_sub(renewed.refreshed);
                (Refreshed::Renewed(sealed.into()), OUTCOME_KEPT.min(life))
            }
            Err(_) => (Refreshed::Refused, OUTCOME_KEPT),
        },
        Err(GrantError::Refused) => (Refreshed::Refused, OUTCOME_KEPT),
        Err(GrantError::Unavailable) => (Refreshed::Unavailable, FAILURE_KEPT),
    };
    sender.send_replace(Some(Outcome {
        refreshed,
        kept_until: Instant::now() + kept_for,
    }));
}
