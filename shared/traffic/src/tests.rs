//! Sends records through a [`Router`] and checks the jobs that come out. The records follow each
//! tool's published field list.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc};

use juror_core::{Redactor, tags::NO_REPLY_TAG};
use serde_json::json;

use super::*;

/// The routing that `juror score FILE --rubric RUBRIC` uses.
pub(super) fn routing(rubric: &str, mapping: &Mapping, scope: RuleScope) -> Routing {
    let rule = Rule::for_a_file(Some(rubric.to_owned()), mapping.clone(), scope, false);
    Routing::for_a_file(rule, Redactor::default())
}

/// Routes `records`, and then closes the traces that wait, as the end of a file does. Each outcome
/// is a job as JSON, the message of an invalid job, or the cause for which there is no job.
pub(super) fn route(routing: &Routing, records: Vec<Value>) -> Vec<Value> {
    let mut events = Vec::new();
    let mut router = Router::new(routing);
    for record in records {
        let Ok(()) = router.add_record(json::object(record), &mut collect_into(&mut events));
    }
    let Ok(()) = router.flush(&mut collect_into(&mut events));

    let mut traces = BTreeMap::<_, Vec<WaitingSpan>>::new();
    for event in &events {
        if let Event::Waiting(span) = event {
            traces.entry(span.trace_id.clone()).or_default().push(span.clone());
        }
    }
    for (id, spans) in traces {
        let count = spans.len() as u64;
        let session = spans.iter().find_map(|span| span.session.clone());
        let mut stored = StoredTrace::new(id, session, count, count);
        spans.iter().for_each(|span| stored.add(&span.json));
        let Ok(()) = routing.close_trace(spans[0].waits[0], stored, &mut collect_into(&mut events));
    }
    events.iter().filter_map(outcome).collect()
}

fn collect_into<'a>(
    events: &mut Vec<Event<'a>>,
) -> impl FnMut(Event<'a>, Subject<'_>) -> Result<(), Infallible> {
    |event, _| {
        events.push(event);
        Ok(())
    }
}

fn outcome(event: &Event<'_>) -> Option<Value> {
    match event {
        Event::Job(job, _) => Some(serde_json::from_str(&job.encode()).unwrap()),
        Event::Invalid(invalid) => Some(invalid.message.clone().into()),
        Event::PassedOver(why) => Some(why.cause.as_str().into()),
        Event::Withdrawal(..) | Event::Waiting(_) | Event::Matched(_) | Event::Copied(_) => None,
    }
}

/// The outcomes of one record under a rule for spans, as a JSON list.
fn jobs_for(record: Value, rubric: &str, mapping: &Mapping) -> Value {
    route(&routing(rubric, mapping, RuleScope::Span), vec![record]).into()
}

/// The first outcome of a record, under a rule that maps nothing.
fn job(record: Value) -> Value {
    jobs_for(record, "r", &Mapping::default())[0].clone()
}

/// An OTLP export of one root span with these attributes.
fn span(attributes: Value) -> Value {
    let pair = |(key, value): (&String, &Value)| json!({"key": key, "value": {"stringValue": juror_core::as_text(value)}});
    let attributes: Vec<_> = attributes.as_object().unwrap().iter().map(pair).collect();
    let span = json!({"traceId": "t", "spanId": "a", "startTimeUnixNano": "1796119200000000000", "attributes": attributes});
    json!({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})
}

