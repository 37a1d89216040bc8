//! The list of rubrics, and the page of one rubric with its versions, its agreement with labels and
//! its rollout.

use std::sync::Arc;

use axum::extract::State;
use juror_analysis::{
    Basis, Calibration, CalibrationFigures, Selection,
    report::{figure, interval, percent, signed},
};
use juror_base::model::{Error, counted};
use juror_core::{RubricRef, limits::clip};
use juror_store::StoredVersion;
use maud::{Markup, html};
use serde::Deserialize;
use similar::{ChangeTag, TextDiff};

use super::{
    layout::{self, Page, empty, link, number, when},
    scores,
};
use crate::http::error::Handled;
use crate::{
    app::{
        browsing,
        review::{self, History, Rival},
        why,
    },
    http::{Server, params::Query},
};

const VERSIONS_SHOWN: usize = 20;

#[derive(Deserialize)]
pub(super) struct Choice {
    name: String,
}

pub(super) async fn list(State(server): State<Arc<Server>>) -> Handled<Page> {
    let mut all = browsing::stored_versions(&server.app()).await?;
    // Each rubric's card shows its first version in this order: the live one, or else the newest.
    all.sort_by(|a, b| {
        (a.rubric.name(), b.live, b.version).cmp(&(b.rubric.name(), a.live, a.version))
    });
    let body = html! {
        h1 { "Rubrics" }
        @if all.is_empty() {
            (empty("No rubric is published yet", html! { "One is published when it first scores a job, or by " code { "juror rubric publish FILE" } "." }))
        }
        div.cards {
            @for versions in all.chunk_by(|a, b| a.rubric.name() == b.rubric.name()) {
                @let StoredVersion { rubric, role, live, version, .. } = &versions[0];
                article.card {
                    div.heading {
                        h3 { a href=(link("/rubric", &[("name", rubric.name())])) { (rubric.name()) } }
                        @if *live { span.pill.good { "Version " (version) " is live" } } @else { span.pill { "Drafts only" } }
                    }
                    @if let Some(description) = rubric.description() { p { (description) } }
                    p.quiet { (role) " · " (rubric.kind()) " · " (counted(versions.len() as u64, "version")) }
                }
            }
        }
    };
    Ok(layout::page("Rubrics", "/rubrics", body))
}

pub(super) async fn page(
    State(server): State<Arc<Server>>,
    Query(choice): Query<Choice>,
) -> Handled<Page> {
    let name = &choice.name.parse::<RubricRef>().map_err(Error::invalid)?.name;
    let history = Box::pin(review::history(&server.app(), name)).await?;
    let History { versions, trial, rival, .. } = &history;
    let current = versions.iter().max_by_key(|it| (it.live, it.version)).expect("it has a version");
    let live = RubricRef { name: name.clone(), version: Some(current.version) };
    let predictions =
        why::predictions(&server.app(), Selection::default(), &live, scores::MOST_RESULTS).await?;
    let body = html! {
        div.heading {
            h1 { (name) }
            div.actions {
                a.button href=(link("/scores", &[("rubric", name)])) { "Scores" }
                a.button href=(link("/results", &[("rubric", name)])) { "Results" }
                a.button.primary href=(link("/review", &[("rubric", name)])) { "Review samples" }
            }
        }
        p.quiet {
            @if let Some(description) = current.rubric.description() { (description) " · " }
            (current.role) " · scores " (current.rubric.scale())
        }
        h2 { "Agreement with labels" }
        (agreement(name, &history))
        (scores::feedback::section(&predictions))
        h2 { "Rollout" }
        @match trial {
            None => p {
                "No version is on trial. " code { "juror rubric improve " (name) } " drafts one from the labels, and "
                code { "juror rollout shadow " (name) "@N --percent 10" } " tries it."
            },
            Some(trial) => article.card {
                h3 { "Version " (trial.version) " is in " (trial.stage) ", on " (trial.percent) "% of the jobs" }
                @if let Some(Rival { pairs: pairs @ 1.., agreeing, shift, failures, caught }) = rival {
                    dl.figures {
                        div { dt { "Agrees with the live one" } dd.big { (percent(*agreeing as f64 / *pairs as f64)) } dd.quiet { "on " (pairs) " recent samples" } }
                        div { dt { "Moves the mean by" } dd.big { (signed(shift.difference)) } dd.quiet { (interval(shift.interval)) } }
                        div { dt { "Catches" } dd.big { (caught) " of " (failures) } dd.quiet { "of the live one's failures" } }
                    }
                }
                p {
                    a href=(link("/review", &[("rubric", name), ("queue", "versions")])) { "Review where they differ" } ". "
                    code { "juror rollout promote " (name) } " makes it live if the evidence allows."
                }
            },
        }
        h2 { "Versions" }
        @for (at, version) in versions.iter().enumerate().rev().take(VERSIONS_SHOWN) {
            article.card {
                div.heading {
                    h3 { "Version " (version.version) " " @if version.live { span.pill.good { "live" } } }
                    span.quiet { (when(version.published_at)) " · " (clip(version.rubric.digest(), 19)) }
                }
                @if let Some(before) = at.checked_sub(1).map(|at| &versions[at]) {
                    details open[at + 1 == versions.len()] { summary { "Changes from version " (before.version) } (difference(&before.source, &version.source)) }
                }
                details open[versions.len() == 1] { summary { "Wording" } pre { (version.source) } }
            }
        }
    };
    Ok(layout::page(name, "/rubrics", body))
}

