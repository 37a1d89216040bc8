//! What a worker scores with under one config. A reload makes a new one, and a job keeps the one it began with.

use std::sync::Arc;

use juror_core::{Lane, sampling::Rule};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    broker,
    catalog::{self, Catalog},
    config::Config,
    gate::Gate,
    judge::{self, Judge},
    metrics::Metrics,
    model::{Error, Origin, Policy, Result},
    pipeline::Pipeline,
    store::Store,
};

/// A worker that is out of the broker's reach declares the queues when it connects again.
const DECLARING: std::time::Duration = std::time::Duration::from_secs(10);

pub struct Setup {
    pub config: Arc<Config>,
    pub pipeline: Pipeline,
}

pub type Setups = watch::Receiver<Arc<Setup>>;

/// What outlives a reload.
pub struct Parts {
    pub store: Store,
    pub metrics: Metrics,
    pub stop: CancellationToken,
}

impl Parts {
    /// Checks all that needs no store. It shares its limits with `before`.
    pub fn gate(&self, config: &Config, before: Option<&Gate>) -> Result<Gate> {
        let (judges, stop) = (judge::all(config)?, self.stop.child_token());
        judges.values().try_for_each(Judge::ready).map_err(Error::invalid)?;
        config.broker.feeds.iter().try_for_each(|feed| feed.sink.destination().map(drop))?;
        Ok(match before {
            Some(gate) => gate.renewed(config, judges, stop),
            None => Gate::new(config, judges, &self.store, self.metrics.clone(), stop),
        })
    }

    /// Waits for the store, and joins the fleet.
    pub async fn start(&self, config: Arc<Config>, gate: Gate) -> anyhow::Result<Setup> {
        let joining = || async {
            self.store.prepare().await?;
            self.join(&config, &gate, None).await
        };
        let (catalog, records) =
            (self.store.when_possible(joining).await?, self.store.records.clone());
        let pipeline =
            Pipeline::new(&config, Origin::Queue, catalog, gate, records, self.metrics.clone());
        Ok(Setup { config, pipeline })
    }

    /// After an error, the fleet still has the budgets of `before`.
    pub async fn renew(&self, before: &Setup, config: Arc<Config>) -> Result<Setup> {
        let old = &before.pipeline.gate;
        let gate = self.gate(&config, Some(old))?;
        let catalog = self.join(&config, &gate, Some(old)).await?;
        self.metrics.configure(&config);
        let _ = tokio::time::timeout(DECLARING, broker::declare(&config.broker)).await;
        Ok(Setup { pipeline: before.pipeline.renewed(&config, catalog, gate), config })
    }

    async fn join(
        &self,
        config: &Config,
        gate: &Gate,
        before: Option<&Gate>,
    ) -> anyhow::Result<Catalog> {
        let Self { store, metrics, .. } = self;
        let keeps_spans = config.rules.iter().any(|rule| rule.idle().is_some());
        store.check_rights(keeps_spans, gate.has_batches()).await?;
        let (catalog, live) = Catalog::of_store(&config.rubrics, store.rubrics.clone()).await?;
        catalog::warn_of_unknown_rubrics(config, store).await?;
        for version in live {
            metrics.start_version(&version.rubric, version.number, Lane::Live);
            gate.check(&version.rubric, Policy::LIVE).map_err(Error::invalid)?;
        }
        for reference in config.rules.iter().flat_map(Rule::references).collect::<Vec<_>>() {
            if let Ok(version) = catalog.resolve(&reference).await? {
                metrics.start_version(&version.rubric, version.number, Lane::Live);
            }
        }
        // Jobs that are scored now must not end as errors for a slip in an edit.
        if let Some(before) = before {
            for (version, _) in store.rubrics.in_use().await? {
                if before.check(&version.rubric, Policy::LIVE).is_ok() {
                    gate.check(&version.rubric, Policy::LIVE).map_err(Error::invalid)?;
                }
            }
        }
        gate.update_pacing().await?;
        gate.join_fleet(Policy::LIVE).await?;
        let statuses = store.ledger.peek(&config.budgets).await.unwrap_or_default();
        for (own, status) in config.budgets.iter().zip(statuses) {
            if status.budget.cap != own.cap {
                let by = if status.overridden { "`juror budget set`" } else { "another worker" };
                let (name, cap) = (&own.name, status.budget.cap);
                tracing::warn!("{by} holds the budget `{name}` to {cap}, and not to {}", own.cap);
            }
        }
        Ok(catalog)
    }
}
