//! Puts a marker in every field of every kind of input, uses every feature that keeps text, and
//! then searches the store's files or tables and every queue for it.

use juror_tests::{
    Call, Project, RUBRIC, Receiver, Reply, ScriptedJudge, Span, Worker, budget, eventually,
};
use serde_json::{Value, json};

use super::{
    Stored, quoting,
    remains::{Remains, queues_with},
};
use crate::batches::batching;

/// It is in every text, id and tag of one customer's.
const MARKER: &str = "zq7marker";
/// Each text starts so, and no id or tag does.
const TEXT: &str = "zq7marker text";
/// That customer's name, which is the value of the tag `user` or `tenant`.
const CUSTOMER: &str = "zq7customer";
/// It is in all that another customer sends.
const BYSTANDER: &str = "bystander";
const NOWHERE: [&str; 0] = [];

/// Every reply quotes its prompt, and a reply to `Broken` is an error that does.
fn script(call: &Call) -> Reply {
    match call.prompt() {
        prompt if prompt.contains("Broken") => Reply::error(500, json!({"message": prompt})),
        // `rubric improve` gets one guideline that quotes the sample, and others that do not.
        prompt if call.system().contains("You improve") => {
            let guideline = if prompt.contains("7 lesson") { TEXT } else { "Fail a curt reply." };
            call.says(&json!({"score": 1, "reason": guideline}).to_string())
        }
        _ => quoting(call),
    }
}

/// The sink fails every message, so that results are set aside and alarms stay in their queue.
async fn failing_sink() -> Receiver {
    Receiver::start(|_| (500, String::new())).await
}

fn config(judge: &ScriptedJudge, sink: &Receiver) -> String {
    let rule =
        |scope| format!("[[rules]]\nrubrics = ['traced']\nscope = '{scope}'\nidle_seconds = 0.1\n");
    [
        judge.config() + "max_attempts = 1\n",
        judge.config_as("mini", 1.0),
        judge.config_as("batcher", 1.0) + &batching("openai"),
        budget(100.0),
        "[[budgets]]\nname = 'customer'\nper = 'total'\neach = 'tag:user'\nusd = 10\n".to_owned(),
        rule("trace"),
        rule("session"),
        sink.sink("webhook") + "on = ['results', 'alarms']\nrubrics = ['polite']\n",
    ]
    .concat()
}

fn job(word: &str, user: &str, rubric: &str, name: &str) -> Value {
    let text = |field: &str| format!("{word} text in the {field} of {name}");
    json!({
        "id": format!("{word}-{name}"), "rubric": rubric, "variant": word, "session": format!("{word}-chat"),
        "input": text("input"), "output": text("output"), "expected": text("expected"),
        "context": [text("context")], "own": {word: text("field")},
        "tags": {"user": user, word: format!("{word}-tag")},
    })
}

/// Both customers' jobs of this kind.
fn of_both(rubric: &str, name: &str) -> [Value; 2] {
    [job(MARKER, CUSTOMER, rubric, name), job(BYSTANDER, BYSTANDER, rubric, name)]
}

fn lines(jobs: impl IntoIterator<Item = Value>) -> Vec<String> {
    jobs.into_iter().map(|job| job.to_string()).collect()
}

fn turn(trace: usize, word: &str, user: &str) -> [Span; 4] {
    let text = |field: &str| format!("{word} text in the {field} of {trace}");
    [
        Span::root(trace)
            .with("session.id", word)
            .with("user.id", user)
            .with(word, &text("attribute")),
        Span::search(trace, 2, &text("document")),
        Span::tool(trace, 3, &text("tool")),
        Span::call(trace, 4, &text("question"), &text("reply")),
    ]
}

fn write_rubrics(project: &Project) {
    let named = |name: &str, more: &str| RUBRIC.replace("polite", name) + more;
    project.write("rubrics/taught.yaml", named("taught", ""));
    project.write("rubrics/traced.yaml", named("traced", ""));
    project.write("rubrics/batched.yaml", named("batched", "judge: batcher\n"));
    project.write("rubrics/jury.yaml", named("jury", "jury: [mini, default]\n"));
    project.write("rubrics/exact.yaml", "name: exact\nrole: goal\nevaluators: [exact-match]\n");
}

