//! `kpasses check`: plans the jobs, runs them and writes the report.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use crate::arguments::{AssumptionArguments, CheckArguments, Format};
use crate::baseline::Baseline;
use crate::jobs::{Plan, plan_jobs};
use crate::output::{OutputFile, print_message, write_report};
use crate::results::{Group, Results};
use crate::runner::run_jobs;
use crate::text_file::normalize_path;

const SOURCE_EXTENSIONS: [&str; 7] = ["cu", "cuh", "hip", "cl", "cpp", "h", "hpp"];

/// Returns the exit status.
pub fn run_check(arguments: &CheckArguments) -> Result<u8> {
    let options = &arguments.report;
    let current_directory = env::current_dir().context("cannot read the current directory")?;
    let root = match &options.root {
        Some(path) => {
            path.canonicalize().with_context(|| format!("--root '{}'", path.display()))?
        }
        None => find_project_root(&current_directory),
    };
    // Every input is validated before the first compile.
    let plan = plan_jobs(arguments, &current_directory)?;
    let mut baseline = options.baseline.as_deref().map(Baseline::read).transpose()?;
    let report_file = options.output.as_deref().map(OutputFile::new).transpose()?;
    let baseline_file = options.write_baseline.as_deref().map(OutputFile::new).transpose()?;

    reject_overwritten_inputs(arguments, &plan, &current_directory)?;

    let (collector, mut unchecked) = run_jobs(&plan.jobs, arguments)?;
    unchecked.extend(plan.unchecked);
    unchecked.sort();
    unchecked.dedup_by(|next, previous| next.file == previous.file);
    let is_checked = |&file: &&PathBuf| unchecked.binary_search_by(|u| u.file.cmp(file)).is_err();
    let checked_file_count =
        plan.jobs.iter().map(|job| &job.source).unique().filter(is_checked).count();

    let threshold = options.max_conflict_factor;
    let mut groups = collector.into_groups(threshold);
    warn_about_unused_assumptions(&arguments.assumptions, &groups);
    let excluded_paths = arguments.exclude.iter().map(|path| current_directory.join(path));
    let excluded_paths = excluded_paths.map(|path| normalize_path(&path)).collect_vec();
    groups.retain(|group| !excluded_paths.iter().any(|path| group.key.file.starts_with(path)));
    if baseline_file.is_some() && !unchecked.is_empty() {
        print_message(
            "kpasses: warning: the baseline was not written, because it would lack the files that were not checked. Fix them, or skip them with --exclude",
        );
    } else if let Some(file) = baseline_file {
        let json = baseline.insert(Baseline::new(&groups, &root)).format_json()?;
        file.write(|sink| sink.write_all(json.as_bytes()))?;
    }
    let has_baseline =
        baseline.map(|baseline| baseline.apply(&mut groups, &root, threshold)).is_some();

    let mut results = Results { groups, checked_file_count, unchecked, threshold, has_baseline };
    let format = options.get_format();
    // An editor resolves the paths of diagnostics from the current directory.
    results.make_paths_relative(if format == Format::Text { &current_directory } else { &root });
    write_report(&results, format, &root, report_file)?;
    Ok(results.get_exit_status())
}

/// A misspelt name would otherwise leave the guessed value in use.
fn warn_about_unused_assumptions(assumptions: &AssumptionArguments, groups: &[Group]) {
    let AssumptionArguments { block_size, argument, dynamic_shared_bytes, .. } = assumptions;
    let settings = [block_size, argument, dynamic_shared_bytes].into_iter().flatten();
    for name in settings.filter_map(|setting| Some(setting.rsplit_once(':')?.0)).unique() {
        let is_named = |group: &Group| {
            format!("::{}", group.key.kernel).ends_with(&format!("::{name}"))
                || group.instances.iter().any(|other| other.symbol == name || other.kernel == name)
        };
        if !groups.iter().any(is_named) {
            print_message(format_args!(
                "kpasses: warning: no kernel with shared memory is named '{name}'"
            ));
        }
    }
    let instances = groups.iter().flat_map(|group| &group.instances);
    let used_arguments = instances
        .flat_map(|instance| &instance.finding.assumptions)
        .flat_map(|used| &used.arguments);
    for name in argument.iter().filter_map(|setting| setting.rsplit([':', '=']).nth(1)).unique() {
        let is_positional =
            name.strip_prefix("arg").is_some_and(|index| index.parse::<u32>().is_ok());
        if !is_positional && !used_arguments.clone().any(|used| used.name == name) {
            print_message(format_args!(
                "kpasses: warning: no access depends on a parameter named '{name}'"
            ));
        }
    }
}

fn reject_overwritten_inputs(
    arguments: &CheckArguments,
    plan: &Plan,
    directory: &Path,
) -> Result<()> {
    let resolve = |path: &PathBuf| {
        path.canonicalize().unwrap_or_else(|_| normalize_path(&directory.join(path)))
    };
    let options = &arguments.report;
    let inputs =
        plan.jobs.iter().map(|job| &job.source).chain(&plan.database).chain(&options.baseline);
    let mut used_paths = inputs.map(resolve).collect_vec();
    for path in options.output.iter().chain(&options.write_baseline) {
        // The shell expands `--output *.cu` to a source that is then no input.
        let is_source =
            SOURCE_EXTENSIONS.iter().any(|&name| path.extension() == Some(name.as_ref()));
        ensure!(
            !is_source && !used_paths.contains(&resolve(path)),
            "will not overwrite '{}': it is a source file, an input or another output",
            path.display()
        );
        used_paths.push(resolve(path));
    }
    Ok(())
}

fn find_project_root(directory: &Path) -> PathBuf {
    directory.ancestors().find(|path| path.join(".git").exists()).unwrap_or(directory).to_owned()
}
