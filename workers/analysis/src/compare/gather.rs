//! Reads the two variants' results into strata, and chooses the strata to compare.
//!
//! A stratum is one rubric version, scorer and lane. An arm is one variant's part of a stratum: arm
//! 0 is the control, and arm 1 the candidate.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use foldhash::HashMap;
use juror_base::model::{Error, Facts, Result, models};
use juror_core::{Lane, Role, RubricRef, limits::clip, stats::Overlap};

use super::stratum::{Stratum, StratumBuilder};
use crate::{
    ResultSource,
    groups::{Group, ResultRef},
    placing::Pool,
    reviews::ReviewsByWording,
};

/// When a variant has no results, the message names at most this many variants that have some.
const VARIANTS_NAMED: usize = 12;

/// Where the results of one group are added.
#[derive(Clone, Copy)]
struct Target {
    arm: usize,
    /// The index of the stratum, or `None` if the group's rubric is unknown.
    stratum: Option<usize>,
}

/// Returns the strata to compare, and notes for the reader on what was left out.
pub(super) async fn strata(
    source: &ResultSource,
    only: Option<&RubricRef>,
    variants: [&str; 2],
    keeps_samples: bool,
) -> Result<(Vec<Stratum>, Vec<String>)> {
    if let Some(rubric) = only.filter(|it| source.current(it).is_ok_and(|it| !it.has_scores())) {
        return Err(Error::invalid(format!(
            "`{rubric}` gives labels and no scores, so it has no mean to compare; `juror summary --by variant` shows its shares"
        )));
    }

    // Add each result of the two variants to its arm and stratum.
    let mut builders = Vec::<StratumBuilder>::new();
    let mut pools = HashMap::default();
    let mut others = BTreeSet::new();
    let mut found = [false; 2];
    let mut without_rubric = 0;
    // By group number. The groups of other variants have no target.
    let mut targets = HashMap::default();
    let add = |group: &Arc<Group>, facts: &Facts, result: &ResultRef| {
        let target = targets.entry(group.number).or_insert_with(|| {
            let has_scores = group.meaning.as_ref().map_or(true, |meaning| meaning.has_scores);
            let variant = group.variant.as_deref().filter(|_| has_scores)?;
            let Some(arm) = variants.iter().position(|known| *known == variant) else {
                others.extend((others.len() < VARIANTS_NAMED).then(|| clip(variant, 60)));
                return None;
            };
            found[arm] = true;
            let stratum = group.meaning.as_ref().ok().map(|meaning| {
                let stratum = *pools.entry(Pool::of(group)).or_insert(builders.len());
                builders.resize_with(pools.len(), || StratumBuilder::new(group.clone(), *meaning));
                stratum
            });
            Some(Target { arm, stratum })
        });
        match (*target, facts.score) {
            (Some(Target { arm, stratum: Some(stratum) }), _) => {
                builders[stratum].add(arm, group, facts, result)?
            }
            // A score under an unknown rubric is an error, which `check` words.
            (Some(_), Some(score)) => group.check(score).map(drop)?,
            (Some(_), None) => without_rubric += 1,
            (None, _) => {}
        }
        Ok(())
    };
    source.each_counted(only, add).await?;
    let reviews = source.reviews(only).await?;
    let mut reviews = ReviewsByWording::new(source, &reviews);
    let finish = |builder: StratumBuilder| {
        let reviews = reviews.of(builder.rubric());
        builder.finish(reviews, keeps_samples)
    };
    let strata = builders.into_iter().map(finish).collect();

    // One variant without results gets a note. If both have none, there is nothing to compare.
    let others =
        if others.is_empty() { "none".to_owned() } else { Vec::from_iter(others).join(", ") };
    let missing: Vec<_> =
        variants.iter().zip(found).filter(|(_, found)| !found).map(|(name, _)| *name).collect();
    let is_filtered = only.is_some() || source.is_filtered();
    let filtered = if is_filtered { " that passes the filters" } else { "" };
    let absent = format!(
        "No result{filtered} has the variant `{}`. Other variants: {others}.",
        missing.join("` or `")
    );
    let mut notes = match missing.len() {
        0 => Vec::new(),
        1 => vec![absent],
        _ => return Err(Error::invalid(absent)),
    };
    if is_filtered {
        notes.push("A guardrail whose results the filters leave out is not checked.".to_owned());
    }
    if without_rubric > 0 {
        notes.push(format!("Jobs that named no known rubric are left out: {without_rubric}."));
    }

    // Drop the strata that add nothing, and note the limits of those that stay.
    let strata = choose(in_one_lane(strata, &mut notes), &mut notes);
    let names_too_few = |stratum: &&Stratum| {
        let model = stratum.scorer.model.as_deref();
        stratum.scored() > 0
            && model.is_some_and(|model| models::count(model) < stratum.meaning.judges)
    };
    notes.extend(strata.iter().filter(names_too_few).map(|stratum| {
        format!(
            "The results of {} name only the first of its models, so a change of the other cannot be seen.",
            stratum.name(&strata)
        )
    }));
    notes.extend(strata.iter().filter_map(|it| note_on_time(it, &it.name(&strata))));
    Ok((strata, notes))
}

