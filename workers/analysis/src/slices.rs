//! Finds the slices that a sample is in, and their names.
//!
//! The index has only a hash of each slice, so an analysis works with those keys, and reads one
//! sample for each slice that it shows. A category comes from another rubric's result on the same
//! sample, which is joined here.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use juror_base::model::{Error, Result, slice_keys};
use juror_core::{
    Lane, Role, Rubric, RubricKind, RubricRef, Slice, SliceKind, limits::clip, stats::Draw,
};
use juror_store::{Order, ResultQuery, Store};
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    ResultSource,
    groups::{Group, ResultRef},
    source::parse_stored,
};

/// The tags that exist are looked for among this many of the latest results.
const RESULTS_FOR_TAGS: usize = 500;
/// A message lists at most this many tags.
const TAGS_NAMED: usize = 30;

/// The [`slice_keys`] of a slice: that of its kind, and its own.
pub(super) type SliceKeys = [u64; 2];

/// A slice as a report shows it.
#[derive(Clone, Serialize, JsonSchema)]
pub struct NamedSlice {
    /// As `--slice` takes it.
    #[schemars(with = "String")]
    pub slice: Slice,
    /// A document's first words, since its id may be only a hash.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

/// The label that one categorical rubric has given to each sample, or its outside score of one name.
pub(super) struct Sorted {
    pub(super) kind: SliceKind,
    /// The rubric's labels, each with its keys as a slice.
    pub(super) labels: Vec<(String, SliceKeys)>,
    /// By a sample's key, the index of its label, and the rate at which it was drawn for that.
    by_sample: HashMap<u64, (usize, f64)>,
}

impl std::fmt::Display for NamedSlice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&clip(&self.slice.to_string(), 120))?;
        self.text.iter().try_for_each(|text| write!(f, " (\"{}\")", text.replace('\n', " ")))
    }
}

impl Sorted {
    /// The index of the sample's label among [`Self::labels`].
    pub(super) fn label_of(&self, sample: u64) -> Option<usize> {
        Some(self.by_sample.get(&sample)?.0)
    }

    /// The draw of a sample among those that have a label. All rubrics draw by one hash of the job,
    /// so the chance that two of them drew it is the lower of their rates.
    pub(super) fn joint_draw(&self, sample: u64, own: Draw) -> Draw {
        Draw {
            rate: self.by_sample.get(&sample).map_or(own.rate, |(_, rate)| own.rate.min(*rate)),
            ..own
        }
    }

    pub(super) fn keys_of(&self, sample: u64) -> Option<SliceKeys> {
        Some(self.labels[self.label_of(sample)?].1)
    }

    fn slice(&self, keys: SliceKeys) -> Option<Slice> {
        let (label, _) = self.labels.iter().find(|(_, own)| *own == keys)?;
        Some(Slice { kind: self.kind.clone(), value: label.clone() })
    }
}

impl ResultSource {
    /// Reads the labels that a categorical rubric gave in the source's time. A sample's latest label
    /// stands. With no version in `rubric`, every version's labels count but a candidate's.
    pub(super) async fn sorted_by(&self, rubric: &RubricRef) -> Result<Sorted> {
        self.check_category(&rubric.name)?;
        let kind = SliceKind::Category(rubric.name.clone());
        let with_keys = |label: &str| {
            (label.to_owned(), slice_keys(&Slice { kind: kind.clone(), value: label.to_owned() }))
        };
        let mut labels = Vec::from_iter(self.current(rubric)?.labels().map(|it| with_keys(it.0)));
        let mut by_sample = HashMap::default();
        let counts = |group: &Group| {
            rubric.version.is_some() || group.meaning.as_ref().is_ok_and(|it| !it.is_candidate)
        };
        let source = self.of_the_same_time();
        let reading = source.each_counted(Some(rubric), |group, facts, _| {
            if let Some(label) =
                group.category.as_ref().filter(|_| facts.score.is_some() && counts(group))
            {
                let at = labels.iter().position(|(known, _)| known == label).unwrap_or_else(|| {
                    labels.push(with_keys(label));
                    labels.len() - 1
                });
                by_sample.insert(facts.sample, (at, facts.draw.rate));
            }
            Ok(())
        });
        Box::pin(reading).await?;
        Ok(Sorted { kind, labels, by_sample })
    }

