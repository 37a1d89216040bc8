//! Decision models, in both of their APIs.

use juror_tests::{Call, Fleet, Project, RUBRIC, Reply, ScriptedJudge, budget, jobs, nanos};
use serde_json::{Value, json};

use crate::{column, cost_nanos, count};

const APIS: [&str; 2] = ["systemone", "decisions"];
const RUBRICS: [(&str, &str); 3] = [
    (
        "stars",
        "category: ordinal\nscale: [1, 5]\nsystem: Rate the tone.\nprompt: 'Stars? {{ output }}'",
    ),
    (
        "mood",
        "category: categorical\nlabels: {angry: 0, calm: 1, sad: 0.5}\nprompt: 'Mood? {{ output }}'",
    ),
    (
        "steps",
        "evaluators: [rubric-checklist]\nchecklist_in_one_call: true\nchecklist: [It greets., It apologises., It gives a date., It signs off.]",
    ),
];

/// The judge `name` as a decision model, at $1 for a million tokens.
fn table(judge: &ScriptedJudge, name: &str, api: &str) -> String {
    format!(
        "[judges.{name}]\napi = '{api}'\nbase_url = '{}'\nmodel = '{name}'\n\
         usd_per_million = {{ input = 1.0, output = 0.0 }}\n",
        judge.url()
    )
}

fn with_rubrics(project: &Project) {
    for (name, keys) in RUBRICS {
        project.write(&format!("rubrics/{name}.yaml"), format!("name: {name}\n{keys}\n"));
    }
}

/// Chooses the second answer, which is yes, but says no to the checklist's apology.
fn second_answer(call: &Call) -> Reply {
    call.decides(|question| {
        let is_the_apology =
            question["instructions"].as_str().unwrap().contains("one: It apologises");
        (usize::from(!is_the_apology), 0.8)
    })
}

async fn score_each_kind(judge: &ScriptedJudge, api: &str) -> (Project, Vec<Value>) {
    let project = Project::with_config(&(table(judge, "default", api) + &budget(1.0)));
    with_rubrics(&project);
    let job = |rubric| json!({"id": rubric, "rubric": rubric, "input": "Hi", "output": "Hello"});
    let results =
        project.score(&["polite", "stars", "mood", "steps"].map(job)).await.exits(0).results();
    (project, results)
}

#[tokio::test]
async fn each_kind_of_rubric_gets_a_verdict_whose_reason_says_that_it_is_a_probability() {
    for api in APIS {
        let judge = ScriptedJudge::start(second_answer).await;
        let (project, results) = score_each_kind(&judge, api).await;
        assert_eq!(column(&results, "/score"), json!([1, 2, 1, 0.75]), "{api}");
        assert_eq!(results[2]["label"], "calm");
        assert!(
            results.iter().all(|it| it.to_string().contains("gives a probability")),
            "{results:?}"
        );
        assert_eq!((judge.calls(), cost_nanos(&results)), (4, judge.bill_nanos()));
        let stars = judge.log().into_iter().find(|call| call.state() == "Stars? Hello").unwrap();
        assert_eq!(stars.path, format!("/v1/{api}"));
        assert!(
            stars.questions()[0].1["instructions"].as_str().unwrap().starts_with("Rate the tone.")
        );

        let shown =
            project.run("explain stars").await.exits(0).json()["results"][0]["prompt"].take();
        let sent =
            [&stars.questions()[0].1["instructions"], &json!(stars.state())].map(Value::clone);
        assert_eq!(column(shown["messages"].as_array().unwrap(), "/content"), json!(sent));

        let again =
            project.score(&[json!({"id": "again", "rubric": "stars", "output": "Hello"})]).await;
        assert_eq!((&again.results()[0]["cached"], judge.calls()), (&json!(true), 4));
        let checks = project.run("doctor").await.stdout;
        assert!(checks.contains("judge default") && judge.calls() == 5, "{checks}");
    }
}

#[tokio::test]
#[ignore = "needs Python: run `make test-clients`"]
async fn the_official_clients_accept_the_requests_and_the_scripted_replies() {
    let judge = ScriptedJudge::start(second_answer).await;
    for api in APIS {
        score_each_kind(&judge, api).await;
    }
    let bodies = Vec::from_iter(judge.log().into_iter().map(|call| call.body));
    let project = Project::empty();
    project.write("bodies.json", json!(bodies).to_string());
    let python = std::env::var("JUROR_TEST_PYTHON").expect("run `make test-clients`");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/clients/decisions.py");
    let mut command = tokio::process::Command::new(python);
    command.args([script, judge.url(), "bodies.json"]).current_dir(project.path()).env_clear();
    assert!(command.status().await.unwrap().success());
    let by_the_clients =
        Vec::from_iter(judge.log().into_iter().skip(bodies.len()).map(|call| call.body));
    assert_eq!(by_the_clients, bodies);
}

#[tokio::test]
async fn a_server_that_bills_the_state_for_each_question_stays_under_the_cap() {
    for api in APIS {
        let judge = ScriptedJudge::start(second_answer).await;
        let config = table(&judge, "default", api) + &budget(0.3);
        let mut fleet = Fleet::new(judge, &config).await;
        with_rubrics(&fleet.project);
        fleet.add_workers(2).await;
        let job = |n: usize| json!({"id": format!("job-{n}"), "rubric": "steps", "input": "Hi", "output": format!("{n} {}", "語".repeat(1500))});
        fleet.send((0..40).map(|n| job(n).to_string()).collect()).await;
        let results = fleet.finish().await.results;
        assert!(count(&results, "/cause/kind", "budget_exhausted") > 0);
        assert!(
            (270_000_000..=300_000_000).contains(&fleet.judge.bill_nanos()),
            "{}",
            fleet.judge.bill_nanos()
        );
    }
}

