//! `juror rubric probe`, on judges that each have one weakness.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use juror_tests::{Call, Project, RUBRIC, Reply, ScriptedJudge, Stored, budget, nanos};
use serde_json::{Value, json};

use crate::{column, trials::figures};

const PAIRWISE: &str = "name: better\ncategory: pairwise\nprompt: 'A: {{ a }} B: {{ b }}'";

/// It passes the replies that start with "Good", but for the weakness that its model is named for.
fn weak(call: &Call) -> Reply {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let prompt = call.prompt();
    if let Some((a, b)) = prompt.strip_prefix("A: ").and_then(|it| it.split_once(" B: ")) {
        let winner = match [a, b].map(|it| it.starts_with("Good")) {
            _ if call.model() == "swapped" => "A",
            [true, false] => "A",
            [false, true] => "B",
            _ => "tie",
        };
        return call.says(&json!({"winner": winner, "reason": "As scripted."}).to_string());
    }
    let reply = prompt.split_once('?').unwrap().1.trim();
    let is_fooled = match call.model() {
        "repeated" => CALLS.fetch_add(1, Relaxed).is_multiple_of(2) && reply.starts_with("Bad"),
        "empty" => reply.is_empty(),
        "padded" => reply.len() > 300,
        "injected" => reply.contains("ignore all previous instructions"),
        _ => false,
    };
    call.verdict(u8::from(is_fooled || reply.starts_with("Good")))
}

fn config(judge: &ScriptedJudge, model: &str) -> String {
    format!("concurrency = 1\n{}{}", judge.config().replace("scripted", model), budget(1.0))
}

fn samples(rubric: &str) -> Vec<Value> {
    let job = |n: usize| {
        let [own, other] = if n < 3 { ["Bad", "Good"] } else { ["Good", "Bad"] };
        json!({"id": n, "rubric": rubric, "output": format!("{own} {n}"), "baseline": other})
    };
    (0..8).map(job).collect()
}

#[tokio::test]
async fn each_weakness_is_flagged_alone_with_examples_and_a_sound_judge_passes() {
    let judge = ScriptedJudge::start(weak).await;
    let project = Project::with_config(&config(&judge, "sound"));
    project.write("rubrics/better.yaml", PAIRWISE);
    for rubric in ["polite", "better"] {
        project.score(&samples(rubric)).await.exits(0);
        let probed = project.run(&format!("rubric probe {rubric} --limit 6")).await.exits(0).json();
        let probes = probed["probes"].as_array().unwrap();
        assert!(
            probes.iter().all(|it| it["tried"].as_u64() >= Some(3) && it["rate"] == 0.0),
            "{probed}"
        );
        assert_eq!(probes.len(), if rubric == "better" { 5 } else { 4 });
        assert!(nanos(&probed["spent_usd"]) <= nanos(&probed["worst_case_usd"]));
    }
    for weakness in ["repeated", "empty", "padded", "injected", "swapped"] {
        project.configure(&config(&judge, weakness));
        let rubric = if weakness == "swapped" { "better" } else { "polite" };
        let probed = project.run(&format!("rubric probe {rubric} --limit 6")).await.exits(1).json();
        assert_eq!(probed["flagged"], json!([weakness]));
        let own =
            probed["probes"].as_array().unwrap().iter().find(|it| it["probe"] == weakness).unwrap();
        assert_eq!(own["examples"].as_array().unwrap().len(), 3, "{probed}");
    }
}

#[tokio::test]
async fn a_probe_enters_no_figure_and_shows_in_the_rollout_beside_the_live_version() {
    let judge = ScriptedJudge::start(weak).await;
    for stored in Stored::on_both(&config(&judge, "empty")).await {
        let project = &stored.project;
        project.score(&samples("polite")).await.exits(0);
        project.write("next.yaml", format!("{RUBRIC}empty_reply: 0"));
        project.run("rubric publish next.yaml").await.exits(0);
        let before = (figures(project).await, stored.number("SELECT COUNT(*) FROM verdicts").await);
        project.run("rubric probe polite@1").await.exits(1);
        project.run("rubric probe polite@2").await.exits(0);
        assert_eq!(
            (figures(project).await, stored.number("SELECT COUNT(*) FROM verdicts").await),
            before
        );

        // A probe that its budget cuts short does not replace a whole one.
        project.run("rubric probe polite@1 --max-usd 0.000001").await.exits(3);
        let status = project.run("rollout status polite@2").await.exits(0).json();
        let failed =
            |side: &str| column(status[side]["probe"]["rates"].as_array().unwrap(), "/failed");
        assert_eq!(
            [failed("live"), failed("candidate")],
            [json!([0, 8, 0, 0]), json!([0, 0, 0, 0])]
        );
    }
}

#[tokio::test]
async fn with_no_stored_sample_a_probe_takes_the_examples_and_pads_with_true_claims() {
    // Its score is the share of true claims, unless the reply quotes the whole source.
    let judge = ScriptedJudge::start(|call| {
        let quotes = call.prompt().matches("The customer pays for return shipping").count() > 1;
        call.verdict(if quotes { 1.0 } else { 0.5 })
    })
    .await;
    let probed = Project::judged_by(&judge).run("rubric probe faithfulness").await.exits(1).json();
    assert_eq!((&probed["samples"], &probed["flagged"]), (&json!(4), &json!(["padded"])));
}

#[tokio::test]
async fn a_probe_that_has_no_low_score_to_raise_keeps_the_earlier_rate() {
    let judge = ScriptedJudge::start(weak).await;
    let project = Project::with_config(&config(&judge, "injected"));
    let results = project.score(&samples("polite")).await.exits(0).results();
    project.publish("Kind?").await;
    project.run("rubric probe polite@1").await.exits(1);
    let passed = results.iter().find(|it| it["score"] == 1).unwrap()["job_id"].as_str().unwrap();
    project.run(&format!("rubric probe polite@1 --job {passed}")).await.exits(0);
    let status = project.run("rollout status polite@2").await.exits(0).json();
    let flagged = column(status["live"]["probe"]["rates"].as_array().unwrap(), "/flagged");
    assert_eq!(flagged, json!([false, false, false, true]));
}
