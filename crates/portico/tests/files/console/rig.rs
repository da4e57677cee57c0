//! The shop's files, served by `portico run` and shown by `portico ui`.

use std::{fs, net::SocketAddr};

use portico_testkit::{
    client::{Client, get},
    program::Program,
    shop::Shop,
};
use tokio::process::Command;

use crate::harness::{BINARY, Portico, eventually, free_port};

pub struct Rig {
    pub portico: Portico,
    pub ui: Program,
    pub console: SocketAddr,
    /// The shop's plain listener.
    pub gateway: SocketAddr,
    _shop: Shop,
}

impl Rig {
    pub async fn start() -> Self {
        let gateway = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let shop = Shop::start([gateway.port(), free_port()]).await;
        let portico = Portico::launch(|folder, _| {
            for (name, text) in shop.files() {
                fs::write(folder.join(name), text).unwrap();
            }
            ["run", ".", "--threads=2"]
                .map(String::from)
                .into_iter()
                .chain(shop.flags())
                .collect()
        })
        .await;
        let mut command = Command::new(BINARY);
        command.args(["ui", ".", "--host=console.test", &format!("--admin={}", portico.admin)]);
        let (ui, console) = start_ui(command.args(shop.flags()).current_dir(&portico.folder)).await;
        Self {
            portico,
            ui,
            console,
            gateway,
            _shop: shop,
        }
    }

    pub fn url(&self, path: &str) -> String {
        format!(
            "http://{}{}",
            self.console,
            path.replace("$PORT", &self.gateway.port().to_string())
        )
    }

    pub async fn page(&self, path: &str) -> String {
        page(self.console, &path.replace("$PORT", &self.gateway.port().to_string())).await
    }

    /// Waits until the page has these words, and returns it.
    pub async fn page_with(&self, path: &str, words: &str) -> String {
        let mut html = String::new();
        eventually(async || {
            html = self.page(path).await;
            html.contains(words)
        })
        .await;
        html
    }

    pub fn edit(&self, file: &str, old: &str, new: &str) {
        let path = self.portico.folder.path().join(file);
        let text = fs::read_to_string(&path).unwrap();
        assert!(text.contains(old), "{file} lacks {old}");
        fs::write(path, text.replace(old, new)).unwrap();
    }

    /// Mends the shop's mistakes.
    pub fn mend(&self) {
        self.edit("routes.yaml", "partner-api", "api");
        self.edit("services.yaml", "ready: false", "ready: true");
        self.edit(
            "others.yaml",
            "nginx.ingress.kubernetes.io/enable-opentelemetry",
            "note",
        );
    }
}

pub async fn start_ui(command: &mut Command) -> (Program, SocketAddr) {
    let mut ui = Program::start(command.arg("--listen=127.0.0.1:0"));
    let line = ui.expect("The console is at").await;
    let address = line.split_once("http://").unwrap().1.parse().unwrap();
    (ui, address)
}

pub async fn page(console: SocketAddr, path: &str) -> String {
    let reply = Client::http1(console)
        .await
        .send(get(&format!("localhost{path}")))
        .await;
    assert_eq!(reply.status, 200, "{path}");
    String::from_utf8(reply.body.into()).unwrap()
}
