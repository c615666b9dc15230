//! Memory accesses, with every check and count that goes with them.

use super::frame::{Frame, iterate_lanes};
use super::races::{AccessKind, Atomicity};
use super::replay::Perturbation;
use super::{Machine, UNWRITTEN, Wave};
use crate::banks::{MAX_REQUEST_BYTES, Request};
use crate::code::{Field, MemoryOperand, Operand};
use crate::memory::{
    MAX_DEVICE_SHARED_BYTES, Memory, ObjectKind, PRIVATE, SHARED, address, offset_pointer,
};
use crate::protocol::{Cycles, FaultKind, Operation};
use crate::scalar::Word;
use std::ops::Range;

const POISON_ADDRESS: &str =
    "the address is poison: a flag or range in its computation is violated";
const UNSET_ARGUMENT: &str =
    "hidden_dynamic_lds_size is read by a kernel that uses no dynamic shared memory";

pub fn get_span_bytes<T>(fields: &[Field<T>]) -> Operand {
    Operand::Constant(fields.last().map_or(0, |last| last.offset + last.bytes) as Word)
}

pub fn get_atomicity<T>(fields: &[Field<T>], align: u64, is_atomic: bool) -> Atomicity {
    if is_atomic {
        Atomicity::Atomic
    } else if align >= 8 && fields.iter().all(|field| field.bytes == 8 && field.offset % 8 == 0) {
        Atomicity::Scalar64
    } else {
        Atomicity::Plain
    }
}

pub fn to_word(bytes: &[u8]) -> Word {
    bytes.iter().rev().fold(0, |word, &byte| word << 8 | Word::from(byte))
}

