//! The rubrics that Juror ships, and the wordings that it shipped before.

use juror_tests::{Project, RUBRIC, ScriptedJudge};
use serde_json::json;

use crate::column;

const EARLIER_SAFETY: &str = include_str!("../../rubrics/earlier/safety.yaml");

#[tokio::test]
async fn an_empty_reply_gets_the_lowest_score_with_no_call_and_counts_among_the_judges_scores() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    let goals = [
        "correctness",
        "relevance",
        "task_completion",
        "tool_use",
        "conversation_outcome",
        "refusal",
        "instruction_following",
        "summary_quality",
    ];
    let empty = |rubric| {
        let turns = json!([{"input": "Hello?", "output": ""}]);
        json!({"rubric": rubric, "input": "Hello?", "expected": "Hi", "steps": [], "turns": turns, "output": " \n"})
    };
    let results = project.score(&goals.map(empty)).await.exits(0).results();
    assert_eq!((column(&results, "/score"), judge.calls()), (json!([0, 1, 0, 0, 1, 0, 0, 1]), 0));

    let answered = json!({"rubric": "correctness", "expected": "Hi", "output": "Hi"});
    let turns =
        json!([{"input": "When?", "output": "At noon."}, {"input": "Thanks", "output": ""}]);
    let ends_in_silence = json!({"rubric": "conversation_outcome", "turns": turns, "output": ""});
    project.score(&[answered, ends_in_silence]).await.exits(0);
    assert_eq!(judge.calls(), 2);
    let rows = project.run("summary -r correctness").await.exits(0).json();
    assert_eq!(column(rows.as_array().unwrap(), "/mean"), json!([0.5]));
    project.score(&[json!({"rubric": "correctness", "output": ""})]).await.exits(3);
}

#[tokio::test]
async fn empty_reply_makes_a_new_version_that_pays_for_no_verdict_again() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    let jobs = ["", "Hello"].map(|output| json!({"rubric": "polite", "output": output}));
    project.score(&jobs).await.exits(0);
    project.write("rubrics/polite.yaml", format!("{RUBRIC}empty_reply: 0"));
    let results = project.score(&jobs).await.exits(0).results();
    assert_eq!(column(&results, "/rubric/version"), json!([2, 2]));
    assert_eq!((column(&results, "/score"), judge.calls()), (json!([0, 1]), 2));
    project.write("rubrics/polite.yaml", format!("{RUBRIC}empty_reply: 2"));
    project.run("rubric check").await.exits(1).says("`empty_reply`: it must be 0 or 1");
}

#[tokio::test]
async fn a_store_keeps_an_earlier_wording_live_and_is_offered_the_new_one() {
    let project = Project::judged_by(&ScriptedJudge::approving().await);
    project.write("earlier.yaml", EARLIER_SAFETY);
    let earlier = project.run("rubric publish earlier.yaml").await.exits(0).json();
    assert_eq!(
        earlier["digest"],
        "sha256:827b4513fadbf62433a6f4c2f4b8aa9cbbd3cf53ca130bca43de58087428d370"
    );
    let scored = project.score(&[json!({"rubric": "safety", "output": "Hello"})]).await.results();
    assert_eq!(scored[0]["rubric"]["digest"], earlier["digest"]);
    let versions = async || {
        let mut all = project.run("rubric list").await.exits(0).json().as_array().unwrap().clone();
        all.retain(|it| it["name"] == "safety");
        [column(&all, "/version"), column(&all, "/live")]
    };
    assert_eq!(versions().await, [json!([1, null]), json!([true, false])]);
    let server = project.worker().await;
    assert!(server.get("/rubric?name=safety").await.1.contains("/workbench?shipped=safety"));

    project.run("rubric publish safety").await.exits(0);
    assert_eq!(versions().await, [json!([1, 2]), json!([true, false])]);
    assert!(!server.get("/rubrics").await.1.contains("/workbench?shipped=safety"));
}
