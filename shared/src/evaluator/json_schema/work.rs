//! Bounds the time and the memory of one schema check.
//!
//! The validator has no limits and cannot be told to stop. So the code that it calls back keeps
//! count in thread-local variables, and stops it by unwinding to [`run`].

use std::{
    cell::{Cell, RefCell},
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::Arc,
};

use serde_json::Value;

use super::{compile::objects, patterns::Patterns};
use crate::{limits::SCHEMA_STEPS, size};

/// How many unions may be visited in order to list one value's violations.
const UNIONS: u32 = 20_000;
/// Once violations take this much memory, the check is "cut short": arrays and objects pretend to
/// have no more items, so that the validator returns the violations that it has. At twice this
/// much, the validator is stopped.
const VIOLATION_BYTES: usize = 32 << 20;
/// The memory of a violation that quotes nothing.
const BARE_VIOLATION_BYTES: usize = 400;
/// Marks the value of each violation that is raised after the check was cut short. Such a violation
/// may be caused by the hidden items, so it is not reported.
const PAST_THE_CUT: &str = "\0past the cut";

thread_local! {
    static STEPS_LEFT: Cell<u64> = const { Cell::new(u64::MAX) };
    static UNIONS_LEFT: Cell<u32> = const { Cell::new(0) };
    static VIOLATIONS: Cell<usize> = const { Cell::new(0) };
    static COSTS: RefCell<Option<Arc<Costs>>> = const { RefCell::new(None) };
}

/// Why the validator was stopped.
pub(super) enum Stopped {
    /// Listing the violations visited too many unions.
    Unions,
    /// The violations took too much memory.
    Violations,
    /// The value's validity is not known, for the given reason.
    Unchecked(String),
}

/// The properties of a schema that make a check more expensive.
pub(super) struct Costs {
    pub(super) patterns: Arc<Patterns>,
    /// The most bytes of the schema that one violation can copy.
    quoted_bytes: usize,
    /// Whether a violation's message can need the length of its array.
    pub(super) counts_items: bool,
}

impl Costs {
    pub(super) fn of(schema: &Value, patterns: Arc<Patterns>) -> Self {
        let quoted = objects(schema).flatten().map(|(keyword, value)| match &**keyword {
            "const" | "not" | "pattern" | "format" => size::in_memory(value),
            _ => {
                let names = value.as_array().into_iter().flatten().filter_map(Value::as_str);
                keyword.len() + names.map(str::len).max().unwrap_or(0)
            }
        });
        let counts_items = objects(schema).any(|object| object.contains_key("additionalItems"));
        Self { patterns, quoted_bytes: quoted.max().unwrap_or(0), counts_items }
    }
}

/// Starts a check. The calls to [`run`] that follow share one allowance of steps.
pub(super) fn begin(costs: Arc<Costs>) {
    COSTS.set(Some(costs));
    STEPS_LEFT.set(SCHEMA_STEPS);
}

/// Starts an allowance of steps for compiling a schema.
pub(super) fn begin_compiling() {
    COSTS.set(None);
    STEPS_LEFT.set(SCHEMA_STEPS);
}

/// Runs `work`, and catches a [`stop`] from inside it. A real panic is passed on.
pub(super) fn run<T>(work: impl FnOnce() -> T) -> Result<T, Stopped> {
    UNIONS_LEFT.set(UNIONS);
    VIOLATIONS.set(0);
    catch_unwind(AssertUnwindSafe(work))
        .map_err(|payload| *payload.downcast().unwrap_or_else(|panic| resume_unwind(panic)))
}

/// Unwinds to the enclosing [`run`], without calling the panic hook.
pub(super) fn stop(why: Stopped) -> ! {
    resume_unwind(Box::new(why))
}

/// Reads the costs of the schema that is being checked. Returns `None` during compilation.
pub(super) fn costs<T>(read: impl FnOnce(&Costs) -> T) -> Option<T> {
    COSTS.with_borrow(|costs| costs.as_deref().map(read))
}

/// Takes `steps` from the allowance if that many are left, and says whether they were.
pub(super) fn try_spend(steps: usize) -> bool {
    STEPS_LEFT.get().checked_sub(steps as u64).map(|left| STEPS_LEFT.set(left)).is_some()
}

/// Takes `steps` from the allowance, and stops the check if too few are left.
pub(super) fn spend(steps: usize) {
    if !try_spend(steps) {
        stop(Stopped::Unchecked(format!(
            "the `schema` takes too long on this output: it passed the limit of {SCHEMA_STEPS} steps"
        )));
    }
}

pub(super) fn visit_union() {
    UNIONS_LEFT.set(UNIONS_LEFT.get().checked_sub(1).unwrap_or_else(|| stop(Stopped::Unions)));
}

/// Counts a violation that copies `bytes` of the output. If the check has been cut short, returns
/// the marker to use as the violation's value.
pub(super) fn add_violation(bytes: usize) -> Option<Value> {
    let is_cut_short = is_cut_short();
    let quoted = costs(|costs| costs.quoted_bytes).unwrap_or(0);
    VIOLATIONS.set(VIOLATIONS.get() + BARE_VIOLATION_BYTES + quoted + bytes);
    if is_cut_short && VIOLATIONS.get() > 2 * VIOLATION_BYTES {
        stop(Stopped::Violations);
    }
    is_cut_short.then(|| PAST_THE_CUT.into())
}

pub(super) fn is_cut_short() -> bool {
    VIOLATIONS.get() > VIOLATION_BYTES
}

pub(super) fn is_past_the_cut(value: &Value) -> bool {
    value == PAST_THE_CUT
}
