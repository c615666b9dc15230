//! Describes a region's accesses as [`Site`]s, with all that is proved of their offsets.

use indexmap::IndexSet;
use itertools::{Either, Itertools};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::analysis::affine::{AffineExpr, AffineOffsets};
use crate::analysis::expansion::{
    Expansion, MAX_INLINE_BYTES, is_block_operation, is_indivisible, is_short,
};
use crate::analysis::loops::Loops;
use crate::analysis::matrices::get_matrix;
use crate::analysis::pointer::flow::{CallContext, Flow};
use crate::analysis::pointer::underlying::get_underlying_objects;
use crate::analysis::pointer::uses::{Access, PointerUse, classify_use};
use crate::analysis::regions::Region;
use crate::analysis::simt_interpreter::Sample;
use crate::analysis::value_range::{GuardedCopy, ValueRanges};
use crate::ir::{
    AtomicOrdering, Instruction, Metadata, Module, Opcode, Type, TypeKind, Use, Value,
};
use crate::model::access::{Request, Site, Width};
use crate::model::offset::{Offset, Term};
use crate::target::banks::{AccessKind, MAX_ACCESS_BYTES, WORD_BYTES};
use crate::target::memory_operations::{Effect, MemoryBuiltin};

/// Names a value of a function, or one that the expansion of a block operation will add to it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum ValueId<'m> {
    Existing(Value<'m>),
    /// The load or store of one chunk.
    Chunk {
        call: Instruction<'m>,
        is_store: bool,
        index: u32,
    },
    LoopCounter(Instruction<'m>),
}

#[derive(Default)]
pub struct AccessSites<'m> {
    pub sites: Vec<Site>,
    /// For each site, the access that it is, or is a chunk of.
    pub accesses: Vec<Access<'m>>,
    /// For each site, its instruction.
    pub ids: Vec<ValueId<'m>>,
    /// By [`Term::leaf`].
    pub leaves: IndexSet<ValueId<'m>, FxBuildHasher>,
    /// The block operations whose chunks are sites.
    pub expansions: Vec<(Access<'m>, Expansion)>,
    site_indices: FxHashMap<(Instruction<'m>, u32), usize>,
    sequence: u32,
}

/// The facts about one flow of a region.
pub struct FlowFacts<'a, 'm> {
    pub flow: &'a Flow<'m>,
    pub offsets: AffineOffsets<'m>,
    ranges: ValueRanges<'a, 'm>,
    loops: Loops<'m>,
    static_bytes: Option<u32>,
}

impl<'a, 'm> FlowFacts<'a, 'm> {
    pub fn new(
        region: &'a Region<'m>,
        context: &CallContext<'m>,
        guarded: Option<&'a GuardedCopy<'m>>,
    ) -> Self {
        let (function, flow) = (context.function, &region.flows[context]);
        let mut ranges = ValueRanges::new(function, guarded);
        let offsets = AffineOffsets::new(function.module(), flow, &region.members, &mut ranges);
        let static_bytes = region.extent.get_static_bytes();
        Self { flow, offsets, ranges, loops: Loops::new(function), static_bytes }
    }
}

impl<'m> AccessSites<'m> {
    /// The sites of all flows, with one site for each operand of a block operation.
    pub fn from_region(region: &Region<'m>, guarded: Option<&GuardedCopy<'m>>) -> Self {
        let mut sites = Self::default();
        for context in region.flows.keys() {
            sites.add_flow(&mut FlowFacts::new(region, context, guarded), false);
        }
        sites
    }

    /// The sites of one flow, with one site for each chunk of a block operation.
    pub fn from_expanded_flow(facts: &mut FlowFacts<'_, 'm>) -> Self {
        let mut sites = Self::default();
        sites.add_flow(facts, true);
        sites
    }

    fn add_flow(&mut self, facts: &mut FlowFacts<'_, 'm>, should_expand: bool) {
        self.number_leaves_by_depth(facts);
        // For each new site, the first access of its sequence: if that runs, so do the others.
        let mut sequence_starts = Vec::new();
        let (first_site, mut previous) = (self.sites.len(), None);
        for accesses in facts.flow.accesses.chunk_by(|a, b| a.instruction == b.instruction) {
            let instruction = accesses[0].instruction;
            let start = match previous {
                Some((last, start)) if is_straight_line(last, instruction) => start,
                _ => {
                    self.sequence += 1;
                    instruction
                }
            };
            previous = Some((instruction, start));
            let first_new = self.sites.len();
            if should_expand && is_block_operation(&accesses[0]) {
                self.add_chunks(accesses, facts);
            } else {
                for (index, access) in accesses.iter().enumerate() {
                    self.sequence += u32::from(index > 0 && !is_transparent(instruction));
                    let offset = self.describe_offset(access, facts);
                    let is_in_loop = facts.loops.contain(instruction.block());
                    self.add_whole_access(*access, offset, is_in_loop);
                }
            }
            self.bound_leaves_by_stores(first_new, start, facts);
            sequence_starts.resize(self.sites.len() - first_site, start);
        }
        for (site, start) in self.sites[first_site..].iter_mut().zip(sequence_starts) {
            narrow_terms(&mut site.offset, |leaf| match self.leaves[leaf as usize] {
                ValueId::Existing(value) => facts.ranges.get_bound_at(value, start),
                _ => None,
            });
        }
    }

    /// Terms are summed in the order of their leaves, so the loop-invariant part of a sum can be
    /// hoisted if its leaves come first.
    fn number_leaves_by_depth(&mut self, facts: &mut FlowFacts<'_, 'm>) {
        let sums = facts.flow.accesses.iter().map(|access| facts.offsets.get_access_offset(access));
        let leaves = sums.flat_map(|sum| sum.terms).map(|(leaf, _)| leaf).unique();
        let leaves = leaves.sorted_by_cached_key(|&leaf| facts.loops.get_depth(leaf));
        self.leaves.extend(leaves.map(ValueId::Existing));
    }

    /// A store lies inside its region. A load need not, since the kernel may discard its value.
    fn bound_leaves_by_stores(
        &mut self,
        first_site: usize,
        start: Instruction<'m>,
        facts: &mut FlowFacts<'_, 'm>,
    ) {
        let Some(region_bytes) = facts.static_bytes else { return };
        for index in first_site..self.sites.len() {
            let (access, site) = (self.accesses[index], &self.sites[index]);
            let is_chunk_store = matches!(self.ids[index], ValueId::Chunk { is_store: true, .. });
            let is_store = is_chunk_store || access.instruction.opcode() == Opcode::Store;
            let Some(limit) = region_bytes.checked_sub(site.bytes).filter(|_| is_store) else {
                continue;
            };
            let limits = site.offset.get_leaf_limits(limit).collect_vec();
            if is_chunk_store && !is_short(&access) {
                // The loop may run no iteration, so these hold only inside it.
                let get_limit = |leaf| limits.iter().find(|limit| limit.0 == leaf).map(|l| l.1);
                for site in &mut self.sites[first_site..] {
                    narrow_terms(&mut site.offset, get_limit);
                }
                continue;
            }
            for (leaf, maximum) in limits {
                if let ValueId::Existing(value) = self.leaves[leaf as usize] {
                    facts.ranges.add_bound(value, maximum, start);
                }
            }
        }
    }

    /// `accesses` are those of one block operation.
    fn add_chunks(&mut self, accesses: &[Access<'m>], facts: &mut FlowFacts<'_, 'm>) {
        let call = accesses[0].instruction;
        let expansion = Expansion::new(&accesses[0], &mut facts.ranges);
        let (chunk_sizes, loads_first) = match expansion {
            Expansion::Vector => (vec![accesses[0].bytes.unwrap_or(0) as u32], false),
            Expansion::Inline { ref chunk_sizes, loads_first } => {
                (chunk_sizes.clone(), loads_first)
            }
            Expansion::Loop { chunk_bytes } => (vec![chunk_bytes], false),
        };
        let mut chunks = Vec::new();
        for access in accesses {
            let mut start = 0;
            for (index, &bytes) in (0..).zip(&chunk_sizes) {
                chunks.push((access, access.effect == Effect::Write, index, start, bytes));
                start += bytes;
            }
        }
        chunks.sort_by_key(|&(_, is_store, index, ..)| (loads_first && is_store, index, is_store));
        let is_loop = matches!(expansion, Expansion::Loop { .. });
        for (access, is_store, index, start, bytes) in chunks {
            let mut offset = self.describe_offset(access, facts).plus(start);
            if is_loop {
                let counter = self.leaves.insert_full(ValueId::LoopCounter(call)).0 as u32;
                let max_length = facts.ranges.get_maximum(call.operand(2));
                let maximum =
                    max_length.map_or(u32::MAX, |length| (length / bytes).saturating_sub(1));
                offset.terms.push(Term::new(counter, bytes, u32::MAX).with_max_value(maximum));
                offset.terms.sort_unstable_by_key(|term| term.leaf);
            }
            let alignment = access.alignment.min(bytes.min(MAX_ACCESS_BYTES).into()) as u32;
            let is_vector = expansion == Expansion::Vector;
            let site = Site {
                offset,
                bytes,
                alignment,
                scalar_bytes: get_scalar_bytes(access)
                    .max(if is_vector { 1 } else { WORD_BYTES })
                    .min(bytes),
                kind: get_access_kind(access),
                width: Width::Free,
                matrix: None,
                is_in_loop: is_loop || facts.loops.contain(call.block()),
                sequence: self.sequence,
            };
            self.add_site(site, *access, ValueId::Chunk { call, is_store, index });
        }
        self.expansions.push((accesses[0], expansion));
    }

    fn add_whole_access(&mut self, access: Access<'m>, offset: Offset, is_in_loop: bool) -> usize {
        // A matrix is alone in its sequence, so that no merge moves an access across its rows.
        let matrix = get_matrix(access.instruction);
        self.sequence += u32::from(matrix.is_some());
        let max_bytes =
            if is_block_operation(&access) { MAX_INLINE_BYTES } else { u32::MAX.into() };
        // A 12-byte read cannot state that it lies within one unit of 16.
        let alignment = match access.builtin {
            Some(MemoryBuiltin::TransposingRead { bytes: 12 }) => {
                access.alignment.max(offset.alignment().into())
            }
            _ => access.alignment,
        };
        let site = Site {
            offset,
            bytes: access.bytes.unwrap_or(WORD_BYTES.into()).min(max_bytes) as u32,
            alignment: alignment.min(MAX_ACCESS_BYTES.into()) as u32,
            scalar_bytes: get_scalar_bytes(&access),
            kind: get_access_kind(&access),
            width: get_width(&access),
            matrix,
            is_in_loop,
            sequence: self.sequence,
        };
        self.sequence += u32::from(matrix.is_some());
        self.add_site(site, access, ValueId::Existing(*access.instruction))
    }

    /// Returns the index of the access's first site.
    fn add_site(&mut self, site: Site, access: Access<'m>, id: ValueId<'m>) -> usize {
        self.sites.push(site);
        self.accesses.push(access);
        self.ids.push(id);
        let key = (access.instruction, access.operand);
        *self.site_indices.entry(key).or_insert(self.sites.len() - 1)
    }

    fn describe_offset(&mut self, access: &Access<'m>, facts: &mut FlowFacts<'_, 'm>) -> Offset {
        let expression = facts.offsets.get_access_offset(access);
        let mut offset = self.number_leaves(&expression, facts);
        narrow_terms(&mut offset, |leaf| match self.leaves[leaf as usize] {
            ValueId::Existing(value) => facts.ranges.get_maximum(value),
            _ => None,
        });
        offset
    }

    /// The expression as plain data, with the known bits of its leaves.
    pub fn number_leaves(&mut self, sum: &AffineExpr<'m>, facts: &mut FlowFacts<'_, 'm>) -> Offset {
        let mut offset = Offset { constant: sum.constant as u32, ..Offset::default() };
        for &(leaf, scale) in sum.terms.iter().filter(|&&(_, scale)| scale as u32 != 0) {
            let number = self.leaves.insert_full(ValueId::Existing(leaf)).0 as u32;
            offset.terms.push(Term::new(
                number,
                scale as u32,
                facts.ranges.get_possible_ones(leaf),
            ));
        }
        offset.terms.sort_unstable_by_key(|term| term.leaf);
        offset
    }

    /// The requests of samples from a member that starts at `start`. An access that is not yet a
    /// site becomes one of which nothing is known.
    pub fn list_requests(&mut self, samples: &[Sample<'m>], start: u32) -> Vec<Request> {
        let build_request = |sample: &Sample<'m>| {
            let &Sample { access, weight, is_data_dependent, scenario, .. } = sample;
            let known = self.site_indices.get(&(access.instruction, access.operand)).copied();
            let site = known.unwrap_or_else(|| {
                self.sequence += 1;
                self.add_whole_access(access, Offset::unknown(), false)
            });
            let mut lanes = sample.lanes.clone();
            lanes.iter_mut().for_each(|(_, offset)| *offset += start);
            let unknown_loops = sample.unknown_loops.clone();
            Request { site, lanes, weight, is_data_dependent, scenario, unknown_loops }
        };
        let requests = samples.iter().map(build_request).collect_vec();
        let expand =
            |request: Request| match (self.sites[request.site].matrix, request.lanes.first()) {
                (Some(matrix), Some(&(_, base))) => {
                    let parts = matrix.list_requests(base).into_iter();
                    Either::Left(parts.map(move |lanes| Request { lanes, ..request.clone() }))
                }
                _ => Either::Right(std::iter::once(request)),
            };
        requests.into_iter().flat_map(expand).collect()
    }
}

fn narrow_terms(offset: &mut Offset, mut get_maximum: impl FnMut(u32) -> Option<u32>) {
    for term in &mut offset.terms {
        *term = term.with_max_value(get_maximum(term.leaf).unwrap_or(u32::MAX));
    }
}

/// The value that a load reads or a store writes.
pub fn get_accessed_value(access: Instruction<'_>) -> Value<'_> {
    if access.opcode() == Opcode::Store { access.operand(0) } else { *access }
}

fn get_access_kind(access: &Access) -> AccessKind {
    match access.effect {
        Effect::Read if matches!(access.builtin, Some(MemoryBuiltin::MatrixLoad { .. })) => {
            AccessKind::MatrixRead
        }
        Effect::Read => AccessKind::Read,
        Effect::Write => AccessKind::Write,
        Effect::Update => AccessKind::Atomic,
    }
}

/// The optimiser turns aligned 64-bit stores into a fill, a copy or a store of two 32-bit integers,
/// so each of those counts as holding such scalars.
fn get_scalar_bytes(access: &Access) -> u32 {
    let bytes = match access.instruction.opcode() {
        Opcode::Load | Opcode::Store => {
            let ty = get_accessed_value(access.instruction).ty();
            let module = access.instruction.function().module();
            let is_wide_scalar =
                module.store_size_of(ty) == 8 && may_be_wide_scalar(access.instruction);
            if is_wide_scalar { 8 } else { module.store_size_of(ty.elements().0) }
        }
        _ if access.vector_index().is_some() => access.alignment,
        _ if access.alignment >= 8 && may_hold_wide_scalars(access) => 8,
        _ => 1,
    };
    if bytes.is_power_of_two() { bytes.min(8) as u32 } else { 1 }
}

/// Whether an 8-byte vector may be a scalar of the source. Type-based alias metadata names the
/// source's type, except for a union or a vector, where only vectors of floats are exempt.
fn may_be_wide_scalar(access: Instruction) -> bool {
    let source_type = access.metadata("tbaa").and_then(|tag| tag.operands().get(1)?.as_node());
    let fields = source_type.map(|ty| ty.operands()).unwrap_or_default();
    match fields.first().and_then(Metadata::as_str) {
        None | Some("omnipotent char") => {
            get_accessed_value(access).ty().elements().0.kind() != TypeKind::Float
        }
        Some(name) => !matches!(name, "int" | "short" | "float"),
    }
}

/// False if the array's declared type shows none, or `!tbaa.struct`, which lists each field's
/// offset, size and type.
pub fn may_hold_wide_scalars(block_operation: &Access) -> bool {
    let is_wide_field = |field: &[Metadata]| {
        field.get(1).and_then(Metadata::as_unsigned).is_none_or(|size| size >= 8)
    };
    let is_narrow_array = |object: Value| {
        object
            .as_variable()
            .is_some_and(|array| has_only_narrow_scalars(array.module(), array.value_type()))
    };
    let fields = block_operation.instruction.metadata("tbaa.struct");
    fields.is_none_or(|fields| fields.operands().chunks(3).any(is_wide_field))
        && !get_underlying_objects(block_operation.pointer()).all(is_narrow_array)
}

/// Bytes do not count, since they are storage for any type.
fn has_only_narrow_scalars<'m>(module: Module<'m>, ty: Type<'m>) -> bool {
    match ty.parts()[..] {
        [] => ty.is_sized() && matches!(module.store_size_of(ty), 2 | 4),
        ref parts => parts.iter().all(|&part| has_only_narrow_scalars(module, part)),
    }
}

fn get_width(access: &Access) -> Width {
    if is_block_operation(access) {
        return Width::Splittable;
    } else if !is_plain(access.instruction) {
        return Width::Fixed;
    }
    match get_accessed_value(access.instruction).ty().elements().0.kind() {
        TypeKind::Integer { bits: 8 | 16 | 32 | 64 | 128 } | TypeKind::Float => Width::Free,
        _ => Width::Fixed,
    }
}

/// A load or store that orders nothing.
fn is_plain(instruction: Instruction) -> bool {
    matches!(instruction.opcode(), Opcode::Load | Opcode::Store)
        && !instruction.is_volatile()
        && instruction.ordering() == Some(AtomicOrdering::NotAtomic)
}

/// Whether the instruction orders no memory, and always continues to the next. A region's address
/// does not escape, so an access that is not one of its sites is to other memory.
fn is_transparent(instruction: Instruction) -> bool {
    if is_plain(instruction) || !instruction.has_side_effects() {
        return true;
    }
    let mut operands = 0..instruction.as_call().map_or(0, |call| call.argument_count());
    let pointer = operands.find(|&index| instruction.operand(index).ty().address_space().is_some());
    match pointer.map(|operand| classify_use(Use { user: *instruction, operand })) {
        Some(PointerUse::Accesses(access)) => {
            is_block_operation(&access) && is_short(&access) && !is_indivisible(&access)
        }
        _ => false,
    }
}

/// Whether all instructions from `first` to `last` are transparent.
fn is_straight_line<'m>(first: Instruction<'m>, last: Instruction<'m>) -> bool {
    let get_next = |&i: &Instruction<'m>| if i == last { None } else { i.next() };
    first.block() == last.block()
        && std::iter::successors(Some(first), get_next).all(is_transparent)
}
