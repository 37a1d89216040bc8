//! `forget` takes its messages out of the queues, harms no others, and says what it cannot reach.

use std::collections::BTreeSet;

use juror_tests::{Message, Run, ScriptedJudge, budget, closed_port, eventually, jobs};
use serde_json::{Value, json};

use super::{RESULTS, Stored, quoting, remains::Remains, tagged};

fn ids(messages: &[Message], field: &str) -> Vec<Value> {
    messages.iter().map(|message| message.json()[field].take()).collect()
}

/// For a first delivery, RabbitMQ 3 sends a count of 0 and RabbitMQ 4 sends none.
fn was_delivered(message: &Message) -> bool {
    let headers = message.properties.headers().as_ref();
    let count = headers.and_then(|headers| headers.inner().get("x-delivery-count"));
    count.is_some_and(|count| count.as_long_long_int() != Some(0))
}

#[tokio::test]
async fn other_messages_keep_their_order_their_routing_keys_and_their_deliveries() {
    let judge = ScriptedJudge::start(quoting).await;
    for stored in Stored::on_both(&(judge.config() + &budget(1.0))).await {
        let project = &stored.project;
        let worker = project.worker().await;
        let queues = project.queues().await;
        let cut_short = r#"{"tags": {"user": "u0"}, "output": "At Elm Ro"#;
        queues.publish([cut_short, "nobody's"]).await;
        for number in 0..8 {
            queues.publish([tagged(&format!("u{number}"), number)]).await;
            eventually("a result", async || queues.depth("results").await as usize > number).await;
        }
        worker.stop().await;
        let waiting = (100..300).map(|number| tagged(&format!("u{}", number % 8), number));
        queues.publish(waiting).await;

        // A job becomes a suspect after three deliveries without an ack.
        for user in 0..4 {
            let forgotten =
                project.run(&format!("forget --tag user=u{user}")).await.exits(0).json();
            assert_eq!(forgotten["messages"], 25 + 1 + usize::from(user == 0));
        }
        let job_id = |number: usize| Value::from(format!("job-{number}"));
        let left = queues.drain("jobs").await;
        assert_eq!(ids(&left, "id"), Vec::from_iter((100..300).filter(|n| n % 8 >= 4).map(job_id)));
        let delivered = Vec::from_iter(left.into_iter().filter(was_delivered));
        assert_eq!(ids(&delivered, "id"), [""; 0]);
        let results = queues.drain("results").await;
        assert_eq!(ids(&results, "job_id"), Vec::from_iter((4..8).map(job_id)));
        for result in &results {
            assert_eq!(result.routing_key, "polite.scored", "{}", result.json());
        }
        let dead = queues.drain("dead").await;
        assert_eq!(Vec::from_iter(dead.iter().map(|letter| &letter.body[..])), [b"nobody's"]);
    }
}

#[tokio::test]
async fn a_forget_that_is_killed_loses_no_job_and_the_next_one_ends_its_work() {
    let judge = ScriptedJudge::approving().await;
    let stored = Stored::on_sqlite(&(judge.config() + &budget(1.0)));
    let project = &stored.project;
    project.worker().await.stop().await;
    let queues = project.queues().await;
    queues.publish((0..2000).map(|number| tagged(["annika", "bob"][number % 2], number))).await;

    let mut forgetting = project.command("forget --tag user=annika").spawn().unwrap();
    eventually("the sweep to begin", async || queues.depth("jobs").await < 2000).await;
    forgetting.kill().await.unwrap();
    stored.execute("UPDATE forgettings SET open_until = 0").await;
    // On a busy machine the first may have ended before the kill, and then this finds nothing.
    assert!(project.run("forget --tag user=annika").await.code <= 1);
    let left = ids(&queues.drain("jobs").await, "id");
    let left = BTreeSet::from_iter(left.iter().map(|id| id.as_str().unwrap().to_owned()));
    assert_eq!(left, BTreeSet::from_iter((1..2000).step_by(2).map(|n| format!("job-{n}"))));
}

#[tokio::test]
async fn it_fails_and_names_the_queue_while_a_consumer_holds_a_message() {
    let judge = ScriptedJudge::start(quoting).await;
    let stored = Stored::on_sqlite(&(judge.config() + &budget(1.0)));
    let project = &stored.project;
    let _worker = project.worker().await;
    let queues = project.queues().await;
    queues.publish([tagged("annika", 0)]).await;
    eventually("its result", async || queues.depth("results").await == 1).await;
    let holder = queues.hold("results").await;

    let queue = format!("the queue {}.results,", project.namespace());
    project.run("forget --tag user=annika").await.exits(3).says(&queue);
    assert_eq!(stored.number(RESULTS).await, 0);
    holder.close(200, "done".into()).await.unwrap();
    assert_eq!(project.run("forget --tag user=annika").await.exits(0).json()["messages"], 1);
    assert_eq!(queues.depth("results").await, 0);
}

