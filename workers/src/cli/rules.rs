//! The flags and the output of `juror rules test`.

use std::{
    io::{BufWriter, Write},
    path::PathBuf,
};

use juror_base::model::{Result, counted};
use juror_core::{as_text, limits::clip};
use serde_json::Value;

use super::{
    exit::Exit,
    terminal::{self, Format},
};
use crate::app::{
    App,
    rules::{self, Finding, Outcome, Tested},
};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show what each span becomes under the config's rules and redaction, or why it gives no job
    Test {
        /// OTLP bodies as protobuf or JSON, such as `serve --capture` saves, or any known export
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
}

pub(super) fn run(Command::Test { files }: Command, app: &App, format: Format) -> Result<Exit> {
    let mut output = BufWriter::new(terminal::Stdout);
    let show = |finding: &Finding<'_>| writeln!(output, "{}", format.item(finding, describe)?);
    let tested = rules::test(app, &files, show);
    output.flush()?;
    let Tested { jobs, passed_over, idle_rules } = tested?;
    terminal::note(format_args!(
        "{}, {passed_over} passed over. Nothing was sent or stored.",
        counted(jobs, "job")
    ));
    for rule in idle_rules {
        terminal::note(format_args!("The rule `{rule}` matched nothing."));
    }
    Ok(Exit::Done)
}

/// Describes a finding on one line, followed for a job by a line for each field.
fn describe(Finding { outcome, about }: &Finding<'_>) -> String {
    let (rule, job) = match outcome {
        Outcome::PassedOver { passed_over, message } => {
            return format!("{:<12} {message}", passed_over.as_str());
        }
        Outcome::Job { rule, job } => {
            (rule.map(|rule| format!(", by the rule `{rule}`")).unwrap_or_default(), job)
        }
    };
    let line = |value: &Value| {
        let text = as_text(value);
        clip(&text.replace('\n', " "), 160)
    };
    // An item of a list is a step of a trace, a message, a turn of a session, or a plain value.
    let item = |item: &Value| match (item.get("kind").or(item.get("role")), item.get("trace_id")) {
        (Some(kind), _) if item.get("name").is_some() => {
            let gave = [&item["error"], &item["output"]].into_iter().find(|it| !it.is_null());
            format!(
                "{} {}{}",
                line(kind),
                line(&item["name"]),
                gave.map(|it| format!(" -> {}", line(it))).unwrap_or_default()
            )
        }
        (Some(role), _) => format!("{}: {}", line(role), line(&item["content"])),
        (_, Some(_)) => format!("{} -> {}", line(&item["input"]), line(&item["output"])),
        _ => line(item),
    };
    let mut text = format!("job          {about}: {}{rule}", line(&job["rubric"]));
    let shown = job
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| !["id", "rubric", "timestamp"].contains(&name.as_str()));
    for (name, value) in shown {
        let lines = value
            .as_array()
            .map_or_else(|| vec![line(value)], |all| all.iter().map(item).collect());
        text += &format!("\n    {name:<8} {}", lines.join("\n             "));
    }
    text
}
