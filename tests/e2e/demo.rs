//! `juror demo`.

use juror_tests::{Project, Worker};

#[tokio::test]
async fn the_demo_fills_and_marks_its_pages_and_touches_nothing_of_the_users() {
    let mut project = Project::empty();
    project.write("juror.toml", "not even TOML");
    project.write("temporary/.keep", "");
    let (temporary, nobody) = (project.path().join("temporary"), juror_tests::closed_port());
    project.set_env("TMPDIR", temporary.to_str().unwrap());
    project.set_env("JUROR_STORE", "sqlite://real.db");
    project.set_env("HTTP_PROXY", &format!("http://{}", nobody.local_addr().unwrap()));
    let demo = Worker::watch(project.command("demo --port 0").spawn().unwrap()).await;

    let overview = demo.get("/").await.1;
    for words in
        ["faithfulness", "relevance", "safety", "▼ down", " labels</a>", "play-money", "[Scripted]"]
    {
        assert!(overview.contains(words), "{words} in {overview}");
    }
    assert!(!overview.contains(r#"role="alert""#));
    for page in ["/", "/results", "/review?rubric=safety", "/rubrics", "/rubric?name=faithfulness"]
    {
        let (status, body) = demo.get(page).await;
        assert!(status == 200 && body.contains("This is a demo."), "{page}");
    }
    let summary = demo.json("/v1/summary").await;
    let row = &summary[0];
    assert_eq!((&row["rubric"], &row["n"]), (&"faithfulness".into(), &400.into()), "{summary}");
    assert!(row["corrected"]["high"].as_f64().unwrap() < row["mean"].as_f64().unwrap(), "{row}");

    demo.stop().await;
    assert_eq!(temporary.read_dir().unwrap().count(), 1);
    assert!(!project.path().join("real.db").exists());
}
