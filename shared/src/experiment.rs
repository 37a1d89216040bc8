//! Whether a change to the application should ship, from the scores of its two variants.

use serde::Serialize;

use crate::{
    Role,
    stats::{self, ALPHA, Difference, Tally},
};

/// About how many more samples the sequential test takes than a single look.
const SEQUENTIAL_PRICE: f64 = 1.8;

/// One variant's results on one measure.
#[derive(Clone, Debug)]
pub struct Arm {
    pub scores: Tally,
    pub errors: u64,
    /// Without those that sampling passed over.
    pub skipped: u64,
}

/// One rubric version under one judge model.
#[derive(Clone, Debug)]
pub struct Measure {
    pub name: String,
    pub role: Role,
    /// Control, then candidate.
    pub arms: [Arm; 2],
    /// Whether most of an arm was scored another way, and so is not in it.
    pub is_partial: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Better,
    Worse,
    Unclear,
    Untested,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    #[serde(flatten)]
    pub difference: Difference,
    /// Holm's, for a goal.
    pub adjusted_p_value: Option<f64>,
    pub change: Change,
    /// Whether one arm has significantly more errors and skips.
    pub lopsided_errors: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Recommendation {
    Ship,
    Block,
    Inconclusive,
}

pub struct Decision {
    pub recommendation: Recommendation,
    pub reasons: Vec<String>,
    /// One for each measure.
    pub findings: Vec<Finding>,
    /// For each arm, where more samples could settle it.
    pub more_samples: Option<u64>,
}

pub fn decide(measures: &[Measure], sequential: bool) -> Decision {
    let findings = find(measures, sequential);
    let those = |role, holds: fn(&Finding) -> bool, what: &str| -> Vec<String> {
        let those =
            measures.iter().zip(&findings).filter(|(it, found)| it.role == role && holds(found));
        those.map(|(it, _)| format!("The {role} {} {what}.", it.name)).collect()
    };
    let is_worse = |found: &Finding| found.change == Change::Worse;
    let broken = those(Role::Guardrail, is_worse, "is significantly worse");
    let better = those(Role::Goal, |it| it.change == Change::Better, "is significantly better");
    let mut against = [
        those(Role::Goal, is_worse, "is significantly worse"),
        those(Role::Guardrail, |it| it.change == Change::Untested, "has too few scores in an arm"),
        those(Role::Guardrail, |it| it.lopsided_errors, "failed to score more often in one arm"),
    ]
    .concat();
    let partial = measures.iter().filter(|it| it.role == Role::Guardrail && it.is_partial);
    against.extend(
        partial.map(|it| {
            format!("The guardrail {} has scored only the lesser part of an arm.", it.name)
        }),
    );
    let mut more_samples = None;
    let (recommendation, reasons) = if !broken.is_empty() {
        (Recommendation::Block, broken)
    } else if against.is_empty() && !better.is_empty() {
        (Recommendation::Ship, better)
    } else {
        if measures.iter().all(|measure| measure.role != Role::Goal) {
            against.push(
                "No rubric has the role `goal`, and shipping needs one that is better.".to_owned(),
            );
        } else if better.is_empty() {
            against.push("No goal is significantly better.".to_owned());
        }
        more_samples = fewest_more(measures, &findings, sequential);
        (Recommendation::Inconclusive, against)
    };
    Decision { recommendation, reasons, findings, more_samples }
}

/// Only a claim of improvement is corrected for the number of goals. A doubt need not be.
fn find(measures: &[Measure], sequential: bool) -> Vec<Finding> {
    let test = if sequential { stats::compare_sequentially } else { stats::compare };
    let differences: Vec<_> =
        measures.iter().map(|it| test(&it.arms[0].scores, &it.arms[1].scores)).collect();
    let goal_p =
        |(it, found): (&Measure, &Difference)| found.p_value.filter(|_| it.role == Role::Goal);
    let of_goals: Vec<_> = measures.iter().zip(&differences).filter_map(goal_p).collect();
    let mut adjusted = stats::holm(&of_goals).into_iter();
    let finding = |(measure, &difference): (&Measure, &Difference)| {
        let adjusted_p_value = goal_p((measure, &difference)).and_then(|_| adjusted.next());
        let change = match adjusted_p_value.or(difference.p_value) {
            None => Change::Untested,
            Some(_) if difference.is_significant_fall() => Change::Worse,
            // Ranks can rise while the mean falls, and that is no clear gain.
            Some(p) if p < ALPHA && difference.difference >= Some(0.0) => Change::Better,
            Some(_) => Change::Unclear,
        };
        let failures =
            |arm: &Arm| (arm.errors + arm.skipped, arm.errors + arm.skipped + arm.scores.n());
        let lopsided_errors =
            stats::proportions(measure.arms.each_ref().map(failures)).is_significant();
        Finding { difference, adjusted_p_value, change, lopsided_errors }
    };
    measures.iter().zip(&differences).map(finding).collect()
}

/// For the open goal that is nearest to an answer, or else the nearest of the other measures.
fn fewest_more(measures: &[Measure], findings: &[Finding], sequential: bool) -> Option<u64> {
    let open = measures.iter().zip(findings);
    let open = open.filter(|(_, found)| matches!(found.change, Change::Unclear | Change::Untested));
    let more = open.map(|(Measure { role, arms: [a, b], .. }, _)| {
        let price = if sequential { SEQUENTIAL_PRICE } else { 1.0 };
        let had = a.scores.n().min(b.scores.n());
        let needed = (stats::samples_needed(&a.scores, &b.scores) * price) as u64;
        (*role != Role::Goal, needed.saturating_sub(had).max(had / 10).max(1).next_multiple_of(10))
    });
    more.min().map(|(_, more)| more)
}

#[cfg(test)]
mod tests {
    use super::{Recommendation::*, *};
    use crate::{Role::*, Scale};

