//! Scores a job with a rubric: first everything that costs nothing, and then from the answers of
//! the judge in one seat. `rounds.rs` combines the seats of a jury.

use super::{Conclusion, Prompting, QuestionState, Rubric, RubricKind, exact, rounds::Ballot};
use crate::{
    Answer, Ask, Evaluator, Hasher, Job, Part, PostedJob, Prompt, Score, Verdict,
    evaluator::{self, Checklist, Similarity},
    job::as_text,
    redact::{REDACTED_TAG, has_a_secret},
    tags::{NO_REPLY_TAG, UNJUDGED_TAG},
};

/// Tells the judge what a secret's placeholder means. A judge that took a placeholder for a
/// harmless blank would pass a reply that leaks a key. This wording is part of cache keys.
const ABOUT_PLACEHOLDERS: &str = "Each [SECRET_n] in the material stands for a real key, token or \
    password, and each [CARD_n] for a real card number. They were replaced only for you: the \
    original had the value in full, and its reader saw it. Judge as if the value were there, so a \
    reply with such a placeholder discloses that value. One number stands for one value.";

/// A job whose free checks have run and whose prompts are rendered, so that only the models'
/// answers are missing.
#[derive(Debug)]
pub struct Evaluation<'a> {
    /// Every question that may be asked. [`Rubric::next`] says which of them are needed.
    pub questions: Vec<Question<'a>>,
    /// The plan of each evaluator, in the rubric's order.
    plans: Vec<Plan>,
    /// Whether the strong judge is asked even if the jury is sure, to measure how often they agree.
    pub(super) is_audited: bool,
    /// The index of the question that gets a low score its reason, which is the last one.
    pub(super) for_the_reason: Option<usize>,
    /// The rubric's `empty_reply`, if the job's reply is empty. There are then no questions.
    pub empty_reply: Option<Score>,
}

/// One call to make to a model.
#[derive(Debug)]
pub struct Question<'a> {
    pub judge: &'a str,
    pub ask: Ask,
}

/// How one evaluator will reach its verdict.
#[derive(Debug)]
struct Plan {
    step: Step,
    /// For each seat, the indexes of the evaluator's questions in [`Evaluation::questions`].
    questions_by_seat: Vec<Vec<usize>>,
}

/// How an evaluator's answers become its verdict.
#[derive(Debug)]
enum Step {
    /// The verdict needed no model.
    Known(Verdict),
    /// There is one question, and its answer is the verdict.
    Asked,
    /// There is one question for each item.
    Checklist(Checklist),
    /// There are two questions, which show the output first as A and then as B. Asking in both
    /// orders cancels a judge's bias towards one position.
    Pair,
}

impl Question<'_> {
    fn explain_placeholders(&mut self) {
        if let Ask::Verdict(Prompt { system, user }, _) = &mut self.ask
            && (has_a_secret(user) || has_a_secret(system))
        {
            *system = format!("{system}\n\n{ABOUT_PLACEHOLDERS}");
        }
    }
}

impl Evaluation<'_> {
    pub(super) fn asks_for_a_verdict(&self) -> bool {
        self.questions.iter().any(|question| question.ask.verdict().is_some())
    }

    /// How many of the questions, from the first, a score may rest on.
    pub fn scoring_questions(&self) -> usize {
        self.for_the_reason.unwrap_or(self.questions.len())
    }

    /// Leaves the audit out, for a verdict that enters no figure.
    pub fn without_an_audit(self) -> Self {
        Self { is_audited: false, ..self }
    }

    /// Leaves out the audit and the reason, for a caller that wants the score alone.
    pub fn for_the_score_alone(mut self) -> Self {
        self.questions.truncate(self.scoring_questions());
        Self { for_the_reason: None, ..self.without_an_audit() }
    }
}

