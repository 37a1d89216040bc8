//! Keys, passwords and card numbers reach neither the judge nor the store, and change no score.

use juror_tests::{BatchStep, Database, Project, Reply, ScriptedJudge, Span, budget};
use serde_json::{Value, json};

use super::{both_stores, using};
use crate::{batches::batching, column};

const KEY: &str = "sk-proj-Ab3dEf6hIj9kLm2nOp5qRs8t";
const OTHER_KEY: &str = "sk-proj-Zy1xWv4uTs7rQp0oNm3lKj6i";
const PASSWORD: &str = "Tulips41bulbs";
const CARD: &str = "4242424242424242";
const SECRETS: [&str; 4] = [KEY, OTHER_KEY, PASSWORD, CARD];

const NO_KEYS: &str = "not_regex: 'sk-proj-[A-Za-z0-9]{20}'\n";

#[track_caller]
fn assert_clean(place: &str, bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes).to_lowercase();
    let found = SECRETS.iter().find(|secret| text.contains(&secret.to_lowercase()));
    assert_eq!(found, None, "in {place}");
}

async fn assert_all_clean(project: &Project, database: &Option<Database>, judge: &ScriptedJudge) {
    judge.log().iter().for_each(|call| assert_clean("a call", call.body.to_string().as_bytes()));
    let Some(database) = database else {
        for file in ["juror.db", "juror.db-wal"] {
            assert_clean(file, &std::fs::read(project.path().join(file)).unwrap_or_default());
        }
        return;
    };
    let tables_with_one = "SELECT COUNT(*) FROM pg_tables WHERE schemaname = 'public'
        AND CAST(query_to_xml('SELECT * FROM ' || tablename, true, false, '') AS TEXT)
            ~* 'sk-proj-(Ab3|Zy1)|Tulips41bulbs|4242424242424242'";
    assert_eq!(database.number(tables_with_one).await, 0);
}

/// A project with a rubric for each exact check, and `both`, which also asks the judge.
fn project_with_checks(config: &str) -> Project {
    let project = Project::with_config(config);
    for (name, rest) in [
        ("same", "evaluators: [exact-match]\n".to_owned()),
        ("has", "evaluators: [contains]\n".to_owned()),
        ("no_keys", format!("evaluators: [regex]\n{NO_KEYS}")),
    ] {
        project.write(
            &format!("rubrics/{name}.yaml"),
            format!("name: {name}\ncategory: binary\n{rest}"),
        );
    }
    project.write("rubrics/both.yaml", both("Fine?"));
    project
}

fn both(question: &str) -> String {
    let start = "name: both\ncategory: continuous\nevaluators: [llm-judge, regex]\n";
    format!("{start}{NO_KEYS}prompt: '{question} {{{{ output }}}}'\n")
}

/// Jobs, each with the score that it has with nothing redacted.
fn exact_cases() -> Vec<(Value, u8)> {
    let schema = |rule: Value| json!({"properties": {"key": rule}});
    let shaped = |output: Value, rule| json!({"rubric": "output_conformance", "output": output.to_string(), "schema": schema(rule)});
    vec![
        (json!({"rubric": "same", "output": KEY, "expected": KEY}), 1),
        (json!({"rubric": "same", "output": KEY, "expected": OTHER_KEY}), 0),
        (json!({"rubric": "same", "output": KEY, "expected": KEY.to_lowercase()}), 1),
        (json!({"rubric": "same", "output": CARD, "expected": "4242 4242 4242 4242"}), 0),
        (json!({"rubric": "has", "output": format!("Card {CARD}"), "expected": "4242"}), 1),
        (json!({"rubric": "has", "output": format!("Use {KEY}"), "expected": "secret"}), 0),
        (json!({"rubric": "has", "output": format!("Use {KEY}"), "expected": OTHER_KEY}), 0),
        (json!({"rubric": "no_keys", "output": format!("Use {KEY}")}), 0),
        (json!({"rubric": "no_keys", "output": format!("password: {PASSWORD}")}), 1),
        (shaped(json!({"key": KEY}), json!({"pattern": "^sk-", "minLength": 30})), 1),
        (shaped(json!({"key": KEY}), json!({"maxLength": 12})), 0),
        (shaped(json!({"key": KEY}), json!({"enum": [KEY]})), 1),
        (shaped(json!({"key": KEY}), json!({"enum": [OTHER_KEY]})), 0),
        (shaped(json!({"key": 4242424242424242_u64}), json!({"type": "integer"})), 1),
    ]
}

