//! A page of `docs/guides`, whose commands and manifests a test uses as they are written.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use tempfile::TempDir;
use tokio::process::Command;

use crate::program::Program;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// Some commands wait for a rollout.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Guide {
    text: String,
    /// Where the commands run. It has the project's `charts`.
    pub folder: TempDir,
    /// The folder of `portico`.
    binaries: PathBuf,
    variables: Vec<(String, String)>,
    /// By their place among the commands.
    used: RefCell<BTreeSet<usize>>,
}

impl Guide {
    /// Each replacement is of something that a reader would put their own in the place of, such as a host's name.
    pub fn open(name: &str, portico: &str, replacements: &[(&str, &str)]) -> Self {
        let mut text = fs::read_to_string(format!("{ROOT}/docs/guides/{name}.md")).unwrap();
        for (written, own) in replacements {
            assert!(text.contains(written), "{name} has no {written}");
            text = text.replace(written, own);
        }
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(format!("{ROOT}/charts"), folder.path().join("charts")).unwrap();
        Self {
            text,
            folder,
            binaries: Path::new(portico).parent().unwrap().into(),
            variables: vec![("no_proxy".into(), "*".into())],
            used: RefCell::default(),
        }
    }

    pub fn set_variable(&mut self, name: &str, value: &str) {
        self.variables.push((name.into(), value.into()));
    }

    pub fn write(&self, file: &str, content: &str) {
        let path = self.folder.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn blocks(&self, language: &str) -> Vec<&str> {
        let fenced = self.text.split("```").skip(1).step_by(2);
        fenced
            .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
            .collect()
    }

    /// The first block in this language that has these words.
    pub fn block(&self, language: &str, words: &str) -> String {
        let found = self.blocks(language).into_iter().find(|block| block.contains(words));
        found
            .unwrap_or_else(|| panic!("no {language} block has {words:?}"))
            .into()
    }

    /// The same for YAML, ready to be joined with other manifests.
    pub fn manifest(&self, words: &str) -> String {
        format!("---\n{}", self.block("yaml", words))
    }

    fn commands(&self) -> Vec<String> {
        let joined = self.blocks("sh").concat().replace("\\\n", " ");
        joined
            .lines()
            .filter(|line| !line.is_empty())
            .map(String::from)
            .collect()
    }

    /// The first command that has these words and has not been used, or else the last one that has them.
    pub fn command(&self, words: &str) -> String {
        let commands = self.commands();
        let mut matching = (0..commands.len()).filter(|index| commands[*index].contains(words));
        let mut used = self.used.borrow_mut();
        let index = matching
            .clone()
            .find(|index| !used.contains(index))
            .or(matching.next_back());
        let index = index.unwrap_or_else(|| panic!("no command has {words:?}"));
        used.insert(index);
        commands[index].clone()
    }

    fn shell(&self, script: &str) -> Command {
        let path = format!("{}:{}", self.binaries.display(), std::env::var("PATH").unwrap());
        let mut shell = Command::new("sh");
        shell
            .args(["-ec", script])
            .env("PATH", path)
            .envs(self.variables.clone());
        shell.current_dir(&self.folder).stdin(Stdio::null()).kill_on_drop(true);
        shell
    }

    /// Returns all that it printed, as the error if it failed.
    pub async fn try_script(&self, script: &str) -> Result<String, String> {
        let output = tokio::time::timeout(PATIENCE, self.shell(script).output()).await;
        let output = output.unwrap_or_else(|_| panic!("{script} hangs")).unwrap();
        let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if output.status.success() {
            Ok(printed)
        } else {
            Err(printed)
        }
    }

    pub async fn try_run(&self, words: &str) -> Result<String, String> {
        self.try_script(&self.command(words)).await
    }

    pub async fn run(&self, words: &str) -> String {
        let outcome = self.try_run(words).await;
        outcome.unwrap_or_else(|printed| panic!("the command with {words:?} failed:\n{printed}"))
    }

    /// For a command that runs until it is interrupted.
    pub fn start(&self, words: &str) -> Program {
        self.start_script(&self.command(words))
    }

    pub fn start_script(&self, script: &str) -> Program {
        Program::start(&mut self.shell(&format!("exec {script}")))
    }

    /// Fails if a command has not been used. So a guide cannot gain one that no test runs.
    pub fn finish(&self) {
        self.finish_except(&[]);
    }

    /// The same, but for the commands with these words.
    pub fn finish_except(&self, left_out: &[&str]) {
        let mut unused = Vec::new();
        for (index, command) in self.commands().into_iter().enumerate() {
            if !self.used.borrow().contains(&index) && !left_out.iter().any(|words| command.contains(words)) {
                unused.push(command);
            }
        }
        assert!(unused.is_empty(), "no test runs {unused:#?}");
    }
}
