//! The conflicts that a project has accepted. This is a stored format, which docs/check.md
//! describes: add fields freely, but change none without a new [`FORMAT`].

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::device::is_nvidia;
use crate::results::{Group, Status};
use crate::text_file::{normalize_path, read_text};

pub const FORMAT: u64 = 1;

/// Another release of clang can change a factor a little.
const FACTOR_TOLERANCE: f64 = 1.05;

#[derive(Serialize, Deserialize)]
pub struct Baseline {
    format: u64,
    findings: Vec<Entry>,
}

/// It has no line number, so that it survives edits. Overloads of a kernel have an entry each.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    file: PathBuf,
    kernel: String,
    array: String,
    #[serde(default, skip_serializing_if = "is_zero")]
    overload: usize,
    /// By device.
    factors: BTreeMap<String, f64>,
}

fn is_zero(index: &usize) -> bool {
    *index == 0
}

impl Entry {
    pub fn new(group: &Group, root: &Path) -> Self {
        Self {
            file: group.key.file.strip_prefix(root).unwrap_or(&group.key.file).to_owned(),
            kernel: group.key.kernel.clone(),
            array: group.key.array.clone(),
            overload: group.overload_index,
            factors: group.get_device_factors(),
        }
    }

    /// Equal for every spelling of the file's path.
    fn get_identity(&self, root: &Path) -> (PathBuf, String, String, usize) {
        (
            normalize_path(&root.join(&self.file)),
            self.kernel.clone(),
            self.array.clone(),
            self.overload,
        )
    }

    fn get_worst_factor(&self) -> f64 {
        self.factors.values().copied().fold(1.0, f64::max)
    }

    /// A device that the entry lacks has the worst factor of its vendor's other devices, so that
    /// building for a newer architecture does not make every finding new.
    fn get_accepted_factor(&self, device: &str) -> Option<f64> {
        let factors = self.factors.iter().filter(|(name, _)| is_nvidia(name) == is_nvidia(device));
        let vendor_factor = factors.map(|(_, &factor)| factor).reduce(f64::max);
        self.factors.get(device).copied().or(vendor_factor)
    }
}

impl Baseline {
    pub fn new(groups: &[Group], root: &Path) -> Self {
        let groups = groups.iter().sorted_by_key(|group| &group.key);
        let entries = groups.map(|group| Entry::new(group, root));
        Self {
            format: FORMAT,
            findings: entries.filter(|entry| !entry.factors.is_empty()).collect(),
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        ensure!(
            path.exists(),
            "there is no baseline at '{}'. Create it with --write-baseline",
            path.display()
        );
        let baseline = read_text(path).and_then(|text| Self::parse(&text));
        baseline.with_context(|| format!("cannot read the baseline '{}'", path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        ensure!(!text.trim().is_empty(), "the file is empty");
        ensure!(
            !text.lines().any(|line| line.starts_with("<<<<<<<")),
            "it has the markers of an unresolved merge conflict"
        );
        let format = serde_json::from_str::<serde_json::Value>(text)?["format"].as_u64();
        let format = format.context("expected an object with a `format` number and `findings`")?;
        ensure!(format == FORMAT, "it has format {format}, and this kpasses reads format {FORMAT}");
        Ok(serde_json::from_str(text)?)
    }

    /// One line for each entry, so that a version control system can merge changes.
    pub fn format_json(&self) -> Result<String> {
        let lines: Vec<_> = self.findings.iter().map(serde_json::to_string).try_collect()?;
        let lines = lines.iter().map(|line| format!("\n    {line}")).join(",");
        Ok(format!("{{\n  \"format\": {},\n  \"findings\": [{lines}\n  ]\n}}\n", self.format))
    }

    /// Updates the status of each conflict that has an entry.
    pub fn apply(self, groups: &mut [Group], root: &Path, threshold: f64) {
        let mut entries = self.findings;
        entries.sort_by(|left, right| left.get_worst_factor().total_cmp(&right.get_worst_factor()));
        // Of duplicate entries, the worst remains.
        let entries: HashMap<_, _> =
            entries.into_iter().map(|e| (e.get_identity(root), e)).collect();
        for group in groups.iter_mut().filter(|group| group.status == Status::Conflict) {
            let current = Entry::new(group, root);
            let Some(entry) = entries.get(&current.get_identity(root)) else {
                continue;
            };
            let instances =
                group.instances.iter().filter(|i| i.finding.reaches_threshold(threshold));
            let devices = instances.map(|instance| instance.device.clone()).collect_vec();
            let failing = current.factors.iter().filter(|(device, _)| devices.contains(device));
            let mut regressions = failing.filter_map(|(device, &factor)| {
                let accepted = entry.get_accepted_factor(device);
                let is_accepted = accepted.is_some_and(|limit| factor <= limit * FACTOR_TOLERANCE);
                (!is_accepted).then_some(accepted)
            });
            (group.status, group.baseline_factor) = match regressions.next() {
                None => (Status::InBaseline, None),
                Some(None) => (Status::Conflict, None),
                Some(factor) => (Status::WorseThanBaseline, factor),
            };
        }
    }
}