#[tokio::test]
async fn a_refusal_a_cut_prompt_or_nonsense_is_never_a_score() {
    for api in APIS {
        let first = if api == "systemone" { "/answers/q1" } else { "/answers/0" };
        let judge = ScriptedJudge::start(move |call| {
            second_answer(call).edit(|body| match call.state().rsplit(' ').next().unwrap() {
                "refused" => *body.pointer_mut(first).unwrap() = json!({"type": "refusal"}),
                "odd" => {
                    *body.pointer_mut(first).unwrap() = json!({"noul": 1.5, "probability": 1.5})
                }
                "empty" => body["answers"] = json!([]),
                "cut" => body["usage"]["input_tokens"] = 512.into(),
                _ => {}
            })
        });
        let project = Project::with_config(&(table(&judge.await, "default", api) + &budget(1.0)));
        let outputs = ["fine", "refused", "odd", "empty", &("many words ".repeat(2000) + "cut")];
        let jobs = outputs.map(|output| json!({"rubric": "polite", "output": output}));
        let results = project.score(&jobs).await.results();
        assert_eq!(column(&results, "/score"), json!([1, null, null, null, null]), "{api}");
        assert_eq!(
            column(&results[1..], "/cause/kind"),
            json!(["invalid_verdict", "invalid_verdict", "invalid_verdict", "judge_rejected"])
        );
    }
}

#[tokio::test]
async fn a_rubric_that_a_decision_model_cannot_answer_is_refused_when_it_is_checked() {
    let judge = ScriptedJudge::start(second_answer).await;
    let project = Project::with_config(&(table(&judge, "default", "systemone") + &budget(1.0)));
    for (keys, cause) in [
        ("category: continuous", "chooses among fixed answers"),
        ("category: ordinal\nscale: [0, 10]", "at most 10 scores"),
        ("category: binary\nreasons_from: default", "`reasons_from` needs a chat model"),
    ] {
        project.write("next.yaml", format!("name: next\n{keys}\nprompt: 'Good? {{{{ output }}}}'"));
        project.run("rubric check next.yaml").await.exits(1).says(cause);
        project.run("rubric publish next.yaml").await.exits(2).says(cause);
    }
    assert_eq!(judge.calls(), 0);
}

/// The decision model fails every third job, and is unsure of every tenth. The chat model passes all.
fn cheap_and_strong(call: &Call) -> Reply {
    if !call.is_for_decisions() {
        return call.says(r#"{"reason": "It never says please.", "score": 1}"#);
    }
    let job: usize = call.state().rsplit(' ').next().unwrap().parse().unwrap();
    call.decides(|_| (usize::from(!job.is_multiple_of(3)), if job % 10 == 1 { 0.6 } else { 0.99 }))
}

async fn with_both(judge: &ScriptedJudge, keys: &str, usd: f64) -> Project {
    let judges = table(judge, "default", "decisions") + &judge.config_as("strong", 1.0);
    let project = Project::with_config(&(judges + &budget(usd)));
    project.write("rubrics/polite.yaml", format!("{RUBRIC}{keys}"));
    project
}

#[tokio::test]
async fn a_chat_judge_explains_the_low_scores_alone_and_changes_none() {
    let judge = ScriptedJudge::start(cheap_and_strong).await;
    let project = with_both(&judge, "reasons_from: strong", 1.0).await;
    let planned = project.run_on("score - --dry-run", &jobs(0..30)).await.exits(0).lines();
    let results = project.score(&jobs(0..30)).await.exits(0).results();
    for (n, result) in results.iter().enumerate() {
        let reason = result["reason"].as_str().unwrap();
        assert_eq!(
            (result["score"] == 0, reason.starts_with("It never says please.")),
            (n % 3 == 0, n % 3 == 0)
        );
        assert!(reason.contains("probability"), "{reason}");
    }
    assert_eq!((judge.calls(), cost_nanos(&results)), (40, judge.bill_nanos()));
    assert!(
        planned.iter().map(|it| nanos(&it["worst_case_usd"])).sum::<u64>() >= judge.bill_nanos()
    );
    assert_eq!(project.run("summary").await.exits(0).json().as_array().unwrap().len(), 1);

    let failing = |call: &Call| match call.is_for_decisions() {
        true => cheap_and_strong(call),
        false => call.says("I would rather not."),
    };
    let project =
        with_both(&ScriptedJudge::start(failing).await, "reasons_from: strong", 1.0).await;
    assert_eq!(project.score(&jobs(0..1)).await.exits(0).results()[0]["score"], 0);
}

#[tokio::test]
async fn a_decision_model_escalates_by_its_probability_and_can_be_tuned() {
    let judge = ScriptedJudge::start(cheap_and_strong).await;
    let project = with_both(
        &judge,
        "jury: [default]\nescalate_to: strong\nmin_confidence: 0.9\naudit: 0",
        1.0,
    )
    .await;
    let results = project.score(&jobs(0..40)).await.exits(0).results();
    assert_eq!(column(&results, "/escalated"), Value::from_iter((0..40).map(|n| n % 10 == 1)));
    assert_eq!(judge.calls(), 44);

    let project = with_both(&judge, "judge: strong", 1.0).await;
    project.score(&jobs(0..60)).await.exits(0);
    let tuned = project.run("rubric tune polite --jury default --max-usd 1").await;
    let settings = tuned.json()["settings"].take();
    assert!(
        settings.as_array().unwrap().iter().any(|it| it["min_confidence"].is_number()),
        "{}",
        tuned.stdout
    );
}
