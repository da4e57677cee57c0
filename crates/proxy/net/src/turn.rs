//! Keeps one task from holding up the others on its thread.
//!
//! tokio ends a task's turn after 128 operations, however much work each of them is. These functions weigh the work.

use std::{
    cell::RefCell,
    mem,
    task::{Context, Poll, Waker, ready},
    time::{Duration, Instant},
};

use tokio::task::{coop, spawn_local, yield_now};

/// So many bytes count as one operation, which makes a turn 1 MiB at most.
const BYTES_PER_OPERATION: usize = 8 << 10;
/// The time that all of a thread's long work may take before its sockets are looked at again.
const LONG_WORK_ALLOWANCE: Duration = Duration::from_millis(1);

/// Counts one step of a loop that may never have to wait. It is pending once the task's turn is over.
pub fn poll_step(cx: &mut Context<'_>) -> Poll<()> {
    ready!(coop::poll_proceed(cx)).made_progress();
    Poll::Ready(())
}

/// Counts bytes that have been read against the task's turn.
pub fn count_bytes(cx: &mut Context<'_>, bytes: usize) {
    for _ in 0..bytes / BYTES_PER_OPERATION {
        if poll_step(cx).is_pending() {
            return;
        }
    }
}

thread_local! {
    static LONG_WORK: RefCell<LongWork> = RefCell::default();
}

#[derive(Default)]
struct LongWork {
    spent: Duration,
    waiting: Vec<Waker>,
}

/// Runs one step of work such as compression, as soon as the thread has time for it.
///
/// The allowance is shared, so that a request waits no longer behind a hundred such tasks than behind one.
pub fn poll_long_work<T>(cx: &mut Context<'_>, step: impl FnOnce() -> T) -> Poll<T> {
    ready!(LONG_WORK.with_borrow_mut(|work| work.poll_allowance(cx)));
    let began = Instant::now();
    let outcome = step();
    LONG_WORK.with_borrow_mut(|work| work.spent += began.elapsed());
    Poll::Ready(outcome)
}

impl LongWork {
    fn poll_allowance(&mut self, cx: &Context<'_>) -> Poll<()> {
        if self.spent < LONG_WORK_ALLOWANCE {
            return Poll::Ready(());
        }
        if self.waiting.is_empty() {
            spawn_local(renew_allowance());
        }
        self.waiting.push(cx.waker().clone());
        Poll::Pending
    }
}

async fn renew_allowance() {
    // tokio polls the sockets before it comes back to a task that has yielded.
    yield_now().await;
    let mut waiting = LONG_WORK.with_borrow_mut(mem::take).waiting;
    // The first is the one that used the allowance up.
    waiting.rotate_left(1);
    for task in waiting {
        task.wake();
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, future::poll_fn, rc::Rc};

    use super::*;

    #[tokio::test(flavor = "local")]
    async fn other_tasks_wait_for_one_allowance_however_many_have_long_work() {
        const TASKS: u32 = 20;
        let steps = Rc::new(Cell::new(0));
        for _ in 0..TASKS {
            let steps = steps.clone();
            let step = move || {
                let began = Instant::now();
                while began.elapsed() < LONG_WORK_ALLOWANCE {}
                steps.update(|count| count + 1);
            };
            spawn_local(async move {
                for _ in 0..2 {
                    poll_fn(|cx| poll_long_work(cx, &step)).await;
                }
            });
        }
        let bystander = spawn_local(async move {
            while steps.get() < 2 * TASKS {
                let before = steps.get();
                yield_now().await;
                assert!(steps.get() <= before + 1);
            }
        });
        bystander.await.unwrap();
    }
}
