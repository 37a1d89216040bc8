//! A result's row in the index, and the form in which its facts are stored.

use std::sync::LazyLock;

use juror_base::model::{Facts, ResultView, kind_key, slice_keys, tag_keys};
use juror_core::{JobResult, Slice, SliceKind, stats::Draw};

use crate::{
    Result,
    db::{
        session::Session,
        sql::{Param, Sql, runs},
    },
};

/// A result's facts are stored as this many little-endian 64-bit words, followed by two for each
/// tag, for each slice of its sample, and for its category. `Entry::encode` gives their order.
const WORDS: usize = 12;
/// Selects a row's facts without its tags and other slices, which is the first `8 * WORDS` bytes.
pub(crate) const WITHOUT_TAGS: &str = "substr(result_facts, 1, 96)";
/// Whether the rows `sorted` and `result_index` are of one sample, whose key is the fourth word.
pub(crate) const IS_SAME_SAMPLE: &str =
    " AND substr(sorted.result_facts, 25, 8) = substr(result_index.result_facts, 25, 8)";
/// Longer texts are cut, since PostgreSQL cannot index them. Only the id of an invalid job can be
/// so long.
const LONGEST_TEXT: usize = 2048;
const NO_TIME: i64 = i64::MIN;
/// The keys of the kinds of slice that a sample's text gives.
static KINDS_IN_SAMPLES: LazyLock<[u64; 3]> =
    LazyLock::new(|| SliceKind::IN_SAMPLES.each_ref().map(kind_key));

/// What the index keeps of one result.
#[derive(Clone)]
pub(crate) struct Entry {
    job_id: Vec<u8>,
    /// The result's fields, or `None` if its JSON cannot be read.
    view: Option<Box<ResultView>>,
    /// The keys of the slices that the sample's text puts it in. Its tags are in `view`.
    slices: Vec<[u64; 2]>,
}

/// One result's facts, still packed as they are stored.
#[derive(Clone, Copy)]
pub struct StoredFacts<'a>(&'a [[u8; 8]]);

impl Entry {
    pub(crate) fn of(result: &JobResult, slices: &[Slice]) -> Self {
        let mut view = ResultView::from(result);
        view.reason = None;
        Self {
            job_id: result.job_id.clone().into(),
            view: Some(view.into()),
            slices: slices.iter().map(slice_keys).collect(),
        }
    }

    pub(super) fn parse(job_id: Vec<u8>, result: &str, job: Option<&str>) -> Self {
        let fields = job.and_then(|job| serde_json::from_str(job).ok()).unwrap_or_default();
        let slices = Slice::in_sample(&fields).iter().map(slice_keys).collect();
        Self { job_id, view: ResultView::parse(result.as_bytes()).ok().map(Box::new), slices }
    }

    /// Packs the facts. This is a stored format, so a change needs a migration that refills the
    /// index.
    fn encode(&self, seq: i64) -> Vec<u8> {
        let Some(view) = &self.view else {
            return [seq.to_le_bytes().into(), vec![0; 8 * (WORDS - 1)]].concat();
        };
        let Facts { group, sample, content, score, draw, cost_usd, time, received_at } =
            view.facts();
        let category = view.category().as_ref().map(slice_keys);
        let words: [u64; WORDS] = [
            seq as u64,
            (view.tags.len() + self.slices.len() + category.iter().len()) as u64,
            group,
            sample,
            score.unwrap_or(f64::NAN).to_bits(),
            draw.rate.to_bits(),
            draw.cluster.unwrap_or(0),
            cost_usd.to_bits(),
            time.unwrap_or(NO_TIME) as u64,
            received_at.unwrap_or(NO_TIME) as u64,
            draw.user.unwrap_or(0),
            content,
        ];
        let tags = view.tags.iter().flat_map(|(name, value)| tag_keys(name, value));
        let slices = self.slices.iter().chain(&category).flatten().copied();
        words.into_iter().chain(tags).chain(slices).flat_map(u64::to_le_bytes).collect()
    }

    fn columns<'a>(&'a self, seq: i64, facts: &'a [u8]) -> [Param<'a>; 13] {
        let view = self.view.as_deref();
        let text = |field: fn(&ResultView) -> Option<&str>| view.and_then(field);
        [
            seq.into(),
            self.job_id[..self.job_id.len().min(LONGEST_TEXT)].into(),
            text(|it| it.rubric.name.as_deref()).into(),
            view.and_then(|it| it.rubric.version).into(),
            text(|it| Some(it.lane?.as_str())).into(),
            text(|it| Some(it.status.as_str())).into(),
            text(|it| Some(&it.cause.as_ref()?.kind)).into(),
            text(|it| it.variant.as_deref()).map(indexed).into(),
            text(|it| it.session.as_deref()).map(indexed).into(),
            view.and_then(ResultView::score).map(sortable).into(),
            view.and_then(|it| Some(it.time()?.as_microsecond())).into(),
            facts.into(),
            view.and_then(ResultView::revision).into(),
        ]
    }
}

