//! `juror why`.

use juror_tests::{Project, ScriptedJudge, Stored, budget};
use serde_json::{Value, json};

use super::{EXACT, FOLLOWER, TOPICS, hours_ago, incident, number, slices, sorting, traffic};

async fn scored(jobs: &[Value]) -> Project {
    let project = Project::with_config("");
    project.write("rubrics/exact.yaml", EXACT);
    project.score(jobs).await.exits(0);
    project
}

async fn why(project: &Project, flags: &str) -> Value {
    project.run(&format!("why exact {flags}")).await.exits(0).json()
}

/// 800 passing samples, of which `change` may alter each. They are `hours` old.
fn plain(name: &str, hours: i64, change: impl Fn(usize, &mut Value)) -> Vec<Value> {
    let job = |n: usize| {
        let mut job = json!({
            "id": format!("{name}-{n}"), "rubric": "exact", "expected": "yes", "output": "yes",
            "input": format!("Request {n} about {}", ["returns", "parcels"][n % 2]),
            "tags": {"tenant": format!("t{}", n % 4)}, "timestamp": hours_ago(hours),
        });
        change(n, &mut job);
        job
    };
    (0..800).map(job).collect()
}

fn fail_if(fails: bool, job: &mut Value) {
    job["output"] = if fails { "no" } else { "yes" }.into();
}

#[tokio::test]
async fn planted_causes_are_named_with_their_parts_and_no_judge_is_called() {
    let judge = ScriptedJudge::start(sorting).await;
    for Stored { project, postgres: _database } in
        Stored::on_both(&(judge.config() + &budget(1.0))).await
    {
        project.write("rubrics/exact.yaml", EXACT);
        project.write("rubrics/exact_failures.yaml", FOLLOWER);
        project.score(&incident()).await.exits(0);
        let calls = judge.calls();
        let found = why(&project, "").await;
        assert_eq!(judge.calls(), calls);

        assert_eq!((&found["before"]["n"], &found["after"]["n"]), (&json!(900), &json!(500)));
        assert_eq!(slices(&found["causes"]), ["tool_error=track_parcel", "document=policy-2023"]);
        assert_eq!(slices(&found["weak"]), ["tag:locale=tr"]);
        let [tool, document] = [0, 1].map(|at| &found["causes"][at]);
        assert_eq!((&tool["change"], &document["change"]), (&json!("grew"), &json!("new")));
        assert_eq!(document["text"], "Returns take 14 days.");
        assert_eq!(tool["failure_kind"]["slice"], "category:exact_failures=guessed");
        let parts =
            number(&tool["fall"]) + number(&document["fall"]) + number(&found["unexplained"]);
        let fall = number(&found["before"]["mean"]) - number(&found["after"]["mean"]);
        assert!(
            (parts - fall).abs() < 1e-9 && number(&found["unexplained"]).abs() < 0.03,
            "{found}"
        );

        let id = tool["examples"][0].as_str().unwrap();
        let listed = project
            .run(&format!("results -r exact --job {id} --slice tool_error=track_parcel"))
            .await;
        assert_eq!(listed.lines()[0]["score"], 0);
        let of_one_locale = why(&project, "--slice tag:locale=en --since 3h").await;
        assert_eq!(slices(&of_one_locale["weak"]), [] as [&str; 0]);
    }
}

#[tokio::test]
async fn a_fall_in_everything_names_nothing_even_when_a_new_variant_has_all_the_traffic() {
    let before = plain("before", 50, |n, job| fail_if(n % 19 == 0, job));
    let after = plain("after", 1, |n, job| {
        fail_if(n % 5 == 0, job);
        job["variant"] = "v2".into();
    });
    let found = why(&scored(&[before, after].concat()).await, "").await;
    assert_eq!((&found["finding"], &found["causes"]), (&json!("everything"), &json!([])));
    assert_eq!(found["unexplained"], found["fall"]);
    assert_eq!(slices(&found["coincides"]), ["variant=v2"]);
    assert!(found["summary"].as_str().unwrap().contains("everything fell alike"));
}

