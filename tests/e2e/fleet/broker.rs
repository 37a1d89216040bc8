//! A broker that restarts, runs short of memory, or loses a node.

use std::time::Duration;

use juror_tests::{Fleet, Project, ScriptedJudge, Service, eventually, jobs};

use super::{all_scored_and_charged_exactly, roomy};

async fn on_own_broker(nodes: usize, judge: ScriptedJudge) -> (Fleet, Service) {
    let broker = Service::own_broker(nodes, None).await;
    let mut fleet = Fleet::new(judge, &format!("concurrency = 8\n{}", roomy())).await;
    fleet.project.use_broker(&broker);
    fleet.add_workers(2).await;
    (fleet, broker)
}

#[tokio::test]
async fn a_broker_that_restarts_loses_no_job() {
    let (mut fleet, broker) = on_own_broker(1, ScriptedJudge::approving().await).await;
    for (round, ending) in ["stop 0", "kill 0"].into_iter().enumerate() {
        fleet.judge.withhold();
        let calls = fleet.judge.calls();
        fleet.send(jobs(round * 300..(round + 1) * 300)).await;
        fleet.judge.received(calls + 16).await;
        broker.command(ending).await;
        for worker in &fleet.workers {
            worker.readiness_becomes("not consuming jobs").await;
        }
        fleet.judge.release();
        eventually("settlements", async || fleet.project.budget().await["held_usd"] == 0.0).await;
        assert_eq!(fleet.judge.calls(), calls + 16, "jobs that the broker took back start no call");
        broker.command("start 0").await;
        for worker in &fleet.workers {
            worker.readiness_becomes("ready").await;
        }
        fleet.answered((round + 1) * 300).await;
    }
    all_scored_and_charged_exactly(&fleet.finish().await);
}

#[tokio::test]
async fn a_memory_alarm_holds_jobs_back_and_does_not_keep_a_worker_from_stopping() {
    let (mut fleet, broker) = on_own_broker(1, ScriptedJudge::approving().await).await;
    fleet.judge.withhold();
    fleet.send(jobs(0..600)).await;
    fleet.judge.received(16).await;
    broker.command("ctl 0 set_vm_memory_high_watermark absolute 1000000").await;
    let alarms = async || broker.command("ctl 0 eval rabbit_alarm:get_alarms().").await;
    eventually("the alarm", async || alarms().await.contains("memory")).await;
    fleet.judge.release();
    for worker in &fleet.workers {
        worker.readiness_becomes("the broker takes no messages").await;
    }
    fleet.workers.remove(0).stop().await;

    broker.command("ctl 0 set_vm_memory_high_watermark 0.6").await;
    fleet.workers[0].readiness_becomes("ready").await;
    all_scored_and_charged_exactly(&fleet.finish().await);
    assert_eq!(fleet.judge.calls(), 600);
}

#[tokio::test]
async fn an_idle_worker_and_an_idle_intake_are_not_ready_under_a_disk_alarm() {
    let (judge, broker) = (ScriptedJudge::approving().await, Service::own_broker(1, None).await);
    let mut project = Project::judged_by(&judge);
    project.use_broker(&broker);
    let (worker, intake) = (project.worker().await, project.intake().await);
    broker.command("ctl 0 set_disk_free_limit 1000000GB").await;
    worker.readiness_becomes("the broker takes no messages").await;
    eventually("the intake to know", async || intake.get("/readyz").await.0 == 503).await;

    broker.command("ctl 0 set_disk_free_limit 1MB").await;
    worker.readiness_becomes("ready").await;
    eventually("the intake to recover", async || intake.get("/readyz").await.0 == 200).await;
}

#[tokio::test]
#[ignore = "slow: run `make test-slow`"]
async fn a_cluster_that_loses_the_queues_leader_loses_no_job() {
    let judge = ScriptedJudge::start(|call| match call.number % 50 {
        0 => juror_tests::Reply::raw(503, "").header("retry-after", "3"),
        _ => call.verdict(1).after(Duration::from_millis(10)),
    });
    let (mut fleet, broker) = on_own_broker(3, judge.await).await;
    // Workers connect to the first node, and a queue is led by the node that declared it.
    let leaders = async |node| broker.command(&format!("ctl {node} list_queues name leader")).await;
    let first_port = broker.url.split([':', '/']).find(|part| part.parse::<u16>().is_ok()).unwrap();
    let led_by_first = format!(".jobs\tjuror{first_port}@");
    assert!(leaders(0).await.contains(&led_by_first));

    fleet.send(jobs(0..3000)).await;
    fleet.judge.received(500).await;
    broker.command("kill 0").await;
    fleet.judge.received(2500).await;
    assert!(!leaders(1).await.contains(&led_by_first));
    all_scored_and_charged_exactly(&fleet.finish().await);
}
