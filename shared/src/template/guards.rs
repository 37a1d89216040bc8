//! Refuses a call whose result would be too large, before it is made. The engine's fuel covers
//! repetition, `replace`, `indent` and captured output, but pays for most results only afterwards.

use std::sync::LazyLock;

use minijinja::{
    Environment, Error, State, UndefinedBehavior, Value, filters, tests,
    value::{Rest, ValueOrKwargs},
};
use minijinja_contrib::pycompat;

use super::text_size::{allow, check, measure, too_large};
use crate::limits::{JOB_BYTES, TEMPLATE_STEPS};

type Arguments = Rest<ValueOrKwargs>;
type Guard = fn(&[Value]) -> Result<(), Error>;

/// Has the filters that the engine exports only in part.
static STOCK: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(TEMPLATE_STEPS));
    environment
});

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

/// For a call that turns its arguments into text.
fn texts(arguments: &[Value]) -> Result<(), Error> {
    arguments.iter().try_for_each(check)
}

fn subject(arguments: &[Value]) -> &str {
    arguments.first().and_then(Value::as_str).unwrap_or_default()
}

/// Every field, which starts with `mark`, may name the largest argument.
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

/// The widths and precisions of `str.format`, as in `{:>20.3}`.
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

/// A piece takes far more than its text. There may be as many as a job's own text can give.
fn pieces<'a>(text: &str, mut pieces: impl Iterator<Item = &'a str>) -> Result<(), Error> {
    if text.len() > JOB_BYTES && pieces.nth(JOB_BYTES).is_some() {
        Err(too_large())
    } else {
        Ok(())
    }
}
