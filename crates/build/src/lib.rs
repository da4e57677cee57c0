//! Makes a function's image from plain source, with no container engine and no privileges.
//!
//! A build's pod runs `plan`, then the runtime's own installer in the runtime's image, and then `push`. Only those two
//! steps see the registry's credentials, and neither runs any of the author's code.

mod image;
mod layer;
mod recipe;
mod registry;
mod source;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use portico_api::{Labels, function::Runtime};
use serde::{Deserialize, Serialize};

use self::{
    image::{Image, Layer},
    layer::{Archive, Tree},
    recipe::Recipe,
    registry::Registries,
};
pub use self::{registry::read_logins, source::Source};

/// Where the image has the code.
const CODE: &str = "/app";
/// Where the installer puts what does not belong beside the code. It has the same path in the image.
pub const INSTALLED: &str = "/opt/function";
const PLAN_FILE: &str = "plan.json";

pub struct Build {
    pub source: Source,
    pub runtime: Runtime,
    /// The Function's `build.env`.
    pub variables: Labels,
    pub image: String,
    pub base_image: String,
    /// Anything else that decides what the installer makes, such as its image and its script.
    pub installer: String,
    pub insecure_registries: Vec<String>,
    /// A file with a Docker configuration. It need not exist.
    pub credentials: PathBuf,
    /// The installer can read this folder, and cannot write to it.
    pub plan_folder: PathBuf,
    /// What the installer sees as [`INSTALLED`].
    pub installed_folder: PathBuf,
}

/// What `plan` leaves for `push`.
#[derive(Serialize, Deserialize)]
struct Plan {
    recipe: Recipe,
    base: Image,
    dependencies: Dependencies,
}

#[derive(Serialize, Deserialize)]
enum Dependencies {
    /// They are made from the code too, so no other build can use them.
    Unique,
    /// An image with them will get this tag, for later builds to find.
    New {
        tag: String,
    },
    Reused(Layer),
}

impl Build {
    /// Decides how the function is installed and started. It returns a line for the log.
    pub async fn plan(&self) -> Result<&'static str> {
        let recipe = Recipe::of(self.runtime, &self.source, &self.variables)?;
        let registries = self.registries()?;
        let target = registries.open(&self.image).await?;
        let pulled = registries.open(&self.base_image).await?.pull(None).await;
        let (base, digest) = pulled.with_context(|| format!("cannot read the base image {}", self.base_image))?;

        let mut dependencies = Dependencies::Unique;
        if let Some(files) = &recipe.dependency_files {
            let tag = self.dependencies_tag(files, &digest)?;
            // Whatever the reason for not finding it, the dependencies can be installed anew.
            let earlier = target.pull(Some(&tag)).await.ok();
            dependencies = match earlier.and_then(|(image, _)| image.dependencies()) {
                Some(layer) => Dependencies::Reused(layer),
                None => Dependencies::New { tag },
            };
        }
        let summary = match dependencies {
            Dependencies::Unique => "The dependencies are built with the code.",
            Dependencies::New { .. } => "The dependencies are new.",
            Dependencies::Reused(_) => "The dependencies are unchanged, so their layer is reused.",
        };

        for (name, content) in &recipe.installer_files {
            self.leave(name, content)?;
        }
        if matches!(dependencies, Dependencies::Reused(_)) {
            self.leave("reused", "")?;
        }
        let plan = Plan {
            recipe,
            base,
            dependencies,
        };
        self.leave(PLAN_FILE, &serde_json::to_string(&plan)?)?;
        Ok(summary)
    }

    /// Returns the image's digest.
    pub async fn push(&self) -> Result<String> {
        let plan: Plan = serde_json::from_slice(&fs::read(self.plan_folder.join(PLAN_FILE))?)?;
        let pushed = self.push_plan(plan).await;
        pushed.with_context(|| format!("cannot push {}", self.image))
    }

    async fn push_plan(&self, plan: Plan) -> Result<String> {
        let registries = self.registries()?;
        let target = registries.open(&self.image).await?;
        let base = registries.open(&self.base_image).await?;
        let mut image = plan.base;
        for layer in image.descriptors() {
            target.copy_blob(layer, &base).await?;
        }

        let (dependencies, code) = self.trees();
        let layer = match &plan.dependencies {
            Dependencies::Reused(layer) => layer.clone(),
            _ => target.push_layer(Archive::of(&dependencies)?).await?,
        };
        image.add_dependencies(layer);
        image.add_code(target.push_layer(Archive::of(&code)?).await?);
        image.set_start(&plan.recipe);

        let digest = target.push_image(&image, None).await?;
        if let Dependencies::New { tag } = &plan.dependencies {
            // A registry may refuse further tags. That costs only time in the next build.
            let _ = target.push_image(&image, Some(tag)).await;
        }
        Ok(digest)
    }

    /// The dependencies, and the code.
    fn trees(&self) -> (Tree, Tree) {
        let mut code = Tree {
            folder: self.source.folder().into(),
            place: CODE.into(),
            leaves_out: None,
        };
        let dependencies = match self.runtime {
            Runtime::Python | Runtime::Go => Tree {
                folder: self.installed_folder.clone(),
                place: INSTALLED.into(),
                leaves_out: None,
            },
            Runtime::Node => {
                code.leaves_out = Some("node_modules");
                Tree {
                    folder: self.source.folder().join("node_modules"),
                    place: Path::new(CODE).join("node_modules"),
                    leaves_out: None,
                }
            }
        };
        (dependencies, code)
    }

    fn dependencies_tag(&self, files: &[String], base_digest: &str) -> Result<String> {
        let mut contents = Vec::new();
        for file in files {
            contents.push((file, self.source.read(file)?));
        }
        let inputs = (self.runtime, base_digest, &self.installer, &self.variables, contents);
        let digest = layer::digest(&serde_json::to_vec(&inputs)?);
        Ok(format!("dependencies-{:.32}", digest.trim_start_matches("sha256:")))
    }

    fn registries(&self) -> Result<Registries> {
        Ok(Registries {
            logins: read_logins(&self.credentials)?,
            insecure: self.insecure_registries.clone(),
        })
    }

    fn leave(&self, name: &str, content: &str) -> Result<()> {
        let path = self.plan_folder.join(name);
        fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))
    }
}
