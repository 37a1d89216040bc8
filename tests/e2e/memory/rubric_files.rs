//! A server's pages and API while its rubric files change.

use juror_tests::{RUBRIC, eventually};
use serde_json::{Value, json};

use super::{ANY_JSON, Stored, on_both, server};
use crate::api::PAGES;

#[tokio::test]
async fn a_typo_in_a_rubric_file_breaks_no_page_and_is_reported() {
    for Stored { project, .. } in on_both("").await {
        project.score(&[json!({"id": "job-1", "rubric": "any", "output": "1"})]).await.exits(0);
        project.run("rubric publish rubrics/polite.yaml").await.exits(0);
        project.write("rubrics/early.yaml", "name: [early");
        project.write("rubrics/kind.yaml", RUBRIC.replace("polite", "kind"));
        let mut server = server(&project).await;
        project.write("rubrics/kind.yaml", "name: kind\npromt: Kind?");
        for name in ["twin-1", "twin-2"] {
            project.write(&format!("rubrics/{name}.yaml"), ANY_JSON.replace("any", "twin"));
        }

        eventually("the mistakes", async || server.get("/").await.1.contains("twin-2.yaml")).await;
        for path in PAGES.iter().chain(&["/v1/summary", "/v1/rubrics"]) {
            let (status, said) = server.get(path).await;
            assert_eq!(status, 200, "{path}: {said}");
        }
        // The rubric whose file broke keeps its last good wording.
        for rubric in ["any", "kind"] {
            let label = json!({"job_id": "job-1", "rubric": rubric, "label": 1, "by": "ann"});
            let (status, said) =
                server.send("/v1/labels", &[], Some(label.to_string().into())).await;
            assert_eq!(status, 200, "{said}");
        }
        let overview = server.get("/").await.1;
        let status = project.run("status").await.exits(1).stdout;
        for file in ["early.yaml", "kind.yaml", "twin-2.yaml"] {
            assert!(overview.contains(file) && status.contains(file), "{file}: {status}");
            server.logged_after(file).await;
        }

        project.write("rubrics/early.yaml", ANY_JSON.replace("any", "early"));
        project.write("rubrics/late.yaml", ANY_JSON.replace("any", "late"));
        eventually("the new file", async || {
            server.get("/v1/rubrics").await.1.contains("late.yaml")
        })
        .await;
        let rubrics = server.json("/v1/rubrics").await;
        let has = |name| rubrics.as_array().unwrap().iter().any(|it: &Value| it["name"] == name);
        assert!(has("early") && has("late"), "{rubrics}");
        assert!(!server.get("/").await.1.contains("early.yaml"));
    }
}