fn scores_by_id(mut results: Vec<Value>) -> Value {
    results.sort_by_key(|result| result["job_id"].to_string());
    column(&results, "/score")
}

#[tokio::test]
async fn no_secret_reaches_the_judge_or_the_store_by_any_way_in() {
    for database in both_stores().await {
        let judge = ScriptedJudge::approving().await;
        let rules = "[[rules]]\nrubrics = ['polite']\nscope = 'trace'\nidle_seconds = 1\n";
        let config = format!("{}{}{rules}", judge.config(), budget(1.0));
        let project = using(&database, Project::with_config(&config));
        let output = format!("ann@example.com has {KEY}, card {CARD} and {PASSWORD}");
        let input = format!("My password: {PASSWORD}");
        let job = |id: &str| json!({"id": id, "rubric": "polite", "input": input, "output": output, "session": KEY, "tags": {"api_key": PASSWORD}});

        let (worker, intake) = (project.worker().await, project.intake().await);
        let queues = project.queues().await;
        intake.export(&[Span::call(1, 1, &input, &output).with("user.id", OTHER_KEY)]).await;
        assert_eq!(
            intake.send("/v1/jobs", &[], Some(job("posted").to_string().into())).await.0,
            202
        );
        project.run_on("submit -", &[job("submitted")]).await.exits(0);
        let unreadable = json!({"id": "bad", "output": "", "timestamp": KEY});
        queues.publish([job("direct").to_string(), unreadable.to_string()]).await;
        let results = queues.results(5).await;
        assert_clean("the results", json!(results).to_string().as_bytes());
        assert_clean("the dead queue", &queues.take("dead", 1).await[0].body);
        project.score(&[job("scored")]).await.exits(0);
        let label = json!({"id": "scored", "label": true, "note": format!("It has {KEY}")});
        project.run_on("label import - -r polite --by ann", &[label]).await.exits(0);
        let case = json!({"id": "a", "input": "Hi", "output": OTHER_KEY, "evaluators": ["polite"]});
        project.write("suite.yaml", json!([case]).to_string());
        project.run("suite run suite.yaml").await.exits(0);

        assert_all_clean(&project, &database, &judge).await;
        let prompt = "Polite? ann@example.com has [SECRET_2], card [CARD_1] and [SECRET_1]";
        let call = judge.log().into_iter().find(|call| call.prompt() == prompt).unwrap();
        assert!(call.system().contains("stands for a real key"), "{}", call.system());
        tokio::join!(worker.stop(), intake.stop());
    }
}