impl Machine<'_> {
    /// Lets each active lane read and change its `size` bytes at `location`. A lane with a
    /// bounds fault is skipped. Returns the lane, address and size of each shared access.
    pub fn access(
        &mut self,
        (wave, frame): (&mut Wave, &mut Frame),
        location: MemoryOperand,
        size: Operand,
        kind: AccessKind,
        mut action: impl FnMut(&mut Frame, usize, &mut [u8]),
    ) -> Vec<(usize, u64, u64)> {
        let (mut bytes, mut shared_lanes, mut array) = (Vec::new(), Vec::new(), 0);
        for lane in iterate_lanes(frame.active) {
            let (pointer, is_poison) = frame.read(location.pointer, lane);
            let pointer = self.resolve_absolute_address(pointer, location).unwrap_or(pointer);
            let (start, size) = (address(pointer), frame.get(size, lane) as u64);
            if size == 0 {
                continue;
            }
            if PRIVATE.contains(&start)
                && Memory::get_origin(pointer).is_none()
                && !location.is_shared
            {
                if start.saturating_add(size) > frame.stack_top {
                    self.report_fault(FaultKind::Bounds, || "access past the private stack".into());
                    continue;
                }
                let stack = &mut wave.stacks[lane][(start - PRIVATE.start) as usize..];
                action(frame, lane, &mut stack[..size as usize]);
                continue;
            }
            // Devices use only the low 32 bits of an address in the shared address space.
            let truncated =
                if location.is_shared { offset_pointer(pointer, 0, 32) } else { pointer };
            let last_offset = self.memory.get_last_dynamic_offset(truncated, size);
            self.highest_dynamic_byte = self.highest_dynamic_byte.max(last_offset);
            if self
                .memory
                .unset_argument
                .is_some_and(|field| (start..start.saturating_add(size)).contains(&field))
            {
                self.report_fault(FaultKind::Promise, || UNSET_ARGUMENT.into());
            }
            if !kind.is_write()
                && let Some(object) = self.memory.find_overrun_object(truncated, size)
            {
                let (start, thread) = (address(truncated), (wave.index, lane));
                let mut bytes = self.load_overrun(object, start..start + size, thread, kind);
                if !start.is_multiple_of(location.align) {
                    let message = || format!("address {start:#x} lacks align {}", location.align);
                    self.report_fault(FaultKind::Alignment, message);
                }
                action(frame, lane, &mut bytes);
                shared_lanes.push((lane, start, size));
                array = object;
                continue;
            }
            let Some(object) = self.check_access(location, pointer, size) else { continue };
            bytes.clear();
            if SHARED.contains(&start) {
                let offset = (start - SHARED.start) as usize;
                bytes.extend_from_slice(&self.shared[offset..][..size as usize]);
                if is_poison && kind.is_write() {
                    self.report_fault(FaultKind::Promise, || POISON_ADDRESS.into());
                } else if is_poison {
                    self.defer_fault(FaultKind::Promise, |_| POISON_ADDRESS.into());
                    if let Some(Perturbation::PoisonAddressByte(value)) = self.perturbation {
                        bytes.fill(value);
                    }
                }
                action(frame, lane, &mut bytes);
                self.commit_shared(object, offset, &bytes, (wave.index, lane), kind);
                shared_lanes.push((lane, start, size));
                array = object;
            } else {
                let object = &mut self.memory.objects[object];
                bytes.extend((start..start + size).filter_map(|at| object.byte(at).copied()));
                action(frame, lane, &mut bytes);
                for (at, &byte) in (start..).zip(bytes.iter().filter(|_| kind.is_write())) {
                    object.byte(at).into_iter().for_each(|stored| *stored = byte);
                }
            }
        }
        self.count_cycles(array, &shared_lanes, location, kind.operation);
        shared_lanes
    }

    /// Maps an absolute shared address to the array that the back end allocates there.
    fn resolve_absolute_address(&self, pointer: Word, location: MemoryOperand) -> Option<Word> {
        if !location.is_shared || Memory::get_origin(pointer).is_some() {
            return None;
        }
        let (target, start) = (self.program.target, address(pointer));
        // amdgcn's integer addresses are biased by `SHARED.start`, where the frame also lies.
        let (bias, absolute_addresses) = if target.is_amdgcn {
            (SHARED.start, SHARED.start..SHARED.start + MAX_DEVICE_SHARED_BYTES)
        } else {
            (0, 0..SHARED.start)
        };
        if !absolute_addresses.contains(&start) {
            return None;
        }
        self.memory.resolve_absolute_address(start - bias, target.first_shared_address)
    }

    /// Loads `addresses`, of which some are just outside `object` and have no defined value.
    fn load_overrun(
        &mut self,
        object: usize,
        addresses: Range<u64>,
        thread: (usize, usize),
        kind: AccessKind,
    ) -> Vec<u8> {
        let extent = self.memory.get_shared_extent(object).expect("the object is shared");
        let size = (addresses.end - addresses.start) as usize;
        self.defer_fault(FaultKind::Bounds, |machine| {
            let offset = addresses.start as i64 - extent.start as i64;
            let (name, length) = (&machine.memory.objects[object].name, extent.end - extent.start);
            format!("{size} bytes at offset {offset} of {name}, which has {length} bytes")
        });
        let mut bytes = match self.perturbation {
            Some(Perturbation::OutOfBoundsByte(value)) => vec![value; size],
            _ => vec![UNWRITTEN; size],
        };
        let (start, end) = (addresses.start.max(extent.start), addresses.end.min(extent.end));
        if start < end {
            let inside = &mut bytes[(start - addresses.start) as usize..][..(end - start) as usize];
            let offset = (start - SHARED.start) as usize;
            inside.copy_from_slice(&self.shared[offset..][..inside.len()]);
            self.commit_shared(object, offset, inside, thread, kind);
        }
        bytes
    }

    /// Checks bounds and alignment, and returns the object if the access can go ahead.
    fn check_access(&mut self, location: MemoryOperand, pointer: Word, size: u64) -> Option<usize> {
        let start = address(pointer);
        let index = self.memory.find_object(pointer, size);
        let Some(index) = index.filter(|_| !location.is_shared || SHARED.contains(&start)) else {
            let first = self.program.target.first_shared_address;
            self.report_fault(FaultKind::Bounds, || {
                format!("no object of this space is at {start:#x} (the first shared array's absolute address is {first:#x})")
            });
            return None;
        };
        let object = &self.memory.objects[index];
        let is_past_frame = matches!(object.kind, ObjectKind::Absolute)
            && start.saturating_add(size) > self.memory.frame_end;
        let (kind, problem) = if !object.contains(start, size) {
            (FaultKind::Bounds, format!("has {} bytes", object.extent.end - object.extent.start))
        } else if is_past_frame {
            (FaultKind::Bounds, "ends past the kernel's amdgpu-lds-size".into())
        } else if !start.is_multiple_of(location.align)
            || location.align > object.align
                && !(location.is_tile && location.align <= self.memory.get_implied_align(index))
        {
            (
                FaultKind::Alignment,
                format!("is aligned to {}, for align {}", object.align, location.align),
            )
        } else {
            return Some(index);
        };
        let offset = start as i64 - object.extent.start as i64;
        let message =
            format!("{size} bytes at offset {offset} of {}, which {problem}", object.name);
        self.report_fault(kind, || message);
        (kind == FaultKind::Alignment).then_some(index)
    }

    fn commit_shared(
        &mut self,
        object: usize,
        offset: usize,
        bytes: &[u8],
        thread: (usize, usize),
        kind: AccessKind,
    ) {
        let stored = &mut self.shared[offset..][..bytes.len()];
        let changes = kind.is_write() && stored != bytes;
        if changes {
            stored.copy_from_slice(bytes);
        }
        if (changes || !kind.is_write()) && self.copies.is_pending(offset, bytes.len()) {
            let object = &self.memory.objects[object];
            let array_offset = offset as u64 + SHARED.start - object.extent.start;
            let message =
                format!("a pending cp.async writes offset {array_offset} of {}", object.name);
            self.report_fault(FaultKind::Race, || message);
        }
        let record = |byte| self.races.record(byte, thread, kind, changes);
        let races = (offset..offset + bytes.len()).filter_map(record);
        let Some(race) = races.min_by_key(|race| race.is_untorn) else { return };
        let describe = |machine: &Self| {
            let get_id = |(wave, lane)| wave * machine.program.target.wave_size + lane;
            let (first, second) = (get_id(race.thread), get_id(thread));
            let object = &machine.memory.objects[object];
            let array_offset = offset as u64 + SHARED.start - object.extent.start;
            format!("threads {first} and {second} race at offset {array_offset} of {}", object.name)
        };
        if race.is_untorn {
            self.defer_fault(FaultKind::Race, describe);
        } else {
            let message = describe(self);
            self.report_fault(FaultKind::Race, || message);
        }
    }

    /// Splits an access into the widest requests that its alignment allows, and adds their cost.
    fn count_cycles(
        &mut self,
        array: usize,
        lanes: &[(usize, u64, u64)],
        location: MemoryOperand,
        operation: Operation,
    ) {
        let longest = lanes.iter().map(|&(_, _, size)| size).max().unwrap_or(0);
        let mut done = 0;
        while done < longest {
            let width = location.align.min(MAX_REQUEST_BYTES).min(1 << (longest - done).ilog2());
            let busy = lanes.iter().filter(|&&(_, _, size)| size > done);
            let addresses: Vec<_> = busy.map(|&(lane, start, _)| (lane, start + done)).collect();
            let request =
                Request { addresses: &addresses, width, operation, is_tile: location.is_tile };
            let cost = self.program.target.bank_model.count_cycles(request);
            let (order, (_, instruction)) = (self.cycles.len(), self.site.expect("an instruction"));
            let entry = self.cycles.entry((instruction, array, operation));
            let (_, total) = entry.or_insert((order, Cycles::default()));
            total.cycles += cost.cycles;
            total.ideal += cost.ideal;
            done += width;
        }
    }
}
