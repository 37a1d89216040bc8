//! Bounds the time and the memory of one check. The validator has no limits and no way to stop, so
//! what it calls keeps count on this thread, and unwinds out of it.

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
/// Once violations take this much, lists and objects seem to end, so that the validator returns
/// the ones that it has. At twice as much it is stopped.
const VIOLATION_BYTES: usize = 32 << 20;
/// A violation that quotes nothing.
const BARE_VIOLATION_BYTES: usize = 400;
/// The value of each violation from then on. Those may come of the cut itself.
const PAST_THE_CUT: &str = "\0past the cut";

thread_local! {
    static STEPS_LEFT: Cell<u64> = const { Cell::new(u64::MAX) };
    static UNIONS_LEFT: Cell<u32> = const { Cell::new(0) };
    static VIOLATIONS: Cell<usize> = const { Cell::new(0) };
    static COSTS: RefCell<Option<Arc<Costs>>> = const { RefCell::new(None) };
}

pub(super) enum Stopped {
    Unions,
    Violations,
    /// Why the value's validity is not known.
    Unchecked(String),
}

/// What in a schema makes a check dearer.
pub(super) struct Costs {
    pub(super) patterns: Arc<Patterns>,
    /// The most of the schema that one violation copies.
    quoted_bytes: usize,
    /// Whether a violation can need the length of its array.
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

/// Gives the runs that follow one allowance of steps between them.
pub(super) fn begin(costs: Arc<Costs>) {
    COSTS.set(Some(costs));
    STEPS_LEFT.set(SCHEMA_STEPS);
}

/// For the work of compiling a schema.
pub(super) fn begin_compiling() {
    COSTS.set(None);
    STEPS_LEFT.set(SCHEMA_STEPS);
}

pub(super) fn run<T>(work: impl FnOnce() -> T) -> Result<T, Stopped> {
    UNIONS_LEFT.set(UNIONS);
    VIOLATIONS.set(0);
    catch_unwind(AssertUnwindSafe(work))
        .map_err(|payload| *payload.downcast().unwrap_or_else(|panic| resume_unwind(panic)))
}

pub(super) fn stop(why: Stopped) -> ! {
    resume_unwind(Box::new(why))
}

pub(super) fn costs<T>(read: impl FnOnce(&Costs) -> T) -> Option<T> {
    COSTS.with_borrow(|costs| costs.as_deref().map(read))
}

/// Says whether there were that many steps left.
pub(super) fn try_spend(steps: usize) -> bool {
    STEPS_LEFT.get().checked_sub(steps as u64).map(|left| STEPS_LEFT.set(left)).is_some()
}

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

/// Counts a violation that copies this much of the output. Past the cut, gives its value.
pub(super) fn add_violation(bytes: usize) -> Option<Value> {
    let (is_cut_short, quoted) = (is_cut_short(), costs(|costs| costs.quoted_bytes).unwrap_or(0));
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
