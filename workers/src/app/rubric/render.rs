//! Renders the messages that a judge would get, without calling it.

use std::{fmt, io, path::Path};

use juror_base::{
    config::Api,
    model::{Error, Result},
};
use juror_core::{Ask, Evaluation, Job, Prompt, Rubric};
use juror_files::JobFile;
use serde::Serialize;

use crate::app::App;

/// What a rubric would send for one job.
#[derive(Serialize)]
pub struct Rendered {
    rubric: String,
    digest: String,
    /// The messages. There are none if the rubric needs no model.
    messages: Vec<Message>,
}

#[derive(Serialize)]
struct Message {
    role: &'static str,
    content: String,
}

impl Rendered {
    /// `api_of` gives the API of a judge that the config has.
    pub fn new(
        api_of: impl Fn(&str) -> Option<Api>,
        rubric: &Rubric,
        evaluation: &Evaluation<'_>,
    ) -> Self {
        // Every juror gets the same prompt, so only that of the first is shown.
        let others = rubric
            .jury()
            .into_iter()
            .flat_map(|jury| jury.jurors[1..].iter().chain(&jury.escalate_to));
        let others = Vec::from_iter(others.map(String::as_str));
        let questions = evaluation.questions[..evaluation.scoring_questions()]
            .iter()
            .filter(|it| !(others.contains(&it.judge) && it.ask.verdict().is_some()));
        let decides = |judge| api_of(judge).is_some_and(Api::is_for_decisions);
        let messages = questions.flat_map(|question| match question.ask.clone() {
            Ask::Verdict(Prompt { system, user }, verdict) if decides(question.judge) => {
                let typed = verdict.typed_questions(&system).into_iter();
                typed.map(|it| ("question", it.instructions)).chain([("state", user)]).collect()
            }
            Ask::Verdict(Prompt { system, user }, _) => vec![("system", system), ("user", user)],
            Ask::Service(job, _) => vec![("posted", job.json)],
            Ask::Similarity(texts) => texts.map(|text| ("embedded", text)).into(),
        });
        let messages = messages.map(|(role, content)| Message { role, content });
        let digest = rubric.digest().to_owned();
        let rubric = rubric.name().to_owned();
        Self { rubric, digest, messages: messages.collect() }
    }

    /// Says whether anything would be sent to a model.
    pub fn asks(&self) -> bool {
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

/// Renders each job of `file`, or else each of the rubric's examples, and passes it to `show` with
/// its location. Returns how many could not be rendered.
pub async fn render(
    app: &App,
    choice: &str,
    file: Option<&Path>,
    mut show: impl FnMut(&str, &Rendered) -> io::Result<()>,
) -> Result<u64> {
    let found = super::as_scored(app, choice).await?;
    let rubric = found.rubric();
    let mut failed = 0;
    let mut render = |location: String, job: Result<Job, String>| match job
        .and_then(|job| rubric.evaluate(&job))
    {
        Ok(evaluation) => {
            show(&location, &Rendered::new(|name| app.config.api_of(name), rubric, &evaluation))
        }
        Err(why) => {
            app.note(format_args!("{location}: {why}"));
            failed += 1;
            Ok(())
        }
    };
    match file {
        Some(path) => {
            let mut file = JobFile::open(
                path,
                None,
                &Default::default(),
                app.config.redactor.clone(),
                app.observer.clone(),
            )?;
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
    Ok(failed)
}
