//! Commands and pages that read the store, on 100,000 results and on a million. Each time is a whole command's.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::{
    at_most, repeated,
    rig::{Rig, Servers, Store, jobs},
    table::{median, target},
};

/// `N` is a job near the end of the store. The rubric `rare` and the last day have its last hundredth.
const QUICK: [&str; 7] = [
    "explain job-N",
    "explain trace-N",
    "results --limit 50 --rubric rare",
    "results --limit 50 --tag trace_id=trace-N",
    "results --limit 50 --session session-N",
    "results --limit 50 --since 2026-12-02",
    "forget job-N",
];
const WHOLE: [&str; 6] = [
    "why safety --since 2026-12-01",
    "why safety --control v0 --candidate v1",
    "summary",
    "summary --by day,tag:tenant",
    "compare --rubric safety --control v0 --candidate v1",
    "results --worst --limit 50",
];
/// As `juror serve` answers them, with 300 labels stored.
pub const ROUTES: [&str; 24] = [
    "/",
    "/?since=all",
    "/results",
    "/results?sort=lowest",
    "/scores?rubric=safety&since=all",
    "/scores?rubric=safety&since=all&from=2026-12-01&by=tag:tenant",
    "/v1/why?rubric=safety&since=2026-12-01",
    "/results?rubric=safety&max_score=0&tag=tenant=7",
    "/results?search=nothing",
    "/results?status=error",
    "/results?reviewed=any",
    "/sample?id=job-500",
    "/review?rubric=safety",
    "/review?rubric=safety&queue=worst",
    "/review?rubric=safety&queue=versions",
    "/rubrics",
    "/rubric?name=safety",
    "/v1/results?rubric=rare",
    "/v1/results?since=2026-12-02&max_score=0",
    "/v1/jobs/job-500",
    "/v1/summary",
    "/v1/budgets",
    "/v1/rubrics",
    "/v1/labels",
];

pub async fn pages(servers: &Servers, (store, name): (Store, &str)) {
    let rig = servers.rig(store, 64, Duration::ZERO).await;
    rig.add_rows(&rows(&rig, store, 1_000_000).await).await;
    let labels = (1..=300).map(|n| json!({"id": format!("job-{}", n * 3001), "label": n % 2}));
    rig.project
        .run_on("label import - -r safety --by a --random", &Vec::from_iter(labels))
        .await
        .exits(0);
    let intake = rig.project.intake().await;
    let is_added_up = async || intake.get("/").await.1.contains("Corrected by labels");
    juror_tests::eventually("the first summary", is_added_up).await;
    println!();
    for route in ROUTES {
        let mut times = Vec::new();
        for _ in 0..6 {
            let started = Instant::now();
            assert_eq!(intake.get(route).await.0, 200);
            times.push(started.elapsed().as_secs_f64() * 1e3);
        }
        let first = times.remove(0);
        target(
            &format!("{name}, {route}, ms on a million ({first:.0} at first)"),
            median(times),
            // The routes that explain, count or search read many results.
            at_most(if ["/scores", "/results", "/v1/why"].iter().any(|it| route.starts_with(it)) {
                1000.0
            } else {
                200.0
            }),
        );
    }
    intake.stop().await;
    rig.clear_away().await;
}

pub async fn run(servers: &Servers, (store, name): (Store, &str)) {
    let (mut times, commands) = (Vec::new(), [&QUICK[..], &WHOLE].concat());
    println!();
    for results in [100_000, 1_000_000] {
        let rig = servers.rig(store, 64, Duration::ZERO).await;
        let indexing = rig.add_rows(&rows(&rig, store, results).await).await;
        println!(
            "       {name}, seconds to index {results} results: {:.1}",
            indexing.as_secs_f64()
        );
        for command in &commands {
            let mut job = results - 1000;
            let runs = repeated(async || {
                job += 10;
                let started = Instant::now();
                let run = rig.project.run(&command.replace('N', &job.to_string())).await.exits(0);
                assert!(!run.stdout.is_empty());
                started.elapsed().as_secs_f64() * 1e3
            });
            times.push(median(runs.await));
        }
        rig.clear_away().await;
    }
    for (at, command) in commands.iter().enumerate() {
        let (small, large) = (times[at], times[at + commands.len()]);
        let measure = format!("{name}, `{command}`, ms on a million ({small:.0} on 100,000)");
        target(
            &measure,
            large,
            at_most(if at < QUICK.len() { (2.0 * small).min(100.0).round() } else { 1000.0 }),
        );
    }
}

/// Statements that copy one real result, with its own ids, variant, session, tags, time and score.
pub async fn rows(rig: &Rig<'_>, store: Store, count: usize) -> String {
    let mut result = rig.project.score(&jobs("", 0..1)).await.exits(0).json();
    let n = |number: &str| format!("' || ({number}) || '");
    let late = |then: &str, otherwise: &str| {
        n(&format!("CASE WHEN n > {} THEN '{then}' ELSE '{otherwise}' END", count / 100 * 99))
    };
    let day = n(&format!(
        "CASE WHEN n > {} THEN '12-02' WHEN n > {} THEN '12-01' ELSE '11-30' END",
        count / 100 * 99,
        count / 2
    ));
    let fields = json!({
        "id": n("n"), "job_id": format!("job-{}", n("n")), "variant": format!("v{}", n("n % 2")),
        "session": format!("session-{}", n("n / 10 * 10")), "timestamp": format!("2026-{}T10:00:00Z", day),
        "tags": {"tenant": n("n % 100"), "trace_id": format!("trace-{}", n("n"))},
    });
    result.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    result["rubric"]["name"] = late("rare", "safety").into();
    let result = result.to_string().replace(
        r#""score":1"#,
        &format!(r#""score":{}"#, n("CASE WHEN n % 7 = 0 THEN 0 ELSE 1 END")),
    );
    rig.project.write("rubrics/rare.yaml", juror_tests::RUBRIC.replace("polite", "rare"));
    let job_id = match store {
        Store::Sqlite => "CAST('job-' || n AS BLOB)",
        Store::Postgres => "CAST('job-' || n AS BYTEA)",
    };
    format!(
        "INSERT INTO results (id, job_id, rubric, version, status, result)
         WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
         SELECT 'r' || n, {job_id}, '{}', 1, 'scored', '{result}' FROM numbers;",
        late("rare", "safety")
    )
}
