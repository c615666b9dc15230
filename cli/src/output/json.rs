//! The JSON report. It extends the baseline's format, so it can serve as a baseline.

use std::io::{self, Write};
use std::path::Path;

use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};

use crate::baseline::{Entry, FORMAT};
use crate::findings::Finding;
use crate::results::{Results, Status, UncheckedFile};

#[derive(Serialize)]
struct Report<'a> {
    format: u64,
    max_conflict_factor: f64,
    checked_file_count: usize,
    unchecked: &'a [UncheckedFile],
    findings: Vec<ReportedGroup<'a>>,
}

#[derive(Serialize)]
struct ReportedGroup<'a> {
    #[serde(flatten)]
    entry: Entry,
    status: Status,
    baseline_factor: Option<f64>,
    instances: Vec<Value>,
    /// The finding of the first instance.
    worst: &'a Finding,
}

pub fn write_json(results: &Results, root: &Path, sink: &mut dyn Write) -> io::Result<()> {
    let findings = results.groups.iter().map(|group| {
        let instances = group.instances.iter().map(|instance| {
            json!({
                "kernel": instance.kernel,
                "symbol": instance.symbol,
                "device": instance.device,
                "verdict": instance.finding.verdict,
                "factor": instance.finding.factor,
                "avoidable_factor": instance.finding.avoidable_factor,
            })
        });
        ReportedGroup {
            entry: Entry::new(group, root),
            status: group.status,
            baseline_factor: group.baseline_factor,
            instances: instances.collect(),
            worst: &group.get_worst().finding,
        }
    });
    let report = Report {
        format: FORMAT,
        max_conflict_factor: results.threshold,
        checked_file_count: results.checked_file_count,
        unchecked: &results.unchecked,
        findings: findings.collect_vec(),
    };
    serde_json::to_writer_pretty(&mut *sink, &report)?;
    writeln!(sink)
}
