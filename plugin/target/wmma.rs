//! NVIDIA's WMMA intrinsics. One base and one stride, which is the last argument and counts
//! elements, serve the whole warp.
//!
//! The PTX ISA leaves open which lane holds which element of a fragment. The distribution here is
//! the one that it specifies for `mma`, and the one that ptxas gives WMMA from sm_80 on. A fragment
//! consists of *blocks* of 8 rows: lane `l` holds one run of adjacent elements of row `l / 4`.
//!
//! Sources: the CUDA Programming Guide ("Warp Matrix Functions"), the PTX ISA ("Matrix Fragments
//! for mma"), LLVM's IntrinsicsNVVM.td, and the output of ptxas 13.

use itertools::iproduct;

/// A row is transferred in chunks of this size, which also divides the stride.
pub const CHUNK_BYTES: u32 = 16;
pub const BASE_ALIGNMENT: u32 = 32;
pub const BLOCK_ROWS: u32 = 8;
pub const LANES_PER_ROW: u32 = 4;
pub const REGISTER_BYTES: u32 = 4;
/// The first compute capability that has every `mma` shape of [`Product`].
pub const MIN_MMA_CAPABILITY: u32 = 80;
pub const INTRINSIC_PREFIX: &str = "llvm.nvvm.wmma.";

/// A load or store. The rows of a multiplicand run along K.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Fragment {
    pub is_store: bool,
    pub has_stride: bool,
    pub is_accumulator: bool,
    /// Whether its columns are contiguous in memory, and not its rows.
    pub is_transposed: bool,
    pub element_bytes: u32,
    row_count: u32,
    column_count: u32,
    /// The rows that one `mma` takes.
    rows_per_step: u32,
}

/// A `wmma.mma` as calls of `mma`.
#[derive(PartialEq, Eq, Debug)]
pub struct Product {
    pub intrinsic: String,
    /// The index of the first argument that is an accumulator register.
    pub first_accumulator: usize,
    /// In order of execution.
    pub steps: Vec<ProductStep>,
}

#[derive(PartialEq, Eq, Debug)]
pub struct ProductStep {
    /// The indices of the arguments that are its multiplicands.
    pub multiplicands: Vec<usize>,
    /// The indices of the accumulator registers that it updates.
    pub accumulators: std::ops::Range<usize>,
}

struct Shape {
    m: u32,
    n: u32,
    k: u32,
}

impl Shape {
    /// `mma` has 16 rows, so a product of 8 rows is computed as its transpose.
    fn is_swapped(&self) -> bool {
        self.m < self.n
    }
}

/// The shape, and the other dotted parts of the name.
fn split_name(symbol: &str) -> Option<(Shape, Vec<&str>)> {
    let mut parts = symbol.strip_prefix(INTRINSIC_PREFIX)?.strip_prefix('m')?.split('.');
    let sizes = parts.next()?.split(['n', 'k']).map(|text| text.parse::<u8>().ok().map(u32::from));
    let [m, n, k] = sizes.collect::<Option<Vec<_>>>()?[..] else { return None };
    Some((Shape { m, n, k }, parts.collect()))
}

fn get_element_bytes(element: &str) -> Option<u32> {
    match element {
        "s8" | "u8" => Some(1),
        "f16" | "bf16" => Some(2),
        "tf32" | "f32" | "s32" => Some(4),
        "f64" => Some(8),
        _ => None,
    }
}

/// `None` for another symbol, and for elements of less than a byte.
pub fn parse_fragment(symbol: &str) -> Option<Fragment> {
    let (shape, parts) = split_name(symbol)?;
    let [operation @ ("load" | "store"), matrix, order, ref rest @ ..] = parts[..] else {
        return None;
    };
    let has_stride = rest.first() == Some(&"stride");
    let (Shape { m, n, k }, is_swapped) = (&shape, shape.is_swapped());
    let (&row_count, &column_count, is_flipped) = match matrix {
        "a" => (m, k, false),
        "b" => (n, k, true),
        _ if is_swapped => (n, m, true),
        _ => (m, n, false),
    };
    let is_right_operand = matrix == if is_swapped { "a" } else { "b" };
    Some(Fragment {
        is_store: operation == "store",
        has_stride,
        is_accumulator: matches!(matrix, "c" | "d"),
        is_transposed: (order == "col") != is_flipped,
        element_bytes: get_element_bytes(rest.get(usize::from(has_stride))?)?,
        row_count,
        column_count,
        rows_per_step: if is_right_operand { BLOCK_ROWS } else { 2 * BLOCK_ROWS },
    })
}

impl Fragment {
    /// The number of contiguous runs in memory, and the bytes of each.
    pub fn get_lines(self) -> (u32, u32) {
        let (line_count, line_length) = self.orient(self.row_count, self.column_count);
        (line_count, line_length * self.element_bytes)
    }

    /// The line of an element in memory, and its index in that line.
    pub fn orient(self, row: u32, column: u32) -> (u32, u32) {
        if self.is_transposed { (column, row) } else { (row, column) }
    }

