//! Turns a rubric file into a rubric, or says which key is wrong.

use serde_json::json;

use super::{Prompting, Rubric, RubricError, RubricFile};
use crate::{
    Category, EvaluatorKind, Hasher, Scale, VerdictSchema,
    evaluator::{self, Checklist},
    limits::{NAME_RULE, is_name},
    template::Templates,
};

/// For a file that someone has written.
pub(super) fn check(file: RubricFile) -> Result<Rubric, RubricError> {
    let rubric = build(file)?;
    if let Some(question) = &rubric.question {
        question.templates.try_out().map_err(RubricError)?;
    }
    check_examples(&rubric)?;
    Ok(rubric)
}

/// Runs nothing, so that a stored version still opens if a later release tries rubrics harder.
pub(super) fn build(mut file: RubricFile) -> Result<Rubric, RubricError> {
    for (key, name) in [
        ("name", Some(&file.name)),
        ("judge", file.judge.as_ref()),
        ("embedder", file.embedder.as_ref()),
    ] {
        if name.is_some_and(|name| !is_name(name)) {
            return Err(at(key)(NAME_RULE));
        }
    }
    // Whether a file ends in a line break, and the order of a schema's keys, are not wording.
    for template in [&mut file.system, &mut file.prompt].into_iter().flatten() {
        template.truncate(template.trim_end().len());
    }
    if let Some(schema) = &mut file.schema {
        schema.sort_all_objects();
        evaluator::check_schema(schema).map_err(RubricError)?;
    }

    let evaluators = evaluators(&file).map_err(at("evaluators"))?;
    let has = |wanted| evaluators.iter().any(|(kind, _)| *kind == wanted);
    let judged = has(EvaluatorKind::LlmJudge);
    let graded = evaluators.len() > 1
        || has(EvaluatorKind::RubricChecklist)
        || has(EvaluatorKind::CosineSimilarity);
    let verdict_scale = verdict_scale(&file, judged, graded)?;
    if file.checklist.is_some() && !has(EvaluatorKind::RubricChecklist) {
        return Err(at("checklist")("only `rubric-checklist` uses it; list that, or remove this"));
    }
    let checklist =
        file.checklist.as_deref().map(Checklist::new).transpose().map_err(at("checklist"))?;
    let question = if judged { Some(question(&file, verdict_scale)?) } else { unjudged(&file)? };

    let mut rubric =
        Rubric { file, digest: String::new(), evaluators, verdict_scale, question, checklist };
    rubric.digest = digest(&rubric);
    Ok(rubric)
}

fn at<M: std::fmt::Display>(key: &str) -> impl Fn(M) -> RubricError {
    move |message| RubricError(format!("`{key}`: {message}"))
}

fn evaluators(file: &RubricFile) -> Result<Vec<(EvaluatorKind, f64)>, String> {
    let (kinds, weights): (Vec<_>, Vec<_>) =
        file.evaluators.iter().map(|entry| entry.weighted()).map(|e| (e.name, e.weight)).unzip();
    if kinds.is_empty() {
        return Err("list at least one".to_owned());
    }
    if let Some(index) = (1..kinds.len()).find(|&index| kinds[..index].contains(&kinds[index])) {
        return Err(format!("`{}` is listed twice", kinds[index]));
    }
    Ok(kinds.into_iter().zip(evaluator::shares(&weights)?).collect())
}

fn verdict_scale(file: &RubricFile, judged: bool, graded: bool) -> Result<Scale, RubricError> {
    let natural = if graded { Scale::UNIT } else { Scale::BINARY };
    let category = match file.category {
        None if judged && !graded => {
            return Err(at("category")("say whether it is binary, ordinal or continuous"));
        }
        category => category.unwrap_or(natural.category),
    };
    let scale = Scale::new(category, file.scale).map_err(at("scale"))?;
    if judged {
        Ok(scale)
    } else if scale == natural || category == Category::Binary {
        Ok(natural)
    } else {
        Err(at("category")(format!("these evaluators score {natural}; remove it and `scale`")))
    }
}

fn question(file: &RubricFile, scale: Scale) -> Result<Prompting, RubricError> {
    let prompt = file.prompt.as_deref().filter(|prompt| !prompt.is_empty());
    let prompt = prompt.ok_or_else(|| at("prompt")("`llm-judge` needs one"))?;
    let templates =
        Templates::compile(file.system.as_deref().unwrap_or(""), prompt).map_err(RubricError)?;
    Ok(Prompting { templates, verdict: VerdictSchema::new(scale).into() })
}

/// A prompt that no evaluator sends would look as if it were being applied.
fn unjudged(file: &RubricFile) -> Result<Option<Prompting>, RubricError> {
    match [("prompt", &file.prompt), ("system", &file.system)].iter().find(|(_, t)| t.is_some()) {
        Some((key, _)) => Err(at(key)("only `llm-judge` uses it; list that, or remove this")),
        None => Ok(None),
    }
}

/// Defaults are filled in first, so that spelling one out changes nothing.
fn digest(rubric: &Rubric) -> String {
    let Scale { category, min, max } = rubric.verdict_scale;
    let question = rubric.question.as_ref().map(|_| {
        json!({
            "judge": rubric.judge_for(EvaluatorKind::LlmJudge),
            "max_output_tokens": rubric.max_output_tokens(),
            "system": rubric.file.system.as_deref().unwrap_or(""),
            "prompt": rubric.file.prompt,
        })
    });
    let mut content = json!({
        "name": rubric.name(),
        "scale": [category, min, max],
        "evaluators": rubric.evaluators,
        "schema": rubric.file.schema,
        "question": question,
    });
    for kind in rubric.evaluators() {
        let judge = rubric.judge_for(kind);
        content[kind.to_string()] = match kind {
            EvaluatorKind::RubricChecklist => {
                json!([judge, rubric.max_output_tokens(), rubric.checklist])
            }
            EvaluatorKind::CosineSimilarity => json!(judge),
            _ => continue,
        };
    }
    format!("sha256:{}", Hasher::new("rubric").json(&content).finish())
}

/// Every example must render, and one that needs no judge must get its score.
fn check_examples(rubric: &Rubric) -> Result<(), RubricError> {
    for (index, (example, job)) in rubric.examples().enumerate() {
        let wrong = |message| RubricError(format!("example {}: {message}", index + 1));
        if !rubric.scale().allows(example.score) {
            return Err(wrong(format!("`score` must be {}", rubric.scale())));
        }
        let evaluation = job.and_then(|job| rubric.evaluate(&job)).map_err(wrong)?;
        if let Some((verdict, _)) = rubric.conclude(&evaluation, &[])
            && (verdict.score.0 - example.score.0).abs() > 0.005
        {
            let (score, expected) = (verdict.score, example.score);
            return Err(wrong(format!("it scores {score}, not {expected}: {}", verdict.reason)));
        }
    }
    Ok(())
}