impl<'a> StoredFacts<'a> {
    /// Splits `bytes`, which holds the facts of many results, one after another. If `has_tags` is
    /// false, each was selected without its tags.
    pub(crate) fn all(bytes: &'a [u8], has_tags: bool) -> impl Iterator<Item = Self> {
        let mut words = bytes.as_chunks().0;
        std::iter::from_fn(move || {
            let tags = if has_tags { u64::from_le_bytes(*words.get(1)?) as usize } else { 0 };
            words.split_off(..WORDS + 2 * tags).map(Self)
        })
    }

    pub fn seq(self) -> i64 {
        self.word(0) as i64
    }

    pub fn facts(self) -> Facts {
        let number = |at| f64::from_bits(self.word(at));
        let time = |at| Some(self.word(at) as i64).filter(|time| *time != NO_TIME);
        let key = |at| Some(self.word(at)).filter(|key| *key != 0);
        Facts {
            group: self.word(2),
            sample: self.word(3),
            content: self.word(11),
            score: Some(number(4)).filter(|score| !score.is_nan()),
            draw: Draw { rate: number(5), cluster: key(6), user: key(10) },
            cost_usd: number(7),
            time: time(8),
            received_at: time(9),
        }
    }

    /// Gives the [`slice_keys`] of each of the result's tags, of its sample's tools, failed tools and
    /// documents, and of the category that this result itself gives.
    pub fn slices(self) -> impl Iterator<Item = [u64; 2]> + use<'a> {
        self.0[WORDS..].as_chunks().0.iter().map(|keys| keys.map(u64::from_le_bytes))
    }

    fn word(self, at: usize) -> u64 {
        u64::from_le_bytes(self.0[at])
    }
}

/// Gives the bytes under which the index keeps a text.
pub(crate) fn indexed(text: &str) -> &[u8] {
    &text.as_bytes()[..text.len().min(LONGEST_TEXT)]
}

/// Gives the bytes that the facts of every result in this slice contain.
pub(crate) fn packed_keys(slice: &Slice) -> Vec<u8> {
    slice_keys(slice).into_iter().flat_map(u64::to_le_bytes).collect()
}

/// Maps a score to a whole number that sorts as the score does, since no column holds a float.
pub(crate) fn sortable(score: f64) -> i64 {
    let bits = (score + 0.0).to_bits() as i64;
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

/// Adds results to the index, each under its `seq`. A result that is there already stays as it is.
pub(crate) async fn insert(session: &mut Session, entries: &[(i64, &Entry)]) -> Result<()> {
    let rows: Vec<_> =
        entries.iter().map(|&(seq, entry)| (seq, entry, entry.encode(seq))).collect();
    let inserting = session.over_rows::<_, (), _>(
        "INSERT INTO result_index (seq, job_id, rubric, version, lane, status, cause, variant,
             session, score, sampled_at, result_facts, revision)",
        &rows,
        |(seq, entry, facts)| entry.columns(*seq, facts),
        " ON CONFLICT DO NOTHING",
    );
    inserting.await?;
    let tags = tag_rows(rows.iter().map(|row| &row.2));
    let head = "INSERT INTO result_tags (tag, seq)";
    let tagging = session.over_rows::<_, (), _>(
        head,
        &tags,
        |row| row.map(Into::into),
        " ON CONFLICT DO NOTHING",
    );
    tagging.await.map(drop)
}

/// Takes results out of the index, with their tags.
pub(super) async fn remove(session: &mut Session, seqs: &[i64]) -> Result<()> {
    let mut removed = Vec::<(Vec<u8>,)>::new();
    for run in runs(seqs) {
        let sql = Sql::new("DELETE FROM result_index WHERE seq IN").list(run.iter().copied());
        removed.extend(session.rows(sql.then(" RETURNING result_facts")).await?);
    }
    for run in runs(&tag_rows(removed.iter().map(|row| &row.0))) {
        let or = std::iter::once("(tag = ").chain(std::iter::repeat(" OR (tag = "));
        let one = |sql: Sql<'static>, (&[tag, seq], or): (&[i64; 2], _)| {
            sql.with(or, tag).with(" AND seq = ", seq).then(")")
        };
        session
            .run(run.iter().zip(or).fold(Sql::new("DELETE FROM result_tags WHERE "), one))
            .await?;
    }
    Ok(())
}

/// Lists the `[tag, seq]` rows for these packed facts, in the order of the table's key. A sample may
/// have many tools and documents, and a row for each would cost more than scanning for them does.
fn tag_rows<'a>(encoded: impl Iterator<Item = &'a Vec<u8>>) -> Vec<[i64; 2]> {
    let all = encoded.flat_map(|bytes| StoredFacts::all(bytes, true));
    let rows_of = |facts: StoredFacts<'a>| {
        let tags = facts.slices().filter(|[kind, _]| !KINDS_IN_SAMPLES.contains(kind));
        tags.map(move |[_, tag]| [tag as i64, facts.seq()])
    };
    let mut rows: Vec<_> = all.flat_map(rows_of).collect();
    rows.sort_unstable();
    rows
}
