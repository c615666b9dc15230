//! Makes a HIP kernel trap when its groups have another size than it requires.
//!
//! CUDA and OpenCL runtimes refuse such a launch. HIP's refuses only groups that are too large.
//! The check is inserted by the pipeline that records the size, because a later tool may not load
//! the plugin. It follows the shared-memory passes, whose analyses cannot evaluate its branch.

use super::launch_inputs::{HIDDEN_GROUP_SIZE, PACKET_GROUP_SIZE};
use crate::analysis::group_size::GroupSizes;
use crate::analysis::kernels::is_opencl;
use crate::analysis::size_queries::get_code_object_version;
use crate::ir::{AttributeLoc, Builder, Function, IntPredicate, Module, Opcode};
use crate::target::Arch;

const REQUEST: &str = "kpasses-check-group-size";

pub fn request(kernel: Function) {
    if !is_opencl(kernel) {
        kernel.set_attribute(REQUEST, "");
    }
}

/// Returns whether any kernel asked for a check.
pub fn insert_requested(module: Module, arch: Option<Arch>) -> bool {
    if arch != Some(Arch::Amdgcn) {
        return false;
    }
    let is_requested = |f: &Function| !f.is_declaration() && f.attribute(REQUEST).is_some();
    let kernels: Vec<_> = module.functions().filter(is_requested).collect();
    let sizes = GroupSizes::new(module);
    for &kernel in &kernels {
        kernel.remove_attribute(REQUEST);
        if let Some(size) = sizes.get_size(kernel).required {
            insert(kernel, size);
        }
    }
    !kernels.is_empty()
}

fn insert(kernel: Function, [x, y, z]: [u32; 3]) {
    let module = kernel.module();
    let size = match get_code_object_version(module) {
        Some(5..) => HIDDEN_GROUP_SIZE,
        _ => PACKET_GROUP_SIZE,
    };
    // The loads and the trap invalidate these attributes. Before gfx9, a trap reads the queue.
    kernel.edit_attributes(&[(size.denial, None), ("amdgpu-no-queue-ptr", None)]);
    for flag in ["memory", "nosync", "willreturn", "mustprogress"] {
        kernel.remove_enum_attribute_at(AttributeLoc::Function, flag);
    }
    let entry = kernel.blocks().next().expect("a kernel has a body");
    // An `alloca` is static only in the entry block.
    let last_object = entry.instructions().filter(|i| i.opcode() == Opcode::Alloca).last();
    let position = last_object.and_then(|object| object.next()).unwrap_or(entry.insertion_point());

    let builder = Builder::before(position);
    let differs = |offset, bits, expected: u32| {
        let load = size.plus(offset).load(&builder, module, bits);
        // Or a later pass would fold it to the required size.
        load.make_load_volatile();
        builder.compare(IntPredicate::NE, load.value(), load.ty().constant(expected.into()))
    };
    let is_mismatch = builder.binary(Opcode::Or, differs(0, 32, y << 16 | x), differs(4, 16, z));
    let trap = module.declare_function("llvm.trap", module.void_type().function_of(&[]));
    Builder::before(position.insert_unreachable_if(is_mismatch)).call(trap, &[]);
}
