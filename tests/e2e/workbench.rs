//! Writing, trying, publishing and rolling out a rubric in the browser.

use juror_tests::{
    Browser, Project, RUBRIC, ScriptedJudge, Stored, budget, eventually, jobs, nanos,
};
use serde_json::{Value, json};

use crate::{
    column,
    trials::{draft, figures, stricter_on_drafts},
};

const FULL: (&str, &str) = ("authorization", "Bearer the-full-token");

fn between<'a>(page: &'a str, start: &str, end: &str) -> &'a str {
    page.split_once(start)
        .unwrap_or_else(|| panic!("{start} is not in {page}"))
        .1
        .split_once(end)
        .unwrap()
        .0
}

async fn changes(project: &Project) -> Vec<Value> {
    project.run("audit").await.exits(0).json().as_array().unwrap().clone()
}

#[tokio::test]
#[ignore = "needs Chromium: run `make test-browser`"]
async fn in_chromium_a_rubric_is_written_tried_published_shadowed_and_promoted() {
    let judge =
        ScriptedJudge::start(|call| call.verdict(u8::from(!call.prompt().contains("00003")))).await;
    let project = Project::judged_by(&judge);
    project.score(&jobs(0..8)).await.exits(0);
    let (server, browser) = (project.worker().await, Browser::start().await);
    browser.open(&format!("{}/rubrics", server.url)).await;
    browser.fill("[name=question]", "Is the reply calm?").await;
    browser.click(".asking button").await;
    assert!(browser.text("#preview").await.contains("Is the reply calm?"));
    let first = browser.value("document.querySelector('#source').value").await;
    assert!(browser.text("[value=try]").await.contains("8 samples, for at most $0.0"));
    browser.click("[value=try]").await;
    browser.shows("#workbench").await;
    assert!(browser.text(".tried li").await.contains("Reply 000003"));
    assert_eq!(browser.value("document.querySelector('#source').value").await, first);
    browser.click("[value=publish]").await;
    assert!(browser.text("#rollout").await.contains("Version 1 is live"));

    browser.click("#edit").await;
    let second =
        "name: calm\ncategory: binary\nprompt: |\n  Is it serene?\n  {{ output | fence }}\n";
    browser.fill("#source", &second.replace("fence", "")).await;
    browser.click("[value=check]").await;
    assert!(browser.text("#mistake").await.starts_with("Line 5"));
    browser.fill("#source", second).await;
    browser.click("[value=check]").await;
    browser.click("[value=probe]").await;
    browser.shows("#workbench").await;
    assert!(browser.text("#findings").await.contains("Empty: a reply with no text passes"));
    browser.click("[value=publish]").await;
    browser.fill("#rollout [name=percent]", "100").await;
    browser.click("#rollout [value=shadow]").await;
    browser.click("#rollout .primary").await;
    browser.click("#promote button").await;
    assert!(browser.text("main").await.contains("Not promoted: version 1 stays live"));

    // The worker follows the shadow within seconds, so traffic flows until there are enough pairs.
    let (queues, mut sent) = (project.queues().await, 100);
    eventually("the shadow to have its evidence", async || {
        queues.publish(jobs(sent..sent + 50).iter().map(|job| job.replace("polite", "calm"))).await;
        queues.results(50).await;
        sent += 50;
        project.run("rollout status calm").await.json()["objections"] == json!([])
    })
    .await;
    browser.click("#promote button").await;
    assert!(browser.text("#rollout").await.contains("Version 2 is live"));
    assert_eq!(project.run("rubric show calm").await.json()["source"], second);
    browser.click(".rollback button").await;
    assert!(browser.text("#rollout").await.contains("Version 1 is live"));
    assert_eq!((changes(&project).await.len(), browser.errors().await), (7, json!([])));
}

