//! The page of one rubric: its agreement with labels, its rollout and its versions.

use std::sync::Arc;

use axum::{extract::State, http::HeaderMap};
use juror_analysis::{
    Basis, Calibration, CalibrationFigures, Selection,
    report::{figure, interval, percent, signed},
};
use juror_core::{RubricRef, Trial, limits::clip};
use juror_engine::catalog::Written;
use juror_store::StoredVersion;
use maud::{Markup, html};
use serde::Deserialize;
use similar::{ChangeTag, TextDiff};

use super::{
    changing::{may_change, needs_the_full_token},
    layout::{self, Page, empty, link, number, when},
    rollout::{rollback_form, start_form},
    scores,
};
use crate::{
    app::{
        review::{self, History, Rival},
        rollout::Withdraw,
        rubric::{self, Offers},
        why,
    },
    http::{
        Server,
        error::Handled,
        params::{self, Query},
    },
};

const VERSIONS_SHOWN: usize = 20;
const FIRST_DISAGREEMENTS: usize = 8;
const USUAL_PERCENT: f64 = 10.0;

#[derive(Deserialize)]
pub(super) struct Choice {
    name: String,
    /// How many disagreements with the reviewers to list.
    disagreements: Option<usize>,
}

pub(super) async fn page(
    State(server): State<Arc<Server>>,
    Query(choice): Query<Choice>,
    headers: HeaderMap,
) -> Handled<Page> {
    let app = &server.app();
    let name = &params::named_rubric(&choice.name)?.name;
    let listed = params::limit(choice.disagreements, FIRST_DISAGREEMENTS)?;
    let history = Box::pin(review::history(app, name, listed)).await?;
    let versions = &history.versions;
    let current = versions.iter().max_by_key(|it| (it.live, it.version)).expect("it has a version");
    let live = RubricRef { name: name.clone(), version: Some(current.version) };
    let predictions =
        why::predictions(app, Selection::default(), &live, scores::MOST_RESULTS).await?;
    let may_change = may_change(&server, &headers);
    let body = html! {
        div.heading {
            h1 { (name) }
            div.actions {
                a.button href=(link("/scores", &[("rubric", name)])) { "Scores" }
                a.button href=(link("/results", &[("rubric", name)])) { "Results" }
                a.button href=(link("/review", &[("rubric", name)])) { "Review samples" }
                a.button.primary #edit href=(link("/workbench", &[("from", &live.to_string())])) { "Edit and try" }
            }
        }
        p.quiet { (current.rubric.question()) " · " (current.role) " · scores " (current.rubric.scale()) }
        (other_wordings(current, &rubric::offers(app, versions)?))
        h2 { "Rollout" }
        (rollout(current, &history, may_change))
        h2 #agreement { "Agreement with labels" }
        (agreement(name, &history))
        (scores::feedback::section(&predictions))
        h2 { "Versions" }
        @for (at, version) in versions.iter().enumerate().rev().take(VERSIONS_SHOWN) {
            @let numbered = format!("{name}@{}", version.version);
            article.card {
                div.heading {
                    h3 { "Version " (version.version) " " @if version.live { span.pill.good { "live" } } }
                    span.quiet { (when(version.published_at)) " · " (clip(version.rubric.digest(), 19)) }
                }
                @if let Some(before) = at.checked_sub(1).map(|at| &versions[at]) {
                    details open[at + 1 == versions.len()] { summary { "Changes from version " (before.version) } (difference(&before.source, &version.source)) }
                }
                details open[versions.len() == 1] { summary { "Wording" } pre { (version.source) } }
                div.actions.beside {
                    div.actions {
                        a href=(link("/workbench", &[("from", &numbered)])) { "Edit from here" }
                        a href=(link("/rubric.yaml", &[("rubric", &numbered)])) download { "Save as a file" }
                        @if current.live && !version.live { a href=(link("/rollout", &[("rubric", &numbered)])) { "Compare with the live one" } }
                    }
                    @if may_change && current.live && !version.live && at + 1 < versions.len() { (start_form(&numbered, USUAL_PERCENT)) }
                }
            }
        }
    };
    Ok(layout::page(name, "/rubrics", body))
}

