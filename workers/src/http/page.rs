//! The status page, for teams with no Grafana.

use std::collections::BTreeMap;

use jiff::Timestamp;
use juror_core::{Budget, Scale, Score, Usd, stats::Tally};

use crate::{
    analysis::ResultSource,
    model::ResultView,
    report::{Plot, Report, Tone},
    store::{BlockKind, BudgetStatus, Store},
};

/// The page reads a bounded number of results, however many there are.
const DRAWN: i64 = 4096;
const DRAWN_AMONG: i64 = 1_000_000;
const LATEST: i64 = 1024;
const WORST: usize = 10;
const STEPS: i64 = 24;

pub(super) async fn render(
    store: &Store,
    budgets: &[Budget],
    with_samples: bool,
) -> anyhow::Result<String> {
    let mut report = Report::new("Juror");
    report.text(format!("As of {} UTC.", Timestamp::now().strftime("%F %T")));
    for block in
        store.controls.blocks().await?.iter().filter(|block| block.kind != BlockKind::Throttle)
    {
        report.verdict(
            Tone::Bad,
            format!("No calls go to {}: {}.", block.judge().unwrap_or("any judge"), block.reason),
        );
    }
    spending(&mut report, store, budgets).await?;
    let source = ResultSource::of(store).await?;
    scores(&mut report, &source, scored(store, DRAWN, DRAWN_AMONG).await?);
    rollouts(&mut report, store).await?;
    report.heading("Worst recent samples");
    if with_samples {
        worst(&mut report, &source, scored(store, LATEST, LATEST).await?).await?;
    } else {
        report.text("Samples and reasons are shown only on loopback, or at /samples, with the token as the password.");
    }
    report.to_html()
}

async fn scored(store: &Store, count: i64, among: i64) -> anyhow::Result<Vec<ResultView>> {
    let results = store.records.recent(count, among).await?;
    Ok(results
        .iter()
        .filter_map(|json| ResultView::parse(json.as_bytes()).ok())
        .filter(|result| result.score().is_some())
        .collect())
}

/// From 0 to 1.
fn share(source: &ResultSource, result: &ResultView) -> Option<f64> {
    Some(source.meaning(&result.rubric).ok()?.scale.normalise(Score(result.score()?)).0)
}

async fn spending(report: &mut Report, store: &Store, budgets: &[Budget]) -> anyhow::Result<()> {
    report.heading("Budgets");
    let statuses = store.ledger.peek(budgets).await?;
    if statuses.is_empty() {
        report.text("There are no budgets, so no judge is called.");
    }
    let row = |BudgetStatus { budget, account, window, .. }: &BudgetStatus| {
        let used = format!("{:.1}%", budget.cap.share(account.spent) * 100.0);
        let resets = window.end.map_or("never".to_owned(), |end| end.strftime("%F %R").to_string());
        let [spent, presumed, held] =
            [account.spent.usd, account.presumed, account.held.usd].map(|usd| usd.to_string());
        [budget.name.clone(), budget.cap.to_string(), used, spent, presumed, held, resets]
    };
    report.table(
        &["Budget", "Cap", "Used", "Spent", "Presumed", "Held", "Resets"],
        statuses.iter().map(row),
    );
    for status @ BudgetStatus { budget, window, .. } in &statuses {
        if budget.pace {
            let chance = store.ledger.pacer(&budget.name).await?.chance(0.0);
            report.text(format!(
                "{} is paced, and now takes {:.1}% of the jobs.",
                budget.name,
                chance * 100.0
            ));
        }
        let Some(cap) = budget.cap.usd.map(f64::from) else { continue };
        let start = window.end.map(|_| (window.start, Usd::ZERO));
        let history = start.into_iter().chain(store.ledger.spend_history(status).await?);
        let mut lines = vec![(
            "left".to_owned(),
            history.map(|(at, spent)| (at, (cap - f64::from(spent)).max(0.0))).collect(),
        )];
        lines.extend(
            window
                .end
                .map(|end| ("an even pace".to_owned(), vec![(window.start, cap), (end, 0.0)])),
        );
        report.plot(format!("Dollars left in {}", budget.name), Plot::Lines(lines, cap));
    }
    Ok(())
}

fn scores(report: &mut Report, source: &ResultSource, results: Vec<ResultView>) {
    report.heading("Scores");
    let times = || results.iter().filter_map(|result| Some(result.received_at?.as_second()));
    let Some((first, last)) = times().min().zip(times().max()) else {
        return report.text("Nothing has been scored yet.");
    };
    let step = (last - first) / STEPS + 1;
    let mut rubrics = BTreeMap::<_, BTreeMap<String, BTreeMap<i64, Tally>>>::new();
    for result in &results {
        let (Some(score), Some(time), Ok(meaning)) =
            (result.score(), result.received_at, source.meaning(&result.rubric))
        else {
            continue;
        };
        let steps = rubrics
            .entry(result.rubric.name.clone())
            .or_default()
            .entry(result.rubric.to_string())
            .or_default();
        steps
            .entry(time.as_second() / step * step)
            .or_insert_with(|| Tally::new(Scale::UNIT))
            .add(meaning.scale.normalise(Score(score)).0, result.draw());
    }
    for (name, versions) in rubrics {
        let point =
            |(at, scores): (i64, Tally)| Some((Timestamp::from_second(at).ok()?, scores.mean()?));
        let lines = versions
            .into_iter()
            .map(|(version, steps)| (version, steps.into_iter().filter_map(point).collect()));
        report.plot(
            format!("Mean of {}, scaled to 0..1", name.unwrap_or_default()),
            Plot::Lines(lines.collect(), 1.0),
        );
    }
}

async fn rollouts(report: &mut Report, store: &Store) -> anyhow::Result<()> {
    report.heading("Rollouts");
    let mut live = store.rubrics.in_use().await?;
    live.retain(|(version, _)| version.live);
    if live.is_empty() {
        report.text("No rubric is published yet.");
    }
    let rows = live.iter().map(|(version, trial)| {
        let trial = trial.map_or("none".to_owned(), |it| {
            format!("@{}: {}, {}%", it.version, it.stage, it.percent)
        });
        [
            version.rubric.name().to_owned(),
            version.role.to_string(),
            format!("@{}", version.version),
            trial,
        ]
    });
    report.table(&["Rubric", "Role", "Live", "On trial"], rows);
    Ok(())
}

async fn worst(
    report: &mut Report,
    source: &ResultSource,
    results: Vec<ResultView>,
) -> anyhow::Result<()> {
    let low = results
        .into_iter()
        .filter(ResultView::counts)
        .filter_map(|result| Some((share(source, &result).filter(|it| *it < 1.0)?, result)));
    let mut low: Vec<_> = low.collect();
    low.sort_by(|a, b| a.0.total_cmp(&b.0).then(b.1.received_at.cmp(&a.1.received_at)));
    if low.is_empty() {
        report.text("No recent score is below the top of its scale.");
    }
    let mut rows = Vec::new();
    for (_, result) in low.into_iter().take(WORST) {
        let Scale { min, max, .. } =
            source.meaning(&result.rubric).map_err(anyhow::Error::msg)?.scale;
        let (rubric, sample) = (result.rubric.to_string(), source.sample(result).await?);
        rows.push([
            sample.job_id,
            rubric,
            format!("{} of {min}..{max}", sample.score),
            sample.reason,
            sample.input.unwrap_or_default(),
            sample.output.unwrap_or_default(),
        ]);
    }
    report.table(&["Job", "Rubric", "Score", "Reason", "Input", "Output"], rows);
    Ok(())
}
