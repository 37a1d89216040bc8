//! Recommends whether a change to the application should ship, from the scores of two variants: the
//! control and the candidate. Each variant's samples are an "arm" of the experiment.
//!
//! One significant fall in a guardrail rubric blocks the change. Shipping needs more: a goal rubric
//! must be better, and every guardrail must be shown to hold within a margin. That evidence comes
//! from sequential tests, so it stays valid however often the experiment is looked at, and it
//! assumes the worst about samples that have no score.

mod findings;
#[cfg(test)]
mod tests;

use serde::Serialize;

pub use self::findings::{Change, Finding};
use self::findings::{GUARDRAIL_LEVEL, find};
use crate::{
    Role,
    stats::{ALPHA, Traffic},
};

/// How far a guardrail may fall and still hold, as a share of its scale, unless the user sets a
/// margin.
pub const DEFAULT_MARGIN: f64 = 0.05;
/// For a goal that has not risen, the samples still needed are estimated for a rise of this share
/// of the scale.
const SMALL_RISE: f64 = 0.05;

/// Both arms' scores under one rubric version and one judge model.
#[derive(Clone, Debug)]
pub struct Measure {
    pub name: String,
    pub role: Role,
    /// The control's traffic, and then the candidate's.
    pub arms: [Traffic; 2],
    /// Whether most of an arm was scored by another version or model, and so is missing here.
    pub is_partial: bool,
    /// Whether another version or model of the same rubric has compared more samples. That other
    /// measure then decides, and this measure can only object.
    pub is_minor: bool,
    /// The candidate's mean less the control's according to people's labels, and its confidence
    /// interval.
    pub by_labels: Option<(f64, [f64; 2])>,
    /// The same according to the strong judge, for a rubric that escalates.
    pub by_audits: Option<(f64, [f64; 2])>,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Whether the reported p-values and intervals, and `block`, use the sequential test too.
    /// `ship` always does.
    pub sequential: bool,
    /// How far a guardrail may fall and still hold, as a share of its scale.
    pub margin: f64,
}

