//! The bank cycles of each site, for reports.

use super::cost::list_phases;
use super::problem::Problem;
use super::vectorize::predict_machine_accesses;
use crate::model::access::Request;

/// Sums over the weighted requests of one site. Merged sites count for the one at which they execute.
#[derive(Clone, Copy, Default)]
pub struct SiteCycles<'p> {
    /// The widest machine access.
    pub access_bytes: u32,
    pub request_count: f32,
    pub phase_count: f32,
    pub cycles: f32,
    /// The cycles beyond `phase_count` that atomics on one address take.
    pub serialised_cycles: f32,
    /// The further cycles of requests whose offsets depend on data.
    pub data_dependent_cycles: f32,
    pub is_data_dependent: bool,
    /// The request with the most cycles in one phase, and those cycles.
    pub worst: Option<(&'p Request, u32)>,
}

impl SiteCycles<'_> {
    pub fn merge(self, other: Self) -> Self {
        let get_cycles = |worst: Option<(_, u32)>| worst.map(|(_, cycles)| cycles);
        Self {
            access_bytes: self.access_bytes.max(other.access_bytes),
            request_count: self.request_count + other.request_count,
            phase_count: self.phase_count + other.phase_count,
            cycles: self.cycles + other.cycles,
            serialised_cycles: self.serialised_cycles + other.serialised_cycles,
            data_dependent_cycles: self.data_dependent_cycles + other.data_dependent_cycles,
            is_data_dependent: self.is_data_dependent || other.is_data_dependent,
            worst: if get_cycles(other.worst) > get_cycles(self.worst) {
                other.worst
            } else {
                self.worst
            },
        }
    }
}

/// By site.
pub fn measure_sites(problem: &Problem) -> Vec<SiteCycles<'_>> {
    let accesses = predict_machine_accesses(problem);
    let mut sites = vec![SiteCycles::default(); problem.sites.len()];
    let mut access_counts = vec![0.0; problem.sites.len()];
    for access in &accesses {
        let site = &mut sites[access.sites[0]];
        site.access_bytes = site.access_bytes.max(access.bytes);
        access_counts[access.sites[0]] += 1.0;
    }
    for request in &problem.requests {
        sites[request.site].request_count += request.weight * access_counts[request.site];
    }
    for phase in list_phases(problem, &accesses) {
        let site = &mut sites[phase.request.site];
        site.phase_count += phase.weight;
        site.cycles += phase.weight * phase.cycles_before as f32;
        site.serialised_cycles += phase.weight * (phase.min_cycles - 1) as f32;
        if phase.request.is_data_dependent {
            site.is_data_dependent = true;
            site.data_dependent_cycles +=
                phase.weight * (phase.cycles_before - phase.min_cycles) as f32;
        }
        if phase.cycles_before > site.worst.map_or(1, |(_, cycles)| cycles) {
            site.worst = Some((phase.request, phase.cycles_before));
        }
    }
    for access in &accesses {
        sites.swap(access.sites[0], access.position(&problem.sites));
    }
    sites
}
