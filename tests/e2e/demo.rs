//! `juror demo`.

use juror_tests::{Project, Worker};
use serde_json::json;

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
    let why = demo.json("/v1/why?rubric=faithfulness").await;
    let mut causes = crate::column(why["causes"].as_array().unwrap(), "/slice");
    causes.as_array_mut().unwrap().sort_by_key(ToString::to_string);
    assert_eq!(
        causes,
        json!(["document=returns-2023", "tool_error=track_parcel", "variant=prompt-v13"])
    );
    assert!(overview.contains("Why it fell") && overview.contains("new variant prompt-v13"));
    assert!(overview.contains("conversation_outcome") && overview.contains("task_completion"));
    assert!(demo.get("/rubric?name=relevance").await.1.contains("Version 2 is in shadow"));
    for page in
        ["/", "/results", "/review?rubric=safety", "/rubrics", "/scores?rubric=faithfulness"]
    {
        let (status, body) = demo.get(page).await;
        assert!(status == 200 && body.contains("This is a demo."), "{page}");
    }
    let summary = demo.json("/v1/summary?rubric=faithfulness&by=rubric").await;
    let row = &summary[0];
    assert_eq!((&row["rubric"], &row["n"]), (&"faithfulness".into(), &1200.into()), "{summary}");
    assert!(row["corrected"]["high"].as_f64().unwrap() < row["mean"].as_f64().unwrap(), "{row}");

    demo.stop().await;
    assert_eq!(temporary.read_dir().unwrap().count(), 1);
    assert!(!project.path().join("real.db").exists());
}
