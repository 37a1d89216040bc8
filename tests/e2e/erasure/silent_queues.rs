//! RabbitMQ counts a queue that does not answer as empty. Juror must not take that count for true.

use juror_tests::{Project, Queues, Run, ScriptedJudge, Service, eventually};

use super::tagged;

/// A project on a broker of its own, with two waiting jobs and one dead letter.
struct Fixture {
    project: Project,
    queues: Queues,
    broker: Service,
}

impl Fixture {
    async fn start(nodes: usize) -> Self {
        let broker = Service::own_broker(nodes, None).await;
        let mut project = Project::judged_by(&ScriptedJudge::approving().await);
        project.use_broker(&broker);
        project.worker().await.stop().await;
        let queues = project.queues().await;
        queues.publish([tagged("bob", 0), tagged("annika", 1)]).await;
        queues.publish_to("dead", [tagged("bob", 2)]).await;
        Self { project, queues, broker }
    }

    /// Evaluates Erlang on a node, with `QUEUE` standing for its process of the queue `suffix`.
    async fn eval(&self, node: usize, suffix: &str, expression: &str) -> String {
        let process = format!("'%2F_{}.{suffix}'", self.project.namespace());
        self.broker
            .command(&format!("ctl {node} eval {}.", expression.replace("QUEUE", &process)))
            .await
    }

    /// Runs a command while a queue is paused. The queue goes on once it has left more requests for
    /// its count unanswered than any command makes of a queue that answers.
    async fn run_while_paused(&self, suffix: &str, words: &str) -> Run {
        self.eval(0, suffix, "sys:suspend(QUEUE)").await;
        let mut command = self.project.command(words).spawn().unwrap();
        eventually("the command to ask again and again", async || {
            let mailbox = self.eval(0, suffix, "process_info(whereis(QUEUE),messages)").await;
            mailbox.matches("query_stat").count() > 4 || command.try_wait().unwrap().is_some()
        })
        .await;
        self.eval(0, suffix, "sys:resume(QUEUE)").await;
        Run::of(command).await
    }
}

#[tokio::test]
async fn a_queue_that_is_slow_to_answer_is_not_taken_for_empty() {
    let fixture = Fixture::start(1).await;
    let listed = fixture.run_while_paused("dead", "dead list").await.exits(0);
    assert!(listed.stdout.contains("job-2"), "{}", listed.stdout);

    let forgotten = fixture.run_while_paused("jobs", "forget --tag user=annika").await.exits(0);
    assert_eq!(forgotten.json()["messages"], 1);
    let left = fixture.queues.drain("jobs").await;
    assert_eq!(Vec::from_iter(left.iter().map(|job| job.json()["id"].take())), ["job-0"]);
}

#[tokio::test]
async fn a_queue_that_has_no_leader_is_not_taken_for_empty() {
    let fixture = Fixture::start(1).await;
    let project = &fixture.project;
    for suffix in ["jobs", "dead"] {
        fixture.eval(0, suffix, "ra:stop_server(quorum_queues,{QUEUE,node()})").await;
    }
    let queue = format!("{}.jobs", project.namespace());
    project.run("forget --tag user=annika").await.exits(3).says(&queue);
    project.run("dead list").await.exits(3);

    for suffix in ["jobs", "dead"] {
        fixture.eval(0, suffix, "ra:restart_server(quorum_queues,{QUEUE,node()})").await;
    }
    eventually("a leader", async || fixture.queues.depth("jobs").await == 2).await;
    assert_eq!(project.run("forget --tag user=annika").await.exits(0).json()["messages"], 1);
}

#[tokio::test]
#[ignore = "slow: run `make test-slow`"]
async fn a_cluster_whose_node_delivers_late_hides_no_job_from_forget() {
    let fixture = Fixture::start(3).await;
    // The first node leads the queue, and a consumer gets its messages from the node that it is on.
    fixture.eval(1, "dead", "sys:suspend(QUEUE)").await;
    let second_node = fixture.broker.url.split(' ').nth(1).unwrap();
    let mut forgetting = fixture.project.command("forget job-2");
    let mut forgetting = forgetting.env("JUROR_BROKER", second_node).spawn().unwrap();
    let state = "ra:local_query({QUEUE,node()},fun(State)->(State)end)";
    eventually("the sweep to give up on the delivery", async || {
        fixture.eval(0, "dead", state).await.contains("cancelled")
            || forgetting.try_wait().unwrap().is_some()
    })
    .await;
    fixture.eval(1, "dead", "sys:resume(QUEUE)").await;
    assert_eq!(Run::of(forgetting).await.exits(0).json()["messages"], 1);
    assert_eq!(fixture.queues.depth("dead").await, 0);
}
