//! Draws conclusions from results: summaries, the causes of a fall, kinds of failure, comparisons of
//! variants, calibrations of a judge and studies of a rollout.
//!
//! Each analysis reads from a [`ResultSource`], and returns a value that serialises as JSON and can
//! be laid out as a [`report::Report`]. The statistics themselves are in `juror_core::stats`.
//!
//! A *wording* is one version of a rubric's text. A *scorer* is the judge model with its settings.
//! A *lane* says whether a sample came as live traffic or in a file. Scores that differ in any of
//! the three are never pooled.

mod breakdown;
mod calibrate;
mod compare;
mod counting;
mod daily_cost;
mod failures;
mod feedback;
mod figures;
mod groups;
mod label_file;
mod labels;
mod placing;
pub mod recent;
pub mod report;
mod reviews;
mod rollout;
mod sample;
mod shares;
mod sliced;
mod slices;
mod source;
mod summary;
#[cfg(test)]
mod tests;
mod trend;
mod why;
mod worst;

pub use self::{
    calibrate::{CalibrateRequest, Calibration, Figures as CalibrationFigures, calibrate},
    compare::{CompareRequest, Comparison, FeedbackGoal, compare},
    daily_cost::{DailyCost, daily_costs},
    failures::{Failures, Kind as FailureKind, OTHER, failures},
    feedback::{FeedbackShare, Prediction, predictions},
    figures::Figures,
    label_file::LabelFile,
    labels::{Basis, Labels, People, choices},
    reviews::Reviews,
    rollout::{RolloutState, Study, StudyOptions},
    sample::{Sample, excerpt},
    sliced::Example,
    slices::NamedSlice,
    source::{Meaning, ResultSource, Selection},
    summary::{Summary, SummaryRequest, SummaryRow, Tallies, summarise},
    trend::{Point as TrendPoint, Trend},
    why::{Finding, FoundSlice, Sides, Why, WhyRequest, why},
    worst::worst_first,
};
