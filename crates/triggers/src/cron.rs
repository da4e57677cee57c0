//! Timers.

use std::{convert::Infallible, time::Duration};

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Seconds, Year},
};
use jiff::Timestamp;
use jiff1::{
    ZonedDateTime,
    tz::{TimeZone, TimeZoneDatabase},
};
use portico_api::function::trigger::{CronTrigger, Trigger, TriggerState, TriggerStatus};
use tokio::time::{Instant, sleep};

use crate::{
    Endpoint, Report,
    courier::{Courier, Verdict},
    event::Event,
};

/// The machine's clock can be set, and a sleep would not notice.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

pub struct Schedule {
    cron: Cron,
    zone: TimeZone,
}

impl Schedule {
    /// The error begins with the field's name.
    pub fn parse(spec: &CronTrigger) -> Result<Self, String> {
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            // As in Vixie cron, `30 2,14 * * *` runs twice on every day, also when the clocks change.
            .fixed_time_rule(FixedTimeRule::NoWildcard)
            .build();
        let schedule = Self {
            cron: parser
                .parse(spec.schedule.trim())
                .map_err(|error| format!("schedule: write five fields, such as 30 2 * * MON-FRI ({error})"))?,
            // The image may have no zones of its own.
            zone: TimeZoneDatabase::bundled()
                .get(zone_name(spec))
                .map_err(|_| "timeZone: it must be the name of a time zone, such as Europe/Berlin")?,
        };
        match schedule.after(Timestamp::now()) {
            Some(_) => Ok(schedule),
            None => Err("schedule: there is no such day".into()),
        }
    }

    fn after(&self, time: Timestamp) -> Option<Timestamp> {
        let tick = self.cron.find_next_occurrence(&self.local(time)?, false).ok()?;
        instant_of(&tick)
    }

    /// Of the ticks that are due, only the last.
    fn due(&self, done_until: Timestamp, now: Timestamp) -> Option<Timestamp> {
        let first = self.after(done_until).filter(|first| *first <= now)?;
        let last = self.cron.find_previous_occurrence(&self.local(now)?, true).ok();
        let last = last.as_ref().and_then(instant_of);
        Some(first.max(last.unwrap_or(first)))
    }

    fn local(&self, time: Timestamp) -> Option<ZonedDateTime> {
        let second = jiff1::Timestamp::from_second(time.as_second()).ok()?;
        Some(second.to_zoned_datetime(self.zone.clone()))
    }
}

fn instant_of(tick: &ZonedDateTime) -> Option<Timestamp> {
    Timestamp::from_second(tick.timestamp().as_second()).ok()
}

fn zone_name(spec: &CronTrigger) -> &str {
    spec.time_zone.as_deref().unwrap_or("UTC")
}

pub struct Timer {
    schedule: Schedule,
    courier: Courier,
    /// The start of each event's id. It is the same for every leader.
    identity: String,
    data: String,
}

impl Timer {
    /// `report` has its own last status, and `stored` those of all the function's triggers. `source` names the function.
    pub fn new(
        trigger: &Trigger,
        spec: &CronTrigger,
        source: &str,
        endpoint: Endpoint,
        report: Report,
        stored: &[TriggerStatus],
    ) -> Result<Self, String> {
        let schedule = Schedule::parse(spec)?;
        let written = Some(format!("{} in {}", spec.schedule.trim(), zone_name(spec)));
        report.update(|status| {
            // A new schedule owes nothing for the past, unless it has only moved in its list and so changed its name.
            if status.schedule != written || status.done_until.is_none() {
                let moved = stored.iter().find(|other| other.schedule == written);
                let inherited = moved.and_then(|other| other.done_until.clone());
                status.done_until = inherited.or_else(|| Some(format!("{:.0}", Timestamp::now())));
                status.schedule = written;
            }
            status.state = TriggerState::Ready;
        });
        Ok(Self {
            schedule,
            identity: format!("{source}/{}", trigger.name),
            courier: Courier::new(
                endpoint,
                trigger,
                format!("/cron/{source}/{}", trigger.name),
                None,
                report,
            ),
            data: spec.data.clone().unwrap_or("{}".into()),
        })
    }

