//! A run that gave the user no reply is a result, and a run that recovered is judged as any other.

use juror_tests::{Project, ScriptedJudge, Span, export_as_json, is_drawn};
use serde_json::{Value, json};

use super::{
    ANSWER, KIND, QUESTION, Read, chain, chat, failed, fixture, lines, returning, rule, text,
};
use crate::{column, rules_test};

fn timed_out(span: Span) -> Span {
    failed(span, "TimeoutError: ann@example.org is slow")
}

#[tokio::test]
async fn score_stores_a_result_for_a_run_with_no_reply_and_calls_no_judge() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    for file in ["failed-after-router.json", "blocked-by-guardrail.json"] {
        for rubric in ["task_completion", "faithfulness", "output_conformance"] {
            let command = format!("score {} --scope trace -r {rubric}", fixture(file));
            project.run(&format!("{command} --dry-run")).await.exits(0).says("0 judge calls");
            project.run(&command).await.exits(0).says("1 run gave the user no reply");
        }
    }
    let stored = project.run("results --replaced").await.exits(0).results();
    assert_eq!(column(&stored, "/cause/kind"), json!(vec!["no_reply"; 6]));
    assert_eq!(column(&stored, "/score"), json!([0, null, null, 0, null, null]));
    assert_eq!(judge.calls(), 0);
}

#[tokio::test]
async fn its_job_has_all_that_a_reply_would_have_had() {
    let map = "map = { variant = 'app.arm', output = 'app.reply' }";
    let project = Project::with_config(&(rule("polite", "trace") + map));
    let root = chain(1).with("app.arm", "b").with("session.id", "s").with("user.id", "u");
    project.write("a.json", export_as_json(&[timed_out(root), Span::tool(1, 2, "4")]));
    let job = rules_test(&project, "a.json").await.0.remove(0);
    assert_eq!(
        json!([job["input"], job["output"], job["variant"], job["session"], job["tags"]["user"]]),
        json!([QUESTION, "", "b", "s", "u"])
    );
    assert_eq!(job["tags"]["juror.no_reply"], "the run ended in an error");
    assert_eq!(column(job["steps"].as_array().unwrap(), "/kind"), json!(["other", "tool"]));
}

#[tokio::test]
async fn a_failure_counts_only_if_the_run_did_not_recover() {
    let answer = |number| Span::call(1, number, QUESTION, ANSWER);
    let broken = |number| timed_out(Span::call(1, number, QUESTION, ""));
    let router = Span::call(1, 2, QUESTION, "stock");
    let agent = timed_out(chain(2));
    let guardrail = failed(Span::new(1, 3, "check").with(KIND, "GUARDRAIL"), "rejected");
    let evaluator = timed_out(Span::new(1, 3, "check").with(KIND, "EVALUATOR"));
    let uncaptured = Span::new(1, 3, "chat").with(KIND, "LLM");
    let image = chat(2, json!([text("A draft"), {"type": "uri", "uri": "a.png"}]));
    for (case, spans, outcome) in [
        ("before any call", vec![timed_out(chain(1))], "no_reply"),
        ("inside a server's span", vec![Span::root(1), agent.clone()], "no_reply"),
        ("with media", vec![timed_out(chain(1)), image], "no_reply"),
        ("out of retries", vec![Span::root(1), broken(2), broken(3)], "no_reply"),
        ("a step after a router", vec![chain(1), router, timed_out(chain(3))], "no_reply"),
        ("a step after a text", vec![chain(1), answer(2), timed_out(chain(3))], "unclear_reply"),
        ("a guardrail", vec![Span::root(1), answer(2), guardrail], "no_reply"),
        ("an error returned", vec![returning(json!({"error": "busy"})), broken(2)], "no_reply"),
        ("a partial state", vec![timed_out(returning(json!({"answer": "A draft"})))], "no_reply"),
        ("nothing returned", vec![timed_out(returning("None")), answer(2)], "no_reply"),
        ("a draft recorded", vec![timed_out(returning(ANSWER)), answer(2)], "no_reply"),
        ("a retry", vec![chain(1), broken(2), answer(3)], ANSWER),
        ("a failed tool", vec![chain(1), timed_out(Span::tool(1, 2, "")), answer(3)], ANSWER),
        ("a second agent", vec![chain(1), answer(3).under(&agent), agent, answer(4)], ANSWER),
        ("a fallback text", vec![returning("Try later."), broken(2)], "Try later."),
        ("a failed title", vec![returning(ANSWER), answer(2), broken(3)], ANSWER),
        ("a failed write", vec![chain(1), answer(2), timed_out(Span::new(1, 3, "INSERT"))], ANSWER),
        ("a failed evaluator", vec![chain(1), answer(2), evaluator], ANSWER),
        ("a retry with no capture", vec![Span::root(1), broken(2), uncaptured], "no_content"),
        ("a health check", vec![timed_out(Span::root(1))], "not_llm"),
    ] {
        assert_eq!(Read::of_spans("trace", &spans).await.outcome(), outcome, "{case}");
    }
}

