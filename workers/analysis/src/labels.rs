//! People's labels, from a file or the store, merged into one grade for each sample.

use std::collections::{BTreeMap, HashMap, HashSet};

use juror_base::model::{Error, Grade, Label, LabelValue, Result, ResultView, Skip};
use juror_core::{
    Category, Rubric, RubricKind,
    limits::clip,
    stats::{Agreement, Draw},
};
use juror_store::Samples;
use serde::Serialize;

use super::LabelFile;

/// Identifies a labelled sample by its job id, its variant if that is known, and its
/// `ResultView::sample_key` if the label is a stored one.
pub type LabelKey = (String, Option<String>, Option<u64>);

/// The labels under one rubric.
pub struct Labels {
    /// The grade that each sample's reviewers agree on.
    by_sample: HashMap<LabelKey, Grade>,
    /// The samples that were drawn at random for their labels.
    random: HashSet<LabelKey>,
    /// The samples that were drawn at random and then skipped by their reviewers.
    skipped: HashSet<LabelKey>,
    /// The weights of those that a draw did not give the same chance as the rest.
    weights: HashMap<LabelKey, f64>,
    /// Whether a file says of any sample that someone chose it.
    marks_chosen: bool,
    /// How many rows of the file have no label, not counting the skips.
    pub(super) blank: u64,
    /// How many samples are left out because no label has the most votes.
    pub(super) disputed: u64,
    /// How many labels are left out because they were given on another scale than this version's.
    pub(super) on_another_scale: u64,
    pub(super) people: Option<People>,
    /// The samples to read from the store. This is `None` if the labels came from a file.
    pub(super) samples: Option<Samples>,
}

/// Which labels a figure rests on, and so what it describes. Labels of two bases are never pooled.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// Labels on samples that were drawn at random. Only these describe the traffic.
    Random,
    /// Labels on samples that someone chose, such as the worst.
    Chosen,
    /// The labels of a file, which does not say how its samples were found.
    File,
}

impl Basis {
    /// What a report calls these labels, as in "40 random labels".
    pub fn labels(self) -> &'static str {
        match self {
            Self::Random => "random labels",
            Self::Chosen => "chosen labels",
            Self::File => "labels of the file",
        }
    }

    /// A sentence that says what figures on this basis describe.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Random => "The figures rest on random labels, so they describe the traffic.",
            Self::Chosen => {
                "These labels were not drawn at random, so the figures describe only their samples, and not the traffic."
            }
            Self::File => {
                "The figures describe the file's samples. They hold for the traffic only if those were drawn from it at random."
            }
        }
    }

    /// The draw by which to weigh a labelled sample. Only a sample that was drawn at random stands
    /// for others, so any other gets a sample rate of 1.
    pub fn draw_of(self, draw: Draw) -> Draw {
        if self == Self::Random { draw } else { Draw { rate: 1.0, ..draw } }
    }
}

/// How far people agree on the samples that several of them have labelled. No judge can be shown to
/// do better.
#[derive(Clone, Serialize)]
pub struct People {
    pub samples: usize,
    #[serde(flatten)]
    pub agreement: Agreement,
}

impl Labels {
    /// Reads the labels of a file. A label can be a category's name only if `rubric` is given. It
    /// is an error if one reviewer gives a sample two different labels.
    pub fn of_file(file: &LabelFile, rubric: Option<&Rubric>) -> Result<Self> {
        let mut given = BTreeMap::<LabelKey, BTreeMap<_, Grade>>::new();
        let mut random = HashSet::new();
        for row in file.labelled_rows(rubric) {
            let mistake = |why| Error::invalid(why).context(file.place(row));
            let grade = Grade::read(&row.label, rubric).map_err(mistake)?;
            let key = (row.job_id.clone(), row.variant.clone(), None);
            if row.random {
                random.insert(key.clone());
            }
            let by_reviewer = given.entry(key).or_default();
            if let Some(other) =
                by_reviewer.insert(&row.by, grade.clone()).filter(|it| *it != grade)
            {
                let id = clip(&row.job_id, 80);
                let other = other.value();
                let label = grade.value();
                return Err(mistake(format!("`{id}` is labelled both {other} and {label}")));
            }
        }
        let given = given.into_iter().map(|(key, grades)| (key, grades.into_values().collect()));
        let marks_chosen = file.labelled_rows(rubric).any(|row| row.is_chosen);
        let passed_over =
            file.reached_rows().iter().filter(|row| row.random && !row.has_a_label(rubric));
        let skip_rows =
            Vec::from_iter(passed_over.map(|row| (row.job_id.clone(), row.variant.clone(), None)));
        Ok(Self {
            blank: file.blank_rows(rubric) - skip_rows.len() as u64,
            skipped: skip_rows.into_iter().filter(|key| !random.contains(key)).collect(),
            marks_chosen,
            weights: (file.reached_rows().iter().filter(|row| row.random))
                .filter_map(|row| {
                    Some(((row.job_id.clone(), row.variant.clone(), None), row.weight?))
                })
                .collect(),
            ..Self::merged(given.collect(), random, rubric)
        })
    }

