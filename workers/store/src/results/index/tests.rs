use std::time::Duration;

use futures_util::{TryStreamExt, future::try_join_all};
use jiff::Timestamp;
use juror_base::model::{ResultView, tag_keys};
use juror_core::{CauseKind, Digest, Hasher, JobResult, Lane, Score, Status, Usd, Verdict};
use serde_json::json;

use super::*;
use crate::{
    Author, Forgotten, ResultQuery, Store,
    tests::{Scratch, execute, on_both_stores},
};

on_both_stores!(
    any_query_finds_what_reading_every_result_would,
    a_replaced_result_is_found_only_as_it_is_now,
    what_0_1_0_stored_is_indexed_while_results_change,
    what_an_old_worker_wrote_into_a_0_2_0_store_is_indexed,
    what_the_dropped_triggers_noted_is_indexed,
    forget_leaves_no_trace_in_the_index,
    a_verdict_that_a_failure_named_is_forgotten_once_that_is_gone,
    the_id_of_something_that_is_no_job_may_be_of_any_length,
);

fn pick<'a>(random: &mut fastrand::Rng, choices: &[&'a str]) -> &'a str {
    random.choice(choices).unwrap()
}

/// Makes a random result. Its time follows its number, except for one that is far out of order.
fn result(number: i64) -> JobResult {
    let random = &mut fastrand::Rng::with_seed(number as u64);
    let cause = [None, None, None, Some(CauseKind::InvalidJob), Some(CauseKind::BudgetExhausted)]
        [random.usize(..5)];
    let time = Timestamp::from_second(if number == 8300 { 5 } else { number }).unwrap();
    let result = json!({
        "id": format!("r{number}"), "job_id": format!("job\0{}", number / 2),
        "rubric": {"name": pick(random, &["a", "a-2", "b"]), "version": random.u32(1..3)},
        "lane": pick(random, &["live", "offline"]), "variant": pick(random, &["x", "y\0"]),
        "status": cause.map_or(Status::Scored, CauseKind::status), "cause": cause.map(|it| it.because("")),
        "score": cause.is_none().then(|| f64::from(random.i32(-4..5)) / 2.0),
        "session": random.bool().then(|| format!("s{}", number % 7)),
        "tags": {"tenant": pick(random, &["acme", "é"]), "trace_id": format!("t{}", number / 4)},
        "cached": false, "cost_usd": 0.5, "sample_rate": 0.25,
        "usage": juror_core::Usage::default(), "attempts": 1, "received_at": time, "finished_at": time,
    });
    serde_json::from_value(result).unwrap()
}

fn matches(query: &ResultQuery, result: &JobResult) -> bool {
    let score = result.score.map(|score| score.0);
    query.rubric.as_ref().is_none_or(|it| {
        result.rubric.name.as_ref() == Some(&it.name)
            && it.version.is_none_or(|it| result.rubric.version == Some(it))
    }) && query.status.is_none_or(|it| it == result.status)
        && query.cause.is_none_or(|it| result.cause.as_ref().is_some_and(|own| own.kind == it))
        && (!query.unscored || score.is_none())
        && query.lane.is_none_or(|it| it == result.lane)
        && query.job_id.as_ref().is_none_or(|it| *it == result.job_id)
        && (query.session.is_none() || query.session == result.session)
        && (query.variant.is_none() || query.variant == result.variant)
        && query.tags.iter().all(|(name, value)| result.tags.get(name) == Some(value))
        && query.min_score.is_none_or(|least| score.is_some_and(|it| it >= least))
        && query.max_score.is_none_or(|most| score.is_some_and(|it| it <= most))
        && query.since.is_none_or(|it| result.received_at >= it)
        && query.until.is_none_or(|it| result.received_at < it)
}

