//! Fills a rubric's Jinja templates with a job's fields. Sample text is only ever a value: it is
//! never escaped, and never read as a template.

mod concat;
mod guards;
mod probe;
#[cfg(test)]
mod tests;
mod text_size;
mod values;

use std::sync::Arc;

use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior, Value};
use serde::Serialize;

use self::{text_size::Bounded, values::Fields};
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

/// A rubric's compiled `system` and `prompt` templates.
#[derive(Debug)]
pub(crate) struct Templates {
    environment: Environment<'static>,
    /// Each template's name, and its source as it was written, which error messages quote.
    sources: [(&'static str, String); 2],
}

impl Templates {
    pub(crate) fn compile(system: &str, prompt: &str) -> Result<Self, String> {
        let mut environment = environment();
        let sources = [("system", system.to_owned()), ("prompt", prompt.to_owned())];
        for (name, source) in &sources {
            concat::add_template(&mut environment, name, source).map_err(|e| explain(&e))?;
        }
        Ok(Self { environment, sources })
    }

    /// Refuses templates that can never render, or that never read the job.
    pub(crate) fn try_out(&self) -> Result<(), String> {
        let reads_the_job =
            |name| probe::try_out(&self.environment, name).map_err(|error| explain(&error));
        if reads_the_job("system")? | reads_the_job("prompt")? {
            return Ok(());
        }
        Err("`prompt`: it shows the judge nothing of the job; add {{ output | fence }}".to_owned())
    }

    /// Whether either template refers to the variable `field`.
    pub(crate) fn reads(&self, field: &str) -> bool {
        let plain = Environment::new();
        let reads = |source: &str| {
            plain
                .template_from_str(source)
                .is_ok_and(|it| it.undeclared_variables(false).contains(field))
        };
        self.sources.iter().any(|(_, source)| reads(source))
    }

    /// Renders both templates for a job. `default_schema` is the value of `schema` if the job has
    /// none.
    pub(crate) fn render(
        &self,
        job: &Job,
        default_schema: Option<&serde_json::Value>,
    ) -> Result<Prompt, String> {
        self.render_fields(
            default_schema.map(|schema| ("schema", schema)).into_iter().chain(job.fields()),
        )
    }

    /// Returns the name of the field that the job lacks, if a missing field is why a template
    /// cannot render.
    pub(crate) fn missing_field(
        &self,
        job: &Job,
        default_schema: Option<&serde_json::Value>,
    ) -> Option<String> {
        let schema = default_schema.map(|schema| ("schema", schema));
        let fields = Arc::new(Fields::new(schema.into_iter().chain(job.fields())));
        self.sources.iter().find_map(|(name, _)| {
            let template = self.environment.get_template(name).ok()?;
            let context = Value::from_dyn_object(fields.clone());
            let error = template.render_captured_to(context, Bounded::new(PROMPT_BYTES)).err()?;
            let field = fields.just_missed().filter(|_| error.kind() == ErrorKind::UndefinedError);
            field.map(|field| field.to_string())
        })
    }

    /// Renders both templates from `fields`. If two fields have the same name, the later field is
    /// used.
    pub(crate) fn render_fields<'a>(
        &self,
        fields: impl Iterator<Item = (&'a str, &'a serde_json::Value)>,
    ) -> Result<Prompt, String> {
        let fields = Arc::new(Fields::new(fields));
        let render = |name| {
            let mut text = Bounded::new(PROMPT_BYTES);
            let context = Value::from_dyn_object(fields.clone());
            let template = self.environment.get_template(name);
            match template.and_then(|template| template.render_captured_to(context, &mut text)) {
                Ok(_) => Ok(text.into_text()),
                Err(error) => Err(match fields.just_missed() {
                    Some(field) if error.kind() == ErrorKind::UndefinedError => {
                        let fix = format!("to make it optional, test `{field} is defined`");
                        format!("{}: the job has no `{field}`; {fix}", location(&error))
                    }
                    _ => explain(&error) + &self.quote(&error).unwrap_or_default(),
                }),
            }
        };
        Ok(Prompt { system: render("system")?, user: render("prompt")? })
    }

    /// Quotes the template's line at which an error occurred, as the end of a message.
    fn quote(&self, error: &Error) -> Option<String> {
        let (_, source) = self.sources.iter().find(|(name, _)| error.name() == Some(name))?;
        let line = source.lines().nth(error.line()?.checked_sub(1)?)?;
        Some(format!(", in `{}`", clip(line.trim(), 120)))
    }
}

fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    // Any laxer setting would render a slice of a missing field as an empty list, with no error.
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(TEMPLATE_STEPS));
    // Debug mode reads fields again after an error, which would overwrite the record of the missing
    // field.
    environment.set_debug(false);
    environment.add_filter("truncate", minijinja_contrib::filters::truncate);
    values::install(&mut environment);
    guards::install(&mut environment);
    environment
}

fn location(error: &Error) -> String {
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
    format!("{}: {cause}", location(error))
}
