//! Translates inline assembly that accesses shared memory, computes its addresses or synchronises.
//!
//! Registers hold integers, so a pointer operand is converted as by `ptrtoint`.

mod amdgcn;
mod parser;
mod ptx;
mod ptx_tiles;

use super::arithmetic::{self, SHARED_SPACE};
use super::function::{Builder, Operands, get_element_type, list_fields};
use crate::code::{MemoryOperand, Operand, total};
use crate::llvm::{Type, Value};
use crate::memory::{address, offset_pointer};
use crate::scalar::{Scalar, Word, mask};
use anyhow::{Context, Result, bail, ensure};
use parser::Argument;
use std::collections::{HashMap, HashSet};

const SHARED_POINTER: Scalar = Scalar::Pointer { space: SHARED_SPACE, bits: 32 };

struct AssemblyTranslator<'a, 'b, 'c> {
    builder: &'a mut Builder<'b, 'c>,
    /// The call's operands as `$N`, and the registers that the assembly has written.
    registers: HashMap<String, Operand>,
    /// The registers that `setp` has written.
    predicates: HashSet<String>,
}

impl Builder<'_, '_> {
    pub fn translate_assembly(&mut self, call: Value) -> Result<Operands> {
        let (template, constraints) = call.callee().get_assembly();
        let (is_amdgcn, outputs) = (self.linker.target.is_amdgcn, call.ty().leaves());
        let statements = parser::parse_template(&template, is_amdgcn)?;
        if statements.is_empty() {
            // Empty assembly only hides values from the optimiser; outputs are tied to inputs.
            let mut values = Vec::new();
            for argument in call.arguments() {
                values.extend(self.operands(argument)?);
            }
            values.truncate(outputs.len());
            return Ok(values);
        }
        let mut translator = AssemblyTranslator {
            builder: self,
            registers: HashMap::new(),
            predicates: HashSet::new(),
        };
        let dynamic_bytes = translator.builder.get_dynamic_bytes();
        translator.registers.insert("%dynamic_smem_size".into(), dynamic_bytes);
        // Cooperative groups compute this address even if they never access it.
        translator.registers.insert("%reserved_smem_offset_1".into(), Operand::Constant(0));
        translator.bind_inputs(call, &constraints)?;
        for statement in &statements {
            if is_amdgcn {
                translator.translate_amdgcn(statement)?;
            } else {
                translator.translate_predicated_ptx(statement)?;
            }
        }
        let output_count = constraints.split(',').filter(|code| code.starts_with('=')).count();
        let mut results = Vec::new();
        for index in 0..output_count {
            let ty =
                if call.ty().is_struct() { call.ty().member(index as u64).1 } else { call.ty() };
            let value = translator.read_argument(&Argument::Name(format!("${index}")))?;
            if let Some(scalar) = ty.as_scalar() {
                let bias = arithmetic::get_address_bias(translator.builder.linker.target, scalar);
                results.push(translator.add_values(value, Operand::Constant(bias), scalar.bits()));
            } else {
                results.extend(translator.builder.repack(&[value], get_register_bits(ty)?, ty));
            }
        }
        Ok(results)
    }
}

/// A vector operand is packed into one register.
fn get_register_bits(ty: Type) -> Result<u32> {
    let bits = ty.leaves().iter().map(|(_, scalar)| scalar.bits()).sum();
    ensure!(
        (1..=Word::BITS).contains(&bits),
        "an assembly operand of {bits} bits is not supported"
    );
    Ok(bits)
}