/// Makes a query from some of the fields of `like`, so that it has at least one match.
fn query(random: &mut fastrand::Rng, like: &JobResult) -> ResultQuery {
    let mut some = |one_in: u32| random.u32(..one_in) == 0;
    let rubric = if some(2) { like.rubric.to_string() } else { like.rubric.name.clone().unwrap() };
    ResultQuery {
        with_replaced: false,
        rubric: some(2).then(|| rubric.parse().unwrap()),
        status: some(4).then_some(like.status),
        cause: like.cause.as_ref().map(|it| it.kind).filter(|_| some(2)),
        unscored: like.cause.is_some() && some(2),
        lane: some(3).then_some(like.lane),
        job_id: some(8).then(|| like.job_id.clone()),
        session: like.session.clone().filter(|_| some(3)),
        variant: like.variant.clone().filter(|_| some(3)),
        tags: like.tags.clone().into_iter().filter(|_| some(4)).collect(),
        min_score: like.score.map(|it| it.0).filter(|_| some(3)),
        max_score: like.score.map(|it| it.0).filter(|_| some(3)),
        since: some(2).then_some(like.received_at),
        until: some(2).then_some(like.received_at + Duration::from_secs(30)),
        after: None,
        ..ResultQuery::default()
    }
}

async fn ids(store: &Store, query: ResultQuery) -> Vec<String> {
    store.records.list(query, false).map_ok(|(result, _)| result.id).try_collect().await.unwrap()
}

async fn count(store: &Store, statement: &'static str) -> i64 {
    store
        .database
        .reader()
        .await
        .unwrap()
        .row::<(i64,)>(Sql::new(statement))
        .await
        .unwrap()
        .unwrap()
        .0
}

fn tagged(name: &str, value: &str) -> ResultQuery {
    ResultQuery { tags: vec![(name.to_owned(), value.to_owned())], ..ResultQuery::default() }
}

async fn any_query_finds_what_reading_every_result_would(scratch: Scratch) {
    let store = scratch.open().await;
    let made: Vec<_> = (0..8400).map(result).collect();
    for batch in made.chunks(1000) {
        try_join_all(batch.iter().map(|result| store.records.save(result, None, &[])))
            .await
            .unwrap();
    }
    let all: Vec<_> =
        store.records.rows(ResultQuery::default(), false, None).try_collect().await.unwrap();
    let all: Vec<_> = all.into_iter().map(|row| (row.cursor, row.parse().unwrap().0)).collect();
    assert_eq!(all.len(), made.len());

    let mut random = fastrand::Rng::with_seed(1);
    let early = ResultQuery { until: Timestamp::from_second(9).ok(), ..ResultQuery::default() };
    let drawn = (0..80).map(|_| (random.usize(..made.len()), random.fork()));
    for (number, query) in
        drawn.map(|(at, mut random)| query(&mut random, &made[at])).chain([early]).enumerate()
    {
        let wanted: Vec<_> = all.iter().filter(|(_, result)| matches(&query, result)).collect();
        let cursors: Vec<_> = wanted.iter().map(|(cursor, _)| *cursor).collect();
        assert_eq!(
            store.index.find(query.clone(), 700).try_concat().await.unwrap(),
            cursors,
            "{number}"
        );

        let rest = ResultQuery { after: Some(cursors[0]), ..query.clone() };
        let next: Vec<_> = store
            .records
            .rows(rest, false, Some(3))
            .map_ok(|row| row.cursor)
            .try_collect()
            .await
            .unwrap();
        assert_eq!(next, cursors[1..cursors.len().min(4)], "{number}");

        let pages: Vec<_> =
            store.index.facts(query, number % 2 == 0).await.unwrap().try_collect().await.unwrap();
        let stored: Vec<_> = pages.iter().flat_map(|page| page.results()).collect();
        assert!(stored.iter().map(|(cursor, _)| cursor).eq(&cursors), "{number}");
        let parsed = ResultView::parse(&serde_json::to_vec(&wanted[0].1).unwrap()).unwrap();
        assert_eq!(format!("{:?}", stored[0].1.facts()), format!("{:?}", parsed.facts()));
    }
}

async fn a_replaced_result_is_found_only_as_it_is_now(scratch: Scratch) {
    let store = scratch.open().await;
    for (status, tenant) in
        [(Status::Error, "first"), (Status::Skipped, "second"), (Status::Scored, "third")]
    {
        let tags = [("tenant".to_owned(), tenant.to_owned())].into();
        let result = JobResult { status, tags, score: Some(Score(1.0)), ..result(0) };
        store.records.save(&result, None, &[]).await.unwrap();
    }
    let with_status = |status| ResultQuery { status: Some(status), ..ResultQuery::default() };
    for query in [with_status(Status::Error), tagged("tenant", "first"), tagged("tenant", "second")]
    {
        assert!(ids(&store, query).await.is_empty());
    }
    for query in [with_status(Status::Scored), tagged("tenant", "third")] {
        assert_eq!(ids(&store, query).await, ["r0"]);
    }
}

