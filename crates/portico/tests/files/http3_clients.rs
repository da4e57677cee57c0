//! Two other projects' clients of HTTP/3, against a proxy in front of the test backend. Both trust any certificate.

use std::{fs, net::SocketAddr, process::Stdio};

use portico_testkit::{backend::Seen, soon};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
};

/// Runs ngtcp2's client, and returns the body that it has saved. `path` ends with the file's name.
async fn ngtcp2(address: SocketAddr, path: &str, flags: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("upload"), "x".repeat(2 << 20)).unwrap();
    let mut command = Command::new("gtlsclient");
    command
        .args([
            "--quiet",
            "--exit-on-all-streams-close",
            "--sni=any.test",
            "--download=.",
        ])
        .args(flags)
        .args([address.ip().to_string(), address.port().to_string()])
        .arg(format!("https://any.test{path}"));
    let output = soon(command.current_dir(&folder).kill_on_drop(true).output()).await;
    let name = path.rsplit('/').next().unwrap();
    fs::read_to_string(folder.path().join(name)).unwrap_or_else(|error| panic!("{error}: {output:?}"))
}

pub async fn assert_ngtcp2_is_served(address: SocketAddr) {
    let seen = |body: String| serde_json::from_str::<Seen>(&body).unwrap();
    assert_eq!(seen(ngtcp2(address, "/page", &[]).await).method, "GET");
    let lossy_upload = [
        "--http-method=POST",
        "--data=upload",
        "--tx-loss=0.02",
        "--rx-loss=0.02",
    ];
    assert_eq!(seen(ngtcp2(address, "/form", &lossy_upload).await).body.len(), 2 << 20);
    let restless = ["--change-local-addr=500ms", "--key-update=1500ms"];
    assert_eq!(ngtcp2(address, "/ticks/3", &restless).await, "tick\n".repeat(3));
}

pub async fn assert_quic_go_is_served(address: SocketAddr) {
    let quic_go = |flags: &[&str]| {
        let mut command = Command::new(std::env::var("HTTP3_CLIENT").unwrap());
        command.args(flags).arg(format!("https://{address}/page"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        command.spawn().unwrap()
    };
    let output = soon(quic_go(&[]).wait_with_output()).await.unwrap();
    assert_eq!(serde_json::from_slice::<Seen>(&output.stdout).unwrap().target, "/page");

    // Each piece comes back before the next is sent.
    let mut echo = quic_go(&["-X", "POST", "-H", "x-echo: 1"]);
    let mut input = echo.stdin.take().unwrap();
    let mut output = echo.stdout.take().unwrap();
    for size in [1, 1000, 2 << 20] {
        let sent = vec![b'x'; size];
        let mut received = vec![0; size];
        let both = async { tokio::try_join!(input.write_all(&sent), output.read_exact(&mut received)) };
        soon(both).await.unwrap();
        assert!(received == sent);
    }
    drop(input);
    assert!(soon(echo.wait()).await.unwrap().success());
}
