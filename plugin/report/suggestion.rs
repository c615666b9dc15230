//! States a layout as a change to the source, with its cost.

use fixedbitset::FixedBitSet;
use itertools::Itertools;

use super::bank_conflicts::Assessment;
use super::findings::{Assumptions, Change, Suggestion, TileStride, round};
use super::source_terms::DeclaredArray;
use crate::analysis::bank_conflicts::BankConflictAnalysis;
use crate::analysis::bank_conflicts::coverage::NotAnalysed;
use crate::analysis::bank_conflicts::subscripts::ArrayShape;
use crate::analysis::kernels::get_device;
use crate::analysis::regions::MAX_REGION_BYTES;
use crate::analysis::shared_memory::is_dynamic;
use crate::ir::{Function, Instruction, Opcode, Value};
use crate::plan::banks::Problem;
use crate::plan::banks::measure::measure_sites;
use crate::plan::banks::suggest::{SourceChange, SourceConstraints, suggest_layout};
use crate::plan::banks::suggest_tiles::{SuggestedStrides, suggest_strides};
use crate::records::source_usage::SourceUsage;
use crate::target::banks::MAX_ACCESS_BYTES;
use crate::target::device::Device;
use crate::target::wmma::BASE_ALIGNMENT;

const MAX_LISTED_LINES: usize = 6;

/// Suggests a change to one array of one kernel.
pub struct Advisor<'a, 'm> {
    analysis: &'a BankConflictAnalysis<'a, 'm>,
    kernel: Function<'m>,
    declared: &'a DeclaredArray<'m>,
    assessment: &'a Assessment<'m>,
    device: Device,
    thread_count: u32,
    is_static: bool,
    static_bytes: u64,
    /// From the launch, or else the bytes that the accesses reach.
    dynamic_bytes: u64,
}

/// The unit in which the source indexes an array.
struct Element {
    bytes: u32,
    is_struct: bool,
    /// The last dimension in bytes, if there are several.
    row_bytes: Option<u32>,
    /// Whether it is the variable's own element type, and not a field's or a byte.
    is_declared: bool,
}

impl<'a, 'm> Advisor<'a, 'm> {
    pub fn new(
        analysis: &'a BankConflictAnalysis<'a, 'm>,
        kernel: Function<'m>,
        assumptions: &Assumptions,
        declared: &'a DeclaredArray<'m>,
        assessment: &'a Assessment<'m>,
    ) -> Self {
        let is_static = declared.array.as_variable().is_some_and(|variable| !is_dynamic(variable));
        let problem = &assessment.problem;
        let device = get_device(kernel, analysis.arch);
        let requests = problem.requests.iter().filter(|r| !is_static && !r.is_data_dependent);
        let ends = requests.flat_map(|request| {
            let bytes = problem.sites[request.site].bytes;
            request.lanes.iter().map(move |&(_, offset)| u64::from(offset + bytes))
        });
        // An offset that no launch can allocate comes from a wrong guess.
        let capacity =
            device.unit.map_or(MAX_REGION_BYTES, |unit| unit.lds_bytes - unit.reserved_bytes);
        let reached_bytes = ends.filter(|&end| end <= capacity).max().unwrap_or(0);
        let dynamic_bytes = assumptions.dynamic_bytes.unwrap_or(0).max(reached_bytes);
        Self {
            analysis,
            kernel,
            declared,
            assessment,
            device,
            thread_count: assumptions.block.iter().product(),
            is_static,
            static_bytes: analysis.list_variables(kernel).map(|variable| variable.size()).sum(),
            dynamic_bytes: dynamic_bytes.min(MAX_REGION_BYTES),
        }
    }

    pub fn count_resident_blocks(&self, extra_bytes: u64) -> Option<u32> {
        let bytes = self.static_bytes + self.dynamic_bytes + extra_bytes;
        self.device.count_resident_groups(bytes, self.thread_count)
    }

