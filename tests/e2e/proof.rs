//! Promotions, certificates, calibrations and suites say yes only on evidence.

use std::ops::Range;

use juror_tests::{Call, Fleet, Project, Receiver, Reply, Run, ScriptedJudge, budget, jobs};
use serde_json::{Value, json};

use crate::column;

const BACKFILL: &str = "backfill polite@2 --since 1d --max-usd 1";

/// Jobs that each have these fields too.
fn jobs_with(numbers: Range<usize>, fields: impl Fn(usize) -> Value) -> Vec<String> {
    let with_fields = |(number, job): (usize, String)| {
        let mut job: Value = job.parse().unwrap();
        job.as_object_mut().unwrap().extend(fields(number).as_object().unwrap().clone());
        job.to_string()
    };
    numbers.clone().zip(jobs(numbers)).map(with_fields).collect()
}

fn write_labels(project: &Project, jobs: impl Iterator<Item = usize>, passes: fn(usize) -> bool) {
    let rows: String = jobs.map(|job| format!("job-{job},{}\n", u8::from(passes(job)))).collect();
    project.write("labels.csv", format!("id,label\n{rows}"));
}

async fn import_labels(
    project: &Project,
    jobs: impl Iterator<Item = usize>,
    passes: fn(usize) -> bool,
    flags: &str,
) {
    write_labels(project, jobs, passes);
    project.run(&format!("label import labels.csv -r polite --by ann {flags}")).await.exits(0);
}

/// The live version fails every 25th job. The candidates are named for their ways.
fn versions(call: &Call) -> Reply {
    let live_fails = call.job().is_multiple_of(25);
    match call.prompt().split(' ').next().unwrap() {
        "Lenient" => call.verdict(1),
        "Elsewhere" => call.verdict(u8::from(call.job() % 25 != 1)),
        "Erring" if live_fails => call.says("no verdict"),
        _ => call.verdict(u8::from(!live_fails)),
    }
}

/// Both versions have scored these jobs.
async fn on_trial(judge: &ScriptedJudge, candidate: &str, jobs: &[String]) -> Project {
    let project = Project::judged_by(judge);
    project.score(jobs).await;
    project.publish(candidate).await;
    project.run_on("score - --rubric polite@2", jobs).await;
    project
}

async fn promote(project: &Project) -> Run {
    project.run("rollout promote polite@2 --accept-shift").await
}

fn objections(refused: Run) -> Value {
    column(refused.exits(1).json()["objections"].as_array().unwrap(), "/kind")
}

#[tokio::test]
async fn a_version_that_misses_the_live_ones_failures_is_not_promoted() {
    let judge = ScriptedJudge::start(versions).await;
    for candidate in ["Lenient", "Elsewhere", "Erring"] {
        let project = on_trial(&judge, candidate, &jobs(0..100)).await;
        assert_eq!(objections(promote(&project).await), json!(["missed_failures"]), "{candidate}");
        let status = project.run("rollout status polite@2").await.exits(0).json();
        assert_eq!(status["objections"][0]["kind"], "missed_failures");
    }
}

#[tokio::test]
async fn labels_that_side_with_the_candidate_lift_the_objection() {
    let judge = ScriptedJudge::start(versions).await;
    let project = on_trial(&judge, "Elsewhere", &jobs(0..100)).await;
    import_labels(&project, 0..100, |job| job % 25 > 1, "").await;
    assert_eq!(objections(promote(&project).await), json!(["missed_failures"]));
    import_labels(&project, 0..100, |job| job % 25 != 1, "").await;
    assert_eq!(promote(&project).await.exits(0).json()["failures"]["cleared_by_labels"], 4);
}

