//! The `unscored` alarm: a growing share of a rubric's traffic is missing from its mean, in a way
//! that tends to hit the worst samples. The mean itself may then stay level, or even rise.

use std::collections::BTreeMap;

use jiff::Timestamp;
use juror_analysis::report::percent;
use juror_base::model::{Alarm, AlarmKind, Result};
use juror_core::stats::{Fall, FallDetector};
use juror_store::{Cursor, Store, StoredVersion};
use serde::{Deserialize, Serialize};

use super::{
    at,
    feed::{Gap, Weighed},
    find_open, watches_rubric,
};

const GAPS: [Gap; 3] = [Gap::NoReply, Gap::Cut, Gap::Refused];
/// Until a rubric's usual share of a gap is known, a share above this raises the alarm.
const FIRST_LIMIT: f64 = 0.25;

/// A detector for each rubric, whatever its version, and each kind of gap. It is given 0 for a
/// result that has its gap and 1 for any other, so that a growing gap is a fall.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Unscored(BTreeMap<String, BTreeMap<Gap, FallDetector>>);

impl Unscored {
    pub(super) fn keep_only(&mut self, watched: &[StoredVersion]) {
        self.0.retain(|rubric, _| watches_rubric(watched, rubric));
    }

    /// Adds a result to its rubric's detectors, and returns whether an alarm starts or ends with
    /// it.
    pub(super) fn add(&mut self, result: &Weighed) -> bool {
        let detectors = self.0.entry(result.rubric.clone()).or_default();
        let mut has_changed = false;
        for gap in GAPS {
            let detector = detectors.entry(gap).or_insert_with(|| match gap {
                // The `failing` alarm already covers a large share of refusals from the start.
                Gap::Refused => FallDetector::default(),
                Gap::NoReply | Gap::Cut => FallDetector::with_first_floor(1.0 - FIRST_LIMIT),
            });
            // A rubric can give a score to a run with no reply. `score_drop` then covers such runs,
            // but only once there is a reference level to fall from.
            let is_missing =
                result.gap == Some(gap) && (result.score.is_none() || !detector.has_reference());
            has_changed |=
                detector.add(f64::from(!is_missing), result.weight, result.cursor).is_some();
        }
        has_changed
    }

    /// An alarm for each gap that has grown. An open alarm is kept as it was raised.
    pub(super) async fn alarms(
        &self,
        store: &Store,
        open: &[Alarm],
        now: Timestamp,
    ) -> Result<Vec<Alarm>> {
        let mut alarms = Vec::new();
        for (rubric, detectors) in &self.0 {
            for (gap, detector) in detectors {
                let Some(fall) = detector.fall() else { continue };
                let subject = format!("{} {rubric}", gap.name());
                if let Some(known) = find_open(open, AlarmKind::Unscored, &subject) {
                    alarms.push(known.clone());
                    continue;
                }
                let since = store.alarms.earliest_sample(rubric, Cursor(fall.first())).await?;
                let since = since.unwrap_or(now);
                alarms.push(Alarm {
                    rubric: Some(rubric.clone()),
                    summary: gap.summary(rubric, detector, fall, since),
                    advice: gap.advice(rubric, since),
                    since,
                    ..Alarm::new(AlarmKind::Unscored, subject, now)
                });
            }
        }
        Ok(alarms)
    }

    pub(super) fn has(&self, rubric: &str) -> bool {
        self.0.contains_key(rubric)
    }

    /// Makes the rubric's detectors learn their usual shares afresh, however large those are.
    pub(super) fn accept(&mut self, rubric: &str) {
        self.0.insert(rubric.to_owned(), GAPS.map(|gap| (gap, FallDetector::default())).into());
    }
}

impl Gap {
    fn name(self) -> &'static str {
        match self {
            Self::NoReply => "no_reply",
            Self::Cut => "cut",
            Self::Refused => "refused",
        }
    }

    fn summary(
        self,
        rubric: &str,
        detector: &FallDetector,
        fall: &Fall,
        since: Timestamp,
    ) -> String {
        let what = match self {
            Self::NoReply => "The application gave the user no reply in",
            Self::Cut => "Juror cut evidence that the rubric reads from",
            Self::Refused => "The judge refused, or gave no valid verdict for,",
        };
        let before = match detector.has_reference() {
            true => format!(", against {} before", percent(1.0 - detector.reference().mean)),
            false => String::new(),
        };
        let level = fall.level();
        format!(
            "{what} {} of the {} samples for `{rubric}` since {}{before}.",
            percent(1.0 - level.mean),
            level.scores,
            at(since)
        )
    }

    fn advice(self, rubric: &str, since: Timestamp) -> String {
        let results = format!("juror results --rubric {rubric} --lane live --since {since:.0}");
        let step = match self {
            Self::NoReply => format!("`{results} --cause no_reply` says why"),
            Self::Cut => format!(
                "`{results}` marks them as `cut`. Their scores enter no mean, so raise the rule's \
                 `max_evidence_bytes`"
            ),
            Self::Refused => format!(
                "`{results} --status error` has the messages. Judges refuse the worst replies most"
            ),
        };
        format!("{step}. `juror alarms accept {rubric}` takes this share as the usual one.")
    }
}