#[tokio::test]
async fn in_a_session_a_turn_with_no_reply_has_a_null_output() {
    let turn = |trace, reply: Option<&str>| {
        let root = Span::root(trace).with(KIND, "CHAIN").with("session.id", "s");
        let root = root.with("input.value", QUESTION);
        let call = Span::call(trace, 2, QUESTION, reply.unwrap_or("stock"));
        [if reply.is_some() { root } else { timed_out(root) }, call]
    };
    let read = Read::of_spans("session", &[turn(1, Some(ANSWER)), turn(2, None)].concat()).await;
    assert_eq!(read.outcome(), ANSWER);
    assert_eq!(column(read.job()["turns"].as_array().unwrap(), "/output"), json!([ANSWER, null]));
    let read = Read::of_spans("session", &[turn(1, None), turn(2, None)].concat()).await;
    assert_eq!((&*read.outcome(), &read.job()["input"]), ("no_reply", &json!(QUESTION)));

    assert_eq!(Read::of_file("session", "failed-after-router.json").await.outcome(), "no_reply");
    assert_eq!(Read::of_file("session", "paused-for-a-person.json").await.outcome(), "paused");
    let paused = std::fs::read_to_string(fixture("paused-for-a-person.json")).unwrap();
    let later =
        export_as_json(&[Span::call(1, 1, "Red.", "Ordered.").with("session.id", "talk-2")]);
    let traffic = lines(&[paused, later].map(|it| serde_json::from_str(&it).unwrap()));
    let read = Read::of("polite", "session", &traffic).await;
    assert_eq!(
        column(read.job()["turns"].as_array().unwrap(), "/output"),
        json!([null, "Ordered."])
    );
}

#[tokio::test]
async fn a_failed_call_is_a_run_with_no_reply_only_where_it_is_the_whole_run() {
    let broken = |number| timed_out(Span::call(1, number, QUESTION, ""));
    assert_eq!(Read::of_spans("span", &[broken(1)]).await.outcome(), "no_reply");
    assert_eq!(Read::of_spans("span", &[broken(2)]).await.outcome(), "failed");
    let reasons = "gen_ai.response.finish_reasons";
    let broken_off = chat(1, json!([text("Tulips go")])).with(reasons, r#"["error"]"#);
    let filtered = chat(1, json!([])).with(reasons, r#"["content_filter"]"#);
    for call in [broken_off, filtered] {
        assert_eq!(Read::of_spans("span", &[call]).await.outcome(), "no_reply");
    }

    let row = |id: &str, trace: &str, second: u32, reply: Option<&str>| {
        json!({
            "id": id, "trace_id": trace, "call_type": "completion", "startTime": 1_796_119_200 + second,
            "messages": [{"role": "user", "content": QUESTION}], "response": reply,
            "status": if reply.is_some() { "success" } else { "failure" },
        })
    };
    let log = lines(&[
        row("retried", "a", 0, None),
        row("first try", "b", 0, None),
        row("answered", "a", 1, Some(ANSWER)),
        row("last try", "b", 1, None),
        json!({"id": "refused", "request": {"model": "m", "messages": []}, "response": {"status_code": 503}}),
    ]);
    let read = Read::of("polite", "span", &log).await;
    assert_eq!(column(&read.jobs, "/id"), json!(["answered", "refused", "last try"]));
    assert_eq!(column(&read.jobs, "/output"), json!([ANSWER, "", ""]));
    assert_eq!(read.causes, ["failed", "failed"]);
}

#[tokio::test]
async fn runs_with_no_reply_are_drawn_like_any_other() {
    let project = Project::with_config(&(rule("polite", "trace") + "sample = 0.5"));
    let crash = |trace| timed_out(Span::root(trace).with(KIND, "AGENT"));
    project.write("a.json", export_as_json(&Vec::from_iter((0..40).map(crash))));
    let drawn: Value = (0..40).map(Span::trace_id).filter(|id| is_drawn(id, 0.5)).collect();
    assert_eq!(column(&rules_test(&project, "a.json").await.0, "/id"), drawn);
}
