//! The `cosine-similarity` evaluator, which scores how close the embeddings of the output and of
//! `expected` are.

use super::{Ask, pass_or_fail};
use crate::{Job, Score, Verdict, job::as_text};

/// How a job's similarity is to be found.
pub(crate) enum Similarity {
    /// An embedding model must be asked.
    Ask(Ask),
    /// The output is empty, so it has no embedding and simply fails.
    Known(Verdict),
}

pub(crate) fn similarity(job: &Job) -> Result<Similarity, String> {
    let expected = job.field("expected").map(as_text).filter(|text| !text.trim().is_empty());
    let expected = expected.ok_or("`cosine-similarity` needs the job's `expected`")?;
    let output = as_text(job.output());
    if output.trim().is_empty() {
        return Ok(Similarity::Known(pass_or_fail(false, "Output is empty")));
    }
    Ok(Similarity::Ask(Ask::Similarity([output.into_owned(), expected.into_owned()])))
}

/// Scores two embeddings by their cosine, where a negative cosine scores 0. Returns `None` if the
/// cosine is undefined, because a vector is zero or their lengths differ.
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
