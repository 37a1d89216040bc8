//! Studies a candidate version of a rubric beside the live version, and lists what speaks against
//! promoting it. A *pair* is a sample that was put to both versions.

mod constant;
mod labelled;
mod objections;
mod pairs;
mod report;

use juror_base::model::Result;
use juror_core::{
    Category, MissedFailures, Scale, Score, Status, Trial,
    probing::ProbeRates,
    stats::{self, Agreement, Confusion, Difference, Draw, Tally},
};
use juror_store::{ResultKey, Store, StoredVersion};
use serde::Serialize;

use self::{
    constant::ConstantCandidate,
    labelled::{AgainstLabels, with_labels},
    objections::{Evidence, Objection, SHIFT},
    pairs::{BothOutcomes, Outcomes, Pair},
};
use crate::{Basis, LabelFile, Labels, ResultSource};

pub struct StudyOptions {
    /// The labels to hold both versions against. Without a file, the stored labels are used.
    pub labels: Option<LabelFile>,
    /// Promotion needs this many samples that both versions scored.
    pub min_pairs: usize,
    /// How many of the samples whose score changed to show.
    pub limit: usize,
}

/// Which version of a rubric is live, and which is on trial.
#[derive(Serialize)]
pub struct RolloutState {
    pub name: String,
    pub live: u32,
    pub trial: Option<Trial>,
}

/// The report of `juror rollout status` and `juror rollout promote`.
#[derive(Serialize)]
pub struct Study {
    name: String,
    /// Whether the candidate was promoted, or `None` if no promotion was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub promoted: Option<bool>,
    trial: Option<Trial>,
    live: Side,
    candidate: Option<Side>,
    pairs: usize,
    /// The share of pairs with equal scores.
    agreement: Option<f64>,
    kappa: Option<f64>,
    quadratic_kappa: Option<f64>,
    /// The candidate's mean less the live version's, over the pairs.
    #[serde(flatten)]
    shift: Difference,
    /// How many pairs the candidate scores higher.
    up: usize,
    /// How many pairs the candidate scores lower.
    down: usize,
    error_rate_p_value: Option<f64>,
    /// How many of the live version's failures the candidate catches.
    failures: Option<MissedFailures>,
    /// The comparison on the random labels, or on the other labels if no pair has a random one.
    labels: Option<AgainstLabels>,
    /// The comparison on the labels that are not random, if `labels` is on the random ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    chosen_labels: Option<AgainstLabels>,
    objections: Vec<Objection>,
    flipped: Vec<Flip>,
    pub notes: Vec<String>,
    #[serde(skip)]
    confusion: Option<Confusion>,
}

/// The figures of one of the two versions.
#[derive(Serialize)]
struct Side {
    version: u32,
    digest: String,
    model: Option<String>,
    scored: u64,
    errors: u64,
    skipped: u64,
    error_rate: Option<f64>,
    /// The mean over the pairs alone, so that the two versions' means compare.
    mean: Option<f64>,
    cost_usd: f64,
    /// The mean cost of a job, leaving out cache hits and skips.
    cost_per_job_usd: Option<f64>,
    /// How the judge did in the latest probe of this wording.
    probe: Option<ProbeRates>,
    #[serde(skip)]
    histogram: Vec<(String, f64)>,
}

/// A sample to which the two versions gave different scores.
#[derive(Serialize)]
struct Flip {
    job_id: String,
    live: Opinion,
    candidate: Opinion,
    output: Option<String>,
}

#[derive(Serialize)]
struct Opinion {
    score: Option<Score>,
    reason: Option<String>,
}

impl Study {
    pub fn live_version(&self) -> u32 {
        self.live.version
    }

    pub fn candidate_version(&self) -> Option<u32> {
        self.candidate.as_ref().map(|candidate| candidate.version)
    }

