//! Warnings about things in a file of jobs that are allowed, but are probably not what the user
//! meant.

use std::{collections::BTreeMap, sync::Arc};

use juror_base::model::{Error, Observer, counted};
use juror_core::Job;
use juror_traffic::{Mapping, NoJob, NoJobCause, UnknownShape};
use serde_json::{Map, Value};

/// A wrong `--map` is reported after this many jobs, while most of the money is still unspent.
const EARLY_WARNING_JOBS: u64 = 100;

/// Collects the warnings about one file while it is read.
pub struct InputWarnings {
    observer: Arc<dyn Observer>,
    file: String,
    jobs: u64,
    /// The pairs of field and path in `--map` that no job has had a value for yet.
    unmatched: Vec<(String, String)>,
    passed_over: PassedOver,
    empty_rows: Option<EmptyRows>,
    /// How many records have an empty list as their `input` or `context`.
    empty_lists: u64,
    /// The shape of the first record that had no `output`.
    unknown: Option<UnknownShape>,
    /// Whether the file is a batch's output, and `--requests` was not given.
    pub(super) lacks_requests: bool,
}

/// The rows of a table whose output is empty.
struct EmptyRows {
    first_line: u64,
    count: u64,
}

/// Counts the records, traces and sessions that made no job.
#[derive(Default)]
pub(super) struct PassedOver(BTreeMap<NoJobCause, CauseCount>);

/// How many were passed over for one cause, with the first of them as an example.
pub(super) struct CauseCount {
    pub(super) count: u64,
    pub(super) first: NoJob,
}

impl PassedOver {
    pub(super) fn add(&mut self, why: NoJob) {
        self.0.entry(why.cause).or_insert(CauseCount { count: 0, first: why }).count += 1;
    }

    pub(super) fn by_cause(&self) -> impl Iterator<Item = &CauseCount> {
        self.0.values()
    }
}

impl InputWarnings {
    pub fn new(file: &str, mapping: &Mapping, observer: Arc<dyn Observer>) -> Self {
        let unmatched = mapping.0.clone().into_iter().filter(|(field, _)| field != "output");
        Self {
            file: file.to_owned(),
            unmatched: unmatched.collect(),
            observer,
            jobs: 0,
            passed_over: PassedOver::default(),
            empty_rows: None,
            empty_lists: 0,
            unknown: None,
            lacks_requests: false,
        }
    }

    /// Takes note of a record before it is routed.
    pub(super) fn see_record(&mut self, record: &Map<String, Value>) {
        let is_empty = |name| record.get(name).and_then(Value::as_array).is_some_and(Vec::is_empty);
        self.empty_lists +=
            u64::from((is_empty("input") || is_empty("context")) && !record.contains_key("steps"));
    }

    /// Takes note of a job that the file has given.
    pub(super) fn see(&mut self, job: &Job) {
        self.unmatched.retain(|(field, _)| match field.strip_prefix("tags.") {
            Some(tag) => !job.tags.contains_key(tag),
            None => !job.has_field(field),
        });
        self.jobs += 1;
        if self.jobs == EARLY_WARNING_JOBS {
            self.report_early_warnings();
        }
    }

    pub(super) fn pass_over(&mut self, why: NoJob) {
        self.passed_over.add(why);
    }

    pub(super) fn empty_row(&mut self, line: u64) {
        self.empty_rows.get_or_insert(EmptyRows { first_line: line, count: 0 }).count += 1;
    }

    pub(super) fn knows_a_shape(&self) -> bool {
        self.unknown.is_some()
    }

    pub(super) fn unknown_shape(&mut self, shape: UnknownShape) {
        self.unknown = Some(shape);
    }

    /// Whether the unknown shape has a field that could be mapped to `output`.
    pub(super) fn suggests_an_output(&self) -> bool {
        self.unknown.as_ref().is_some_and(UnknownShape::may_have_an_output)
    }

    /// The error for a file whose records are all of an unknown shape.
    pub(super) fn refusal(&mut self) -> Error {
        let shape = self.unknown.take().map(|shape| shape.to_string()).unwrap_or_default();
        Error::invalid(format!(
            "{}: its records have no `output`, and are of no known shape. {shape}",
            self.file
        ))
    }

    /// Reports all warnings that are left, once the file has been read.
    pub fn report(mut self) {
        if (1..EARLY_WARNING_JOBS).contains(&self.jobs) {
            self.report_early_warnings();
        }
        if let Some(shape) = &self.unknown {
            self.note(format!("a record has no `output`. {shape}"));
        }
        if let Some(EmptyRows { first_line: line, count }) = self.empty_rows {
            let rows = counted(count, "row");
            self.note(format!(
                "an empty output counts as an empty reply: {rows}, from line {line}"
            ));
        }
        if self.empty_lists > 0 {
            let records = counted(self.empty_lists, "record");
            self.note(format!(
                "an empty list as `input` or `context` counts as missing: {records}"
            ));
        }
        for CauseCount { count, first } in self.passed_over.by_cause() {
            let cause = &first.cause;
            let why = match cause {
                // A message other than the cause's default says something specific, so it is shown.
                _ if *first != NoJob::from(*cause) => format!(": {}", first.message),
                NoJobCause::NotLlm | NoJobCause::ToolCall if self.jobs == 0 => {
                    "; try --scope trace".to_owned()
                }
                NoJobCause::NotLlm | NoJobCause::ToolCall => String::new(),
                _ => format!(": {}", first.message),
            };
            self.note(format!("passed over {count} {}{why}", cause.as_str()));
        }
    }

    /// Reports the mistakes in flags that the first jobs are enough to show.
    fn report_early_warnings(&mut self) {
        for (_, path) in std::mem::take(&mut self.unmatched) {
            self.note(format!("no record so far has anything at `{path}`; check --map"));
        }
        if self.lacks_requests {
            self.note("a batch's output has no prompts; pass its input as --requests".to_owned());
        }
    }

    fn note(&self, warning: String) {
        self.observer.note(&format!("{}: {warning}", self.file));
    }
}
