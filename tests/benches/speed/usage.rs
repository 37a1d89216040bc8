//! What processes have used, from `/proc`.

use std::fs;

use nix::unistd::{SysconfVar, sysconf};

/// User and system time of a process and of all that it has started.
pub fn cpu_seconds(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
    let ticks: f64 = fields.skip(11).take(4).map(|ticks| ticks.parse::<f64>().unwrap()).sum();
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let children: String = threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    ticks / sysconf(SysconfVar::CLK_TCK).unwrap().unwrap() as f64
        + children.split_whitespace().map(|child| cpu_seconds(child.parse().unwrap())).sum::<f64>()
}

pub fn peak_megabytes(pid: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let peak = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
    peak.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6
}

/// Starts a watch, which gives the share of time for which the host ran others in this machine's place.
pub fn stolen_from_now() -> impl FnOnce() -> f64 {
    let read = || {
        let stat = fs::read_to_string("/proc/stat").unwrap();
        let ticks: Vec<f64> =
            stat.split_whitespace().skip(1).take(8).map(|it| it.parse().unwrap()).collect();
        (ticks[7], ticks.iter().sum::<f64>())
    };
    let start = read();
    move || {
        let end = read();
        (end.0 - start.0) / (end.1 - start.1)
    }
}