    /// The kind of each objection to promotion, such as `too_few_pairs`.
    pub fn objections(&self) -> Vec<&'static str> {
        self.objections.iter().map(|objection| objection.kind).collect()
    }

    /// Withdraws the objection that scores have shifted, and returns whether there was one.
    pub fn accept_shift(&mut self) -> bool {
        self.objections.extract_if(.., |objection| objection.kind == SHIFT).count() > 0
    }

    /// Studies the stored results of the two versions. Without a candidate, the study is empty.
    pub async fn of(
        store: &Store,
        live: &StoredVersion,
        candidate: Option<&StoredVersion>,
        trial: Option<Trial>,
        options: &StudyOptions,
    ) -> Result<Self> {
        let outcomes = match candidate {
            Some(candidate) => {
                BothOutcomes::read(&ResultSource::of(store).await?, live, candidate).await?
            }
            None => BothOutcomes::default(),
        };
        let mut notes = Vec::new();
        for other in [&outcomes.live, &outcomes.candidate].map(|it| it.of_other_scorers) {
            if other > 0 {
                notes.push(format!(
                    "Results from another judge model, or other settings, are left out: {other}."
                ));
            }
        }

        // Pair the samples, with the candidate's scores stretched to the live version's scale.
        let live_scale = live.rubric.scale();
        let candidate_scale = candidate.unwrap_or(live).rubric.scale();
        let mut scale = live_scale;
        if live_scale != candidate_scale {
            scale.category = Category::Continuous;
            notes.push(format!("The candidate gives {candidate_scale}. Its scores are stretched to the live version's scale, {live_scale}."));
        }
        let stretch = |score| {
            ((live_scale.min.0 + candidate_scale.normalise(Score(score)).0 * live_scale.range())
                * 1e12)
                .round()
                / 1e12
        };
        let all_pairs = outcomes
            .pairs(|score| if live_scale == candidate_scale { score } else { stretch(score) });
        let PairsByLane { pairs, apart } =
            PairsByLane::of(all_pairs, options.min_pairs, &mut notes);
        let (scores, draws): (Vec<_>, Vec<_>) =
            pairs.iter().filter_map(|pair| Some((pair.scores()?, pair.live.draw))).unzip();
        let weights = Vec::from_iter(draws.iter().map(|draw| 1.0 / draw.rate));
        let has_scores = live.rubric.has_scores();
        let agreement = match has_scores {
            true => Agreement::weighted(&scores, &weights),
            false => Agreement {
                quadratic_kappa: None,
                ..Agreement::weighted(&numbered_labels(&pairs), &weights)
            },
        };
        let errors = stats::proportions([&outcomes.live, &outcomes.candidate].map(|version| {
            let errors = version.count(Status::Error);
            (errors, errors + version.count(Status::Scored))
        }));

        // Hold both versions against the random labels, and separately against the other labels.
        let labels = match (&options.labels, candidate) {
            (_, None) => Labels::of_store(&[], &live.rubric),
            (Some(file), _) => Labels::of_file(file, Some(&live.rubric))?,
            (None, _) => {
                let stored = store.labels.all(Some(live.rubric.name())).await?;
                Labels::of_store(&stored, &live.rubric)
            }
        };
        let samples = with_labels(&pairs, &labels, live_scale)?;
        let on_others = AgainstLabels::of(&samples, labels.basis_of_others());
        let (on_labels, chosen_labels) = match AgainstLabels::of(&samples, Basis::Random) {
            Some(on_random) => (Some(on_random), on_others),
            None => (on_others, None),
        };
        let failures = MissedFailures::of(scale, &samples, outcomes.failures_not_compared());
        let evidence = Evidence {
            min_pairs: options.min_pairs,
            independent_pairs: stats::independent_samples(draws.iter().copied()),
            errors,
            constant: ConstantCandidate::find(scale, &samples),
            has_label_file: options.labels.is_some(),
            failures_apart: MissedFailures::of(
                scale,
                &with_labels(&apart, &labels, live_scale)?,
                0,
            ),
        };

        // Put the figures together, and then derive the objections from them.
        let live_scores = tally(scale, scores.iter().map(|pair| pair.0), &draws);
        let candidate_scores = tally(scale, scores.iter().map(|pair| pair.1), &draws);
        let mut study = Self {
            name: live.rubric.name().to_owned(),
            promoted: None,
            trial,
            live: Side::of(live, &outcomes.live, &live_scores),
            candidate: candidate.map(|it| Side::of(it, &outcomes.candidate, &candidate_scores)),
            pairs: scores.len(),
            agreement: agreement.accuracy,
            kappa: agreement.kappa,
            quadratic_kappa: agreement.quadratic_kappa,
            shift: stats::shift_of_traffic(&scores, &draws, scale),
            up: scores.iter().filter(|(old, new)| new > old).count(),
            down: scores.iter().filter(|(old, new)| new < old).count(),
            error_rate_p_value: errors.p_value,
            failures: candidate.map(|_| failures),
            labels: on_labels,
            chosen_labels,
            objections: Vec::new(),
            flipped: flips(store, pairs, options.limit).await?,
            notes,
            confusion: Confusion::of(&scores, true),
        };
        let sides = [&mut study.live].into_iter().chain(&mut study.candidate);
        for (side, version) in sides.zip([Some(live), candidate].into_iter().flatten()) {
            side.probe = store.rubrics.latest_probe(&version.rubric).await?;
        }
        if candidate.is_some() {
            study.objections = objections::of(&study, &evidence);
        }
        if !has_scores {
            study.leave_out_scores();
        }
        Ok(study)
    }
}

