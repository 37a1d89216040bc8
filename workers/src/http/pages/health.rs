//! What `juror status` says: what is broken, what to do about it, and each part's state.

use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};

use super::layout::{link, when};
use crate::{
    app::status::{self, Problem},
    http::Server,
    model::{Error, Result},
};

const LATELY: SignedDuration = SignedDuration::from_hours(1);

/// Evidence quotes customers' tags, and is only for those who may read samples.
pub(super) async fn section(server: &Server, shows_evidence: bool) -> Result<Markup> {
    if server.app().config.is_demo {
        return Ok(html! {});
    }
    let queues = server.status.metrics.activity.queues();
    let queues = queues.ok_or_else(|| Error::unavailable("this process does not reach the broker"));
    let status = Box::pin(status::read(&server.app(), &server.status.store, queues)).await?;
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

/// Messages have commands and names between backticks.
fn with_code(text: &str) -> Markup {
    html! {
        @for (at, part) in text.split('`').enumerate() {
            @if at % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}
