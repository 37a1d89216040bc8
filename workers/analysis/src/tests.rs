//! Tests the analyses on hand-written results, which must read alike from a store and from a file.

use juror_base::config::Location;
use juror_core::{JobResult, Rubric};
use juror_store::Store;
use juror_tests::RUBRIC;
use serde_json::{Value, json};

use super::*;

/// Makes a result with a score of 1 from the model `m` for the variant `a`, and applies `changes`.
fn result(job: &str, changes: Value) -> JobResult {
    let digest = Rubric::from_yaml(RUBRIC).unwrap().digest().to_owned();
    let mut result = json!({
        "id": format!("{job} {changes}"), "job_id": job, "rubric": {"name": "polite", "version": 1, "digest": digest},
        "lane": "live", "variant": "a", "status": "scored", "score": 1, "reason": job, "model": "m",
        "cached": false, "cost_usd": 0.5, "sample_rate": 1.0, "usage": juror_core::Usage::default(),
        "attempts": 1, "tags": {}, "received_at": "2026-12-01T10:00:00Z", "finished_at": "2026-12-01T10:00:00Z",
    });
    result.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    serde_json::from_value(result).unwrap()
}

fn failure(job: &str, status: &str, kind: &str) -> JobResult {
    result(job, json!({"status": status, "score": null, "cause": {"kind": kind, "message": ""}}))
}

/// Analyses `results` from a store and from a file, checks that both agree, and returns the answer.
async fn read_both_ways(
    results: &[JobResult],
    selection: impl Fn() -> Selection,
    analyse: impl AsyncFn(&ResultSource) -> Value,
) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&Location::Sqlite(folder.path().join("juror.db"))).await.unwrap();
    store.rubrics.publish(&Rubric::from_yaml(RUBRIC).unwrap(), RUBRIC).await.unwrap();
    for result in results {
        store.records.save(result, None, &[]).await.unwrap();
    }
    let file = folder.path().join("results.jsonl");
    std::fs::write(&file, results.iter().map(|it| format!("{}\n", json!(it))).collect::<String>())
        .unwrap();
    let open = async |results| {
        ResultSource::open(Some(&store), Vec::new(), Selection { results, ..selection() })
            .await
            .unwrap()
    };
    let from_the_store = analyse(&open(None).await).await;
    assert_eq!(from_the_store, analyse(&open(Some(file)).await).await);
    from_the_store
}

/// Summarises `results`, and returns the `fields` of each row.
async fn summary(
    results: &[JobResult],
    selection: impl Fn() -> Selection,
    by: &[&str],
    fields: &[&str],
) -> Value {
    let rows = read_both_ways(results, selection, async |source| {
        let request = SummaryRequest {
            limit: None,
            at_most: None,
            rubric: None,
            by: by.iter().map(|by| by.to_string()).collect(),
            trend_since: None,
        };
        json!(summarise(source, request).await.unwrap())
    });
    let rows = rows.await;
    rows.as_array()
        .unwrap()
        .iter()
        .map(|row| fields.iter().map(|field| row[field].clone()).collect::<Value>())
        .collect()
}

#[tokio::test]
async fn a_sample_counts_once_by_its_first_score_or_else_by_its_last_failure() {
    let results = [
        failure("mended", "error", "judge_unavailable"),
        result("mended", json!({"score": 0})),
        result("mended", json!({"lane": "offline", "backfills_live": true})),
        result("plain", json!({"lane": "offline", "score": 0})),
        result("plain", json!({})),
        result("plain", json!({"model": "other"})),
        failure("lost", "error", "invalid_verdict"),
        failure("lost", "skipped", "budget_exhausted"),
        failure("undrawn", "skipped", "sampled_out"),
        failure("searchless", "skipped", "not_applicable"),
        result("tried", json!({"lane": "shadow"})),
    ];
    let rows = summary(
        &results,
        Selection::default,
        &[],
        &["lane", "model", "n", "mean", "errors", "skipped"],
    );
    assert_eq!(
        rows.await,
        json!([
            ["live", "m", 2, 0.5, 0, 1],
            ["live", "other", 1, 1.0, 0, 0],
            ["offline", "m", 1, 0.0, 0, 0]
        ])
    );
}

