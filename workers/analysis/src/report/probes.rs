//! The table of probes, which reports of a probe and of a rollout both have.

use juror_core::probing::{Probe, ProbeRate, ProbeRates};
use strum::VariantArray;

use super::{Report, percent};

impl Report {
    /// Adds a table with a column for each named wording. It adds nothing if none has been probed.
    pub fn probes(&mut self, wordings: &[(String, Option<&ProbeRates>)]) {
        let rate =
            |rates: &ProbeRates, probe| rates.rates.iter().find(|it| it.probe == probe).map(cell);
        let row = |&probe: &Probe| {
            let cells = Vec::from_iter(wordings.iter().map(|(_, rates)| rate((*rates)?, probe)));
            cells.iter().any(Option::is_some).then(|| {
                let cells = cells.into_iter().map(|it| it.unwrap_or("not probed".to_owned()));
                Vec::from_iter([probe.weakness().to_owned()].into_iter().chain(cells))
            })
        };
        let mut rows = Vec::from_iter(Probe::VARIANTS.iter().filter_map(row));
        let by = |rates: &ProbeRates| {
            let day = rates.probed_at.strftime("%F");
            rates.model.as_ref().map_or(day.to_string(), |model| format!("{model}, {day}"))
        };
        if !rows.is_empty() {
            let cells = wordings.iter().map(|(_, rates)| rates.map_or("-".to_owned(), by));
            rows.push(["Probed with".to_owned()].into_iter().chain(cells).collect());
        }
        let names = wordings.iter().map(|(name, _)| name.as_str());
        self.table(&Vec::from_iter(["Probe"].into_iter().chain(names)), rows);
    }
}

fn cell(ProbeRate { tried, failed, rate, flagged, .. }: &ProbeRate) -> String {
    let flag = if *flagged { " FLAGGED" } else { "" };
    rate.map_or("not tried".to_owned(), |it| format!("{failed} of {tried}, {}{flag}", percent(it)))
}
