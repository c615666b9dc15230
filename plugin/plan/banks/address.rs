//! Builds the arithmetic that maps a symbolic offset through a layout, as a DAG with common
//! subexpressions shared.
//!
//! For every offset inside the array, the result equals `Layout::map_offset`. As much of the
//! offset's constant as known bits allow is added after the map, so that accesses with one base
//! share their arithmetic and keep their immediate offsets. An offset adds a number of nodes that
//! is linear in its terms.
//!
//! For example, with 4 bytes of padding after every 128, `128 * y + 4 * x + 256` with `x < 32` and
//! a bounded `y` becomes the base `132 * y + 4 * x` and the constant 264, with no division.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::layout::{
    FOLDED_PITCH_BYTES, Layout, MAX_PITCH_BIT, Map, RuntimeSwizzle, XorTerm, apply_swizzle,
};
use crate::model::launch::Input;
use crate::model::offset::{Offset, Term, maximum};
use crate::target::cost_model::CostModel;

/// A constant of at least this magnitude is added to the base, so that the base of an in-bounds
/// offset is always a small signed number.
const CONSTANT_LIMIT: u32 = 1 << 20;

/// A wrapping 32-bit operation.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Operation {
    Add,
    Multiply,
    And,
    Xor,
    /// Arithmetic.
    ShiftRight,
    /// Unsigned.
    Divide,
    Subtract,
    ShiftLeft,
    /// Signed.
    Maximum,
    /// The trailing zeros of the operands' bitwise OR, which is never zero.
    TrailingZeros,
}

pub type NodeId = usize;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Node {
    Leaf(u32),
    Input(Input),
    Constant(u32),
    Binary(Operation, NodeId, NodeId),
    /// `if value < limit { below } else { value }`, unsigned.
    IfBelow {
        value: NodeId,
        limit: u32,
        below: NodeId,
    },
}

/// A byte offset into the new array. Both parts are signed, and their sum does not overflow.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Address {
    pub base: NodeId,
    pub constant: u32,
}

/// Expressions, each stored once and after its operands.
#[derive(Default)]
pub struct AddressDag {
    pub nodes: IndexSet<Node, FxBuildHasher>,
    /// Nodes before this index are too far back in the function to keep live in registers.
    pub first_reusable_node: NodeId,
    /// For each node, whether it depends on a leaf.
    has_leaf: Vec<bool>,
}

impl AddressDag {
    /// Maps `offset` through `layout`. An offset just outside the array stays near it, since a
    /// kernel may load from there and discard the value.
    pub fn address(&mut self, layout: &Layout, offset: &Offset) -> Address {
        if offset.terms.is_empty() && !matches!(layout.map, Map::Keyed { .. } | Map::Runtime(_)) {
            let is_mapped = offset.constant < CONSTANT_LIMIT;
            let constant =
                if is_mapped { layout.map_offset(offset.constant) } else { offset.constant };
            return Address { base: self.build_constant(0), constant };
        }
        let is_small = (offset.constant as i32).unsigned_abs() < CONSTANT_LIMIT;
        let unknown = Offset::unknown();
        let (folded, offset) =
            if is_small { (None, offset) } else { (Some(self.build_offset(offset)), &unknown) };
        let build_base = |dag: &mut Self| folded.unwrap_or_else(|| dag.build_sum(&offset.terms));
        match layout.map {
            Map::Identity => Address { base: build_base(self), constant: offset.constant },
            Map::Padded { row, gap } => {
                let base = build_base(self);
                self.map_rows(base, offset, row, row + gap, None)
            }
            Map::Transposed { row, rows } => {
                let base = build_base(self);
                self.map_rows(base, offset, row, layout.granule, Some(rows))
            }
            Map::Swizzled { ref xor_terms, tail } => {
                let end = maximum(&offset.terms).map(|max| max.wrapping_add(offset.constant));
                match tail {
                    Some(tail) if end.is_none_or(|end| end >= tail) => {
                        let base = build_base(self);
                        self.map_swizzled_below(base, offset, xor_terms, tail, layout.granule)
                    }
                    _ => self.map_swizzled(folded, offset, xor_terms, false),
                }
            }
            Map::Keyed { ref xor_terms } => self.map_swizzled(folded, offset, xor_terms, true),
            Map::Runtime(swizzle) => self.map_at_run_time(folded, offset, swizzle, layout.granule),
        }
    }