#[tokio::test]
async fn a_forget_that_failed_adds_nothing_to_another_command() {
    let judge = ScriptedJudge::approving().await;
    let stored = Stored::on_sqlite(&(judge.config() + &budget(1.0)));
    let project = &stored.project;
    let _worker = project.worker().await;
    let queues = project.queues().await;
    queues.publish(jobs(0..1)).await;
    eventually("its result", async || queues.depth("results").await == 1).await;
    let holder = queues.hold("results").await;
    project.run("forget job-0 job-1").await.exits(3);
    holder.close(200, "done".into()).await.unwrap();

    queues.publish(jobs(1..2)).await;
    eventually("the new result", async || queues.depth("results").await == 2).await;
    assert_eq!(project.run("forget job-0").await.exits(0).json()["messages"], 1);
    assert_eq!(queues.results(1).await[0]["job_id"], "job-1");
}

#[tokio::test]
async fn it_reaches_the_queue_of_a_langfuse_that_left_the_config_before_the_upgrade() {
    let judge = ScriptedJudge::approving().await;
    let stored = Stored::on_sqlite(&(judge.config() + &budget(1.0)));
    let project = &stored.project;
    project.worker().await.stop().await;
    let queues = project.queues().await;
    queues.declare("langfuse").await;
    queues.publish_to("langfuse", [r#"{"job_id": "job-0", "tags": {}}"#]).await;
    assert_eq!(project.run("forget job-0").await.exits(0).json()["messages"], 1);
}

#[tokio::test]
async fn a_tag_finds_an_invalid_line_and_a_session_that_has_it_only_in_a_later_turn() {
    let judge = ScriptedJudge::approving().await;
    for stored in Stored::on_both(&(judge.config() + &budget(1.0))).await {
        let project = &stored.project;
        let turn = |user: &str| json!({"id": user, "session": "s", "output": format!("zq7 {user}"), "tags": {"user": user}});
        let turns = [turn("anonymous"), turn("bob")];
        project.run_on("score - --scope session --rubric polite", &turns).await.exits(0);
        let invalid = json!({"output": "a", "timestamp": "zq7", "tags": {"user": "bob"}});
        project.score(&[invalid]).await.exits(3);
        assert_eq!(project.run("forget --tag user=bob").await.exits(0).json()["forgotten"], 2);
        assert_eq!(stored.locations_with("zq7 bob").await, [""; 0]);
    }
}

#[tokio::test]
async fn without_its_broker_it_fails_only_if_a_worker_has_used_the_store() {
    let judge = ScriptedJudge::approving().await;
    let port = closed_port();
    let down = format!("amqp://guest:guest@{}/%2f", port.local_addr().unwrap());
    for stored in Stored::on_both(&(judge.config() + &budget(1.0))).await {
        let project = &stored.project;
        let forget = async |id: &str, broker: &str| {
            let mut command = project.command(&format!("forget {id}"));
            Run::of(command.env("JUROR_BROKER", broker).spawn().unwrap()).await
        };
        project.score(&jobs(0..3)).await.exits(0);
        let without_a_broker = forget("job-0", "").await.exits(0);
        assert!(
            without_a_broker.stderr.is_empty() && without_a_broker.json()["messages"].is_null()
        );
        forget("job-1", &down).await.exits(0).says("no queue was searched");

        project.worker().await.stop().await;
        forget("job-2", &down).await.exits(3).says("copies may be left in the broker's queues");
        assert_eq!(stored.number(RESULTS).await, 0);
        project.run("forget job-2").await.exits(0);
    }
}

#[tokio::test]
async fn retention_takes_old_results_and_dead_letters_from_queues_that_were_there_before() {
    let judge = ScriptedJudge::approving().await;
    let config = judge.config() + &budget(1.0);
    for stored in Stored::on_both(&config).await {
        let project = &stored.project;
        let worker = project.worker().await;
        let queues = project.queues().await;
        queues.publish([jobs(0..30), vec!["no job".to_owned()]].concat()).await;
        let depths = async || [queues.depth("results").await, queues.depth("dead").await];
        eventually("results", async || depths().await == [30, 1]).await;
        worker.stop().await;
        let young = r#"{"job_id": "young", "finished_at": "2999-01-01T00:00:00Z"}"#;
        queues.publish_to("results", [young]).await;

        project.configure(&format!("retention_days = 0.00001\n{config}"));
        let mut worker = project.worker().await;
        worker.logged_after(&format!("{}.results", project.namespace())).await;
        eventually("them to expire", async || depths().await == [1, 0]).await;
        worker.stop().await;
        assert_eq!(ids(&queues.take("results", 1).await, "job_id"), ["young"]);
    }
}
