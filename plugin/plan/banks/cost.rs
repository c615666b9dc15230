//! Counts the bank cycles of sampled requests.
//!
//! The device serves a request in phases, each a fixed set of lanes. A phase takes as many cycles
//! as the maximum number of distinct addresses in one bank; atomics on one address count
//! separately. The conflict factor is the weighted mean of the cycles per phase. Counting a phase
//! is linear in its lanes.

use std::rc::Rc;

use super::layout::Layout;
use super::problem::Problem;
use super::vectorize::{RewrittenAccess, list_source_accesses, predict_machine_accesses};
use crate::model::access::Request;
use crate::target::banks::{AccessKind, Banks, WORD_BYTES};

/// The maximum number of phases in [`Phase::scattered_sample`].
const MAX_SCATTERED_SAMPLE_SIZE: usize = 48;
/// With fewer conflicts in that sample, a layout may remove them all by chance.
const MIN_SCATTERED_CONFLICT_COUNT: usize = 10;

/// The part of a request that takes one cycle if it has no conflict.
#[derive(Clone)]
pub struct Phase<'p> {
    pub request: &'p Request,
    pub weight: f32,
    /// Its cycles in the source layout.
    pub cycles_before: u32,
    /// The cycles that no layout removes: 1, or the maximum number of atomics on one address.
    pub min_cycles: u32,
    /// The lanes' offsets, sorted, without the duplicates that a broadcast serves. Accesses are
    /// aligned, so two of them conflict in all of their words or in none.
    offsets: Vec<u32>,
    /// The base-2 logarithm of the bytes that each lane occupies in a row of banks.
    slot_shift: u32,
    row_bytes: u32,
    /// If its offsets are random, a sample of all such phases. A layout that leaves no conflict in
    /// the sample separates the lanes whatever their data, as with one table for each thread.
    scattered_sample: Option<Rc<[Phase<'p>]>>,
}

impl Phase<'_> {
    pub fn offsets(&self) -> &[u32] {
        &self.offsets
    }

    /// The ratio of `cycles_before` to `min_cycles`, rounded up.
    fn get_avoidable_ways(&self) -> u32 {
        self.cycles_before.div_ceil(self.min_cycles)
    }

    pub fn count_cycles(&self, layout: &Layout) -> u32 {
        let cycles = self.count_max_bank_load(|offset| layout.map_offset(offset));
        // For random offsets, a difference within a factor of 2 is sampling noise.
        let is_noise = cycles <= 2 * self.cycles_before && self.cycles_before <= 2 * cycles;
        if self.request.is_data_dependent
            && is_noise
            && cycles != self.cycles_before
            && !self.separates_lanes(layout)
        {
            self.cycles_before
        } else {
            cycles
        }
    }

    /// Whether `layout` leaves no conflict in `scattered_sample`.
    fn separates_lanes(&self, layout: &Layout) -> bool {
        let has_no_conflict = |phase: &Phase| {
            phase.count_max_bank_load(|offset| layout.map_offset(offset)) == phase.min_cycles
        };
        self.scattered_sample.as_ref().is_some_and(|sample| sample.iter().all(has_no_conflict))
    }

    /// Its cycles, with those that `layout` adds counted twice: weights are estimates, so slowing
    /// one access to speed up another needs a margin.
    pub fn count_penalized_cycles(&self, layout: &Layout) -> u32 {
        let cycles = self.count_cycles(layout);
        cycles + cycles.saturating_sub(self.cycles_before)
    }

    /// The maximum number of its offsets that `map_offset` sends to one bank.
    fn count_max_bank_load(&self, map_offset: impl Fn(u32) -> u32) -> u32 {
        let mut lanes_in_slot = [0u8; 64];
        let mut max_lanes = 0;
        for &offset in &self.offsets {
            let slot = (map_offset(offset) & (self.row_bytes - 1)) >> self.slot_shift;
            let lanes = &mut lanes_in_slot[slot as usize % 64];
            *lanes += 1;
            max_lanes = max_lanes.max(*lanes);
        }
        max_lanes.into()
    }
}

/// The phases of every request, if `accesses` replace the sites.
pub fn list_phases<'p>(problem: &'p Problem, accesses: &[RewrittenAccess]) -> Vec<Phase<'p>> {
    let mut accesses_by_site = vec![Vec::new(); problem.sites.len()];
    accesses.iter().for_each(|access| accesses_by_site[access.sites[0]].push(access));
    let mut phases = Vec::new();
    for request in &problem.requests {
        let kind = problem.sites[request.site].kind;
        for access in &accesses_by_site[request.site] {
            add_phases(problem.banks, request, access, kind, &mut phases);
        }
    }
    attach_scattered_sample(&mut phases);
    phases
}

