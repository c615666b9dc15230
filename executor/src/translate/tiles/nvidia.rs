//! `cp.async`, `ldmatrix`, `stmatrix`, `mma` and `wmma`, from the PTX ISA. Intrinsics and inline
//! assembly share this code; data operands are 32-bit registers.

use super::create_tile_operand;
use super::fragment::{ElementType, Fragment};
use crate::code::{Op, Operand, Query, ZERO, total};
use crate::llvm::Value;
use crate::memory::{ADDRESS_BITS, address, offset_pointer};
use crate::protocol::FaultKind;
use crate::scalar::{Scalar, Word, signed};
use crate::translate::function::{Builder, Operands, get_element_type, list_fields};
use anyhow::{Context, Result, bail, ensure};

const WARP_SIZE: usize = 32;
/// A matrix of `ldmatrix` has 8 rows of 8 16-bit elements.
const MATRIX_SIDE: usize = 8;
const ROW_BYTES: usize = 16;
const WMMA_BASE_ALIGN: usize = 32;
const HALF: ElementType = ElementType::Float(Scalar::Half);
const FLOAT: ElementType = ElementType::Float(Scalar::Float);
const FLAGS: [&str; 24] = [
    "sync",
    "aligned",
    "shared",
    "global",
    "trans",
    "x1",
    "x2",
    "x4",
    "b16",
    "b8",
    "row",
    "col",
    "stride",
    "satfinite",
    "load",
    "store",
    "mma",
    "a",
    "b",
    "c",
    "d",
    "p0",
    "p1",
    "p3",
];

/// The dotted parts of a matrix instruction's name after the first, in any order.
pub struct Qualifiers<'a> {
    flags: Vec<&'a str>,
    /// M, N and K. `ldmatrix` has no K.
    shape: Vec<usize>,
    types: Vec<ElementType>,
}

