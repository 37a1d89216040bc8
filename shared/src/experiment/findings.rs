//! Tests each measure of an experiment for a difference between the two arms.

use serde::Serialize;

use super::{Measure, Options};
use crate::{
    Role,
    stats::{self, ALPHA, Difference, Sequential, Traffic},
};

/// The two-sided level for showing that a guardrail holds. Only the lower bound is used, so a
/// guardrail is wrongly found to hold at most 5% of the time.
pub(super) const GUARDRAIL_LEVEL: f64 = 2.0 * ALPHA;

/// How the candidate compares with the control on one measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Better,
    Worse,
    /// The test found no significant difference.
    Unclear,
    /// An arm has too few independent scores for a test.
    Untested,
}

/// The outcome of the tests on one measure.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    #[serde(flatten)]
    pub difference: Difference,
    /// For a goal, the p-value after Holm's correction for the number of goals.
    pub adjusted_p_value: Option<f64>,
    pub change: Change,
    /// For a guardrail, whether it is shown to have fallen by less than the margin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holds: Option<bool>,
    /// Whether one arm has significantly more samples with no score.
    pub lopsided_errors: bool,
    /// For a goal, whether the sequential test shows it to be better even in the worst case.
    #[serde(skip)]
    pub(super) is_surely_better: bool,
    /// The sequential estimate of the difference, if every unscored sample counts against the
    /// candidate.
    #[serde(skip)]
    pub(super) worst_case: Option<Sequential>,
}

impl Finding {
    /// Returns how much of the observed difference the unscored samples could take away, as a share
    /// of the scale.
    pub(super) fn unscored_cost(&self, measure: &Measure) -> f64 {
        let both = self.difference.difference.zip(self.worst_case);
        both.map_or(0.0, |(seen, worst)| (seen / measure.range() - worst.difference).max(0.0))
    }
}

/// Tests every measure, and then applies Holm's correction to the goals, since each further goal is
/// another chance of a false win. Falls are not corrected, as that would make harm harder to see.
pub(super) fn find(measures: &[Measure], options: Options) -> Vec<Finding> {
    let mut findings: Vec<_> = measures.iter().map(|it| find_alone(it, options)).collect();
    let is_tested_goal = |(measure, found): &(&Measure, &mut Finding)| {
        measure.role == Role::Goal && found.difference.p_value.is_some()
    };
    let mut goals: Vec<_> =
        measures.iter().zip(&mut findings).filter(is_tested_goal).map(|(_, found)| found).collect();
    let at_this_look = goals.iter().filter_map(|found| found.difference.p_value);
    let at_this_look = stats::holm(&Vec::from_iter(at_this_look));
    let rise_p = |found: &&mut Finding| {
        found.worst_case.filter(|it| it.difference > 0.0).map_or(1.0, Sequential::p_value)
    };
    let at_every_look = stats::holm(&Vec::from_iter(goals.iter().map(rise_p)));
    for ((goal, now), always) in goals.iter_mut().zip(at_this_look).zip(at_every_look) {
        goal.adjusted_p_value = Some(now);
        if goal.change == Change::Better && now >= ALPHA {
            goal.change = Change::Unclear;
        }
        goal.is_surely_better = goal.change == Change::Better && always < ALPHA;
    }
    findings
}

/// Tests one measure, with no correction for the others.
fn find_alone(measure: &Measure, options: Options) -> Finding {
    let [control, candidate] = &measure.arms;
    let test = if options.sequential { stats::compare_sequentially } else { stats::compare };
    let difference = candidate.difference_from(control, test);
    // A significant test is not enough for a rise. Ranks can rise while the mean falls, and the
    // scored samples can rise while the traffic as a whole falls.
    let has_risen = match difference.interval.filter(|_| measure.has_unscored()) {
        Some([low, _]) => low > 0.0,
        None => difference.difference >= Some(0.0),
    };
    let change = match difference.p_value {
        None => Change::Untested,
        Some(_) if difference.is_significant_fall() => Change::Worse,
        Some(_) if difference.is_significant() && has_risen => Change::Better,
        Some(_) => Change::Unclear,
    };
    // Of the ways to fill in the unscored samples, keep the one that is worst for the candidate.
    let cases = candidate.worst_cases(control);
    let cases = cases.filter_map(|[candidate, control]| Sequential::of(&control, &candidate));
    let bound = |case: &Sequential| case.lower_bound(GUARDRAIL_LEVEL);
    let worst_case = cases.min_by(|a, b| bound(a).total_cmp(&bound(b)));
    let holds =
        change != Change::Untested && worst_case.is_some_and(|case| bound(&case) > -options.margin);
    let unscored = |arm: &Traffic| (arm.unscored(), arm.unscored() + arm.scores().n());
    Finding {
        difference,
        adjusted_p_value: None,
        change,
        holds: (measure.role == Role::Guardrail).then_some(holds),
        lopsided_errors: stats::proportions(measure.arms.each_ref().map(unscored)).is_significant(),
        is_surely_better: false,
        worst_case,
    }
}