    /// The suggestion with the conflict cycles that it leaves in data-dependent accesses, or the
    /// reason why there is none.
    pub fn suggest(&self, gap: Option<NotAnalysed>) -> Result<(Suggestion, f32), String> {
        self.check_coverage(gap)?;
        let bytes =
            if self.is_static { self.assessment.problem.bytes } else { self.dynamic_bytes as u32 };
        let spare_bytes = self.get_spare_bytes().unwrap_or(bytes.into());
        let get_occupancy_loss = |growth: u32| {
            let [before, after] = [0, growth].map(|extra| self.count_resident_blocks(extra.into()));
            before.zip(after).map_or(0.0, |(old, new)| (old - new) as f32 / old.max(1) as f32)
        };
        let mut problem = Problem {
            bytes,
            byte_limit: bytes + spare_bytes as u32,
            ..self.assessment.problem.clone()
        };
        // Random offsets that never conflict are no noise: a conflict in a new layout is real.
        let sites = measure_sites(&self.assessment.problem);
        for request in &mut problem.requests {
            request.is_data_dependent &= sites[request.site].data_dependent_cycles > 0.0;
        }
        let element = self.find_accessed_element();
        let usage = self.declared.usage.as_ref();
        let fill_sites = self.find_fill_sites();
        let source = SourceConstraints {
            fill_sites: &fill_sites,
            is_static: self.is_static,
            element_bytes: element.bytes,
            has_struct_elements: element.is_struct,
            row_bytes: element.row_bytes,
            is_subscripted: element.is_declared
                && element.row_bytes.is_some_and(|row| self.is_subscripted(row)),
            access_alignment: usage.and_then(|usage| usage.access_alignment),
            growth_alignment: self.get_growth_alignment(),
            get_occupancy_loss: &get_occupancy_loss,
        };
        let has_matrices =
            problem.sites.iter().filter_map(|site| site.matrix).any(|m| !m.is_wave_block());
        if let Some(strides) = suggest_strides(&problem, &source) {
            return Ok((self.describe_strides(&strides, strides.bytes - bytes), f32::INFINITY));
        }
        let layout = suggest_layout(&problem, &source).ok_or(match has_matrices {
            true => "its WMMA accesses permit only a padding by one common stride, and none both fits and helps; a tile is best with a stride that is an odd multiple of 16 bytes",
            false => "no padding or swizzle that fits saves enough wavefronts",
        })?;
        let extra_bytes = u64::from(layout.bytes - bytes);
        let mut suggestion = match layout.change {
            SourceChange::Padding { row_bytes, gap_bytes } => {
                self.describe_padding(&element, &source, row_bytes, gap_bytes, has_matrices)
            }
            SourceChange::Transposition { row_bytes } => {
                self.describe_transposition(&element, row_bytes, &fill_sites)
            }
            SourceChange::Swizzle { index } => self.describe_swizzle(&element, index),
        };
        if suggestion.declaration.is_none() && extra_bytes > 0 {
            self.describe_growth(&mut suggestion, &element, extra_bytes, layout.bytes);
        }
        if let Some(line) = self.declared.sizeof_line.filter(|_| extra_bytes > 0) {
            suggestion.text += &format!("; this changes the `sizeof` in line {line}");
            suggestion.edits.clear();
        }
        let resident_blocks = self.count_resident_blocks(extra_bytes);
        let suggestion =
            Suggestion { factor: round(layout.factor), extra_bytes, resident_blocks, ..suggestion };
        Ok((suggestion, layout.data_dependent_cycles))
    }

