//! Takes an evaluation forward one round at a time: given the answers so far, it says which
//! questions to ask next, or gives the verdict.

use super::{Evaluation, Jury, Rubric};
use crate::{Answer, Part, Scale, Vote};

/// What has become of one of an evaluation's questions.
#[derive(Clone, Copy, Debug)]
pub enum QuestionState<'a> {
    Unanswered,
    Answer(&'a Answer),
    /// The question got no verdict, and must not be asked again.
    Failure,
}

/// What to do next with an evaluation. The numbers are indexes into [`Evaluation::questions`].
#[derive(Debug)]
pub enum Next {
    /// Ask these questions, which can run concurrently.
    Ask {
        questions: Vec<usize>,
        need: Need,
    },
    Done(Box<Conclusion>),
    /// There is no verdict, because this question failed.
    Failed(usize),
    /// Every juror voted, but no verdict has a majority. The text says how they voted.
    Split(String),
}

/// What a round's answers are needed for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Score,
    /// The strong judge's verdict is only compared with the jury's.
    Audit,
    /// A low score gets its reason.
    Reason,
}

/// A job's verdict with the details of how it was reached, or the verdict of a single juror.
#[derive(Clone, Debug)]
pub struct Conclusion {
    pub answer: Answer,
    /// Each evaluator's share, when the rubric has several.
    pub parts: Vec<Part>,
    /// For a pairwise rubric, whether the verdict changed with the order of the two replies.
    pub flipped: Option<bool>,
    /// Each judge's vote. The caller fills in each vote's `model`, which only the config knows.
    pub votes: Vec<Vote>,
    /// The jurors that gave no verdict.
    pub failed_jurors: Vec<String>,
    /// Whether the strong judge decided, or `None` if there is no jury.
    pub escalated: Option<bool>,
    /// Whether the strong judge agreed with the jury, or `None` if the verdict was not audited.
    pub audit_agreed: Option<bool>,
}

impl Conclusion {
    pub(super) fn new(answer: Answer, parts: Vec<Part>, flipped: Option<bool>) -> Self {
        Self {
            answer,
            parts,
            flipped,
            votes: Vec::new(),
            failed_jurors: Vec::new(),
            escalated: None,
            audit_agreed: None,
        }
    }

    pub(super) fn agrees_with(&self, other: &Self, scale: Scale) -> bool {
        self.answer.label == other.answer.label
            && scale.agree(self.answer.score, other.answer.score)
    }

    fn vote(&self, judge: &str) -> Vote {
        let Answer { score, label, confidence, .. } = self.answer.clone();
        Vote {
            judge: judge.to_owned(),
            model: String::new(),
            score: Some(score),
            label,
            confidence,
        }
    }
}

impl From<Answer> for Conclusion {
    fn from(answer: Answer) -> Self {
        Self::new(answer, Vec::new(), None)
    }
}

/// The state of one seat's vote. The numbers are indexes into [`Evaluation::questions`].
pub(super) enum Ballot {
    /// These questions have yet to be answered.
    Pending(Vec<usize>),
    /// This question failed, so the seat has no vote.
    Failed(usize),
    Cast(Box<Conclusion>),
}

impl Rubric {
    /// Decides the next step from the `states` of the evaluation's questions, which are in the same
    /// order as the questions. It keeps no state, so a job that starts again reaches the same point
    /// from its cached answers.
    pub fn next(&self, evaluation: &Evaluation<'_>, states: &[QuestionState<'_>]) -> Next {
        if let Some(score) = evaluation.empty_reply {
            let verdict = crate::Verdict { score, reason: "The reply is empty.".to_owned() };
            return Next::Done(Box::new(Answer::from(verdict).into()));
        }
        let next = match self.jury.as_ref().filter(|_| evaluation.asks_for_a_verdict()) {
            Some(jury) => self.next_of_jury(jury, evaluation, states),
            None => match self.ballot(evaluation, 0, states) {
                Ballot::Pending(questions) => Next::Ask { questions, need: Need::Score },
                Ballot::Failed(question) => Next::Failed(question),
                Ballot::Cast(conclusion) => Next::Done(conclusion),
            },
        };
        match next {
            Next::Done(conclusion) => self.with_reason(conclusion, evaluation, states),
            other => other,
        }
    }

    fn next_of_jury(
        &self,
        jury: &Jury,
        evaluation: &Evaluation<'_>,
        states: &[QuestionState<'_>],
    ) -> Next {
        // The first round asks all the jurors at once.
        let mut questions = Vec::new();
        let mut cast = Vec::new();
        let mut failed = Vec::new();
        for (seat, juror) in jury.jurors.iter().enumerate() {
            match self.ballot(evaluation, seat, states) {
                Ballot::Pending(own) => questions.extend(own),
                Ballot::Failed(question) => failed.push((juror.clone(), question)),
                Ballot::Cast(vote) => cast.push((juror, *vote)),
            }
        }
        if !questions.is_empty() {
            questions.sort_unstable();
            questions.dedup();
            return Next::Ask { questions, need: Need::Score };
        }

        // The second round asks the strong judge, if the jury is unsettled or is being audited.
        // A failed audit does not matter, since the jury's verdict stands anyway.
        let scale = self.scale();
        let votes = Vec::from_iter(cast.iter().map(|(_, vote)| vote));
        let escalated = jury.escalate_to.is_some() && !jury.is_settled(&votes, scale);
        let strong_ballot = (escalated || evaluation.is_audited)
            .then(|| self.ballot(evaluation, jury.jurors.len(), states));
        let strong = match strong_ballot {
            Some(Ballot::Pending(questions)) => {
                return Next::Ask {
                    questions,
                    need: if escalated { Need::Score } else { Need::Audit },
                };
            }
            Some(Ballot::Failed(question)) if escalated => return Next::Failed(question),
            Some(Ballot::Cast(vote)) => Some(*vote),
            Some(Ballot::Failed(_)) | None => None,
        };

        // With no majority, report a juror's failure if there was one, since a retry may mend it.
        let mut votes_cast: Vec<_> = cast.iter().map(|(juror, vote)| vote.vote(juror)).collect();
        let decided = if escalated { strong.clone() } else { jury.decide(&votes, scale) };
        let Some(decided) = decided else {
            return match failed.first() {
                Some((_, question)) => Next::Failed(*question),
                None => Next::Split(explain_split(&votes_cast)),
            };
        };
        if let Some((vote, judge)) = strong.as_ref().zip(jury.escalate_to.as_ref()) {
            votes_cast.push(vote.vote(judge));
        }
        Next::Done(Box::new(Conclusion {
            votes: votes_cast,
            failed_jurors: failed.into_iter().map(|(juror, _)| juror).collect(),
            escalated: Some(escalated),
            audit_agreed: strong
                .filter(|_| !escalated)
                .map(|vote| vote.agrees_with(&decided, scale)),
            ..decided
        }))
    }
}

fn explain_split(votes: &[Vote]) -> String {
    let said = |vote: &Vote| format!("{} says {}", vote.judge, vote.verdict());
    let all = Vec::from_iter(votes.iter().map(said)).join(", ");
    format!("the jury has no majority ({all}); add `escalate_to`, or another juror")
}