    /// Builds `offset` without mapping it.
    pub fn build_offset(&mut self, offset: &Offset) -> NodeId {
        let base = self.build_sum(&offset.terms);
        self.build_operation(Operation::Add, base, offset.constant)
    }

    /// Maps rows of `row` bytes to a stride of `row_step`. If `rows` is given, the array is
    /// transposed, and `row_step` is the size of an element.
    fn map_rows(
        &mut self,
        base: NodeId,
        offset: &Offset,
        row: u32,
        row_step: u32,
        rows: Option<u32>,
    ) -> Address {
        use Operation::*;
        let (element, column_scale) = rows.map_or((1, 1), |rows| (row_step, rows));
        let constant_rows = (offset.constant as i32).div_euclid(row as i32) as u32;
        let column = (offset.constant as i32).rem_euclid(row as i32) as u32;

        // Wrapping keeps only the powers of two among a sum's divisors.
        let cannot_wrap = maximum(&offset.terms).is_some();
        let step = |term: &Term| {
            if cannot_wrap {
                term.scale.unbounded_shl(term.possible_ones.trailing_zeros())
            } else {
                term.alignment()
            }
        };
        let (row_terms, column_terms): (Vec<Term>, Vec<Term>) =
            offset.terms.iter().partition(|term| step(term).is_multiple_of(row));
        let divisor = offset.terms.iter().map(step).fold(row, gcd);
        let last_column = maximum(&column_terms).unwrap_or(row);
        let keeps_elements = divisor.is_multiple_of(element);
        let stays_in_row = keeps_elements && last_column.min(row - divisor) + column < row;
        let hoisted = match (stays_in_row, keeps_elements) {
            (true, _) => column,
            (false, true) => column % divisor,
            (false, false) => column % gcd(divisor, element),
        };
        let element_offset = hoisted % element;
        let constant = constant_rows
            .wrapping_mul(row_step)
            .wrapping_add((hoisted - element_offset) * column_scale + element_offset);

        let counts_rows = |term: &Term| cannot_wrap && term.scale.is_multiple_of(row);
        let rescale = |term: &Term| {
            if counts_rows(term) {
                Term { scale: (term.scale / row).wrapping_mul(row_step), ..*term }
            } else {
                Term { scale: term.scale.wrapping_mul(column_scale), ..*term }
            }
        };
        let is_separable = cannot_wrap && row_terms.iter().all(counts_rows);
        if is_separable && keeps_elements && last_column + column < row {
            let terms: Vec<_> = offset.terms.iter().map(rescale).collect();
            return Address { base: self.build_sum(&terms), constant };
        }

        // Terms that count whole rows stay out of the division, so a loop over rows can hoist it.
        let (whole_rows, rest): (Vec<Term>, Vec<Term>) =
            offset.terms.iter().partition(|term| counts_rows(term));
        let base = if whole_rows.is_empty() { base } else { self.build_sum(&rest) };

        // Division is unsigned, so a base that may be negative is first moved up by whole rows.
        let needs_bias = !row.is_power_of_two() && !cannot_wrap;
        let bias = if needs_bias { CONSTANT_LIMIT.div_ceil(row) } else { 0 };
        let base = self.build_operation(Add, base, column - hoisted + bias * row);
        let index = if row.is_power_of_two() {
            self.build_operation(ShiftRight, base, row.ilog2())
        } else {
            self.build_operation(Divide, base, row)
        };
        // With `column = base - index * row`, this is `index * row_step + column * spread`.
        let unit = if keeps_elements { 1 } else { element };
        let units = self.build_operation(ShiftRight, base, unit.ilog2());
        let parts = [
            self.build_operation(Multiply, units, unit * column_scale),
            self.build_operation(Multiply, index, row_step.wrapping_sub(row * column_scale)),
        ];
        let mut mapped = self.add_nodes(parts);
        if !keeps_elements {
            let element_offset = self.build_operation(And, base, element - 1);
            mapped = self.intern_node(Node::Binary(Xor, mapped, element_offset));
        }
        let whole_rows = self.build_sum(&whole_rows.iter().map(rescale).collect::<Vec<_>>());
        Address {
            base: self.add_nodes([mapped, whole_rows]),
            constant: constant.wrapping_sub(bias * row_step),
        }
    }

