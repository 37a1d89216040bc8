//! Flags that several commands share.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use juror_analysis::{LabelFile, Selection, report::Report};
pub use juror_base::model::pair;
use juror_base::model::{Result, moment};
use juror_core::{Lane, Slice};
use juror_files::{ReadOptions, write_text};
use juror_traffic::RuleScope;
use serde::Serialize;

use crate::cli::terminal::Format;

/// Parses a flag's value by the name that it has in a result's JSON.
pub(super) fn named<T: serde::de::DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_value(text.into())
}

/// Which results to read.
#[derive(clap::Args)]
pub struct SelectionFlags {
    /// Read this file of results, or - for standard input, in place of the store
    #[arg(long, value_name = "FILE")]
    results: Option<PathBuf>,
    /// Only scores from this judge model, alone or with others
    #[arg(long)]
    model: Option<String>,
    /// Only live traffic, or only offline: what `score` read from files
    #[arg(long, value_parser = named::<Lane>)]
    lane: Option<Lane>,
    /// Only samples from this time on: 2026-12-01, 2026-12-01T10:00:00Z, 36h or 7d
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// Only samples with all of these tags
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    tag: Vec<(String, String)>,
    /// Only samples in all of these slices, such as tool_error=search or category:topics=billing
    #[arg(long)]
    slice: Vec<Slice>,
}

impl From<SelectionFlags> for Selection {
    fn from(
        SelectionFlags { results, model, lane, since, tag: tags, slice: slices }: SelectionFlags,
    ) -> Self {
        Self { results, model, lane, since, tags, slices }
    }
}

/// How to read a file's records.
#[derive(clap::Args, Clone)]
pub struct ReadFlags {
    /// Take a job's field from elsewhere in the record, as in output=response.text
    #[arg(long, value_name = "FIELD=PATH", value_parser = pair)]
    map: Vec<(String, String)>,
    /// The input of the OpenAI batch whose output this is
    #[arg(long, value_name = "FILE")]
    requests: Option<PathBuf>,
    /// Make one job of each call to a model (span), of each trace, or of each session
    #[arg(long, default_value = "span", value_parser = scope)]
    scope: RuleScope,
    /// Make a job of each tool call's arguments too
    #[arg(long)]
    tool_calls: bool,
}

fn scope(text: &str) -> Result<RuleScope, &'static str> {
    text.parse().map_err(|_| "use span, trace or session")
}

/// How to read a file of labels.
#[derive(clap::Args)]
pub struct LabelFlags {
    /// Take `id` or `label` from another column or path, as in label=grade
    #[arg(long, value_name = "FIELD=PATH", value_parser = pair, requires = "labels")]
    map: Vec<(String, String)>,
}

impl LabelFlags {
    pub fn read(&self, path: &Path, rubric: &str) -> Result<LabelFile> {
        LabelFile::read(path, &self.map, rubric)
    }
}

impl From<ReadFlags> for ReadOptions {
    fn from(ReadFlags { map, requests, scope, tool_calls }: ReadFlags) -> Self {
        Self { map, requests, scope, tool_calls }
    }
}

#[derive(clap::Args)]
pub struct Page {
    /// Also write the report, with plots, as one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl Page {
    /// Writes `data` as JSON, or else `report`, and the page if one is asked for.
    pub fn print(&self, data: &impl Serialize, report: &Report, format: Format) -> Result<()> {
        if let Some(path) = &self.html {
            write_text(path, &report.to_html())?;
        }
        Ok(format.print(data, |_| report.to_text())?)
    }
}