impl AssemblyTranslator<'_, '_, '_> {
    fn bind_inputs(&mut self, call: Value, constraints: &str) -> Result<()> {
        let inputs = constraints.split(',').enumerate().filter(|(_, code)| !code.starts_with('='));
        for ((index, code), argument) in inputs.zip(call.arguments()) {
            let (values, ty) = (self.builder.operands(argument)?, get_element_type(argument)?);
            let packed =
                self.builder.resize_elements(&values, ty.bits(), get_register_bits(argument.ty())?);
            let value = self.convert_to_integer(packed[0], ty);
            self.registers.insert(format!("${index}"), value);
            if let Ok(tied_output) = code.parse::<usize>() {
                self.registers.insert(format!("${tied_output}"), value);
            }
        }
        Ok(())
    }

    fn convert_to_integer(&mut self, value: Operand, ty: Scalar) -> Operand {
        let Scalar::Pointer { bits, .. } = ty else { return value };
        let bias = arithmetic::get_address_bias(self.builder.linker.target, ty);
        let formula = total(move |[a, ..]| Word::from(address(a)).wrapping_sub(bias) & mask(bits));
        self.builder.compute(&[value], formula)
    }

    fn add_values(&mut self, left: Operand, right: Operand, bits: u32) -> Operand {
        self.builder.compute(&[left, right], total(move |[a, b, _]| a.wrapping_add(b) & mask(bits)))
    }

    /// The pointer to the variable that `argument` names, unless it names a register.
    fn find_symbol(&mut self, argument: &Argument) -> Result<Option<Operand>> {
        let Argument::Name(name) = argument else { return Ok(None) };
        if self.registers.contains_key(name) {
            return Ok(None);
        }
        let variable = self.builder.linker.module.find_variable(name.trim_end_matches("@abs32@lo"));
        let variable = variable.with_context(|| format!("assembly reads undefined name {name}"))?;
        self.builder.operand(variable).map(Some)
    }

    fn read_argument(&mut self, argument: &Argument) -> Result<Operand> {
        if let Some(pointer) = self.find_symbol(argument)? {
            return Ok(self.convert_to_integer(pointer, SHARED_POINTER));
        }
        match argument {
            Argument::Name(name) => Ok(self.registers[name]),
            Argument::Integer(value) => Ok(Operand::Constant(*value as Word)),
            _ => bail!("assembly operand {argument:?} is not a scalar"),
        }
    }

    fn write_register(&mut self, register: &Argument, value: Operand) -> Result<()> {
        let Argument::Name(name) = register else {
            bail!("assembly operand {register:?} is not a register");
        };
        self.registers.insert(name.clone(), value);
        Ok(())
    }

    /// Sets `register` to the sum of `terms`, truncated to `bits`.
    fn write_sum(&mut self, register: &Argument, terms: &[Argument], bits: u32) -> Result<()> {
        let mut sum = Operand::Constant(0);
        for term in terms {
            let value = self.read_argument(term)?;
            sum = self.add_values(sum, value, bits);
        }
        self.write_register(register, sum)
    }

    /// The shared address `base` plus `offsets`, for a naturally aligned access of `size` bytes.
    fn compute_address(
        &mut self,
        base: &Argument,
        offsets: &[Argument],
        size: u64,
    ) -> Result<MemoryOperand> {
        let mut pointer = if let Some(symbol) = self.find_symbol(base)? {
            symbol
        } else {
            let bias = arithmetic::get_address_bias(self.builder.linker.target, SHARED_POINTER);
            let value = self.read_argument(base)?;
            self.add_values(value, Operand::Constant(bias), SHARED_POINTER.bits())
        };
        for offset in offsets {
            let inputs = [pointer, self.read_argument(offset)?];
            let formula = total(|[a, b, _]| offset_pointer(a, b as i128, SHARED_POINTER.bits()));
            pointer = self.builder.compute(&inputs, formula);
        }
        Ok(MemoryOperand { pointer, align: size, is_shared: true, is_tile: false })
    }

    fn load_registers(
        &mut self,
        source: MemoryOperand,
        registers: &[Argument],
        bits: u32,
    ) -> Result<()> {
        let values = self.builder.load(source, &list_fields(registers.len(), bits), false);
        registers.iter().zip(values).try_for_each(|(to, value)| self.write_register(to, value))
    }

    fn store_values(
        &mut self,
        destination: MemoryOperand,
        values: &[Argument],
        bits: u32,
    ) -> Result<()> {
        let values = values.iter().map(|value| self.read_argument(value));
        let values = values.collect::<Result<Operands>>()?;
        self.builder.store(destination, &list_fields(values.len(), bits), &values, false);
        Ok(())
    }
}
