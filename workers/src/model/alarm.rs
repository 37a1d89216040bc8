//! Something that people should know of, from when it is raised until it is resolved.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AlarmKind {
    ScoreDrop,
    JudgeDrift,
    Budget,
    Failing,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alarm {
    pub id: String,
    pub kind: AlarmKind,
    /// What it is about, in names from the config and the store. A kind has one open alarm for each.
    pub subject: String,
    pub rubric: Option<String>,
    pub version: Option<u32>,
    /// It has no customer's data, so logs and pages without a token may show it.
    pub summary: String,
    pub advice: String,
    pub evidence: Option<Evidence>,
    pub since: Timestamp,
    pub raised_at: Timestamp,
    pub resolved_at: Option<Timestamp>,
    pub resolution: Option<String>,
}

/// The part of an alarm that comes from customers' data, which `forget` can remove.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Evidence {
    pub text: Option<String>,
    /// Those that `text` quotes.
    pub tags: Vec<(String, String)>,
    pub samples: Vec<SampleLink>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SampleLink {
    pub job_id: String,
    pub score: f64,
    pub url: String,
}

/// An alarm as sinks and commands give it.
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

    /// As it was when it was raised.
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
        let Evidence { text, samples, .. } = alarm.evidence.clone().unwrap_or_default();
        let mut lines = Vec::from_iter([alarm.summary.clone()].into_iter().chain(text));
        lines.extend(samples.iter().map(|it| format!("Scored {}: {}", it.score, it.url)));
        lines.push(alarm.advice.clone());
        Self { alarm, state: AlarmState::Firing, message: lines.join("\n") }
    }
}
