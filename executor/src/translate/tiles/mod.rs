//! Tile instructions: matrix operations and transfers in which a whole wave takes part.

mod amdgcn;
mod fragment;
mod nvidia;

pub use nvidia::Qualifiers;

use super::function::{Builder, Operands};
use crate::code::{MemoryOperand, Op, Operand, WaveFunction};
use fragment::Fragment;

/// The address of a tile instruction, which the hardware requires to be aligned to `align`.
fn create_tile_operand(pointer: Operand, align: u64, is_shared: bool) -> MemoryOperand {
    MemoryOperand { pointer, align, is_shared, is_tile: true }
}

impl Builder<'_, '_> {
    fn emit_collective(
        &mut self,
        inputs: Operands,
        output_count: usize,
        function: WaveFunction,
    ) -> Operands {
        let outputs: Vec<_> = (0..output_count).map(|_| self.register()).collect();
        let results = outputs.iter().copied().map(Operand::Register).collect();
        self.ops.push(Op::Collective { inputs, outputs, function });
        results
    }

    /// Output `index` of `lane` is the input that `get_source` gives as `(lane, index)`.
    fn permute_lanes(
        &mut self,
        inputs: Operands,
        output_count: usize,
        get_source: impl Fn(usize, usize) -> (usize, usize),
    ) -> Operands {
        let sources: Vec<usize> = (0..self.linker.target.wave_size * output_count)
            .map(|output| get_source(output / output_count, output % output_count))
            .map(|(lane, index)| lane * inputs.len() + index)
            .collect();
        self.emit_collective(
            inputs,
            output_count,
            Box::new(move |values| sources.iter().map(|&source| values[source]).collect()),
        )
    }

    /// D = A * B + C, where `elements` lists those of A, B and C. B is stored as N rows of K.
    /// Sums are computed in double precision, and rounded after each `depth` products.
    fn multiply_fragments(
        &mut self,
        [a, b, c, d]: [Fragment; 4],
        elements: Operands,
        depth: usize,
        saturates: bool,
    ) -> Operands {
        let (input_count, output_count) = (elements.len(), d.lane_length);
        let function: WaveFunction = Box::new(move |values| {
            let gather = |fragment: &Fragment, first: usize| {
                fragment.gather_matrix(|lane, index| values[lane * input_count + first + index])
            };
            let (left, right) = (gather(&a, 0), gather(&b, a.lane_length));
            let addends = gather(&c, a.lane_length + b.lane_length);
            let compute_element = |&position: &usize| {
                let row = &left[position / d.column_count * a.column_count..][..a.column_count];
                let column = &right[position % d.column_count * a.column_count..];
                let (mut sum, mut encoded) = (addends[position], 0);
                for (row, column) in row.chunks(depth).zip(column.chunks(depth)) {
                    let products = row.iter().zip(column).map(|(x, y)| x * y);
                    encoded = d.element.encode(sum + products.sum::<f64>(), saturates);
                    sum = d.element.decode(encoded);
                }
                encoded
            };
            d.positions.iter().map(compute_element).collect()
        });
        self.emit_collective(elements, output_count, function)
    }
}
