//! How well scores tell two groups of samples apart: the area under the ROC curve.

use super::{Draw, independent_samples, wilson};

/// The scores of a lower and a higher group, such as the replies with a thumbs-down and a thumbs-up.
#[derive(Clone, Copy, Debug)]
pub struct Separation {
    /// The chance that a sample of the higher group outscores one of the lower, with a tie as half.
    /// It is 0.5 if the scores say nothing, and does not depend on the groups' sizes.
    pub area: f64,
    /// A cautious 95% interval, from the largest variance that the smaller group allows.
    pub interval: [f64; 2],
    /// Each group's mean score, the lower group's first.
    pub means: [f64; 2],
    pub counts: [usize; 2],
}

impl Separation {
    /// Each sample says whether it is of the higher group, and has its score. Returns `None` unless
    /// both groups have samples.
    pub fn of(mut samples: Vec<(bool, f64, Draw)>) -> Option<Self> {
        samples.sort_by(|a, b| a.1.total_cmp(&b.1));
        let (mut weights, mut totals, mut wins) = ([0.0; 2], [0.0; 2], 0.0);
        for tied in samples.chunk_by(|a, b| a.1 == b.1) {
            let mut own = [0.0; 2];
            tied.iter()
                .for_each(|(is_higher, _, draw)| own[usize::from(*is_higher)] += draw.weight());
            wins += own[1] * (weights[0] + own[0] / 2.0);
            for side in [0, 1] {
                weights[side] += own[side];
                totals[side] += own[side] * tied[0].1;
            }
        }
        if weights.contains(&0.0) {
            return None;
        }
        let draws = |side: bool| samples.iter().filter(move |it| it.0 == side).map(|it| it.2);
        let fewest = independent_samples(draws(false)).min(independent_samples(draws(true))) as f64;
        let area = wins / (weights[0] * weights[1]);
        Some(Self {
            area,
            interval: wilson(area * fewest, fewest),
            means: [0, 1].map(|side| totals[side] / weights[side]),
            counts: [false, true].map(|side| draws(side).count()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_area_counts_ties_as_half_and_goes_by_weights() {
        let at = |rate| Draw { rate, ..Draw::CERTAIN };
        let samples = vec![
            (false, 0.0, at(1.0)),
            (false, 1.0, at(1.0)),
            (true, 1.0, at(0.1)),
            (true, 0.0, at(1.0)),
        ];
        let found = Separation::of(samples).unwrap();
        assert!((found.area - 15.5 / 22.0).abs() < 1e-9 && found.counts == [2, 2], "{found:?}");
        assert!(Separation::of(vec![(true, 1.0, at(1.0))]).is_none());
    }
}
