//! A file of jobs, or of traffic in a shape that gives jobs.

use std::{
    cell::RefCell,
    path::{Path, PathBuf},
    sync::Arc,
};

use juror_base::{
    config::Config,
    model::{Error, Observer, Result},
};
use juror_core::{InvalidJob, Job, Redactor, Rubric, RubricRef, size};
use juror_traffic::{Event, Mapping, Routing, Rule, RuleScope, Subject, lacks_what_is_read};
use tokio::sync::mpsc;

use super::{
    Input, InputWarnings, Location, TrafficReader,
    warnings::{CauseCount, PassedOver},
};

/// The capacity of the channel from the reading thread. A job takes one slot, and one more for each
/// `SLOT_BYTES` of its memory, so the channel bounds memory as well as the number of jobs.
const SLOTS: usize = 64;
const SLOT_BYTES: usize = 256 << 10;
/// Up to this size a job's memory is ignored in [`Line::bytes`], since a limit on the number of
/// jobs bounds it well enough.
const SMALL_JOB_BYTES: usize = 64 << 10;

/// An item in the channel from the reading thread. `None` is padding that follows a large job.
type Slot = Result<Option<Line>>;

/// How to read a file's records.
#[derive(Clone, Default)]
pub struct ReadOptions {
    /// The user's `--map`: pairs of a job's field and the path in a record to take it from.
    pub map: Vec<(String, String)>,
    /// The input file of an OpenAI batch, if the file being read is that batch's output.
    pub requests: Option<PathBuf>,
    /// Whether each span, each trace or each session makes a job.
    pub scope: RuleScope,
    /// Whether each tool call is a job, whatever the rubric.
    pub tool_calls: bool,
}

/// One job of a file.
pub struct Line {
    /// The line on which the job's record starts.
    pub number: u64,
    /// How many bytes of the file were read for this job. For a large job it is at least half the
    /// job's memory, so that callers can bound memory by it.
    pub bytes: usize,
    pub job: Result<Job, InvalidJob>,
}

/// The jobs of a file or of standard input, which a separate thread reads ahead.
pub struct JobFile {
    /// The name by which messages refer to the file.
    pub name: String,
    /// The size of the file, if that is known. See [`Input::bytes`].
    pub bytes: Option<u64>,
    lines: mpsc::Receiver<Slot>,
    observer: Arc<dyn Observer>,
    /// If set, traces and sessions that lack what this rubric reads are passed over.
    rubric: Option<Arc<Rubric>>,
    passed_over: PassedOver,
}

impl JobFile {
    /// Opens `path`, where `-` is standard input. `rubric` replaces each job's own rubric.
    pub fn open(
        path: &Path,
        rubric: Option<String>,
        reading: &ReadOptions,
        redactor: Redactor,
        observer: Arc<dyn Observer>,
    ) -> Result<Self> {
        Self::open_with_rule(path, reading.rule(rubric), reading, redactor, observer)
    }

    /// Like [`JobFile::open`], but with the config's redaction, and with the limit on evidence of
    /// the config's first rule for this scope and rubric. A trace then makes the same job as it
    /// would live.
    pub fn open_with_config(
        config: &Config,
        path: &Path,
        rubric: Option<String>,
        reading: &ReadOptions,
        observer: Arc<dyn Observer>,
    ) -> Result<Self> {
        let name = rubric.as_ref().and_then(|it| it.parse::<RubricRef>().ok()).map(|it| it.name);
        let is_for_the_rubric = |rule: &&Rule| {
            rule.scope == reading.scope && rule.references().any(|named| Some(named.name) == name)
        };
        let live_rule = config.rules.iter().find(is_for_the_rubric);
        let mut rule = reading.rule(rubric);
        rule.max_evidence_bytes = live_rule.and_then(|rule| rule.max_evidence_bytes);
        Self::open_with_rule(path, rule, reading, config.redactor.clone(), observer)
    }

