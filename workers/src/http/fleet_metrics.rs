//! The series that are read from the store at each scrape, so that they cover every process and
//! are never stale.

use std::collections::HashSet;

use juror_base::{
    metrics::{Metrics, Series},
    model::{Alarm, AlarmKind},
};
use juror_core::{Budget, Lane, Stage};
use juror_store::{BlockKind, BudgetStatus, Store};
use strum::VariantArray;

use crate::app::prices::TableAge;

/// Reads the fleet's series from the store, and renders them in Prometheus's text format.
pub(super) async fn render(
    store: &Store,
    budgets: &[Budget],
    metrics: &Metrics,
) -> anyhow::Result<String> {
    let series = Series::default();
    let mut statuses = store.ledger.peek(budgets).await?;
    // Workers may disagree about the period of a budget, but a name can have only one series.
    let mut names = HashSet::new();
    statuses.retain(|it| names.insert(it.budget.name.clone()));
    amounts(&series, &statuses);
    spending(&series, &statuses);
    blocks(&series, store, metrics).await?;
    rollouts(&series, store, metrics).await?;
    // A database user who may not read the alarms' tables still gets the other series.
    match store.alarms.open().await {
        Ok(open) => alarms(&series, &open),
        Err(error) => tracing::debug!("the series of alarms are missing: {error}"),
    }
    match TableAge::read(store).await {
        Ok(table) => {
            let help = "How long ago the newest table of listed prices was copied from its source.";
            let age = series.gauge("juror_price_table_age_seconds", help, &[]);
            age.with_label_values::<&str>(&[]).set(table.age_seconds as f64);
        }
        Err(error) => tracing::debug!("the age of the price table is missing: {error}"),
    }
    Ok(series.render()?)
}

fn alarms(series: &Series, open: &[Alarm]) {
    let gauge = series.gauge("juror_alarm", "1 for each alarm that is open.", &["kind", "subject"]);
    for kind in AlarmKind::VARIANTS {
        gauge.with_label_values(&[kind.into(), ""]).set(0.0);
    }
    for alarm in open {
        gauge.with_label_values(&[alarm.kind.into(), &*alarm.subject]).set(1.0);
    }
}

/// Exports each budget's cap, spend and holds, in each of the three units.
fn amounts(series: &Series, statuses: &[BudgetStatus]) {
    for unit in ["usd", "tokens", "calls"] {
        let gauge =
            |part, help| series.gauge(&format!("juror_budget_{part}_{unit}"), help, &["budget"]);
        let limit = gauge("limit", "The cap of each window.");
        let spent = gauge("spent", "Charged in the current window, presumed spend included.");
        let held = gauge("held", "Held for calls in flight.");
        for BudgetStatus { budget, account, .. } in statuses {
            let cap = budget.cap;
            let amounts = [account.spent, account.held];
            let (cap, [spent_now, held_now]) = match unit {
                "usd" => (cap.usd.map(f64::from), amounts.map(|amount| amount.usd.into())),
                "tokens" => {
                    (cap.tokens.map(|cap| cap as f64), amounts.map(|amount| amount.tokens as f64))
                }
                _ => (cap.calls.map(|cap| cap as f64), amounts.map(|amount| amount.calls as f64)),
            };
            if let Some(cap) = cap {
                limit.with_label_values(&[&budget.name]).set(cap);
            }
            spent.with_label_values(&[&budget.name]).set(spent_now);
            held.with_label_values(&[&budget.name]).set(held_now);
        }
    }
}

/// Exports each budget's presumed spend, the end of its window, and what it was spent on.
fn spending(series: &Series, statuses: &[BudgetStatus]) {
    let presumed = series.gauge(
        "juror_budget_presumed_usd",
        "Spend that was charged at its worst case.",
        &["budget"],
    );
    let resets =
        series.gauge("juror_budget_reset_timestamp_seconds", "When the window ends.", &["budget"]);
    let by_line = series.gauge(
        "juror_budget_breakdown_usd",
        "The window's spend, by what it was for.",
        &["budget", "rubric", "version", "model"],
    );
    for BudgetStatus { budget, account, window, lines, .. } in statuses {
        presumed.with_label_values(&[&budget.name]).set(account.presumed.into());
        if let Some(end) = window.end {
            resets.with_label_values(&[&budget.name]).set(end.as_second() as f64);
        }
        for (line, account) in lines {
            let Some(line) = line else { continue };
            let labels = [&budget.name, &line.rubric, &line.version.to_string(), &line.model];
            by_line.with_label_values(&labels).set(account.spent.usd.into());
        }
    }
}

/// Exports which judges the fleet may not call now, and why.
async fn blocks(series: &Series, store: &Store, metrics: &Metrics) -> anyhow::Result<()> {
    let blocks = store.controls.blocks().await?;
    for (kind, name, help) in [
        (BlockKind::Halt, "juror_judge_halted", "1 while a judge is halted for passing a hold."),
        (BlockKind::Pause, "juror_judge_paused_by_operator", "1 after `juror judge pause`."),
        (
            BlockKind::Throttle,
            "juror_judge_throttled",
            "1 while a 429 keeps the fleet from a judge.",
        ),
    ] {
        let gauge = series.gauge(name, help, &["judge"]);
        for judge in &metrics.judge_names() {
            let stopped = blocks.iter().any(|block| block.kind == kind && block.covers(judge));
            gauge.with_label_values(&[judge]).set(stopped.into());
        }
    }
    Ok(())
}

/// Exports the share of the jobs that each version scores. It also starts this process's series for
/// each version at zero, since a counter that first appears at 1 shows no increase.
async fn rollouts(series: &Series, store: &Store, metrics: &Metrics) -> anyhow::Result<()> {
    let shares = series.gauge(
        "juror_rollout_ratio",
        "The share of its rubric's jobs that a version scores.",
        &["rubric", "version", "stage", "role"],
    );
    for (version, trial) in store.rubrics.in_use().await? {
        let (stage, share) = match trial {
            Some(trial) if !version.live => (trial.stage.to_string(), trial.percent / 100.0),
            Some(trial) if trial.stage == Stage::Canary => {
                ("live".to_owned(), 1.0 - trial.percent / 100.0)
            }
            _ => ("live".to_owned(), 1.0),
        };
        let labels = [
            version.rubric.name(),
            &version.version.to_string(),
            &stage,
            &version.role.to_string(),
        ];
        shares.with_label_values(&labels).set(share);
        metrics.start_version(
            &version.rubric,
            version.version,
            if stage == "shadow" { Lane::Shadow } else { Lane::Live },
        );
    }
    Ok(())
}
