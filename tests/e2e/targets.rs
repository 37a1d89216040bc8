//! Suites whose target is an application: a URL or a command.

use juror_tests::{Project, Receiver, ScriptedJudge};
use serde_json::json;

use crate::column;

const HOSTILE: &str = "$(touch owned); `touch owned` \"'";

#[tokio::test]
async fn a_url_gets_the_case_and_the_judge_gets_its_context_and_steps() {
    let application = Receiver::start(|request| {
        let steps = json!([{"kind": "tool", "name": "find_order", "output": "Shipped"}]);
        match (request.json()["id"].as_str().unwrap(), &*request.path) {
            (_, "/worse") => {
                (200, json!({"output": "Never", "context": ["No"], "steps": steps}).to_string())
            }
            ("down", _) => (500, "Broken".to_owned()),
            ("bare", _) => (200, "Only text".to_owned()),
            _ => (
                200,
                json!({"output": "Today", "context": ["Orders ship daily."], "steps": steps})
                    .to_string(),
            ),
        }
    })
    .await;
    let judge =
        ScriptedJudge::start(|call| call.verdict(u8::from(call.prompt().contains("Today")))).await;
    let mut project = Project::judged_by(&judge);
    project.write(
        "rubrics/grounded.yaml",
        "name: grounded\ncategory: binary\nprompt: '{{ context }} {{ steps }} {{ output }}'",
    );
    let case = |id| json!({"id": id, "input": "When?", "expected": "Secret", "tags": [id]});
    let target = json!({"url": application.url, "token_env": "APP_TOKEN"});
    let cases = ["good", "also", "down", "bare"].map(case);
    project.write(
        "app.yaml",
        json!({"target": target, "evaluators": ["grounded"], "cases": cases}).to_string(),
    );
    project.run("suite run app.yaml").await.exits(2).says("set APP_TOKEN");
    project.set_env("APP_TOKEN", "token");

    let run = project.run("suite run app.yaml").await.exits(1).json();
    let cases = run["cases"].as_array().unwrap();
    assert_eq!(column(cases, "/status"), json!(["new", "new", "no_reply", "no_reply"]));
    assert!(cases[2].to_string().contains("HTTP 500"));
    assert!(cases[3].to_string().contains("`context` or `steps` beside `output`"));
    let sent = application.taken(3).await.into_iter().find(|it| it.json()["id"] == "good").unwrap();
    assert_eq!(
        (sent.json(), &sent.headers["authorization"]),
        (json!({"id": "good", "input": "When?"}), &"Bearer token".parse().unwrap())
    );
    let prompt = judge.log()[0].prompt().to_owned();
    assert!(prompt.contains("Orders ship daily.") && prompt.contains("find_order"), "{prompt}");

    project.run("suite accept app.yaml --tag good").await.exits(0);
    project
        .run(&format!("suite run app.yaml --tag good --url {}/worse", application.url))
        .await
        .exits(1);
}

#[tokio::test]
async fn a_command_runs_only_when_allowed_and_gets_the_case_as_data() {
    let project = Project::empty();
    let suite = |command: &[&str]| {
        let said = json!({"id": "echo", "input": HOSTILE}).to_string();
        let case = json!({"id": "echo", "input": HOSTILE, "expected": said, "evaluators": ["exact-match"]});
        let target = json!({"command": command, "timeout_seconds": if command[0] == "/bin/sleep" { 0.1 } else { 100.0 }});
        project.write("gate/app.yaml", json!({"target": target, "cases": [case]}).to_string());
    };
    suite(&["/usr/bin/tee", "seen"]);
    project.run("suite run gate/app.yaml").await.exits(2).says("--allow-command");
    assert!(!project.path().join("gate/seen").exists());
    let run = project.run("suite run gate/app.yaml --allow-command").await.exits(0).json();
    assert_eq!(run["cases"][0]["score"], 1, "{run}");
    assert!(
        project.read("gate/seen").contains("$(touch owned)")
            && !project.path().join("gate/owned").exists()
    );

    for (command, cause) in [
        (&["/bin/cat", "missing"][..], "ended with exit status: 1"),
        (&["/bin/sleep", "600"], "no reply within"),
        (&["/bin/cat", "/dev/zero"], "larger than the limit"),
        (&["./missing"], "cannot start"),
        (&["/bin/echo", "loading\n{\"output\": \"Hi\"}"], "beside its JSON"),
        (&["/bin/echo", "{\n  \"output\": \"Hi\"\n}\ndone"], "beside its JSON"),
    ] {
        suite(command);
        assert!(
            project
                .run("suite run gate/app.yaml --allow-command")
                .await
                .exits(1)
                .stdout
                .contains(cause),
            "{cause}"
        );
    }
    for (target, cause) in [("{command: python3 app.py}", "`[a, b]`"), ("app.py", "`{key: value}`")]
    {
        project.write("gate/app.yaml", format!("target: {target}\ncases: []"));
        project.run("suite run gate/app.yaml").await.exits(2).says(cause);
    }
}
