//! Files that other tools wrote.

use std::io::Write;

use juror_tests::{Project, ScriptedJudge};
use serde_json::json;

use crate::column;

#[tokio::test]
async fn every_format_gives_the_same_results() {
    let project = Project::empty();
    let job = |id, output| json!({"id": id, "output": output, "schema": {"type": "object"}, "tags": {"team": "a"}, "timestamp": "2026-12-01T10:00:00Z"});
    let jobs = [job(1, "{}"), job(2, "")];
    let table = "\u{feff}Export;;\r\n\r\nID;Reply;Schema;Tags.Team;Timestamp;Variant\r\n\
                 1.0;{};\"{\"\"type\"\": \"\"object\"\"}\"; a;01.12.2026 10:00;\r\n;;\r\n2;;{\"type\":\"object\"};a;1796119200;\r\n";
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(table.replace("Reply", "Output").as_bytes()).unwrap();
    project.write("a.jsonl", format!("{}\n{}", jobs[0], jobs[1]));
    project.write("b.json", format!("{:#}", json!(jobs)));
    project.write("c.csv.gz", zipped.finish().unwrap());
    project.write("d.csv", table);
    for file in ["a.jsonl", "b.json", "c.csv.gz", "d.csv --map output=Reply"] {
        let results =
            project.run(&format!("score -r output_conformance {file}")).await.exits(0).results();
        let columns = ["/job_id", "/score", "/tags/team", "/timestamp", "/variant"]
            .map(|name| column(&results, name));
        assert_eq!(
            json!(columns),
            json!([["1", "2"], [1, 0], ["a", "a"], vec!["2026-12-01T10:00:00Z"; 2], [null, null]]),
            "{file}"
        );
    }
    let doubtful = project
        .run("score d.csv -r output_conformance --map output=Reply --map input=qestion")
        .await;
    doubtful.exits(0).says("anything at `qestion`").says("empty reply: 1 row, from line 6");
    project.run("score d.csv").await.exits(2).says("header with the column `output`");
}

#[tokio::test]
async fn a_batchs_output_is_joined_to_its_input() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    let request = |id| json!({"custom_id": id, "url": "/v1/chat/completions", "body": {"messages": [{"role": "user", "content": format!("Question {id}")}]}});
    let body = json!({"choices": [{"message": {"role": "assistant", "content": "Hello"}}]});
    project.write("in.jsonl", format!("{}\n{}", request("a"), request("b")));
    let output = [
        json!({"custom_id": "b", "response": {"status_code": 200, "body": body}}),
        json!({"custom_id": "a", "response": null, "error": {}}),
    ];
    let run = project
        .run_on("score - -r relevance --requests in.jsonl", &output)
        .await
        .exits(0)
        .says("passed over 1 failed");
    assert_eq!(column(&run.results(), "/job_id"), json!(["b"]));
    assert!(judge.log()[0].prompt().contains("Question b"));
    project.run("score in.jsonl -r relevance").await.exits(3).says("--requests");
}
