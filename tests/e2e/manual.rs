//! The tutorial's commands, as they are written, and the manual's links.

use std::{fs, path::Path};

use juror_tests::{Project, Run, ScriptedJudge};

const TUTORIAL: &str = include_str!("../../docs/tutorial.md");

#[tokio::test]
async fn the_tutorial_leads_to_a_corrected_score_and_a_promotion() {
    let judge = ScriptedJudge::start(|call| {
        let is_stricter = call.system().contains("Compare every");
        call.verdict(u8::from(!(is_stricter && call.prompt().contains("within a day"))))
    });
    let (judge, project) = (judge.await, Project::empty());
    let blocks = TUTORIAL.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap());
    let mut script = String::from_iter(blocks);
    // Other tests share the host and the broker.
    let address = format!("127.{}.{}.1:4318", fastrand::u8(1..), fastrand::u8(..));
    for (written, own) in [
        ("\"https://api.openai.com/v1\"", format!("'{}'\npriced_as = 'openai'", judge.url())),
        ("store = ", format!("namespace = '{}'\nstore = ", project.namespace())),
        ("juror serve", format!("JUROR_LISTEN={address} juror serve")),
        ("127.0.0.1:4318", address),
    ] {
        assert!(script.contains(written), "{written}");
        script = script.replace(written, &own);
    }
    project
        .write("tutorial.sh", format!("trap 'kill $(jobs -p) 2>&- || true; wait' EXIT\n{script}"));
    Run::of(project.shell("tutorial.sh").env("OPENAI_API_KEY", "none").spawn().unwrap())
        .await
        .exits(0);

    let summary = project.run("summary --rubric faithfulness@1").await.exits(0).json();
    assert!(summary[0]["n"] == 400 && summary[0]["corrected"]["labels"] == 134, "{summary}");
    assert_eq!(project.run("rubric show faithfulness").await.exits(0).json()["version"], 2);
}

fn has_heading(page: &str, anchor: &str) -> bool {
    let slug = |heading: &str| {
        let kept = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        kept.replace(|c: char| !(c.is_alphanumeric() || "-_".contains(c)), "")
    };
    page.lines().any(|line| line.starts_with('#') && slug(line) == anchor)
}

#[test]
fn every_link_leads_somewhere_and_the_index_has_every_page() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let index = fs::read_to_string(root.join("docs/README.md")).unwrap();
    let mut pages =
        Vec::from_iter(root.join("docs").read_dir().unwrap().map(|it| it.unwrap().path()));
    pages.retain(|page| page.extension().is_some_and(|ending| ending == "md"));
    for name in pages.iter().map(|page| page.file_name().unwrap().to_str().unwrap()) {
        assert!(name == "README.md" || index.contains(&format!("({name})")), "{name}");
    }
    pages.extend(["README.md", "ARCHITECTURE.md", "CHANGELOG.md"].map(|name| root.join(name)));
    let mut broken = Vec::new();
    for page in pages {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_it = |text: String| has_heading(&text, anchor);
            if !(target.exists()
                && (anchor.is_empty() || fs::read_to_string(target).is_ok_and(has_it)))
            {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
