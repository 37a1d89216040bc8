//! The period and the slices that the overview and a rubric's scores are limited to, with the
//! controls that change them.

use std::collections::{BTreeMap, BTreeSet};

use juror_analysis::Selection;
use juror_base::model::{Error, Result};
use juror_core::{Slice, SliceKind, limits::clip};
use maud::{Markup, html};

use super::layout::{Tab, link, tabs};
use crate::{app::summaries::View, http::params};

/// Each period's value in the URL, and its name on the page.
const PERIODS: [(&str, &str); 4] =
    [("24h", "24 hours"), ("7d", "7 days"), ("30d", "30 days"), (ALL_TIME, "All time")];
pub(super) const ALL_TIME: &str = "all";
const DEFAULT_PERIOD: &str = "7d";
/// The most values of one tag that are offered. A tag with more, such as an id, is no way to filter.
const MOST_VALUES: usize = 30;

#[derive(Clone)]
pub(super) struct Scope {
    /// [`ALL_TIME`], or the start as the user wrote it.
    pub(super) period: String,
    /// Whether the request named no period.
    pub(super) has_default_period: bool,
    slices: Vec<Slice>,
    /// The slices as text, for links to borrow.
    written: Vec<String>,
}

impl Scope {
    /// A tag is a slice like any other.
    pub(super) fn new(since: Option<String>, tags: &[String], slices: &[String]) -> Result<Self> {
        params::time("since", &since.clone().filter(|since| since != ALL_TIME))?;
        let of_tags = params::tags(tags)?.into_iter();
        let of_tags = of_tags.map(|(name, value)| Slice { kind: SliceKind::Tag(name), value });
        let slices = Vec::from_iter(of_tags.chain(params::slices(slices)?));
        Ok(Self {
            has_default_period: since.is_none(),
            period: since.unwrap_or(DEFAULT_PERIOD.to_owned()),
            written: slices.iter().map(Slice::to_string).collect(),
            slices,
        })
    }

    pub(super) fn usual() -> Self {
        Self::new(None, &[], &[]).expect("it has nothing that could be wrong")
    }

    pub(super) fn is_filtered(&self) -> bool {
        !self.slices.is_empty()
    }

    pub(super) fn slices(&self) -> &[Slice] {
        &self.slices
    }

    fn since(&self) -> Option<&str> {
        Some(&*self.period).filter(|period| *period != ALL_TIME)
    }

    /// The summary of every rubric in this scope, with its trend.
    pub(super) fn view(&self) -> View {
        let since = self.since().map(str::to_owned);
        View { since, slices: self.slices.clone(), has_trend: true, ..View::default() }
    }

    pub(super) fn selection(&self) -> Result<Selection> {
        let since =
            self.since().map(juror_base::model::moment).transpose().map_err(Error::invalid)?;
        Ok(Selection { since, slices: self.slices.clone(), ..Selection::default() })
    }

    /// Links to a page in this scope. A `since` in `query` takes the place of the period.
    pub(super) fn link(&self, path: &str, query: &[(&str, &str)]) -> String {
        let period =
            if path == "/results" { self.since().unwrap_or_default() } else { &self.period };
        let since = query.iter().all(|(name, _)| *name != "since").then_some(("since", period));
        let slices = self.written.iter().map(|slice| ("slice", slice.as_str()));
        link(path, &Vec::from_iter(query.iter().copied().chain(since).chain(slices)))
    }

    /// Renders the tabs that choose the period. `query` is the rest of the page's address.
    pub(super) fn period_tabs(&self, path: &str, query: &[(&str, &str)]) -> Markup {
        let tab = |(own, caption)| Tab {
            url: self.link(path, &[query, &[("since", own)]].concat()),
            caption,
            is_current: own == self.period,
        };
        tabs("Period", PERIODS.map(tab))
    }

    /// Renders the slices, each with a link that removes it, and a field that adds one of `offered`.
    pub(super) fn filter(&self, path: &str, query: &[(&str, &str)], offered: &[String]) -> Markup {
        let without = |at: usize| {
            let mut rest = self.clone();
            rest.written.remove(at);
            rest.link(path, query)
        };
        html! {
            form.chips.narrowing action=(path) role="search" {
                @for (name, value) in query { input type="hidden" name=(name) value=(value); }
                input type="hidden" name="since" value=(self.period);
                @for (at, slice) in self.written.iter().enumerate() {
                    input type="hidden" name="slice" value=(slice);
                    a.pill.chosen href=(without(at)) aria-label={ "Remove " (slice) } { (clip(slice, 80)) " ×" }
                }
                input name="slice" list="slices" aria-label="Slice" placeholder="Slice, as tag:plan=pro";
                button { "Filter" }
                (suggestions("slices", offered))
            }
        }
    }
}

/// The names of the tags that have few enough values to filter or split by.
pub(super) fn telling_tags(
    tags: &BTreeMap<String, BTreeSet<String>>,
) -> impl Iterator<Item = (&String, &BTreeSet<String>)> {
    tags.iter().filter(|(_, values)| (2..=MOST_VALUES).contains(&values.len()))
}

/// Lists each value of the [`telling_tags`] as `NAME=VALUE`, after `prefix`.
pub(super) fn tag_choices(tags: &BTreeMap<String, BTreeSet<String>>, prefix: &str) -> Vec<String> {
    let few = tags.iter().filter(|(_, values)| values.len() <= MOST_VALUES);
    let pairs =
        few.flat_map(|(name, all)| all.iter().map(move |it| format!("{prefix}{name}={it}")));
    pairs.filter(|pair| pair.len() <= 200).take(300).collect()
}

/// Renders what the browser offers in a field whose `list` is `id`.
pub(super) fn suggestions(id: &str, values: &[String]) -> Markup {
    html! { datalist id=(id) { @for value in values { option value=(value) {} } } }
}
