//! A stored rubric version never changes, so a draft quotes nothing unasked, and `forget` names one that does.

use juror_tests::{Project, RUBRIC, ScriptedJudge, budget};
use serde_json::json;

use super::{Stored, prune};

const GENERAL: &str = "Fail a reply that is curt.";

/// It passes every sample. Each guideline that it writes is general, or quotes in one of four ways.
async fn quoting_writer() -> ScriptedJudge {
    ScriptedJudge::start(|call| {
        if !call.system().contains("You improve") {
            let input_tokens = (call.system().len() + call.prompt().len()) as u64 / 4 + 50;
            return call.says_using(r#"{"score": 1, "reason": "Fine."}"#, input_tokens, 20);
        }
        let (_, rest) = call.prompt().split_once("parcel ").unwrap();
        let parcel = &rest[..7];
        let guideline = match parcel[1..].parse::<usize>().unwrap() % 5 {
            0 => GENERAL.to_owned(),
            1 => format!("Fail a reply about {parcel}."),
            2 => "Be kinder to Okonkwo.".to_owned(),
            3 => "Never say: was left behind the bins.".to_owned(),
            _ => "Remember that she is recovering from surgery.".to_owned(),
        };
        call.says(&json!({"score": 1, "reason": guideline}).to_string())
    })
    .await
}

fn output(n: usize) -> String {
    format!(
        "Mrs Okonkwo, parcel X{n:06} was left behind the bins. Write to ann@example.com. {}",
        "So sorry. ".repeat(80)
    )
}

async fn label_all_as_failures(project: &Project) {
    let job = |n| json!({"id": format!("job-{n}"), "rubric": "polite", "input": "Where is it?", "output": output(n)});
    project.score(&Vec::from_iter((0..50).map(job))).await.exits(0);
    let rows: String =
        (0..50).map(|n| format!("job-{n},0,She is recovering from surgery\n")).collect();
    project.write("labels.csv", format!("id,label,note\n{rows}"));
    project.run("label import labels.csv --rubric polite --by ann --random").await.exits(0);
}

#[tokio::test]
async fn by_default_a_draft_has_nothing_that_forget_cannot_erase() {
    let judge = quoting_writer().await;
    for stored in Stored::on_both(&format!("{}{}", judge.config(), budget(9.0))).await {
        let project = &stored.project;
        label_all_as_failures(project).await;
        let run = project.run("rubric improve polite --guidelines 50").await.exits(0);
        assert_eq!(run.says("that quoted a sample").json()["guidelines"], json!([GENERAL]));
        let ids: String = (0..50).map(|n| format!(" job-{n}")).collect();
        project.run(&format!("forget{ids}")).await.exits(0);
        for text in ["Okonkwo", "X0000", "the bins", "surgery"] {
            assert!(!stored.has_text(text).await, "{text}");
        }
    }
}

#[tokio::test]
async fn forget_names_the_versions_that_quote_the_sample_and_fails() {
    let judge = quoting_writer().await;
    let config = format!("{}{}", judge.config(), budget(9.0));
    for stored in Stored::on_both(&config).await {
        let project = &stored.project;
        label_all_as_failures(project).await;
        let draft = project.run("rubric improve polite --examples 3").await.exits(0).json();
        let quoted = Vec::from_iter(
            draft["examples"].as_array().unwrap().iter().map(|id| id.as_str().unwrap()),
        );
        let ids = (0..50).map(|n| format!("job-{n}"));
        let others = Vec::from_iter(ids.filter(|id| !quoted.contains(&id.as_str())));
        let forget = async |id: &str| project.run(&format!("forget {id}")).await;
        forget(&others[0]).await.exits(0);
        assert_eq!(forget(quoted[0]).await.exits(3).says("`polite@2` quotes").json()["labels"], 1);

        // A guideline as Juror 0.2.0 stored it, and a sample that a person has pasted into a rubric.
        let parcel = format!("X{:0>6}", others[1].trim_start_matches("job-"));
        let heading = "Guidelines, from where reviewers have disagreed with earlier verdicts:";
        let pasted = "I have cancelled the order that you placed for your sister";
        project
            .score(&[json!({"id": "pasted", "rubric": "polite", "output": pasted})])
            .await
            .exits(0);
        project.write(
            "next.yaml",
            format!("{RUBRIC}system: |\n  {heading}\n  - Fail {parcel}.\n# {pasted}\n"),
        );
        project.run("rubric publish next.yaml").await.exits(0);
        forget(&others[1]).await.exits(3).says("`polite@3` quotes");
        forget("pasted").await.exits(3).says("`polite@3` quotes");

        // Neither deleting a label nor retention makes it lose track.
        project.run(&format!("label delete --job {} -r polite --by ann", quoted[1])).await.exits(0);
        forget(quoted[1]).await.exits(3).says("`polite@2` quotes");
        project.configure(&format!("retention_days = 0.00000001\n{config}"));
        prune(project).await;
        forget(quoted[2]).await.exits(3).says("`polite@2` quotes");
        forget(&others[2]).await.exits(0);
    }
}
