//! A rule of the config, which chooses traffic and the rubrics that score it.

use std::{collections::BTreeMap, time::Duration};

use juror_core::{
    Job, RubricRef, Slice, SliceKind, check_schema,
    limits::{EVIDENCE_BYTES, JOB_BYTES},
    sampling::{Always, Chance},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use strum::{EnumString, IntoStaticStr};

use crate::Mapping;

/// The most that `idle_seconds` may be, which is a week.
const LONGEST_IDLE: u32 = 604_800;
/// `always` travels in a header of each job's message, and all headers must fit in 4 KiB.
const ALWAYS_BYTES: usize = 1000;
const USUAL_FEEDBACK_SECONDS: f64 = 3600.0;
const LEAST_EVIDENCE_BYTES: usize = 1024;

/// Chooses traffic, and the rubrics that score it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// The rule's name in metrics. `rule-N` by default.
    #[serde(default)]
    pub name: String,
    /// The traffic that the rule applies to. All traffic by default.
    #[serde(default, rename = "match")]
    only: Match,
    /// The rubrics that score the chosen traffic. Each gives a job.
    pub rubrics: Vec<String>,
    /// The share that is scored, from 0 to 1.
    #[serde(default = "full_sample")]
    sample: f64,
    /// With `session`, a conversation is scored whole or not at all. `id` by default.
    #[serde(default)]
    sample_by: Unit,
    /// Slices that are judged whatever the draw, such as `score:thumbs=0` or `tool_error=*`.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    always: Vec<Slice>,
    /// How long a job is kept for an outside score that `always` lists. 3600 by default.
    #[schemars(range(min = 0, max = LONGEST_IDLE))]
    feedback_seconds: Option<f64>,
    #[serde(default)]
    pub map: Mapping,
    /// The JSON Schema for traffic that brings none, as a table or as JSON text.
    pub(crate) schema: Option<Value>,
    #[serde(default)]
    pub scope: RuleScope,
    /// A trace or a session is judged after this long with no new span: 30 for a trace, and 1800 for
    /// a session. With it, a rule for spans also waits for ancestors that come in a later request.
    #[schemars(range(min = 0, max = LONGEST_IDLE))]
    idle_seconds: Option<f64>,
    /// Whether each tool call's arguments are a job too. True for rubrics whose names start with
    /// `output_conformance`.
    pub(crate) tool_calls: Option<bool>,
    /// The most text in each of the documents, the steps and the turns of a trace or a session.
    /// 262144 by default. Longer evidence is cut, and a score on it enters no mean.
    #[schemars(range(min = LEAST_EVIDENCE_BYTES, max = JOB_BYTES))]
    pub max_evidence_bytes: Option<i64>,
}

/// What one job is made of.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Deserialize,
    JsonSchema,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RuleScope {
    /// One call to a model.
    #[default]
    Span,
    Trace,
    Session,
}

impl RuleScope {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// All of these must match. A value that ends in `*` matches by its start.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Match {
    /// The model that the application called.
    model: Option<String>,
    /// The application's `service.name`.
    service: Option<String>,
    /// Tags or a span's attributes, each with its value.
    #[serde(default)]
    tags: BTreeMap<String, String>,
    /// Slices that the job must be in, such as `tool=search` or `tool_error=*`.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    slices: Vec<Slice>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Unit {
    #[default]
    Id,
    /// A job without a session goes by its id.
    Session,
}

fn full_sample() -> f64 {
    1.0
}

impl Rule {
    /// A rule that takes every record of a file. Without a `rubric`, each job must name its own.
    pub fn for_a_file(
        rubric: Option<String>,
        map: Mapping,
        scope: RuleScope,
        tool_calls: bool,
    ) -> Self {
        Self {
            name: String::new(),
            only: Match::default(),
            rubrics: Vec::from_iter(rubric),
            sample: 1.0,
            sample_by: Unit::Id,
            always: Vec::new(),
            feedback_seconds: None,
            map,
            schema: None,
            scope,
            idle_seconds: None,
            tool_calls: tool_calls.then_some(true),
            max_evidence_bytes: None,
        }
    }

