//! Reads millions of results for the statistics, without parsing each of them.
//!
//! Results that differ only in their [`Facts`] (sample, score, time and so on) form a [`Group`].
//! From the store, one result of each group is parsed in full, and the facts of the rest come from
//! the index.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use foldhash::HashMap;
use futures_util::{StreamExt, TryStreamExt, stream};
use juror_base::model::{Error, Facts, Result, ResultView, Scorer, memory, slice_keys, tag_keys};
use juror_core::{
    Lane, Rubric, RubricId, RubricKind, RubricRef, Scale, Score, Slice, SliceKind, Status,
};
use juror_store::{Cursor, ResultQuery, Store, StoredFacts};

use super::{
    Meaning, ResultSource,
    placing::{self, Arrival, Judged},
    slices::{SliceKeys, Sorted},
    source::parse_stored,
};

/// On meeting a new group, the reader looks this many results ahead for other new groups, so that
/// one query fetches them all.
const NEW_GROUPS_AHEAD: usize = 1024;
/// About how much memory a group takes, without its tags.
const GROUP_BYTES: usize = 1536;
/// About how much memory the analyses keep for each result.
const RESULT_BYTES: usize = 64;
/// The limit on the memory of the groups and of the rows that are made from them. It is needed
/// because a split by a tag can make a group of every result.
const MOST_BYTES: usize = 384 << 20;

/// What a set of results have in common.
#[derive(Clone)]
pub(super) struct Group {
    /// Identifies the group within one reading, so that a caller can cache what it derives from it.
    pub(super) number: usize,
    pub(super) rubric: RubricId,
    pub(super) lane: Option<Lane>,
    pub(super) scorer: Scorer,
    pub(super) variant: Option<String>,
    /// The keys of the variant as a slice.
    pub(super) variant_keys: Option<SliceKeys>,
    pub(super) status: Status,
    pub(super) is_no_reply: bool,
    /// Whether the results' times only say when someone ran a file.
    pub(super) is_undated: bool,
    /// The category that the judge chose, for a categorical rubric.
    pub(super) category: Option<String>,
    /// All the categories that the rubric has.
    pub(super) categories: Vec<String>,
    /// For a pairwise rubric, whether the verdict changed when the two outputs were swapped.
    pub(super) flipped: Option<bool>,
    /// Whether a jury gave the verdict without its strong judge.
    pub(super) is_settled: bool,
    /// As [`ResultView::audit`] gives it.
    pub(super) audit: Option<Option<f64>>,
    /// The results' values for the tags that the caller splits by.
    pub(super) tags: BTreeMap<String, String>,
    /// The rubric's scale and role, or a message if the rubric is unknown.
    pub(super) meaning: Result<Meaning, String>,
    /// Whether the results pass the filter `--model`.
    is_by_model: bool,
}

/// What a reading gives beyond each result's group and facts.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading<'a> {
    /// The names of tags. Results with different values for one of them are in different groups.
    pub(super) tags: &'a [&'a str],
    /// Whether the visitor gets the slices of each result's tags and sample.
    pub(super) with_slices: bool,
    /// If more stored results match than about this many, only an even spread of them is read.
    pub(super) at_most: Option<usize>,
    /// The memory of any rows that the visitor builds, which counts towards [`MOST_BYTES`].
    pub(super) row_bytes: Option<&'a AtomicUsize>,
}

/// Where a result can be read in full.
#[derive(Clone)]
pub(super) enum ResultRef {
    Stored(Cursor),
    Read(Arc<ResultView>),
}

impl Group {
    /// Returns the rubric's scale, or a message if the rubric is unknown or cannot give `score`.
    pub(super) fn check(&self, score: f64) -> Result<Scale, String> {
        let scale = self.meaning.as_ref().map_err(Clone::clone)?.scale;
        match scale.allows(Score(score)) {
            true => Ok(scale),
            false => Err(format!("its score is {score}, and {} gives {scale}", self.rubric)),
        }
    }
}

/// A group, with what the reader needs to decide which rows its results count in.
struct KnownGroup {
    group: Arc<Group>,
    /// The group's first result, without the fields that may be large.
    first: ResultView,
    /// Whether the results say something about the application, and pass the filter `--lane`.
    counts: bool,
    /// The group's results so far, if every judge gave a verdict on them. Otherwise this is `None`,
    /// and the results are assigned to rows at the end, as [`placing`] describes.
    judged: Option<Vec<Arrival>>,
    /// Whether the results are scores that name only some of the models that they count under.
    lacks_a_model: bool,
    /// For a label that has no score, the 0 with which it is counted like any other verdict.
    stand_in_score: Option<f64>,
}

