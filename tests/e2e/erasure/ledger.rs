//! A forgotten customer's name leaves the ledger and their spend stays. Ended windows go.

use std::ops::Range;

use juror_tests::{Project, ScriptedJudge, budget, eventually, jobs, nanos};
use serde_json::{Value, json};

use super::{DAY, Stored, remains::Remains};
use crate::{column, count};

const NAME: &str = "acme-ltd";

fn config(judge: &ScriptedJudge, each: &str) -> String {
    let split = "[[budgets]]\nname = 'customer'\neach = 'tag:customer'\n";
    format!("{}{}{split}{each}\n", judge.config(), budget(9.0))
}

fn of(customer: &str, numbers: Range<usize>) -> Vec<String> {
    let tags = format!(r#"{{"tags": {{"customer": "{customer}"}},"#);
    jobs(numbers).iter().map(|job| job.replacen('{', &tags, 1)).collect()
}

async fn scored(project: &Project, jobs: &[String]) -> usize {
    count(&project.score(jobs).await.results(), "/status", "scored")
}

/// Lists the values of the budget with `each`, with the highest spend first.
async fn values(project: &Project) -> Vec<Value> {
    project.run("budget").await.exits(0).json()[1]["values"].as_array().unwrap().clone()
}

#[tokio::test]
async fn a_forgotten_name_leaves_the_ledger_and_its_spend_still_counts() {
    let judge = ScriptedJudge::approving().await;
    // The key of the process that forgets, and that of the processes that spend afterwards.
    for keys in [["", ""], ["one secret", "one secret"], ["one secret", ""]] {
        for mut stored in Stored::on_both(&config(&judge, "per = 'total'\ncalls = 5")).await {
            stored.project.set_env("JUROR_REDACT_KEY", keys[0]);
            let project = &stored.project;
            project.score(&[of(NAME, 0..3), of("other", 3..4)].concat()).await.exits(0);
            project
                .run(&format!("budget set customer={NAME} 2 --reason asked-by-{NAME}"))
                .await
                .exits(0);
            let forget = format!("forget --tag customer={NAME} --reason letter-from-{NAME}");
            assert_eq!(project.run(&forget).await.exits(0).json()["budgets"], json!(["customer"]));
            assert!(stored.locations_with(NAME).await.is_empty());
            assert!(stored.has_text("customer=other").await);
            let left = values(project).await;
            assert_eq!(column(&left, "/spent_calls"), json!([3, 1]));
            let hash = left[0]["value"].as_str().unwrap().trim_start_matches("(forgotten ");
            assert_eq!(hash.trim_end_matches(')').len(), if keys[0].is_empty() { 3 } else { 16 });

            stored.project.set_env("JUROR_REDACT_KEY", keys[1]);
            let project = &stored.project;
            assert_eq!(scored(project, &of(NAME, 10..15)).await, 2);
            assert_eq!(scored(project, &of("other", 20..25)).await, 4);
            project.run(&forget).await.exits(0);
            assert_eq!(scored(project, &of(NAME, 30..31)).await, 0);
            assert!(!project.run("budget").await.stdout.contains(NAME));
        }
    }
}

#[tokio::test]
async fn calls_in_flight_and_an_open_alarm_do_not_bring_a_forgotten_name_back() {
    for at in 0..2 {
        let judge = ScriptedJudge::approving().await;
        let stores = Stored::on_both(&config(&judge, "per = 'total'\ncalls = 2")).await;
        let stored = &stores[at];
        let project = &stores[at].project;
        let worker = project.worker().await;
        let queues = project.queues().await;
        queues.publish(of("spent-ltd", 0..3)).await;
        eventually("the alarm", async || project.run("alarms").await.stdout.contains("spent-ltd"))
            .await;
        queues.results(3).await;
        judge.withhold();
        queues.publish(of(NAME, 3..5)).await;
        judge.received(4).await;

        for name in [NAME, "spent-ltd"] {
            project.run(&format!("forget --tag customer={name}")).await.exits(0);
        }
        assert!(!stored.has_text("-ltd").await);
        judge.release();
        let open = "SELECT COUNT(*) FROM holds";
        eventually("the calls to settle", async || stored.number(open).await == 0).await;
        assert!(!stored.has_text("spent-ltd").await && !stored.has_text("=acme").await);
        let left = values(project).await;
        let spent: u64 = left.iter().map(|value| nanos(&value["spent_usd"])).sum();
        assert_eq!(spent, judge.bill_nanos());
        assert!(!worker.get("/v1/budgets").await.1.contains("-ltd"));
        assert_eq!(scored(project, &of(NAME, 5..6)).await, 0);
    }
}

#[tokio::test]
async fn a_lowered_cap_binds_a_forgotten_value_until_its_hash_goes_with_the_window() {
    let judge = ScriptedJudge::approving().await;
    let [stored, _] = Stored::on_both(&config(&judge, "per = 'day'\nusd = 1")).await;
    let project = &stored.project;
    let database = stored.postgres.as_ref().unwrap();
    database.set_clock("2030-01-01T12:00:00Z").await;
    project.score(&of(NAME, 0..1)).await.exits(0);
    database.advance(DAY).await;
    project.run(&format!("budget set customer={NAME} 0")).await.exits(0);
    project
        .run(&format!("forget --tag customer={NAME}"))
        .await
        .exits(0)
        .says("until this window ends");
    assert!(!stored.has_text(NAME).await);
    assert_eq!(scored(project, &of(NAME, 1..2)).await, 0);

    database.advance(DAY).await;
    assert_eq!(scored(project, &of(NAME, 2..3)).await, 1);
    let left =
        "SELECT (SELECT COUNT(*) FROM forgotten_salts) + (SELECT COUNT(*) FROM forgotten_values)
        + COUNT(*) FROM budget_overrides";
    assert_eq!(stored.number(left).await, 0);
}

#[tokio::test]
async fn many_overrides_are_stored_once_and_bind_and_forget_says_that_it_cannot_erase_one() {
    let judge = ScriptedJudge::approving().await;
    let plain = config(&judge, "per = 'total'\nusd = 1");
    let others: String = (0..3000).map(|n| format!("c{n} = 2\n")).collect();
    let overriding = format!("{plain}[budgets.overrides]\n{NAME} = 0\n{others}");
    for stored in Stored::on_both(&overriding).await {
        let project = &stored.project;
        let worker = project.worker().await;
        let read_by_every_hold = "SELECT CAST(MAX(length(split_budgets)) AS BIGINT) FROM members";
        assert!(stored.number(read_by_every_hold).await < 100);

        // A worker that was taken for gone brings its budgets back.
        stored.execute("DELETE FROM members").await;
        let back = "SELECT COUNT(*) FROM member_splits";
        eventually("its heartbeat", async || stored.number(back).await == 1).await;
        project.configure(&plain);
        assert_eq!(scored(project, &[of(NAME, 0..1), of("c7", 1..2)].concat()).await, 1);

        let forget = format!("forget --tag customer={NAME}");
        project.run(&forget).await.exits(3).says("A running worker keeps this value");
        worker.stop().await;
        assert!(!stored.has_text(NAME).await);
        project.configure(&overriding);
        project.run(&forget).await.says("Juror cannot erase it from juror.toml");
    }
}

#[tokio::test]
async fn ended_windows_leave_the_ledger_and_no_cap_changes() {
    let judge = ScriptedJudge::approving().await;
    for stored in Stored::on_both(&config(&judge, "per = 'total'\ncalls = 2")).await {
        let project = &stored.project;
        project.run_on("score - --max-usd 1", &of(NAME, 0..2)).await.exits(0);
        let ago = |days: u32| (std::time::UNIX_EPOCH.elapsed().unwrap() - days * DAY).as_millis();
        let accounts = [
            ("gone", "hour", ago(40), 0),
            ("gone", "day adjustments", ago(40), 0),
            ("gone", "month", ago(100), 0),
            ("gone=value", "day", ago(10), 0),
            ("max-usd-0000000001000000000000", "total", 0, 0),
            ("recent", "day", ago(10), 0),
            ("recent=value", "day", ago(3), 0),
            ("with-a-hold", "day", ago(40), 1),
        ];
        for (name, period, start, held) in accounts {
            let line = format!("'{name}', '{period}', {start}, 'null', 1, 1, 1, 0, 0, 0, {held}");
            stored.execute(&format!("INSERT INTO account_lines VALUES ({line})")).await;
        }
        let saved = format!(
            "('gone', 'day', {}, 'cache', 1), ('recent', 'day', {}, 'cache', 1)",
            ago(40),
            ago(10)
        );
        stored.execute(&format!("INSERT INTO savings VALUES {saved}")).await;
        let rows = "SELECT (SELECT COUNT(*) FROM savings) + COUNT(*) FROM account_lines";
        let before = stored.number(rows).await;
        project.run("budget").await.exits(0);
        assert_eq!(stored.number(rows).await, before);

        assert_eq!(scored(project, &of(NAME, 2..3)).await, 0);
        assert_eq!(stored.number(rows).await, before - 6);
        let due = "SELECT COUNT(*) FROM account_lines WHERE budget LIKE 'gone%'";
        assert_eq!(stored.number(due).await, 0);
    }
}
