//! Emits the code that reads a launch's [`Input`]s.

use crate::analysis::pitches::Pitch;
use crate::analysis::shared_memory::{is_shared_pointer, list_local_arguments};
use crate::ir::{
    AttributeLoc, Builder, Call, Function, Instruction, IntPredicate, Module, Opcode, Value,
    is_known_intrinsic,
};
use crate::model::launch::Input;
use crate::target::group_queries::NVVM_GROUP_SIZE;
use crate::target::implicit_inputs::IMPLICIT_ARGUMENTS;
use crate::target::{AMDGCN_CONSTANT_SPACE, Arch};

/// LLVM 19 lacks it.
const NVVM_DYNAMIC_SIZE: &str = "llvm.nvvm.read.ptx.sreg.dynamic_smem_size";

/// A field of one of AMDGPU's launch records.
#[derive(Clone, Copy)]
pub struct Field {
    /// The intrinsic that returns the record's address.
    record: &'static str,
    /// The attribute that denies calls of that intrinsic.
    pub denial: &'static str,
    offset: u64,
}

/// From code object 5. Three `i16`, as in [`PACKET_GROUP_SIZE`].
pub const HIDDEN_GROUP_SIZE: Field =
    Field { record: IMPLICIT_ARGUMENTS, denial: "amdgpu-no-implicitarg-ptr", offset: 12 };
const HIDDEN_DYNAMIC_LDS_SIZE: Field = Field { offset: 120, ..HIDDEN_GROUP_SIZE };
pub const PACKET_GROUP_SIZE: Field =
    Field { record: "llvm.amdgcn.dispatch.ptr", denial: "amdgpu-no-dispatch-ptr", offset: 4 };
const PACKET_SEGMENT_SIZE: Field = Field { offset: 28, ..PACKET_GROUP_SIZE };

impl Field {
    pub fn plus(self, bytes: u64) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }

    pub fn load<'m>(self, builder: &Builder<'m>, module: Module<'m>, bits: u32) -> Instruction<'m> {
        let record =
            builder.call_intrinsic(self.record, module.pointer_type(AMDGCN_CONSTANT_SPACE));
        let pointer = builder.offset_bytes(*record, module.integer_type(64).constant(self.offset));
        builder.load(module.integer_type(bits), pointer, 4)
    }

    fn load_invariant<'m>(self, builder: &Builder<'m>, module: Module<'m>, bits: u32) -> Value<'m> {
        let load = self.load(builder, module, bits);
        load.set_metadata("invariant.load", Some(module.node(&[])));
        builder.resize(Opcode::ZExt, *load, module.integer_type(32))
    }

    fn allow_reads(self, function: Function) {
        function.remove_attribute(self.denial);
        function.remove_enum_attribute_at(AttributeLoc::Function, "memory");
    }
}

/// Reads the dynamic size or the thread block's width, as an `i32`, in any function.
pub fn read_input<'m>(
    builder: &Builder<'m>,
    module: Module<'m>,
    arch: Arch,
    input: Input,
) -> Value<'m> {
    let ty = module.integer_type(32);
    let is_size = input == Input::Size;
    if arch == Arch::Nvptx {
        return if !is_size {
            *builder.call_intrinsic(&format!("{NVVM_GROUP_SIZE}x"), ty)
        } else if is_known_intrinsic(NVVM_DYNAMIC_SIZE) {
            *builder.call_intrinsic(NVVM_DYNAMIC_SIZE, ty)
        } else {
            *builder.read_by_assembly("mov.u32 $0, %dynamic_smem_size;", ty)
        };
    }
    let (field, bits) =
        if is_size { (HIDDEN_DYNAMIC_LDS_SIZE, 32) } else { (HIDDEN_GROUP_SIZE, 16) };
    field.load_invariant(builder, module, bits)
}

