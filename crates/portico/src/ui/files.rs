//! Feeds the console with files, and with what the `portico run` that serves them says.

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::{Error, Result};
use portico_api::{
    Kind, NamespacedName,
    running::{ProxyPod, ProxyState},
};
use portico_console::{Config, Console, Options, Origin, Update};
use portico_controller::{AdminPort, Proxies, Question, describe_failure};
use portico_inspect::tree::Running;
use portico_manifest::{Diagnostic, Document, Manifests, Watcher};
use tokio::{
    net::TcpListener,
    runtime::Handle,
    sync::watch,
    time::{sleep, timeout},
};

use super::SHORTEST_PAUSE;
use crate::{ingress, source};

#[derive(Clone)]
pub struct Feed {
    console: Console,
    proxy: Option<AdminPort>,
    gateways: watch::Sender<Vec<NamespacedName>>,
}

/// The files at one moment.
#[derive(Default)]
pub struct Reading {
    pub documents: Vec<Arc<Document>>,
    pub diagnostics: Vec<Diagnostic>,
    pub skipped_ingresses: usize,
}

impl Reading {
    fn of(manifests: &mut Manifests) -> Self {
        manifests.reload();
        Self {
            documents: manifests.objects().values().cloned().collect(),
            diagnostics: manifests.diagnostics().into(),
            skipped_ingresses: manifests.skipped_ingresses(),
        }
    }

    /// A document is parsed anew whenever its file changes, even if only its line has moved.
    fn is_same(&self, other: &Self) -> bool {
        self.documents
            .iter()
            .map(Arc::as_ptr)
            .eq(other.documents.iter().map(Arc::as_ptr))
            && self.diagnostics == other.diagnostics
            && self.skipped_ingresses == other.skipped_ingresses
    }
}

impl Feed {
    pub fn start(listener: TcpListener, name: String, hosts: Vec<String>, admin: Option<SocketAddr>) -> Result<Self> {
        let proxy = admin.map(AdminPort::at).transpose().map_err(Error::msg)?;
        let origin = Origin::Files {
            name,
            has_proxy: proxy.is_some(),
        };
        let tailer = proxy
            .clone()
            .map(|proxy| super::tailer(Proxies::Local(proxy), watch::Sender::new(false)));
        Ok(Self {
            console: Console::start(listener, Options { origin, hosts, tailer })?,
            proxy,
            gateways: watch::Sender::default(),
        })
    }

    pub async fn show(&self, reading: &Reading, ingress: &ingress::Args) {
        let mut config = Config {
            settings: source::settings_of_files(None, ingress.options(None)),
            diagnostics: reading.diagnostics.clone(),
            ..Config::default()
        };
        if reading.skipped_ingresses > 0 {
            let warning = "the files have Ingresses, which are read only with --ingress CLASS, such as --ingress nginx";
            config.warnings.push(warning.into());
        }
        let mut gateways = Vec::new();
        for document in &reading.documents {
            let key = &document.key;
            let text = document.json.as_deref().filter(|_| key.kind.is_policy());
            let json = serde_json::from_str(text.unwrap_or_default()).unwrap_or_default();
            let mut entry = super::entry(key.kind, document.object.clone(), &json);
            entry.place = Some(document.place.clone());
            config.entries.insert(key.clone(), entry);
            if key.kind == Kind::Gateway {
                gateways.push(key.name.clone());
            }
        }
        if gateways.is_empty() {
            gateways.extend(config.settings.ingress.as_ref().map(|options| options.gateway.clone()));
        }
        self.gateways.send_replace(gateways);
        self.console.update(Update::Config(config.into())).await;
    }

    /// Returns once the files have been read for the first time.
    pub async fn follow(&self, paths: Vec<PathBuf>, ingress: ingress::Args) -> Result<()> {
        let mut manifests = Manifests::with_options(paths, ingress.manifest_options());
        let mut shown = Reading::of(&mut manifests);
        self.show(&shown, &ingress).await;
        let feed = self.clone();
        let runtime = Handle::current();
        std::thread::Builder::new().name("files".into()).spawn(move || {
            let mut watcher = Watcher::default();
            loop {
                watcher.wait(&manifests);
                let reading = Reading::of(&mut manifests);
                if !reading.is_same(&shown) {
                    runtime.block_on(feed.show(&reading, &ingress));
                    shown = reading;
                }
            }
        })?;
        Ok(())
    }

    /// It never returns.
    pub async fn ask_proxy(&self) {
        let Some(proxy) = &self.proxy else {
            return std::future::pending().await;
        };
        loop {
            self.console.until_viewed().await;
            let answer = match timeout(SHORTEST_PAUSE, proxy.report(Question::TroublesAndTraffic)).await {
                Ok(answer) => answer.map_err(|error| describe_failure(&error)),
                Err(_) => Err("it did not answer in time".into()),
            };
            let mut running = Running::default();
            let mut outage = None;
            match answer {
                Ok(report) => running.proxies.push(ProxyPod {
                    name: NamespacedName::new("", &*proxy.name),
                    gateways: self.gateways.borrow().clone(),
                    state: ProxyState::Running(report),
                }),
                Err(cause) => {
                    let address = &proxy.name;
                    outage = Some(format!(
                        "No `portico run` answers at {address}, so nothing may be served: {cause}"
                    ));
                }
            }
            let connection = Update::Connection {
                outage,
                warnings: Vec::new(),
            };
            let proxies = Update::Proxies {
                running,
                warnings: Vec::new(),
            };
            self.console.update(connection).await;
            self.console.update(proxies).await;
            sleep(SHORTEST_PAUSE).await;
        }
    }
}