/// Renders how well each version agrees with the reviewers, and how well they agree with each
/// other.
fn agreement(name: &str, History { labels, people, calibrations, .. }: &History) -> Markup {
    if labels.is_empty() {
        let review = link("/review", &[("rubric", name)]);
        return empty(
            "Nobody has labelled a sample yet",
            html! { a href=(review) { "Review a few dozen" } ", to see how far the judge can be trusted." },
        );
    }
    let share = |value: Option<f64>| value.map_or("-".to_owned(), percent);
    let has_only_chosen = calibrations.iter().any(|(_, it)| it.figures.basis == Basis::Chosen);
    html! {
        div.card.scrolls tabindex="0" { table {
            thead { tr { th { "Who" } th { "On" } th { "Samples" } th { "Agrees" } th { "Kappa" } } }
            tbody {
                @for (version, calibration) in calibrations {
                    @for it in each_basis(calibration) {
                        tr {
                            td { "Version " (version) " " span.quiet { (calibration.model.as_deref().unwrap_or_default()) } }
                            td { (it.basis.labels()) }
                            td { (it.n) } td { (share(it.agreement.accuracy)) } td { (figure(it.agreement.kappa)) }
                        }
                    }
                }
                tr {
                    td colspan="2" { "People with each other " span.quiet { "the ceiling" } }
                    @match people {
                        Some(it) => { td { (it.samples) } td { (share(it.agreement.accuracy)) } td { (figure(it.agreement.kappa)) } }
                        None => td colspan="3" { a href=(link("/review", &[("rubric", name), ("queue", "second")])) { "Needs a second opinion" } },
                    }
                }
            }
        } }
        p.quiet {
            "Only random labels describe the traffic. Chosen labels describe their own samples."
            @if has_only_chosen { " " a href=(link("/review", &[("rubric", name)])) { "Label some at random" } "." }
        }
        @for (version, calibration) in calibrations {
            @for figures in each_basis(calibration).filter(|it| !it.disagreements.is_empty()) {
                (disagreements(*version, figures))
            }
        }
    }
}

/// Yields a calibration's main figures, and then those on chosen labels if it has both kinds.
fn each_basis(calibration: &Calibration) -> impl Iterator<Item = &CalibrationFigures> {
    [&calibration.figures].into_iter().chain(&calibration.chosen)
}

fn disagreements(version: u32, figures: &CalibrationFigures) -> Markup {
    html! {
        h3 {
            "Where version " (version) " and the reviewers differ: " (figures.disagreements.len()) " of " (figures.disagreeing)
            " " span.quiet { "on " (figures.basis.labels()) }
        }
        ol.rows {
            @for it in &figures.disagreements {
                @let [people, judge] = it.categories.clone().unwrap_or([it.label.0, it.sample.score.0].map(number));
                li { a href=(link("/sample", &[("id", &it.sample.job_id)])) {
                    div { span.pill { (judge) } }
                    div.said { p dir="auto" { (clip(it.sample.output.as_deref().unwrap_or(&it.sample.job_id), 220)) } }
                    p.why dir="auto" { (clip(&it.sample.reason, 220)) }
                    p.quiet.about { "People gave " (people) }
                } }
            }
        }
    }
}

/// Renders a line diff of two wordings. The timeout keeps a huge rubric from stalling the page.
fn difference(old: &str, new: &str) -> Markup {
    let [old, new] = [old, new].map(|text| text.replace("\r\n", "\n"));
    let lines =
        TextDiff::configure().timeout(std::time::Duration::from_millis(50)).diff_lines(&old, &new);
    html! {
        @for group in lines.grouped_ops(2) {
            pre.diff {
                @for change in group.iter().flat_map(|op| lines.iter_changes(op)) {
                    @let line = change.value().trim_end_matches('\n');
                    @match change.tag() {
                        ChangeTag::Insert => ins { "+ " (line) },
                        ChangeTag::Delete => del { "− " (line) },
                        ChangeTag::Equal => span { "  " (line) },
                    }
                }
            }
        }
    }
}