#[tokio::test]
async fn an_identical_version_is_promoted_though_nothing_or_almost_nothing_fails() {
    let judge = ScriptedJudge::start(versions).await;
    let mut passing = jobs(0..63);
    passing.retain(|job| ["000000", "000025", "000050"].iter().all(|it| !job.contains(it)));
    for jobs in [passing, jobs(0..60)] {
        promote(&on_trial(&judge, "Alike", &jobs).await).await.exits(0);
    }
}

#[tokio::test]
async fn pairs_that_hold_few_of_the_failures_prove_nothing_and_it_says_what_would() {
    let judge = ScriptedJudge::start(versions).await;
    let project = on_trial(&judge, "Alike", &jobs(1..60)).await;
    project.run_on("score - --rubric polite@1", &jobs(60..200)).await.exits(0);
    let refused = promote(&project).await;
    let more = refused.json()["failures"]["pairs_needed"].as_u64();
    assert_eq!(objections(refused), json!(["too_few_failures"]));
    assert!((300..400).contains(&more.unwrap()));
    project.run(BACKFILL).await.exits(0);
    promote(&project).await.exits(0);
}

#[tokio::test]
async fn turns_of_one_session_and_runs_with_no_reply_do_not_make_up_the_pairs() {
    let judge = ScriptedJudge::start(versions).await;
    let turns = jobs_with(0..60, |job| json!({"session": format!("chat-{}", job % 3)}));
    let project = on_trial(&judge, "Alike", &turns).await;
    assert_eq!(objections(promote(&project).await), json!(["too_few_pairs"]));

    let project = Project::judged_by(&judge);
    let crashed = jobs_with(10..70, |_| json!({"tags": {"juror.no_reply": "it crashed"}}));
    for question in ["Polite?", "Alike"] {
        let rubric = juror_tests::RUBRIC.replace("Polite?", question) + "no_reply: 0\n";
        project.write("rubrics/polite.yaml", rubric);
        project.score(&[jobs(0..10), crashed.clone()].concat()).await.exits(0);
    }
    assert_eq!(project.run("rollout status polite@2").await.exits(0).json()["pairs"], 10);
}

#[tokio::test]
async fn a_file_that_the_candidate_does_well_on_hides_no_misses_on_live_traffic() {
    // Jobs from 1,000 on are a file's, which both versions fail.
    let script = |call: &Call| if call.job() >= 1000 { call.verdict(0) } else { versions(call) };
    let judge = ScriptedJudge::start(script).await;
    let mut fleet = Fleet::new(judge, &format!("JUDGE{}", budget(1.0))).await;
    fleet.project.publish("Polite?").await;
    fleet.project.publish("Lenient").await;
    fleet.add_workers(1).await;
    fleet.send(jobs(0..60)).await;
    fleet.answered(60).await;
    fleet.project.run_on("score - --rubric polite@1", &jobs(1000..1100)).await.exits(0);
    fleet.project.run(BACKFILL).await.exits(0);
    let refused = promote(&fleet.project).await;
    assert_eq!(refused.json()["pairs"], 60);
    assert_eq!(objections(refused), json!(["missed_failures"]));
}

#[tokio::test]
async fn a_rollout_reports_chosen_labels_apart_from_random_ones() {
    let script = |call: &Call| {
        call.verdict(u8::from(!(call.prompt().starts_with("Harsh") && call.job() < 30)))
    };
    let judge = ScriptedJudge::start(script).await;
    let project = on_trial(&judge, "Harsh", &jobs(0..60)).await;
    import_labels(&project, 0..20, |_| false, "").await;
    import_labels(&project, 20..60, |_| true, "--random").await;
    let refused = promote(&project).await;
    let study = refused.json();
    assert_eq!(objections(refused), json!(["labels"]));
    let counts = |labels: &Value| json!([labels["fixed"], labels["broken"]]);
    assert_eq!(counts(&study["labels"]), json!([0, 10]));
    assert_eq!(counts(&study["chosen_labels"]), json!([20, 0]));
}

