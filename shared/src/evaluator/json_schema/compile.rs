//! Compiles a JSON Schema, in the dialects that users' tools write, into a validator that never
//! fetches a `$ref`.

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

/// A validator, with what is needed to count the work that it does.
pub(super) struct Compiled {
    pub(super) validator: Validator<Metered>,
    pub(super) costs: Arc<Costs>,
}

/// The cache of compiled schemas. Traffic repeats a few schemas, and compiling one costs far more
/// than using it. Each entry has a weight for eviction: the size of the schema's text, plus a
/// fraction of the size of its compiled patterns.
static COMPILED: LazyLock<Cache<Digest, (Arc<Compiled>, u32)>> = LazyLock::new(|| {
    Cache::builder().max_capacity(1 << 20).weigher(|_, (_, bytes): &(_, u32)| *bytes).build()
});

/// Compiles a schema, or takes it from the cache.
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
    // Ajv validates draft 7 by default, so only such a schema can be relying on its `nullable`.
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
        // No draft is declared, so use the newest draft that accepts the schema. Pydantic emits
        // 2020-12, and what older drafts spell differently, such as tuples under `items`, is
        // invalid there.
        let as_draft =
            |draft| options().with_draft(draft).should_validate_formats(false).build(&schema);
        as_draft(Draft::Draft202012).or_else(|newest| {
            as_draft(Draft::Draft7).or_else(|_| as_draft(Draft::Draft4)).map_err(|_| newest)
        })
    };
    let validator = built.map_err(|error| describe_violation(&error))?;
    Ok(Compiled { validator, costs: Costs::of(&schema, patterns).into() })
}

/// Refuses a provider's `{name, schema}` wrapper or tool definition. Such a wrapper is itself a
/// valid schema, but it would pass every output.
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

/// Calls `visit` on a schema and on every schema inside it. Data, such as the value of `const` and
/// the names of properties, is skipped.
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

/// Returns every object in a schema, including data, since a `$ref` can use any object as a schema.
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
