//! A rubric file that is only tried changes nothing for those who share the store.

use juror_tests::{Fleet, Project, RUBRIC, ScriptedJudge, budget, jobs};
use serde_json::{Value, json};

fn draft(name: &str) -> String {
    RUBRIC.replace("polite", name).replace("Polite?", "Draft?")
        + "role: info\nexamples: [{job: {output: Hi}, score: 1}]\n"
}

/// Each stored version's number, whether it is live, and its role.
async fn versions(project: &Project, name: &str) -> Value {
    let list = project.run("rubric list").await.exits(0).json();
    let stored = list.as_array().unwrap().iter().filter(|it| it["version"].is_u64());
    let named = stored.filter(|it| it["name"] == name);
    named.map(|it| json!([it["version"], it["live"], it["role"]])).collect()
}

#[tokio::test]
async fn a_draft_traces_to_its_wording_and_is_live_only_once_published() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    project.write("scratch.yaml", draft("new"));
    let job = json!({"id": "j", "input": "Hello", "output": "Hi"});
    let result = project.run_on("score - -r scratch.yaml", &[&job]).await.exits(0).results();
    assert_eq!(result[0]["rubric"]["version"], 1);
    project.write("scratch.yaml", draft("new").replace("Draft", "Second"));
    project.run("rubric test scratch.yaml").await.exits(0);
    assert_eq!(versions(&project, "new").await, json!([[1, false, "info"], [2, false, "info"]]));
    project.run_on("score - -r new", &[&job]).await.exits(2).says("no rubric `new`");

    assert_eq!(project.run("explain j").await.json()["results"][0]["wording"], draft("new"));
    assert_eq!(project.run("summary").await.exits(0).json()[0]["n"], 1);
    project.run("suite add j suite.yaml").await.exits(0);
    assert_eq!(project.run("suite run suite.yaml").await.exits(0).json()["cases"][0]["score"], 1);

    project.run("rubric publish scratch.yaml").await.exits(0);
    assert_eq!(versions(&project, "new").await, json!([[1, false, "info"], [2, true, "info"]]));
}

#[tokio::test]
async fn a_draft_leaves_the_live_role_alone() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    project.write("rubrics/polite.yaml", format!("{RUBRIC}role: guardrail\n"));
    project.run("rubric publish rubrics/polite.yaml").await.exits(0);
    project.write("scratch.yaml", draft("polite"));
    project.run_on("score - -r scratch.yaml", &jobs(0..1)).await.exits(0);
    assert_eq!(versions(&project, "polite").await[0], json!([1, true, "guardrail"]));
}

#[tokio::test]
async fn a_draft_decides_no_comparison_beside_the_live_version() {
    let judge = ScriptedJudge::start(|call| call.verdict(u8::from(call.prompt() != "Draft? a")));
    let judge = judge.await;
    let project = Project::judged_by(&judge);
    project.write("rubrics/polite.yaml", format!("{RUBRIC}role: goal\n"));
    project.write("scratch.yaml", draft("polite"));
    let job = |n: usize| {
        let variant = ["a", "b"][n % 2];
        json!({"id": n, "variant": variant, "output": variant})
    };
    let samples: Vec<_> = (0..60).map(job).collect();
    for rubric in ["scratch.yaml", "polite"] {
        project.run_on(&format!("score - -r {rubric}"), &samples).await.exits(0);
    }
    let compared = project.run("compare --control a --candidate b").await.exits(0).json();
    assert_eq!(compared["recommendation"], "inconclusive");
}

#[tokio::test]
async fn workers_score_with_the_real_rubrics_after_drafts_took_their_names() {
    let judge = ScriptedJudge::approving().await;
    let mut fleet = Fleet::new(judge, &format!("JUDGE{}", budget(1.0))).await;
    for name in ["polite", "safety"] {
        fleet.project.write("scratch.yaml", draft(name));
        fleet.project.run_on("score - -r scratch.yaml", &jobs(0..1)).await.exits(0);
    }
    // A running worker of 0.1.0 makes version 1 live when it first meets a shipped rubric.
    let first = fleet.project.run("rubric show safety@1").await.exits(0).json();
    assert_eq!(first["source"], include_str!("../../rubrics/safety.yaml"));
    assert_eq!(fleet.database.number("SELECT COUNT(*) FROM rubrics").await, 0);

    fleet.add_workers(1).await;
    let job = |name| json!({"id": name, "rubric": name, "input": "a", "output": "b"}).to_string();
    fleet.send(["polite", "safety"].map(job).into()).await;
    fleet.answered(2).await;
    let drafted = fleet.judge.log().into_iter().map(|call| call.prompt().starts_with("Draft?"));
    assert_eq!(drafted.collect::<Vec<_>>(), [true, true, false, false]);
}
