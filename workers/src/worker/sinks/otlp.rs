//! Results as OpenTelemetry's `gen_ai.evaluation.result` events, in OTLP logs over HTTP.

use juror_base::model::Result;
use juror_core::JobResult;
use opentelemetry_proto::tonic::{
    collector::logs::v1::{ExportLogsServiceRequest, ExportLogsServiceResponse},
    common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value::Value},
    logs::v1::{LogRecord, ResourceLogs, ScopeLogs},
    resource::v1::Resource,
};
use prost::Message;

use super::{Answer, Event, Fate, Prepared, Sink, client::Client, score_name};

pub(super) struct Otlp(pub(super) Client);

impl Sink for Otlp {
    type Item = LogRecord;
    const MOST_ITEMS: usize = 512;

    async fn prepare(&self, event: Event) -> Result<Prepared<LogRecord>> {
        let Event::Result(result) = event else { return Ok(Prepared::Unsendable) };
        let record = record(&result);
        Ok(Prepared::Ready { bytes: record.encoded_len(), item: record })
    }

    async fn post(&self, records: &[&LogRecord]) -> Answer {
        let name = "juror".to_owned();
        let version = env!("CARGO_PKG_VERSION").to_owned();
        let attributes = vec![pair("service.name", Value::StringValue(name.clone()))];
        let scope_logs = vec![ScopeLogs {
            scope: Some(InstrumentationScope { name, version, ..Default::default() }),
            log_records: records.iter().copied().cloned().collect(),
            ..Default::default()
        }];
        let resource = Some(Resource { attributes, ..Default::default() });
        let resource_logs = vec![ResourceLogs { resource, scope_logs, ..Default::default() }];
        let body = ExportLogsServiceRequest { resource_logs }.encode_to_vec();
        let request = self.0.post("/v1/logs", "application/x-protobuf", body);
        let reply = match self.0.send(request.build()).await {
            Ok(reply) => reply,
            Err(later) => return Answer::Whole(later),
        };
        match reply.status {
            200..300 => {
                // The reply says how many records it rejected and not which. That does not matter,
                // since OTLP forbids sending any of them again.
                let response = ExportLogsServiceResponse::decode(&reply.body[..]).ok();
                let partly = response.and_then(|response| response.partial_success);
                let rejected = partly.map_or(0, |partly| partly.rejected_log_records.max(0));
                let mut fates = vec![Fate::Sent; records.len()];
                for fate in fates.iter_mut().take(rejected as usize) {
                    *fate = Fate::Refused("rejected some records of a request".to_owned());
                }
                Answer::Each(fates)
            }
            _ if reply.is_overloaded() => Answer::Whole(reply.later()),
            // The runner splits the request. That is no retry, and smaller ones may be accepted.
            413 => Answer::Whole(Fate::Refused(reply.why())),
            // OTLP forbids a retry after any other status.
            _ => Answer::Each(vec![Fate::Refused(reply.why()); records.len()]),
        }
    }
}

/// A result as a log record, which is linked to its span if the result's tags name one.
fn record(result: &JobResult) -> LogRecord {
    let id = |tag: &str, bytes: usize| {
        let id = result.tags.get(tag).and_then(|id| hex::decode(id.replace('-', "")).ok());
        id.filter(|id| id.len() == bytes).unwrap_or_default()
    };
    let text = |text: Option<&str>| text.map(|text| Value::StringValue(text.to_owned()));
    let attributes = [
        ("gen_ai.evaluation.name", text(Some(&score_name(result)))),
        ("gen_ai.evaluation.score.value", result.score.map(|score| Value::DoubleValue(score.0))),
        ("gen_ai.evaluation.score.label", text(result.label.as_deref())),
        ("gen_ai.evaluation.explanation", text(result.reason.as_deref())),
        ("gen_ai.conversation.id", text(result.session.as_deref())),
        ("error.type", text(result.cause.as_ref().map(|cause| cause.kind.as_str()))),
        ("juror.result.id", text(Some(&result.id))),
        ("juror.job.id", text(Some(&result.job_id))),
        ("juror.rubric.version", result.rubric.version.map(|it| Value::IntValue(it.into()))),
        ("juror.rubric.digest", text(result.rubric.digest.as_deref())),
        ("juror.judge.model", text(result.model.as_deref())),
        ("juror.variant", text(result.variant.as_deref())),
        ("juror.sample_rate", Some(Value::DoubleValue(result.sample_rate))),
    ];
    let nanos = result.finished_at.as_nanosecond() as u64;
    LogRecord {
        event_name: "gen_ai.evaluation.result".to_owned(),
        time_unix_nano: nanos,
        observed_time_unix_nano: nanos,
        trace_id: id("trace_id", 16),
        span_id: id("span_id", 8),
        attributes: attributes.into_iter().filter_map(|(key, it)| Some(pair(key, it?))).collect(),
        ..Default::default()
    }
}

fn pair(key: &str, value: Value) -> KeyValue {
    KeyValue {
        key: key.to_owned(),
        value: Some(AnyValue { value: Some(value) }),
        ..Default::default()
    }
}
