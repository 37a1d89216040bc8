//! Turns a rubric file into a rubric, or says which key is wrong.

use std::collections::HashMap;

use serde_json::json;

use super::{Jury, Next, Prompting, Role, Rubric, RubricError, RubricFile, RubricKind};
use crate::{
    Category, Evaluator, Hasher, Scale, VerdictSchema,
    evaluator::{self, Checklist, TextMatch, Texts},
    limits::{NAME_RULE, is_name},
    template::Templates,
    verdict::{Choices, Form},
};

/// Validates a rubric that a person has written: builds it, and then tries out its templates and
/// examples.
pub(super) fn check(file: RubricFile) -> Result<Rubric, RubricError> {
    let rubric = build(RubricFile { declines_audits: true, ..file })?;
    if let Some(prompting) = rubric.prompting.as_ref().filter(|it| it.has_a_prompt) {
        prompting.templates.try_out().map_err(RubricError)?;
        let reads = ["a", "b", "output", "baseline"].map(|field| prompting.templates.reads(field));
        if rubric.kind() == RubricKind::Pairwise && reads != [true, true, false, false] {
            return Err(at("prompt")(
                "a pairwise rubric shows `a` and `b`, and never `output` or `baseline`, which would tell the judge which is which",
            ));
        }
    }
    if let Some(jury) = rubric.jury.as_ref().filter(|jury| jury.escalate_to.is_none()) {
        let set = [("min_confidence", jury.min_confidence.is_some()), ("audit", jury.audit > 0.0)];
        if let Some((key, _)) = set.into_iter().find(|(_, is_set)| *is_set) {
            return Err(at(key)("it needs `escalate_to`"));
        }
    }
    if let Some(share) = rubric.file.certified_agreement {
        match share {
            _ if !rubric.escalates() => {
                return Err(at("certified_agreement")("it needs `escalate_to`"));
            }
            0.0..=1.0 => {}
            _ => return Err(at("certified_agreement")("use 0 to 1")),
        }
    }
    if let Some(why) = rubric.reasons_from().and_then(|_| rubric.why_no_reasons_from()) {
        return Err(at("reasons_from")(why));
    }
    check_following(&rubric)?;
    check_examples(&rubric)?;
    Ok(rubric)
}

/// Checks what can be known of `follows` and of labels with descriptions from this file alone.
fn check_following(rubric: &Rubric) -> Result<(), RubricError> {
    match rubric.follows().map(|follows| &*follows.rubric) {
        Some(leader) if leader == rubric.name() => {
            return Err(at("follows")("a rubric cannot follow itself"));
        }
        Some(leader) if !is_name(leader) => {
            return Err(at("follows")(format!("name a rubric, with no version; {NAME_RULE}")));
        }
        Some(_) if rubric.role() != Role::Info => {
            return Err(at("role")(
                "a follower sees only failures, so its mean cannot decide; remove it",
            ));
        }
        _ => {}
    }
    let needs_scores = [
        ("role", rubric.role() != Role::Info),
        ("no_reply", rubric.no_reply().is_some()),
        ("empty_reply", rubric.empty_reply().is_some()),
        ("evaluators", rubric.evaluators.len() > 1),
    ];
    match needs_scores.into_iter().find(|(_, is_set)| *is_set && !rubric.has_scores()) {
        Some((key, _)) => Err(at(key)("labels with descriptions give no score; remove it")),
        None => Ok(()),
    }
}

