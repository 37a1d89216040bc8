//! Makes the jobs of one call or one record, for one rubric.

use std::collections::BTreeMap;

use juror_core::{
    InvalidJob, Job, JobIds, as_text,
    tags::{CUT_TAG, NO_REPLY_TAG},
};
use serde_json::{Value, json};

use super::{
    Mapping, NoJob, NoJobCause,
    content::has_length,
    json::{Record, object},
    mapping,
    message::{ToolCall, transcript},
    span::{Call, Kind, Origin, Span},
};
use crate::Rule;

/// The output of a job whose reply the framework could not parse and did not record. This text is
/// not JSON, so a check of shape fails it, as it would have failed the real reply.
pub(super) const LOST_REPLY: &str = "[The reply did not parse, and was not recorded]";

/// The outcome of trying to make one job.
pub(super) type Made = Result<Job, NotMade>;

/// Why an attempt to make a job gave none.
pub(super) enum NotMade {
    /// The traffic should have made a job, and its fields are not valid.
    Invalid(Box<InvalidJob>),
    /// The traffic has nothing to judge.
    PassedOver(NoJob),
}

impl<Why: Into<NoJob>> From<Why> for NotMade {
    fn from(why: Why) -> Self {
        Self::PassedOver(why.into())
    }
}

/// How to make a job, as one rule specifies it for one of its rubrics.
#[derive(Clone, Copy)]
pub(super) struct JobSpec<'a> {
    /// The rubric to give the job. With `None`, the job keeps the one that its record names.
    pub(super) rubric: Option<&'a str>,
    pub(super) mapping: &'a Mapping,
    /// The JSON Schema for traffic that brings none.
    pub(super) schema: Option<&'a Value>,
    /// Whether the arguments of each tool call are a job too.
    pub(super) tool_calls: bool,
    /// Whether the rubric only checks the output against a schema, and so does not read the input.
    pub(super) checks_shape: bool,
}

/// A span followed by its known ancestors, nearest first. A call inherits their tags and session.
#[derive(Clone)]
pub(super) struct Lineage<'a>(pub(super) Vec<&'a Span>);

impl<'a> Lineage<'a> {
    pub(super) fn of(span: &'a Span) -> Self {
        Self(vec![span])
    }