impl<'a> Qualifiers<'a> {
    pub fn parse(parts: &[&'a str]) -> Result<Self> {
        let mut result = Self { flags: Vec::new(), shape: Vec::new(), types: Vec::new() };
        for &part in parts {
            if FLAGS.contains(&part) {
                result.flags.push(part);
            } else if let Some(element) = ElementType::from_name(part) {
                result.types.push(element);
            } else {
                let sizes = part.strip_prefix('m').and_then(|sizes| {
                    sizes
                        .split(['n', 'k'])
                        .map(|size| size.parse::<u8>().ok().map(usize::from))
                        .collect()
                });
                result.shape =
                    sizes.with_context(|| format!("qualifier .{part} is not supported"))?;
            }
        }
        Ok(result)
    }

    pub fn contains(&self, flag: &str) -> bool {
        self.flags.contains(&flag)
    }

    fn get_matrix_count(&self) -> Result<usize> {
        ensure!(
            self.shape == [MATRIX_SIDE; 2] && self.contains("b16"),
            "only .m8n8.b16 is supported"
        );
        let count = [1, 2, 4].into_iter().find(|count| self.contains(&format!("x{count}")));
        count.context("a qualifier .x1, .x2 or .x4 is missing")
    }

    /// The element types of A, B, C and D. Only `mma` in assembly always names all four.
    fn get_operand_types(&self) -> Result<[ElementType; 4]> {
        let integer = ElementType::Signed(32);
        Ok(match self.types[..] {
            [d, a, b, c] => [a, b, c, d],
            [d @ ElementType::Float(_), c] => [HALF, HALF, c, d],
            [a, b] => [a, b, integer, integer],
            [a @ (ElementType::Float(_) | ElementType::Tf32)] => [a, a, FLOAT, FLOAT],
            [a] => [a, a, integer, integer],
            _ => bail!("{} type qualifiers are not supported", self.types.len()),
        })
    }

    /// The layout of `mma`: each 4 lanes share a row, and registers step through blocks of 8 rows,
    /// downwards first within the rows of one `mma`. `wmma`'s layout is unspecified, so it gets the
    /// one that ptxas gives it on sm_80 and later: the same, transposed if M is less than N, and
    /// repeated to fill the 8 registers of an f16 multiplicand.
    fn create_fragment(
        &self,
        matrix: &str,
        element: ElementType,
        is_wmma: bool,
    ) -> Result<Fragment> {
        let [m, n, k] = self.shape[..] else { bail!("a shape .mMnNkK is missing") };
        let per_register = 32 / element.bits() as usize;
        let (rows, columns, run_length, step_rows) = match (matrix, m < n) {
            ("a", _) => (m, k, per_register, 16),
            ("b", false) => (n, k, per_register, 8),
            ("b", true) => (n, k, per_register, 16),
            (_, false) => (m, n, 2, 16),
            (_, true) => (n, m, 2, 16),
        };
        let length = rows * columns / WARP_SIZE;
        let is_tiled =
            length > 0 && rows.is_multiple_of(8) && columns.is_multiple_of(4 * run_length);
        ensure!(is_tiled, "shape m{m}n{n}k{k} is not supported for this type");
        let is_multiplicand = matches!(matrix, "a" | "b");
        let lane_length = if is_wmma && element == HALF && is_multiplicand { 16 } else { length };
        let (height, width) = (step_rows.min(rows) / 8, columns / (4 * run_length));
        let is_flipped = m < n && !is_multiplicand;
        let size = if is_flipped { [columns, rows] } else { [rows, columns] };
        Ok(Fragment::new(element, size, [WARP_SIZE, lane_length], |lane, index| {
            let block = index % length / run_length;
            let row = (block / (height * width) * height + block % height) * 8 + lane / 4;
            let column = (block / height % width * 4 + lane % 4) * run_length + index % run_length;
            if is_flipped { (column, row) } else { (row, column) }
        }))
    }
}

/// A `wmma` matrix in memory, as the per-lane chunks that transfer it. A line is a row of a
/// row-major matrix or a column of a column-major one.
///
/// Chunks are the 16-byte rows of `ldmatrix`. Each lane transfers its own elements instead
/// if they have 32 bits, or have 8 and are transposed.
#[derive(Clone, Copy)]
struct WmmaStorage {
    line_count: usize,
    line_length: usize,
    element_bytes: usize,
    chunk_length: usize,
    /// Whether a line is a column of the `Fragment`.
    is_transposed: bool,
}

impl WmmaStorage {
    fn new(qualifiers: &Qualifiers) -> Result<(Self, Fragment)> {
        let matrix = ["a", "b", "c", "d"].into_iter().find(|name| qualifiers.contains(name));
        let (Some(matrix), &[element]) = (matrix, &qualifiers.types[..]) else {
            bail!("a wmma load or store needs a matrix name and one type");
        };
        ensure!(element.bits() >= 8, "wmma on {}-bit elements is not supported", element.bits());
        let fragment = qualifiers.create_fragment(matrix, element, true)?;
        let is_transposed = qualifiers.contains("col") != (matrix == "b");
        let (rows, columns) = (fragment.row_count, fragment.column_count);
        let (line_count, line_length) =
            if is_transposed { (columns, rows) } else { (rows, columns) };
        let element_bytes = element.bits() as usize / 8;
        let chunk_length = line_length.min(ROW_BYTES / element_bytes);
        ensure!(line_count.is_multiple_of(8), "wmma on {line_count} rows is not supported");
        Ok((Self { line_count, line_length, element_bytes, chunk_length, is_transposed }, fragment))
    }

    fn get_chunk_count(self) -> usize {
        self.line_count * self.line_length / self.chunk_length
    }

    /// A chunk's line, and the index of its first element in that line.
    fn locate_chunk(self, chunk: usize) -> (usize, usize) {
        (chunk % self.line_count, chunk / self.line_count * self.chunk_length)
    }

    /// The position in the `Fragment` of element `index` of all the chunks of `lane`.
    fn get_position(self, lane: usize, index: usize) -> usize {
        let chunk = index / self.chunk_length * WARP_SIZE + lane;
        let (line, first) = self.locate_chunk(chunk % self.get_chunk_count());
        let offset = first + index % self.chunk_length;
        if self.is_transposed {
            offset * self.line_count + line
        } else {
            line * self.line_length + offset
        }
    }

    /// The line of a position in the `Fragment`, and its index in that line.
    fn locate_element(self, position: usize) -> (usize, usize) {
        if self.is_transposed {
            (position % self.line_count, position / self.line_count)
        } else {
            (position / self.line_length, position % self.line_length)
        }
    }

    fn compute_pointer(self, base: Word, stride: Word, (line, first): (usize, usize)) -> Word {
        let index = line as i128 * signed(stride, 32) + first as i128;
        offset_pointer(base, index * self.element_bytes as i128, ADDRESS_BITS)
    }

