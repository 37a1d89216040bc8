//! The entry point for traffic: decides what becomes of each span and record of one request or
//! file.

use std::{collections::HashMap, sync::Arc};

use juror_core::{Hasher, JobIds, as_text, limits::ID_BYTES, size, tags::NO_REPLY_TAG};
use serde_json::{Map, Value};

use super::{
    Event, NoJobCause, RawSpan, Resource, Routing, Subject, Wait, WaitingSpan,
    assembly::SpanTree,
    conventions, exceeds_limit,
    exports::{self, Entry},
    jobs::{JobSpec, Lineage, match_value_of_job},
    json::{Record, id_or_name},
    mapping,
    retries::{Attempts, retried},
    routing::Emit,
    span::{Origin, Span, Step},
};
use crate::{Rule, RuleScope};

/// A parent span ends after its children, so it is usually exported after them. Spans are therefore
/// held back, up to this count and [`HELD_BYTES`], so that a call can be routed with its ancestors.
const HELD_SPANS: usize = 20_000;
const HELD_BYTES: usize = 64 << 20;

/// Routes the traffic of one request or file. Each span or record gives jobs at once, waits for the
/// rest of its trace, or is passed over, and the `emit` callback gets an [`Event`] for each
/// outcome. An error from `emit` stops the routing. Call [`Router::flush`] at the end.
pub struct Router<'a> {
    routing: &'a Routing,
    ids: JobIds,
    /// Spans that have been read and not yet routed.
    held: Vec<Span>,
    held_bytes: usize,
    /// The last number given out as a [`Span::sequence`].
    sequence: u64,
    attempts: Attempts,
    /// Failed calls from a log, held back in case a later row shows that they were retried.
    failed_rows: Vec<Span>,
    failed_bytes: usize,
}

/// The session of one trace, as far as the spans that are routed together show it.
#[derive(Default)]
struct TraceSession {
    session: Option<String>,
    /// The start of the span that named `session`. The earliest span to name one decides.
    session_start: u64,
    /// Whether the caller has been told the session of this trace, whose spans are sampled out.
    is_announced: bool,
}

impl<'a> Router<'a> {
    pub fn new(routing: &'a Routing) -> Self {
        Self {
            routing,
            ids: JobIds::under(&routing.redactor),
            held: Vec::new(),
            held_bytes: 0,
            sequence: 0,
            attempts: Attempts::default(),
            failed_rows: Vec::new(),
            failed_bytes: 0,
        }
    }