fn attach_scattered_sample(phases: &mut [Phase]) {
    let is_data_dependent =
        |phase: &Phase| phase.request.is_data_dependent && phase.offsets.len() > 1;
    let scattered: Vec<_> = phases.iter().filter(|phase| is_data_dependent(phase)).collect();
    let spacing = scattered.len().div_ceil(MAX_SCATTERED_SAMPLE_SIZE).max(1);
    let sample: Rc<[_]> = scattered.into_iter().step_by(spacing).cloned().collect();
    let conflicting = sample.iter().filter(|phase| phase.cycles_before > phase.min_cycles);
    if conflicting.count() >= MIN_SCATTERED_CONFLICT_COUNT {
        for phase in phases.iter_mut().filter(|phase| is_data_dependent(phase)) {
            phase.scattered_sample = Some(sample.clone());
        }
    }
}

fn add_phases<'p>(
    banks: Banks,
    request: &'p Request,
    access: &RewrittenAccess,
    kind: AccessKind,
    phases: &mut Vec<Phase<'p>>,
) {
    let slot = access.bytes.next_power_of_two().max(WORD_BYTES);
    let schedules = banks.get_schedules(slot, kind, &request.lanes);
    for schedule in &schedules {
        // Sort keys: the phase index in the high half, and the offset in the low half.
        let mut lanes = [0u64; 64];
        let lanes = &mut lanes[..request.lanes.len()];
        for (key, &(lane, offset)) in lanes.iter_mut().zip(&request.lanes) {
            let phase = schedule.get_phase(lane.into());
            *key = u64::from(phase) << 32 | u64::from((offset + access.start) & !(slot - 1));
        }
        lanes.sort_unstable();
        phases.extend(lanes.chunk_by(|a, b| a >> 32 == b >> 32).map(|lanes| {
            let mut offsets: Vec<_> = lanes.iter().map(|&key| key as u32).collect();
            let mut min_cycles = 1;
            if kind == AccessKind::Atomic {
                min_cycles = offsets.chunk_by(u32::eq).map(<[_]>::len).fold(1, usize::max) as u32;
            } else {
                offsets.dedup();
            }
            let mut phase = Phase {
                request,
                weight: request.weight / schedules.len() as f32,
                cycles_before: 0,
                min_cycles,
                offsets,
                slot_shift: slot.ilog2(),
                row_bytes: schedule.row_bytes(),
                scattered_sample: None,
            };
            phase.cycles_before = phase.count_max_bank_load(|offset| offset);
            phase
        }));
    }
}

pub fn count_cycles(phases: &[Phase], layout: &Layout) -> f32 {
    phases.iter().map(|phase| phase.weight * phase.count_cycles(layout) as f32).sum()
}

/// The weighted number of phases.
pub fn count_phases(phases: &[Phase]) -> f32 {
    phases.iter().map(|phase| phase.weight).sum()
}

/// The cycles without avoidable conflicts.
pub fn count_ideal_cycles(phases: &[Phase]) -> f32 {
    phases.iter().map(|phase| phase.weight * phase.min_cycles as f32).sum()
}

/// The bank conflicts of an array in its source layout.
#[derive(Clone, Copy, Debug)]
pub struct Conflicts<'p> {
    pub cycles: f32,
    /// The cycles without avoidable conflicts.
    pub ideal_cycles: f32,
    /// The weighted number of phases.
    phase_count: f32,
    /// The request with the most avoidable ways in one phase, and those ways.
    pub worst: &'p Request,
    pub max_conflict_ways: u32,
    pub worst_access_bytes: u32,
}

impl Conflicts<'_> {
    /// The conflict factor that is reported.
    pub fn factor(&self) -> f32 {
        self.cycles / self.phase_count
    }

    /// The part of the factor that depends on the layout.
    pub fn avoidable_factor(&self) -> f32 {
        self.cycles / self.ideal_cycles
    }
}

/// The conflicts that a layout is compared with. `None` if there is no request.
pub fn count_conflicts(problem: &Problem) -> Option<Conflicts<'_>> {
    measure_conflicts(problem, &list_source_accesses(problem))
}

/// The conflicts that remain once the back end has merged accesses.
pub fn get_reported_conflicts(problem: &Problem) -> Option<Conflicts<'_>> {
    measure_conflicts(problem, &predict_machine_accesses(problem))
}

pub fn measure_conflicts<'p>(
    problem: &'p Problem,
    accesses: &[RewrittenAccess],
) -> Option<Conflicts<'p>> {
    let phases = list_phases(problem, accesses);
    let worst = phases
        .iter()
        .rev()
        .max_by_key(|phase| (phase.get_avoidable_ways(), phase.cycles_before))?;
    Some(Conflicts {
        cycles: phases.iter().map(|phase| phase.weight * phase.cycles_before as f32).sum(),
        ideal_cycles: count_ideal_cycles(&phases),
        phase_count: count_phases(&phases),
        worst: worst.request,
        worst_access_bytes: 1 << worst.slot_shift,
        max_conflict_ways: worst.get_avoidable_ways(),
    })
}
