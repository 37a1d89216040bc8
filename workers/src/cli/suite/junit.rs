//! A run as JUnit XML.

use juror_core::suite::CaseStatus;
use maud::html;

use crate::{app::suite::Run, model::harmless};

pub(super) fn of(run: &Run) -> String {
    let (tests, errors) = (run.cases.len(), run.count(CaseStatus::Error));
    let failures = run.cases.iter().filter(|case| case.status.fails()).count();
    let xml = html! {
        testsuites tests=(tests) failures=(failures) errors=(errors) {
            testsuite name=(run.suite) tests=(tests) failures=(failures) errors=(errors) {
                @for case in &run.cases {
                    @let [baseline, score, _] = case.figures();
                    testcase name=(case.id) classname=(run.suite) {
                        @if case.status.fails() {
                            failure type=(case.status) message={ (case.status) ": " (baseline) " to " (score) } { (case.why()) }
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
    // XML has no way to write control characters, or these two.
    let xml = harmless(&xml.into_string()).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{xml}\n")
}
