//! One period's scores, with the model that is fitted to them and the evidence against each slice.
//!
//! A "unit" is a session, or a sample that has none. Units are taken to be independent.

use foldhash::HashMap;

use crate::stats::Draw;

/// A slice with fewer samples than this is never chosen. That leaves out tags such as a request's
/// id, whose thousands of values would only raise the evidence that other slices need.
const FEWEST_SAMPLES: u32 = 3;
const ROUNDS_OF_FITTING: usize = 10;
/// Scores on a fine scale vary less than passes and fails do, which strengthens the evidence. A few
/// rare zeros could mimic that in a small slice, so each slice is given this many made-up scores
/// that vary fully.
const CAUTIOUS_SCORES: f64 = 30.0;

/// A score from 0 to 1, with the numbers of the slices that its sample is in, none of them twice.
#[derive(Clone, Copy)]
pub struct SlicedScore<'a> {
    pub score: f64,
    pub draw: Draw,
    pub slices: &'a [u32],
}

pub(super) struct Period {
    /// The samples, with those of one unit next to each other.
    samples: Vec<Sample>,
    all: Members,
    /// By its number, each slice that has enough samples.
    slices: HashMap<u32, Members>,
    /// The keys of `slices` in order, so that ties are always settled alike.
    candidates: Vec<u32>,
    /// How many slices with enough samples each kind has.
    values_of_kind: HashMap<u64, f64>,
}

struct Sample {
    score: f64,
    /// The weights of a period's samples have a mean of 1.
    weight: f64,
    unit: u32,
}

/// A set of samples, with the sums that do not depend on a fit.
#[derive(Default)]
struct Members {
    kind: u64,
    indexes: Vec<u32>,
    weight: f64,
    /// The sum of the scores, each times its weight.
    total: f64,
    squared_weights: f64,
    /// The sum of the products of the weights of two different samples of one unit.
    paired_weights: f64,
    units: f64,
    /// The last unit that was added, with the weight of its samples so far.
    open_unit: Option<(u32, f64)>,
}

/// The model, as fitted to one period.
pub(super) struct Fit {
    chosen: Vec<u32>,
    base: f64,
    /// The factor of each chosen slice.
    pub(super) factors: Vec<f64>,
    /// For each sample, the product of the factors of its slices.
    products: Vec<f64>,
}

/// What a fit leaves unexplained.
pub(super) struct Residuals {
    /// Each sample's expected score times its weight.
    expected: Vec<f64>,
    expected_total: f64,
    /// The correlation between the residuals of two turns of one session.
    correlation: f64,
    /// The residuals' variance, as a share of what scores of only 0 and 1 would have.
    dispersion: f64,
}

impl Members {
    fn add(&mut self, index: usize, &Sample { score, weight, unit }: &Sample) {
        self.indexes.push(index as u32);
        self.weight += weight;
        self.total += weight * score;
        self.squared_weights += weight * weight;
        let earlier = self.open_unit.filter(|(open, _)| *open == unit).map_or(0.0, |it| it.1);
        self.paired_weights += 2.0 * weight * earlier;
        self.units += f64::from(earlier == 0.0);
        self.open_unit = Some((unit, earlier + weight));
    }

    fn iter(&self) -> impl Iterator<Item = usize> {
        self.indexes.iter().map(|index| *index as usize)
    }

    /// The variance of the weighted sum of the scores, in units of the variance of one score.
    fn variance(&self, correlation: f64) -> f64 {
        self.squared_weights + correlation * self.paired_weights
    }
}

