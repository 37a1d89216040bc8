//! Which rubrics each kind of judge can answer.

use std::collections::BTreeMap;

use juror_base::config::{Api, JudgeConfig};
use juror_core::{Evaluator, Rubric, RubricKind};

/// llama.cpp takes no more levels than this for one question.
const MOST_LEVELS: f64 = 10.0;

/// Fails unless the rubric's judges, and their fallbacks, can answer it. A judge that `judges`
/// lacks is taken for a chat model, since a file may be checked where its judge is not configured.
pub fn check_abilities(
    judges: &BTreeMap<String, JudgeConfig>,
    rubric: &Rubric,
) -> Result<(), String> {
    let api_of = |name: &str| judges.get(name).map_or(Api::OpenAi, |judge| judge.api);
    for seat in rubric.every_judge() {
        let fallback = judges.get(seat).and_then(|judge| judge.fallback.as_deref());
        for judge in [seat].into_iter().chain(fallback) {
            can_answer((judge, api_of(judge)), seat, rubric)?;
        }
    }
    Ok(())
}

/// Fails unless a judge can do what the rubric asks of the judge `seat`, which is the same judge or
/// the one that it stands in for.
pub fn can_answer((judge, api): (&str, Api), seat: &str, rubric: &Rubric) -> Result<(), String> {
    let Some(why) = objection(api, seat, rubric) else { return Ok(()) };
    Err(format!("the judge `{judge}` cannot answer the rubric `{}`: {why}", rubric.name()))
}

fn objection(api: Api, seat: &str, rubric: &Rubric) -> Option<&'static str> {
    let embeds = rubric.embedder() == Some(seat);
    if rubric.needs_a_service() && api != Api::Http && !embeds {
        return Some("`llm-judge` needs a `prompt`, unless its judge has `api = \"http\"`");
    }
    if api.is_for_chat() {
        return None;
    }
    let asks_a_question = rubric.has(Evaluator::LlmJudge);
    let scale = rubric.verdict_scale();
    let objections = [
        (embeds, "it gives no embeddings"),
        (rubric.reasons_from() == Some(seat), "`reasons_from` needs a chat model"),
        (rubric.drafts_kinds(), "drafting needs a chat model"),
        (rubric.kind() == RubricKind::Pairwise, "a pairwise rubric needs a chat model"),
        (
            api == Api::Http && rubric.has(Evaluator::RubricChecklist),
            "a service gets the job alone, and no checklist",
        ),
        (
            api.is_for_decisions()
                && asks_a_question
                && scale.category == juror_core::Category::Continuous
                && rubric.kind() != RubricKind::Categorical,
            "a decision model chooses among fixed answers; make the rubric binary, ordinal or categorical",
        ),
        (
            api.is_for_decisions()
                && asks_a_question
                && rubric.kind() != RubricKind::Categorical
                && scale.range() >= MOST_LEVELS,
            "a decision model takes a `scale` of at most 10 scores",
        ),
    ];
    objections.into_iter().find_map(|(holds, why)| holds.then_some(why))
}
