//! A corrected mean describes the traffic and the time that its labels speak for.

use juror_tests::Project;
use serde_json::{Value, json};

use super::{holds, jobs, on_day, project, summary};

/// Imports random labels for the jobs whose ids are `prefix` and a number.
async fn label(project: &Project, prefix: &str, labels: impl Iterator<Item = (usize, Value)>) {
    let rows = labels.map(|(n, label)| json!({"id": format!("{prefix}{n}"), "label": label}));
    project
        .run_on("label import - -r done --by ann --random", &Vec::from_iter(rows))
        .await
        .exits(0);
}

async fn row(project: &Project, flags: &str) -> Value {
    summary(project, flags).await.remove(0)
}

#[tokio::test]
async fn labels_on_the_samples_that_the_judge_refused_count() {
    let (project, _judge) = project().await;
    project.score(&jobs("j", &[("good", 540), ("refused", 60)], json!({}))).await.exits(3);
    label(&project, "j", (0..540).step_by(2).map(|n| (n, json!(1)))).await;
    let of_scored = row(&project, "").await["corrected"].take();
    assert!(holds(&of_scored, 0.9) && holds(&of_scored, 1.0), "{of_scored}");

    label(&project, "j", (540..600).step_by(2).map(|n| (n, json!(0)))).await;
    let of_all = row(&project, "").await["corrected"].take();
    assert_eq!(json!([of_all["mean"], of_all["labels"]]), json!([0.9, 300]));
    assert!(holds(&of_all, 0.9) && !holds(&of_all, 0.95), "{of_all}");
}

#[tokio::test]
async fn labels_weigh_by_the_traffic_of_their_day() {
    let (project, _judge) = project().await;
    // The judge passes everything. People pass nine in ten on the first day, and then fewer.
    for (day, labels, passes_in_ten) in [(1, 150, 9), (2, 40, 7), (3, 20, 2)] {
        let prefix = format!("day{day}-");
        project
            .score(&jobs(&prefix, &[("good", 200)], json!({"timestamp": on_day(day)})))
            .await
            .exits(0);
        label(&project, &prefix, (0..labels).map(|n| (n, json!(n % 10 < passes_in_ten)))).await;
    }
    let corrected = row(&project, "").await["corrected"].take();
    assert!(
        (corrected["mean"].as_f64().unwrap() - 0.6).abs() < 1e-9 && holds(&corrected, 0.6),
        "{corrected}"
    );
}

#[tokio::test]
async fn time_with_no_labels_has_no_corrected_mean() {
    // Samples have their own times, or else those of their arrival.
    for [before, after] in
        [[1, 2].map(|day| json!({"timestamp": on_day(day)})), [json!({}), json!({})]]
    {
        let (project, _judge) = project().await;
        project.score(&jobs("before", &[("good", 200)], before)).await.exits(0);
        label(&project, "before", (0..100).map(|n| (n, json!(n % 10 < 9)))).await;
        assert_eq!(row(&project, "").await["corrected"]["labels"], 100);

        project.score(&jobs("after", &[("good", 200)], after)).await.exits(0);
        let withheld = row(&project, "").await;
        assert_eq!(json!([withheld["corrected"], withheld["labels_needed"]]), json!([null, 20]));
        let overview = project.intake().await.get("/?since=all").await.1;
        assert!(overview.contains("is from times with no labels"), "{overview}");

        label(&project, "after", (0..20).map(|n| (n, json!(n % 10 < 5)))).await;
        assert!(holds(&row(&project, "").await["corrected"], 0.7));
    }
}

#[tokio::test]
async fn skipped_reviews_widen_the_interval() {
    let (project, _judge) = project().await;
    project.score(&jobs("j", &[("good", 600)], json!({}))).await.exits(0);
    // A fifth fail, and the reviewer skips those.
    label(&project, "j", (0..300).map(|n| (n, if n % 5 == 0 { json!("N/A") } else { json!(1) })))
        .await;
    let corrected = row(&project, "").await["corrected"].take();
    assert_eq!(json!([corrected["labels"], corrected["skipped"]]), json!([240, 60]));
    assert!(holds(&corrected, 0.8) && !holds(&corrected, 0.7), "{corrected}");
}
