//! The release tarball, and a trial of both ways to get the program.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use portico_testkit::manifests::{gateway, policy};

use crate::shell::{self, Run, command};

pub fn tarball(binary: &Path) -> Result<PathBuf> {
    let output = shell::output_folder("dist")?;
    let name = format!("portico-{}-{}-linux", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    let folder = output.join(&name);
    let path = output.join(format!("{name}.tar.gz"));
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(folder.join("completions"))?;
    command("cp -R CONTRIBUTING.md LICENSE README.md SECURITY.md charts docs examples")
        .args([binary, &folder])
        .run()?;
    for (shell, file) in [("bash", "portico.bash"), ("zsh", "_portico"), ("fish", "portico.fish")] {
        fs::write(
            folder.join("completions").join(file),
            Command::new(binary).args(["completions", shell]).read()? + "\n",
        )?;
    }
    command("tar --owner=0 --group=0 --sort=name -czf")
        .arg(&path)
        .arg("-C")
        .arg(&output)
        .arg(&name)
        .run()?;
    Ok(path)
}

/// `cargo install` takes the last commit, and not the files as they are.
pub fn try_out() -> Result<()> {
    let elsewhere = tempfile::tempdir()?;
    command("tar --strip-components=1 -xzf")
        .arg(tarball(&shell::release_build()?)?)
        .current_dir(&elsewhere)
        .run()?;
    for file in ["LICENSE", "charts/portico/Chart.yaml", "completions/_portico"] {
        ensure!(elsewhere.path().join(file).is_file(), "the tarball lacks {file}");
    }
    // In a target folder that it has used before, cargo takes the old build for that of any Git checkout.
    shell::cargo("install --locked --debug portico --git")
        .arg(format!("file://{}", shell::root().display()))
        .arg("--root")
        .arg(elsewhere.path())
        .arg("--target-dir")
        .arg(elsewhere.path().join("target"))
        .current_dir(&elsewhere)
        .run()?;
    for program in ["portico", "bin/portico"].map(|path| elsewhere.path().join(path)) {
        let port = shell::free_address()?.port();
        let mut demo = Command::new(&program);
        demo.args(["demo", &format!("--port={port}")]).current_dir(&elsewhere);
        let console = shell::free_address()?.port();
        demo.arg(format!("--console=127.0.0.1:{console}"));
        let pages = [
            Page {
                port,
                path: "/",
                text: "blue",
            },
            Page {
                port: console,
                path: "/map",
                text: "/objects/HTTPRoute/default/demo",
            },
            Page {
                port: console,
                path: "/console.js",
                text: "keepFresh",
            },
        ];
        serves(demo, "The console", &pages)?;
        serves_own_gateway(Command::new(program))?;
    }
    Ok(())
}

pub fn serves_own_gateway(mut portico: Command) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let port = shell::free_address()?.port();
    let gateway = gateway(&format!("{{name: http, protocol: HTTP, port: {port}}}"), "");
    let answer = policy(
        "FilterPolicy",
        "hello",
        "Gateway/edge",
        "directResponse: {status: 200, body: hello}",
    );
    fs::write(folder.path().join("own.yaml"), gateway + &answer)?;
    portico.args(["run", "own.yaml"]).current_dir(&folder);
    let page = Page {
        port,
        path: "/",
        text: "hello",
    };
    serves(portico, "Listening", &[page])
}

struct Page {
    port: u16,
    path: &'static str,
    /// Some of what it must say.
    text: &'static str,
}

/// It is ready when a line begins with `ready`.
fn serves(mut portico: Command, ready: &str, pages: &[Page]) -> Result<()> {
    let mut process = portico.stdout(Stdio::piped()).spawn()?;
    // The pipe is only borrowed, so that it stays open while the program runs.
    let output = process.stdout.as_mut().context("no output")?;
    let has_started = BufReader::new(output)
        .lines()
        .any(|line| line.is_ok_and(|line| line.starts_with(ready)));
    let mut missing = Vec::new();
    for Page { port, path, text } in pages {
        let url = format!("http://127.0.0.1:{port}{path}");
        let body = command("curl -sSf --noproxy * --max-time 10").arg(url).read();
        if !body.is_ok_and(|body| body.contains(text)) {
            missing.push(text);
        }
    }
    process.kill()?;
    process.wait()?;
    ensure!(
        has_started && missing.is_empty(),
        "{portico:?} did not serve {missing:?}"
    );
    println!("{portico:?} serves");
    Ok(())
}
