//! Records when samples arrived, in bounded memory, and works out how well the labelled samples
//! represent each period. The corrected mean uses this to weight labels, and to notice periods that
//! have none.

use std::collections::BTreeMap;

/// Samples within the same hour are treated as arriving at the same time.
pub(super) const HOUR_MICROSECONDS: i64 = 3_600_000_000;
const MOST_BUCKETS: usize = 1024;
/// Consecutive stretches of time are joined into a period until it has this many labels.
const LABELS_IN_A_PERIOD: f64 = 10.0;
/// The rule of three: `n` random labels all miss a given share `3 / n` of the samples 5% of the
/// time. A gap that is no larger is put down to chance.
const CHANCE_GAP: f64 = 3.0;

/// A histogram of samples over time, whose buckets widen as needed to stay few.
#[derive(Clone, Debug, Default)]
pub(super) struct Timeline {
    /// The samples in each bucket, whose key is the time shifted right by `shift` bits.
    buckets: BTreeMap<i64, Amount>,
    shift: u32,
    total: Amount,
}

#[derive(Clone, Copy, Debug, Default)]
struct Amount {
    samples: f64,
    weight: f64,
}

impl Amount {
    fn add(&mut self, other: Self) {
        self.samples += other.samples;
        self.weight += other.weight;
    }
}

/// The time and the sampling weight of a labelled sample.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub(super) time: Option<i64>,
    pub(super) weight: f64,
}

/// An interval of time, with all its traffic and the part of that traffic which has labels.
#[derive(Clone, Copy, Default)]
struct Stretch {
    traffic: Amount,
    labelled: Amount,
}

impl Stretch {
    fn add(&mut self, other: Self) {
        self.traffic.add(other.traffic);
        self.labelled.add(other.labelled);
    }
}

/// A timeline that is cut into stretches, within each of which every sample had the same chance of
/// being labelled.
pub(super) struct Labelling {
    /// The stretches, in order of time.
    stretches: Vec<Stretch>,
    /// For each labelled sample, the index of its stretch.
    stretch_indexes: Vec<usize>,
    whole: Stretch,
}

impl Timeline {
    /// Adds a sample. Samples with no time are all put at time 0.
    pub(super) fn add(&mut self, time: Option<i64>, weight: f64) {
        let amount = Amount { samples: 1.0, weight };
        self.total.add(amount);
        self.buckets.entry(time.unwrap_or(0) >> self.shift).or_default().add(amount);
        // Merge neighbouring buckets until a quarter of the room is free, so that merging stays
        // rare.
        if self.buckets.len() > MOST_BUCKETS {
            while self.buckets.len() > MOST_BUCKETS * 3 / 4 {
                self.shift += 1;
                for (bucket, amount) in std::mem::take(&mut self.buckets) {
                    self.buckets.entry(bucket >> 1).or_default().add(amount);
                }
            }
        }
    }

    pub(super) fn weight(&self) -> f64 {
        self.total.weight
    }

    /// Cuts the timeline into stretches at each hour, and at each time in `given_at` when a label
    /// was given. A sample that arrived after a label was given could not have been drawn for that
    /// label.
    pub(super) fn labelling(&self, marks: &[Mark], given_at: &[i64]) -> Labelling {
        let mut cuts = Vec::from_iter(given_at.iter().map(|time| time >> self.shift));
        cuts.sort_unstable();
        // Hours are counted from the first sample, so that a short burst is never split at the top
        // of an hour.
        let first = self.buckets.keys().next().copied().unwrap_or_default();
        let key_of = |bucket: i64| {
            let hour = ((bucket - first) << self.shift).div_euclid(HOUR_MICROSECONDS);
            (hour, cuts.partition_point(|cut| *cut < bucket))
        };
        let key_of_mark = |mark: &Mark| key_of(mark.time.unwrap_or(0) >> self.shift);
        let mut stretches = BTreeMap::<_, Stretch>::new();
        for (bucket, amount) in &self.buckets {
            stretches.entry(key_of(*bucket)).or_default().traffic.add(*amount);
        }
        for mark in marks {
            let amount = Amount { samples: 1.0, weight: mark.weight };
            stretches.entry(key_of_mark(mark)).or_default().labelled.add(amount);
        }
        let keys = Vec::from_iter(stretches.keys().copied());
        let stretch_index =
            |mark| keys.binary_search(&key_of_mark(mark)).expect("its stretch was just made");
        let mut whole = Stretch::default();
        stretches.values().for_each(|stretch| whole.add(*stretch));
        let stretch_indexes = marks.iter().map(stretch_index).collect();
        Labelling { stretches: stretches.into_values().collect(), stretch_indexes, whole }
    }
}

