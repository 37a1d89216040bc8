//! The report of a suite: each case's score against its baseline, and whether the suite passes.

use std::collections::BTreeMap;

use juror_analysis::report::{Report, figure, signed};
use juror_base::model::counted;
use juror_core::{
    Score, Usd,
    suite::{Baseline, Baselines, CaseStatus},
};
use serde::Serialize;

use super::{
    errors::MaxErrors,
    running::{Measured, Part, Scored, Unscored},
};

/// Whether a suite passes. The variants go from best to worst, and a suite has its worst case's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Conclusion {
    Passed,
    Failed,
    /// Too many cases could not be scored.
    Unknown,
}

/// The report of one run of a suite.
#[derive(Serialize)]
pub struct SuiteReport {
    pub suite: String,
    counts: BTreeMap<CaseStatus, usize>,
    /// The mean change from the baseline, over the cases that have both scores.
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
    /// The score less the baseline. There is none if the baseline is stale.
    delta: Option<f64>,
    threshold: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pass_mark: Option<f64>,
    /// Each rubric's score, from 0 to 1.
    scores: BTreeMap<String, Score>,
    /// Whether the score became the baseline. Only `suite accept` sets this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted: Option<bool>,
    error: Option<String>,
    evaluators: Vec<Part>,
    pub output: Option<String>,
    pub baseline_output: Option<String>,
    /// The baseline that accepting this run would save.
    #[serde(skip)]
    pub(super) now: Option<Baseline>,
}

impl SuiteReport {
    pub(super) fn new(
        suite: String,
        scored: Vec<Scored>,
        baselines: &Baselines,
        max_errors: Option<MaxErrors>,
    ) -> Self {
        let mut counts = BTreeMap::new();
        let mut cost_usd = Usd::ZERO;
        let mut cases = Vec::new();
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
            None if self.is_conclusive() => " --max-errors 0 fails such a run.".to_owned(),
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

    /// Whether few enough cases ended as errors for the run to pass or to fail.
    fn is_conclusive(&self) -> bool {
        !self.is_mostly_errors()
            && self.max_errors.is_none_or(|most| self.count(CaseStatus::Error) <= most)
    }

    /// Baselines are written only from a run in which at least half of the cases have a score.
    pub(super) fn can_be_accepted(&self) -> bool {
        self.is_conclusive() && 2 * self.unscored() <= self.cases.len()
    }

    fn unscored(&self) -> usize {
        self.cases.iter().filter(|case| case.score.is_none()).count()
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
        if self.is_conclusive() {
            self.cases.iter().map(of_case).max().unwrap_or(Conclusion::Passed)
        } else {
            Conclusion::Unknown
        }
    }

    /// Sums the run up in a sentence or two.
    pub fn headline(&self) -> String {
        let counts: Vec<_> =
            self.counts.iter().map(|(status, count)| format!("{count} {status}")).collect();
        let counts = format!("{}; {} spent", counts.join(", "), self.cost_usd);
        if self.is_acceptance() {
            let accepted = self.cases.iter().filter(|case| case.accepted == Some(true)).count();
            let errors = self.unscored();
            let mut text =
                format!("Accepted {accepted} of {}.", counted(self.cases.len() as u64, "case"));
            text.extend((errors > 0).then(|| format!(" {errors} could not be scored.")));
            let zeros = self.cases.len() - accepted - errors;
            let hint = || format!(" {zeros} scored 0, which only --force accepts.");
            text.extend((zeros > 0).then(hint));
            return text;
        }
        let unchecked = if self.count(CaseStatus::New) > 0 {
            " New cases guard nothing until `juror suite accept`."
        } else {
            ""
        };
        let has_no_mark =
            |it: &CaseReport| it.status == CaseStatus::Failed && it.pass_mark.is_none();
        match self.conclusion() {
            Conclusion::Passed => format!("Passed: {counts}.{unchecked}"),
            Conclusion::Failed if self.cases.iter().any(has_no_mark) => format!(
                "Failed: {counts}. A case with no baseline fails below 0.5, until `juror suite accept` gives it one."
            ),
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
            [
                vec![case.id.clone(), case.marked_status()],
                case.figures().into(),
                vec![case.by_rubric(), why],
            ]
            .concat()
        };
        report.text(self.headline());
        report.table(
            &["Case", "Status", "Baseline", "Score", "Change", "By rubric", "Why"],
            self.cases.iter().map(row),
        );
        // Warnings come last, where a long table does not push them off the screen.
        self.warnings.iter().for_each(|warning| report.heading(format!("🟠 WARNING: {warning}")));
        report.to_text()
    }
}

impl CaseReport {
    fn new(
        Scored { id, threshold, pass_mark, outcome, .. }: Scored,
        before: Option<&Baseline>,
    ) -> Self {
        let status = match &outcome {
            Ok(Measured { now, .. }) => CaseStatus::of(before, now, threshold, pass_mark),
            // The reply that gave the baseline had the evidence, so the application has lost it.
            Err(Unscored::NoEvidence(_)) if before.is_some() => CaseStatus::Regression,
            Err(Unscored::NoReply(_) | Unscored::NoEvidence(_)) => CaseStatus::NoReply,
            Err(Unscored::Error(_)) => CaseStatus::Error,
        };
        let (now, evaluators, scores, error) = match outcome {
            Ok(Measured { now, parts, scores }) => (Some(now), parts, scores, None),
            Err(Unscored::NoReply(why) | Unscored::NoEvidence(why) | Unscored::Error(why)) => {
                (None, Vec::new(), BTreeMap::new(), Some(why))
            }
        };
        let score = now.as_ref().map(|now| now.score);
        let baseline = before.map(|before| before.score);
        let delta = score.zip(baseline).filter(|_| status != CaseStatus::Stale);
        Self {
            id,
            status,
            score,
            baseline,
            delta: delta.map(|(now, before)| ((now.0 - before.0) * 1e6).round() / 1e6),
            threshold,
            pass_mark,
            scores,
            accepted: None,
            error,
            evaluators,
            output: now.as_ref().map(|now| now.output.clone()),
            baseline_output: before.map(|before| before.output.clone()),
            now,
        }
    }

