//! Finds how the source indexes a shared array, which decides what a suggestion has to change.
//!
//! `tile[y][x]` follows a change of the declaration, but `(&tile[0][0])[y * 32 + x]` does not. The
//! optimiser turns both into the same code, so this runs early: after SROA, and before inlining and
//! instruction combining. The result only shapes suggestions; no rewrite depends on it.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::analysis::call_sites::as_direct_call;
use crate::analysis::pointer::assembly::is_assembly_conversion;
use crate::analysis::pointer::derivation::is_pointer_mask;
use crate::analysis::pointer::uses::{Access, PointerUse, UseWalk, classify_use};
use crate::analysis::shared_memory::find_references;
use crate::analysis::value_range::ValueRanges;
use crate::ir::{Call, Function, Instruction, Opcode, Type, TypeKind, Use, Value, Variable};
use crate::records::source_usage::SourceUsage;
use crate::support::graph::collect_reachable;
use crate::target::Arch;
use crate::target::banks::MAX_ACCESS_BYTES;

/// The size of a `double4`.
const MAX_VECTOR_BYTES: u64 = 32;

/// An array's declared dimensions and element.
pub struct ArrayShape<'m> {
    /// The array's type, then each inner array type. Empty for a struct or a scalar.
    pub array_types: Vec<Type<'m>>,
    pub element: Type<'m>,
}

impl<'m> ArrayShape<'m> {
    pub fn new(ty: Type<'m>) -> Self {
        let mut shape = Self { array_types: Vec::new(), element: ty };
        while let TypeKind::Array { element, .. } = shape.element.kind() {
            shape.array_types.push(std::mem::replace(&mut shape.element, element));
        }
        shape
    }
}

/// How an address was derived from the array.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Default)]
struct Derivation {
    has_variable_row: bool,
    has_variable_column: bool,
    /// Pointer arithmetic has moved it.
    is_moved: bool,
    /// It has crossed a call.
    is_passed: bool,
}

struct UsageFinder<'r, 'm> {
    variable: Variable<'m>,
    shape: ArrayShape<'m>,
    /// 0 unless the array has several dimensions.
    row_bytes: u64,
    walk: UseWalk<'m, Derivation>,
    ranges: &'r mut FxHashMap<Function<'m>, ValueRanges<'m, 'm>>,
    /// For each function, the calls that pass it the address, and the addresses that it returns.
    calls: FxHashMap<Function<'m>, (Vec<Call<'m>>, Vec<Derivation>)>,
    usage: SourceUsage,
}

/// `ranges` is a cache for one module.
pub fn find_source_usage<'m>(
    variable: Variable<'m>,
    ranges: &mut FxHashMap<Function<'m>, ValueRanges<'m, 'm>>,
) -> SourceUsage {
    let shape = ArrayShape::new(variable.value_type());
    let row = shape.array_types.last().filter(|_| shape.array_types.len() > 1);
    let references = find_references(*variable).instructions.into_iter();
    let locations = references.filter_map(|user| user.list_source_frames().into_iter().next());
    let first_use = locations.min_by_key(|location| location.line);
    let mut finder = UsageFinder {
        variable,
        row_bytes: row.map_or(0, |&row| variable.module().size_of(row)),
        shape,
        walk: UseWalk::new([variable.value()], Derivation::default()),
        ranges,
        calls: FxHashMap::default(),
        usage: SourceUsage {
            first_use: first_use.map(|first| (first.path.to_string_lossy().into(), first.line)),
            access_alignment: Some(1),
            ..SourceUsage::default()
        },
    };
    while let Some((used, derivation)) = finder.walk.next_use() {
        finder.visit(used, derivation);
    }
    let mut usage = finder.usage;
    usage.arithmetic_lines = usage.arithmetic_lines.into_iter().sorted().dedup().collect();
    usage.vector_uses = usage.vector_uses.into_iter().unique().collect();
    usage
}

