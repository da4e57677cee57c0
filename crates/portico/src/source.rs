//! Where the tools get their objects: from files, from a cluster, or from files as they would be applied to a cluster.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Result, anyhow, ensure};
use portico_api::Object;
use portico_controller::Survey;
use portico_inspect::{Item, World};
use portico_manifest::{Document, Manifests, printable};
use portico_translate::{Mode, Settings};
use serde_json::{Value, json};

use crate::{process, report::complain};

/// With no paths, it is the current kubeconfig context.
pub fn read(paths: Vec<PathBuf>) -> Result<World> {
    if paths.is_empty() {
        return Ok(world(&survey(None)?, None));
    }
    let manifests = files(paths)?;
    let items = manifests.objects().iter().map(|(key, document)| {
        (
            key.clone(),
            Item {
                object: document.object.clone(),
                status: None,
            },
        )
    });
    let mode = Mode::Files {
        class: None,
        shared_ports: false,
    };
    Ok(World::new(
        Settings {
            mode,
            mesh: true,
            ..Settings::default()
        },
        items.collect(),
    ))
}

/// The cluster as it is, and as it would be.
pub fn cluster_with(path: PathBuf) -> Result<[World; 2]> {
    let manifests = files(vec![path])?;
    let survey = survey(Some(&manifests))?;
    Ok([world(&survey, None), world(&survey, Some(&manifests))])
}

fn files(paths: Vec<PathBuf>) -> Result<Manifests> {
    let mut manifests = Manifests::new(paths);
    manifests.reload().diagnostics.iter().for_each(complain);
    ensure!(!manifests.has_errors(), "the manifests have errors");
    Ok(manifests)
}

fn documents(manifests: Option<&Manifests>) -> impl Iterator<Item = &Document> {
    manifests
        .into_iter()
        .flat_map(|manifests| manifests.objects().values())
        .map(AsRef::as_ref)
}

fn survey(more: Option<&Manifests>) -> Result<Survey> {
    process::block_on(0, async {
        let mut survey = Survey::take()
            .await
            .map_err(|cause| anyhow!("{cause}\n  help: name files or folders to read those instead"))?;
        survey
            .read_referenced(documents(more).map(|document| (document.key.clone(), document.object.clone())))
            .await;
        survey
            .warnings
            .iter()
            .for_each(|warning| complain(format_args!("warning: {}", printable(warning))));
        Ok(survey)
    })
}

fn world(survey: &Survey, applied: Option<&Manifests>) -> World {
    let item = |kind, json: &Value| {
        Some(Item {
            object: Object::decode(kind, json).ok()?,
            status: Some(json["status"].clone()),
        })
    };
    let mut items: BTreeMap<_, _> = survey
        .objects
        .iter()
        .filter_map(|(key, json)| Some((key.clone(), item(key.kind, json)?)))
        .collect();
    let newest = json!({"creationTimestamp": jiff::Timestamp::now().strftime("%FT%TZ").to_string()});
    for Document { key, object, json, .. } in documents(applied) {
        // Its age decides conflicts, and applying it does not change that.
        let aged = json
            .as_ref()
            .and_then(|json| serde_json::from_str::<Value>(json).ok())
            .and_then(|json| {
                let metadata = survey
                    .objects
                    .get(key)
                    .map_or(&newest, |existing| &existing["metadata"]);
                Object::decode(key.kind, &json!({"metadata": metadata, "spec": json["spec"]})).ok()
            });
        items.insert(
            key.clone(),
            Item {
                object: aged.unwrap_or_else(|| object.clone()),
                status: None,
            },
        );
    }
    World::new(survey.settings.clone(), items)
}
