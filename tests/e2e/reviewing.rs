//! Which samples are drawn for review, and which labels count as random.

use std::{collections::BTreeSet, ops::Range, time::Duration};

use juror_tests::{Database, Project, Reply, ScriptedJudge, Service, Worker, eventually, jobs};
use serde_json::{Value, json};

use crate::column;

/// Someone at the review page.
struct Reviewer<'a> {
    server: &'a Worker,
    cookie: String,
}

struct Page(String);

#[derive(Clone, Copy)]
struct Form {
    class: &'static str,
    action: &'static str,
}

const LABEL: Form = Form { class: "labelling", action: "/review/label" };
const SKIP: Form = Form { class: "skipping", action: "/review/label" };
const UNDO: Form = Form { class: "notice last", action: "/review/undo" };

impl<'a> Reviewer<'a> {
    fn new(server: &'a Worker, name: &str) -> Self {
        Self { server, cookie: format!("juror_reviewer={name}") }
    }

    async fn open(&self, path: &str) -> Page {
        let (status, html) = self.server.send(path, &[("cookie", &self.cookie)], None).await;
        assert_eq!(status, 200, "{html}");
        Page(html)
    }

    /// Sends one of the page's forms, and goes on to the page that it leads to.
    async fn send(&self, page: &Page, form: Form, label: Option<&str>) -> Page {
        let mut fields = page.hidden_fields(form);
        fields.extend(label.map(|label| ("label".to_owned(), label.to_owned())));
        let encoded = reqwest::Url::parse_with_params("form:", &fields).unwrap();
        let body = encoded.query().unwrap().into();
        let (status, html) =
            self.server.send(form.action, &[("cookie", &self.cookie)], Some(body)).await;
        assert_eq!(status, 303, "{html}");
        self.open(&fields.iter().find(|(name, _)| name == "back").unwrap().1).await
    }

    /// Labels up to `most` samples of the random queue, and returns their job ids.
    async fn label_some(&self, most: usize) -> Vec<String> {
        let mut page = self.open("/review").await;
        let mut labelled = Vec::new();
        while labelled.len() < most && !page.is_empty() {
            labelled.push(page.job_id());
            page = self.send(&page, LABEL, Some("1")).await;
        }
        labelled
    }
}

