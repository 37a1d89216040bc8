//! Fills a rubric's Jinja templates with a job's fields. Sample text is only ever a value: it is
//! never escaped, and never read as a template.

mod probe;
#[cfg(test)]
mod tests;
mod values;

use std::{io, sync::Arc};

use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior, Value};
use serde::Serialize;

use self::values::Fields;
use crate::{
    Job,
    limits::{PROMPT_BYTES, TEMPLATE_STEPS, clip},
};

/// The two messages that a judge receives.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Prompt {
    pub system: String,
    pub user: String,
}

#[derive(Debug)]
pub(crate) struct Templates(Environment<'static>);

impl Templates {
    pub(crate) fn compile(system: &str, prompt: &str) -> Result<Self, String> {
        let mut environment = environment();
        for (name, source) in [("system", system), ("prompt", prompt)] {
            environment.add_template_owned(name, source.to_owned()).map_err(|e| explain(&e))?;
        }
        Ok(Self(environment))
    }

    /// Refuses templates that can never render, or that never read the job.
    pub(crate) fn try_out(&self) -> Result<(), String> {
        let reads_the_job = |name| probe::try_out(&self.0, name).map_err(|error| explain(&error));
        if reads_the_job("system")? | reads_the_job("prompt")? {
            return Ok(());
        }
        Err("`prompt`: it shows the judge nothing of the job; add {{ output | fence }}".to_owned())
    }

    pub(crate) fn render(
        &self,
        job: &Job,
        default_schema: Option<&serde_json::Value>,
    ) -> Result<Prompt, String> {
        let default = default_schema.map(|schema| ("schema", schema));
        let fields = Arc::new(Fields::new(default.into_iter().chain(job.fields())));
        let render = |name| {
            let (mut text, context) = (Bounded::default(), Value::from_dyn_object(fields.clone()));
            let template = self.0.get_template(name);
            match template.and_then(|template| template.render_captured_to(context, &mut text)) {
                Ok(_) => Ok(str::from_utf8(&text.0).expect("a template writes text").to_owned()),
                Err(error) => Err(match fields.just_missed() {
                    Some(field) if error.kind() == ErrorKind::UndefinedError => {
                        let fix = format!("to make it optional, test `{field} is defined`");
                        format!("{}: the job has no `{field}`; {fix}", place(&error))
                    }
                    _ => explain(&error) + &self.quote(&error).unwrap_or_default(),
                }),
            }
        };
        Ok(Prompt { system: render("system")?, user: render("prompt")? })
    }

    fn quote(&self, error: &Error) -> Option<String> {
        let template = self.0.get_template(error.name()?).ok()?;
        let line = template.source().lines().nth(error.line()?.checked_sub(1)?)?;
        Some(format!(", in `{}`", clip(line.trim(), 120)))
    }
}

fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    // Anything less lets a slice of a missing field through, as an empty list.
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(TEMPLATE_STEPS));
    // Debugging reads fields again after an error, which would hide the one that was missed.
    environment.set_debug(false);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_filter("truncate", minijinja_contrib::filters::truncate);
    values::install(&mut environment);
    environment
}

fn place(error: &Error) -> String {
    format!("line {} of `{}`", error.line().unwrap_or(1), error.name().unwrap_or("prompt"))
}

fn explain(error: &Error) -> String {
    let cause = match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => format!("it passed the limit of {TEMPLATE_STEPS} steps"),
        (ErrorKind::WriteFailure, _) => {
            return format!("a message renders past the limit of {} MiB", PROMPT_BYTES >> 20);
        }
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    };
    format!("{}: {cause}", place(error))
}

#[derive(Default)]
struct Bounded(Vec<u8>);

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > PROMPT_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
