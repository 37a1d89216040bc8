//! A run of a suite, held against its baselines.

use std::collections::BTreeMap;

use juror_core::{
    Score, Usd,
    suite::{Baseline, Baselines, CaseStatus},
};
use serde::Serialize;

use super::{
    errors::MaxErrors,
    running::{Part, Scored},
};
use crate::{
    model::counted,
    report::{Report, figure, signed},
};

/// Of two, the later one decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Conclusion {
    Passed,
    Failed,
    /// Too many cases could not be scored.
    Unknown,
}

#[derive(Serialize)]
pub struct Run {
    pub suite: String,
    counts: BTreeMap<CaseStatus, usize>,
    /// Over the cases that have a change.
    mean_delta: Option<f64>,
    cost_usd: Usd,
    /// What `--max-errors` comes to, in cases.
    max_errors: Option<usize>,
    /// What a reader must know, whatever the exit status.
    pub warnings: Vec<String>,
    pub cases: Vec<CaseReport>,
}

#[derive(Serialize)]
pub struct CaseReport {
    pub id: String,
    pub status: CaseStatus,
    score: Option<Score>,
    pub baseline: Option<Score>,
    delta: Option<f64>,
    threshold: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted: Option<bool>,
    error: Option<String>,
    evaluators: Vec<Part>,
    pub output: Option<String>,
    pub baseline_output: Option<String>,
    #[serde(skip)]
    pub(super) now: Option<Baseline>,
}

impl Run {
    pub(super) fn new(
        suite: String,
        scored: Vec<Scored>,
        baselines: &Baselines,
        max_errors: Option<MaxErrors>,
    ) -> Self {
        let (mut counts, mut cost_usd, mut cases) = (BTreeMap::new(), Usd::ZERO, Vec::new());
        for case in scored {
            cost_usd += case.cost_usd;
            let before = baselines.cases.get(&case.id);
            let case = CaseReport::new(case, before);
            *counts.entry(case.status).or_default() += 1;
            cases.push(case);
        }
        let deltas: Vec<_> = cases.iter().filter_map(|case| case.delta).collect();
        let mean_delta =
            (!deltas.is_empty()).then(|| deltas.iter().sum::<f64>() / deltas.len() as f64);
        let max_errors = max_errors.map(|most| most.among(cases.len()));
        let mut run =
            Self { suite, counts, mean_delta, cost_usd, max_errors, warnings: Vec::new(), cases };
        run.warnings.extend(run.warning_of_errors());
        run
    }

    fn warning_of_errors(&self) -> Option<String> {
        let errors = Some(self.count(CaseStatus::Error)).filter(|errors| *errors > 0)?;
        let advice = match self.max_errors {
            Some(most) => format!(" --max-errors allows {most}."),
            None if self.shows_something() => " --max-errors 0 fails such a run.".to_owned(),
            None => String::new(),
        };
        let cases = counted(self.cases.len() as u64, "case");
        Some(format!(
            "{errors} of {cases} could not be scored, so a regression there would go unseen.{advice}"
        ))
    }

    pub fn count(&self, status: CaseStatus) -> usize {
        self.counts.get(&status).copied().unwrap_or(0)
    }

    pub(super) fn shows_something(&self) -> bool {
        !self.is_mostly_errors()
            && self.max_errors.is_none_or(|most| self.count(CaseStatus::Error) <= most)
    }

    fn is_mostly_errors(&self) -> bool {
        2 * self.count(CaseStatus::Error) > self.cases.len()
    }

    fn is_acceptance(&self) -> bool {
        self.cases.iter().any(|case| case.accepted.is_some())
    }

    pub fn conclusion(&self) -> Conclusion {
        let of_case = |case: &CaseReport| match (case.accepted, case.status) {
            (Some(false), CaseStatus::Error) => Conclusion::Unknown,
            (Some(false), _) => Conclusion::Failed,
            (None, status) if status.fails() => Conclusion::Failed,
            _ => Conclusion::Passed,
        };
        if self.shows_something() {
            self.cases.iter().map(of_case).max().unwrap_or(Conclusion::Passed)
        } else {
            Conclusion::Unknown
        }
    }

