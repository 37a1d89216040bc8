//! A suite's file cannot pass on Juror's own keys.

use juror_tests::{Project, Receiver};
use serde_json::{Value, json};

const CONFIG: &str = "
    [judges.default]
    model = 'gpt-5.4-mini'
    base_url = 'http://127.0.0.1:1/v1'
    api_key_env = 'JUDGE_KEY'
    usd_per_million = { input = 0, output = 0 }
    headers = { x-gateway = { env = 'GATEWAY_KEY' } }
    [[sinks]]
    name = 'traces'
    kind = 'otlp'
    url = 'http://127.0.0.1:1'
    secret_env = 'SINK_KEY'
";
const OWN: [(&str, &str); 8] = [
    ("JUDGE_KEY", "own-judge-key"),
    ("SAME_AS_THE_JUDGES", "own-judge-key"),
    ("GATEWAY_KEY", "own-gateway-key"),
    ("SINK_KEY", "own-sink-key"),
    ("JUROR_TOKEN", "own-token"),
    ("JUROR_REDACT_KEY", "own-redaction-key"),
    ("JUROR_STORE", "sqlite://own-store.db"),
    ("JUROR_BROKER", "amqp://own-user:password@127.0.0.1:1"),
];

fn project() -> Project {
    let mut project = Project::with_config(CONFIG);
    OWN.iter().for_each(|(name, value)| project.set_env(name, value));
    project.set_env("APP_TOKEN", "the-applications");
    project
}

fn write_suite(project: &Project, target: Value) {
    let case = json!({"id": "a", "input": "Hi", "expected": "Hi", "evaluators": ["exact-match"]});
    project.write("app.yaml", json!({"target": target, "cases": [case]}).to_string());
}

#[tokio::test]
async fn token_env_cannot_name_a_key_of_jurors_unless_a_person_passes_it() {
    let (application, project) = (Receiver::start(|_| (200, "Hi".to_owned())).await, project());
    for (name, _) in OWN {
        write_suite(&project, json!({"url": application.url, "token_env": name}));
        project.run("suite run app.yaml").await.exits(2).says(&format!("--pass-env {name}"));
    }
    write_suite(&project, json!({"url": application.url, "token_env": "GATEWAY_KEY"}));
    project.run("suite run app.yaml --pass-env GATEWAY_KEY").await.exits(0);
    assert_eq!(application.taken(1).await[0].headers["authorization"], "Bearer own-gateway-key");
}

#[tokio::test]
async fn a_command_gets_none_of_jurors_keys_unless_a_person_passes_it() {
    let project = project();
    write_suite(&project, json!({"command": ["/bin/sh", "-c", "/usr/bin/env >seen; echo Hi"]}));
    project.run("suite run app.yaml --allow-command").await.exits(0);
    let seen = project.read("seen");
    assert!(seen.contains("APP_TOKEN=the-applications") && !seen.contains("own-"), "{seen}");

    project.run("suite run app.yaml --allow-command --pass-env JUDGE_KEY").await.exits(0);
    assert_eq!(project.read("seen").matches("own-").count(), 1);
}
