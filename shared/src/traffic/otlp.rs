//! Spans in OTLP's JSON form, by the OpenTelemetry GenAI conventions or OpenInference's.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use serde_json::{Map, Value, json};

use super::{Exchange, PassedOver, at, items, messages::Call, parsed, within_limit};
use crate::size;

type Attributes = Map<String, Value>;

const OPERATIONS: [&str; 3] = ["chat", "text_completion", "generate_content"];

/// The attributes that an export's spans share. A span copies only those that it reads.
pub struct Resource {
    attributes: Attributes,
    /// The first name that has each spelling in lower case.
    names: HashMap<String, String>,
    fits: Result<(), PassedOver>,
    copied: AtomicUsize,
}

impl Resource {
    /// From an OTLP `Resource`, in its JSON form.
    pub fn new(resource: &Value) -> Arc<Self> {
        let fits = within_limit([resource]);
        let attributes = fits.map(|()| attributes(&resource["attributes"])).unwrap_or_default();
        let names = attributes.keys().rev().map(|name| (name.to_ascii_lowercase(), name.clone()));
        Arc::new(Self { names: names.collect(), attributes, fits, copied: AtomicUsize::new(0) })
    }

    /// What one of its spans says.
    pub fn exchange(self: &Arc<Self>, span: &Value) -> Result<Exchange, PassedOver> {
        exchange(span, self)
    }

    /// Roughly the bytes that its spans and their jobs have read from it since this was last asked.
    pub fn take_bytes_read(&self) -> usize {
        self.copied.swap(0, Ordering::Relaxed)
    }

    pub(super) fn get(&self, name: &str) -> Option<&Value> {
        let value = self.attributes.get(name)?;
        self.copied.fetch_add(size::as_text(value), Ordering::Relaxed);
        Some(value)
    }

    pub(super) fn get_in_any_case(&self, name: &str) -> Option<&Value> {
        self.get(self.names.get(&name.to_ascii_lowercase())?)
    }
}

pub(super) fn read_each<E>(
    resources: &Value,
    visit: &mut dyn FnMut(Result<Exchange, PassedOver>) -> Result<(), E>,
) -> Result<(), E> {
    for resource in items(resources) {
        let shared = Resource::new(&resource["resource"]);
        for scope in items(at(resource, "scopespans")) {
            items(&scope["spans"]).iter().try_for_each(|span| visit(shared.exchange(span)))?;
        }
    }
    Ok(())
}

fn attributes(pairs: &Value) -> Attributes {
    let pair = |pair: &Value| Some((pair["key"].as_str()?.to_owned(), plain(&pair["value"])));
    items(pairs).iter().filter_map(pair).collect()
}

/// An `AnyValue` as the value that it holds.
fn plain(any: &Value) -> Value {
    let held = any.as_object().and_then(|any| any.values().find(|value| !value.is_null()));
    match (at(any, "arrayvalue"), at(any, "kvlistvalue"), at(any, "intvalue").as_str()) {
        (list @ Value::Object(_), ..) => items(&list["values"]).iter().map(plain).collect(),
        (_, map @ Value::Object(_), _) => attributes(&map["values"]).into(),
        (.., Some(digits)) => digits.parse::<i64>().map_or(Value::Null, Value::from),
        _ => held.cloned().unwrap_or_default(),
    }
}

/// What is flattened as `PREFIX.0.NAME`, in the order of its numbers.
fn numbered(attributes: &Attributes, prefix: &str) -> Vec<Attributes> {
    let mut groups = BTreeMap::<u32, Attributes>::new();
    for (key, value) in attributes {
        let rest =
            key.strip_prefix(prefix).and_then(|rest| rest.strip_prefix('.')?.split_once('.'));
        if let Some((Ok(number), name)) = rest.map(|(number, name)| (number.parse(), name)) {
            let name = ["message.", "message_content.", "tool_call.", "function."]
                .iter()
                .fold(name, |name, wrapper| name.strip_prefix(wrapper).unwrap_or(name));
            groups.entry(number).or_default().insert(name.to_owned(), value.clone());
        }
    }
    groups.into_values().collect()
}