    fn get_lane_length(self) -> usize {
        self.get_chunk_count().div_ceil(WARP_SIZE) * self.chunk_length
    }
}

impl Builder<'_, '_> {
    /// `parts` is the intrinsic's name after `llvm.nvvm`.
    pub fn translate_nvvm_tile(&mut self, call: Value, parts: &[&str]) -> Result<Operands> {
        let arguments = call.arguments();
        if let ["cp", "async", rest @ ..] = parts {
            let inputs = arguments.iter().map(|&argument| self.operand(argument));
            match (rest, &inputs.collect::<Result<Operands>>()?[..]) {
                (["commit", "group"], []) => self.ops.push(Op::CommitCopies),
                (["wait", "group"], &[count]) => self.ops.push(Op::WaitCopies { count }),
                (["wait", "all"], []) => self.wait_for_all_copies(),
                (
                    ["ca" | "cg", "shared", "global", size, ..],
                    &[to, from, ref source_bytes @ ..],
                ) => {
                    self.copy_async(to, from, size.parse()?, source_bytes.first().copied())?;
                }
                _ => bail!("this asynchronous copy is not supported"),
            }
            return Ok(Vec::new());
        }
        let qualifiers = Qualifiers::parse(&parts[1..])?;
        let mut inputs = Vec::new();
        for argument in arguments {
            let (values, ty) = (self.operands(argument)?, get_element_type(argument)?);
            let is_pointer = matches!(ty, Scalar::Pointer { .. });
            inputs.extend(if is_pointer {
                values
            } else {
                self.resize_elements(&values, ty.bits(), 32)
            });
        }
        let registers = if parts[0] == "mma" || qualifiers.contains("mma") {
            self.multiply_matrices(parts[0], &qualifiers, &inputs)?
        } else {
            let stride = inputs.pop_if(|_| qualifiers.contains("stride"));
            let (&pointer, data) = inputs.split_first().context("the pointer is missing")?;
            self.transfer_matrices(parts[0], &qualifiers, pointer, data, stride)?
        };
        Ok(self.repack(&registers, 32, call.ty()))
    }

    /// Copies `source_bytes`, by default `bytes`, and fills the rest of `bytes` with zeros.
    pub fn copy_async(
        &mut self,
        to: Operand,
        from: Operand,
        bytes: u64,
        source_bytes: Option<Operand>,
    ) -> Result<()> {
        ensure!([4, 8, 16].contains(&bytes), "cp.async copies 4, 8 or 16 bytes, not {bytes}");
        let source_bytes = source_bytes.unwrap_or(Operand::Constant(bytes.into()));
        let fits =
            self.compute(&[source_bytes], total(move |[size, ..]| (size <= bytes.into()).into()));
        self.require(fits, FaultKind::Promise, "cp.async's source size exceeds its copy size");
        let (to, from) =
            (create_tile_operand(to, bytes, true), create_tile_operand(from, bytes, false));
        self.ops.push(Op::TileCopy { to, from, bytes, source_bytes, is_async: true });
        Ok(())
    }

    pub fn wait_for_all_copies(&mut self) {
        self.ops.extend([Op::CommitCopies, Op::WaitCopies { count: ZERO }]);
    }

    /// `mma` or `wmma.mma`, on the registers of A, B and C.
    pub fn multiply_matrices(
        &mut self,
        opcode: &str,
        qualifiers: &Qualifiers,
        mut registers: &[Operand],
    ) -> Result<Operands> {
        let [a, b, c, d] = qualifiers.get_operand_types()?;
        let create =
            |matrix, element| qualifiers.create_fragment(matrix, element, opcode == "wmma");
        let fragments = [create("a", a)?, create("b", b)?, create("c", c)?, create("d", d)?];
        let mut elements = Vec::new();
        for fragment in &fragments[..3] {
            let bits = fragment.element.bits();
            let packed = registers.split_off(..fragment.lane_length * bits as usize / 32);
            elements.extend(self.resize_elements(packed.context("too few registers")?, 32, bits));
        }
        ensure!(registers.is_empty(), "{} registers too many", registers.len());
        // ptxas computes a tf32 `wmma` as two products of depth 4.
        let is_split = opcode == "wmma" && a == ElementType::Tf32;
        let (depth, saturates) =
            (if is_split { 4 } else { usize::MAX }, qualifiers.contains("satfinite"));
        let result = self.multiply_fragments(fragments, elements, depth, saturates);
        Ok(self.resize_elements(&result, d.bits(), 32))
    }