    /// Reads stored labels in the terms of the version `rubric`. They may have been given under any
    /// version of that rubric.
    pub fn of_store(labels: &[Label], rubric: &Rubric) -> Self {
        let mut given = BTreeMap::<_, Vec<_>>::new();
        let mut on_another_scale = 0;
        let mut random = HashSet::new();
        for label in labels {
            let key = (label.job_id.clone(), label.variant.clone(), Some(label.sample));
            if label.random {
                random.insert(key.clone());
            }
            match label.grade_under(rubric) {
                Some(grade) => given.entry(key).or_default().push(grade),
                None => on_another_scale += 1,
            }
        }
        let samples = Some(labels.iter().collect());
        let weight = |it: &Label| Some(((it.job_id.clone(), None, Some(it.sample)), it.weight?));
        let weights = labels.iter().filter_map(weight).collect();
        Self { on_another_scale, samples, weights, ..Self::merged(given, random, Some(rubric)) }
    }

    /// Like [`Self::of_store`], and also records the samples that were drawn at random and skipped.
    pub fn of_store_with_skips(labels: &[Label], skips: &[Skip], rubric: &Rubric) -> Self {
        let skipped = skips.iter().map(|skip| (skip.job_id.clone(), None, Some(skip.sample)));
        let mut all = Self::of_store(labels, rubric);
        all.weights
            .extend(skipped.clone().zip(skips).filter_map(|(key, skip)| Some((key, skip.weight?))));
        Self { skipped: skipped.collect(), samples: Some(Samples::of(labels, skips)), ..all }
    }

    /// Merges the grades that several reviewers gave each sample into one.
    fn merged(
        given: BTreeMap<LabelKey, Vec<Grade>>,
        random: HashSet<LabelKey>,
        rubric: Option<&Rubric>,
    ) -> Self {
        // People's agreement is the ceiling for the judge's, so it is measured on the same labels:
        // the random ones, if there are any.
        let on_basis = given.iter().filter(|(key, _)| random.is_empty() || random.contains(*key));
        let people = People::of(on_basis.map(|(_, grades)| grades), rubric);
        let count = given.len();
        let agreed =
            given.into_iter().filter_map(|(key, all)| Some((key, consensus(all, rubric)?)));
        let by_sample: HashMap<_, _> = agreed.collect();
        let disputed = (count - by_sample.len()) as u64;
        Self {
            by_sample,
            random,
            skipped: HashSet::new(),
            weights: HashMap::new(),
            marks_chosen: false,
            blank: 0,
            disputed,
            on_another_scale: 0,
            people,
            samples: None,
        }
    }

    /// How many samples have a grade.
    pub fn count(&self) -> usize {
        self.by_sample.len()
    }

    pub fn people(&self) -> Option<&People> {
        self.people.as_ref()
    }

    pub fn are_stored(&self) -> bool {
        self.samples.is_some()
    }

    pub fn is_random(&self, key: &LabelKey) -> bool {
        self.random.contains(key)
    }

    /// How much a sample's random label or skip counts.
    pub fn weight_of(&self, job_id: &str, variant: Option<&str>, sample: u64) -> f64 {
        let find = |variant: Option<&str>, sample| {
            self.weights.get(&(job_id.into(), variant.map(Into::into), sample))
        };
        find(None, Some(sample)).or_else(|| find(variant, None)).copied().unwrap_or(1.0)
    }

    /// The draw by which the random label of a result's sample stands for the traffic.
    pub(super) fn draw_of(&self, result: &ResultView) -> Draw {
        result.draw().times(self.weight_of(
            &result.job_id,
            result.variant.as_deref(),
            result.sample_key(),
        ))
    }

    pub fn has_random(&self) -> bool {
        !self.random.is_empty()
    }

    pub(super) fn has_skips(&self) -> bool {
        !self.skipped.is_empty()
    }

    pub(super) fn is_skipped(&self, job_id: &str, variant: Option<&str>, sample: u64) -> bool {
        let has = |variant: Option<&str>, sample| {
            self.skipped.contains(&(job_id.into(), variant.map(Into::into), sample))
        };
        has(None, Some(sample)) || has(variant, None) || has(None, None)
    }