    /// Validates the rule. The error says which key is wrong and what it may be.
    pub fn check(&self) -> Result<(), String> {
        if self.rubrics.is_empty() {
            return Err("`rubrics` is empty".to_owned());
        }
        if !(0.0..=1.0).contains(&self.sample) {
            return Err("`sample` is a share from 0 to 1".to_owned());
        }
        if self.idle_seconds.is_some_and(|idle| !(0.0..=LONGEST_IDLE.into()).contains(&idle)) {
            return Err(format!("`idle_seconds` is from 0 to {LONGEST_IDLE}"));
        }
        if self.map.0.contains_key("id") && self.scope != RuleScope::Span {
            return Err(
                "`map.id` is for `scope = \"span\"`; a late span must find its job by its id"
                    .to_owned(),
            );
        }
        if self.tool_calls.is_some() && self.scope != RuleScope::Span {
            return Err(
                "`tool_calls` is for `scope = \"span\"`; a trace has them in `steps`".to_owned()
            );
        }
        if self.max_evidence_bytes.is_some() && self.scope == RuleScope::Span {
            return Err(
                "`max_evidence_bytes` is for `scope = \"trace\"` or `\"session\"`; a call \
                        has no documents, steps or turns"
                    .to_owned(),
            );
        }
        let allowed = LEAST_EVIDENCE_BYTES as i64..=JOB_BYTES as i64;
        if self.max_evidence_bytes.is_some_and(|bytes| !allowed.contains(&bytes)) {
            return Err(format!(
                "`max_evidence_bytes` is from {LEAST_EVIDENCE_BYTES} to {JOB_BYTES}, which is the \
                 limit on a whole job"
            ));
        }
        let of_a_category = |slice: &&Slice| matches!(slice.kind, SliceKind::Category(_));
        if let Some(slice) = self.only.slices.iter().chain(&self.always).find(of_a_category) {
            return Err(format!(
                "`{slice}` is known only after a judge has read the sample, so no rule can choose \
                 by it; a rubric with `follows` runs on another's low scores"
            ));
        }
        if let Some(slice) = self.only.slices.iter().find(|slice| slice.kind.is_a_score()) {
            return Err(format!(
                "`{slice}` may come after its job, so list it under `always`; with `sample = 0`, \
                 nothing else is judged"
            ));
        }
        if self.always.iter().map(|slice| slice.to_string().len() + 4).sum::<usize>() > ALWAYS_BYTES
        {
            return Err(format!("`always` is longer than the limit of {ALWAYS_BYTES} bytes"));
        }
        match self.feedback_seconds {
            Some(_) if !self.holds_jobs() => {
                return Err(
                    "`feedback_seconds` needs a slice such as `score:thumbs=0` in `always`"
                        .to_owned(),
                );
            }
            Some(seconds) if !(0.0..=LONGEST_IDLE.into()).contains(&seconds) => {
                return Err(format!("`feedback_seconds` is from 0 to {LONGEST_IDLE}"));
            }
            _ => {}
        }
        self.rubrics.iter().try_for_each(|rubric| rubric.parse::<RubricRef>().map(drop))?;
        self.schema.iter().try_for_each(check_schema)
    }

    /// Whether traffic meets every condition of the rule. `value_of` looks up the traffic's
    /// `model`, its `service` or one of its tags.
    pub(crate) fn matches(&self, mut value_of: impl FnMut(&str) -> Option<String>) -> bool {
        self.conditions()
            .all(|(name, wanted)| value_of(name).is_some_and(|it| satisfies(&it, wanted)))
    }

    /// Whether the rule's `match` has slices, beside its [`Self::conditions`].
    pub fn has_slices(&self) -> bool {
        !self.only.slices.is_empty()
    }

    /// Whether a job is in all the slices of the rule's `match`. Those can be checked only once the
    /// job is made.
    pub(crate) fn has_slices_of(&self, job: &Job) -> bool {
        self.only.slices.iter().all(|slice| slice.holds(job))
    }

