//! Sets outside scores, such as users' thumbs, beside a rubric's own. Few users give feedback, and
//! mostly the unhappy ones, so it is never taken for a random label.

use juror_base::model::Result;
use juror_core::{RubricRef, stats::Separation};
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    ResultSource,
    sliced::{Row, Sliced},
    slices::Sorted,
};

/// The commonest names of outside scores are shown, up to this many.
const MOST_NAMES: usize = 4;

/// How well a rubric's scores tell the samples with bad feedback from those with good.
pub struct Prediction {
    pub name: String,
    /// The middle of the values that the feedback has. Those above it count as the higher.
    pub middle: f64,
    pub separation: Separation,
}

/// How common the lowest value of one outside score is, such as a thumbs-down.
#[derive(Serialize, JsonSchema)]
pub struct FeedbackShare {
    /// As `--slice` takes it.
    pub slice: String,
    /// The share of all the earlier traffic that has that value.
    pub share_before: f64,
    pub share: f64,
}

/// Gives a prediction for each outside score that has both low and high values among about `most`
/// of the rubric's samples.
pub async fn predictions(
    source: &ResultSource,
    rubric: &RubricRef,
    most: usize,
) -> Result<Vec<Prediction>> {
    let all = source.outside_scores().await?;
    if all.is_empty() || !source.current(rubric)?.has_scores() {
        return Ok(Vec::new());
    }
    let mut sliced = Sliced::read(source, &source.pinned(rubric), most).await?;
    Sliced::keep_main_pool(&mut [&mut sliced]);
    let predict = |(name, sorted): (String, Sorted)| {
        let joined = |row: &Row| {
            Some((value_of(&sorted, row)?, row.observation.score?, row.observation.draw))
        };
        let joined = Vec::from_iter(sliced.rows.iter().filter_map(joined));
        let values = || joined.iter().map(|it| it.0);
        let middle = values().reduce(f64::min)?.midpoint(values().reduce(f64::max)?);
        let sides = joined.iter().map(|&(value, score, draw)| (value > middle, score, draw));
        Some(Prediction { name, middle, separation: Separation::of(sides.collect())? })
    };
    Ok(all.into_iter().filter_map(predict).collect())
}

/// Gives the share of each outside score's lowest value in two periods. `source` covers both.
pub(super) async fn shares(
    source: &ResultSource,
    periods: [&Sliced; 2],
) -> Result<Vec<FeedbackShare>> {
    let share = |(name, sorted): (String, Sorted)| {
        let rows = periods.iter().flat_map(|period| &period.rows);
        let lowest = rows.filter_map(|row| value_of(&sorted, row)).reduce(f64::min)?;
        let [share_before, share] = periods.map(|period| {
            let weight = |row: &Row| row.observation.draw.weight();
            let given = period.rows.iter().filter(|row| value_of(&sorted, row) == Some(lowest));
            given.map(weight).fold(0.0, |sum, it| sum + it)
                / period.rows.iter().map(weight).sum::<f64>().max(1.0)
        });
        Some(FeedbackShare {
            slice: juror_core::Slice::of_score(&name, lowest).to_string(),
            share_before,
            share,
        })
    };
    Ok(source.outside_scores().await?.into_iter().filter_map(share).collect())
}

fn value_of(sorted: &Sorted, row: &Row) -> Option<f64> {
    sorted.labels[sorted.label_of(row.sample)?].0.parse().ok()
}

impl ResultSource {
    /// Lists the names that outside scores have, the commonest first.
    pub async fn outside_score_names(&self) -> Result<Vec<String>> {
        let Some(store) = self.store_to_read() else { return Ok(Vec::new()) };
        Ok(store.feedback.names().await?)
    }

    async fn outside_scores(&self) -> Result<Vec<(String, Sorted)>> {
        let mut all = Vec::new();
        for name in self.outside_score_names().await?.into_iter().take(MOST_NAMES) {
            let sorted = self.sorted_by_score(&name).await?;
            all.push((name, sorted));
        }
        Ok(all)
    }
}