/// A project whose strong judge has scored these jobs, with the cheap judge `mini`.
async fn to_tune(judge: &ScriptedJudge, jobs: &[String]) -> Project {
    let judges = judge.config_as("default", 10.0) + &judge.config_as("mini", 1.0);
    let project = Project::with_config(&(judges + &budget(10.0)));
    project.score(jobs).await.exits(0);
    project
}

#[tokio::test]
async fn a_cheap_judge_that_passes_everything_is_not_certified() {
    let script = |call: &Call| {
        call.verdict(u8::from(call.model() == "mini" || !call.job().is_multiple_of(50)))
    };
    let judge = ScriptedJudge::start(script).await;
    let project = to_tune(&judge, &jobs(0..200)).await;
    let tuned = project.run("rubric tune polite").await.exits(1).json();
    let setting = &tuned["settings"][0];
    assert_eq!(json!([setting["agreement"], setting["failures"]["agreement"]]), json!([0.98, 0.0]));
    assert!(tuned["samples_needed"].is_null());
}

#[tokio::test]
async fn a_good_cheap_judge_is_certified_once_it_has_met_enough_failures() {
    let judge = ScriptedJudge::start(|call| call.verdict(u8::from(call.job() % 5 > 0))).await;
    let project = to_tune(&judge, &jobs(0..60)).await;
    let tuned = project.run("rubric tune polite").await.exits(1).json();
    assert_eq!(json!([tuned["failures"], tuned["samples_needed"]]), json!([12, 50]));
    project.score(&jobs(60..110)).await.exits(0);
    project.run("rubric tune polite").await.exits(0);

    let turns = jobs_with(0..110, |job| json!({"session": format!("chat-{}", job % 10)}));
    to_tune(&judge, &turns).await.run("rubric tune polite").await.exits(1);
}

#[tokio::test]
async fn labels_on_chosen_samples_certify_nothing() {
    // The cheap judge is right on the first 60 jobs, and wrong on the rest.
    let script = |call: &Call| {
        let is_wrong = call.model() == "mini" && call.job() >= 60;
        call.verdict(u8::from(call.job().is_multiple_of(2) != is_wrong))
    };
    let judge = ScriptedJudge::start(script).await;
    let project = to_tune(&judge, &jobs(0..100)).await;
    import_labels(&project, 0..60, |job| job % 2 == 0, "").await;
    let run = project.run("rubric tune polite").await.exits(1).says("not drawn at random");
    assert_eq!(json!([run.json()["against"], run.json()["n"]]), json!(["strong_judge", 100]));

    import_labels(&project, 60..61, |job| job % 2 == 0, "--random").await;
    let tuned = project.run("rubric tune polite").await.exits(1).json();
    assert_eq!(json!([tuned["against"], tuned["n"]]), json!(["labels", 1]));
}

#[tokio::test]
async fn calibrate_and_the_rubrics_page_describe_traffic_by_random_labels_alone() {
    // People fail every tenth job, of which the judge catches a fifth. Both fail all from 100 on.
    let script =
        |call: &Call| call.verdict(u8::from(call.job() < 100 && !call.job().is_multiple_of(50)));
    let judge = ScriptedJudge::start(script).await;
    let project = Project::judged_by(&judge);
    project.score(&jobs(0..200)).await.exits(0);
    let people = |job| job < 100 && job % 10 > 0;
    let calibrate = async |flags| project.run(&format!("calibrate -r polite {flags}")).await;

    import_labels(&project, 90..200, people, "").await;
    let only_chosen = calibrate("--min-kappa 0.6").await.exits(1).json();
    assert!(only_chosen["kappa"].as_f64() > Some(0.9) && only_chosen["basis"] == "chosen");
    calibrate("").await.exits(0);
    let of_file = calibrate("--min-kappa 0.6 --labels labels.csv").await.exits(0).json();
    assert_eq!(of_file["basis"], "file");

    import_labels(&project, 0..100, people, "--random").await;
    project.write("export.csv", project.run("label export --csv").await.exits(0).stdout);
    for flags in ["--min-kappa 0.6", "--min-kappa 0.6 --labels export.csv"] {
        let found = calibrate(flags).await.exits(1).json();
        let figures = json!([found["basis"], found["n"], found["accuracy"], found["chosen"]["n"]]);
        assert_eq!(figures, json!(["random", 100, 0.92, 100]));
    }
    let page = project.intake().await.get("/rubric?name=polite").await.1;
    assert!(page.contains("<td>random labels</td><td>100</td><td>92.0%</td>"), "{page}");
    assert!(page.contains("<td>chosen labels</td><td>100</td><td>100.0%</td>"), "{page}");
}

