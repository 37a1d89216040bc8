//! Suites for the regression gate. One that would check nothing is refused when it is read.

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
    edit::add_case,
    file::{Case, Message, Speaker, SuiteFile},
    target::{Reply, Target},
};
use crate::{
    EvaluatorKind, Hasher, Job, Rubric, RubricRef, evaluator,
    limits::{NAME_RULE, clip, is_name},
    yaml,
};

const DEFAULT_THRESHOLD: f64 = 0.1;
const MOST_RUNS: u32 = 20;

pub struct Suite {
    pub name: Option<String>,
    pub cases: Vec<CheckedCase>,
}

pub struct CheckedCase {
    pub case: Case,
    pub threshold: f64,
    /// Each with its share of the score.
    pub scorers: Vec<(Scorer, f64)>,
    /// Its keys that no evaluator reads.
    pub unread: Vec<&'static str>,
}

pub enum Scorer {
    /// An evaluator, as a rubric that has only that one.
    BuiltIn(Arc<Rubric>),
    Named(RubricRef),
}

type BuiltIns = HashMap<String, Arc<Rubric>>;

impl Suite {
    pub fn from_yaml(source: &str) -> Result<Self, String> {
        let file = read(source)?;
        if file.version.is_some_and(|version| version != 1) {
            return Err("`version` must be 1".to_owned());
        }
        if file.cases.is_empty() {
            return Err("it has no cases".to_owned());
        }
        let (mut ids, mut built_ins) = (HashSet::new(), BuiltIns::new());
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

/// Each case as it is written, with its place.
fn outline(source: &str) -> Result<(bool, Vec<Spanned<Value>>), String> {
    #[derive(Deserialize)]
    struct Outline {
        cases: Vec<Spanned<Value>>,
    }
    let is_list = yaml::read::<Value>(source).map_err(|error| yaml::explain(&error))?.is_array();
    let cases =
        if is_list { yaml::read(source) } else { yaml::read(source).map(|it: Outline| it.cases) };
    Ok((is_list, cases.unwrap_or_default()))
}

fn read(source: &str) -> Result<SuiteFile, String> {
    let (is_list, cases) = outline(source)?;
    let file = match is_list {
        true => yaml::read(source).map(|cases| SuiteFile { cases, ..SuiteFile::default() }),
        false => yaml::read(source),
    };
    file.map_err(|error| {
        let holds = |case: &&Spanned<Value>| {
            let start = case.referenced;
            error
                .location()
                .is_some_and(|at| start.line() <= at.line() && (at.column() > 1 || is_list))
        };
        match cases.iter().rfind(holds).and_then(|case| case.value.get("id")) {
            Some(id) => format!("case `{}`: {}", crate::job::as_text(id), yaml::explain(&error)),
            None => yaml::explain(&error),
        }
    })
}

fn check(case: &Case, suite: &SuiteFile, built_ins: &mut BuiltIns) -> Result<CheckedCase, String> {
    let threshold = case.threshold.or(suite.default_threshold).unwrap_or(DEFAULT_THRESHOLD);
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
        scorers,
        unread: unread.map(|key| key.0).collect(),
    })
}

fn scorer(
    Evaluator { name, options, .. }: &Evaluator,
    built_ins: &mut BuiltIns,
) -> Result<Scorer, String> {
    let kind = serde_json::from_value(json!(name)).ok();
    let mut source = format!("name: {name}\nevaluators: [{name}]\n");
    if let Some(judge) = &options.judge {
        let key = match kind {
            _ if !is_name(judge) => return Err(format!("`options.judge`: {NAME_RULE}")),
            Some(EvaluatorKind::CosineSimilarity) => "embedder",
            Some(EvaluatorKind::LlmJudge | EvaluatorKind::RubricChecklist) => "judge",
            _ => return Err(format!("`{name}` takes no options")),
        };
        source += &format!("{key}: '{judge}'\n");
    }
    match kind {
        None => return name.parse().map(Scorer::Named),
        Some(EvaluatorKind::LlmJudge) => source += include_str!("llm_judge.yaml"),
        Some(_) => {}
    }
    let build = |source: &String| {
        Rubric::from_yaml(source).expect("the built-in evaluators are tested").into()
    };
    Ok(Scorer::BuiltIn(built_ins.entry(source).or_insert_with_key(build).clone()))
}

impl Case {
    /// A complaint that names this case.
    pub fn blame(&self, why: impl std::fmt::Display) -> String {
        format!("case `{}`: {why}", clip(&self.id, 80))
    }

    /// The job that scores one reply.
    pub fn job(&self, output: &str) -> Job {
        self.job_for(&Reply::plain(output.to_owned()), None)
    }

    /// The job that holds one reply against another, for a pairwise rubric.
    pub fn pair(&self, output: &str, baseline: &str) -> Job {
        self.job_for(&Reply::plain(output.to_owned()), Some(baseline))
    }

    /// Covers how a reply is measured, and nothing that brings the reply about. `judging` stands
    /// for the rubrics with their shares and their judges.
    pub fn measuring(&self, judging: &Value) -> String {
        Hasher::new("measuring").fields(&self.yardsticks()).json(judging).finish().short()
    }

    /// What a reply is held against. Whether a block of YAML ends in a line break is no part of it.
    fn yardsticks(&self) -> Map<String, Value> {
        let text = |text: &Option<String>| json!(text.as_deref().map(str::trim_end));
        let fields = [
            ("expected", text(&self.expected)),
            ("criteria", text(&self.criteria)),
            ("context", text(&self.context)),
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
