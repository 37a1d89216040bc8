//! `juror init`.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use serde::Serialize;

use crate::{
    cli::{exit::Exit, terminal::Format},
    model::Result,
};

const CONFIG: &str = include_str!("juror.toml");
const STARTERS: [(&str, &str); 3] = [
    ("rubrics/politeness.yaml", include_str!("politeness.yaml")),
    ("samples.jsonl", include_str!("samples.jsonl")),
    ("replies.jsonl", include_str!("replies.jsonl")),
];

/// A key's variable, and a cheap judge that it opens. The first is also the one offered with no key.
const HOSTED: [(&str, &str); 3] = [
    ("OPENAI_API_KEY", "api = \"openai\"\nmodel = \"gpt-5.4-mini\""),
    ("ANTHROPIC_API_KEY", "api = \"anthropic\"\nmodel = \"claude-haiku-4-5\""),
    (
        "GEMINI_API_KEY",
        "api = \"openai\"\nbase_url = \"https://generativelanguage.googleapis.com/v1beta/openai\"\n\
         model = \"gemini-3.5-flash-lite\"\noutput_overhead_tokens = 1024  # thinking may pass the output cap",
    ),
];

#[derive(clap::Args)]
pub(super) struct Args {
    /// Where to write. Files that exist are left alone
    #[arg(default_value = ".")]
    folder: PathBuf,
}

#[derive(Default, Serialize)]
struct Files {
    written: Vec<PathBuf>,
    kept: Vec<PathBuf>,
}

pub(super) fn run(args: &Args, config: Option<&Path>, format: Format) -> Result<Exit> {
    let config_path = args.folder.join(config.unwrap_or(Path::new("juror.toml")));
    let folder = config_path.parent().unwrap_or(&args.folder).to_owned();
    let keyed = HOSTED
        .iter()
        .find(|(variable, _)| std::env::var(variable).is_ok_and(|key| !key.is_empty()));
    let config = config_text(keyed.unwrap_or(&HOSTED[0]), keyed.is_some());

    let mut files = Files::default();
    let starters = STARTERS.map(|(name, text)| (folder.join(name), text));
    for (path, text) in [(config_path, config.as_str())].into_iter().chain(starters) {
        let new =
            write_new(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        let path = path.strip_prefix(".").unwrap_or(&path).to_owned();
        if new { &mut files.written } else { &mut files.kept }.push(path);
    }
    format.print(&files, |files| {
        let written = files.written.iter().map(|path| format!("wrote {}\n", path.display()));
        let kept = files.kept.iter().map(|path| format!("kept {}\n", path.display()));
        let judge = match keyed {
            Some((variable, _)) => format!("uses {variable}"),
            None => "once juror.toml names a judge".to_owned(),
        };
        format!(
            "{}\nNext:\n  juror score samples.jsonl    # needs no model\n  juror score replies.jsonl    # {judge}",
            written.chain(kept).collect::<String>()
        )
    })?;
    Ok(Exit::Done)
}

fn config_text((variable, settings): &(&str, &str), has_key: bool) -> String {
    let judge = format!("[judges.default]\n{settings}\napi_key_env = \"{variable}\"");
    let prefix = if has_key { "" } else { "# " };
    let lines: Vec<_> = judge.lines().map(|line| format!("{prefix}{line}")).collect();
    CONFIG.replace("# JUDGE", &lines.join("\n"))
}

/// Returns false, and writes nothing, if the file exists.
pub(super) fn write_new(path: &Path, text: &str) -> io::Result<bool> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    match fs::File::create_new(path) {
        Ok(mut file) => file.write_all(text.as_bytes()).map(|()| true),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{config::Config, judge};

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
