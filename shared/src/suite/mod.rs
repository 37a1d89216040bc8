//! Suites of test cases for the regression gate, `juror suite`. A suite that would check nothing is
//! refused when it is read.

mod baseline;
mod edit;
mod file;
mod target;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use serde::Deserialize;
use serde_json::{Map, Value, json};
use serde_saphyr::Spanned;

use self::file::{Evaluator, EvaluatorEntry};
pub use self::{
    baseline::{Baseline, Baselines, CaseStatus},
    edit::add_cases,
    file::{Case, Message, Speaker, SuiteFile},
    target::{Reply, Target},
};
use crate::{
    Hasher, Rubric, RubricRef, evaluator,
    limits::{NAME_RULE, clip, is_name},
    yaml,
};

/// How far a case may score below its baseline, unless the suite or the case sets a threshold.
const DEFAULT_THRESHOLD: f64 = 0.1;
const MOST_RUNS: u32 = 20;

/// A validated suite.
pub struct Suite {
    pub name: Option<String>,
    pub cases: Vec<CheckedCase>,
}

/// A validated case, with the suite's defaults applied.
pub struct CheckedCase {
    pub case: Case,
    /// How far the case may score below its baseline and still pass.
    pub threshold: f64,
    /// The score below which the case fails, whatever its baseline.
    pub pass_mark: Option<f64>,
    /// Each scorer of the case, with its share of the score.
    pub scorers: Vec<(Scorer, f64)>,
    /// The keys that the case sets but none of its evaluators reads, which deserve a warning.
    pub unread: Vec<&'static str>,
}

/// What scores a case's reply.
pub enum Scorer {
    /// A built-in evaluator, wrapped in a rubric that has only that evaluator.
    BuiltIn(Arc<Rubric>),
    /// A rubric that the suite refers to by name.
    Named(RubricRef),
}

/// The rubrics that have been built for built-in evaluators, by their YAML, so that cases share
/// them.
type BuiltIns = HashMap<String, Arc<Rubric>>;

impl Suite {
    /// Whether a text is of a suite that is yet to get its first case.
    pub fn has_no_cases(source: &str) -> bool {
        source.lines().all(edit::is_blank) || edit::empty_list_in(source).is_some()
    }

    pub fn from_yaml(source: &str) -> Result<Self, String> {
        let file = read(source)?;
        if file.version.is_some_and(|version| version != 1) {
            return Err("`version` must be 1".to_owned());
        }
        if file.cases.is_empty() {
            return Err("it has no cases".to_owned());
        }
        let mut ids = HashSet::new();
        let mut built_ins = BuiltIns::new();
        let cases = file.cases.iter().map(|case| {
            let checked = match ids.insert(&case.id) {
                true => check(case, &file, &mut built_ins),
                false => Err("another case has this id".to_owned()),
            };
            checked.map_err(|why| case.blame(why))
        });
        Ok(Self { cases: cases.collect::<Result<_, _>>()?, name: file.name.or(file.id) })
    }
}

/// A suite's text, parsed only far enough to locate its cases.
struct Layout {
    /// Whether the text is a bare list of cases.
    is_list: bool,
    /// Each case with its location in the text. It is empty if the cases cannot be found.
    cases: Vec<Spanned<Value>>,
}

fn layout(source: &str) -> Result<Layout, String> {
    #[derive(Deserialize)]
    struct Cases {
        cases: Vec<Spanned<Value>>,
    }
    let is_list = yaml::read::<Value>(source).map_err(|error| error.to_string())?.is_array();
    let cases =
        if is_list { yaml::read(source) } else { yaml::read(source).map(|it: Cases| it.cases) };
    Ok(Layout { is_list, cases: cases.unwrap_or_default() })
}

/// Parses a suite's text. An error inside a case names that case.
fn read(source: &str) -> Result<SuiteFile, String> {
    let Layout { is_list, cases } = layout(source)?;
    let file = match is_list {
        true => yaml::read(source).map(|cases| SuiteFile { cases, ..SuiteFile::default() }),
        false => yaml::read(source),
    };
    file.map_err(|error| {
        // Unless the suite is a bare list, an error in column 1 is in one of the suite's own keys.
        let location = error.location.filter(|at| at.column() > 1 || is_list);
        let case =
            location.and_then(|at| cases.iter().rfind(|it| it.referenced.line() <= at.line()));
        match case.and_then(|case| case.value.get("id")) {
            Some(id) => format!("case `{}`: {error}", crate::job::as_text(id)),
            None => error.to_string(),
        }
    })
}

