//! `reasons_from`: a chat judge writes the reason of each low score, and changes no score.

use super::{Conclusion, Evaluation, Next, QuestionState, Rubric, RubricKind, rounds::Need};
use crate::{Ask, Evaluator, Job, ONLY_A_PROBABILITY, evaluator::Checklist};

/// What the writer of reasons is told, beside what the judge was. This wording is part of cache
/// keys.
const ABOUT_THE_SCORE: &str =
    "Another judge has given this a low score. In \"reason\", say what is wrong with it.";

impl Rubric {
    /// Returns the name of the judge that writes the reasons of low scores.
    pub fn reasons_from(&self) -> Option<&str> {
        self.file.reasons_from.as_deref()
    }

    /// Says why the rubric cannot have `reasons_from`, if it cannot.
    pub(super) fn why_no_reasons_from(&self) -> Option<&'static str> {
        if self.needs_a_service() {
            Some("its judge needs a `prompt`")
        } else if !self.has_scores() || self.kind() == RubricKind::Pairwise {
            Some("it explains low scores, and this rubric gives none")
        } else if self.prompting.is_none() && !self.has(Evaluator::RubricChecklist) {
            Some("only `llm-judge` and `rubric-checklist` use it; list one, or remove this")
        } else {
            None
        }
    }

    /// Makes the question for the writer of reasons. It is the judge's own question, so the reply
    /// has a score too, which is not used.
    pub(super) fn ask_for_a_reason(&self, job: &Job) -> Result<Ask, String> {
        let mut ask = match &self.prompting {
            Some(prompting) => prompting.ask_about(job, self.file.schema.as_ref())?,
            None => Checklist::of(self.checklist.as_ref(), job)?.one_question(job)?,
        };
        if let Ask::Verdict(prompt, _) = &mut ask {
            prompt.system = format!("{}\n\n{ABOUT_THE_SCORE}", prompt.system);
        }
        Ok(ask)
    }

    /// Asks for the reason of a low score, or adds it once it has come. Without it, the score stands
    /// with the reason that it has.
    pub(super) fn with_reason(
        &self,
        mut conclusion: Box<Conclusion>,
        evaluation: &Evaluation<'_>,
        states: &[QuestionState<'_>],
    ) -> Next {
        let Some(question) = evaluation.for_the_reason else { return Next::Done(conclusion) };
        let answer = &mut conclusion.answer;
        let is_explained =
            conclusion.escalated == Some(true) && !answer.reason.contains(ONLY_A_PROBABILITY);
        if is_explained || !self.scale().is_failure(answer.score) {
            return Next::Done(conclusion);
        }
        match states.get(question) {
            Some(QuestionState::Answer(written)) => {
                let writer = evaluation.questions[question].judge;
                answer.reason = format!(
                    "{}\n(The judge `{writer}` wrote that after the score was given. {})",
                    written.reason, answer.reason
                );
            }
            Some(QuestionState::Failure) => {}
            Some(QuestionState::Unanswered) | None => {
                return Next::Ask { questions: vec![question], need: Need::Reason };
            }
        }
        Next::Done(conclusion)
    }
}
