//! Fills the demo's store, through the same use cases as the commands and the workers.

use std::{io, path::Path};

use jiff::{SignedDuration, Timestamp};
use juror_analysis::LabelFile;
use juror_base::model::{Error, Result};
use juror_core::{JobResult, Lane, Rollout, Stage, Trial, Usd};
use juror_files::{ReadOptions, write_text};
use juror_store::{Author, Store};
use juror_traffic::RuleScope;

use super::{spans, traffic};
use crate::app::{App, alarms, backfill, labels, rubric, score};

const LABELLED_RUBRIC: &str = "faithfulness";
const OWN_RUBRICS: [(&str, &str); 2] = [
    ("faithfulness_failures.yaml", include_str!("faithfulness_failures.yaml")),
    ("topics.yaml", include_str!("topics.yaml")),
];

/// A writer that prints nothing, since the demo's pages show the results.
struct Unlisted;

impl score::ResultWriter for Unlisted {
    fn write(&mut self, _: &JobResult) -> io::Result<()> {
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) async fn fill(app: &App, store: &Store, folder: &Path) -> Result<()> {
    std::fs::create_dir_all(&app.config.rubrics)?;
    for (name, text) in OWN_RUBRICS {
        write_text(&app.config.rubrics.join(name), text)?;
    }
    let traces = traffic::traces(Timestamp::now());
    let [all, agents, labels] = ["all.json", "agents.json", "labels.csv"].map(|it| folder.join(it));
    write_text(&all, &spans::export(&traces))?;
    write_text(&agents, &spans::export(traces.iter().filter(|it| it.tracking.is_some())))?;
    write_text(&labels, &traffic::labels(&traces))?;

    for (file, scope, rubric) in [
        (&all, RuleScope::Session, "conversation_outcome"),
        (&agents, RuleScope::Trace, "task_completion"),
        (&all, RuleScope::Trace, "topics"),
        (&all, RuleScope::Trace, "safety"),
        (&all, RuleScope::Trace, "relevance"),
        (&all, RuleScope::Trace, LABELLED_RUBRIC),
    ] {
        Box::pin(score_as_live(app, file, scope, rubric)).await?;
    }
    let file = LabelFile::read(&labels, &[], LABELLED_RUBRIC)?;
    let rubric = LABELLED_RUBRIC.parse().map_err(Error::invalid)?;
    Box::pin(labels::import(app, &file, &rubric, Some("script"), true)).await?;
    Box::pin(start_a_rollout(app, store, folder)).await?;

    // No worker runs, so the watch for alarms is run here until it has read everything.
    let mut feed = alarms::Feed::default();
    while Box::pin(alarms::watch(store, &app.config, &mut feed)).await?.is_zero() {}
    Ok(())
}

async fn score_as_live(app: &App, file: &Path, scope: RuleScope, rubric: &str) -> Result<()> {
    let map = vec![("variant".to_owned(), "prompt.version".to_owned())];
    let request = score::Request {
        file: file.to_owned(),
        reading: ReadOptions { scope, map, ..ReadOptions::default() },
        rubric: Some(rubric.to_owned()),
        max_usd: None,
        no_cache: false,
        lane: Some(Lane::Live),
    };
    let run = score::run(app, &request, Unlisted).await?;
    match run.stopped_by.or(run.causes.into_iter().next().map(|it| it.message)) {
        Some(why) => Err(Error::unavailable(format!("the scripted judge gave no scores: {why}"))),
        None => Ok(()),
    }
}

/// Puts a stricter wording of `relevance` in shadow, with its scores of the last two days.
async fn start_a_rollout(app: &App, store: &Store, folder: &Path) -> Result<()> {
    let live = rubric::show(app, "relevance").await?.source.unwrap_or_default();
    let stricter = "system: |\n  Hold every sentence of the reply against the request.\n";
    let file = folder.join("relevance.yaml");
    write_text(&file, &live.replace("system: |\n", stricter))?;
    let by = Author { actor: "demo".to_owned(), reason: None };
    let version = rubric::publish(app, &file, &by).await?.version;
    let start = |rollout: &mut Rollout| {
        rollout.start(Trial { stage: Stage::Shadow, version, percent: 100.0 });
        Ok(format!("rollout shadow relevance@{version} --percent 100"))
    };
    store.rubrics.update_rollout("relevance", start, &by).await?;
    let request = backfill::Request {
        rubric: format!("relevance@{version}").parse().map_err(Error::invalid)?,
        from: None,
        since: Some(Timestamp::now() - SignedDuration::from_hours(48)),
        until: None,
        max_usd: Some(Usd::from_nanos(1_000_000_000)),
        retry_errors: false,
        dry_run: false,
        sinks: Vec::new(),
    };
    Box::pin(backfill::run(app, request)).await.map(drop)
}
