//! The settings under which traffic is routed, and the events that report what becomes of it.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use juror_core::{InvalidJob, Job, JobIds, Redactor, size};

use super::{
    NoJob, NoJobCause, WaitingSpan,
    jobs::{JobSpec, Lineage, Made, NotMade},
    span::Span,
};
use crate::{Rule, RuleScope};

/// How long a log record waits for its span. An SDK exports spans every five seconds by default.
const LOGS_WAIT: Duration = Duration::from_secs(6);

/// The rules and the redaction that apply to traffic. Many [`Router`](crate::Router)s can share it.
pub struct Routing {
    pub(super) rules: Vec<Rule>,
    /// Whether the only rule comes from a command's flags, and so also applies to jobs that name
    /// their own rubric.
    pub(super) is_for_a_file: bool,
    /// Whether the traffic is read from files, so that every waiting span is closed at the end and
    /// none reaches the store.
    pub(super) is_offline: bool,
    pub(super) redactor: Redactor,
    /// Every path that some rule's `match` or `map` reads. A span keeps only these attributes.
    pub(super) paths: Vec<String>,
}

/// One outcome of routing.
pub enum Event<'a> {
    /// A redacted job, with the rule that sampled it. A record that needs no rule has none, and a
    /// worker samples that job later.
    Job(Job, Option<&'a Rule>),
    /// A record or a call that should have made a job, and whose fields are not valid.
    Invalid(InvalidJob),
    /// Traffic that gives no job, with the reason.
    PassedOver(NoJob),
    /// A trace or a session cannot be judged. If an earlier revision of it was judged, the caller
    /// sends this job, whose error replaces that score.
    Withdrawal(Job, &'a Rule),
    /// A span that the caller must store until its trace or its session is idle.
    Waiting(WaitingSpan),
    /// A rule matched some traffic, whether or not a job follows.
    Matched(&'a Rule),
    /// Routing copied about this many bytes. A small request can expand into many large jobs, so
    /// the intake adds these up and stops at a limit.
    Copied(usize),
}

/// The span, trace or session that an [`Event`] is about. All fields are `None` for a record that
/// was a job already.
#[derive(Clone, Copy, Default)]
pub struct Subject<'a> {
    pub session: Option<&'a str>,
    pub trace_id: Option<&'a str>,
    pub span_id: Option<&'a str>,
    pub name: Option<&'a str>,
}

/// What a stored span waits for: that its trace, or its session, has had no new span for `idle`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    pub scope: RuleScope,
    pub idle: Duration,
}

/// The caller's callback for events. An error from it stops the routing.
pub(super) type Emit<'a, 'b, E> = &'b mut dyn FnMut(Event<'a>, Subject<'_>) -> Result<(), E>;

impl<'a> Subject<'a> {
    pub(super) fn span(span: &'a Span) -> Self {
        let name = Some(&*span.name).filter(|name| !name.is_empty());
        Self {
            session: None,
            trace_id: span.trace_id.as_deref(),
            span_id: span.id.as_deref(),
            name,
        }
    }
}

impl Routing {
    /// The routing of live traffic, in which more spans may always come.
    pub fn new(rules: Vec<Rule>, redactor: Redactor) -> Self {
        let read = |rule: &Rule| {
            let matched = rule.conditions().map(|(name, _)| name.to_owned());
            matched.chain(rule.map.0.values().cloned()).collect::<Vec<_>>()
        };
        let paths = rules.iter().flat_map(read).collect::<BTreeSet<_>>().into_iter().collect();
        Self { rules, is_for_a_file: false, is_offline: false, redactor, paths }
    }

    /// The routing of a file under the one rule that a command's flags describe.
    pub fn for_a_file(rule: Rule, redactor: Redactor) -> Self {
        Self { is_for_a_file: true, ..Self::offline(vec![rule], redactor) }
    }

