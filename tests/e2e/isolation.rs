//! One judge, one rubric or one size of job holds no other up.

use juror_tests::{Fleet, Project, RUBRIC, ScriptedJudge, budget, eventually, jobs};
use serde_json::json;

use crate::{column, count};

const FREE: &str = r#"{"id": "free", "rubric": "output_conformance", "output": "1", "schema": {}}"#;

fn for_rubric(name: &str, numbers: std::ops::Range<usize>) -> Vec<String> {
    jobs(numbers).iter().map(|job| job.replace("polite", name)).collect()
}

#[tokio::test]
async fn jobs_pass_those_that_wait_for_judges_that_do_not_answer() {
    let (slow, quick) = (ScriptedJudge::approving().await, ScriptedJudge::approving().await);
    let named = |judge: &ScriptedJudge, name| judge.config().replace("default", name);
    let judges = [slow.config(), named(&slow, "second"), named(&quick, "quick")].concat();
    let project = Project::with_config(&(judges + &budget(1.0)));
    for name in ["second", "quick"] {
        let rubric = format!("{}judge: {name}", RUBRIC.replace("polite", name));
        project.write(&format!("rubrics/{name}.yaml"), rubric);
    }
    let (worker, queues) = (project.worker().await, project.queues().await);
    slow.withhold();
    queues.publish([jobs(0..320), for_rubric("second", 320..640)].concat()).await;
    queues.publish([for_rubric("quick", 999..1000).remove(0), FREE.to_owned()]).await;
    let passed = queues.results(2).await;
    assert_eq!([count(&passed, "/job_id", "job-999"), count(&passed, "/job_id", "free")], [1, 1]);

    slow.received(128).await;
    worker.reaches(r#"juror_queue_messages{queue="jobs"}"#, 1.0).await;
    assert_eq!(slow.calls(), 128, "each judge has its 64 calls, and no more");
    slow.release();
    assert_eq!(count(&queues.results(640).await, "/attempts", 1), 640);
    assert!(worker.metric("juror_jobs_postponed_total").await <= 640.0, "none moves twice");
}

#[tokio::test]
async fn deferred_jobs_do_not_return_in_front_of_new_ones() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    let (worker, queues) = (project.worker().await, project.queues().await);
    project.run("judge pause").await.exits(0);
    queues.publish(jobs(0..200)).await;
    // A job that comes round again is resumed and postponed again, and must count only once.
    eventually("each job to be deferred", async || {
        let postponed = worker.metric("juror_jobs_postponed_total").await;
        postponed - worker.metric("juror_jobs_resumed_total").await >= 200.0
    })
    .await;
    worker.stop().await;
    eventually("the jobs to return", async || queues.depth("returned").await == 200).await;
    assert_eq!(queues.depth("jobs").await, 0);

    project.run("judge resume").await.exits(0);
    let _worker = project.worker().await;
    assert_eq!(count(&queues.results(200).await, "/status", "scored"), 200);
}

#[tokio::test]
async fn large_jobs_are_read_a_few_at_a_time_and_small_ones_pass_them() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    let (_worker, queues) = (project.worker().await, project.queues().await);
    judge.withhold();
    let large = |n| json!({"rubric": "polite", "output": format!("{} {n}", "x".repeat(200_000))});
    queues.publish((0..40).map(|n| large(n).to_string()).chain([FREE.to_owned()])).await;
    assert_eq!(column(&queues.results(1).await, "/job_id"), json!(["free"]));
    judge.received(16).await;
    eventually("the rest to wait", async || queues.depth("judge.default.large").await == 24).await;
    assert_eq!(judge.calls(), 16);
    judge.release();
    assert_eq!(count(&queues.results(40).await, "/status", "scored"), 40);
}

#[tokio::test]
async fn no_judge_is_paid_while_results_cannot_be_saved() {
    let config = format!("concurrency = 4\nJUDGE{}", budget(1.0));
    let mut fleet = Fleet::new(ScriptedJudge::approving().await, &config).await;
    fleet.add_workers(2).await;
    let full = "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS
                $$ BEGIN RAISE 'no space left on device' USING ERRCODE = 'disk_full'; END $$;
                CREATE TRIGGER no_room BEFORE INSERT ON results EXECUTE FUNCTION no_room()";
    fleet.database.execute(full).await;
    fleet.send(jobs(0..1000)).await;
    for worker in &fleet.workers {
        eventually("/readyz", async || worker.get("/readyz").await.0 == 503).await;
        eventually("its jobs", async || worker.metric("juror_jobs_in_progress").await == 0.0).await;
    }
    // Those in flight, and those that start while the first failure is on its way.
    assert!(fleet.judge.calls() < 100, "{} calls", fleet.judge.calls());

    fleet.database.execute("DROP TRIGGER no_room ON results").await;
    let ending = fleet.finish().await;
    assert_eq!(count(&ending.results, "/status", "scored"), 1000);
    assert!(fleet.judge.calls() < 1100, "{} calls", fleet.judge.calls());
}