/// Builds a rubric without running its templates or examples, so that a stored version still opens
/// if a later release checks new rubrics more strictly.
pub(super) fn build(mut file: RubricFile) -> Result<Rubric, RubricError> {
    for (key, name) in [
        ("name", Some(&file.name)),
        ("judge", file.judge.as_ref()),
        ("embedder", file.embedder.as_ref()),
        ("reasons_from", file.reasons_from.as_ref()),
    ] {
        if name.is_some_and(|name| !is_name(name)) {
            return Err(at(key)(NAME_RULE));
        }
    }
    // Normalise what must not change the digest: trailing whitespace in a template, and the order
    // of a schema's keys.
    for template in [&mut file.system, &mut file.prompt].into_iter().flatten() {
        template.truncate(template.trim_end().len());
    }
    file.declines_audits &= file.audit == Some(0.0) && file.escalate_to.is_some();
    if let Some(schema) = &mut file.schema {
        schema.sort_all_objects();
        evaluator::check_schema(schema).map_err(RubricError)?;
    }

    // Work out the scale. A rubric is "graded" if its evaluators can score between 0 and 1.
    let evaluators = evaluators(&file).map_err(at("evaluators"))?;
    let has = |wanted| evaluators.iter().any(|(kind, _)| *kind == wanted);
    let judged = has(Evaluator::LlmJudge);
    let graded =
        evaluators.len() > 1 || has(Evaluator::RubricChecklist) || has(Evaluator::CosineSimilarity);
    check_keys_are_used(&file, has)?;
    let choices = file.labels.as_ref().map(Choices::new).transpose().map_err(at("labels"))?;
    let verdict_scale = verdict_scale(&file, choices.as_ref(), judged, graded)?;
    // Compile what each evaluator needs.
    let checklist =
        file.checklist.as_deref().map(Checklist::new).transpose().map_err(at("checklist"))?;
    let form = match &choices {
        _ if file.drafts_kinds => Form::Kinds,
        Some(choices) => Form::Choice(choices.clone()),
        None if file.category == Some(RubricKind::Pairwise) => Form::Winner,
        None => Form::Score(verdict_scale),
    };
    let prompting = judged.then(|| prompting(&file, form)).transpose()?;
    let patterns = TextMatch::patterns(Texts::all(&file.regex), Texts::all(&file.not_regex))
        .map_err(at("regex"))?;
    let words = TextMatch::words(Texts::all(&file.contains), Texts::all(&file.not_contains))
        .map_err(at("contains"))?;
    let jury = Jury::of(&file)?;

    // The digests are computed from the finished rubric, so they are filled in last.
    let mut rubric = Rubric {
        file,
        digest: String::new(),
        evaluators,
        verdict_scale,
        prompting,
        checklist,
        choices,
        patterns,
        words,
        jury,
        lone_digests: HashMap::new(),
    };
    for (key, score) in [("no_reply", rubric.no_reply()), ("empty_reply", rubric.empty_reply())] {
        if score.is_some_and(|score| !rubric.scale().allows(score)) {
            return Err(at(key)(format!("it must be {}", rubric.scale())));
        }
    }
    let judge = rubric.file.judge.clone().unwrap_or_else(|| "default".to_owned());
    let mut seats = Vec::from_iter(rubric.jury.iter().flat_map(Jury::seats));
    let has_uncached_keys = rubric.reasons_from().is_some() || rubric.empty_reply().is_some();
    seats.extend((seats.is_empty() && has_uncached_keys).then_some(&*judge));
    let alone = |judge: &str| (judge.to_owned(), hash(&scoring_content(&rubric, json!(judge))));
    rubric.lone_digests = seats.into_iter().map(alone).collect();

    // These keys change no judge's verdict, so the cache does without them.
    let mut content =
        scoring_content(&rubric, rubric.jury.as_ref().map_or(json!(judge), |jury| json!(jury)));
    if let Some(writer) = rubric.reasons_from() {
        content["reasons_from"] = writer.into();
    }
    if let Some(score) = rubric.empty_reply() {
        content["empty_reply"] = json!(score);
    }
    if rubric.file.declines_audits {
        content["declines_audits"] = true.into();
    }
    rubric.digest = hash(&content);
    Ok(rubric)
}

/// Refuses a key that none of the rubric's evaluators reads, since its author would think that it
/// applies.
fn check_keys_are_used(
    file: &RubricFile,
    has: impl Fn(Evaluator) -> bool,
) -> Result<(), RubricError> {
    let is_special = matches!(file.category, Some(RubricKind::Categorical | RubricKind::Pairwise));
    let keys = [
        ("checklist", file.checklist.is_some(), Evaluator::RubricChecklist),
        ("checklist_in_one_call", file.checklist_in_one_call, Evaluator::RubricChecklist),
        ("prompt", file.prompt.is_some(), Evaluator::LlmJudge),
        ("system", file.system.is_some(), Evaluator::LlmJudge),
        ("category", is_special, Evaluator::LlmJudge),
        ("jury", file.jury.is_some() && !has(Evaluator::RubricChecklist), Evaluator::LlmJudge),
        ("regex", file.regex.is_some(), Evaluator::Regex),
        ("not_regex", file.not_regex.is_some(), Evaluator::Regex),
        ("contains", file.contains.is_some(), Evaluator::Contains),
        ("not_contains", file.not_contains.is_some(), Evaluator::Contains),
    ];
    if let Some((key, _, user)) = keys.into_iter().find(|(_, is_set, user)| *is_set && !has(*user))
    {
        return Err(at(key)(format!("only `{user}` uses it; list that, or remove this")));
    }
    if has(Evaluator::Regex)
        && Texts::all(&file.regex).is_empty()
        && Texts::all(&file.not_regex).is_empty()
    {
        return Err(at("regex")("the evaluator needs a pattern here, or in `not_regex`"));
    }
    match (file.category == Some(RubricKind::Categorical), file.labels.is_some()) {
        (true, false) => Err(at("labels")(
            "a categorical rubric needs them, such as {resolved: 1, abandoned: 0}",
        )),
        (false, true) => Err(at("labels")("only `category: categorical` uses them")),
        _ if is_special && file.scale.is_some() => {
            Err(at("scale")("this category has its own; remove it"))
        }
        _ => Ok(()),
    }
}

/// Returns a function that makes an error about `key` from a message.
pub(super) fn at<M: std::fmt::Display>(key: &str) -> impl Fn(M) -> RubricError {
    move |message| RubricError(format!("`{key}`: {message}"))
}

