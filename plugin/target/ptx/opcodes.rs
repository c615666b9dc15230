//! The PTX opcodes that access shared memory at one address for each lane. Qualifiers may come in
//! any order; an unknown or repeated one gives `None`.

use crate::target::memory_operations::MemoryBuiltin;

pub enum MemoryOpcode {
    /// `cp.async`, whose size is an operand.
    AsyncCopy,
    /// A load or store with this many data registers.
    Transfer { builtin: MemoryBuiltin, is_generic: bool, register_count: usize },
}

struct Qualifiers<'t>(Vec<&'t str>);

impl<'t> Qualifiers<'t> {
    /// Removes the first qualifier that is among `choices`.
    fn take(&mut self, choices: &[&str]) -> Option<&'t str> {
        let index = self.0.iter().position(|qualifier| choices.contains(qualifier))?;
        Some(self.0.remove(index))
    }

    /// Removes a qualifier such as `x4` or `f32`, and returns its number.
    fn take_number(&mut self, choices: &[&str]) -> Option<u32> {
        self.take(choices)?[1..].parse().ok()
    }
}

const SCALAR_TYPES: &[&str] = &[
    "b8", "b16", "b32", "b64", "b128", "u8", "u16", "u32", "u64", "s8", "s16", "s32", "s64", "f32",
    "f64",
];
const MATRIX_ROW_COUNT: u32 = 8;
const MAX_MATRIX_REGISTERS: u32 = 4;

pub fn parse_memory_opcode(opcode: &str) -> Option<MemoryOpcode> {
    use MemoryBuiltin::*;
    let (name, qualifiers) = opcode.split_once('.')?;
    let mut qualifiers = Qualifiers(qualifiers.split('.').collect());
    let is_generic = qualifiers.take(&["shared", "shared::cta"]).is_none();
    let build_transfer = |builtin, count: u32| MemoryOpcode::Transfer {
        builtin,
        is_generic,
        register_count: count as usize,
    };
    let parsed = match name {
        // The first state space is the destination's.
        "cp" if opcode.find(".shared")? < opcode.find(".global")? => {
            qualifiers.take(&["async"])?;
            qualifiers.take(&["global"])?;
            qualifiers.take(&["ca", "cg"])?;
            qualifiers.take(&["L2::cache_hint"]);
            qualifiers.take(&["L2::64B", "L2::128B", "L2::256B"]);
            MemoryOpcode::AsyncCopy
        }
        "ldmatrix" | "stmatrix" => {
            qualifiers.take(&["sync"])?;
            qualifiers.take(&["aligned"]);
            qualifiers.take(&["trans"]);
            let is_load = name == "ldmatrix";
            let shape = qualifiers.take(&["m8n8", "m16n16", "m8n16", "m16n8"])?;
            let element = qualifiers.take(&["b16", "b8", "b8x16"])?;
            if element == "b8x16" {
                qualifiers.take(&["b6x16_p32", "b4x16_p64"])?;
            }
            // Each register stands for 8 rows of 16 bytes.
            let registers_per_matrix = match (shape, element, is_load) {
                ("m8n8", "b16", _) | ("m8n16", "b8x16", true) | ("m16n8", "b8", false) => 1,
                ("m16n16", "b8" | "b8x16", true) => 2,
                _ => return None,
            };
            let register_count =
                qualifiers.take_number(&["x1", "x2", "x4"])? * registers_per_matrix;
            if register_count > MAX_MATRIX_REGISTERS {
                return None;
            }
            let lane_count = register_count * MATRIX_ROW_COUNT;
            let builtin =
                if is_load { MatrixLoad { lane_count } } else { MatrixStore { lane_count } };
            build_transfer(builtin, register_count)
        }
        "ld" | "st" => {
            qualifiers.take(&["volatile", "weak"]);
            let length = qualifiers.take_number(&["v2", "v4"]).unwrap_or(1);
            let bytes = u64::from(length * qualifiers.take_number(SCALAR_TYPES)? / 8);
            if bytes > 16 {
                return None;
            }
            let builtin = if name == "ld" { PlainLoad { bytes } } else { PlainStore { bytes } };
            build_transfer(builtin, length)
        }
        _ => return None,
    };
    qualifiers.0.is_empty().then_some(parsed)
}