    /// The routing of traffic that is complete, such as captured requests. A call without content
    /// is passed over only at the end, if no log record has brought its content.
    pub fn offline(rules: Vec<Rule>, redactor: Redactor) -> Self {
        Self { is_offline: true, ..Self::new(rules, redactor) }
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// Whether any rule waits for more spans, and so needs a store to keep them in.
    pub fn waits(&self) -> bool {
        self.rules.iter().any(|rule| rule.idle().is_some())
    }

    /// Whether any rule keeps jobs for an outside score.
    pub fn holds_jobs(&self) -> bool {
        self.rules.iter().any(Rule::holds_jobs)
    }

    pub fn redactor(&self) -> &Redactor {
        &self.redactor
    }

    pub(super) fn of_scope(&self, scope: RuleScope) -> impl Iterator<Item = &Rule> + Clone {
        self.rules.iter().filter(move |rule| rule.scope == scope)
    }

    /// The rules for traces and for sessions, whose jobs are assembled from many spans.
    pub(super) fn assembling_rules(&self) -> impl Iterator<Item = &Rule> + Clone {
        self.rules.iter().filter(|rule| rule.scope != RuleScope::Span)
    }

    /// The distinct values of `max_evidence_bytes` among the rules of this scope.
    pub(super) fn evidence_limits(&self, scope: RuleScope) -> BTreeSet<usize> {
        self.of_scope(scope).map(Rule::evidence_bytes).collect()
    }

    /// How long the rules for spans wait for a call's ancestors, if any does. When one of them
    /// waits they all do, so that the first rule to match still decides.
    pub(super) fn spans_wait(&self) -> Option<Duration> {
        self.of_scope(RuleScope::Span).filter_map(Rule::idle).max()
    }

    /// The wait of a span under the rules for spans: their own, or else long enough for log
    /// records.
    pub(super) fn wait_for_logs(&self) -> Wait {
        Wait { scope: RuleScope::Span, idle: self.spans_wait().unwrap_or(LOGS_WAIT) }
    }

    /// The distinct waits of the rules for traces and sessions.
    pub(super) fn assembly_waits(&self) -> BTreeSet<Wait> {
        let wait = |rule: &Rule| Some(Wait { scope: rule.scope, idle: rule.idle()? });
        self.assembling_rules().filter_map(wait).collect()
    }

    /// Calls `make` once for each rubric, with the first of `rules` that lists the rubric and
    /// `matches`. Returns whether any rule matched.
    pub(super) fn apply<'a, E>(
        &'a self,
        rules: impl Iterator<Item = &'a Rule>,
        mut matches: impl FnMut(&Rule) -> bool,
        emit: Emit<'a, '_, E>,
        subject: Subject<'_>,
        mut make: impl FnMut(&'a Rule, JobSpec<'a>, Emit<'a, '_, E>) -> Result<(), E>,
    ) -> Result<bool, E> {
        let mut decided = HashSet::new();
        for rule in rules.filter(|rule| matches(rule)) {
            emit(Event::Matched(rule), subject)?;
            // A file's rule may list no rubric, and then each job names its own.
            let own = rule.rubrics.is_empty().then_some(None);
            for rubric in rule.rubrics.iter().map(|rubric| Some(&**rubric)).chain(own) {
                if decided.contains(&rubric) {
                    continue;
                }
                // A job that turns out to lack the rule's slices is left to the next rule.
                let mut has_an_outcome = false;
                let mut lacks_a_slice = false;
                make(rule, JobSpec::by(rule, rubric), &mut |event, subject| {
                    if matches!(&event, Event::PassedOver(why) if why.cause == NoJobCause::NoRule) {
                        lacks_a_slice = true;
                        return Ok(());
                    }
                    has_an_outcome |= !matches!(event, Event::Copied(_));
                    emit(event, subject)
                })?;
                if has_an_outcome || !lacks_a_slice {
                    decided.insert(rubric);
                }
            }
        }
        Ok(!decided.is_empty())
    }

    /// Emits a job, redacted, if its rule samples it. Otherwise emits the reason why there is no
    /// job.
    pub(super) fn deliver<'a, E>(
        &self,
        made: Made,
        rule: Option<&'a Rule>,
        emit: Emit<'a, '_, E>,
        subject: Subject<'_>,
    ) -> Result<(), E> {
        let job = match made {
            Ok(job) => job,
            Err(NotMade::Invalid(invalid)) => return emit(Event::Invalid(*invalid), subject),
            Err(NotMade::PassedOver(why)) => return emit(Event::PassedOver(why), subject),
        };
        emit(Event::Copied(size::job_text_bytes(&job)), subject)?;
        if rule.is_some_and(|rule| !rule.has_slices_of(&job)) {
            return emit(Event::PassedOver(NoJobCause::NoRule.into()), subject);
        }
        let session = job.session.as_deref().and_then(|session| self.redactor.session(session));
        if rule.is_some_and(|rule| {
            !rule.chance().takes(&job.id, session.as_deref()) && !rule.may_always_judge(&job)
        }) {
            return emit(Event::PassedOver(NoJobCause::SampledOut.into()), subject);
        }
        emit(Event::Job(self.redactor.job(job), rule), subject)
    }

    /// Applies `rules` to one call, and emits its jobs or the reason why it has none.
    pub(super) fn route_call<'a, E>(
        &'a self,
        rules: impl Iterator<Item = &'a Rule>,
        lineage: &Lineage<'_>,
        ids: &mut JobIds,
        emit: Emit<'a, '_, E>,
    ) -> Result<(), E> {
        let span = lineage.span();
        let mut copied = 0;
        let subject = Subject::span(span);
        // A failed call that was the whole run still gives a job, which records that there was no
        // reply.
        if let Some(flaw) = span.flaw.as_ref().filter(|_| !span.is_a_failed_run()) {
            return emit(Event::PassedOver(flaw.clone()), subject);
        }
        let matches = |rule: &Rule| {
            rule.matches(|name| lineage.match_value(name).inspect(|value| copied += value.len()))
        };
        let matched = self.apply(rules, matches, emit, subject, |rule, spec, emit| {
            lineage.clone().jobs(spec, ids).try_for_each(|made| {
                if matches!(made, Err(NotMade::PassedOver(_))) {
                    emit(Event::Copied(span.bytes()), subject)?;
                }
                self.deliver(made, Some(rule), emit, subject)
            })
        })?;
        let shared = span.resource.as_ref().map_or(0, |resource| resource.take_bytes_read());
        emit(Event::Copied(copied + shared), subject)?;
        if matched { Ok(()) } else { emit(Event::PassedOver(NoJobCause::NoRule.into()), subject) }
    }
}
