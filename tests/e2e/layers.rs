//! A folder of the crate `juror` imports only from lower ones.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// From the top. Folders in one group do not import each other.
const GROUPS: [&[&str]; 10] = [
    &["cli"],
    &["http", "worker"],
    &["app"],
    &["analysis", "pipeline"],
    &["gate", "catalog"],
    &["judge", "broker", "files", "report"],
    &["store"],
    &["metrics"],
    &["config"],
    &["model"],
];
/// What only `cli/` may name.
const OF_THE_COMMAND_LINE: [&str; 9] = [
    "clap",
    "indicatif",
    "ExitCode",
    "IsTerminal",
    "stdout()",
    "stderr()",
    "println!",
    "process::exit",
    "tokio::signal",
];

fn level(folder: &str) -> usize {
    GROUPS
        .iter()
        .position(|group| group.contains(&folder))
        .unwrap_or_else(|| panic!("`{folder}` is in no layer"))
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let all = paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|it| it == "rs")).collect()
}

/// The first name of each path that starts with `root`, as in `crate::a` or `crate::{a::b, c}`.
fn named_from<'a>(root: &str, code: &'a str) -> Vec<&'a str> {
    let word = |text: &'a str| {
        text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
    };
    let mut names = Vec::new();
    for (at, _) in code.match_indices(root) {
        let (path, mut depth) = (&code[at + root.len()..], 0);
        names.push(word(path));
        for (at, character) in path.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            if depth <= 0 {
                break;
            }
            if depth == 1 && "{,".contains(character) {
                names.push(word(&path[at + 1..]));
            }
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

/// `path` is from `workers/src`.
fn breaches(path: &Path, code: &str) -> Vec<String> {
    let own = path.iter().next().unwrap().to_str().unwrap();
    let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
    let before_tests = code.split("mod tests {").next().unwrap();
    let imported =
        [named_from("crate::", code), named_from(&"super::".repeat(depth), before_tests)].concat();
    let upward =
        imported.into_iter().filter(|folder| *folder != own && level(folder) <= level(own));
    let misplaced =
        OF_THE_COMMAND_LINE.into_iter().filter(|name| own != "cli" && code.contains(name));
    upward.chain(misplaced).map(|name| format!("{}: {name}", path.display())).collect()
}

#[test]
fn a_folder_imports_only_from_lower_ones() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../workers/src");
    let mut found = Vec::new();
    for file in sources(&root)
        .iter()
        .filter(|file| !file.ends_with("src/lib.rs") && !file.ends_with("src/main.rs"))
    {
        found.extend(breaches(
            file.strip_prefix(&root).unwrap(),
            &fs::read_to_string(file).unwrap(),
        ));
    }
    assert_eq!(found, [""; 0]);
}

#[test]
fn each_way_to_reach_upward_is_seen() {
    let code = "use crate::{config::{a, b}, gate, store::c}; crate::judge::d(); use super::super::cli; clap::Args";
    let found = breaches(Path::new("store/a.rs"), code);
    assert_eq!(found, ["gate", "judge", "cli", "clap"].map(|name| format!("store/a.rs: {name}")));
    assert_eq!(breaches(Path::new("files/mod.rs"), "use super::broker;"), ["files/mod.rs: broker"]);
}
