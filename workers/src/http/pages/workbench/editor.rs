//! The workbench's form: the rubric's text, what is wrong with it or what it would send, and the
//! buttons with their prices.

use juror_analysis::report::Report;
use juror_base::model::counted;
use juror_core::{RubricError, Usd, limits::clip};
use maud::{Markup, html};

use super::MOST_SAMPLES;
use crate::{
    app::trial::Plan,
    http::pages::{
        changing::{needs_the_full_token, reason_field},
        health::with_code,
    },
};

const PREVIEW_BYTES: usize = 20_000;
/// How many lines are shown on each side of a mistake.
const LINES_AROUND: usize = 2;

/// How far a rubric's text has got.
pub(super) enum Checked {
    Mistake(String),
    /// The rubric is valid, and a filter or the config has a mistake.
    NoPlan(String),
    /// The plans of a trial and of a probe.
    Planned(Box<[Plan; 2]>),
}

pub(super) struct Editor<'a> {
    pub(super) source: &'a str,
    pub(super) checked: Checked,
    pub(super) filters: Markup,
    pub(super) limit: usize,
    pub(super) may_change: bool,
}

impl Editor<'_> {
    pub(super) fn render(&self) -> Markup {
        let line = match &self.checked {
            Checked::Mistake(message) => RubricError::line_in(message, self.source),
            _ => None,
        };
        html! {
            script src="/assets/editor.js" defer {}
            form #workbench method="post" action="/workbench" {
                div.split.halves {
                    div {
                        label {
                            "The rubric, as YAML"
                            // A browser drops a line break that comes first in a text area.
                            textarea #source name="source" rows="28" spellcheck="false" wrap="off" data-line=[line] { "\n" (self.source) }
                        }
                        // Enter in a field presses the form's first button, which must not spend.
                        p.actions { button name="action" value="check" disabled[!self.may_change] { "Check, and show the price" } }
                    }
                    div {
                        @match &self.checked {
                            Checked::Mistake(message) => (mistake(message, line, self.source)),
                            Checked::NoPlan(why) => p.notice.bad role="alert" { (with_code(why)) },
                            Checked::Planned(plans) => (preview(plans)),
                        }
                    }
                }
                h2 { "Try it on stored samples" }
                div.card.filters {
                    (self.filters)
                    div.actions {
                        label.check { input.short name="limit" type="number" min="1" max=(MOST_SAMPLES) value=(self.limit); "of the newest" }
                        @if let (Checked::Planned(plans), true) = (&self.checked, self.may_change) {
                            (priced_button("try", "Try it on", &plans[0]))
                            (priced_button("probe", "Probe the judge on", &plans[1]))
                        }
                    }
                    p.quiet { "A trial stores no score and publishes nothing. A probe repeats each sample, and tries empty, padded and injected replies." }
                    @if let Checked::Planned(plans) = &self.checked { (last_probes(&plans[1])) }
                }
                h2 { "Publish it" }
                div.card {
                    @match (&self.checked, self.may_change) {
                        (_, false) => (needs_the_full_token()),
                        (Checked::Planned(plans), _) => (publishing(Some(&plans[0]))),
                        _ => (publishing(None)),
                    }
                }
            }
        }
    }
}

fn mistake(message: &str, line: Option<usize>, source: &str) -> Markup {
    let is_near = |(number, _): &(usize, &str)| {
        line.is_some_and(|line| number.abs_diff(line) <= LINES_AROUND)
    };
    html! {
        p.notice.bad #mistake role="alert" { @if let Some(line) = line { b { "Line " (line) ": " } } (with_code(message)) }
        @if line.is_some() {
            pre.diff {
                @for (number, text) in (1..).zip(source.lines()).filter(is_near) {
                    span.bad[line == Some(number)] { (format!("{number:>3}  ")) (clip(text, 300)) }
                }
            }
        }
    }
}

/// Renders what the judge would be sent for the trial's first sample, or else for an example.
fn preview([trial, probe]: &[Plan; 2]) -> Markup {
    html! {
        p.notice.good { "The rubric is valid." }
        @if let Some(left_out) = trial.left_out() { p.notice.warn { (with_code(&left_out)) } }
        @match trial.preview.as_ref().or(probe.preview.as_ref()) {
            Some((job_id, rendered)) => {
                h4 { "What the judge gets for " (clip(job_id, 80)) }
                pre #preview tabindex="0" { (clip(&rendered.to_string(), PREVIEW_BYTES)) }
            }
            None => p.quiet { "No stored sample fits, so there is no prompt to show." },
        }
    }
}

/// Renders a button that spends, with the most that it may. That is a quarter above the worst case,
/// since newer samples may take the place of these before it is pressed.
fn priced_button(action: &str, words: &str, plan: &Plan) -> Markup {
    let most = rounded_up(plan.worst_case_usd.nanos().saturating_mul(5) / 4);
    html! {
        input type="hidden" name={ (action) "_usd" } value=(f64::from(most));
        button.primary[action == "try"] name="action" value=(action) disabled[plan.sample_count() == 0] {
            (words) " " (counted(plan.sample_count() as u64, "sample")) ", for at most " (most)
        }
    }
}

/// Rounds up to the digits that money is shown with, so that the price on a button is a true limit.
fn rounded_up(nanos: u64) -> Usd {
    let step = 10_u64.pow(nanos.checked_ilog10().unwrap_or(0).saturating_sub(1).min(7));
    Usd::from_nanos(nanos.div_ceil(step).saturating_mul(step))
}

fn last_probes(plan: &Plan) -> Markup {
    let mut report = Report::new("");
    report.probes(&plan.beside_the_live_probe(plan.last_probe.as_ref()));
    report.to_section()
}

fn publishing(plan: Option<&Plan>) -> Markup {
    html! {
        @if let Some(plan) = plan {
            p {
                @match (plan.version, &plan.live) {
                    (Some(version), Some(_)) => { "This wording is version " (version) " already." }
                    (None, Some(live)) => { "It becomes a new version of " b { (plan.rubric.name()) } ". Version " (live.version) " stays live until you promote the new one." }
                    (_, None) => { "It becomes the live version of " b { (plan.rubric.name()) } ", which scores each job that names it or that a rule gives it." }
                }
                @if let Some(live) = plan.live.as_ref().filter(|live| plan.version == Some(live.version) && live.role != plan.rubric.role()) {
                    " The role changes at once, for all versions, from " (live.role) " to " (plan.rubric.role()) "."
                }
            }
        }
        div.actions { (reason_field()) button name="action" value="publish" { "Publish" } }
    }
}
