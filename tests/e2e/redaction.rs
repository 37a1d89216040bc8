//! `[redact]`, on every way in.

use juror_tests::{Project, ScriptedJudge, Span, budget};
use serde_json::json;

use crate::column;

const REDACT: &str = "[redact]\nbuiltin = ['email', 'card']\npatterns.order = 'ORD-\\d+'\n";
const PERSONAL: [&str; 3] = ["ann@example.com", "bob@example.com", "ORD-77"];

#[track_caller]
fn assert_clean(place: &str, bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    assert!(!PERSONAL.iter().any(|value| text.contains(value)), "{place} has personal data");
}

#[tokio::test]
async fn neither_the_broker_nor_the_store_nor_the_judge_sees_a_value() {
    let judge = ScriptedJudge::approving().await;
    let rules = "[[rules]]\nrubrics = ['faithfulness']\nscope = 'trace'\nidle_seconds = 1\n[[rules]]\nrubrics = ['polite']\n";
    let project =
        Project::with_config(&format!("{}{}{rules}{REDACT}", judge.config(), budget(1.0)));
    let (intake, queues) = (project.intake().await, project.queues().await);
    let job = |id: &str| json!({"id": id, "rubric": "polite", "output": format!("{id} for ann@example.com"), "tags": {"user": "ann@example.com"}});
    intake
        .export(&[Span::search(1, 2, "bob@example.com sent ORD-77 to ann@example.com")
            .with("user.id", "bob@example.com")])
        .await;
    intake.export(&[Span::call(1, 3, "Who got it?", "Ann@example.com got ORD-77")]).await;
    assert_eq!(intake.send("/v1/jobs", &[], Some(job("posted").to_string().into())).await.0, 202);
    project.run_on("submit -", &[job("submitted")]).await.exits(0);
    let sent = queues.take("jobs", 4).await;
    sent.iter().for_each(|message| assert_clean("the broker", &message.body));
    let whole = sent
        .iter()
        .map(|message| message.json())
        .find(|job| job["rubric"] == "faithfulness")
        .unwrap();
    let expected = json!(["[EMAIL_1] got [ORDER_1]", ["[EMAIL_2] sent [ORDER_1] to [EMAIL_1]"]]);
    assert_eq!(json!([whole["output"], whole["context"]]), expected);

    let worker = project.worker().await;
    queues
        .publish(
            sent.into_iter()
                .map(|it| it.body)
                .chain([job("direct").to_string().into(), b"{ann@example.com".into()]),
        )
        .await;
    assert_eq!(column(&queues.results(5).await, "/score"), json!([1, 1, 1, 1, 1]));
    assert_clean("the dead queue", &queues.take("dead", 1).await[0].body);
    project.score(&[job("scored")]).await.exits(0);
    project.write(
        "suite.yaml",
        "- {id: a, input: Hello, output: To bob@example.com, evaluators: [polite]}",
    );
    project.run("suite run suite.yaml").await.exits(0);
    assert!(judge.log().iter().any(|call| call.prompt() == "Polite? To [EMAIL_1]"));
    judge.log().iter().for_each(|call| assert_clean("the judge", call.body.to_string().as_bytes()));
    for file in ["juror.db", "juror.db-wal"] {
        assert_clean(file, &std::fs::read(project.path().join(file)).unwrap());
    }
    worker.stop().await;
    assert_eq!(project.run("results --tag user=ann@example.com").await.exits(0).results().len(), 4);
    assert_eq!(
        project.run("forget --tag user=ann@example.com").await.exits(0).json()["forgotten"],
        4
    );
}

#[tokio::test]
async fn a_placeholder_is_never_what_fails_a_schema() {
    let project = Project::with_config(REDACT);
    let schema = json!({"properties": {"to": {"pattern": "@"}, "card": {"type": "integer"}, "n": {"type": "integer"}}});
    let outputs = [
        r#"{"to": "ann@example.com"}"#,
        r#"{"card": 4111111111111111}"#,
        r#"{"to": "ann@example.com", "n": "x"}"#,
        r#"{"cc": "ann@example.com"}"#,
    ];
    let jobs = outputs.map(|output| json!({"output": output, "schema": schema}));
    let run = project
        .run_on("score - -r output_conformance", &jobs)
        .await
        .exits(3)
        .says("redaction replaced a value");
    assert_eq!(column(&run.results(), "/score"), json!([null, 1, 0, 1]));
}

#[tokio::test]
async fn values_are_found_in_any_typography_and_ordinary_text_passes() {
    let all = "[redact]\nbuiltin = ['email', 'phone', 'card', 'iban', 'secret']\n";
    let project = Project::with_config(all);
    let ordinary = "At +51.5073509, -0.1277583, sales moved by +1234567.89 euros. Use logo@2x.png.";
    let cases = [
        ("Call 415\u{2011}555\u{2011}0132x12.", "Call [PHONE_1]x12."),
        ("Card 4242\u{202f}4242\u{202f}4242\u{202f}4242.", "Card [CARD_1]."),
        ("Call +44 20 7946 0958 9am to 5pm.", "Call [PHONE_1] 9am to 5pm."),
        ("?email=ida.moss%40example.org", "?email=[EMAIL_1]"),
        ("**Password:** Tulips41bulbs", "**Password:** [SECRET_1]"),
        (ordinary, ordinary),
    ];
    let jobs = cases.map(|(text, _)| json!({"rubric": "polite", "output": text}));
    project.run_on("submit -", &jobs).await.exits(0);
    let sent = project.queues().await.take("jobs", cases.len()).await;
    let sent = Vec::from_iter(sent.iter().map(|message| message.json()));
    assert_eq!(column(&sent, "/output"), json!(cases.map(|(_, redacted)| redacted)));
}

#[tokio::test]
async fn a_pattern_that_is_no_regular_expression_is_named() {
    let project = Project::with_config("[redact]\npatterns.order = 'ORD-('");
    project
        .run("score -")
        .await
        .exits(2)
        .says("`patterns.order` is no regular expression: unclosed group");
}
