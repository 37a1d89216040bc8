//! The application that a suite tests, with the requests that it is sent and the replies that it
//! gives.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Case, Speaker};
use crate::{Job, JobIds, Rubric, RubricKind};

/// The fields that a target's reply may have beside `output`, for rubrics to read.
const EVIDENCE: [&str; 2] = ["context", "steps"];

/// The application under test. It has a `url` or a `command`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Target {
    /// Each case is posted to it as JSON.
    pub url: Option<String>,
    /// A program and its arguments. Each case is its standard input, as JSON.
    pub command: Option<Vec<String>>,
    /// The environment variable that holds a bearer token for `url`.
    pub token_env: Option<String>,
    /// For each case. 60 by default.
    pub timeout_seconds: Option<f64>,
    /// How many cases it gets at once. 4 by default.
    pub concurrency: Option<u16>,
}

/// The reply of a model or a target to a case.
#[derive(Clone, Debug)]
pub struct Reply {
    pub output: String,
    evidence: Map<String, Value>,
    /// Whether an application gave it, and so took steps of its own.
    is_of_a_target: bool,
}

impl Target {
    /// Reads and validates the `target` in a suite's text. Returns `None` if the suite has no
    /// target.
    pub fn of_suite(source: &str) -> Result<Option<Self>, String> {
        let Some(target) = super::read(source)?.target else { return Ok(None) };
        let mistakes = [
            (
                target.url.is_some() == target.command.is_some(),
                "give exactly one of `url` and `command`",
            ),
            (target.command.as_ref().is_some_and(Vec::is_empty), "`command` is empty"),
            (
                target.timeout_seconds.is_some_and(|it| !(0.01..=3600.0).contains(&it)),
                "`timeout_seconds` is from 0.01 to 3600",
            ),
            (
                target.concurrency.is_some_and(|it| !(1..=256).contains(&it)),
                "`concurrency` is from 1 to 256",
            ),
        ];
        match mistakes.iter().find(|(made, _)| *made) {
            Some((_, mistake)) => Err(format!("`target`: {mistake}")),
            None => Ok(Some(target)),
        }
    }
}

impl Reply {
    /// Makes a reply that has no evidence.
    pub fn plain(output: String) -> Self {
        Self { output, evidence: Map::new(), is_of_a_target: false }
    }

    /// Reads what a target sent. A JSON object with `output` may carry evidence too. Any other text
    /// is itself the output.
    pub fn of_target(text: String) -> Result<Self, String> {
        let mut fields: Map<_, _> = serde_json::from_str(&text).unwrap_or_default();
        let output = match fields.remove("output") {
            None => return Ok(Self { is_of_a_target: true, ..Self::plain(text) }),
            Some(Value::Null) => return Err("its `output` is null".to_owned()),
            Some(output) => crate::job::as_text(&output).into_owned(),
        };
        fields.retain(|name, value| EVIDENCE.contains(&name.as_str()) && !value.is_null());
        Ok(Self { output, evidence: fields, is_of_a_target: true })
    }

    /// Adds a stand-in for each kind of evidence that the reply lacks. If a rubric accepts the
    /// result, then evidence was all that the reply lacked.
    pub fn completed(mut self) -> Self {
        let step = json!({"kind": "tool", "name": "a", "input": "a", "output": "a", "error": null});
        for (name, value) in EVIDENCE.into_iter().zip([json!(["A text."]), json!([step])]) {
            self.evidence.entry(name).or_insert(value);
        }
        self
    }
}

impl Case {
    /// Whether the case says what the answer must be, or what shape it must have.
    pub fn prescribes_the_answer(&self) -> bool {
        self.expected.is_some() || self.schema.is_some()
    }

    /// Returns the JSON that a target is sent. It leaves out the fields that the reply is judged
    /// against, so the target cannot see the answer.
    pub fn request(&self) -> Value {
        let mut request = json!({
            "id": self.id,
            "input": self.input,
            "messages": self.messages,
            "system_prompt": self.system_prompt,
        });
        request.as_object_mut().expect("it is an object").retain(|_, value| !value.is_null());
        request
    }

    /// Makes the job in which `rubric` scores a reply. A `context` in the reply replaces the case's.
    /// Only a pairwise rubric sees the `baseline`, and without one the reply ties with itself.
    pub fn job_for(&self, rubric: &Rubric, reply: &Reply, baseline: Option<&str>) -> Job {
        let mut fields = self.reference_fields();
        if rubric.kind() == RubricKind::Pairwise {
            fields.insert("baseline".to_owned(), baseline.unwrap_or(&reply.output).into());
        }
        if reply.is_of_a_target {
            fields.shift_remove("steps");
        }
        fields.extend(reply.evidence.clone());
        if !rubric.needs_a_service() && rubric.reads("turns") {
            fields.insert("turns".to_owned(), self.turns_ending_in(&reply.output).into());
        }
        let input = self.input.as_ref().map_or_else(|| json!(self.messages), |input| json!(input));
        fields.extend([("input".to_owned(), input), ("output".to_owned(), json!(reply.output))]);
        Job::from_fields(fields, &mut JobIds::default())
            .expect("it has an output, and no metadata to get wrong")
    }

    /// Returns the case's conversation as a session's job has it, with `reply` as its last reply.
    fn turns_ending_in(&self, reply: &str) -> Vec<Value> {
        let asked = self.input.as_deref().map(|input| (Speaker::User, input));
        let said = self.messages.iter().flatten().map(|it| (it.role, &*it.content));
        let mut turns = Vec::<Value>::new();
        for (speaker, text) in asked.into_iter().chain(said).chain([(Speaker::Assistant, reply)]) {
            match (speaker, turns.last_mut().filter(|turn| turn["output"].is_null())) {
                (Speaker::System | Speaker::Tool, _) => {}
                (Speaker::User, _) => turns.push(json!({"input": text, "output": null})),
                (Speaker::Assistant, Some(unanswered)) => unanswered["output"] = text.into(),
                (Speaker::Assistant, None) => turns.push(json!({"input": null, "output": text})),
            }
        }
        turns
    }
}
