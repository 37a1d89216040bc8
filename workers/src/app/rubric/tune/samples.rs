//! Draws the samples to tune on. The draw goes by a hash of each id, so a second tuning draws the
//! same samples and finds their verdicts in the cache.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    path::Path,
};

use futures_util::TryStreamExt;
use juror_analysis::{Basis, Labels};
use juror_base::model::{Error, Grade, Result, ResultView, counted};
use juror_core::{Hasher, Job, JobIds, Lane, Rubric, RubricRef, stats::Draw};
use juror_files::JobFile;
use juror_store::ResultQuery;

use super::TuneRequest;
use crate::app::{App, labels::labelled_samples};

pub(super) struct Sample {
    pub(super) job: Job,
    pub(super) label: Option<Grade>,
    /// How the sample was drawn from the traffic, which gives its weight and its session.
    pub(super) draw: Draw,
}

pub(super) struct Drawn {
    pub(super) samples: Vec<Sample>,
    /// How the labelled samples were picked, or `None` if the samples have no labels.
    pub(super) basis: Option<Basis>,
    /// How many samples were left out, because they are invalid or their verdict would not count.
    pub(super) left_out: usize,
}

/// Draws up to `limit` samples from a stream of any length, by keeping those with the lowest
/// hashes. Live traffic and files are never pooled, so once it has seen live traffic it keeps
/// nothing else.
struct Lottery<'a> {
    limit: usize,
    /// If there is a file of labels, only its samples are kept: the random ones, if it marks any.
    labels: Option<&'a Labels>,
    has_live_traffic: bool,
    kept: BTreeMap<Vec<u8>, Sample>,
}

#[derive(Default)]
struct LeftOut {
    count: usize,
    first_cause: Option<String>,
}

pub(super) async fn draw(app: &App, request: &TuneRequest, rubric: &Rubric) -> Result<Drawn> {
    let labels = request.labels.as_ref().map(|it| Labels::of_file(it, Some(rubric))).transpose()?;
    if labels.as_ref().is_some_and(|it| !it.has_random() && it.basis_of_others() == Basis::Chosen) {
        return Err(Error::invalid(
            "the file says that none of its samples was drawn at random, and only such labels certify \
             a judge; review some in the random queue, or leave out --labels",
        ));
    }
    let mut basis =
        labels.as_ref().map(|it| if it.has_random() { Basis::Random } else { Basis::File });
    let mut lottery = Lottery {
        limit: request.limit,
        labels: labels.as_ref(),
        has_live_traffic: false,
        kept: BTreeMap::new(),
    };
    let mut left_out = LeftOut::default();

    // Take a file's samples, or else the stored samples with random labels, or else any stored
    // ones.
    if let Some(path) = &request.file {
        offer_file(app, request, path, rubric, &mut lottery, &mut left_out).await?;
    } else {
        if labels.is_none() && !request.ignores_stored_labels {
            offer_random_labels(app, rubric, &mut lottery).await?;
        }
        if lottery.kept.is_empty() {
            offer_stored_samples(app, rubric, &mut lottery).await?;
        } else {
            basis = Some(Basis::Random);
        }
    }

    // Leave out the samples that the rubric would not put to a judge, or whose score would not
    // count.
    let scale = rubric.scale();
    let mut samples = Vec::new();
    for Sample { job, label, draw } in lottery.kept.into_values() {
        let job = app.config.redactor.job(job);
        if let Some(off) =
            label.as_ref().filter(|it| !(scale.min.0..=scale.max.0).contains(&it.score))
        {
            return Err(Error::invalid(format!(
                "`{}` is labelled {}, and `{}` gives {scale}",
                job.id,
                off.score,
                rubric.name()
            )));
        }
        if !rubric.counts_verdict_on(&job) {
            left_out.add(format!("`{}`: it has no reply, or Juror cut its evidence", job.id));
        } else if let Err(why) = rubric.evaluate(&job) {
            left_out.add(format!("`{}`: {why}", job.id));
        } else {
            samples.push(Sample { job, label, draw });
        }
    }
    match (samples.is_empty(), left_out.first_cause, labels) {
        (false, first_cause, _) => {
            let left_out = left_out.count;
            first_cause.inspect(|why| app.note(format_args!("{left_out} left out, such as {why}")));
            Ok(Drawn { samples, basis, left_out })
        }
        (_, Some(why), _) => Err(Error::invalid(format!("no sample can be scored; {why}"))),
        (_, _, Some(_)) => {
            Err(Error::invalid("no labelled id is that of a sample; give their file"))
        }
        _ => Err(Error::invalid("there are no samples; score some first, or give a file of jobs")),
    }
}

