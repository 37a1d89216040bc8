//! The official OpenTelemetry SDK, round the official OpenAI client.

use juror_tests::{Project, ScriptedJudge, budget};
use serde_json::json;

#[tokio::test]
#[ignore = "needs Python packages: run `make test-otel`"]
async fn both_conventions_are_scored() {
    let (judge, model) = (
        ScriptedJudge::approving().await,
        ScriptedJudge::start(|call| call.says(r#"{"soon": true}"#)).await,
    );
    let rule = "[[rules]]\nrubrics = ['polite', 'output_conformance']\nmatch.service = 'shop'";
    let mut project = Project::with_config(&format!("{}{}{rule}", judge.config(), budget(1.0)));
    project.set_env("JUROR_TOKEN", "secret");
    let (_worker, intake) = (project.worker().await, project.intake().await);
    // Only OpenInference records the request's schema.
    for (convention, expected) in [
        ("openinference", json!({"polite": 1, "output_conformance": 0})),
        ("genai", json!({"polite": 1})),
    ] {
        let mut application = tokio::process::Command::new(
            std::env::var("JUROR_TEST_PYTHON").expect("run `make test-otel`"),
        );
        application
            .args([concat!(env!("CARGO_MANIFEST_DIR"), "/otel/application.py"), convention])
            .env_clear()
            .envs([
                ("OPENAI_BASE_URL", model.url()),
                ("OPENAI_API_KEY", "none"),
                ("OTEL_SERVICE_NAME", "shop"),
                ("OTEL_EXPORTER_OTLP_ENDPOINT", &intake.url),
                ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20secret"),
                ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
                ("OTEL_SEMCONV_STABILITY_OPT_IN", "gen_ai_latest_experimental"),
                ("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "span_only"),
            ]);
        assert!(application.status().await.unwrap().success());
        for result in project.queues().await.results(expected.as_object().unwrap().len()).await {
            assert_eq!(
                result["score"],
                expected[result["rubric"]["name"].as_str().unwrap()],
                "{result}"
            );
            assert_eq!(result["tags"]["trace_id"].as_str().unwrap().len(), 32);
        }
    }
    assert_eq!(judge.log()[0].prompt(), r#"Polite? {"soon": true}"#);
}
