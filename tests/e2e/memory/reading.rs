//! Pages, the API and commands on a store of large rows, or of many groups.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use juror_tests::{Database, Service, Worker, eventually};
use serde_json::{Value, json};

use super::{Stored, assert_below, assert_server_below, measure, on_both, on_sqlite, server};

/// Scores `job-0` and so on. Their outputs are `LARGE`, and so is one tag.
async fn score(stored: &Stored, count: usize) {
    let job = |number| {
        let tags = json!({"note": "LARGE", "user": "USER"});
        json!({"id": format!("job-{number}"), "rubric": "any", "output": ["LARGE"], "tags": tags})
    };
    stored.project.score(&Vec::from_iter((0..count).map(job))).await.exits(0);
}

/// Makes each sample 3.2 MB long, with 200,000 values.
async fn enlarge_samples(stored: &Stored) {
    let items = stored.repeated(r#""thirteen byte","#, 200_000);
    let update = format!(
        r#"UPDATE stored_samples SET fields = replace(fields, '["LARGE"', '[' || {items} || '0')"#
    );
    stored.execute(&update).await;
}

/// Gets a route as a client that is told to try again does.
async fn get(server: &Worker, path: &str) -> String {
    let mut answer = (0, String::new());
    eventually(path, async || {
        answer = server.get(path).await;
        answer.0 != 503
    })
    .await;
    assert_eq!(answer.0, 200, "{path}: {}", answer.1);
    answer.1
}

async fn large_samples(stored: &Stored, count: usize, at_once: usize) {
    score(stored, count).await;
    enlarge_samples(stored).await;
    let server = server(&stored.project).await;
    for path in ["/results", "/v1/results?samples=true", "/sample?id=job-1", "/v1/jobs/job-1"] {
        for body in join_all((0..at_once).map(|_| get(&server, path))).await {
            assert!(body.contains("thirteen byte"), "{path}");
        }
    }
    assert_server_below(&format!("pages of {count} samples, {at_once} at once"), &server, 600);

    // Each sample gets many labels, and is copied once.
    let label = |number: usize| {
        let job_id = format!("job-{}", number % count);
        json!({"job_id": job_id, "rubric": "any", "label": 1, "by": format!("reviewer {number}")})
    };
    let labels = Value::from_iter((0..25 * count).map(label)).to_string();
    let (status, said) = server.send("/v1/labels", &[], Some(labels.into())).await;
    assert_eq!((status, said), (200, json!({"stored": 25 * count}).to_string()));
    assert_server_below(&format!("{} labels", 25 * count), &server, 600);
    stored.execute("DELETE FROM samples").await;
    let last = server.json(&format!("/v1/jobs/job-{}", count - 1)).await;
    assert_eq!(last["sample"]["output"].as_array().unwrap().len(), 200_001);
}

#[tokio::test]
async fn pages_and_labels_of_large_samples_take_little_memory() {
    for stored in on_both("").await {
        large_samples(&stored, 12, 1).await;
    }
}

#[tokio::test]
#[ignore = "slow: run `make test-slow`"]
async fn at_scale_pages_and_labels_of_large_samples_take_little_memory() {
    for stored in on_both("").await {
        large_samples(&stored, 120, 10).await;
    }
}

#[tokio::test]
async fn a_page_that_ends_by_its_bytes_goes_on_where_it_ended() {
    for stored in on_both("").await {
        score(&stored, 4).await;
        let text = stored.repeated("0123456789", 300_000);
        stored
            .execute(&format!(
                r#"UPDATE stored_samples SET fields = replace(fields, '["LARGE', '["' || {text})"#
            ))
            .await;
        let server = server(&stored.project).await;
        for filter in ["order=oldest", "order=newest&search=schema"] {
            let path = format!("/v1/results?samples=true&{filter}");
            let first = server.json(&path).await;
            let second =
                server.json(&format!("{path}&cursor={}", first["next"].as_str().unwrap())).await;
            assert_eq!(second["next"], Value::Null);
            let pages = [&first, &second].map(|page| page["results"].as_array().unwrap());
            assert_eq!(pages.map(Vec::len), [3, 1]);
            let ids =
                pages.into_iter().flatten().map(|result| result["job"]["id"].as_str().unwrap());
            assert_eq!(ids.collect::<BTreeSet<_>>().len(), 4);
        }
    }
}

/// A result has its job's tags, so it can be as large as a job.
async fn large_results(count: usize) {
    for stored in on_both("").await {
        let project = &stored.project;
        score(&stored, count).await;
        let text = stored.repeated("0123456789", 200_000);
        stored
            .execute(&format!("UPDATE results SET result = replace(result, 'LARGE', {text})"))
            .await;
        let target = Database::create(Service::postgres()).await;
        let copy = Some(format!("store copy {}", target.url)).filter(|_| stored.postgres.is_none());
        // The first command also brings the index up to date.
        for words in ["results"].into_iter().chain(copy.as_deref()) {
            let run = measure(project, words).await;
            assert_eq!(run.code, 0, "{}", run.stderr);
            assert_below(&format!("`{words:.10}` on {count} results"), run.mib, 250);
        }
        let server = server(project).await;
        for path in ["/", "/results", "/v1/results?limit=1000"] {
            get(&server, path).await;
        }
        assert_server_below(&format!("pages of {count} results"), &server, 300);
        server.stop().await;

        let old = r#"replace(result, '"finished_at":"20', '"finished_at":"19')"#;
        stored.execute(&format!("UPDATE results SET finished_at = 1, result = {old}")).await;
        project.configure("retention_days = 1");
        project.write("new.jsonl", json!({"rubric": "any", "output": "1"}).to_string());
        let run = measure(project, "score new.jsonl").await;
        assert_below(&format!("retention of {count} results"), run.mib, 250);
        assert_eq!(project.run("results").await.results().len(), 1);
    }
}

#[tokio::test]
#[ignore = "slow: run `make test-slow`"]
async fn at_scale_large_results_are_listed_indexed_copied_and_pruned_in_little_memory() {
    large_results(12).await;
    large_results(120).await;
}

/// Eight summaries at once, by a tag that has another value in each of `users` results.
async fn summaries(stored: &Stored, users: usize) {
    score(stored, 1).await;
    let copies = format!(
        "WITH RECURSIVE numbers (n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < {users})
         INSERT INTO results (id, job_id, rubric, version, status, result)
         SELECT id || n, job_id, rubric, version, status,
                replace(replace(result, 'USER', 'user-' || n), 'job-0', 'job-' || n)
         FROM numbers, results;
         INSERT INTO index_backlog SELECT 0, MAX(seq) FROM results"
    );
    stored.execute(&copies).await;
    stored.project.run("results --limit 1").await.exits(0);
    let server = server(&stored.project).await;
    for body in join_all([(); 8].map(|()| get(&server, "/v1/summary?by=tag:user"))).await {
        assert_eq!(body.matches(r#""tag:user""#).count(), users);
    }
    assert_server_below(&format!("summaries of {users} users"), &server, 700);
}

#[tokio::test]
#[ignore = "slow: run `make test-slow`"]
async fn at_scale_summaries_by_a_tag_with_many_values_take_turns() {
    let [sqlite, postgres] = on_both("").await;
    summaries(&postgres, 6000).await;
    summaries(&sqlite, 60_000).await;
}

#[tokio::test]
async fn a_summary_with_more_rows_than_fit_is_refused() {
    let project = on_sqlite("").project;
    let result = |number| {
        let tags = json!({"user": format!("user-{number}")});
        json!({"job_id": "a", "rubric": {"name": "any"}, "status": "scored", "score": 1, "tags": tags})
    };
    // Each split makes every row larger.
    let splits = Vec::from_iter((0..500).map(|number| format!("--by tag:{number:01000}")));
    let words = format!("summary --results - --by tag:user {}", splits.join(" "));
    project
        .run_on(&words, &Vec::from_iter((0..800).map(result)))
        .await
        .exits(2)
        .says("limit of 384 MiB");
}
