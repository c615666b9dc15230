//! Applies the [`AccessPlan`] of one function body.
//!
//! The code's own pointers keep pointing where they did, so comparisons between them stay right.
//! Each access gets a new pointer, computed from the old one's offset.

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::body_map::BodyMap;
use super::launch_inputs::read_input;
use super::split_merge::{Piece, replace_accesses};
use crate::analysis::affine::BitwiseStep;
use crate::analysis::bank_conflicts::body::BodyAccesses;
use crate::analysis::loops::Loops;
use crate::analysis::matrices::get_stride_operand;
use crate::analysis::pointer::assembly::get_assembly_access;
use crate::analysis::pointer::uses::Access;
use crate::ir::{
    AttributeLoc, Builder, Call, Function, Instruction, IntPredicate, Module, Opcode, Type, Value,
};
use crate::model::launch::Input;
use crate::plan::banks::{AccessPlan, Address, Node, NodeId, Operation, RewrittenAccess};
use crate::target::{Arch, SHARED_SPACE};

/// LLVM 22's straight-line strength reduction is quadratic in the variable GEPs on one pointer.
/// Each GEP past this many gets a `freeze` of the pointer, which the back end removes afterwards.
const MAX_GEPS_PER_POINTER: usize = 256;

/// What a body is rewritten with.
pub struct BodyEnvironment<'a, 'm> {
    pub arch: Arch,
    /// The region's start, in the shared address space.
    pub start: Value<'m>,
    /// Each parameter that points into the region, with the parameter that holds its offset.
    pub parameter_offsets: &'a [(Value<'m>, Value<'m>)],
    pub loops: &'a Loops<'m>,
    /// Before the function's body, and before the guard of a versioned kernel.
    pub entry: Instruction<'m>,
    /// The value of [`Input::Size`], unless any function can read it.
    pub size: Option<Value<'m>>,
    /// The value of [`Input::Pitch`], if the layout needs it.
    pub pitch: Option<Value<'m>>,
    /// What a callee receives before the region's start.
    pub passed_inputs: &'a [Value<'m>],
}

pub struct BodyRewriter<'a, 'm> {
    environment: &'a BodyEnvironment<'a, 'm>,
    body: &'a BodyAccesses<'m>,
    plan: &'a AccessPlan,
    map: &'a BodyMap<'m>,
    offset_type: Type<'m>,
    /// The variable parts of the addresses so far.
    bases: IndexSet<NodeId, FxBuildHasher>,
    /// The offset of each pointer that is a leaf.
    leaf_offsets: FxHashMap<Value<'m>, Value<'m>>,
    /// Nodes that were built earlier in this block. The back end finds what blocks have in common.
    built: FxHashMap<NodeId, Value<'m>>,
    /// Nodes that were built at the function's entry.
    launch_constants: FxHashMap<NodeId, Value<'m>>,
    /// `freeze` instructions that stand for the offsets of selects until all are built.
    placeholders: Vec<Instruction<'m>>,
    /// Old instructions and their new values. They may be leaves, so they are replaced last.
    replaced: Vec<(Instruction<'m>, Option<Value<'m>>)>,
}

/// The attributes that become false once accesses go through the region's start.
pub fn get_invalidated_attributes(
    parameters: &[u32],
) -> impl Iterator<Item = (AttributeLoc, &'static str)> {
    let initializes = parameters.iter().map(|&index| (AttributeLoc::Param(index), "initializes"));
    initializes.chain([(AttributeLoc::Function, "memory")])
}

impl<'a, 'm> BodyRewriter<'a, 'm> {
    pub fn new(
        environment: &'a BodyEnvironment<'a, 'm>,
        body: &'a BodyAccesses<'m>,
        plan: &'a AccessPlan,
        map: &'a BodyMap<'m>,
    ) -> Self {
        let (bases, built, placeholders, replaced) = Default::default();
        Self {
            environment,
            body,
            plan,
            map,
            offset_type: map.source.module().integer_type(32),
            bases,
            leaf_offsets: environment.parameter_offsets.iter().copied().collect(),
            built,
            launch_constants: FxHashMap::default(),
            placeholders,
            replaced,
        }
    }