    /// Opens `path`, and starts the thread that turns its records into jobs by `rule`.
    fn open_with_rule(
        path: &Path,
        rule: Rule,
        reading: &ReadOptions,
        redactor: Redactor,
        observer: Arc<dyn Observer>,
    ) -> Result<Self> {
        let input = Input::open(path)?;
        let name = input.name.clone();
        let bytes = input.bytes;
        let requests = reading.requests.clone();
        let warnings = InputWarnings::new(&name, &rule.map, observer.clone());
        let (sender, lines) = mpsc::channel(SLOTS);
        std::thread::Builder::new().stack_size(juror_base::model::STACK_BYTES).spawn(
            move || {
                let routing = Routing::for_a_file(rule, redactor);
                if let Err(error) =
                    read(input, &routing, requests.as_deref(), warnings.into(), &sender)
                {
                    // The send fails only if the `JobFile` was dropped, and then nobody needs the
                    // error.
                    let _ = sender.blocking_send(Err(error));
                }
            },
        )?;
        Ok(Self { name, bytes, lines, observer, rubric: None, passed_over: PassedOver::default() })
    }

    /// From now on, passes over the traces and sessions that lack what `rubric` reads.
    pub fn pass_over_unfit_for(&mut self, rubric: Option<Arc<Rubric>>) {
        self.rubric = rubric;
    }

    /// The next job, or `None` at the end of the file, where it reports how many it passed over.
    pub async fn next(&mut self) -> Result<Option<Line>> {
        let mut bytes_passed_over = 0;
        while let Some(slot) = self.lines.recv().await {
            let Some(line) = slot? else { continue };
            let job_and_rubric = line.job.as_ref().ok().zip(self.rubric.as_ref());
            let Some(why) = job_and_rubric.and_then(|(job, it)| lacks_what_is_read(job, it)) else {
                return Ok(Some(Line { bytes: line.bytes + bytes_passed_over, ..line }));
            };
            bytes_passed_over += line.bytes;
            self.passed_over.add(why);
        }
        for CauseCount { count, first } in std::mem::take(&mut self.passed_over).by_cause() {
            let note = format!("passed over {count} {}: {}", first.cause.as_str(), first.message);
            self.observer.note(&format!("{}: {note}", self.name));
        }
        Ok(None)
    }
}

impl ReadOptions {
    fn rule(&self, rubric: Option<String>) -> Rule {
        let mapping = Mapping(self.map.iter().cloned().collect());
        Rule::for_a_file(rubric, mapping, self.scope, self.tool_calls)
    }
}

/// The work of the reading thread: it sends each job of `input`, and then reports the warnings.
fn read(
    input: Input,
    routing: &Routing,
    requests: Option<&Path>,
    warnings: RefCell<InputWarnings>,
    sender: &mpsc::Sender<Slot>,
) -> Result<()> {
    let mut reader = TrafficReader::new(routing, requests)?;
    // The bytes of records that make no job are counted towards the next job.
    let mut bytes = 0;
    let mut emit = |event: Event<'_>, _: Subject<'_>, location: Location| {
        bytes += location.bytes;
        let job = match event {
            Event::Job(job, _) => Ok(job),
            Event::Invalid(invalid) => Err(invalid),
            Event::PassedOver(why) => {
                warnings.borrow_mut().pass_over(why);
                return Ok(());
            }
            Event::Withdrawal(..) | Event::Waiting(_) | Event::Matched(_) | Event::Copied(_) => {
                return Ok(());
            }
        };
        job.iter().for_each(|job| warnings.borrow_mut().see(job));
        send(sender, Line { number: location.line, bytes: std::mem::take(&mut bytes), job })
    };
    reader.read(input, &warnings, &mut emit)?;
    reader.finish(&mut emit)?;
    warnings.into_inner().report();
    Ok(())
}

/// Sends a job, followed by padding in proportion to its memory. A job can be far larger than its
/// part of the file, if it has many tiny values or copies text that other jobs share.
fn send(sender: &mpsc::Sender<Slot>, mut line: Line) -> Result<()> {
    let memory = line.job.as_ref().map_or(0, size::of_job);
    if memory > SMALL_JOB_BYTES {
        line.bytes = line.bytes.max(memory / 2);
    }
    let padding = (0..(memory / SLOT_BYTES).min(SLOTS + 1)).map(|_| None);
    let mut slots = [Some(line)].into_iter().chain(padding);
    slots.try_for_each(|slot| {
        sender.blocking_send(Ok(slot)).map_err(|_| Error::unavailable("nobody reads on"))
    })
}
