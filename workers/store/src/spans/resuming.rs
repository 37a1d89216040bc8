//! Traces and sessions that go on after the store has stopped remembering them.
//!
//! A revision is a count of spans, and the result with the highest stands. A result can outlive the
//! rows that hold that count, so a count that starts again starts from the result's revision.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use juror_traffic::RuleScope;

use super::{Change, text};
use crate::{
    Result,
    db::{
        session::Session,
        sql::{MOST_KEYS, Sql},
    },
    results::index::unindexed,
};

/// Continues the counts of spans from the revisions of stored results. Call it before writing
/// `changes`, while the store still lacks the rows of these traces.
pub(super) async fn carry_counts_on(
    transaction: &mut Session,
    changes: &mut BTreeMap<&str, Change<'_>>,
    now: Timestamp,
) -> Result<()> {
    carry_sessions_on(transaction, changes, now).await?;
    carry_traces_on(transaction, changes).await
}

/// Gives each resumed session a row in `traces` that stands for its earlier spans. Its count is
/// negative, to show that it is no turn, and it expires with the session.
async fn carry_sessions_on(
    transaction: &mut Session,
    changes: &BTreeMap<&str, Change<'_>>,
    now: Timestamp,
) -> Result<()> {
    let sessions = BTreeSet::from_iter(changes.values().filter_map(|change| change.session));
    for (session, spans) in
        revisions(transaction, &Vec::from_iter(sessions), RuleScope::Session).await?
    {
        let id = format!("\0earlier spans of {session}");
        let row = [
            id.as_bytes().into(),
            session.as_bytes().into(),
            (-spans).into(),
            0_i64.into(),
            now.into(),
        ];
        let sql = Sql::new("INSERT INTO traces (trace_id, session, spans, start, seen_at)");
        transaction.run(sql.values([row]).then(" ON CONFLICT DO NOTHING")).await?;
    }
    Ok(())
}

/// Adds a resumed trace's earlier spans to its count. They then count as lost, so the new spans are
/// not judged as if they were the whole trace.
async fn carry_traces_on(
    transaction: &mut Session,
    changes: &mut BTreeMap<&str, Change<'_>>,
) -> Result<()> {
    let is_judged_whole =
        |change: &Change<'_>| change.waits.iter().any(|wait| wait.scope == RuleScope::Trace);
    let traces = changes.iter().filter(|(_, change)| is_judged_whole(change));
    let traces = Vec::from_iter(traces.map(|(id, _)| *id));
    for (id, spans) in revisions(transaction, &traces, RuleScope::Trace).await? {
        if let Some(change) = changes.get_mut(id.as_str()) {
            change.spans += spans.unsigned_abs();
        }
    }
    Ok(())
}

/// Finds the highest revision of each of these sessions or traces that `traces` has no row for.
async fn revisions(
    transaction: &mut Session,
    job_ids: &[&str],
    scope: RuleScope,
) -> Result<BTreeMap<String, i64>> {
    let is_of_sessions = scope == RuleScope::Session;
    let (in_scope, is_unknown) = match is_of_sessions {
        true => (
            " AND session = job_id",
            " AND NOT EXISTS (SELECT 1 FROM traces WHERE traces.session = job_id)",
        ),
        false => (
            " AND (session IS NULL OR session <> job_id)",
            " AND NOT EXISTS (SELECT 1 FROM traces WHERE traces.trace_id = job_id)",
        ),
    };

    // These come first, so that a backlog that ends between the two reads hides no result.
    let mut revisions = Vec::new();
    for result in unindexed::results_of(transaction, job_ids, is_unknown).await? {
        let is_of_a_session = result.session.as_ref() == Some(&result.job_id);
        let revision = result.revision().filter(|_| is_of_a_session == is_of_sessions);
        revisions.extend(revision.map(|revision| (result.job_id, i64::from(revision))));
    }
    for run in job_ids.chunks(MOST_KEYS) {
        let sql = Sql::new(
            "SELECT job_id, MAX(revision) FROM result_index WHERE revision IS NOT NULL AND job_id",
        );
        let sql = sql
            .among(run, |id| id.as_bytes())
            .then(in_scope)
            .then(is_unknown)
            .then(" GROUP BY job_id");
        let rows: Vec<(Vec<u8>, i64)> = transaction.rows(sql).await?;
        revisions.extend(rows.into_iter().map(|(id, revision)| (text(id), revision)));
    }
    // Of two entries for one id the map keeps the later, which is the higher.
    revisions.sort_unstable();
    Ok(revisions.into_iter().collect())
}