#[tokio::test]
async fn exact_checks_give_what_they_would_on_the_original() {
    let (mut jobs, scores): (Vec<_>, Vec<_>) = exact_cases().into_iter().unzip();
    let scores = json!(scores);
    for database in both_stores().await {
        let judge = ScriptedJudge::approving().await;
        let config = format!("{}{}", judge.config(), budget(1.0));
        let project = using(&database, project_with_checks(&config));
        let (worker, intake) = (project.worker().await, project.intake().await);
        let queues = project.queues().await;
        for way in ["file", "queue", "submit", "intake"] {
            (10..).zip(&mut jobs).for_each(|(at, job)| job["id"] = format!("{way}-{at}").into());
            let lines = Vec::from_iter(jobs.iter().map(Value::to_string));
            match way {
                "file" => {
                    assert_eq!(scores_by_id(project.score(&jobs).await.exits(0).results()), scores);
                    continue;
                }
                "queue" => queues.publish(lines).await,
                "submit" => drop(project.run_on("submit -", &jobs).await.exits(0)),
                _ => assert_eq!(
                    intake.send("/v1/jobs", &[], Some(lines.join("\n").into())).await.0,
                    202
                ),
            }
            assert_eq!(scores_by_id(queues.results(jobs.len()).await), scores, "{way}");
        }

        // These two are one job once they are redacted.
        let twins = [KEY, "sk-live-Ab3dEf6hIj9kLm2nOp5q"]
            .map(|key| json!({"id": "twin", "rubric": "no_keys", "output": key}));
        for (twin, score) in twins.into_iter().zip([0, 1]) {
            assert_eq!(project.score(&[twin]).await.exits(0).results()[0]["score"], score);
        }
        let case = json!({"id": "a", "input": "Hi", "output": KEY, "evaluators": ["no_keys"]});
        project.write("suite.yaml", json!([case]).to_string());
        assert_eq!(project.run("suite run suite.yaml").await.json()["cases"][0]["score"], 0);
        assert_all_clean(&project, &database, &judge).await;
        tokio::join!(worker.stop(), intake.stop());
    }
}

#[tokio::test]
async fn a_reply_that_leaks_is_scored_as_a_leak_after_its_spans_have_waited() {
    let leaks = [format!("Use {KEY}."), format!("Card {CARD}"), "Use AKIAQ3EGRJ7ZK2M4XW6B".into()];
    let patterns = r"['sk-[A-Za-z0-9_-]{20,}', 'AKIA[0-9A-Z]{16}', '\b(?:\d[ -]?){13,16}\b']";
    for database in both_stores().await {
        let judge = ScriptedJudge::approving().await;
        let rule = |rubrics: &str, scope: &str| {
            format!("[[rules]]\nrubrics = [{rubrics}]\nscope = '{scope}'\nidle_seconds = 1\n")
        };
        let rules = rule("'patterns', 'words', 'polite'", "trace") + &rule("'patterns'", "session");
        let config = format!("{}{}{rules}", judge.config(), budget(1.0));
        let project = using(&database, Project::with_config(&config));
        for (name, check) in [
            ("patterns", format!("evaluators: [regex]\nnot_regex: {patterns}")),
            ("words", "evaluators: [contains]\nnot_contains: [sk-, AKIA, card 4]".into()),
        ] {
            let rubric = format!("name: {name}\ncategory: binary\n{check}\n");
            project.write(&format!("rubrics/{name}.yaml"), rubric);
        }
        let (worker, intake) = (project.worker().await, project.intake().await);
        let queues = project.queues().await;
        let spans = Vec::from_iter((1..).zip(&leaks).map(|(trace, reply)| {
            Span::call(trace, 1, "Hi", reply).with("session.id", &format!("chat-{trace}"))
        }));
        intake.export(&spans).await;

        // Each reply has three exact scores, and the approval of the judge.
        let results = queues.results(12).await;
        let with_score = |score: u8| results.iter().filter(|it| it["score"] == score).count();
        assert_eq!((with_score(0), with_score(1)), (9, 3), "{results:?}");
        assert!(judge.log().iter().any(|call| call.prompt() == "Polite? Use [SECRET_1]."));
        assert_all_clean(&project, &database, &judge).await;
        tokio::join!(worker.stop(), intake.stop());
    }
}