/// Computes, in an AMDGPU kernel, the bytes from its `local` argument to the next one or to the
/// segment's end. Static arrays lie below all arguments, so nothing else uses those bytes.
pub fn build_argument_size<'m>(builder: &Builder<'m>, argument: Value<'m>) -> Value<'m> {
    let kernel = argument.parent_function().expect("a kernel's argument");
    let (module, ty) = (kernel.module(), kernel.module().integer_type(32));
    PACKET_SEGMENT_SIZE.allow_reads(kernel);
    for (index, _) in (0..).zip(kernel.parameters()).filter(|&(_, p)| is_shared_pointer(p)) {
        for name in ["nocapture", "captures", "initializes"] {
            kernel.remove_enum_attribute_at(AttributeLoc::Param(index), name);
        }
    }
    let start = builder.cast(Opcode::PtrToInt, argument, ty);
    let others = list_local_arguments(kernel).filter(|&other| other != argument);
    let end = others.fold(PACKET_SEGMENT_SIZE.load_invariant(builder, module, 32), |end, other| {
        let other = builder.cast(Opcode::PtrToInt, other, ty);
        let is_after = builder.compare(IntPredicate::UGT, other, start);
        let is_nearer = builder.compare(IntPredicate::ULT, other, end);
        builder.select(builder.binary(Opcode::And, is_after, is_nearer), other, end)
    });
    builder.binary(Opcode::Sub, end, start)
}

/// Removes the attributes that deny what [`read_input`] does, in the function or in a callee.
pub fn allow_input_reads(function: Function, arch: Arch) {
    if arch == Arch::Amdgcn {
        HIDDEN_GROUP_SIZE.allow_reads(function);
    }
}

/// Computes [`Input::Pitch`] at a kernel's entry.
pub fn build_pitch<'m>(
    builder: &Builder<'m>,
    module: Module<'m>,
    pitches: &[Pitch<'m>],
) -> Value<'m> {
    let ty = module.integer_type(32);
    let build_bytes = |pitch: &Pitch<'m>| {
        // The source may compute a pitch only where it does not overflow.
        let value = *builder.freeze(copy_value(builder, pitch.value));
        let mut value = builder.resize(Opcode::ZExt, value, ty);
        if pitch.is_exponent {
            let count = builder.binary(Opcode::And, value, ty.constant(31));
            value = builder.binary(Opcode::Shl, ty.constant(1), count);
        }
        builder.binary(Opcode::Shl, value, ty.constant(pitch.scale_bits.into()))
    };
    let combined = pitches.iter().map(build_bytes).reduce(|a, b| builder.binary(Opcode::Or, a, b));
    combined.expect("a pitch")
}

fn copy_value<'m>(builder: &Builder<'m>, value: Value<'m>) -> Value<'m> {
    let Some(instruction) = value.as_instruction() else { return value };
    let mut operands: Vec<_> =
        instruction.operands().map(|operand| copy_value(builder, operand)).collect();
    if let opcode @ (Opcode::UDiv | Opcode::URem | Opcode::SDiv | Opcode::SRem) =
        instruction.opcode()
        && operands[1].as_signed().is_none_or(|divisor| divisor <= 0)
    {
        let is_signed = matches!(opcode, Opcode::SDiv | Opcode::SRem);
        operands = build_safe_operands(builder, operands[0], operands[1], is_signed).into();
    }
    // The attributes of a call, and a load's `!noundef`, may hold only where the source has it.
    if let Some(callee) = instruction.as_call().and_then(Call::called_function)
        && let Some((_, arguments @ [_, _])) = operands.split_last()
    {
        return *builder.call(callee, arguments);
    }
    let copy = builder.insert_copy(instruction);
    copy.set_metadata("noundef", None);
    (0..).zip(operands).for_each(|(index, operand)| copy.set_operand(index, operand));
    *copy
}

/// The source may divide only where that is defined, so a divisor that is not becomes 1.
fn build_safe_operands<'m>(
    builder: &Builder<'m>,
    dividend: Value<'m>,
    divisor: Value<'m>,
    is_signed: bool,
) -> [Value<'m>; 2] {
    let [dividend, divisor] = [dividend, divisor].map(|operand| *builder.freeze(operand));
    let ty = divisor.ty();
    let equals = |value, constant| builder.compare(IntPredicate::EQ, value, ty.constant(constant));
    let mut is_undefined = equals(divisor, 0);
    if is_signed {
        let minimum = 1 << (ty.integer_bits().expect("an integer") - 1);
        let overflows =
            builder.binary(Opcode::And, equals(dividend, minimum), equals(divisor, u64::MAX));
        is_undefined = builder.binary(Opcode::Or, is_undefined, overflows);
    }
    [dividend, builder.select(is_undefined, ty.constant(1), divisor)]
}
