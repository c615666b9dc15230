//! The table of intrinsics and builtins that access memory through a pointer.
//!
//! A row lists every address operand of its operation, so a pointer in any other operand escapes.
//! For example, the row of `vstore4(data, index, pointer)` says that each lane writes the bytes of
//! operand 0 at operand 2, displaced by operand 1 times that size. A lookup scans the table.

use super::builtins::split_symbol;
use super::wmma::parse_fragment;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Effect {
    Read,
    Write,
    /// An atomic read and write.
    Update,
}

/// Identifies one row of the table.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum MemoryBuiltin {
    /// `(destination, source, length)`; the two may overlap in a move.
    Copy { may_overlap: bool },
    /// `(destination, byte, length)`.
    Fill,
    /// Updates a value of its result's type at its first argument.
    Atomic,
    /// OpenCL's `vloadN(index, pointer)`.
    VectorLoad,
    /// OpenCL's `vstoreN(value, index, pointer)`.
    VectorStore,
    /// Starts a write of this many aligned bytes at its first argument.
    AsyncWrite { bytes: u64 },
    /// `ldmatrix`: each of the first `lane_count` lanes addresses one row of 16 bytes.
    MatrixLoad { lane_count: u32 },
    /// `stmatrix`, likewise.
    MatrixStore { lane_count: u32 },
    /// AMD's transposing read: each lane reads aligned bytes, which the lanes then exchange.
    TransposingRead { bytes: u64 },
    /// A WMMA load or store, of several rows from one base.
    Fragment { is_store: bool },
    /// AMD's load straight to LDS: the lanes of a wave write consecutive slots from one base.
    LoadToLds,
    /// `ld` in inline assembly.
    PlainLoad { bytes: u64 },
    /// `st` in inline assembly.
    PlainStore { bytes: u64 },
}

pub struct MemoryOperation {
    pub builtin: MemoryBuiltin,
    symbols: &'static [SymbolPattern],
    pub addresses: &'static [AddressOperand],
    /// Whether the access may complete after the call returns.
    pub is_async: bool,
    /// Whether plain loads and stores can replace the call.
    pub is_expandable: bool,
}

pub struct AddressOperand {
    pub operand: u32,
    pub effect: Effect,
    pub extent: Extent,
    /// An operand whose value, times the size of the access, is added to the address.
    pub index_operand: Option<u32>,
}

/// How to find the size and the alignment of one lane's access.
#[derive(Clone, Copy)]
pub enum Extent {
    /// This many bytes, aligned to their size.
    Fixed(u64),
    /// This many bytes, aligned to one word.
    Words(u64),
    /// The size is this operand's value; the alignment is the address's `align` attribute.
    LengthOperand(u32),
    /// The call's result, whose size is a power of two, aligned to its size.
    ScalarResult,
    /// The call's vector result, aligned to one element.
    VectorResult,
    /// This vector operand, aligned to one element.
    VectorOperand(u32),
    /// The first chunk of a matrix with a constant stride; the operation also accesses the others.
    FirstChunk,
    /// The first lane's slot of a wave's block; the operation also writes the others. The last
    /// argument but one is an immediate offset.
    FirstSlot,
}

