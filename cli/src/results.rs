//! Merges the findings of all jobs. One array of one kernel is one group, whatever the number of
//! its template instances, devices and translation units.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Serialize;

use crate::findings::{Finding, Kernel, Location, Verdict, get_base_name};
use crate::text_file::normalize_path;

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct UncheckedFile {
    pub file: PathBuf,
    pub reason: String,
}

/// What a group means for the run, most severe first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// At or above the threshold, and not in the baseline.
    Conflict,
    WorseThanBaseline,
    InBaseline,
    BelowThreshold,
    DataDependent,
    NotAnalysed,
    Silenced,
    NoConflict,
}

impl Status {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Conflict | Self::WorseThanBaseline)
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupKey {
    /// Of the declaration.
    pub file: PathBuf,
    /// Without template arguments and parameters.
    pub kernel: String,
    pub array: String,
    pub line: u32,
}

pub struct Instance {
    pub symbol: String,
    pub kernel: String,
    pub device: String,
    pub finding: Finding,
}

impl Instance {
    /// The avoidable conflict factor, rounded as it is stored and compared.
    pub fn get_factor(&self) -> f64 {
        (self.finding.avoidable_factor.unwrap_or(1.0) * 100.0).round() / 100.0
    }

    fn get_status(&self, threshold: f64) -> Status {
        match self.finding.verdict {
            Verdict::Conflict if self.finding.reaches_threshold(threshold) => Status::Conflict,
            Verdict::Conflict => Status::BelowThreshold,
            Verdict::DataDependent => Status::DataDependent,
            Verdict::NotAnalysed => Status::NotAnalysed,
            Verdict::Silenced => Status::Silenced,
            Verdict::NoConflict => Status::NoConflict,
        }
    }

    /// Sorts the worst first. The bits of positive floats sort as their values do.
    fn get_severity_key(&self) -> (Status, Reverse<u64>) {
        (self.get_status(1.0), Reverse(self.get_factor().to_bits()))
    }

    /// A translation unit that launches the kernel knows more than one that only defines it.
    fn lacks_launch(&self) -> bool {
        self.finding.assumptions.as_ref().is_none_or(|assumptions| assumptions.launch.is_none())
    }
}

pub struct Group {
    pub key: GroupKey,
    /// Counts, in source order, the groups whose keys differ only in the line.
    pub overload_index: usize,
    pub status: Status,
    /// The worst first. Never empty.
    pub instances: Vec<Instance>,
    /// The factor that the baseline accepts, if the group has become worse.
    pub baseline_factor: Option<f64>,
}

impl Group {
    pub fn get_worst(&self) -> &Instance {
        &self.instances[0]
    }

    /// The worst factor on each device that has a conflict.
    pub fn get_device_factors(&self) -> BTreeMap<String, f64> {
        let conflicts = self.instances.iter().filter(|i| i.finding.verdict == Verdict::Conflict);
        conflicts.rev().map(|instance| (instance.device.clone(), instance.get_factor())).collect()
    }
}

/// By symbol and device, each with the index of the job that found it.
type Instances = BTreeMap<(String, String), (Instance, usize)>;

#[derive(Default)]
pub struct Collector {
    groups: BTreeMap<GroupKey, Instances>,
}

