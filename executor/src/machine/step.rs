//! What each operation does.

use super::access::{get_atomicity, get_span_bytes, to_word};
use super::frame::{Frame, iterate_lanes};
use super::races::{AccessKind, Atomicity};
use super::{Machine, StopReason, Wave};
use crate::code::{MemoryOperand, Op, Operand, Term};
use crate::llvm::Flags;
use crate::memory::{CODE, Memory, PRIVATE, SHARED, address, offset_pointer};
use crate::protocol::{FaultKind, Operation};
use crate::scalar::{Word, signed};
use anyhow::{Context, Result, bail, ensure};

const MAX_CALL_DEPTH: usize = 1 << 20;

impl Machine<'_> {
    /// Runs a wave to a barrier or its end.
    pub(super) fn run_to_barrier(&mut self, wave: &mut Wave) -> Result<StopReason> {
        self.run_frames(wave).with_context(|| self.describe_site())
    }

    fn run_frames(&mut self, wave: &mut Wave) -> Result<StopReason> {
        let program = self.program;
        let Some(mut frame) = wave.frames.pop() else { return Ok(StopReason::Finished) };
        loop {
            let (op, source) = &program.functions[frame.function].blocks[frame.block][frame.next];
            self.site = Some((frame.function, *source));
            self.steps += 1;
            ensure!(self.steps <= self.launch.step_limit, "the thread block exceeds step_limit");
            frame.next += 1;
            match op {
                Op::Barrier { orders } => {
                    let orders = frame.filter_lanes(*orders, |orders| orders == 0) == 0;
                    wave.frames.push(frame);
                    return Ok(StopReason::Barrier { orders_shared_memory: orders });
                }
                Op::UnalignedBarrier => {
                    wave.frames.push(frame);
                    return Ok(StopReason::UnalignedBarrier);
                }
                Op::Branch { on, cases, otherwise } => {
                    let mut others = frame.active;
                    for (case, edge) in cases {
                        let lanes = frame.filter_lanes(*on, |value| value == *case) & others;
                        others &= !lanes;
                        frame.follow(edge, lanes);
                    }
                    frame.follow(otherwise, others);
                    frame.resume();
                }
                Op::Call { callee, arguments, .. } => {
                    ensure!(wave.frames.len() < MAX_CALL_DEPTH, "calls nest too deeply");
                    if let Some(inner) = self.call(&mut frame, *callee, arguments)? {
                        wave.frames.push(std::mem::replace(&mut frame, inner));
                    }
                }
                Op::Return(values) => {
                    if let Some(caller) = wave.frames.last_mut() {
                        self.write_call_results(&frame, values, caller);
                    }
                    if !frame.resume() {
                        let Some(caller) = wave.frames.pop() else {
                            return Ok(StopReason::Finished);
                        };
                        frame = caller;
                    }
                }
                _ => self.step(op, wave, &mut frame)?,
            }
        }
    }

    /// Starts the call for the lanes that share a callee. The caller stays at the call until none
    /// is left.
    fn call(
        &self,
        frame: &mut Frame,
        callee: Operand,
        arguments: &[Operand],
    ) -> Result<Option<Frame>> {
        let Some(first) = iterate_lanes(frame.active & !frame.called).next() else {
            frame.called = 0;
            return Ok(None);
        };
        let pointer = frame.get(callee, first);
        let index = address(pointer).wrapping_sub(CODE.start) as usize;
        let function = self.program.functions.get(index).context("call to a bad address")?;
        ensure!(!function.blocks.is_empty(), "{} has no body", function.name);
        ensure!(function.parameters == arguments.len(), "wrong arguments for {}", function.name);
        let lanes = frame.filter_lanes(callee, |other| other == pointer) & !frame.called;
        let mut inner = Frame::new(index, function.registers, lanes, frame.stack_top);
        for (register, &argument) in (0..).zip(arguments) {
            inner.assign(register, |_, lane| frame.read(argument, lane));
        }
        frame.called |= lanes;
        frame.next -= 1;
        Ok(Some(inner))
    }

    fn write_call_results(&self, frame: &Frame, values: &[Operand], caller: &mut Frame) {
        let (call, _) = &self.program.functions[caller.function].blocks[caller.block][caller.next];
        let Op::Call { results, .. } = call else { unreachable!("a caller waits at its call") };
        for (&result, &value) in results.iter().zip(values) {
            iterate_lanes(frame.active)
                .for_each(|lane| caller.write(result, lane, frame.read(value, lane)));
        }
    }

    fn step(&mut self, op: &Op, wave: &mut Wave, frame: &mut Frame) -> Result<()> {
        match *op {
            Op::Compute { to, inputs: [a, b, c], ref formula } => {
                frame.assign(to, |frame, lane| {
                    let (a, b, c) = (frame.read(a, lane), frame.read(b, lane), frame.read(c, lane));
                    let (value, is_poison) = formula([a.0, b.0, c.0]);
                    (value, is_poison | a.1 | b.1 | c.1)
                })
            }
            Op::Select { to, condition, sides } => frame.assign(to, |frame, lane| {
                let side = sides[usize::from(frame.get(condition, lane) == 0)];
                let (value, is_poison) = frame.read(side, lane);
                (value, is_poison || frame.is_poison(condition, lane))
            }),
            Op::Freeze { to, from } => {
                frame.assign(to, |frame, lane| (frame.get(from, lane), false))
            }
            Op::Offset { to, base, ref terms, bits, flags } => {
                frame
                    .assign(to, |frame, lane| self.offset((frame, lane), base, terms, bits, flags));
            }
            Op::Query { to, query, axis } => frame.assign(to, |frame, lane| {
                (self.query(query, frame.get(axis, lane) as usize, wave.index, lane).into(), false)
            }),
            Op::Shuffle { to, value, lane: source } => frame.assign(to, |frame, lane| {
                let source = frame.get(source, lane) as usize % self.program.target.wave_size;
                frame.read(value, if frame.active >> source & 1 != 0 { source } else { lane })
            }),
            Op::Ballot { to, condition } => {
                let lanes = frame.filter_lanes(condition, |value| value != 0);
                frame.assign(to, |_, _| (lanes.into(), false));
            }
            Op::Allocate { to, count, size, align } => {
                let counts = iterate_lanes(frame.active).map(|lane| frame.get(count, lane) as u64);
                let bytes = size.saturating_mul(counts.max().unwrap_or(0));
                let start = frame.stack_top.next_multiple_of(align);
                frame.stack_top = start.saturating_add(bytes);
                ensure!(frame.stack_top < PRIVATE.end, "private memory exceeds 16 MiB");
                for stack in &mut wave.stacks {
                    stack.resize(stack.len().max((frame.stack_top - PRIVATE.start) as usize), 0);
                }
                frame.assign(to, |_, _| (start.into(), false));
            }
            Op::Predicated { condition, ref op } => {
                let (active, enabled) =
                    (frame.active, frame.filter_lanes(condition, |value| value != 0));
                if enabled != 0 {
                    frame.active = enabled;
                    self.step(op, wave, frame)?;
                    frame.active = active;
                }
            }
            Op::Collective { .. }
                if frame.active.count_ones() as usize != self.program.target.wave_size =>
            {
                self.report_fault(FaultKind::Promise, || {
                    "a tile instruction runs with inactive lanes".into()
                });
            }
            Op::Collective { ref inputs, ref outputs, ref function } => {
                let mut values = Vec::new();
                for lane in iterate_lanes(frame.active) {
                    values.extend(inputs.iter().map(|&input| frame.get(input, lane)));
                }
                for (lane, results) in function(&values).chunks(outputs.len()).enumerate() {
                    for (&output, &result) in outputs.iter().zip(results) {
                        frame.write(output, lane, (result, false));
                    }
                }
            }
            Op::CommitCopies => iterate_lanes(frame.active)
                .for_each(|lane| self.copies.commit_group((wave.index, lane))),
            Op::WaveBarrier => self.races.sync_wave(wave.index),
            Op::Require { condition, kind, ref message } => {
                if frame.filter_lanes(condition, |holds| holds == 0) != 0 {
                    self.report_fault(kind, || message.clone());
                }
            }
            Op::Unsupported(ref reason) => bail!("{reason}"),
            _ => self.transfer(op, wave, frame),
        }
        Ok(())
    }

    fn transfer(&mut self, op: &Op, wave: &mut Wave, frame: &mut Frame) {
        let read = |atomicity| AccessKind { operation: Operation::Load, atomicity };
        let write = |atomicity| AccessKind { operation: Operation::Store, atomicity };
        match *op {
            Op::Load { location, ref fields, atomic } => {
                self.access(
                    (wave, frame),
                    location,
                    get_span_bytes(fields),
                    read(get_atomicity(fields, location.align, atomic)),
                    |frame, lane, bytes| {
                        for field in fields {
                            let value = to_word(&bytes[field.offset..][..field.bytes]);
                            frame.write(field.value, lane, (value, false));
                        }
                    },
                );
            }
            Op::Store { location, ref fields, atomic } => {
                self.access(
                    (wave, frame),
                    location,
                    get_span_bytes(fields),
                    write(get_atomicity(fields, location.align, atomic)),
                    |frame, lane, bytes| {
                        for field in fields {
                            let value = frame.get(field.value, lane).to_le_bytes();
                            bytes[field.offset..][..field.bytes]
                                .copy_from_slice(&value[..field.bytes]);
                        }
                    },
                );
            }
            Op::Update { to, location, bytes, inputs: [a, b], ref formula } => {
                let size = Operand::Constant(bytes as Word);
                let kind = AccessKind {
                    operation: Operation::ReadModifyWrite,
                    atomicity: Atomicity::Atomic,
                };
                self.access((wave, frame), location, size, kind, |frame, lane, stored| {
                    let old = to_word(stored);
                    let (new, _) = formula([old, frame.get(a, lane), frame.get(b, lane)]);
                    stored.copy_from_slice(&new.to_le_bytes()[..bytes]);
                    frame.write(to, lane, (old, false));
                });
            }
            Op::Copy { to, from, bytes } => {
                self.copy_bytes((wave, frame), (to, bytes), (from, bytes));
            }
            Op::TileCopy { to, from, bytes, source_bytes, is_async } => {
                let written = self.copy_bytes(
                    (wave, frame),
                    (to, Operand::Constant(bytes.into())),
                    (from, source_bytes),
                );
                for (lane, start, size) in written.into_iter().filter(|_| is_async) {
                    let offset = (start - SHARED.start) as usize;
                    self.copies.start_copy((wave.index, lane), offset..offset + size as usize);
                }
            }
            // Other threads see a copy only after a barrier that follows its wait.
            Op::WaitCopies { count } => {
                for lane in iterate_lanes(frame.active) {
                    let thread = (wave.index, lane);
                    for byte in self.copies.complete_groups(thread, frame.get(count, lane) as usize)
                    {
                        self.races.record(byte, thread, write(Atomicity::Plain), false);
                    }
                }
            }
            Op::Fill { to, byte, bytes } => {
                self.access(
                    (wave, frame),
                    to,
                    bytes,
                    write(Atomicity::Plain),
                    |frame, lane, bytes| {
                        bytes.fill(frame.get(byte, lane) as u8);
                    },
                );
            }
            _ => unreachable!("control flow is handled by run_frames"),
        }
    }

    /// Each side is an address and a size. Zeros fill what the source lacks. Returns as `access`.
    fn copy_bytes(
        &mut self,
        (wave, frame): (&mut Wave, &mut Frame),
        (to, size): (MemoryOperand, Operand),
        (from, source_size): (MemoryOperand, Operand),
    ) -> Vec<(usize, u64, u64)> {
        let [read, write] = [Operation::Load, Operation::Store]
            .map(|operation| AccessKind { operation, atomicity: Atomicity::Plain });
        let mut loaded = vec![Vec::new(); wave.stacks.len()];
        self.access((wave, frame), from, source_size, read, |_, lane, bytes| {
            loaded[lane] = bytes.to_vec()
        });
        self.access((wave, frame), to, size, write, |_, lane, bytes| {
            loaded[lane].resize(bytes.len(), 0);
            bytes.copy_from_slice(&loaded[lane]);
        })
    }

    /// A GEP. Its flags are checked against the offsets and the object, whatever the object's address.
    fn offset(
        &self,
        (frame, lane): (&Frame, usize),
        base: Operand,
        terms: &[Term],
        bits: u32,
        flags: Flags,
    ) -> (Word, bool) {
        let (base, mut is_poison) = frame.read(base, lane);
        let mut offset = 0i128;
        for term in terms {
            let (index, is_index_poison) = frame.read(term.index, lane);
            let step = signed(index, term.bits.min(bits)).wrapping_mul(term.scale.into());
            offset = offset.wrapping_add(step);
            is_poison |= is_index_poison
                || flags.nuw && step < 0
                || flags.nsw && signed(offset as Word, bits) != offset;
        }
        let moved = offset_pointer(base, offset, bits);
        let object = Memory::get_origin(base).and_then(|index| self.memory.objects.get(index));
        if let Some(object) = object.filter(|_| flags.strict && offset != 0) {
            is_poison |= !object.contains(address(base), 0) || !object.contains(address(moved), 0);
        }
        (moved, is_poison)
    }
}
