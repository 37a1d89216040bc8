//! Writes a suite's report as JUnit XML, which CI systems show as test results.

use juror_base::model::harmless;
use juror_core::suite::CaseStatus;
use maud::html;

use crate::app::suite::{CaseReport, SuiteReport};

pub(super) fn of(run: &SuiteReport) -> String {
    let tests = run.cases.len();
    let errors = run.count(CaseStatus::Error);
    let failures = run.cases.iter().filter(|case| case.status.fails()).count();
    let xml = html! {
        testsuites tests=(tests) failures=(failures) errors=(errors) {
            testsuite name=(run.suite) tests=(tests) failures=(failures) errors=(errors) {
                @for case in &run.cases {
                    testcase name=(case.id) classname=(run.suite) {
                        @if case.status.fails() {
                            failure type=(case.status) message=(failure_message(case)) { (case.why()) }
                        } @else if case.status == CaseStatus::Error {
                            error message="It could not be scored" { (case.why()) }
                        }
                        @if let Some(output) = &case.output { system-out { (output) } }
                    }
                }
                @if !run.warnings.is_empty() { system-err { (run.warnings.join("\n")) } }
            }
        }
    };
    // XML has no way to write control characters, or U+FFFE and U+FFFF.
    let xml = harmless(&xml.into_string()).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{xml}\n")
}

fn failure_message(case: &CaseReport) -> String {
    let [baseline, score, _] = case.figures();
    match case.status {
        CaseStatus::NoReply => {
            "no_reply: the application gave no reply that could be scored".to_owned()
        }
        CaseStatus::Failed => format!("failed: {score}, with no baseline"),
        status => format!("{status}: {baseline} to {score}"),
    }
}
