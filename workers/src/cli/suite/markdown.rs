//! Writes a suite's report as Markdown, for a comment on a pull request.

use juror_base::model::harmless;
use juror_core::{limits::clip, suite::CaseStatus};

use crate::app::suite::{CaseReport, SuiteReport};

/// The longest comment. GitHub refuses one of more than 65,536 characters.
const COMMENT_BYTES: usize = 60_000;
/// Where the table is cut, to leave room for the details of the cases that did not pass.
const TABLE_BYTES: usize = 25_000;
/// How much of one reply or reason is shown.
const SHOWN_BYTES: usize = 1000;

pub(super) fn of(run: &SuiteReport) -> String {
    // The worst cases come first, so that they are the last to be cut.
    let mut cases: Vec<_> = run.cases.iter().collect();
    cases.sort_by_key(|case| case.status);
    let warnings: String =
        run.warnings.iter().map(|warning| format!("> [!WARNING]\n> {warning}\n\n")).collect();
    let mut text = format!(
        "### Juror: {}\n\n{}\n\n{warnings}| Case | Status | Baseline | Score | Change | By rubric |\n|---|---|---|---|---|---|\n",
        code(&run.suite),
        run.headline()
    );
    let row = |case: &&CaseReport| {
        format!(
            "| {} | {} | {} | {} |\n",
            code(&case.id),
            case.marked_status(),
            case.figures().join(" | "),
            inert(&case.by_rubric())
        )
    };
    append(&mut text, cases.iter().map(row), TABLE_BYTES);
    cases.retain(|case| case.status != CaseStatus::Pass);
    append(&mut text, cases.into_iter().map(details), COMMENT_BYTES);
    text
}

/// Appends pieces while `text` stays within `limit`, and then says how many are left out.
fn append(text: &mut String, mut pieces: impl ExactSizeIterator<Item = String>, limit: usize) {
    while let Some(piece) = pieces.next() {
        if text.len() + piece.len() > limit {
            return text.push_str(&format!("\n{} more do not fit here.\n", pieces.len() + 1));
        }
        text.push_str(&piece);
    }
}

/// A collapsible section with a case's reasons, and its reply beside the baseline's.
fn details(case: &CaseReport) -> String {
    let block = |text: &Option<String>| {
        format!("<td><pre>{}</pre></td>", inert(text.as_deref().unwrap_or_default()))
    };
    let outputs = match case.output {
        Some(_) => format!(
            "<table><tr><th>Baseline</th><th>Now</th></tr><tr>{}{}</tr></table>",
            block(&case.baseline_output),
            block(&case.output)
        ),
        None => String::new(),
    };
    let open = if case.status.fails() { " open" } else { "" };
    format!(
        "\n<details{open}><summary>{} {}</summary><pre>{}</pre>{outputs}</details>\n",
        case.marked_status(),
        code(&case.id),
        inert(&case.why())
    )
}

fn code(text: &str) -> String {
    format!("<code>{}</code>", inert(text))
}

/// Escapes untrusted text onto one line, with nothing that Markdown or HTML would interpret. An `@`
/// is followed by a zero-width space, since some renderers notify a mention even inside code.
fn inert(text: &str) -> String {
    let escape = |c: char| match c {
        '@' => "@&#8203;".to_owned(),
        ' ' | ',' | '.' | '-' | '?' | '\'' | '"' | '{' | '}' | '(' | ')' => c.to_string(),
        _ if c.is_ascii_punctuation() || c.is_whitespace() => format!("&#{};", u32::from(c)),
        _ => c.to_string(),
    };
    harmless(&clip(text, SHOWN_BYTES)).chars().map(escape).collect()
}
