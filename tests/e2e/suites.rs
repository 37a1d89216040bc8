//! The regression gate.

use juror_tests::{Call, Project, Reply, Run, ScriptedJudge, budget, nanos};
use serde_json::{Value, json};

use crate::column;

const TRIAGE: &str = include_str!("../../examples/triage.yaml");

/// Its model's name says how it behaves.
fn triage(call: &Call) -> Reply {
    let team = [("charged", "billing"), ("parcel", "shipping")]
        .into_iter()
        .find(|(word, _)| call.prompt().contains(word));
    let team = team.map_or("account", |(_, team)| team);
    let ticket = json!({"team": team, "urgent": true});
    match (call.body["model"].as_str().unwrap(), call.system().contains("JSON")) {
        ("down", _) => Reply::error(400, json!({"message": "No."})),
        ("flaky", _) if team == "account" => Reply::error(503, json!({"message": "Down."})),
        ("gone", _) if team == "billing" => Reply::error(404, json!({})),
        ("busy", _) => Reply::error(429, json!({})).header("retry-after", "3600"),
        ("deep", _) => call.says(&("[".repeat(200) + &"]".repeat(200))),
        ("cut", _) => {
            call.says("").edit(|body| body["choices"][0]["finish_reason"] = "length".into())
        }
        ("refusing", _) => {
            call.says("").edit(|body| body["choices"][0]["message"]["refusal"] = "No.".into())
        }
        ("fencing", true) => {
            call.says(&format!("```json\n{ticket}\n```\n\n</pre></table> @octocat | [a](b)\u{1}"))
        }
        (_, true) => call.says(&ticket.to_string()),
        (_, false) => call.says(team),
    }
}

fn project(judge: &ScriptedJudge, suite: &str) -> Project {
    let named = |name| {
        judge.config().replace("default", name).replace("scripted", name) + "max_attempts = 1\n"
    };
    let judges = [
        "default",
        "down",
        "flaky",
        "cut",
        "refusing",
        "fencing",
        "embeddings",
        "gone",
        "busy",
        "deep",
    ]
    .map(named);
    let project =
        Project::with_config(&format!("concurrency = 1\n{}{}", judges.concat(), budget(1.0)));
    project.write("suite.yaml", suite);
    project
}

fn cases(run: &Run, pointer: &str) -> Value {
    column(run.json()["cases"].as_array().unwrap(), pointer)
}

#[tokio::test]
async fn a_model_that_fences_its_json_is_red_and_a_provider_that_fails_is_orange() {
    let judge = ScriptedJudge::start(triage).await;
    let project = project(&judge, TRIAGE);
    let run = async |flags: &str| project.run(&format!("suite run suite.yaml {flags}")).await;
    assert_eq!(cases(&run("").await.exits(0), "/status"), json!(vec!["new"; 5]));
    project.run("suite accept suite.yaml").await.exits(0);
    let accepted = project.read("suite.baseline.json");
    assert_eq!(cases(&run("").await.exits(0), "/status"), json!(vec!["pass"; 5]));
    assert_eq!(judge.calls(), 15, "no reply comes from a cache");
    assert!(judge.log().iter().all(|call| call.body.get("response_format").is_none()));

    let fenced = run("--model fencing --markdown comment.md --junit junit.xml").await.exits(1);
    assert_eq!(cases(&fenced, "/score"), json!([1, 1, 1, 0, 0]));
    assert_eq!(
        cases(&fenced, "/status"),
        json!(["pass", "pass", "pass", "regression", "regression"])
    );
    let (comment, junit) = (project.read("comment.md"), project.read("junit.xml"));
    assert!(
        !["```", "@octocat", "</pre></table>", "](b)"].iter().any(|text| comment.contains(text)),
        "{comment}"
    );
    assert!(
        comment.contains("octocat")
            && junit.matches("<failure").count() == 2
            && !junit.contains('\u{1}')
    );

    let flaky = run("--model flaky --markdown comment.md").await.exits(0);
    assert_eq!(cases(&flaky, "/score"), json!([1, 1, null, 1, 1]));
    assert_eq!(
        (&cases(&flaky, "/status")[2], &flaky.json()["mean_delta"]),
        (&json!("error"), &json!(0.0))
    );
    assert!(project.read("comment.md").contains("🟠 error"));
    run("--model down").await.exits(3);
    run("--model busy").await.exits(3);
    run("--model deep --tag structured").await.exits(1);
    assert_eq!(cases(&run("--model gone").await.exits(0), "/score"), json!([null, 1, 1, null, 1]));
    for model in ["cut", "refusing"] {
        assert_eq!(
            cases(&run(&format!("--model {model} --tag label")).await.exits(1), "/score"),
            json!([0, 0, 0])
        );
    }

    for (model, exit) in [("down", 3), ("flaky", 3), ("fencing", 1), ("default --tag label", 0)] {
        project.run(&format!("suite accept suite.yaml --model {model}")).await.exits(exit);
        assert_eq!(project.read("suite.baseline.json"), accepted, "{model}");
    }
    project.run("suite accept suite.yaml --model fencing --force").await.exits(0);
    assert_eq!(
        cases(&run("--tag structured").await.exits(0), "/status"),
        json!(["improved", "improved"])
    );
    assert_eq!(nanos(&project.budget().await["spent_usd"]), judge.bill_nanos());
}

