//! `juror budget adjust`.

use juror_tests::{Fleet, Project, ScriptedJudge, budget, jobs, nanos};
use serde_json::{Value, json};

use crate::column;

/// Its first reply reports 4 billion output tokens, which cost $20,000.
async fn exaggerating() -> ScriptedJudge {
    ScriptedJudge::start(|call| {
        let reply = call.verdict(1);
        if call.number > 0 {
            return reply;
        }
        reply.edit(|body| body["usage"]["completion_tokens"] = 4_000_000_020_u64.into())
    })
    .await
}

async fn budgets(project: &Project) -> Vec<Value> {
    project.run("budget").await.exits(0).json().as_array().unwrap().clone()
}

#[tokio::test]
async fn an_absurd_charge_leaves_every_budget_that_counted_it_and_the_fleet_goes_on() {
    let more = "when_exhausted = 'defer'\n\
                [[budgets]]\nname = 'own'\nper = 'total'\ntokens = 100000\nrubric = 'polite'\nwhen_exhausted = 'defer'\n\
                [[budgets]]\nname = 'files'\nper = 'total'\nusd = 1\nlane = 'offline'";
    let mut fleet = Fleet::new(exaggerating().await, &format!("JUDGE{}{more}", budget(1.0))).await;
    fleet.add_workers(1).await;
    fleet.send(jobs(0..1)).await;
    fleet.answered(1).await;
    fleet.send(jobs(1..4)).await;
    assert_eq!(nanos(&budgets(&fleet.project).await[0]["spent_usd"]) / 1_000_000_000, 20_000);

    let adjust = "budget adjust all -20000 --tokens -4000000000 --reason misreported";
    let changed = fleet.project.run(adjust).await.exits(0).says("juror judge resume").json();
    assert_eq!(column(changed.as_array().unwrap(), "/name"), json!(["all", "own"]));
    let now = budgets(&fleet.project).await;
    assert_eq!(column(&now, "/adjusted_usd"), json!([-20000.0, -20000.0, 0.0]));
    assert_eq!(
        column(&now, "/adjusted_tokens"),
        json!([-4_000_000_000_i64, -4_000_000_000_i64, 0])
    );
    let entry = &fleet.project.run("audit").await.exits(0).json()[0];
    let each = "-$20000.00, -4000000000 tokens";
    assert_eq!(entry["change"], format!("budget adjust all {each}; own {each}"));
    assert_eq!(entry["reason"], "misreported");

    fleet.project.run("judge resume").await.exits(0);
    let ending = fleet.finish().await;
    assert_eq!(column(&ending.results, "/score"), json!([1, 1, 1, 1]));
    assert_eq!(ending.excess_nanos, 0);
}

#[tokio::test]
async fn spend_goes_up_and_down_with_a_reason_and_never_below_zero() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::with_config(&format!("{}{}", judge.config(), budget(1.0)));
    project.run("budget adjust all -1 --reason early").await.exits(2).says("no such spend");
    project.score(&jobs(0..1)).await.exits(0);
    for (words, cause) in [
        ("all 1", "--reason"),
        ("all 0 --reason none", "is zero"),
        ("all 1e12 --reason huge", "is not an amount"),
        ("other 1 --reason typo", "no budget `other`"),
        ("all -1 --rubric rude --reason typo", "no such spend"),
    ] {
        project.run(&format!("budget adjust {words}")).await.exits(2).says(cause);
    }

    project.run("budget adjust all 1 --reason invoice").await.exits(0);
    assert_eq!(nanos(&project.budget().await["spent_usd"]), 1_000_000_000 + judge.bill_nanos());
    assert_eq!(project.score(&jobs(1..2)).await.results()[0]["cause"]["kind"], "budget_exhausted");

    project.run("budget adjust all -5 --reason refund").await.exits(0).says("below zero");
    let now = project.budget().await;
    assert_eq!((nanos(&now["spent_usd"]), &now["spent_calls"]), (0, &json!(1)));
    assert_eq!(now["adjusted_usd"], -(judge.bill_nanos() as f64) / 1e9);
    assert_eq!(project.score(&jobs(1..2)).await.exits(0).results()[0]["score"], 1);
    let audit = project.run("audit").await.exits(0).json();
    assert_eq!(column(audit.as_array().unwrap(), "/reason"), json!(["invoice", "refund"]));
}
