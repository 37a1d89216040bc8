//! What a trial has found, while it runs and once it has ended.

use juror_base::model::counted;
use juror_core::limits::clip;
use maud::{Markup, html};

use crate::{
    app::trial::{Finding, Kind, Outcome, Plan},
    http::pages::{
        health::with_code,
        layout::{key_text, link, outcome as verdict, reason},
    },
};

const EXCERPT_BYTES: usize = 300;

pub(super) fn of(id: &str, plan: &Plan, outcome: &Outcome, may_change: bool) -> Markup {
    let samples = counted(plan.sample_count() as u64, "sample");
    html! {
        section #findings {
            @if outcome.has_ended {
                div.heading {
                    h2 { (plan.wording()) " on " (samples) " " span.quiet { "for " (outcome.spent) } }
                    a href="#workbench" { "Edit it, or publish it" }
                }
                @if let Some(why) = outcome.why_incomplete() {
                    p.notice.bad role="alert" { "The trial is not complete: " (with_code(&why)) }
                }
            } @else {
                meta http-equiv="refresh" content="1";
                form.card #running method="post" action="/workbench/stop" {
                    input type="hidden" name="trial" value=(id);
                    div.heading {
                        p { (outcome.samples_done()) " of " (samples) " so far, for " (outcome.spent) }
                        @if may_change { button { "Stop" } }
                    }
                    progress value=(outcome.samples_done()) max=(plan.sample_count()) aria-label="Progress" {}
                }
            }
            @match plan.kind {
                Kind::Try => (scores(plan, outcome)),
                Kind::Probe if outcome.has_ended => (outcome.probed(plan).to_report().to_section()),
                Kind::Probe => {}
            }
        }
    }
}

fn scores(plan: &Plan, outcome: &Outcome) -> Markup {
    let tried = outcome.tried(plan);
    let live_scale = plan.live.as_ref().map(|live| live.rubric.scale());
    let agreements = [
        (tried.with_live, "Agrees with the live version"),
        (tried.with_people, "Agrees with people"),
    ];
    html! {
        @if agreements.iter().any(|(it, _)| it.samples > 0) {
            dl.card.figures {
                @for (it, words) in agreements.iter().filter(|(it, _)| it.samples > 0) {
                    div { dt { (words) } dd.big { (it.agreeing) " of " (it.samples) } }
                }
            }
        }
        @if !tried.results.is_empty() {
            div.rows.samples.tried tabindex="0" {
                div.headings aria-hidden="true" { span { "Sample" } span { "Verdicts" } span { "Reason" } span {} }
                ol { @for row in &tried.results {
                    @let Finding { sample, request, reply, result, .. } = row.finding;
                    @let key = row.finding.sample_key().map(key_text).unwrap_or_default();
                    li { a href=(link("/sample", &[("id", &result.job_id), ("key", &key)])) {
                        div.said {
                            @if let Some(request) = request { p.quiet dir="auto" { (request) } }
                            p dir="auto" { (clip(reply.as_deref().unwrap_or_default(), EXCERPT_BYTES)) }
                        }
                        div.verdicts {
                            p { (verdict(result, Some(plan.rubric.scale()))) " " span.quiet { "this wording" } }
                            @if let Some(live) = &sample.live { p { (verdict(live, live_scale)) " " span.quiet { "live, " (live.rubric) } } }
                            @if let Some(label) = &row.reviewed { p { span.pill { (label) } " " span.quiet { "people" } } }
                        }
                        p.why dir="auto" { (clip(reason(result), EXCERPT_BYTES)) }
                        p.about {
                            @if [row.agrees_with_live, row.agrees_with_people].contains(&Some(false)) { span { span.pill.warn { "differs" } } }
                        }
                    } }
                } }
            }
        }
    }
}