enum SymbolPattern {
    /// An intrinsic, with or without a suffix of overloaded types that starts with a pointer's.
    Intrinsic(&'static str),
    /// An intrinsic with or without a suffix of any overloaded types.
    Overloaded(&'static str),
    /// Any intrinsic whose name has this prefix.
    IntrinsicPrefix(&'static str),
    /// An OpenCL builtin whose name is one of the prefixes, then one of the suffixes.
    Opencl(&'static [&'static str], &'static [&'static str]),
    /// A WMMA load or store with a stride.
    Wmma { is_store: bool },
    /// Any OpenCL builtin whose name has this prefix.
    OpenclPrefix(&'static str),
}

const VECTOR_LENGTHS: &[&str] = &["2", "3", "4", "8", "16"];
const ATOMIC_OPERATIONS: &[&str] =
    &["add", "sub", "xchg", "inc", "dec", "cmpxchg", "min", "max", "and", "or", "xor"];

/// The row of a synchronous access of `$bytes` aligned bytes at the first argument.
macro_rules! fixed_row {
    ($builtin:expr, $effect:expr, $bytes:expr $(, $symbol:expr)*) => {
        MemoryOperation {
            builtin: $builtin,
            symbols: &[$(SymbolPattern::Overloaded($symbol)),*],
            addresses: &[AddressOperand::new(0, $effect, Extent::Fixed($bytes))],
            is_async: false,
            is_expandable: false,
        }
    };
}

/// The row of `ldmatrix` or `stmatrix` for `8 * $count` rows. `$shape` are its 8-bit forms.
macro_rules! matrix_row {
    ($builtin:ident, $effect:expr, $name:literal, $count:literal $(, $shape:literal)*) => {
        fixed_row!(
            $builtin { lane_count: 8 * $count },
            $effect,
            16,
            concat!("llvm.nvvm.", $name, ".sync.aligned.m8n8.x", $count, ".b16"),
            concat!("llvm.nvvm.", $name, ".sync.aligned.m8n8.x", $count, ".trans.b16")
            $(, concat!("llvm.nvvm.", $name, ".sync.aligned.", $shape))*
        )
    };
}

static OPERATIONS: &[MemoryOperation] = {
    use {Effect::*, Extent::*, MemoryBuiltin::*, SymbolPattern::*};
    const DESTINATION: AddressOperand = AddressOperand::new(0, Write, LengthOperand(2));
    const SOURCE: AddressOperand = AddressOperand::new(1, Read, LengthOperand(2));
    &[
        MemoryOperation {
            builtin: Copy { may_overlap: false },
            symbols: &[Intrinsic("llvm.memcpy"), Intrinsic("llvm.memcpy.inline")],
            addresses: &[DESTINATION, SOURCE],
            is_async: false,
            is_expandable: true,
        },
        MemoryOperation {
            builtin: Copy { may_overlap: true },
            symbols: &[Intrinsic("llvm.memmove")],
            addresses: &[DESTINATION, SOURCE],
            is_async: false,
            is_expandable: true,
        },
        MemoryOperation {
            builtin: Fill,
            symbols: &[Intrinsic("llvm.memset"), Intrinsic("llvm.memset.inline")],
            addresses: &[DESTINATION],
            is_async: false,
            is_expandable: true,
        },
        MemoryOperation {
            builtin: Atomic,
            symbols: &[
                IntrinsicPrefix("llvm.nvvm.atomic."),
                Opencl(&["atomic_", "atom_"], ATOMIC_OPERATIONS),
                OpenclPrefix("atomic_fetch_"),
                OpenclPrefix("atom_fetch_"),
            ],
            addresses: &[AddressOperand::new(0, Update, ScalarResult)],
            is_async: false,
            is_expandable: false,
        },
        MemoryOperation {
            builtin: VectorLoad,
            symbols: &[Opencl(&["vload"], VECTOR_LENGTHS)],
            addresses: &[AddressOperand::new(1, Read, VectorResult).with_index(0)],
            is_async: false,
            is_expandable: true,
        },
        MemoryOperation {
            builtin: VectorStore,
            symbols: &[Opencl(&["vstore"], VECTOR_LENGTHS)],
            addresses: &[AddressOperand::new(2, Write, VectorOperand(0)).with_index(1)],
            is_async: false,
            is_expandable: true,
        },
        MemoryOperation {
            builtin: AsyncWrite { bytes: 4 },
            symbols: &[
                Intrinsic("llvm.nvvm.cp.async.ca.shared.global.4"),
                Intrinsic("llvm.nvvm.cp.async.ca.shared.global.4.s"),
            ],
            addresses: &[AddressOperand::new(0, Write, Fixed(4))],
            is_async: true,
            is_expandable: false,
        },
        MemoryOperation {
            builtin: AsyncWrite { bytes: 8 },
            symbols: &[
                Intrinsic("llvm.nvvm.cp.async.ca.shared.global.8"),
                Intrinsic("llvm.nvvm.cp.async.ca.shared.global.8.s"),
            ],
            addresses: &[AddressOperand::new(0, Write, Fixed(8))],
            is_async: true,
            is_expandable: false,
        },
        MemoryOperation {
            builtin: AsyncWrite { bytes: 16 },
            symbols: &[
                Intrinsic("llvm.nvvm.cp.async.ca.shared.global.16"),
                Intrinsic("llvm.nvvm.cp.async.ca.shared.global.16.s"),
                Intrinsic("llvm.nvvm.cp.async.cg.shared.global.16"),
                Intrinsic("llvm.nvvm.cp.async.cg.shared.global.16.s"),
            ],
            addresses: &[AddressOperand::new(0, Write, Fixed(16))],
            is_async: true,
            is_expandable: false,
        },
        MemoryOperation {
            builtin: Fragment { is_store: false },
            symbols: &[Wmma { is_store: false }],
            addresses: &[AddressOperand::new(0, Read, FirstChunk)],
            is_async: false,
            is_expandable: false,
        },
        MemoryOperation {
            builtin: Fragment { is_store: true },
            symbols: &[Wmma { is_store: true }],
            addresses: &[AddressOperand::new(0, Write, FirstChunk)],
            is_async: false,
            is_expandable: false,
        },
        matrix_row!(MatrixLoad, Read, "ldmatrix", 1, "m8n16.x1"),
        matrix_row!(MatrixLoad, Read, "ldmatrix", 2, "m8n16.x2", "m16n16.x1"),
        matrix_row!(MatrixLoad, Read, "ldmatrix", 4, "m8n16.x4", "m16n16.x2"),
        matrix_row!(MatrixStore, Write, "stmatrix", 1, "m16n8.x1"),
        matrix_row!(MatrixStore, Write, "stmatrix", 2, "m16n8.x2"),
        matrix_row!(MatrixStore, Write, "stmatrix", 4, "m16n8.x4"),
        fixed_row!(
            TransposingRead { bytes: 8 },
            Read,
            8,
            "llvm.amdgcn.ds.read.tr4.b64",
            "llvm.amdgcn.ds.read.tr8.b64",
            "llvm.amdgcn.ds.read.tr16.b64",
            "llvm.amdgcn.ds.load.tr4.b64",
            "llvm.amdgcn.ds.load.tr8.b64"
        ),
        fixed_row!(TransposingRead { bytes: 16 }, Read, 16, "llvm.amdgcn.ds.load.tr16.b128"),
        MemoryOperation {
            builtin: TransposingRead { bytes: 12 },
            symbols: &[
                Overloaded("llvm.amdgcn.ds.read.tr6.b96"),
                Overloaded("llvm.amdgcn.ds.load.tr6.b96"),
            ],
            addresses: &[AddressOperand::new(0, Read, Words(12))],
            is_async: false,
            is_expandable: false,
        },
        MemoryOperation {
            builtin: LoadToLds,
            symbols: &[
                Intrinsic("llvm.amdgcn.global.load.lds"),
                Intrinsic("llvm.amdgcn.load.to.lds"),
                Intrinsic("llvm.amdgcn.raw.buffer.load.lds"),
                Intrinsic("llvm.amdgcn.raw.ptr.buffer.load.lds"),
                Intrinsic("llvm.amdgcn.struct.buffer.load.lds"),
                Intrinsic("llvm.amdgcn.struct.ptr.buffer.load.lds"),
            ],
            addresses: &[AddressOperand::new(1, Write, FirstSlot)],
            is_async: true,
            is_expandable: false,
        },
        fixed_row!(PlainLoad { bytes: 1 }, Read, 1),
        fixed_row!(PlainLoad { bytes: 2 }, Read, 2),
        fixed_row!(PlainLoad { bytes: 4 }, Read, 4),
        fixed_row!(PlainLoad { bytes: 8 }, Read, 8),
        fixed_row!(PlainLoad { bytes: 16 }, Read, 16),
        fixed_row!(PlainStore { bytes: 1 }, Write, 1),
        fixed_row!(PlainStore { bytes: 2 }, Write, 2),
        fixed_row!(PlainStore { bytes: 4 }, Write, 4),
        fixed_row!(PlainStore { bytes: 8 }, Write, 8),
        fixed_row!(PlainStore { bytes: 16 }, Write, 16),
    ]
};

/// The operation that a call to the declaration `symbol` performs.
pub fn find_memory_operation(symbol: &str, in_opencl: bool) -> Option<&'static MemoryOperation> {
    let (name, parameters) = split_symbol(symbol);
    // In other languages, only a pointer with an address space distinguishes an OpenCL builtin
    // from a C++ function of the same name.
    let has_opencl_signature = parameters.contains(if in_opencl { "P" } else { "PU3AS" });
    let is_match = |pattern: &SymbolPattern| match *pattern {
        SymbolPattern::Intrinsic(base) => symbol.strip_prefix(base).is_some_and(is_overload_suffix),
        SymbolPattern::Overloaded(base) => {
            symbol.strip_prefix(base).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        }
        SymbolPattern::IntrinsicPrefix(prefix) => symbol.starts_with(prefix),
        SymbolPattern::Opencl(prefixes, suffixes) => {
            let mut endings = prefixes.iter().filter_map(|prefix| name.strip_prefix(prefix));
            has_opencl_signature && endings.any(|ending| suffixes.contains(&ending))
        }
        SymbolPattern::Wmma { is_store } => parse_fragment(symbol)
            .is_some_and(|fragment| fragment.has_stride && fragment.is_store == is_store),
        SymbolPattern::OpenclPrefix(prefix) => has_opencl_signature && name.starts_with(prefix),
    };
    OPERATIONS.iter().find(|operation| operation.symbols.iter().any(is_match))
}

pub fn get_memory_builtin(symbol: &str, in_opencl: bool) -> Option<MemoryBuiltin> {
    find_memory_operation(symbol, in_opencl).map(|operation| operation.builtin)
}

/// The operations that address a range of bytes themselves, by a part of their opcode. A pointer
/// that they receive escapes. The first match counts.
const FIXED_OPERATIONS: [(&str, &str); 8] = [
    ("async.bulk.tensor", "a TMA copy"),
    ("async.bulk", "a bulk copy"),
    ("st.bulk", "a bulk store"),
    ("wgmma.", "a wgmma instruction"),
    ("tcgen05.", "a tcgen05 instruction"),
    ("mbarrier.", "an mbarrier"),
    ("mapa.", "a mapa instruction"),
    ("nvvm.mapa", "a mapa instruction"),
];

/// `text` is the name of an intrinsic, or an assembly template.
pub fn describe_fixed_operation(text: &str) -> Option<&'static str> {
    FIXED_OPERATIONS.iter().find(|(part, _)| text.contains(part)).map(|&(_, operation)| operation)
}