    /// A swizzle is linear in the bits: where `a` and `b` share none, `a + b` goes to
    /// `swizzle(a) ^ swizzle(b)`.
    fn map_swizzled(
        &mut self,
        folded: Option<NodeId>,
        offset: &Offset,
        xor_terms: &[XorTerm],
        has_key: bool,
    ) -> Address {
        let sources =
            xor_terms.iter().fold(0, |bits, xor_term| bits | xor_term.field << xor_term.shift);
        let low = offset.constant & (u32::MAX >> sources.leading_zeros());
        let (disjoint, ones) = match offset.base_ones() {
            ones if ones & low == 0 => (low, ones),
            _ => (low % offset.base_alignment(), !(offset.base_alignment() - 1)),
        };
        let (row, column) = self.split_base(folded, offset, low - disjoint, sources);
        let flipped = if has_key {
            self.build_keyed_terms(row, xor_terms, ones)
        } else {
            self.build_xor_terms(row, row, xor_terms, ones)
        };
        let flipped = self.build_xor(flipped, column);
        let read_bits = if has_key { u32::MAX } else { ones };
        let flipped_ones = xor_terms.iter().fold(ones, |bits, term| bits | term.apply(read_bits));
        let image = apply_swizzle(xor_terms, disjoint);
        let base = self.build_operation(Operation::Xor, flipped, image & flipped_ones);
        let constant = offset.constant.wrapping_sub(low).wrapping_add(image & !flipped_ones);
        // A tile that is written and later read has a base for each row. The back end would keep
        // them all live in between, unless the later expressions differ from the earlier ones.
        if base != flipped
            && base < self.first_reusable_node
            && constant & (flipped_ones | 1 << 31) == 0
        {
            let base =
                self.build_operation(Operation::Xor, flipped, image & flipped_ones | constant);
            return Address { base, constant: 0 };
        }
        Address { base, constant }
    }

    /// Builds the base plus `constant` as two parts with no bit in common, of which the second has
    /// none of `sources`. A loop over a row's columns can then hoist the swizzle of the row.
    fn split_base(
        &mut self,
        folded: Option<NodeId>,
        offset: &Offset,
        constant: u32,
        sources: u32,
    ) -> (NodeId, NodeId) {
        if let Some(base) = folded {
            return (self.build_operation(Operation::Add, base, constant), self.build_constant(0));
        }
        let get_ones = |terms: &[Term]| Offset { terms: terms.into(), constant: 0 }.base_ones();
        let (mut columns, mut rows): (Vec<Term>, Vec<Term>) = offset
            .terms
            .iter()
            .partition(|&&term| get_ones(&[term]) < 1 << sources.trailing_zeros());
        let row_ones = match constant {
            0 => get_ones(&rows),
            _ => u32::MAX << (get_ones(&rows) | constant).trailing_zeros(),
        };
        if get_ones(&columns) & (row_ones | sources) != 0 {
            (rows, columns) = (offset.terms.to_vec(), Vec::new());
        }
        let row = self.build_sum(&rows);
        (self.build_operation(Operation::Add, row, constant), self.build_sum(&columns))
    }

    fn map_at_run_time(
        &mut self,
        folded: Option<NodeId>,
        offset: &Offset,
        swizzle: RuntimeSwizzle,
        granule: u32,
    ) -> Address {
        use Operation::*;
        let block_bytes = 1 << swizzle.block_bit;
        let disjoint = offset.constant % offset.base_alignment().min(block_bytes);
        let (row, column) =
            self.split_base(folded, offset, offset.constant - disjoint, !(block_bytes - 1));
        let (shifts, mask) = self.build_parameters(swizzle, granule);
        let build_bits = |dag: &mut Self, value: NodeId| {
            shifts.iter().fold(dag.build_constant(0), |bits, &shift| {
                let shifted = dag.intern_node(Node::Binary(ShiftRight, value, shift));
                dag.build_xor(bits, shifted)
            })
        };
        let mut bits = build_bits(self, row);
        if swizzle.has_key {
            let size = self.intern_node(Node::Input(Input::Size));
            let key = build_bits(self, size);
            bits = self.build_xor(bits, key);
        }
        let bits = self.intern_node(Node::Binary(And, bits, mask));
        let flipped = self.build_xor(row, bits);
        let flipped = self.build_xor(flipped, column);
        let constant = disjoint % granule;
        Address { base: self.build_operation(Xor, flipped, disjoint - constant), constant }
    }