    /// Loads and returns registers, or stores `data`. Only `wmma` has a `stride`, in elements.
    pub fn transfer_matrices(
        &mut self,
        opcode: &str,
        qualifiers: &Qualifiers,
        pointer: Operand,
        data: &[Operand],
        stride: Option<Operand>,
    ) -> Result<Operands> {
        if opcode == "wmma" {
            return self.transfer_wmma(qualifiers, pointer, data, stride);
        }
        if opcode == "ldmatrix" && qualifiers.shape == [ROW_BYTES; 2] && qualifiers.contains("b8") {
            return Ok(self.load_byte_matrices(pointer, 1 + usize::from(qualifiers.contains("x2"))));
        }
        // Lanes 8i to 8i+7 address the rows of matrix i. Register i of lane l holds elements
        // 2(l%4) and 2(l%4)+1 of row l/4, or with `.trans` of that column.
        let (count, is_transposed) = (qualifiers.get_matrix_count()?, qualifiers.contains("trans"));
        let orient = |row, column| if is_transposed { (column, row) } else { (row, column) };
        let (location, fields) =
            (create_tile_operand(pointer, ROW_BYTES as u64, true), list_fields(MATRIX_SIDE, 16));
        if opcode == "ldmatrix" {
            let rows = self.restrict_to_first_lanes(count * MATRIX_SIDE, |builder| {
                builder.load(location, &fields, false)
            });
            let elements = self.permute_lanes(rows, 2 * count, |lane, index| {
                let (row, column) = orient(lane / 4, lane % 4 * 2 + index % 2);
                (index / 2 * MATRIX_SIDE + row, column)
            });
            return Ok(self.resize_elements(&elements, 16, 32));
        }
        ensure!(data.len() == count, "stmatrix.x{count} is given {} registers", data.len());
        let elements = self.resize_elements(data, 32, 16);
        let rows = self.permute_lanes(elements, MATRIX_SIDE, |lane, index| {
            let (row, column) = orient(lane % MATRIX_SIDE, index);
            (row * 4 + column / 2, lane / MATRIX_SIDE % count * 2 + column % 2)
        });
        self.restrict_to_first_lanes(count * MATRIX_SIDE, |builder| {
            builder.store(location, &fields, &rows, false)
        });
        Ok(Vec::new())
    }

    /// `ldmatrix.m16n16.trans.b8`. Lanes 16i to 16i+15 address the rows of matrix i. Lane l gets 4
    /// consecutive elements of its columns l/4 and l/4 + 8.
    fn load_byte_matrices(&mut self, pointer: Operand, count: usize) -> Operands {
        let location = create_tile_operand(pointer, ROW_BYTES as u64, true);
        let rows = self.restrict_to_first_lanes(count * ROW_BYTES, |builder| {
            builder.load(location, &list_fields(ROW_BYTES, 8), false)
        });
        let elements = self.permute_lanes(rows, 8 * count, |lane, index| {
            (index / 8 * ROW_BYTES + lane % 4 * 4 + index % 4, index / 4 % 2 * 8 + lane / 4)
        });
        self.resize_elements(&elements, 8, 32)
    }