impl Labelling {
    /// Post-stratifies the labels by period. Returns a factor on each labelled sample's weight,
    /// which gives each period the same share of the labels' weight as it has of the traffic. The
    /// factors are 1 if the labels are spread as the traffic is.
    pub(super) fn period_factors(&self) -> Vec<f64> {
        // Sum each stretch with all the stretches after it.
        let mut rests = self.stretches.clone();
        for at in (1..rests.len()).rev() {
            let later = rests[at];
            rests[at - 1].add(later);
        }
        // Start a new period only if both the current period and all that remains can stand alone.
        let mut periods = Vec::<Stretch>::new();
        let mut period_of = Vec::new();
        for (stretch, rest) in self.stretches.iter().zip(&rests) {
            if periods.last().is_none_or(|last| self.is_a_period(last) && self.is_a_period(rest)) {
                periods.push(Stretch::default());
            }
            let period = periods.len() - 1;
            periods[period].add(*stretch);
            period_of.push(period);
        }
        let factor = |stretch_index: &usize| {
            let Stretch { traffic, labelled } = periods[period_of[*stretch_index]];
            (traffic.weight / self.whole.traffic.weight)
                / (labelled.weight / self.whole.labelled.weight)
        };
        self.stretch_indexes.iter().map(factor).collect()
    }

    /// Whether a stretch can be a period of its own. It can if it has enough labels, or so few for
    /// its traffic that a neighbour's labels would drown them out.
    fn is_a_period(&self, stretch: &Stretch) -> bool {
        let labels = stretch.labelled.samples;
        let if_spread_evenly = stretch.traffic.samples / self.samples_for_a_label();
        labels >= LABELS_IN_A_PERIOD
            || (labels > 0.0 && if_spread_evenly >= 2.0 * labels + LABELS_IN_A_PERIOD)
    }

    fn samples_for_a_label(&self) -> f64 {
        self.whole.traffic.samples / self.whole.labelled.samples
    }

    /// Returns the share of the traffic's weight that lies in times with few or no labels, beyond
    /// the gaps that any random draw would leave by chance.
    pub(super) fn unlabelled_share(&self) -> f64 {
        // There are about as many gaps between labels as there are labels, so the largest of them
        // is longer than a gap at either end, by the logarithm of their number.
        let between_labels = CHANCE_GAP + self.whole.labelled.samples.ln();
        let runs = self.stretches.chunk_by(|a, b| a.labelled.samples + b.labelled.samples == 0.0);
        let runs = Vec::from_iter(runs);
        let beyond_chance = |(at, run): (usize, &&[Stretch])| {
            let mut gap = Stretch::default();
            run.iter().for_each(|stretch| gap.add(*stretch));
            let is_at_an_end = at == 0 || at == runs.len() - 1;
            let labels_worth = match gap.labelled.samples {
                labels if labels >= LABELS_IN_A_PERIOD => return 0.0,
                labels if labels > 0.0 => (labels + 1.0) * between_labels,
                _ if is_at_an_end => CHANCE_GAP,
                _ => between_labels,
            };
            let by_chance = labels_worth * self.samples_for_a_label();
            gap.traffic.weight * (1.0 - by_chance / gap.traffic.samples).max(0.0)
        };
        runs.iter().enumerate().map(beyond_chance).sum::<f64>() / self.whole.traffic.weight
    }
}
