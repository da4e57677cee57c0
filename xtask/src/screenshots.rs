//! Pictures of the console under traffic: the README's, and each screen's for a look at the design.

use std::{
    fs,
    io::{BufRead, BufReader},
    net::SocketAddr,
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use portico_testkit::{
    chromium::{Chromium, ProcessGroup},
    client::{Client, get},
    shop::{SCREENS, Shop},
};
use tokio::task::JoinSet;

use crate::{
    browser,
    shell::{self, free_address},
};

const CLIENTS: u64 = 12;
const README_PICTURE: &str = "docs/console.png";

#[derive(clap::Args)]
pub struct Args {
    /// How long traffic runs first. The charts hold 120.
    #[arg(long, default_value_t = 122)]
    seconds: u64,
}

pub fn run(args: &Args) -> Result<()> {
    browser::install()?;
    shell::install_packages("fonts-inter")?;
    let binary = shell::build(true)?;
    tokio::runtime::Runtime::new()?.block_on(take(&binary, Duration::from_secs(args.seconds)))
}

async fn take(binary: &Path, warm_up: Duration) -> Result<()> {
    let [http, https, admin, console] = [free_address()?, free_address()?, free_address()?, free_address()?];
    let shop = Shop::start([http.port(), https.port()]).await;
    let folder = tempfile::tempdir()?;
    fs::create_dir(folder.path().join("shop"))?;
    for (name, text) in shop.files() {
        fs::write(folder.path().join("shop").join(name), text)?;
    }
    let portico = |words: &[&str], ready: &str| {
        let mut command = Command::new(binary);
        command.args(words).arg(format!("--admin={admin}")).args(shop.flags());
        start(command.current_dir(&folder), ready)
    };
    let _proxy = portico(&["run", "shop"], "Listening")?;
    let _console = portico(&["ui", "shop", &format!("--listen={console}")], "The console")?;

    let browser = Chromium::for_loopback().await;
    browser.open(&format!("http://{console}/")).await;
    let mut customers = JoinSet::new();
    for seed in 0..CLIENTS {
        customers.spawn(shop_around(http, seed));
    }
    tokio::time::sleep(warm_up).await;
    browser.prefer("light").await;
    browser.resize(1180, 700, 1.5).await;
    fs::write(README_PICTURE, browser.screenshot().await)?;

    let output = shell::output_folder("screenshots")?;
    for (name, path) in SCREENS {
        let path = path.replace("$PORT", &http.port().to_string());
        browser.open(&format!("http://{console}{path}")).await;
        if name == "requests" {
            browser
                .until("some requests", |text| text.matches("GET").count() > 20)
                .await;
        }
        for (look, scheme, width, height) in [
            ("wide", "light", 1440, 900),
            ("dark", "dark", 1440, 900),
            ("narrow", "light", 390, 1100),
        ] {
            browser.prefer(scheme).await;
            browser.resize(width, height, 1.0).await;
            fs::write(output.join(format!("{name}-{look}.png")), browser.screenshot().await)?;
        }
    }
    customers.shutdown().await;
    println!("{README_PICTURE}\n{}", output.display());
    Ok(())
}

fn start(command: &mut Command, ready: &str) -> Result<ProcessGroup> {
    let (output, input) = std::io::pipe()?;
    let process = ProcessGroup::start(command.stdout(input));
    // This closes our own copy of the pipe's other end.
    command.stdout(Stdio::null());
    let mut lines = BufReader::new(output).lines().map_while(Result::ok);
    ensure!(lines.any(|line| line.starts_with(ready)), "{command:?} did not start");
    Ok(process)
}

/// One customer, whose pace swells and ebbs.
async fn shop_around(gateway: SocketAddr, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut client = Client::http1(gateway).await;
    let began = Instant::now();
    loop {
        let (target, millis) = match random.u32(..100) {
            0..55 => ("shop.example/products/lamp", random.u64(3..12)),
            55..80 => ("shop.example/api/orders", random.u64(8..40)),
            80..83 => ("shop.example/api/checkout", random.u64(40..120)),
            83..87 => ("shop.example/search?q=lamp", 0),
            _ => ("blog.example/posts/1", random.u64(2..8)),
        };
        let status = if random.u32(..60) == 0 { 404 } else { 200 };
        client
            .send(get(target).header("x-sleep", millis).header("x-status", status))
            .await;
        let swell = (began.elapsed().as_secs_f64() / 14.0).sin();
        tokio::time::sleep(Duration::from_secs_f64(0.09 + 0.035 * swell)).await;
    }
}
