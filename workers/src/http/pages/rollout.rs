//! The page that holds a candidate against the live version, and the forms that move a rollout.

use std::sync::Arc;

use axum::{body::Bytes, extract::State, http::HeaderMap, response::Redirect};
use juror_analysis::StudyOptions;
use juror_base::model::Error;
use juror_core::{RubricRef, Stage};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    changing::{author, may_change, needs_the_full_token, reason_field},
    layout::{self, Page, link},
};
use crate::{
    app::rollout::{self, Promotion, Withdraw},
    http::{
        Server,
        error::Handled,
        params::{self, Query},
    },
};

const OPTIONS: StudyOptions =
    StudyOptions { labels: None, min_pairs: rollout::MIN_PAIRS, limit: rollout::FLIPS_SHOWN };

#[derive(Deserialize)]
pub(super) struct Choice {
    rubric: String,
    /// Whether a promotion has just been refused.
    #[serde(default)]
    refused: bool,
}

/// The fields of the forms. `rubric` is `NAME@N`, so that a form which has gone stale does not act
/// on another version.
#[derive(Deserialize)]
struct Sent {
    rubric: String,
    reason: Option<String>,
    stage: Option<Stage>,
    percent: Option<String>,
    #[serde(default)]
    accept_shift: bool,
    #[serde(default)]
    force: bool,
    #[serde(default)]
    withdraw: Withdraw,
}

pub(super) async fn page(
    State(server): State<Arc<Server>>,
    Query(choice): Query<Choice>,
    headers: HeaderMap,
) -> Handled<Page> {
    let reference = params::named_rubric(&choice.rubric)?;
    let study = Box::pin(rollout::status(&server.app(), &reference, &OPTIONS)).await?;
    let name = &reference.name;
    let candidate = study.candidate_version().map(|version| format!("{name}@{version}"));
    let title = format!("Rollout of {name}");
    let body = html! {
        div.heading {
            h1 { (title) }
            div.actions {
                a.button href=(link("/review", &[("rubric", name), ("queue", "versions")])) { "Review where they differ" }
                a.button href=(link("/rubric", &[("name", name)])) { "All versions" }
                @if candidate.is_some() { a.button.primary href="#promote" { "Promote" } }
            }
        }
        @if choice.refused && candidate.is_some() {
            p.notice.bad role="alert" { "Not promoted: version " (study.live_version()) " stays live, for the reasons below." }
        }
        (study.to_report().to_section())
        @if let Some(candidate) = &candidate {
            h2 { "Promote " (candidate) }
            @if may_change(&server, &headers) {
                form.card #promote method="post" action="/rollout/promote" {
                    input type="hidden" name="rubric" value=(candidate);
                    label.check { input type="checkbox" name="accept_shift" value="true"; "Accept the shift: the new wording is meant to move the scores" }
                    label.check { input type="checkbox" name="force" value="true"; "Force it, whatever the evidence says. What this overrides is recorded" }
                    div.actions { (reason_field()) button.primary { "Make it live" } }
                }
            } @else { (needs_the_full_token()) }
        }
    };
    Ok(layout::page(&title, "/rubrics", body))
}

/// Renders the form that starts or changes a shadow or a canary of `candidate`.
pub(super) fn start_form(candidate: &str, percent: f64) -> Markup {
    html! {
        form.actions.start method="post" action="/rollout/start" {
            input type="hidden" name="rubric" value=(candidate);
            label.check { "On" input.short name="percent" value=(percent) inputmode="decimal" required; "% of the jobs" }
            button name="stage" value="shadow" title="It scores them as well as the live version" { "Shadow" }
            button name="stage" value="canary" title="It scores them in place of the live version" { "Canary" }
        }
    }
}

/// Renders the button that withdraws `version`, which is on trial or was promoted last.
pub(super) fn rollback_form(version: &str, what: Withdraw) -> Markup {
    html! {
        form.actions.rollback method="post" action="/rollout/rollback" {
            input type="hidden" name="rubric" value=(version);
            (reason_field())
            @match what {
                Withdraw::Candidate => button { "Roll back" },
                Withdraw::CandidateOrPromotion => button name="withdraw" value="candidate_or_promotion" { "Undo the last promotion" },
            }
        }
    }
}

fn to_the_rubric(reference: &RubricRef) -> Redirect {
    Redirect::to(&link("/rubric", &[("name", &reference.name)]))
}

pub(super) async fn start(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    body: Bytes,
) -> Handled<Redirect> {
    let sent: Sent = params::form(&body)?;
    let candidate = params::named_rubric(&sent.rubric)?;
    let stage = sent.stage.ok_or_else(|| Error::invalid("stage: choose shadow or canary"))?;
    let percent = rollout::percent(&sent.percent.unwrap_or_default())
        .map_err(|why| Error::invalid(why).context("percent"))?;
    let by = author(&server, &headers, sent.reason)?;
    Box::pin(rollout::start(&server.app(), stage, &candidate, percent, &by)).await?;
    Ok(to_the_rubric(&candidate))
}

pub(super) async fn promote(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    body: Bytes,
) -> Handled<Redirect> {
    let Sent { rubric, reason, accept_shift, force, .. } = params::form(&body)?;
    let candidate = params::named_rubric(&rubric)?;
    let by = author(&server, &headers, reason)?;
    let promotion = Promotion { accept_shift, force };
    let study =
        Box::pin(rollout::promote(&server.app(), &candidate, &OPTIONS, promotion, &by)).await?;
    Ok(match study.promoted {
        Some(true) => to_the_rubric(&candidate),
        _ => Redirect::to(&link("/rollout", &[("rubric", &rubric), ("refused", "true")])),
    })
}

pub(super) async fn roll_back(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    body: Bytes,
) -> Handled<Redirect> {
    let sent: Sent = params::form(&body)?;
    let version = params::named_rubric(&sent.rubric)?;
    let by = author(&server, &headers, sent.reason)?;
    Box::pin(rollout::roll_back(&server.app(), &version, sent.withdraw, &by)).await?;
    Ok(to_the_rubric(&version))
}
