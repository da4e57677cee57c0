//! A program that keeps running, and what it prints.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, BufReader},
    process::{Child, Command},
    sync::watch,
};

use crate::{PATIENCE, soon};

/// It is killed when this is dropped.
pub struct Program {
    pub process: Child,
    /// Standard output and standard error together.
    lines: watch::Receiver<Vec<String>>,
    lines_read: usize,
}

impl Program {
    pub fn start(command: &mut Command) -> Self {
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.kill_on_drop(true).spawn().unwrap();
        let (sender, lines) = watch::channel(Vec::new());
        tokio::spawn(collect(process.stdout.take().unwrap(), sender.clone()));
        tokio::spawn(collect(process.stderr.take().unwrap(), sender));
        Self {
            process,
            lines,
            lines_read: 0,
        }
    }

    pub fn output(&self) -> String {
        self.lines.borrow().join("\n")
    }

    /// Waits for a line with this text, after the last one that was waited for. Returns the line.
    pub async fn expect(&mut self, text: &str) -> String {
        let index = self.find(text, self.lines_read).await;
        self.lines_read = index + 1;
        self.lines.borrow()[index].clone()
    }

    /// Waits for a line with this text, anywhere in the output.
    pub async fn has_said(&mut self, text: &str) {
        self.find(text, 0).await;
    }

    async fn find(&mut self, text: &str, from: usize) -> usize {
        let position = |lines: &Vec<String>| lines[from..].iter().position(|line| line.contains(text));
        let waiting = self.lines.wait_for(|lines| position(lines).is_some());
        let found = tokio::time::timeout(PATIENCE, waiting).await;
        let found = found.ok().and_then(|lines| position(&*lines.ok()?));
        from + found.unwrap_or_else(|| panic!("no {text:?} in:\n{}", self.output()))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.process.id().unwrap() as i32).unwrap(), signal).unwrap();
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        soon(self.process.wait()).await.unwrap().code()
    }
}

async fn collect(output: impl AsyncRead + Unpin, all: watch::Sender<Vec<String>>) {
    let mut lines = BufReader::new(output).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        all.send_modify(|all| all.push(line));
    }
}
