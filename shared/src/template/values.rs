//! Turns a job's values into text for a template: strings as they are, and anything else as JSON.

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Mutex},
};

use minijinja::{
    Environment, Error, ErrorKind, Value,
    value::{DynObject, Enumerator, Kwargs, Object, ObjectRepr, Serde},
};

use super::text_size::{self, Bounded};
use crate::{Hasher, limits::TEMPLATE_TEXT_BYTES};

pub(super) fn install(environment: &mut Environment<'_>) {
    environment.set_formatter(|out, _, value| {
        // An undefined value gets this far only from an `if` expression with no `else`, which
        // prints nothing.
        if !value.is_undefined() {
            out.write_str(&as_text(value)?)?;
        }
        Ok(())
    });
    environment.add_filter("fence", fence);
    environment.add_filter("tojson", to_json);
    environment.add_filter("string", |value: &Value| as_text(value));
    environment.add_filter("join", join);
}

/// Returns a string's own text, and any other value as JSON.
fn as_text(value: &Value) -> Result<String, Error> {
    value.as_str().map_or_else(|| json(value, false), |text| Ok(text.to_owned()))
}

/// The `tojson` filter. Unlike Jinja's, it does not escape `<`, `>` and `&`, since the text is not
/// HTML.
fn to_json(value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent: Option<usize> = options.get("indent")?;
    options.assert_all_used()?;
    json(value, indent.is_some())
}

fn json(value: &Value, pretty: bool) -> Result<String, Error> {
    text_size::check(value)?;
    if holds_undefined(value) {
        return Err(ErrorKind::UndefinedError.into());
    }
    let mut json = Bounded::new(TEMPLATE_TEXT_BYTES);
    let written = if pretty {
        serde_json::to_writer_pretty(&mut json, value)
    } else {
        serde_json::to_writer(&mut json, value)
    };
    match written {
        Ok(()) => Ok(json.into_text()),
        Err(error) if error.is_io() => Err(text_size::too_large()),
        Err(error) => Err(Error::new(ErrorKind::BadSerialization, error.to_string())),
    }
}

/// Whether a value is or contains a missing field. A list or an object that a template builds can
/// contain one, which JSON would silently write as null.
fn holds_undefined(value: &Value) -> bool {
    match value.as_object() {
        Some(object) if job_value(value).is_none() => {
            object.try_iter_pairs().into_iter().flatten().any(|(_, item)| holds_undefined(&item))
        }
        _ => value.is_undefined(),
    }
}

/// The `fence` filter. It wraps a value in tags whose name includes the value's hash, so a sample
/// cannot forge the closing tag and pass its own text off as instructions.
fn fence(value: &Value, tag: Option<&str>) -> Result<String, Error> {
    let text = as_text(value)?;
    let hash = Hasher::new("fence").part(&text).finish().to_string();
    let mut marks = (16..hash.len()).map(|length| &hash[..length]);
    let mark = marks.find(|mark| !text.contains(mark)).unwrap_or(&hash);
    let tag = tag.unwrap_or("sample");
    Ok(format!("<{tag}-{mark}>\n{text}\n</{tag}-{mark}>"))
}

/// The `join` filter. Jinja's version silently skips missing items, and this version reports them.
fn join(items: &Value, separator: Option<&str>) -> Result<String, Error> {
    if items.is_undefined() {
        return Err(ErrorKind::UndefinedError.into());
    }
    let mut joined = String::new();
    for (index, item) in items.try_iter()?.enumerate() {
        joined.extend([separator.filter(|_| index > 0).unwrap_or(""), &as_text(&item)?]);
        // Each item counts for at least a byte, so that a huge list of empty items is limited too.
        text_size::allow(joined.len() + index)?;
    }
    Ok(joined)
}

/// Returns the object inside `value`, if `value` is a list or an object that comes straight from
/// the job.
pub(super) fn job_value(value: &Value) -> Option<&DynObject> {
    value.downcast_object_ref::<Nested>().map(|nested| &nested.0)
}

/// A job's fields as a template sees them.
#[derive(Debug)]
pub(super) struct Fields {
    values: HashMap<String, Value>,
    /// The name that was last looked up, if the job has no such field. The engine's errors do not
    /// give that name.
    just_missed: Mutex<Option<String>>,
}

impl Fields {
    /// Converts a job's fields. If two fields have the same name, the later field is used.
    pub(super) fn new<'a>(fields: impl Iterator<Item = (&'a str, &'a serde_json::Value)>) -> Self {
        let values =
            fields.map(|(name, value)| (name.to_owned(), Nested::wrap(Serde(value).into())));
        Self { values: values.collect(), just_missed: Mutex::default() }
    }

    /// Takes the name of the field that the template last asked for, if the job lacks that field.
    pub(super) fn just_missed(&self) -> Option<String> {
        self.just_missed.lock().ok()?.take()
    }
}

impl Object for Fields {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let name = key.as_str()?;
        let mut just_missed = self.just_missed.lock().ok()?;
        let value = self.values.get(name).cloned();
        *just_missed = value.is_none().then(|| name.to_owned());
        value
    }
}

/// Wraps a job's list or object, so that filters such as `trim` see it as JSON and not in Python's
/// notation.
#[derive(Debug)]
struct Nested(DynObject);

impl Nested {
    fn wrap(value: Value) -> Value {
        value.as_object().cloned().map_or(value, |object| Value::from_object(Self(object)))
    }
}

impl Object for Nested {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        self.0.repr()
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.get_value(key).map(Self::wrap)
    }

    /// Lists only indexes or keys, so that the engine fetches each item through `get_value`, which
    /// wraps it.
    fn enumerate(self: &Arc<Self>) -> Enumerator {
        match self.0.repr() {
            ObjectRepr::Seq => Enumerator::Seq(self.0.enumerator_len().unwrap_or(0)),
            _ => Enumerator::Values(self.0.try_iter().into_iter().flatten().collect()),
        }
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        self.0.enumerator_len()
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let json = serde_json::to_string(&Value::from_dyn_object(self.0.clone()));
        f.write_str(&json.map_err(|_| fmt::Error)?)
    }
}
