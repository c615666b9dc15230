//! Whether a loop may be unrolled, and how large the function then becomes.

use std::fmt;
use std::iter::successors;

use rustc_hash::FxHashMap;

use super::loops::MAX_LOOP_DEPTH;
use crate::ir::{Block, Function, Instruction, LoopInfo, ScalarEvolution, Value};
use crate::records::unroll_pragmas::UnrollPragmas;
use crate::target::ptx_scopes::has_unscoped_definition;

/// A larger bound is usually just the range of the counter's type.
const MAX_TRIP_COUNT: u32 = 1024;

/// Why a loop is not unrolled.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum UnrollRefusal {
    Pragma,
    Assembly,
    RuntimeTripCount,
    TooDeep,
}

impl fmt::Display for UnrollRefusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Pragma => formatter.write_str("has its unrolling limited by a pragma or a flag"),
            Self::Assembly => {
                formatter.write_str("has assembly that defines a name outside braces")
            }
            Self::RuntimeTripCount => {
                write!(formatter, "has no constant trip count of at most {MAX_TRIP_COUNT}")
            }
            Self::TooDeep => write!(formatter, "is nested more than {MAX_LOOP_DEPTH} deep"),
        }
    }
}

/// Loop headers, each with the number of copies to make of its body.
pub type UnrollCounts<'m> = FxHashMap<Block<'m>, u32>;

/// The loops of one function. Valid until its control flow changes.
pub struct LoopNest<'m> {
    function: Function<'m>,
    loop_info: LoopInfo<'m>,
    pub evolution: ScalarEvolution<'m>,
    /// For each header, the blocks of its loop and of the loops inside it.
    blocks: FxHashMap<Block<'m>, Vec<Block<'m>>>,
    pragmas: UnrollPragmas,
}

/// Whether the passes that unroll loops and expand copies may change `function`.
pub fn is_optimized_for_speed(function: Function) -> bool {
    let opt_outs = ["optnone", "optsize", "minsize"];
    !function.is_declaration() && !opt_outs.iter().any(|name| function.has_enum_attribute(name))
}

/// A trial could not tell the function's own arithmetic fences from those that it adds.
pub fn is_duplicable(function: Function) -> bool {
    !function.instructions().any(|i| i.is_non_duplicable() || i.is_arithmetic_fence())
}

impl<'m> LoopNest<'m> {
    pub fn new(function: Function<'m>) -> Self {
        let mut nest = Self {
            function,
            loop_info: LoopInfo::new(function),
            evolution: ScalarEvolution::new(function),
            blocks: FxHashMap::default(),
            pragmas: UnrollPragmas::new(function.module()),
        };
        let mut blocks = FxHashMap::<_, Vec<_>>::default();
        for block in function.blocks() {
            for header in nest.list_enclosing_headers(block) {
                blocks.entry(header).or_default().push(block);
            }
        }
        nest.blocks = blocks;
        nest
    }

    /// The headers of the loops around `block`, innermost first, up to the depth limit.
    pub fn list_enclosing_headers(&self, block: Block<'m>) -> impl Iterator<Item = Block<'m>> {
        let get_parent = |&header: &Block<'m>| self.loop_info.get_parent_header(header);
        successors(self.loop_info.get_header(block), get_parent).take(MAX_LOOP_DEPTH + 1)
    }

    pub fn is_header(&self, block: Block<'m>) -> bool {
        self.blocks.contains_key(&block)
    }

    pub fn has_parent(&self, header: Block<'m>) -> bool {
        self.loop_info.get_parent_header(header).is_some()
    }

    pub fn list_blocks(&self, header: Block<'m>) -> &[Block<'m>] {
        &self.blocks[&header]
    }

    /// The branches back to `header`.
    pub fn list_latches(&self, header: Block<'m>) -> impl Iterator<Item = Instruction<'m>> {
        let is_latch = move |block: &&Block<'m>| block.successors().any(|next| next == header);
        self.list_blocks(header).iter().filter(is_latch).map(|block| block.terminator())
    }

    /// The conditions of the branches that can leave the loop.
    pub fn list_exit_conditions(&self, header: Block<'m>) -> impl Iterator<Item = Value<'m>> {
        let is_outside = move |block| self.list_enclosing_headers(block).all(|h| h != header);
        let blocks = self.list_blocks(header).iter();
        let exiting = blocks.filter(move |block| block.successors().any(is_outside));
        exiting.filter_map(|block| block.terminator().condition())
    }

    /// The number of copies of its body that replace the loop. `RuntimeTripCount` means that
    /// nothing else forbids unrolling it.
    pub fn get_full_unroll_count(&mut self, header: Block<'m>) -> Result<u32, UnrollRefusal> {
        if self.list_enclosing_headers(header).count() > MAX_LOOP_DEPTH {
            return Err(UnrollRefusal::TooDeep);
        }
        if self.list_latches(header).any(|latch| self.pragmas.limits_unrolling(latch)) {
            return Err(UnrollRefusal::Pragma);
        }
        if self.list_blocks(header).iter().any(|&block| has_unique_assembly(block)) {
            return Err(UnrollRefusal::Assembly);
        }
        let count = self.evolution.get_max_trip_count(header);
        count.filter(|&count| count <= MAX_TRIP_COUNT).ok_or(UnrollRefusal::RuntimeTripCount)
    }

    /// Whether `count` copies of the body leave iterations over, for a second loop.
    pub fn needs_remainder(&mut self, header: Block<'m>, count: u32) -> bool {
        self.evolution.get_max_trip_count(header) != Some(count)
            && !self.evolution.get_trip_multiple(header).is_multiple_of(count)
    }

    /// The instructions that unrolling adds, before any of them is simplified.
    pub fn estimate_growth(&self, counts: &UnrollCounts<'m>) -> u64 {
        let get_growth = |block| {
            let factors = self.list_enclosing_headers(block).filter_map(|h| counts.get(&h));
            let copy_count = factors.fold(1u64, |all, &count| all.saturating_mul(count.into()));
            (copy_count - 1).saturating_mul(count_instructions(block))
        };
        self.function.blocks().map(get_growth).fold(0, u64::saturating_add)
    }
}

/// Whether ptxas would reject a second copy of `block` in its function.
pub fn has_unique_assembly(block: Block) -> bool {
    let mut templates =
        block.instructions().filter_map(|instruction| instruction.as_call()?.asm_text());
    templates.any(|template| has_unscoped_definition(&template))
}

/// Without the fences that a trial adds.
pub fn count_instructions(block: Block) -> u64 {
    block.instructions().filter(|instruction| !instruction.is_arithmetic_fence()).count() as u64
}
