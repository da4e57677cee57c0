//! An image's manifest and configuration, as layers are added to its base.

use anyhow::{Context, Result, ensure};
use oci_client::manifest::{
    IMAGE_CONFIG_MEDIA_TYPE, IMAGE_DOCKER_LAYER_GZIP_MEDIA_TYPE, IMAGE_DOCKER_LAYER_TAR_MEDIA_TYPE,
    IMAGE_LAYER_GZIP_MEDIA_TYPE, IMAGE_LAYER_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, OciDescriptor, OciImageManifest,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{CODE, layer, recipe::Recipe};

pub(crate) const USER: u64 = 65_532;
/// An annotation of the layer that has the dependencies.
const DEPENDENCIES: &str = "dev.portico.dependencies";
const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Layer {
    pub descriptor: OciDescriptor,
    pub diff_id: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Image {
    descriptors: Vec<OciDescriptor>,
    configuration: Configuration,
}

/// It keeps the fields that are not changed here.
#[derive(Serialize, Deserialize)]
struct Configuration {
    rootfs: RootFilesystem,
    config: Option<Process>,
    #[serde(skip_serializing_if = "Option::is_none")]
    history: Option<Vec<Value>>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Serialize, Deserialize)]
struct RootFilesystem {
    diff_ids: Vec<String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Process {
    env: Option<Vec<String>>,
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    user: Option<String>,
    working_dir: Option<String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Process {
    fn variable(&self, name: &str) -> Option<&str> {
        let mut entries = self.env.iter().flatten();
        entries.find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
    }

    fn set_variable(&mut self, name: &str, value: &str) {
        let start = format!("{name}=");
        let entries = self.env.get_or_insert_default();
        entries.retain(|entry| !entry.starts_with(&start));
        entries.push(start + value);
    }
}

impl Image {
    pub fn new(manifest: OciImageManifest, configuration: &str) -> Result<Self> {
        let configuration: Configuration =
            serde_json::from_str(configuration).context("its configuration is malformed")?;
        let mut descriptors = manifest.layers;
        ensure!(
            descriptors.len() == configuration.rootfs.diff_ids.len(),
            "its manifest and its configuration list different layers"
        );
        // The bytes are the same in both formats, and one manifest may not mix them.
        for descriptor in &mut descriptors {
            match &*descriptor.media_type {
                IMAGE_DOCKER_LAYER_GZIP_MEDIA_TYPE => descriptor.media_type = IMAGE_LAYER_GZIP_MEDIA_TYPE.into(),
                IMAGE_DOCKER_LAYER_TAR_MEDIA_TYPE => descriptor.media_type = IMAGE_LAYER_MEDIA_TYPE.into(),
                _ => {}
            }
        }
        Ok(Self {
            descriptors,
            configuration,
        })
    }

    pub fn descriptors(&self) -> &[OciDescriptor] {
        &self.descriptors
    }

    pub fn dependencies(&self) -> Option<Layer> {
        let mut layers = self.descriptors.iter().zip(&self.configuration.rootfs.diff_ids);
        let (descriptor, diff_id) = layers.rfind(|(descriptor, _)| {
            let annotations = descriptor.annotations.as_ref();
            annotations.is_some_and(|annotations| annotations.contains_key(DEPENDENCIES))
        })?;
        Some(Layer {
            descriptor: descriptor.clone(),
            diff_id: diff_id.clone(),
        })
    }

    pub fn add_dependencies(&mut self, mut layer: Layer) {
        layer.descriptor.annotations = Some([(DEPENDENCIES.into(), "true".into())].into());
        self.add(layer, "the function's dependencies");
    }

    pub fn add_code(&mut self, layer: Layer) {
        self.add(layer, "the function's code");
    }

    fn add(&mut self, layer: Layer, comment: &str) {
        self.descriptors.push(layer.descriptor);
        self.configuration.rootfs.diff_ids.push(layer.diff_id);
        if let Some(history) = &mut self.configuration.history {
            history.push(json!({"created_by": "portico build", "comment": comment}));
        }
    }

    pub fn set_start(&mut self, recipe: &Recipe) {
        let process = self.configuration.config.get_or_insert_default();
        process.entrypoint = Some(recipe.command.clone());
        process.cmd = None;
        // By number, or the kubelet could not tell that it is not root.
        process.user = Some(format!("{USER}:{USER}"));
        process.working_dir = Some(CODE.into());
        process.set_variable("HOME", "/tmp");
        process.set_variable("PORT", "8080");
        if let Some(programs) = &recipe.programs {
            let path = format!("{programs}:{}", process.variable("PATH").unwrap_or(USUAL_PATH));
            process.set_variable("PATH", &path);
        }
        for (name, value) in &recipe.variables {
            process.set_variable(name, value);
        }
    }

    /// The manifest, and the configuration that it names.
    pub fn encode(&self) -> Result<(OciImageManifest, Vec<u8>)> {
        let configuration = serde_json::to_vec(&self.configuration)?;
        let manifest = OciImageManifest {
            media_type: Some(OCI_IMAGE_MEDIA_TYPE.into()),
            config: OciDescriptor {
                media_type: IMAGE_CONFIG_MEDIA_TYPE.into(),
                digest: layer::digest(&configuration),
                size: configuration.len().try_into()?,
                ..OciDescriptor::default()
            },
            layers: self.descriptors.clone(),
            ..OciImageManifest::default()
        };
        Ok((manifest, configuration))
    }
}
