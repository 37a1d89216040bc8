//! The page of one sample, with each verdict on it and its labels.

use std::sync::Arc;

use axum::{extract::State, http::HeaderMap};
use juror_analysis::ResultSource;
use juror_base::model::{Error, Label, Result};
use juror_core::{JobResult, Lane, limits::clip};
use maud::{Markup, html};
use serde::Deserialize;
use url::form_urlencoded;

use super::{
    labelling::{self, Target},
    layout::{self, Page, key_text, link, number, outcome, reason, rubric_link, sample_link, when},
    transcript::{Links, transcript},
};
use crate::http::error::Handled;
use crate::{
    app::{
        browsing,
        jobs::{self, Case},
        results::request_text,
    },
    http::{Server, access::Right, params::Query},
};

#[derive(Deserialize)]
pub(super) struct Choice {
    id: String,
    /// The key of the sample, if several have this id. The latest is shown by default.
    key: Option<String>,
}

/// Returns the sample with this key, or the latest if no key is given.
pub(super) fn find<'a>(cases: &'a [Case], key: Option<&str>) -> Result<&'a Case> {
    let found = cases.iter().find(|case| key.is_none_or(|key| key == key_text(case.key)));
    found.ok_or_else(|| Error::not_found("that sample is no longer stored"))
}

pub(super) async fn page(
    State(server): State<Arc<Server>>,
    Query(Choice { id, key }): Query<Choice>,
    headers: HeaderMap,
) -> Handled<Page> {
    let app = server.app();
    let cases = jobs::cases(&app, &id).await?;
    let source = browsing::stored_rubrics(&app).await?;
    let case = find(&cases, key.as_deref())?;
    let first = &case.results[0];
    let reviewer = labelling::reviewer(&server, &headers)
        .filter(|_| server.access.allows(Right::Label, &headers));
    let escaped = |text: &str| {
        form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
    };
    let job = case.job(&app).await?;
    let feedback = browsing::feedback(&app, first).await?;
    let title = clip(&job.as_ref().and_then(request_text).unwrap_or_else(|| id.clone()), 110);
    let trace = first.tags.get("trace_id").zip(app.config.review.trace_url.as_ref());
    let trace = trace.map(|(id, url)| url.replace("{trace_id}", &escaped(id)));
    // Offer one labelling form for each rubric, on its latest result, and on a shadow result only
    // if there is no other.
    let mut rubrics =
        Vec::from_iter(case.results.iter().rev().filter(|it| it.rubric.version.is_some()));
    rubrics.sort_by_key(|it| (&it.rubric.name, it.lane == Lane::Shadow));
    rubrics.dedup_by_key(|it| it.rubric.name.clone());
    let is_the_only = rubrics.len() == 1;

    // The reader came for what went wrong, so the lowest score is first, and labels with none last.
    let mut worst_first = Vec::from_iter(case.results.iter().rev());
    let share =
        |it: &JobResult| Some(source.rubric(&it.rubric).ok()?.scale().normalise(it.score?).0);
    let leader = |it: &JobResult| Some(&source.rubric(&it.rubric).ok()?.follows()?.rubric);
    let of_leader = |it: &JobResult| {
        share(case.results.iter().rfind(|other| other.rubric.name.as_ref() == leader(it))?)
    };
    let rank = |it: &JobResult| share(it).or(of_leader(it).map(|it| it + 1e-9)).unwrap_or(2.0);
    worst_first.sort_by(|a, b| rank(a).total_cmp(&rank(b)));

    let body = html! {
        div.heading {
            h1 dir="auto" { (title) }
            div.actions {
                @if let Some(trace) = trace { a.button href=(trace) rel="noreferrer" { "Open the trace" } }
                a.button href={ "/v1/jobs/" (escaped(&id)) } { "JSON" }
            }
        }
        p.chips {
            span.quiet { (when(first.timestamp.unwrap_or(first.received_at))) " UTC · " (clip(&id, 80)) }
            @for (name, value) in [("variant", &first.variant), ("session", &first.session)] {
                @if let Some(value) = value { a.pill href=(link("/results", &[(name, value)])) { (name) " " (clip(value, 60)) } }
            }
            @for (name, value) in first.tags.iter().filter(|(name, _)| !name.starts_with("juror.") && first.tags[*name] != id).take(40) {
                a.pill href=(link("/results", &[("tag", &format!("{name}={value}"))])) { (clip(name, 40)) " " (clip(value, 60)) }
            }
        }
        @if cases.len() > 1 {
            p.chips {
                "Other samples with this id:"
                @for other in cases.iter().filter(|it| it.key != case.key).map(|it| &it.results[0]) {
                    a.pill href=(sample_link(other)) { (clip(other.variant.as_deref().unwrap_or_default(), 40)) " " (when(other.finished_at)) }
                }
            }
        }
        div.split {
            (transcript(job.as_ref(), Links::ToOtherSamples))
            aside {
                @for result in worst_first { (verdict(result, &source)) }
                @for given in &feedback {
                    article.card {
                        div.heading {
                            h3 { "Feedback" }
                            a.pill href=(link("/results", &[("slice", &given.slice().to_string())])) { (given.name) " " (given.score) }
                        }
                        @if let Some(reason) = &given.reason { p dir="auto" { (reason) } }
                    }
                }
                @for result in rubrics {
                    @if let Ok(rubric) = source.rubric(&result.rubric) {
                        @let own = Vec::from_iter(case.labels.iter().filter(|label| label.rubric == rubric.name()));
                        details.card.labels open[!own.is_empty() || is_the_only] {
                            summary { "Labels for " (rubric.name()) }
                            @if own.is_empty() { p.quiet { "Nobody has labelled it yet." } }
                            @for it in own { (label(it)) }
                            @if reviewer.is_some() {
                                (labelling::form(&Target { result, rubric, back: sample_link(result), has_keys: false, is_drawn: false }))
                            }
                        }
                    }
                }
                @if reviewer.is_none() { p.quiet { a href="/review" { "Review" } " says how to add a label." } }
            }
        }
    };
    Ok(layout::page(&title, "/results", body))
}

