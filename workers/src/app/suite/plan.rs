//! Finds each case's rubrics and judges, and reports what they lack before anything is spent.

use std::{collections::BTreeMap, sync::Arc};

use juror_base::model::{Error, Result};
use juror_core::{
    RubricKind,
    suite::{Baselines, Case, CheckedCase, Reply, Scorer, Suite},
};
use juror_engine::{
    catalog::{Catalog, LookupError, Version},
    judge::{self, Judge},
};
use serde_json::json;

use super::{Request, in_file};

/// A case that is ready to run.
pub(super) struct Planned {
    pub(super) case: Case,
    /// How far the score may fall below the baseline before that is a regression.
    pub(super) threshold: f64,
    pub(super) pass_mark: Option<f64>,
    pub(super) rubrics: Vec<Weighted>,
    /// A digest of how the case is measured. A baseline with another digest is stale.
    pub(super) measuring: String,
    /// The reply that a pairwise rubric compares a new reply with. Without it, the new reply ties.
    pub(super) baseline: Option<String>,
}

/// One of a case's rubrics, with its share of the case's score.
pub(super) struct Weighted {
    pub(super) version: Arc<Version>,
    pub(super) weight: f64,
}

impl Planned {
    /// Whether one of the case's rubrics is pairwise.
    pub(super) fn has_a_pair(&self) -> bool {
        self.rubrics.iter().any(|it| it.version.rubric.kind() == RubricKind::Pairwise)
    }
}

/// Plans the cases that `--tag` chooses. The other cases are checked too, so that a mistake in the
/// file shows whichever tags are run.
pub(super) async fn cases(
    suite: Suite,
    has_application: bool,
    baselines: &Baselines,
    request: &Request,
    catalog: &Catalog,
    judges: &BTreeMap<String, Judge>,
) -> Result<Vec<Planned>> {
    let has = |case: &Case, tag: &String| case.tags.iter().flatten().any(|own| own == tag);
    if let Some(tag) =
        request.tag.iter().find(|tag| !suite.cases.iter().any(|known| has(&known.case, tag)))
    {
        return Err(in_file(&request.file)(format!("no case has the tag `{tag}`")));
    }
    let mut planned = Vec::new();
    for CheckedCase { case, threshold, pass_mark, scorers, unread } in suite.cases {
        for key in unread {
            tracing::warn!("{}", case.blame(format!("no evaluator reads its `{key}`")));
        }
        let mistake = |why: String| in_file(&request.file)(case.blame(why));
        let mut rubrics = Vec::new();
        for (scorer, share) in scorers {
            let version = match scorer {
                Scorer::BuiltIn(rubric) => Arc::new(Version { number: 0, rubric }),
                Scorer::Named(reference) => catalog.resolve(&reference).await.map_err(|error| match error {
                    LookupError::Unknown(_) => mistake(format!("`{reference}` is neither an evaluator nor a rubric; `juror rubric list` shows the rubrics")),
                    LookupError::Store(error) => error.into(),
                })?,
            };
            // Try the rubric on a stand-in reply, with all the evidence that an application could
            // add.
            let reply = Reply::plain("A reply.".to_owned());
            let reply =
                if has_application && case.output.is_none() { reply.completed() } else { reply };
            let trial = case.job_for(&version.rubric, &reply, Some("Another."));
            let tried = version.rubric.evaluate(&trial).map(drop);
            tried.map_err(|why| mistake(format!("`{}`: {why}", version.rubric.name())))?;
            rubrics.push(Weighted { version, weight: share });
        }
        if request.tag.is_empty() || request.tag.iter().any(|tag| has(&case, tag)) {
            let measuring = measuring(&case, &rubrics, judges).map_err(mistake)?;
            let baseline = baselines.cases.get(&case.id).filter(|it| it.measuring == measuring);
            let baseline = baseline.map(|it| it.output.clone());
            planned.push(Planned { case, threshold, pass_mark, rubrics, measuring, baseline });
        }
    }
    if !has_application
        && !judges.contains_key(request.model())
        && planned.iter().any(|planned| planned.case.output.is_none())
    {
        let model = request.model();
        return Err(Error::invalid(format!(
            "the model under test is not configured; add `[judges.{model}]`, or name another with --model"
        )));
    }
    Ok(planned)
}

/// A digest of the case, its rubrics, their weights and their judges. The rubrics are sorted, so
/// that reordering a case's evaluators does not make its baseline stale.
fn measuring(
    case: &Case,
    rubrics: &[Weighted],
    judges: &BTreeMap<String, Judge>,
) -> Result<String, String> {
    let mut judging = Vec::new();
    for Weighted { version, weight } in rubrics {
        let rubric = &version.rubric;
        if !rubric.has_scores() {
            return Err(format!(
                "`{}` gives labels and no scores, so it cannot grade a case",
                rubric.name()
            ));
        }
        let identity = |name| {
            judges.get(name).map(Judge::identity).ok_or_else(|| judge::missing(rubric.name(), name))
        };
        let identities = rubric.judges().map(identity).collect::<Result<Vec<_>, _>>()?;
        judging.push((rubric.digest(), format!("{weight:.9}"), identities));
    }
    judging.sort();
    Ok(case.measuring(&json!(judging)))
}
