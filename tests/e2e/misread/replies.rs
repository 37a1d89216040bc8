//! The reply is what the run returned to its caller, and the request is what that answers.

use juror_tests::{Project, Span, export_as_json};
use serde_json::{Value, json};

use super::{ANSWER, KIND, QUESTION, Read, chain, chat, failed, returning, rule, text};
use crate::rules_test;

#[tokio::test]
async fn each_recorded_shape_gives_the_reply_that_the_user_got() {
    for (file, scopes, outcome) in [
        ("logfire-scrubbed.json", "trace", "The pruning session is on Saturday at ten."),
        ("title-after-answer.json", "trace", ANSWER),
        ("paused-for-a-person.json", "trace", "paused"),
        ("streamed-as-sse.json", "trace", ANSWER),
        ("streamed-as-list.json", "trace span", ANSWER),
        ("crew-raw.json", "trace", ANSWER),
        ("commentary-phase.json", "trace span", ANSWER),
        ("dotnet-reasoning-part.json", "trace span", ANSWER),
        ("vercel-calls-in-langfuse.json", "trace", "tool_call"),
        ("vercel-calls-in-langfuse.json", "span", "duplicate tool_call not_llm"),
        ("hosted-web-search.json", "trace span", "Frost is due on Friday."),
        ("tool-answers-directly.json", "trace", "We open at nine on Saturday."),
        ("refusal.json", "trace span", "I cannot help with that."),
    ] {
        for scope in scopes.split(' ') {
            assert_eq!(Read::of_file(scope, file).await.outcome(), outcome, "{file} by {scope}");
        }
    }
}

#[tokio::test]
async fn the_request_is_the_one_that_the_reply_answers() {
    let read = Read::of_file("trace", "question-as-repr.json").await;
    assert_eq!(read.job()["input"], QUESTION);
    let read = Read::of_file("trace", "two-turns-in-one-trace.json").await;
    let both = format!("user: {QUESTION}\nassistant: {ANSWER}\nuser: How deep?");
    assert_eq!([&read.job()["input"], &read.job()["output"]], [&both, "Fifteen centimetres."]);

    let first = Span::call(1, 2, QUESTION, ANSWER);
    let unrelated = [Span::root(1), first.clone(), Span::call(1, 3, "Are you open?", "Yes.")];
    assert_eq!(Read::of_spans("trace", &unrelated).await.job()["input"], "Are you open?");
    let chained =
        [Span::root(1), first, Span::call(1, 3, &format!("Shorten: {ANSWER}"), "October.")];
    assert_eq!(Read::of_spans("trace", &chained).await.job()["input"], QUESTION);
}

#[tokio::test]
async fn a_returned_state_tells_the_reply_from_a_later_calls_text() {
    let calls = [Span::call(1, 2, QUESTION, ANSWER), Span::call(1, 3, "Name it", "Tulip Timing")];
    for (state, outcome) in [
        (json!({"botReply": ANSWER, "headline": "Tulip Timing"}), ANSWER),
        (json!({"support_reply": ANSWER, "headline": "Tulip Timing"}), ANSWER),
        (json!({"advice": ANSWER, "chat_title": "Tulip Timing"}), ANSWER),
        (json!({"text": QUESTION, "draft": ANSWER, "slogan": "Tulip Timing"}), "Tulip Timing"),
        (json!({"advice": ANSWER}), ANSWER),
        (json!({"advice": ANSWER, "slogan": "Tulip Timing"}), "unclear_reply"),
        (json!({"advice": "In autumn.", "title": "Tulip Timing"}), "unclear_reply"),
    ] {
        let spans = [&[returning(&state)], &calls[..]].concat();
        assert_eq!(Read::of_spans("trace", &spans).await.outcome(), outcome, "{state}");
    }

    let thinking = Span::call(1, 2, QUESTION, &format!("Thought: bulbs.\nFinal Answer: {ANSWER}"));
    let spans = [returning(json!({"advice": ANSWER})), thinking];
    assert_eq!(Read::of_spans("trace", &spans).await.outcome(), ANSWER);

    let project =
        Project::with_config(&(rule("polite", "trace") + "map.output = 'output.value.advice'"));
    let unclear = returning(json!({"advice": ANSWER, "slogan": "Tulip Timing"}));
    project.write("a.json", export_as_json(&[&[unclear], &calls[..]].concat()));
    assert_eq!(rules_test(&project, "a.json").await.0[0]["output"], ANSWER);
}