impl Page {
    fn hidden_fields(&self, Form { class, action }: Form) -> Vec<(String, String)> {
        let (_, form) = self.0.split_once(&format!(r#"<form class="{class}"#)).expect(class);
        let (form, _) = form.split_once("</form>").unwrap();
        assert!(form.contains(&format!(r#"action="{action}""#)), "{form}");
        let field = |input: &str| {
            let (name, rest) = input.split_once(r#"" value=""#).unwrap();
            let (value, _) = rest.split_once('"').unwrap();
            (name.to_owned(), value.replace("&quot;", "\"").replace("&amp;", "&"))
        };
        form.split(r#"<input type="hidden" name=""#).skip(1).map(field).collect()
    }

    fn job_id(&self) -> String {
        let fields = self.hidden_fields(LABEL);
        serde_json::from_str(&fields.iter().find(|(name, _)| name == "id").unwrap().1).unwrap()
    }

    fn is_empty(&self) -> bool {
        self.0.contains("This queue is empty")
    }
}

/// The judge fails a tenth of 600 samples, and the reviewer agrees with it on each.
#[tokio::test]
async fn low_scores_come_up_more_often_and_their_labels_weigh_less() {
    let judge = ScriptedJudge::start(|call| call.verdict(u8::from(call.job() % 10 != 0))).await;
    let database = Database::create(Service::postgres()).await;
    for store in [None, Some(&database)] {
        let project = project_on(store, &judge).await;
        project.score(&jobs(0..600)).await.exits(0);
        let server = project.worker().await;
        let ann = Reviewer::new(&server, "ann");
        let mut page = ann.open("/review").await;
        assert!(!page.0.contains("As scripted"), "review is blind");
        for _ in 0..80 {
            let label = if page.job_id().ends_with('0') { "0" } else { "1" };
            page = ann.send(&page, LABEL, Some(label)).await;
        }
        assert!(page.0.contains("The next 50 labels would make"), "{}", page.0);

        let labels = project.run("label export").await.exits(0).lines();
        let low = Vec::from_iter(labels.iter().filter(|it| it["label"] == 0));
        // An even draw would give 8, and this one gives 25 on average.
        assert!(low.len() >= 10, "{}", low.len());
        let is_light = |it: &&&Value| it["weight"].as_f64().unwrap() < 0.4;
        assert!(low.iter().filter(is_light).count() >= 10, "{low:?}");
        let found = project.run("summary").await.exits(0).json()[0]["corrected"].take();
        assert!((found["mean"].as_f64().unwrap() - 0.9).abs() < 0.03, "{found}");

        // The weights travel with an export.
        let copy = project_on(None, &judge).await;
        copy.score(&jobs(0..600)).await.exits(0);
        copy.run_on("label import - -r polite", &labels).await.exits(0);
        let weights = |labels: &[Value]| {
            BTreeSet::from_iter(
                labels.iter().map(|it| format!("{} {}", it["job_id"], it["weight"])),
            )
        };
        assert_eq!(weights(&copy.run("label export").await.exits(0).lines()), weights(&labels));
    }
}

async fn project_on(store: Option<&Database>, judge: &ScriptedJudge) -> Project {
    let mut project = Project::judged_by(judge);
    store.into_iter().for_each(|store| project.set_env("JUROR_STORE", &store.url));
    project
}

async fn import(project: &Project, table: &str, flags: &str) -> Value {
    project.write("labels.csv", table);
    project.run(&format!("label import labels.csv -r polite {flags}")).await.exits(0).json()
}

/// Each line of the export as `JOB BY WHAT`, sorted.
async fn reviews(project: &Project) -> Vec<String> {
    let describe = |line: &Value| {
        let what = match (line["skipped"] == true, line["random"] == true) {
            (true, _) => "skip",
            (false, true) => "random",
            (false, false) => "chosen",
        };
        format!("{} {} {what}", line["job_id"].as_str().unwrap(), line["by"].as_str().unwrap())
    };
    let lines = project.run("label export").await.exits(0).lines();
    Vec::from_iter(BTreeSet::from_iter(lines.iter().map(describe)))
}

#[tokio::test]
async fn a_sample_of_the_random_queue_stays_until_it_is_labelled_or_its_skip_is_recorded() {
    let judge = ScriptedJudge::approving().await;
    let database = Database::create(Service::postgres()).await;
    for store in [None, Some(&database)] {
        let project = project_on(store, &judge).await;
        project.score(&jobs(0..12)).await.exits(0);
        let server = project.worker().await;
        let ann = Reviewer::new(&server, "ann");
        let page = ann.open("/review").await;
        let hard = page.job_id();
        for path in ["/review", "/review", "/review?skip=1", "/review?skip=2"] {
            assert_eq!(ann.open(path).await.job_id(), hard);
        }
        assert!(reviews(&project).await.is_empty());

        let next = ann.send(&page, SKIP, None).await;
        assert!(next.job_id() != hard && !next.0.contains("As scripted"));
        assert_eq!(reviews(&project).await, [format!("{hard} ann skip")]);
        let again = ann.send(&next, UNDO, None).await;
        assert_eq!(again.job_id(), hard);
        assert!(reviews(&project).await.is_empty());

        ann.send(&again, SKIP, None).await;
        let labelled = ann.label_some(12).await;
        assert!(labelled.len() == 11 && !labelled.contains(&hard));
        assert_eq!(server.json(&format!("/v1/jobs/{hard}")).await["labels"], json!([]));
        assert_eq!(server.json("/v1/labels").await["labels"].as_array().unwrap().len(), 11);

        assert_eq!(Reviewer::new(&server, "bob").label_some(12).await, [&*hard]);
        assert!(reviews(&project).await.iter().all(|review| review.ends_with(" random")));
    }
}

#[tokio::test]
async fn a_sample_that_is_opened_by_its_id_is_no_random_draw() {
    let project = Project::judged_by(&ScriptedJudge::approving().await);
    project.score(&jobs(0..3)).await.exits(0);
    let server = project.worker().await;
    let ann = Reviewer::new(&server, "ann");
    ann.send(&ann.open("/review?id=job-1").await, LABEL, Some("0")).await;
    assert_eq!(reviews(&project).await, ["job-1 ann chosen"]);
}

#[tokio::test]
async fn rows_that_a_random_import_passes_over_are_skips_and_survive_an_export_and_a_copy() {
    let mut project = Project::judged_by(&ScriptedJudge::approving().await);
    project.score(&jobs(0..6)).await.exits(0);
    let table = "id,label,by\njob-0,1,ann\njob-1,,\njob-2,0,ann\njob-3,N/A,ann\njob-4,,\njob-5,,\n";
    let counts = |it: Value| json!([it["stored"], it["skipped"], it["blank"]]);
    assert_eq!(counts(import(&project, table, "").await), json!([2, 0, 4]));
    assert_eq!(counts(import(&project, table, "--random").await), json!([2, 2, 2]));
    let expected = ["job-0 ann random", "job-1 ann skip", "job-2 ann random", "job-3 ann skip"];
    assert_eq!(reviews(&project).await, expected);
    assert_eq!(project.run("calibrate -r polite").await.exits(0).json()["n"], 2);

    for flags in ["--csv", ""] {
        project.write("export", project.run(&format!("label export {flags}")).await.stdout);
        let deleted = project.run("label delete -r polite --by ann").await.exits(0).json();
        assert_eq!(deleted, json!({"deleted": 2, "skips": 2}));
        assert!(reviews(&project).await.is_empty());
        project.run("label import export -r polite").await.exits(0);
        assert_eq!(reviews(&project).await, expected);
    }

    let database = Database::create(Service::postgres()).await;
    project.run(&format!("store copy {}", database.url)).await.exits(0);
    project.set_env("JUROR_STORE", &database.url);
    assert_eq!(reviews(&project).await, expected);
}

#[tokio::test]
async fn a_skip_keeps_no_text_and_goes_with_forget_or_with_the_labels() {
    let database = Database::create(Service::postgres()).await;
    let project = project_on(Some(&database), &ScriptedJudge::approving().await).await;
    let tagged =
        json!({"id": "job-3", "rubric": "polite", "output": "Reply 3", "tags": {"user": "u"}});
    project.score(&[jobs(0..3), vec![tagged.to_string()]].concat()).await.exits(0);
    let server = project.worker().await;
    let post =
        async |body: Value| server.send("/v1/labels", &[], Some(body.to_string().into())).await;
    let skip =
        |n| json!({"job_id": format!("job-{n}"), "rubric": "polite", "by": "ann", "skipped": true});
    assert_eq!(post((0..4).map(skip).collect()).await, (200, r#"{"stored":0,"skipped":4}"#.into()));
    for (field, value) in [("label", json!(1)), ("random", json!(false)), ("skipped", json!(false))]
    {
        let mut wrong = skip(0);
        wrong[field] = value;
        assert_eq!(post(wrong).await.0, 400, "{field}");
    }
    server.stop().await;

    let with_text = "SELECT COUNT(*) FROM labelled_samples WHERE job IS NOT NULL OR result LIKE '%As scripted%'";
    assert_eq!(database.number(with_text).await, 0);
    import(&project, "id,label\njob-1,1\n", "--by bob").await;
    assert_eq!(database.number(with_text).await, 1);
    project.run("label delete -r polite --by bob").await.exits(0);
    assert_eq!(database.number(with_text).await, 0);

    project.run("forget job-0").await.exits(0);
    project.run("forget --tag user=u").await.exits(0);
    assert_eq!(reviews(&project).await, ["job-1 ann skip", "job-2 ann skip"]);

    import(&project, "id,label\njob-1,1\n", "--by bob").await;
    project.write("juror.toml", format!("retention_days = 1\n{}", project.read("juror.toml")));
    database.advance(Duration::from_secs(3 * 86_400)).await;
    let worker = project.worker().await;
    eventually("the text to expire", async || database.number(with_text).await == 0).await;
    assert_eq!(reviews(&project).await, ["job-1 bob random", "job-2 ann skip"]);
    worker.stop().await;

    project.run("label delete -r polite --by bob").await.exits(0);
    let _worker = project.worker().await;
    let left = "SELECT COUNT(*) FROM labelled_samples";
    eventually("the skips to expire", async || database.number(left).await == 0).await;
}

#[tokio::test]
async fn a_sample_that_was_drawn_at_random_stays_so_whoever_labels_it_again() {
    let judge = ScriptedJudge::approving().await;
    let database = Database::create(Service::postgres()).await;
    for store in [None, Some(&database)] {
        let project = project_on(store, &judge).await;
        project.score(&jobs(0..4)).await.exits(0);
        import(&project, "id,label\njob-0,1\njob-1,0\n", "--by ann --random").await;
        let again = import(&project, "id,label\njob-0,1\njob-3,1\n", "--by ann").await;
        assert_eq!(again["random"], 1);
        import(&project, "id,label\njob-2,N/A\n", "--by ann --random").await;
        import(&project, "id,label\njob-1,1\njob-2,0\njob-3,0\n", "--by bob").await;
        let expected = [
            "job-0 ann random",
            "job-1 ann random",
            "job-1 bob random",
            "job-2 bob random",
            "job-3 ann chosen",
            "job-3 bob chosen",
        ];
        assert_eq!(reviews(&project).await, expected);
    }
}

#[tokio::test]
async fn the_random_queue_draws_live_samples_with_no_score_too_and_does_not_show_that() {
    let judge = ScriptedJudge::start(|call| match call.prompt().contains("Unsafe") {
        true => Reply::error(400, json!({"message": "Refused by the filter."})),
        false => call.verdict(1),
    });
    let judge = judge.await;
    let database = Database::create(Service::postgres()).await;
    for store in [None, Some(&database)] {
        let project = project_on(store, &judge).await;
        let rule =
            "[[rules]]\nrubrics = ['polite']\nsample = 1e-9\nmatch = {tags = {kind = 'rare'}}\n";
        project.write("juror.toml", project.read("juror.toml") + rule);
        project.score(&jobs(0..30)).await.exits(0);
        let job = |id, output, tags| json!({"id": id, "rubric": "polite", "output": output, "tags": tags});
        let live = [
            job("scored", "Fine", json!({})),
            job("refused", "Unsafe", json!({})),
            job("crashed", "", json!({"juror.no_reply": "timeout"})),
            job("cut", "Long [Cut by Juror: 9 bytes omitted here]", json!({"juror.cut": "true"})),
            job("left-out", "Rare", json!({"kind": "rare"})),
        ];
        project.run_on("submit -", &live).await.exits(0);
        let server = project.worker().await;
        let results = async || server.json("/v1/results?lane=live").await["results"].take();
        eventually("the results", async || results().await.as_array().unwrap().len() == 5).await;

        let ann = Reviewer::new(&server, "ann");
        let mut drawn = BTreeSet::new();
        let mut page = ann.open("/review").await;
        while !page.is_empty() {
            for giveaway in ["Refused by", "judge_rejected", "As scripted", "class=\"pill good"] {
                assert!(!page.0.contains(giveaway), "{giveaway}");
            }
            assert!(drawn.insert(page.job_id()));
            ann.send(&page, LABEL, Some("0")).await;
            // The page that follows a label tells what the judge said of that sample.
            page = ann.open("/review").await;
        }
        assert_eq!(Vec::from_iter(drawn), ["crashed", "cut", "refused", "scored"]);
        assert_eq!(
            import(&project, "id,label\nrefused,0\ncrashed,0\n", "--by bob").await["random"],
            2
        );
    }
}

#[tokio::test]
async fn the_random_queue_draws_no_sample_whose_text_is_not_stored() {
    let project = Project::judged_by(&ScriptedJudge::approving().await);
    project.score(&jobs(0..1)).await.exits(0);
    project.write("juror.toml", format!("store_samples = false\n{}", project.read("juror.toml")));
    project.score(&jobs(1..9)).await.exits(0);
    let server = project.worker().await;
    assert_eq!(Reviewer::new(&server, "ann").label_some(9).await, ["job-0"]);
}

#[tokio::test]
async fn the_random_queue_draws_where_labels_are_thinnest_in_time() {
    let project = Project::judged_by(&ScriptedJudge::approving().await);
    let score_at = async |hour: &str, numbers: Range<usize>| {
        let at = |(n, job): (usize, String)| {
            job.replacen('{', &format!(r#"{{"timestamp": "{hour}:{n:02}:00Z","#), 1)
        };
        project
            .score(&Vec::from_iter(jobs(numbers).into_iter().enumerate().map(at)))
            .await
            .exits(0);
    };
    score_at("2026-11-02T09", 0..60).await;
    score_at("2026-11-02T15", 60..120).await;
    score_at("2026-11-03T09", 120..180).await;
    // Every third sample of the first morning has a label, and so has its last. No later one has.
    let rows: String = (0..60).step_by(3).chain([59]).map(|n| format!("job-{n},1\n")).collect();
    import(&project, &format!("id,label\n{rows}"), "--by bob --random").await;

    let server = project.worker().await;
    Reviewer::new(&server, "ann").label_some(20).await;
    let mut labels = project.run("label export").await.lines();
    labels.retain(|label| label["by"] == "ann");
    let mut by_period = [0; 3];
    for id in column(&labels, "/job_id").as_array().unwrap() {
        by_period[id.as_str().unwrap()["job-".len()..].parse::<usize>().unwrap() / 60] += 1;
    }
    assert!(by_period[0] == 0 && by_period[1] >= 3 && by_period[2] >= 3, "{by_period:?}");
}