    pub(super) fn span(&self) -> &'a Span {
        self.0[0]
    }

    /// The value at `path` in the nearest span that has one, or else in the resource.
    pub(super) fn find(&self, path: &str) -> Option<Value> {
        let has_path = |span: &&Span| mapping::find(&span.source, None, path).is_some();
        let nearest = self.0.iter().copied().find(has_path).unwrap_or(self.span());
        mapping::find(&nearest.source, self.span().resource.as_deref(), path)
    }

    /// The tags of the span, of each ancestor and of the resource, in order of precedence.
    fn tags(&self) -> impl Iterator<Item = &Record> {
        self.0
            .iter()
            .map(|span| &span.tags)
            .chain(self.span().resource.as_ref().map(|it| it.tags()))
    }

    /// The value that a rule's `match` compares under `name`: a tag, or else the value at that
    /// path.
    pub(super) fn match_value(&self, name: &str) -> Option<String> {
        let tag = self.tags().find_map(|tags| tags.get(name)).cloned();
        Some(as_text(&tag.or_else(|| self.find(name))?).into_owned())
    }

    pub(super) fn session(&self) -> Option<&String> {
        let shared = || self.span().resource.as_ref()?.session();
        self.0.iter().find_map(|span| span.session.as_ref()).or_else(shared)
    }

    /// The schema of the tool `name`, from the call itself or else from the agent's span around it.
    /// The search stops at a tool's span, since a call inside a tool is not made by the agent.
    fn tool_schema(&self, call: &'a Call, name: &str) -> Option<&'a Value> {
        let mut around = self.0.iter().take_while(|span| span.kind != Kind::Tool);
        let agent = || around.find(|span| !span.offered_tools.is_empty())?.offered_tools.get(name);
        call.tool_schemas.get(name).or_else(agent)
    }

    /// The fields that all the jobs of this call share.
    fn fields(&self, call: &Call) -> Record {
        let span = self.span();
        let mut tags = Record::new();
        for (name, value) in self.tags().flatten() {
            tags.entry(name).or_insert_with(|| value.clone());
        }
        let mut fields =
            object(json!({"id": span.id, "session": self.session(), "timestamp": span.timestamp}));
        fields.extend([
            ("input".to_owned(), transcript(&call.input)),
            ("tags".to_owned(), tags.into()),
        ]);
        fields
    }

    /// The jobs of this call. They are made lazily, since each has its own copy of the request, and
    /// together they can be far larger than the span.
    pub(super) fn jobs(self, spec: JobSpec<'_>, ids: &mut JobIds) -> impl Iterator<Item = Made> {
        let span = self.span();
        let outputs = self.outputs(spec);
        let passed_over = outputs.as_ref().err().map(|why| Err(NotMade::PassedOver(why.clone())));
        let job = move |(number, output): (usize, Output<'_>)| {
            let call = span.call.as_ref().expect("only a call has outputs");
            let mut fields = self.fields(call);
            output.put(&self, call, &mut fields);
            fields.extend(span.own_fields.clone());
            if span.is_shortened {
                let cut = "truncated: the longest texts of the request are shortened";
                mapping::set(&mut fields, &format!("tags.{CUT_TAG}"), cut.into());
            }

            // Apply the rule's mapping. A mapped attribute may be truncated like any other text.
            let mut was_cut = false;
            let mapped = spec.mapping.apply(&mut fields, |path| {
                self.find(path).inspect(|value| {
                    let lengths = value.as_str().zip(span.cut_at);
                    was_cut |= lengths.is_some_and(|(text, limit)| has_length(text, limit));
                })
            });
            if let Output::NoReply = output {
                return spec.without_a_reply(fields, &span.why_no_reply(), ids);
            }
            if was_cut {
                return Err(NoJobCause::CutShort.into());
            }
            // A mapped `output` applies only to the first job. Each further job gets its own output
            // back, and an id such as `ID/2`.
            if number > 1 {
                output.put(&self, call, &mut fields);
                if !fields["id"].is_null() {
                    fields["id"] = format!("{}/{number}", as_text(&fields["id"])).into();
                }
            }
            spec.finish(fields, mapped, true, ids)
                .map_err(|why| blame_a_cut(why, call.has_cut_settings))
        };
        passed_over.into_iter().chain((1..).zip(outputs.unwrap_or_default()).map(job))
    }

    /// The parts of the call's reply that each become the `output` of a job.
    fn outputs(&self, spec: JobSpec<'_>) -> Result<Vec<Output<'a>>, NoJob> {
        let span = self.span();
        let maps = |field| spec.mapping.0.contains_key(field);
        let call = span.call.as_ref().ok_or(NoJobCause::NotLlm)?;
        // A check of shape exists to count replies that do not parse, so it scores such a failure.
        let is_of_bad_shape = spec.checks_shape && span.flaw.is_none();
        if span.is_a_failed_run() && !is_of_bad_shape {
            return Ok(vec![Output::NoReply]);
        }
        span.flaw.clone().map_or(Ok(()), Err)?;

        // A judge would not see an image or a file, unless a mapping replaces that side of the
        // call.
        let reply = call.reply.as_ref();
        let unseen =
            call.input.iter().filter(|_| !maps("input")).chain(reply.filter(|_| !maps("output")));
        if !spec.checks_shape && unseen.into_iter().any(|message| message.has_media) {
            return Err(NoJobCause::UnseenMedia.into());
        }
        let (text, calls) = reply.map_or((None, &[][..]), |reply| (reply.said(), &reply.calls));
        let calls = calls.iter().map(Output::Call);
        // A tool call is usually a step towards a reply. It is the product itself if it was forced,
        // as for structured output, or if it stands alone in a log, where no reply will follow.
        let is_the_product = call.is_forced || span.origin == Origin::Line;
        let outputs: Vec<_> = match text {
            _ if call.lost_its_reply && spec.checks_shape => vec![Output::Text(LOST_REPLY)],
            _ if call.lost_its_reply => return Err(NoJobCause::Failed.into()),
            _ if spec.tool_calls => text.map(Output::Text).into_iter().chain(calls).collect(),
            Some(text) => vec![Output::Text(text)],
            None if is_the_product || maps("output") => calls.take(1).collect(),
            None if calls.len() > 0 => return Err(NoJobCause::ToolCall.into()),
            None => Vec::new(),
        };
        match outputs.is_empty() {
            true if maps("output") => Ok(vec![Output::Text("")]),
            true => Err(NoJobCause::NoContent.into()),
            false => Ok(outputs),
        }
    }
}

/// What one job of a call judges.
#[derive(Clone, Copy)]
enum Output<'a> {
    Text(&'a str),
    /// The arguments of a tool call.
    Call(&'a ToolCall),
    /// The call was the whole run, and it failed.
    NoReply,
}

impl Output<'_> {
    /// Writes the job's `output` and `schema` into `fields`, and tags a tool call with its tool.
    fn put(self, lineage: &Lineage<'_>, call: &Call, fields: &mut Record) {
        fields.extend(object(match self {
            Self::Text(text) => json!({"output": text, "schema": call.schema}),
            Self::NoReply => return,
            Self::Call(it) => {
                json!({"output": it.arguments, "schema": lineage.tool_schema(call, &it.name)})
            }
        }));
        if let (Self::Call(call), false) = (self, lineage.span().tags.contains_key("tool")) {
            mapping::set(fields, "tags.tool", call.name.as_str().into());
        }
    }
}

/// Reports a missing schema as a truncation if the request's settings were truncated, since the
/// schema was most likely in the lost part.
pub(super) fn blame_a_cut(why: NotMade, has_cut_settings: bool) -> NotMade {
    match why {
        NotMade::PassedOver(NoJob { cause: NoJobCause::NoSchema, .. }) if has_cut_settings => NoJobCause::CutShort.because(
            "its request's settings were truncated before they came, with any schema in them; \
             raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT, or give the rule a `schema`",
        ).into(),
        _ => why,
    }
}

/// The value that a rule's `match` compares under `name`, for a record that is a job already: a
/// tag, or else the value at that path in the original record.
pub(super) fn match_value_of_job(
    fields: &Record,
    source: Option<&Record>,
    name: &str,
) -> Option<String> {
    let tag = fields.get("tags").and_then(|tags| tags.get(name)).cloned();
    Some(
        as_text(&tag.or_else(|| mapping::find(source.unwrap_or(fields), None, name))?).into_owned(),
    )
}

impl<'a> JobSpec<'a> {
    /// Changes nothing. It is for a record that needs no rule.
    pub(super) const AS_IT_IS: Self = Self {
        rubric: None,
        mapping: &Mapping(BTreeMap::new()),
        schema: None,
        tool_calls: false,
        checks_shape: false,
    };

    pub(super) fn by(rule: &'a Rule, rubric: Option<&'a str>) -> Self {
        let checks_shape = Rule::checks_shape(rubric);
        let schema = rule.schema.as_ref();
        let tool_calls = rule.tool_calls.unwrap_or(checks_shape);
        Self { rubric, mapping: &rule.map, schema, tool_calls, checks_shape }
    }

    /// The job of a record that has a job's fields. The mapping reads `source` if there is one, and
    /// otherwise `record`.
    pub(super) fn job(self, record: &Record, source: Option<&Record>, ids: &mut JobIds) -> Made {
        let mut fields = record.clone();
        let source = source.unwrap_or(record);
        let mapped = self.mapping.apply(&mut fields, |path| mapping::find(source, None, path));
        self.finish(fields, mapped, false, ids)
    }

    /// The job of a run that gave the user no reply. It needs no schema, and no mapped `output`.
    pub(super) fn without_a_reply(self, mut fields: Record, why: &NoJob, ids: &mut JobIds) -> Made {
        fields.insert("output".to_owned(), "".into());
        mapping::set(&mut fields, &format!("tags.{NO_REPLY_TAG}"), (*why.message).into());
        self.finish(fields, Ok(()), false, ids)
    }

    /// Adds the rule's schema and rubric to `fields`, and validates them as a job.
    ///
    /// `mapped` is the outcome of [`Mapping::apply`]. `is_recorded` is true for a reply taken from
    /// spans, which a check of shape passes over if there is no schema.
    pub(super) fn finish(
        self,
        mut fields: Record,
        mapped: Result<(), String>,
        is_recorded: bool,
        ids: &mut JobIds,
    ) -> Made {
        if fields.get("schema").is_none_or(Value::is_null) {
            match self.schema {
                Some(schema) => drop(fields.insert("schema".to_owned(), schema.clone())),
                None if self.checks_shape && is_recorded => return Err(NoJobCause::NoSchema.into()),
                None => {}
            }
        }
        let mut job =
            mapped.map_err(InvalidJob::unreadable).and_then(|()| Job::from_fields(fields, ids));
        match (&mut job, self.rubric) {
            (Ok(job), Some(rubric)) => job.set_rubric(rubric),
            (Err(invalid), Some(rubric)) => invalid.rubric = Some(rubric.to_owned()),
            (_, None) => {}
        }
        job.map_err(|invalid| NotMade::Invalid(invalid.into()))
    }
}