impl Study {
    /// Labels with descriptions all stand for the score 0, so only their agreement means anything.
    fn leave_out_scores(&mut self) {
        (self.failures, self.confusion, self.labels, self.chosen_labels) = Default::default();
        for side in [&mut self.live].into_iter().chain(&mut self.candidate) {
            (side.mean, side.histogram) = Default::default();
        }
        self.notes.push("These labels have no scores, so agreement is by their names.".to_owned());
    }
}

/// Gives each name of a label a number, for the pairs that have two verdicts.
fn numbered_labels(pairs: &[Pair<'_>]) -> Vec<(f64, f64)> {
    let mut numbers = std::collections::HashMap::new();
    let mut number = |label: &Option<String>| {
        let next = numbers.len() as f64;
        *numbers.entry(label.clone()).or_insert(next)
    };
    let judged = pairs.iter().filter(|pair| pair.scores().is_some());
    judged.map(|pair| (number(&pair.live.label), number(&pair.candidate.label))).collect()
}

/// The pairs split into live traffic and files, which are never pooled.
struct PairsByLane<'a> {
    /// The pairs that the figures describe: those of live traffic, unless only files have enough.
    pairs: Vec<Pair<'a>>,
    /// The pairs of the other lane, which are checked only for missed failures.
    apart: Vec<Pair<'a>>,
}

impl<'a> PairsByLane<'a> {
    fn of(all: Vec<Pair<'a>>, min_pairs: usize, notes: &mut Vec<String>) -> Self {
        let (traffic, files): (Vec<_>, Vec<_>) = all.into_iter().partition(Pair::is_live_traffic);
        let takes_traffic = traffic.len() >= min_pairs.max(1).min(files.len());
        if !traffic.is_empty() && !files.is_empty() {
            let (origin, other, count) = match takes_traffic {
                true => ("live traffic", "files", files.len()),
                false => ("files", "live traffic", traffic.len()),
            };
            notes.push(format!(
                "The figures are for the pairs from {origin}. Those from {other} are kept apart: {count}."
            ));
        }
        match takes_traffic {
            true => Self { pairs: traffic, apart: files },
            false => Self { pairs: files, apart: traffic },
        }
    }
}

fn tally(scale: Scale, scores: impl Iterator<Item = f64>, draws: &[Draw]) -> Tally {
    let mut tally = Tally::new(scale);
    scores.zip(draws).for_each(|(score, draw)| tally.add(score, *draw));
    tally
}

impl Side {
    fn of(version: &StoredVersion, outcomes: &Outcomes, paired: &Tally) -> Self {
        let [scored, errors, skipped] =
            [Status::Scored, Status::Error, Status::Skipped].map(|it| outcomes.count(it));
        let costs = outcomes.by_sample.values().filter_map(|outcome| outcome.cost_usd);
        let (paid_jobs, cost) =
            costs.fold((0.0, 0.0), |(paid_jobs, sum), cost| (paid_jobs + 1.0, sum + cost));
        let to_nanos = |usd: f64| (usd * 1e9).round() / 1e9;
        Self {
            version: version.version,
            digest: version.rubric.digest().to_owned(),
            model: outcomes.scorer.model.clone(),
            scored,
            errors,
            skipped,
            error_rate: (scored + errors > 0).then(|| errors as f64 / (scored + errors) as f64),
            mean: paired.mean(),
            cost_usd: to_nanos(cost),
            cost_per_job_usd: (paid_jobs > 0.0).then(|| to_nanos(cost / paid_jobs)),
            probe: None,
            histogram: paired.histogram(),
        }
    }
}

/// Reads the reasons and the output of the `limit` pairs whose scores differ most.
async fn flips(store: &Store, mut pairs: Vec<Pair<'_>>, limit: usize) -> Result<Vec<Flip>> {
    pairs.retain(|pair| pair.distance() > 0.0);
    pairs.sort_by(|a, b| b.distance().total_cmp(&a.distance()));
    let mut flips = Vec::new();
    for Pair { live: old, candidate: new, .. } in pairs.into_iter().take(limit) {
        let [old_key, new_key] = [old, new].map(|it| ResultKey { job_id: &it.job_id, id: &it.id });
        let (live, candidate) =
            tokio::try_join!(store.records.result(old_key), store.records.result(new_key))?;
        let [live, candidate] = [live, candidate].map(|result| Opinion {
            score: result.as_ref().and_then(|result| result.score),
            reason: result.and_then(|result| result.reason),
        });
        let output =
            store.records.job_of(old_key).await?.and_then(|job| crate::excerpt(&job, "output"));
        flips.push(Flip { job_id: old.job_id.clone(), live, candidate, output });
    }
    Ok(flips)
}
