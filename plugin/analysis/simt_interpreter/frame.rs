//! The state of one call: its registers and the threads pending at each basic block.

use std::array::from_fn;
use std::ops::Range;

use super::arithmetic::{Certainty, LANES, LaneValue, Lanes, get_equal_mask};
use super::program::{BasicBlock, Edge, Program, Register, ZERO};

/// The step limit of an outermost loop. A nested loop has half the limit of its parent.
pub const MAX_LOOP_STEPS: usize = 4096;

pub struct Frame {
    pub values: Vec<Lanes>,
    pub certainties: Vec<Certainty>,
    /// For each basic block, the mask of threads that execute it next.
    pub pending: Vec<u64>,
    /// The subset of `pending` that its synthetic data selects. The rest is speculative.
    pub predicted: Vec<u64>,
    /// For each basic block, the last distance between its comparison operands.
    distances: Vec<u64>,
    pub return_value: LaneValue,
}

/// The state of the innermost loop.
#[derive(Clone)]
pub struct LoopState {
    pub blocks: Range<usize>,
    /// The loop is an irreducible region, which any of its blocks may enter.
    pub is_irreducible: bool,
    pub step_limit: usize,
    /// Every exit is taken, whatever its condition.
    pub is_last_iteration: bool,
    pub is_speculative: bool,
    pub has_uncertain_exit: bool,
    pub has_certain_exit: bool,
    pub remaining_iterations: Option<f32>,
}

impl LoopState {
    pub fn new() -> Self {
        Self {
            blocks: 0..usize::MAX,
            step_limit: 2 * MAX_LOOP_STEPS,
            is_irreducible: false,
            is_last_iteration: false,
            is_speculative: false,
            has_uncertain_exit: false,
            has_certain_exit: false,
            remaining_iterations: None,
        }
    }

    pub fn enter_loop(&self, blocks: Range<usize>) -> Self {
        let (step_limit, is_speculative) = (self.step_limit / 2, self.is_speculative);
        Self { blocks, step_limit, is_speculative, ..Self::new() }
    }
}

impl Frame {
    pub fn new(program: &Program, arguments: &[LaneValue], threads: u64) -> Self {
        let mut frame = Self {
            values: vec![[0; LANES]; program.register_count],
            certainties: vec![Certainty::Exact; program.register_count],
            pending: vec![0; program.blocks.len()],
            predicted: vec![0; program.blocks.len()],
            distances: vec![0; program.blocks.len()],
            return_value: ([0; LANES], Certainty::Guessed),
        };
        for &(register, value) in &program.constants {
            frame.values[register] = [value; LANES];
        }
        for (&register, &argument) in program.parameters.iter().zip(arguments) {
            frame.set(register, argument);
        }
        (frame.pending[0], frame.predicted[0]) = (threads, threads);
        frame
    }

    pub fn get(&self, register: Register) -> LaneValue {
        (self.values[register], self.certainties[register])
    }

    pub fn set(&mut self, register: Register, (lanes, certainty): LaneValue) {
        if register != ZERO {
            (self.values[register], self.certainties[register]) = (lanes, certainty);
        }
    }

    /// Threads that have exited a loop keep their phi values, and so recompute their last results.
    pub fn copy_masked(&mut self, to: Register, from: Register, threads: u64) {
        let (old, new) = (&self.values[to], &self.values[from]);
        self.values[to] = match threads {
            u64::MAX => *new,
            _ => from_fn(|lane| if threads >> lane & 1 == 1 { new[lane] } else { old[lane] }),
        };
        self.certainties[to] = self.certainties[from];
    }

    pub fn get_worst_certainty(&self, registers: impl IntoIterator<Item = Register>) -> Certainty {
        registers
            .into_iter()
            .map(|register| self.certainties[register])
            .fold(Certainty::Exact, Ord::max)
    }

    pub fn execute_branch(
        &mut self,
        program: &Program,
        index: usize,
        threads: u64,
        loop_state: &mut LoopState,
    ) {
        let BasicBlock { condition, comparison_operands, ref edges, .. } = program.blocks[index];
        // An irreducible region may include its exit blocks, so any choice in it may be an exit.
        let can_exit = (loop_state.is_irreducible && edges.len() > 1)
            || edges.iter().any(|edge| !loop_state.blocks.contains(&edge.target));
        // An equality with a guess reliably selects few threads, but it gives no trip count.
        let bounds = comparison_operands.filter(|_| can_exit).into_iter().flatten();
        let is_certain = self.get_worst_certainty(bounds.chain([condition])) <= Certainty::FromSize;
        loop_state.has_uncertain_exit |= can_exit && !is_certain;
        loop_state.has_certain_exit |= can_exit && is_certain;
        if can_exit
            && is_certain
            && let Some(sides) = comparison_operands
        {
            let [left, right] =
                sides.map(|side| self.values[side][threads.trailing_zeros() as usize]);
            let distance = left.abs_diff(right);
            let decrease =
                std::mem::replace(&mut self.distances[index], distance).saturating_sub(distance);
            // The distance grows again once the counter has passed its bound.
            let is_past_bound = loop_state.remaining_iterations.is_some_and(|count| count <= 1.0);
            let count = distance.checked_div(decrease).or(is_past_bound.then_some(0));
            loop_state.remaining_iterations = count.map(|count| count.min(1 << 16) as f32);
        }

        let predicted = std::mem::take(&mut self.predicted[index]) & threads;
        let is_data_dependent = self.certainties[condition] == Certainty::Scattered;
        let mut undecided = threads;
        for edge in edges {
            let matching =
                edge.case.map_or(u64::MAX, |case| get_equal_mask(&self.values[condition], case));
            let chosen = undecided & matching;
            undecided &= !matching;
            let is_forced = can_exit && loop_state.is_last_iteration;
            let taken_mask = if is_certain && !is_forced { chosen } else { threads };
            if taken_mask != 0 {
                let predicted =
                    predicted & if is_data_dependent && !is_forced { chosen } else { taken_mask };
                self.follow_edge(program, edge, taken_mask, predicted);
            }
        }
    }

    /// A thread that reaches a block by two edges keeps the phi values of the predicted edge.
    fn follow_edge(&mut self, program: &Program, edge: &Edge, taken_mask: u64, predicted: u64) {
        let pending = self.pending[edge.target];
        let merging = pending & taken_mask;
        let is_split = merging & (predicted ^ self.predicted[edge.target]) != 0;
        let if_ambiguous = if is_split { Certainty::Scattered } else { Certainty::Guessed };
        for (&(_, next), &value) in program.blocks[edge.target].phis.iter().zip(&edge.values) {
            let earlier = if pending == 0 { Certainty::Exact } else { self.certainties[next] };
            let is_ambiguous = merging != 0 && self.values[next] != self.values[value];
            let floor = if is_ambiguous { earlier.max(if_ambiguous) } else { earlier };
            self.copy_masked(next, value, taken_mask & !merging | predicted);
            self.certainties[next] = self.certainties[next].max(floor);
        }
        self.pending[edge.target] |= taken_mask;
        self.predicted[edge.target] |= predicted;
    }
}
