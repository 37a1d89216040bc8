//! One sample at a time, to label.

use std::sync::Arc;

use axum::{extract::State, http::HeaderMap};
use juror_core::{DetailedResult, Rubric, RubricRef, limits::clip, stats::Corrected};
use maud::{Markup, html};
use serde::Deserialize;
use strum::VariantArray;

use super::{
    labelling::{self, Target},
    layout::{self, Page, empty, key_text, link, outcome, reason, sample_link, tabs},
    sample,
    transcript::transcript,
};
use crate::{
    analysis::ResultSource,
    app::{
        jobs::{self, Case},
        review::{self, Queue},
    },
    http::{
        Server,
        access::Right,
        params::{self, Query},
    },
    model::{Error, Label, Result, ResultView, counted, moment},
};

/// With so many labels, an interval is about a tenth of the scale wide.
const PLENTY: usize = 300;

#[derive(Deserialize)]
pub(super) struct Choice {
    rubric: Option<String>,
    #[serde(default)]
    queue: Queue,
    since: Option<String>,
    #[serde(default)]
    skip: u16,
    /// The sample to show, in place of the queue's next.
    id: Option<String>,
    key: Option<String>,
    /// The sample that was labelled last.
    last: Option<String>,
    last_key: Option<String>,
}

impl Choice {
    fn link(&self, rubric: &str, queue: Queue, more: &[(&str, &str)]) -> String {
        let own = [
            ("rubric", rubric),
            ("queue", queue.into()),
            ("since", self.since.as_deref().unwrap_or_default()),
        ];
        link("/review", &[&own[..], more].concat())
    }
}

/// Its name, what it holds, and what to do when it is empty.
fn words(queue: Queue) -> [&'static str; 3] {
    match queue {
        Queue::Random => [
            "Random",
            "Drawn at random, so these labels correct the estimate. The judge's score shows once yours is in.",
            "Every scored sample has a label, or none is scored yet. Come back when more are.",
        ],
        Queue::Worst => [
            "Worst scores",
            "The lowest recent scores. These labels help to improve the rubric, and correct no estimate.",
            "No recent score that you have not labelled is below the top of the scale.",
        ],
        Queue::Split => [
            "Split juries",
            "Recent samples on which the judges differed.",
            "No recent jury was split. This queue fills once the rubric has a jury.",
        ],
        Queue::Versions => [
            "Versions differ",
            "Recent samples that another version scored differently.",
            "No other version disagrees. This queue fills once one runs in shadow.",
        ],
        Queue::Second => [
            "Second opinion",
            "Samples that only others have labelled, to measure how far people agree.",
            "Nobody else has labelled a sample that you have not.",
        ],
    }
}

