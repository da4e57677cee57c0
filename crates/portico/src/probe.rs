//! `portico probe`, and the socket that it asks. On the host's network, a port would not tell one proxy from its successor.

use std::{
    io::{self, Read},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, anyhow};
use serde_json::json;
use tokio::{io::AsyncWriteExt, net::UnixListener};

use crate::{admin::Admin, report::complain};

const PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    question: Question,
    /// The proxy's --probe-socket.
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Question {
    /// As /healthz.
    Alive,
    /// As /readyz.
    Ready,
}

/// The proxy writes why it is not alive and why it is not ready, as a JSON list, and closes the connection.
pub fn answer(path: &Path, admin: Arc<Admin>) -> anyhow::Result<()> {
    // A container that has restarted finds its earlier one.
    let _ = std::fs::remove_file(path);
    let listener = UnixListener::bind(path).map_err(|error| anyhow!("cannot open {}: {error}", path.display()))?;
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((mut stream, _)) => {
                    let verdicts = json!([admin.why_not_alive(), admin.why_not_ready()]);
                    let _ = stream.write_all(verdicts.to_string().as_bytes()).await;
                }
                // It is out of files, and will have some again.
                Err(_) => tokio::time::sleep(PATIENCE / 10).await,
            }
        }
    });
    Ok(())
}

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let text = ask(&args.socket).map_err(|error| anyhow!("cannot ask {}: {error}", args.socket.display()))?;
    let [not_alive, not_ready]: [Option<String>; 2] = serde_json::from_str(&text).context("the answer is malformed")?;
    let problem = match args.question {
        Question::Alive => not_alive,
        Question::Ready => not_ready,
    };
    let Some(problem) = problem else {
        return Ok(ExitCode::SUCCESS);
    };
    complain(problem);
    Ok(ExitCode::FAILURE)
}

fn ask(path: &Path) -> io::Result<String> {
    let stream = UnixStream::connect(path)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    io::read_to_string(stream.take(4096))
}