    /// Routes a job, or a record in any known format. All its events are emitted at once, except
    /// that a failed call may be held back until [`Router::flush`].
    pub fn add_record<E>(
        &mut self,
        record: Map<String, Value>,
        emit: &mut dyn FnMut(Event<'a>, Subject<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let maps_output = self.routing.rules.iter().any(|rule| rule.map.0.contains_key("output"));
        let mut outcome = Ok(());
        exports::read(record, maps_output, &mut |entry| {
            outcome = match entry {
                Entry::Job { fields, source } => self.add_job(fields, source, emit),
                Entry::Span(span) => self.hold(*span, emit),
                Entry::Nothing(why) => emit(Event::PassedOver(why), Subject::default()),
            };
            outcome.is_ok()
        });
        outcome.and_then(|()| self.route_held(emit))
    }

    /// Routes one OpenTelemetry span or log record. Its events may be held back until
    /// [`Router::flush`].
    pub fn add_span<E>(
        &mut self,
        mut span: RawSpan,
        resource: &Arc<Resource>,
        emit: &mut dyn FnMut(Event<'a>, Subject<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let in_events = span.events.iter().flat_map(|(_, attributes)| attributes.values());
        if !exceeds_limit(span.attributes.values().chain(in_events)) {
            return self.hold(conventions::read(span, Some(resource)), emit);
        }
        // The span is too large to read. An empty span takes its place, so that the job of its
        // trace can show that something is missing.
        span.attributes = Map::new();
        span.events = Vec::new();
        let span = Span { is_emptied: true, ..conventions::read(span, None) };
        emit(Event::PassedOver(NoJobCause::Invalid.into()), Subject::span(&span))?;
        if self.routing.waits() { self.hold(span, emit) } else { Ok(()) }
    }

    /// Routes a record that already has a job's fields. `source` is the original record, if
    /// `fields` were derived from another one.
    fn add_job<E>(
        &mut self,
        fields: Record,
        source: Option<Record>,
        emit: Emit<'a, '_, E>,
    ) -> Result<(), E> {
        let routing = self.routing;
        let subject = Subject::default();
        let source = source.as_ref();
        if self.needs_no_rule(&fields) {
            let made = JobSpec::AS_IT_IS.job(&fields, None, &mut self.ids);
            return routing.deliver(made, None, emit, subject);
        }
        // A job has a request and its reply, so rules for spans and for traces take it as it is.
        // Under a rule for sessions it is only one turn, and waits, unless it brings its own
        // `turns`.
        let is_a_turn =
            !fields.contains_key("turns") && routing.of_scope(RuleScope::Session).next().is_some();
        let rules =
            routing.rules.iter().filter(|rule| !is_a_turn || rule.scope != RuleScope::Session);
        let bytes = fields.values().map(size::as_text).sum();
        let matches = |rule: &Rule| rule.matches(|name| match_value_of_job(&fields, source, name));
        let matched = routing.apply(rules, matches, emit, subject, |rule, spec, emit| {
            emit(Event::Copied(bytes), subject)?;
            routing.deliver(spec.job(&fields, source, &mut self.ids), Some(rule), emit, subject)
        })?;
        match (is_a_turn, matched) {
            (true, _) => self.add_turn(&fields, source, emit),
            (_, false) => emit(Event::PassedOver(NoJobCause::NoRule.into()), subject),
            _ => Ok(()),
        }
    }

    /// Whether a record becomes a job as it is, because there are no rules or it names its own
    /// rubric.
    fn needs_no_rule(&self, fields: &Record) -> bool {
        let names_its_rubric = fields.get("rubric").is_some_and(|rubric| !rubric.is_null());
        self.routing.rules.is_empty() || (names_its_rubric && !self.routing.is_for_a_file)
    }

    /// Turns a job into a trace of one span, which waits for the other turns of its session.
    fn add_turn<E>(
        &mut self,
        fields: &Record,
        source: Option<&Record>,
        emit: Emit<'a, '_, E>,
    ) -> Result<(), E> {
        let routing = self.routing;

        // Make the job first, to validate the record and to apply the rule's mapping.
        let rule = routing
            .of_scope(RuleScope::Session)
            .next()
            .expect("only a rule for sessions makes a job a turn");
        let spec = JobSpec { checks_shape: false, ..JobSpec::by(rule, None) };
        let job = match spec.job(fields, source, &mut self.ids) {
            Ok(job) => job,
            other => return routing.deliver(other, None, emit, Subject::default()),
        };
        let session = job.session.as_deref().and_then(|it| self.routing.redactor.session(it));
        if session.is_none() {
            return emit(Event::PassedOver(NoJobCause::NoSession.into()), Subject::default());
        }

        // Describe the job as a span that took the request and returned the reply.
        let text = |name| job.field(name).map(|value| as_text(value).into_owned());
        let request =
            job.field("input").and_then(super::message::user_request).or_else(|| text("input"));
        let mut span = Span {
            // Turns are often numbered from 1 in each session, so the job's id alone is not unique.
            trace_id: Some(format!(
                "{}/{:.8}",
                job.id,
                Hasher::new("session").optional(session.as_deref()).finish().short()
            )),
            session: job.session.clone(),
            origin: Origin::Line,
            tags: job.tags.iter().map(|(name, it)| (name.clone(), it.as_str().into())).collect(),
            own_fields: ["variant", "rubric"]
                .iter()
                .filter_map(|it| Some(((*it).into(), job.field(it)?.clone())))
                .collect(),
            source: mapping::narrowed(source.unwrap_or(fields), &routing.paths),
            step: Step { request, reply: text("output"), ..Step::default() },
            sequence: self.next_in_sequence(),
            ..Span::default()
        };
        if let Some(why) = span.tags.shift_remove(NO_REPLY_TAG) {
            span.error = Some(as_text(&why).into_owned());
            span.step.reply = None;
        }
        span.set_times(job.field("timestamp").unwrap_or(&Value::Null), &Value::Null);

        // Store the turn only if some rule will sample its session.
        if !routing
            .of_scope(RuleScope::Session)
            .any(|rule| self.may_sample(rule, &job.id, job.session.as_deref()))
        {
            return emit(Event::PassedOver(NoJobCause::SampledOut.into()), Subject::default());
        }
        let waits =
            routing.assembly_waits().into_iter().filter(|it| it.scope == RuleScope::Session);
        self.keep(span, waits.collect(), true, emit)
    }

    fn next_in_sequence(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }

    /// Trims a span to what the rules read, and holds it back to be routed with its neighbours.
    fn hold<E>(&mut self, mut span: Span, emit: Emit<'a, '_, E>) -> Result<(), E> {
        let routing = self.routing;
        // A span that is no call matters only as a step of a trace, which a log record never is.
        if span.call.is_none() && (span.trace_id.is_none() || span.origin == Origin::LogRecords) {
            return emit(Event::PassedOver(NoJobCause::NotLlm.into()), Subject::span(&span));
        }
        if [&span.trace_id, &span.id, &span.session]
            .into_iter()
            .flatten()
            .any(|it| it.len() > ID_BYTES)
        {
            let why = NoJobCause::Invalid.because(format!("an id is over {ID_BYTES} bytes long"));
            return emit(Event::PassedOver(why), Subject::default());
        }

        // Drop what no rule reads, since the span may stay in memory or be stored.
        span.narrow(&routing.paths);
        if routing.assembling_rules().next().is_some() {
            span.read_step();
        }
        span.unread = Default::default();
        if span.start == 0 || span.origin == Origin::LogRecords {
            span.sequence = self.next_in_sequence();
        }

        // OpenTelemetry sends each message of a call as a log record of its own. Merge consecutive
        // records of one call.
        if let Some(earlier) = self.held.last_mut()
            && [earlier.origin, span.origin] == [Origin::LogRecords; 2]
            && (&earlier.trace_id, &earlier.id) == (&span.trace_id, &span.id)
            && earlier.start <= span.start
        {
            self.held_bytes += span.bytes();
            earlier.add_log_record(span);
            return Ok(());
        }

        // Consecutive spans share their resource, so its bytes count once.
        let last = self.held.last().and_then(|last| last.resource.as_ref());
        let is_new = |resource: &&Arc<Resource>| last.is_none_or(|it| !Arc::ptr_eq(it, resource));
        self.held_bytes +=
            span.bytes() + span.resource.as_ref().filter(is_new).map_or(0, |it| it.bytes());
        self.held.push(span);
        if self.held.len() >= HELD_SPANS || self.held_bytes >= HELD_BYTES {
            self.route_held(emit)
        } else {
            Ok(())
        }
    }

    /// Routes all that is still held back. Call it once the request or the file has ended.
    pub fn flush<E>(
        &mut self,
        emit: &mut dyn FnMut(Event<'a>, Subject<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.route_held(emit)?;
        self.route_failed_rows(emit)
    }

    /// Passes over each failed row that was retried. The others become jobs of a run with no reply.
    fn route_failed_rows<E>(&mut self, emit: Emit<'a, '_, E>) -> Result<(), E> {
        self.failed_bytes = 0;
        for span in std::mem::take(&mut self.failed_rows) {
            if self.attempts.has_later_attempt(&span) {
                emit(Event::PassedOver(retried()), Subject::span(&span))?;
            } else if self.stands_alone(&span) {
                self.route_line(&span, emit)?;
            } else {
                let rules = self.routing.of_scope(RuleScope::Span);
                self.routing.route_call(rules, &Lineage::of(&span), &mut self.ids, emit)?;
            }
        }
        Ok(())
    }

    /// Routes the held spans: first under the rules for spans, and then under those for traces and
    /// sessions. A span that any rule must wait for is emitted once, with all its waits.
    fn route_held<E>(&mut self, emit: Emit<'a, '_, E>) -> Result<(), E> {
        if self.failed_rows.len() >= HELD_SPANS || self.failed_bytes >= HELD_BYTES {
            self.route_failed_rows(emit)?;
        }
        let routing = self.routing;
        let mut spans = std::mem::take(&mut self.held);
        self.held_bytes = 0;

        // Apply the rules for spans while each span's ancestors are at hand.
        let mut waits = vec![Vec::new(); spans.len()];
        let tree = SpanTree::of(&spans);
        self.attempts.note_all(&tree);
        for (at, waits) in waits.iter_mut().enumerate() {
            waits.extend(self.route_alone(&tree, at, emit)?);
        }

        // Keep the spans of each trace that a rule for traces or sessions may sample.
        let assembly_waits = routing.assembly_waits();
        let mut sessions =
            if assembly_waits.is_empty() { HashMap::new() } else { self.name_traces(&mut spans) };
        for (mut span, mut waits) in spans.into_iter().zip(waits) {
            let is_needed = routing.spans_wait().is_some() || span.origin == Origin::LogRecords;
            let trace = span.trace_id.as_ref().and_then(|id| Some((id, sessions.get_mut(id)?)));
            let Some((trace_id, trace)) = trace.filter(|_| !self.stands_alone(&span)) else {
                if !waits.is_empty() {
                    self.keep(span, waits, is_needed, emit)?;
                }
                continue;
            };
            let mut rules = routing.assembling_rules();
            if rules.clone().any(|rule| self.may_sample(rule, trace_id, trace.session.as_deref())) {
                span.session.clone_from(&trace.session);
                waits.extend(&assembly_waits);
                self.keep(span, waits, true, emit)?;
                continue;
            }
            emit(Event::PassedOver(NoJobCause::SampledOut.into()), Subject::span(&span))?;
            // Earlier spans of this trace may have been stored before its session was known. Tell
            // the caller the session, or those spans would be taken for a trace without one.
            if rules.any(|rule| rule.scope == RuleScope::Session || rule.chance().by_session)
                && let Some(session) = &trace.session
                && let Some(session) = routing.redactor.session(session).map(String::from)
                && !std::mem::replace(&mut trace.is_announced, true)
            {
                emit(
                    Event::Waiting(WaitingSpan::only_a_session(trace_id.clone(), session)),
                    Subject::span(&span),
                )?;
            }
            if !waits.is_empty() {
                self.keep(span, waits, is_needed, emit)?;
            }
        }
        Ok(())
    }

    /// Whether a span is no part of a trace, because it is a whole conversation or needs no rule.
    fn stands_alone(&self, span: &Span) -> bool {
        span.own_fields.contains_key("turns") || self.needs_no_rule(&span.own_fields)
    }

    /// Applies the rules for spans to the span at index `at`. Returns a wait if the span must be
    /// stored until its ancestors or its log records have come.
    fn route_alone<E>(
        &mut self,
        tree: &SpanTree<'_>,
        at: usize,
        emit: Emit<'a, '_, E>,
    ) -> Result<Option<Wait>, E> {
        let routing = self.routing;
        let span = tree.span(at);
        let mut pass_over =
            |why: NoJobCause| emit(Event::PassedOver(why.into()), Subject::span(span));
        let rules = routing.of_scope(RuleScope::Span);

        // A gateway logs each attempt as a row, so a later row may show that this failure was
        // retried.
        if span.origin == Origin::Line
            && span.trace_id.is_some()
            && span.is_a_failed_run()
            && (self.stands_alone(span) || rules.clone().next().is_some())
        {
            self.failed_bytes += span.bytes();
            self.failed_rows.push(span.clone());
            return Ok(None);
        }
        if span.call.is_some() && span.origin == Origin::Line && self.stands_alone(span) {
            return self.route_line(span, emit).map(|()| None);
        }

        // With no rule for spans, the rules for traces and sessions report on this span, if any
        // exist.
        if rules.clone().next().is_none() {
            let why = if span.call.is_some() { NoJobCause::NoRule } else { NoJobCause::NotLlm };
            return if routing.rules.is_empty() { pass_over(why).map(|()| None) } else { Ok(None) };
        }
        let can_wait = span.trace_id.is_some() && span.origin != Origin::Line;
        // Storing a call that will be sampled out is a waste. But that cannot be known yet if
        // sampling goes by a session or a mapped id, or if the call's tool calls get ids of their
        // own.
        let may_be_sampled = rules.clone().any(|rule| {
            let is_unknown =
                rule.has_always() || rule.chance().by_session || rule.map.0.contains_key("id");
            let has_more_jobs = span.reply().is_some_and(|reply| !reply.calls.is_empty());
            is_unknown
                || has_more_jobs
                || span.id.as_ref().is_none_or(|id| rule.chance().takes(id, None))
        });
        let wait = Some(routing.wait_for_logs()).filter(|_| can_wait);
        match &span.call {
            // A span that is no call is kept as a possible ancestor of one.
            None if routing.spans_wait().is_some() && can_wait => Ok(wait),
            None if routing.waits() => Ok(None),
            None => pass_over(NoJobCause::NotLlm).map(|()| None),
            // The call waits for its ancestors, or is a log record that waits for its span.
            Some(_)
                if can_wait
                    && (routing.spans_wait().is_some() || span.origin == Origin::LogRecords) =>
            {
                if may_be_sampled {
                    Ok(wait)
                } else {
                    pass_over(NoJobCause::SampledOut).map(|()| None)
                }
            }
            Some(_) if tree.is_duplicate(at) => pass_over(NoJobCause::Duplicate).map(|()| None),
            Some(_) if span.is_a_failed_run() && self.attempts.has_later_attempt(span) => {
                emit(Event::PassedOver(retried()), Subject::span(span)).map(|()| None)
            }
            Some(_) => {
                // A call without content may yet get it from log records. An intake reports the
                // call now as well, whereas a file reports it once, when its trace is closed.
                let wait = wait.filter(|_| span.lacks_content() && may_be_sampled);
                if wait.is_none() || !routing.is_offline {
                    routing.route_call(rules, &tree.lineage(at), &mut self.ids, emit)?;
                }
                Ok(wait)
            }
        }
    }

    /// Routes a call that stands alone. It is complete, so rules of every scope take it at once.
    fn route_line<E>(&mut self, span: &Span, emit: Emit<'a, '_, E>) -> Result<(), E> {
        let routing = self.routing;
        let lineage = Lineage::of(span);
        if !self.needs_no_rule(&span.own_fields) {
            return routing.route_call(routing.rules.iter(), &lineage, &mut self.ids, emit);
        }
        let mut jobs = lineage.jobs(JobSpec::AS_IT_IS, &mut self.ids);
        jobs.try_for_each(|made| routing.deliver(made, None, emit, Subject::span(span)))
    }

    /// Gives each span without a trace id a trace of its own. Returns the session of each trace, by
    /// the trace's id.
    fn name_traces(&self, spans: &mut [Span]) -> HashMap<String, TraceSession> {
        let rules = self.routing.assembling_rules();
        let mapped: Vec<_> = rules.filter_map(|rule| rule.map.0.get("session")).collect();
        let mut sessions = HashMap::<_, TraceSession>::new();
        for span in spans {
            let lineage = Lineage::of(span);
            let own_session = || lineage.session().filter(|it| it.len() <= ID_BYTES).cloned();
            let session = mapped
                .iter()
                .find_map(|path| id_or_name(&lineage.find(path)?))
                .or_else(own_session);
            let own_id = || span.id.clone().unwrap_or_else(|| span.digest());
            let trace_id = span.trace_id.clone().unwrap_or_else(own_id);
            let trace = sessions.entry(span.trace_id.insert(trace_id).clone()).or_default();
            let session = session.filter(|session| session.len() <= ID_BYTES);
            if session.is_some() && (trace.session.is_none() || span.start < trace.session_start) {
                trace.session = session;
                trace.session_start = span.start;
            }
        }
        sessions
    }

    /// Whether a rule for traces or sessions may sample this trace. If the rule samples by session
    /// and none is known yet, a later span may name one, so the trace is kept.
    fn may_sample(&self, rule: &Rule, trace_id: &str, session: Option<&str>) -> bool {
        let chance = rule.chance();
        let session = session.and_then(|it| self.routing.redactor.session(it));
        match session.as_deref() {
            _ if rule.has_always() => true,
            Some(session) if rule.scope == RuleScope::Session => chance.takes(session, None),
            None if rule.scope == RuleScope::Session || chance.by_session => chance.rate > 0.0,
            session => chance.takes(trace_id, session),
        }
    }

    /// Hands a span to the caller, to be stored until its `waits` are over.
    fn keep<E>(
        &self,
        span: Span,
        waits: Vec<Wait>,
        is_needed: bool,
        emit: Emit<'a, '_, E>,
    ) -> Result<(), E> {
        let (waiting, span) = WaitingSpan::of(span, waits, is_needed, self.routing);
        emit(Event::Copied(waiting.json.len()), Subject::span(&span))?;
        emit(Event::Waiting(waiting), Subject::span(&span))
    }
}