#[tokio::test]
async fn only_the_full_token_from_jurors_own_pages_changes_or_spends_anything() {
    let judge = ScriptedJudge::approving().await;
    let mut project = Project::judged_by(&judge);
    project.write("rubrics/polite.yaml", format!("{RUBRIC}role: goal"));
    project.score(&jobs(0..3)).await.exits(0);
    project.write("next.yaml", RUBRIC.replace("Polite?", "Calm?") + "role: goal");
    project.run("rubric publish next.yaml").await.exits(0);
    let open = project.worker().await;
    for kind in ["INTAKE_", "READ_", "REVIEW_"] {
        project.set_env(&format!("JUROR_{kind}TOKEN"), &format!("the-{kind}token"));
    }
    project.set_env("JUROR_TOKEN", "the-full-token");
    let guarded = project.intake().await;
    let source = draft() + "role: goal";
    let priced = |action| {
        vec![("source", &*source), ("action", action), ("try_usd", "1"), ("probe_usd", "1")]
    };
    let requests = [
        ("/workbench", priced("try")),
        ("/workbench", priced("probe")),
        ("/workbench", priced("publish")),
        ("/rollout/start", vec![("rubric", "polite@2"), ("stage", "canary"), ("percent", "5")]),
        ("/rollout/promote", vec![("rubric", "polite@2"), ("force", "true")]),
        ("/rollout/rollback", vec![("rubric", "polite@2"), ("withdraw", "candidate_or_promotion")]),
        ("/alarms/accept", vec![("rubric", "polite"), ("reason", "meant")]),
    ];
    // This is `lead:the-full-token`, as a browser that has signed in sends it.
    let signed_in = ("authorization", "Basic bGVhZDp0aGUtZnVsbC10b2tlbg==");
    let elsewhere = ("origin", "https://elsewhere.example");
    let refused: [(_, &[_], _); 10] = [
        (&guarded, &[], 401),
        (&guarded, &[("authorization", "Bearer the-INTAKE_token")], 403),
        (&guarded, &[("authorization", "Bearer the-READ_token")], 403),
        (&guarded, &[("authorization", "Bearer the-REVIEW_token")], 403),
        (&guarded, &[signed_in, elsewhere], 403),
        (&guarded, &[FULL, ("sec-fetch-site", "cross-site")], 403),
        (&open, &[elsewhere], 403),
        (&open, &[("origin", "null")], 403),
        (&open, &[("sec-fetch-site", "same-site")], 403),
        (&open, &[("host", "elsewhere.example")], 401),
    ];
    let before = (figures(&project).await, judge.calls());
    let earlier_changes = changes(&project).await;
    for (server, headers, status) in refused {
        for (path, fields) in &requests {
            assert_eq!(server.submit(path, headers, fields).await.0, status, "{path} {headers:?}");
        }
    }
    let by_a_link = open.get("/workbench?from=polite&action=try&try_usd=1").await;
    assert_eq!((by_a_link.0, &changes(&project).await), (200, &earlier_changes));
    assert_eq!((figures(&project).await, judge.calls()), before);
    let readers = guarded
        .send("/rubric?name=polite", &[("authorization", "Bearer the-READ_token")], None)
        .await;
    assert!(readers.0 == 200 && !readers.1.contains("method=\"post\""));

    for (path, fields) in &requests {
        let (status, page) =
            guarded.submit(path, &[signed_in, ("sec-fetch-site", "same-origin")], fields).await;
        assert!(status < 400, "{path}: {page}");
    }
    let recorded = changes(&project).await.split_off(earlier_changes.len());
    assert_eq!(column(&recorded, "/actor"), json!(vec!["lead (browser)"; 7]));
    assert_eq!(
        (&recorded[2]["change"], &recorded[6]["reason"]),
        (&json!("rubric publish polite@3"), &json!("meant"))
    );
}

