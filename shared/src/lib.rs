//! The parts of Juror that need no network, database or clock: jobs, rubrics, verdicts, redaction,
//! results, money, budgets, rollouts and statistics.
//!
//! To follow a job, read [`Job`], then [`Rubric::evaluate`], which prepares the questions for
//! judges, then [`Rubric::next`], which turns their answers into a score, and last [`JobResult`].

mod budget;
mod digest;
mod evaluator;
pub mod experiment;
mod job;
pub mod limits;
mod missed_failures;
mod money;
pub mod probing;
mod redact;
mod result;
mod rollout;
mod rubric;
pub mod sampling;
mod scale;
pub mod size;
mod slice;
pub mod stats;
pub mod suite;
pub mod tags;
mod template;
pub mod timestamp;
pub mod typed;
mod verdict;
mod yaml;

pub use budget::{Account, Amount, Budget, Cap, Fit, Period, Scope, WhenExhausted, Window};
pub use digest::{Digest, Hasher};
pub use evaluator::{Ask, Evaluator, PostedJob, check_schema, cosine};
pub use job::{InvalidJob, Job, JobIds, TRACE_FIELD, as_text};
pub use missed_failures::{ComparedSample, MissedFailures, MissedFailuresFinding};
pub use money::{Rates, Usage, Usd};
pub use redact::{REDACTED_TAG, RedactSettings, Redactor, without_forms};
pub use result::{Cause, CauseKind, JobResult, Lane, Part, RubricId, Status, Vote};
pub use rollout::{Rollout, Stage, Trial};
pub use rubric::{
    ClassAgreement, Conclusion, Evaluation, Example, Follows, Jury, Need, Next, Opinion, Question,
    QuestionState, Role, Rubric, RubricError, RubricFile, RubricKind, RubricRef, Setting,
    TUNING_RISK, Tuning, TuningSample,
};
pub use scale::{Category, Scale, Score};
pub use slice::{Document, Slice, SliceKind, documents};
pub use template::Prompt;
pub use verdict::{
    Answer, Answers, DraftedKind, INSTRUCTION, InvalidVerdict, ONLY_A_PROBABILITY, TypedQuestion,
    Verdict, VerdictSchema,
};

/// Configures a property test. The seed is fixed, so a failure repeats without a regression file.
#[cfg(test)]
fn seeded_cases(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(7),
        failure_persistence: None,
        ..Default::default()
    }
}