#[tokio::test]
async fn a_run_that_stops_short_of_a_reply_gives_no_job() {
    let asked = json!({"role": "user", "content": QUESTION});
    let call = json!({"id": "c", "name": "calendar", "args": {}});
    let calling = json!({"role": "assistant", "content": "", "tool_calls": [call]});
    let old = json!({"role": "assistant", "content": "Hello."});
    for (root, outcome) in [
        (returning(json!({"messages": [asked], "route": "advice"})), "paused"),
        (returning(json!({"messages": [asked], "next": "advice"})), "paused"),
        (returning(json!({"messages": [old, asked], "answer": "Hello."})), "paused"),
        (returning(json!({"answer": "A draft", "__interrupt__": [{"value": "Send?"}]})), "paused"),
        (failed(chain(1), "GraphInterrupt: which colour?"), "paused"),
        (returning(json!({"messages": [asked, calling]})), "tool_call"),
    ] {
        let read =
            Read::of_spans("trace", &[root.clone(), Span::call(1, 2, QUESTION, "advice")]).await;
        assert_eq!(read.outcome(), outcome, "{}", root.0);
    }
}

#[tokio::test]
async fn a_stream_is_the_text_of_its_frames() {
    let events = |frames: &[Value]| frames.iter().map(|it| format!("data: {it}\n\n")).collect();
    let delta = |piece: &str| json!({"choices": [{"delta": {"content": piece}}]});
    let typed = |kind: &str, piece: &str| json!({"type": kind, "content": piece});
    for (stream, outcome) in [
        (events(&[delta("In "), delta("October.")]), "In October."),
        (
            events(&[typed("thinking", "Hm"), typed("token", "In "), typed("token", "May.")]),
            "In May.",
        ),
        (events(&[typed("token", "In May."), typed("done", "In May.")]), "In May."),
        (
            "event: token\r\ndata: In \r\n\r\ndata: June.\r\n\r\nevent: end\r\ndata: bye\r\n\r\n"
                .to_owned(),
            "In June.",
        ),
        (super::lines(&[json!({"delta": "In "}), json!({"delta": "July."})]), "In July."),
        (events(&[json!({"t": "Tulips "}), json!({"t": "go"})]), ANSWER),
        (events(&[delta("In "), json!({"error": "overloaded"})]), "no_reply"),
    ] {
        let spans = [returning(&stream), Span::call(1, 2, QUESTION, ANSWER)];
        assert_eq!(Read::of_spans("trace", &spans).await.outcome(), outcome, "{stream}");
    }
    let settings = "id: 4\ndata: bulbs";
    assert_eq!(Read::of_spans("trace", &[returning(settings)]).await.outcome(), settings);
    let written = Span::new(1, 1, "list").with("mlflow.spanType", "\"LLM\"");
    let written = written.with("mlflow.spanOutputs", r#"["a", "b"]"#);
    assert_eq!(Read::of_spans("span", &[written]).await.outcome(), r#"["a", "b"]"#);
}

#[tokio::test]
async fn a_scrubbed_reply_that_no_call_has_whole_is_passed_over() {
    let call = Span::call(1, 2, QUESTION, ANSWER);
    let spans = [returning("[Scrubbed due to 'auth']"), call.clone()];
    assert_eq!(Read::of_spans("trace", &spans).await.outcome(), "redacted");
    let state = json!({"session": "[Scrubbed due to 'session']", "answer": "In autumn."});
    assert_eq!(Read::of_spans("trace", &[returning(state), call]).await.outcome(), "In autumn.");
}

#[tokio::test]
async fn parts_that_the_user_never_saw_are_no_part_of_the_reply() {
    for part in [
        json!({"type": "compaction", "id": "c", "content": "They like tulips."}),
        json!({"type": "Acme.ThinkingBlock", "text": "Hm."}),
        json!({"type": "Acme.UsageContent", "content": {"tokens": 4}}),
    ] {
        let call = chat(1, json!([part, text(ANSWER)]));
        assert_eq!(Read::of_spans("span", &[call]).await.outcome(), ANSWER, "{part}");
    }
}

#[tokio::test]
async fn mlflows_session_is_found_where_its_export_has_it() {
    let root = |arguments: Value| {
        (Span::root(1).with("mlflow.spanType", "\"AGENT\""))
            .with("mlflow.spanInputs", &arguments.to_string())
            .with("mlflow.spanOutputs", &json!(ANSWER).to_string())
    };
    let plain = root(json!({"question": QUESTION}));
    for root in [
        plain.clone().with("mlflow.traceTag.session_id", "talk-1"),
        plain.with("session.id", "\"talk-1\""),
        root(json!({"question": QUESTION, "session_id": "talk-1"})),
    ] {
        let call = Span::new(1, 2, "chat").with(KIND, "LLM").with("output.value", ANSWER);
        assert_eq!(Read::of_spans("session", &[root, call]).await.job()["id"], "talk-1");
    }
}