#[tokio::test]
async fn an_experiment_says_where_the_candidate_does_worse() {
    let arm = |variant: &'static str| {
        plain(variant, 1, move |n, job| {
            job["variant"] = variant.into();
            fail_if(n % 4 == 0 || (variant == "new" && n % 8 == 1), job);
        })
    };
    let project = scored(&[arm("old"), arm("new")].concat()).await;
    let found = why(&project, "--control old --candidate new").await;
    assert_eq!(
        (slices(&found["causes"]), slices(&found["weak"])),
        (vec!["tag:tenant=t1"], vec!["tag:tenant=t0"])
    );
    assert_eq!(found["causes"][0]["change"], "worse");
    project.run("why exact --control old --candidate old").await.exits(2).says("the same variant");
}

#[tokio::test]
async fn runs_with_no_reply_are_explained_whether_or_not_the_rubric_scores_them() {
    let crashing = plain("after", 1, |n, job| {
        if n % 8 == 2 {
            job["tags"]["juror.no_reply"] = "it crashed".into();
        }
    });
    let jobs = [plain("before", 50, |_, _| ()), crashing].concat();
    let found = why(&scored(&jobs).await, "").await;
    assert_eq!(slices(&found["causes"]), ["tag:tenant=t2"]);

    let project = Project::with_config("");
    project.write("rubrics/exact.yaml", EXACT.replace("no_reply: 0\n", ""));
    project.score(&jobs).await;
    let found = why(&project, "").await;
    assert_eq!(
        (&found["after"]["mean"], &found["after"]["no_reply_rate"]),
        (&json!(1.0), &json!(0.125))
    );
    assert_eq!(slices(&found["no_reply_causes"]), ["tag:tenant=t2"]);
}

#[tokio::test]
async fn a_topic_is_a_cause_only_once_both_periods_are_sorted() {
    let judge = ScriptedJudge::start(sorting).await;
    let project = Project::judged_by(&judge);
    project.write("rubrics/exact.yaml", EXACT);
    project.write("rubrics/topics.yaml", TOPICS);
    let without_tags = |fails: fn(usize) -> bool| {
        move |n: usize, job: &mut Value| {
            job["tags"].take();
            job["input"] = format!("About {}", ["returns", "parcels"][n % 2]).into();
            fail_if(fails(n), job);
        }
    };
    let jobs = [
        plain("before", 50, without_tags(|_| false)),
        plain("after", 1, without_tags(|n| n % 4 == 1)),
    ];
    project.score(&jobs.concat()).await.exits(0);
    project.run("rubric publish rubrics/topics.yaml").await.exits(0);
    project.run("backfill topics@1 --from exact --since 1d --max-usd 1").await.exits(0);
    assert_eq!(why(&project, "").await["causes"], json!([]));
    project.run("backfill topics@1 --from exact --max-usd 1").await.exits(0);
    assert_eq!(slices(&why(&project, "").await["causes"]), ["category:topics=parcels"]);
    project.run("why topics").await.exits(2).says("gives labels and no scores");
}

#[tokio::test]
async fn scores_of_different_versions_are_not_held_against_each_other() {
    let project = scored(&traffic("before", 100, hours_ago(50), false)).await;
    project.write("rubrics/exact.yaml", EXACT.replace("exact-match", "contains"));
    project.score(&traffic("after", 100, hours_ago(1), true)).await.exits(0);
    let found = why(&project, "").await;
    assert_eq!((&found["finding"], &found["causes"]), (&json!("nothing_to_compare"), &json!([])));
    assert!(found["notes"][0].as_str().unwrap().contains("juror backfill"));
    project.run("why nothing").await.exits(2).says("there is no rubric `nothing`");
    project.run("why exact --since 1h --until 2h").await.exits(2).says("must be later");
}

#[tokio::test]
async fn a_file_of_results_is_explained_by_its_weights() {
    let project = scored(&incident()).await;
    let mut results = project.run("results --samples").await.exits(0).lines();
    // Half of the passes are dropped, and the others stand for two each.
    let mut passes = 0;
    results.retain_mut(|result| {
        passes += usize::from(result["score"] == 1.0);
        result["sample_rate"] = if result["score"] == 1.0 { 0.5 } else { 1.0 }.into();
        result["score"] == 0.0 || passes % 2 == 0
    });
    let thinned = project.run_on("why exact --results -", &results).await.exits(0).json();
    let whole = why(&project, "").await;
    assert_eq!(slices(&thinned["causes"]), slices(&whole["causes"]));
    for figure in ["/after/mean", "/causes/0/fall", "/causes/1/share"] {
        let [a, b] = [&thinned, &whole].map(|it| number(it.pointer(figure).unwrap()));
        assert!((a - b).abs() < 0.01, "{figure}: {a} and {b}");
    }
}
