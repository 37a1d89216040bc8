//! A sample is stored once for all its rubrics, and can be found by its slices.

use std::ops::Range;

use juror_tests::{Project, Reply, ScriptedJudge, Span, Stored, budget, export_as_json, jobs};
use serde_json::{Value, json};

use crate::column;

const RUBRICS: [&str; 4] = ["first", "second", "third", "fourth"];

/// Makes traces of about 20 KB of text that does not compress.
fn agent_traces(numbers: Range<usize>) -> String {
    let trace = |trace: usize| {
        let mut random = fastrand::Rng::with_seed(trace as u64);
        let mut text = |bytes: usize| String::from_iter((0..bytes).map(|_| random.alphanumeric()));
        [
            Span::root(trace),
            Span::search(trace, 2, &text(6000)),
            Span::tool(trace, 3, &text(6000)),
            Span::call(trace, 4, &text(500), &text(1000)),
        ]
    };
    export_as_json(&Vec::from_iter(numbers.flat_map(trace)))
}

#[tokio::test]
async fn a_trace_that_four_rubrics_judge_takes_little_more_room_than_for_one() {
    let judge = ScriptedJudge::approving().await;
    for stored in Stored::on_both(&format!("{}{}", judge.config(), budget(100.0))).await {
        let project = &stored.project;
        let score = async |rubric: &str| {
            let prompt = format!("{rubric} {{{{ output }}}}");
            project.write(
                &format!("rubrics/{rubric}.yaml"),
                format!("name: {rubric}\ncategory: binary\nprompt: '{prompt}'"),
            );
            project.run(&format!("score traces.json --scope trace -r {rubric}")).await.exits(0);
            stored.bytes().await
        };
        // A first trace gives each table its first page.
        project.write("traces.json", agent_traces(0..1));
        let at_the_start = score(RUBRICS[0]).await;

        project.write("traces.json", agent_traces(1..101));
        let mut grown = Vec::new();
        for rubric in RUBRICS {
            grown.push((score(rubric).await - at_the_start) as f64);
        }
        assert!(grown[3] <= 1.5 * grown[0], "{grown:?}");
        assert_eq!(stored.number("SELECT COUNT(*) FROM results").await, 401);

        // The text goes with the trace's results, and only with those.
        project.run(&format!("forget {}", Span::trace_id(7))).await.exits(0);
        assert_eq!(stored.number("SELECT COUNT(*) FROM stored_samples").await, 100);
    }
}

/// Job `n` calls `track`, which fails if `n` is odd, and retrieves the document `n % 3`.
fn agent_job(n: usize) -> Value {
    let error = (n % 2 == 1).then_some("timeout");
    json!({
        "id": format!("job-{n}"), "rubric": "polite", "output": n.to_string(),
        "variant": format!("v{}", n / 3), "tags": {"user": format!("user{}@example.com", n / 2)},
        "steps": [{"kind": "tool", "name": "track", "error": error}],
        "context": [{"id": format!("faq/{}", n % 3), "text": "Returns take 14 days."}],
    })
}

/// Lists the job ids of some results, in the order of the alphabet.
fn job_ids(mut results: Vec<Value>) -> Value {
    results.sort_by_key(|result| result["job_id"].to_string());
    column(&results, "/job_id")
}

const HASHES_USERS: &str = "[redact]\nbuiltin = ['email']\n";

#[tokio::test]
async fn results_are_found_by_their_slices_in_the_terminal_and_over_http() {
    let judge = ScriptedJudge::approving().await;
    let config = format!("{}{}{HASHES_USERS}", judge.config(), budget(1.0));
    for Stored { project, postgres: _database } in Stored::on_both(&config).await {
        project.score(&Vec::from_iter((0..6).map(agent_job))).await.exits(0);
        let server = project.intake().await;
        for (slices, expected) in [
            (&["tool_error=track"][..], json!(["job-1", "job-3", "job-5"])),
            (&["tool=track", "document=faq/2"], json!(["job-2", "job-5"])),
            (&["variant=v1", "tool_error=track"], json!(["job-3", "job-5"])),
            (&["tag:user=user1@example.com", "document=faq/0"], json!(["job-3"])),
            (&["tool=faq/0"], json!([])),
        ] {
            let flags = slices.join(" --slice ");
            for order in ["", "--worst"] {
                let found = project.run(&format!("results --slice {flags} {order}")).await;
                assert_eq!(job_ids(found.exits(0).results()), expected, "{flags} {order}");
            }
            let page = server.json(&format!("/v1/results?slice={}", slices.join("&slice="))).await;
            assert_eq!(job_ids(page["results"].as_array().unwrap().clone()), expected, "{flags}");
        }
        project
            .run("results --slice locale=tr")
            .await
            .exits(2)
            .says("`locale` is no kind of slice");
        let (status, said) = server.get("/v1/results?slice=tool").await;
        assert!(status == 400 && said.contains("has no `=`"), "{said}");

        project.configure(&format!("store_samples = false\n{config}"));
        project.run("results --slice tool=track").await.exits(2).says("`store_samples = false`");
    }
}

#[tokio::test]
async fn explain_names_the_slice_that_finds_a_document_with_no_id() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    let trace =
        |trace, document| [Span::search(trace, 2, document), Span::call(trace, 3, "Hi", "Hello")];
    let spans =
        [trace(1, "Returns take 14 days."), trace(2, "Other"), trace(3, "Returns take 14 days.")];
    project.write("traces.json", export_as_json(&spans.concat()));
    project.run("score traces.json --scope trace -r polite").await.exits(0);

    let explained = project.run(&format!("explain {}", Span::trace_id(1))).await.exits(0).json();
    let shown = &explained["results"][0]["slices"][0];
    assert_eq!(shown["text"], "Returns take 14 days.");
    let found = project.run(&format!("results --slice {}", shown["slice"].as_str().unwrap())).await;
    assert_eq!(job_ids(found.exits(0).results()), json!([1, 3].map(Span::trace_id)));
}

#[tokio::test]
async fn retry_finds_failures_by_a_slice_and_by_a_tag_that_was_redacted() {
    let judge = ScriptedJudge::start(|call| match call.is_probe() || call.job() == 99 {
        true => call.verdict(1),
        false => Reply::error(400, json!({"code": "context_length_exceeded"})),
    })
    .await;
    let project = Project::with_config(&format!("{}{}{HASHES_USERS}", judge.config(), budget(1.0)));
    project.score(&jobs(99..100)).await.exits(0);
    project.score(&Vec::from_iter((0..6).map(agent_job))).await.exits(3);
    for (filter, samples) in [("--slice tool_error=track", 3), ("--tag user=user1@example.com", 2)]
    {
        let planned = project.run(&format!("retry --dry-run {filter}")).await.exits(0).json();
        assert_eq!(planned["samples"], samples, "{filter}");
    }
}