impl<'m> UsageFinder<'_, 'm> {
    fn visit(&mut self, used: Use<'m>, derivation: Derivation) {
        use Opcode::*;
        let user = used.user;
        match user.opcode() {
            Some(GetElementPtr) if used.operand == 0 => self.visit_gep(user, derivation),
            Some(AddrSpaceCast | PtrToInt | IntToPtr | Trunc | ZExt | SExt | Select | Freeze) => {
                self.walk.follow(user, derivation)
            }
            Some(Phi) if !derivation.is_moved => self.walk.follow(user, derivation),
            Some(Add) => {
                let step = self.get_maximum(user, user.operand(1 - used.operand));
                self.move_address(user, step, derivation);
            }
            Some(Phi | Sub | Xor | And | Or) => self.move_address(user, None, derivation),
            Some(Return) => self.visit_return(user, derivation),
            Some(_) => {
                if let Some(instruction) = user.as_instruction() {
                    self.visit_consumer(instruction, used, derivation);
                }
            }
            None => {}
        }
    }

    fn visit_gep(&mut self, gep: Value<'m>, mut derivation: Derivation) {
        let level = self.shape.array_types.iter().position(|&ty| gep.inner_type() == Some(ty));
        if let Some(level) = level.filter(|_| gep.operand_count() > 2 && gep.operand(1).is_null()) {
            // A parameter's type repeats the dimensions.
            if derivation.is_passed {
                self.add_arithmetic(gep);
            }
            for (level, index) in (level..).zip(gep.operands().skip(2)) {
                match self.shape.array_types.len().saturating_sub(level) {
                    1 if self.row_bytes > 0 && self.spans_rows(index) => self.add_arithmetic(gep),
                    1 => derivation.has_variable_column |= !index.is_constant(),
                    2 => derivation.has_variable_row |= !index.is_constant(),
                    _ => {}
                }
            }
            return self.walk.follow(gep, derivation);
        }
        let step = self.variable.module().gep_offset(gep).and_then(|offset| {
            offset.terms.iter().try_fold(offset.constant.unsigned_abs(), |sum, &(index, stride)| {
                sum.checked_add(self.get_maximum(gep, index)?.checked_mul(stride.unsigned_abs())?)
            })
        });
        self.move_address(gep, step, derivation);
    }

    /// Whether a column subscript has a term that steps over a whole row, as in `t[0][y * 32 + x]`.
    fn spans_rows(&self, index: Value<'m>) -> bool {
        use Opcode::*;
        const MAX_VISITED_VALUES: usize = 32;
        let length = self.row_bytes / self.variable.module().size_of(self.shape.element).max(1);
        let mut visited_count = 0;
        let terms = collect_reachable([index], |value| {
            visited_count += 1;
            let is_sum = matches!(value.opcode(), Some(Add | Or | SExt | ZExt));
            value.operands().take(if is_sum && visited_count < MAX_VISITED_VALUES { 2 } else { 0 })
        });
        terms.into_iter().any(|term| {
            let step = match term.opcode() {
                Some(Mul) => term.operands().find_map(Value::as_unsigned),
                Some(Shl) => {
                    term.operand(1).as_unsigned().and_then(|bits| 1u64.checked_shl(bits as u32))
                }
                _ => None,
            };
            step >= Some(length)
        })
    }

    /// `step` is the most bytes that `user` adds, if that is known.
    fn move_address(&mut self, user: Value<'m>, step: Option<u64>, derivation: Derivation) {
        if step.is_none_or(|step| step >= self.row_bytes) {
            self.add_arithmetic(user);
        }
        self.walk.follow(user, Derivation { is_moved: true, ..derivation });
    }

    fn get_maximum(&mut self, user: Value<'m>, value: Value<'m>) -> Option<u64> {
        if value.is_constant() || self.row_bytes == 0 {
            return value.as_unsigned();
        }
        let function = user.as_instruction()?.function();
        let ranges =
            self.ranges.entry(function).or_insert_with(|| ValueRanges::new(function, None));
        ranges.get_maximum(value).map(u64::from)
    }

    fn visit_return(&mut self, user: Value<'m>, derivation: Derivation) {
        let function = user.as_instruction().expect("a return").function();
        let (calls, returned) = self.calls.entry(function).or_default();
        returned.push(derivation);
        let calls = match derivation.is_passed && !calls.is_empty() {
            true => calls.clone(),
            false => function.uses().filter_map(as_direct_call).collect(),
        };
        for call in calls {
            self.walk.follow(**call, Derivation { is_passed: true, ..derivation });
        }
    }

    fn visit_consumer(&mut self, user: Instruction<'m>, used: Use<'m>, derivation: Derivation) {
        if derivation.has_variable_column && !derivation.has_variable_row && !derivation.is_passed {
            self.usage.constant_row_uses.push(get_position(user));
        }
        let callee = user.as_call().and_then(|call| Some((call, call.called_function()?)));
        if let Some((call, callee)) = callee.filter(|(_, callee)| !callee.is_declaration())
            && let Some(parameter) = callee.parameters().nth(used.operand as usize)
        {
            self.walk.follow(parameter, Derivation { is_passed: true, ..derivation });
            let (calls, returned) = self.calls.entry(callee).or_default();
            calls.push(call);
            for &derivation in returned.iter().unique() {
                self.walk.follow(*user, Derivation { is_passed: true, ..derivation });
            }
        } else if let PointerUse::Accesses(access) = classify_use(used) {
            self.add_alignment(access.alignment.min(self.get_alignment_limit(&access)));
            self.add_vector_use(&access);
            if access.bytes.is_none_or(|bytes| bytes > self.row_bytes) {
                self.add_arithmetic(*user);
            }
        } else if user.as_call().is_some() {
            // Assembly may return the address, converted.
            if is_assembly_conversion(*user) || is_pointer_mask(*user) {
                self.walk.follow(*user, derivation);
            }
        } else if user.opcode() != Opcode::ICmp || derivation.is_moved {
            self.usage.access_alignment = None;
            self.add_arithmetic(*user);
        }
    }

    /// An access may state the alignment of its array by chance. That of a struct may be its own,
    /// except on AMDGPU, where HIP aligns every array to 16 bytes.
    fn get_alignment_limit(&self, access: &Access<'m>) -> u64 {
        let (module, element) = (self.variable.module(), self.shape.element);
        match (&self.shape.array_types[..], element.fields().count()) {
            ([], _) => u64::MAX,
            (_, 0 | 1) => access.bytes.map_or(u64::MAX, u64::next_power_of_two),
            _ if Arch::from_triple(&module.triple()) == Some(Arch::Amdgcn) => {
                module.alignment_of(element)
            }
            _ => u64::MAX,
        }
    }

    fn add_alignment(&mut self, bytes: u64) {
        let bytes = bytes.min(MAX_ACCESS_BYTES.into()) as u32;
        self.usage.access_alignment = self.usage.access_alignment.map(|old| old.max(bytes));
    }

    /// clang gives `*(float4 *)&tile[i]` the alignment of a `float`, but nvcc that of a `float4`. So
    /// any access to several elements that a vector can hold counts as aligned to its size.
    fn add_vector_use(&mut self, access: &Access<'m>) {
        let (module, pointer) = (self.variable.module(), access.pointer());
        let element_bytes = match self.shape.array_types[..] {
            [] => 0,
            _ => module.size_of(self.shape.element),
        };
        let end = self.find_field_offset(pointer) + access.bytes.unwrap_or(0);
        let record = pointer.inner_type().filter(|ty| ty.fields().count() > 1);
        let sizes = [end].into_iter().chain(record.map(|ty| module.size_of(ty)));
        if let Some(bytes) =
            sizes.filter(|bytes| (element_bytes + 1..=MAX_VECTOR_BYTES).contains(bytes)).max()
        {
            let alignment = bytes.next_power_of_two().min(MAX_ACCESS_BYTES.into());
            self.add_alignment(alignment);
            self.usage.vector_uses.push((get_position(access.instruction), alignment as u32));
        }
    }

    /// SROA splits the copy of a vector into fields, at byte offsets from the vector's address.
    fn find_field_offset(&self, pointer: Value<'m>) -> u64 {
        let is_bytes = pointer.inner_type().is_some_and(|ty| ty.integer_bits() == Some(8));
        let offset = self.variable.module().gep_offset(pointer).filter(|_| is_bytes);
        offset
            .filter(|offset| offset.terms.is_empty())
            .map_or(0, |offset| offset.constant.unsigned_abs())
    }

    fn add_arithmetic(&mut self, user: Value<'m>) {
        let location = user.as_instruction().and_then(|user| user.list_source_frames().pop());
        let first_file = self.usage.first_use.as_ref().map(|(path, _)| path.as_str());
        let location = location.filter(|location| location.path.to_str() == first_file);
        self.usage.arithmetic_lines.push(location.map_or(0, |location| location.line));
    }
}

/// The line and the column, or zeros.
fn get_position(instruction: Instruction) -> (u32, u32) {
    instruction.list_source_frames().first().map_or((0, 0), |frame| (frame.line, frame.column))
}
