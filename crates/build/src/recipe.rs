//! What a runtime makes of a source: how the function starts, and which files decide its dependencies.

mod go;
mod node;
mod python;

use anyhow::{Result, bail, ensure};
use portico_api::{Labels, function::Runtime};
use serde::{Deserialize, Serialize};

use crate::Source;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub command: Vec<String>,
    pub variables: Labels,
    /// A folder to put first in `PATH`.
    pub programs: Option<String>,
    /// `None` if the dependencies are made from the code too.
    pub dependency_files: Option<Vec<String>>,
    /// By name. They tell the installer what to do.
    pub installer_files: Labels,
}

/// A function for a Functions Framework, as OpenFunction's variables describe it.
struct Target<'a> {
    name: &'a str,
    signature: Option<&'a str>,
    file: Option<&'a str>,
}

impl<'a> Target<'a> {
    fn of(variables: &'a Labels) -> Result<Option<Self>> {
        let get = |name: &str| {
            let value = variables.get(name).map(|value| value.trim());
            value.filter(|value| !value.is_empty())
        };
        let Some(name) = get("FUNC_NAME") else {
            return Ok(None);
        };
        ensure!(
            name.chars().all(|c| c.is_alphanumeric() || "_-.$".contains(c)),
            "env.FUNC_NAME: it must be the name of a function"
        );
        let signature = get("FUNC_TYPE");
        if !matches!(signature, None | Some("http" | "cloudevent")) {
            bail!("env.FUNC_TYPE: it must be http or cloudevent");
        }
        Ok(Some(Self {
            name,
            signature,
            file: get("FUNC_SRC"),
        }))
    }
}

impl Recipe {
    pub fn of(runtime: Runtime, source: &Source, variables: &Labels) -> Result<Self> {
        let target = Target::of(variables)?;
        let mut recipe = match runtime {
            Runtime::Python => python::recipe(source, target.as_ref())?,
            Runtime::Node => node::recipe(source, target.as_ref())?,
            Runtime::Go => go::recipe(source, target.as_ref())?,
        };
        if let Some(target) = target {
            recipe.tell_installer("framework", "");
            recipe.set("FUNCTION_TARGET", target.name);
            if let Some(signature) = target.signature {
                recipe.set("FUNCTION_SIGNATURE_TYPE", signature);
            }
            if let Some(file) = target.file {
                recipe.set("FUNCTION_SOURCE", file);
            }
        }
        Ok(recipe)
    }

    fn set(&mut self, name: &str, value: &str) {
        self.variables.insert(name.into(), value.into());
    }

    fn tell_installer(&mut self, file: &str, content: &str) {
        self.installer_files.insert(file.into(), content.into());
    }
}

fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(ToString::to_string).collect()
}

/// The command of a Procfile's process `web`.
fn procfile_command(source: &Source) -> Result<Option<Vec<String>>> {
    let text = source.text("Procfile")?.unwrap_or_default();
    let command = text.lines().find_map(|line| line.trim().strip_prefix("web:"));
    Ok(command.map(in_shell))
}

/// A shell would keep SIGTERM from the program, so a simple command takes the shell's place.
fn in_shell(command: &str) -> Vec<String> {
    let command = command.trim();
    let is_simple = !command.contains([';', '&', '|', '(', '\n']) && !command.starts_with("exec ");
    // `env` takes the variables that may stand before the program.
    let sets_variable = command.split(' ').next().is_some_and(|word| word.contains('='));
    let start = match (is_simple, sets_variable) {
        (false, _) => "",
        (true, false) => "exec ",
        (true, true) => "exec env ",
    };
    words(&["sh", "-c", &format!("{start}{command}")])
}
