//! Turns one request's records into jobs, by the rules.

use std::{
    collections::{BTreeMap, HashSet},
    io::Cursor,
};

use axum::{body::Bytes, http::StatusCode};
use juror_core::{
    InvalidJob, Job, JobIds,
    limits::JOB_BYTES,
    sampling::{Chance, Rule},
    size,
    traffic::{self, Exchange, Mapping, PassedOver},
};

use super::{Refusal, bad_request, limits::LargeParts};
use crate::{
    catalog,
    files::{Content, Input},
    metrics::IntakeMetrics,
};

/// What one request may expand to: its jobs, sampled or not, and what else its records copy.
const EXPANDED_BYTES: usize = 512 << 20;

/// A job as a message, and the chance with which a rule drew it.
pub(super) type Message = (Box<str>, Option<Chance>);

pub(super) struct Routed<'a> {
    rules: &'a [Rule],
    pub(super) large: &'a LargeParts,
    ids: JobIds,
    output: Output<'a>,
}

struct Output<'a> {
    send: &'a mut dyn FnMut(Message) -> Result<(), Refusal>,
    tally: Tally,
    bytes: usize,
}

enum Failure {
    /// Why a record makes no valid job.
    Invalid(String),
    Refused(Refusal),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// It counts only if the request succeeds, since one that fails comes again.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) jobs: usize,
    pub(super) passed_over: BTreeMap<&'static str, u64>,
    matches: BTreeMap<String, u64>,
}

impl Tally {
    pub(super) fn count_in(&self, metrics: &IntakeMetrics) {
        metrics.jobs.inc_by(self.jobs as f64);
        for (cause, count) in &self.passed_over {
            metrics.passed_over.with_label_values(&[cause]).inc_by(*count as f64);
        }
        for (rule, count) in &self.matches {
            metrics.matches.with_label_values(&[rule]).inc_by(*count as f64);
        }
    }
}

impl<'a> Routed<'a> {
    pub(super) fn new(
        rules: &'a [Rule],
        large: &'a LargeParts,
        send: &'a mut dyn FnMut(Message) -> Result<(), Refusal>,
    ) -> Self {
        let output = Output { send, tally: Tally::default(), bytes: 0 };
        Self { rules, large, ids: JobIds::default(), output }
    }

    pub(super) fn into_tally(self) -> Tally {
        self.output.tally
    }

    /// Reads a body of jobs, or of any known shape.
    pub(super) fn add_records(&mut self, body: Bytes) -> Result<(), Refusal> {
        let records = Input::of("the body", Cursor::new(body)).records(&["output"], JOB_BYTES);
        let mut records = records.map_err(bad_request)?;
        while let Some(record) = records.next().map_err(bad_request)? {
            match self.add_record(record.content) {
                Ok(()) => {}
                Err(Failure::Invalid(why)) => {
                    return Err(bad_request(records.mistake(record.line, why)));
                }
                Err(Failure::Refused(refusal)) => return Err(refusal),
            }
        }
        Ok(())
    }

    /// An exporter drops a batch that is refused, so one bad span must not spoil the others.
    pub(super) fn add_span(&mut self, span: Result<Exchange, PassedOver>) -> Result<(), Refusal> {
        match span.map(|exchange| self.by_rules(&exchange)) {
            Ok(Ok(())) => {}
            Ok(Err(Failure::Refused(refusal))) => return Err(refusal),
            Ok(Err(Failure::Invalid(_))) => self.output.pass_over(PassedOver::Invalid),
            Err(why) => self.output.pass_over(why),
        }
        Ok(())
    }

    /// Counts bytes that were copied on the way to a job.
    pub(super) fn count(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.output.count(bytes)
    }

    fn add_record(&mut self, content: Content) -> Result<(), Failure> {
        let (bytes, values) = match &content {
            Content::Json(json) => (json.len(), size::most_values_in(json)),
            Content::Row(row) => row.iter().fold((0, 0), |(bytes, values), (name, cell)| {
                let cell = cell.as_str().unwrap_or_default().as_bytes();
                (bytes + name.len() + cell.len(), values + size::most_values_in(cell))
            }),
            Content::TooLarge | Content::Damaged(_) => (0, 0),
        };
        self.count(bytes)?;
        let _turn = self.large.record(bytes, values);
        let record = content.into_fields(&Mapping::default());
        traffic::read_each(
            record.map_err(|invalid| Failure::Invalid(invalid.message))?,
            &mut |exchange| {
                exchange
                    .map_err(|why| self.output.pass_over(why))
                    .map_or(Ok(()), |it| self.add_exchange(&it))
            },
        )
    }

    /// A job that names its rubric needs no rule, and a worker samples it.
    fn add_exchange(&mut self, exchange: &Exchange) -> Result<(), Failure> {
        if exchange.rubric().is_none() && !self.rules.is_empty() {
            self.count(exchange.bytes())?;
            return self.by_rules(exchange);
        }
        let mapping = Mapping::default();
        let mut jobs = exchange.each_job(None, &mapping, None, &mut self.ids);
        jobs.try_for_each(|job| self.output.add(job, None))
    }

    /// For each rubric, the first rule that matches decides.
    fn by_rules(&mut self, exchange: &Exchange) -> Result<(), Failure> {
        let mut decided = HashSet::new();
        for rule in self.rules.iter().filter(|rule| rule.matches(|name| exchange.label(name))) {
            *self.output.tally.matches.entry(rule.name.clone()).or_default() += 1;
            for rubric in rule.rubrics.iter().filter(|rubric| decided.insert(*rubric)) {
                let schema = rule.schema.as_ref();
                for job in exchange.each_job(Some(rubric), &rule.map, schema, &mut self.ids) {
                    if job.is_err() {
                        self.output.count(exchange.bytes())?;
                    }
                    self.output.add(job, Some(rule.chance()))?;
                }
            }
        }
        if decided.is_empty() {
            self.output.pass_over(PassedOver::NoRule);
        }
        Ok(())
    }
}

impl Output<'_> {
    fn add(
        &mut self,
        job: Result<Result<Job, InvalidJob>, PassedOver>,
        chance: Option<Chance>,
    ) -> Result<(), Failure> {
        let Ok(job) = job.map_err(|why| self.pass_over(why)) else { return Ok(()) };
        let job = job.map_err(|invalid| Failure::Invalid(invalid.message))?;
        self.count(size::of_job_as_text(&job))?;
        if chance.is_some_and(|chance| !chance.takes(&job.id, job.session.as_deref())) {
            self.pass_over(PassedOver::SampledOut);
            return Ok(());
        }
        (self.send)((catalog::message(&job).map_err(Failure::Invalid)?.into(), chance))?;
        self.tally.jobs += 1;
        Ok(())
    }

    fn count(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.bytes += bytes;
        if self.bytes <= EXPANDED_BYTES {
            return Ok(());
        }
        let why = format!(
            "the body makes more than the limit of {} MiB of jobs; send less at a time",
            EXPANDED_BYTES >> 20
        );
        Err(Refusal(StatusCode::PAYLOAD_TOO_LARGE, why))
    }

    fn pass_over(&mut self, why: PassedOver) {
        *self.tally.passed_over.entry(why.as_str()).or_default() += 1;
    }
}