    /// `get_callee` gives the clone that a call has to reach. Returns the instructions that are
    /// now to be replaced or erased.
    pub fn rewrite(
        mut self,
        get_callee: impl Fn(Call<'m>, &[u32]) -> Function<'m>,
    ) -> Vec<(Instruction<'m>, Option<Value<'m>>)> {
        self.define_choices();
        for &(site, stride) in &self.plan.strides {
            let call = self.get_instruction(site).as_call().expect("a WMMA access");
            call.set_operand(get_stride_operand(call), self.offset_type.constant(stride.into()));
        }
        self.rewrite_accesses();
        for (call, callee, offsets) in &self.body.calls {
            if let Some(call) = self.map.find_instruction(**call).and_then(Instruction::as_call) {
                let parameters = &callee.parameters;
                self.redirect_call(call, get_callee(call, parameters), parameters, offsets);
            }
        }
        for placeholder in self.placeholders {
            placeholder.replace_all_uses_with(placeholder.operand(0));
            placeholder.erase();
        }
        self.replaced
    }

    /// Gives each phi, select and bitwise operation on addresses one on offsets beside it.
    fn define_choices(&mut self) {
        let mut choices = Vec::new();
        for (choice, offsets) in &self.body.choices {
            let step = self.body.bitwise_steps.get(&**choice).copied();
            let Some(choice) = self.map.find_instruction(*choice) else { continue };
            let builder = Builder::before(choice);
            let offset = match choice.opcode() {
                Opcode::Phi => builder.phi(self.offset_type),
                _ => builder.freeze(self.offset_type.poison()),
            };
            self.leaf_offsets.insert(*choice, *offset);
            choices.push((choice, offset, offsets, step));
        }
        for (choice, offset, offsets, step) in choices {
            let mut on_edge = FxHashMap::default();
            for ((_, from), &index) in choice.incoming().zip(offsets) {
                let build = || self.build_pointer_offset(from.terminator(), index);
                offset.add_incoming(*on_edge.entry(from).or_insert_with(build), from);
            }
            if choice.opcode() != Opcode::Phi {
                let values = offsets.iter().map(|&i| self.build_pointer_offset(offset, i));
                let chosen = match values.collect_vec()[..] {
                    [left, right] if let Some(step) = step => {
                        self.build_bitwise_step(offset, step, left, right)
                    }
                    [then, otherwise] => {
                        Builder::before(offset).select(choice.operand(0), then, otherwise)
                    }
                    [only] => only,
                    _ => unreachable!("a select has two offsets, and a GEP one"),
                };
                offset.set_operand(0, chosen);
                self.placeholders.push(offset);
            }
        }
    }

    fn build_bitwise_step(
        &self,
        user: Instruction<'m>,
        step: BitwiseStep,
        offset: Value<'m>,
        operand: Value<'m>,
    ) -> Value<'m> {
        let builder = Builder::before(user);
        if !step.needs_base {
            return builder.binary(step.opcode, offset, operand);
        }
        let base = builder.cast(Opcode::PtrToInt, self.environment.start, self.offset_type);
        let address = builder.binary(Opcode::Add, base, offset);
        builder.binary(Opcode::Sub, builder.binary(step.opcode, address, operand), base)
    }