/// Says so if Juror ships a newer wording, or if the rubric's file is not what is live.
fn other_wordings(current: &StoredVersion, Offers { newer, not_live, .. }: &Offers) -> Markup {
    let name = current.rubric.name();
    let has_it = |all: &[Written]| all.iter().any(|it| it.rubric.name() == name);
    let live = format!("{name}@{}", current.version);
    html! {
        @if has_it(newer) {
            p.notice.warn { "Juror has a newer wording of this rubric. " a href=(link("/workbench", &[("shipped", name)])) { "Try it" } "." }
        }
        @if has_it(not_live) && current.live {
            p.notice.warn {
                "The rubric's file has another wording than the live version, and the workers do not use it. "
                a href=(link("/rubric.yaml", &[("rubric", &live)])) download { "Save the live version as a file" } "."
            }
        }
    }
}

fn rollout(
    current: &StoredVersion,
    History { versions, trial, rival, .. }: &History,
    may_change: bool,
) -> Markup {
    let name = current.rubric.name();
    let numbered = |version: u32| format!("{name}@{version}");
    let newest = versions.last().filter(|it| current.live && it.version > current.version);
    html! {
        article.card #rollout {
            @if let Some(Trial { stage, version, percent: share }) = *trial {
                h3 { "Version " (version) " is in " (stage) ", on " (share) "% of the jobs" }
                @if let Some(Rival { pairs: pairs @ 1.., agreeing, shift, failures, caught }) = rival {
                    dl.figures {
                        div { dt { "Agrees with the live one" } dd.big { (percent(*agreeing as f64 / *pairs as f64)) } dd.quiet { "on " (pairs) " recent samples" } }
                        div { dt { "Moves the mean by" } dd.big { (signed(shift.difference)) } dd.quiet { (interval(shift.interval)) } }
                        div { dt { "Catches" } dd.big { (caught) " of " (failures) } dd.quiet { "of the live one's failures" } }
                    }
                }
                p.actions {
                    a.button.primary href=(link("/rollout", &[("rubric", &numbered(version))])) { "See the evidence, and promote" }
                    a.button href=(link("/review", &[("rubric", name), ("queue", "versions")])) { "Review where they differ" }
                }
                @if may_change {
                    div.actions.beside { (start_form(&numbered(version), share)) (rollback_form(&numbered(version), Withdraw::Candidate)) }
                }
            } @else if current.live {
                h3 { "Version " (current.version) " is live, and no other is on trial" }
            } @else {
                h3 { "No version is live" }
            }
            @if let Some(newest) = newest.filter(|it| trial.is_none_or(|trial| trial.version != it.version)) {
                p {
                    "Version " (newest.version) " is published, and scores nothing. In shadow it scores jobs beside the live version, and as a canary in its place."
                }
                @if may_change { (start_form(&numbered(newest.version), USUAL_PERCENT)) }
            }
            @if !may_change {
                (needs_the_full_token())
            } @else if trial.is_none() && versions.iter().any(|it| it.was_live && !it.live) {
                (rollback_form(&numbered(current.version), Withdraw::CandidateOrPromotion))
            }
        }
    }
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
                (disagreements(name, *version, figures))
            }
        }
    }
}

/// Yields a calibration's main figures, and then those on chosen labels if it has both kinds.
fn each_basis(calibration: &Calibration) -> impl Iterator<Item = &CalibrationFigures> {
    [&calibration.figures].into_iter().chain(&calibration.chosen)
}

fn disagreements(name: &str, version: u32, figures: &CalibrationFigures) -> Markup {
    let all = figures.disagreeing.min(params::MOST_IN_A_PAGE);
    let more = link("/rubric", &[("name", name), ("disagreements", &all.to_string())]);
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
        @if all > figures.disagreements.len() { p { a.button href={ (more) "#agreement" } { "Show " (all) } } }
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
