//! Turns a schema, as users' tools write it, into a validator that fetches nothing.

use std::sync::{Arc, LazyLock};

use jsonschema::{Draft, Validator};
use moka::sync::Cache;
use serde_json::{Map, Value};

use super::{
    metered::Metered,
    patterns::Patterns,
    violations::{Step, describe_violation},
    work::Costs,
};
use crate::{Digest, Hasher, limits::SCHEMA_BYTES};

pub(super) struct Compiled {
    pub(super) validator: Validator<Metered>,
    pub(super) costs: Arc<Costs>,
}

/// Traffic repeats a few schemas, and compiling one costs far more than using it. The weight is
/// the size of the schema's text, and a share of that of its patterns.
static COMPILED: LazyLock<Cache<Digest, (Arc<Compiled>, u32)>> = LazyLock::new(|| {
    Cache::builder().max_capacity(1 << 20).weigher(|_, (_, bytes): &(_, u32)| *bytes).build()
});

pub(super) fn compiled(schema: &Value) -> Result<Arc<Compiled>, String> {
    let compiled = COMPILED.try_get_with(Hasher::new("schema").json(schema).finish(), || {
        let bytes = schema.to_string().len();
        if bytes > SCHEMA_BYTES {
            return Err(format!("it is larger than the limit of {} KiB", SCHEMA_BYTES >> 10));
        }
        let compiled = compile(schema)?;
        let weight = bytes.max(256) + compiled.costs.patterns.bytes / 256;
        Ok((Arc::new(compiled), weight as u32))
    });
    compiled.map(|(compiled, _)| compiled).map_err(|why| format!("`schema` is not usable: {why}"))
}

fn compile(schema: &Value) -> Result<Compiled, String> {
    let mut schema = match schema {
        Value::String(text) => serde_json::from_str(text)
            .map_err(|error| format!("it is text, and not JSON: {error}"))?,
        schema => schema.clone(),
    };
    refuse_wrapper(&schema)?;
    let declared = schema.get("$schema").and_then(Value::as_str).map(str::to_owned);
    if declared.as_ref().is_none_or(|draft| draft.contains("draft-07")) {
        each_schema(&mut schema, allow_nullable);
    }
    each_schema(&mut schema, Step::add_to);

    let patterns = Arc::new(Patterns::of(&schema)?);
    let options = || {
        let options = jsonschema::options_for::<Metered>().offline();
        patterns.meter(options.with_keyword(Step::KEYWORD, |_, _, _| Ok(Box::new(Step))))
    };
    let built = if declared.is_some() {
        options().build(&schema)
    } else {
        // Pydantic emits 2020-12. What older drafts spell differently, such as tuples under
        // `items`, is invalid there, so the newest draft that accepts the schema is the right one.
        let as_draft =
            |draft| options().with_draft(draft).should_validate_formats(false).build(&schema);
        as_draft(Draft::Draft202012).or_else(|newest| {
            as_draft(Draft::Draft7).or_else(|_| as_draft(Draft::Draft4)).map_err(|_| newest)
        })
    };
    let validator = built.map_err(|error| describe_violation(&error))?;
    Ok(Compiled { validator, costs: Costs::of(&schema, patterns).into() })
}

/// A provider's `{name, schema}` or tool definition is a valid schema too, and one that passes all.
fn refuse_wrapper(schema: &Value) -> Result<(), String> {
    let wrappers = ["schema", "json_schema", "parameters", "input_schema"];
    let constrains = ["type", "properties", "$ref"].iter().any(|key| schema.get(key).is_some());
    match wrappers.iter().find(|key| schema[key].is_object()) {
        Some(key) if !constrains => {
            Err(format!("it only wraps a schema; give what is under `{key}`"))
        }
        _ => Ok(()),
    }
}

/// Visits a schema and those inside it, and passes over data such as `const` and property names.
fn each_schema(schema: &mut Value, visit: fn(&mut Map<String, Value>)) {
    match schema {
        Value::Array(schemas) => schemas.iter_mut().for_each(|schema| each_schema(schema, visit)),
        Value::Object(keywords) => {
            visit(keywords);
            for (keyword, value) in keywords {
                match (keyword.as_str(), value) {
                    ("const" | "enum" | "default" | "examples" | "dependentRequired", _) => {}
                    (
                        "properties" | "patternProperties" | "definitions" | "$defs"
                        | "dependencies" | "dependentSchemas",
                        Value::Object(named),
                    ) => named.values_mut().for_each(|schema| each_schema(schema, visit)),
                    (_, value) => each_schema(value, visit),
                }
            }
        }
        _ => {}
    }
}

/// Every object in a schema, since a `$ref` can make a schema even of what stands there as data.
pub(super) fn objects(schema: &Value) -> impl Iterator<Item = &Map<String, Value>> {
    let mut waiting = vec![schema];
    let values = std::iter::from_fn(move || {
        let value = waiting.pop()?;
        waiting.extend(value.as_array().into_iter().flatten());
        waiting.extend(value.as_object().into_iter().flat_map(Map::values));
        Some(value)
    });
    values.filter_map(Value::as_object)
}

/// Rewrites `nullable: true`, which Ajv takes from OpenAPI, as the standard `null` type.
fn allow_nullable(keywords: &mut Map<String, Value>) {
    if keywords.get("nullable") != Some(&Value::Bool(true)) {
        return;
    }
    match keywords.get_mut("type") {
        Some(Value::Array(names)) if !names.contains(&"null".into()) => names.push("null".into()),
        Some(name @ Value::String(_)) if name != "null" => {
            *name = Value::Array(vec![name.take(), "null".into()]);
        }
        _ => {}
    }
}