/// Validates one case, and fills in the suite's defaults.
fn check(case: &Case, suite: &SuiteFile, built_ins: &mut BuiltIns) -> Result<CheckedCase, String> {
    let threshold = case.threshold.or(suite.default_threshold).unwrap_or(DEFAULT_THRESHOLD);
    let pass_mark = case.pass_mark.or(suite.pass_mark);
    let evaluators = case.evaluators.as_ref().unwrap_or(&suite.evaluators);
    let evaluators: Vec<_> = evaluators.iter().map(EvaluatorEntry::full).collect();
    let uses = |name| evaluators.iter().any(|evaluator| evaluator.name == name);
    let mistakes = [
        (case.id.trim().is_empty(), "its `id` is empty"),
        (
            case.input.is_some() == case.messages.is_some(),
            "give exactly one of `input` and `messages`",
        ),
        (case.messages.as_ref().is_some_and(Vec::is_empty), "`messages` is empty"),
        (!(0.0..=1.0).contains(&threshold), "a threshold is from 0 to 1"),
        (pass_mark.is_some_and(|mark| !(0.0..=1.0).contains(&mark)), "a pass mark is from 0 to 1"),
        (
            case.context.is_some() && case.documents.is_some(),
            "give `context` or `documents`, not both",
        ),
        (case.runs.is_some_and(|runs| !(1..=MOST_RUNS).contains(&runs)), "`runs` is from 1 to 20"),
        (case.max_tokens == Some(0), "`maxTokens` is at least 1"),
        (evaluators.is_empty(), "it has no evaluator; list `evaluators` here or for the suite"),
        (uses("json-schema") && case.schema.is_none(), "`json-schema` needs a `schema`"),
        (uses("exact-match") && case.expected.is_none(), "`exact-match` needs `expected`"),
        (uses("rubric-checklist") && case.rubric.is_none(), "`rubric-checklist` needs a `rubric`"),
        (
            uses("llm-judge")
                && [&case.criteria, &case.expected]
                    .into_iter()
                    .flatten()
                    .all(|text| text.trim().is_empty()),
            "`llm-judge` needs `criteria` or `expected`",
        ),
    ];
    if let Some((_, mistake)) = mistakes.iter().find(|(made, _)| *made) {
        return Err((*mistake).to_owned());
    }
    case.schema.iter().try_for_each(evaluator::check_schema)?;
    let shares = evaluator::shares(&evaluators.iter().map(|it| it.weight).collect::<Vec<_>>())?;
    let scorers = evaluators
        .iter()
        .zip(shares)
        .map(|(evaluator, share)| Ok((scorer(evaluator, built_ins)?, share)));
    let scorers: Vec<_> = scorers.collect::<Result<_, String>>()?;
    // A named rubric may read any key, so keys are reported as unread only if all scorers are built
    // in.
    let has_rubric = scorers.iter().any(|(scorer, _)| matches!(scorer, Scorer::Named(_)));
    let keys = [
        ("schema", case.schema.is_some(), "json-schema"),
        ("criteria", case.criteria.is_some(), "llm-judge"),
        ("rubric", case.rubric.is_some(), "rubric-checklist"),
    ];
    let unread =
        keys.into_iter().filter(|(_, is_given, reader)| *is_given && !has_rubric && !uses(reader));
    Ok(CheckedCase {
        case: case.clone(),
        threshold,
        pass_mark,
        scorers,
        unread: unread.map(|key| key.0).collect(),
    })
}

/// Resolves an evaluator's name to a built-in evaluator, or else to a reference to a rubric.
fn scorer(
    Evaluator { name, options, .. }: &Evaluator,
    built_ins: &mut BuiltIns,
) -> Result<Scorer, String> {
    // `regex` and `contains` need settings that only a rubric has, so in a suite those names refer
    // to rubrics.
    let kind = serde_json::from_value(json!(name))
        .ok()
        .filter(|kind| !matches!(kind, crate::Evaluator::Regex | crate::Evaluator::Contains));
    let mut source = format!("name: {name}\nevaluators: [{name}]\n");
    if let Some(judge) = &options.judge {
        let key = match kind {
            _ if !is_name(judge) => return Err(format!("`options.judge`: {NAME_RULE}")),
            Some(crate::Evaluator::CosineSimilarity) => "embedder",
            Some(crate::Evaluator::LlmJudge | crate::Evaluator::RubricChecklist) => "judge",
            _ => return Err(format!("`{name}` takes no options")),
        };
        source += &format!("{key}: '{judge}'\n");
    }
    match kind {
        None => return name.parse().map(Scorer::Named),
        Some(crate::Evaluator::LlmJudge) => source += include_str!("llm_judge.yaml"),
        Some(_) => {}
    }
    let build = |source: &String| {
        Rubric::from_yaml(source).expect("the built-in evaluators are tested").into()
    };
    Ok(Scorer::BuiltIn(built_ins.entry(source).or_insert_with_key(build).clone()))
}

impl Case {
    /// Makes an error message that names this case.
    pub fn blame(&self, why: impl std::fmt::Display) -> String {
        format!("case `{}`: {why}", clip(&self.id, 80))
    }

    /// Hashes how a reply is measured, leaving out what produces the reply, such as the input. A
    /// baseline with a different hash is stale. `judging` describes the rubrics, with their shares
    /// and their judges.
    pub fn measuring(&self, judging: &Value) -> String {
        Hasher::new("measuring").fields(&self.reference_fields()).json(judging).finish().short()
    }

    /// Returns the fields that a reply is judged against, under the names that a job uses. Trailing
    /// whitespace is trimmed, since a YAML block may or may not end in a line break.
    fn reference_fields(&self) -> Map<String, Value> {
        let text = |text: &Option<String>| json!(text.as_deref().map(str::trim_end));
        let fields = [
            ("expected", text(&self.expected)),
            ("criteria", text(&self.criteria)),
            ("context", text(&self.context)),
            ("context", json!(self.documents)),
            ("steps", json!(self.steps)),
            ("schema", json!(self.schema)),
            ("checklist", json!(self.rubric)),
        ];
        fields
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| (name.to_owned(), value))
            .collect()
    }
}
