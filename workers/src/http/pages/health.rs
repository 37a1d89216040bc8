//! The part of the overview that says what `juror status` says: what is broken, what to do about
//! it, and the state of each part.

use jiff::{SignedDuration, Timestamp};
use juror_base::model::{Error, Result};
use maud::{Markup, html};

use super::layout::{link, when};
use crate::{
    app::{browsing, status::Problem},
    http::Server,
};

/// The overview warns if no job has ended for this long.
const LATELY: SignedDuration = SignedDuration::from_hours(1);

/// Renders the section. An alarm's evidence quotes customers' tags, so `shows_evidence` must be set
/// only for those who may read samples.
pub(super) async fn section(server: &Server, shows_evidence: bool) -> Result<Markup> {
    if server.app().config.is_demo {
        return Ok(html! {});
    }
    let queues = server.status.metrics.activity.queues();
    let queues = queues.ok_or_else(|| Error::unavailable("this process does not reach the broker"));
    let status = browsing::health(&server.app(), queues).await?;
    Ok(html! {
        @for Problem { what, fix, evidence, .. } in &status.problems {
            p.notice.bad role="alert" {
                strong { (with_code(what)) } " "
                @if let Some(evidence) = evidence.as_ref().filter(|_| shows_evidence) {
                    @if let Some(text) = &evidence.text { (text) " " }
                    @for sample in &evidence.samples {
                        a href=(link("/sample", &[("id", &sample.job_id)])) { "A sample that scored " (sample.score) } ". "
                    }
                }
                br; (with_code(fix))
            }
        }
        @if let Some(last) = status.last_job_at {
            @if last <= Timestamp::now() - LATELY {
                p.notice.warn { "No job has ended since " (when(last)) " UTC." }
            } @else if status.ok {
                p.notice.good { "Jobs are being scored. The last one ended at " (last.strftime("%R")) " UTC." }
            }
        }
        dl.status { @for (part, line) in status.lines() { div { dt { (part) } dd { (line) } } } }
    })
}

/// Renders a message, with the text between backticks as code.
fn with_code(text: &str) -> Markup {
    html! {
        @for (at, part) in text.split('`').enumerate() {
            @if at % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}
