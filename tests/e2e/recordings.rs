//! What real libraries sent, in `tests/traffic/traces`, against the right reading beside each.

use juror_tests::{Project, ScriptedJudge, recording};
use serde_json::{Value, json};

use crate::{column, rules_test};

/// These give no job for a rubric that reads text.
const UNREADABLE: [(&str, &str); 2] =
    [("image-input", "unseen_media"), ("long-history-old-sdk", "cut_short")];

/// Each recording's name, its files, and its traces.
fn recordings() -> Vec<(String, String, Vec<Value>)> {
    let read = |entry: std::io::Result<std::fs::DirEntry>| {
        let path = entry.unwrap().path();
        let name = path.file_name()?.to_str()?.strip_suffix(".expect.json")?.to_owned();
        let files = ["logs.pb", "pb"].map(|ending| recording(&format!("traces/{name}.{ending}")));
        let files: Vec<_> =
            files.into_iter().filter(|file| std::fs::exists(file).unwrap()).collect();
        let expected: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        Some((name, files.join(" "), expected["traces"].as_array()?.clone()))
    };
    let all: Vec<_> = std::fs::read_dir(recording("traces")).unwrap().filter_map(read).collect();
    assert!(all.len() >= 19);
    all
}

fn has(text: &Value, marker: &Value) -> bool {
    text.as_str().is_some_and(|text| text.contains(marker.as_str().unwrap()))
}

#[tokio::test]
async fn each_trace_has_its_request_reply_documents_and_tools() {
    let project = Project::with_config("[[rules]]\nrubrics = ['polite']\nscope = 'trace'");
    for (name, files, traces) in recordings() {
        let (jobs, causes) = rules_test(&project, &files).await;
        if let Some((_, cause)) = UNREADABLE.iter().find(|(own, _)| *own == name) {
            assert_eq!(json!([jobs, causes]), json!([[], [cause]]), "{name}");
            continue;
        }
        assert_eq!((jobs.len(), causes), (traces.len(), Vec::new()), "{name}");
        for trace in traces {
            let job = jobs.iter().find(|job| job["id"] == trace["trace_id"]).unwrap();
            let said = format!("{name}: {job:#}");
            assert_eq!(
                [&job["session"], &job["tags"]["trace_id"]],
                [&trace["session"], &trace["trace_id"]],
                "{said}"
            );
            assert!(
                job["input"].as_str().unwrap().starts_with(trace["question"].as_str().unwrap()),
                "{said}"
            );
            // A run that its parser ended gave no reply, and the model's text is only a step.
            let is_unparsed = ["ANS-BAD", "ANS-SALT"].contains(&trace["answer"].as_str().unwrap());
            assert_eq!(job["tags"]["juror.no_reply"].is_string(), is_unparsed, "{said}");
            let steps = job["steps"].as_array().unwrap();
            let call = steps.iter().rfind(|step| step["kind"] == "llm").unwrap_or(&Value::Null);
            let reply = if is_unparsed { &call["output"] } else { &job["output"] };
            let output = reply.as_str().unwrap();
            let is_bare =
                !["role", "THINK-", "PRE-", "ASK-"].iter().any(|word| output.contains(word));
            assert!(is_bare && has(reply, &trace["answer"]), "{said}");
            let documents = job["context"].as_array().into_iter().flatten();
            let documents: Value =
                documents.map(|it| it.as_str().unwrap().split(' ').next()).collect();
            assert_eq!(documents, trace["context"], "{said}");
            let tools: Vec<_> =
                job["steps"].as_array().unwrap().iter().filter(|it| it["kind"] == "tool").collect();
            assert_eq!(tools.len(), trace["tools"].as_array().unwrap().len(), "{said}");
            for (step, tool) in tools.iter().zip(trace["tools"].as_array().unwrap()) {
                let is_whole =
                    has(&step["input"], &tool["argument"]) && has(&step["output"], &tool["result"]);
                assert!(is_whole && step["name"] == tool["name"], "{said}");
            }
        }
    }
}

