//! What the forms that change something share: who sends them, and why.

use axum::http::HeaderMap;
use juror_base::model::{Error, Result};
use juror_core::limits::clip;
use juror_store::Author;
use maud::{Markup, html};

use super::labelling;
use crate::http::{Server, access::Right};

const REASON_BYTES: usize = 1000;

pub(super) fn may_change(server: &Server, headers: &HeaderMap) -> bool {
    server.access.offers(Right::Change, headers)
}

/// Returns the author of a change, who has the name that their labels would have.
pub(super) fn author(
    server: &Server,
    headers: &HeaderMap,
    reason: Option<String>,
) -> Result<Author> {
    let name = labelling::reviewer(server, headers).filter(|name| !name.is_empty());
    if name.is_none() && server.app().config.review.user_header.is_some() {
        return Err(Error::invalid(
            "the proxy did not say who you are, and each change is recorded",
        ));
    }
    // The store takes no control characters in text.
    let plain = |text: &str| clip(text, REASON_BYTES).replace(char::is_control, " ");
    Ok(Author {
        actor: format!("{} (browser)", plain(name.as_deref().unwrap_or("JUROR_TOKEN"))),
        reason: reason.as_deref().map(plain),
    })
}

pub(super) fn reason_field() -> Markup {
    html! { input name="reason" maxlength="200" aria-label="Why" placeholder="Why, for the record"; }
}

/// Stands where the controls would, for someone whose token does not allow them.
pub(super) fn needs_the_full_token() -> Markup {
    html! { p.quiet { "To try, publish or roll out a rubric, sign in with " code { "JUROR_TOKEN" } "." } }
}