#[tokio::test]
async fn only_a_change_in_the_measuring_makes_a_baseline_stale() {
    let judge = ScriptedJudge::start(|call| {
        if call.system().contains("Score") { call.verdict(1) } else { call.says("hi") }
    })
    .await;
    let suite = "- {id: a, input: Hello, systemPrompt: Be kind, expected: hi, criteria: Warm, schema: {}, evaluators: [exact-match, llm-judge]}";
    let project = project(&judge, suite);
    project.run("suite accept suite.yaml").await.exits(0);
    for (from, to, status) in [
        ("Be kind", "Be brief", "pass"),
        ("Hello", "Hi", "pass"),
        ("exact-match, llm-judge", "llm-judge, exact-match", "pass"),
        ("expected: hi", "expected: HI", "stale"),
        ("Warm", "Cool", "stale"),
        ("schema: {}", "schema: {type: object}", "stale"),
        ("llm-judge", "{name: llm-judge, weight: 0.9}", "stale"),
        ("llm-judge", "{name: llm-judge, options: {judge: flaky}}", "stale"),
    ] {
        project.write("suite.yaml", suite.replace(from, to));
        let run =
            project.run("suite run suite.yaml --model cut").await.exits((status == "stale").into());
        assert_eq!(cases(&run, "/status"), json!([status]), "{to}");
    }
}

#[tokio::test]
async fn a_suite_that_would_check_nothing_is_refused_before_any_spend() {
    let judge = ScriptedJudge::approving().await;
    let good = "- {id: good, input: a, expected: a, evaluators: [exact-match]}\n";
    let project = project(&judge, good);
    project
        .run("suite run suite.yaml --tag none")
        .await
        .exits(2)
        .says("no case has the tag `none`");
    project.run("suite run suite.yaml --max-usd 0").await.exits(3);
    for (case, cause) in [
        ("input: a, evaluators: [json-schema]", "needs a `schema`"),
        ("input: a, evaluators: [json-schema], schema: {type: objekt}", "schema"),
        ("input: a, evaluators: [exact-match]", "needs `expected`"),
        ("input: a, evaluators: [cosine-similarity]", "`expected`"),
        ("input: a, evaluators: [correctness]", "no `expected`"),
        ("input: a, evaluators: [llm-judge]", "`criteria` or `expected`"),
        ("input: a, evaluators: [rubric-checklist], rubric: []", "1 to 20 items"),
        ("input: a", "no evaluator"),
        ("input: a, evaluators: [exact]", "neither an evaluator nor a rubric"),
        ("input: a, evaluators: [polite], expect: a", "expect"),
        ("evaluators: [polite]", "exactly one of"),
    ] {
        project.write("suite.yaml", format!("{good}- {{id: bad, {case}}}"));
        project
            .run("suite run suite.yaml")
            .await
            .exits(2)
            .says("suite.yaml: case `bad`: ")
            .says(cause);
    }
    project.write("suite.yaml", good.repeat(2));
    project.run("suite run suite.yaml").await.exits(2).says("another case has this id");
    assert_eq!(judge.calls(), 0);
}