#[tokio::test]
async fn each_call_that_gave_text_is_one_job_with_its_ancestors_labels() {
    let project =
        Project::with_config("[[rules]]\nrubrics = ['polite']\nmap = { 'tags.own' = 'tenant.id' }");
    for (name, files, traces) in recordings() {
        let (jobs, _) = rules_test(&project, &files).await;
        for trace in traces.iter().filter(|_| UNREADABLE.iter().all(|(own, _)| *own != name)) {
            let own: Vec<_> =
                jobs.iter().filter(|job| job["tags"]["trace_id"] == trace["trace_id"]).collect();
            assert_eq!(own.len(), trace["replies"], "{name}: {jobs:#?}");
            let job = own.iter().find(|job| has(&job["output"], &trace["answer"])).unwrap();
            let tenant = job["tags"].get("tenant").unwrap_or(&job["tags"]["own"]);
            assert_eq!([&job["session"], tenant], [&trace["session"], &trace["tenant"]], "{name}");
            let input = job["input"].to_string().into();
            assert!(
                has(&input, &trace["question"]) && !job.to_string().contains("THINK-"),
                "{name}: {job:#}"
            );
            assert!(
                trace["tools"].as_array().unwrap().iter().all(|tool| has(&input, &tool["result"])),
                "{job:#}"
            );
        }
    }
    let alone = rules_test(&project, &recording("traces/otel-openai-logs.pb")).await;
    assert_eq!(json!(alone), json!([[], ["no_content"]]));
}

#[tokio::test]
async fn conformance_counts_each_reply_and_each_tool_call_once() {
    for (name, schema, scope, expected) in [
        ("agent-adk", "", "span", json!([1])),
        ("agent-langgraph", "", "span", json!([1, 1])),
        ("agent-pydantic-ai", "", "span", json!([1, 1])),
        ("anthropic-tools", "", "span", json!([1])),
        ("responses-tools", "", "span", json!([1, 1])),
        ("gemini-schema", "", "span", json!([1, 1])),
        ("traceloop-structured", "", "span", json!([1, 0])),
        ("traceloop-structured", "", "trace", json!([1, 0])),
        ("extractor-bad-json", "schema.type = 'object'", "span", json!([1, 0])),
        ("extractor-bad-json", "schema.type = 'object'", "trace", json!([1, 0])),
        ("extractor-parser-span", "schema.type = 'object'", "span", json!([1, 0])),
    ] {
        let rule =
            format!("[[rules]]\nrubrics = ['output_conformance']\nscope = '{scope}'\n{schema}");
        let project = Project::with_config(&rule);
        let (jobs, _) = rules_test(&project, &recording(&format!("traces/{name}.pb"))).await;
        assert_eq!(
            column(&project.score(&jobs).await.exits(0).results(), "/score"),
            expected,
            "{name}"
        );
    }
}

#[tokio::test]
async fn a_session_has_each_of_its_turns_once() {
    let rule = "[[rules]]\nrubrics = ['polite']\nscope = 'session'\nmatch.tags.'tenant.id' = 'tenant-amber'";
    let (jobs, causes) =
        rules_test(&Project::with_config(rule), &recording("traces/session-root-only.pb")).await;
    assert_eq!(json!([column(&jobs, "/id"), causes]), json!([["sess-ferry-1"], ["no_rule"]]));
    let turns = jobs[0]["turns"].as_array().unwrap();
    let outputs = [
        "ANS-TURN1 At 07:10.",
        "ANS-TURN2 Yes, up to twelve.",
        "ANS-TURN3 By 08:50, for the 09:00 ferry.",
    ];
    assert_eq!(column(turns, "/output"), json!(outputs));
    assert_eq!(turns[1]["input"], "ASK-TURN2 Does it take bicycles?");
    assert_eq!([&jobs[0]["input"], &jobs[0]["output"]], [&turns[2]["input"], &turns[2]["output"]]);
}

#[tokio::test]
async fn the_shipped_rubrics_show_the_judge_a_whole_trace_or_session() {
    for (rubric, scope, name, seen) in [
        (
            "faithfulness",
            "trace",
            "rag-traceloop",
            &["DOC-POOL-A", "DOC-POOL-B", "ASK-POOL", "ANS-POOL"][..],
        ),
        ("retrieval_relevance", "trace", "rag-traceloop", &["DOC-POOL-B", "ASK-POOL"]),
        ("tool_use", "trace", "responses-tools", &["get_wind", "ARG-BAY", "RES-WIND", "ANS-SAIL"]),
        ("task_completion", "trace", "agent-langgraph", &["ASK-STOCK", "RES-PRICE", "ANS-STOCK"]),
        (
            "conversation_outcome",
            "session",
            "session-root-only",
            &["ASK-TURN1", "ANS-TURN2", "ANS-TURN3"],
        ),
    ] {
        let judge = ScriptedJudge::approving().await;
        let command = format!(
            "score {} -r {rubric} --scope {scope}",
            recording(&format!("traces/{name}.pb"))
        );
        let results = Project::judged_by(&judge).run(&command).await.exits(0).results();
        assert_eq!(results[0]["tags"]["juror.scope"], scope);
        assert!(
            judge.log().iter().any(|call| seen.iter().all(|it| call.prompt().contains(it))),
            "{rubric}"
        );
    }
}
