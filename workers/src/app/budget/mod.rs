//! Shows budgets, overrides their caps and corrects their spend. Each change returns the rows of
//! the budgets that it touched.

mod forecast;
mod forgetting;
mod report;

use jiff::Timestamp;
use juror_base::model::{Error, Result};
use juror_core::{Budget, Usd};
use juror_store::{Adjustment, Author, BlockKind, BudgetStatus, Store};

pub(super) use self::forgetting::ValueToForget;
pub use self::{
    forecast::{Forecast, Forecaster},
    report::{Part, Row, ValueRow},
};
use super::App;

/// Every budget of this config and of the running workers.
pub async fn list(app: &App) -> Result<Vec<Row>> {
    let Some(store) = app.existing_store().await? else {
        app.note(format_args!("There is no store at {} yet.", app.config.store));
        let unused = |budget| report::row(&BudgetStatus::unused(budget, Timestamp::now()));
        return Ok(app.config.budgets.iter().cloned().map(unused).collect());
    };
    note_blocks(app, store).await?;
    rows(app, |_| true).await
}

/// Overrides the dollar cap in every process.
pub async fn set(app: &App, name: &str, usd: Usd, by: &Author) -> Result<Vec<Row>> {
    let store = app.store_to_change().await?;
    check_is_known(app, name).await?;
    store.controls.set_budget(&as_stored(app, name), usd, by).await?;
    rows(app, |it| it == Budget::base_name(name)).await
}

/// Removes an override, so that the configs' cap binds again.
pub async fn unset(app: &App, name: &str, by: &Author) -> Result<Vec<Row>> {
    if !app.store_to_change().await?.controls.unset_budget(&as_stored(app, name), by).await? {
        check_is_known(app, name).await?;
        app.note(format_args!("The cap of `{name}` was not set by `juror budget set`."));
    }
    rows(app, |it| it == Budget::base_name(name)).await
}

/// Corrects the spend of a whole budget's current window.
pub async fn adjust(app: &App, adjustment: &Adjustment, by: &Author) -> Result<Vec<Row>> {
    let store = app.store_to_change().await?;
    let name = &adjustment.budget;
    check_is_known(app, name).await?;
    if adjustment.by.is_zero() {
        return Err(Error::invalid("the adjustment is zero; give dollars, --tokens or --calls"));
    }
    if app.config.split_budget(Budget::base_name(name)).is_some() {
        return Err(Error::invalid(format!(
            "the spend of a budget with `each` cannot be adjusted; `juror budget set {name}` changes its cap"
        )));
    }
    let changed = store.ledger.adjust(adjustment, &app.config.budgets, by).await?;
    let Some((_, made)) = changed.iter().find(|(budget, _)| budget == name) else {
        return Err(Error::conflict(format!(
            "`{name}` has no such spend in this window; see `juror budget`"
        )));
    };
    if *made != adjustment.by {
        app.note(format_args!("Spend cannot go below zero, so `{name}` is adjusted by {made}."));
    }
    note_blocks(app, store).await?;
    rows(app, |name| changed.iter().any(|(budget, _)| budget == name)).await
}

async fn rows(app: &App, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<Row>> {
    let store = app.store().await?;
    let mut rows = Vec::new();
    // A server may be asked at any rate, so it leaves the ledger's lock to the calls.
    let whole = match app.served_files.is_some() {
        true => store.ledger.peek(&app.config.budgets).await?,
        false => store.ledger.statuses(&app.config.budgets).await?,
    };
    // The caps matter most, so they are shown even if the results cannot be read.
    let forecaster = Box::pin(Forecaster::read(app)).await;
    let forecaster =
        forecaster.inspect_err(|error| tracing::debug!("there is no forecast: {error}")).ok();
    for status in whole.iter().filter(|it| is_wanted(&it.budget.name)) {
        rows.push(Row {
            saved_usd: store.savings.of(&status.budget, status.now).await?,
            forecast: forecaster.as_ref().and_then(|it| it.of(status)),
            ..report::row(status)
        });
    }
    let split = store.ledger.peek_split(&app.config.budgets).await?.into_iter();
    for status in split.filter(|it| is_wanted(&it.each.budget.name)) {
        let saved_usd = store.savings.of(&status.each.budget, status.each.now).await?;
        rows.push(Row { saved_usd, ..report::split_row(status) });
    }
    Ok(rows)
}

/// A budget's name as the ledger has it. The value in `NAME=VALUE` is redacted as a job's tag would
/// be.
fn as_stored(app: &App, name: &str) -> String {
    if let Some(split) = app.config.split_budget(Budget::base_name(name))
        && let Some(tag) = &split.each
        && let Some(value) = Budget::value_of(name)
    {
        return split.for_value(&app.config.redactor.tag_value(tag, value)).name;
    }
    name.to_owned()
}

/// Fails unless this config or a running worker has the budget, so that a typo changes nothing.
async fn check_is_known(app: &App, name: &str) -> Result<()> {
    let known = app.store().await?.ledger.peek(&app.config.budgets).await?;
    let split = app.store().await?.ledger.peek_split(&app.config.budgets).await?;
    let is_split = split.iter().any(|it| it.each.budget.name == Budget::base_name(name));
    let known = known.into_iter().chain(split.into_iter().map(|it| it.each));
    let known: Vec<_> = known.map(|status| status.budget.name).collect();
    if is_split || known.iter().any(|known| known == name) {
        return Ok(());
    }
    let others = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
    Err(Error::not_found(format!(
        "there is no budget `{name}`; the config and the workers have {others}"
    )))
}

/// Tells the user of each judge that is halted or paused.
async fn note_blocks(app: &App, store: &Store) -> Result<()> {
    for block in store.controls.blocks().await? {
        let who = block.judge().map_or("Every judge".to_owned(), |name| format!("`{name}`"));
        match block.kind {
            BlockKind::Halt => app.note(format_args!(
                "{who} is halted: {}; then run `juror judge resume`.",
                block.reason
            )),
            BlockKind::Pause => app.note(format_args!("{who} is {}.", block.reason)),
            BlockKind::Throttle => {}
        }
    }
    Ok(())
}
