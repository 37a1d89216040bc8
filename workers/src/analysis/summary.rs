//! Mean scores, with their intervals.

use std::collections::{BTreeMap, HashMap, HashSet};

use juror_core::{RubricRef, Status, stats::Tally};
use serde::Serialize;

use crate::{
    analysis::{ResultSource, ResultView},
    model::{Error, Result},
    report::{Report, figure, interval},
};

pub struct SummaryRequest {
    pub rubric: Option<RubricRef>,
    /// Beside rubric, version and model: `variant`, `day` or `tag:NAME`.
    pub by: Vec<String>,
}

#[derive(Serialize)]
#[serde(transparent)]
pub struct Summary {
    rows: Vec<Row>,
    #[serde(skip)]
    by: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Key {
    rubric: Option<String>,
    version: Option<u32>,
    digest: Option<String>,
    model: Option<String>,
    #[serde(flatten)]
    by: BTreeMap<String, Option<String>>,
}

#[derive(Default)]
struct Group {
    scores: Option<Tally>,
    failed: HashMap<u64, Status>,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    key: Key,
    n: u64,
    mean: Option<f64>,
    interval: Option<[f64; 2]>,
    weighted: bool,
    errors: usize,
    skipped: usize,
}

pub async fn summarise(source: &ResultSource, request: SummaryRequest) -> Result<Summary> {
    let SummaryRequest { rubric, mut by } = request;
    by.retain(|by| by != "rubric" && by != "version");
    if let Some(unknown) = by.iter().find(|by| !is_split(by)) {
        return Err(Error::invalid(format!(
            "cannot split by `{unknown}`; use variant, day or tag:NAME"
        )));
    }
    let (mut groups, mut counted) = (BTreeMap::<Key, Group>::new(), HashSet::new());
    let add = |result: ResultView| {
        if !result.counts() {
            return Ok(());
        }
        let group = groups.entry(key(&result, &by)).or_default();
        if result.score().is_none() {
            group.failed.insert(result.measure_key(), result.status);
        } else if counted.insert(result.measure_key()) {
            let scale = source.meaning(&result.rubric)?.scale;
            let score = result.score_on(scale)?.unwrap_or_default();
            group.scores.get_or_insert_with(|| Tally::new(scale)).add(score, result.draw());
        }
        Ok(())
    };
    source.each_by_model(rubric.as_ref(), add).await?;

    let row = |(key, Group { scores, failed }): (Key, Group)| {
        let count = |wanted| {
            failed
                .iter()
                .filter(|(key, status)| **status == wanted && !counted.contains(*key))
                .count()
        };
        Row {
            key,
            n: scores.as_ref().map_or(0, Tally::n),
            mean: scores.as_ref().and_then(Tally::mean),
            interval: scores.as_ref().and_then(Tally::interval),
            weighted: scores.as_ref().is_some_and(Tally::is_weighted),
            errors: count(Status::Error),
            skipped: count(Status::Skipped),
        }
    };
    Ok(Summary { rows: groups.into_iter().map(row).collect(), by })
}

fn is_split(by: &str) -> bool {
    ["variant", "day"].contains(&by) || by.strip_prefix("tag:").is_some_and(|name| !name.is_empty())
}

fn key(result: &ResultView, by: &[String]) -> Key {
    let value = |by: &str| match by {
        "variant" => result.variant.clone(),
        "day" => result.time().map(|time| time.strftime("%F").to_string()),
        tag => result.tags.get(&tag["tag:".len()..]).cloned(),
    };
    let (rubric, by) =
        (result.rubric.clone(), by.iter().map(|by| (by.clone(), value(by))).collect());
    Key {
        rubric: rubric.name,
        version: rubric.version,
        digest: rubric.digest,
        model: result.model.clone(),
        by,
    }
}

impl Summary {
    pub fn to_report(&self) -> Report {
        let Self { rows, by } = self;
        let mut report =
            Report::new(if rows.is_empty() { "No results match." } else { "Mean scores" });
        let splits: Vec<_> = by.iter().map(String::as_str).collect();
        let cells = |row: &Row| {
            let version = row.key.version.map(|version| format!("@{version}")).unwrap_or_default();
            let names = [
                row.key.rubric.clone().unwrap_or_default() + &version,
                row.key.model.clone().unwrap_or_default(),
            ];
            let splits = by.iter().map(|by| row.key.by[by].clone().unwrap_or_default());
            let mean = figure(row.mean) + if row.weighted { " (weighted)" } else { "" };
            let figures = [
                row.n.to_string(),
                mean,
                interval(row.interval),
                row.errors.to_string(),
                row.skipped.to_string(),
            ];
            names.into_iter().chain(splits).chain(figures).collect::<Vec<_>>()
        };
        report.table(
            &[
                &["Rubric", "Model"],
                &splits[..],
                &["n", "Mean", "95% interval", "Errors", "Skipped"],
            ]
            .concat(),
            rows.iter().map(cells),
        );
        report
    }
}