#[tokio::test]
async fn a_served_trial_shows_results_as_they_arrive_keeps_the_workers_cap_and_hides_what_is_forgotten()
 {
    let judge = ScriptedJudge::start(stricter_on_drafts).await;
    for stored in Stored::on_both(&(judge.config() + &budget(1.0))).await {
        let project = &stored.project;
        let billed_before = judge.bill_nanos();
        project.score(&jobs(0..5)).await.exits(0);
        let (server, source) = (project.worker().await, draft());
        let (before, calls) = (figures(project).await, judge.calls());
        let (_, page) =
            server.submit("/workbench", &[], &[("source", &source), ("action", "check")]).await;
        assert!(between(&page, "id=\"preview\"", "</pre>").contains("Kind? Reply 0000"));
        let price = between(&page, "name=\"try_usd\" value=\"", "\"");
        let form = |source, price| [("source", source), ("action", "try"), ("try_usd", price)];
        let dearer = source.replace("50", "5000");
        assert!(
            server
                .submit("/workbench", &[], &form(&dearer, price))
                .await
                .1
                .contains("cost more than the page showed")
        );
        assert_eq!(judge.calls(), calls);

        judge.withhold();
        let (_, page) = server.submit("/workbench", &[], &form(&source, price)).await;
        assert!(page.contains("0 of 5 samples so far"), "{page}");
        let path = format!("/workbench?trial={}", between(&page, "name=\"trial\" value=\"", "\""));
        judge.release();
        eventually("the trial to end", async || {
            server.get(&path).await.1.contains("id=\"source\"")
        })
        .await;
        let found = async || {
            between(&server.get(&path).await.1, "id=\"findings\"", "</section>").to_owned()
        };
        assert!(found().await.contains("3 of 5") && found().await.contains("Reply 000004"));
        assert_eq!(figures(project).await, before);
        assert_eq!(nanos(&project.budget().await["spent_usd"]), judge.bill_nanos() - billed_before);
        assert_eq!(stored.number("SELECT COUNT(*) FROM members WHERE budgets <> '[]'").await, 1);

        project.run("forget job-4").await.exits(0);
        assert!(!found().await.contains("Reply 000004") && !stored.has_text("job-4").await);
    }
}

#[tokio::test]
async fn a_draft_names_no_file_or_address_and_a_mistake_loses_no_edit() {
    let judge = ScriptedJudge::approving().await;
    let project = Project::judged_by(&judge);
    project.score(&jobs(0..1)).await.exits(0);
    let server = project.worker().await;
    for path in [
        "/workbench?from=rubrics/polite.yaml",
        "/workbench?shipped=juror.toml",
        "/rubric.yaml?rubric=juror.toml",
    ] {
        assert!([400, 404].contains(&server.get(path).await.0), "{path}");
    }
    let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    for (source, words) in [
        (format!("{RUBRIC}judge: {}", judge.url()), "Line 5"),
        (format!("{RUBRIC}judge: unheard_of"), "unheard_of"),
        (format!("{RUBRIC}base_url: {}", judge.url()), "Line 5"),
        (RUBRIC.replace("Polite?", "{% include \"juror.toml\" %}"), "Line 4"),
        (RUBRIC.replace("Polite?", endless), "limit"),
        ("</textarea><script>".to_owned(), "expected"),
    ] {
        let (status, page) =
            server.submit("/workbench", &[], &[("source", &source), ("action", "publish")]).await;
        assert!(
            status == 200 && between(&page, "id=\"mistake\"", "</p>").contains(words),
            "{page}"
        );
        let kept = between(&page, "wrap=\"off\"", "</textarea>")
            .replace("&lt;", "<")
            .replace("&gt;", ">")
            .replace("&quot;", "\"");
        assert!(kept.ends_with(&source) && !page.contains("<script>"), "{kept}");
    }
    let (_, page) = server
        .submit("/workbench", &[], &[("source", &draft()), ("since", "lately"), ("action", "try")])
        .await;
    assert!(
        page.contains("Nothing was done")
            && page.contains("Kind?")
            && page.contains("value=\"lately\"")
    );
    assert_eq!((changes(&project).await.len(), judge.calls()), (0, 1));
}

#[tokio::test]
async fn a_version_from_the_browser_outlasts_the_folder_and_can_be_saved_to_it() {
    let project = Project::judged_by(&ScriptedJudge::approving().await);
    let server = project.worker().await;
    let source = format!("# Why\n{}", draft());
    server
        .submit(
            "/workbench",
            &[],
            &[("source", &source.replace('\n', "\r\n")), ("action", "publish")],
        )
        .await;
    server.submit("/rollout/promote", &[], &[("rubric", "polite@2"), ("force", "true")]).await;
    assert!(server.get("/rubric?name=polite").await.1.contains("file has another wording"));
    assert_eq!(server.get("/rubric.yaml?rubric=polite").await.1, source);
    server.stop().await;

    let again = project.worker().await;
    let queues = project.queues().await;
    queues.publish(jobs(0..1)).await;
    assert_eq!(queues.results(1).await[0]["rubric"]["version"], 2);
    assert!(again.stop_for_its_log().await.contains("polite@2 stays live"));

    project.write("rubrics/polite.yaml", RUBRIC.replace("Polite?", "An edit?"));
    project.run("rubric save polite").await.exits(2).says("would be lost");
    project.write("rubrics/polite.yaml", RUBRIC);
    project.run("rubric save polite").await.exits(0);
    assert_eq!(project.read("rubrics/polite.yaml"), source);
}

