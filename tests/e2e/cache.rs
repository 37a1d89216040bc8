//! Equal content is paid for once, and any change to the question is asked again.

use juror_tests::{Project, RUBRIC, ScriptedJudge, budget, jobs};
use serde_json::json;

use crate::{column, cost_nanos, count};

fn equal_jobs(count: usize) -> Vec<String> {
    let job =
        |n| json!({"id": n, "rubric": "polite", "output": "Thanks!", "tags": {"n": n}, "trace": n});
    (0..count).map(|n| job(n).to_string()).collect()
}

#[tokio::test]
async fn a_thousand_concurrent_equal_jobs_make_one_call() {
    let judge = ScriptedJudge::approving().await;
    let project =
        Project::with_config(&format!("concurrency = 1000\n{}{}", judge.config(), budget(9.0)));
    let (_worker, queues) = (project.worker().await, project.queues().await);
    judge.withhold();
    queues.publish(equal_jobs(1000)).await;
    // Once the job behind them has its result, the worker has all thousand in hand.
    queues.publish([r#"{"rubric": "output_conformance", "output": "1", "schema": {}}"#]).await;
    assert_eq!(queues.results(1).await[0]["rubric"]["name"], "output_conformance");
    judge.release();

    let results = queues.results(1000).await;
    assert_eq!((judge.calls(), count(&results, "/cached", true)), (1, 999));
    assert_eq!((count(&results, "/score", 1), cost_nanos(&results)), (1000, judge.bill_nanos()));
}

#[tokio::test]
async fn one_result_carries_the_cost_of_all_the_shared_attempts() {
    let judge =
        ScriptedJudge::start(
            |call| if call.number == 0 { call.says("?") } else { call.verdict(1) },
        )
        .await;
    let project = Project::judged_by(&judge);
    // Every job is there twice, so twins with one result id race as well.
    project
        .score(&[equal_jobs(100), equal_jobs(100)].concat())
        .await
        .exits(0)
        .says("199 cache hits");
    let stored = project.run("results").await.results();
    let paid: Vec<_> = stored.iter().filter(|result| result["cached"] == false).cloned().collect();
    assert_eq!((stored.len(), column(&paid, "/attempts")), (100, json!([2])));
    assert_eq!([cost_nanos(&paid), cost_nanos(&stored)], [judge.bill_nanos(); 2]);
}

#[tokio::test]
async fn a_second_run_costs_nothing_and_leaves_the_stored_results_alone() {
    let judge = ScriptedJudge::start(|call| call.verdict(0)).await;
    let project = Project::judged_by(&judge);
    let first = project.score(&jobs(0..20)).await.exits(0).results();
    let stored = project.run("results").await.stdout;

    let second =
        project.score(&jobs(0..20)).await.exits(0).says("20 cache hits, $0.00 spent").results();
    assert_eq!((count(&second, "/cached", true), count(&second, "/score", 0)), (20, 20));
    assert_eq!((column(&first, "/id"), cost_nanos(&second)), (column(&second, "/id"), 0));
    assert_eq!(project.run("results").await.stdout, stored);

    let renamed = project.score(&[jobs(0..1)[0].replace("job-0", "other")]).await.results();
    assert_eq!((judge.calls(), &renamed[0]["cached"]), (20, &json!(true)));
}

#[tokio::test]
async fn no_cache_judges_afresh_under_new_ids() {
    let judge = ScriptedJudge::start(|call| call.verdict(call.number % 2)).await;
    let project = Project::judged_by(&judge);
    for words in ["score -", "score - --no-cache", "score - --no-cache", "score -"] {
        project.run_on(words, &jobs(0..1)).await.exits(0);
    }
    assert_eq!(column(&project.run("results").await.results(), "/score"), json!([0, 1, 0]));
}

#[tokio::test]
async fn changing_the_wording_model_parameters_or_endpoint_misses_the_cache() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    let base = judge.config();
    let changes = [
        (RUBRIC.to_owned(), base.clone(), 1),
        (format!("# A comment.\n{RUBRIC}role: goal\n"), format!("{base}timeout_seconds = 30\n"), 0),
        (RUBRIC.replace("Polite?", "Courteous?"), base.clone(), 1),
        (RUBRIC.replace("50", "60"), base.clone(), 1),
        (RUBRIC.to_owned(), base.replace("scripted", "other"), 1),
        (RUBRIC.to_owned(), format!("{base}temperature = 0\n"), 1),
        (RUBRIC.to_owned(), format!("{base}parameters = {{ seed = 1 }}\n"), 1),
        (RUBRIC.to_owned(), base.replace("/v1", "/v2"), 1),
        (RUBRIC.to_owned(), base.clone(), 0),
    ];
    for (number, (rubric, config, calls)) in changes.into_iter().enumerate() {
        project.write("rubrics/polite.yaml", &rubric);
        project.configure(&format!("{config}{}", budget(1.0)));
        let before = judge.calls();
        project.score(&[json!({"id": number, "rubric": "polite", "output": "Hi"})]).await.exits(0);
        assert_eq!(judge.calls() - before, calls, "{rubric}{config}");
    }
}

/// Stores that users have depend on these staying as they are.
#[tokio::test]
async fn digests_and_ids_are_the_same_in_every_release() {
    let judge = ScriptedJudge::approving().await;
    let results = Project::judged_by(&judge)
        .score(&[json!({"rubric": "polite", "output": "Hi"})])
        .await
        .results();
    assert_eq!(results[0]["job_id"], "4ffee1fc889d380d42dfa8887db85445");
    assert_eq!(
        results[0]["rubric"]["digest"],
        "sha256:a288f7a450b80f2a8769aef686f5453ef0b309d464b2bf749ba14134f4156afc"
    );
    assert_eq!(results[0]["id"], "90e91e41c6f53c58baa53f10b08c0d54");
}
