//! What people see: tables on standard output, and logs and progress on standard error.

use std::{
    fmt,
    io::{self, IsTerminal, Write},
    sync::{LazyLock, Mutex, MutexGuard},
};

use comfy_table::{Table, presets};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use serde::Serialize;
use tokio_util::sync::CancellationToken;
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::model::{Observer, harmless};

/// Lines are written through this, so that they never tear the progress bar.
static SCREEN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// How a command writes its data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

impl Format {
    pub fn choose(json: bool) -> Self {
        if json || !io::stdout().is_terminal() { Self::Json } else { Self::Text }
    }

    /// Writes `data` as JSON, or else what `text` makes of it.
    pub fn print<T: Serialize>(self, data: &T, text: impl FnOnce(&T) -> String) -> io::Result<()> {
        let output = match self {
            Self::Json => serde_json::to_string_pretty(data)?,
            Self::Text => harmless(text(data).trim_end()),
        };
        writeln!(Stdout, "{output}")
    }

    /// One of many items: a line of JSON, or else what `text` makes of it.
    pub fn item<T: Serialize>(
        self,
        data: &T,
        text: impl FnOnce(&T) -> String,
    ) -> io::Result<String> {
        Ok(match self {
            Self::Json => serde_json::to_string(data)?,
            Self::Text => harmless(&text(data)),
        })
    }
}

/// Standard output, where a reader that has left, as `| head` does, is no error. The command goes
/// on to its end, and so to the exit status that it would have had.
pub struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_unread(io::stdout().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_unread(io::stdout().flush())
    }
}

fn unless_unread(written: io::Result<()>) -> io::Result<()> {
    written.or_else(
        |error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) },
    )
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    table.set_header(header).add_rows(rows.into_iter().map(|row| row.map(|cell| harmless(&cell))));
    table.trim_fmt()
}

/// Writes a line for people on standard error.
pub fn note(message: impl fmt::Display) {
    let _ = Stderr.write_all(format!("{message}\n").as_bytes());
}

/// Runs `write` with the progress bar out of its way.
pub fn beside_progress<T>(write: impl FnOnce() -> T) -> T {
    SCREEN.suspend(write)
}

/// Notes and a progress bar on standard error, and Ctrl-C to stop.
#[derive(Default)]
pub struct Terminal {
    bar: Mutex<Option<ProgressBar>>,
}

impl Terminal {
    fn bar(&self) -> MutexGuard<'_, Option<ProgressBar>> {
        self.bar.lock().expect("no holder panics")
    }
}

impl Observer for Terminal {
    fn note(&self, message: &str) {
        note(message);
    }

    fn begin(&self, total: Option<u64>) {
        *self.bar() = Some(progress_bar(total)).filter(|bar| !bar.is_hidden());
    }

    fn advance(&self, steps: u64, so_far: &dyn Fn() -> String) {
        if let Some(bar) = &*self.bar() {
            bar.inc(steps);
            bar.set_message(so_far());
        }
    }

    fn end(&self) {
        self.bar().take().iter().for_each(ProgressBar::finish_and_clear);
    }

    fn stop_token(&self) -> io::Result<CancellationToken> {
        super::exit::stop_on_signal()
    }
}

/// A bar, or a spinner if the length is unknown. Only a terminal shows it.
fn progress_bar(total: Option<u64>) -> ProgressBar {
    let template = total.map_or("{spinner} {msg}", |_| "{bar:30} {percent:>3}%  {eta} left  {msg}");
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    SCREEN.add(ProgressBar::new(total.unwrap_or(0)).with_style(style))
}

/// `JUROR_LOG` sets the level, or levels by module, such as `juror=debug,lapin=info`.
/// `JUROR_LOG_FORMAT=json` writes each line as an object.
pub fn start_logging() {
    let default = || Targets::new().with_target("juror", Level::INFO);
    let asked = std::env::var("JUROR_LOG").ok().and_then(|levels| levels.parse().ok());
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(|| Stderr);
    let as_json = std::env::var("JUROR_LOG_FORMAT").is_ok_and(|format| format == "json");
    let lines = if as_json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    tracing_subscriber::registry().with(lines).with(asked.unwrap_or_else(default)).init();
}

struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = harmless(&String::from_utf8_lossy(bytes));
        unless_unread(beside_progress(|| io::stderr().write_all(line.as_bytes())))
            .map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
