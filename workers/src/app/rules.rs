//! Shows what the config's rules and redaction make of traffic, for `juror rules test`.
//! Nothing is called, sent or stored.

use std::{collections::HashMap, io, path::PathBuf};

use juror_base::model::{Error, Result};
use juror_engine::catalog;
use juror_files::{Input, InputWarnings, Location, TrafficReader};
use juror_traffic::{Event, Mapping, NoJobCause, Routing, Rule, Subject, lacks_what_is_read};
use serde::Serialize;
use serde_json::Value;

use super::App;

/// What became of one span, trace, session or record.
#[derive(Serialize)]
pub struct Finding<'a> {
    #[serde(flatten)]
    pub outcome: Outcome<'a>,
    /// The span, trace, session or line that the finding is about, in words.
    #[serde(skip)]
    pub about: String,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Outcome<'a> {
    /// It became a job. There is no `rule` if the record names its own rubric.
    Job {
        rule: Option<&'a str>,
        job: Value,
    },
    PassedOver {
        passed_over: NoJobCause,
        message: String,
    },
}

#[derive(Default)]
pub struct Tested {
    pub jobs: u64,
    pub passed_over: u64,
    /// The names of the rules that matched nothing.
    pub idle_rules: Vec<String>,
}

/// Passes each finding to `show`. The files are read as one stream of traffic, so that a span in
/// one file finds its log records in another.
pub fn test(
    app: &App,
    files: &[PathBuf],
    mut show: impl FnMut(&Finding<'_>) -> io::Result<()>,
) -> Result<Tested> {
    if app.config.rules.is_empty() {
        return Err(Error::invalid(
            "the config has no `[[rules]]`; add one, such as `rubrics = [\"relevance\"]`",
        ));
    }
    let routing = Routing::offline(app.config.rules.clone(), app.config.redactor.clone());
    let names = routing.rules().iter().map(|rule| rule.name.clone());
    let mut reader = TrafficReader::new(&routing, None)?;
    let mut tested = Tested { idle_rules: names.collect(), ..Tested::default() };
    let references = routing.rules().iter().flat_map(Rule::references);
    let rubrics: HashMap<_, _> = references
        .filter_map(|it| Some((it.to_string(), catalog::as_written(&app.config.rubrics, &it)?)))
        .collect();

    // Turn each of the router's events into a finding. A job that a worker would skip, because its
    // trace lacks what the rubric reads, is shown as passed over.
    let mut emit = |event: Event<'_>, subject: Subject<'_>, location: Location| {
        let about = describe(subject, location);
        let none = |passed_over, why: &str| Outcome::PassedOver {
            passed_over,
            message: format!("{about}: {why}"),
        };
        let lack = match &event {
            Event::Job(job, _) => (job.rubric.as_ref())
                .and_then(|name| rubrics.get(name))
                .and_then(|rubric| lacks_what_is_read(job, rubric)),
            _ => None,
        };
        let outcome = match lack.map_or(event, Event::PassedOver) {
            Event::Job(job, rule) => match catalog::message(&job) {
                Ok(_) => Outcome::Job {
                    rule: rule.map(|rule| &*rule.name),
                    job: serde_json::from_str(&job.encode()).map_err(Error::unavailable)?,
                },
                Err(why) => none(NoJobCause::Invalid, &why),
            },
            Event::Invalid(invalid) => none(NoJobCause::Invalid, &invalid.message),
            Event::PassedOver(why) => none(why.cause, &why.message),
            Event::Matched(Rule { name, .. }) => {
                tested.idle_rules.retain(|idle| idle != name);
                return Ok(());
            }
            _ => return Ok(()),
        };
        tested.jobs += u64::from(matches!(outcome, Outcome::Job { .. }));
        tested.passed_over += u64::from(matches!(outcome, Outcome::PassedOver { .. }));
        Ok(show(&Finding { outcome, about })?)
    };

    for file in files {
        let input = Input::open(file)?;
        let warnings =
            InputWarnings::new(&input.name, &Mapping::default(), app.observer.clone()).into();
        let name = input.name.clone();
        let mut is_empty = true;
        reader.read(input, &warnings, &mut |event, subject, location| {
            is_empty = false;
            emit(event, subject, location)
        })?;
        if is_empty {
            app.observer.note(&format!("{name}: it is empty: it has no spans and no records"));
        }
        warnings.into_inner().report();
    }
    // The traces and sessions that were waiting for more spans are complete now.
    reader.finish(&mut emit)?;
    Ok(tested)
}

fn describe(subject: Subject<'_>, location: Location) -> String {
    let name = subject
        .name
        .map(|name| format!(" ({})", juror_core::limits::clip(name, 60)))
        .unwrap_or_default();
    match (subject.session, subject.trace_id, subject.span_id) {
        (Some(session), ..) => format!("session {session}"),
        (_, Some(trace), Some(span)) => format!("span {span}{name} of trace {trace}"),
        (_, Some(trace), None) => format!("trace {trace}"),
        (_, None, Some(span)) => format!("line {}, {span}{name}", location.line),
        _ => format!("line {}{name}", location.line),
    }
}
