//! Runs a launch: one thread block at a time, and within it each wave up to the next barrier.

mod access;
mod copies;
mod frame;
mod races;
mod replay;
mod step;

pub use replay::run;

use crate::code::{Program, Query};
use crate::llvm::Value;
use crate::memory::{Memory, PRIVATE, SHARED};
use crate::protocol::{AccessCycles, Cycles, Fault, FaultKind, Launch, Operation, Report};
use anyhow::Result;
use copies::PendingCopies;
use frame::{Frame, Lanes};
use races::Races;
use replay::Perturbation;
use std::collections::{BTreeMap, HashMap, HashSet};

/// What shared memory holds before it is written: the same under any layout, and not zero.
const UNWRITTEN: u8 = 0x5a;
const MAX_FAULTS_PER_KIND: usize = 8;

struct Machine<'a> {
    program: &'a Program,
    launch: &'a Launch,
    memory: Memory,
    group: [u64; 3],
    steps: u64,
    shared: Vec<u8>,
    races: Races,
    copies: PendingCopies,
    /// By instruction, object and operation, each with its rank in order of first execution.
    cycles: HashMap<(Value, usize, Operation), (usize, Cycles)>,
    highest_dynamic_byte: Option<u64>,
    /// The function and instruction that are running.
    site: Option<(usize, Value)>,
    faults: FaultLog,
    /// Faults that count only if the results depend on a loaded value; see `replay`.
    deferred_faults: FaultLog,
    perturbation: Option<Perturbation>,
}

#[derive(Default)]
struct FaultLog {
    faults: Vec<Fault>,
    sites: HashSet<(FaultKind, Value)>,
}

impl FaultLog {
    /// Accepts one fault of a kind for each instruction, up to `MAX_FAULTS_PER_KIND`.
    fn accept_site(&mut self, kind: FaultKind, instruction: Value) -> bool {
        self.sites.insert((kind, instruction))
            && self.faults.iter().filter(|fault| fault.kind == kind).count() < MAX_FAULTS_PER_KIND
    }
}

#[derive(Clone)]
struct Wave {
    index: usize,
    /// Each lane's private memory.
    stacks: Vec<Vec<u8>>,
    /// The calls in progress; empty once the wave has finished.
    frames: Vec<Frame>,
}

impl Wave {
    /// Moves the lanes that are not active into another `Wave`, which runs independently.
    fn split_inactive_lanes(&mut self) -> Option<Wave> {
        let active = self.frames.last()?.active;
        if self.frames[0].get_live_lanes() == active {
            return None;
        }
        let mut inactive = self.clone();
        inactive.frames.retain_mut(|frame| frame.retain_lanes(!active));
        self.frames.retain_mut(|frame| frame.retain_lanes(active));
        Some(inactive)
    }
}

/// Why a wave stopped running.
#[derive(PartialEq)]
enum StopReason {
    Finished,
    Barrier { orders_shared_memory: bool },
    UnalignedBarrier,
}

impl<'a> Machine<'a> {
    fn new(
        program: &'a Program,
        memory: Memory,
        launch: &'a Launch,
        perturbation: Option<Perturbation>,
    ) -> Self {
        let shared_bytes = (memory.shared_end - SHARED.start) as usize;
        let threads = launch.block.iter().product::<u64>() as usize;
        Self {
            program,
            launch,
            group: [0; 3],
            steps: 0,
            shared: vec![UNWRITTEN; shared_bytes],
            races: Races::new(shared_bytes, threads.div_ceil(program.target.wave_size)),
            cycles: HashMap::new(),
            memory,
            highest_dynamic_byte: None,
            copies: PendingCopies::default(),
            site: None,
            faults: FaultLog::default(),
            deferred_faults: FaultLog::default(),
            perturbation,
        }
    }

    /// Returns the report and the deferred faults.
    fn run_launch(mut self) -> Result<(Report, Vec<Fault>)> {
        for &group in &self.launch.groups {
            self.run_thread_block(group)?;
        }
        let deferred_faults = std::mem::take(&mut self.deferred_faults.faults);
        Ok((self.into_report(), deferred_faults))
    }

