//! Rubric files: the user's, and those built into the binary.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use juror_base::{
    config::read_text,
    model::{Error, Result},
};
use juror_core::Rubric;

macro_rules! built_in {
    ($folder:literal: $($name:literal),*) => {
        [$(($name, include_str!(concat!("../../../../", $folder, $name, ".yaml")))),*]
    };
}

/// The name and the text of each rubric that is built into the binary.
const SHIPPED: [(&str, &str); 15] = built_in!("rubrics/":
    "conversation_outcome",
    "correctness",
    "faithfulness",
    "frustration",
    "instruction_following",
    "output_conformance",
    "output_conformance_judged",
    "personal_data",
    "refusal",
    "relevance",
    "retrieval_relevance",
    "safety",
    "summary_quality",
    "task_completion",
    "tool_use"
);

/// The wordings that earlier releases shipped. A store that has one live keeps it, and is offered
/// today's wording as a new version.
const EARLIER: [(&str, &str); 9] = built_in!("rubrics/earlier/":
    "conversation_outcome",
    "correctness",
    "faithfulness",
    "output_conformance_judged",
    "relevance",
    "retrieval_relevance",
    "safety",
    "task_completion",
    "tool_use"
);

/// A rubric with the text that it was read from.
#[derive(Clone)]
pub struct Written {
    pub rubric: Arc<Rubric>,
    pub source: String,
    /// The file, or `None` for a shipped rubric.
    pub path: Option<PathBuf>,
}

impl Written {
    pub fn read(path: &Path) -> Result<Self> {
        let source = read_text(path)?;
        let rubric = Rubric::from_yaml(&source)
            .map_err(|error| Error::invalid(format!("{}: {error}", path.display())))?;
        Ok(Self { rubric: rubric.into(), source, path: Some(path.to_owned()) })
    }

    /// Returns the shipped rubric of this name, which is compiled when it is first asked for.
    pub fn shipped(name: &str) -> Option<Self> {
        static COMPILED: [OnceLock<Arc<Rubric>>; SHIPPED.len()] =
            [const { OnceLock::new() }; SHIPPED.len()];
        let index = shipped_names().position(|shipped| shipped == name)?;
        let (_, source) = SHIPPED[index];
        let compile = || Rubric::from_yaml(source).expect("shipped rubrics are tested").into();
        let rubric = COMPILED[index].get_or_init(compile).clone();
        Some(Self { rubric, source: source.to_owned(), path: None })
    }

    /// Returns today's shipped wording, if `rubric` is one that an earlier release shipped.
    pub fn successor_of(rubric: &Rubric) -> Option<Self> {
        let (name, source) = EARLIER.into_iter().find(|(name, _)| *name == rubric.name())?;
        let earlier = Rubric::from_yaml(source).expect("shipped rubrics are tested");
        Self::shipped(name).filter(|_| earlier.templates() == rubric.templates())
    }

    /// Says where the rubric came from, in words for a message.
    pub fn origin(&self) -> String {
        self.path.as_ref().map_or("built in".to_owned(), |path| path.display().to_string())
    }
}

pub(super) fn shipped_names() -> impl Iterator<Item = &'static str> {
    SHIPPED.iter().map(|(name, _)| *name)
}

/// Adds the shipped rubrics that none of the user's files replaces, and sorts them all by name.
pub(super) fn with_shipped(mut files: BTreeMap<String, Written>) -> Vec<Written> {
    for name in shipped_names() {
        if !files.contains_key(name) {
            files.extend(Written::shipped(name).map(|shipped| (name.to_owned(), shipped)));
        }
    }
    files.into_values().collect()
}

pub fn is_rubric_file(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    extension.eq_ignore_ascii_case("yaml") || extension.eq_ignore_ascii_case("yml")
}

/// Lists the rubric files of `folder`, sorted. A folder that does not exist counts as empty.
pub fn rubric_files(folder: &Path) -> Result<Vec<PathBuf>> {
    if !folder.exists() {
        return Ok(Vec::new());
    }
    let list = || std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect();
    let paths: std::io::Result<Vec<_>> = list();
    let mut paths =
        paths.map_err(|error| Error::invalid(format!("{}: {error}", folder.display())))?;
    // Editors and archivers leave hidden companions such as `._a.yaml`.
    let hidden =
        |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes()[0] == b'.');
    paths.retain(|path| is_rubric_file(path) && !hidden(path));
    paths.sort();
    Ok(paths)
}

