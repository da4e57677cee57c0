//! Where the tools get their objects: from files, from a cluster, or from files as they would be applied to a cluster.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::{Result, anyhow, ensure};
use portico_api::{Kind, Name, Object, ObjectKey};
use portico_controller::Survey;
use portico_ingress::Options as IngressOptions;
use portico_inspect::{Item, World, tree::Running};
use portico_manifest::{Diagnostic, Document, Manifests, Options, Severity, printable};
use portico_translate::{Mode, Settings};
use serde_json::{Value, json};

use crate::{ingress, process, report::complain};

type Items = BTreeMap<ObjectKey, Item>;

pub fn parse_namespace(text: &str) -> Result<Name, &'static str> {
    let has_valid_characters = text
        .bytes()
        .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    if has_valid_characters && (1..=63).contains(&text.len()) && !text.starts_with('-') && !text.ends_with('-') {
        Ok(text.into())
    } else {
        Err("a namespace has up to 63 lower-case letters, digits and hyphens")
    }
}

#[derive(Clone, clap::Args)]
pub struct Context {
    /// The kubeconfig context. The default is the current one.
    #[arg(long = "context", id = "context", value_name = "NAME")]
    pub name: Option<String>,
}

/// Collects diagnostics and warnings, so that a caller that reads again and again can leave out the repeats.
pub struct Source {
    context: Context,
    ingress: ingress::Args,
    pub notes: Vec<String>,
}

impl Source {
    pub fn new(context: Context, ingress: ingress::Args) -> Self {
        Self {
            context,
            ingress,
            notes: Vec::new(),
        }
    }

    /// Reads once, and prints the notes.
    pub fn once<T>(mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outcome = read(&mut self);
        self.notes.iter().for_each(complain);
        outcome
    }