    /// The basis of the labels that are not random. If a file marks any label as random or as
    /// chosen, its other labels count as chosen.
    pub fn basis_of_others(&self) -> Basis {
        if self.are_stored() || self.has_random() || self.marks_chosen {
            Basis::Chosen
        } else {
            Basis::File
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &LabelKey> {
        self.by_sample.keys()
    }

    /// Finds a sample's grade. A stored label must match exactly. A file's label is matched by job
    /// id and variant, or by job id alone if it names no variant.
    pub fn of(
        &self,
        job_id: &str,
        variant: Option<&str>,
        sample: u64,
    ) -> Option<(&LabelKey, &Grade)> {
        let find = |variant: Option<&str>, sample| {
            self.by_sample.get_key_value(&(job_id.into(), variant.map(Into::into), sample))
        };
        match self.are_stored() {
            true => find(variant, Some(sample)),
            false => find(variant, None).or_else(|| find(None, None)),
        }
    }
}

/// Merges several reviewers' grades: their mean for a continuous or a pairwise rubric, their median
/// for an ordinal one, and otherwise the grade with the most votes. A tied vote gives `None`.
fn consensus(mut grades: Vec<Grade>, rubric: Option<&Rubric>) -> Option<Grade> {
    match rubric.map(Rubric::kind) {
        Some(RubricKind::Continuous | RubricKind::Pairwise) => {
            let score = grades.iter().map(|grade| grade.score).sum::<f64>() / grades.len() as f64;
            Some(Grade { score, name: None })
        }
        Some(RubricKind::Ordinal) => {
            grades.sort_by(|a, b| a.score.total_cmp(&b.score));
            Some(grades.swap_remove((grades.len() - 1) / 2))
        }
        _ => {
            let votes = |grade: &Grade| grades.iter().filter(|other| *other == grade).count();
            let best = grades.iter().max_by_key(|grade| votes(grade))?;
            grades.iter().all(|it| it == best || votes(it) < votes(best)).then(|| best.clone())
        }
    }
}

impl People {
    /// Measures agreement over every pair of reviewers of one sample. Each pair is taken both ways
    /// round, so that the reviewers' order does not matter.
    fn of<'a>(
        given: impl Iterator<Item = &'a Vec<Grade>>,
        rubric: Option<&Rubric>,
    ) -> Option<Self> {
        let mut samples = 0;
        let mut pairs = Vec::new();
        for grades in given.filter(|grades| grades.len() > 1) {
            samples += 1;
            for (at, own) in grades.iter().enumerate() {
                pairs.extend(grades[..at].iter().flat_map(|other| [(own, other), (other, own)]));
            }
        }
        let weights = vec![1.0; pairs.len()];
        (samples > 0).then(|| Self { samples, agreement: agreement(&pairs, &weights, rubric) })
    }
}

/// Measures how far the two grades of each pair agree. For a categorical rubric, accuracy and kappa
/// compare the categories, since two categories may have the same score.
pub(super) fn agreement(
    pairs: &[(&Grade, &Grade)],
    weights: &[f64],
    rubric: Option<&Rubric>,
) -> Agreement {
    let scores = Vec::from_iter(pairs.iter().map(|(a, b)| (a.score, b.score)));
    let by_score = Agreement::weighted(&scores, weights);
    match rubric.and_then(|rubric| as_categories(pairs, rubric)) {
        Some(indices) => {
            let Agreement { accuracy, kappa, .. } = Agreement::weighted(&indices, weights);
            Agreement { accuracy, kappa, ..by_score }
        }
        None => by_score,
    }
}

/// Replaces each grade by its [`category_of`], or returns `None` if any grade names no category.
pub(super) fn as_categories(
    pairs: &[(&Grade, &Grade)],
    rubric: &Rubric,
) -> Option<Vec<(f64, f64)>> {
    pairs.iter().map(|(a, b)| category_of(a, rubric).zip(category_of(b, rubric))).collect()
}

/// The index of the grade's category among the rubric's, as a float for the statistics.
pub(super) fn category_of(grade: &Grade, rubric: &Rubric) -> Option<f64> {
    Some(rubric.labels().position(|(name, _)| Some(name) == grade.name.as_deref())? as f64)
}

/// The labels that a reviewer can choose among, each with the text that is shown for it.
pub fn choices(rubric: &Rubric) -> Vec<(LabelValue, String)> {
    let scale = rubric.scale();
    let worded = |(score, words): (f64, &str)| (Grade { score, name: None }.value(), words.into());
    let steps = match (rubric.kind(), scale.category) {
        (RubricKind::Categorical, _) => {
            let named = |(name, _): (&str, _)| (LabelValue::Name(name.into()), name.into());
            return rubric.labels().map(named).collect();
        }
        (RubricKind::Pairwise, _) => {
            let all = [(1.0, "Output is better"), (0.5, "Tie"), (0.0, "Baseline is better")];
            return all.map(worded).into();
        }
        (_, Category::Binary) => return [(1.0, "Pass"), (0.0, "Fail")].map(worded).into(),
        (_, Category::Ordinal) => scale.range().min(10.0),
        (_, Category::Continuous) => 4.0,
    };
    let precision = if scale.category == Category::Ordinal { 1.0 } else { 1e6 };
    let step = |step: u32| {
        let score = scale.min.0 + scale.range() * f64::from(step) / steps;
        let score = ((score * precision).round() / precision).clamp(scale.min.0, scale.max.0);
        worded((score, &score.to_string()))
    };
    (0..=steps as u32).map(step).collect()
}