    /// An access that is not a site, or is through another name, may need any alignment.
    fn check_coverage(&self, gap: Option<NotAnalysed>) -> Result<(), &'static str> {
        let dynamic_arrays = self.analysis.list_variables(self.kernel).filter(|&v| is_dynamic(v));
        if !matches!(gap, None | Some(NotAnalysed::NotSampled { .. } | NotAnalysed::Incomplete(_)))
        {
            Err("a new layout could break the accesses that were not analysed")
        } else if !self.is_static && dynamic_arrays.count() > 1 {
            Err("the kernel has several names for its dynamic shared memory")
        } else if !self.is_static && self.dynamic_bytes < self.device.banks.row_bytes().into() {
            Err("the size of the dynamic shared memory is unknown")
        } else if !self.assessment.has_offsets {
            Err("a pointer may point into it or elsewhere")
        } else {
            Ok(())
        }
    }

    /// The growth with which the kernel still builds and launches; `None` for an unknown device.
    fn get_spare_bytes(&self) -> Option<u64> {
        let (unit, static_limit) = (self.device.unit?, self.device.lds_limit?);
        let total_bytes = self.static_bytes + self.dynamic_bytes;
        // Only a host that already asks for more than the static limit may exceed it.
        let limit = match total_bytes <= static_limit {
            true => static_limit,
            false => unit.lds_bytes - unit.reserved_bytes,
        };
        let mut spare_bytes = limit.saturating_sub(total_bytes);
        if self.is_static {
            spare_bytes = spare_bytes.min(static_limit.saturating_sub(self.static_bytes));
        }
        Some(spare_bytes)
    }

    fn describe_growth(
        &self,
        suggestion: &mut Suggestion,
        element: &Element,
        extra_bytes: u64,
        bytes: u32,
    ) {
        let is_element = matches!(suggestion.change, Change::Element { .. });
        if !self.is_static {
            suggestion.text += &format!(", and launch with {bytes} bytes of dynamic shared memory");
        } else if element.is_declared && self.declared.lengths.len() == 1 && !is_element {
            let declaration =
                self.declared.format(Some(extra_bytes.div_ceil(element.bytes.into())));
            suggestion.text += &format!(", and declare it as `{declaration}`");
            suggestion.declaration = Some(declaration);
        } else if !is_element {
            suggestion.text += &format!(", and enlarge it to {bytes} bytes");
        }
    }

    /// Memory without rows is often cast to a wider type, which the source then indexes.
    fn find_accessed_element(&self) -> Element {
        let (element, sites) = (self.find_element(), &self.assessment.problem.sites);
        let accessed_bytes = sites.iter().map(|site| site.scalar_bytes).min().unwrap_or(1);
        match !self.is_static && element.row_bytes.is_none() && accessed_bytes > element.bytes {
            true => Element {
                bytes: accessed_bytes,
                is_struct: false,
                row_bytes: None,
                is_declared: false,
            },
            false => element,
        }
    }

    fn find_element(&self) -> Element {
        let raw_bytes = Element { bytes: 1, is_struct: false, row_bytes: None, is_declared: false };
        let Some(variable) = self.declared.array.as_variable() else { return raw_bytes };
        let (module, mut shape) = (variable.module(), ArrayShape::new(variable.value_type()));
        let is_declared = !shape.array_types.is_empty();
        // A struct that only wraps an array is indexed like that array.
        while shape.array_types.is_empty() {
            let Ok(field) = shape.element.fields().exactly_one() else { return raw_bytes };
            shape = ArrayShape::new(field);
        }
        let row = shape.array_types.last().filter(|_| shape.array_types.len() > 1);
        Element {
            bytes: (module.size_of(shape.element) as u32).max(1),
            is_struct: shape.element.fields().count() > 1 || module.size_of(shape.element) > 16,
            row_bytes: row.map(|&row| module.size_of(row) as u32),
            is_declared,
        }
    }

    /// The stores of one constant at one source location, if they cover the whole array.
    fn find_fill_sites(&self) -> Vec<usize> {
        let Assessment { problem, instructions, .. } = self.assessment;
        let is_constant_store =
            |store: &Instruction| store.opcode() == Opcode::Store && store.operand(0).is_constant();
        let stores = instructions.iter().enumerate().filter(|(_, store)| is_constant_store(store));
        let groups =
            stores.map(|(site, store)| ((store.list_source_frames(), store.operand(0)), site));
        let requests = problem.requests.iter().into_group_map_by(|request| request.site);
        let covers_array = |sites: &Vec<usize>| {
            let mut covered = FixedBitSet::with_capacity(problem.bytes as usize);
            for request in sites.iter().filter_map(|site| requests.get(site)).flatten() {
                for &(_, offset) in &request.lanes {
                    let end = (offset + problem.sites[request.site].bytes).min(problem.bytes);
                    covered.insert_range(offset.min(end) as usize..end as usize);
                }
            }
            covered.is_full()
        };
        let groups = groups.into_group_map().into_values().sorted();
        groups.into_iter().find(covers_array).unwrap_or_default()
    }

    /// Whether only subscripts select the row of an access.
    fn is_subscripted(&self, row_bytes: u32) -> bool {
        let Some(usage) = &self.declared.usage else { return false };
        let Assessment { problem, instructions, .. } = self.assessment;
        let row_count = self.declared.lengths.iter().rev().nth(1).map_or(1, |&count| count.max(1));
        let frames = instructions.iter().map(|access| access.list_source_frames()).collect_vec();
        // A matrix spans rows by its stride argument.
        let requests = problem.requests.iter().filter(|r| problem.sites[r.site].matrix.is_none());
        let rows = requests.flat_map(|request| {
            let positions = frames[request.site].iter().map(|frame| (frame.line, frame.column));
            let positions = positions.filter(|position| usage.constant_row_uses.contains(position));
            let get_row = move |&(_, offset): &(u8, u32)| u64::from(offset / row_bytes) % row_count;
            positions.flat_map(move |at| request.lanes.iter().map(move |lane| (at, get_row(lane))))
        });
        // One macro may expand to several subscripts, but then it also has several uses.
        let use_counts = usage.constant_row_uses.iter().counts();
        usage.arithmetic_lines.is_empty()
            && !usage.constant_row_uses.contains(&(0, 0))
            && rows
                .unique()
                .counts_by(|(at, _)| at)
                .iter()
                .all(|(at, &count)| count <= use_counts[at])
    }

    /// Kernels read vectors from arrays that are aligned only because those before them have the
    /// right size.
    fn get_growth_alignment(&self) -> u32 {
        let is_other = |array: &Value<'m>| *array != self.declared.array;
        let others = self.analysis.list_variables(self.kernel).filter(|v| is_other(&v.value()));
        let alignments = others.map(|variable| {
            let stated =
                SourceUsage::from_variable(variable).and_then(|usage| usage.access_alignment);
            let needed = stated.filter(|&bytes| bytes < MAX_ACCESS_BYTES).unwrap_or(BASE_ALIGNMENT);
            if u64::from(needed) > variable.alignment() { needed } else { 1 }
        });
        alignments.filter(|_| self.is_static).max().unwrap_or(1)
    }

    fn describe_padding(
        &self,
        element: &Element,
        source: &SourceConstraints,
        row_bytes: u32,
        gap_bytes: u32,
        has_matrices: bool,
    ) -> Suggestion {
        let name = &self.declared.name;
        if row_bytes == element.bytes && element.is_struct {
            let new_bytes = row_bytes + gap_bytes;
            let text = format!(
                "pad each element of `{name}` from {row_bytes} to {new_bytes} bytes, or split it into an array for each field"
            );
            return Suggestion::new(text, Change::Element { bytes: row_bytes, new_bytes });
        }
        let (pitch, gap) = (row_bytes / element.bytes, gap_bytes / element.bytes);
        let new_pitch = pitch + gap;
        let index = match gap {
            1 => format!("i + i / {pitch}"),
            _ => format!("i + i / {pitch} * {gap}"),
        };
        let mut change =
            Change::Pitch { element_bytes: element.bytes, pitch, new_pitch, index: index.clone() };
        let strides = match has_matrices {
            true => format!(
                ", and pass {new_pitch} in place of {pitch} as the stride of its WMMA accesses"
            ),
            false => String::new(),
        };
        if element.row_bytes != Some(row_bytes) || !element.is_declared {
            let (unit, origin) = self.describe_index(element);
            let text = format!(
                "give `{name}` a row pitch of {new_pitch} in place of {pitch}, so that {unit} `i`{origin} moves to `{index}`{strides}"
            );
            return Suggestion::new(text, change);
        }
        let declaration = self.declared.format(Some(gap.into()));
        let mut text =
            format!("change `{}` to `{declaration}`{strides}", self.declared.format(None));
        let mut edits = Vec::new();
        if source.is_subscripted {
            change = Change::Dimension {
                length: pitch,
                new_length: new_pitch,
                has_stride_arguments: has_matrices,
            };
            let edit = self.declared.build_edit(&self.analysis.source_files, gap.into());
            edits.extend(edit.filter(|_| !has_matrices));
        } else {
            text += &format!(
                ", and use the pitch {new_pitch} in place of {pitch} wherever the code computes offsets into it{}",
                self.format_arithmetic_lines()
            );
        }
        Suggestion { declaration: Some(declaration), edits, ..Suggestion::new(text, change) }
    }

    fn describe_strides(&self, strides: &SuggestedStrides, extra_bytes: u32) -> Suggestion {
        let tiles = strides.tiles.iter().map(|&(start, matrix, gap)| TileStride {
            start,
            stride: matrix.stride_bytes / matrix.element_bytes,
            new_stride: (matrix.stride_bytes + gap) / matrix.element_bytes,
        });
        let tiles = tiles.collect_vec();
        let changes = tiles.iter().map(|TileStride { start, stride, new_stride }| {
            format!("the tiles from byte {start} a row stride of {new_stride} elements in place of {stride}")
        });
        let text = format!(
            "in every access to `{}`, give {}, which takes {} bytes in all",
            self.declared.name,
            changes.format(" and "),
            strides.bytes
        );
        Suggestion {
            factor: round(strides.factor),
            extra_bytes: extra_bytes.into(),
            resident_blocks: self.count_resident_blocks(extra_bytes.into()),
            ..Suggestion::new(text, Change::Strides { tiles })
        }
    }

    fn describe_transposition(
        &self,
        element: &Element,
        row_bytes: u32,
        fill_sites: &[usize],
    ) -> Suggestion {
        let ((unit, origin), name) = (self.describe_index(element), &self.declared.name);
        let (length, count) =
            (row_bytes / element.bytes, self.assessment.problem.bytes / row_bytes);
        let index = format!("i % {length} * {count} + i / {length}");
        let text = format!(
            "transpose `{name}` from {count} rows of {length} to {length} rows of {count}, so that {unit} `i`{origin} moves to `{index}`"
        );
        let fill = fill_sites.first().map(|&site| self.assessment.instructions[site]);
        let fill_line = fill.and_then(|fill| Some(fill.list_source_frames().first()?.line));
        let exception = match (fill, fill_line) {
            (_, Some(line)) => format!(", except in the fill in line {line}"),
            (Some(_), None) => ", except where it is filled with a constant".to_owned(),
            (None, None) => String::new(),
        };
        let change = Change::Transposition { element_bytes: element.bytes, index, fill_line };
        Suggestion::new(text + &exception, change)
    }

    fn describe_swizzle(&self, element: &Element, index: String) -> Suggestion {
        let ((unit, origin), name) = (self.describe_index(element), &self.declared.name);
        let text = format!(
            "in every access to `{name}`, replace the index of {unit} `i`{origin} with `{index}`"
        );
        Suggestion::new(text, Change::Swizzle { element_bytes: element.bytes, index })
    }

    /// What `i` counts, and from where.
    fn describe_index(&self, element: &Element) -> (String, &'static str) {
        let is_flat = self.is_static && element.row_bytes.is_none();
        (
            match element.bytes {
                1 => "byte".to_owned(),
                _ if element.is_declared && self.is_static => "element".to_owned(),
                bytes => format!("{bytes}-byte element"),
            },
            if is_flat { "" } else { " (counted from its start)" },
        )
    }

    fn format_arithmetic_lines(&self) -> String {
        let lines = self.declared.usage.iter().flat_map(|usage| &usage.arithmetic_lines);
        let lines = lines.filter(|&&line| line != 0).collect_vec();
        let listed = lines.iter().take(MAX_LISTED_LINES).join(", ");
        match lines.len() {
            0 => String::new(),
            1 => format!(" (as in line {listed})"),
            _ => format!(" (as in lines {listed})"),
        }
    }
}
