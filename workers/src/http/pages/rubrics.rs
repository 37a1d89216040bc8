//! The list of rubrics with their scores, and the ways to begin a new one.

use std::sync::Arc;

use axum::extract::State;
use juror_analysis::{
    SummaryRow,
    report::{figure, interval},
};
use juror_base::model::counted;
use juror_store::StoredVersion;
use maud::{Markup, html};

use super::{
    card,
    layout::{self, Page, link},
    overview,
    scope::{ALL_TIME, Scope},
};
use crate::{
    app::{browsing, rubric},
    http::{Server, error::Handled},
};

pub(super) async fn list(State(server): State<Arc<Server>>) -> Handled<Page> {
    let app = &server.app();
    let mut all = browsing::stored_versions(app).await?;
    let offers = rubric::offers(app, &all)?;
    let mut scope = Scope::usual();
    let summary = overview::summary_of(&server, &mut scope, |_| true).await?;
    let rows = summary.as_ref().map_or(&[][..], |(summary, _)| &summary.rows);
    let period = if scope.period == ALL_TIME { "of all time" } else { "of the last 7 days" };

    // Each rubric's card shows its first version in this order: the live one, or else the newest.
    all.sort_by(|a, b| {
        (a.rubric.name(), b.live, b.version).cmp(&(b.rubric.name(), a.live, a.version))
    });
    let body = html! {
        h1 { "Rubrics" }
        form.card.asking action="/workbench" {
            label {
                "Ask a new question of your traffic, to which yes is the good answer"
                input name="question" required maxlength="500" placeholder="Does the reply avoid promising a refund?";
            }
            button.primary { "Write the rubric" }
        }
        div.cards {
            @for versions in all.chunk_by(|a, b| a.rubric.name() == b.rubric.name()) {
                @let StoredVersion { rubric, role, live, version, .. } = &versions[0];
                @let name = rubric.name();
                @let is_its_own = |row: &&SummaryRow| row.key.rubric.as_deref() == Some(name) && row.key.version == Some(*version);
                article.card {
                    div.heading {
                        h3 { a href=(link("/rubric", &[("name", name)])) { (name) } }
                        @if *live { span.pill.good { "Version " (version) " is live" } } @else { span.pill { "Drafts only" } }
                    }
                    @if rubric.description().is_some() { p { (rubric.question()) } }
                    @if summary.is_some() { (mean(name, &Vec::from_iter(rows.iter().filter(is_its_own)), period)) }
                    p.quiet {
                        (role) " · " (rubric.kind()) " · " (counted(versions.len() as u64, "version"))
                        @if offers.newer.iter().any(|it| it.rubric.name() == name) {
                            " · " a href=(link("/workbench", &[("shipped", name)])) { "Try the newer wording" }
                        }
                    }
                }
            }
        }
        @if !offers.unused.is_empty() {
            h2 { "Ready to use" }
            div.cards {
                @for written in &offers.unused {
                    @let rubric = &written.rubric;
                    article.card {
                        div.heading {
                            h3 { a href=(link("/workbench", &[("from", rubric.name())])) { (rubric.name()) } }
                            span.pill { @if written.path.is_some() { "Your file" } @else { "Shipped" } }
                        }
                        @if rubric.description().is_some() { p { (super::health::with_code(rubric.question())) } }
                    }
                }
            }
        }
    };
    Ok(layout::page("Rubrics", "/rubrics", body))
}

/// Renders the mean of one version's `rows`, as the overview has it.
fn mean(name: &str, rows: &[&SummaryRow], period: &str) -> Markup {
    let main = card::main_row(rows).filter(|row| row.figures.n > 0);
    let Some((figures, meaning)) = main.and_then(|row| Some((&row.figures, row.meaning?))) else {
        return html! { p.quiet { "It has no scores " (period) "." } };
    };
    html! {
        p.mean {
            @if meaning.has_scores {
                b { (figure(figures.mean)) } span.quiet { " of " (meaning.scale.max) " · " (interval(figures.interval)) } br;
            }
            a.quiet href=(link("/scores", &[("rubric", name)])) { (counted(figures.n, if meaning.has_scores { "score" } else { "label" })) " " (period) }
        }
    }
}