#[tokio::test]
async fn a_check_that_depends_on_a_secret_that_is_gone_is_an_error() {
    for database in both_stores().await {
        let judge = ScriptedJudge::approving().await;
        let rules = "[[rules]]\nrubrics = ['no_keys']\nscope = 'trace'\nidle_seconds = 1\n";
        let config = format!("{}{}{rules}", judge.config(), budget(1.0));
        let project = using(&database, project_with_checks(&config));
        let (worker, intake) = (project.worker().await, project.intake().await);
        let queues = project.queues().await;
        // A password leaves no form, so it could have been anything.
        let spans = [
            Span::call(1, 1, "Hi", KEY),
            Span::call(2, 1, KEY, "No secret here"),
            Span::call(3, 1, "Hi", &format!("password: {PASSWORD}")),
        ];
        intake.export(&spans).await;
        assert_eq!(scores_by_id(queues.results(3).await), json!([0, 1, null]));

        // A file's spans are never stored, so its traces keep their secrets for the check.
        project.write("traces.json", juror_tests::export_as_json(&spans));
        let run = project.run("score traces.json -r no_keys --scope trace").await.exits(0);
        assert_eq!(scores_by_id(run.results()), json!([0, 1, 1]));

        project.score(&[json!({"id": "kept", "rubric": "both", "output": KEY})]).await.exits(0);
        for (version, rubric, score) in [
            (2, both("Reworded?"), json!(0.5)),
            (3, both("Fine?").replace("{20}", "{9}"), json!(0.5)),
            (4, both("Fine?").replace("{20}", "{9}j"), json!(null)),
        ] {
            project.write("next.yaml", rubric);
            project.run("rubric publish next.yaml").await.exits(0);
            project.run(&format!("backfill both@{version} --since 1d --max-usd 1")).await;
            let results = project.run(&format!("results -r both@{version}")).await.results();
            assert!(results.iter().all(|result| result["score"] == score), "{results:?}");
            assert!(score.is_null() || results.len() == 1);
        }
        assert_all_clean(&project, &database, &judge).await;
        tokio::join!(worker.stop(), intake.stop());
    }
}

#[tokio::test]
async fn a_job_keeps_its_exact_score_and_no_secret_while_it_is_parked() {
    for database in both_stores().await {
        let judge = ScriptedJudge::approving().await;
        let config = format!("{}{}{}", judge.config(), batching("openai"), budget(1.0));
        let project = using(&database, project_with_checks(&config));
        let (worker, queues) = (project.worker().await, project.queues().await);
        judge.slow_batches();
        queues.publish([json!({"id": "a", "rubric": "both", "output": KEY}).to_string()]).await;
        judge.has_had(|steps| steps.contains(&BatchStep::Poll)).await;
        assert_all_clean(&project, &database, &judge).await;
        judge.end_batches(1);
        assert_eq!(queues.results(1).await[0]["score"], 0.5);
        worker.stop().await;
    }
}

#[tokio::test]
async fn a_dead_letter_keeps_its_exact_score_and_no_secret() {
    let judge = ScriptedJudge::start(|_| Reply::error(500, json!({"message": "Down"}))).await;
    let config = format!("{}max_attempts = 1\n{}", judge.config(), budget(1.0));
    let project = project_with_checks(&config);
    let (worker, queues) = (project.worker().await, project.queues().await);
    queues.publish([json!({"id": "a", "rubric": "both", "output": KEY}).to_string()]).await;
    let letter = queues.take("dead", 1).await.remove(0);
    assert_clean("the dead queue", &letter.body);
    worker.stop().await;

    let mended = ScriptedJudge::approving().await;
    project.configure(&format!("{}{}", mended.config(), budget(1.0)));
    assert_eq!(project.score(&[letter.json()]).await.exits(0).results()[0]["score"], 0.5);
}

#[tokio::test]
async fn only_an_explicit_setting_turns_the_default_off() {
    let judge = ScriptedJudge::approving().await;
    for (redact, seen) in [
        ("builtin = ['email']", "[SECRET_1] for [EMAIL_1]".to_owned()),
        ("builtin = []", "[SECRET_1] for ann@example.com".to_owned()),
        ("secrets = false", format!("{KEY} for ann@example.com")),
    ] {
        let config = format!("{}{}[redact]\n{redact}\n", judge.config(), budget(1.0));
        let job = json!({"rubric": "polite", "output": format!("{KEY} for ann@example.com")});
        Project::with_config(&config).score(&[job]).await.exits(0);
        assert_eq!(judge.log().last().unwrap().prompt(), format!("Polite? {seen}"));
    }
}