/// A result without a verdict from every judge. It waits until all the judged results are known.
struct Unplaced {
    group: usize,
    moment: i64,
    facts: Facts,
    result: ResultRef,
    slices: Vec<SliceKeys>,
}

/// The state of one reading of the results. `V` is the caller's visitor.
struct Grouping<'a, V> {
    source: &'a ResultSource,
    reading: Reading<'a>,
    /// The index's keys for the names of the reading's tags.
    tag_names: Vec<u64>,
    visit: V,
    /// Each group's index in `known`, by its key.
    numbers: HashMap<u64, usize>,
    known: Vec<KnownGroup>,
    unplaced: Vec<Unplaced>,
    /// How many results have been read.
    position: i64,
    group_bytes: usize,
    /// The slices of the result that is being added.
    slices: Vec<SliceKeys>,
    read_share: f64,
    /// The categories that the results are filtered by.
    joined: Vec<Sorted>,
}

impl ResultSource {
    /// Visits each result that says something about the application, oldest first.
    ///
    /// Results that lack a verdict come last, once for each row that they count in. An error from
    /// `visit` is reported as a mistake in that result.
    pub(super) async fn each_counted(
        &self,
        only: Option<&RubricRef>,
        mut visit: impl FnMut(&Arc<Group>, &Facts, &ResultRef) -> Result<(), String>,
    ) -> Result<()> {
        let reading = Reading::default();
        let reading = self
            .each_counted_as(only, reading, |group, facts, result, _| visit(group, facts, result));
        reading.await.map(drop)
    }

    /// Like [`Self::each_counted`], with what `reading` asks for. Returns the share of the results
    /// that was read.
    pub(super) async fn each_counted_as(
        &self,
        only: Option<&RubricRef>,
        reading: Reading<'_>,
        visit: impl FnMut(&Arc<Group>, &Facts, &ResultRef, &[SliceKeys]) -> Result<(), String>,
    ) -> Result<f64> {
        let mut grouping = Grouping {
            source: self,
            reading,
            tag_names: reading.tags.iter().map(|name| tag_keys(name, "")[0]).collect(),
            visit,
            numbers: HashMap::default(),
            known: Vec::new(),
            unplaced: Vec::new(),
            position: 0,
            group_bytes: 0,
            slices: Vec::new(),
            read_share: 1.0,
            joined: self.categories_in_filters().await?,
        };
        if let Some(store) = self.store_to_read() {
            grouping.read_store(store, self.query(only), true).await?;
            // A score that lacks a model goes with the judged sample nearest in time, and the
            // filters may have left that sample out. So read again without them, visiting nothing.
            let lacks_a_model = |it: &Unplaced| grouping.known[it.group].lacks_a_model;
            if self.is_filtered() && grouping.unplaced.iter().any(lacks_a_model) {
                let query = ResultQuery {
                    samples: self.query(only).samples,
                    ..ResultQuery::of_rubric(only)
                };
                grouping.read_store(store, query, false).await?;
            }
        } else {
            self.read_file(only, |result, is_selected| grouping.add_read(result, is_selected))?;
        }
        let read_share = grouping.read_share;
        grouping.visit_unplaced().map_err(Error::invalid).map(|()| read_share)
    }
}

