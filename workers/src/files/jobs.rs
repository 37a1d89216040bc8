//! A file of jobs, or of traffic in a shape that gives jobs.

use std::{collections::BTreeMap, path::PathBuf};

use juror_core::{
    InvalidJob, Job, JobIds,
    limits::JOB_BYTES,
    traffic::{self, Mapping, PassedOver},
};
use tokio::sync::mpsc;

use super::{Input, batch::Requests};
use crate::terminal;

/// A table's header has one of these, unless a mapping names the output's column.
const COLUMNS: [&str; 3] = ["output", "call_type", "response"];

/// How to read a file's records.
#[derive(clap::Args, Clone, Default)]
pub struct Reading {
    /// Take a job's field from elsewhere in the record, as in output=response.text
    #[arg(long, value_name = "FIELD=PATH", value_parser = pair)]
    map: Vec<(String, String)>,
    /// The input of the OpenAI batch whose output this is
    #[arg(long, value_name = "FILE")]
    requests: Option<PathBuf>,
}

/// Reads `NAME=VALUE`.
pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .ok_or("write it as NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

/// One job of a file.
pub struct Line {
    /// Where its record starts.
    pub number: u64,
    /// How much of the file was read for it.
    pub bytes: usize,
    pub job: Result<Job, InvalidJob>,
}

/// A file or standard input, read ahead on a thread of its own.
pub struct JobFile {
    /// For messages.
    pub name: String,
    pub bytes: Option<u64>,
    lines: mpsc::Receiver<anyhow::Result<Line>>,
}

impl JobFile {
    /// `-` is standard input. `rubric` replaces each job's own.
    pub fn open(
        path: &std::path::Path,
        rubric: Option<String>,
        reading: &Reading,
    ) -> anyhow::Result<Self> {
        let (input, reading) = (Input::open(path)?, reading.clone());
        let (name, bytes) = (input.name.clone(), input.bytes);
        let (sender, lines) = mpsc::channel(64);
        std::thread::Builder::new().stack_size(crate::STACK_BYTES).spawn(move || {
            if let Err(error) = read(input, rubric.as_deref(), reading, &sender) {
                let _ = sender.blocking_send(Err(error));
            }
        })?;
        Ok(Self { name, bytes, lines })
    }

    pub async fn next(&mut self) -> anyhow::Result<Option<Line>> {
        self.lines.recv().await.transpose()
    }
}

fn read(
    input: Input,
    rubric: Option<&str>,
    reading: Reading,
    sender: &mpsc::Sender<anyhow::Result<Line>>,
) -> anyhow::Result<()> {
    let mapping = Mapping(reading.map.into_iter().collect());
    let mapped = mapping.0.get("output").map(|path| path.to_lowercase());
    let mapped =
        mapped.iter().flat_map(|path| [path, path.split(['.', '[']).next().unwrap_or(path)]);
    let mut file = input.records(&mapped.chain(COLUMNS).collect::<Vec<_>>(), JOB_BYTES)?;
    let requests = reading.requests.as_deref().map(Requests::read).transpose()?;
    let (mut ids, mut passed, mut bytes) =
        (JobIds::default(), BTreeMap::<PassedOver, u64>::new(), 0);
    while let Some(record) = file.next()? {
        bytes += record.bytes;
        let fields = record
            .content
            .into_fields(&mapping)
            .and_then(|fields| Requests::join(requests.as_ref(), fields));
        let mut jobs = Vec::new();
        match fields.map(traffic::read) {
            Err(invalid) => jobs.push(Ok(Err(invalid))),
            Ok(exchanges) => {
                for exchange in exchanges {
                    jobs.extend(exchange.map_or_else(
                        |why| vec![Err(why)],
                        |it| it.jobs(rubric, &mapping, None, &mut ids),
                    ));
                }
            }
        }
        for job in jobs {
            let job = match job {
                Ok(job) => job,
                Err(why) => {
                    *passed.entry(why).or_default() += 1;
                    continue;
                }
            };
            if sender
                .blocking_send(Ok(Line {
                    number: record.line,
                    bytes: std::mem::take(&mut bytes),
                    job,
                }))
                .is_err()
            {
                return Ok(());
            }
        }
    }
    if !passed.is_empty() {
        let counts: Vec<_> =
            passed.iter().map(|(why, count)| format!("{count} {}", why.as_str())).collect();
        terminal::note(format_args!("{}: passed over {}", file.name, counts.join(", ")));
    }
    Ok(())
}