    /// Whether `mma` has operands of its shape, so that it consists of whole blocks.
    pub fn has_blocks(self) -> bool {
        self.element_bytes <= REGISTER_BYTES && self.row_count.is_multiple_of(self.rows_per_step)
    }

    /// The adjacent elements that a lane holds of one block.
    pub fn get_run_length(self) -> u32 {
        if self.is_accumulator { 2 } else { (REGISTER_BYTES / self.element_bytes).max(1) }
    }

    /// The first row and column of each block, in the order of the registers.
    pub fn list_blocks(self) -> Vec<(u32, u32)> {
        let list_starts = |end: u32, step: u32| (0..end).step_by(step as usize);
        let blocks = iproduct!(
            list_starts(self.row_count, self.rows_per_step),
            list_starts(self.column_count, LANES_PER_ROW * self.get_run_length()),
            list_starts(self.rows_per_step, BLOCK_ROWS)
        );
        blocks.map(|(first_row, column, row)| (first_row + row, column)).collect()
    }
}

/// The same instructions, in the same order, as ptxas selects, so that sums are rounded alike.
/// `None` for another symbol, and for types that `mma` lacks.
pub fn parse_product(symbol: &str) -> Option<Product> {
    let (shape, parts) = split_name(symbol)?;
    let ["mma", _, _, ref types @ ..] = parts[..] else { return None };
    // The suffix, the registers of a right operand and of an accumulator, and the steps along K.
    let (suffix, right_length, sum_length, depth) = match *types {
        ["f16", "f16"] => ("k16.row.col.f16.f16".into(), 2, 2, 1),
        ["f32", "f32"] => ("k16.row.col.f32.f32".into(), 2, 4, 1),
        ["bf16"] => ("k16.row.col.bf16".into(), 2, 4, 1),
        ["tf32"] => ("k4.row.col.tf32".into(), 1, 4, 2),
        [element @ ("s8" | "u8")] => (format!("k16.row.col.{element}"), 1, 4, 1),
        [element @ ("s8" | "u8"), "satfinite"] => {
            (format!("k16.row.col.satfinite.{element}"), 1, 4, 1)
        }
        _ => return None,
    };
    let is_half = matches!(types, ["f16" | "f32", _]);
    // An f16 multiplicand is repeated to fill 8 registers.
    let count_registers =
        |rows: u32| if is_half { 8 } else { (rows / BLOCK_ROWS) as usize * right_length * depth };
    let first_b = count_registers(shape.m);
    let (first_left, first_right) = if shape.is_swapped() { (first_b, 0) } else { (0, first_b) };
    let left_count = (shape.m.max(shape.n) / (2 * BLOCK_ROWS)) as usize;
    let right_count = (shape.m.min(shape.n) / BLOCK_ROWS) as usize;
    let select = |first: usize, index: usize, length: usize| {
        first + index * length..first + (index + 1) * length
    };
    let steps = iproduct!(0..depth, 0..left_count, 0..right_count).map(|(k, left, right)| {
        let left_registers = select(first_left, left * depth + k, 2 * right_length);
        let right_registers = select(first_right, right * depth + k, right_length);
        ProductStep {
            multiplicands: left_registers.chain(right_registers).collect(),
            accumulators: select(0, left * right_count + right, sum_length),
        }
    });
    Some(Product {
        intrinsic: format!("llvm.nvvm.mma.m16n8{suffix}"),
        first_accumulator: first_b + count_registers(shape.n),
        steps: steps.collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_follow_the_matrix_and_its_order() {
        for (suffix, expected) in [
            ("m16n16k16.load.a.row.stride.f16.p0", Some((16, 32))),
            ("m32n8k16.load.a.col.stride.bf16.p3", Some((16, 64))),
            ("m32n8k16.load.b.row.stride.f16.p0", Some((16, 16))),
            ("m8n32k16.store.d.row.stride.f32.p0", Some((8, 128))),
            ("m32n8k16.load.b.row.stride.s8.p0", Some((16, 8))),
            ("m16n16k16.load.a.row.f16.p0", Some((16, 32))),
            ("m8n8k32.load.a.row.stride.s4.p0", None),
            ("m16n16k16.mma.row.col.f32.f32", None),
        ] {
            let fragment = parse_fragment(&format!("{INTRINSIC_PREFIX}{suffix}"));
            assert_eq!(fragment.map(Fragment::get_lines), expected, "{suffix}");
        }
    }

    #[test]
    fn products_that_mma_lacks_have_no_steps() {
        for suffix in [
            "m16n16k16.mma.row.col.f32.f16",
            "m16n16k16.mma.row.col.f32.f32.satfinite",
            "m8n8k4.mma.row.col.f64",
            "m8n8k32.mma.row.col.s4",
        ] {
            assert_eq!(parse_product(&format!("{INTRINSIC_PREFIX}{suffix}")), None, "{suffix}");
        }
    }
}