    /// With no paths, it is the cluster.
    pub fn read(&mut self, paths: Vec<PathBuf>) -> Result<World> {
        if !paths.is_empty() {
            return Ok(world_of_files(
                items_of(&self.files(paths)?),
                None,
                self.ingress.options(None),
            ));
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
            survey.read_progress().await;
            let running = Running {
                proxies: survey.ask_proxies().await,
                controller: survey.controller.clone(),
            };
            self.warn(&survey.warnings);
            Ok((world_of_cluster(&survey, &[]), running))
        })
    }

    /// Two versions in files. If only the old one has Ingresses, the new one is taken to be their migration.
    pub fn pair(&mut self, old: PathBuf, new: PathBuf) -> Result<[World; 2]> {
        let old = items_of(&self.files(vec![old])?);
        let mut new = items_of(&self.files(vec![new])?);
        let has = |items: &Items, kind| items.keys().any(|key| key.kind == kind);
        let mut options = self.ingress.options(None);
        if !has(&old, Kind::Ingress) || has(&new, Kind::Ingress) {
            return Ok([old, new].map(|items| world_of_files(items, None, options.clone())));
        }
        // A migration replaces the Ingresses, and leaves all else where it is.
        for (key, item) in old.iter().filter(|(key, _)| !key.kind.is_ingress()) {
            new.entry(key.clone()).or_insert_with(|| item.clone());
        }
        // The Ingresses are put on the new version's Gateway, whatever its name.
        if let Some(options) = &mut options {
            let mut gateways = new.clone();
            gateways.retain(|key, _| key.kind == Kind::Gateway);
            let found = world_of_files(gateways, None, Some(options.clone())).ingress_gateway;
            options.gateway = found.unwrap_or(options.gateway.clone());
        }
        Ok([world_of_files(old, None, options), world_of_files(new, None, None)])
    }

    /// Also returns whether all could be read. An Ingress that could not is closed.
    ///
    /// A cluster's objects are treated as files, so that they have a Gateway even before Portico is installed.
    pub fn read_for_migration(&mut self, paths: Vec<PathBuf>, namespace: Name) -> Result<(World, bool)> {
        let (items, options, is_whole) = if paths.is_empty() {
            let survey = process::block_on(0, self.survey(&[]))?;
            self.warn(&survey.warnings);
            let mut items = items_of_cluster(&survey, &[]);
            let own = survey
                .settings
                .ingress
                .as_ref()
                .map(|options| options.gateway.of_kind(Kind::Gateway));
            items.retain(|key, _| key.kind != Kind::Gateway || Some(key) == own.as_ref());
            (items, survey.settings.ingress, true)
        } else {
            let manifests = self.load(
                paths,
                Options {
                    namespace,
                    ..self.ingress.manifest_options()
                },
            );
            (
                items_of(&manifests),
                self.ingress.options(None),
                !manifests.has_errors(),
            )
        };
        Ok((world_of_files(items, None, options), is_whole))
    }

    /// The cluster as it is, and as it would be.
    pub fn cluster_with(&mut self, path: PathBuf) -> Result<[World; 2]> {
        let manifests = self.files(vec![path])?;
        let applied: Vec<&Document> = manifests.objects().values().map(AsRef::as_ref).collect();
        let survey = process::block_on(0, self.survey(&applied))?;
        self.warn(survey.warnings.iter().chain(&survey.controller.problem()));
        Ok([world_of_cluster(&survey, &[]), world_of_cluster(&survey, &applied)])
    }

    fn load(&mut self, paths: Vec<PathBuf>, options: Options) -> Manifests {
        let mut manifests = Manifests::with_options(paths, options);
        let mut diagnostics = manifests.reload().diagnostics;
        if let Some(options) = self.ingress.options(None) {
            diagnostics.extend(unused_nginx_configs(&manifests, &options));
        }
        self.notes.extend(diagnostics.iter().map(ToString::to_string));
        self.notes
            .extend(ingress::describe_skipped(manifests.skipped_ingresses()));
        manifests
    }

    fn files(&mut self, paths: Vec<PathBuf>) -> Result<Manifests> {
        let manifests = self.load(paths, self.ingress.manifest_options());
        ensure!(!manifests.has_errors(), "the manifests have errors");
        Ok(manifests)
    }

    async fn survey(&self, applied: &[&Document]) -> Result<Survey> {
        let mut survey = take_survey(&self.context, &self.ingress).await?;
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

pub async fn take_survey(context: &Context, ingress: &ingress::Args) -> Result<Survey> {
    let adjust = |settings: &mut Settings| settings.ingress = ingress.options(settings.ingress.take());
    let survey = Survey::take(context.name.clone(), adjust).await;
    survey.map_err(|cause| anyhow!("{cause}\n  help: name files or folders to read those instead"))
}

/// ConfigMaps that seem to be ingress-nginx's, while the one that would be read is not among the files.
pub fn unused_nginx_configs(manifests: &Manifests, options: &IngressOptions) -> Vec<Diagnostic> {
    if manifests
        .objects()
        .contains_key(&options.nginx.config_map_name().of_kind(Kind::ConfigMap))
    {
        return Vec::new();
    }
    let mut diagnostics = Vec::new();
    for (key, document) in manifests
        .objects()
        .iter()
        .filter(|(key, _)| key.kind == Kind::ConfigMap)
    {
        let name = &key.name.name;
        if name.contains("nginx") && (name.ends_with("controller") || name.ends_with("configuration")) {
            diagnostics.push(Diagnostic {
                place: document.place.clone(),
                severity: Severity::Warning,
                subject: key.to_string(),
                message: "it seems to be ingress-nginx's, and is not read as that".into(),
                suggestion: format!("give --ingress-config-map {}", key.name),
            });
        }
    }
    diagnostics
}

pub fn items_of(manifests: &Manifests) -> Items {
    // A map that is built at once has full nodes. Inserting in order would leave each half empty.
    let items = manifests.objects().iter().map(|(key, document)| {
        let object = document.object.clone();
        (key.clone(), Item { object, status: None })
    });
    items.collect()
}

pub fn world_of_files(items: Items, class: Option<Name>, ingress: Option<IngressOptions>) -> World {
    World::new(settings_of_files(class, ingress), None, items)
}

pub fn settings_of_files(class: Option<Name>, ingress: Option<IngressOptions>) -> Settings {
    Settings {
        ingress,
        mode: Mode::Files {
            class,
            shared_ports: false,
        },
        mesh: true,
        assumes_certificates: true,
        ..Settings::default()
    }
}

fn world_of_cluster(survey: &Survey, applied: &[&Document]) -> World {
    World::with_progress(
        survey.settings.clone(),
        survey.bundle.clone(),
        items_of_cluster(survey, applied),
        &survey.progress,
    )
}

fn items_of_cluster(survey: &Survey, applied: &[&Document]) -> Items {
    let mut items = BTreeMap::new();
    for (key, unread) in &survey.unread {
        let object = Arc::new(unread.clone());
        items.insert(key.clone(), Item { object, status: None });
    }
    for (key, json) in &survey.objects {
        if let Ok(object) = Object::decode(key.kind, json) {
            let item = Item {
                object: Arc::new(object),
                status: Some(Box::new(json["status"].clone())),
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
    items
}

/// An object's age decides conflicts, and applying it does not change that.
fn with_age(document: &Document, existing: Option<&Value>) -> Option<Object> {
    let written: Value = serde_json::from_str(document.json.as_ref()?).ok()?;
    let mut metadata = match existing {
        Some(existing) => existing["metadata"].clone(),
        None => json!({"creationTimestamp": jiff::Timestamp::now().strftime("%FT%TZ").to_string()}),
    };
    if let Some(annotations) = written["metadata"].get("annotations") {
        metadata["annotations"] = annotations.clone();
    } else if let Some(fields) = metadata.as_object_mut() {
        fields.remove("annotations");
    }
    let aged = json!({"metadata": metadata, "spec": written["spec"]});
    Object::decode(document.key.kind, &aged).ok()
}
