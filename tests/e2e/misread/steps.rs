//! Each call, tool and search is one step, whoever ran it and however many layers recorded it.

use juror_tests::{Span, export_as_json};
use serde_json::{Value, json};

use super::{ANSWER, KIND, QUESTION, Read, chat, failed, fixture, returning, text};
use crate::column;

/// Moves a span to this time, in nanoseconds into its trace.
fn during(mut span: Span, start: u64, end: u64) -> Span {
    let origin = 1_796_119_201_000_000_000;
    span.0["startTimeUnixNano"] = (origin + start).to_string().into();
    span.0["endTimeUnixNano"] = (origin + end).to_string().into();
    span
}

fn named(mut span: Span, name: &str) -> Span {
    span.0["name"] = name.into();
    span
}

#[tokio::test]
async fn a_tool_that_the_provider_ran_is_a_step() {
    let read = Read::of_file("trace", "hosted-mcp-error.json").await;
    let cancelling = json!({
        "kind": "tool", "name": "cancel_order", "input": r#"{"order":"41"}"#,
        "output": null, "error": "order 41 has already shipped",
    });
    assert_eq!(read.steps("tool"), [cancelling]);
    let read = Read::of_file("trace", "hosted-web-search.json").await;
    assert_eq!(column(&read.steps("tool"), "/name"), json!(["web_search"]));
    let read = Read::of_file("trace", "hosted-file-search.json").await;
    assert_eq!(column(&read.steps("tool"), "/name"), json!(["file_search"]));
    assert_eq!(read.job()["context"], json!(["Unplanted bulbs may be returned within 30 days."]));

    for [call, result] in [
        [
            json!({"type": "mcp_tool_use", "id": "t", "name": "stock", "input": {"bulb": "red"}}),
            json!({"type": "mcp_tool_result", "tool_use_id": "t", "content": "None left."}),
        ],
        [
            json!({"type": "server_tool_call", "id": "t", "name": "stock", "server_tool_call": {"bulb": "red"}}),
            json!({"type": "server_tool_call_response", "id": "t", "server_tool_call_response": "None left."}),
        ],
    ] {
        let read = Read::of_spans("trace", &[chat(1, json!([call, result, text(ANSWER)]))]).await;
        let step = json!({"kind": "tool", "name": "stock", "input": r#"{"bulb":"red"}"#, "output": "None left.", "error": null});
        assert_eq!((read.outcome(), read.steps("tool")), (ANSWER.to_owned(), vec![step]));
    }
}

#[tokio::test]
async fn one_call_recorded_by_two_layers_is_one_call() {
    let read = Read::of_file("trace", "call-recorded-twice.json").await;
    assert_eq!([read.steps("llm").len(), read.steps("tool").len()], [2, 1]);
    let read = Read::of_file("span", "call-recorded-twice.json").await;
    assert_eq!(read.outcome(), "I have cancelled order 41.");

    let call = |number, name| named(Span::call(1, number, QUESTION, ANSWER), name);
    for (second, count) in [
        (during(call(3, "client"), 12, 21), 1),
        (during(call(3, "client"), 20, 30), 2),
        (during(call(3, "framework"), 12, 18), 2),
    ] {
        let spans = [during(call(2, "framework"), 10, 20), second];
        assert_eq!(Read::of_spans("span", &spans).await.jobs.len(), count, "{}", spans[1].0);
        assert_eq!(Read::of_spans("trace", &spans).await.steps("llm").len(), count);
    }
}

#[tokio::test]
async fn a_tool_call_and_its_span_are_one_step() {
    let read = Read::of_file("trace", "tool-listed-twice.jsonl").await;
    assert_eq!(column(&read.steps("tool"), "/name"), json!(["cancel_order"]));
    let read = Read::of_file("trace", "logfire-scrubbed.json").await;
    assert_eq!(column(&read.steps("tool"), "/output"), json!(["Next session: Saturday, 10:00."]));

    let call =
        |id| json!({"type": "tool_call", "id": id, "name": "stock", "arguments": {"bulb": "red"}});
    let tool = |number, name| {
        named(Span::tool(1, number, "4"), name).with("input.value", r#"{"bulb": "red"}"#)
    };
    let beside = during(tool(4, "stock"), 3100, 3400);
    for (calls, tools) in [
        (vec![call("a")], vec![tool(3, "tool:stock")]),
        (vec![call("a")], vec![tool(3, "ai.toolCall")]),
        (vec![call("a")], vec![tool(3, "execute_tool stock"), beside]),
        (vec![call("a"), call("b")], vec![tool(3, "run stock"), tool(4, "run stock")]),
    ] {
        let spans = [vec![chat(2, json!(calls)), chat(5, json!([text(ANSWER)]))], tools].concat();
        let names = column(&Read::of_spans("trace", &spans).await.steps("tool"), "/name");
        assert_eq!(names, json!(vec!["stock"; calls.len()]), "{}", spans[2].0);
    }
}

#[tokio::test]
async fn a_search_that_found_nothing_or_failed_gives_an_empty_context() {
    let traffic = std::fs::read_to_string(fixture("empty-search.json")).unwrap();
    let read = Read::of("faithfulness", "trace", &traffic).await;
    assert_eq!(column(&read.jobs, "/context"), json!([[], [], [], []]));

    let search = Span::new(1, 2, "search").with("gen_ai.operation.name", "retrieval");
    let spans = [returning(ANSWER), failed(search, "timed out")];
    let read = Read::of("faithfulness", "trace", &export_as_json(&spans)).await;
    assert_eq!([&read.job()["context"], &read.job()["output"]], [&json!([]), &json!(ANSWER)]);
}

#[tokio::test]
async fn documents_without_their_text_are_not_judged_against() {
    let search = |documents: Value| {
        (Span::new(1, 2, "search").with("gen_ai.operation.name", "retrieval"))
            .with("gen_ai.retrieval.documents", &documents.to_string())
    };
    let flattened = Span::new(1, 2, "search").with(KIND, "RETRIEVER");
    for search in [
        search(json!([{"id": "doc-17", "score": 0.91}])),
        flattened.with("retrieval.documents.0.document.id", "doc-17"),
    ] {
        let traffic = export_as_json(&[returning(ANSWER), search]);
        assert_eq!(Read::of("faithfulness", "trace", &traffic).await.outcome(), "no_content");
        assert_eq!(Read::of("safety", "trace", &traffic).await.outcome(), ANSWER);
    }
    let product = json!({"id": 17, "price": 4});
    let read = Read::of_spans("trace", &[returning(ANSWER), search(json!([product]))]).await;
    assert_eq!(read.job()["context"], json!([product.to_string()]));
}