    /// One tick is delivered at a time.
    pub async fn run(self) -> Infallible {
        let report = &self.courier.report;
        let stored = report.status().done_until.and_then(|time| time.parse().ok());
        let mut done_until = stored.unwrap_or_else(Timestamp::now);
        loop {
            let now = Timestamp::now();
            let next = self.schedule.after(now.max(done_until));
            let until_next = next.and_then(|next| Duration::try_from(next.duration_since(now)).ok());
            let next_tick = next.map(|next| next.to_string());
            if report.status().next_tick != next_tick {
                report.update(|status| status.next_tick = next_tick);
            }
            let Some(tick) = self.schedule.due(done_until, now) else {
                sleep(until_next.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP)).await;
                continue;
            };
            self.fire(tick, until_next.map(|wait| Instant::now() + wait)).await;
            done_until = tick;
            report.update(|status| status.done_until = Some(tick.to_string()));
        }
    }

    async fn fire(&self, tick: Timestamp, next_tick: Option<Instant>) {
        let event = Event {
            id: format!("{}/{tick}", self.identity),
            subject: None,
            time: Some(tick),
            headers: Vec::new(),
            data: self.data.clone().into(),
        };
        let report = &self.courier.report;
        match self.courier.deliver(&event, next_tick).await {
            Verdict::Delivered(_) => {}
            Verdict::Failed(cause) => report.dropped(&event.id, &cause),
            Verdict::Expired => report.dropped(&event.id, "the function could not be reached before the next tick"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn schedule(schedule: &str, zone: &str) -> Result<Schedule, String> {
        Schedule::parse(&serde_json::from_value(json!({"schedule": schedule, "timeZone": zone})).unwrap())
    }

    /// The ticks that fire if the timer looks every minute, for so many hours.
    fn fired(schedule: &Schedule, start: &str, hours: u64) -> Vec<String> {
        let start: Timestamp = start.parse().unwrap();
        let mut done_until = start;
        let mut ticks = Vec::new();
        for minute in 0..hours * 60 {
            if let Some(tick) = schedule.due(done_until, start + Duration::from_secs(minute * 60 + 1)) {
                ticks.push(tick.to_string());
                done_until = tick;
            }
        }
        ticks
    }

    #[test]
    fn a_daily_tick_fires_once_on_the_days_when_the_clocks_change() {
        let nightly = schedule("30 2 * * *", "Europe/Berlin").unwrap();
        assert_eq!(
            fired(&nightly, "2026-03-28T12:00:00Z", 48),
            ["2026-03-29T01:00:00Z", "2026-03-30T00:30:00Z"]
        );
        assert_eq!(
            fired(&nightly, "2026-10-24T12:00:00Z", 48),
            ["2026-10-25T00:30:00Z", "2026-10-26T01:30:00Z"]
        );
    }

    #[test]
    fn after_an_outage_only_the_last_missed_tick_fires() {
        let hourly = schedule("0 * * * *", "UTC").unwrap();
        let now = "2026-05-04T09:10:00Z".parse().unwrap();
        let tick = hourly.due("2026-05-01T00:00:00Z".parse().unwrap(), now).unwrap();
        assert_eq!(tick.to_string(), "2026-05-04T09:00:00Z");
        assert_eq!(hourly.due(tick, now), None);
    }

    #[test]
    fn a_mistake_names_its_field() {
        for (written, zone, field) in [
            ("* * * * * *", "UTC", "schedule"),
            ("61 * * * *", "UTC", "schedule"),
            ("0 0 30 2 *", "UTC", "schedule"),
            ("0 0 * * FUN", "UTC", "schedule"),
            ("@daily", "Europe/Berlyn", "timeZone"),
        ] {
            let error = schedule(written, zone).err().unwrap();
            assert!(error.starts_with(field), "{written}: {error}");
        }
    }
}