impl Period {
    pub(super) fn new(mut scores: Vec<SlicedScore<'_>>, kinds: &[u64]) -> Self {
        scores.sort_by_key(|it| it.draw.cluster);
        let mean_weight =
            scores.iter().map(|it| it.draw.weight()).sum::<f64>() / scores.len() as f64;
        let mut counts = vec![0; kinds.len()];
        scores.iter().flat_map(|it| it.slices).for_each(|slice| counts[*slice as usize] += 1);

        let mut samples = Vec::with_capacity(scores.len());
        let mut all = Members::default();
        let mut slices = HashMap::<u32, Members>::default();
        let units =
            scores.chunk_by(|a, b| a.draw.cluster.is_some() && a.draw.cluster == b.draw.cluster);
        for (turns, unit) in units.zip(0..) {
            for SlicedScore { score, draw, slices: own } in turns {
                let sample = Sample { score: *score, weight: draw.weight() / mean_weight, unit };
                all.add(samples.len(), &sample);
                for &slice in own.iter().filter(|it| counts[**it as usize] >= FEWEST_SAMPLES) {
                    let new = || Members { kind: kinds[slice as usize], ..Members::default() };
                    slices.entry(slice).or_insert_with(new).add(samples.len(), &sample);
                }
                samples.push(sample);
            }
        }

        // A slice that holds every sample has nothing to be held against, and takes none of the risk.
        let mut candidates = Vec::from_iter(slices.keys().copied());
        candidates.retain(|slice| slices[slice].indexes.len() < samples.len());
        candidates.sort_unstable();
        let mut values_of_kind = HashMap::default();
        candidates.iter().for_each(|it| *values_of_kind.entry(slices[it].kind).or_default() += 1.0);
        Self { samples, all, slices, candidates, values_of_kind }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.samples.is_empty()
    }

    pub(super) fn has_kind(&self, kind: u64) -> bool {
        self.slices.values().any(|members| members.kind == kind)
    }

    pub(super) fn candidates(&self) -> impl Iterator<Item = u32> {
        self.candidates.iter().copied()
    }

    /// The slice's share of the period's traffic.
    pub(super) fn share(&self, slice: u32) -> f64 {
        self.slices.get(&slice).map_or(0.0, |members| members.weight / self.all.weight)
    }

    pub(super) fn holds_the_same(&self, a: u32, b: u32) -> bool {
        let indexes = |slice| self.slices.get(&slice).map(|members: &Members| &members.indexes);
        indexes(a) == indexes(b)
    }

    /// Lists `slice`, and then the other slices that hold the very same samples.
    pub(super) fn twins_of(&self, slice: u32) -> Vec<u32> {
        let others = self.candidates().filter(|it| *it != slice && self.holds_the_same(*it, slice));
        [slice].into_iter().chain(others).collect()
    }

    fn members(&self, slice: u32) -> impl Iterator<Item = usize> {
        self.slices.get(&slice).into_iter().flat_map(Members::iter)
    }

    /// Fits the base and the factors by adjusting each in turn to match its samples' total. Half a
    /// score is added above and below, so that no factor is zero.
    pub(super) fn fit(&self, chosen: &[u32]) -> Fit {
        let mut base = self.all.total / self.all.weight;
        let mut factors = vec![1.0; chosen.len()];
        let mut products = vec![1.0; self.samples.len()];
        let weighted = |products: &[f64], at: usize| self.samples[at].weight * products[at];
        for _ in 0..ROUNDS_OF_FITTING {
            for (slice, factor) in chosen.iter().zip(&mut factors) {
                let Some(members) = self.slices.get(slice) else { continue };
                let with_it: f64 = members.iter().map(|at| weighted(&products, at)).sum();
                let fitted = ((members.total + 0.5) / (base * with_it / *factor + 0.5)).min(1.0);
                let ratio = fitted / std::mem::replace(factor, fitted);
                members.iter().for_each(|at| products[at] *= ratio);
            }
            let of_all: f64 = self.all.iter().map(|at| weighted(&products, at)).sum();
            base = (self.all.total / of_all).min(1.0);
            if chosen.is_empty() {
                break;
            }
        }
        Fit { chosen: chosen.to_vec(), base, factors, products }
    }

    pub(super) fn residuals(&self, fit: &Fit) -> Residuals {
        let expected = |at: usize| fit.base * fit.products[at];
        let residual = |at: usize| self.samples[at].score - expected(at);
        let mut squares = 0.0;
        let mut binary_squares = 0.0;
        for (at, Sample { weight, .. }) in self.samples.iter().enumerate() {
            squares += (weight * residual(at)).powi(2);
            binary_squares += weight * weight * expected(at) * (1.0 - expected(at));
        }
        let products_in_units = self.squares_by_unit(residual) - squares;
        let if_alike = self.all.paired_weights * squares / self.all.squared_weights;
        let share =
            |part: f64, whole: f64| if whole > 0.0 { (part / whole).clamp(0.0, 1.0) } else { 1.0 };

        let expected =
            Vec::from_iter(self.all.iter().map(|at| self.samples[at].weight * expected(at)));
        Residuals {
            expected_total: expected.iter().sum(),
            expected,
            correlation: share(products_in_units, if_alike),
            dispersion: share(squares, binary_squares),
        }
    }

