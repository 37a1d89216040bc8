use std::time::Duration;

use futures_util::{TryStreamExt, future::join_all};
use jiff::Timestamp;
use juror_base::model::{Label, LabelValue, Review};
use juror_core::{JobIds, JobResult, Score, Status};
use serde_json::json;

use super::*;
use crate::{
    Cursor, NewReview, ResultQuery, ReviewSelector, SampleSource, Store,
    tests::{Scratch, on_both_stores},
};

on_both_stores!(
    four_results_and_a_label_share_one_sample_until_the_last_is_gone,
    a_result_that_replaces_another_gives_up_its_sample,
    a_sample_is_neither_lost_nor_left_while_processes_save_and_delete_it,
    the_samples_of_0_2_0_are_shared_and_sliced_and_read_as_before,
);

const RUBRICS: [&str; 4] = ["a", "b", "c", "d"];
const STORED: &str = "SELECT COUNT(*) FROM stored_samples";

/// Makes the job of a trace. Its tool fails if the trace's number is odd.
fn job(trace: usize, rubric: &str) -> Value {
    json!({
        "id": format!("trace-{trace}"), "rubric": rubric, "output": "\u{0} é 😀 \"}",
        "steps": [{"kind": "tool", "name": "track", "error": (trace % 2 == 1).then_some("timeout")}],
        "context": [{"id": trace % 3, "price": 0.1 + 0.2}],
    })
}

/// Makes an error, which a later result can replace and `remove_failure` can delete.
fn failure(trace: usize, rubric: &str) -> JobResult {
    let result = json!({
        "id": format!("{trace}-{rubric}"), "job_id": format!("trace-{trace}"), "lane": "live",
        "rubric": {"name": rubric}, "status": "error", "cached": false, "cost_usd": 0.0,
        "sample_rate": 1.0, "usage": juror_core::Usage::default(), "attempts": 1, "tags": {},
        "received_at": "2020-01-01T10:00:00Z", "finished_at": "2020-01-01T10:00:00Z",
    });
    serde_json::from_value(result).unwrap()
}

async fn save(store: &Store, result: &JobResult, job: &Value) {
    let job = Job::decode(job.to_string().as_bytes(), &mut JobIds::default()).unwrap();
    store.records.save(result, Some(&job), &[]).await.unwrap();
}

async fn count(store: &Store, statement: &'static str) -> i64 {
    let mut reader = store.database.reader().await.unwrap();
    reader.row::<(i64,)>(Sql::new(statement)).await.unwrap().unwrap().0
}

/// Lists the jobs of the results that are in all of `slices`, oldest first.
async fn jobs_in(store: &Store, slices: &[&str]) -> Vec<Value> {
    let slices = slices.iter().map(|slice| slice.parse().unwrap()).collect();
    let listed = store.records.list(ResultQuery { slices, ..ResultQuery::default() }, true);
    listed.map_ok(|(_, job)| job.expect("the result has its job")).try_collect().await.unwrap()
}

async fn four_results_and_a_label_share_one_sample_until_the_last_is_gone(scratch: Scratch) {
    let store = scratch.open().await;
    for rubric in RUBRICS {
        save(&store, &failure(1, rubric), &job(1, rubric)).await;
    }
    let label = Label {
        job_id: "trace-1".to_owned(),
        variant: None,
        rubric: "a".to_owned(),
        label: LabelValue::Score(Score(1.0)),
        score: Score(1.0),
        scale: [Score(0.0), Score(1.0)],
        by: "reviewer".to_owned(),
        note: None,
        random: false,
        weight: None,
        at: Timestamp::now(),
        sample: 1,
    };
    let review =
        NewReview { review: Review::Label(label), sample: SampleSource::Result(Cursor(1)) };
    store.labels.put(&mut [review]).await.unwrap();
    assert_eq!(count(&store, STORED).await, 1);
    assert_eq!(jobs_in(&store, &[]).await, RUBRICS.map(|rubric| job(1, rubric)));

    store.records.remove_failure((&failure(1, "a")).into()).await.unwrap();
    assert_eq!(jobs_in(&store, &[]).await, ["b", "c", "d"].map(|rubric| job(1, rubric)));
    assert_eq!(store.erasure.prune(Duration::from_secs(60)).await.unwrap(), 3);
    let labelled = store.labels.samples("a", true).await.unwrap().remove(0).job.unwrap();
    assert_eq!(labelled.parse::<Value>().unwrap(), job(1, "a"));

    let (rubric, by) = ("a".to_owned(), "reviewer".to_owned());
    let all = ReviewSelector { rubric, by, job_id: None, sample: None, kind: None };
    store.labels.remove(&all).await.unwrap();
    assert_eq!(count(&store, STORED).await, 0);
}