async fn offer_file(
    app: &App,
    request: &TuneRequest,
    path: &Path,
    rubric: &Rubric,
    lottery: &mut Lottery<'_>,
    left_out: &mut LeftOut,
) -> Result<()> {
    let name = Some(rubric.name().to_owned());
    let redactor = app.config.redactor.clone();
    let mut file = JobFile::open(path, name, &request.reading, redactor, app.observer.clone())?;
    while let Some(line) = file.next().await? {
        match line.job {
            Ok(job) => {
                let cluster = job.session.as_deref().map(session_key);
                let draw = Draw { cluster, ..Draw::CERTAIN };
                lottery.offer(Sample { job, label: None, draw }, false);
            }
            Err(invalid) => left_out.add(format!("line {}: {}", line.number, invalid.message)),
        }
    }
    Ok(())
}

/// Offers the stored samples with random labels. Labels on chosen samples, such as the worst, say
/// nothing of how a judge does on the traffic as a whole.
async fn offer_random_labels(app: &App, rubric: &Rubric, lottery: &mut Lottery<'_>) -> Result<()> {
    let mut chosen = 0;
    for labelled in labelled_samples(app, rubric).await? {
        if !labelled.labels.iter().any(|label| label.random) {
            chosen += 1;
            continue;
        }
        let draw = labelled.draw();
        let sample = Sample { job: labelled.job, label: Some(labelled.grade), draw };
        lottery.offer(sample, labelled.result.is_live_traffic());
    }
    if !lottery.kept.is_empty() {
        let random = counted(lottery.kept.len() as u64, "random label");
        app.note(format_args!("Tuning on {random}; --no-labels ignores them."));
    }
    if chosen > 0 {
        app.note(format_args!(
            "Left out {} that were not drawn at random, since those certify nothing.",
            counted(chosen, "stored label")
        ));
    }
    Ok(())
}

async fn offer_stored_samples(app: &App, rubric: &Rubric, lottery: &mut Lottery<'_>) -> Result<()> {
    let all = RubricRef { name: rubric.name().to_owned(), version: None };
    let mut rows = app.store().await?.records.rows(ResultQuery::of_rubric(Some(&all)), true, None);
    while let Some(row) = rows.try_next().await? {
        let result = ResultView::parse(row.json.as_bytes()).map_err(Error::unavailable)?;
        if let Some(job) = row.job.filter(|_| result.counts() && !result.is_no_reply()) {
            let job = Job::decode(job.as_bytes(), &mut JobIds::default());
            let sample =
                Sample { job: job.map_err(Error::unavailable)?, label: None, draw: result.draw() };
            lottery.offer(sample, result.traffic_lane() == Some(Lane::Live));
        }
    }
    Ok(())
}

impl Lottery<'_> {
    /// Enters a sample in the draw. The revisions of a trace share an id, so the last one stays.
    fn offer(&mut self, mut sample: Sample, is_live_traffic: bool) {
        let job = &sample.job;
        if let Some(labels) = self.labels {
            let found = labels.of(&job.id, job.variant.as_deref(), 0);
            let usable = found.filter(|(key, _)| labels.is_random(key) || !labels.has_random());
            let Some((_, grade)) = usable else { return };
            sample.label = Some(grade.clone());
        }
        if is_live_traffic && !self.has_live_traffic {
            self.has_live_traffic = true;
            self.kept.clear();
        }
        if is_live_traffic == self.has_live_traffic {
            let hash = Hasher::new("tuning").part(&job.id).optional(job.variant.as_ref()).finish();
            self.kept.insert(hash.as_bytes().to_vec(), sample);
        }
        if self.kept.len() > self.limit {
            self.kept.pop_last();
        }
    }
}

impl LeftOut {
    fn add(&mut self, cause: String) {
        self.count += 1;
        self.first_cause.get_or_insert(cause);
    }
}

/// A number for a session, by which statistics treat the session's samples as one cluster.
fn session_key(session: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(session)
}
