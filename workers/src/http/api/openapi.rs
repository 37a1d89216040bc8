//! The API's OpenAPI document, from the types that its routes take and give.

use juror_analysis::{Failures, SummaryRow, Why};
use juror_core::Job;
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{
    LabelFilter, LabelPage, ResultPage, SummaryFilter,
    why::{FailuresFilter, WhyFilter},
};
use crate::{
    app::{
        budget,
        jobs::JobRecord,
        labels::{NewLabel, Stored},
        rubric::Described,
    },
    http::params::ResultFilter,
};

#[derive(JsonSchema)]
#[expect(dead_code, reason = "it describes what `error` writes")]
struct Failure {
    error: String,
}

/// Builds the document. Only an intake has `POST /v1/jobs`, so only with `takes_jobs` is it listed.
pub(super) fn document(takes_jobs: bool) -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|it| it.definitions_path = "/components/schemas".into());
    let types = &mut settings.for_serialize().into_generator();
    let label = json!(inline().subschema_for::<NewLabel>());
    let mut add = operation::<Stored>(
        types,
        "addLabels",
        "Stores one label or skip, or an array of them, all or none.",
        json!([]),
    );
    add["requestBody"] = json!({"required": true, "content": content(json!({"anyOf": [label, {"type": "array", "items": label}]}))});
    let id = json!([{"name": "id", "in": "path", "required": true, "schema": {"type": "string"}}]);
    let mut paths = json!({
        "/v1/results": {"get": operation::<ResultPage>(types, "listResults", "Results, a page at a time.", query::<ResultFilter>())},
        "/v1/jobs/{id}": {"get": operation::<JobRecord>(types, "getJob", "A job's sample, results and labels.", id)},
        "/v1/summary": {"get": operation::<Vec<SummaryRow>>(types, "getSummary", "Mean scores. `Age` says how many seconds ago they were read.", query::<SummaryFilter>())},
        "/v1/why": {"get": operation::<Why>(types, "getWhy", "The slices that explain a fall in a rubric's scores.", query::<WhyFilter>())},
        "/v1/failures": {"get": operation::<Failures>(types, "getFailures", "Each kind of failure's share of the traffic.", query::<FailuresFilter>())},
        "/v1/budgets": {"get": operation::<Vec<budget::Row>>(types, "listBudgets", "Each budget in its current window.", json!([]))},
        "/v1/rubrics": {"get": operation::<Vec<Described>>(types, "listRubrics", "Stored versions, and rubrics that are not stored yet.", json!([]))},
        "/v1/labels": {"get": operation::<LabelPage>(types, "listLabels", "People's labels, a page at a time.", query::<LabelFilter>()), "post": add},
    });
    if takes_jobs {
        paths["/v1/jobs"] = json!({"post": submit_jobs()});
        paths["/v1/scores"] = json!({"post": submit_scores()});
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Juror", "version": env!("CARGO_PKG_VERSION")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": types.take_definitions(true),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    })
}

fn submit_scores() -> Value {
    let score = json!(inline().subschema_for::<juror_base::model::OutsideScore>());
    let count = json!({"type": "integer", "minimum": 0});
    let answer = |description: &str, required: &str| {
        let errors = json!({"type": "array", "items": {"type": "string"}});
        let properties = json!({"accepted": count, "message": {"type": "string"}, "invalid": count, "errors": errors});
        json!({"description": description, "content": content(json!({"type": "object", "required": [required], "properties": properties}))})
    };
    json!({
        "operationId": "submitScores",
        "summary": "Takes users' feedback, or other scores from outside.",
        "requestBody": {"required": true, "content": content(json!({"anyOf": [score, {"type": "array", "items": score}]}))},
        "responses": {
            "202": answer("All of the scores are stored.", "accepted"),
            "default": answer("Some scores are not valid, and the others are stored. With any status but 400, none is.", "message"),
        },
    })
}

/// Describes `POST /v1/jobs`. The intake builds its answers by hand, so their schemas are too.
fn submit_jobs() -> Value {
    let job = json!(inline().subschema_for::<Job>());
    let mut body = content(json!({"anyOf": [job, {"type": "array", "items": job}]}));
    body["application/x-ndjson"] = json!({"schema": {"type": "string"}});
    let count = json!({"type": "integer", "minimum": 0});
    let accepted = json!({
        "type": "object",
        "required": ["accepted", "passed_over"],
        "properties": {"accepted": count, "passed_over": {"type": "object", "additionalProperties": count}, "spans_kept": count},
    });
    let refusal = content(json!({
        "type": "object",
        "required": ["message"],
        "properties": {"message": {"type": "string"}},
    }));
    json!({
        "operationId": "submitJobs",
        "summary": "Takes one job, an array of jobs, or JSON Lines, all or none.",
        "requestBody": {"required": true, "content": body},
        "responses": {
            "202": {"description": "The broker has the jobs.", "content": content(accepted)},
            "400": {"description": "A record is wrong, and the message gives its line.", "content": refusal},
            "4XX": {"description": "The request is too large or too slow, or lacks the right token."},
            "503": {"description": "The broker or the store is out of reach.", "content": refusal},
        },
    })
}

/// Describes a route of the API that answers 200 with an `Answer`.
fn operation<Answer: JsonSchema>(
    types: &mut SchemaGenerator,
    id: &str,
    summary: &str,
    parameters: Value,
) -> Value {
    let failure = |why| json!({"description": why, "content": content(json!({"$ref": "#/components/schemas/Failure"}))});
    types.subschema_for::<Failure>();
    json!({
        "operationId": id,
        "summary": summary,
        "parameters": parameters,
        "responses": {
            "200": {"description": "Done.", "content": content(json!(types.subschema_for::<Answer>()))},
            "4XX": failure("The request is wrong, names nothing that exists, or lacks the right token."),
            "503": failure("The store is out of reach."),
        },
    })
}

fn content(schema: Value) -> Value {
    json!({"application/json": {"schema": schema}})
}

/// Returns a generator that writes each schema out in full, with no `$ref`.
fn inline() -> SchemaGenerator {
    SchemaSettings::draft2020_12().with(|it| it.inline_subschemas = true).into_generator()
}

/// Describes a filter's fields as query parameters. An optional field's schema allows null, which a
/// query string cannot express, so that choice is removed.
fn query<Filter: JsonSchema>() -> Value {
    let mut filter = json!(inline().subschema_for::<Filter>());
    let mut fields = filter["properties"].take();
    let is_required = |name: &str| {
        filter["required"].as_array().is_some_and(|all| all.iter().any(|it| it == name))
    };
    let parameter = |(name, schema): (&String, &mut Value)| {
        for list in ["type", "enum", "anyOf"] {
            if let Some(Value::Array(choices)) = schema.get_mut(list) {
                choices.retain(|it| !it.is_null() && it != "null" && it["type"] != "null");
            }
        }
        let description = schema["description"].as_str().unwrap_or_default();
        json!({"name": name, "in": "query", "required": is_required(name), "description": description, "schema": schema})
    };
    fields.as_object_mut().into_iter().flatten().map(parameter).collect()
}
