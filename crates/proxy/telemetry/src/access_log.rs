//! One thread's access log. Its lines go to the writer's thread in batches.

use std::{cell::RefCell, sync::Arc, time::Duration};

use portico_ir::LogFormat;
use tokio::{sync::Notify, time::sleep};

use crate::{Counters, LogWriter, entry::Entry, log_line::LineEncoder};

const BATCH_BYTES: usize = 64 << 10;
/// The least time between two batches that are not full. A line after a quiet spell does not wait.
const INTERVAL: Duration = Duration::from_millis(250);

pub struct AccessLog {
    counters: Arc<Counters>,
    batch: RefCell<Batch>,
    batch_has_begun: Notify,
}

#[derive(Default)]
struct Batch {
    encoder: LineEncoder,
    text: Vec<u8>,
    lines: u64,
}

impl AccessLog {
    pub(crate) fn new(counters: Arc<Counters>) -> Self {
        Self {
            counters,
            batch: RefCell::default(),
            batch_has_begun: Notify::new(),
        }
    }

    pub(crate) fn add(&self, entry: &Entry, format: LogFormat) {
        let batch = &mut *self.batch.borrow_mut();
        if batch.lines == 0 {
            self.batch_has_begun.notify_one();
        }
        batch.encoder.encode(entry, format, &mut batch.text);
        batch.lines += 1;
        if batch.text.len() >= BATCH_BYTES {
            self.send(batch);
        }
    }

    pub fn flush(&self) {
        self.send(&mut self.batch.borrow_mut());
    }

    /// It never returns, and sleeps while there are no lines.
    pub async fn flush_regularly(&self) {
        loop {
            self.batch_has_begun.notified().await;
            self.flush();
            sleep(INTERVAL).await;
        }
    }

    fn send(&self, batch: &mut Batch) {
        if batch.lines == 0 {
            return;
        }
        let had_room = LogWriter::stdout().send(batch.text.clone());
        if !had_room {
            self.counters.log_lines_dropped.add(batch.lines);
        }
        batch.text.clear();
        batch.lines = 0;
    }
}