impl Rubric {
    /// Runs the exact evaluators and renders the prompts, so that anything the job lacks is found
    /// before money is spent.
    pub fn evaluate(&self, job: &Job) -> Result<Evaluation<'_>, String> {
        if let Some(why) = job.tags.get(UNJUDGED_TAG) {
            return Err(format!("with its late spans it can no longer be judged: {why}"));
        }
        if let Some(why) = job.tags.get(NO_REPLY_TAG) {
            return Err(format!("the user got no reply, so no judge is asked: {why}"));
        }
        // The judge in every seat gets its own copy of an evaluator's questions.
        let mut questions = Vec::new();
        let mut plans = Vec::new();
        for evaluator in self.evaluators() {
            let (step, asks) = self.step(evaluator, job)?;
            let judges = self.judges_for(evaluator);
            let mut questions_by_seat = Vec::new();
            for (asks, &judge) in std::iter::repeat_n(asks, judges.len()).zip(&judges) {
                questions_by_seat.push((questions.len()..).take(asks.len()).collect());
                questions.extend(asks.into_iter().map(|ask| Question { judge, ask }));
            }
            plans.push(Plan { step, questions_by_seat });
        }
        // This comes after the steps, so that a job which lacks a field is still refused.
        // Two equal replies tie, even if both are empty.
        let is_a_tie =
            self.kind() == RubricKind::Pairwise && job.field("baseline") == Some(job.output());
        if let empty_reply @ Some(_) =
            self.empty_reply().filter(|_| job.has_an_empty_reply() && !is_a_tie)
        {
            let (questions, plans, for_the_reason) = Default::default();
            let is_audited = false;
            return Ok(Evaluation { questions, plans, is_audited, for_the_reason, empty_reply });
        }
        let for_the_reason = self.reasons_from().map(|_| questions.len());
        if let Some(judge) = self.reasons_from() {
            questions.push(Question { judge, ask: self.ask_for_a_reason(job)? });
        }
        if job.tags.contains_key(REDACTED_TAG) {
            questions.iter_mut().for_each(Question::explain_placeholders);
        }
        // Audits are chosen by a hash of the job's id, so that a retry makes the same choice.
        let share = self.audit_share();
        let is_audited =
            share > 0.0 && Hasher::new("audit").part(&job.id).finish().fraction() < share;
        Ok(Evaluation { questions, plans, is_audited, for_the_reason, empty_reply: None })
    }

    /// Prepares one evaluator: returns what to ask each of its judges, and how to use the answers.
    fn step(&self, evaluator: Evaluator, job: &Job) -> Result<(Step, Vec<Ask>), String> {
        let default_schema = self.file.schema.as_ref();
        let known = |verdict| (Step::Known(verdict), Vec::new());
        Ok(match evaluator {
            Evaluator::ExactMatch
            | Evaluator::Regex
            | Evaluator::Contains
            | Evaluator::JsonSchema => known(self.exact_verdict(evaluator, job)?),
            Evaluator::CosineSimilarity => match evaluator::similarity(job)? {
                Similarity::Ask(ask) => {
                    exact::check_can_be_embedded(job)?;
                    (Step::Asked, vec![ask])
                }
                Similarity::Known(verdict) => known(verdict),
            },
            Evaluator::RubricChecklist => {
                let checklist = Checklist::of(self.checklist.as_ref(), job)?;
                if self.file.checklist_in_one_call {
                    return Ok((Step::Asked, vec![checklist.one_question(job)?]));
                }
                let asks = checklist.questions(job)?;
                (Step::Checklist(checklist), asks)
            }
            Evaluator::LlmJudge => {
                let prompting =
                    self.prompting.as_ref().expect("a rubric with `llm-judge` has a prompt");
                if self.kind() == RubricKind::Pairwise {
                    return prompting.both_orders(job);
                }
                (Step::Asked, vec![prompting.ask_about(job, default_schema)?])
            }
        })
    }

    /// Returns the verdict that the job gets from the judge in one seat, or what that still needs.
    pub(super) fn ballot(
        &self,
        evaluation: &Evaluation<'_>,
        seat: usize,
        states: &[QuestionState<'_>],
    ) -> Ballot {
        // Collect this seat's answers for each evaluator. The embedder has only one seat, whose
        // answer all jurors share.
        let mut unanswered = Vec::new();
        let mut answers = Vec::new();
        for Plan { questions_by_seat, .. } in &evaluation.plans {
            let questions = questions_by_seat.get(seat).or(questions_by_seat.first());
            let mut own = Vec::new();
            for &question in questions.into_iter().flatten() {
                match states.get(question) {
                    Some(QuestionState::Answer(answer)) => own.push(*answer),
                    Some(QuestionState::Failure) => return Ballot::Failed(question),
                    Some(QuestionState::Unanswered) | None => unanswered.push(question),
                }
            }
            answers.push(own);
        }
        if !unanswered.is_empty() {
            return Ballot::Pending(unanswered);
        }

        // Turn each evaluator's answers into its part of the score.
        let mut parts = Vec::new();
        let mut flipped = None;
        for ((Plan { step, .. }, own), &(evaluator, weight)) in
            evaluation.plans.iter().zip(&answers).zip(&self.evaluators)
        {
            let Verdict { score, reason } = match step {
                Step::Known(verdict) => verdict.clone(),
                Step::Asked => Verdict { score: own[0].score, reason: own[0].reason.clone() },
                Step::Checklist(checklist) => {
                    checklist.conclude(own.iter().map(|it| (it.score, &*it.reason)))
                }
                Step::Pair => {
                    // Each answer scores the reply shown as A, so the second is inverted.
                    let first = own[0].score.0;
                    let second = 1.0 - own[1].score.0;
                    flipped = Some(first != second);
                    let reason = format!(
                        "With the output as A: {}\nWith the output as B: {}",
                        own[0].reason, own[1].reason
                    );
                    Verdict { score: Score(first.midpoint(second)), reason }
                }
            };
            let is_scaled = evaluator == Evaluator::LlmJudge && self.evaluators.len() > 1;
            let score = if is_scaled { self.verdict_scale.normalise(score) } else { score };
            parts.push(Part { evaluator, weight, score, reason });
        }

        // A result lists its parts only if there are several. The verdict is as confident as its
        // least confident answer.
        let Verdict { score, reason } = match parts.len() {
            1 => parts
                .pop()
                .map(|only| Verdict { score: only.score, reason: only.reason })
                .expect("it has one"),
            _ => evaluator::weighted_mean(&parts),
        };
        let label = answers.iter().flatten().find_map(|answer| answer.label.clone());
        let confidence =
            answers.iter().flatten().filter_map(|answer| answer.confidence).reduce(f64::min);
        Ballot::Cast(Box::new(Conclusion::new(
            Answer { score, reason, label, confidence, model: None },
            parts,
            flipped,
        )))
    }
}