    fn transfer_wmma(
        &mut self,
        qualifiers: &Qualifiers,
        base: Operand,
        data: &[Operand],
        stride: Option<Operand>,
    ) -> Result<Operands> {
        let (storage, fragment) = WmmaStorage::new(qualifiers)?;
        let stride = stride.unwrap_or(Operand::Constant(storage.line_length as Word));
        self.check_wmma_operands(storage, base, stride);
        let (bits, lane_length) = (fragment.element.bits(), storage.get_lane_length());
        let is_store = qualifiers.contains("store");
        let is_complete = data.len() * 32 == fragment.lane_length * bits as usize;
        ensure!(!is_store || is_complete, "wmma.store is given {} registers", data.len());
        if bits == 32 || (bits == 8 && storage.is_transposed) {
            let elements = self.transfer_wmma_elements(storage, &fragment, [base, stride], data);
            return Ok(self.resize_elements(&elements, bits, 32));
        }
        let mut chunks = Vec::new();
        if is_store {
            let (elements, owners) = (self.resize_elements(data, 32, bits), fragment.list_owners());
            chunks = self.permute_lanes(elements, lane_length, |lane, index| {
                owners[storage.get_position(lane, index)]
            });
        }
        let (lane, fields) =
            (self.query(Query::Lane, ZERO), list_fields(storage.chunk_length, bits));
        for first_chunk in (0..storage.get_chunk_count()).step_by(WARP_SIZE) {
            let get_pointer = total(move |[base, stride, lane]| {
                let start = storage.locate_chunk(first_chunk + lane as usize);
                storage.compute_pointer(base, stride, start)
            });
            let pointer = self.compute(&[base, stride, lane], get_pointer);
            let align = (storage.chunk_length * storage.element_bytes) as u64;
            let location = create_tile_operand(pointer, align, false);
            self.restrict_to_first_lanes(storage.get_chunk_count() - first_chunk, |builder| {
                if is_store {
                    let values = &chunks[first_chunk / WARP_SIZE * storage.chunk_length..];
                    builder.store(location, &fields, values, false);
                } else {
                    chunks.extend(builder.load(location, &fields, false));
                }
            });
        }
        if is_store {
            return Ok(Vec::new());
        }
        let mut sources = vec![(0, 0); storage.line_count * storage.line_length];
        for lane in (0..WARP_SIZE).rev() {
            for index in 0..lane_length {
                sources[storage.get_position(lane, index)] = (lane, index);
            }
        }
        let elements = self.permute_lanes(chunks, fragment.lane_length, |lane, index| {
            sources[fragment.positions[lane * fragment.lane_length + index]]
        });
        Ok(self.resize_elements(&elements, bits, 32))
    }

    /// One access for each element of a lane, or for each pair that is adjacent in memory. It is a
    /// load if `data` is empty.
    fn transfer_wmma_elements(
        &mut self,
        storage: WmmaStorage,
        fragment: &Fragment,
        [base, stride]: [Operand; 2],
        data: &[Operand],
    ) -> Operands {
        let is_paired = storage.locate_element(fragment.positions[1]) == (0, 1);
        let (length, lane) = (1 + usize::from(is_paired), self.query(Query::Lane, ZERO));
        let (fields, mut loaded) = (list_fields(length, fragment.element.bits()), Vec::new());
        for index in (0..fragment.lane_length).step_by(length) {
            let positions = fragment.positions[index..].iter().step_by(fragment.lane_length);
            let starts: Vec<_> = positions.map(|&at| storage.locate_element(at)).collect();
            let get_pointer = total(move |[base, stride, lane]| {
                storage.compute_pointer(base, stride, starts[lane as usize])
            });
            let pointer = self.compute(&[base, stride, lane], get_pointer);
            let location =
                create_tile_operand(pointer, (storage.element_bytes * length) as u64, false);
            match data {
                [] => loaded.extend(self.load(location, &fields, false)),
                _ => self.store(location, &fields, &data[index..], false),
            }
        }
        loaded
    }

    /// The CUDA programming guide's rules, relaxed for lines that are shorter than the alignment.
    fn check_wmma_operands(&mut self, storage: WmmaStorage, base: Operand, stride: Operand) {
        let line_bytes = storage.line_length * storage.element_bytes;
        let (base_align, stride_align) =
            (line_bytes.min(WMMA_BASE_ALIGN), line_bytes.min(ROW_BYTES));
        let is_aligned = self.compute(
            &[base, stride],
            total(move |[base, stride, _]| {
                let is_base_aligned = address(base).is_multiple_of(base_align as u64);
                (is_base_aligned
                    && (stride as usize * storage.element_bytes).is_multiple_of(stride_align))
                .into()
            }),
        );
        let message = format!(
            "wmma needs a base aligned to {base_align} bytes and a stride to {stride_align}"
        );
        self.require(is_aligned, FaultKind::Alignment, &message);
        let first = self.permute_lanes(vec![base, stride], 2, |_, index| (0, index));
        for (value, first) in [base, stride].into_iter().zip(first) {
            let is_equal =
                self.compute(&[value, first], total(|[a, b, _]| (address(a) == address(b)).into()));
            self.require(
                is_equal,
                FaultKind::Promise,
                "wmma's base or stride differs between lanes",
            );
        }
    }

    fn restrict_to_first_lanes<T>(
        &mut self,
        lane_count: usize,
        build: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let lane = self.query(Query::Lane, ZERO);
        let condition =
            self.compute(&[lane], total(move |[lane, ..]| (lane < lane_count as Word).into()));
        let first_op = self.ops.len();
        let result = build(self);
        self.predicate_ops(first_op, condition);
        result
    }
}