impl Default for Options {
    fn default() -> Self {
        Self { sequential: false, margin: DEFAULT_MARGIN }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Recommendation {
    Ship,
    Block,
    Inconclusive,
}

/// A recommendation, with the evidence for it.
pub struct Decision {
    pub recommendation: Recommendation,
    /// Sentences that explain the recommendation to the user.
    pub reasons: Vec<String>,
    /// The finding on each measure, in the order of the measures.
    pub findings: Vec<Finding>,
    /// About how many more samples each arm needs, if more samples could settle an inconclusive
    /// result.
    pub more_samples: Option<u64>,
}

/// Something that stands in the way of shipping.
struct Objection {
    reason: String,
    /// How many more samples each arm needs to remove the objection, or `None` if more samples of
    /// the same kind would not remove it.
    more_samples: Option<u64>,
}

/// Tests every measure, and recommends what to do with the candidate.
pub fn decide(measures: &[Measure], options: Options) -> Decision {
    let findings = find(measures, options);
    let with_role =
        |role: Role| measures.iter().zip(&findings).filter(move |(it, _)| it.role == role);
    let decision = |recommendation, reasons, more_samples| Decision {
        recommendation,
        reasons,
        findings: findings.clone(),
        more_samples,
    };

    // A guardrail that is significantly worse blocks, whatever the goals show.
    let how_broken = |(it, found): (&Measure, &Finding)| match it.by_audits {
        _ if found.change == Change::Worse => Some(it.says("is significantly worse")),
        Some((difference, [_, high])) if high < -options.margin * it.range() => {
            Some(it.says(&format!("is significantly worse by its audits: {difference:+.3}")))
        }
        _ => None,
    };
    let broken = Vec::from_iter(with_role(Role::Guardrail).filter_map(how_broken));
    if !broken.is_empty() {
        return decision(Recommendation::Block, broken, None);
    }

    // Ship only if some goal is better, and no goal or guardrail has an objection.
    let goals: Vec<_> = with_role(Role::Goal).collect();
    let deciding = measures.iter().zip(&findings).filter(|(it, _)| it.role != Role::Info);
    let mut objections: Vec<_> =
        deciding.filter_map(|(it, found)| objection(it, found, options.margin)).collect();
    let better = goals.iter().filter(|(_, found)| found.is_surely_better);
    let mut reasons: Vec<_> = better.map(|(it, _)| it.says("is significantly better")).collect();
    if reasons.is_empty() {
        objections.push(no_goal_is_better(&goals));
    }
    if objections.is_empty() {
        let holding = with_role(Role::Guardrail).filter(|(_, found)| found.holds == Some(true));
        let holds =
            |it: &Measure| it.says(&format!("holds within {}", it.on_scale(options.margin)));
        reasons.extend(holding.map(|(it, _)| holds(it)));
        return decision(Recommendation::Ship, reasons, None);
    }
    // Otherwise estimate the samples that would remove every objection. If there is no goal at all,
    // that last objection is left out, since the estimate is still useful for the guardrails.
    let counted = objections.iter().take(objections.len() - usize::from(goals.is_empty()));
    let more: Option<Vec<_>> = counted.map(|objection| objection.more_samples).collect();
    let reasons = objections.into_iter().map(|objection| objection.reason).collect();
    decision(Recommendation::Inconclusive, reasons, more.into_iter().flatten().max())
}

/// Returns the reason why a goal or a guardrail stands in the way of shipping, if it does.
fn objection(measure: &Measure, found: &Finding, margin: f64) -> Option<Objection> {
    let lasting = |what: &str| Some(Objection { reason: measure.says(what), more_samples: None });
    // People's labels, and a strong judge's audits, overrule the scores when they point against the candidate.
    for (source, corrected) in
        [("people's labels", measure.by_labels), ("its audits", measure.by_audits)]
    {
        let Some((difference, [low, high])) = corrected else { continue };
        let refutes_a_rise =
            found.is_surely_better && difference <= 0.0 && Some(high) < found.difference.difference;
        // A guardrail has to be shown to hold, so labels that lean against it are enough.
        let allowed = margin * measure.range();
        let leans_past_the_margin =
            measure.role == Role::Guardrail && difference < -allowed && high < allowed;
        let is_worse = high < 0.0 || leans_past_the_margin;
        if is_worse || refutes_a_rise {
            let verdict = if is_worse { "worse" } else { "no better" };
            return lasting(&format!(
                "is {verdict} by {source}: {difference:+.3} ({low:+.3} to {high:+.3})"
            ));
        }
    }
    if measure.role == Role::Guardrail && measure.is_partial {
        return lasting("has scored only the lesser part of an arm");
    }
    // Goals and minor measures need not be shown to hold. They object only if they have fallen, or
    // if unscored samples could be hiding a fall.
    if measure.role == Role::Goal || measure.is_minor {
        let could_hide_a_fall = found.worst_case.is_some_and(|it| it.difference < -margin)
            && if measure.is_minor { found.lopsided_errors } else { measure.has_unscored() };
        return match found.change {
            Change::Worse => lasting("is significantly worse"),
            _ if could_hide_a_fall => {
                lasting(&format!("may be worse, since {}", measure.what_is_unscored()))
            }
            _ => None,
        };
    }
    // What remains is a guardrail, which objects until it is shown to hold.
    if found.holds == Some(true) {
        return None;
    }
    let (Some(worst_case), Some(_)) = (found.worst_case, found.difference.p_value) else {
        return lasting("has too few scores, or only one session, in an arm");
    };
    // Estimate the samples needed, supposing that the scored samples are truly alike in both arms.
    // The unscored samples use up part of the margin.
    let room = margin - found.unscored_cost(measure);
    let allowed = measure.on_scale(margin);
    if room <= 0.0 {
        let why = measure.what_is_unscored();
        return lasting(&format!("cannot be shown to hold within {allowed}, since {why}"));
    }
    let fall = measure.on_scale((-worst_case.lower_bound(GUARDRAIL_LEVEL)).min(1.0));
    Some(Objection {
        reason: measure.says(&format!(
            "is not yet shown to hold within {allowed}: it may have fallen by up to {fall}"
        )),
        more_samples: worst_case
            .growth_needed(room, GUARDRAIL_LEVEL)
            .map(|it| measure.more_samples(it)),
    })
}

/// Explains why no goal is shown to be better, and estimates the samples that the closest goal
/// needs.
fn no_goal_is_better(goals: &[(&Measure, &Finding)]) -> Objection {
    if goals.is_empty() {
        let reason = "No rubric has the role `goal`, and shipping needs one that is better.";
        return Objection { reason: reason.to_owned(), more_samples: None };
    }
    let more_samples = |(measure, found): &(&Measure, &Finding)| {
        let rise = found.difference.difference? / measure.range();
        let room = if rise > 0.0 { rise } else { SMALL_RISE } - found.unscored_cost(measure);
        let growth = found.worst_case?.growth_needed(room, ALPHA / goals.len() as f64)?;
        Some(measure.more_samples(growth))
    };
    let open =
        goals.iter().filter(|(_, found)| matches!(found.change, Change::Better | Change::Unclear));
    let more_samples = open.filter_map(more_samples).min();
    let promising = goals.iter().find(|(_, found)| found.difference.is_significant_rise());
    let reason = match promising {
        Some((goal, found)) if found.change == Change::Better => {
            goal.says("looks better, but not yet by enough to hold however often one looks")
        }
        Some((goal, _)) if goal.has_unscored() => goal
            .says(&format!("is better only where it was scored, and {}", goal.what_is_unscored())),
        _ if goals.iter().all(|(_, found)| found.change == Change::Untested) => {
            "No goal is significantly better: each has too few scores, or only one session, in an arm.".to_owned()
        }
        _ => "No goal is significantly better.".to_owned(),
    };
    Objection { reason, more_samples }
}

impl Measure {
    /// Makes a sentence with this measure as its subject.
    fn says(&self, what: &str) -> String {
        format!("The {} {} {what}.", self.role, self.name)
    }

    fn range(&self) -> f64 {
        self.arms[0].scores().scale().range()
    }

    /// Converts a share of the scale to the rubric's own points, rounded for display.
    fn on_scale(&self, share: f64) -> f64 {
        (share * self.range() * 1000.0).round() / 1000.0
    }

    fn has_unscored(&self) -> bool {
        self.arms.iter().any(|arm| arm.unscored() > 0)
    }

    fn what_is_unscored(&self) -> String {
        let [control, candidate] = self.arms.each_ref().map(|arm| arm.unscored_share() * 100.0);
        format!(
            "{candidate:.1}% of the candidate's traffic has no score, and {control:.1}% of the control's"
        )
    }

    /// Returns how many more samples would make the smaller arm `growth` times as large. The answer
    /// is at least a tenth of that arm, and is rounded up to a multiple of ten.
    fn more_samples(&self, growth: f64) -> u64 {
        let [control, candidate] =
            self.arms.each_ref().map(|arm| arm.scores().n() + arm.unscored());
        let had = control.min(candidate);
        ((had as f64 * (growth - 1.0)) as u64).max(had / 10).max(1).next_multiple_of(10)
    }
}
