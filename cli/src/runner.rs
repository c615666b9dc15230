//! Runs the jobs in parallel, with a progress bar on a terminal.

use std::sync::Mutex;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use rayon::iter::{ParallelBridge, ParallelIterator};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::analysis::analyse_job;
use crate::arguments::CheckArguments;
use crate::cache::Cache;
use crate::command::Language;
use crate::front_end::FrontEnd;
use crate::jobs::Job;
use crate::prelude::merge_preludes;
use crate::results::{Collector, UncheckedFile};
use crate::scan::scan_job;
use crate::signals::{defer_termination, exit_if_interrupted, is_interrupted};

const PROGRESS_TEMPLATE: &str = "{prefix:.bold} {bar:24} {pos}/{len} {elapsed} {wide_msg}";

struct Runner {
    pool: ThreadPool,
    has_progress_bar: bool,
    unchecked: Vec<UncheckedFile>,
}

pub fn run_jobs(
    jobs: &[Job],
    arguments: &CheckArguments,
) -> Result<(Collector, Vec<UncheckedFile>)> {
    defer_termination()?;
    let mut runner = Runner::new(arguments)?;
    let front_end = FrontEnd::new(&arguments.tools, arguments.verbose)?;
    let clang = &front_end.clang;

    let file_keywords = Cache::new();
    let mut scanned = runner.run_phase("Scanning", &jobs.iter().collect_vec(), |_, job| {
        let (unit, devices) =
            (front_end.create_unit(job, None)?, clang.select_devices(&job.devices));
        let mut scan = scan_job(job, &unit, &devices[0], &file_keywords)?;
        // An older device may include other headers.
        for device in &devices[1..] {
            if scan.keywords.has_architecture_test || job.language == Language::Hip {
                let keywords = scan_job(job, &unit, device, &file_keywords)?.keywords;
                scan.keywords = scan.keywords.merge(keywords);
            }
        }
        Ok(scan)
    });
    scanned.retain(|(_, scan)| scan.needs_compile());
    let preludes =
        merge_preludes(&scanned.iter().map(|(job, scan)| (*job, &scan.prelude)).collect_vec());

    let collector = Mutex::new(Collector::default());
    runner.run_phase(
        "Checking",
        &scanned.iter().map(|&(job, _)| job).collect_vec(),
        |index, job| {
            let unit = front_end.create_unit(job, Some(&preludes[index]))?;
            let kernels =
                analyse_job(job, unit, scanned[index].1.keywords, clang, &arguments.assumptions)?;
            let mut collector = collector.lock().expect("no thread panics");
            kernels.into_iter().for_each(|kernel| collector.add_kernel(kernel, &job.source, index));
            Ok(())
        },
    );
    drop(front_end);
    exit_if_interrupted();
    Ok((collector.into_inner().expect("no thread panics"), runner.unchecked))
}

impl Runner {
    fn new(arguments: &CheckArguments) -> Result<Self> {
        let pool =
            ThreadPoolBuilder::new().num_threads(arguments.jobs.map_or(0, usize::from)).build()?;
        Ok(Self { pool, has_progress_bar: !arguments.verbose, unchecked: Vec::new() })
    }

    /// Returns the jobs that succeed, in their order, and records the others as unchecked.
    fn run_phase<'j, Output: Send>(
        &mut self,
        name: &'static str,
        jobs: &[&'j Job],
        run_job: impl Fn(usize, &'j Job) -> Result<Output> + Sync,
    ) -> Vec<(&'j Job, Output)> {
        let progress = match self.has_progress_bar {
            true => ProgressBar::new(jobs.len() as u64).with_prefix(name),
            false => ProgressBar::hidden(),
        };
        progress.set_style(ProgressStyle::with_template(PROGRESS_TEMPLATE).expect("it is valid"));
        let indices = (0..jobs.len()).take_while(|_| !is_interrupted());
        let outcomes = indices.par_bridge().map(|index| {
            progress.set_message(
                jobs[index].source.file_name().unwrap_or_default().display().to_string(),
            );
            let outcome = run_job(index, jobs[index]).map_err(|error| format!("{error:#}"));
            progress.inc(1);
            (index, outcome)
        });
        let outcomes: Vec<_> = self.pool.install(|| outcomes.collect());
        progress.finish_and_clear();

        let mut outputs = Vec::new();
        for (index, outcome) in outcomes.into_iter().sorted_by_key(|&(index, _)| index) {
            match outcome {
                Ok(output) => outputs.push((jobs[index], output)),
                Err(reason) => {
                    self.unchecked.push(UncheckedFile { file: jobs[index].source.clone(), reason })
                }
            }
        }
        outputs
    }
}