/// Reads the rubrics of `folder`, by name. With `only`, just that rubric and its followers are returned, and a mistake
/// in a file that is named for another rubric is merely logged.
pub(super) fn read_folder(folder: &Path, only: Option<&str>) -> Result<BTreeMap<String, Written>> {
    let mut by_name: BTreeMap<String, Vec<Written>> = BTreeMap::new();
    for path in rubric_files(folder)? {
        match Written::read(&path) {
            Ok(file) => by_name.entry(file.rubric.name().to_owned()).or_default().push(file),
            Err(error) if only.is_some_and(|name| !is_named(&path, name)) => {
                tracing::warn!("{error}")
            }
            Err(error) => return Err(error),
        }
    }
    let follows_it = |file: &Written| file.rubric.follows().map(|it| &*it.rubric) == only;
    by_name
        .retain(|name, files| only.is_none_or(|only| only == name) || files.iter().any(follows_it));
    let in_use = |(name, files): (String, _)| choose(&name, files).map(|file| (name, file));
    by_name.into_iter().map(in_use).collect()
}

/// Picks the file to use among those that hold the rubric `name`. Of several, exactly one must be
/// named after the rubric, as `NAME.yaml` is. That file wins, so that a draft can lie beside it.
pub(super) fn choose(name: &str, mut files: Vec<Written>) -> Result<Written> {
    let origins: Vec<_> = files.iter().map(Written::origin).collect();
    if files.len() > 1 {
        files.retain(|file| file.path.as_ref().is_some_and(|path| is_named(path, name)));
    }
    match <[_; 1]>::try_from(files) {
        Ok([file]) => Ok(file),
        Err(_) => Err(Error::invalid(format!(
            "{} all hold the rubric `{name}`; name just the one in use {name}.yaml",
            origins.join(" and ")
        ))),
    }
}

fn is_named(path: &Path, name: &str) -> bool {
    path.file_stem().is_some_and(|stem| stem == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rubric_in_the_folder_is_built_in_and_has_examples_of_both_ends() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../rubrics");
        let in_folder = read_folder(&folder, None).unwrap();
        assert!(in_folder.keys().eq(shipped_names()));
        for name in shipped_names() {
            let rubric = Written::shipped(name).unwrap().rubric;
            for end in [rubric.scale().min, rubric.scale().max] {
                assert!(
                    rubric.examples().any(|(example, _)| example.score == Some(end)),
                    "{name}: {end}"
                );
            }
        }
    }

    #[test]
    fn each_earlier_wording_has_a_successor_with_all_of_its_examples() {
        for (name, source) in EARLIER {
            let earlier = Rubric::from_yaml(source).unwrap();
            let now = Written::successor_of(&earlier).unwrap().rubric;
            assert!(Written::successor_of(&now).is_none(), "{name}");
            let examples =
                |it: &Rubric| Vec::from_iter(it.examples().map(|it| serde_json::json!(it.0)));
            assert!(examples(&now).starts_with(&examples(&earlier)), "{name}");
        }
    }

    #[test]
    fn a_shipped_goal_that_reads_the_reply_gives_an_empty_one_its_lowest_score() {
        let others = ["frustration", "retrieval_relevance"];
        for name in shipped_names().filter(|name| !others.contains(name)) {
            let rubric = Written::shipped(name).unwrap().rubric;
            if rubric.role() == juror_core::Role::Goal {
                assert_eq!(rubric.empty_reply(), Some(rubric.scale().min), "{name}");
            }
        }
    }

    #[test]
    fn shipped_prompts_fence_every_field_and_keep_it_out_of_the_fixed_text() {
        let fields = ["input", "output", "expected", "context", "turns", "cut"];
        let mut job =
            serde_json::Map::from_iter(fields.map(|f| (f.to_owned(), format!("§{f}").into())));
        job.insert("schema".to_owned(), serde_json::json!({"title": "§schema"}));
        job.insert("steps".to_owned(), serde_json::json!([{"kind": "tool", "output": "§steps"}]));
        let job = serde_json::to_vec(&job).unwrap();
        let job = juror_core::Job::decode(&job, &mut Default::default()).unwrap();
        for name in shipped_names().filter(|name| *name != "output_conformance") {
            let rubric = Written::shipped(name).unwrap().rubric;
            let ask = rubric.evaluate(&job).unwrap().questions.remove(0).ask;
            let juror_core::Ask::Verdict(prompt, _) = ask else { panic!("{name}") };
            let judged = match name {
                "retrieval_relevance" => "§context",
                "conversation_outcome" | "frustration" => "§turns",
                _ => "§output",
            };
            assert!(!prompt.system.contains('§') && prompt.user.contains(judged), "{name}");
            let mut end = None;
            for line in prompt.user.lines() {
                assert!(end.is_some() || !line.contains('§'), "{name}");
                end = match end {
                    None => line.strip_prefix('<').map(|tag| format!("</{tag}")),
                    Some(end) => Some(end).filter(|end| end != line),
                };
            }
            assert_eq!(end, None, "{name}");
        }
    }
}
