//! Feeds the console with a cluster's objects, and with what its proxies say.

use std::time::{Duration, SystemTime};

use portico_api::ObjectKey;
use portico_console::{Config, Console, Entry, Update};
use portico_controller::{Mirror, Mirrored, Prober, Survey, WatchFailures};
use portico_inspect::tree::Running;
use portico_translate::{Bundle, Settings};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::SHORTEST_PAUSE;
use crate::{
    ingress, process,
    source::{self, Context},
};

const PING_INTERVAL: Duration = Duration::from_secs(1);
/// A watch that goes on failing does so more often than this.
const WATCH_RECOVERY: Duration = Duration::from_secs(5);
/// A longer gap between two pings means that the machine has been asleep.
const LONGEST_GAP: Duration = Duration::from_secs(20);
const INSTALLATION_CHECKS: Duration = Duration::from_secs(15);

/// It never returns.
pub(super) async fn feed(console: &Console, mut survey: Survey, context: &Context, ingress: &ingress::Args) {
    // The page says when a watch fails.
    process::log_only_errors();
    loop {
        follow(console, survey, ingress).await;
        survey = loop {
            match source::take_survey(context, ingress).await {
                Ok(survey) => break survey,
                Err(error) => {
                    let outage = Some(format!("The cluster cannot be read: {error}"));
                    let warnings = Vec::new();
                    console.update(Update::Connection { outage, warnings }).await;
                    sleep(SHORTEST_PAUSE).await;
                }
            }
        };
    }
}

/// Returns when all must be read again: after an outage, or when the controller's settings or the CRDs have changed.
async fn follow(console: &Console, survey: Survey, ingress: &ingress::Args) {
    let settings = survey.settings.clone();
    let bundle = survey.bundle.clone();
    let mut config = Config {
        settings: settings.clone(),
        bundle: bundle.clone(),
        warnings: survey.warnings.clone(),
        ..Config::default()
    };
    let (first, mirror, prober) = survey.follow();
    for (key, entry) in first.into_iter().map(change) {
        match entry {
            Some(entry) => config.entries.insert(key, entry),
            None => config.entries.remove(&key),
        };
    }
    console.update(Update::Config(config.into())).await;
    tokio::select! {
        () = follow_objects(console, mirror) => {}
        () = follow_connection(console, &prober) => {}
        () = ask_proxies(console, &prober) => {}
        () = until_reinstalled(console, &prober, ingress, &settings, bundle.as_ref()) => {}
    }
}

fn change(Mirrored { key, object, json }: Mirrored) -> (ObjectKey, Option<Entry>) {
    let mut json = json.unwrap_or_default();
    let entry = object.map(|object| {
        let mut entry = super::entry(key.kind, object, &json);
        let status = json.get_mut("status").map(Value::take).unwrap_or_default();
        entry.item.status = Some(Box::new(status));
        entry
    });
    (key, entry)
}

async fn follow_objects(console: &Console, mut mirror: Mirror) {
    loop {
        let changes = mirror.changes().await.into_iter().map(change);
        console.update(Update::Objects(changes.collect())).await;
    }
}

/// Returns when an outage is over, since the watches may still be waiting on connections that have died.
async fn follow_connection(console: &Console, prober: &Prober) {
    let mut was_cut_off = false;
    let mut last_ping = SystemTime::now();
    let mut known = WatchFailures::default();
    let mut objects_fail_until = Instant::now();
    let mut secrets_fail_until = Instant::now();
    loop {
        let answer = prober.ping().await;
        was_cut_off |= answer.is_err() || last_ping.elapsed().is_ok_and(|gap| gap > LONGEST_GAP);
        last_ping = SystemTime::now();
        if was_cut_off && answer.is_ok() {
            let outage = Some("The cluster is being read again.".into());
            let warnings = Vec::new();
            return console.update(Update::Connection { outage, warnings }).await;
        }
        let now = Instant::now();
        if let Ok(failures) = answer {
            if failures.of_objects > known.of_objects {
                objects_fail_until = now + WATCH_RECOVERY;
            }
            if failures.of_secrets > known.of_secrets {
                secrets_fail_until = now + WATCH_RECOVERY;
            }
            known = failures;
        }
        let outage = match answer {
            Err(cause) => Some(format!("The API server cannot be reached: {cause}")),
            Ok(_) if now < objects_fail_until => Some(
                "A watch of the API server has failed. The console needs the right to watch all that it lists.".into(),
            ),
            Ok(_) => None,
        };
        let mut warnings = Vec::new();
        if now < secrets_fail_until {
            warnings.push(
                "Secrets and ConfigMaps cannot be watched, so certificates and what needs them may be missing or old"
                    .into(),
            );
        }
        console.update(Update::Connection { outage, warnings }).await;
        sleep(PING_INTERVAL).await;
    }
}

async fn ask_proxies(console: &Console, prober: &Prober) {
    loop {
        console.until_viewed().await;
        let began = Instant::now();
        let mut warnings = Vec::new();
        let (controller, proxies) = prober.ask_proxies(&mut warnings).await;
        let running = Running { controller, proxies };
        console.update(Update::Proxies { running, warnings }).await;
        // A large cluster is asked less often, to spare its API server.
        sleep(SHORTEST_PAUSE.max(began.elapsed() * 3)).await;
    }
}

async fn until_reinstalled(
    console: &Console,
    prober: &Prober,
    ingress: &ingress::Args,
    settings: &Settings,
    bundle: Option<&Bundle>,
) {
    loop {
        console.until_viewed().await;
        let (mut installed, crds) = prober.installed().await;
        if let Some(installed) = &mut installed {
            installed.ingress = ingress.options(installed.ingress.take());
        }
        let has_other_crds = crds.is_some_and(|now| bundle.is_none_or(|then| then.crds != now.crds));
        if has_other_crds || installed.is_some_and(|now| now != *settings) {
            return;
        }
        if let Some(progress) = prober.progress(settings).await {
            console.update(Update::Certificates(progress)).await;
        }
        sleep(INSTALLATION_CHECKS).await;
    }
}
