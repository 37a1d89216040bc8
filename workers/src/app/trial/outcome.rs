//! What a trial has found so far, and the report of one that tries a wording.

use std::collections::HashSet;

use futures_util::TryStreamExt;
use juror_analysis::report::Report;
use juror_base::model::{LabelValue, Result, ResultView, counted};
use juror_core::{JobResult, Score, Usd};
use serde::Serialize;

use super::{
    Plan,
    drawing::{Sample, Source},
    judging::Check,
};
use crate::app::App;

#[derive(Clone, Default)]
pub struct Outcome {
    pub(super) findings: Vec<Finding>,
    pub spent: Usd,
    pub has_ended: bool,
    /// Why the trial ended before its last sample.
    pub stopped_by: Option<String>,
}

/// What the judge made of one sample.
#[derive(Clone)]
pub struct Finding {
    pub sample: Sample,
    /// The start of the sample's request and of its reply.
    pub request: Option<String>,
    pub reply: Option<String>,
    pub result: JobResult,
    /// Why a call for this sample gave no verdict.
    pub(super) failure: Option<String>,
    pub(super) checks: Vec<Check>,
    pub(super) spent: Usd,
}

/// How many samples could be held against another opinion, and on how many the two agree.
#[derive(Clone, Copy, Serialize)]
pub struct Agreeing {
    pub samples: usize,
    pub agreeing: usize,
}

/// The report of `juror rubric try`.
#[derive(Serialize)]
pub struct Tried<'a> {
    #[serde(skip)]
    plan: &'a Plan,
    name: &'a str,
    digest: &'a str,
    samples: usize,
    worst_case_usd: Usd,
    spent_usd: Usd,
    pub with_live: Agreeing,
    pub with_people: Agreeing,
    stopped_by: Option<&'a str>,
    /// Disagreements with people come first, then those with the live version, and then low scores.
    pub results: Vec<Row<'a>>,
}

#[derive(Serialize)]
pub struct Row<'a> {
    #[serde(skip)]
    pub finding: &'a Finding,
    #[serde(flatten)]
    result: &'a JobResult,
    live: Option<LiveVerdict<'a>>,
    /// What people gave the sample.
    pub reviewed: Option<LabelValue>,
    pub agrees_with_live: Option<bool>,
    pub agrees_with_people: Option<bool>,
}

#[derive(Serialize)]
struct LiveVerdict<'a> {
    version: Option<u32>,
    score: Option<Score>,
    label: Option<&'a str>,
    reason: Option<&'a str>,
}

impl Finding {
    /// The key of the stored sample, or `None` for one of the rubric's examples.
    pub fn sample_key(&self) -> Option<u64> {
        match &self.sample.source {
            Source::Stored(stored) => Some(stored.key),
            Source::Example(_) => None,
        }
    }
}

impl Outcome {
    pub(super) fn add(&mut self, finding: Option<Finding>) {
        self.spent += finding.as_ref().map_or(Usd::ZERO, |it| it.spent);
        self.findings.extend(finding);
    }

    pub(super) fn end(&mut self, spent: Usd, stopped_by: Option<String>) {
        (self.spent, self.stopped_by) = (spent, stopped_by);
    }

    pub fn samples_done(&self) -> usize {
        self.findings.len()
    }

    /// Says why some samples have no verdict, if any has none.
    pub fn why_incomplete(&self) -> Option<String> {
        let mut failures = self.findings.iter().filter_map(|it| it.failure.as_ref());
        let failed = failures.next().map(|first| {
            format!("no verdict on {}: {first}", counted(1 + failures.count() as u64, "sample"))
        });
        self.stopped_by.clone().or(failed)
    }

    /// Drops the findings whose samples have been forgotten, or have expired, since they were made.
    pub async fn keep_only_what_is_stored(&mut self, app: &App) -> Result<()> {
        let stored = |finding: &Finding| match &finding.sample.source {
            Source::Stored(stored) => Some(stored.clone()),
            Source::Example(_) => None,
        };
        let cursors = Vec::from_iter(self.findings.iter().filter_map(stored).map(|it| it.cursor));
        let mut rows = app.store().await?.records.rows_at(cursors, false);
        let mut keys = HashSet::new();
        while let Some(row) = rows.try_next().await? {
            keys.extend(ResultView::parse(row.json.as_bytes()).map(|it| it.sample_key()));
        }
        self.findings.retain(|it| it.sample_key().is_none_or(|key| keys.contains(&key)));
        Ok(())
    }

