//! The review page, which shows one sample at a time for a person to label.

use std::sync::Arc;

use axum::{extract::State, http::HeaderMap};
use juror_base::model::{Error, Label, ResultView, counted, moment};
use juror_core::{JobResult, Rubric, RubricRef, limits::clip, stats::Corrected};
use maud::{Markup, html};
use serde::Deserialize;
use strum::VariantArray;

use super::{
    labelling::{self, Target},
    layout::{self, Page, Tab, empty, key_text, link, outcome, reason, sample_link, tabs},
    sample,
    transcript::{Links, transcript},
};
use crate::http::error::Handled;
use crate::{
    app::{
        browsing::{self, ReviewProgress},
        jobs::{self, Case},
        labels::check_name,
        review::{self, Queue},
    },
    http::{
        Server,
        access::Right,
        params::{self, Query},
    },
};

/// With this many random labels, a confidence interval is about a tenth of the scale wide.
const PLENTY: usize = 300;
/// The page says what this many more labels would gain.
const NEXT_LABELS: usize = 50;

/// The page's query parameters.
#[derive(Deserialize)]
pub(super) struct Choice {
    rubric: Option<String>,
    #[serde(default)]
    queue: Queue,
    since: Option<String>,
    /// How many samples at the head of the queue the reviewer has passed over.
    #[serde(default)]
    skip: u16,
    /// The sample to show, in place of the queue's next.
    id: Option<String>,
    key: Option<String>,
    /// The sample that was labelled or skipped last.
    last: Option<String>,
    last_key: Option<String>,
    #[serde(default)]
    last_skipped: bool,
}

impl Choice {
    /// Builds a link to the review page that keeps the chosen period.
    fn link(&self, rubric: &str, queue: Queue, more: &[(&str, &str)]) -> String {
        let own = [
            ("rubric", rubric),
            ("queue", queue.into()),
            ("since", self.since.as_deref().unwrap_or_default()),
        ];
        link("/review", &[&own[..], more].concat())
    }
}

/// What the page says about a queue.
struct QueueWords {
    title: &'static str,
    description: &'static str,
    when_empty: &'static str,
}

fn words(queue: Queue) -> QueueWords {
    match queue {
        Queue::Random => QueueWords {
            title: "Random",
            description: "Drawn at random, so these labels correct the estimate. Likely failures come more often, and weigh less. The judge's score shows once yours is in.",
            when_empty: "Every sample whose text is stored has a label or your skip. Come back when there are more.",
        },
        Queue::Worst => QueueWords {
            title: "Worst scores",
            description: "The lowest recent scores. These labels help to improve the rubric, and correct no estimate.",
            when_empty: "No recent score that you have not labelled is below the top of the scale.",
        },
        Queue::Split => QueueWords {
            title: "Split juries",
            description: "Recent samples on which the judges differed.",
            when_empty: "No recent jury was split. This queue fills once the rubric has a jury.",
        },
        Queue::Versions => QueueWords {
            title: "Versions differ",
            description: "Recent samples that another version scored differently.",
            when_empty: "No other version disagrees. This queue fills once one runs in shadow.",
        },
        Queue::Second => QueueWords {
            title: "Second opinion",
            description: "Samples that only others have labelled or skipped. They show how far people agree, and settle skips.",
            when_empty: "Nobody else has labelled or skipped a sample that you have not.",
        },
    }
}