/// A note that says which samples are compared, if the variants shared only part of their time.
fn note_on_time(stratum: &Stratum, name: &str) -> Option<String> {
    let Overlap::Partly(shared) = &stratum.overlap else { return None };
    let [since, until] = stratum.shared_time()?.map(|time| time.strftime("%F %R"));
    let weights = match shared.is_weighted() {
        true => " Their shares changed in that time, so each period weighs the same in both.",
        false => "",
    };
    let kept = stratum.scored() + stratum.arms.iter().map(|it| it.traffic.unscored()).sum::<u64>();
    let all: usize = stratum.sizes.iter().sum();
    Some(format!(
        "{name} is compared on the {kept} of its {all} samples that came when both variants had \
         traffic, between {since} and {until} UTC.{weights}"
    ))
}

/// Keeps one lane of each rubric: live traffic if that has both variants, or else files if they
/// have both. A rubric that has both variants in neither lane keeps all its strata.
fn in_one_lane(mut strata: Vec<Stratum>, notes: &mut Vec<String>) -> Vec<Stratum> {
    let is_live = |it: &Stratum| it.lane == Some(Lane::Live);
    let mut compares_live = HashMap::default();
    for stratum in strata.iter().filter(|it| it.has_both_arms()) {
        *compares_live.entry(stratum.rubric.name.clone()).or_default() |= is_live(stratum);
    }
    let mut left_out = BTreeSet::new();
    strata.retain(|stratum| {
        let is_kept = compares_live
            .get(&stratum.rubric.name)
            .is_none_or(|live: &bool| *live == is_live(stratum));
        left_out.extend(
            (!is_kept).then(|| (stratum.rubric.name.clone().unwrap_or_default(), is_live(stratum))),
        );
        is_kept
    });
    notes.extend(left_out.into_iter().map(|(name, was_live)| match was_live {
        true => {
            format!("{name} is compared on files, since its live traffic has only one variant.")
        }
        false => {
            format!("{name} is compared on live traffic. `--lane offline` compares its files.")
        }
    }));
    strata
}

/// Sorts the strata, and drops those with only one arm if another stratum of their rubric has both.
fn choose(mut strata: Vec<Stratum>, notes: &mut Vec<String>) -> Vec<Stratum> {
    strata
        .sort_by_key(|it| (it.rubric.name.clone(), it.rubric.version, it.lane, it.scorer.clone()));
    for of_rubric in strata
        .chunk_by_mut(|a, b| a.rubric.name == b.rubric.name)
        .filter(|of_rubric| of_rubric.len() > 1)
    {
        let names: Vec<_> = of_rubric.iter().map(|it| it.name(of_rubric)).collect();
        notes.push(format!(
            "{} differ in wording, judge or lane, so their scores are not pooled.",
            names.join(" and ")
        ));
        if of_rubric.iter().any(Stratum::has_both_arms) {
            let lone = of_rubric.iter().zip(names).filter(|(it, _)| !it.has_both_arms());
            notes.extend(lone.map(|(_, name)| {
                format!("{name} is left out, as it does not have results for both variants.")
            }));
            assign_influence(of_rubric, notes);
        }
    }
    let compared: HashSet<_> =
        strata.iter().filter(|it| it.has_both_arms()).map(|it| it.rubric.name.clone()).collect();
    strata.retain(|it| it.has_both_arms() || !compared.contains(&it.rubric.name));
    strata
}

/// Decides how much say each of one rubric's strata has in the recommendation.
fn assign_influence(of_rubric: &mut [Stratum], notes: &mut Vec<String>) {
    let samples = |compared: bool, arm: usize| -> usize {
        of_rubric
            .iter()
            .filter(|it| it.has_both_arms() == compared && !it.meaning.is_candidate)
            .map(|it| it.sizes[arm])
            .sum()
    };
    // The comparison is partial if most of an arm's samples are in strata that lack the other arm.
    let is_partial = (0..2).any(|arm| samples(false, arm) > samples(true, arm));
    let has_been_live = of_rubric.iter().any(|it| it.has_both_arms() && !it.meaning.is_candidate);
    for stratum in of_rubric.iter_mut().filter(|it| it.has_both_arms()) {
        stratum.is_partial = is_partial && has_been_live;
        if has_been_live && stratum.meaning.is_candidate {
            stratum.meaning.role = Role::Info;
            notes.push(format!("{} is not live, so it decides nothing here.", stratum.rubric));
        }
    }
    // Only the largest stratum must be shown to hold. A version or a model that has been replaced
    // gets no more samples, so it never could be. The smaller strata can still block.
    let deciding =
        of_rubric.iter_mut().filter(|it| it.has_both_arms() && it.meaning.role != Role::Info);
    let mut deciding: Vec<_> = deciding.collect();
    deciding.sort_by_key(|it| it.sizes[0].min(it.sizes[1]));
    deciding.pop();
    deciding.into_iter().for_each(|stratum| stratum.is_minor = true);
}
