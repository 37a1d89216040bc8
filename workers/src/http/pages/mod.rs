//! The web pages. They get their data from `app/`. maud escapes all text, and every view has a URL
//! of its own, so that it can be shared.

mod card;
mod changing;
mod chart;
mod download;
mod health;
mod labelling;
mod layout;
mod money;
mod overview;
mod results;
mod review;
mod rollout;
mod rubric;
mod rubrics;
mod sample;
mod scope;
mod scores;
mod transcript;
mod workbench;

use std::sync::Arc;

use axum::{
    Router,
    http::header,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use maud::html;

pub(super) use self::{
    layout::mark_as_demo,
    overview::{overview, usual_view},
};
use super::Server;

pub(super) fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route("/samples", get(overview))
        .route("/results", get(results::page))
        .route("/results.csv", get(download::results))
        .route("/results.yaml", get(download::cases))
        .route("/scores", get(scores::page))
        .route("/scores.csv", get(scores::csv))
        .route("/sample", get(sample::page))
        .route("/review", get(review::page))
        .route("/review/label", post(labelling::label))
        .route("/review/undo", post(labelling::undo))
        .route("/review/name", post(labelling::name))
        .route("/rubrics", get(rubrics::list))
        .route("/rubric", get(rubric::page))
        .route("/rubric.yaml", get(download::rubric))
        .route("/rollout", get(rollout::page))
}

/// Returns the routes whose forms spend money or change what is live.
pub(super) fn changing_routes() -> Router<Arc<Server>> {
    Router::new()
        .route("/workbench", get(workbench::page).post(workbench::act))
        .route("/workbench/stop", post(workbench::stop))
        .route("/rollout/start", post(rollout::start))
        .route("/rollout/promote", post(rollout::promote))
        .route("/rollout/rollback", post(rollout::roll_back))
        .route("/alarms/accept", post(health::accept))
}

/// Returns the routes of the static files. They hold no data, so they need no token.
pub(super) fn assets() -> Router<Arc<Server>> {
    let asset = |kind: &'static str, text: &'static str| {
        get(async move || {
            ([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=300")], text)
        })
    };
    Router::new()
        .route("/assets/style.css", asset("text/css", include_str!("style.css")))
        .route("/assets/keys.js", asset("text/javascript", include_str!("keys.js")))
        .route("/assets/editor.js", asset("text/javascript", include_str!("workbench/editor.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("icon.svg")))
}

/// Makes the page for an error. The caller sets the status.
pub(super) fn error(message: &str) -> Response {
    let body = html! {
        h1 { "That did not work" }
        p.notice.bad role="alert" { (message) }
        p { a href="/" { "Go to the overview" } }
    };
    layout::page("That did not work", "", body).into_response()
}
