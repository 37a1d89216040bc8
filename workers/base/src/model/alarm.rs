//! An alarm is a problem that people should know of, from when it is raised until it is resolved.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AlarmKind {
    /// The mean score of a guardrail or a goal has fallen.
    ScoreDrop,
    /// The judge has changed, so that new scores do not compare with earlier ones.
    JudgeDrift,
    /// A growing share of the traffic is missing from a rubric's mean.
    Unscored,
    /// A budget has run out, or is about to.
    Budget,
    /// Jobs, a judge or a sink are failing, or a rule's traffic has stopped.
    Failing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alarm {
    pub id: String,
    pub kind: AlarmKind,
    /// What the alarm is about, in names from the config and the store. At most one alarm is open
    /// for each kind and subject.
    pub subject: String,
    pub rubric: Option<String>,
    pub version: Option<u32>,
    /// What is wrong. This has no customer's data, so logs and pages without a token may show it.
    pub summary: String,
    /// What to do about it.
    pub advice: String,
    pub evidence: Option<Evidence>,
    /// When the problem began, which may be well before `raised_at`.
    pub since: Timestamp,
    /// For a `score_drop`, the cursor of the result with which the fall began. A late trace has a
    /// time long before its arrival, so `since` does not divide the scores as well.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_result: Option<i64>,
    pub raised_at: Timestamp,
    pub resolved_at: Option<Timestamp>,
    /// A sentence that says why the alarm was resolved.
    pub resolution: Option<String>,
}

/// The part of an alarm that comes from customers' data, which `forget` can remove.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Evidence {
    /// Sentences that say which slices account for the problem.
    pub text: Option<String>,
    /// The names and values of the tags that `text` quotes, so that `forget` can find it.
    pub tags: Vec<(String, String)>,
    pub samples: Vec<SampleLink>,
    /// The `causes` that `juror why` gave when the alarm was raised.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<serde_json::Value>,
    /// The page that explains the fall, with the scores that have come since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

/// One of the worst samples behind an alarm, with the URL of its page.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SampleLink {
    pub job_id: String,
    pub score: f64,
    pub url: String,
}

/// An alarm as sinks and commands present it, with its whole message as text.
#[derive(Serialize, Deserialize)]
pub struct Notice {
    #[serde(flatten)]
    pub alarm: Alarm,
    pub state: AlarmState,
    pub message: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AlarmState {
    Firing,
    Resolved,
}

impl Alarm {
    /// A new open alarm with a random id. The caller fills in the summary and the advice.
    pub fn new(kind: AlarmKind, subject: String, now: Timestamp) -> Self {
        Self {
            id: format!("{:032x}", fastrand::u128(..)),
            kind,
            subject,
            rubric: None,
            version: None,
            summary: String::new(),
            advice: String::new(),
            evidence: None,
            since: now,
            first_result: None,
            raised_at: now,
            resolved_at: None,
            resolution: None,
        }
    }

    pub fn is_about(&self, kind: AlarmKind, subject: &str) -> bool {
        self.kind == kind && self.subject == subject
    }

    pub fn resolved(self, now: Timestamp, how: impl Into<String>) -> Self {
        Self { resolved_at: Some(now), resolution: Some(how.into()), ..self }
    }

    /// The alarm without its resolution, for a sink that has not yet heard that it was raised.
    pub fn unresolved(self) -> Self {
        Self { resolved_at: None, resolution: None, ..self }
    }
}

impl From<Alarm> for Notice {
    fn from(alarm: Alarm) -> Self {
        if let Some(how) = &alarm.resolution {
            let message = format!("Resolved: {how}\nThe alarm was: {}", alarm.summary);
            return Self { alarm, state: AlarmState::Resolved, message };
        }
        let Evidence { text, samples, url, .. } = alarm.evidence.clone().unwrap_or_default();
        let mut lines = Vec::from_iter([alarm.summary.clone()].into_iter().chain(text));
        lines.extend(url.map(|url| format!("Why it fell: {url}")));
        lines.extend(samples.iter().map(|it| format!("Scored {}: {}", it.score, it.url)));
        lines.push(alarm.advice.clone());
        Self { alarm, state: AlarmState::Firing, message: lines.join("\n") }
    }
}
