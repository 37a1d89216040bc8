//! Conclusions from results: means, comparisons, calibrations and rollout studies.

mod labels;
mod placing;
mod source;
mod view;

pub use self::{
    labels::Labels,
    source::{Meaning, ResultSource, Selection},
    view::{ResultView, Sample, excerpt},
};