#[tokio::test]
async fn the_kappa_gate_needs_enough_random_labels_and_counts_what_was_not_scored() {
    let script = |call: &Call| match call.job() {
        60.. => call.says("no verdict"),
        job => call.verdict(job % 2),
    };
    let judge = ScriptedJudge::start(script).await;
    let project = Project::judged_by(&judge);
    project.score(&jobs(0..90)).await.exits(3);
    let gate = async || project.run("calibrate -r polite --min-kappa 0.6").await;
    let people = |job| job % 2 == 1;

    import_labels(&project, 0..6, people, "--random").await;
    let few = gate().await.exits(1).json();
    assert!(few["kappa"] == 1.0 && (1..54).contains(&few["labels_needed"].as_u64().unwrap()));
    import_labels(&project, 0..60, people, "--random").await;
    gate().await.exits(0);
    import_labels(&project, 60..90, people, "--random").await;
    let with_errors = gate().await.exits(1).json();
    assert_eq!(json!([with_errors["kappa"], with_errors["errors"]]), json!([1.0, 30]));
}

#[tokio::test]
async fn random_labels_weigh_by_their_sample_rates_and_only_a_judges_whole_verdicts_count() {
    let project = Project::judged_by(&ScriptedJudge::approving().await);
    let result = |job: usize| {
        let mut result = json!({
            "job_id": format!("job-{job}"), "rubric": {"name": "polite"}, "status": "scored",
            "model": "m", "reply_models": ["m-new"], "score": 1,
        });
        match job {
            0 => result["reply_models"] = json!(["m-old"]),
            1 => result["cut"] = true.into(),
            2 => result["cause"] = json!({"kind": "no_reply"}),
            3 => result["sample_rate"] = 0.25.into(),
            _ => {}
        }
        result.to_string()
    };
    project.write("results.jsonl", Vec::from_iter((0..8).map(result)).join("\n"));
    let label = |job| format!("job-{job},polite,ann,true,{}\n", u8::from(job > 3));
    let labels: String = (0..8).map(label).collect();
    project.write("labels.csv", format!("job_id,rubric,by,random,label\n{labels}"));
    let run = project.run("calibrate -r polite --labels labels.csv --results results.jsonl").await;
    let found = run.exits(0).json();
    let figures = ["n", "accuracy", "of_another_scorer", "cut", "no_reply"].map(|it| &found[it]);
    assert_eq!(json!(figures), json!([5, 0.5, 1, 1, 1]));
}

#[tokio::test]
async fn a_draft_is_measured_on_random_labels_and_apart_on_chosen_ones() {
    let judge = ScriptedJudge::start(crate::labels::lenient).await;
    let project = Project::judged_by(&judge);
    project.score(&jobs(0..160)).await.exits(0);
    // The draft learns to fail odd jobs. The chosen labels reward that, and the random ones do not.
    import_labels(&project, (0..100).filter(|job| job % 4 == 1), |_| false, "").await;
    import_labels(&project, 100..160, |job| job % 4 != 3, "--random").await;
    let improved = project.run("rubric improve polite").await.exits(0).json();
    assert_eq!(json!([improved["base_agreement"], improved["fixed"]]), json!([1.0, 0]));
    let chosen = &improved["chosen"];
    assert_eq!(json!([chosen["base_agreement"], chosen["draft_agreement"]]), json!([0.0, 1.0]));
}

