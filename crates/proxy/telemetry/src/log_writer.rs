//! Writes lines from a thread of its own. When the reader falls behind, lines are lost and nobody waits.

use std::{
    io::{self, BufWriter, Write},
    iter,
    sync::{
        OnceLock,
        mpsc::{Receiver, SyncSender, TrySendError, sync_channel},
    },
    thread,
    time::{Duration, Instant},
};

const CAPACITY: usize = 4096;
/// Lines gather meanwhile, so that a busy sender wakes the thread once for many.
const PAUSE: Duration = Duration::from_millis(2);
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

enum Message {
    Line(Vec<u8>),
    /// With where to say that it is done.
    Flush(SyncSender<()>),
}

pub struct LogWriter(SyncSender<Message>);

static STDOUT: OnceLock<LogWriter> = OnceLock::new();
static STDERR: OnceLock<LogWriter> = OnceLock::new();

impl LogWriter {
    pub fn stdout() -> &'static Self {
        STDOUT.get_or_init(|| Self::new(io::stdout()))
    }

    pub fn stderr() -> &'static Self {
        STDERR.get_or_init(|| Self::new(io::stderr()))
    }

    /// Waits a moment for what has been sent to either to be written.
    pub fn flush_all() {
        for writer in [STDOUT.get(), STDERR.get()].into_iter().flatten() {
            writer.flush();
        }
    }

    fn new(output: impl Write + Send + 'static) -> Self {
        let (sender, messages) = sync_channel(CAPACITY);
        // Without the thread, every line counts as lost.
        let _ = thread::Builder::new()
            .name("log".into())
            .spawn(move || copy(&messages, output));
        Self(sender)
    }

    /// Returns whether there was room.
    pub fn send(&self, line: Vec<u8>) -> bool {
        self.0.try_send(Message::Line(line)).is_ok()
    }

    fn flush(&self) {
        let deadline = Instant::now() + FLUSH_TIMEOUT;
        let (done, flushed) = sync_channel(1);
        while Instant::now() < deadline {
            match self.0.try_send(Message::Flush(done.clone())) {
                Ok(()) => break,
                Err(TrySendError::Full(_)) => thread::sleep(PAUSE),
                Err(TrySendError::Disconnected(_)) => return,
            }
        }
        let _ = flushed.recv_timeout(deadline.saturating_duration_since(Instant::now()));
    }
}

impl Write for &LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.send(line.into());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// There is nobody to tell if the output fails.
fn copy(messages: &Receiver<Message>, output: impl Write) {
    // A pipe takes this much in one piece, so another writer's text cannot land inside a line.
    let mut output = BufWriter::with_capacity(4096, output);
    for first in messages {
        for message in iter::once(first).chain(messages.try_iter()) {
            match message {
                Message::Line(line) => {
                    let _ = output.write_all(&line);
                }
                Message::Flush(done) => {
                    let _ = output.flush();
                    let _ = done.send(());
                }
            }
        }
        let _ = output.flush();
        thread::sleep(PAUSE);
    }
}
