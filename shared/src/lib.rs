//! What Juror knows without touching a network, a database or a clock: jobs, rubrics, verdicts,
//! results, money and budgets.

mod budget;
mod digest;
mod evaluator;
mod job;
pub mod limits;
mod money;
mod result;
mod rubric;
mod scale;
mod template;
mod verdict;

pub use budget::{Account, Amount, Budget, Cap, Fit, Period, Scope, WhenExhausted, Window};
pub use digest::{Digest, Hasher};
pub use evaluator::EvaluatorKind;
pub use job::{InvalidJob, Job, JobIds};
pub use money::{Rates, Usage, Usd};
pub use result::{Cause, CauseKind, JobResult, Lane, Part, RubricId, Status};
pub use rubric::{Evaluation, Example, Role, Rubric, RubricError, RubricFile, RubricRef};
pub use scale::{Category, Scale, Score};
pub use template::Prompt;
pub use verdict::{InvalidVerdict, Verdict, VerdictSchema};