pub(super) async fn page(
    State(server): State<Arc<Server>>,
    Query(choice): Query<Choice>,
    headers: HeaderMap,
) -> Handled<Page> {
    let app = &server.app();
    let queue = choice.queue;
    let source = browsing::stored_rubrics(app).await?;
    let names = source.names();
    let Some(named) = params::rubric(choice.rubric.as_deref().or(names.first().copied()))? else {
        let advice = html! { "Score some samples first, with " code { "juror score samples.jsonl" } " or " code { "juror serve" } "." };
        return Ok(layout::page(
            "Review",
            "/review",
            html! { h1 { "Review" } (empty("There is nothing to review yet", advice)) },
        ));
    };
    let rubric = source.current(&named)?;
    let name = &named.to_string();
    let here = |more: &[(&str, &str)]| choice.link(name, queue, more);
    let reviewer = match labelling::reviewer(&server, &headers) {
        Some(name) => Some(browsing::reviewer_spelling(app, &name).await?),
        None => None,
    };
    let has_right = server.access.allows(Right::Label, &headers);
    let may_label = has_right && reviewer.as_deref().is_some_and(|it| check_name(it).is_ok());
    let reviewed = browsing::review_progress(app, rubric.name()).await?;

    // Find the sample to show: the one that the URL names, or else the next in the queue.
    let (id, key) = match (&choice.id, &reviewer) {
        (Some(id), _) => (Some(id.clone()), choice.key.clone()),
        (None, reviewer) => {
            let since = choice.since.as_deref().map(moment).transpose().map_err(Error::invalid)?;
            let version = browsing::version_of(app, rubric).await?;

            let request = review::Request {
                rubric: RubricRef { version, ..named.clone() },
                queue,
                since,
                reviewer: reviewer.as_deref().unwrap_or_default(),
                may_label,
                skipped: choice.skip.into(),
            };
            let next = Box::pin(review::next(app, request)).await?;
            next.map(|it| (it.job_id.clone(), key_text(ResultView::from(&it).sample_key()))).unzip()
        }
    };
    let cases = match &id {
        Some(id) => jobs::cases(app, id).await?,
        None => Vec::new(),
    };
    let case = id.as_ref().map(|_| sample::find(&cases, key.as_deref())).transpose()?;
    // A label counts as random only if the queue drew its sample. Anyone can put a sample's id in
    // the URL, so that alone is no draw.
    let is_drawn = match case.zip(reviewer.as_deref()) {
        Some((case, reviewer)) if queue == Queue::Random && may_label => {
            choice.id.is_none()
                || review::is_drawn_for(app, rubric.name(), reviewer, case.key).await?
        }
        _ => false,
    };
    // Find the sample that the reviewer dealt with last, to show the judge's score and offer an
    // undo. It may have been deleted since.
    let earlier = match &choice.last {
        Some(id) => jobs::cases(app, id).await.unwrap_or_else(|error| {
            tracing::debug!(kind = ?error.kind(), "the last sample is not shown");
            Vec::new()
        }),
        None => Vec::new(),
    };
    let last = sample::find(&earlier, choice.last_key.as_deref()).ok().and_then(|case| {
        let is_own = |it: &&Label| it.rubric == rubric.name() && Some(&it.by) == reviewer.as_ref();
        let label = if choice.last_skipped { None } else { Some(case.labels.iter().find(is_own)?) };
        let result = verdict_of(case, rubric)?;
        let back = here(&[("id", &result.job_id), ("key", &key_text(case.key))]);
        Some(last_step(result, label, rubric, &back))
    });
    let job = match case {
        Some(case) => case.job(app).await?,
        None => None,
    };
    let skip = if choice.skip == 0 { String::new() } else { choice.skip.to_string() };
    let is_proxied = app.config.review.user_header.is_some();
    let body = html! {
        script src="/assets/keys.js" {}
        div.heading {
            h1 { "Review" }
            (tabs("Rubric", names.iter().map(|&it| Tab { url: choice.link(it, queue, &[]), caption: it, is_current: it == rubric.name() })))
        }
        (tabs("Queue", Queue::VARIANTS.iter().map(|&it| Tab { url: choice.link(name, it, &[]), caption: words(it).title, is_current: it == queue })))
        p.quiet { (words(queue).description) }
        @if let Some(last) = last { (last) }
        div.split {
            @match case.and_then(|case| Some((case, verdict_of(case, rubric)?))) {
                None => (empty("This queue is empty", html! { (words(queue).when_empty) })),
                Some(_) => (transcript(job.as_ref(), Links::None)),
            }
            aside {
                @if let Some((case, result)) = case.and_then(|case| Some((case, verdict_of(case, rubric)?))) {
                    @let key = key_text(case.key);
                    article.card.deciding {
                        h3 { (rubric.question()) }
                        @if !has_right {
                            p { "Your token only reads. To label, sign in with " code { "JUROR_REVIEW_TOKEN" } "." }
                        } @else if reviewer.is_some() {
                            @let back = here(&[("skip", &skip), ("last", &result.job_id), ("last_key", &key)]);
                            (labelling::form(&Target { result, rubric, back, has_keys: true, is_drawn }))
                        } @else if is_proxied {
                            p { "The proxy did not say who you are, so you cannot label." }
                        } @else {
                            p { "Each label keeps its author's name." }
                            (labelling::name_form(None, &here(&[])))
                        }
                        div.actions.beside {
                            @if is_drawn {
                                (labelling::skip_form(result, &here(&[("last", &result.job_id), ("last_key", &key), ("last_skipped", "true")])))
                            } @else {
                                a href=(here(&[("skip", &choice.skip.saturating_add(1).to_string())])) data-key="s" aria-keyshortcuts="s" { kbd { "s" } " Skip" }
                            }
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
                    (progress(&reviewed, reviewer.as_deref()))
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

/// Says what the reviewer did last, with a button that undoes it. `label` is `None` for a skip,
/// whose score stays hidden, since the reviewer may yet label it.
fn last_step(result: &JobResult, label: Option<&Label>, rubric: &Rubric, back: &str) -> Markup {
    let grade = label.and_then(|label| label.grade_under(rubric));
    let agrees = result
        .score
        .zip(grade)
        .map(|(score, it)| it.agrees_with(score.0, result.label.as_deref(), rubric));
    html! {
        form.notice.last.good[agrees == Some(true)].warn[agrees == Some(false)] method="post" action="/review/undo" role="status" {
            (labelling::subject(result, rubric.name(), back))
            @if let Some(label) = label {
                p {
                    "You gave " a href=(sample_link(result)) { "the last one" } " " b { (label.label) } ". "
                    @if result.cause.is_none() { "The judge gave " } @else { "No judge scored it: " }
                    (outcome(result, Some(rubric.scale()))) " " (clip(reason(result), 300))
                }
            } @else {
                input type="hidden" name="skipped" value="true";
                p { "You skipped the last one. That widens the estimate's interval until someone labels it." }
            }
            button data-key="u" aria-keyshortcuts="u" { kbd { "u" } " Undo" }
        }
    }
}

/// Returns the sample's result under this version of the rubric, or else under another version.
fn verdict_of<'a>(case: &'a Case, rubric: &Rubric) -> Option<&'a JobResult> {
    let own = case.results.iter().filter(|it| it.rubric.name.as_deref() == Some(rubric.name()));
    own.max_by_key(|it| (it.rubric.digest.as_deref() == Some(rubric.digest()), it.score.is_some()))
}

/// Shows how near the random labels are to giving a corrected estimate, and then a sharp one.
fn progress(ReviewProgress { labels, skips }: &ReviewProgress, reviewer: Option<&str>) -> Markup {
    let drawn = labels.iter().filter(|label| label.random).map(|label| label.sample);
    let drawn = drawn.collect::<std::collections::HashSet<_>>().len();
    let least = Corrected::LEAST_LABELS as usize;
    let own = labels.iter().filter(|label| Some(&*label.by) == reviewer).count();
    html! {
        h3 { (counted(drawn as u64, "sample")) " labelled at random" }
        progress value=(drawn) max=(if drawn < least { least } else { PLENTY }) aria-label="Progress" {}
        p.quiet {
            @if drawn < least { (least - drawn) " more give a corrected estimate." } @else {
                "The " a href="/" { "overview" } " has the corrected estimate."
                " The next " (NEXT_LABELS) " labels would make its interval about "
                (format!("{:.0}%", 100.0 * (1.0 - (drawn as f64 / (drawn + NEXT_LABELS) as f64).sqrt()))) " narrower."
            }
            @if *skips > 0 { " Its interval is wider for " (counted(*skips as u64, "skipped sample")) "." }
            " You have given " (counted(own as u64, "label")) "."
        }
    }
}
