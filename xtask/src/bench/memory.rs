//! What the kernel says of a process's memory.

use std::fs;

use anyhow::{Context, Result};

pub fn resident_kibibytes(pid: u32) -> Result<f64> {
    status_field(pid, "VmRSS:")
}

/// The kernel's own record, which misses no moment.
pub fn peak_kibibytes(pid: u32) -> Result<f64> {
    status_field(pid, "VmHWM:")
}

fn status_field(pid: u32, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let size = line.and_then(|line| line.split_whitespace().next());
    Ok(size.context("the process has ended")?.parse()?)
}