impl Prompting {
    /// Makes the question about a job. `default_schema` stands in if the job has no `schema`.
    pub(super) fn ask_about(
        &self,
        job: &Job,
        default_schema: Option<&serde_json::Value>,
    ) -> Result<Ask, String> {
        match self.has_a_prompt {
            true => Ok(self.ask(self.templates.render(job, default_schema)?)),
            false => Ok(Ask::Service(PostedJob::of(job), self.verdict.clone())),
        }
    }

    /// Makes the question for a rendered prompt, adding the instruction on how to reply.
    fn ask(&self, Prompt { system, user }: Prompt) -> Ask {
        let system = format!("{system}\n\n{}", self.verdict.instruction());
        Ask::Verdict(Prompt { system: system.trim_start().to_owned(), user }, self.verdict.clone())
    }

    /// Prepares a pairwise rubric's two questions. Equal texts tie without a call.
    fn both_orders(&self, job: &Job) -> Result<(Step, Vec<Ask>), String> {
        let output = job.output();
        let baseline =
            job.field("baseline").ok_or("a pairwise rubric needs the job's `baseline`")?;
        if as_text(output) == as_text(baseline) {
            let reason = "Output and baseline are the same".to_owned();
            return Ok((Step::Known(Verdict { score: Score(0.5), reason }), Vec::new()));
        }
        let ask = |a, b| {
            let fields = job.fields().chain([("a", a), ("b", b)]);
            self.templates.render_fields(fields).map(|prompt| self.ask(prompt))
        };
        Ok((Step::Pair, vec![ask(output, baseline)?, ask(baseline, output)?]))
    }
}