impl Collector {
    /// The result does not depend on the order in which jobs are added.
    pub fn add_kernel(&mut self, kernel: Kernel, source: &Path, job_index: usize) {
        let device = kernel.cpu.unwrap_or_default();
        for mut finding in kernel.findings {
            for location in list_locations(&mut finding) {
                location.file = normalize_path(Path::new(&location.file)).display().to_string();
            }
            let location = finding.location.as_ref();
            let key = GroupKey {
                file: location.map_or(source, |location| Path::new(&location.file)).to_owned(),
                kernel: get_base_name(&kernel.demangled_name),
                array: finding.array.clone(),
                line: location.map_or(0, |location| location.line),
            };
            let instance = Instance {
                symbol: kernel.name.clone(),
                kernel: kernel.demangled_name.clone(),
                device: device.clone(),
                finding,
            };
            let rank = |(instance, job_index): &(Instance, usize)| {
                (instance.lacks_launch(), instance.get_severity_key(), *job_index)
            };
            let instances = self.groups.entry(key).or_default();
            let (instance_key, candidate) =
                ((kernel.name.clone(), device.clone()), (instance, job_index));
            if instances.get(&instance_key).is_none_or(|known| rank(&candidate) < rank(known)) {
                instances.insert(instance_key, candidate);
            }
        }
    }

    /// The worst first.
    pub fn into_groups(self, threshold: f64) -> Vec<Group> {
        let mut overload_counts = BTreeMap::new();
        let groups = self.groups.into_iter().map(|(key, instances)| {
            let count = overload_counts.entry(GroupKey { line: 0, ..key.clone() }).or_insert(0);
            let overload_index = std::mem::replace(count, *count + 1);
            let instances = instances.into_values().map(|(instance, _)| instance);
            let mut instances = instances.sorted_by_key(Instance::get_severity_key).collect_vec();
            restrict_suggestion(&mut instances);
            Group {
                key,
                overload_index,
                status: instances[0].get_status(threshold),
                instances,
                baseline_factor: None,
            }
        });
        groups.sorted_by_key(|group| group.get_worst().get_severity_key()).collect()
    }
}

/// An edit that suits one instance of a template may give another a conflict.
fn restrict_suggestion(instances: &mut [Instance]) {
    let Some((worst, others)) = instances.split_first_mut() else { return };
    let Some(suggestion) = &mut worst.finding.suggestion else { return };
    let mut others = others.iter().filter(|other| other.symbol != worst.symbol);
    if others.any(|other| {
        other.finding.suggestion.as_ref().is_none_or(|its| its.change != suggestion.change)
    }) {
        suggestion.text += "; other instances of the template differ, so apply it to this one only";
        suggestion.edits.clear();
    }
}

pub struct Results {
    pub groups: Vec<Group>,
    pub checked_file_count: usize,
    pub unchecked: Vec<UncheckedFile>,
    pub threshold: f64,
    pub has_baseline: bool,
}

impl Results {
    pub fn get_exit_status(&self) -> u8 {
        if self.unchecked.is_empty() {
            self.groups.iter().any(|group| group.status.is_failure()).into()
        } else {
            2
        }
    }

    /// Makes each path that is inside `root` relative to it.
    pub fn make_paths_relative(&mut self, root: &Path) {
        let shorten = |path: &Path| path.strip_prefix(root).unwrap_or(path).to_owned();
        for group in &mut self.groups {
            group.key.file = shorten(&group.key.file);
            let findings = group.instances.iter_mut().map(|instance| &mut instance.finding);
            for location in findings.flat_map(list_locations) {
                location.file = shorten(Path::new(&location.file)).display().to_string();
            }
        }
        for unchecked in &mut self.unchecked {
            unchecked.file = shorten(&unchecked.file);
            if let Some(rest) = unchecked.reason.strip_prefix(&format!("{}/", root.display())) {
                unchecked.reason = rest.to_owned();
            }
        }
    }
}

fn list_locations(finding: &mut Finding) -> impl Iterator<Item = &mut Location> {
    let accesses = finding
        .accesses
        .iter_mut()
        .flat_map(|access| access.location.iter_mut().chain(&mut access.callers));
    let launches = finding.assumptions.iter_mut().flat_map(|assumptions| &mut assumptions.launch);
    let edits = finding.suggestion.iter_mut().flat_map(|suggestion| &mut suggestion.edits);
    let edit_locations = edits.map(|edit| &mut edit.location);
    finding.location.iter_mut().chain(accesses).chain(launches).chain(edit_locations)
}
