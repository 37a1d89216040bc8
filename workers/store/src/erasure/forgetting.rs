//! Deletes all that the store keeps of some jobs, for `juror forget`.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use futures_util::TryStreamExt;
use juror_base::model::{JobKeys, JobState};
use juror_core::tags::SCOPE_TAG;
use serde::Deserialize;

use super::{Erasure, Outline, PAGE, delete_verdicts};
use crate::{
    Alarms, Author, Feedback, ForgottenValue, Index, Marks, Result, ResultQuery, StoredLabels,
    audit, batches, forgettings::Announcement, quotes::QuoteSearch, results::loose_verdicts,
    spans::Selector,
};

/// What one `forget` deleted, and what it could not reach.
#[derive(Default, serde::Serialize)]
pub struct Forgotten {
    #[serde(rename = "forgotten")]
    pub results: u64,
    pub verdicts_without_results: u64,
    pub spans: u64,
    /// How many jobs were dropped that were waiting for a batch.
    pub parked_jobs: u64,
    pub labels: u64,
    /// How many outside scores were deleted, and jobs that were held for one.
    #[serde(skip_serializing_if = "is_zero")]
    pub feedback: u64,
    /// The budgets with `each` that the tag's value has been taken out of.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub budgets: BTreeSet<String>,
    /// How many jobs, results and alarms were erased from the broker, if it was searched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub messages: Option<u64>,
    /// Whether this run continued one that had failed, which may have left it nothing to find.
    #[serde(skip)]
    pub is_resumed: bool,
    /// A sentence for each copy that may still exist.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unreached: Vec<String>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// What a search of the broker's queues looks for.
pub struct Wanted<'a> {
    /// Recognises the jobs to delete.
    pub marks: &'a Marks,
    /// The ids of the alarms whose evidence quotes nothing that is forgotten.
    pub alarms_with_evidence: HashSet<String>,
    /// Whether a worker or an intake has used the store.
    pub has_had_queues: bool,
}

/// What a search of the broker's queues did and found.
#[derive(Default)]
pub struct Swept {
    pub messages: Option<u64>,
    /// The short names of the verdicts that other jobs in the queues have paid for.
    pub needed_verdicts: HashSet<String>,
    pub unreached: Vec<String>,
}

/// All that the ids or tags given to a `forget` stand for.
struct Targets {
    /// The queries that find the results to delete.
    queries: Vec<ResultQuery>,
    /// The ids that the user named.
    ids: BTreeSet<String>,
    /// The traces and sessions whose spans go, as far as those are known before reading the
    /// results.
    spans_of: Selector,
}

/// The part of a session's sample that names the trace of each turn.
#[derive(Default, Deserialize)]
struct Turns {
    turns: Vec<Turn>,
}

#[derive(Deserialize)]
struct Turn {
    trace_id: Option<String>,
}

