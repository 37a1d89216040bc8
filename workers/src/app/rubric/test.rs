//! Scores a rubric's own examples with its judge, for `juror rubric test`.

use juror_analysis::report::Report;
use juror_base::model::{Error, Origin, Result};
use juror_core::{Cause, JobResult, Score, Usd};
use juror_engine::{catalog::Catalog, run::Scoring};
use serde::Serialize;

use crate::app::{App, offline};

/// How the judge did on one example.
#[derive(Serialize)]
struct Example {
    name: String,
    status: &'static str,
    expected: Option<Score>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expected_label: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<String>,
    score: Option<Score>,
    reason: Option<String>,
    cause: Option<Cause>,
}

/// How the judge did on all of a rubric's examples.
#[derive(Serialize)]
pub struct Tested {
    name: String,
    digest: String,
    passed: usize,
    examples: Vec<Example>,
    #[serde(skip)]
    reference: String,
}

impl Tested {
    /// Whether any example has `status`, which is `pass`, `fail` or `error`.
    pub fn has(&self, status: &str) -> bool {
        self.examples.iter().any(|example| example.status == status)
    }

    pub fn to_report(&self) -> Report {
        let Self { reference, passed, examples, .. } = self;
        let mut report =
            Report::new(format!("{reference}: {passed} of {} examples pass", examples.len()));
        report
            .table(&["Example", "Status", "Expected", "Score", "Reason"], examples.iter().map(row));
        report
    }
}

/// Tests the rubric that `choice` names. With `afresh`, no cached verdict is used.
pub async fn test(app: &App, choice: &str, max_usd: Option<Usd>, afresh: bool) -> Result<Tested> {
    let (catalog, reference) = Catalog::of_files(&app.config.rubrics, Some(choice))?;
    let reference = reference.expect("a choice gives a reference");
    let catalog = catalog.with_store(Some(app.store().await?));
    let found = catalog.find(&reference).await?;
    let rubric = found.rubric();
    let scale = rubric.scale();
    if rubric.examples().next().is_none() {
        return Err(Error::invalid(format!("`{reference}` has no `examples` to test")));
    }

    let origin = Origin::Test { afresh: afresh.then(|| fastrand::u64(..)) };
    let run = offline::start_run(app, catalog, &[rubric], origin, max_usd).await?;
    offline::apply_retention(app, &run).await?;
    let mut work = Vec::new();
    for (_, job) in rubric.examples() {
        let mut job = job.map_err(Error::invalid)?;
        job.set_rubric(&reference.to_string());
        // An example that no budget has room for is reported as an error, beside the others.
        work.push(Scoring { stops_at_budget: false, ..Scoring::of(job) });
    }
    let (results, summary) = run.collect(work).await;
    if let Some(why) = summary.why_incomplete() {
        return Err(Error::unavailable(why));
    }

    let mut tested = Vec::new();
    for ((number, (example, _)), result) in (1..).zip(rubric.examples()).zip(results) {
        let JobResult { score, label, reason, cause, .. } = result;
        let status = match score.zip(example.score) {
            _ if score.is_none() && label.is_none() => "error",
            Some((score, expected)) if scale.agree(score, expected) => "pass",
            None if label == example.label => "pass",
            _ => "fail",
        };
        let name = example.name.clone().unwrap_or_else(|| format!("example {number}"));
        tested.push(Example {
            name,
            status,
            expected: example.score,
            expected_label: example.label.clone(),
            score,
            label,
            reason,
            cause,
        });
    }
    let passed = tested.iter().filter(|example| example.status == "pass").count();
    let name = rubric.name().to_owned();
    let digest = rubric.digest().to_owned();
    Ok(Tested { name, digest, passed, examples: tested, reference: reference.to_string() })
}

fn row(tested: &Example) -> [String; 5] {
    let verdict = |label: &Option<String>, score: Option<Score>| {
        label.clone().or(score.map(|score| score.to_string())).unwrap_or("-".to_owned())
    };
    let why = tested.reason.clone().or(tested.cause.as_ref().map(ToString::to_string));
    [
        tested.name.clone(),
        tested.status.to_owned(),
        verdict(&tested.expected_label, tested.expected),
        verdict(&tested.label, tested.score),
        why.unwrap_or_default(),
    ]
}
