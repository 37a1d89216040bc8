//! What becomes of the alarms and results that are sent to sinks.

use prometheus::CounterVec;
use strum::{IntoStaticStr, VariantArray};

use super::Series;
use crate::config::{Feed, SinkKind};

#[derive(Clone, Copy, PartialEq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum SinkOutcome {
    Sent,
    Retried,
    Refused,
    /// A result that the sink has no trace or session for.
    NoTrace,
}

pub struct Sinks {
    all: CounterVec,
    langfuse: CounterVec,
}

impl Sinks {
    pub(super) fn new(series: &Series) -> Self {
        Self {
            all: series.counter(
                "juror_sink_messages_total",
                "Tries at sending alarms and results to sinks.",
                &["sink", "topic", "outcome"],
            ),
            langfuse: series.counter(
                "juror_langfuse_scores_total",
                "Tries at sending scores to Langfuse.",
                &["outcome"],
            ),
        }
    }

    pub fn start(&self, feed: &Feed) {
        SinkOutcome::VARIANTS.iter().for_each(|outcome| self.count(feed, *outcome, 0));
    }

    pub fn count(&self, feed: &Feed, outcome: SinkOutcome, count: usize) {
        let outcome = <&str>::from(outcome);
        let count = count as f64;
        self.all.with_label_values(&[&*feed.sink.name, feed.topic.into(), outcome]).inc_by(count);
        if feed.sink.kind == SinkKind::Langfuse {
            self.langfuse.with_label_values(&[outcome]).inc_by(count);
        }
    }
}