/// An OTLP export of one span that has a parent, and so is only a part of its run.
fn child_span(attributes: Value) -> Value {
    let mut export = span(attributes);
    export["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["parentSpanId"] = "b".into();
    export
}

/// A response of OpenAI's Chat Completions API with this message.
fn completion(message: Value) -> Value {
    json!({"id": "a", "object": "chat.completion", "choices": [{"message": message}]})
}

#[test]
fn every_shape_gives_the_same_job_and_keeps_the_raw_text() {
    let text = "{ \"a\":1 }";
    let asked = json!([{"role": "user", "content": "Hi"}]);
    let said = json!({"role": "assistant", "content": text});
    let request = json!({"model": "m", "messages": asked});
    let response = completion(said.clone());
    let parts = |role, text| json!([{"role": role, "parts": [{"type": "reasoning", "content": "Hm"}, {"type": "text", "content": text}]}]);
    for record in [
        json!({"id": "a", "input": "Hi", "output": text}),
        json!({"request": request, "response": response}),
        json!({"request": request.to_string(), "response": response.to_string()}),
        json!({"request": {"model": "m", "input": "Hi"}, "response": {"id": "a", "object": "response",
               "output": [{"type": "message", "content": [{"type": "output_text", "text": text}]}]}}),
        json!({"id": "line", "custom_id": "a", "request": {"body": request}, "response": {"status_code": 200, "body": response}, "error": null}),
        json!({"id": "a", "trace_id": "t", "type": "GENERATION", "input": asked.to_string(), "output": said.to_string()}),
        json!({"data": [{"id": "a", "traceId": "t", "type": "GENERATION", "input": request, "output": text}], "meta": {}}),
        json!({"id": "a", "bookmarked": false, "tags": ["x"], "input": "Hi", "output": said}),
        json!({"id": "a", "call_type": "acompletion", "messages": asked, "response": response, "startTime": 1796119200.5}),
        json!({"id": "a", "call_type": "completion", "messages": "Hi", "response": text}),
        span(
            json!({"gen_ai.operation.name": "chat", "gen_ai.input.messages": parts("user", "Hi"), "gen_ai.output.messages": parts("assistant", text)}),
        ),
        span(
            json!({"openinference.span.kind": "LLM", "llm.input_messages.0.message.role": "user", "llm.input_messages.0.message.content": "Hi",
                    "llm.output_messages.0.message.role": "assistant", "llm.output_messages.0.message.contents.0.message_content.text": text}),
        ),
    ] {
        let job = job(record.clone());
        assert_eq!(
            json!([job["id"], job["input"], job["output"]]),
            json!(["a", "Hi", text]),
            "{record}"
        );
    }
}

#[test]
fn flattened_messages_are_in_the_order_of_their_numbers() {
    let mut attributes = json!({"openinference.span.kind": "LLM", "output.value": "Bye"});
    for number in [10, 2] {
        attributes[format!("llm.input_messages.{number}.message.content")] =
            number.to_string().into();
    }
    assert_eq!(job(span(attributes))["input"][1]["content"], "10");
}

#[test]
fn what_is_not_worth_judging_is_passed_over_with_its_cause() {
    let own = json!([{"role": "system", "content": format!("Judge.\n\n{} \"reason\"", juror_core::INSTRUCTION)}]);
    for (record, cause) in [
        (span(json!({"http.method": "GET"})), "not_llm"),
        (span(json!({"gen_ai.operation.name": "embeddings"})), "not_llm"),
        (child_span(json!({"gen_ai.operation.name": "chat", "error.type": "timeout"})), "failed"),
        (span(json!({"gen_ai.operation.name": "chat"})), "no_content"),
        (
            span(json!({"openinference.span.kind": "LLM", "output.value": "__REDACTED__"})),
            "redacted",
        ),
        (json!({"custom_id": "a", "response": null, "error": {"code": "batch_expired"}}), "failed"),
        (json!({"id": "a", "trace_id": "t", "type": "SPAN", "output": "x"}), "not_llm"),
        (
            json!({"id": "a", "trace_id": "t", "type": "GENERATION", "level": "ERROR", "parent_observation_id": "b"}),
            "failed",
        ),
        (json!({"call_type": "completion", "messages": "Hi", "response": {}}), "no_content"),
        (
            span(json!({"gen_ai.operation.name": "chat", "gen_ai.output.messages": "[{\"role"})),
            "cut_short",
        ),
        (json!({"call_type": "completion", "messages": own, "response": "{}"}), "own_call"),
    ] {
        assert_eq!(job(record.clone()), cause, "{record}");
    }
}

#[test]
fn a_failed_call_that_is_the_whole_run_is_a_job_with_no_reply() {
    for record in [
        span(json!({"gen_ai.operation.name": "chat", "error.type": "timeout"})),
        json!({"id": "a", "trace_id": "t", "type": "GENERATION", "level": "ERROR"}),
        json!({"call_type": "completion", "messages": [], "status": "failure"}),
    ] {
        let job = job(record.clone());
        assert_eq!(job["output"], "", "{record}");
        assert_eq!(job["tags"][NO_REPLY_TAG], "the call to the model failed", "{record}");
    }
}

#[test]
fn a_records_own_fields_survive_whatever_else_it_has() {
    let own = json!({"id": "a", "variant": "b", "tags": {"user": "42"}});
    for more in [
        json!({"output": "Hi", "call_type": "inbound"}),
        json!({"output": "Hi", "bookmarked": false}),
        json!({"response": completion(json!({"content": "Hi"})), "error": false}),
    ] {
        let mut record = own.clone();
        record.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let job = job(record);
        assert_eq!(
            json!([job["output"], job["variant"], job["tags"]]),
            json!(["Hi", "b", own["tags"]]),
            "{more}"
        );
    }
}

#[test]
fn traffic_brings_its_own_schema() {
    let conformance = |request: Value, message| {
        let jobs = jobs_for(
            json!({"request": request, "response": completion(message)}),
            "output_conformance",
            &Mapping::default(),
        );
        let shown = |job: &Value| {
            if job.is_string() {
                job.clone()
            } else {
                json!([job["id"], job["output"], job["schema"]])
            }
        };
        jobs.as_array().unwrap().iter().map(shown).collect::<Value>()
    };
    let schema = json!({"required": ["a"]});
    let said = json!({"role": "assistant", "content": "{"});
    let format = json!({"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}});
    assert_eq!(conformance(format, said.clone()), json!([["a", "{", schema]]));
    assert_eq!(conformance(json!({}), said), json!(["no_schema"]));

    let tools =
        json!({"tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}]});
    let calls =
        ["f", "invented"].map(|name| json!({"function": {"name": name, "arguments": "{,"}}));
    let called = json!({"role": "assistant", "content": null, "tool_calls": calls});
    assert_eq!(conformance(tools, called), json!([["a", "{,", schema], ["a/2", "{,", false]]));
}

#[test]
fn a_mapping_reaches_through_lists_dotted_keys_and_json_in_text() {
    let record = json!({"Response": "{\"texts\": [\"a\", \"b\"]}", "app.tenant": "acme", "turns": [{"q": "x"}, {"q": "y"}]});
    let mapping = |output: &str| {
        let paths = [
            ("output", output),
            ("tags.tenant", "app.tenant"),
            ("input", "turns.-1.q"),
            ("expected", "absent"),
        ];
        Mapping(paths.map(|(name, path)| (name.to_owned(), path.to_owned())).into())
    };
    let job = &jobs_for(record.clone(), "r", &mapping("response.texts[1]"))[0];
    assert_eq!(
        json!([job["output"], job["input"], job["tags"]]),
        json!(["b", "y", {"tenant": "acme"}])
    );
    assert!(
        jobs_for(record, "r", &mapping("reply"))[0]
            .as_str()
            .unwrap()
            .contains("nothing at `reply`")
    );
}

#[test]
fn a_time_may_be_written_with_a_point() {
    let span = RawSpan::from_json(&json!({"startTimeUnixNano": 1.5e18, "endTimeUnixNano": 7.0}));
    assert_eq!((span.start, span.end), (1_500_000_000_000_000_000, 7));
}

#[test]
fn spans_share_their_resource_and_read_only_what_they_use() {
    let pair = |key, text: &str| json!({"key": key, "value": {"stringValue": text}});
    let shared = [
        pair("service.name", "shop"),
        pair("App.Arm", "b"),
        pair("App.Zone", "b"),
        pair("blob", &"x".repeat(10_000)),
    ];
    let resource = Resource::new(&json!({"attributes": shared}));
    let own =
        [pair("openinference.span.kind", "LLM"), pair("output.value", "Hi"), pair("app.arm", "c")];
    let span = json!({"attributes": own});

    // The span's own attribute wins over the resource's, whichever case the path is in.
    let paths = ["app.arm", "App.Arm", "App.Zone", "SERVICE.name"];
    let mapping = Mapping(paths.map(|path| (format!("tags.{path}"), path.to_owned())).into());
    let (job, bytes_read) = job_and_bytes_read(&span, &resource, &mapping);
    assert_eq!(job["tags"]["service"], "shop");
    assert_eq!(json!(paths.map(|path| &job["tags"][path])), json!(["c", "c", "b", "shop"]));
    assert!(bytes_read < 100);

    let mapping = Mapping([("expected".to_owned(), "blob".to_owned())].into());
    let (job, bytes_read) = job_and_bytes_read(&span, &resource, &mapping);
    assert_eq!(job["expected"].as_str().unwrap().len(), 10_000);
    assert!(bytes_read >= 10_000);
}

/// The job of one span, and the bytes that it read from its resource, which the last event reports.
fn job_and_bytes_read(span: &Value, resource: &Arc<Resource>, mapping: &Mapping) -> (Value, usize) {
    let routing = routing("r", mapping, RuleScope::Span);
    let mut events = Vec::new();
    let mut router = Router::new(&routing);
    let Ok(()) =
        router.add_span(RawSpan::from_json(span), resource, &mut collect_into(&mut events));
    let Ok(()) = router.flush(&mut collect_into(&mut events));
    let Some(Event::Copied(bytes_read)) = events.last() else { panic!("no bytes were reported") };
    (events.iter().find_map(outcome).unwrap(), *bytes_read)
}

#[test]
fn a_call_with_too_many_values_or_messages_is_passed_over() {
    let dense = format!("[{}0]", "[0],".repeat(juror_core::limits::CALL_VALUES / 6));
    let chatty =
        format!("[{}{{\"role\": \"user\"}}]", "0,".repeat(juror_core::limits::CALL_MESSAGES));
    for input in [dense, chatty] {
        for record in [
            span(
                json!({"openinference.span.kind": "LLM", "input.value": input, "output.value": "a"}),
            ),
            json!({"trace_id": "t", "type": "GENERATION", "input": input, "output": "a"}),
            json!({"request": input, "response": completion(json!({"content": "a"}))}),
        ] {
            assert!(job(record) == "invalid");
        }
    }
}

#[test]
fn each_further_tool_call_has_its_own_tag_beside_the_records() {
    let calls = ["f", "g"].map(|name| json!({"function": {"name": name, "arguments": "{}"}}));
    let request =
        json!({"tools": [{"name": "f", "parameters": {}}, {"name": "g", "parameters": {}}]});
    let tags = |own: Value| {
        let response = completion(json!({"tool_calls": calls}));
        let record = json!({"request": request, "response": response, "tags": own});
        let jobs = jobs_for(record, "output_conformance", &Mapping::default());
        json!([jobs[0]["tags"], jobs[1]["tags"]])
    };
    assert_eq!(tags(json!({"a": 1})), json!([{"tool": "f", "a": 1}, {"tool": "g", "a": 1}]));
    assert_eq!(tags(json!({"tool": "own"})), json!([{"tool": "own"}, {"tool": "own"}]));
}