#[tokio::test]
async fn means_are_split_and_filtered_by_days_and_tags() {
    let results = [
        result(
            "1",
            json!({"tags": {"tenant": "acme", "plan": "free"}, "timestamp": "1969-12-31T23:59:59Z"}),
        ),
        result("2", json!({"tags": {"tenant": "acme"}, "score": 0, "sample_rate": 0.25})),
        result("3", json!({"tags": {"tenant": "acme", "plan": "free"}})),
        result("4", json!({"tags": {"plan": "acme"}})),
    ];
    let rows = summary(
        &results,
        Selection::default,
        &["day", "tag:tenant"],
        &["day", "tag:tenant", "mean"],
    );
    assert_eq!(
        rows.await,
        json!([
            ["1969-12-31", "acme", 1.0],
            ["2026-12-01", null, 1.0],
            ["2026-12-01", "acme", 0.2]
        ])
    );
    let tags = [("tenant", "acme"), ("plan", "free")]
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
    for (since, n) in [(None, 2), ("2026-12-01T10:00:00Z".parse().ok(), 1)] {
        let selection = || Selection { tags: tags.to_vec(), since, ..Selection::default() };
        assert_eq!(summary(&results, selection, &[], &["n"]).await, json!([[n]]));
    }
}

#[tokio::test]
async fn a_score_that_needed_no_call_counts_under_the_model_of_its_time() {
    let results = [
        result("early", json!({"model": "old"})),
        result("late", json!({"received_at": "2026-12-09T10:00:00Z"})),
        result("empty", json!({"model": null, "score": 0, "received_at": "2026-12-08T10:00:00Z"})),
    ];
    let rows = summary(&results, Selection::default, &[], &["model", "n", "mean"]);
    assert_eq!(rows.await, json!([["m", 2, 0.5], ["old", 1, 1.0]]));
    let old = || Selection { model: Some("old".to_owned()), ..Selection::default() };
    assert_eq!(summary(&results, old, &[], &["model", "n"]).await, json!([["old", 1]]));
    let results = [results[0].clone(), results[2].clone()];
    let lately =
        || Selection { since: "2026-12-05T00:00:00Z".parse().ok(), ..Selection::default() };
    assert_eq!(summary(&results, lately, &[], &["model", "n"]).await, json!([["old", 1]]));
}

#[tokio::test]
async fn a_comparison_shows_each_arms_first_lowest_scores_and_its_failures() {
    let arm = |variant, zeros| {
        (0..40).map(move |n| {
            result(
                &format!("{variant}{n}"),
                json!({"variant": variant, "score": u8::from(n >= zeros)}),
            )
        })
    };
    let results: Vec<_> = arm("a", 1)
        .chain(arm("b", 30))
        .chain(arm("c", 0))
        .chain([failure("lost", "error", "invalid_job")])
        .collect();
    let comparison = read_both_ways(&results, Selection::default, async |source| {
        let request = CompareRequest {
            control: "a".into(),
            candidate: "b".into(),
            rubric: None,
            feedback: Vec::new(),
            options: Default::default(),
        };
        json!(compare(source, request).await.unwrap())
    });
    let metric = comparison.await["metrics"][0].take();
    let side = |name: &str| {
        let lowest =
            metric[name]["lowest"].as_array().unwrap().iter().map(|it| it["reason"].clone());
        json!([metric[name]["mean"], metric[name]["errors"], lowest.collect::<Value>()])
    };
    assert_eq!(side("control"), json!([0.975, 1, ["a0"]]));
    assert_eq!(side("candidate"), json!([0.25, 0, ["b0", "b1", "b2", "b3", "b4"]]));
}
