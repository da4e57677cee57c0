//! Packs programs, with their shared libraries, into image archives. No container engine is involved.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA256, digest};
use serde_json::json;

use crate::shell::{self, Artifacts, command};

const SYSTEM_ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";
/// What `setcap cap_net_bind_service=p` stores: revision 2, and bit 10 of the permitted set.
const LOW_PORTS: [u8; 20] = [0, 0, 0, 2, 0, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

/// As the Dockerfile has it.
pub const USER: &str = "65532:65532";

pub fn portico(binary: &Path) -> Result<PathBuf> {
    Image::of_portico_alone(binary)?
        .with_program("/bin/portico", binary)?
        .with_file(SYSTEM_ROOTS)?
        .pack(&["localhost/portico:dev"])
}

pub fn test_backend() -> Result<PathBuf> {
    Image::of(&Artifacts::for_tests("")?.executable("test-backend")?, &[])?
        .with_file("/bin/busybox")?
        .pack(&["localhost/test-backend:dev"])
}

/// For both steps of the strategy `dockerfile`, from this machine's git and buildah.
pub fn builder() -> Result<PathBuf> {
    let mut image =
        Image::of(Path::new("/usr/bin/buildah"), &[])?.with_program("/bin/git", Path::new("/usr/bin/git"))?;
    for applet in ["sh", "awk", "cat", "grep"] {
        image = image.with_data(&format!("/bin/{applet}"), fs::read("/bin/busybox")?);
    }
    let policy = json!({"default": [{"type": "insecureAcceptAnything"}]}).to_string();
    let files = [
        ("/etc/containers/policy.json", &*policy),
        ("/etc/passwd", "root:x:0:0::/:/bin/sh\n"),
        ("/tmp/.keep", ""),
        ("/var/tmp/.keep", ""),
    ];
    files
        .into_iter()
        .fold(image, |image, (path, text)| image.with_data(path, text))
        .pack(&["localhost/builder:dev"])
}

pub struct Image {
    name: String,
    entry_point: Vec<String>,
    user: Option<&'static str>,
    /// Whether the entry point may, in a container that has the capability.
    may_bind_low_ports: bool,
    files: BTreeMap<String, Vec<u8>>,
}

impl Image {
    /// The program is the entry point, under `/bin`.
    pub fn of(program: &Path, arguments: &[&str]) -> Result<Self> {
        let name = program
            .file_name()
            .and_then(|name| name.to_str())
            .context("the program has no name")?;
        let path = format!("/bin/{name}");
        let entry_point = [&[&*path], arguments].concat().into_iter().map(String::from).collect();
        Self {
            name: name.into(),
            entry_point,
            user: None,
            may_bind_low_ports: false,
            files: BTreeMap::new(),
        }
        .with_program(&path, program)
    }

    /// With no libraries.
    pub fn of_portico_alone(binary: &Path) -> Result<Self> {
        let image = Self {
            name: "portico".into(),
            entry_point: vec!["/bin/portico".into()],
            user: Some(USER),
            may_bind_low_ports: true,
            files: BTreeMap::new(),
        };
        Ok(image.with_data(
            "/bin/portico",
            fs::read(binary).with_context(|| binary.display().to_string())?,
        ))
    }

    pub fn with_program(self, path: &str, program: &Path) -> Result<Self> {
        let mut image = self.with_data(path, fs::read(program).with_context(|| program.display().to_string())?);
        // It fails for a static program, which needs nothing.
        let linked = String::from_utf8(command("ldd").arg(program).output()?.stdout)?;
        for library in linked.split_whitespace().filter(|word| word.starts_with('/')) {
            image = image.with_file(library)?;
        }
        Ok(image)
    }

    /// At the path that it has here.
    pub fn with_file(self, path: &str) -> Result<Self> {
        Ok(self.with_data(path, fs::read(path).with_context(|| path.to_owned())?))
    }

    pub fn with_data(mut self, path: &str, data: impl Into<Vec<u8>>) -> Self {
        self.files.insert(path.trim_start_matches('/').into(), data.into());
        self
    }

    pub fn layer(&self) -> Result<Vec<u8>> {
        let mut layer = tar::Builder::new(Vec::new());
        for (path, data) in &self.files {
            if self.may_bind_low_ports && *path == format!("bin/{}", self.name) {
                layer.append_pax_extensions([("SCHILY.xattr.security.capability", &LOW_PORTS[..])])?;
            }
            append(&mut layer, path, data)?;
        }
        Ok(layer.into_inner()?)
    }

    pub fn pack(self, tags: &[&str]) -> Result<PathBuf> {
        let layer = self.layer()?;
        let hash: String = digest(&SHA256, &layer)
            .as_ref()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect();
        let config = json!({
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "os": "linux",
            "config": {"Entrypoint": self.entry_point, "Env": ["PATH=/bin"], "User": self.user.unwrap_or_default()},
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{hash}")]},
        });
        let manifest = json!([{"Config": "config.json", "RepoTags": tags, "Layers": ["layer.tar"]}]);
        let path = shell::output_folder("image")?.join(format!("{}.tar", self.name));
        let parts = [
            ("layer.tar", layer),
            ("config.json", config.to_string().into()),
            ("manifest.json", manifest.to_string().into()),
        ];
        let mut archive = tar::Builder::new(File::create(&path)?);
        for (name, data) in parts {
            append(&mut archive, name, &data)?;
        }
        archive.finish()?;
        Ok(path)
    }
}

fn append(archive: &mut tar::Builder<impl Write>, name: &str, data: &[u8]) -> Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(data.len() as u64);
    header.set_mode(0o755);
    Ok(archive.append_data(&mut header, name, data)?)
}
