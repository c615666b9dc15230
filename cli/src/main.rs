//! The `kpasses` command. It runs clang with the plugin, and does not link LLVM.

mod analysis;
mod arguments;
mod baseline;
mod cache;
mod check;
mod clang;
mod command;
mod database;
mod device;
#[allow(dead_code, reason = "the plugin uses the rest")]
#[path = "../../plugin/report/findings/mod.rs"]
mod findings;
mod front_end;
mod jobs;
mod output;
mod prelude;
mod repair;
mod results;
mod runner;
mod scan;
mod signals;
mod text_file;
mod toolkit;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};

use crate::arguments::{Action, Arguments};

fn main() -> ExitCode {
    ExitCode::from(run_action(Arguments::parse().action).unwrap_or_else(|error| {
        output::print_message(format_args!("kpasses: error: {error:#}"));
        2
    }))
}

fn run_action(action: Action) -> Result<u8> {
    match action {
        Action::Check(arguments) => return check::run_check(&arguments),
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "kpasses", &mut script);
            output::write_standard_output(|sink| sink.write_all(&script))?;
        }
        Action::ManPages { directory } => {
            clap_mangen::generate_to(Arguments::command(), &directory)
                .with_context(|| format!("cannot write to '{}'", directory.display()))?
        }
    }
    Ok(0)
}
