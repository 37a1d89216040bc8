//! The two APIs of decision models, which answer typed questions with probabilities: TypeSafe's
//! `systemone`, which llama.cpp speaks too, and OpenAI's `decisions`.

use juror_base::config::{Api, JudgeConfig};
use juror_core::{Answers, TypedQuestion, Usage};
use serde_json::{Map, Value, json};

use super::Fault;

/// The name of the question at this index.
fn name(index: usize) -> String {
    format!("q{}", index + 1)
}

fn level_name(score: &i64) -> String {
    format!("Score {score}")
}

/// The body of a request, in which `state` is what the questions are about.
pub(super) fn body(config: &JudgeConfig, state: &str, questions: &[TypedQuestion]) -> Value {
    let named = questions.iter().enumerate().map(|(index, question)| (name(index), question));
    if config.api == Api::SystemOne {
        let questions = Map::from_iter(named.map(|(name, it)| (name, systemone_question(it))));
        return json!({"model": config.model, "state": state, "questions": questions});
    }
    let questions = Vec::from_iter(named.map(|(name, it)| openai_question(name, it)));
    json!({"model": config.model, "input": state, "questions": questions})
}

fn systemone_question(TypedQuestion { instructions, answers }: &TypedQuestion) -> Value {
    let (kind, criteria) = match answers {
        Answers::NoOrYes => return json!({"type": "noul", "instructions": instructions}),
        Answers::OneOf(choices) => {
            let described = |(name, about): &(String, Option<String>)| {
                (name.clone(), json!(about.as_ref().unwrap_or(name)))
            };
            ("choice", Value::Object(choices.iter().map(described).collect()))
        }
        Answers::Levels(levels) => ("score", levels.iter().map(level_name).collect()),
    };
    json!({"type": kind, "instructions": instructions, "criteria": criteria})
}

fn openai_question(name: String, TypedQuestion { instructions, answers }: &TypedQuestion) -> Value {
    let mut question = json!({"type": "predicate", "name": name, "instructions": instructions});
    match answers {
        Answers::NoOrYes => {}
        Answers::OneOf(choices) => {
            let described = |(name, about): &(String, Option<String>)| json!({"value": name, "description": about.as_ref().unwrap_or(name)});
            question["type"] = "choice".into();
            question["choices"] = choices.iter().map(described).collect();
        }
        Answers::Levels(levels) => {
            let level =
                |score| json!({"label": level_name(score), "description": level_name(score)});
            question["type"] = "score".into();
            question["levels"] = levels.iter().map(level).collect();
        }
    }
    question
}

/// Reads, for each question, the probability of each of its answers.
pub(super) fn probabilities(
    body: &Value,
    questions: &[TypedQuestion],
) -> Result<Vec<Vec<f64>>, Fault> {
    let answers = body.get("answers").ok_or_else(Fault::unrecognised)?;
    let read = |(index, question): (usize, &TypedQuestion)| {
        let name = name(index);
        let in_order =
            answers.get(index).filter(|it| it["name"].as_str().is_none_or(|it| it == name));
        let malformed = |what| Fault::Malformed(format!("the reply {what} question {}", index + 1));
        let answer = answers.get(&name).or(in_order).ok_or_else(|| malformed("does not answer"))?;
        if answer["type"] == "refusal" {
            return Err(Fault::refused("the decision model declined to answer"));
        }
        of_answer(answer, &question.answers)
            .ok_or_else(|| malformed("has no valid probabilities for"))
    };
    questions.iter().enumerate().map(read).collect()
}

fn of_answer(answer: &Value, answers: &Answers) -> Option<Vec<f64>> {
    if let Answers::NoOrYes = answers {
        let yes = answer.get("noul").or(answer.get("probability"))?.as_f64()?;
        return Some(vec![1.0 - yes, yes]);
    }
    // A level is given by its index from 0. `systemone` has a map, and `decisions` a list.
    let given: Vec<(String, &Value)> = match &answer["probabilities"] {
        Value::Object(by_key) => by_key.iter().map(|(key, it)| (key.clone(), it)).collect(),
        Value::Array(list) => (list.iter())
            .map(|it| (juror_core::as_text(&it["value"]).into_owned(), &it["probability"]))
            .collect(),
        _ => return None,
    };
    let mut probabilities = vec![0.0; answers.count()];
    for (key, probability) in given {
        let index = match answers {
            Answers::OneOf(choices) => choices.iter().position(|(name, _)| *name == key)?,
            _ => key.parse().ok()?,
        };
        *probabilities.get_mut(index)? = probability.as_f64()?;
    }
    Some(probabilities)
}

pub(super) fn usage(usage: &Value) -> Option<Usage> {
    let input_tokens = usage["input_tokens"].as_u64()?;
    let detail = |name: &str| usage["input_tokens_details"][name].as_u64().unwrap_or(0);
    let cache_write_tokens = detail("cache_write_tokens").min(input_tokens);
    Some(Usage {
        input_tokens,
        output_tokens: usage["output_tokens"].as_u64().unwrap_or(0),
        cache_read_tokens: detail("cached_tokens").min(input_tokens - cache_write_tokens),
        cache_write_tokens,
    })
}
