//! Results as OpenTelemetry's `gen_ai.evaluation.result` events, in OTLP logs over HTTP.

use juror_core::DetailedResult;
use opentelemetry_proto::tonic::{
    collector::logs::v1::{ExportLogsServiceRequest, ExportLogsServiceResponse},
    common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value::Value},
    logs::v1::{LogRecord, ResourceLogs, ScopeLogs},
    resource::v1::Resource,
};
use prost::Message;

use super::{Answer, Event, Prepared, Sink, client::Client, score_name};
use crate::metrics::SinkOutcome;

pub(super) struct Otlp(pub(super) Client);

impl Sink for Otlp {
    type Item = LogRecord;
    const MOST_ITEMS: usize = 512;

    async fn prepare(&self, event: Event) -> Prepared<LogRecord> {
        let Event::Result(result) = event else { return Ok(Err(SinkOutcome::Refused)) };
        let record = record(&result);
        let bytes = record.encoded_len();
        Ok(Ok((record, bytes)))
    }

    async fn post(&self, records: &[&LogRecord]) -> Answer {
        let (name, version) = ("juror".to_owned(), env!("CARGO_PKG_VERSION").to_owned());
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
            Err(later) => return later,
        };
        let mut answer = reply.answer(records.len());
        // The reply says only how many, and none of them is to be sent again.
        if let Answer::Each(outcomes) = &mut answer
            && let Ok(response) = ExportLogsServiceResponse::decode(&reply.body[..])
        {
            let rejected = response.partial_success.map_or(0, |it| it.rejected_log_records.max(0));
            outcomes.iter_mut().take(rejected as usize).for_each(|it| *it = SinkOutcome::Refused);
        }
        answer
    }
}

fn record(result: &DetailedResult) -> LogRecord {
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