    /// The swizzle's shifts and its mask.
    fn build_parameters(&mut self, swizzle: RuntimeSwizzle, granule: u32) -> (Vec<NodeId>, NodeId) {
        use Operation::*;
        let RuntimeSwizzle { block_bit, low_bit, is_folded, .. } = swizzle;
        let [period, low_bit, bank_bits] = match low_bit {
            Some(low) => [block_bit - low, low, (1 << block_bit) - (1 << low)]
                .map(|n| self.build_constant(n)),
            None => {
                let width = self.intern_node(Node::Input(Input::Width));
                let period = self.build_operation(TrailingZeros, width, (1 << block_bit) / granule);
                let [block_bit, block_bytes, one] =
                    [block_bit, 1 << block_bit, 1].map(|n| self.build_constant(n));
                let low_bit = self.intern_node(Node::Binary(Subtract, block_bit, period));
                let low_bytes = self.intern_node(Node::Binary(ShiftLeft, one, low_bit));
                [period, low_bit, self.intern_node(Node::Binary(Subtract, block_bytes, low_bytes))]
            }
        };
        let pitch = self.intern_node(Node::Input(Input::Pitch));
        if is_folded {
            let shifts = vec![period, self.build_operation(Multiply, period, 2)];
            let remainder = self.build_operation(And, pitch, FOLDED_PITCH_BYTES - 1);
            let below = self.build_operation(Subtract, remainder, 1);
            let enabled = self.build_operation(ShiftRight, below, 31);
            return (shifts, self.intern_node(Node::Binary(And, bank_bits, enabled)));
        }
        let pitch_bit = self.build_operation(TrailingZeros, pitch, 1 << MAX_PITCH_BIT);
        let source_bit = self.build_operation(Maximum, pitch_bit, block_bit);
        let one = self.build_constant(1);
        let power = self.intern_node(Node::Binary(ShiftLeft, one, pitch_bit));
        let below_pitch = self.build_operation(Subtract, power, 1);
        let shift = self.intern_node(Node::Binary(Subtract, source_bit, low_bit));
        (vec![shift], self.intern_node(Node::Binary(And, bank_bits, below_pitch)))
    }

    fn build_xor(&mut self, left: NodeId, right: NodeId) -> NodeId {
        match (self.nodes[left], self.nodes[right]) {
            (_, Node::Constant(0)) => left,
            (Node::Constant(0), _) => right,
            _ => self.intern_node(Node::Binary(Operation::Xor, left, right)),
        }
    }

    fn map_swizzled_below(
        &mut self,
        base: NodeId,
        offset: &Offset,
        xor_terms: &[XorTerm],
        limit: u32,
        granule: u32,
    ) -> Address {
        let constant = offset.constant % offset.base_alignment().min(granule);
        let value = self.build_operation(Operation::Add, base, offset.constant - constant);
        let below = self.build_xor_terms(value, value, xor_terms, u32::MAX);
        Address { base: self.intern_node(Node::IfBelow { value, limit, below }), constant }
    }

    /// XORs the terms of `value` into `initial`. Omits those that read only bits outside `ones`,
    /// which are known to be zero.
    fn build_xor_terms(
        &mut self,
        initial: NodeId,
        value: NodeId,
        xor_terms: &[XorTerm],
        ones: u32,
    ) -> NodeId {
        let live_terms = xor_terms.iter().filter(|xor_term| xor_term.apply(ones) != 0);
        live_terms.fold(initial, |flipped, xor_term| {
            let shifted = self.build_operation(Operation::ShiftRight, value, xor_term.shift);
            let bits = self.build_flipped_bits(shifted, xor_term);
            self.build_xor(flipped, bits)
        })
    }