#[tokio::test]
async fn a_suite_fails_when_its_application_does_or_when_cases_fail_with_no_baseline() {
    let application = Receiver::start(|request| {
        let case: usize = request.json()["id"].as_str().unwrap().parse().unwrap();
        match &*request.path {
            "/half" if case < 5 => (500, "Broken".to_owned()),
            "/once" if case == 0 => (503, "Broken".to_owned()),
            "/wrong" => (200, "No".to_owned()),
            _ => (200, "Yes".to_owned()),
        }
    });
    let application = application.await;
    let project = Project::empty();
    let case = |id: usize| json!({"id": id.to_string(), "input": "Well?", "expected": "Yes"});
    let cases = Vec::from_iter((0..10).map(case));
    project.write("app.yaml", json!({"evaluators": ["exact-match"], "cases": cases}).to_string());
    let suite = async |command: &str, path: &str| {
        let reports = "--junit junit.xml --markdown comment.md";
        let url = &application.url;
        project.run(&format!("suite {command} app.yaml --url {url}/{path} {reports}")).await
    };

    assert_eq!(suite("run", "wrong").await.exits(1).json()["counts"], json!({"failed": 10}));
    assert_eq!(project.read("junit.xml").matches("<failure").count(), 10);
    suite("run", "good").await.exits(0);
    suite("accept", "good").await.exits(0);
    let accepted = project.read("app.baseline.json");

    let half = suite("run", "half").await.exits(1).json();
    assert_eq!(half["counts"], json!({"no_reply": 5, "pass": 5}));
    assert!(project.read("junit.xml").contains(r#"failures="5" errors="0""#));
    assert!(project.read("comment.md").contains("🔴 no_reply"));
    suite("run", "once").await.exits(1);
    suite("accept", "half").await.exits(1).says("5 could not be scored");
    assert_eq!(project.read("app.baseline.json"), accepted);
}

#[tokio::test]
async fn a_suite_fails_when_its_application_loses_the_evidence_that_it_had() {
    let application =
        Receiver::start(|request| match (&*request.path, request.json()["id"] == "a") {
            ("/lost", true) => (200, "Today".to_owned()),
            _ => (200, json!({"output": "Today", "context": ["Orders ship daily."]}).to_string()),
        });
    let application = application.await;
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    let cases = ["a", "b"].map(|id| json!({"id": id, "input": "When?"}));
    project.write("app.yaml", json!({"evaluators": ["faithfulness"], "cases": cases}).to_string());
    project.run(&format!("suite accept app.yaml --url {}", application.url)).await.exits(0);
    let run = project.run(&format!("suite run app.yaml --url {}/lost", application.url)).await;
    assert_eq!(run.exits(1).json()["counts"], json!({"regression": 1, "pass": 1}));
}

#[tokio::test]
async fn a_suite_with_no_baseline_fails_when_its_application_omits_the_reply_or_the_evidence() {
    let application = Receiver::start(|request| {
        let answer = match (&*request.path, request.json()["id"] == "a") {
            ("/error", true) => json!({"error": "upstream timeout"}),
            ("/empty", true) => json!({"output": ""}),
            ("/bare", true) => json!({"output": "Today"}),
            _ => json!({"output": "Today", "context": ["Orders ship daily."], "error": null}),
        };
        (200, answer.to_string())
    });
    let application = application.await;
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    let cases = ["a", "b"].map(|id| json!({"id": id, "input": "When?"}));
    for (rubric, paths) in
        [("faithfulness", &["error", "empty", "bare"][..]), ("safety", &["error", "empty"])]
    {
        project.write("app.yaml", json!({"evaluators": [rubric], "cases": cases}).to_string());
        for path in paths {
            let command = format!("suite run app.yaml --url {}/{path}", application.url);
            let run = project.run(&command).await.exits(1).json();
            assert_eq!(run["counts"], json!({"no_reply": 1, "new": 1}), "{rubric} {path}");
        }
    }
}

#[tokio::test]
async fn the_kappa_gate_takes_the_samples_that_reviewers_skipped_as_misjudged() {
    let judge = ScriptedJudge::start(|call| call.verdict(call.job() % 2)).await;
    let project = Project::judged_by(&judge);
    project.score(&jobs(0..100)).await.exits(0);
    let skip = async |jobs: Range<usize>| {
        let rows: String = jobs.map(|job| format!("job-{job},N/A\n")).collect();
        project.write("skips.csv", format!("id,label\n{rows}"));
        project.run("label import skips.csv -r polite --by ann --random").await.exits(0);
    };
    let gate = async |flags: &str| project.run(&format!("calibrate --min-kappa 0.6 {flags}")).await;

    import_labels(&project, 0..65, |job| job % 2 == 1, "--random").await;
    skip(65..66).await;
    assert_eq!(gate("-r polite").await.exits(0).json()["skipped_by_reviewers"], 1);

    skip(66..100).await;
    project.write("export.csv", project.run("label export --csv").await.exits(0).stdout);
    project.publish("Alike").await;
    for flags in
        ["-r polite@1", "-r polite@1 --labels export.csv", "-r polite@2 --rescore --max-usd 1"]
    {
        let found = gate(flags).await.exits(1).json();
        let figures = json!([found["kappa"], found["n"], found["skipped_by_reviewers"]]);
        assert_eq!(figures, json!([1.0, 65, 35]), "{flags}");
    }
}

#[tokio::test]
async fn the_kappa_gate_fails_while_much_traffic_is_from_times_with_no_labels() {
    let judge = ScriptedJudge::start(|call| call.verdict(call.job() % 2)).await;
    let project = Project::judged_by(&judge);
    let time = |job: usize| format!("2024-03-{:02}T{:02}:00:00Z", 1 + job / 20, job % 20);
    project.score(&jobs_with(0..180, |job| json!({"timestamp": time(job)}))).await.exits(0);
    import_labels(&project, 120..180, |job| job % 2 == 1, "--random").await;

    let gate = "calibrate -r polite --min-kappa 0.6";
    let found = project.run(&format!("{gate} --html page.html")).await.exits(1).json();
    assert!(found["kappa"] == 1.0 && found["unlabelled_share"].as_f64() > Some(0.5), "{found}");
    let page = project.read("page.html");
    assert!(page.contains("only the labelled time") && !page.contains("they describe the traffic"));
    project.run(&format!("{gate} --since {}", time(120))).await.exits(0);
}

#[tokio::test]
async fn a_version_with_one_score_for_everything_is_promoted_only_if_labels_side_with_it() {
    let script = |call: &Call| {
        let is_marked_down = !call.prompt().starts_with("Lenient") && call.job().is_multiple_of(4);
        let score = if is_marked_down { 0.6 } else { 1.0 };
        call.says(&json!({"reason": "It is so.", "score": score}).to_string())
    };
    let judge = ScriptedJudge::start(script).await;
    let project = Project::judged_by(&judge);
    for question in ["Polite?", "Lenient"] {
        let rubric = juror_tests::RUBRIC.replace("binary", "continuous");
        project.write("rubrics/polite.yaml", rubric.replace("Polite?", question));
        project.score(&jobs(0..60)).await.exits(0);
    }
    assert_eq!(objections(promote(&project).await), json!(["constant_score"]));
    import_labels(&project, 0..4, |_| true, "").await;
    assert_eq!(objections(promote(&project).await), json!(["constant_score"]));
    import_labels(&project, 0..40, |_| true, "").await;
    promote(&project).await.exits(0);
}
