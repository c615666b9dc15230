//! MFMA, WMMA, transposing reads and loads straight to LDS, from the CDNA and RDNA ISA guides.

use super::create_tile_operand;
use super::fragment::{ElementType, Fragment};
use crate::code::{Op, Operand, Query, ZERO, total};
use crate::llvm::Value;
use crate::memory::{ADDRESS_BITS, offset_pointer};
use crate::scalar::{Scalar, Word, mask, signed};
use crate::translate::function::{Builder, Operands, get_element_type, list_fields};
use anyhow::{Result, bail, ensure};

/// A buffer resource holds its base pointer below this bit, and its size in bytes from it.
const RESOURCE_SIZE_SHIFT: u32 = 96;

/// Splits `["16x16x32", "f16"]` or `["16x16x16f16"]` into M, N, K and the multiplicands' type.
fn parse_shape(parts: &[&str]) -> Option<([usize; 3], ElementType)> {
    let (sizes, suffix) =
        parts.first()?.split_at(parts[0].find(['f', 'b']).unwrap_or(parts[0].len()));
    let sizes: Option<Vec<usize>> = sizes.split('x').map(|size| size.parse().ok()).collect();
    let type_name = if suffix.is_empty() { parts.get(1)? } else { suffix };
    Some((sizes?.try_into().ok()?, ElementType::from_name(type_name)?))
}

impl Builder<'_, '_> {
    /// `parts` is the intrinsic's name after `llvm.amdgcn`.
    pub fn translate_amdgcn_tile(&mut self, call: Value, parts: &[&str]) -> Result<Operands> {
        let arguments = call.arguments();
        let inputs = arguments.iter().map(|&argument| self.operand(argument));
        match (parts, &inputs.collect::<Result<Operands>>()?[..]) {
            (["mfma" | "wmma", result_type, shape @ ..], _) => {
                return self.multiply_amdgcn(call, parts[0] == "mfma", result_type, shape);
            }
            (["ds", "read", "tr16", "b64", ..], &[pointer]) => {
                let elements = self.read_transposed(pointer);
                return Ok(self.repack(&elements, 16, call.ty()));
            }
            (["make", "buffer", "rsrc", ..], &[base, ZERO, size, _]) => {
                let pack =
                    total(|[base, size, _]| base | size.min(mask(32)) << RESOURCE_SIZE_SHIFT);
                return Ok(vec![self.compute(&[base, size], pack)]);
            }
            (
                ["global", "load", "lds"] | ["load", "to", "lds", ..],
                &[from, to, Operand::Constant(size), offset, _],
            ) => {
                self.load_to_lds([from, to, offset], size as u64, Operand::Constant(size));
            }
            (
                ["raw", "ptr", "buffer", "load", "lds"],
                &[resource, to, Operand::Constant(size), lane_offset, wave_offset, offset, _],
            ) => {
                let from = self.compute(
                    &[resource, lane_offset, wave_offset],
                    total(|[resource, a, b]| {
                        offset_pointer(
                            resource & mask(RESOURCE_SIZE_SHIFT),
                            (a + b) as i128,
                            ADDRESS_BITS,
                        )
                    }),
                );
                // Words that are out of range read as zero. The check excludes `wave_offset`.
                let source_bytes = self.compute(
                    &[resource, lane_offset, offset],
                    total(move |[resource, a, b]| {
                        let available = (resource >> RESOURCE_SIZE_SHIFT).saturating_sub(a + b);
                        if available >= size { size } else { available & !3 }
                    }),
                );
                self.load_to_lds([from, to, offset], size as u64, source_bytes);
            }
            _ => bail!("this form is not supported"),
        }
        Ok(Vec::new())
    }

    /// Each 16 lanes read 4 rows of 16 elements, 4 lanes to a row. Lane l receives column l % 16.
    pub fn read_transposed(&mut self, pointer: Operand) -> Operands {
        let loaded = self.load(create_tile_operand(pointer, 8, true), &list_fields(4, 16), false);
        self.permute_lanes(loaded, 4, |lane, index| {
            (lane / 16 * 16 + index * 4 + lane % 16 / 4, lane % 4)
        })
    }

