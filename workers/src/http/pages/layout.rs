//! The frame of every page, and the small pieces that several have.

use axum::{
    body::to_bytes,
    http::header,
    response::{Html, Response},
};
use jiff::Timestamp;
use juror_analysis::{Example, NamedSlice};
use juror_base::model::ResultView;
use juror_core::{JobResult, RubricId, Scale, Score, limits::clip};
use maud::{DOCTYPE, Markup, html};
use url::form_urlencoded::Serializer;

pub(super) type Page = Html<String>;

const SECTIONS: [(&str, &str); 4] =
    [("/", "Overview"), ("/results", "Results"), ("/review", "Review"), ("/rubrics", "Rubrics")];

/// Puts `body` in the frame. `section` is the path of the navigation link to highlight.
pub(super) fn page(title: &str, section: &str, body: Markup) -> Page {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Juror" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/style.css";
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                header { nav aria-label="Sections" {
                    a.brand href="/" { img src="/assets/icon.svg" alt="" width="22" height="22"; span { "Juror" } }
                    @for (address, name) in SECTIONS {
                        a href=(address) aria-current=[(address == section).then_some("page")] { (name) }
                    }
                } }
                main #main { (body) }
            }
        }
    };
    Html(page.into_string())
}

/// Middleware that puts a notice at the top of each page, to say that its data is made up.
pub(in crate::http) async fn mark_as_demo(response: Response) -> Response {
    const MAIN: &str = r#"<main id="main">"#;
    let notice = html! {
        p.notice.warn { strong { "This is a demo." } " A script made up the traffic, the judge's verdicts and the labels. No money was spent." }
    };
    if response.headers().contains_key(header::CONTENT_DISPOSITION) {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let marked = String::from_utf8_lossy(&body).replacen(MAIN, &format!("{MAIN}{}", notice.0), 1);
    parts.headers.remove(header::CONTENT_LENGTH);
    Response::from_parts(parts, marked.into())
}

/// Builds a URL from a path and query parameters. Parameters with empty values are left out.
pub(super) fn link(path: &str, query: &[(&str, &str)]) -> String {
    let given = query.iter().filter(|(_, value)| !value.is_empty());
    let query = Serializer::new(String::new()).extend_pairs(given).finish();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

pub(super) fn sample_link(result: &JobResult) -> String {
    link(
        "/sample",
        &[("id", &result.job_id), ("key", &key_text(ResultView::from(result).sample_key()))],
    )
}

pub(super) fn example_link(example: &Example) -> String {
    link("/sample", &[("id", &example.job_id), ("key", &key_text(example.sample))])
}

/// Renders a slice as a filter takes it, with a document's first words.
pub(super) fn slice_name(NamedSlice { slice, text }: &NamedSlice) -> Markup {
    html! {
        b { (clip(&slice.to_string(), 120)) }
        @if let Some(text) = text { " " span.quiet { "“" (text) "”" } }
    }
}

/// Formats a sample's key for a URL or a form. The key tells apart samples that share a job id.
pub(super) fn key_text(sample: u64) -> String {
    format!("{sample:016x}")
}

/// Renders a rubric's name, as a link to its scores if the store has that version.
pub(super) fn rubric_link(id: &RubricId) -> Markup {
    html! {
        @match &id.name {
            Some(name) if id.version.is_some() => a href=(link("/scores", &[("rubric", name)])) { (id) },
            name => (name.as_deref().unwrap_or("no rubric")),
        }
    }
}

pub(super) fn when(at: Timestamp) -> Markup {
    html! { time datetime=(at) title={ (at.strftime("%F %T")) " UTC" } { (at.strftime("%b %-d, %R")) } }
}

/// Formats a number with no more decimals than it needs, up to three. Adding zero turns -0 into 0.
pub(super) fn number(value: f64) -> String {
    ((value * 1e3).round() / 1e3 + 0.0).to_string()
}

/// Renders a result's score out of the top of its `scale`, coloured by how high it is. A result with
/// none has its label or its status.
pub(super) fn outcome(result: &JobResult, scale: Option<Scale>) -> Markup {
    let tone = |score: Score| match scale.map(|scale| scale.normalise(score).0) {
        Some(share) if share >= 0.75 => "good",
        Some(share) if share < 0.4 => "bad",
        _ => "warn",
    };
    html! {
        @match result.score {
            Some(score) => span.pill.(tone(score)) {
                @match (&result.label, scale) {
                    (Some(label), _) => (label),
                    (None, Some(scale)) => { (number(score.0)) small { " of " (scale.max) } }
                    (None, None) => (number(score.0)),
                }
            },
            None => span.pill { (result.label.as_deref().unwrap_or(result.status.as_str())) },
        }
    }
}

/// Returns the judge's reason, or else why the job has no score.
pub(super) fn reason(result: &JobResult) -> &str {
    result
        .reason
        .as_deref()
        .or(result.cause.as_ref().map(|cause| &*cause.message))
        .unwrap_or_default()
}

/// Renders the placeholder for a section that has nothing to show, with advice on what to do.
pub(super) fn empty(title: &str, advice: Markup) -> Markup {
    html! { div.empty { h3 { (title) } p { (advice) } } }
}

/// One link in a row of tabs.
pub(super) struct Tab<'a> {
    pub(super) url: String,
    pub(super) caption: &'a str,
    pub(super) is_current: bool,
}

/// Renders a row of tabs. `title` names the row for screen readers.
pub(super) fn tabs<'a>(title: &str, all: impl IntoIterator<Item = Tab<'a>>) -> Markup {
    html! {
        nav.tabs aria-label=(title) {
            @for tab in all {
                a href=(tab.url) aria-current=[tab.is_current.then_some("true")] { (tab.caption) }
            }
        }
    }
}
