//! The format of a result's `model` field: the model of each judge that was asked, joined by `+` in
//! the order of the rubric's evaluators.

const SEPARATOR: &str = "+";

/// Joins model names into a `model` field, or returns `None` if there are none.
pub fn join<'a>(models: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let models = Vec::from_iter(models);
    (!models.is_empty()).then(|| models.join(SEPARATOR))
}

/// How many models a `model` field names.
pub fn count(joined: &str) -> usize {
    joined.split(SEPARATOR).count()
}

/// Whether `model` is all of `joined`, or one of its models.
pub fn includes(joined: &str, model: &str) -> bool {
    let enclosed = |text| format!("{SEPARATOR}{text}{SEPARATOR}");
    joined == model || enclosed(joined).contains(&enclosed(model))
}
