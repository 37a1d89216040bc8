//! The `cosine-similarity` evaluator: how near the output's embedding is to that of `expected`.

use super::{Ask, pass_or_fail};
use crate::{Job, Score, Verdict, job::as_text};

/// The question, or else the verdict on an empty output, which has no embedding.
pub(crate) fn similarity(job: &Job) -> Result<Result<Ask, Verdict>, String> {
    let expected = job.field("expected").map(as_text).filter(|text| !text.trim().is_empty());
    let expected = expected.ok_or("`cosine-similarity` needs the job's `expected`")?;
    Ok(match as_text(job.output()) {
        output if output.trim().is_empty() => Err(pass_or_fail(false, "Output is empty")),
        output => Ok(Ask::Similarity([output.into_owned(), expected.into_owned()])),
    })
}

/// A negative cosine scores 0. `None` for vectors that have no angle between them.
pub fn cosine(a: &[f64], b: &[f64]) -> Option<Verdict> {
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let cosine = dot(a, b) / (dot(a, a) * dot(b, b)).sqrt();
    (a.len() == b.len() && cosine.is_finite()).then(|| Verdict {
        score: Score((cosine.clamp(0.0, 1.0) * 1e6).round() / 1e6),
        reason: format!("Cosine similarity to the expected value is {cosine:.4}"),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_vectors_with_an_angle_between_them_are_scored() {
        let others: [&[f64]; 5] = [&[6.0, 8.0], &[1.0, 0.0], &[-3.0, -4.0], &[0.0, 0.0], &[3.0]];
        let scores =
            others.map(|other| super::cosine(&[3.0, 4.0], other).map(|verdict| verdict.score.0));
        assert_eq!(scores, [Some(1.0), Some(0.6), Some(0.0), None, None]);
    }
}