pub(super) async fn page(
    State(server): State<Arc<Server>>,
    Query(choice): Query<Choice>,
    headers: HeaderMap,
) -> Result<Page> {
    let (app, store, queue) = (&server.app(), &server.status.store, choice.queue);
    let source = ResultSource::of(store).await?;
    let names = source.names();
    let Some(named) = params::rubric(choice.rubric.as_deref().or(names.first().copied()))? else {
        let advice = html! { "Score some samples first, with " code { "juror score samples.jsonl" } " or " code { "juror serve" } "." };
        return Ok(layout::page(
            "Review",
            "/review",
            html! { h1 { "Review" } (empty("There is nothing to review yet", advice)) },
        ));
    };
    let (rubric, name) = (source.current(&named)?, &named.to_string());
    let here = |more: &[(&str, &str)]| choice.link(name, queue, more);
    let reviewer = labelling::reviewer(&server, &headers);
    let labels = store.labels.all(Some(rubric.name())).await?;

    let (id, key) = match (&choice.id, &reviewer) {
        (Some(id), _) => (Some(id.clone()), choice.key.clone()),
        (None, reviewer) => {
            let since = choice.since.as_deref().map(moment).transpose().map_err(Error::invalid)?;
            let version = store.rubrics.version_of(rubric).await?;
            let (rubric, reviewer) =
                (RubricRef { version, ..named.clone() }, reviewer.as_deref().unwrap_or_default());
            let request =
                review::Request { rubric, queue, since, reviewer, skipped: choice.skip.into() };
            let next = Box::pin(review::next(app, request)).await?;
            next.map(|it| (it.job_id.clone(), key_text(ResultView::from(&it).sample_key()))).unzip()
        }
    };
    let cases = match &id {
        Some(id) => jobs::cases(app, id).await?,
        None => Vec::new(),
    };
    let case = id.as_ref().map(|_| sample::find(&cases, key.as_deref())).transpose()?;
    let earlier = match &choice.last {
        Some(id) => jobs::cases(app, id).await.unwrap_or_default(),
        None => Vec::new(),
    };
    let last = sample::find(&earlier, choice.last_key.as_deref()).ok().and_then(|case| {
        let is_own = |it: &&Label| it.rubric == rubric.name() && Some(&it.by) == reviewer.as_ref();
        Some((verdict_of(case, rubric)?, case.labels.iter().find(is_own)?))
    });
    let skip = if choice.skip == 0 { String::new() } else { choice.skip.to_string() };
    let is_proxied = app.config.review.user_header.is_some();
    let body = html! {
        script src="/assets/keys.js" {}
        div.heading {
            h1 { "Review" }
            (tabs("Rubric", names.iter().map(|it| (choice.link(it, queue, &[]), *it, *it == rubric.name()))))
        }
        (tabs("Queue", Queue::VARIANTS.iter().map(|it| (choice.link(name, *it, &[]), words(*it)[0], *it == queue))))
        p.quiet { (words(queue)[1]) }
        @if let Some((result, label)) = last {
            @let agrees = result.score.zip(label.grade_under(rubric)).is_some_and(|(score, it)| it.agrees_with(score.0, result.label.as_deref(), rubric));
            form.notice.last.good[agrees].warn[!agrees] method="post" action="/review/undo" role="status" {
                (labelling::subject(result, rubric.name(), &here(&[("id", &result.job_id), ("key", &key_text(label.sample))])))
                p {
                    "You gave " a href=(sample_link(result)) { "the last one" } " " b { (label.label) } ". The judge gave "
                    (outcome(result, Some(rubric.scale()))) " " (clip(reason(result), 300))
                }
                button data-key="u" aria-keyshortcuts="u" { kbd { "u" } " Undo" }
            }
        }
        div.split {
            @match case.and_then(|case| Some((case, verdict_of(case, rubric)?))) {
                None => (empty("This queue is empty", html! { (words(queue)[2]) })),
                Some((case, _)) => (transcript(case.job.as_ref())),
            }
            aside {
                @if let Some((case, result)) = case.and_then(|case| Some((case, verdict_of(case, rubric)?))) {
                    @let key = key_text(case.key);
                    article.card.deciding {
                        h3 { (rubric.description().unwrap_or(rubric.name())) }
                        @if !server.access.allows(Right::Label, &headers) {
                            p { "Your token only reads. To label, sign in with " code { "JUROR_REVIEW_TOKEN" } "." }
                        } @else if reviewer.is_some() {
                            @let back = here(&[("skip", &skip), ("last", &result.job_id), ("last_key", &key)]);
                            (labelling::form(&Target { result, rubric, back, queue: Some(queue) }))
                        } @else if is_proxied {
                            p { "The proxy did not say who you are, so you cannot label." }
                        } @else {
                            p { "Each label keeps its author's name." }
                            (labelling::name_form(None, &here(&[])))
                        }
                        p.actions {
                            a href=(here(&[("skip", &choice.skip.saturating_add(1).to_string())])) data-key="s" aria-keyshortcuts="s" { kbd { "s" } " Skip" }
                            a href=(here(&[("id", &result.job_id), ("key", &key)])) { "Link to this one" }
                        }
                    }
                    @if !queue.is_blind() {
                        @for it in case.results.iter().rev().filter(|it| it.rubric.name == result.rubric.name) { (sample::verdict(it, &source)) }
                        @for it in case.labels.iter().filter(|it| it.rubric == rubric.name()) { (sample::label(it)) }
                    }
                    details.card { summary { "What the judge is asked" } div.text { (rubric.templates().join("\n").trim()) } }
                }
                article.card {
                    (progress(&labels, reviewer.as_deref()))
                    @if let Some(reviewer) = &reviewer {
                        @if is_proxied { p.quiet { "Reviewing as " (reviewer) } } @else {
                            details { summary { "Reviewing as " (reviewer) } (labelling::name_form(Some(reviewer), &here(&[]))) }
                        }
                    }
                }
            }
        }
    };
    Ok(layout::page("Review", "/review", body))
}

/// This version's if there is one, and else another's of the rubric.
fn verdict_of<'a>(case: &'a Case, rubric: &Rubric) -> Option<&'a DetailedResult> {
    let own = case.results.iter().filter(|it| it.rubric.name.as_deref() == Some(rubric.name()));
    own.max_by_key(|it| (it.score.is_some(), it.rubric.digest.as_deref() == Some(rubric.digest())))
}

fn progress(labels: &[Label], reviewer: Option<&str>) -> Markup {
    let drawn = labels.iter().filter(|label| label.random).map(|label| label.sample);
    let (drawn, least) =
        (drawn.collect::<std::collections::HashSet<_>>().len(), Corrected::LEAST_LABELS as usize);
    let own = labels.iter().filter(|label| Some(&*label.by) == reviewer).count();
    html! {
        h3 { (counted(drawn as u64, "sample")) " labelled at random" }
        progress value=(drawn) max=(if drawn < least { least } else { PLENTY }) aria-label="Progress" {}
        p.quiet {
            @if drawn < least { (least - drawn) " more give a corrected estimate." } @else {
                "The " a href="/" { "overview" } " has the corrected estimate."
                @if drawn < PLENTY { " " (PLENTY) " labels make it a sharp one." }
            }
            " You have given " (counted(own as u64, "label")) "."
        }
    }
}
