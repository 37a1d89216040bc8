//! The report of `juror rubric tune`: what each setting costs, and how often it agrees.

use juror_analysis::{
    Basis,
    report::{Plot, Report, Tone, percent},
};
use juror_core::{ClassAgreement, Setting};

use super::Tuned;

impl Tuned {
    pub fn to_report(&self) -> Report {
        let Self { rubric, n, tuning, spent_usd, .. } = self;
        let strong = &tuning.strong.jury[0];
        let target = percent(self.target);
        let each = percent(tuning.target_of_each);
        let truth = if self.against == "labels" { "the labels" } else { strong };
        let mut report = Report::new(format!("{rubric}: bill against agreement with {truth}"));

        // Start with the advice: a cheaper setting, or why there is none.
        let name = rubric.name.as_deref().unwrap_or_default();
        let (tone, verdict) = match (self.chosen.as_ref().zip(self.version), tuning.cheapest()) {
            (Some((chosen, version)), _) => (
                Tone::Good,
                format!(
                    "{} agrees at least {target} of the time, and {each} on failures and on passes, for {} of {strong}'s bill. It is stored as {name}@{version}; `juror rollout shadow {name}@{version} --percent 10` tries it.",
                    describe(chosen),
                    bill(chosen),
                ),
            ),
            (None, Some(cheapest)) => (
                Tone::Bad,
                format!(
                    "Escalating would cost more than it saves: the cheapest setting that agrees {target} of the time costs {}, and {strong} alone {}. Keep {strong}.",
                    cheapest.cost_usd, tuning.strong.cost_usd,
                ),
            ),
            _ => self.why_none_is_certified(),
        };
        report.verdict(tone, verdict);
        let left_out = Some(self.left_out).filter(|count| *count > 0);
        report.text(format!(
            "From {n} samples{}, of which {} fail, for {spent_usd}. At most {} of tunings certify an agreement that does not hold, and only for traffic like these samples.",
            left_out.map(|count| format!(" ({count} left out)")).unwrap_or_default(),
            tuning.failures,
            percent(self.risk),
        ));
        if self.basis == Some(Basis::File) {
            report.text(Basis::File.meaning());
        }

        // List the settings. Thresholds that escalate the same samples share one row.
        let same = |a: &Setting, b: &Setting| {
            (&a.jury, &a.escalate_to, a.escalated) == (&b.jury, &b.escalate_to, b.escalated)
        };
        let distinct = Vec::from_iter(tuning.settings.chunk_by(same).map(|alike| &alike[0]));
        let row = |setting: &Setting| {
            let is_chosen = self.chosen.as_ref().is_some_and(|chosen| same(chosen, setting));
            let reading = if is_chosen {
                "chosen"
            } else if setting.certified {
                "certified"
            } else {
                ""
            };
            let escalated = setting.escalate_to.as_ref().map(|_| percent(setting.escalated));
            let [agreement, bound] = [setting.agreement, setting.lower_bound].map(percent);
            [
                describe(setting),
                bill(setting),
                agreement,
                bound,
                of_class(setting.failures),
                of_class(setting.passes),
                escalated.unwrap_or_default(),
                reading.into(),
            ]
        };
        report.table(
            &[
                "Setting",
                "Bill",
                "Agreement",
                "At least",
                "On failures",
                "On passes",
                "Escalated",
                "Reading",
            ],
            [&tuning.strong].into_iter().chain(distinct.iter().copied()).map(row),
        );

        // Draw one curve for each jury, through its thresholds.
        let curve = |settings: &[&Setting]| {
            let points = settings.iter().filter_map(|it| Some((it.bill?, it.agreement)));
            (settings[0].jury.join(" + "), points.collect())
        };
        let curves = distinct.chunk_by(|a, b| a.jury == b.jury).map(curve);
        report.plot(
            format!("Agreement against the bill, as a share of {strong}'s. The line is the target"),
            Plot::Frontier(
                [curve(&[&tuning.strong])].into_iter().chain(curves).collect(),
                self.target,
            ),
        );
        report
    }

    /// Explains that no setting is certified, and whether more samples could change that.
    fn why_none_is_certified(&self) -> (Tone, String) {
        let Self { n, tuning, .. } = self;
        let target = percent(self.target);
        let each = percent(tuning.target_of_each);
        let lacks_a_class = (tuning.failures.min(tuning.passes) as u64) < tuning.least_of_each;
        let mut text = if (*n as u64) < tuning.least_samples {
            format!(
                "No setting can be shown to agree {target} of the time on {n} samples. Even without a miss that takes {}.",
                tuning.least_samples
            )
        } else {
            format!(
                "No setting is shown to agree {target} of the time, and {each} on failures and on passes."
            )
        };
        if lacks_a_class {
            text += &format!(
                " Without a miss it takes {} failures and as many passes, and the samples have {} and {}.",
                tuning.least_of_each, tuning.failures, tuning.passes
            );
        }
        match (self.samples_needed, self.basis) {
            (Some(more), Some(_)) => {
                text += &format!(
                    " About {more} more random labels would settle it. Without labels, or with --no-labels, the strong judge counts as right."
                );
            }
            (Some(more), None) => {
                text += &format!(
                    " About {more} more samples would settle it; --limit sets how many are drawn."
                );
            }
            (None, _) if tuning.failures.min(tuning.passes) == 0 => {}
            (None, _) => {
                let strong = &tuning.strong.jury[0];
                return (Tone::Bad, format!("{text} Keep {strong}, or lower the target."));
            }
        }
        (Tone::Open, text)
    }
}

/// Formats the agreement on failures or on passes, with its lower bound in brackets.
fn of_class(class: ClassAgreement) -> String {
    let bound = percent(class.lower_bound);
    class.agreement.map_or("-".to_owned(), |share| format!("{} ({bound})", percent(share)))
}

fn describe(Setting { jury, escalate_to, min_confidence, .. }: &Setting) -> String {
    let jury_name = jury.join(" + ");
    match (escalate_to, min_confidence) {
        (Some(strong), Some(least)) => format!("{jury_name}, then {strong} below {least}"),
        (Some(strong), None) if jury.len() > 1 => format!("{jury_name}, then {strong} if split"),
        (Some(strong), None) => format!("{jury_name}, then {strong} if it has no verdict"),
        (None, _) if jury.len() > 1 => format!("{jury_name}, by majority"),
        (None, _) => format!("{jury_name} alone"),
    }
}

/// Formats a setting's cost as a share of what the strong judge alone costs.
fn bill(setting: &Setting) -> String {
    setting.bill.map_or("-".to_owned(), percent)
}