impl Erasure {
    /// Deletes all that is kept of the jobs that match any of `queries`, and the loose verdicts
    /// that no waiting job has paid for. The outcome's `unreached` lists the copies that may
    /// remain.
    ///
    /// The caller supplies the two parts that need more than the store: `erase_from_ledger` needs
    /// the config's budgets, and `sweep_queues` the broker. `what` describes the request for the
    /// audit trail, and must not name what is forgotten.
    pub async fn forget(
        &self,
        queries: Vec<ResultQuery>,
        what: &str,
        by: &Author,
        erase_from_ledger: impl Future<Output = Result<ForgottenValue>>,
        sweep_queues: impl AsyncFnOnce(Wanted<'_>) -> Swept,
    ) -> Result<Forgotten> {
        // 1. Work out what to delete, while the rows that tie jobs to traces are still there.
        Index(self.database.clone()).catch_up().await?;
        let has_had_queues = self.has_had_queues().await?;
        let targets = self.find_targets(queries.clone()).await?;
        let mut quotes = QuoteSearch::new(&self.database).await?;

        // 2. Tell the fleet, and wait until every process drops these jobs. Otherwise a job in
        // flight could put back what is deleted next. The announcement's lease is renewed until
        // step 5 ends, and the run fails if it expires.
        let mut announcement = self.forgettings.announce(&queries, &targets.queries).await?;
        let staying_open = announcement.keep_open();
        let erasing = async {
            announcement.wait_for_members().await?;

            // 3. Delete from the store. This comes before the broker, which may be out of reach.
            // The ledger is first, since an alarm about a budget takes its evidence from there.
            let in_ledger = erase_from_ledger.await?;
            let mut forgotten =
                Box::pin(self.erase_targets(targets, &mut announcement, &mut quotes)).await?;

            // 4. Delete from the broker's queues, while workers still drop these jobs and the sinks
            // have stopped consuming.
            let alarms = Alarms(self.database.clone()).all().await?.into_iter();
            let alarms_with_evidence =
                alarms.filter(|alarm| alarm.evidence.is_some()).map(|alarm| alarm.id).collect();
            let marks = announcement.marks();
            let swept = sweep_queues(Wanted { marks, alarms_with_evidence, has_had_queues }).await;

            // 5. Delete the loose verdicts, which may quote anybody. This follows the queues, since
            // only their sweep shows which verdicts other waiting jobs have paid for.
            forgotten.verdicts_without_results =
                self.erase_loose_verdicts(&swept.needed_verdicts).await?;
            forgotten.messages = swept.messages;
            forgotten.unreached = swept.unreached;
            Result::<_>::Ok((forgotten, in_ledger))
        };
        let (mut forgotten, in_ledger) = tokio::select! {
            forgotten = erasing => forgotten?,
            ran_out = staying_open => return Err(ran_out),
        };

        // 6. Make the entry in the audit trail. Workers empty their caches in memory when they see
        // a new entry.
        let entry = format!("forget {what} (results: {})", forgotten.results);
        audit::commit(self.database.locked().await?, entry, by).await?;

        // 7. Close the announcement, so that the fleet goes on. From here, a job with the same id
        // or tags is a new one.
        let is_complete = forgotten.unreached.is_empty() && announcement.laggards.is_empty();
        let had_queues = has_had_queues || forgotten.messages > Some(0);
        let dropped = announcement.close(is_complete, had_queues).await?;
        forgotten.messages = forgotten.messages.map(|messages| messages + dropped);
        forgotten.is_resumed = announcement.is_resumed;
        forgotten.unreached.extend(announcement.laggards.iter().map(|name| {
            format!("{name} has not confirmed that it dropped these jobs; see its log or upgrade it, and run this again")
        }));

        // These copies are added only after closing, because they do not make the run incomplete:
        // running the command again would not reach them either.
        forgotten.unreached.extend(quotes.unreached().into_iter().chain(in_ledger.unreached()));
        forgotten.budgets = in_ledger.budgets;

        // 8. Clear SQLite's file and its write-ahead log, which still have text of the deleted rows.
        self.database.rewrite_the_file().await?;
        self.database.empty_the_wal().await?;
        Ok(forgotten)
    }

    /// Widens the user's queries to all that they stand for. An id may be a job's, a trace's or a
    /// session's, and under a rule for single spans only the results tell which. So each id is
    /// looked for as all three.
    async fn find_targets(&self, mut queries: Vec<ResultQuery>) -> Result<Targets> {
        let ids = BTreeSet::from_iter(queries.iter().filter_map(|query| query.job_id.clone()));
        let mut spans_of = Selector { sessions: ids.clone(), ..Selector::default() };
        for query in queries.iter().filter(|query| !query.tags.is_empty()) {
            spans_of.traces.extend(self.spans.tagged(&query.tags).await?);
        }
        let mut named_traces = ids.clone();
        named_traces.extend(self.spans.traces_of(ids.iter()).await?);
        let of_trace =
            |id| ResultQuery { tags: vec![("trace_id".to_owned(), id)], ..ResultQuery::default() };
        let of_session = |id| ResultQuery { session: Some(id), ..ResultQuery::default() };
        queries.extend(named_traces.into_iter().map(of_trace));
        queries.extend(ids.iter().cloned().map(of_session));
        Ok(Targets { queries, ids, spans_of })
    }

    /// Deletes the targets from every table, except for the ledger and the loose verdicts.
    async fn erase_targets(
        &self,
        targets: Targets,
        announcement: &mut Announcement,
        quotes: &mut QuoteSearch,
    ) -> Result<Forgotten> {
        let Targets { queries, ids, mut spans_of } = targets;
        let asked = queries.clone();
        self.batches.sweep(None).await?;

        // Delete the results, and note the traces, sessions and alarms that each was part of.
        let alarms = Alarms(self.database.clone());
        let evidence = alarms.all().await?.into_iter().filter_map(|alarm| alarm.evidence);
        let linked = BTreeSet::from_iter(evidence.flat_map(|it| it.samples).map(|it| it.job_id));
        let mut unlinked = BTreeSet::new();
        let mut sessions = BTreeSet::new();
        let mut with_feedback = ids.clone();
        let mut results = self
            .erase_matches(queries, quotes, &mut |Outline { job_id, session, mut tags, .. }| {
                unlinked.extend(linked.get(&job_id));
                with_feedback.extend([job_id.clone()].into_iter().chain(session.clone()));
                match tags.get(SCOPE_TAG).map(String::as_str) {
                    Some("session") => drop(spans_of.sessions.insert(job_id)),
                    Some(_) => sessions.extend(session),
                    None => {}
                }
                spans_of.traces.extend(tags.remove("trace_id"));
            })
            .await?;

        // Delete the results of the traces' sessions, which quote each of their traces.
        spans_of.traces.extend(self.spans.traces_of(spans_of.sessions.iter()).await?);
        sessions.extend(self.spans.sessions_of(&spans_of.traces).await?);
        let whole = |id: &String| ResultQuery {
            tags: vec![(SCOPE_TAG.into(), "session".into())],
            ..ResultQuery::of_job(id)
        };
        let whole_sessions = Vec::from_iter(sessions.iter().map(whole));
        announcement.widen(&whole_sessions).await?;
        results += self.erase_matches(whole_sessions, quotes, &mut drop).await?;

        // Delete the copies that alarms, batches and labels keep.
        let is_meant = |job_id: &str, session: Option<&str>, tags: &BTreeMap<String, String>| {
            let matches = |query: &ResultQuery| {
                query.job_id.as_deref().is_none_or(|id| id == job_id)
                    && query.session.as_deref().is_none_or(|id| Some(id) == session)
                    && query.tags.iter().all(|(name, value)| tags.get(name) == Some(value))
            };
            let is_a_session = tags.get(SCOPE_TAG).is_some_and(|scope| scope == "session");
            asked.iter().any(matches) || (is_a_session && sessions.contains(job_id))
        };
        alarms.forget(|id, tags| unlinked.contains(id) || is_meant(id, None, tags)).await?;
        let is_parked_job_meant =
            |job: &batches::Selector| is_meant(&job.job_id, job.session.as_deref(), &job.tags);
        let parked_jobs = self.batches.forget(&is_parked_job_meant).await?;
        let mut is_labelled = |result: &str, job: Option<&str>| {
            let Outline { job_id, tags, session, .. } = Outline::of(result);
            // A labelled session may have outlived the spans that tie it to its traces.
            let Turns { turns } =
                job.and_then(|job| serde_json::from_str(job).ok()).unwrap_or_default();
            let mut traces = turns.into_iter().filter_map(|turn| turn.trace_id);
            is_meant(&job_id, session.as_deref(), &tags) || traces.any(|id| ids.contains(&id))
        };
        let labels = StoredLabels(self.database.clone()).forget(quotes, &mut is_labelled).await?;

        let feedback = Feedback(self.database.clone());
        with_feedback
            .extend(spans_of.traces.iter().chain(&spans_of.sessions).chain(&sessions).cloned());
        let is_held_job_meant =
            |job: &JobKeys| is_meant(&job.job_id, job.session.as_deref(), &job.tags);
        let feedback_count = feedback.forget(with_feedback, &is_held_job_meant).await?;
        feedback.erase_loose_reasons().await?;

        // Delete the spans last. Their rows tie a trace to its session, which the next run needs if
        // this one is cut short.
        let spans = self.spans.forget(spans_of).await?;
        Ok(Forgotten {
            results,
            spans,
            parked_jobs,
            labels,
            feedback: feedback_count,
            ..Forgotten::default()
        })
    }

    /// Deletes the verdicts that no result names, and returns how many. It spares those that
    /// waiting jobs have paid for: parked jobs, and the queued jobs whose verdicts `in_queues`
    /// names.
    async fn erase_loose_verdicts(&self, in_queues: &HashSet<String>) -> Result<u64> {
        let mut erased = 0;
        let parked = self.batches.verdicts_of_parked_jobs().await?;
        let is_needed = |key: &[u8]| {
            parked.contains(key) || in_queues.contains(&JobState::name_of_verdict(key))
        };
        let mut page = loose_verdicts::after(&self.database, &[]).await?;
        while let Some(last) = page.last() {
            // Catch up first, since a result may have named some of these verdicts meanwhile.
            Index(self.database.clone()).apply_changes().await?;
            let mut transaction = self.database.transaction().await?.without_timeout();
            let candidates = page.iter().map(Vec::as_slice).filter(|key| !is_needed(key));
            let loose = loose_verdicts::remove(&mut transaction, candidates.collect()).await?;
            let loose = loose.iter().map(Vec::as_slice);
            erased += delete_verdicts(&mut transaction, loose, i64::MAX).await?;
            transaction.commit().await?;
            page = loose_verdicts::after(&self.database, last).await?;
        }
        Ok(erased)
    }

    /// Deletes the results that `queries` find, shows each to `visit`, and returns how many there
    /// were.
    async fn erase_matches(
        &self,
        queries: Vec<ResultQuery>,
        quotes: &mut QuoteSearch,
        visit: &mut (dyn FnMut(Outline) + Send),
    ) -> Result<u64> {
        let index = Index(self.database.clone());
        let mut count = 0;
        for query in queries {
            let mut pages = index.find(ResultQuery { with_replaced: true, ..query }, PAGE);
            while let Some(page) = pages.try_next().await? {
                quotes.look_at_results(&page).await?;
                for seqs in self.pages_of(&page).await? {
                    let erased = self.erase(&seqs, i64::MAX).await?;
                    count += erased.len() as u64;
                    erased.iter().for_each(|result| visit(Outline::of(result)));
                }
            }
        }
        Ok(count)
    }
}
