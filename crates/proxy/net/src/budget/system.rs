//! The budgets that follow from what the system allows the process.

use std::{fs, path::Path};

use rustix::process::{Resource, getrlimit, setrlimit};

use crate::limits;

/// Half of the container's limit, which leaves the rest for the config and for the kernel's socket buffers.
pub fn default_memory_limit() -> usize {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    match container_limit(Path::new("/sys/fs/cgroup"), &groups) {
        Some(bytes) => bytes / 2,
        None => limits::MEMORY,
    }
}

/// The lowest limit of the process's control group and of those above it, in either version of cgroups.
fn container_limit(mount: &Path, groups: &str) -> Option<usize> {
    // Version 1 writes "no limit" as a number near 2^63.
    const UNLIMITED: usize = 1 << 60;
    let mut found = Vec::new();
    for line in groups.lines() {
        let (root, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => (mount.to_owned(), "memory.max", group),
            [_, "memory", group] => (mount.join("memory"), "memory.limit_in_bytes", group),
            _ => continue,
        };
        for ancestor in Path::new(group.trim_start_matches('/')).ancestors() {
            if let Ok(text) = fs::read_to_string(root.join(ancestor).join(file))
                && let Ok(bytes @ ..UNLIMITED) = text.trim().parse()
            {
                found.push(bytes);
            }
        }
    }
    found.into_iter().min()
}

/// How many sockets traffic may have. It first raises the usual soft limit of 1,024, which exists for `select`.
///
/// The rest is kept for listeners, pipes, the admin port, DNS and the config.
pub fn file_limit(threads: usize) -> usize {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    if let Err(error) = setrlimit(Resource::Nofile, limit) {
        tracing::debug!(%error, "the limit on open files stays as it is");
    }
    let allowed = getrlimit(Resource::Nofile).current.unwrap_or(u32::MAX.into()) as usize;
    allowed - (256 + 64 * threads).min(allowed / 4)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_with(files: &[(&str, &str)], groups: &str) -> Option<usize> {
        let mount = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = mount.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        container_limit(mount.path(), groups)
    }

    #[test]
    fn the_lowest_limit_above_the_process_counts() {
        assert_eq!(limit_with(&[("memory.max", "1000\n")], "0::/\n"), Some(1000));
        let nested = [("pod/memory.max", "700\n"), ("pod/own/memory.max", "max\n")];
        assert_eq!(limit_with(&nested, "0::/pod/own\n"), Some(700));
        // With version 1, a container is told its path on the host, and has its own group mounted as the root.
        let old = [("memory/memory.limit_in_bytes", "500\n")];
        assert_eq!(limit_with(&old, "5:cpu:/a\n4:memory:/docker/a\n"), Some(500));
    }

    #[test]
    fn no_limit_is_none_in_both_versions() {
        assert_eq!(limit_with(&[("memory.max", "max\n")], "0::/\n"), None);
        let old = [("memory/memory.limit_in_bytes", "9223372036854771712\n")];
        assert_eq!(limit_with(&old, "4:memory:/\n"), None);
        assert_eq!(limit_with(&[], ""), None);
    }
}
