//! A request that a proxy forwarded is not local.

use juror_tests::{Project, ScriptedJudge};

const FROM_OUTSIDE: [(&str, &str); 8] = [
    ("forwarded", "for=203.0.113.7"),
    ("x-forwarded-for", "203.0.113.7"),
    ("x-forwarded-host", "juror.example.com"),
    ("x-real-ip", "203.0.113.7"),
    ("via", "1.1 proxy"),
    ("cf-connecting-ip", "203.0.113.7"),
    ("host", "juror.example.com"),
    ("host", "203.0.113.7"),
];

#[tokio::test]
async fn a_forwarded_request_needs_the_token_and_health_checks_do_not() {
    let judge = ScriptedJudge::approving().await;
    let mut project = Project::judged_by(&judge);
    let (worker, intake) = (project.worker().await, project.intake().await);
    for header in FROM_OUTSIDE {
        for server in [&worker, &intake] {
            for (path, status) in
                [("/", 401), ("/v1/results", 401), ("/healthz", 200), ("/readyz", 200)]
            {
                assert_eq!(server.send(path, &[header], None).await.0, status, "{path} {header:?}");
            }
        }
        assert_eq!(intake.send("/v1/jobs", &[header], Some("{}".into())).await.0, 401);
        assert_eq!(worker.send("/metrics", &[header], None).await.0, 200);
    }
    let scrape = [("x-prometheus-scrape-timeout-seconds", "10")];
    assert_eq!(intake.send("/metrics", &scrape, None).await.0, 200);
    assert_eq!(worker.get("/v1/results").await.0, 200);

    project.set_env("JUROR_READ_TOKEN", "secret");
    let guarded = project.worker().await;
    for header in FROM_OUTSIDE {
        assert_eq!(guarded.send("/", &[header], None).await.0, 401);
        let with_token = [header, ("authorization", "Bearer secret")];
        assert_eq!(guarded.send("/", &with_token, None).await.0, 200);
    }
}
