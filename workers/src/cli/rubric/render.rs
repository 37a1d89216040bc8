//! `juror rubric render`.

use std::{fmt, io::Write, path::Path, sync::Arc};

use juror_core::{Ask, Evaluation, Job, Prompt, Rubric};
use serde::Serialize;

use crate::{
    cli::{
        exit::Exit,
        terminal::{self, Format, Stdout, Terminal},
    },
    config::Config,
    files::JobFile,
    model::{Error, Result, harmless},
    store::Store,
};

/// What a rubric would send for one job.
#[derive(Serialize)]
pub(in crate::cli) struct Rendered {
    rubric: String,
    digest: String,
    /// Empty for a rubric that needs no model.
    messages: Vec<Message>,
}

#[derive(Serialize)]
struct Message {
    role: &'static str,
    content: String,
}

impl Rendered {
    pub(in crate::cli) fn new(rubric: &Rubric, evaluation: &Evaluation<'_>) -> Self {
        let messages =
            evaluation.questions.iter().flat_map(|question| match question.ask.clone() {
                Ask::Verdict(Prompt { system, user }, _) => [("system", system), ("user", user)],
                Ask::Similarity(texts) => texts.map(|text| ("embedded", text)),
            });
        let messages = messages.map(|(role, content)| Message { role, content });
        let (rubric, digest) = (rubric.name().to_owned(), rubric.digest().to_owned());
        Self { rubric, digest, messages: messages.collect() }
    }

    pub(in crate::cli) fn asks(&self) -> bool {
        !self.messages.is_empty()
    }
}

impl fmt::Display for Rendered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.asks() {
            return write!(f, "`{}` needs no model, so nothing is sent.", self.rubric);
        }
        let messages = self
            .messages
            .iter()
            .map(|message| format!("--- {}\n{}", message.role, message.content));
        f.write_str(&messages.collect::<Vec<_>>().join("\n"))
    }
}

pub(super) async fn run(
    choice: &str,
    file: Option<&Path>,
    config: &Config,
    format: Format,
) -> Result<Exit> {
    let store = Store::open_existing(&config.store).await?;
    let found = super::as_scored(choice, config, store.as_ref()).await?;
    let rubric = found.rubric();
    let mut exit = Exit::Done;
    let mut render =
        |place: String, job: Result<Job, String>| match job.and_then(|job| rubric.evaluate(&job)) {
            Ok(evaluation) => {
                let rendered = Rendered::new(rubric, &evaluation);
                match format {
                    Format::Json => writeln!(Stdout, "{}", serde_json::to_string(&rendered)?),
                    Format::Text => {
                        writeln!(Stdout, "{}", harmless(&format!("=== {place}\n{rendered}\n")))
                    }
                }
            }
            Err(why) => {
                terminal::note(format_args!("{place}: {why}"));
                exit = Exit::Incomplete;
                Ok(())
            }
        };
    match file {
        Some(path) => {
            let mut file =
                JobFile::open(path, None, &Default::default(), Arc::new(Terminal::default()))?;
            while let Some(line) = file.next().await? {
                let job = line.job.map_err(|invalid| invalid.message);
                render(format!("{}: line {}", file.name, line.number), job)?;
            }
        }
        None if rubric.examples().next().is_none() => {
            return Err(Error::invalid(format!(
                "`{choice}` has no examples; give a file of jobs to render"
            )));
        }
        None => {
            for (number, (_, job)) in (1..).zip(rubric.examples()) {
                render(format!("example {number}"), job)?;
            }
        }
    }
    Ok(exit)
}
