//! A folder of a crate imports only from lower ones. Between crates, Cargo checks that.

use std::{
    fs,
    path::{Path, PathBuf},
};

/// A crate's folders, in layers from the top. The folders of one layer do not import each other.
type Layers = &'static [&'static [&'static str]];

const PROGRAM: Layers = &[&["cli"], &["background"], &["http", "worker"], &["app"], &["broker"]];
const ENGINE: Layers = &[&["run"], &["pipeline"], &["admission", "catalog"], &["judge"]];
const BASE: Layers = &[&["metrics"], &["config"], &["model"]];
/// The source folder of each crate under `workers/`. A crate with a single purpose has no layers.
const CRATES: [(&str, Layers); 6] = [
    ("src", PROGRAM),
    ("analysis/src", &[]),
    ("engine/src", ENGINE),
    ("files/src", &[]),
    ("store/src", &[]),
    ("base/src", BASE),
];
/// Words that only the code in `cli/` may contain.
const OF_THE_COMMAND_LINE: [&str; 9] = [
    "clap",
    "indicatif",
    "signal_hook",
    "IsTerminal",
    "stdout()",
    "stderr()",
    "println!",
    "process::exit",
    "tokio::signal",
];

fn level(layers: Layers, folder: &str) -> usize {
    layers
        .iter()
        .position(|group| group.contains(&folder))
        .unwrap_or_else(|| panic!("`{folder}` is in no layer"))
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let all = paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    all.filter(|path| path.extension().is_some_and(|it| it == "rs")).collect()
}

/// Returns the first name of each path that starts with `root`. For the root `crate::`,
/// `crate::{a::b, c}` gives `a` and `c`.
fn named_from<'a>(root: &str, code: &'a str) -> Vec<&'a str> {
    let word = |text: &'a str| {
        text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
    };
    let mut names = Vec::new();
    for (at, _) in code.match_indices(root) {
        let path = &code[at + root.len()..];
        let mut depth = 0;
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

/// Lists each import or word that a file may not have. `path` is relative to the crate's `src`.
fn breaches(layers: Layers, path: &Path, code: &str) -> Vec<String> {
    let own = path.iter().next().unwrap().to_str().unwrap();
    let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
    let before_tests = code.split("mod tests {").next().unwrap();
    let imported =
        [named_from("crate::", code), named_from(&"super::".repeat(depth), before_tests)].concat();
    let upward = imported.into_iter().filter(|folder| {
        !layers.is_empty() && *folder != own && level(layers, folder) <= level(layers, own)
    });
    let misplaced =
        OF_THE_COMMAND_LINE.into_iter().filter(|name| own != "cli" && code.contains(name));
    upward.chain(misplaced).map(|name| format!("{}: {name}", path.display())).collect()
}

#[test]
fn a_folder_imports_only_from_lower_ones() {
    let mut found = Vec::new();
    for (folder, layers) in CRATES {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../workers").join(folder);
        let is_entry =
            |file: &PathBuf| file.ends_with("src/lib.rs") || file.ends_with("src/main.rs");
        for file in sources(&root).iter().filter(|file| layers.is_empty() || !is_entry(file)) {
            let code = fs::read_to_string(file).unwrap();
            found.extend(breaches(layers, file.strip_prefix(&root).unwrap(), &code));
        }
    }
    assert_eq!(found, [""; 0]);
}

#[test]
fn each_way_to_reach_upward_is_seen() {
    let layers: Layers =
        &[&["cli"], &["gate"], &["judge", "broker", "files"], &["store"], &["config"]];
    let code = "use crate::{config::{a, b}, gate, store::c}; crate::judge::d(); use super::super::cli; clap::Args";
    let found = breaches(layers, Path::new("store/a.rs"), code);
    assert_eq!(found, ["gate", "judge", "cli", "clap"].map(|name| format!("store/a.rs: {name}")));
    let sideways = breaches(layers, Path::new("files/mod.rs"), "use super::broker;");
    assert_eq!(sideways, ["files/mod.rs: broker"]);
}

#[test]
fn no_page_or_route_of_the_api_calls_the_store() {
    let http = Path::new(env!("CARGO_MANIFEST_DIR")).join("../workers/src/http");
    for file in ["pages", "api"].into_iter().flat_map(|folder| sources(&http.join(folder))) {
        assert!(!fs::read_to_string(&file).unwrap().contains("status.store"), "{}", file.display());
    }
}