    /// The conditions of the rule's `match`, each as a name and the value that it must have.
    pub fn conditions(&self) -> impl Iterator<Item = (&str, &str)> {
        let Match { model, service, tags, .. } = &self.only;
        let named = [("model", model), ("service", service)]
            .into_iter()
            .filter_map(|(name, wanted)| Some((name, wanted.as_deref()?)));
        named.chain(tags.iter().map(|(name, wanted)| (name.as_str(), wanted.as_str())))
    }

    /// How long the rule waits after the last new span, or `None` if it does not wait.
    pub fn idle(&self) -> Option<Duration> {
        let usual = match self.scope {
            RuleScope::Span => None,
            RuleScope::Trace => Some(30.0),
            RuleScope::Session => Some(1800.0),
        };
        Duration::try_from_secs_f64(self.idle_seconds.or(usual)?).ok()
    }

    /// The limit on the text in each of a job's `context`, `steps` and `turns`.
    pub(crate) fn evidence_bytes(&self) -> usize {
        self.max_evidence_bytes.map_or(EVIDENCE_BYTES, |bytes| bytes as usize)
    }

    /// Whether a rubric only checks the output against a schema. This goes by the rubric's name,
    /// because an intake does not load rubrics.
    pub(crate) fn checks_shape(rubric: Option<&str>) -> bool {
        rubric.is_some_and(|name| name.starts_with("output_conformance"))
    }

    /// The rule's rubrics, parsed. [`Rule::check`] refuses any that does not parse.
    pub fn references(&self) -> impl Iterator<Item = RubricRef> {
        self.rubrics.iter().filter_map(|rubric| rubric.parse().ok())
    }

    /// How the rule samples its traffic.
    pub fn chance(&self) -> Chance {
        Chance { rate: self.sample, by_session: self.sample_by == Unit::Session }
    }

    /// What is judged whatever the draw, if the rule lists anything.
    pub fn always(&self) -> Option<Box<Always>> {
        let wait_seconds = self.feedback_seconds.unwrap_or(USUAL_FEEDBACK_SECONDS);
        self.has_always().then(|| Box::new(Always { slices: self.always.clone(), wait_seconds }))
    }

    pub(crate) fn has_always(&self) -> bool {
        !self.always.is_empty()
    }

    /// Whether the rule's jobs are kept for an outside score.
    pub fn holds_jobs(&self) -> bool {
        self.always.iter().any(|slice| slice.kind.is_a_score())
    }

    /// Whether it does so without the config saying for how long.
    pub fn holds_jobs_for_the_usual_time(&self) -> bool {
        self.holds_jobs() && self.feedback_seconds.is_none()
    }

    /// Whether a worker must get the job even if it is not drawn, to judge it or to hold it.
    pub(crate) fn may_always_judge(&self, job: &Job) -> bool {
        self.holds_jobs() || self.always.iter().any(|slice| slice.holds(job))
    }

    /// How a job is sampled, which the first rule for it decides. A job with no rule is always
    /// scored.
    pub fn chance_of(rules: &[Self], job: &Job) -> Chance {
        Self::first_for(rules, job).map_or(Chance::CERTAIN, Self::chance)
    }

    /// The first rule that lists the job's rubric and matches it.
    pub fn first_for<'a>(rules: &'a [Self], job: &Job) -> Option<&'a Self> {
        let value_of = |name: &str| {
            job.tags.get(name).cloned().or_else(|| Some(job.field(name)?.as_str()?.to_owned()))
        };
        rules
            .iter()
            .filter(|rule| rule.lists_rubric_of(job))
            .find(|rule| rule.matches(value_of) && rule.has_slices_of(job))
    }

    /// Whether the job's rubric is one of this rule's, in any version.
    pub fn lists_rubric_of(&self, job: &Job) -> bool {
        fn name(rubric: &str) -> Option<&str> {
            rubric.split('@').next()
        }
        self.rubrics.iter().any(|rubric| name(rubric) == job.rubric.as_deref().and_then(name))
    }
}

/// Whether `value` meets a condition of `match`. A final `*` in `wanted` matches any ending.
pub(crate) fn satisfies(value: &str, wanted: &str) -> bool {
    wanted.strip_suffix('*').map_or(value == wanted, |start| value.starts_with(start))
}
