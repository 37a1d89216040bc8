//! A file of jobs.

use std::path::Path;

use juror_core::{InvalidJob, Job, JobIds, limits::JOB_BYTES};
use tokio::sync::mpsc;

use super::{Content, Input};

/// One record of a file of jobs.
pub struct Line {
    pub number: u64,
    /// Its length, with that of any blank lines before it.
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
    pub fn open(path: &Path, rubric: Option<String>) -> anyhow::Result<Self> {
        let input = Input::open(path)?;
        let (name, bytes) = (input.name.clone(), input.bytes);
        let (sender, lines) = mpsc::channel(16);
        std::thread::Builder::new().stack_size(crate::STACK_BYTES).spawn(move || {
            if let Err(error) = read(input, rubric.as_deref(), &sender) {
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
    sender: &mpsc::Sender<anyhow::Result<Line>>,
) -> anyhow::Result<()> {
    let (mut file, mut ids) = (input.records(&["output"], JOB_BYTES)?, JobIds::default());
    while let Some(record) = file.next()? {
        let mut job = match record.content {
            Content::Json(json) => Job::decode(&json, &mut ids),
            Content::Row(row) => Job::from_fields(row, &mut ids),
            Content::TooLarge => Err(InvalidJob::too_large()),
            Content::Damaged(why) => Err(InvalidJob::unreadable(why)),
        };
        if let (Ok(job), Some(rubric)) = (&mut job, rubric) {
            job.set_rubric(rubric);
        }
        if sender.blocking_send(Ok(Line { number: record.line, bytes: record.bytes, job })).is_err()
        {
            break;
        }
    }
    Ok(())
}