    /// The status, with a coloured mark in front.
    pub fn marked_status(&self) -> String {
        let mark = match self.status {
            CaseStatus::Regression
            | CaseStatus::NoReply
            | CaseStatus::Failed
            | CaseStatus::Stale => '🔴',
            CaseStatus::Error => '🟠',
            CaseStatus::New => '⚪',
            CaseStatus::Improved | CaseStatus::Pass => '🟢',
        };
        format!("{mark} {}", self.status)
    }

    /// The baseline, the score and the change, as cells of a table.
    pub fn figures(&self) -> [String; 3] {
        let [baseline, score] =
            [self.baseline, self.score].map(|score| figure(score.map(|score| score.0)));
        [baseline, score, signed(self.delta)]
    }

    /// Each rubric's score, as a cell of a table.
    pub fn by_rubric(&self) -> String {
        let named = |(name, score): (&String, &Score)| format!("{name} {}", figure(Some(score.0)));
        Vec::from_iter(self.scores.iter().map(named)).join(", ")
    }

    /// Why the case has its status: its error, or else each rubric's score and reason.
    pub fn why(&self) -> String {
        if self.status == CaseStatus::Stale && self.accepted.is_none() {
            return "How it is measured has changed. Run `juror suite accept`.".to_owned();
        }
        let reasons = self
            .evaluators
            .iter()
            .map(|part| format!("{} ({}): {}", part.name, part.score, part.reason));
        let mark = self.pass_mark.filter(|_| self.status == CaseStatus::Failed);
        let below = mark.map(|mark| format!("It is below the pass mark of {mark}."));
        self.error
            .clone()
            .unwrap_or_else(|| Vec::from_iter(below.into_iter().chain(reasons)).join("\n"))
    }
}