fn hash(number: i64) -> Digest {
    Hasher::new("test").part(number.to_be_bytes()).finish()
}

/// Saves with the statements of Juror 0.1.0. Each number gets a verdict, and a result that names
/// that verdict if one is given.
async fn save_as_released(
    old: &Store,
    results: impl IntoIterator<Item = (i64, Option<JobResult>)>,
) {
    let mut transaction = old.database.transaction().await.unwrap();
    for (number, result) in results {
        let hash = hash(number);
        let sql = Sql::new(
            "INSERT INTO verdicts (content_hash, verdict, nanos, reply) VALUES ($1, '{}', 0, NULL) ON CONFLICT DO NOTHING",
        );
        transaction.run(sql.bind(hash.as_bytes())).await.unwrap();
        let Some(result) = result else { continue };
        let sql = Sql::new(
            "INSERT INTO results (id, job_id, rubric, version, status, result, verdicts)
             VALUES ($1, $2, $3, $4, $5, $6, $7)
             ON CONFLICT (id) DO UPDATE SET status = excluded.status, result = excluded.result,
             verdicts = excluded.verdicts WHERE results.status <> 'scored'",
        );
        let sql =
            sql.bind(&result.id).bind(result.job_id.as_bytes()).bind(result.rubric.name.as_deref());
        let sql = sql.bind(result.rubric.version).bind(result.status.as_str());
        transaction
            .run(sql.bind(serde_json::to_string(&result).unwrap()).bind(hash.as_bytes()))
            .await
            .unwrap();
    }
    transaction.commit().await.unwrap();
}

fn failed(number: i64) -> JobResult {
    JobResult { status: Status::Error, lane: Lane::Live, ..result(number) }
}

fn scored(number: i64) -> JobResult {
    JobResult { status: Status::Scored, score: Some(Score(1.0)), ..result(number) }
}

fn only_scored() -> ResultQuery {
    ResultQuery { status: Some(Status::Scored), ..ResultQuery::default() }
}

/// Runs `forget` with no ledger and no queues to search.
async fn forget(store: &Store, queries: Vec<ResultQuery>) -> Forgotten {
    let operator = Author { actor: "operator".to_owned(), reason: None };
    let no_ledger = async { Ok(Default::default()) };
    let forgetting =
        store.erasure.forget(queries, "test", &operator, no_ledger, async |_| Default::default());
    Box::pin(forgetting).await.unwrap()
}

async fn what_0_1_0_stored_is_indexed_while_results_change(scratch: Scratch) {
    let stored = STEP + 100;
    let failures = (0..stored).map(|number| (number, Some(failed(number))));
    save_as_released(&scratch.open_in_format(4).await, failures.chain([(-1, None)])).await;
    let store = scratch.open().await;

    // After one step of the backlog, the first results are indexed and the last are not.
    assert_eq!(store.index.step(index_backlog, WhenBusy::Wait).await.unwrap(), Step::More);
    for number in [0, stored - 1, 9000] {
        store.records.save(&scored(number), None, &[hash(number)]).await.unwrap();
    }
    execute(&store, "DELETE FROM results WHERE id = 'r1'").await;
    assert_eq!(
        ids(&store, only_scored()).await,
        ["r0".to_owned(), format!("r{}", stored - 1), "r9000".to_owned()]
    );
    assert_eq!(ids(&store, tagged("trace_id", "t0")).await, ["r0", "r2", "r3"]);
    assert_eq!(count(&store, "SELECT COUNT(*) FROM result_index").await, stored);

    let forgotten = forget(&store, Vec::new()).await;
    assert_eq!(forgotten.verdicts_without_results, 2, "those of -1 and of the deleted result");
    assert_eq!(count(&store, "SELECT COUNT(*) FROM verdicts").await, stored - 1);
}

/// Writes as a worker of 0.1.0 did beside newer ones, into a store in this format, and upgrades it.
async fn upgrade_after_an_old_worker(scratch: Scratch, format: usize) {
    let old = scratch.open_in_format(format).await;
    save_as_released(&old, [(0, Some(failed(0))), (1, Some(failed(1))), (-1, None)]).await;
    save_as_released(&old, [(0, Some(scored(0)))]).await;

    let store = scratch.open().await;
    assert_eq!(ids(&store, tagged("trace_id", "t0")).await, ["r0", "r1"]);
    assert_eq!(ids(&store, only_scored()).await, ["r0"]);
    assert_eq!(forget(&store, Vec::new()).await.verdicts_without_results, 1);
    assert_eq!(count(&store, "SELECT COUNT(*) FROM verdicts").await, 2);
}

