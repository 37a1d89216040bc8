//! Applies the rules to a trace or a session that has gone idle, and emits its jobs.

use std::collections::BTreeMap;

use juror_core::{
    JobIds,
    tags::{CUT_TAG, NO_CONTEXT_TAG, SCOPE_TAG, SPANS_TAG, UNJUDGED_TAG},
};
use serde_json::Value;

use super::{Metadata, cutting::Cuts};
use crate::{
    Event, NoJob, NoJobCause, Routing, Rule, Subject, Wait,
    jobs::{JobSpec, Made, NotMade, blame_a_cut},
    json::Record,
    mapping,
    routing::Emit,
};

/// The job of a trace or a session, before a rule has added its rubric, mapping and schema.
pub(super) struct Assembled {
    pub(super) fields: Record,
    /// The raw `output` and the `schema` that a check of shape uses in place of the usual fields.
    pub(super) for_shape: Option<Record>,
    /// Whether the settings of the call in `for_shape` were truncated.
    pub(super) has_cut_settings: bool,
    /// The reasons why a judge cannot score the job, though its shape may still be checked. The
    /// cause `Failed` means that the user got no reply.
    pub(super) flaws: Vec<NoJob>,
    /// Whether a search is recorded without the text of what it found.
    pub(super) lacks_documents: bool,
    pub(super) cuts: Cuts,
}

/// A trace or a session that has gone idle.
pub(super) struct Closing<'a> {
    /// The wait that is over.
    pub(super) wait: Wait,
    /// The job's `id`, `session` and `timestamp`.
    pub(super) own: Record,
    /// The job as assembled under each distinct `max_evidence_bytes` of the rules.
    pub(super) by_limit: BTreeMap<usize, Result<Assembled, NoJob>>,
    pub(super) metadata: &'a Metadata,
    pub(super) subject: Subject<'a>,
}

