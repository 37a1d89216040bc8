//! The commands of the tutorial and the guides, as they are written, and the manual's links.

use std::{
    fs,
    path::{Path, PathBuf},
};

use juror_tests::{Project, Run, ScriptedJudge};

const TUTORIAL: &str = include_str!("../../docs/tutorial.md");

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn manual_pages() -> Vec<PathBuf> {
    let files = root().join("docs").read_dir().unwrap().map(|it| it.unwrap().path());
    files.filter(|page| page.extension().is_some_and(|ending| ending == "md")).collect()
}

/// The text of each block of code in that language.
fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

/// Catches one of the sample traffic's wrong details, and a second one under the manual's stricter
/// wording. Every reply gets the top score for `relevance`.
async fn judge_of_the_sample_traffic() -> ScriptedJudge {
    ScriptedJudge::start(|call| {
        if call.system().contains("how directly") {
            return call.verdict(5);
        }
        let is_stricter = call.system().contains("Compare every");
        let says = |detail| call.prompt().contains(detail);
        call.verdict(u8::from(!(says("from ordering") || is_stricter && says("within a day"))))
    })
    .await
}

/// A guide's `console` blocks need no outside service, and are run in order on the sample traffic.
/// A block of YAML or TOML that starts with a file's name is saved first.
#[tokio::test]
async fn every_command_of_the_guides_succeeds() {
    let judge = judge_of_the_sample_traffic().await;
    let mut guides = 0;
    for page in manual_pages() {
        let text = fs::read_to_string(&page).unwrap();
        let lines = blocks(&text, "console").flat_map(str::lines);
        let commands = Vec::from_iter(lines.filter_map(|line| line.strip_prefix("$ ")));
        if commands.is_empty() {
            continue;
        }
        let project = Project::empty();
        let config = blocks(&text, "toml").filter_map(|it| it.strip_prefix("# juror.toml\n"));
        let budget = "[[budgets]]\nname = 'daily'\nusd = 25.0\nper = 'day'\n";
        project.configure(&(String::from_iter(config) + &judge.config() + budget));
        for file in blocks(&text, "yaml").filter_map(|it| it.strip_prefix("# ")) {
            let (name, content) = file.split_once('\n').unwrap();
            project.write(name, content);
        }
        let set_up = "juror demo --save .\n\
            juror score traces.json --scope trace --rubric faithfulness > /dev/null\n\
            juror label import labels.csv --rubric faithfulness --by script --random\n";
        let script = format!("{set_up}set -x\n{{\n{}\n}} > /dev/null\n", commands.join("\n"));
        project.write("guide.sh", script);
        let run = Run::of(project.shell("guide.sh").spawn().unwrap()).await;
        assert_eq!(run.code, 0, "{}: {}", page.display(), run.stderr);
        guides += 1;
    }
    assert!(guides >= 8, "only {guides} guides were run");
}

#[tokio::test]
async fn the_tutorial_leads_to_a_corrected_score_and_a_promotion() {
    let (judge, project) = (judge_of_the_sample_traffic().await, Project::empty());
    let mut script = String::from_iter(blocks(TUTORIAL, "sh"));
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
    let index = fs::read_to_string(root().join("docs/README.md")).unwrap();
    let mut pages = manual_pages();
    for name in pages.iter().map(|page| page.file_name().unwrap().to_str().unwrap()) {
        assert!(name == "README.md" || index.contains(&format!("({name})")), "{name}");
    }
    let others = [
        "README.md",
        "ARCHITECTURE.md",
        "CHANGELOG.md",
        "tests/README.md",
        "tests/stats/README.md",
    ];
    pages.extend(others.map(|name| root().join(name)));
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
