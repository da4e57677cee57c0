//! Tells a client that reads slowly from one that has stopped.
//!
//! A full socket takes more only once much of what it holds has gone, which can take a slow client minutes. So while
//! it is full, the kernel is asked now and then whether the client has made room for more.

use std::{task::Context, time::Duration};

use tokio::time::Instant;

use crate::{Alarm, Stream, roughly_now, tcp_info};

const LOOKS_IN_TIMEOUT: u32 = 20;
/// A window moves by less than this through rounding alone.
const LEAST_PROGRESS: u64 = 4 << 10;

/// A time during which a socket takes nothing.
pub struct Blockage {
    since: Instant,
    last_look: Instant,
    /// Where the client's window ended at `since`.
    window_end: Option<u64>,
    alarm: Alarm,
}

impl Blockage {
    pub fn begin() -> Self {
        let now = roughly_now();
        Self {
            since: now,
            last_look: now,
            window_end: None,
            alarm: Alarm::default(),
        }
    }

    /// When the client was last seen to read.
    pub fn since(&self) -> Instant {
        self.since
    }

    /// Brings [`Self::since`] up to date, and has the task woken when it is time to do so again.
    pub fn watch(&mut self, cx: &mut Context<'_>, stream: &Stream, stall_timeout: Duration) {
        let interval = stall_timeout / LOOKS_IN_TIMEOUT;
        while self.alarm.poll(cx, self.last_look + interval).is_ready() {
            self.last_look = Instant::now();
            match (self.window_end, tcp_info::window_end(stream.socket())) {
                (None, first) => self.window_end = first,
                (Some(known), Some(latest)) if latest >= known + LEAST_PROGRESS => {
                    self.window_end = Some(latest);
                    self.since = self.last_look;
                }
                (Some(_), _) => {}
            }
        }
    }
}
