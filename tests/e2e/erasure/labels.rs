//! What retention leaves of labels, and of the verdicts of suites.

use juror_tests::{Project, ScriptedJudge, budget, jobs};
use serde_json::{Value, json};

use super::{RESULTS, SUITE, Stored, VERDICTS, prune};
use crate::column;

/// Less than a millisecond, so that all that has been stored is due.
const AT_ONCE: &str = "retention_days = 0.00000001\n";
const TEXTS: [&str; 3] = ["Reply 0000", "It says", "Quoting"];

/// Its reasons quote the sample, and it fails the jobs whose numbers end in 3 or 7.
async fn quoting_judge() -> ScriptedJudge {
    ScriptedJudge::start(|call| {
        let score = u8::from(!call.prompt().ends_with(['3', '7']));
        call.says(
            &json!({"reason": format!("It says {}", call.prompt()), "score": score}).to_string(),
        )
    })
    .await
}

/// Scores and labels these jobs. People pass the even ones, and skip `job-5`.
async fn label(project: &Project, numbers: std::ops::Range<usize>) {
    project.score(&jobs(numbers.clone())).await.exits(0);
    let grade = |n: usize| if n == 5 { "N/A".to_owned() } else { (1 - n % 2).to_string() };
    let rows: String = numbers.map(|n| format!("job-{n},{},Quoting it\n", grade(n))).collect();
    project.write("labels.csv", format!("id,label,note\n{rows}"));
    project.run("label import labels.csv --rubric polite --by ann --random").await.exits(0);
}

async fn figures(project: &Project, flags: &str) -> Value {
    let found = project.run(&format!("calibrate -r polite {flags}")).await.exits(0).json();
    json!(["n", "accuracy", "kappa", "skipped_by_reviewers"].map(|name| &found[name]))
}

#[tokio::test]
async fn a_label_outlives_its_samples_text_and_still_calibrates() {
    let judge = quoting_judge().await;
    let config = format!("{}{}", judge.config(), budget(9.0));
    for stored in Stored::on_both(&config).await {
        let project = &stored.project;
        label(project, 0..41).await;
        let before = figures(project, "").await;
        assert_eq!((&before[0], &before[3]), (&json!(40), &json!(1)));
        project.configure(&format!("{AT_ONCE}{config}"));
        prune(project).await;
        for text in TEXTS {
            assert!(!stored.has_text(text).await, "{text}");
        }

        let calls = judge.calls();
        assert_eq!(figures(project, "").await, before);
        assert_eq!(figures(project, "--rescore").await, before);
        assert_eq!(project.run("label export").await.exits(0).lines().len(), 41);
        project.run("rubric improve polite").await.exits(2).says("40 labels passed over");
        assert_eq!(judge.calls(), calls);
        let worker = project.worker().await;
        let job = worker.json("/v1/jobs/job-2").await;
        assert_eq!(json!([job["sample"], job["labels"][0]["score"]]), json!([null, 1]));
        for page in
            ["/", "/sample?id=job-2", "/rubric?name=polite", "/review?rubric=polite&id=job-2"]
        {
            assert_eq!(worker.get(page).await.0, 200, "{page}");
        }
        worker.stop().await;

        // A note that comes after the text has gone goes too.
        project.write("labels.csv", "id,label,note\njob-2,1,Quoting it again\n");
        project.run("label import labels.csv --rubric polite --by bob").await.exits(0);
        prune(project).await;
        assert!(!stored.has_text("Quoting").await);
        assert_eq!(project.run("forget job-2").await.exits(0).json()["labels"], 2);

        // Labels that have all expired say nothing of the traffic that has come since.
        project.score(&jobs(50..53)).await.exits(0);
        let found = project.run("calibrate -r polite").await.exits(0).json();
        assert_eq!(found["unlabelled_share"], 1.0);
    }
}

#[tokio::test]
async fn samples_that_were_labelled_before_the_upgrade_keep_their_text_until_a_person_chooses() {
    let judge = quoting_judge().await;
    let config = format!("{}{}", judge.config(), budget(9.0));
    for stored in Stored::on_both(&config).await {
        let project = &stored.project;
        label(project, 0..2).await;
        let as_0_2_0_left_it = "DELETE FROM _sqlx_migrations WHERE description = 'label text';
            ALTER TABLE labelled_samples DROP COLUMN text_state;
            ALTER TABLE labelled_samples DROP COLUMN quoted_in";
        stored.execute(as_0_2_0_left_it).await;
        label(project, 2..4).await;

        let notes_under = async |review: &str| {
            project.configure(&format!("{AT_ONCE}{config}[review]\n{review}"));
            prune(project).await;
            let notes = column(&project.run("label export").await.exits(0).lines(), "/note");
            Vec::from_iter(notes.as_array().unwrap().iter().map(Value::is_string))
        };
        let asks_to_choose = async || project.run("doctor").await.stdout.contains("keep_labels");
        assert_eq!(notes_under("keep_labels = true").await, [true; 4]);
        assert!(stored.has_text("Reply 000003").await && !asks_to_choose().await);
        assert_eq!(notes_under("").await, [true, true, false, false]);
        assert!(stored.has_text("Reply 000001").await && !stored.has_text("Reply 000003").await);
        assert!(asks_to_choose().await);
        assert_eq!(notes_under("keep_labels = 'grades'").await, [false; 4]);
        assert!(!stored.has_text("Reply 0000").await);
        assert!(notes_under("keep_labels = false").await.is_empty());
        project.configure("[review]\nkeep_labels = 'text'");
        project.run("budget").await.exits(2).says("\"grades\", true or false");
    }
}

#[tokio::test]
async fn the_verdicts_of_suites_expire_in_a_store_that_only_suites_use() {
    let judge = ScriptedJudge::approving().await;
    let config = format!("retention_days = 7\n{}{}", judge.config(), budget(9.0));
    for stored in Stored::on_both(&config).await {
        let project = &stored.project;
        project.score(&jobs(0..1)).await.exits(0);
        let run_suite = async |output: &str| {
            project.write("suite.yaml", SUITE.replace("From a customer", output));
            project.run("suite run suite.yaml").await.exits(0);
        };
        run_suite("Old").await;
        stored.execute("UPDATE verdicts SET made_at = 1").await;
        for words in ["doctor", "status", "results"] {
            project.run(words).await;
        }
        assert_eq!(stored.number(VERDICTS).await, 2);
        run_suite("New").await;
        run_suite("Newer").await;
        // The old verdict that is left is the result's.
        let old = stored.number("SELECT COUNT(*) FROM verdicts WHERE made_at = 1").await;
        assert_eq!([old, stored.number(VERDICTS).await, stored.number(RESULTS).await], [1, 3, 1]);
    }
}
