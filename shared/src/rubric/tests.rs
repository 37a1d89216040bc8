use serde_json::json;

use super::*;
use crate::{Answer, Category, Score, job::tests::job};

const POLITE: &str = "name: polite\ncategory: binary\nprompt: |\n  Polite?\n  {{ output }}\n";

fn digest(source: &str) -> String {
    Rubric::from_yaml(source).unwrap().digest().to_owned()
}

#[test]
fn the_digest_ignores_how_the_file_is_laid_out() {
    for same in [
        POLITE.replace('\n', "\r\n"),
        POLITE.trim_end().to_owned(),
        format!("# A comment\n---\n{POLITE}role: goal\ndescription: Courtesy\n"),
        format!("{POLITE}judge: default\nevaluators: [llm-judge]\nmax_output_tokens: 256\n"),
        format!("{POLITE}scale: [0, 1]\nexamples: [{{job: {{output: Thanks}}, score: 1}}]\n"),
        "prompt: \"Polite?\\n{{ output }}\"\ncategory: binary\nname: polite".to_owned(),
    ] {
        assert_eq!(digest(&same), digest(POLITE), "{same}");
    }
}

#[test]
fn the_digest_covers_all_that_can_change_a_score() {
    let mut digests = vec![digest(POLITE)];
    for other in [
        POLITE.replace("Polite?", "Polite!"),
        POLITE.replace("binary", "continuous"),
        POLITE.replace("binary", "continuous\nscale: [0, 10]"),
        format!("{POLITE}system: Be strict.\n"),
        format!("{POLITE}judge: other\n"),
        format!("{POLITE}max_output_tokens: 64\n"),
        format!("{POLITE}schema: {{type: object}}\n"),
        format!("{POLITE}evaluators: [llm-judge, exact-match]\n"),
        format!("{POLITE}evaluators: [llm-judge, {{name: exact-match, weight: 0.2}}]\n"),
    ] {
        assert!(!digests.contains(&digest(&other)), "{other}");
        digests.push(digest(&other));
    }
}

#[test]
fn the_stored_form_keeps_the_digest() {
    let source = format!("{POLITE}evaluators: [llm-judge, {{name: exact-match, weight: 0.3}}]\n");
    let stored = Rubric::from_yaml(&source).unwrap().to_json();
    assert_eq!(Rubric::from_json(&stored).unwrap().digest(), digest(&source));
}

#[test]
fn a_stored_version_opens_even_if_its_examples_no_longer_pass() {
    let stored = json!({
        "name": "a", "evaluators": ["exact-match"],
        "examples": [{"job": {"output": "a", "expected": "b"}, "score": 1}],
    });
    assert!(Rubric::from_yaml(&stored.to_string()).is_err());
    assert_eq!(Rubric::from_json(&stored.to_string()).unwrap().name(), "a");
}

#[test]
fn mistakes_are_named() {
    let exact = "name: a\nevaluators: [exact-match]\n";
    for (source, cause) in [
        (format!("{POLITE}promt: x\n"), "unknown field `promt`"),
        (format!("{POLITE}name: again\n"), "duplicate"),
        (POLITE.replace("polite", "po.lite"), "`name`: use 1 to 64"),
        (POLITE.replace("category: binary\n", ""), "`category`: say whether"),
        (POLITE.replace("binary", "ordinal"), "`scale`: an ordinal rubric needs one"),
        (POLITE.replace("binary", "ordinal\nscale: [5, 1]"), "min below max"),
        (POLITE.replace("binary", "ordinal\nscale: [0.5, 3]"), "whole numbers"),
        (POLITE.replace("binary", "binary\nscale: [1, 5]"), "scores 0 or 1"),
        (format!("{POLITE}system: {{{{ input }}}}\n"), "quote a value that starts with `{{`"),
        (POLITE.replace("}}", "}"), "line 2 of `prompt`: syntax error"),
        (POLITE.replace("{{ output }}", "{output}"), "nothing of the job"),
        (format!("{POLITE}evaluators: [bleu]\n"), "unknown variant `bleu`"),
        (format!("{POLITE}evaluators: []\n"), "at least one"),
        (format!("{POLITE}evaluators: [llm-judge, llm-judge]\n"), "listed twice"),
        (format!("{POLITE}evaluators: [exact-match]\n"), "`prompt`: only `llm-judge`"),
        (format!("{POLITE}schema: {{type: text}}\n"), "`schema` is not usable"),
        (format!("{POLITE}examples: [{{job: {{output: a}}, score: 2}}]"), "must be 0 or 1"),
        (format!("{exact}category: ordinal\nscale: [1, 5]"), "these evaluators score 0 or 1"),
        (format!("{exact}examples: [{{job: {{output: a, expected: b}}, score: 1}}]"), "scores 0"),
    ] {
        let error = Rubric::from_yaml(&source).unwrap_err().to_string();
        assert!(error.contains(cause), "{error} should say {cause}");
    }
}

/// Returns the conclusion of `rubric`, or `None` if `answers` leave some of its questions
/// unanswered.
fn conclude(rubric: &Rubric, evaluation: &Evaluation, answers: &[Answer]) -> Option<Conclusion> {
    let mut states: Vec<_> = answers.iter().map(QuestionState::Answer).collect();
    states.resize_with(evaluation.questions.len(), || QuestionState::Unanswered);
    match rubric.next(evaluation, &states) {
        Next::Done(conclusion) => Some(*conclusion),
        _ => None,
    }
}

#[test]
fn yes_and_no_in_a_schema_are_text() {
    let rubric = Rubric::from_yaml("name: a\nevaluators: [json-schema]\nschema: {enum: [yes, no]}");
    let rubric = rubric.unwrap();
    let evaluation = rubric.evaluate(&job(json!({"output": "\"no\""}))).unwrap();
    assert_eq!(conclude(&rubric, &evaluation, &[]).unwrap().answer.score, Score(1.0));
}

#[test]
fn several_evaluators_give_a_weighted_mean_of_scaled_parts() {
    let rubric = Rubric::from_yaml(
        "name: mixed\ncategory: ordinal\nscale: [1, 5]\nprompt: '{{ output }}'\n\
         evaluators: [{name: llm-judge, weight: 0.5}, json-schema, exact-match]\n\
         schema: {type: integer}\n",
    )
    .unwrap();
    assert_eq!(rubric.scale().category, Category::Continuous);
    let evaluation = rubric.evaluate(&job(json!({"output": "7", "expected": "8"}))).unwrap();
    assert!(conclude(&rubric, &evaluation, &[]).is_none());

    let judged = crate::Verdict { score: Score(4.0), reason: "Close.".to_owned() };
    let Conclusion { answer, parts, .. } =
        conclude(&rubric, &evaluation, &[judged.into()]).unwrap();
    assert_eq!(answer.score, Score(0.5 * 0.75 + 0.25));
    let parts: Vec<_> = parts.iter().map(|p| (p.weight, p.score.0, p.reason.as_str())).collect();
    assert_eq!(
        parts,
        [
            (0.5, 0.75, "Close."),
            (0.25, 1.0, "Output matches the schema"),
            (0.25, 0.0, "Output differs from the expected value"),
        ]
    );
}