/// Uses every feature that keeps text, and leaves a worker and an intake running.
async fn use_everything(stored: &Stored, judge: &ScriptedJudge) -> [Worker; 2] {
    let project = &stored.project;
    let reaches = async |query: &'static str, least: i64| {
        eventually(query, async || stored.number(query).await >= least).await;
    };
    write_rubrics(project);
    judge.slow_batches();

    // Files, and a suite, which stores verdicts and no results.
    project.score(&lines(of_both("polite", "file"))).await.exits(0);
    project.write(
        "suite.yaml",
        format!("- {{id: a, input: Hi, output: {TEXT}, evaluators: [polite]}}"),
    );
    project.run("suite run suite.yaml").await.exits(0);

    // A draft that learns from labelled samples. Each has a session of its own, so that some are held out.
    let lesson = |number| {
        let mut job = job(MARKER, CUSTOMER, "taught", &format!("{number} lesson"));
        job["session"] = format!("{MARKER}-{number}").into();
        job["tags"] = json!({"tenant": CUSTOMER});
        job
    };
    project.score(&lines((0..50).map(lesson))).await.exits(0);
    let rows: String =
        (0..50).map(|n| format!("{MARKER}-{n} lesson,0,{TEXT} in a note\n")).collect();
    project.write("lessons.csv", format!("id,label,note\n{rows}"));
    project.run("label import lessons.csv --rubric taught --by tester --random").await.exits(0);
    project.run("rubric improve taught --guidelines 50").await.exits(0);

    // Jobs from the queue and the intake, with a candidate in shadow, a jury and a batch.
    project.publish("Kind?").await;
    project.run("rollout shadow polite@2 --percent 100").await.exits(0);
    let worker = project.worker().await;
    let intake = project.intake().await;
    let queues = project.queues().await;
    for rubric in ["polite", "jury", "batched"] {
        queues.publish(lines(of_both(rubric, rubric))).await;
    }
    let posted = lines(of_both("polite", "posted")).join("\n");
    assert!(intake.send("/v1/jobs", &[], Some(posted.into())).await.0 < 300);
    reaches("SELECT COUNT(*) FROM result_index WHERE lane = 'shadow'", 4).await;
    reaches("SELECT COUNT(*) FROM result_index WHERE rubric = 'jury'", 2).await;
    reaches("SELECT COUNT(*) FROM parked_jobs", 2).await;

    // Traces and sessions.
    let spans =
        [turn(1, MARKER, CUSTOMER), turn(2, MARKER, CUSTOMER), turn(3, BYSTANDER, BYSTANDER)];
    intake.export(&spans.concat()).await;
    reaches("SELECT COUNT(*) FROM result_index WHERE rubric = 'traced'", 5).await;

    // Dead letters: of a job that the judge fails, of one that is invalid, and of one that is cut short.
    let failing = job(MARKER, CUSTOMER, "jury", "Broken");
    let mut invalid = of_both("polite", "invalid");
    invalid.iter_mut().for_each(|job| drop(job.as_object_mut().unwrap().remove("output")));
    let mut cut_short = job(MARKER, CUSTOMER, "polite", "cut").to_string();
    cut_short.pop();
    queues.publish([lines(invalid), lines([failing]), vec![cut_short]].concat()).await;
    eventually("dead letters", async || queues.depth("dead").await == 4).await;

    // A label with a note, and a skip.
    project.write("labels.csv", format!("id,label,note\n{MARKER}-file,1,{TEXT} in a note\n"));
    project.run("label import labels.csv --rubric polite --by tester").await.exits(0);
    let skip = json!({"job_id": format!("{MARKER}-posted"), "rubric": "polite", "by": "tester", "skipped": true});
    assert_eq!(worker.send("/v1/labels", &[], Some(skip.to_string().into())).await.0, 200);

    // An alarm whose evidence names the customer and links to their samples. One user's scores
    // weigh too little to raise it, so the customer is a tenant here.
    let exact = |number: usize, fails: bool| {
        let word = if fails { MARKER } else { "fine" };
        json!({
            "id": format!("{word}-exact-{number}"), "rubric": "exact", "expected": format!("yes {number}"),
            "output": if fails { format!("{TEXT} {number}") } else { format!("yes {number}") },
            "tags": {"tenant": if fails { CUSTOMER } else { "other" }},
        })
    };
    queues.publish(lines((0..400).map(|number| exact(number, false)))).await;
    reaches("SELECT COUNT(*) FROM result_index WHERE rubric = 'exact'", 400).await;
    let told = "SELECT COUNT(*) FROM alarms WHERE told > 0 AND evidence LIKE '%zq7marker%'";
    queues.publish(lines((400..600).map(|number| exact(number, number % 2 == 0)))).await;
    reaches(told, 1).await;
    [worker, intake]
}

