//! `juror init` writes a starter config, a rubric and samples into a folder.

use std::{
    fs,
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::Context;
use juror_base::{config::KEY_FILE, model::Result};
use serde::Serialize;

use crate::cli::{exit::Exit, terminal::Format};

const CONFIG: &str = include_str!("juror.toml");
/// The path and the text of each file that is written beside the config.
const STARTERS: [(&str, &str); 5] = [
    (".juror-key/.gitignore", "# The redaction key is a secret, so it stays out of git.\n*\n"),
    (".juror/.gitignore", "# The store has your users' text, so it stays out of git.\n*\n"),
    ("rubrics/politeness.yaml", include_str!("politeness.yaml")),
    ("samples.jsonl", include_str!("samples.jsonl")),
    ("replies.jsonl", include_str!("replies.jsonl")),
];

/// A cheap hosted judge that the starter config can use.
struct HostedJudge {
    /// The environment variable that holds the provider's API key.
    key_variable: &'static str,
    /// The judge's other settings, as TOML.
    settings: &'static str,
}

/// The config gets the first of these whose key is set. If no key is set, it gets the very first,
/// commented out.
const HOSTED: [HostedJudge; 3] = [
    HostedJudge {
        key_variable: "OPENAI_API_KEY",
        settings: "api = \"openai\"\nmodel = \"gpt-5.4-mini\"",
    },
    HostedJudge {
        key_variable: "ANTHROPIC_API_KEY",
        settings: "api = \"anthropic\"\nmodel = \"claude-haiku-4-5\"",
    },
    HostedJudge {
        key_variable: "GEMINI_API_KEY",
        settings: "api = \"openai\"\nbase_url = \"https://generativelanguage.googleapis.com/v1beta/openai\"\n\
                   model = \"gemini-3.5-flash-lite\"",
    },
];

#[derive(clap::Args)]
pub(super) struct Args {
    /// Where to write. Files that exist are left alone
    #[arg(default_value = ".")]
    folder: PathBuf,
}

/// The files that were written, and those that already existed and were left alone.
#[derive(Default, Serialize)]
struct Files {
    written: Vec<PathBuf>,
    kept: Vec<PathBuf>,
}

impl Files {
    /// Records the outcome of [`write_new`] for one file.
    fn note(&mut self, path: &Path, is_new: io::Result<bool>) -> anyhow::Result<()> {
        let is_new = is_new.with_context(|| format!("cannot write {}", path.display()))?;
        let path = path.strip_prefix(".").unwrap_or(path).to_owned();
        if is_new { &mut self.written } else { &mut self.kept }.push(path);
        Ok(())
    }
}

pub(super) fn run(args: &Args, config: Option<&Path>, format: Format) -> Result<Exit> {
    let config_path = args.folder.join(config.unwrap_or(Path::new("juror.toml")));
    let folder = config_path.parent().unwrap_or(&args.folder).to_owned();
    let keyed = HOSTED
        .iter()
        .find(|judge| std::env::var(judge.key_variable).is_ok_and(|key| !key.is_empty()));
    let config = config_text(keyed.unwrap_or(&HOSTED[0]), keyed.is_some());

    let mut files = Files::default();
    let starters = STARTERS.map(|(name, text)| (folder.join(name), text));
    for (path, text) in [(config_path, config.as_str())].into_iter().chain(starters) {
        files.note(&path, write_new(&path, text))?;
    }
    // Write no redaction key if the variable has one. A second key would silently take over
    // wherever someone forgot to set the variable.
    if std::env::var_os("JUROR_REDACT_KEY").is_none_or(|key| key.is_empty()) {
        let path = folder.join(KEY_FILE);
        files.note(&path, write_new_key(&path))?;
    }
    format.print(&files, |files| {
        let written = files.written.iter().map(|path| format!("wrote {}\n", path.display()));
        let kept = files.kept.iter().map(|path| format!("kept {}\n", path.display()));
        let judge = match keyed {
            Some(judge) => format!("uses {}", judge.key_variable),
            None => "once juror.toml names a judge".to_owned(),
        };
        format!(
            "{}\nNext:\n  juror score samples.jsonl    # needs no model\n  juror score replies.jsonl    # {judge}",
            written.chain(kept).collect::<String>()
        )
    })?;
    Ok(Exit::Done)
}

/// The starter config with its judge filled in. Without a key, the judge is commented out.
fn config_text(HostedJudge { key_variable, settings }: &HostedJudge, has_key: bool) -> String {
    let judge = format!("[judges.default]\n{settings}\napi_key_env = \"{key_variable}\"");
    let prefix = if has_key { "" } else { "# " };
    let lines: Vec<_> = judge.lines().map(|line| format!("{prefix}{line}")).collect();
    CONFIG.replace("# JUDGE", &lines.join("\n"))
}

/// Writes a file unless it exists, and returns whether it did.
pub(super) fn write_new(path: &Path, text: &str) -> io::Result<bool> {
    write_new_with_mode(path, text, 0o666)
}

/// Writes a random key that only its owner can read, unless the file exists.
fn write_new_key(path: &Path) -> io::Result<bool> {
    let mut key = [0; 32];
    fs::File::open("/dev/urandom")?.read_exact(&mut key)?;
    write_new_with_mode(path, &format!("{}\n", hex::encode(key)), 0o600)
}

fn write_new_with_mode(path: &Path, text: &str, mode: u32) -> io::Result<bool> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    match fs::File::options().write(true).create_new(true).mode(mode).open(path) {
        Ok(mut file) => file.write_all(text.as_bytes()).map(|()| true),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use juror_base::config::Config;
    use juror_engine::judge;

    use super::*;

    #[test]
    fn each_hosted_judge_makes_a_valid_config_with_a_known_price() {
        for hosted in &HOSTED {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, config_text(hosted, true)).unwrap();
            let judges = judge::all(&Config::load(Some(file.path())).unwrap()).unwrap();
            assert_eq!(judges.len(), 1);
        }
    }
}