    /// [`Self::build_xor_terms`] of `value`, with the key. A term with several copies masks its
    /// field in an instruction of its own, whose third operand takes that term's key for free.
    fn build_keyed_terms(&mut self, value: NodeId, xor_terms: &[XorTerm], ones: u32) -> NodeId {
        let (fused, others): (Vec<XorTerm>, Vec<XorTerm>) =
            xor_terms.iter().partition(|term| term.copies > 1 && term.apply(ones) != 0);
        let (size, zero) = (self.intern_node(Node::Input(Input::Size)), self.build_constant(0));
        let mut flipped = self.build_xor_terms(value, value, &others, ones);
        for term in &fused {
            let [shifted, key] =
                [value, size].map(|n| self.build_operation(Operation::ShiftRight, n, term.shift));
            let shifted = self.build_xor(shifted, key);
            let bits = self.build_flipped_bits(shifted, term);
            flipped = self.build_xor(flipped, bits);
        }
        let key = self.build_xor_terms(zero, size, &others, u32::MAX);
        self.build_xor(flipped, key)
    }

    fn build_flipped_bits(&mut self, shifted: NodeId, xor_term: &XorTerm) -> NodeId {
        let field = self.build_operation(Operation::And, shifted, xor_term.field);
        let bits = self.build_operation(Operation::Multiply, field, xor_term.copies);
        let needs_mask = (xor_term.field * xor_term.copies) & !xor_term.mask != 0;
        if needs_mask { self.build_operation(Operation::And, bits, xor_term.mask) } else { bits }
    }

    fn build_sum(&mut self, terms: &[Term]) -> NodeId {
        let mut product = |term: &Term| {
            let leaf = self.intern_node(Node::Leaf(term.leaf));
            self.build_operation(Operation::Multiply, leaf, term.scale)
        };
        let products: Vec<_> = terms.iter().map(&mut product).collect();
        self.add_nodes(products)
    }

    fn add_nodes(&mut self, parts: impl IntoIterator<Item = NodeId>) -> NodeId {
        let zero = self.build_constant(0);
        let parts = parts.into_iter().filter(|&part| part != zero);
        parts
            .reduce(|sum, part| self.intern_node(Node::Binary(Operation::Add, sum, part)))
            .unwrap_or(zero)
    }

    fn build_operation(&mut self, operation: Operation, value: NodeId, constant: u32) -> NodeId {
        use Operation::*;
        match (operation, self.nodes[value], constant) {
            (Add | Xor | ShiftRight, _, 0) | (Multiply, _, 1) => value,
            (Multiply, Node::Constant(0), _) | (Multiply, _, 0) => self.build_constant(0),
            _ => {
                let constant = self.build_constant(constant);
                self.intern_node(Node::Binary(operation, value, constant))
            }
        }
    }

    fn build_constant(&mut self, value: u32) -> NodeId {
        self.intern_node(Node::Constant(value))
    }

    fn intern_node(&mut self, node: Node) -> NodeId {
        let (index, is_new) = self.nodes.insert_full(node);
        if is_new {
            self.has_leaf.push(match node {
                Node::Leaf(_) | Node::IfBelow { .. } => true,
                Node::Input(_) | Node::Constant(_) => false,
                Node::Binary(_, left, right) => self.has_leaf[left] || self.has_leaf[right],
            });
        }
        index
    }

    /// The instruction count of the nodes from index `first` on.
    pub fn count_instructions_since(&self, first: NodeId, model: &CostModel) -> f32 {
        let count_instructions = |node: &Node| match node {
            Node::Leaf(_) | Node::Input(_) | Node::Constant(_) => 0.0,
            Node::Binary(Operation::Multiply | Operation::And, ..) => model.fused_instructions,
            Node::Binary(Operation::Divide, ..) => model.division_instructions,
            Node::Binary(..) => model.simple_instructions,
            Node::IfBelow { .. } => model.select_instructions,
        };
        let per_access = (first..self.nodes.len()).filter(|&node| !self.is_launch_constant(node));
        per_access.map(|node| count_instructions(&self.nodes[node])).sum()
    }

    /// Whether the node depends on no leaf, so that it is computed once at a function's entry.
    pub fn is_launch_constant(&self, node: NodeId) -> bool {
        !self.has_leaf[node]
    }
}

fn gcd(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { gcd(b, a % b) }
}
