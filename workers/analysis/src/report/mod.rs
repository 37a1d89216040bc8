//! A report is built once, as a list of blocks, and then rendered as terminal text or as HTML.

mod html;
mod plots;
mod probes;
pub mod svg;

use comfy_table::{ColumnConstraint, ContentArrangement, Table, presets};
use juror_base::model::harmless;
use juror_core::limits::clip;

pub use self::plots::{Estimate, Histogram, Plot};

/// A table cell that is longer than this is treated as prose, and may wrap.
const SHORT_CELL_BYTES: usize = 24;
/// The terminal shows only this much of a table cell. An HTML page shows all of it.
const TERMINAL_CELL_BYTES: usize = 160;

/// A titled sequence of conclusions, paragraphs, tables and charts.
pub struct Report {
    title: String,
    blocks: Vec<Block>,
}

/// Whether a conclusion is good news, which decides its colour on an HTML page.
#[derive(Clone, Copy)]
pub enum Tone {
    Good,
    Bad,
    /// A warning, or a question that the data does not settle.
    Open,
}

enum Block {
    Verdict(Tone, String),
    Heading(String),
    Text(String),
    Table {
        header: Vec<String>,
        rows: Vec<Vec<String>>,
    },
    /// A chart, which the terminal leaves out.
    Plot {
        caption: String,
        plot: Plot,
    },
}

impl Report {
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), blocks: Vec::new() }
    }

    /// Adds a conclusion or a warning, which an HTML page highlights.
    pub fn verdict(&mut self, tone: Tone, text: impl Into<String>) {
        self.blocks.push(Block::Verdict(tone, text.into()));
    }

    pub fn heading(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Heading(text.into()));
    }

    pub fn text(&mut self, text: impl Into<String>) {
        self.blocks.push(Block::Text(text.into()));
    }

    /// Adds a table. Columns that are empty in every row are left out, so callers can pass an empty
    /// cell for what does not apply. A table without rows is left out altogether.
    pub fn table<R: Into<Vec<String>>>(
        &mut self,
        header: &[&str],
        rows: impl IntoIterator<Item = R>,
    ) {
        let rows: Vec<Vec<_>> = rows.into_iter().map(Into::into).collect();
        let used: Vec<_> =
            (0..header.len()).filter(|at| rows.iter().any(|row| !row[*at].is_empty())).collect();
        if !used.is_empty() {
            let rows = rows.iter().map(|row| used.iter().map(|at| row[*at].clone()).collect());
            let header = used.iter().map(|at| header[*at].to_owned()).collect();
            self.blocks.push(Block::Table { header, rows: rows.collect() });
        }
    }

    pub fn plot(&mut self, caption: impl Into<String>, plot: Plot) {
        self.blocks.push(Block::Plot { caption: caption.into(), plot });
    }

    pub fn to_text(&self) -> String {
        let blocks = self.blocks.iter().filter_map(|block| match block {
            Block::Verdict(_, text) | Block::Text(text) => Some(text.clone()),
            Block::Heading(text) => Some(format!("\n{text}")),
            Block::Table { header, rows } => Some(format!("\n{}", text_table(header, rows))),
            Block::Plot { .. } => None,
        });
        blocks.fold(self.title.clone() + "\n", |text, block| text + "\n" + &block)
    }
}

fn text_table(header: &[String], rows: &[Vec<String>]) -> String {
    let cell =
        |text: &String| harmless(&clip(text, TERMINAL_CELL_BYTES).replace(['\n', '\t'], " "));
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    table.set_header(header.iter().map(cell)).add_rows(rows.iter().map(|row| row.iter().map(cell)));
    if table.width().is_some_and(|width| width < 80) {
        table.set_width(80);
    }
    // Columns of short cells keep their full width, so that only prose wraps.
    for (column, width) in table.column_max_content_widths().into_iter().enumerate() {
        if let Some(column) =
            table.column_mut(column).filter(|_| usize::from(width) <= SHORT_CELL_BYTES)
        {
            column.set_constraint(ColumnConstraint::ContentWidth);
        }
    }
    table.trim_fmt()
}

/// Formats a figure with three decimals, or as a dash if it could not be computed.
pub fn figure(value: Option<f64>) -> String {
    value.map_or("-".to_owned(), |value| format!("{value:.3}"))
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

/// Formats a difference like [`figure`], but always with its sign.
pub fn signed(value: Option<f64>) -> String {
    value.map_or("-".to_owned(), |value| format!("{value:+.3}"))
}

/// Formats a confidence interval as `LOW to HIGH`, or as a dash if there is none.
pub fn interval(ends: Option<[f64; 2]>) -> String {
    ends.map_or("-".to_owned(), |[low, high]| format!("{low:.3} to {high:.3}"))
}

/// Formats a p-value, in scientific notation where three decimals would show it as zero.
pub fn p_value(p: Option<f64>) -> String {
    match p {
        Some(p) if p < 1e-300 => "<1e-300".to_owned(),
        Some(p) if p < 0.001 => format!("{p:.1e}"),
        _ => figure(p),
    }
}