fn is_overload_suffix(suffix: &str) -> bool {
    match suffix.strip_prefix(".p") {
        Some(address_space) => address_space.starts_with(|c: char| c.is_ascii_digit()),
        None => suffix.is_empty(),
    }
}

impl MemoryBuiltin {
    pub fn get_operation(self) -> &'static MemoryOperation {
        OPERATIONS.iter().find(|operation| operation.builtin == self).expect("a row of the table")
    }

    /// How many lanes of a warp, from the first, supply an address; `None` if all do. The other
    /// lanes' addresses are ignored, and may be invalid.
    pub fn get_lane_count(self) -> Option<u32> {
        match self {
            Self::MatrixLoad { lane_count } | Self::MatrixStore { lane_count } => Some(lane_count),
            _ => None,
        }
    }
}

impl MemoryOperation {
    /// `None` if `operand` is not an address that the operation accesses.
    pub fn find_address(&self, operand: u32) -> Option<&AddressOperand> {
        self.addresses.iter().find(|address| address.operand == operand)
    }
}

impl AddressOperand {
    const fn new(operand: u32, effect: Effect, extent: Extent) -> Self {
        Self { operand, effect, extent, index_operand: None }
    }

    const fn with_index(self, index_operand: u32) -> Self {
        Self { index_operand: Some(index_operand), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::MemoryBuiltin::*;
    use super::*;

    #[test]
    fn each_builtin_identifies_one_row() {
        for operation in OPERATIONS {
            assert!(std::ptr::eq(operation.builtin.get_operation(), operation));
        }
    }

    #[test]
    fn intrinsics_match_by_their_whole_base_name() {
        for (symbol, expected) in [
            ("llvm.memcpy.p3.p1.i64", Some(Copy { may_overlap: false })),
            ("llvm.memmove.p0.p0.i32", Some(Copy { may_overlap: true })),
            ("llvm.memset.inline.p3.i32", Some(Fill)),
            ("llvm.nvvm.atomic.add.gen.i.cta.i32.p0", Some(Atomic)),
            ("llvm.nvvm.cp.async.ca.shared.global.8", Some(AsyncWrite { bytes: 8 })),
            ("llvm.nvvm.cp.async.cg.shared.global.16.s", Some(AsyncWrite { bytes: 16 })),
            (
                "llvm.nvvm.ldmatrix.sync.aligned.m8n8.x2.trans.b16.p3",
                Some(MatrixLoad { lane_count: 16 }),
            ),
            ("llvm.nvvm.stmatrix.sync.aligned.m8n8.x1.b16.p0", Some(MatrixStore { lane_count: 8 })),
            ("llvm.amdgcn.ds.read.tr16.b64.v4f16", Some(TransposingRead { bytes: 8 })),
            ("llvm.amdgcn.ds.read.tr6.b96.v3i32", Some(TransposingRead { bytes: 12 })),
            (
                "llvm.nvvm.ldmatrix.sync.aligned.m16n16.x2.trans.b8.p3",
                Some(MatrixLoad { lane_count: 32 }),
            ),
            ("llvm.amdgcn.load.to.lds.p7", Some(LoadToLds)),
            ("llvm.memcpy.element.unordered.atomic.p0.p0.i32", None),
            ("llvm.memset.pattern.p0.i32.i64", None),
            ("llvm.nvvm.cp.async.wait.all", None),
        ] {
            assert_eq!(get_memory_builtin(symbol, false), expected, "{symbol}");
        }
    }

    #[test]
    fn only_opencl_signatures_are_memory_builtins() {
        for (symbol, in_opencl, expected) in [
            ("_Z6vload4mPU3AS3Kf", false, Some(VectorLoad)),
            ("_Z10atomic_addPU3AS3Vii", false, Some(Atomic)),
            ("_Z10atomic_addPii", false, None),
            ("_Z6vload4mPKf", true, Some(VectorLoad)),
            ("_Z10vload_halfmPU3AS3KDh", false, None),
        ] {
            assert_eq!(get_memory_builtin(symbol, in_opencl), expected, "{symbol}");
        }
    }
}
