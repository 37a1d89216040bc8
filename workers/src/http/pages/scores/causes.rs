//! The section that says why the mean fell.

use juror_analysis::{Finding, FoundSlice, Summary, Why, report::figure};
use juror_core::{Slice, limits::clip};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::Subject;
use crate::http::pages::{
    health::with_code,
    layout::{example_link, slice_name, when},
    scope::suggestions,
};

/// `breakdown` gives the variants that the form offers, if it is by variant.
pub(super) fn section(
    subject: &Subject<'_>,
    why: &Why,
    breakdown: &Summary,
    has_alarm: bool,
) -> Markup {
    let has_fallen = matches!(why.finding, Finding::Causes | Finding::Everything);
    let title = match (&why.after.variant, has_fallen || has_alarm) {
        (Some(candidate), _) => format!("Where {} does worse", clip(candidate, 60)),
        (None, true) => "Why it fell".to_owned(),
        (None, false) => "Has it fallen?".to_owned(),
    };
    let has_slices = !(why.causes.is_empty() && why.weak.is_empty());
    html! {
        (subject.heading("why", &title, has_slices.then_some("causes")))
        article.card.why {
            p.finding { (why.summary) }
            @if let (None, Some(since)) = (&why.after.variant, why.after.since) {
                p.quiet { (why.after.n) " scores since " (when(since)) " UTC, against " (why.before.n) " in the week before." }
            }
            (list(subject, why, &why.causes))
            @if why.finding == Finding::Causes {
                p.quiet { "Unexplained: " (figure(why.unexplained)) " of a fall of " (figure(why.fall)) "." }
            }
            @if why.finding == Finding::Everything {
                p { @for example in &why.examples { a href=(example_link(example)) { (clip(&example.reason, 160)) } br; } }
            }
            @if !why.no_reply_causes.is_empty() {
                h4 { "More runs with no reply, with the share that got one" }
                (list(subject, why, &why.no_reply_causes))
            }
            @if !why.weak.is_empty() {
                h4 { "Weak, and no cause" }
                (list(subject, why, &why.weak))
            }
            @for note in &why.notes { p.quiet { (with_code(note)) } }
            (form(subject, breakdown))
        }
    }
}

fn list(subject: &Subject<'_>, why: &Why, slices: &[FoundSlice]) -> Markup {
    let since = why.after.since.map(|since| since.to_string()).unwrap_or_default();
    let results = |slices: &[&Slice]| {
        let written = Vec::from_iter(slices.iter().map(ToString::to_string));
        let mut query =
            vec![("rubric", &*subject.choice.rubric), ("sort", "lowest"), ("since", &since)];
        query.extend(why.after.variant.as_deref().map(|variant| ("variant", variant)));
        query.extend(written.iter().map(|slice| ("slice", slice.as_str())));
        subject.scope.link("/results", &query)
    };
    let whole_fall: f64 = slices.iter().filter_map(|it| it.fall).sum();
    html! {
        ol.causes {
            @for it in slices {
                li {
                    div.part {
                        @if let Some(fall) = it.fall {
                            b { "−" (figure(Some(fall))) }
                            progress value=(fall / whole_fall.max(why.fall.unwrap_or_default())) aria-label="Its part of the fall" {}
                        }
                    }
                    div {
                        p {
                            a href=(results(&[&it.name.slice])) { (slice_name(&it.name)) }
                            @for twin in &it.same_as { ", or " (slice_name(twin)) }
                        }
                        p { "It " (it.what_changed()) "." }
                        p.quiet {
                            @if let Some(kind) = &it.failure_kind {
                                "Fails by " a.kind href=(results(&[&it.name.slice, &kind.slice])) { (kind.slice.value) } " · "
                            }
                            @if let Some(example) = it.examples.first() {
                                a.example href=(example_link(example)) { "An example" } ": " (clip(&example.reason, 160))
                            }
                        }
                    }
                }
            }
        }
    }
}

/// Renders the form that chooses another time, or two variants.
fn form(subject: &Subject<'_>, breakdown: &Summary) -> Markup {
    let choice = subject.choice;
    let variants = breakdown.rows.iter().filter_map(|row| row.key.by.get("variant")?.clone());
    html! {
        details {
            summary { "Compare something else" }
            form action="/scores#why" {
                input type="hidden" name="rubric" value=(choice.rubric);
                input type="hidden" name="since" value=(subject.scope.period);
                @for slice in subject.scope.slices() { input type="hidden" name="slice" value=(slice); }
                div.fields {
                    label { "The time from" input name="from" value=[&choice.from] placeholder="3d"; }
                    label { "Or a control" input name="control" value=[&choice.control] list="variants"; }
                    label { "And its candidate" input name="candidate" value=[&choice.candidate] list="variants"; }
                }
                (suggestions("variants", &Vec::from_iter(variants)))
                button { "Explain" }
            }
        }
    }
}

/// The causes and the weak slices as a table, with its header first.
pub(super) fn rows(why: &Why) -> Vec<Value> {
    let header = json!([
        "slice",
        "text",
        "finding",
        "fall",
        "share",
        "mean",
        "share_before",
        "mean_before",
        "n",
        "failure_kind",
        "example"
    ]);
    let row = |it: &FoundSlice| {
        let finding = it.change.map_or(json!("weak"), |change| json!(change));
        let kind = it.failure_kind.as_ref().map(|kind| &kind.slice.value);
        json!([
            it.name.slice,
            it.name.text,
            finding,
            it.fall,
            it.share,
            it.mean,
            it.share_before,
            it.mean_before,
            it.n,
            kind,
            it.examples.first()
        ])
    };
    [header].into_iter().chain(why.causes.iter().chain(&why.weak).map(row)).collect()
}