/// Returns each of the file's evaluators with its share of the score.
fn evaluators(file: &RubricFile) -> Result<Vec<(Evaluator, f64)>, String> {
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

/// Returns the scale of the judge's verdict. Without `llm-judge` the evaluators fix the scale, and
/// the file may only confirm it.
fn verdict_scale(
    file: &RubricFile,
    choices: Option<&Choices>,
    judged: bool,
    graded: bool,
) -> Result<Scale, RubricError> {
    if let Some(choices) = choices {
        return Scale::new(Category::Continuous, Some(choices.range()))
            .map_err(|_| at("labels")("keep scores within a million of 0"));
    }
    let natural = if graded { Scale::UNIT } else { Scale::BINARY };
    let category = match file.category {
        None if judged && !graded => {
            return Err(at("category")(
                "say whether it is binary, ordinal, continuous, categorical or pairwise",
            ));
        }
        None => natural.category,
        Some(RubricKind::Binary) => Category::Binary,
        Some(RubricKind::Ordinal) => Category::Ordinal,
        Some(RubricKind::Continuous | RubricKind::Categorical | RubricKind::Pairwise) => {
            Category::Continuous
        }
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

fn prompting(file: &RubricFile, form: Form) -> Result<Prompting, RubricError> {
    let prompt = file.prompt.as_deref().filter(|prompt| !prompt.is_empty());
    // Only the config can tell whether the judge is a service, which needs no prompt.
    if prompt.is_none() && (file.system.is_some() || matches!(form, Form::Winner)) {
        return Err(at("prompt")("`llm-judge` needs one"));
    }
    let (has_a_prompt, prompt) = (prompt.is_some(), prompt.unwrap_or_default());
    let templates =
        Templates::compile(file.system.as_deref().unwrap_or(""), prompt).map_err(RubricError)?;
    Ok(Prompting { templates, has_a_prompt, verdict: VerdictSchema::of(form).into() })
}

fn hash(content: &serde_json::Value) -> String {
    format!("sha256:{}", Hasher::new("rubric").json(content).finish())
}

/// Collects everything that can change a score. Defaults are filled in first, so that spelling a
/// default out does not make a new version. `judge` is a judge's name, or a jury.
///
/// Stored versions are identified by its hash, so what it covers for an existing rubric must never
/// change.
fn scoring_content(rubric: &Rubric, judge: serde_json::Value) -> serde_json::Value {
    let Scale { category, min, max } = rubric.verdict_scale;
    let question = rubric.prompting.as_ref().map(|_| {
        json!({
            "judge": judge,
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
    let file = &rubric.file;
    for evaluator in rubric.evaluators() {
        content[evaluator.to_string()] = match evaluator {
            Evaluator::RubricChecklist => {
                json!([judge, rubric.max_output_tokens(), rubric.checklist])
            }
            Evaluator::CosineSimilarity => json!(rubric.judges_for(evaluator)[0]),
            Evaluator::Regex => json!([Texts::all(&file.regex), Texts::all(&file.not_regex)]),
            Evaluator::Contains => {
                json!([Texts::all(&file.contains), Texts::all(&file.not_contains)])
            }
            _ => continue,
        };
    }
    // These keys are hashed only when they are set, so that rubrics without them keep their
    // digests.
    for (key, is_set, value) in [
        ("labels", rubric.choices.is_some(), json!(rubric.choices)),
        ("pairwise", rubric.kind() == RubricKind::Pairwise, json!(true)),
        ("checklist_in_one_call", file.checklist_in_one_call, json!(true)),
        ("no_reply", file.no_reply.is_some(), json!(file.no_reply)),
        ("follows", file.follows.is_some(), json!(file.follows)),
    ] {
        if is_set {
            content[key] = value;
        }
    }
    content
}

/// Checks that every example renders, and that each example which needs no judge gets its stated
/// score.
fn check_examples(rubric: &Rubric) -> Result<(), RubricError> {
    for (index, (example, job)) in rubric.examples().enumerate() {
        let wrong = |message| RubricError(format!("example {}: {message}", index + 1));
        let expected = match (example.score, &example.label) {
            (Some(score), None) if rubric.has_scores() && rubric.scale().allows(score) => score,
            (_, None) if rubric.has_scores() => {
                return Err(wrong(format!("`score` must be {}", rubric.scale())));
            }
            (None, Some(label)) => {
                let listed = rubric.labels().find(|(name, _)| name == label);
                listed.ok_or_else(|| wrong("its `label` is not among `labels`".to_owned()))?.1
            }
            _ => return Err(wrong("give it a `label`, and no `score`".to_owned())),
        };
        let evaluation = job.and_then(|job| rubric.evaluate(&job)).map_err(wrong)?;
        if evaluation.questions.is_empty()
            && let Next::Done(conclusion) = rubric.next(&evaluation, &[])
            && let verdict = conclusion.answer
            && (verdict.score.0 - expected.0).abs() > 0.005
        {
            let score = verdict.score;
            return Err(wrong(format!("it scores {score}, not {expected}: {}", verdict.reason)));
        }
    }
    Ok(())
}
