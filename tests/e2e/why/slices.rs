//! One form of slice, in breakdowns, filters and rules, and the lists that are saved as tables.

use juror_tests::{Project, ScriptedJudge, Span, Stored, budget, export_as_json};
use serde_json::{Value, json};

use super::{EXACT, TOPICS, hours_ago, number, sorting, traffic};
use crate::{column, count, rules_test};

#[tokio::test]
async fn every_kind_of_slice_splits_and_filters_alike_with_the_costliest_first() {
    let judge = ScriptedJudge::start(sorting).await;
    let jobs = traffic("job", 300, hours_ago(1), true);
    for Stored { project, postgres: _database } in
        Stored::on_both(&(judge.config() + &budget(1.0))).await
    {
        project.write("rubrics/exact.yaml", EXACT);
        project.write("rubrics/topics.yaml", TOPICS);
        project.score(&jobs).await.exits(0);
        let sorted = project.run_on("score - --rubric topics", &jobs).await.exits(0).results();
        assert_eq!(count(&sorted, "/score", Value::Null), 300);

        let mean = number(&project.run("summary -r exact").await.json()[0]["mean"]);
        for (by, costliest) in [
            ("tool_error", "track_parcel"),
            ("tool", "track_parcel"),
            ("document", "policy-2023"),
            ("tag:locale", "tr"),
            ("category:topics", "parcels"),
        ] {
            let rows = project.run(&format!("summary -r exact --by {by}")).await.exits(0).json();
            let row = &rows[0];
            assert_eq!(row[by], costliest, "{rows}");
            let slice = format!("-r exact --slice {by}={costliest}");
            let listed = project.run(&format!("results {slice}")).await.exits(0).lines();
            let filtered = project.run(&format!("summary {slice}")).await.exits(0).json();
            assert_eq!((&row["n"], &row["mean"]), (&json!(listed.len()), &filtered[0]["mean"]));
            let passes_in_the_rest = mean * 300.0 - count(&listed, "/score", 1) as f64;
            let without = passes_in_the_rest / (300 - listed.len()) as f64;
            assert!((number(&row["costs_mean"]) - (without - mean)).abs() < 1e-9, "{row}");
        }
        let documents = project.run("summary -r exact --by document --limit 1").await.json();
        assert_eq!(
            column(documents.as_array().unwrap(), "/text"),
            json!(["Returns take 14 days."])
        );

        let topics = &project.run("summary -r topics").await.exits(0).json()[0];
        assert_eq!(
            (&topics["n"], &topics["mean"], &topics["cut"]),
            (&json!(300), &json!(null), &json!(0))
        );
        assert_eq!(
            number(&topics["shares"]["returns"]) * 300.0,
            count(&sorted, "/label", "returns") as f64
        );
        assert_eq!(project.run("results -r topics --max-score 1").await.lines().len(), 0);
    }
}

#[tokio::test]
async fn a_slice_that_cannot_be_gets_a_message_that_lists_those_that_can() {
    let project = Project::with_config("");
    project.write("rubrics/exact.yaml", EXACT);
    project.score(&traffic("job", 20, hours_ago(1), false)).await.exits(0);
    let tags = "no recent result has the tag `country`; the tags are locale, request, tenant";
    for (command, code, words) in [
        ("summary --by tag:country", 2, tags),
        ("summary --tag country=no", 2, tags),
        ("why exact --slice tag:country=no", 2, tags),
        ("results --slice tag:country=no", 0, tags),
        ("summary --by colour", 2, "cannot split by `colour`; use variant, day, tag:NAME, tool"),
        ("summary --by tool,document", 2, "split by only one of"),
        ("summary --by category:exact", 2, "`exact` is no stored categorical rubric"),
        ("results --slice category:topics=returns", 2, "`juror discover topics` drafts one"),
        ("why exact --slice tool", 2, "since it has no `=`"),
    ] {
        project.run(command).await.exits(code).says(words);
    }
    assert_eq!(project.run("summary --tag locale=xx").await.exits(0).json(), json!([]));
}

#[tokio::test]
async fn a_rule_chooses_traces_by_their_slices_and_documents_keep_their_own_ids() {
    let project = Project::with_config(
        "[[rules]]\nrubrics = ['polite']\nscope = 'trace'\nsample = 0\nmatch.slices = ['document=old-*']\n\
         [[rules]]\nrubrics = ['polite']\nscope = 'trace'\n",
    );
    let trace = |(trace, id): (usize, &str)| {
        let search = Span::new(trace, 2, "search")
            .with("openinference.span.kind", "RETRIEVER")
            .with("retrieval.documents.0.document.id", id)
            .with("retrieval.documents.0.document.content", "Returns are free.");
        [Span::root(trace), search, Span::call(trace, 3, "Returns?", "They are free.")]
    };
    project.write("traces.json", export_as_json(&[(1, "old-7"), (2, "new-7")].map(trace).concat()));
    let (jobs, causes) = rules_test(&project, "traces.json").await;
    assert_eq!(
        (column(&jobs, "/id"), causes),
        (json!([Span::trace_id(2)]), vec!["sampled_out".to_owned()])
    );
    assert_eq!(jobs[0]["context"], json!(["Returns are free."]));

    let judge = ScriptedJudge::approving().await;
    project.configure(&(judge.config() + &budget(1.0)));
    let results = project.run("score traces.json --scope trace -r polite").await.exits(0).results();
    assert_eq!((&results[0]["sample"], judge.calls()), (&results[1]["sample"], 1));
    assert_eq!(
        project.run("results --slice document=old-7").await.lines()[0]["job_id"],
        Span::trace_id(1)
    );

    project
        .configure("[[rules]]\nrubrics = ['polite']\nmatch.slices = ['category:topics=returns']");
    project.run("rules test traces.json").await.exits(2).says("no rule can choose by it");
}

#[tokio::test]
async fn a_search_finds_words_in_samples_and_not_in_the_names_of_fields() {
    for Stored { project, postgres: _database } in Stored::on_both("").await {
        project.write("rubrics/exact.yaml", EXACT);
        let jobs = traffic("job", 200, hours_ago(1), true);
        project.score(&jobs).await.exits(0);
        let found = project.run("results --search TAKE").await.exits(0).lines();
        assert_eq!(found.len(), count(&jobs, "/output", "stale"));
        assert!(found.len() > 5 && found.iter().all(|result| result.get("job").is_none()));
        assert_eq!(project.run("results --search context").await.lines().len(), 0);
        assert_eq!(
            project.run("results --search TAKE --worst --limit 3 --samples").await.lines()[2]["job"]
                ["output"],
            "stale"
        );
    }
}

#[tokio::test]
async fn results_as_parquet_give_their_samples_back() {
    let project = Project::with_config("");
    project.write("rubrics/exact.yaml", EXACT);
    let jobs =
        [json!({"id": "007", "rubric": "exact", "output": "=1+1", "expected": "Ünï\n\"code\""})];
    let scored = project.score(&jobs).await.exits(0).results();
    project.run("results --samples --parquet all.parquet").await.exits(0);
    let again = project.run("score all.parquet").await.exits(0).results();
    assert_eq!((&again[0]["job_id"], &again[0]["sample"]), (&json!("007"), &scored[0]["sample"]));
    project.run("results --parquet no/such.parquet").await.exits(2).says("no/such.parquet");
}
