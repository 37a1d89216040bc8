//! A result's `model`: that of each judge that was asked, in the order of the rubric's evaluators.

const BETWEEN: &str = "+";

/// `None` if there are none.
pub fn join<'a>(models: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let models = Vec::from_iter(models);
    (!models.is_empty()).then(|| models.join(BETWEEN))
}

pub fn count(joined: &str) -> usize {
    joined.split(BETWEEN).count()
}

/// Whether `model` is all of `joined`, or one of its models.
pub fn includes(joined: &str, model: &str) -> bool {
    let enclosed = |text| format!("{BETWEEN}{text}{BETWEEN}");
    joined == model || enclosed(joined).contains(&enclosed(model))
}
