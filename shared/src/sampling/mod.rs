//! Which traffic is scored. Every process, and every replay, makes the same choice.

mod pacing;

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::{EnumString, IntoStaticStr};

pub use self::pacing::{Demand, Pacer};
use crate::{Hasher, Job, RubricRef, evaluator, traffic::Mapping};

/// A week.
const LONGEST_IDLE: u32 = 604_800;

/// Chooses traffic, and the rubrics that score it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// For metrics. `rule-N` by default.
    #[serde(default)]
    pub name: String,
    /// Without one, all traffic matches.
    #[serde(default, rename = "match")]
    only: Match,
    /// Each of them scores what the rule chooses.
    pub rubrics: Vec<String>,
    /// The share that is scored, from 0 to 1.
    #[serde(default = "all")]
    sample: f64,
    /// With `session`, a conversation is scored whole or not at all. `id` by default.
    #[serde(default)]
    sample_by: Unit,
    #[serde(default)]
    pub map: Mapping,
    /// The JSON Schema for traffic that brings none, as a table or as JSON text.
    pub schema: Option<Value>,
    #[serde(default)]
    pub scope: RuleScope,
    /// A trace or a session is judged after this long with no new span: 30 for a trace, and 1800 for
    /// a session. With it, a rule for spans also waits for ancestors that come in a later request.
    #[schemars(range(min = 0, max = LONGEST_IDLE))]
    idle_seconds: Option<f64>,
    /// Whether each tool call's arguments are a job too. True for rubrics whose names start with
    /// `output_conformance`.
    pub(crate) tool_calls: Option<bool>,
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
#[non_exhaustive]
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
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Unit {
    #[default]
    Id,
    /// A job without a session goes by its id.
    Session,
}

fn all() -> f64 {
    1.0
}

/// The chance that a job has of being scored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chance {
    pub rate: f64,
    pub by_session: bool,
}

impl Chance {
    pub const CERTAIN: Self = Self { rate: 1.0, by_session: false };

    /// A job has one place from 0 to 1, so lower rates nest inside higher ones.
    pub fn takes(self, job_id: &str, session: Option<&str>) -> bool {
        let unit = session.filter(|_| self.by_session).unwrap_or(job_id);
        self.rate >= 1.0 || Hasher::new("sampling").part(unit).finish().fraction() < self.rate
    }
}

impl Rule {
    /// One for all of a file, whose jobs name their own rubrics if it has none.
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
            map,
            schema: None,
            scope,
            idle_seconds: None,
            tool_calls: tool_calls.then_some(true),
        }
    }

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
        self.rubrics.iter().try_for_each(|rubric| rubric.parse::<RubricRef>().map(drop))?;
        self.schema.iter().try_for_each(evaluator::check_schema)
    }

    /// `label` gives the traffic's model, its service or one of its tags.
    pub fn matches(&self, label: impl Fn(&str) -> Option<String>) -> bool {
        self.conditions().all(|(name, wanted)| label(name).is_some_and(|it| satisfies(&it, wanted)))
    }

    /// Each label that it matches by, and the value that it wants.
    pub(crate) fn conditions(&self) -> impl Iterator<Item = (&str, &str)> {
        let Match { model, service, tags } = &self.only;
        let named = [("model", model), ("service", service)]
            .into_iter()
            .filter_map(|(name, wanted)| Some((name, wanted.as_deref()?)));
        named.chain(tags.iter().map(|(name, wanted)| (name.as_str(), wanted.as_str())))
    }

    /// How long it waits for more spans, if it does.
    pub fn idle(&self) -> Option<Duration> {
        let usual = match self.scope {
            RuleScope::Span => None,
            RuleScope::Trace => Some(30.0),
            RuleScope::Session => Some(1800.0),
        };
        Duration::try_from_secs_f64(self.idle_seconds.or(usual)?).ok()
    }

    /// The name is all that an intake knows of a rubric.
    pub(crate) fn checks_shape(rubric: Option<&str>) -> bool {
        rubric.is_some_and(|name| name.starts_with("output_conformance"))
    }

    pub fn references(&self) -> impl Iterator<Item = RubricRef> {
        self.rubrics.iter().filter_map(|rubric| rubric.parse().ok())
    }

    pub fn chance(&self) -> Chance {
        Chance { rate: self.sample, by_session: self.sample_by == Unit::Session }
    }

    /// By the first rule that lists the job's rubric and matches it. With none, the job is scored.
    pub fn chance_of(rules: &[Self], job: &Job) -> Chance {
        Self::first_for(rules, job).map_or(Chance::CERTAIN, Self::chance)
    }

    /// The first rule that lists the job's rubric and matches it.
    pub fn first_for<'a>(rules: &'a [Self], job: &Job) -> Option<&'a Self> {
        fn name(rubric: &str) -> Option<&str> {
            rubric.split('@').next()
        }
        let lists = |rule: &&Self| {
            rule.rubrics.iter().any(|rubric| name(rubric) == job.rubric.as_deref().and_then(name))
        };
        let label = |name: &str| {
            job.tags.get(name).cloned().or_else(|| Some(job.field(name)?.as_str()?.to_owned()))
        };
        rules.iter().filter(lists).find(|rule| rule.matches(label))
    }
}

pub(crate) fn satisfies(value: &str, wanted: &str) -> bool {
    wanted.strip_suffix('*').map_or(value == wanted, |start| value.starts_with(start))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::{Rollout, Stage, Trial};

    fn taken(rate: f64, by_session: bool) -> BTreeSet<u32> {
        (0..10_000)
            .filter(|id| {
                Chance { rate, by_session }.takes(&id.to_string(), Some(&format!("s{}", id / 10)))
            })
            .collect()
    }

    #[test]
    fn lower_rates_nest_sessions_stay_whole_and_a_canary_draws_apart() {
        let tenth = taken(0.1, false);
        assert!((900..1100).contains(&tenth.len()) && tenth.is_subset(&taken(0.3, false)));
        assert!(taken(0.0, false).is_empty());
        let sessions = taken(0.1, true);
        assert_eq!(
            sessions.len(),
            10 * sessions.iter().map(|id| id / 10).collect::<BTreeSet<_>>().len()
        );

        let mut rollout = Rollout::default();
        rollout.start(Trial { stage: Stage::Canary, version: 2, percent: 10.0 });
        let canaries =
            tenth.iter().filter(|id| rollout.version_for("r", &id.to_string(), None) == 2);
        assert!((60..140).contains(&canaries.count()));
    }
}
