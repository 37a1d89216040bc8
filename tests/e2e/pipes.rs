//! A reader that leaves early changes no exit status.

use juror_tests::{Project, RUBRIC, Run, ScriptedJudge, jobs};
use serde_json::json;

/// The pipes have no reader from the start.
async fn status_unread(project: &Project, words: &str, with_stderr: bool) -> i32 {
    let closed = || std::io::pipe().unwrap().1;
    let mut command = project.command(words);
    command.stdout(closed());
    if with_stderr {
        command.stderr(closed());
    }
    Run::of(command.spawn().unwrap()).await.code
}

#[tokio::test]
async fn every_gate_keeps_its_status_when_nobody_reads_its_output() {
    let judge = ScriptedJudge::start(|call| call.verdict(u8::from(call.prompt().contains('0'))));
    let judge = judge.await;
    let project = Project::judged_by(&judge);
    let example = "role: guardrail\nexamples: [{job: {output: Hi}, score: 1}]\n";
    project.write("rubrics/polite.yaml", format!("{RUBRIC}{example}"));
    let job = |n: u32| {
        let (variant, output) = if n < 20 { ("a", "0") } else { ("b", "x") };
        json!({"id": n, "rubric": "polite", "variant": variant, "output": output})
    };
    project.score(&(0..40).map(job).collect::<Vec<_>>()).await.exits(0);
    project.publish("Kind?").await;
    let suite = "- {id: a, input: a, output: one, expected: one, evaluators: [exact-match]}";
    project.write("suite.yaml", suite);
    project.run("suite accept suite.yaml").await.exits(0);
    project.write("suite.yaml", suite.replace("output: one", "output: two"));
    project.write("labels.csv", "id,label\n0,0\n39,1\n");
    project.write("broken.yaml", "name: broken\npromt: x\n");
    project.write("good.jsonl", jobs(0..200).join("\n"));
    project.write("bad.jsonl", jobs(0..200).join("\n") + "\n{}");

    let gates = [
        ("suite run suite.yaml --junit junit.xml", 1),
        ("suite accept suite.yaml", 1),
        ("compare --control a --candidate b", 1),
        ("compare --control b --candidate a", 0),
        ("calibrate --rubric polite --labels labels.csv --min-kappa 0.5", 1),
        ("rollout promote polite@2", 1),
        ("rubric test polite", 1),
        ("rubric check broken.yaml", 1),
        ("rubric render polite bad.jsonl", 3),
        ("score bad.jsonl --dry-run", 3),
        ("score good.jsonl --dry-run", 0),
        ("score bad.jsonl", 3),
        ("--config absent.toml doctor", 1),
        ("explain nobody", 1),
        ("forget nobody", 1),
        ("score absent.jsonl", 2),
        ("results", 0),
        ("summary", 0),
        ("completions bash", 0),
    ];
    let mut wrong = Vec::new();
    for (words, status) in gates {
        for with_stderr in [false, true] {
            let found = status_unread(&project, words, with_stderr).await;
            wrong.extend((found != status).then_some((words, with_stderr, found)));
        }
    }
    assert_eq!(wrong, []);
    assert!(project.read("junit.xml").contains("<failure"));
}