    fn get_instruction(&self, site: usize) -> Instruction<'m> {
        self.map.get_value(self.body.sites.ids[site]).as_instruction().expect("an access")
    }

    fn rewrite_accesses(&mut self) {
        let (sites, mut block) = (&self.body.sites, None);
        for batch in self.plan.accesses.chunk_by(|(a, _), (b, _)| a.sites == b.sites) {
            let first = &batch[0].0;
            let site = first.position(&sites.sites);
            let position = self.get_instruction(site);
            if block.replace(position.block()) != block {
                self.built.clear();
            }
            if position.as_call().is_some_and(|call| call.callee().is_inline_asm()) {
                self.redirect_assembly(position, batch[0].1);
                continue;
            }
            let builder = Builder::before(position);
            let pieces =
                batch.iter().map(|(access, address)| self.build_piece(position, access, *address));
            let pieces = pieces.collect_vec();
            let old = first.sites.iter().map(|&site| self.get_instruction(site)).collect_vec();
            match (&old[..], &pieces[..], position.as_call()) {
                ([_], [piece], Some(call)) => {
                    let Access { operand, displacement, .. } = sites.accesses[site];
                    // The call still adds its immediate.
                    let pointer = match displacement {
                        0 => piece.pointer,
                        _ => builder.offset_bytes(
                            piece.pointer,
                            self.offset_type.constant(-displacement as u64),
                        ),
                    };
                    let ty = call.operand(operand).ty();
                    call.set_operand(operand, builder.cast(Opcode::AddrSpaceCast, pointer, ty));
                    call.remove_enum_attribute_at(AttributeLoc::Param(operand), "align");
                }
                // A new flat cast could need the queue pointer, which attributes may deny.
                ([_], [piece], None) => position.set_pointer(piece.pointer, piece.alignment.into()),
                _ => {
                    let starts = first.list_site_offsets(&sites.sites);
                    let mut values = replace_accesses(&builder, &old, starts, &pieces).into_iter();
                    self.replaced.extend(old.into_iter().map(|access| (access, values.next())));
                }
            }
        }
    }

    fn build_piece(
        &mut self,
        user: Instruction<'m>,
        access: &RewrittenAccess,
        address: Address,
    ) -> Piece<'m> {
        let constant = self.offset_type.constant(address.constant.into());
        let parts = [self.build_node(user, address.base), constant];
        let parts = parts.into_iter().filter(|part| part.as_unsigned() != Some(0));
        let builder = Builder::before(user);
        let mut start = self.environment.start;
        if self.bases.insert_full(address.base).0 >= MAX_GEPS_PER_POINTER {
            start = *builder.freeze(start);
        }
        let pointer = parts.fold(start, |pointer, bytes| builder.offset_bytes(pointer, bytes));
        Piece { pointer, bytes: access.bytes, alignment: access.alignment }
    }

    /// The template still adds its immediate, so the new operand is the address minus that.
    fn redirect_assembly(&mut self, call: Instruction<'m>, address: Address) {
        let (access, space) = call.as_call().and_then(get_assembly_access).expect("a site");
        let (ty, module) = (access.pointer().ty(), call.function().module());
        let constant = i64::from(address.constant as i32).wrapping_sub(access.displacement);
        let base = self.build_node(call, address.base);
        let start = self.environment.start;
        let hoisted = self.create_hoisting_builder(call, &[start, base]);
        let start = hoisted.cast(Opcode::AddrSpaceCast, start, module.pointer_type(space));
        // ptxas makes no immediate of a generic address's constant, so that is hoisted too.
        let builder = if space == SHARED_SPACE { &Builder::before(call) } else { &hoisted };
        let operand = if ty.integer_bits().is_some() {
            let start = hoisted.cast(Opcode::PtrToInt, start, ty);
            let sum = hoisted.binary(Opcode::Add, start, hoisted.resize(Opcode::SExt, base, ty));
            builder.binary(Opcode::Add, sum, ty.constant(constant as u64))
        } else {
            let constant = module.integer_type(64).constant(constant as u64);
            builder.offset_bytes(hoisted.offset_bytes(start, base), constant)
        };
        call.set_operand(access.operand, operand);
    }

    fn redirect_call(
        &mut self,
        call: Call<'m>,
        callee: Function<'m>,
        parameters: &[u32],
        offsets: &[usize],
    ) {
        let mut arguments = self.environment.passed_inputs.to_vec();
        arguments.push(self.environment.start);
        arguments.extend(offsets.iter().map(|&index| self.build_pointer_offset(*call, index)));
        let new_call = call.clone_with_arguments(callee, &arguments);
        for (location, name) in get_invalidated_attributes(parameters) {
            new_call.remove_enum_attribute_at(location, name);
        }
        self.replaced.push((*call, Some(new_call.value())));
    }

    fn build_pointer_offset(&mut self, before: Instruction<'m>, index: usize) -> Value<'m> {
        self.built.clear();
        self.build_node(before, self.plan.pointer_offsets[index])
    }

    fn build_node(&mut self, user: Instruction<'m>, node: NodeId) -> Value<'m> {
        let is_launch_constant = self.plan.dag.is_launch_constant(node);
        let cache = if is_launch_constant { &self.launch_constants } else { &self.built };
        if let Some(&value) = cache.get(&node) {
            return value;
        }
        let user = if is_launch_constant { self.environment.entry } else { user };
        let ty = self.offset_type;
        let value = match self.plan.dag.nodes[node] {
            Node::Constant(constant) => ty.constant(constant.into()),
            Node::Input(input) => match (input, self.environment.size) {
                (Input::Pitch, _) => self.environment.pitch.expect("a layout that needs the pitch"),
                (Input::Size, Some(size)) => size,
                _ => read_input(
                    &Builder::before(user),
                    self.map.source.module(),
                    self.environment.arch,
                    input,
                ),
            },
            Node::Leaf(number) => {
                let leaf = self.map.get_value(self.body.sites.leaves[number as usize]);
                let leaf = *self.leaf_offsets.get(&leaf).unwrap_or(&leaf);
                let builder = self.create_hoisting_builder(user, &[leaf]);
                builder.resize(Opcode::SExt, self.insert_optimization_barrier(&builder, leaf), ty)
            }
            Node::Binary(operation, left, right) => {
                let (mut left, right) = (self.build_node(user, left), self.build_node(user, right));
                let builder = self.create_hoisting_builder(user, &[left, right]);
                if operation == Operation::ShiftRight {
                    left = self.insert_optimization_barrier(&builder, left);
                }
                build_operation(&builder, self.map.source.module(), operation, left, right)
            }
            Node::IfBelow { value, limit, below } => {
                let (value, below) = (self.build_node(user, value), self.build_node(user, below));
                let builder = self.create_hoisting_builder(user, &[value, below]);
                let is_below = builder.compare(IntPredicate::ULT, value, ty.constant(limit.into()));
                builder.select(is_below, below, value)
            }
        };
        let cache = if is_launch_constant { &mut self.launch_constants } else { &mut self.built };
        cache.insert(node, value);
        value
    }

    /// Only a link optimises after this pass, and ptxas hoists nothing out of a loop's branches.
    fn create_hoisting_builder(
        &self,
        user: Instruction<'m>,
        operands: &[Value<'m>],
    ) -> Builder<'m> {
        Builder::before(self.environment.loops.find_hoist_point(user, operands))
    }

    /// Hides on SPIR-V how a value was computed. LLVM would merge its masks, shifts and casts with
    /// ours into integers of odd widths, which that back end gets wrong.
    fn insert_optimization_barrier(&self, builder: &Builder<'m>, value: Value<'m>) -> Value<'m> {
        if self.environment.arch != Arch::Spirv {
            return value;
        }
        // LLVM takes a `freeze` off a loop's counter, and then ends the loop on a carry, for which
        // PoCL has no builtin.
        *builder.freeze(builder.binary(Opcode::Xor, value, value.ty().zero()))
    }
}