/// Renders one result as a card, with its reason, a jury's votes, its parts and its cost.
pub(super) fn verdict(result: &JobResult, source: &ResultSource) -> Markup {
    let rubric = source.rubric(&result.rubric).ok().filter(|_| result.rubric.version.is_some());
    html! {
        article.card.verdict {
            div.heading {
                h3 { (rubric_link(&result.rubric)) @if result.lane == Lane::Shadow { " " span.quiet { "shadow" } } }
                (outcome(result, rubric.map(|rubric| rubric.scale())))
            }
            div.text dir="auto" { (clip(reason(result), 4000)) }
            @if !result.votes.is_empty() || !result.parts.is_empty() {
                ul.plain {
                    @for vote in &result.votes {
                        li {
                            (vote.judge) ": " b { (vote.verdict()) }
                            @if let Some(sure) = vote.confidence { span.quiet { ", " (juror_analysis::report::percent(sure)) " sure" } }
                        }
                    }
                    @for part in &result.parts { li { (part.evaluator) ": " b { (number(part.score.0)) } span.quiet { " × " (number(part.weight)) } } }
                }
            }
            p.quiet {
                (result.model.as_deref().unwrap_or("No model")) " · " (result.cost_usd)
                @if result.cached { " · cached" }
                @if result.escalated == Some(true) { " · escalated" }
                @if result.flipped == Some(true) { " · changed with the order" }
            }
            @if let Some(source) = source.wording(&result.rubric) { details { summary { "Wording" } pre { (source) } } }
        }
    }
}

/// Renders a person's label, with its author and any note.
pub(super) fn label(label: &Label) -> Markup {
    html! {
        div.label {
            p { span.pill { (label.label) } " " b { (label.by) } " " span.quiet { (when(label.at)) @if label.random { " · drawn at random" } } }
            @if let Some(note) = &label.note { div.text dir="auto" { (note) } }
        }
    }
}
