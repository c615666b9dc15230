//! Which loads are parts of one copy from an address that is aligned to 8 or 16 bytes.
//!
//! SROA splits `float4 v = *p` into four loads, which later passes may move apart. Each part
//! inherits the copy's access group, so before SROA each such copy gets a group of its own. A group
//! that no loop lists has no effect on LLVM. The groups are removed after their last reader.

use rustc_hash::FxHashMap;

use crate::ir::{Instruction, Metadata, Module, Node};

const GROUP_LIST: &str = "kpasses.aligned_copies";
const ACCESS_GROUP: &str = "llvm.access.group";

pub struct AlignedCopies<'m> {
    module: Module<'m>,
    /// Each group, with the alignment of its copy.
    groups: FxHashMap<Node<'m>, u64>,
}

/// Leaves a copy that the source has put in a group.
pub fn mark_aligned_copy(copy: Instruction, alignment: u64) {
    if copy.metadata(ACCESS_GROUP).is_none() {
        let module = copy.function().module();
        let group = module.create_distinct_node();
        copy.set_metadata(ACCESS_GROUP, Some(group));
        let alignment = Metadata::Constant(module.integer_type(32).constant(alignment));
        module.append_named_metadata(GROUP_LIST, module.node(&[Metadata::Node(group), alignment]));
    }
}

impl<'m> AlignedCopies<'m> {
    pub fn new(module: Module<'m>) -> Self {
        let groups = module.named_metadata(GROUP_LIST).into_iter().filter_map(|entry| {
            let [group, alignment] = &entry.operands()[..] else { return None };
            Some((group.as_node()?, alignment.as_unsigned()?))
        });
        Self { module, groups: groups.collect() }
    }

    /// Identifies the copy in the source that `part` comes from.
    pub fn get_group(&self, part: Instruction<'m>) -> Option<Node<'m>> {
        if self.groups.is_empty() {
            return None;
        }
        part.metadata(ACCESS_GROUP).filter(|group| self.groups.contains_key(group))
    }

    /// It also divides the length of the copy.
    pub fn get_alignment(&self, group: Node<'m>) -> u64 {
        self.groups[&group]
    }

    pub fn remove_marks(self) {
        if self.groups.is_empty() {
            return;
        }
        let instructions = self.module.functions().flat_map(|function| function.instructions());
        for part in instructions.filter(|&part| self.get_group(part).is_some()) {
            part.set_metadata(ACCESS_GROUP, None);
        }
        self.module.erase_named_metadata(|name| name == GROUP_LIST);
    }
}
