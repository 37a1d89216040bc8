//! `juror rubric test`: a rubric's own examples, against its judge.

use futures_util::future::join_all;
use juror_core::{Cause, JobResult, Score, Usd};
use serde::Serialize;
use serde_json::json;

use crate::{
    catalog::Catalog,
    cli::{
        exit::Exit,
        offline::{Offline, Options},
        terminal::Format,
    },
    config::Config,
    model::{Error, JobState, Result},
    report::Report,
    store::Store,
};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// NAME, NAME@N or a rubric file
    rubric: String,
    /// A budget for this run, on top of any in the config
    #[arg(long, value_name = "USD")]
    max_usd: Option<Usd>,
    /// Ask the judge afresh
    #[arg(long)]
    no_cache: bool,
}

#[derive(Serialize)]
struct Tested {
    name: String,
    status: &'static str,
    expected: Score,
    score: Option<Score>,
    reason: Option<String>,
    cause: Option<Cause>,
}

pub(super) async fn run(args: Args, mut config: Config, format: Format) -> Result<Exit> {
    let (catalog, reference) = Catalog::of_files(&config.rubrics, Some(&args.rubric))?;
    let reference = reference.expect("a choice gives a reference");
    let store = Store::open(&config.store).await?;
    let catalog = catalog.with_store(Some(&store));
    let found = catalog.find(&reference).await?.map_err(Error::invalid)?;
    let (rubric, scale) = (found.rubric(), found.rubric().scale());
    if rubric.examples().next().is_none() {
        return Err(Error::invalid(format!("`{reference}` has no `examples` to test")));
    }
    let options = Options {
        max_usd: args.max_usd,
        afresh: args.no_cache,
        is_test: true,
        ..Options::default()
    };
    let offline = Offline::start(&mut config, &store, catalog, &[rubric], options).await?;
    let mut running = Vec::new();
    for (_, job) in rubric.examples() {
        let mut job = job.map_err(Error::invalid)?;
        job.set_rubric(&reference.to_string());
        running.push(offline.score(job, JobState::start()));
    }
    let results = join_all(running).await;
    store.close().await;

    let (mut tested, mut exit) = (Vec::new(), Exit::Done);
    for ((number, (example, _)), result) in (1..).zip(rubric.examples()).zip(results) {
        let JobResult { score, reason, cause, .. } = result.map_err(Error::unavailable)?;
        let (status, outcome) = match score {
            Some(score) if scale.agree(score, example.score) => ("pass", Exit::Done),
            Some(_) => ("fail", Exit::Refused),
            None => ("error", Exit::Incomplete),
        };
        exit = exit.max(outcome);
        let name = example.name.clone().unwrap_or_else(|| format!("example {number}"));
        tested.push(Tested { name, status, expected: example.score, score, reason, cause });
    }
    let passed = tested.iter().filter(|example| example.status == "pass").count();
    let mut report =
        Report::new(format!("{reference}: {passed} of {} examples pass", tested.len()));
    report.table(&["Example", "Status", "Expected", "Score", "Reason"], tested.iter().map(row));
    let data = json!({"name": rubric.name(), "digest": rubric.digest(), "passed": passed, "examples": tested});
    format.print(&data, |_| report.to_text())?;
    Ok(exit)
}

fn row(tested: &Tested) -> [String; 5] {
    let score = tested.score.map_or("-".to_owned(), |score| score.to_string());
    let why = tested.reason.clone().or(tested.cause.as_ref().map(ToString::to_string));
    [
        tested.name.clone(),
        tested.status.to_owned(),
        tested.expected.to_string(),
        score,
        why.unwrap_or_default(),
    ]
}
