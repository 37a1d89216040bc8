//! The web pages.

use juror_tests::{Browser, Project, RUBRIC, ScriptedJudge, budget, jobs};
use serde_json::json;

use crate::{api::PAGES, labels::lenient};

const HOSTILE: &str =
    "\"'></textarea></pre><script>document.title='taken'</script><img src=x onerror=alert(1)>";

/// One sample with hostile text in every place, which a reviewer has labelled, and on which a
/// candidate differs from the live version.
async fn hostile() -> Project {
    let judge = ScriptedJudge::start(|call| {
        let score = u8::from(call.prompt().contains("Calm?"));
        call.says(&json!({"score": score, "reason": HOSTILE}).to_string())
    });
    let project = Project::judged_by(&judge.await);
    let step =
        json!({"kind": "tool", "name": HOSTILE, "input": {HOSTILE: HOSTILE}, "error": HOSTILE});
    let job = json!({
        "id": "job-1", "rubric": "polite", "input": [{"role": HOSTILE, "content": HOSTILE, HOSTILE: 1}],
        "output": HOSTILE.to_owned() + &"x".repeat(500), "context": [HOSTILE], "steps": [step], HOSTILE: HOSTILE,
        "variant": HOSTILE, "session": HOSTILE, "tags": {HOSTILE: HOSTILE, "trace_id": "a/../b?c"},
    });
    project.score(&[job]).await.exits(0);
    let label = json!({"id": "job-1", "label": 1, "by": HOSTILE, "note": HOSTILE});
    project.run_on("label import - -r polite", &[label]).await.exits(0);
    project.publish("Calm?").await;
    project.run("rollout shadow polite@2 --percent 5").await.exits(0);
    project.run("backfill polite@2 --max-usd 1").await.exits(0);
    project.write(
        "juror.toml",
        project.read("juror.toml") + "[review]\ntrace_url = 'https://example.com/t/{trace_id}'",
    );
    project
}

#[tokio::test]
async fn samples_stay_text_on_every_page() {
    let project = hostile().await;
    let server = project.worker().await;
    for path in PAGES
        .iter()
        .chain(&["/results?search=%22%3E%3Cimg+src%3Dx%3E", "/sample?id=%3Cimg+src%3Dx%3E"])
    {
        let (_, page) = server.get(path).await;
        assert!(page.contains("&lt;img src=x") || *path == "/rubrics", "{path}");
        assert!(!page.contains("<img src=x") && !page.contains("<script>"), "{path}");
    }
    assert!(
        server.get("/sample?id=job-1").await.1.contains("https://example.com/t/a%2F..%2Fb%3Fc")
    );
}

#[tokio::test]
async fn each_queue_shows_its_own_samples_and_the_random_one_hides_the_score() {
    let script = |call: &juror_tests::Call| {
        let is_strict = call.prompt().starts_with("Strict?");
        call.verdict(u8::from(!matches!(
            (call.job(), call.model(), is_strict),
            (1, ..) | (2, "a", _) | (3, _, true)
        )))
    };
    let judge = ScriptedJudge::start(script).await;
    let project = Project::with_config(
        &(["a", "b", "c"].map(|it| judge.config_as(it, 1.0)).concat() + &budget(1.0)),
    );
    let rubric = format!("{RUBRIC}jury: [a, b, c]\n");
    project.write("rubrics/polite.yaml", &rubric);
    project.score(&jobs(0..6)).await.exits(0);
    project.write("strict.yaml", rubric.replace("Polite?", "Strict?"));
    project.run_on("score - --rubric strict.yaml", &jobs(0..6)).await.exits(0);
    project
        .run_on("label import - -r polite --by someone-else", &[json!({"id": "job-4", "label": 0})])
        .await
        .exits(0);
    let server = project.worker().await;
    for (queue, job) in [("worst", 1), ("split", 2), ("versions", 3), ("second", 4)] {
        let (_, page) = server.get(&format!("/review?queue={queue}")).await;
        assert!(page.contains(&format!("Reply 00000{job}")), "{queue}");
        assert_eq!(page.contains("As scripted"), queue != "second");
        assert!(
            server
                .get(&format!("/review?queue={queue}&skip=1"))
                .await
                .1
                .contains("This queue is empty")
        );
    }
    let (_, random) = server.get("/review").await;
    assert!(random.contains("Reply 0") && !random.contains("As scripted"));
    assert!(server.get("/rubric?name=polite").await.1.contains("<ins>+ prompt: 'Strict?"));
}

#[tokio::test]
#[ignore = "needs Chromium: run `make test-browser`"]
async fn in_chromium_labels_by_keyboard_change_the_estimate() {
    let project = Project::judged_by(&ScriptedJudge::start(lenient).await);
    project.score(&jobs(0..40)).await.exits(0);
    let (server, browser) = (project.worker().await, Browser::start().await);
    browser.open(&server.url).await;
    assert!(browser.text(".figures").await.contains("0.750"));
    browser.click(".chart a circle").await;
    browser.click(".rows a").await;
    assert!(
        browser.text(".transcript").await.contains("Reply 0")
            && browser.text(".verdict").await.contains("As scripted.")
    );

    browser.click(".brand").await;
    browser.click(".corrected a").await;
    let first = browser.text(".judged .text").await;
    browser.press("s").await;
    assert!(browser.text(".last").await.contains("You skipped"));
    assert_eq!(project.run("label export").await.lines()[0]["skipped"], true);
    browser.press("u").await;
    browser.press("1").await;
    assert!(browser.text(".last").await.contains("As scripted."));
    browser.press("u").await;
    assert_eq!(
        (browser.text(".judged .text").await, project.run("label export").await.lines().len()),
        (first, 0)
    );
    for number in 0..40 {
        let job: usize = browser.text(".judged .text").await["Reply ".len()..].parse().unwrap();
        let note = if number == 0 { "n1 sure\u{e00c}" } else { "" };
        browser.press(&format!("{note}{}", 1 - job % 2)).await;
    }
    assert!(browser.text(".empty").await.contains("This queue is empty"));
    assert_eq!(project.run("label export").await.lines()[0]["note"], "1 sure");
    browser.click(".brand").await;
    assert_eq!(browser.text(".corrected .big").await, "0.500");
    assert_eq!(browser.errors().await, json!([]));
}

#[tokio::test]
#[ignore = "needs Chromium: run `make test-browser`"]
async fn in_chromium_pages_fit_a_phone_and_run_no_script_of_a_samples() {
    let project = hostile().await;
    let (server, browser) = (project.worker().await, Browser::start().await);
    browser.become_a_phone().await;
    for path in PAGES {
        browser.open(&format!("{}{path}", server.url)).await;
        assert_eq!(browser.value("document.documentElement.scrollWidth").await, 360, "{path}");
        assert_eq!(
            (browser.value("document.title == 'taken'").await, browser.errors().await),
            (json!(false), json!([]))
        );
    }
    browser.value("document.body.append(Object.assign(document.createElement('script'), {text: 'document.title = 1'}))").await;
    assert!(browser.errors().await.to_string().contains("Content Security Policy"));
}