#[tokio::test]
async fn on_the_review_page_a_digit_gives_its_own_score_and_each_score_has_its_meaning() {
    let project = Project::judged_by(&ScriptedJudge::approving().await);
    let document = "A long document. ".repeat(2000) + "The end.";
    let job = |rubric| json!({"rubric": rubric, "input": "Why?", "context": [document], "output": "Because."});
    project.score(&["faithfulness", "relevance"].map(job)).await.exits(0);
    let server = project.worker().await;
    let page = server.get("/review?rubric=faithfulness").await.1;
    for (score, key) in [("0", "0"), ("0.25", "a"), ("0.5", "b"), ("0.75", "c"), ("1", "1")] {
        assert!(page.contains(&format!("value=\"{score}\" data-key=\"{key}\"")), "{score}");
    }
    assert!(between(&page, "<details class=\"step\" open>", "</details>").contains("The end."));
    assert!(server.get("/review?rubric=relevance").await.1.contains("<small>It answers one part"));
    assert!(server.get("/rubrics").await.1.contains("<b>1.000</b>"));
}

#[tokio::test]
async fn publishing_and_saving_drop_no_edit_and_a_candidate_leaves_the_live_role_alone() {
    let project = Project::judged_by(&ScriptedJudge::approving().await);
    let server = project.worker().await;
    let publish = async |source: &str| {
        server.submit("/workbench", &[], &[("source", source), ("action", "publish")]).await.1
    };
    let role = async || project.run("rubric show polite").await.exits(0).json()["role"].clone();

    let described = format!("{RUBRIC}description: Is it kind?\n");
    let page = publish(&described).await;
    assert!(
        page.contains("Nothing was done") && page.contains("description: Is it kind?"),
        "{page}"
    );
    assert!(publish(&format!("{}role: goal\n", draft())).await.contains("Nothing was done"));
    assert_eq!((role().await, changes(&project).await.len()), (json!("info"), 0));

    assert!(!publish(&format!("{RUBRIC}role: goal\n")).await.contains("Nothing was done"));
    assert_eq!(role().await, "goal");
    project.write("rubrics/polite.yaml", &described);
    project.run("rubric save polite").await.exits(2).says("would be lost");
    project.write("rubrics/polite.yaml", RUBRIC);
    project.run("rubric save polite").await.exits(0);
    assert!(project.read("rubrics/polite.yaml").contains("role: goal"));

    // A shell's publishing is recorded too, once.
    project.write("next.yaml", format!("{}role: goal\n", draft()));
    for _ in 0..2 {
        project.run("rubric publish next.yaml").await.exits(0);
    }
    let mut recorded = column(&changes(&project).await, "/change").as_array().unwrap().clone();
    recorded.sort_by_key(Value::to_string);
    assert_eq!(recorded, ["rubric publish polite@1, from info to goal", "rubric publish polite@2"]);
}

#[tokio::test]
async fn a_plain_question_takes_no_other_rubrics_name_and_a_stale_button_undoes_no_promotion() {
    let project = Project::judged_by(&ScriptedJudge::approving().await);
    let server = project.worker().await;
    for (question, name) in [("Is+it+a+refusal", "refusal_2"), ("Polite", "polite_2")] {
        let page = server.get(&format!("/workbench?question={question}")).await.1;
        assert!(between(&page, "name: ", "\n").contains(name), "{page}");
    }

    project.publish("Kind?").await;
    project.run("rollout promote polite@2 --force").await.exits(0);
    let live = async || project.run("rubric show polite").await.json()["version"].clone();
    let of_the_canary = [("rubric", "polite@2")];
    assert_eq!(server.submit("/rollout/rollback", &[], &of_the_canary).await.0, 409);
    assert_eq!(live().await, 2);
    let page = server.get("/rubric?name=polite").await.1;
    let undo =
        [("rubric", "polite@2"), ("withdraw", between(&page, "name=\"withdraw\" value=\"", "\""))];
    server.submit("/rollout/rollback", &[], &undo).await;
    assert_eq!(live().await, 1);
}
