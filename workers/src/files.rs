//! Reading users' files: small ones whole, and files of jobs line by line.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use juror_core::{
    InvalidJob, Job, JobIds,
    limits::{FILE_BYTES, JOB_BYTES},
};
use tokio::sync::mpsc;

use crate::exit::bad_input;

/// Drops a byte-order mark and converts UTF-16. Invalid UTF-8 passes, for the parser to refuse.
fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// Reads a config or rubric file.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let read = || {
        let mut bytes = Vec::new();
        decoded(File::open(path)?).take(FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > FILE_BYTES {
            return Err(io::Error::other(format!(
                "larger than the limit of {} MiB",
                FILE_BYTES >> 20
            )));
        }
        String::from_utf8(bytes).map_err(|error| {
            let line = line_of(error.as_bytes(), error.utf8_error().valid_up_to());
            io::Error::other(format!("line {line} is not UTF-8; save the file as UTF-8"))
        })
    };
    read().map_err(|error| bad_input(format!("{}: {error}", path.display())))
}

/// The number of the line that holds byte `offset`.
pub fn line_of(text: &[u8], offset: usize) -> usize {
    text.iter().take(offset).filter(|byte| **byte == b'\n').count() + 1
}

/// One line of a file of jobs.
pub struct Line {
    pub number: u64,
    /// Its length, with that of any blank lines before it.
    pub bytes: usize,
    pub job: Result<Job, InvalidJob>,
}

/// A JSON Lines file, or standard input, read ahead on a thread of its own.
pub struct JobFile {
    /// For messages.
    pub name: String,
    pub bytes: Option<u64>,
    lines: mpsc::Receiver<io::Result<Line>>,
}

impl JobFile {
    /// `-` is standard input. `rubric` replaces each job's own.
    pub fn open(path: &Path, rubric: Option<String>) -> anyhow::Result<Self> {
        let (name, bytes, source): (_, _, Box<dyn Read + Send>) = if path == Path::new("-") {
            ("standard input".to_owned(), None, Box::new(io::stdin()))
        } else {
            let name = path.display().to_string();
            let file = File::open(path).map_err(|error| bad_input(format!("{name}: {error}")))?;
            let bytes =
                file.metadata().ok().filter(|about| about.is_file()).map(|about| about.len());
            (name, bytes, Box::new(file))
        };
        let (sender, lines) = mpsc::channel(16);
        let reader = std::thread::Builder::new().stack_size(crate::STACK_BYTES);
        reader.spawn(move || {
            let mut lines = Lines::new(BufReader::with_capacity(64 << 10, decoded(source)));
            while let Some(mut line) = lines.next().transpose() {
                if let (Ok(Line { job: Ok(job), .. }), Some(rubric)) = (&mut line, &rubric) {
                    job.set_rubric(rubric);
                }
                let failed = line.is_err();
                if sender.blocking_send(line).is_err() || failed {
                    break;
                }
            }
        })?;
        Ok(Self { name, bytes, lines })
    }

    pub async fn next(&mut self) -> anyhow::Result<Option<Line>> {
        let line = self.lines.recv().await.transpose();
        line.map_err(|error| bad_input(format!("{}: {error}", self.name)))
    }
}

struct Lines<R> {
    source: R,
    ids: JobIds,
    number: u64,
    buffer: Vec<u8>,
}

impl<R: BufRead> Lines<R> {
    fn new(source: R) -> Self {
        Self { source, ids: JobIds::default(), number: 0, buffer: Vec::new() }
    }

    fn next(&mut self) -> io::Result<Option<Line>> {
        const MOST: usize = JOB_BYTES + "\r\n".len();
        let mut bytes = 0;
        loop {
            self.buffer.clear();
            let read = (&mut self.source).take(MOST as u64).read_until(b'\n', &mut self.buffer)?;
            if read == 0 {
                return Ok(None);
            }
            self.number += 1;
            bytes += read;
            let job = if read == MOST && !self.buffer.ends_with(b"\n") {
                bytes += self.source.skip_until(b'\n')?;
                Err(InvalidJob::too_large())
            } else if self.buffer.trim_ascii().is_empty() {
                continue;
            } else {
                // Files joined with `cat` keep their byte-order marks, at the start of a line.
                let line = self.buffer.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.buffer);
                Job::decode(line.trim_ascii_end(), &mut self.ids)
            };
            return Ok(Some(Line { number: self.number, bytes, job }));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line's number, and its job's id or `!`.
    fn read(bytes: &[u8]) -> Vec<(u64, String)> {
        let mut lines = Lines::new(BufReader::new(decoded(bytes)));
        let lines = std::iter::from_fn(|| lines.next().unwrap());
        lines.map(|line| (line.number, line.job.map_or("!".to_owned(), |job| job.id))).collect()
    }

    const CLEAN: &str = "{\"id\": \"é\", \"output\": \"\"}\n\n{\"id\": \"b\", \"output\": \"\"}\n";

    #[test]
    fn files_as_editors_save_them_read_like_clean_ones() {
        let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [
            CLEAN.into(),
            CLEAN.trim_end().into(),
            CLEAN.replace('\n', " \r\n").into_bytes(),
            format!("\u{feff}{}", CLEAN.replace("\n{", "\n\u{feff}{")).into_bytes(),
            utf16,
        ] {
            assert_eq!(read(&saved), [(1, "é".to_owned()), (3, "b".to_owned())]);
        }
    }

    #[test]
    fn a_bad_or_oversized_line_spoils_only_itself() {
        let long = format!("{{\"output\": \"{}\"}}\n", "x".repeat(JOB_BYTES + 100));
        let file = [b"{\"output\": \"\xe9\"}\n", long.as_bytes(), CLEAN.as_bytes()].concat();
        let lines: Vec<_> = read(&file).into_iter().map(|(n, id)| format!("{n}{id}")).collect();
        assert_eq!(lines, ["1!", "2!", "3é", "5b"]);
    }
}
