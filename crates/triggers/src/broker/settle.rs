//! Takes one message to its end.

use anyhow::Result;
use bytes::Bytes;
use tokio::time::sleep;

use super::{RECONNECTION, Subscriber, bounded, largest_event};
use crate::{
    courier::Verdict,
    event::{Event, Reply},
    report::{Outcome, printable},
};

/// One that a broker has given out, with the way back to that broker.
pub(super) trait Message: Sync {
    fn id(&self) -> String;

    /// The error says why it can never be delivered.
    fn event(&self) -> Result<Event, String>;

    /// Adds a copy of it, with these headers too. With [`Content::None`], it has only those.
    fn copy_to(&self, destination: &str, notes: &[Note], content: Content) -> impl Future<Output = Result<()>> + Send;

    fn publish(&self, destination: &str, reply: &Reply) -> impl Future<Output = Result<()>> + Send;
}

pub(super) type Note = (&'static str, Bytes);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Content {
    Whole,
    None,
}

impl Subscriber {
    /// When it returns, the message may be acknowledged.
    pub(super) async fn settle(&self, message: &impl Message) {
        let Err(cause) = self.process(message).await else {
            return;
        };
        match &self.subscription().dead_letter {
            Some(destination) => self.dead_letter(message, destination, &cause).await,
            None => self.courier.report.dropped(&message.id(), &cause),
        }
    }

    async fn process(&self, message: &impl Message) -> Result<(), String> {
        let event = message.event()?;
        if event.data.len() > largest_event(self.subscription()) {
            return Err(format!(
                "it has {} bytes, which is more than maxEventBytes",
                event.data.len()
            ));
        }
        match (self.courier.deliver(&event, None).await, &self.subscription().output) {
            (Verdict::Delivered(Some(reply)), Some(output)) => self.publish(message, output, &reply).await,
            (Verdict::Delivered(_), _) => Ok(()),
            (Verdict::Failed(cause), _) => Err(cause),
            (Verdict::Expired, _) => Err("its time was up".into()),
        }
    }

    async fn publish(&self, message: &impl Message, output: &str, reply: &Reply) -> Result<(), String> {
        let mut failures = 0;
        loop {
            let Err(error) = bounded(message.publish(output, reply)).await else {
                return Ok(());
            };
            let cause = format!("cannot publish the reply to {output}: {error:#}");
            self.courier.report.error(&cause);
            failures += 1;
            if failures >= self.courier.attempts() {
                return Err(cause);
            }
            sleep(self.courier.backoff().delay(failures)).await;
        }
    }

    /// It tries for good, since the event would otherwise be lost.
    async fn dead_letter(&self, message: &impl Message, destination: &str, cause: &str) {
        let notes = [
            ("portico-source", Bytes::from(self.broker.queue().to_owned())),
            ("portico-id", message.id().into()),
            ("portico-error", printable(cause).into()),
        ];
        let report = &self.courier.report;
        report.error(&format!("event {} goes to the dead letters: {cause}", message.id()));
        let mut failures: u32 = 0;
        while let Err(error) = bounded(message.copy_to(destination, &notes, Content::Whole)).await {
            report.error(&format!("cannot add to the dead letters in {destination}: {error:#}"));
            failures = failures.saturating_add(1);
            // It may be too large for the destination. Its id then leads to it.
            if failures > 1
                && bounded(message.copy_to(destination, &notes, Content::None))
                    .await
                    .is_ok()
            {
                // Or the destination has only just recovered.
                let _ = bounded(message.copy_to(destination, &notes, Content::Whole)).await;
                break;
            }
            sleep(RECONNECTION.delay(failures)).await;
        }
        report.count(Outcome::DeadLettered);
    }
}