    fn run_thread_block(&mut self, group: [u64; 3]) -> Result<()> {
        (self.group, self.steps) = (group, 0);
        self.shared.fill(UNWRITTEN);
        self.copies = PendingCopies::default();
        let threads = (0..3).map(|axis| self.launch.get_block_size(group, axis)).product::<u64>();
        let wave_size = self.program.target.wave_size;
        let mut waves: Vec<Wave> = (0..threads as usize)
            .step_by(wave_size)
            .map(|first| {
                self.start_wave(first / wave_size, wave_size.min(threads as usize - first))
            })
            .collect();
        if self.perturbation == Some(Perturbation::ReverseWaveOrder) {
            waves.reverse();
        }
        while !waves.is_empty() {
            let (mut orders, mut index) = (true, 0);
            while let Some(wave) = waves.get_mut(index) {
                let reason = self.run_to_barrier(wave)?;
                orders &= reason != StopReason::Barrier { orders_shared_memory: false };
                index += 1;
                if reason == StopReason::UnalignedBarrier
                    && let Some(inactive) = wave.split_inactive_lanes()
                {
                    waves.insert(index, inactive);
                }
            }
            if orders {
                self.races.sync_thread_block();
            }
            waves.retain(|wave| !wave.frames.is_empty());
        }
        Ok(())
    }

    fn start_wave(&self, index: usize, lanes: usize) -> Wave {
        let active = Lanes::MAX >> (Lanes::BITS as usize - lanes);
        let mut frame = Frame::new(0, self.program.functions[0].registers, active, PRIVATE.start);
        for (register, &argument) in (0..).zip(&self.program.arguments) {
            frame.assign(register, |_, _| (argument, false));
        }
        Wave { index, stacks: vec![Vec::new(); lanes], frames: vec![frame] }
    }

    fn query(&self, query: Query, axis: usize, wave: usize, lane: usize) -> u64 {
        let linear = (wave * self.program.target.wave_size + lane) as u64;
        let size = |axis| self.launch.get_block_size(self.group, axis);
        let local_id = || linear / (0..axis).map(size).product::<u64>() % size(axis);
        match query {
            Query::Lane => lane as u64,
            Query::Wave => wave as u64,
            Query::LocalLinearId => linear,
            Query::LocalSize if axis >= 3 => 1,
            _ if axis >= 3 => 0,
            Query::LocalSize => size(axis),
            Query::LocalId => local_id(),
            Query::GroupId => self.group[axis],
            Query::GlobalId => self.group[axis] * self.launch.block[axis] + local_id(),
        }
    }

    fn describe_site(&self) -> String {
        let describe = |(function, instruction): (usize, Value)| {
            format!("in {}: {}", self.program.functions[function].name, instruction.print())
        };
        self.site.map(describe).unwrap_or_default()
    }

    /// Reports a fault once for each instruction.
    fn report_fault(&mut self, kind: FaultKind, message: impl FnOnce() -> String) {
        if self.site.is_some_and(|site| self.faults.accept_site(kind, site.1)) {
            let message = format!("{}, {}", message(), self.describe_site());
            self.faults.faults.push(Fault { kind, message });
        }
    }

    fn defer_fault(&mut self, kind: FaultKind, message: impl FnOnce(&Self) -> String) {
        if self.site.is_some_and(|site| self.deferred_faults.accept_site(kind, site.1)) {
            let condition = "and the results depend on this or a similar load";
            let message = format!("{}, {condition}, {}", message(self), self.describe_site());
            self.deferred_faults.faults.push(Fault { kind, message });
        }
    }

    fn into_report(self) -> Report {
        let Memory { objects, buffers, lds_bytes, dynamic, .. } = self.memory;
        let mut arrays = BTreeMap::<String, Cycles>::new();
        let mut globals = BTreeMap::new();
        let (mut costs, mut accesses) = (Vec::from_iter(self.cycles), Vec::new());
        costs.sort_unstable_by_key(|&(_, (rank, _))| rank);
        for ((instruction, object, operation), (_, cost)) in costs {
            let (array, frames) = (objects[object].name.clone(), instruction.list_debug_frames());
            let total = arrays.entry(array.clone()).or_default();
            total.cycles += cost.cycles;
            total.ideal += cost.ideal;
            accesses.push(AccessCycles { array, frames, operation, cost });
        }
        for (index, object) in objects.iter().enumerate() {
            if !buffers.contains(&Some(index)) {
                let changed = object.contents().filter(|contents| contents.changed_bytes > 0);
                globals.extend(changed.map(|contents| (object.name.clone(), contents)));
            }
        }
        let buffers = buffers.iter().map(|&index| objects[index?].contents()).collect();
        Report {
            buffers,
            globals,
            faults: self.faults.faults,
            lds_bytes,
            dynamic_bytes: dynamic.map_or(0, |extent| extent.end - extent.start),
            highest_dynamic_byte: self.highest_dynamic_byte,
            arrays,
            accesses,
        }
    }
}
