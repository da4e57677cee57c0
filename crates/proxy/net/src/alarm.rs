//! A deadline that costs nothing to put off.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, Waker},
};

use tokio::{
    task::coop::unconstrained,
    time::{Instant, Sleep, sleep_until},
};

/// Deadlines move with every request, and nearly always later. So the timer stays where it was, and is set again only
/// when it goes off too early.
#[derive(Default)]
pub struct Alarm(Option<Timer>);

struct Timer {
    sleep: Pin<Box<Sleep>>,
    /// The task that it will wake.
    task: Waker,
}

impl Alarm {
    pub fn poll(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        if let Some(Timer { sleep, task }) = &self.0
            && task.will_wake(cx.waker())
            && sleep.deadline() <= deadline
            && !sleep.is_elapsed()
        {
            return Poll::Pending;
        }
        let Timer { sleep, task } = self.0.get_or_insert_with(|| Timer {
            sleep: Box::pin(sleep_until(deadline)),
            task: Waker::noop().clone(),
        });
        task.clone_from(cx.waker());
        if deadline < sleep.deadline() {
            sleep.as_mut().reset(deadline);
        }
        // A task that has used up its turn would not get to set the timer.
        while Pin::new(&mut unconstrained(sleep.as_mut())).poll(cx).is_ready() {
            if sleep.deadline() >= deadline {
                return Poll::Ready(());
            }
            sleep.as_mut().reset(deadline);
        }
        Poll::Pending
    }
}

/// Gives `None` if there is a deadline, and it passes first. Work that does not wait sets no timer.
pub async fn until<T>(deadline: Option<Instant>, mut work: Pin<&mut impl Future<Output = T>>) -> Option<T> {
    let mut alarm = Alarm::default();
    poll_fn(|cx| match (work.as_mut().poll(cx), deadline) {
        (Poll::Ready(outcome), _) => Poll::Ready(Some(outcome)),
        (Poll::Pending, Some(deadline)) => alarm.poll(cx, deadline).map(|()| None),
        (Poll::Pending, None) => Poll::Pending,
    })
    .await
}
