//! The memory that each generic pointer of an NVPTX function can point into.
//!
//! A pointer has the spaces of all the objects that it is derived from. The cost is linear in the
//! function's pointers.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::call_sites::is_byval;
use super::pointer::underlying::get_pointer_sources;
use crate::ir::{Function, Opcode, Value};
use crate::target::{GLOBAL_SPACE, SHARED_SPACE};

/// A set of kinds of object. It is empty for an undefined pointer.
#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
pub struct Spaces(u8);

impl Spaces {
    pub const GLOBAL: Self = Self(1);
    pub const SHARED: Self = Self(2);
    /// Local, constant or parameter memory, or the result of a call.
    pub const OTHER: Self = Self(4);
    /// Read from memory, or made from an integer.
    pub const LOADED: Self = Self(8);
    /// A parameter of a function that is not a kernel.
    pub const PASSED: Self = Self(16);

    pub const NULL: Self = Self(32);

    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// The address space of a pointer that is always global or always shared, unless it is null.
    pub fn get_single_space(self) -> Option<u32> {
        match Self(self.0 & !Self::NULL.0) {
            Self::GLOBAL => Some(GLOBAL_SPACE),
            Self::SHARED => Some(SHARED_SPACE),
            _ => None,
        }
    }
}

pub struct AddressSpaces<'m>(FxHashMap<Value<'m>, Spaces>);

pub fn is_generic(value: Value) -> bool {
    value.ty().address_space() == Some(0)
}

impl<'m> AddressSpaces<'m> {
    pub fn new(function: Function<'m>, is_kernel: bool) -> Self {
        let operands = function.instructions().flat_map(|instruction| instruction.operands());
        let mut unvisited: Vec<_> =
            operands.filter(|operand| operand.ty().address_space().is_some()).collect();
        let (mut spaces, mut changed) = (FxHashMap::default(), Vec::new());
        let mut derived = FxHashMap::<_, SmallVec<_, 2>>::default();
        while let Some(pointer) = unvisited.pop() {
            if spaces.contains_key(&pointer) {
                continue;
            }
            if is_generic(pointer) && get_pointer_sources(pointer).next().is_some() {
                for source in get_pointer_sources(pointer) {
                    derived.entry(source).or_default().push(pointer);
                    unvisited.push(source);
                }
                spaces.insert(pointer, Spaces::default());
            } else {
                spaces.insert(pointer, classify_object(pointer, is_kernel));
                changed.push(pointer);
            }
        }
        while let Some(source) = changed.pop() {
            for &pointer in derived.get(&source).into_iter().flatten() {
                let joined = spaces[&pointer].union(spaces[&source]);
                if spaces.insert(pointer, joined) != Some(joined) {
                    changed.push(pointer);
                }
            }
        }
        Self(spaces)
    }

    /// `OTHER` for a pointer that no instruction used when this was computed.
    pub fn get(&self, pointer: Value<'m>) -> Spaces {
        self.0.get(&pointer).copied().unwrap_or(Spaces::OTHER)
    }
}

fn classify_object(object: Value, is_kernel: bool) -> Spaces {
    match (object.ty().address_space(), object.parent_function()) {
        (Some(GLOBAL_SPACE), _) => Spaces::GLOBAL,
        (Some(SHARED_SPACE), _) => Spaces::SHARED,
        (Some(0), Some(_)) => {
            if is_byval(object) {
                Spaces::OTHER
            } else if is_kernel {
                // As the back end assumes of every kernel.
                Spaces::GLOBAL
            } else {
                Spaces::PASSED
            }
        }
        (Some(0), None) if object.is_null() => Spaces::NULL,
        (Some(0), None) if object.is_undefined() => Spaces::default(),
        (Some(0), None) if matches!(object.opcode(), Some(Opcode::Load | Opcode::IntToPtr)) => {
            Spaces::LOADED
        }
        _ => Spaces::OTHER,
    }
}
