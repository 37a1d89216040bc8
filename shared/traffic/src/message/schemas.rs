//! Finds the JSON Schemas that a request sets for its reply and its tool calls. Throughout,
//! `parameters` are all the values in which a record may have the request's settings.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::json::{any_of, at, first, has, items, parse, parsed};

/// Each of `parameters`, and the settings that Gemini and Bedrock nest inside it.
fn settings(parameters: &[Value]) -> impl Iterator<Item = &Value> {
    parameters.iter().flat_map(|own| {
        [own, at(own, "config"), at(own, "generationconfig"), at(own, "toolconfig")]
    })
}

/// The schema that the reply's text had to match, or null. A schema that was sent to the provider
/// wins over LangChain's note of one, and that wins over a plain JSON mode.
pub(crate) fn reply_schema(parameters: &[Value]) -> Value {
    let exact = |settings: &Value| {
        let format = format(settings);
        let gemini = any_of(settings, &["responsejsonschema", "responseschema"]);
        // The lookup also finds `schema_`, which Pydantic writes because its models have a `schema`
        // method of their own.
        let [inner, own] = [&format["json_schema"], &format].map(|it| at(it, "schema"));
        let schema = parsed(first([inner, own, gemini]));
        Some(standard(schema)).filter(Value::is_object)
    };
    // LangChain notes what `with_structured_output` was given, as a schema or as a tool.
    let noted = |settings: &Value| {
        let note =
            parsed(any_of(settings, &["lsstructuredoutputformat", "structuredoutputformat"]));
        let schema = first([&note["schema"]["function"]["parameters"], &note["schema"]]);
        Some(schema.clone()).filter(Value::is_object)
    };
    let any_json = |settings: &Value| match format(settings)["type"] == "json_object" {
        true => Some(json!({"type": "object"})),
        false => (at(settings, "responsemimetype") == "application/json").then(|| json!({})),
    };
    let found = settings(parameters).find_map(exact).or_else(|| parameters.iter().find_map(noted));
    found.or_else(|| settings(parameters).find_map(any_json)).unwrap_or_default()
}

/// The format that a request asks for: `response_format` in Chat Completions, `text.format` in the
/// Responses API, or Anthropic's `output_config.format`.
fn format(settings: &Value) -> Value {
    let own = at(settings, "responseformat");
    parsed(first([own, &settings["text"]["format"], &settings["output_config"]["format"]]))
}

/// The schema of each offered tool by name, which is null for a tool that takes free text. Of two
/// schemas under one name, the first counts. Returns `None` if it is not known which tools were
/// offered.
pub(crate) fn tool_schemas(parameters: &[Value]) -> Option<HashMap<String, Value>> {
    let mut schemas = HashMap::<String, Value>::new();
    for listed in settings(parameters).map(|it| parsed(any_of(it, &["tools", "functions"]))) {
        for tool in items(&listed).iter().map(parsed) {
            // A truncated definition may be that of the very tool that was called, so give up.
            tool.as_object()?;
            let declared = items(at(&tool, "functiondeclarations"));
            for (name, schema) in declared.iter().chain([&tool]).filter_map(definition) {
                let known = schemas.entry(name).or_default();
                if known.is_null() {
                    *known = schema;
                }
            }
        }
    }
    Some(schemas).filter(|schemas| !schemas.is_empty())
}

/// A tool's name and schema, in any provider's format. Bedrock's is `{"toolSpec": {"name": ...,
/// "inputSchema": {"json": ...}}}`.
fn definition(tool: &Value) -> Option<(String, Value)> {
    let tool = first([any_of(tool, &["function", "custom", "toolspec"]), tool]);
    let schema = parsed(any_of(tool, &["parametersjsonschema", "parameters", "inputschema"]));
    let is_bedrock_wrapper =
        schema.as_object().is_some_and(|it| it.len() == 1) && has(&schema, "json");
    let schema = if is_bedrock_wrapper { parsed(&schema["json"]) } else { schema };
    let schema = Some(standard(schema)).filter(Value::is_object).unwrap_or_default();
    Some((tool["name"].as_str()?.to_owned(), schema))
}

/// Whether the request names the one tool to call, as a way to get structured output.
pub(crate) fn forces_a_tool(parameters: &[Value]) -> bool {
    settings(parameters).map(|it| parsed(at(it, "toolchoice"))).any(|choice| {
        [&choice, &choice["function"], &choice["tool"]].iter().any(|it| has(it, "name"))
    })
}

/// Whether the agent ends its run with this tool's arguments as its result, as Pydantic AI does.
pub(crate) fn is_output_tool(name: &str, parameters: &[Value]) -> bool {
    let mut listed = parameters.iter().flat_map(|it| items(&it["output_tools"]));
    name == "final_result" || listed.any(|tool| tool["name"] == name)
}

/// Whether some value that may have held a schema starts as JSON and does not parse.
pub(crate) fn has_cut_settings(parameters: &[Value]) -> bool {
    let is_broken =
        |text: &str| (text.starts_with("{\"") || text.starts_with("[{\"")) && parse(text).is_none();
    let locations = parameters.iter().flat_map(|settings| {
        [settings, &settings["tools"], &settings["response_json_schema"]]
            .into_iter()
            .chain(items(&settings["tools"]))
    });
    locations.filter_map(Value::as_str).any(is_broken)
}

/// Converts a schema in Gemini's dialect into JSON Schema, and leaves any other as it is. The
/// dialect is recognised by its types in capitals, such as `OBJECT`.
fn standard(mut schema: Value) -> Value {
    let is_capitals = |kind: &Value| kind.as_str().is_some_and(|it| it != it.to_lowercase());
    let branches = items(any_of(&schema, &["anyof"]));
    if is_capitals(&schema["type"]) || branches.iter().any(|it| is_capitals(&it["type"])) {
        convert(&mut schema);
    }
    schema
}

/// Rewrites Gemini's dialect in place: types in capitals, keywords in snake case, counts as
/// strings, and `nullable`.
fn convert(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    for (name, mut value) in std::mem::take(keywords) {
        let mut words = name.split('_');
        let head = words.next().unwrap_or_default().to_owned();
        let name = words.fold(head, |name, word| {
            let (initial, rest) = word.split_at_checked(1).unwrap_or((word, ""));
            name + &initial.to_uppercase() + rest
        });
        match (&*name, &mut value) {
            (_, Value::Null) => continue,
            ("type", Value::String(kind)) if kind == "TYPE_UNSPECIFIED" => continue,
            ("type", Value::String(kind)) => *kind = kind.to_lowercase(),
            ("properties", Value::Object(all)) => all.values_mut().for_each(convert),
            ("anyOf", Value::Array(all)) => all.iter_mut().for_each(convert),
            ("items" | "additionalProperties", inner) => convert(inner),
            (_, Value::String(count)) if name.starts_with("min") || name.starts_with("max") => {
                value = count.parse::<u64>().map_or(count.clone().into(), Value::from);
            }
            _ => {}
        }
        keywords.insert(name, value);
    }
    if keywords.shift_remove("nullable") == Some(true.into()) {
        *schema = json!({"anyOf": [schema.take(), {"type": "null"}]});
    }
}
