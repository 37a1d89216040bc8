//! The `juror` command. `pipeline` is the path of a job, and the place to start reading.

mod broker;
mod cache;
mod catalog;
mod commands;
mod config;
mod evidence;
mod exit;
mod files;
mod gate;
mod intake;
mod judge;
mod labels;
mod metrics;
mod pipeline;
mod report;
#[cfg(test)]
mod schemas;
mod server;
mod store;
mod terminal;
mod time;
mod worker;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Compiling and applying a JSON Schema recurses as deep as the schema nests.
const STACK_BYTES: usize = 64 << 20;

fn main() -> ExitCode {
    let cli = commands::Cli::parse();
    terminal::start_logging();
    // Every call in flight is a socket. If the limit stays low, calls fail with that cause.
    let _ = rlimit::increase_nofile_limit(16_384);
    exit::report(run(cli))
}

fn run(cli: commands::Cli) -> anyhow::Result<exit::Exit> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(STACK_BYTES)
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(runtime.spawn(cli.run()));
    runtime.shutdown_background();
    outcome?
}
