//! The forms that give a label or a skip, their handlers, and who the reviewer is.

use std::sync::Arc;

use axum::{
    body::Bytes,
    extract::State,
    http::{HeaderMap, header},
    response::{IntoResponse, Redirect},
};
use juror_analysis::choices;
use juror_base::model::{Error, Result, ResultView, ReviewKind};
use juror_core::{JobResult, Rubric, RubricKind, limits::clip};
use juror_store::ReviewSelector;
use maud::{Markup, html};
use serde::Deserialize;
use url::form_urlencoded;

use super::{
    layout::{key_text, link},
    sample,
};
use crate::http::error::Handled;
use crate::{
    app::{
        jobs,
        labels::{self, Given, JobId, NewLabel},
        review::Queue,
    },
    http::{Server, access, params},
};

const MEANING_BYTES: usize = 160;
const COOKIE: &str = "juror_reviewer";
/// The keyboard shortcuts of labels. `n`, `s` and `u` have other uses.
const DIGITS: &str = "123456789";
const LETTERS: &str = "abcdefghijklm";

/// What a labelling form is about.
pub(super) struct Target<'a> {
    pub(super) result: &'a JobResult,
    pub(super) rubric: &'a Rubric,
    /// The page to go to once the label is stored.
    pub(super) back: String,
    /// Whether the buttons have keyboard shortcuts, as they do on the review page.
    pub(super) has_keys: bool,
    /// Whether the random queue drew the sample for this reviewer.
    pub(super) is_drawn: bool,
}

/// Returns the reviewer's name. If the config trusts a proxy, only the proxy's header counts.
/// Otherwise it is the name in the cookie, or the name that they signed in with, or, on a server
/// with no token, that of the user who runs it.
pub(super) fn reviewer(server: &Server, headers: &HeaderMap) -> Option<String> {
    if server.app().config.review.user_header.is_some() {
        return server.proxied_user(headers).map(|name| name.trim().to_owned());
    }
    let cookies = headers.get_all(header::COOKIE).into_iter().filter_map(|it| it.to_str().ok());
    let cookies = cookies
        .flat_map(|all| all.split(';'))
        .flat_map(|one| form_urlencoded::parse(one.trim().as_bytes()));
    let chosen = cookies.filter(|(name, _)| name == COOKIE).map(|(_, value)| value.into_owned());
    let own = (!server.access.has_tokens()).then(whoami::username).and_then(|name| name.ok());
    let mut names = chosen.chain(access::login(headers).map(|(name, _)| name)).chain(own);
    names.find_map(|name| labels::check_name(&name).ok().map(str::to_owned))
}

/// Renders the form that labels a sample, with one button for each possible label.
pub(super) fn form(Target { result, rubric, back, has_keys, is_drawn }: &Target<'_>) -> Markup {
    let choices = Vec::from_iter(
        choices(rubric).into_iter().map(|(value, words)| (value.to_string(), words)),
    );
    let keys = keys_for(&Vec::from_iter(choices.iter().map(|(value, _)| value.as_str())));
    let key = |at: usize| keys[at].filter(|_| *has_keys).map(String::from);
    let meaning = |value: &str| match rubric.kind() {
        RubricKind::Ordinal => rubric.meaning_of(value),
        _ => rubric.description_of(value).map(|text| clip(text, MEANING_BYTES)),
    };
    let has_meanings = choices.iter().any(|(value, _)| meaning(value).is_some());
    html! {
        form.labelling method="post" action="/review/label" {
            (subject(result, &result.rubric.to_string(), back))
            @if *is_drawn { input type="hidden" name="queue" value=(<&str>::from(Queue::Random)); }
            div.choices.explained[has_meanings] {
                @for (at, (value, words)) in choices.iter().enumerate() {
                    button name="label" value=(value) data-key=[key(at)] aria-keyshortcuts=[key(at)] {
                        @if let Some(key) = key(at).filter(|key| key != words) { kbd { (key) } " " }
                        (words)
                        @if let Some(meaning) = meaning(value) { " " small { (meaning) } }
                    }
                }
            }
            label {
                span { @if *has_keys { kbd { "n" } " " } "Note, if you have one" }
                textarea name="note" rows="2" maxlength="1000" data-key=[has_keys.then_some("n")] {}
            }
        }
    }
}

/// Chooses a key for each label. Where labels are numbers, a digit gives the score that it shows,
/// and so any other number gets a letter.
fn keys_for(labels: &[&str]) -> Vec<Option<char>> {
    let has_numbers = labels.iter().any(|label| label.parse::<f64>().is_ok());
    let mut spare = DIGITS.chars().filter(|_| !has_numbers).chain(LETTERS.chars());
    let key =
        |label: &&str| label.parse().ok().filter(char::is_ascii_digit).or_else(|| spare.next());
    labels.iter().map(key).collect()
}

