//! Where the tools get their objects: from files, from a cluster, or from files as they would be applied to a cluster.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::{Result, anyhow, ensure};
use portico_api::{Name, Object};
use portico_controller::Survey;
use portico_inspect::{Item, World, tree::Running};
use portico_manifest::{Document, Manifests, printable};
use portico_translate::{Mode, Settings};
use serde_json::{Value, json};

use crate::{process, report::complain};

#[derive(Clone, clap::Args)]
pub struct Context {
    /// The kubeconfig context. The default is the current one.
    #[arg(long = "context", id = "context", value_name = "NAME")]
    name: Option<String>,
}

/// Collects diagnostics and warnings, so that a caller that reads again and again can leave out the repeats.
pub struct Source {
    context: Context,
    pub notes: Vec<String>,
}

impl Source {
    pub fn new(context: Context) -> Self {
        Self {
            context,
            notes: Vec::new(),
        }
    }

    /// Reads once, and prints the notes.
    pub fn once<T>(context: Context, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut source = Self::new(context);
        let outcome = read(&mut source);
        source.notes.iter().for_each(complain);
        outcome
    }

    /// With no paths, it is the cluster.
    pub fn read(&mut self, paths: Vec<PathBuf>) -> Result<World> {
        if !paths.is_empty() {
            return Ok(world_of_files(&self.files(paths)?, None));
        }
        let survey = process::block_on(0, self.survey(&[]))?;
        self.warn(survey.warnings.iter().chain(&survey.controller.problem()));
        Ok(world_of_cluster(&survey, &[]))
    }

    /// Like [`Self::read`], and it asks the cluster's proxies too.
    pub fn read_running(&mut self, paths: Vec<PathBuf>) -> Result<(World, Running)> {
        if !paths.is_empty() {
            return Ok((self.read(paths)?, Running::default()));
        }
        process::block_on(0, async {
            let mut survey = self.survey(&[]).await?;
            let running = Running {
                proxies: survey.ask_proxies().await,
                controller: survey.controller.clone(),
            };
            self.warn(&survey.warnings);
            Ok((world_of_cluster(&survey, &[]), running))
        })
    }

    /// The cluster as it is, and as it would be.
    pub fn cluster_with(&mut self, path: PathBuf) -> Result<[World; 2]> {
        let manifests = self.files(vec![path])?;
        let applied: Vec<&Document> = manifests.objects().values().map(AsRef::as_ref).collect();
        let survey = process::block_on(0, self.survey(&applied))?;
        self.warn(survey.warnings.iter().chain(&survey.controller.problem()));
        Ok([world_of_cluster(&survey, &[]), world_of_cluster(&survey, &applied)])
    }

    fn files(&mut self, paths: Vec<PathBuf>) -> Result<Manifests> {
        let mut manifests = Manifests::new(paths);
        let reload = manifests.reload();
        self.notes.extend(reload.diagnostics.iter().map(ToString::to_string));
        ensure!(!manifests.has_errors(), "the manifests have errors");
        Ok(manifests)
    }

    async fn survey(&self, applied: &[&Document]) -> Result<Survey> {
        let mut survey = Survey::take(self.context.name.clone())
            .await
            .map_err(|cause| anyhow!("{cause}\n  help: name files or folders to read those instead"))?;
        let more = applied
            .iter()
            .map(|document| (document.key.clone(), Object::clone(&document.object)));
        survey.read_referenced(more).await;
        Ok(survey)
    }

    fn warn<'a>(&mut self, warnings: impl IntoIterator<Item = &'a String>) {
        for warning in warnings {
            self.notes.push(format!("warning: {}", printable(warning)));
        }
    }
}

pub fn world_of_files(manifests: &Manifests, class: Option<Name>) -> World {
    let mut items = BTreeMap::new();
    for (key, document) in manifests.objects() {
        let item = Item {
            object: document.object.clone(),
            status: None,
        };
        items.insert(key.clone(), item);
    }
    let settings = Settings {
        mode: Mode::Files {
            class,
            shared_ports: false,
        },
        mesh: true,
        ..Settings::default()
    };
    World::new(settings, None, items)
}

fn world_of_cluster(survey: &Survey, applied: &[&Document]) -> World {
    let mut items = BTreeMap::new();
    for (key, json) in &survey.objects {
        if let Ok(object) = Object::decode(key.kind, json) {
            let item = Item {
                object: Arc::new(object),
                status: Some(json["status"].clone()),
            };
            items.insert(key.clone(), item);
        }
    }
    for document in applied {
        let object = with_age(document, survey.objects.get(&document.key));
        let item = Item {
            object: object.map_or_else(|| document.object.clone(), Arc::new),
            status: None,
        };
        items.insert(document.key.clone(), item);
    }
    World::new(survey.settings.clone(), survey.bundle.clone(), items)
}

/// An object's age decides conflicts, and applying it does not change that.
fn with_age(document: &Document, existing: Option<&Value>) -> Option<Object> {
    let written: Value = serde_json::from_str(document.json.as_ref()?).ok()?;
    let metadata = match existing {
        Some(existing) => existing["metadata"].clone(),
        None => json!({"creationTimestamp": jiff::Timestamp::now().strftime("%FT%TZ").to_string()}),
    };
    let aged = json!({"metadata": metadata, "spec": written["spec"]});
    Object::decode(document.key.kind, &aged).ok()
}
