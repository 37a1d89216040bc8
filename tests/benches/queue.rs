//! One worker, queue to queue, with the ledger, stored results and confirms all on.
//! CPU and memory are read from /proc, so this runs on Linux.

use std::{
    collections::HashSet,
    fs,
    time::{Duration, Instant},
};

use juror_tests::{Project, ScriptedJudge, budget};
use nix::unistd::{SysconfVar, sysconf};
use serde_json::json;

const JOBS: usize = 20_000;
const SAMPLE_BYTES: usize = 2048;
const RUNS: usize = 3;

struct Case {
    name: &'static str,
    latency: Duration,
    concurrency: usize,
}

const CASES: [Case; 2] = [
    Case { name: "instant judge, 512 in flight", latency: Duration::ZERO, concurrency: 512 },
    Case {
        name: "500 ms judge, 1,000 in flight",
        latency: Duration::from_millis(500),
        concurrency: 1000,
    },
];

#[tokio::main(flavor = "current_thread")]
async fn main() {
    rlimit::increase_nofile_limit(8192).unwrap();
    println!("{JOBS} distinct samples of {SAMPLE_BYTES} bytes; medians of {RUNS} runs\n");
    println!("{:<32}{:>8}{:>16}{:>10}", "", "jobs/s", "CPU ms per job", "peak MB");
    for case in &CASES {
        let mut runs = Vec::new();
        for _ in 0..RUNS {
            runs.push(run(case).await);
        }
        let [rate, cpu, memory] = [0, 1, 2].map(|figure| {
            runs.sort_by(|a, b| a[figure].total_cmp(&b[figure]));
            runs[RUNS / 2][figure]
        });
        println!("{:<32}{rate:>8.0}{cpu:>16.3}{memory:>10.0}", case.name);
    }
}

/// Jobs per second, CPU milliseconds per job, and peak megabytes.
async fn run(&Case { latency, concurrency, .. }: &Case) -> [f64; 3] {
    let judge = ScriptedJudge::start(move |call| call.verdict(1).after(latency)).await;
    let project = Project::with_config(&format!(
        "concurrency = {concurrency}\n{}{}",
        judge.config(),
        budget(1000.0)
    ));
    let mut random = fastrand::Rng::with_seed(1);
    let jobs = (0..JOBS).map(|id| {
        let output: String = (0..SAMPLE_BYTES)
            .map(|at| if at % 6 == 5 { ' ' } else { random.lowercase() })
            .collect();
        json!({"id": id, "rubric": "safety", "output": output})
    });
    project.run_on("submit -", &jobs.collect::<Vec<_>>()).await.exits(0);
    let queues = project.queues().await;

    let worker = project.worker().await;
    let (started, mut scored) = (Instant::now(), HashSet::new());
    let receive = |message: juror_tests::Message| {
        assert_eq!(message.routing_key, "safety.scored");
        scored.insert(message.properties.message_id().clone());
    };
    queues.each("results", JOBS, receive).await;
    let seconds = started.elapsed().as_secs_f64();
    let figures = [
        JOBS as f64 / seconds,
        cpu_seconds(worker.pid()) * 1e3 / JOBS as f64,
        peak_megabytes(worker.pid()),
    ];

    worker.stop().await;
    assert_eq!((scored.len(), judge.calls(), queues.depth("jobs").await), (JOBS, JOBS, 0));
    figures
}

/// User and system time since the process started.
fn cpu_seconds(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks: f64 =
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum();
    ticks / sysconf(SysconfVar::CLK_TCK).unwrap().unwrap() as f64
}

fn peak_megabytes(pid: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let peak = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
    peak.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6
}
