//! Renders a report as one self-contained HTML page. maud escapes all of its text.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Block, Report, SHORT_CELL_BYTES, Tone};

const STYLE: &str = include_str!("page.css");
/// The Content Security Policy, which forbids scripts and outside resources, since a report shows
/// text from users' samples.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

impl Report {
    pub fn to_html(&self) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content=(POLICY);
                    title { (self.title) }
                    style { (PreEscaped(STYLE)) }
                }
                body { h1 { (self.title) } @for part in &self.blocks { (block(part)) } }
            }
        };
        page.into_string()
    }

    /// Renders the report as a part of another page, without its title and its charts.
    pub fn to_section(&self) -> Markup {
        let shown = self.blocks.iter().filter(|it| !matches!(it, Block::Plot { .. }));
        html! { div.report { @for part in shown { (block(part)) } } }
    }
}

fn block(block: &Block) -> Markup {
    match block {
        Block::Verdict(tone, text) => {
            let tone = match tone {
                Tone::Good => "good",
                Tone::Bad => "bad",
                Tone::Open => "open",
            };
            html! { p.verdict.(tone) { (text) } }
        }
        Block::Heading(text) => html! { h2 { (text) } },
        Block::Text(text) => html! { p { (text) } },
        Block::Table { header, rows } => html! {
            div.table { table {
                thead { tr { @for cell in header { th { (cell) } } } }
                tbody { @for row in rows {
                    tr { @for cell in row { td.prose[cell.len() > SHORT_CELL_BYTES] { (cell) } } }
                } }
            } }
        },
        Block::Plot { caption, plot } => {
            html! { figure { figcaption { (caption) } (plot.draw(caption)) } }
        }
    }
}
