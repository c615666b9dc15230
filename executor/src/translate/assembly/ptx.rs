//! PTX statements, from the PTX ISA.

use super::AssemblyTranslator;
use super::parser::{Argument, Statement};
use crate::code::{Formula, Op, Operand, total};
use crate::llvm::{Flags, IntPredicate, Opcode};
use crate::scalar::{Scalar, mask};
use crate::translate::arithmetic;
use anyhow::{Context, Result, bail, ensure};

/// The width of an unsigned, untyped or floating-point type, or of a signed one that fills its
/// register. A narrower signed type would need sign extension.
fn get_type_bits(type_name: &str) -> Result<u32> {
    Ok(match type_name {
        "b8" | "u8" => 8,
        "b16" | "u16" => 16,
        "b32" | "u32" | "s32" | "f32" => 32,
        "b64" | "u64" | "s64" | "f64" => 64,
        _ => bail!("assembly type .{type_name} is not supported"),
    })
}

fn create_comparison(name: &str, type_name: &str) -> Result<Formula> {
    use IntPredicate::*;
    let (unsigned, signed) = match name {
        "eq" => (LLVMIntEQ, LLVMIntEQ),
        "ne" => (LLVMIntNE, LLVMIntNE),
        "lt" | "lo" => (LLVMIntULT, LLVMIntSLT),
        "le" | "ls" => (LLVMIntULE, LLVMIntSLE),
        "gt" | "hi" => (LLVMIntUGT, LLVMIntSGT),
        "ge" | "hs" => (LLVMIntUGE, LLVMIntSGE),
        _ => bail!("assembly comparison .{name} is not supported"),
    };
    ensure!(!type_name.starts_with('f'), "assembly setp.{type_name} is not supported");
    let predicate = if type_name.starts_with('s') { signed } else { unsigned };
    Ok(arithmetic::compare_ints(predicate, Scalar::Int(get_type_bits(type_name)?), false))
}

fn create_integer_operation(name: &str, type_name: &str) -> Result<Formula> {
    let opcode = match name {
        "and" => Opcode::LLVMAnd,
        "or" => Opcode::LLVMOr,
        "xor" => Opcode::LLVMXor,
        _ => Opcode::LLVMShl,
    };
    let bits = get_type_bits(type_name)?;
    let formula =
        arithmetic::binary(opcode, Scalar::Int(bits), Flags::default()).expect("a binary opcode");
    Ok(total(move |inputs| formula(inputs.map(|input| input & mask(bits))).0))
}

fn get_float_type(type_name: &str) -> Scalar {
    match type_name {
        "f16" => Scalar::Half,
        "bf16" => Scalar::BFloat,
        "f64" => Scalar::Double,
        _ => Scalar::Float,
    }
}

/// Computes each half of a register in double precision, and rounds once.
fn create_half_operation(name: &str, type_name: &str) -> Formula {
    let half = get_float_type(type_name.trim_end_matches("x2"));
    let shifts = if type_name.ends_with("x2") { &[0, 16][..] } else { &[0] };
    let operation: fn([f64; 3]) -> f64 = match name {
        "add" => |[a, b, _]| a + b,
        "sub" => |[a, b, _]| a - b,
        "mul" => |[a, b, _]| a * b,
        _ => |[a, b, c]| a.mul_add(b, c),
    };
    total(move |inputs| {
        let compute = |&shift: &u32| {
            half.encode(operation(inputs.map(|input| half.decode(input >> shift & 0xffff))))
                << shift
        };
        shifts.iter().map(compute).sum()
    })
}