    /// Reads the outside scores with this name that the source's samples have.
    pub(super) async fn sorted_by_score(&self, name: &str) -> Result<Sorted> {
        let scores = self
            .store_of_outside_scores()?
            .feedback
            .by_sample(name, self.query(None).since)
            .await?;
        let mut sorted = Sorted {
            kind: SliceKind::Score(name.to_owned()),
            labels: Vec::new(),
            by_sample: HashMap::default(),
        };
        let mut indices = HashMap::default();
        for (sample, score) in scores {
            let at = *indices.entry(score.to_bits()).or_insert_with(|| {
                let slice = Slice::of_score(name, score);
                sorted.labels.push((slice.value.clone(), slice_keys(&slice)));
                sorted.labels.len() - 1
            });
            sorted.by_sample.insert(sample, (at, 1.0));
        }
        Ok(sorted)
    }

    pub(super) fn store_of_outside_scores(&self) -> Result<&Store> {
        self.store_to_read().ok_or_else(|| {
            Error::invalid("outside scores are in the store, and not in the file of --results")
        })
    }

    /// Reads the labels of each category that the results are filtered by.
    pub(super) fn categories_in_filters(&self) -> BoxFuture<'_, Result<Vec<Sorted>>> {
        Box::pin(async {
            let mut all = Vec::new();
            for slice in self.query(None).slices {
                if let SliceKind::Category(name) = slice.kind {
                    all.push(self.sorted_by(&RubricRef { name, version: None }).await?);
                }
            }
            Ok(all)
        })
    }

    /// Returns a message if no outside score has this name.
    pub(super) async fn unknown_score(&self, name: &str) -> Result<Option<String>> {
        let names = self.outside_score_names().await?;
        Ok(match &names[..] {
            _ if names.iter().any(|it| it == name) => None,
            [] => Some(format!("no outside score is named `{name}`; POST /v1/scores takes them")),
            _ => Some(format!(
                "no outside score is named `{name}`; the names are {}",
                names.join(", ")
            )),
        })
    }

    /// For a query that matched nothing, returns a message if one of its slices cannot match at all.
    pub async fn why_nothing_matches(&self, query: &ResultQuery) -> Result<Option<String>> {
        for slice in &query.slices {
            let why = match &slice.kind {
                SliceKind::Score(name) => self.unknown_score(name).await?,
                SliceKind::Category(name) => {
                    let rubric = self.current(&RubricRef { name: name.clone(), version: None })?;
                    let labels = Vec::from_iter(rubric.labels().map(|(label, _)| label));
                    (!labels.contains(&&*slice.value)).then(|| {
                        format!("`{name}` has no label `{}`; its labels are {}", clip(&slice.value, 80), labels.join(", "))
                    })
                }
                kind => slice.value.ends_with('*').then(|| {
                    format!("only a rule takes `*` in a slice; `juror summary --by {kind}` lists the values")
                }),
            };
            if why.is_some() {
                return Ok(why);
            }
        }
        self.unknown_tag(query.wanted_tags().map(|(name, _)| name).collect()).await
    }

    /// Fails unless `category:NAME` can be a slice of these results.
    pub fn check_category(&self, name: &str) -> Result<()> {
        if self.store_to_read().is_none() {
            return Err(Error::invalid(format!(
                "the labels of `{name}` are read from the store, and not from the file of --results"
            )));
        }
        let categorical = self.rubrics_in_use().filter(|it| it.1.kind() == RubricKind::Categorical);
        let names = Vec::from_iter(categorical.map(|(_, rubric)| rubric.name()));
        match &names[..] {
            _ if names.contains(&name) => Ok(()),
            [] => Err(Error::not_found(format!(
                "`{name}` is no stored categorical rubric; `juror discover topics` drafts one"
            ))),
            _ => Err(Error::not_found(format!(
                "`{name}` is no stored categorical rubric; those are {}",
                names.join(", ")
            ))),
        }
    }

    /// Lists the rubrics whose categories describe what a sample is about, such as its topic. A
    /// category that judges a sample, or follows from its score, is an effect and never a cause.
    pub(super) fn describing_rubrics(&self) -> Vec<RubricRef> {
        let describes = |rubric: &Rubric| {
            let first = rubric.labels().next().map(|(_, score)| score);
            first.is_some()
                && rubric.labels().all(|(_, score)| Some(score) == first)
                && rubric.follows().is_none()
                && rubric.role() == Role::Info
        };
        self.rubrics_in_use().filter(|(_, rubric)| describes(rubric)).map(|it| it.0).collect()
    }

    /// Finds the categorical rubric that sorts the failures of `leader`. Of several, the one that
    /// `juror discover failures` names comes first.
    pub fn follower_of(&self, leader: &str) -> Option<RubricRef> {
        let followers = self.rubrics_in_use().filter(|(_, rubric)| {
            rubric.kind() == RubricKind::Categorical
                && rubric.follows().is_some_and(|follows| follows.rubric == leader)
        });
        let usual = format!("{leader}_failures");
        followers.map(|(reference, _)| reference).min_by_key(|it| it.name != usual)
    }

    /// Names slices, each of which comes with one result that is in it. A slice whose result has
    /// been deleted meanwhile is left out.
    pub(super) async fn name_slices(
        &self,
        wanted: Vec<(SliceKeys, ResultRef)>,
        sorted: &[Sorted],
    ) -> Result<HashMap<SliceKeys, NamedSlice>> {
        let mut named = HashMap::default();
        for (keys, result) in wanted {
            if let Some(slice) = sorted.iter().find_map(|it| it.slice(keys)) {
                named.insert(keys, NamedSlice { slice, text: None });
            } else if !named.contains_key(&keys)
                && let Some(view) = self.view_of(result, true).await?
            {
                for slice in view.slices() {
                    let own = slice_keys(&slice);
                    let job = view.job.as_ref().and_then(|job| job.as_object());
                    let text = || job.and_then(|job| slice.first_words(job));
                    named
                        .entry(own)
                        .or_insert_with(|| NamedSlice { text: text(), slice: slice.clone() });
                }
            }
        }
        Ok(named)
    }

    /// Lists the tags of the latest results, each with its values. Juror's own are left out.
    pub async fn recent_tags(
        &self,
        rubric: Option<&RubricRef>,
    ) -> Result<BTreeMap<String, BTreeSet<String>>> {
        let mut tags = BTreeMap::<_, BTreeSet<_>>::new();
        let Some(store) = self.store_to_read() else { return Ok(tags) };
        let query = ResultQuery::of_rubric(rubric);
        let (rows, _) =
            store.records.page(&query, (Order::Newest, None), RESULTS_FOR_TAGS, false).await?;
        for row in rows {
            let result = parse_stored(&row.json)?;
            let own = result.tags.into_iter().filter(|(name, _)| !name.starts_with("juror."));
            for (name, value) in own.filter(|_| result.lane != Some(Lane::Shadow)) {
                tags.entry(name).or_default().insert(value);
            }
        }
        Ok(tags)
    }

    /// Call this when none of the chosen results has the tags with these `names`. If the latest
    /// results lack one of them too, it returns a message that lists the tags that exist.
    pub(super) async fn unknown_tag(&self, mut names: Vec<&str>) -> Result<Option<String>> {
        names.retain(|name| !name.starts_with("juror."));
        if names.is_empty() {
            return Ok(None);
        }
        let known = match self.store_to_read() {
            Some(_) => self.recent_tags(None).await?.into_keys().collect(),
            None => self.tags_in_file.lock().clone(),
        };
        let Some(unknown) = names.iter().find(|name| !known.contains(**name)) else {
            return Ok(None);
        };
        let listed = Vec::from_iter(known.iter().take(TAGS_NAMED).map(|name| clip(name, 60)));
        Ok(Some(format!(
            "no recent result has the tag `{}`; {}",
            clip(unknown, 80),
            match listed.is_empty() {
                true => "the results have no tags".to_owned(),
                false => format!("the tags are {}", listed.join(", ")),
            }
        )))
    }
}
