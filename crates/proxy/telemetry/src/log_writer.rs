//! Writes lines from a thread of its own. When the reader falls behind, lines are lost and nobody waits.

use std::{
    io::{self, BufWriter, Write},
    iter,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
        mpsc::{Receiver, SyncSender, TrySendError, sync_channel},
    },
    thread,
    time::{Duration, Instant},
};

const MOST_MESSAGES: usize = 4096;
const MOST_BYTES: usize = 4 << 20;
/// A pipe takes this much in one piece, so another writer's text cannot land inside a line.
const PIECE_BYTES: usize = 4096;
const RETRY_INTERVAL: Duration = Duration::from_millis(2);
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

enum Message {
    /// One whole line, or several.
    Lines(Vec<u8>),
    /// With where to say that it is done.
    Flush(SyncSender<()>),
}

pub struct LogWriter {
    messages: SyncSender<Message>,
    backlog: Arc<Backlog>,
}

#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    /// The last write failed, as it does to a closed pipe or a full disk.
    is_failing: AtomicBool,
}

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
        if STDOUT.get().is_some_and(|writer| !writer.flush()) {
            Self::stderr().send(b"warning: log lines are lost, because standard output was not read in time\n".into());
        }
        if let Some(writer) = STDERR.get() {
            writer.flush();
        }
    }

    fn new(output: impl Write + Send + 'static) -> Self {
        let (messages, inbox) = sync_channel(MOST_MESSAGES);
        let backlog = Arc::new(Backlog::default());
        let of_thread = backlog.clone();
        // Without the thread, every line counts as lost.
        let _ = thread::Builder::new()
            .name("log".into())
            .spawn(move || copy(&inbox, &of_thread, output));
        Self { messages, backlog }
    }

    /// Takes one whole line, or several. Returns whether there was room, and the output works.
    pub fn send(&self, lines: Vec<u8>) -> bool {
        let length = lines.len();
        let before = self.backlog.bytes.fetch_add(length, Relaxed);
        if before < MOST_BYTES && self.messages.try_send(Message::Lines(lines)).is_ok() {
            return !self.backlog.is_failing.load(Relaxed);
        }
        self.backlog.bytes.fetch_sub(length, Relaxed);
        false
    }

    /// Returns whether it was done in time.
    fn flush(&self) -> bool {
        let deadline = Instant::now() + FLUSH_TIMEOUT;
        let (done, flushed) = sync_channel(1);
        while Instant::now() < deadline {
            match self.messages.try_send(Message::Flush(done.clone())) {
                Ok(()) => break,
                Err(TrySendError::Full(_)) => thread::sleep(RETRY_INTERVAL),
                Err(TrySendError::Disconnected(_)) => return false,
            }
        }
        let rest = deadline.saturating_duration_since(Instant::now());
        flushed.recv_timeout(rest).is_ok()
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

fn copy(messages: &Receiver<Message>, backlog: &Backlog, output: impl Write) {
    let mut output = BufWriter::with_capacity(PIECE_BYTES, output);
    for first in messages {
        let mut has_failed = false;
        for message in iter::once(first).chain(messages.try_iter()) {
            match message {
                Message::Lines(lines) => {
                    has_failed |= write_in_pieces(&lines, &mut output).is_err();
                    backlog.bytes.fetch_sub(lines.len(), Relaxed);
                }
                Message::Flush(done) => {
                    let _ = output.flush();
                    let _ = done.send(());
                }
            }
        }
        has_failed |= output.flush().is_err();
        backlog.is_failing.store(has_failed, Relaxed);
    }
}

/// Each piece ends with a line.
fn write_in_pieces(mut lines: &[u8], output: &mut impl Write) -> io::Result<()> {
    while lines.len() > PIECE_BYTES {
        let last = memchr::memrchr(b'\n', &lines[..PIECE_BYTES]).or_else(|| memchr::memchr(b'\n', lines));
        let (piece, rest) = lines.split_at(last.map_or(lines.len(), |last| last + 1));
        output.write_all(piece)?;
        lines = rest;
    }
    output.write_all(lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_for_a_closed_pipe_count_as_lost() {
        let (reader, pipe) = io::pipe().unwrap();
        let writer = LogWriter::new(pipe);
        assert!(writer.send(b"one\n".into()));
        drop(reader);
        // The thread notes a failure after the batch that had it.
        let mut attempts = 0..1000;
        while writer.send(b"more\n".into()) {
            writer.flush();
            assert!(attempts.next().is_some(), "the failure was never noticed");
        }
    }
}
