//! Stored labels, the means that they correct, and the drafts that learn from them.

use juror_tests::{Call, Database, Project, Reply, ScriptedJudge, Service, eventually, jobs};
use serde_json::{Value, json};

use crate::column;

/// People pass the even jobs. The judge passes all but every fourth, until it is told better.
pub fn lenient(call: &Call) -> Reply {
    if call.system().contains("You improve") {
        return call.says(
            &json!({"score": 1, "reason": "Fail odd replies. Ask a@example.com."}).to_string(),
        );
    }
    let is_taught =
        call.system().contains("Fail odd replies") || call.prompt().starts_with("Strict?");
    call.verdict(u8::from(if is_taught {
        call.job().is_multiple_of(2)
    } else {
        call.job() % 4 != 3
    }))
}

async fn scored(judge: &ScriptedJudge, count: usize) -> Project {
    let project = Project::judged_by(judge);
    let job = |(n, job): (usize, &String)| {
        job.replacen('{', &format!(r#"{{"tags": {{"user": "u{}"}},"#, n % 10), 1)
    };
    project.score(&Vec::from_iter(jobs(0..count).iter().enumerate().map(job))).await.exits(0);
    project
}

async fn label(project: &Project, numbers: std::ops::Range<usize>, flags: &str) {
    let rows: String =
        numbers.map(|n| format!("job-{n},{},=Write to b@example.com\n", 1 - n % 2)).collect();
    project.write("labels.csv", format!("id,label,note\n{rows}"));
    project.run(&format!("label import labels.csv --rubric polite {flags}")).await.exits(0);
}

async fn row(project: &Project) -> Value {
    project.run("summary").await.exits(0).json()[0].take()
}

#[tokio::test]
async fn only_labels_that_were_drawn_at_random_correct_the_mean() {
    let judge = ScriptedJudge::start(lenient).await;
    // These jobs name no user, so they are independent.
    let project = Project::judged_by(&judge);
    project.score(&jobs(0..400)).await.exits(0);
    label(&project, 100..200, "--by ann").await;
    label(&project, 0..20, "--by ann --random").await;
    let few = row(&project).await;
    assert_eq!((&few["corrected"], &few["labels_needed"]), (&Value::Null, &json!(10)));

    label(&project, 20..80, "--by ann --random").await;
    label(&project, 0..80, "--by bob --random").await;
    let enough = row(&project).await;
    let [mean, low, high] =
        ["mean", "low", "high"].map(|it| enough["corrected"][it].as_f64().unwrap());
    assert_eq!((&enough["mean"], &enough["corrected"]["labels"]), (&json!(0.75), &json!(80)));
    assert!((mean - 0.5).abs() < 1e-9 && (0.38..0.45).contains(&low) && high < 0.62, "{enough}");
}

#[tokio::test]
async fn compare_corrects_each_variant_by_its_own_labels() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    let both = |job: &String| {
        ["old", "new"].map(|it| job.replacen('{', &format!(r#"{{"variant": "{it}","#), 1))
    };
    project.score(&Vec::from_iter(jobs(0..60).iter().flat_map(both))).await.exits(0);
    project.write("plain.csv", "id,label\njob-0,1\n");
    project
        .run("label import plain.csv -r polite --by ann")
        .await
        .exits(2)
        .says("give its `variant`");
    let row = |n, (variant, label)| json!({"job_id": format!("job-{n}"), "rubric": "polite", "variant": variant, "label": label, "by": "ann"});
    let rows = (0..40).flat_map(|n| [("old", 1), ("new", n % 2)].map(|it| row(n, it)));
    project.run_on("label import - -r polite --random", &Vec::from_iter(rows)).await.exits(0);
    let metric =
        project.run("compare --control old --candidate new").await.json()["metrics"][0].take();
    assert_eq!(
        (&metric["difference"], &metric["corrected"]["difference"]),
        (&json!(0.0), &json!(-0.5))
    );
    assert_eq!(metric["candidate"]["corrected"]["labels"], 40);
}

#[tokio::test]
async fn an_export_goes_back_in_as_it_was_and_a_mistake_stores_nothing() {
    let judge = ScriptedJudge::start(lenient).await;
    let project = scored(&judge, 4).await;
    project.write("bad.csv", "id,label\njob-0,1\njob-1,7\n");
    project.run("label import bad.csv -r polite --by ann").await.exits(2).says("bad.csv: line 3");
    project.write("stray.csv", "id,label\njob-3,no\nnobody,1\n");
    project.run("label import stray.csv -r polite --by bob").await.exits(3).says("`nobody`");
    label(&project, 0..2, "--by ann --random").await;
    let export = async || {
        let mut labels = project.run("label export").await.exits(0).lines();
        labels.iter_mut().for_each(|label| label["at"] = Value::Null);
        labels
    };
    let (before, csv) = (export().await, project.run("label export --csv").await.exits(0).stdout);
    assert!(before.len() == 3 && csv.contains("\"'=Write"), "{csv}");
    project.write("export.csv", csv);
    project.run("label delete -r polite --by ann").await.exits(0);
    project.run("label import export.csv -r polite").await.exits(0);
    assert_eq!(export().await, before);
}

#[tokio::test]
async fn stored_labels_serve_calibrate_and_promote_and_people_are_the_ceiling() {
    let judge = ScriptedJudge::start(lenient).await;
    let project = scored(&judge, 100).await;
    project.run("calibrate -r polite").await.exits(2).says("no stored labels");
    label(&project, 0..60, "--by ann").await;
    project.write("bob.csv", "id,label\njob-0,1\njob-1,0\njob-2,1\njob-3,1\n");
    project.run("label import bob.csv -r polite --by bob").await.exits(0);
    let first = project.run("calibrate -r polite").await.exits(0).json();
    assert_eq!(
        (&first["n"], &first["disputed"], &first["people"]["accuracy"]),
        (&json!(59), &json!(1), &json!(0.75))
    );

    project.publish("Strict?").await;
    project.run("calibrate -r polite@2").await.exits(2).says("--rescore");
    let second = project.run("calibrate -r polite@2 --rescore --max-usd 1").await.exits(0).json();
    assert_eq!((&second["accuracy"], judge.calls()), (&json!(1.0), 159));
    assert_eq!(
        project.run("summary").await.json().as_array().unwrap().len(),
        1,
        "chosen samples move no mean"
    );
    let study = project.run("rollout promote polite@2 --accept-shift").await.exits(0).json();
    assert_eq!((&study["labels"]["fixed"], &study["labels"]["broken"]), (&json!(15), &json!(0)));
}

#[tokio::test]
async fn stored_labels_serve_tune() {
    let judge = ScriptedJudge::start(|call| {
        call.verdict(if call.model() == "mini" { 1 - call.job() % 2 } else { 1 })
    })
    .await;
    let project = scored(&judge, 60).await;
    project.write("juror.toml", project.read("juror.toml") + &judge.config_as("mini", 0.1));
    label(&project, 0..50, "--by ann --random").await;
    let tuned = project.run("rubric tune polite").await.exits(0).json();
    assert_eq!((&tuned["against"], &tuned["n"]), (&json!("labels"), &json!(50)));
    project.run("rubric tune polite --no-labels").await.exits(1);
}

#[tokio::test]
async fn labels_can_outlive_retention_with_their_samples_and_obey_forget() {
    let (judge, database) =
        (ScriptedJudge::start(lenient).await, Database::create(Service::postgres()).await);
    let mut project = Project::judged_by(&judge);
    project.set_env("JUROR_STORE", &database.url);
    let tagged =
        json!({"id": "job-3", "rubric": "polite", "output": "Reply 3", "tags": {"user": "u3"}});
    project.score(&[jobs(0..3), vec![tagged.to_string()]].concat()).await.exits(0);
    label(&project, 0..4, "--by ann").await;
    let config = format!("retention_days = 1\n{}[review]\n", project.read("juror.toml"));
    project.write("juror.toml", format!("{config}keep_labels = true\n"));
    database.advance(std::time::Duration::from_secs(3 * 86_400)).await;
    let worker = project.worker().await;
    eventually("pruning", async || worker.json("/v1/results").await["results"] == json!([])).await;
    assert_eq!(worker.json("/v1/jobs/job-1").await["sample"]["output"], "Reply 000001");
    worker.stop().await;

    assert_eq!(project.run("forget job-0").await.exits(0).json()["labels"], 1);
    assert_eq!(project.run("forget --tag user=u3").await.exits(0).json()["labels"], 1);
    assert_eq!(
        column(&project.run("label export").await.lines(), "/job_id"),
        json!(["job-1", "job-2"])
    );
    assert_eq!(project.run("calibrate -r polite --rescore").await.exits(0).json()["n"], 2);

    project.write("juror.toml", format!("{config}keep_labels = false\n"));
    let _worker = project.worker().await;
    let left = "SELECT (SELECT COUNT(*) FROM labels) + COUNT(*) FROM labelled_samples";
    eventually("the labels to expire", async || database.number(left).await == 0).await;
}

#[tokio::test]
async fn a_draft_is_measured_on_labels_that_it_has_not_seen_and_does_not_go_live() {
    let judge = ScriptedJudge::start(lenient).await;
    let project = scored(&judge, 120).await;
    label(&project, 0..6, "--by ann").await;
    project.run("rubric improve polite").await.exits(2).says("label about");
    label(&project, 0..120, "--by ann").await;
    project.run("rubric improve polite --max-usd 0.0001").await.exits(3).says("Run it again");
    let run = project
        .run("rubric improve polite --examples 4 -o draft.yaml")
        .await
        .exits(0)
        .says("`juror forget` cannot reach");
    let improved = run.json();
    let [held_out, seen] = ["held_out", "learnt_from"].map(|it| improved[it].as_u64().unwrap());
    assert_eq!(
        (held_out + seen, &improved["draft_agreement"], &improved["version"]),
        (120, &json!(1.0), &json!(2))
    );
    assert!(improved["interval"][0].as_f64() > Some(0.0), "{improved}");

    let (draft, log) = (project.read("draft.yaml"), judge.log());
    assert!(
        draft.contains("Fail odd replies")
            && draft.contains("Reply 0")
            && !draft.contains("@example.com"),
        "{draft}"
    );
    let measured = log.iter().filter(|call| call.system().contains("Fail odd replies"));
    let taught = |reply: &str| {
        log.iter().any(|it| it.system().contains("You improve") && it.prompt().contains(reply))
    };
    assert_eq!(measured.clone().count() as u64, held_out);
    assert!(
        measured
            .map(|call| format!("Reply {:06}", call.job()))
            .all(|it| !draft.contains(&it) && !taught(&it))
    );
    assert_eq!(project.run("rubric show polite").await.json()["version"], 1);
}
