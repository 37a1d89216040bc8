//! A file of jobs, or of traffic in a shape that gives jobs.

use std::{path::PathBuf, sync::Arc};

use juror_core::{
    InvalidJob, Job, JobIds,
    limits::JOB_BYTES,
    size,
    traffic::{self, Mapping},
};
use tokio::sync::mpsc;

use super::{Content, Input, batch::Requests, records::Record, warnings::InputWarnings};
use crate::model::{Observer, Result};

/// A table's header has one of these, unless a mapping names the output's column.
const COLUMNS: [&str; 3] = ["output", "call_type", "response"];

/// Reading runs this many slots ahead. A job takes one, and one more for each `SLOT_BYTES` of it.
const SLOTS: usize = 64;
const SLOT_BYTES: usize = 256 << 10;
/// Jobs up to this size are bounded well enough by their number.
const SMALL_JOB_BYTES: usize = 64 << 10;

/// `None` only takes up a slot.
type Slot = Result<Option<Line>>;

/// How to read a file's records.
#[derive(Clone, Default)]
pub struct ReadOptions {
    /// Job fields, and where in a record to take each from.
    pub map: Vec<(String, String)>,
    /// The input of the OpenAI batch whose output the file is.
    pub requests: Option<PathBuf>,
}

/// One job of a file.
pub struct Line {
    /// Where its record starts.
    pub number: u64,
    /// How much of the file was read for it, or half its memory if it is far larger than that.
    pub bytes: usize,
    pub job: Result<Job, InvalidJob>,
}

/// A file or standard input, read ahead on a thread of its own.
pub struct JobFile {
    /// For messages.
    pub name: String,
    pub bytes: Option<u64>,
    lines: mpsc::Receiver<Slot>,
}

impl JobFile {
    /// `-` is standard input. `rubric` replaces each job's own.
    pub fn open(
        path: &std::path::Path,
        rubric: Option<String>,
        reading: &ReadOptions,
        observer: Arc<dyn Observer>,
    ) -> Result<Self> {
        let (input, reading) = (Input::open(path)?, reading.clone());
        let (name, bytes) = (input.name.clone(), input.bytes);
        let (sender, lines) = mpsc::channel(SLOTS);
        std::thread::Builder::new().stack_size(crate::model::STACK_BYTES).spawn(move || {
            if let Err(error) = read(input, rubric.as_deref(), reading, observer, &sender) {
                let _ = sender.blocking_send(Err(error));
            }
        })?;
        Ok(Self { name, bytes, lines })
    }

    pub async fn next(&mut self) -> Result<Option<Line>> {
        while let Some(slot) = self.lines.recv().await {
            if let Some(line) = slot? {
                return Ok(Some(line));
            }
        }
        Ok(None)
    }
}

fn read(
    input: Input,
    rubric: Option<&str>,
    reading: ReadOptions,
    observer: Arc<dyn Observer>,
    sender: &mpsc::Sender<Slot>,
) -> Result<()> {
    let mapping = Mapping(reading.map.into_iter().collect());
    let output = mapping.output_column();
    let columns = [&output, output.split(['.', '[']).next().unwrap_or_default()];
    let mut file = input.records(&[&columns[..], &COLUMNS].concat(), JOB_BYTES)?;
    let requests = reading.requests.as_deref().map(Requests::read).transpose()?;
    let (mut ids, mut warnings, mut bytes) =
        (JobIds::default(), InputWarnings::new(&file.name, &mapping, observer), 0);
    while let Some(Record { line, bytes: more, content }) = file.next()? {
        bytes += more;
        if matches!(&content, Content::Row(row) if row.get(&output).is_some_and(|cell| cell == ""))
        {
            warnings.empty_row(line);
        }
        let fields = content.into_fields(&mapping);
        warnings.lacks_requests |= requests.is_none()
            && fields
                .as_ref()
                .is_ok_and(|it| traffic::batch_id(it).is_some() && !it.contains_key("request"));
        let mut send =
            |job| send(sender, Line { number: line, bytes: std::mem::take(&mut bytes), job });
        let sent = match fields.and_then(|fields| Requests::join(requests.as_ref(), fields)) {
            Err(invalid) => send(Err(invalid)),
            Ok(record) => traffic::read_each(record, &mut |exchange| {
                let Ok(exchange) = exchange.map_err(|why| warnings.pass_over(why)) else {
                    return Ok(());
                };
                warnings.see(&exchange);
                let jobs = exchange.each_job(rubric, &mapping, None, &mut ids);
                jobs.filter_map(|job| job.map_err(|why| warnings.pass_over(why)).ok())
                    .try_for_each(&mut send)
            }),
        };
        if sent.is_err() {
            return Ok(());
        }
    }
    warnings.tell();
    Ok(())
}

struct NoReader;

/// A job can be far larger than its part of the file: its values are tiny, or other jobs copy the same.
fn send(sender: &mpsc::Sender<Slot>, mut line: Line) -> Result<(), NoReader> {
    let memory = line.job.as_ref().map_or(0, size::of_job);
    if memory > SMALL_JOB_BYTES {
        line.bytes = line.bytes.max(memory / 2);
    }
    let padding = (0..(memory / SLOT_BYTES).min(SLOTS + 1)).map(|_| None);
    let mut slots = [Some(line)].into_iter().chain(padding);
    slots.try_for_each(|slot| sender.blocking_send(Ok(slot)).map_err(|_| NoReader))
}
