//! Providers' batches, and the jobs that wait for them. The gauges are the whole fleet's.

use jiff::Timestamp;
use prometheus::{CounterVec, GaugeVec};

use super::Series;

const ENDS: [&str; 6] = ["completed", "expired", "cancelled", "refused", "unsent", "lost"];

pub struct Batches {
    ended: CounterVec,
    calls: GaugeVec,
    oldest: GaugeVec,
    parked: GaugeVec,
}

impl Batches {
    pub(super) fn new(series: &Series) -> Self {
        let ended = series.counter(
            "juror_batches_total",
            "Batches that this process saw end.",
            &["judge", "end"],
        );
        Self {
            ended,
            calls: series.gauge(
                "juror_batch_calls",
                "Calls that wait for a batch, or for its end.",
                &["judge", "stage"],
            ),
            oldest: series.gauge(
                "juror_batch_oldest_call_seconds",
                "How long the oldest of those has waited.",
                &["judge"],
            ),
            parked: series.gauge(
                "juror_parked_jobs",
                "Jobs that wait in the store for a batch.",
                &[],
            ),
        }
    }

    /// Starts a judge's series at zero.
    pub(super) fn start(&self, judge: &str) {
        ENDS.iter().for_each(|end| drop(self.ended.with_label_values(&[judge, end])));
    }

    pub fn ended(&self, judge: &str, end: &str) {
        self.ended.with_label_values(&[judge, end]).inc();
    }

    /// Sets the gauges of a judge's open calls. `oldest` is when the oldest of them joined.
    pub fn show_open(&self, judge: &str, gathering: u64, running: u64, oldest: Option<Timestamp>) {
        for (stage, count) in [("gathering", gathering), ("running", running)] {
            self.calls.with_label_values(&[judge, stage]).set(count as f64);
        }
        let waited =
            oldest.map_or(0.0, |since| Timestamp::now().duration_since(since).as_secs_f64());
        self.oldest.with_label_values(&[judge]).set(waited.max(0.0));
    }

    pub fn show_parked(&self, count: u64) {
        self.parked.with_label_values::<&str>(&[]).set(count as f64);
    }
}
