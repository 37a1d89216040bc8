//! The parts of the overview that say what `juror status` says: what is wrong, with the way to its
//! cause, and the state of each part of the fleet.

use std::sync::Arc;

use axum::{body::Bytes, extract::State, http::HeaderMap, response::Redirect};
use jiff::{SignedDuration, Timestamp};
use juror_base::model::{AlarmKind, Error, Result};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    card::Events,
    changing::{author, may_change, reason_field},
    layout::{link, when},
};
use crate::{
    app::{
        alarms, browsing,
        status::{Problem, Status},
    },
    http::{Server, access::Right, error::Handled, params},
};

/// The overview warns if no job has ended for this long.
const LATELY: SignedDuration = SignedDuration::from_hours(1);

pub(super) struct Health {
    /// For the top of the page.
    pub(super) problems: Markup,
    /// For the bottom.
    pub(super) fleet: Markup,
}

/// An alarm's evidence quotes customers' tags, so only those who may read samples see it. The demo
/// has no fleet, so it has only its alarms.
pub(super) async fn read(server: &Server, events: &Events, headers: &HeaderMap) -> Result<Health> {
    let shows_evidence = server.access.allows(Right::Read, headers);
    let may_accept = may_change(server, headers);
    if server.app().config.is_demo {
        let open = events.alarms.iter().filter(|alarm| alarm.resolved_at.is_none());
        let all =
            Vec::from_iter(open.map(|it| Problem { alarm: Some(it.kind), ..it.clone().into() }));
        return Ok(Health {
            problems: problems(&all, shows_evidence, may_accept),
            fleet: html! {},
        });
    }
    let queues = server.status.metrics.activity.queues();
    let queues = queues.ok_or_else(|| Error::unavailable("this process does not reach the broker"));
    let status = browsing::health(&server.app(), queues).await?;
    let is_idle = status.last_job_at.filter(|last| *last <= Timestamp::now() - LATELY);
    let problems = html! {
        (problems(&status.problems, shows_evidence, may_accept))
        @if let Some(last) = is_idle { p.notice.warn { "No job has ended since " (when(last)) " UTC." } }
    };
    Ok(Health { problems, fleet: fleet(&status, is_idle.is_none()) })
}

/// Renders each problem in a line, with a button for its next step. The rest is folded away.
fn problems(all: &[Problem], shows_evidence: bool, may_accept: bool) -> Markup {
    html! {
        @for Problem { what, fix, alarm, evidence, rubric, .. } in all {
            @let evidence = evidence.as_ref().filter(|_| shows_evidence);
            @let rubric = rubric.as_deref().unwrap_or_default();
            div.problem role="alert" {
                div {
                    p { strong { (with_code(what)) } }
                    @if let Some(causes) = evidence.map(|it| &it.causes).filter(|it| !it.is_empty()) {
                        p.chips {
                            span.quiet { "Caused by" }
                            @for cause in causes { span.pill.bad { (cause["slice"].as_str().unwrap_or_default()) } }
                        }
                    }
                    details {
                        summary { "Details" }
                        @if let Some(evidence) = evidence {
                            @if let Some(text) = &evidence.text { p.text { (text) } }
                            @for sample in &evidence.samples {
                                a href=(link("/sample", &[("id", &sample.job_id)])) { "A sample that scored " (sample.score) } ". "
                            }
                        }
                        p { (with_code(fix)) }
                        @if may_accept && matches!(alarm, Some(AlarmKind::ScoreDrop | AlarmKind::JudgeDrift | AlarmKind::Unscored)) && !rubric.is_empty() {
                            form.actions.accepting method="post" action="/alarms/accept" {
                                input type="hidden" name="rubric" value=(rubric);
                                (reason_field())
                                button { "Accept the new level" }
                            }
                        }
                    }
                }
                @match alarm {
                    Some(AlarmKind::ScoreDrop) => a.button.primary href=(link("/scores", &[("rubric", rubric)])) { "Why it fell" },
                    Some(AlarmKind::JudgeDrift | AlarmKind::Unscored) => a.button href=(link("/scores", &[("rubric", rubric)])) { "See the scores" },
                    Some(AlarmKind::Failing) if !rubric.is_empty() => a.button href=(link("/results", &[("rubric", rubric), ("status", "error")])) { "See the errors" },
                    _ => {}
                }
            }
        }
    }
}

#[derive(Deserialize)]
struct Accepting {
    rubric: String,
    reason: Option<String>,
}

/// Takes a rubric's scores as they are now for the new reference.
pub(super) async fn accept(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    body: Bytes,
) -> Handled<Redirect> {
    let Accepting { rubric, reason } = params::form(&body)?;
    let name = params::named_rubric(&rubric)?.name;
    Box::pin(alarms::accept(&server.app(), &name, &author(&server, &headers, reason)?)).await?;
    Ok(Redirect::to(if server.access.has_tokens() { "/samples" } else { "/" }))
}

fn fleet(status: &Status, is_active: bool) -> Markup {
    html! {
        h2 { "Fleet" }
        @if let Some(last) = status.last_job_at.filter(|_| status.ok && is_active) {
            p.notice.good { "Jobs are being scored. The last one ended at " (last.strftime("%R")) " UTC." }
        }
        dl.card.status {
            @for (part, line) in status.lines() {
                div { dt { (part) } dd { @for item in line.split(" · ") { span { (item) } } } }
            }
        }
    }
}

/// Renders a message, with the text between backticks as code.
pub(super) fn with_code(text: &str) -> Markup {
    html! {
        @for (at, part) in text.split('`').enumerate() {
            @if at % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}