#[tokio::test]
async fn suites_and_rubrics_share_their_evaluators() {
    let counted = std::sync::atomic::AtomicUsize::new(0);
    let judge = ScriptedJudge::start(move |call| {
        if call.path.ends_with("/embeddings") {
            let data = json!([{"embedding": [1, 0]}, {"embedding": [3, 4]}]);
            return Reply::raw(
                200,
                json!({"data": data, "usage": {"prompt_tokens": 4}}).to_string(),
            );
        }
        match call.prompt().lines().last().unwrap() {
            "Greets" => call.verdict(1),
            "Is brief" => call.verdict(0.5),
            "Count" => call
                .says(&(counted.fetch_add(1, std::sync::atomic::Ordering::SeqCst) % 2).to_string()),
            _ => call.verdict(3),
        }
    });
    let judge = judge.await;
    let checklist = "[{text: Greets, mode: strict, weight: 0.6}, Is brief]";
    let project = project(
        &judge,
        &format!(
            "- {{id: list, input: a, output: Hi, evaluators: [rubric-checklist], rubric: {checklist}}}\n\
         - {{id: near, input: a, output: Hi, evaluators: [cosine-similarity], expected: Hello}}\n\
         - {{id: empty, input: a, output: '', evaluators: [cosine-similarity], expected: Hello}}\n\
         - {{id: named, input: a, output: Hi, evaluators: [relevance]}}\n\
         - {{id: off-scale, input: a, output: Hi, evaluators: [safety]}}\n\
         - {{id: runs, tags: [runs], input: Count, expected: 1, runs: 4, evaluators: [exact-match]}}"
        ),
    );
    let run = project.run("suite run suite.yaml").await.exits(1);
    assert_eq!(cases(&run, "/status"), json!(["new", "new", "failed", "new", "error", "new"]));
    assert_eq!(
        cases(&run, "/score").as_array().unwrap()[..5],
        *json!([0.8, 0.6, 0, 0.5, null]).as_array().unwrap()
    );
    assert_eq!(
        cases(&project.run("suite run suite.yaml --tag runs").await, "/score"),
        json!([0.5])
    );

    project.write(
        "rubrics/both.yaml",
        format!(
            "name: both\nevaluators: [rubric-checklist, cosine-similarity]\nchecklist: {checklist}"
        ),
    );
    let job = json!({"rubric": "both", "output": "Hi", "expected": "Hello"});
    let result = &project.score(&[job]).await.exits(0).results()[0];
    assert_eq!(json!([result["score"], result["attempts"]]), json!([0.7, 3]));
}

#[tokio::test]
async fn a_bad_sample_becomes_a_case() {
    let judge = ScriptedJudge::start(triage).await;
    let project = project(&judge, TRIAGE);
    let messages =
        json!([{"role": "system", "content": "JSON"}, {"role": "user", "content": "Help:\n- me"}]);
    let job = json!({"id": "req-1", "rubric": "output_conformance", "input": messages, "output": "```", "schema": {"type": "object"}});
    project.score(&[job]).await.exits(0);
    project.run("suite add req-2 suite.yaml").await.exits(2);
    assert!(
        project.run("suite add req-1").await.exits(0).stdout.contains("Output is not valid JSON")
    );
    project.run("suite add req-1 suite.yaml").await.exits(0);
    assert!(project.read("suite.yaml").starts_with(TRIAGE));
    assert_eq!(cases(&project.run("suite run suite.yaml --model fencing").await, "/score")[5], 0);
    assert!(judge.log().iter().any(|call| call.body["messages"] == messages));
}

#[tokio::test]
async fn cases_in_error_are_told_of_everywhere_and_can_fail_the_gate() {
    let judge = ScriptedJudge::start(triage).await;
    let project = project(&judge, TRIAGE);
    project.run("suite accept suite.yaml").await.exits(0);
    let reports = "--markdown comment.md --junit junit.xml";
    let run =
        async |flags: &str| project.run(&format!("suite run suite.yaml {reports} {flags}")).await;
    let warning = "1 of 5 cases could not be scored";
    let flaky = run("--model flaky").await.exits(0).says(warning);
    for text in [
        flaky.json()["warnings"][0].to_string(),
        project.read("comment.md"),
        project.read("junit.xml"),
    ] {
        assert!(text.contains(warning), "{text}");
    }
    assert_eq!(run("--max-errors 0").await.exits(0).json()["warnings"], json!([]));
    for (most, exit) in [("0", 3), ("1", 0), ("19.9%", 3), ("20%", 0), ("0.5", 2), ("101%", 2)] {
        run(&format!("--model flaky --max-errors {most}")).await.exits(exit);
    }
    run("--model flaky --max-errors 0").await.says("--max-errors allows 0");
    run("--model down --max-errors 5").await.exits(3);
}

#[tokio::test]
async fn the_action_passes_its_limit_on_errors_to_the_gate() {
    let judge = ScriptedJudge::start(triage).await;
    let project = project(&judge, TRIAGE);
    let juror = std::path::PathBuf::from(project.command("").as_std().get_program());
    let path = format!("{}:/usr/bin:/bin", juror.parent().unwrap().display());
    for (most, exit) in [("", 0), ("0", 3)] {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/github-action/gate.sh");
        let mut gate = tokio::process::Command::new(script);
        gate.current_dir(project.path()).env_clear().envs([
            ("PATH", &*path),
            ("JUROR_PRICES_URL", "off"),
            ("RUNNER_TEMP", "."),
            ("GITHUB_STEP_SUMMARY", "summary.md"),
            ("CONFIG", "juror.toml"),
            ("SUITE", "suite.yaml"),
            ("MODEL", "flaky"),
            ("MAX_USD", "1"),
            ("MAX_ERRORS", most),
            ("PULL_REQUEST", ""),
        ]);
        let output = gate.output().await.unwrap();
        assert_eq!(output.status.code(), Some(exit));
        assert!(String::from_utf8_lossy(&output.stdout).starts_with("::warning::1 of 5 cases"));
    }
}