    /// Each arm is its ones, its zeros and its errors.
    fn measure(role: Role, arms: [(usize, usize, u64); 2]) -> Measure {
        let arm = |(ones, zeros, errors)| {
            let scores = Tally::of(Scale::BINARY, [vec![1.0; ones], vec![0.0; zeros]].concat());
            Arm { scores, errors, skipped: 0 }
        };
        Measure { name: "m".to_owned(), role, arms: arms.map(arm), is_partial: false }
    }

    #[test]
    fn guardrails_outrank_goals_and_doubt_rules_shipping_out() {
        let (up, down) = ([(50, 50, 0), (80, 20, 0)], [(80, 20, 0), (50, 50, 0)]);
        let (flat, barely) = ([(50, 50, 0); 2], [(50, 50, 0), (65, 35, 0)]);
        for (measures, expected) in [
            (vec![(Goal, up), (Guardrail, flat), (Info, down)], Ship),
            (vec![(Goal, up), (Guardrail, down)], Block),
            (vec![(Goal, up), (Goal, down)], Inconclusive),
            (vec![(Goal, barely)], Ship),
            (vec![(Goal, barely), (Goal, flat)], Inconclusive),
            (vec![(Goal, up), (Guardrail, [(50, 50, 0), (0, 0, 0)])], Inconclusive),
            (vec![(Goal, up), (Guardrail, [(50, 50, 0), (50, 50, 30)])], Inconclusive),
            (vec![(Guardrail, up), (Info, up)], Inconclusive),
        ] {
            let measures: Vec<_> =
                measures.into_iter().map(|(role, arms)| measure(role, arms)).collect();
            let decision = decide(&measures, false);
            assert_eq!(decision.recommendation, expected, "{:?}", decision.reasons);
        }
    }

    #[test]
    fn ranks_that_rise_while_the_mean_falls_are_no_gain() {
        let scale =
            Scale { category: crate::Category::Ordinal, max: crate::Score(5.0), ..Scale::BINARY };
        let arms = [vec![4.0; 100], [vec![5.0; 65], vec![1.0; 35]].concat()];
        let arms =
            arms.map(|scores| Arm { scores: Tally::of(scale, scores), errors: 0, skipped: 0 });
        let decision = decide(&[Measure { arms, ..measure(Goal, [(0, 0, 0); 2]) }], false);
        assert!(decision.findings[0].difference.is_significant_rise());
        assert_eq!(decision.recommendation, Inconclusive);
    }

    #[test]
    fn an_open_question_says_how_many_more_samples_it_needs() {
        // statsmodels gives 388 in each arm, for 0.5 against 0.6 at 80% power.
        let decision = decide(&[measure(Goal, [(50, 50, 0), (60, 40, 0)])], false);
        assert_eq!(decision.more_samples, Some(290));
    }
}