async fn what_an_old_worker_wrote_into_a_0_2_0_store_is_indexed(scratch: Scratch) {
    upgrade_after_an_old_worker(scratch, 11).await;
}

/// Format 18 is the last with the triggers, whose notes are still there after the upgrade.
async fn what_the_dropped_triggers_noted_is_indexed(scratch: Scratch) {
    upgrade_after_an_old_worker(scratch, 18).await;
}

async fn forget_leaves_no_trace_in_the_index(scratch: Scratch) {
    let store = scratch.open().await;
    let verdict = (Verdict { score: Score(1.0), reason: String::new() }.into(), Usd::ZERO);
    for number in 0..5 {
        drop(store.records.keep_verdict(hash(number), &verdict, None, Default::default()));
    }
    store.records.flush().await;
    for number in 0..4 {
        store.records.save(&result(number), None, &[hash(number)]).await.unwrap();
    }
    let forgotten = forget(&store, vec![ResultQuery::of_job("job\u{0}1")]).await;
    assert_eq!([forgotten.results, forgotten.verdicts_without_results], [2, 1]);
    for (table, rows) in [
        ("SELECT COUNT(*) FROM result_index", 2),
        ("SELECT COUNT(*) FROM result_tags", 4),
        ("SELECT COUNT(*) FROM verdicts", 2),
        ("SELECT COUNT(*) FROM loose_verdicts", 0),
        ("SELECT COUNT(*) FROM index_changes", 0),
    ] {
        assert_eq!(count(&store, table).await, rows, "{table}");
    }
}

async fn a_verdict_that_a_failure_named_is_forgotten_once_that_is_gone(scratch: Scratch) {
    let store = scratch.open().await;
    let verdict = (Verdict { score: Score(1.0), reason: String::new() }.into(), Usd::ZERO);
    for (number, verdicts) in [(0, [0, 1]), (0, [1, 2]), (1, [3, 4])] {
        verdicts.iter().for_each(|it| {
            drop(store.records.keep_verdict(hash(*it), &verdict, None, Default::default()))
        });
        let failure = JobResult { status: Status::Error, ..result(number) };
        store.records.save(&failure, None, &verdicts.map(hash)).await.unwrap();
    }
    store.records.remove_failure((&result(1)).into()).await.unwrap();
    forget(&store, Vec::new()).await;
    let kept =
        try_join_all((0..5).map(|number| store.records.verdict(hash(number)))).await.unwrap();
    assert_eq!(
        kept.iter().map(Option::is_some).collect::<Vec<_>>(),
        [false, true, true, false, false]
    );
}

async fn the_id_of_something_that_is_no_job_may_be_of_any_length(scratch: Scratch) {
    let store = scratch.open().await;
    let mut random = fastrand::Rng::with_seed(1);
    let job_id: String = (0..20_000).map(|_| random.alphanumeric()).collect();
    store
        .records
        .save(&JobResult { job_id: job_id.clone(), ..result(0) }, None, &[])
        .await
        .unwrap();
    assert_eq!(ids(&store, ResultQuery::of_job(&job_id)).await, ["r0"]);
}

#[test]
fn the_keys_in_the_index_are_the_same_in_every_release() {
    let result = json!({
        "job_id": "j", "sample": "s", "variant": "v", "status": "scored", "score": 1, "model": "m",
        "rubric": {"name": "r", "version": 1, "digest": "d"}, "session": "c", "sampled_by_session": true,
        "parts": [{"evaluator": "cosine-similarity", "reason": "Output is empty"}],
    });
    let facts = ResultView::parse(result.to_string().as_bytes()).unwrap().facts();
    let keys = [[facts.group, facts.sample], [facts.draw.cluster.unwrap(), tag_keys("a", "b")[1]]];
    assert_eq!(
        format!("{keys:x?}"),
        "[[14deb962f7b241e2, 47cfa0cfc42dc339], [94a6be8cf18c2515, 99892aab134766c0]]"
    );
}
