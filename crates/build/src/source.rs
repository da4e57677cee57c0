//! The folder that a function is built from.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use portico_api::function::Runtime;

/// Large enough for any lock file.
const LARGEST_FILE: u64 = 32 << 20;
/// The files that declare a runtime's dependencies.
const MANIFESTS: [(&str, Runtime); 4] = [
    ("requirements.txt", Runtime::Python),
    ("pyproject.toml", Runtime::Python),
    ("package.json", Runtime::Node),
    ("go.mod", Runtime::Go),
];
/// These count only if there is no manifest.
const SCRIPTS: [(&str, Runtime); 3] = [
    ("main.py", Runtime::Python),
    ("index.js", Runtime::Node),
    ("server.js", Runtime::Node),
];

pub struct Source {
    repository: PathBuf,
    folder: PathBuf,
}

impl Source {
    pub fn open(repository: &Path, sub_path: &str) -> Result<Self> {
        ensure!(!repository.is_symlink(), "the repository has been replaced by a link");
        let repository = repository.canonicalize().context("cannot open the repository")?;
        let found = repository.join(sub_path).canonicalize().ok();
        let Some(folder) = found.filter(|folder| folder.is_dir()) else {
            bail!("srcRepo.sourceSubPath: the repository has no folder {sub_path}");
        };
        ensure!(
            folder.starts_with(&repository),
            "srcRepo.sourceSubPath: it leads out of the repository"
        );
        Ok(Self { repository, folder })
    }

    pub fn runtime(&self) -> Result<Runtime> {
        let mut signs: Vec<_> = MANIFESTS.iter().filter(|(file, _)| self.has(file)).collect();
        if signs.is_empty() {
            signs = SCRIPTS.iter().filter(|(file, _)| self.has(file)).collect();
        }
        let Some((_, runtime)) = signs.first() else {
            if self.has("Dockerfile") {
                bail!("the source fits no runtime, but has a Dockerfile. To build that, add build.dockerfile");
            }
            bail!(
                "the source fits no runtime. Add requirements.txt or main.py for Python, package.json for Node, or \
                 go.mod for Go. If the function is in a folder, name it in srcRepo.sourceSubPath"
            );
        };
        if signs.iter().any(|(_, other)| other != runtime) {
            let files: Vec<_> = signs.iter().map(|(file, _)| *file).collect();
            bail!(
                "the source fits several runtimes, since it has {}. Add build.runtime, with python, node or go",
                files.join(" and ")
            );
        }
        Ok(*runtime)
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn has(&self, file: &str) -> bool {
        self.folder.join(file).is_file()
    }

    /// `None` if there is no such file.
    pub(crate) fn read(&self, file: &str) -> Result<Option<Vec<u8>>> {
        if !self.has(file) {
            return Ok(None);
        }
        let path = self.folder.join(file).canonicalize()?;
        // This step has the registry's credentials, and a link could lead to them.
        ensure!(path.starts_with(&self.repository), "{file} leads out of the repository");
        let mut content = Vec::new();
        File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut content)?;
        ensure!(content.len() as u64 <= LARGEST_FILE, "{file} is larger than 32 MiB");
        Ok(Some(content))
    }

    pub(crate) fn text(&self, file: &str) -> Result<Option<String>> {
        let content = self.read(file)?;
        Ok(content.map(|bytes| encoding_rs::UTF_8.decode(&bytes).0.into_owned()))
    }
}
