//! How values turn into text: text as it is, and anything else as JSON.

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
        // What reaches here undefined is an `if` expression without an `else`.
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

/// Text as it is, and any other value as JSON.
fn as_text(value: &Value) -> Result<String, Error> {
    value.as_str().map_or_else(|| json(value, false), |text| Ok(text.to_owned()))
}

/// Unlike Jinja's `tojson`, this leaves `<`, `>` and `&` alone.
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

/// A list or an object that a template builds can hold a missing field, which JSON would call null.
fn holds_undefined(value: &Value) -> bool {
    match value.as_object() {
        Some(object) if job_value(value).is_none() => {
            object.try_iter_pairs().into_iter().flatten().any(|(_, item)| holds_undefined(&item))
        }
        _ => value.is_undefined(),
    }
}

/// Wraps a value in tags that carry its own hash, which it cannot contain.
fn fence(value: &Value, label: Option<&str>) -> Result<String, Error> {
    let text = as_text(value)?;
    let hash = Hasher::new("fence").part(&text).finish().to_string();
    let mut marks = (16..hash.len()).map(|length| &hash[..length]);
    let mark = marks.find(|mark| !text.contains(mark)).unwrap_or(&hash);
    let label = label.unwrap_or("sample");
    Ok(format!("<{label}-{mark}>\n{text}\n</{label}-{mark}>"))
}

/// Jinja's `join` passes over missing items in silence.
fn join(items: &Value, separator: Option<&str>) -> Result<String, Error> {
    if items.is_undefined() {
        return Err(ErrorKind::UndefinedError.into());
    }
    let mut joined = String::new();
    for (index, item) in items.try_iter()?.enumerate() {
        joined.extend([separator.filter(|_| index > 0).unwrap_or(""), &as_text(&item)?]);
        // Empty items count too, or a long list of them would be no work.
        text_size::allow(joined.len() + index)?;
    }
    Ok(joined)
}

/// What `value` wraps, if it is a list or an object straight from the job.
pub(super) fn job_value(value: &Value) -> Option<&DynObject> {
    value.downcast_object_ref::<Nested>().map(|nested| &nested.0)
}

/// A job's fields as a template sees them.
#[derive(Debug)]
pub(super) struct Fields {
    values: HashMap<String, Value>,
    just_missed: Mutex<Option<String>>,
}

impl Fields {
    /// Of two fields with one name, the later counts.
    pub(super) fn new<'a>(fields: impl Iterator<Item = (&'a str, &'a serde_json::Value)>) -> Self {
        let values =
            fields.map(|(name, value)| (name.to_owned(), Nested::wrap(Serde(value).into())));
        Self { values: values.collect(), just_missed: Mutex::default() }
    }

    /// The field that the template last asked for, if the job has none such.
    pub(super) fn just_missed(&self) -> Option<String> {
        self.just_missed.lock().ok()?.take()
    }
}

impl Object for Fields {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let (name, mut just_missed) = (key.as_str()?, self.just_missed.lock().ok()?);
        let value = self.values.get(name).cloned();
        *just_missed = value.is_none().then(|| name.to_owned());
        value
    }
}

/// A list or an object that filters such as `trim` see as JSON, and not in Python's notation.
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

    /// Gives positions or keys, so that items come through `get_value`.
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
