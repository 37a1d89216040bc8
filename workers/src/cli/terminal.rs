//! What people see: tables on standard output, and logs and progress on standard error.

use std::{
    fmt,
    io::{self, IsTerminal, Write},
    sync::LazyLock,
};

use comfy_table::{Table, presets};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use juror_base::model::{Observer, harmless};
use parking_lot::Mutex;
use serde::Serialize;
use tokio_util::sync::CancellationToken;
use tracing::Level;
use tracing_subscriber::{filter::Targets, prelude::*};

/// The progress bars. Whoever writes a line holds the lock, so that no line tears a bar.
static SCREEN: LazyLock<Mutex<MultiProgress>> = LazyLock::new(Default::default);

/// How a command writes its data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

impl Format {
    /// Text is only for a person at a terminal. A pipe gets JSON, with or without `--json`.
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

    /// Formats one item of a list as a line of JSON, or else as what `text` makes of it.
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

/// Standard output, on which it is no error if the reader has left, as `| head` does. The command
/// goes on to its end, and so exits with the status that it would have had.
pub struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        ignore_broken_pipe(io::stdout().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        ignore_broken_pipe(io::stdout().flush())
    }
}

fn ignore_broken_pipe(written: io::Result<()>) -> io::Result<()> {
    written.or_else(
        |error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) },
    )
}

/// Lays rows out in aligned columns, with no borders and no control characters.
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
    SCREEN.lock().suspend(write)
}

/// The observer of a command. It shows notes and progress on standard error, and stops on Ctrl-C.
#[derive(Default)]
pub struct Terminal {
    progress: Mutex<Option<Progress>>,
}

struct Progress {
    bar: ProgressBar,
    steps: u64,
}

impl Observer for Terminal {
    fn note(&self, message: &str) {
        note(message);
    }

    fn begin(&self, total: Option<u64>) {
        let bar = progress_bar(total);
        *self.progress.lock() = (!bar.is_hidden()).then_some(Progress { bar, steps: 0 });
    }

    fn advance(&self, steps: u64, so_far: &dyn Fn() -> String) {
        if let Some(progress) = &mut *self.progress.lock() {
            progress.steps += steps;
            // A slow reader of standard output can keep the screen locked, and the caller's thread
            // also serves calls in flight. So the bar is redrawn only if that needs no wait.
            if let Some(_screen) = SCREEN.try_lock() {
                progress.bar.set_position(progress.steps);
                progress.bar.set_message(so_far());
            }
        }
    }

    fn end(&self) {
        if let Some(progress) = self.progress.lock().take() {
            progress.bar.finish_and_clear();
        }
    }

    fn stop_token(&self) -> io::Result<CancellationToken> {
        super::exit::stop_on_signal()
    }
}

/// Makes a bar, or a spinner if `total` is unknown. It is hidden unless stderr is a terminal.
fn progress_bar(total: Option<u64>) -> ProgressBar {
    let template = total.map_or("{spinner} {msg}", |_| "{bar:30} {percent:>3}%  {eta} left  {msg}");
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    SCREEN.lock().add(ProgressBar::new(total.unwrap_or(0)).with_style(style))
}

/// Sends logs to standard error.
///
/// `JUROR_LOG` sets the level, or levels by module, such as `juror=debug,lapin=info`.
/// `JUROR_LOG_FORMAT=json` writes each line as an object.
pub fn start_logging() {
    let default = || Targets::new().with_target("juror", Level::INFO);
    let asked = std::env::var("JUROR_LOG").ok().and_then(|levels| levels.parse().ok());
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(|| Stderr);
    let as_json = std::env::var("JUROR_LOG_FORMAT").is_ok_and(|format| format == "json");
    let lines = if as_json {
        lines.json().flatten_event(true).with_span_list(false).boxed()
    } else {
        lines.boxed()
    };
    tracing_subscriber::registry().with(lines).with(asked.unwrap_or_else(default)).init();
}

/// Standard error, with control characters made harmless, since a message may quote a file.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = harmless(&String::from_utf8_lossy(bytes));
        ignore_broken_pipe(beside_progress(|| io::stderr().write_all(line.as_bytes())))
            .map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
