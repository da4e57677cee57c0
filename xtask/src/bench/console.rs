//! The console's speed with 5,000 routes, all of which have traffic.

use std::{
    fs,
    net::SocketAddr,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use portico_testkit::{
    backend::Backend,
    client::{Client, get},
    manifests::route,
    program::Program,
};
use tokio::{process::Command, time::sleep};

use super::{
    Args,
    manifests::{Routing, many_routes, plain_gateway},
    memory,
    rounds::Quartiles,
};
use crate::shell::free_address;

const ROUTES: usize = 5000;
const SAMPLES: usize = 25;
/// The console asks the proxy every 2 s, and the samples should meet every part of that cycle.
const BETWEEN_SAMPLES: Duration = Duration::from_millis(130);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const PAGES: [(&str, &str); 6] = [
    ("The overview", "/"),
    ("The map", "/map"),
    ("A search", "/map?q=r4999"),
    ("The routes", "/routes"),
    ("One route", "/objects/HTTPRoute/default/r4999"),
    ("Explaining a URL", "/explain?url=http://r4999.test:$PORT/"),
];

pub fn run(args: &Args) -> Result<()> {
    let binary = args.portico()?;
    tokio::runtime::Runtime::new()?.block_on(measure(&binary))
}

async fn measure(binary: &Path) -> Result<()> {
    let gateway = free_address()?;
    let admin = free_address()?;
    let console = free_address()?;
    let port = gateway.port().to_string();
    let backend = Backend::start("web").await;
    let folder = tempfile::tempdir()?;
    let objects = plain_gateway() + &many_routes(ROUTES, Routing::ByHost, backend.address.port());
    fs::write(folder.path().join("routes.yaml"), objects.replace("$PLAIN", &port))?;
    let start = |words: &[&str]| {
        let mut command = Command::new(binary);
        command.args(words).arg(folder.path()).arg(format!("--admin={admin}"));
        Program::start(&mut command)
    };
    let mut proxy = start(&["run"]);
    proxy.expect("Listening").await;
    let mut ui = start(&["ui", &format!("--listen={console}")]);
    ui.expect("The console").await;

    println!("| With {ROUTES} routes | Median | Longest |\n| --- | --- | --- |");
    for (name, path) in PAGES {
        call_each_route(gateway).await?;
        let mut times = Vec::new();
        for _ in 0..SAMPLES {
            sleep(BETWEEN_SAMPLES).await;
            let began = Instant::now();
            page(console, &path.replace("$PORT", &port)).await?;
            times.push(began.elapsed());
        }
        print_row(name, &times);
    }
    let mut times = Vec::new();
    for index in 0..SAMPLES {
        sleep(BETWEEN_SAMPLES).await;
        times.push(time_new_route(console, folder.path(), index).await?);
    }
    print_row("From saving a route to a page that has it", &times);

    let peak = memory::peak_kibibytes(ui.process.id().context("the console has ended")?)?;
    println!("\nThe console's peak memory: {:.0} MiB", peak / 1024.0);
    Ok(())
}

async fn call_each_route(gateway: SocketAddr) -> Result<()> {
    let mut client = Client::http1(gateway).await;
    for index in 0..ROUTES {
        let reply = client.send(get(&format!("r{index}.test/"))).await;
        ensure!(reply.status == 200, "route {index} gives {}", reply.status);
    }
    Ok(())
}

async fn page(console: SocketAddr, path: &str) -> Result<String> {
    let mut client = Client::http1(console).await;
    let reply = client.send(get(&format!("localhost{path}"))).await;
    ensure!(reply.status == 200, "{path} gives {}", reply.status);
    Ok(String::from_utf8_lossy(&reply.body).into())
}

async fn time_new_route(console: SocketAddr, folder: &Path, index: usize) -> Result<Duration> {
    let hostname = format!("new-{index}.test");
    let began = Instant::now();
    let manifest = route("HTTPRoute", "new", &format!("hostnames: [{hostname}]"));
    fs::write(folder.join("new.yaml"), manifest)?;
    while !page(console, "/objects/HTTPRoute/default/new")
        .await?
        .contains(&hostname)
    {
        ensure!(began.elapsed() < LONGEST_WAIT, "the console does not show {hostname}");
        sleep(Duration::from_millis(5)).await;
    }
    Ok(began.elapsed())
}

fn print_row(name: &str, times: &[Duration]) {
    let millis = times.iter().map(|time| time.as_secs_f64() * 1000.0);
    let longest = millis.clone().fold(0.0, f64::max);
    println!("| {name} | {:.1} ms | {longest:.0} ms |", Quartiles::of(millis).median);
}