impl Closing<'_> {
    /// Emits a job, or the reason for none, for each rubric of the rules whose wait is over.
    pub(super) fn emit<'a, E>(&self, routing: &'a Routing, emit: Emit<'a, '_, E>) -> Result<(), E> {
        let rules = routing.of_scope(self.wait.scope);
        let subject = self.subject;
        let mut reported = None;

        // Rules with another `idle_seconds` get their own closing. They still take part in the
        // matching here, so that the first rule to match a rubric decides.
        let has_this_wait =
            |rule: &Rule| rule.idle().map(|it| it.as_millis()) == Some(self.wait.idle.as_millis());
        // If no rule has this wait any more, the config has changed since, and all rules are due.
        let takes_all = !rules.clone().any(has_this_wait);
        let is_due = |rule: &Rule| takes_all || has_this_wait(rule);
        let mut emit_if_due = |event: Event<'a>, subject: Subject<'_>| match &event {
            Event::Matched(rule) if !is_due(rule) => Ok(()),
            _ => emit(event, subject),
        };
        let make = |rule: &'a Rule, spec: JobSpec<'a>, emit: Emit<'a, '_, E>| {
            let text = |name: &str| self.own[name].as_str();
            // The slices come before the draw, since a later rule has a draw of its own.
            let job = || self.job(&self.by_limit[&rule.evidence_bytes()], spec);
            if rule.has_slices() && !job().is_ok_and(|job| rule.has_slices_of(&job)) {
                return emit(Event::PassedOver(NoJobCause::NoRule.into()), subject);
            }
            if !is_due(rule) {
                return Ok(());
            }
            if !rule.has_always()
                && !rule.chance().takes(text("id").unwrap_or_default(), text("session"))
            {
                return emit(Event::PassedOver(NoJobCause::SampledOut.into()), subject);
            }
            let why = match job() {
                Err(NotMade::PassedOver(why)) => why,
                made => return routing.deliver(made, Some(rule), emit, subject),
            };
            // Withdraw any earlier score. But if the spans have expired, that score was given on
            // all the evidence and stands, and a trace that is no run never had one.
            if !matches!(why.cause, NoJobCause::TooLate | NoJobCause::NotLlm)
                && let Ok(job) = self.withdrawal(spec, &why)
            {
                emit(Event::Withdrawal(routing.redactor.job(job), rule), subject)?;
            }
            // Several rubrics usually fail for one cause, which is reported once.
            match reported.replace(why.cause) == Some(why.cause) {
                true => Ok(()),
                false => emit(Event::PassedOver(why), subject),
            }
        };
        let matched = routing.apply(
            rules.clone(),
            |rule| self.metadata.matches(rule),
            &mut emit_if_due,
            subject,
            make,
        )?;
        if matched || !rules.clone().next().is_some_and(is_due) {
            return Ok(());
        }

        // No rule matched. Only the first rule's closing reports that, so that it counts once.
        let mut errors = self.by_limit.values().filter_map(|assembled| assembled.as_ref().err());
        let why = errors.find(|why| why.cause == NoJobCause::NotLlm);
        emit(Event::PassedOver(why.cloned().unwrap_or(NoJobCause::NoRule.into())), subject)
    }

    /// Makes the job for one rubric. A flaw prevents that, unless the rule maps the flawed field
    /// from elsewhere or only checks the reply's shape.
    fn job(&self, assembled: &Result<Assembled, NoJob>, spec: JobSpec<'_>) -> Made {
        let assembled = assembled.as_ref().map_err(NoJob::clone)?;
        let maps = |field: &str| spec.mapping.0.contains_key(field);
        let is_mapped_away = |why: &NoJob| match why.cause {
            NoJobCause::UnseenMedia => maps("input"),
            NoJobCause::UnclearReply => maps("output"),
            _ => false,
        };
        let for_shape = assembled.for_shape.as_ref().filter(|_| spec.checks_shape);
        let flaw = assembled.flaws.iter().find(|why| for_shape.is_none() && !is_mapped_away(why));
        if let Some(why) = flaw.filter(|why| why.cause != NoJobCause::Failed) {
            return Err(why.clone().into());
        }
        let mut fields = assembled.fields.clone();
        fields.extend(for_shape.cloned().unwrap_or_default());
        fields.insert("cut".to_owned(), assembled.cuts.for_the_judge().into());
        let (mut fields, mapped) = self.with_metadata(
            fields,
            spec,
            assembled.cuts.for_the_tag().map(|cut| (CUT_TAG, cut)),
        );
        if maps("context") || maps("steps") {
            fields.shift_remove(juror_core::TRACE_FIELD);
        }
        if let Some(why) = flaw {
            return spec.without_a_reply(fields, why, &mut JobIds::default());
        }
        if assembled.lacks_documents && !maps("context") {
            let why = "a search is recorded without the text of what it found";
            mapping::set(&mut fields, &format!("tags.{NO_CONTEXT_TAG}"), why.into());
        }
        let made = spec.finish(fields, mapped, true, &mut JobIds::default());
        made.map_err(|why| blame_a_cut(why, assembled.has_cut_settings))
    }

    /// Makes the job that replaces an earlier score by an error, which says `why`.
    fn withdrawal(&self, spec: JobSpec<'_>, why: &NoJob) -> Made {
        let why = format!("{}: {}", why.cause.as_str(), why.message);
        let (mut fields, _) = self.with_metadata(Record::new(), spec, Some((UNJUDGED_TAG, why)));
        fields.insert("output".to_owned(), "".into());
        spec.finish(fields, Ok(()), false, &mut JobIds::default())
    }

    /// Adds the id, the tags and the rule's mapped fields to `sample`. `mark` is one more tag.
    /// Returns the fields, and the outcome of the mapping.
    fn with_metadata(
        &self,
        sample: Record,
        spec: JobSpec<'_>,
        mark: Option<(&str, String)>,
    ) -> (Record, Result<(), String>) {
        let mut fields = self.own.clone();
        fields.extend(self.metadata.own_fields.clone().into_iter().chain(sample));
        fields.insert("tags".to_owned(), self.metadata.tags.clone().into());
        let mapped = spec.mapping.apply(&mut fields, |path| self.metadata.find(path));
        // A mapping must not change the session, since the spans were grouped and sampled by it.
        fields["session"] = self.own["session"].clone();
        let marks = [
            (SCOPE_TAG, self.wait.scope.as_str().to_owned()),
            (SPANS_TAG, self.metadata.spans.to_string()),
        ];
        for (name, value) in marks.into_iter().chain(mark) {
            mapping::set(&mut fields, &format!("tags.{name}"), Value::from(value));
        }
        (fields, mapped)
    }
}
