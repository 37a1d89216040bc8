//! `juror store copy`.

use juror_tests::{Database, Project, ScriptedJudge, Service, Span, budget, jobs};
use serde_json::json;

const QUESTIONS: [&str; 7] = [
    "results --samples",
    "results --tag tenant=acme",
    "summary",
    "budget",
    "audit",
    "label export",
    "explain job-1",
];

async fn answers(project: &Project) -> Vec<String> {
    let mut answers = Vec::new();
    for question in QUESTIONS {
        answers.push(project.run(question).await.exits(0).stdout);
    }
    answers
}

#[tokio::test]
async fn a_copy_answers_as_its_source_does_and_work_goes_on_from_it() {
    let judge = ScriptedJudge::start(|call| call.verdict(call.prompt().len() % 2)).await;
    let rule = "[[rules]]\nrubrics = ['polite']\nscope = 'trace'\nidle_seconds = 3600";
    let mut project = Project::with_config(&format!("{}{}{rule}", judge.config(), budget(10.0)));
    let database = Database::create(Service::postgres()).await;
    let copy = format!("store copy {}", database.url);
    project.run(&copy).await.exits(2).says("there is no store");

    let odd = json!({"id": "nul\0", "rubric": "polite", "output": "\0 \u{1f600}", "tags": {"tenant": "acme"}});
    project.score(&[jobs(0..2100), vec![odd.to_string()]].concat()).await.exits(0);
    project.write("labels.csv", "id,label\njob-1,1\n");
    for change in
        ["label import labels.csv --rubric polite --by tester", "forget job-7", "budget set all 7"]
    {
        project.run(change).await.exits(0);
    }
    let (worker, intake) = (project.worker().await, project.intake().await);
    intake.export(&[Span::root(1), Span::call(1, 2, "Hello", "Hi")]).await;
    project.run(&copy).await.exits(2).says("stop it first");
    tokio::join!(worker.stop(), intake.stop());

    let before = answers(&project).await;
    let copied = project.run(&copy).await.exits(0).says("matches").json();
    assert!(
        copied["tables"].as_array().unwrap().contains(&json!({"table": "results", "rows": 2100}))
    );
    project.run(&copy).await.exits(2).says("give an empty database");
    project.set_env("JUROR_STORE", &database.url);
    assert!(answers(&project).await == before);

    // Verdicts are not paid for again, new rows get new numbers, and the open trace closes.
    let calls = judge.calls();
    project.score(&[jobs(5..6)[0].replace("job-", "twin-")]).await.exits(0);
    project.run("budget unset all").await.exits(0);
    assert_eq!(judge.calls(), calls);
    database.advance(std::time::Duration::from_secs(3700)).await;
    let _worker = project.worker().await;
    assert_eq!(project.queues().await.results(1).await[0]["tags"]["trace_id"], Span::trace_id(1));
}
