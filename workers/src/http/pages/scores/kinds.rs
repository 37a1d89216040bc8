//! The section that gives each kind of failure's share of the traffic.

use juror_analysis::{FailureKind, Failures, report::percent};
use juror_base::model::counted;
use juror_core::stats::Course;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::Subject;
use crate::http::pages::{
    chart::sparkline,
    layout::{empty, example_link},
};

pub(super) fn section(subject: &Subject<'_>, failures: Option<&Failures>) -> Markup {
    let name = &subject.rubric.name;
    let Some(failures) = failures else {
        let advice = html! { code { "juror discover failures " (name) } " has a judge draft them from the low scores." };
        return html! {
            (subject.heading("kinds", "How it fails", None))
            (empty("No kinds of failure yet", advice))
        };
    };
    let most_failure = failures.max_score.to_string();
    let results = |kind: &FailureKind| {
        let slice = kind.slice.as_ref().map(ToString::to_string);
        let filter = slice.as_deref().map_or(("cause", "no_reply"), |slice| ("slice", slice));
        subject.scope.link(
            "/results",
            &[("rubric", &subject.choice.rubric), ("max_score", &most_failure), filter],
        )
    };
    let shares = |kind: &FailureKind| Vec::from_iter(kind.trend.iter().map(|point| point.share));
    let highest = failures.kinds.iter().flat_map(shares).fold(0.001, f64::max);
    html! {
        (subject.heading("kinds", "How it fails", Some("kinds")))
        div.card.scrolls tabindex="0" { table {
            thead { tr { th { "Kind" } th { "Share of traffic" } th.roomy { "Over time" } th.roomy { "Failures" } th { "" } } }
            tbody {
                @for kind in failures.kinds.iter().filter(|kind| kind.n > 0) {
                    tr {
                        td.prose {
                            a href=(results(kind)) { b { (kind.name) } }
                            @match kind.state {
                                Course::Steady => {}
                                Course::Gone | Course::Shrinking => { " " span.pill.good { (kind.news()) } }
                                Course::New | Course::Back | Course::Growing => { " " span.pill.bad { (kind.news()) } }
                            }
                            @if let Some(description) = &kind.description { div.quiet { (description) } }
                        }
                        td { b { (kind.share.map_or("–".to_owned(), percent)) } div.quiet { (kind.range()) } }
                        td.roomy { (sparkline(&shares(kind), highest)) }
                        td.roomy { (kind.n) }
                        td { @if let Some(example) = kind.examples.first() { a href=(example_link(example)) { "Example" } } }
                    }
                }
            }
        } }
        p.quiet {
            (failures.failure_share.map_or("None".to_owned(), percent)) " of the traffic scored " (most_failure) " or less, and "
            (failures.sorted_by) " sorts it. "
            @if failures.unsorted > 0 { "The intervals allow for " (counted(failures.unsorted, "failure")) " with no kind. " }
            @for note in &failures.notes { (note) " " }
        }
        @if failures.draft_again {
            p.notice.warn { "Many recent failures fit no kind. " code { "juror discover failures " (name) } " drafts the kinds again." }
        }
    }
}

/// The kinds as a table, with its header first.
pub(super) fn rows(failures: Option<&Failures>) -> Vec<Value> {
    let header = json!(["kind", "description", "share", "low", "high", "n", "state", "example"]);
    let row = |it: &FailureKind| {
        let [low, high] = [0, 1].map(|end| it.interval.map(|ends| ends[end]));
        json!([it.name, it.description, it.share, low, high, it.n, it.state, it.examples.first()])
    };
    [header].into_iter().chain(failures.iter().flat_map(|it| &it.kinds).map(row)).collect()
}
