//! Which cores a process runs on. It needs Linux and `taskset`.

use std::process::{Command, Stdio};

use crate::measure::Outcome;

/// The cores that this process may use.
pub fn cores() -> Outcome<Vec<usize>> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).ok_or("no cores")?;
    let mut cores = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cores.extend(first.parse::<usize>()?..=last.parse()?);
    }
    Ok(cores)
}

/// Keeps all of a process's threads on these cores.
pub fn pin(pid: u32, cores: &[usize]) -> Outcome {
    let list = Vec::from_iter(cores.iter().map(usize::to_string)).join(",");
    let mut taskset = Command::new("taskset");
    taskset.args(["--all-tasks", "--pid", "--cpu-list", &list, &pid.to_string()]).stdout(Stdio::null());
    if taskset.status()?.success() { Ok(()) } else { Err("taskset failed".into()) }
}
