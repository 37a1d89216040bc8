//! Medians of runs, as Markdown.

use crate::rig::Figures;

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Each figure's own median, for each of the rows that every run gave.
pub fn medians<const ROWS: usize>(runs: &[[Figures; ROWS]]) -> [Figures; ROWS] {
    std::array::from_fn(|row| {
        let of = |figure: fn(&Figures) -> f64| median(runs.iter().map(|run| figure(&run[row])));
        Figures {
            rate: of(|it| it.rate),
            cpu: of(|it| it.cpu),
            megabytes: of(|it| it.megabytes),
            broker_cpu: of(|it| it.broker_cpu),
            postgres_cpu: of(|it| it.postgres_cpu),
            statements: of(|it| it.statements),
            stolen: of(|it| it.stolen),
            commits: of(|it| it.commits),
        }
    })
}

pub fn print<const ROWS: usize>(title: &str, names: [&str; ROWS], rows: [Figures; ROWS]) {
    println!(
        "\n| {title:<36} | Jobs/s | CPU ms | Peak MB | Broker ms | PostgreSQL ms | Statements | Commits | Stolen |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    for (
        name,
        Figures { rate, cpu, megabytes, broker_cpu, postgres_cpu, statements, commits, stolen },
    ) in names.iter().zip(rows)
    {
        println!(
            "| {name:<36} | {rate:>6.0} | {cpu:>6.3} | {megabytes:>7.0} | {broker_cpu:>9.3} | \
             {postgres_cpu:>13.3} | {statements:>10.3} | {commits:>7.3} | {:>5.0}% |",
            stolen * 100.0
        );
    }
    println!();
}

/// Says whether a figure is within its target.
pub fn target(measure: &str, figure: f64, wanted: std::ops::RangeInclusive<f64>) {
    let verdict = if wanted.contains(&figure) { "met" } else { "MISSED" };
    let bound = match wanted.into_inner() {
        (least, f64::INFINITY) => format!("at least {least}"),
        (_, most) => format!("at most {most}"),
    };
    println!("{verdict:<7}{measure}: {figure:.2}, for {bound}");
}
