//! The report of `juror rubric improve`: what the draft adds, and how it did on held-out labels.

use juror_analysis::{
    Basis,
    report::{Report, Tone, figure, interval, p_value, signed},
};
use juror_core::Usd;
use serde::Serialize;

use super::held_out::Measured;

#[derive(Serialize)]
pub struct Improved {
    pub(super) name: String,
    /// The version that the draft started from.
    pub(super) base: u32,
    pub(super) version: u32,
    pub(super) digest: String,
    /// This is true only if a version with the very same wording was live already.
    pub(super) live: bool,
    /// How many labelled samples the draft could learn from.
    pub(super) learnt_from: usize,
    /// On how many of those samples the base disagreed with the label.
    pub(super) disagreements: usize,
    pub(super) guidelines: Vec<String>,
    /// The ids of the jobs that the draft quotes.
    pub(super) examples: Vec<String>,
    /// The figures for the held-out random labels, or for the chosen ones if those are too few.
    #[serde(flatten)]
    pub(super) measured: Measured,
    /// The figures for the held-out chosen labels, if `measured` has those for random ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) chosen: Option<Measured>,
    pub(super) spent_usd: Usd,
}

impl Improved {
    /// Whether a held-out sample got no verdict.
    pub fn has_errors(&self) -> bool {
        self.chosen.iter().chain([&self.measured]).any(|measured| measured.errors > 0)
    }

    pub fn to_report(&self) -> Report {
        let Self { name, base, version, measured, learnt_from, disagreements, spent_usd, .. } =
            self;
        let base = format!("{name}@{base}");
        let draft = format!("{name}@{version}");
        let mut report = Report::new(format!("{draft}, drafted from {base}"));
        let Measured { gain, basis, .. } = measured;
        let tone_of_gain = if *basis == Basis::Random { Tone::Good } else { Tone::Open };
        let (tone, finding) = match (gain.is_significant(), gain.is_significant_rise()) {
            (true, true) => (tone_of_gain, "agrees more with the labels that it has not seen"),
            (true, false) => (Tone::Bad, "agrees less with the labels that it has not seen"),
            (false, _) => (Tone::Open, "cannot be told from its base on so many labels"),
        };
        report.verdict(tone, format!("The draft {finding}. {}", basis.meaning()));
        if let Some(more) = measured.labels_needed() {
            report.text(format!("About {more} more random labels would show a gain of this size."));
        }
        let row = |measured: &Measured| {
            [
                format!("{} {}", measured.held_out, measured.basis.labels()),
                figure(measured.base_agreement),
                figure(measured.draft_agreement),
                signed(measured.gain.difference),
                interval(measured.gain.interval),
                p_value(measured.gain.p_value),
                measured.fixed.to_string(),
                measured.broken.to_string(),
            ]
        };
        report.table(
            &["Held out", &base, &draft, "Difference", "95% interval", "p", "Fixed", "Broken"],
            [measured].into_iter().chain(&self.chosen).map(row),
        );
        report.heading(format!(
            "From {disagreements} disagreements among {learnt_from} other labels, for {spent_usd}"
        ));
        self.guidelines.iter().for_each(|guideline| report.text(format!("- {guideline}")));
        report.heading(format!(
            "Nothing has gone live. `juror rubric diff {base} {draft}` shows the change, and \
             `juror rollout shadow {draft} --percent 10` tries it."
        ));
        report
    }
}