/// Renders the button that records that the reviewer skipped a sample of the random queue.
pub(super) fn skip_form(result: &JobResult, back: &str) -> Markup {
    html! {
        form.skipping method="post" action="/review/label" {
            (subject(result, &result.rubric.to_string(), back))
            input type="hidden" name="skipped" value="true";
            button data-key="s" aria-keyshortcuts="s" { kbd { "s" } " Skip" }
        }
    }
}

/// Renders the hidden fields that identify the sample. The job id is sent as JSON, since a browser
/// would change a line break in a plain field.
pub(super) fn subject(result: &JobResult, rubric: &str, back: &str) -> Markup {
    let key = key_text(ResultView::from(result).sample_key());
    html! {
        input type="hidden" name="id" value=(serde_json::json!(result.job_id));
        input type="hidden" name="key" value=(key);
        input type="hidden" name="rubric" value=(rubric);
        input type="hidden" name="back" value=(back);
    }
}

/// The fields of a form that gives or undoes a label or a skip.
#[derive(Deserialize)]
struct Sent {
    /// The job id, as a JSON string.
    id: String,
    key: String,
    rubric: String,
    back: String,
    queue: Option<Queue>,
    label: Option<String>,
    note: Option<String>,
    /// Whether the form gives or undoes a skip, and not a label.
    #[serde(default)]
    skipped: bool,
}

impl Sent {
    fn job_id(&self) -> Result<String> {
        serde_json::from_str(&self.id).map_err(|error| Error::invalid(error).context("id"))
    }

    fn rubric_name(&self) -> &str {
        self.rubric.split('@').next().unwrap_or_default()
    }
}

fn named_reviewer(server: &Server, headers: &HeaderMap) -> Result<String> {
    reviewer(server, headers)
        .ok_or_else(|| Error::invalid("give your name on the review page first"))
}

/// Redirects to `to` if that is one of Juror's own pages, since the client chooses the value.
fn redirect(to: &str) -> Redirect {
    let is_ours = ["/review?", "/sample?"].iter().any(|start| to.starts_with(start));
    Redirect::to(if is_ours && to.bytes().all(|byte| byte.is_ascii_graphic()) {
        to
    } else {
        "/review"
    })
}

pub(super) async fn label(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    body: Bytes,
) -> Handled<Redirect> {
    let sent: Sent = params::form(&body)?;
    let by = named_reviewer(&server, &headers)?;
    if sent.label.is_none() && !sent.skipped {
        return Err(Error::invalid("choose a label").into());
    }
    let cases = jobs::cases(&server.app(), &sent.job_id()?).await?;
    let case = sample::find(&cases, Some(&sent.key))?;
    let own = case.results.iter().rfind(|it| it.rubric.name.as_deref() == Some(sent.rubric_name()));
    let new = NewLabel {
        job_id: JobId::Text(sent.job_id()?),
        label: sent.label.map(Given::Text),
        skipped: Some(sent.skipped),
        random: Some(sent.skipped || sent.queue == Some(Queue::Random)),
        rubric: sent.rubric,
        by,
        note: sent.note,
        weight: None,
        variant: None,
        result_id: Some(own.unwrap_or(&case.results[0]).id.clone()),
    };
    labels::add(&server.app(), vec![new]).await?;
    Ok(redirect(&sent.back))
}

pub(super) async fn undo(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    body: Bytes,
) -> Handled<Redirect> {
    let sent: Sent = params::form(&body)?;
    let by = named_reviewer(&server, &headers)?;
    let sample =
        u64::from_str_radix(&sent.key, 16).map_err(|error| Error::invalid(error).context("key"))?;
    let selector = ReviewSelector {
        rubric: sent.rubric_name().to_owned(),
        by,
        job_id: Some(sent.job_id()?),
        sample: Some(sample),
        kind: Some(if sent.skipped { ReviewKind::Skip } else { ReviewKind::Label }),
    };
    labels::delete(&server.app(), selector).await?;
    Ok(redirect(&sent.back))
}

#[derive(Deserialize)]
struct Named {
    name: String,
    back: String,
}

/// Remembers the reviewer's name in a cookie.
pub(super) async fn name(body: Bytes) -> Handled<impl IntoResponse> {
    let Named { name, back } = params::form(&body)?;
    // `link` encodes the pair, and puts a `?` in front that is cut off here.
    let cookie = link("", &[(COOKIE, labels::check_name(&name)?)]).split_off(1);
    Ok((
        [(header::SET_COOKIE, cookie + "; Max-Age=31536000; Path=/; HttpOnly; SameSite=Lax")],
        redirect(&back),
    ))
}

pub(super) fn name_form(known: Option<&str>, back: &str) -> Markup {
    html! {
        form.actions method="post" action="/review/name" {
            input type="hidden" name="back" value=(back);
            input name="name" value=[known] required maxlength="100" aria-label="Your name" placeholder="Your name" autofocus[known.is_none()];
            button.primary { "Save" }
        }
    }
}
