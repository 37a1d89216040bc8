//! How a rubric scores a job: first all that costs nothing, and then from one judge's answers.

use super::{Conclusion, Heard, Prompting, Rubric, RubricKind, rounds::Ballot};
use crate::{
    Answer, Ask, Evaluator, EvaluatorPart, Hasher, Job, Prompt, Score, Verdict,
    evaluator::{self, Checklist},
    job::as_text,
    redact::REDACTED_TAG,
    traffic::UNJUDGED_TAG,
};

/// A job that has been through all of its rubric that costs nothing.
#[derive(Debug)]
pub struct Evaluation<'a> {
    /// All that may be asked. [`Rubric::next`] says which of them are needed.
    pub questions: Vec<Question<'a>>,
    /// One for each evaluator, with the numbers of its questions for each seat.
    steps: Vec<(Step, Vec<Vec<usize>>)>,
    /// Whether the strong judge sees it even if the jury is sure.
    pub(super) is_audited: bool,
}

#[derive(Debug)]
pub struct Question<'a> {
    pub judge: &'a str,
    pub ask: Ask,
}

#[derive(Debug)]
enum Step {
    Known(Verdict),
    /// Its one answer is its verdict.
    Asked,
    Checklist(Checklist),
    /// The output is shown first, and then second.
    Pair,
}

impl Evaluation<'_> {
    pub(super) fn asks_for_a_verdict(&self) -> bool {
        self.questions.iter().any(|question| matches!(question.ask, Ask::Verdict(..)))
    }
}

impl Rubric {
    /// Runs the exact evaluators and renders the prompts, so that whatever the job lacks is found
    /// before any spend.
    pub fn evaluate(&self, job: &Job) -> Result<Evaluation<'_>, String> {
        if let Some(why) = job.tags.get(UNJUDGED_TAG) {
            return Err(format!("with its late spans it can no longer be judged: {why}"));
        }
        let (mut questions, mut steps) = (Vec::new(), Vec::new());
        for evaluator in self.all_evaluators() {
            let ((step, asks), judges) = (self.step(evaluator, job)?, self.judges_for(evaluator));
            let mut seats = Vec::new();
            for (asks, &judge) in std::iter::repeat_n(asks, judges.len()).zip(&judges) {
                seats.push((questions.len()..).take(asks.len()).collect());
                questions.extend(asks.into_iter().map(|ask| Question { judge, ask }));
            }
            steps.push((step, seats));
        }
        let audit =
            self.jury.as_ref().filter(|jury| jury.escalate_to.is_some()).map(|jury| jury.audit);
        let is_audited = audit
            .is_some_and(|share| Hasher::new("audit").part(&job.id).finish().fraction() < share);
        Ok(Evaluation { questions, steps, is_audited })
    }

    fn step(&self, evaluator: Evaluator, job: &Job) -> Result<(Step, Vec<Ask>), String> {
        let default_schema = self.file.schema.as_ref();
        let known = |verdict| (Step::Known(verdict), Vec::new());
        Ok(match evaluator {
            Evaluator::ExactMatch => known(evaluator::exact_match(job)?),
            Evaluator::Regex => known(self.patterns.check(job)?),
            Evaluator::Contains => known(self.words.check(job)?),
            Evaluator::JsonSchema => {
                let verdict =
                    evaluator::json_schema(job.output(), job.field("schema").or(default_schema))?;
                if job.tags.contains_key(REDACTED_TAG) {
                    evaluator::check_is_not_redactions(&verdict, job.output())?;
                }
                known(verdict)
            }
            Evaluator::CosineSimilarity => {
                evaluator::similarity(job)?.map_or_else(known, |ask| (Step::Asked, vec![ask]))
            }
            Evaluator::RubricChecklist => {
                let checklist = Checklist::of(self.checklist.as_ref(), job)?;
                if self.file.checklist_in_one_call {
                    return Ok((Step::Asked, vec![checklist.one_question(job)?]));
                }
                let asks = checklist.questions(job)?;
                (Step::Checklist(checklist), asks)
            }
            Evaluator::LlmJudge => {
                let question =
                    self.question.as_ref().expect("a rubric with `llm-judge` has a prompt");
                if self.kind() == RubricKind::Pairwise {
                    return question.both_orders(job);
                }
                (Step::Asked, vec![question.ask(question.templates.render(job, default_schema)?)])
            }
        })
    }

    /// The job's verdict by the judge in one seat. All seats share what the embedder says.
    pub(super) fn ballot(
        &self,
        evaluation: &Evaluation<'_>,
        seat: usize,
        heard: &[Heard<'_>],
    ) -> Ballot {
        let (mut open, mut answers) = (Vec::new(), Vec::new());
        for (_, seats) in &evaluation.steps {
            let mut own = Vec::new();
            for &question in seats.get(seat).or(seats.first()).into_iter().flatten() {
                match heard.get(question) {
                    Some(Heard::Answer(answer)) => own.push(*answer),
                    Some(Heard::Failure) => return Ballot::Spoilt(question),
                    _ => open.push(question),
                }
            }
            answers.push(own);
        }
        if !open.is_empty() {
            return Ballot::Open(open);
        }
        let (mut parts, mut flipped) = (Vec::new(), None);
        for (((step, _), own), &(evaluator, weight)) in
            evaluation.steps.iter().zip(&answers).zip(&self.evaluators)
        {
            let Verdict { score, reason } = match step {
                Step::Known(verdict) => verdict.clone(),
                Step::Asked => Verdict { score: own[0].score, reason: own[0].reason.clone() },
                Step::Checklist(checklist) => {
                    checklist.conclude(own.iter().map(|it| (it.score, &*it.reason)))
                }
                Step::Pair => {
                    let (first, second) = (own[0].score.0, 1.0 - own[1].score.0);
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
            parts.push(EvaluatorPart { evaluator, weight, score, reason });
        }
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
    fn ask(&self, Prompt { system, user }: Prompt) -> Ask {
        let system = format!("{system}\n\n{}", self.verdict.instruction());
        Ask::Verdict(Prompt { system: system.trim_start().to_owned(), user }, self.verdict.clone())
    }

    /// Equal texts tie without a call.
    fn both_orders(&self, job: &Job) -> Result<(Step, Vec<Ask>), String> {
        let (output, baseline) = (
            job.output(),
            job.field("baseline").ok_or("a pairwise rubric needs the job's `baseline`")?,
        );
        if as_text(output) == as_text(baseline) {
            return Ok((
                Step::Known(Verdict {
                    score: Score(0.5),
                    reason: "Output and baseline are the same".to_owned(),
                }),
                Vec::new(),
            ));
        }
        let ask = |[a, b]: [_; 2]| {
            Ok(self.ask(self.templates.render_fields(job.fields().chain([("a", a), ("b", b)]))?))
        };
        Ok((
            Step::Pair,
            [[output, baseline], [baseline, output]]
                .map(ask)
                .into_iter()
                .collect::<Result<_, String>>()?,
        ))
    }
}