fn flattened_messages(attributes: &Attributes, prefix: &str) -> Option<Value> {
    let message = |fields: &Attributes| {
        let parts = Some(numbered(fields, "contents")).filter(|parts| !parts.is_empty());
        let role = fields.get("role").cloned().unwrap_or("assistant".into());
        json!({"role": role, "content": fields.get("content"), "parts": parts, "tool_calls": numbered(fields, "tool_calls")})
    };
    Some(numbered(attributes, prefix))
        .filter(|all| !all.is_empty())
        .map(|all| all.iter().map(message).collect())
}

fn exchange(span: &Value, resource: &Arc<Resource>) -> Result<Exchange, PassedOver> {
    within_limit([span])?;
    let mut all = attributes(&span["attributes"]);
    for event in items(&span["events"])
        .iter()
        .filter(|it| it["name"] == "gen_ai.client.inference.operation.details")
    {
        all.extend(attributes(&event["attributes"]));
    }
    let is_llm = match (all.get("openinference.span.kind"), all.get("gen_ai.operation.name")) {
        (Some(kind), _) => kind == "LLM",
        (_, Some(operation)) => OPERATIONS.iter().any(|known| operation == known),
        _ => all
            .keys()
            .any(|key| key == "gen_ai.output.messages" || key.starts_with("gen_ai.completion")),
    };
    if !is_llm {
        return Err(PassedOver::NotLlm);
    }
    resource.fits?;
    let code = &span["status"]["code"];
    let call = call(span, &all, resource);
    if code == 2
        || code == "STATUS_CODE_ERROR"
        || all.contains_key("error.type")
        || call.output[0]["finish_reason"] == "error"
    {
        return Err(PassedOver::Failed);
    }
    // An SDK's limit on the length of attributes cuts their JSON short.
    let is_cut = |name: &str| {
        all.get(name).is_some_and(|value| {
            value.as_str().is_some_and(|text| text.starts_with('[')) && parsed(value).is_string()
        })
    };
    if is_cut("gen_ai.input.messages") || is_cut("gen_ai.output.messages") {
        return Err(PassedOver::NoContent);
    }
    call.into_exchange(all, Some(resource.clone()))
}

fn call(span: &Value, all: &Attributes, resource: &Resource) -> Call {
    let get = |names: &[&str]| {
        names
            .iter()
            .find_map(|name| all.get(*name).or_else(|| resource.get(name)))
            .cloned()
            .unwrap_or_default()
    };
    let messages = |whole: &str, flattened: [&str; 2], plain: &[&str]| {
        let flattened = || flattened.iter().find_map(|prefix| flattened_messages(all, prefix));
        all.get(whole).map(parsed).or_else(flattened).unwrap_or_else(|| get(plain))
    };
    let mut input = messages(
        "gen_ai.input.messages",
        ["llm.input_messages", "gen_ai.prompt"],
        &["input.value", "gen_ai.prompt"],
    );
    if let (Value::Array(messages), Some(system)) =
        (&mut input, all.get("gen_ai.system_instructions"))
    {
        messages.insert(0, json!({"role": "system", "parts": parsed(system)}));
    }
    let mut parameters =
        parsed(&get(&["llm.invocation_parameters"])).as_object().cloned().unwrap_or_default();
    let tools: Vec<_> = numbered(all, "llm.tools")
        .iter()
        .filter_map(|tool| tool.get("tool.json_schema"))
        .map(parsed)
        .collect();
    let tools = if tools.is_empty() { get(&["gen_ai.tool.definitions"]) } else { tools.into() };
    parameters.entry("tools").or_insert(tools);

    let nanos = at(span, "starttimeunixnano");
    let mut call = Call {
        id: at(span, "spanid").clone(),
        session: get(&["gen_ai.conversation.id", "session.id"]),
        timestamp: if nanos == "0" { Value::Null } else { nanos.clone() },
        input,
        output: messages(
            "gen_ai.output.messages",
            ["llm.output_messages", "gen_ai.completion"],
            &["output.value", "gen_ai.completion"],
        ),
        parameters: parameters.into(),
        ..Call::default()
    };
    call.label(&get(&["tag.tags"]));
    call.tags.extend(parsed(&get(&["metadata"])).as_object().cloned().unwrap_or_default());
    call.tag("trace_id", at(span, "traceid"));
    call.tag("span_id", at(span, "spanid"));
    call.tag("model", &get(&["gen_ai.request.model", "gen_ai.response.model", "llm.model_name"]));
    call.tag("service", &get(&["service.name"]));
    call.tag("environment", &get(&["deployment.environment.name"]));
    call.tag("user", &get(&["user.id"]));
    call
}