    pub fn tried<'a>(&'a self, plan: &'a Plan) -> Tried<'a> {
        let mut results = Vec::from_iter(self.findings.iter().map(|it| Row::of(it, plan)));
        let rank = |row: &Row<'_>| {
            let score = row.result.score.map_or(f64::MIN, |score| score.0);
            (row.agrees_with_people != Some(false), row.agrees_with_live != Some(false), score)
        };
        results.sort_by(|a, b| {
            let by_rank = rank(a).partial_cmp(&rank(b)).expect("scores are numbers");
            by_rank.then(a.result.job_id.cmp(&b.result.job_id))
        });
        let agreeing = |agrees: fn(&Row<'_>) -> Option<bool>| Agreeing {
            samples: results.iter().filter_map(agrees).count(),
            agreeing: results.iter().filter(|row| agrees(row) == Some(true)).count(),
        };
        Tried {
            plan,
            name: plan.rubric.name(),
            digest: plan.rubric.digest(),
            samples: plan.samples.len(),
            worst_case_usd: plan.worst_case_usd,
            spent_usd: self.spent,
            with_live: agreeing(|row| row.agrees_with_live),
            with_people: agreeing(|row| row.agrees_with_people),
            stopped_by: self.stopped_by.as_deref(),
            results,
        }
    }
}

impl<'a> Row<'a> {
    fn of(finding: &'a Finding, plan: &Plan) -> Self {
        let Finding { result, sample, failure, .. } = finding;
        let rubric = &plan.rubric;
        let live = sample.live.as_deref();
        let agrees_with_live = live.zip(plan.live.as_ref()).and_then(|(live, version)| {
            let live_scale = version.rubric.scale();
            if live_scale == rubric.scale() && version.rubric.kind() == rubric.kind() {
                return Some(rubric.is_same_verdict(result, live));
            }
            // On two scales, all that can be compared is whether the sample fails.
            Some(live_scale.is_failure(live.score?) == rubric.scale().is_failure(result.score?))
        });
        let score = result.score.map_or(0.0, |score| score.0);
        let agrees_with_people = sample
            .reviewed
            .as_ref()
            .map(|it| it.agrees_with(score, result.label.as_deref(), rubric));
        Self {
            finding,
            result,
            live: live.map(|it| LiveVerdict {
                version: it.rubric.version,
                score: it.score,
                label: it.label.as_deref(),
                reason: it.reason.as_deref(),
            }),
            reviewed: sample.reviewed.as_ref().map(|grade| grade.value()),
            agrees_with_live: agrees_with_live.filter(|_| failure.is_none()),
            agrees_with_people: agrees_with_people.filter(|_| failure.is_none()),
        }
    }

    fn cells(&self) -> [String; 6] {
        let marked = |text: Option<String>, agrees| match (text, agrees) {
            (Some(text), Some(false)) => format!("{text} (differs)"),
            (text, _) => text.unwrap_or_default(),
        };
        [
            self.result.job_id.clone(),
            verdict_text(self.result),
            marked(self.finding.sample.live.as_deref().map(verdict_text), self.agrees_with_live),
            marked(self.reviewed.as_ref().map(ToString::to_string), self.agrees_with_people),
            self.result.reason.clone().or(self.finding.failure.clone()).unwrap_or_default(),
            self.finding.reply.clone().unwrap_or_default(),
        ]
    }
}

/// Returns a result's label, or else its score, or else its status.
pub(super) fn verdict_text(result: &JobResult) -> String {
    let score = result.score.map(|score| score.to_string());
    result.label.clone().or(score).unwrap_or_else(|| result.status.as_str().to_owned())
}

impl Tried<'_> {
    pub fn to_report(&self) -> Report {
        let samples = counted(self.results.len() as u64, "sample");
        let mut report = Report::new(format!("{} on {samples}", self.plan.wording()));
        for (Agreeing { samples, agreeing }, other) in
            [(self.with_live, "the live version"), (self.with_people, "people")]
        {
            if samples > 0 {
                report.text(format!("It agrees with {other} on {agreeing} of {samples}."));
            }
        }
        report.text(format!("It cost {}. No score was stored.", self.spent_usd));
        let header = ["Job", "Score", "Live", "People", "Reason", "Reply"];
        report.table(&header, self.results.iter().map(Row::cells));
        report
    }
}