    /// Returns how far the evidence that a slice does worse than expected exceeds what it needs.
    ///
    /// The evidence is the log of a likelihood ratio, for the slice and for the rest of the period,
    /// each at its effective number of independent scores. `risk` is shared evenly between the kinds
    /// of slice, and then between each kind's values.
    pub(super) fn margin(&self, slice: u32, residuals: &Residuals, risk: f64) -> f64 {
        let members = &self.slices[&slice];
        let tests = self.values_of_kind.len() as f64 * self.values_of_kind[&members.kind];
        let needed = (tests / risk).ln();
        let due: f64 = members.iter().map(|at| residuals.expected[at]).sum();
        if members.total >= due {
            return -needed;
        }

        let variance = members.variance(residuals.correlation);
        let size = members.weight.powi(2) / variance;
        let rest_weight = self.all.weight - members.weight;
        let rest_size = rest_weight.powi(2) / (self.all.variance(residuals.correlation) - variance);
        let rest_total = self.all.total - members.total;
        let rest_due = residuals.expected_total - due;
        let evidence = size * divergence(members.total / members.weight, due / members.weight)
            + rest_size * divergence(rest_total / rest_weight, rest_due / rest_weight);
        let smaller = size.min(rest_size);
        let dispersion =
            (smaller * residuals.dispersion + CAUTIOUS_SCORES) / (smaller + CAUTIOUS_SCORES);

        // One session can go wrong from start to end, however little sessions differ on average. So
        // a slice has no more evidence than if each of its sessions were one failure.
        let most = match members.paired_weights > 0.0 {
            true => members.units * divergence(0.0, due / members.weight),
            false => f64::INFINITY,
        };
        (evidence / dispersion).min(most) - needed
    }

    /// Returns how much higher the mean would be without the factor of the chosen slice at `at`, and
    /// the variance of that.
    pub(super) fn cost(&self, fit: &Fit, at: usize) -> (f64, f64) {
        let mut losses = vec![0.0; self.samples.len()];
        for member in self.members(fit.chosen[at]) {
            let without = fit.base * fit.products[member] / fit.factors[at];
            losses[member] = without - self.samples[member].score;
        }
        self.mean_of(|member| losses[member])
    }

    /// Splits the gap between the base and the mean among the chosen slices. A sample that is in
    /// several gives each a part in proportion to the log of its factor, so that the parts add up.
    pub(super) fn parts(&self, fit: &Fit) -> Vec<f64> {
        let part = |(&slice, factor): (&u32, &f64)| {
            let lowered = self.members(slice).filter(|at| fit.products[*at] < 1.0 - 1e-12);
            let own = lowered.map(|at| {
                let product = fit.products[at];
                self.samples[at].weight * fit.base * (1.0 - product) * factor.ln() / product.ln()
            });
            own.sum::<f64>() / self.all.weight.max(1.0)
        };
        fit.chosen.iter().zip(&fit.factors).map(part).collect()
    }

    /// Returns the mean score, and its variance.
    pub(super) fn mean(&self) -> (f64, f64) {
        self.mean_of(|at| self.samples[at].score)
    }

    fn mean_of(&self, value: impl Fn(usize) -> f64) -> (f64, f64) {
        let weight = self.all.weight.max(1.0);
        let mean =
            self.all.iter().map(|at| self.samples[at].weight * value(at)).sum::<f64>() / weight;
        (mean, self.squares_by_unit(|at| value(at) - mean) / (weight * weight))
    }

    /// Adds up the weighted values of each unit, and returns the sum of the squares of those sums.
    fn squares_by_unit(&self, value: impl Fn(usize) -> f64) -> f64 {
        let mut indexes = 0..;
        let of_unit = |turns: &[Sample]| {
            let values = turns.iter().zip(&mut indexes).map(|(turn, at)| turn.weight * value(at));
            values.sum::<f64>().powi(2)
        };
        self.samples.chunk_by(|a, b| a.unit == b.unit).map(of_unit).sum()
    }
}

/// The Kullback-Leibler divergence between two shares.
fn divergence(seen: f64, expected: f64) -> f64 {
    let [seen, expected] = [seen, expected].map(|share| share.clamp(1e-9, 1.0 - 1e-9));
    seen * (seen / expected).ln() + (1.0 - seen) * ((1.0 - seen) / (1.0 - expected)).ln()
}