fn build_operation<'m>(
    builder: &Builder<'m>,
    module: Module<'m>,
    operation: Operation,
    left: Value<'m>,
    right: Value<'m>,
) -> Value<'m> {
    let ty = left.ty();
    let opcode = match (operation, right.as_unsigned()) {
        (Operation::Multiply, Some(factor)) if factor.is_power_of_two() => {
            return builder.binary(Opcode::Shl, left, ty.constant(factor.ilog2().into()));
        }
        (Operation::Maximum, _) => {
            return builder.select(builder.compare(IntPredicate::SGT, left, right), left, right);
        }
        (Operation::TrailingZeros, _) => {
            let is_zero_poison = module.integer_type(1).constant(1);
            let callee = module
                .declare_function("llvm.cttz.i32", ty.function_of(&[ty, is_zero_poison.ty()]));
            return *builder
                .call(callee, &[builder.binary(Opcode::Or, left, right), is_zero_poison]);
        }
        (Operation::Multiply, _) => Opcode::Mul,
        (Operation::Add, _) => Opcode::Add,
        (Operation::Subtract, _) => Opcode::Sub,
        (Operation::And, _) => Opcode::And,
        (Operation::Xor, _) => Opcode::Xor,
        (Operation::ShiftLeft, _) => Opcode::Shl,
        (Operation::ShiftRight, _) => Opcode::AShr,
        (Operation::Divide, _) => Opcode::UDiv,
    };
    builder.binary(opcode, left, right)
}
