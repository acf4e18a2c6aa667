//! Memory and CPU time, as Linux reports them under `/proc`.

use std::{collections::BTreeMap, fs, path::Path, process, time::Duration};

/// The unit of the times in `/proc/PID/stat`.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// The memory that this process has resident, in MiB.
pub fn resident() -> f64 {
    mebibytes(process::id(), "VmRSS:").expect("Linux's /proc")
}

/// The most memory that a process has had resident, in MiB.
pub fn peak_resident(id: u32) -> f64 {
    peak_resident_if_running(id).expect("a process that runs")
}

pub fn peak_resident_if_running(id: u32) -> Option<f64> {
    mebibytes(id, "VmHWM:")
}

fn mebibytes(id: u32, field: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(line.trim_end_matches("kB").trim().parse::<f64>().expect("a number") / 1024.0)
}

/// The CPU time of each running child of this process, by the first 15 bytes of its name.
pub fn cpu_of_children() -> BTreeMap<String, Duration> {
    let read = |entry: fs::DirEntry| {
        let (name, [parent, user, system]) = stat(&entry.path(), [4, 14, 15])?;
        (parent == process::id()).then(|| (name, CLOCK_TICK * (user + system)))
    };
    fs::read_dir("/proc").expect("Linux's /proc").flatten().filter_map(read).collect()
}

/// The CPU time of this process so far.
pub fn cpu() -> Duration {
    let (_, [user, system]) = stat(Path::new("/proc/self"), [14, 15]).expect("Linux's /proc");
    CLOCK_TICK * (user + system)
}

/// The CPU time of all the children that this process has waited for.
pub fn cpu_of_ended_children() -> Duration {
    let (_, [user, system]) = stat(Path::new("/proc/self"), [16, 17]).expect("Linux's /proc");
    CLOCK_TICK * (user + system)
}

/// A process's name, and the fields with these numbers in `proc_pid_stat(5)`.
fn stat<const N: usize>(process: &Path, numbers: [usize; N]) -> Option<(String, [u32; N])> {
    let text = fs::read_to_string(process.join("stat")).ok()?;
    let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
    let field = |number: usize| rest.split_whitespace().nth(number - 3)?.parse().ok();
    let fields: Vec<_> = numbers.into_iter().map(field).collect::<Option<_>>()?;
    Some((name.to_owned(), fields.try_into().ok()?))
}
