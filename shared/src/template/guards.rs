//! Refuses a filter or a method call whose result would be too large, before the call is made. The
//! engine's fuel limit covers repetition, `replace`, `indent` and captured output, but it charges
//! for most other results only after they are built.

use std::sync::LazyLock;

use minijinja::{
    Environment, Error, State, UndefinedBehavior, Value, filters, tests,
    value::{Rest, ValueOrKwargs},
};
use minijinja_contrib::pycompat;

use super::text_size::{allow, check, measure, too_large};
use crate::limits::{JOB_BYTES, TEMPLATE_STEPS};

type Arguments = Rest<ValueOrKwargs>;
/// A check of a call's arguments, of which the first is the value that the call applies to.
type Guard = fn(&[Value]) -> Result<(), Error>;

/// An unmodified environment, for calling the built-in filters that the engine does not fully
/// export.
static STOCK: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(TEMPLATE_STEPS));
    environment
});

/// Replaces the filters, tests and string methods that can build large values with guarded
/// versions.
pub(super) fn install(environment: &mut Environment<'static>) {
    let stock = |name| {
        Value::from_function(move |all: Arguments| {
            STOCK.empty_state().apply_filter(name, &all.into_values())
        })
    };
    let filters: [(_, _, Guard); _] = [
        ("capitalize", Value::from_function(filters::capitalize), texts),
        ("e", Value::from_function(filters::escape), texts),
        ("escape", Value::from_function(filters::escape), texts),
        ("format", Value::from_function(filters::format), |all| format(all, '%')),
        ("indent", stock("indent"), texts),
        ("lines", Value::from_function(filters::lines), lines),
        ("lower", Value::from_function(filters::lower), texts),
        ("pprint", stock("pprint"), texts),
        ("replace", stock("replace"), texts),
        ("safe", Value::from_function(filters::safe), texts),
        ("sort", Value::from_function(filters::sort), texts),
        ("split", Value::from_function(filters::split), split),
        ("sum", Value::from_function(filters::sum), texts),
        ("title", Value::from_function(filters::title), texts),
        ("trim", Value::from_function(filters::trim), texts),
        ("upper", Value::from_function(filters::upper), texts),
    ];
    for (name, filter, guard) in filters {
        environment.add_filter(name, guarded(filter, guard));
    }
    for (name, test) in [
        ("startingwith", Value::from_function(tests::is_startingwith)),
        ("endingwith", Value::from_function(tests::is_endingwith)),
    ] {
        environment.add_test(name, guarded(test, texts));
    }
    environment.set_unknown_method_callback(|state, value, method, arguments| {
        let guard: Guard = match method {
            _ if value.as_str().is_none() => |_| Ok(()),
            "format" => |all| format(all, '{').and_then(|()| widths(all)),
            "split" => split,
            "splitlines" => lines,
            _ => texts,
        };
        guard(&[std::slice::from_ref(value), arguments].concat())?;
        pycompat::unknown_method_callback(state, value, method, arguments)
    });
}

fn guarded(
    function: Value,
    guard: Guard,
) -> impl Fn(&mut State, Arguments) -> Result<Value, Error> {
    move |state, arguments| {
        let arguments = arguments.into_values();
        guard(&arguments)?;
        function.call(state, &arguments)
    }
}

/// Guards a call that turns its arguments into text.
fn texts(arguments: &[Value]) -> Result<(), Error> {
    arguments.iter().try_for_each(check)
}

/// Returns the text that a call applies to, which is empty for a value that is not text.
fn subject(arguments: &[Value]) -> &str {
    arguments.first().and_then(Value::as_str).unwrap_or_default()
}

/// Guards a format string, in which each field starts with `mark`. In the worst case, every field
/// prints the largest argument.
fn format(arguments: &[Value], mark: char) -> Result<(), Error> {
    let sizes: Vec<_> = arguments.iter().skip(1).map(measure).collect::<Result<_, _>>()?;
    allow(
        sizes
            .into_iter()
            .max()
            .unwrap_or(0)
            .saturating_mul(subject(arguments).matches(mark).count()),
    )
}

/// Guards the widths and precisions in `str.format`, as in `{:>20.3}`.
fn widths(arguments: &[Value]) -> Result<(), Error> {
    let fields = subject(arguments).replace("{{", "");
    let specs =
        fields.split('{').skip(1).filter_map(|field| field.split('}').next()?.split_once(':'));
    let numbers = specs.flat_map(|(_, spec)| spec.split(|it: char| !it.is_ascii_digit()));
    allow(numbers.filter_map(|number| number.parse().ok()).fold(0, usize::saturating_add))
}

fn split(arguments: &[Value]) -> Result<(), Error> {
    let text = subject(arguments);
    match arguments.get(1).and_then(Value::as_str) {
        Some(separator) => pieces(text, text.matches(separator)),
        None => pieces(text, text.split_whitespace()),
    }
}

fn lines(arguments: &[Value]) -> Result<(), Error> {
    pieces(subject(arguments), subject(arguments).lines())
}

/// Guards a call that splits text. Each piece takes far more memory than its text, so the limit is
/// the most pieces that a job's own text could give.
fn pieces<'a>(text: &str, mut pieces: impl Iterator<Item = &'a str>) -> Result<(), Error> {
    if text.len() > JOB_BYTES && pieces.nth(JOB_BYTES).is_some() {
        Err(too_large())
    } else {
        Ok(())
    }
}
