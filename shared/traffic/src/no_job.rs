//! Why a span, a trace or a record gives no job.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

/// The reason why some traffic is passed over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NoJob {
    pub cause: NoJobCause,
    /// An explanation for the user. It never quotes the traffic's text, which may be private.
    pub message: Cow<'static, str>,
}

/// The kinds of reason for passing traffic over. Their names appear in metrics and in stored spans.
/// The default messages below and `docs/traffic.md` explain each one.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum NoJobCause {
    NotLlm,
    Failed,
    Redacted,
    NoContent,
    CutShort,
    UnseenMedia,
    ToolCall,
    Paused,
    UnclearReply,
    NotApplicable,
    Duplicate,
    OwnCall,
    NoRule,
    NoSchema,
    NoSession,
    SampledOut,
    TooLate,
    Invalid,
}

impl NoJobCause {
    pub fn all() -> &'static [Self] {
        Self::VARIANTS
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// This cause with a more specific message than its default.
    pub fn because(self, message: impl Into<Cow<'static, str>>) -> NoJob {
        NoJob { cause: self, message: message.into() }
    }
}

impl From<NoJobCause> for NoJob {
    fn from(cause: NoJobCause) -> Self {
        use NoJobCause::*;
        cause.because(match cause {
            NotLlm => "it is no call to a model; a rule with `scope = \"trace\"` reads such spans",
            Failed => "it failed; a rule with `scope = \"trace\"` tells whether its run gave a reply",
            Redacted => "the instrumentation hid its text",
            NoContent => "no reply is recorded; switch on the capture of content",
            CutShort => {
                "its text was truncated before it came; raise the sender's limit, such as \
                 OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"
            }
            UnseenMedia => "it has an image, a sound or a file, which the judge would not see",
            ToolCall => {
                "it only calls a tool, which is no reply; judge its trace, or set `tool_calls`"
            }
            Paused => "its run stopped with no reply and no error, as when it waits for a person",
            UnclearReply => {
                "its run returned the texts of several calls, and none is named as the reply; \
                 name that one `answer`, or map `output`"
            }
            NotApplicable => "it lacks what the rubric reads",
            Duplicate => "another span records the same call",
            OwnCall => "it is one of Juror's own calls to a judge",
            NoRule => "no rule matches it",
            NoSchema => "it has no JSON Schema to be held to; give the rule a `schema`",
            NoSession => {
                "none of its spans names a session; set the attribute `session.id`, MLflow's trace \
                 tag `session_id`, or `map.session`"
            }
            SampledOut => "it is outside the rule's sample",
            TooLate => "its other spans have expired, or were dropped under another session; see `keep_spans_hours`",
            Invalid => "it cannot be read, or is past a limit",
        })
    }
}