async fn a_result_that_replaces_another_gives_up_its_sample(scratch: Scratch) {
    let store = scratch.open().await;
    let mut retagged = job(1, "a");
    retagged["tags"] = json!({"try": "second"});
    save(&store, &failure(1, "a"), &job(1, "a")).await;
    save(&store, &failure(1, "a"), &job(1, "a")).await;
    save(&store, &JobResult { status: Status::Skipped, ..failure(1, "a") }, &retagged).await;
    assert_eq!(jobs_in(&store, &["tool_error=track"]).await, [retagged]);
    assert_eq!(count(&store, STORED).await, 1);
}

/// Each process works for one rubric, on the same few traces as the others. It replaces each
/// result, once with another sample and once with the same, and then deletes it.
async fn a_sample_is_neither_lost_nor_left_while_processes_save_and_delete_it(scratch: Scratch) {
    let store = scratch.open().await;
    let process = async |rubric: &str| {
        let store = scratch.open().await;
        for trace in (0..60).map(|round| round % 2) {
            let result = failure(trace, rubric);
            save(&store, &result, &job(1 - trace, rubric)).await;
            save(&store, &result, &job(trace, rubric)).await;
            save(&store, &result, &job(trace, rubric)).await;
            let read = store.records.job_of((&result).into()).await.unwrap();
            assert_eq!(read, Some(job(trace, rubric)));
            store.records.remove_failure((&result).into()).await.unwrap();
        }
    };
    join_all(RUBRICS.map(process)).await;
    assert_eq!(count(&store, STORED).await, 0);
}

async fn the_samples_of_0_2_0_are_shared_and_sliced_and_read_as_before(scratch: Scratch) {
    const TRACES: usize = 600;
    let released = scratch.open_in_format(11).await;
    let mut transaction = released.database.transaction().await.unwrap();
    let all = Vec::from_iter((0..TRACES).flat_map(|trace| RUBRICS.map(|rubric| (trace, rubric))));
    for &(trace, rubric) in &all {
        let result = failure(trace, rubric);
        let sql = Sql::new(
            "INSERT INTO results (id, job_id, status, result) VALUES ($1, $2, 'error', $3) RETURNING seq",
        );
        let sql = sql.bind(&result.id).bind(result.job_id.as_bytes());
        let sql = sql.bind(serde_json::to_string(&result).unwrap());
        let (seq,): (i64,) = transaction.row(sql).await.unwrap().unwrap();
        let sql = Sql::new("INSERT INTO samples (result_seq, job) VALUES ($1, $2)");
        transaction.run(sql.bind(seq).bind(job(trace, rubric).to_string())).await.unwrap();
    }
    let sql = Sql::new(
        "INSERT INTO labelled_samples (rubric, sample, job_id, finished_at, result, job)
         VALUES ('a', 1, $1, 0, '{}', $2)",
    );
    transaction.run(sql.bind(&b"trace-1"[..]).bind(job(1, "a").to_string())).await.unwrap();
    transaction.commit().await.unwrap();

    // Until the backlog reaches a result, its job is whole. A new result does not wait for that.
    let store = scratch.open().await;
    let first = store.records.job_of((&failure(0, "a")).into()).await.unwrap();
    assert_eq!((first, count(&store, STORED).await), (Some(job(0, "a")), 0));
    save(&store, &failure(0, "e"), &job(0, "e")).await;
    assert_eq!(store.records.earlier_samples("trace-0").await.unwrap().len(), 5);

    let jobs_of = |is_wanted: fn(usize) -> bool| {
        let wanted = all.iter().chain(&[(0, "e")]).filter(|(trace, _)| is_wanted(*trace));
        Vec::from_iter(wanted.map(|&(trace, rubric)| job(trace, rubric)))
    };
    assert_eq!(jobs_in(&store, &["tool=track"]).await, jobs_of(|_| true));
    assert_eq!(count(&store, STORED).await, TRACES as i64);
    let shared = "SELECT COUNT(*) FROM labelled_samples WHERE stored_sample IS NOT NULL";
    assert_eq!(count(&store, shared).await, 1);
    let (_, labelled) = store.records.earlier_samples("trace-1").await.unwrap().remove(0);
    assert_eq!(labelled.unwrap().parse::<Value>().unwrap(), job(1, "a"));
    let both = jobs_in(&store, &["tool_error=track", "document=2"]).await;
    assert_eq!(both, jobs_of(|trace| trace % 6 == 5));
    assert!(jobs_in(&store, &["document=track"]).await.is_empty());
}