#[tokio::test]
async fn after_forget_the_marker_is_in_no_file_table_or_queue() {
    let judge = ScriptedJudge::start(script).await;
    let sink = failing_sink().await;
    for stored in Stored::on_both(&config(&judge, &sink)).await {
        let project = &stored.project;
        let [worker, intake] = use_everything(&stored, &judge).await;
        // Jobs that wait for a judge, one of them large and one half judged by its jury.
        let queues = project.queues().await;
        project.run("judge pause default").await.exits(0);
        let mut large = of_both("polite", "large");
        large.iter_mut().for_each(|job| job["own"] = "x".repeat(1 << 20).into());
        queues
            .publish(lines([of_both("polite", "waits"), of_both("jury", "half"), large].concat()))
            .await;
        let half_judged = "SELECT COUNT(*) FROM verdicts WHERE verdict LIKE '%of half%'";
        eventually("half a jury", async || stored.number(half_judged).await == 2).await;
        assert_ne!(stored.locations_with(MARKER).await, NOWHERE);

        for tag in ["user", "tenant"] {
            project.run(&format!("forget --tag {tag}={CUSTOMER}")).await.exits(0);
        }
        for text in [MARKER, CUSTOMER] {
            assert_eq!(stored.locations_with(text).await, NOWHERE, "{text}");
        }

        // What was in flight ends, and brings nothing back.
        judge.end_batches(usize::MAX);
        let batched = "SELECT COUNT(*) FROM result_index WHERE rubric = 'batched'";
        eventually("the batch", async || stored.number(batched).await == 1).await;
        tokio::join!(worker.stop(), intake.stop());
        let messages = stored.drain_queues().await;
        for text in [MARKER, CUSTOMER] {
            assert_eq!(stored.locations_with(text).await, NOWHERE, "{text}");
            assert_eq!(queues_with(&messages, text), NOWHERE, "{text}");
        }
        for kept in ["waits", "half", "large", "invalid", "posted"] {
            assert_ne!(queues_with(&messages, &format!("{BYSTANDER}-{kept}")), NOWHERE, "{kept}");
        }
        assert_eq!(queues_with(&messages, "score_drop"), ["sink.webhook.alarms"]);
        let for_the_sink = queues_with(&messages, &format!("{BYSTANDER}-posted"));
        assert!(for_the_sink.iter().any(|queue| queue.starts_with("sink.webhook.results")));
    }
}

/// So many rows, with ids in no order, make SQLite move rows between pages.
#[tokio::test]
async fn forget_leaves_no_copy_in_the_unused_space_of_sqlites_pages() {
    let stored = Stored::on_sqlite("");
    stored.project.write("rubrics/exact.yaml", crate::why::EXACT);
    let mut random = fastrand::Rng::with_seed(1);
    let job = |_| {
        let (word, tenant) =
            if random.f64() < 0.3 { (MARKER, CUSTOMER) } else { ("fine", "other") };
        let id = format!("{:016x}-{word}", random.u64(..));
        json!({"id": id, "rubric": "exact", "expected": "yes", "output": word, "tags": {"tenant": tenant}})
    };
    stored.project.score(&Vec::from_iter((0..5000).map(job))).await.exits(0);
    stored.project.run(&format!("forget --tag tenant={CUSTOMER}")).await.exits(0);
    assert_eq!(stored.locations_with(MARKER).await, NOWHERE);
}

#[tokio::test]
async fn after_retention_the_marker_is_in_no_file_table_or_queue() {
    let judge = ScriptedJudge::start(script).await;
    let sink = failing_sink().await;
    let config = config(&judge, &sink);
    for stored in Stored::on_both(&config).await {
        let project = &stored.project;
        let [worker, intake] = use_everything(&stored, &judge).await;
        judge.end_batches(usize::MAX);
        let batched = "SELECT COUNT(*) FROM result_index WHERE rubric = 'batched'";
        eventually("the batch", async || stored.number(batched).await == 2).await;
        tokio::join!(worker.stop(), intake.stop());

        // The sink is removed, so that no worker holds its messages, and its queues stay.
        let without_the_sink = config.split("[[sinks]]").next().unwrap();
        project.configure(&format!("retention_days = 0.00001\n{without_the_sink}"));
        let worker = project.worker().await;
        let queues = project.queues().await;
        let with_text = "SELECT (SELECT COUNT(*) FROM results) + (SELECT COUNT(*) FROM verdicts)
            + (SELECT COUNT(*) FROM spans) + (SELECT COUNT(*) FROM traces) + (SELECT COUNT(*) FROM batch_calls)
            + (SELECT COUNT(*) FROM result_index) + (SELECT COUNT(*) FROM alarms WHERE evidence IS NOT NULL)
            + (SELECT COUNT(*) FROM labels WHERE label LIKE '%zq7marker text%')
            + (SELECT COUNT(*) FROM labelled_samples WHERE job IS NOT NULL)
            + (SELECT COUNT(*) FROM stored_samples)";
        eventually("the store", async || stored.number(with_text).await == 0).await;
        let set_aside = [5, 30, 600].map(|wait| format!("sink.webhook.results.wait.{wait}s"));
        let others = ["sink.webhook.results", "dead", "results", "shadow"];
        for queue in set_aside.iter().map(String::as_str).chain(others) {
            // A queue also looks empty while a sweep holds its messages.
            let is_empty = async || queues.depth(queue).await == 0;
            eventually(queue, async || {
                is_empty().await && queues.consumers(queue).await == 0 && is_empty().await
            })
            .await;
        }
        worker.stop().await;
        assert_eq!(stored.locations_with(TEXT).await, NOWHERE);
        // A label's grade outlives the text, and an alarm is still owed. Both name their jobs.
        let mut with_ids = stored.locations_with(MARKER).await;
        with_ids
            .retain(|place| !["labels", "labelled_samples", "juror.db"].contains(&place.as_str()));
        assert_eq!(with_ids, NOWHERE);
        let messages = stored.drain_queues().await;
        assert_eq!(queues_with(&messages, TEXT), NOWHERE);
        assert_eq!(queues_with(&messages, MARKER), ["sink.webhook.alarms"]);
    }
}