    /// `offset` applies to both addresses. The first active lane gives `base`, which goes to M0.
    fn load_to_lds(
        &mut self,
        [from, base, offset]: [Operand; 3],
        size: u64,
        source_bytes: Operand,
    ) {
        let lane_stride = if size > 4 { 16 } else { 4 };
        let (base, lane) = (self.read_first_lane(base), self.query(Query::Lane, ZERO));
        let to = self.compute(
            &[base, offset, lane],
            total(move |[base, offset, lane]| {
                offset_pointer(
                    base,
                    signed(offset, 32) + (lane * Word::from(lane_stride)) as i128,
                    32,
                )
            }),
        );
        let from = self.compute(
            &[from, offset],
            total(|[from, offset, _]| offset_pointer(from, signed(offset, 32), ADDRESS_BITS)),
        );
        let (to, from) = (
            create_tile_operand(to, lane_stride, true),
            create_tile_operand(from, size.min(4), false),
        );
        // A value of 1 or 2 bytes is zero-extended to a word.
        self.ops.push(Op::TileCopy { to, from, bytes: size.max(4), source_bytes, is_async: false });
    }

    fn multiply_amdgcn(
        &mut self,
        call: Value,
        is_mfma: bool,
        result_type: &str,
        shape: &[&str],
    ) -> Result<Operands> {
        let (Some(([m, n, k], input)), Some(output)) =
            (parse_shape(shape), ElementType::from_name(result_type))
        else {
            bail!("this shape or type is not supported");
        };
        let (arguments, lane_count) = (call.arguments(), self.linker.target.wave_size);
        ensure!(
            get_element_type(arguments[0])? != Scalar::Int(1),
            "operand modifiers are not supported"
        );
        let (a, b, c) = (
            self.operands(arguments[0])?,
            self.operands(arguments[1])?,
            self.operands(arguments[2])?,
        );
        let modifiers = arguments[3..]
            .iter()
            .map(|&modifier| self.operand(modifier))
            .collect::<Result<Operands>>()?;
        // RDNA3 repeats A and B in each 16 lanes, and keeps one 16-bit result in each register.
        let is_rdna3 = !is_mfma && a.len() == k;
        let step = if is_rdna3 && output.bits() == 16 { 2 } else { 1 };
        let has_modifier = modifiers.iter().any(|&modifier| modifier != ZERO);
        ensure!(!has_modifier || step == 2, "broadcast and select modifiers are not supported");
        let (first, result_length) = (usize::from(has_modifier), m * n / lane_count);
        let is_single_block =
            c.len() == result_length * step && (is_rdna3 || a.len() * lane_count == m * k);
        ensure!(
            is_single_block && (is_mfma || lane_count == 32),
            "this form of {m}x{n}x{k} is not supported in a wave of {lane_count}"
        );
        let run_length = if is_mfma || is_rdna3 { a.len() } else { 4 };
        let create_input = |rows| {
            Fragment::new(input, [rows, k], [lane_count, a.len()], |lane, index| {
                let run = index / run_length * (lane_count / rows) + lane / rows;
                (lane % rows, (run * run_length + index % run_length) % k)
            })
        };
        // How many consecutive rows of the result one lane holds.
        let row_run = if is_mfma {
            4
        } else if is_rdna3 {
            1
        } else {
            8
        };
        let create_output = || {
            Fragment::new(output, [m, n], [lane_count, result_length], |lane, index| {
                let run = index / row_run * (lane_count / n) + lane / n;
                (run * row_run + index % row_run, lane % n)
            })
        };
        let fragments = [create_input(m), create_input(n), create_output(), create_output()];
        let elements = a.iter().chain(&b).chain(c[first..].iter().step_by(step)).copied().collect();
        let mut result = c;
        for (index, value) in
            self.multiply_fragments(fragments, elements, usize::MAX, false).into_iter().enumerate()
        {
            result[first + index * step] = value;
        }
        Ok(result)
    }
}