impl AssemblyTranslator<'_, '_, '_> {
    /// Lanes whose predicate is false skip the statement, and keep their registers.
    pub fn translate_predicated_ptx(&mut self, statement: &Statement) -> Result<()> {
        let Some(predicate) = &statement.predicate else { return self.translate_ptx(statement) };
        let is_negated = predicate.starts_with('!');
        let value =
            self.read_argument(&Argument::Name(predicate.trim_start_matches('!').into()))?;
        let condition =
            self.builder.compute(&[value], total(move |[a, ..]| ((a == 0) == is_negated).into()));
        let (previous, first_op) = (self.registers.clone(), self.builder.ops.len());
        self.translate_ptx(statement)?;
        let is_barrier = |op: &Op| matches!(op, Op::Barrier { .. } | Op::UnalignedBarrier);
        ensure!(
            !self.builder.ops[first_op..].iter().any(is_barrier),
            "a predicated barrier is not supported"
        );
        self.builder.predicate_ops(first_op, condition);
        for (name, value) in &mut self.registers {
            if let Some(&old) = previous.get(name).filter(|&old| old != value) {
                *value = self.builder.select(&[condition, *value, old]);
            }
        }
        Ok(())
    }

    fn write_formula(
        &mut self,
        register: &Argument,
        inputs: &[Argument],
        formula: Formula,
    ) -> Result<()> {
        let inputs = inputs.iter().map(|input| self.read_argument(input));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let value = self.builder.compute(&inputs, formula);
        self.write_register(register, value)
    }

    fn translate_ptx(&mut self, statement: &Statement) -> Result<()> {
        let mnemonic = statement.mnemonic.replace("::cta", "");
        let is_ignored = |part: &&str| ["volatile", "weak", "cta", "v2", "v4"].contains(part);
        let parts: Vec<_> = mnemonic.split('.').filter(|part| !is_ignored(part)).collect();
        match (&parts[..], &statement.arguments[..]) {
            (["", "reg", ..] | ["membar" | "fence", ..], _) => {}
            (["ld", "shared", ty], [data, Argument::Address(terms)])
            | (["st", "shared", ty], [Argument::Address(terms), data]) => {
                let (elements, bits) = (data.get_elements(), get_type_bits(ty)?);
                let (base, offsets) = terms.split_first().context("assembly has an empty [ ]")?;
                let size = elements.len() as u64 * u64::from(bits / 8);
                let address = self.compute_address(base, offsets, size)?;
                if parts[0] == "ld" {
                    self.load_registers(address, elements, bits)?;
                } else {
                    self.store_values(address, elements, bits)?;
                }
            }
            (["cp", "async", qualifiers @ ..], arguments) => {
                self.translate_async_copy(qualifiers, arguments)?
            }
            ([opcode @ ("ldmatrix" | "stmatrix" | "mma" | "wmma"), qualifiers @ ..], arguments) => {
                self.translate_matrix_instruction(opcode, qualifiers, arguments)?;
            }
            (["setp", comparison, ty], arguments @ [Argument::Name(name), _, _]) => {
                self.write_formula(
                    &arguments[0],
                    &arguments[1..],
                    create_comparison(comparison, ty)?,
                )?;
                self.predicates.insert(name.clone());
            }
            ([name @ ("and" | "or" | "xor" | "shl"), ty], [register, inputs @ ..]) => {
                self.write_formula(register, inputs, create_integer_operation(name, ty)?)?;
            }
            (
                ["cvt", "rn", to @ ("f16" | "bf16"), from @ ("f32" | "f64")]
                | ["cvt", to @ "f32", from @ ("f16" | "bf16")],
                [register, inputs @ ..],
            ) => {
                let (to, from) = (get_float_type(to), get_float_type(from));
                self.write_formula(
                    register,
                    inputs,
                    total(move |[a, ..]| to.encode(from.decode(a))),
                )?;
            }
            // The first source becomes the high half.
            (["cvt", "rn", to @ ("f16x2" | "bf16x2"), "f32"], [register, inputs @ ..]) => {
                let half = get_float_type(to.trim_end_matches("x2"));
                let convert = move |word| half.encode(Scalar::Float.decode(word));
                let formula = total(move |[high, low, _]| convert(high) << 16 | convert(low));
                self.write_formula(register, inputs, formula)?;
            }
            (
                [
                    name @ ("add" | "sub" | "mul" | "fma"),
                    ty @ ("f16" | "f16x2" | "bf16" | "bf16x2"),
                ]
                | [
                    name @ ("add" | "sub" | "mul" | "fma"),
                    "rn",
                    ty @ ("f16" | "f16x2" | "bf16" | "bf16x2"),
                ],
                [register, inputs @ ..],
            ) => self.write_formula(register, inputs, create_half_operation(name, ty))?,
            (["mov", "b32"], [register, pair @ Argument::Vector(_)]) => {
                let pack = total(|[low, high, _]| high << 16 | low & 0xffff);
                self.write_formula(register, pair.get_elements(), pack)?;
            }
            (["mov", "b32"], [Argument::Vector(pair), source]) => {
                for (shift, register) in [0, 16].into_iter().zip(pair) {
                    let unpack = total(move |[a, ..]| a >> shift & 0xffff);
                    self.write_formula(register, std::slice::from_ref(source), unpack)?;
                }
            }
            // Rounds to 10 mantissa bits, with ties away from zero.
            (["cvt", "rna", "tf32", "f32"], [register, inputs @ ..]) => {
                self.write_formula(register, inputs, total(|[a, ..]| (a + 0x1000) & 0xffff_e000))?;
            }
            // Shared and generic addresses are equal in the executor.
            (
                ["mov", ty]
                | ["add", ty @ ("u32" | "s32" | "u64" | "s64")]
                | ["cvt", ty @ ("u32" | "u64"), "u32" | "u64"]
                | ["cvta", "shared" | "global", ty]
                | ["cvta", "to", "shared" | "global", ty],
                [register, terms @ ..],
            ) => self.write_sum(register, terms, get_type_bits(ty)?)?,
            (["bar", "sync"] | ["barrier", "sync", "aligned"], [_]) => {
                self.builder.ops.push(Op::Barrier { orders: Operand::Constant(1) });
            }
            (["barrier", "sync"], [_]) => self.builder.ops.push(Op::UnalignedBarrier),
            (["bar", "warp", "sync"], [_]) => self.builder.ops.push(Op::WaveBarrier),
            (_, arguments) => {
                bail!(
                    "assembly {} with {} operands is not supported",
                    statement.mnemonic,
                    arguments.len()
                )
            }
        }
        Ok(())
    }
}