impl<V> Grouping<'_, V>
where
    V: FnMut(&Arc<Group>, &Facts, &ResultRef, &[SliceKeys]) -> Result<(), String>,
{
    /// Adds the stored results that match `query`. Unless `is_selected`, they are not visited, and
    /// serve only to find the rows of other results.
    async fn read_store(
        &mut self,
        store: &Store,
        query: ResultQuery,
        is_selected: bool,
    ) -> Result<()> {
        let Reading { tags, with_slices, at_most, .. } = self.reading;
        let mut pages = match at_most.filter(|_| query.samples.is_none()) {
            Some(most) => {
                let (pages, share) = store.index.spread_of_facts(query, most).await?;
                self.read_share = if is_selected { share } else { self.read_share };
                stream::iter(pages.into_iter().map(Ok)).boxed()
            }
            None => store.index.facts(query, with_slices || !tags.is_empty()).await?,
        };
        while let Some(page) = pages.try_next().await? {
            let results = page.results();
            let keyed =
                |it: &(Cursor, StoredFacts<'_>)| self.key(it.1.facts().group, it.1.slices());
            let keys: Vec<_> = results.iter().map(keyed).collect();
            for (at, (cursor, stored)) in results.iter().enumerate() {
                let mut number = self.numbers.get(&keys[at]).copied();
                if number.is_none() {
                    // The group is new. Parse one result of it, and of each new group just ahead.
                    let mut new = HashMap::default();
                    for (key, (cursor, _)) in
                        keys.iter().zip(&results).skip(at).take(NEW_GROUPS_AHEAD)
                    {
                        if !self.numbers.contains_key(key) {
                            new.entry(*key).or_insert(*cursor);
                        }
                    }
                    let mut rows = store.records.rows_at(new.into_values().collect(), false);
                    while let Some(row) = rows.try_next().await? {
                        self.number_of(&parse_stored(&row.json)?);
                        self.reserve().await?;
                    }
                    number = self.numbers.get(&keys[at]).copied();
                }
                // If the group is still unknown, its result has been replaced or deleted since the
                // index was read.
                let Some(number) = number else { continue };
                self.slices.clear();
                if with_slices {
                    self.slices.extend(stored.slices());
                }
                let added =
                    self.add(number, stored.facts(), ResultRef::Stored(*cursor), is_selected);
                added.map_err(|why| Error::invalid(format!("a stored result: {why}")))?;
            }
            self.reserve().await?;
        }
        Ok(())
    }

    /// The memory of the groups and the rows so far, or a message if that is past the limit.
    fn bytes(&self) -> Result<usize, String> {
        let bytes =
            self.group_bytes + self.reading.row_bytes.map_or(0, |it| it.load(Ordering::Relaxed));
        Some(bytes).filter(|bytes| *bytes <= MOST_BYTES).ok_or_else(|| {
            format!(
                "the results split into more rows than the limit of {} MiB holds, which is about \
                 100,000; choose fewer results, or split by something that has fewer values",
                MOST_BYTES >> 20
            )
        })
    }

    /// Waits until the process's memory budget has room for what has been read.
    async fn reserve(&mut self) -> Result<()> {
        // Reading thousands of groups must not keep other requests from this thread.
        tokio::task::coop::consume_budget().await;
        let bytes = self.bytes().map_err(Error::invalid)?;
        memory::need(bytes + self.position as usize * RESULT_BYTES).await
    }

    /// Adds a result from a file.
    fn add_read(&mut self, result: ResultView, is_selected: bool) -> Result<(), String> {
        let result = Arc::new(result);
        let number = self.number_of(&result);
        self.bytes()?;
        if self.reading.with_slices {
            let slices = result.slices().into_iter().filter(|it| it.kind != SliceKind::Variant);
            self.slices = slices.map(|slice| slice_keys(&slice)).collect();
        }
        self.add(number, result.facts(), ResultRef::Read(result), is_selected)
    }

    /// Combines the key of a result's group in the index with the keys of the tags that are split
    /// by.
    fn key(&self, group: u64, tags: impl Iterator<Item = [u64; 2]>) -> u64 {
        tags.filter(|[name, _]| self.tag_names.contains(name))
            .fold(group, |key, [_, tag]| key ^ tag)
    }

    /// Returns the number of the result's group, which is created if it is new.
    fn number_of(&mut self, result: &ResultView) -> usize {
        let wanted = self.reading.tags;
        let tags = || result.tags.iter().filter(|(name, _)| wanted.contains(&name.as_str()));
        let key = self.key(result.facts().group, tags().map(|(name, value)| tag_keys(name, value)));
        if let Some(number) = self.numbers.get(&key) {
            return *number;
        }
        let labels = self.source.rubric(&result.rubric).into_iter().flat_map(Rubric::labels);
        let categories = Vec::from_iter(labels.map(|(name, _)| name.to_owned()));
        let group = Group {
            category: result.label.clone().filter(|_| !categories.is_empty()),
            categories,
            flipped: result.flipped,
            is_settled: result.escalated == Some(false),
            audit: result.audit(),
            number: self.known.len(),
            rubric: result.rubric.clone(),
            lane: result.traffic_lane(),
            scorer: result.scorer(),
            is_no_reply: result.is_no_reply(),
            is_undated: result.is_undated(),
            variant: result.variant.clone(),
            variant_keys: (result.variant.clone())
                .map(|value| slice_keys(&Slice { kind: SliceKind::Variant, value })),
            status: result.status,
            tags: tags().map(|(name, value)| (name.clone(), value.clone())).collect(),
            meaning: self.source.meaning(&result.rubric),
            is_by_model: self.source.is_by_model(result.model.as_deref()),
        };
        let lacks_a_model = result.status == Status::Scored && self.source.lacks_a_model(result);
        // Under a pairwise rubric, two equal texts tie without a call, so no reply names a model.
        let is_pairwise =
            self.source.rubric(&result.rubric).is_ok_and(|it| it.kind() == RubricKind::Pairwise);
        let is_a_tie =
            is_pairwise && result.flipped.is_none() && group.scorer.reply_models.is_empty();
        let is_judged =
            result.status == Status::Scored && !(lacks_a_model || group.is_no_reply || is_a_tie);
        self.numbers.insert(key, group.number);
        self.group_bytes += GROUP_BYTES + tags().map(|(_, value)| value.len()).sum::<usize>();
        let mut first = result.clone();
        (first.tags, first.reason, first.job) = Default::default();
        self.known.push(KnownGroup {
            group: group.into(),
            first,
            counts: result.counts() && self.source.is_in_lane(result),
            judged: is_judged.then(Vec::new),
            lacks_a_model,
            stand_in_score: result.counted_verdict().filter(|_| result.score().is_none()),
        });
        self.known.len() - 1
    }

    /// Visits a judged result at once, and holds any other back for [`Self::visit_unplaced`].
    fn add(
        &mut self,
        number: usize,
        mut facts: Facts,
        result: ResultRef,
        is_selected: bool,
    ) -> Result<(), String> {
        self.position += 1;
        let known = &mut self.known[number];
        if !known.counts {
            return Ok(());
        }
        facts.score = facts.score.or(known.stand_in_score);
        self.joined
            .iter()
            .for_each(|sorted| facts.draw = sorted.joint_draw(facts.sample, facts.draw));
        // Another program's results may have no times, so their order stands in.
        let moment = facts.received_at.unwrap_or(self.position);
        if let Some(judged) = &mut known.judged {
            judged.push(Arrival { moment, sample: facts.sample });
            if is_selected && known.group.is_by_model {
                (self.visit)(&known.group, &facts, &result, &self.slices)?;
            }
        } else if is_selected {
            // Check the score now, while an error can still name the line of the file.
            facts.score.map(|score| known.group.check(score)).transpose()?;
            let slices = self.slices.clone();
            self.unplaced.push(Unplaced { group: number, moment, facts, result, slices });
        }
        Ok(())
    }

    /// Visits each result that was held back, once for each row that it counts in.
    fn visit_unplaced(mut self) -> Result<(), String> {
        if self.unplaced.is_empty() {
            return Ok(());
        }
        let judged =
            self.known.iter_mut().filter_map(|it| Some((it.group.clone(), it.judged.take()?)));
        let judged = Judged::of(judged);
        // By group number, the pools that the group's results could belong to.
        let mut fitting = HashMap::default();
        // By the numbers of a group and of a pool's representative, a copy of the group that has
        // the pool's rubric version and scorer.
        let mut placed = HashMap::default();
        for Unplaced { group: number, moment, facts, result, slices } in &self.unplaced {
            let KnownGroup { group, first, .. } = &self.known[*number];
            let fitting = fitting.entry(*number).or_insert_with(|| judged.fitting(first));
            if fitting.is_empty() && group.is_by_model {
                (self.visit)(group, facts, result, slices)?;
            }
            for destination in placing::nearest(fitting, &group.variant, *moment) {
                let representative = &destination.representative;
                if !representative.is_by_model {
                    continue;
                }
                let next = self.known.len() + placed.len();
                let in_that_row = || {
                    Arc::new(Group {
                        number: next,
                        rubric: representative.rubric.clone(),
                        scorer: representative.scorer.clone(),
                        meaning: representative.meaning.clone(),
                        ..Group::clone(group)
                    })
                };
                let group =
                    placed.entry((*number, representative.number)).or_insert_with(in_that_row);
                (self.visit)(group, facts, result, slices)?;
            }
        }
        Ok(())
    }
}
