//! Users who ask to be forgotten while their jobs are on their way.

use serde_json::json;
use tokio::sync::watch;

use super::traffic::post;
use crate::{Database, Project, eventually};

/// It is in the text, the id and the tags of every job of theirs.
pub(super) const MARKER: &str = "zzforgottenzz";
const JOBS_OF_A_USER: usize = 30;

/// Sends the jobs of one more user, and forgets that user at once.
pub(super) async fn forget_a_user(
    project: &Project,
    intakes: &watch::Receiver<Vec<String>>,
    user: usize,
) {
    let user = format!("{MARKER}{user}");
    let line = |number: usize| {
        let rubric = ["polite", "batched", "juried"][number % 3];
        // The last word is the number by which the scripted judge bills a customer.
        let output = format!("{user} {number} {}", super::CUSTOMERS - 1);
        let tags = json!({"user": user, "tenant": format!("c{}", super::CUSTOMERS - 1)});
        let id = format!("{user}-{number}");
        format!("{}\n", json!({"id": id, "rubric": rubric, "output": output, "tags": tags}))
    };
    let lines: String = (0..JOBS_OF_A_USER).map(line).collect();
    post(intakes, "/v1/jobs", "application/x-ndjson", lines.into()).await;

    // It fails, and is run again, while a process that has just been killed may still hold a job.
    let mut has_found_them = false;
    eventually("forget to reach every copy", async || {
        let run = project.run(&format!("forget --tag user={user}")).await;
        let is_done = run.code == 0 || (run.code == 1 && has_found_them);
        assert!(is_done || run.code == 3, "forget exited {}: {}", run.code, run.stderr);
        has_found_them = true;
        is_done
    })
    .await;
}

pub(super) async fn check_that_the_store_has_no_marker(database: &Database) {
    let in_hexadecimal: String = MARKER.bytes().map(|byte| format!("{byte:02x}")).collect();
    for text in [MARKER, &in_hexadecimal] {
        assert_eq!(database.tables_with(text).await, [""; 0], "these keep a forgotten user");
    }
}