    pub fn headline(&self) -> String {
        let counts: Vec<_> =
            self.counts.iter().map(|(status, count)| format!("{count} {status}")).collect();
        let counts = format!("{}; {} spent", counts.join(", "), self.cost_usd);
        if self.is_acceptance() {
            let accepted = self.cases.iter().filter(|case| case.accepted == Some(true)).count();
            let errors = self.count(CaseStatus::Error);
            let mut text =
                format!("Accepted {accepted} of {}.", counted(self.cases.len() as u64, "case"));
            text.extend((errors > 0).then(|| format!(" {errors} could not be scored.")));
            let zeros = self.cases.len() - accepted - errors;
            return text
                + &if zeros > 0 {
                    format!(" {zeros} scored 0, which only --force accepts.")
                } else {
                    String::new()
                };
        }
        let unchecked = if self.count(CaseStatus::New) > 0 {
            " New cases guard nothing until `juror suite accept`."
        } else {
            ""
        };
        match self.conclusion() {
            Conclusion::Passed => format!("Passed: {counts}.{unchecked}"),
            Conclusion::Failed => format!("Failed: {counts}."),
            _ if !self.is_mostly_errors() => format!("Failed, with too many errors: {counts}."),
            _ => format!(
                "More than half the cases could not be scored, so the run shows nothing: {counts}."
            ),
        }
    }

    pub fn to_text(&self) -> String {
        let mut report = Report::new(&self.suite);
        let row = |case: &CaseReport| {
            let why = if case.status == CaseStatus::Pass { String::new() } else { case.why() };
            [vec![case.id.clone(), case.marked_status()], case.figures().into(), vec![why]].concat()
        };
        report.text(self.headline());
        report.table(
            &["Case", "Status", "Baseline", "Score", "Change", "Why"],
            self.cases.iter().map(row),
        );
        // Last, where a long table does not push it off the screen.
        self.warnings.iter().for_each(|warning| report.heading(format!("🟠 WARNING: {warning}")));
        report.to_text()
    }
}

impl CaseReport {
    fn new(Scored { id, threshold, outcome, .. }: Scored, before: Option<&Baseline>) -> Self {
        let (now, evaluators, error) = match outcome {
            Ok((now, parts)) => (Some(now), parts, None),
            Err(why) => (None, Vec::new(), Some(why)),
        };
        let status = CaseStatus::of(before, now.as_ref(), threshold);
        let (score, baseline) =
            (now.as_ref().map(|now| now.score), before.map(|before| before.score));
        let delta = score.zip(baseline).filter(|_| status != CaseStatus::Stale);
        Self {
            id,
            status,
            score,
            baseline,
            delta: delta.map(|(now, before)| ((now.0 - before.0) * 1e6).round() / 1e6),
            threshold,
            accepted: None,
            error,
            evaluators,
            output: now.as_ref().map(|now| now.output.clone()),
            baseline_output: before.map(|before| before.output.clone()),
            now,
        }
    }

    pub fn marked_status(&self) -> String {
        let mark = match self.status {
            CaseStatus::Regression | CaseStatus::Stale => '🔴',
            CaseStatus::Error => '🟠',
            CaseStatus::New => '⚪',
            CaseStatus::Improved | CaseStatus::Pass => '🟢',
        };
        format!("{mark} {}", self.status)
    }

    /// Baseline, score and change.
    pub fn figures(&self) -> [String; 3] {
        let [baseline, score] =
            [self.baseline, self.score].map(|score| figure(score.map(|score| score.0)));
        [baseline, score, signed(self.delta)]
    }

    pub fn why(&self) -> String {
        if self.status == CaseStatus::Stale && self.accepted.is_none() {
            return "How it is measured has changed. Run `juror suite accept`.".to_owned();
        }
        let reasons = self
            .evaluators
            .iter()
            .map(|part| format!("{} ({}): {}", part.name, part.score, part.reason));
        self.error.clone().unwrap_or_else(|| reasons.collect::<Vec<_>>().join("\n"))
    }
}
