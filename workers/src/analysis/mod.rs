//! Conclusions from results: means, comparisons, calibrations and rollout studies.

mod calibrate;
mod compare;
mod labels;
mod placing;
mod rollout;
mod source;
mod summary;
mod view;

pub use self::{
    calibrate::{CalibrateRequest, Calibration, calibrate},
    compare::{CompareRequest, Comparison, compare},
    labels::Labels,
    rollout::{RolloutState, Study, StudyOptions},
    source::{Meaning, ResultSource, Selection},
    summary::{Summary, SummaryRequest, summarise},
    view::{ResultView, Sample, excerpt},
};
