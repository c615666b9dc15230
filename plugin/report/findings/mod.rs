//! What the plugin finds out about each array as the source has it, and the HTML page of that.
//!
//! The `kpasses` command compiles this directory too, so it imports nothing from the rest of the
//! plugin. The types are part of the manifest; share/manifest.schema.json describes each field.

pub mod page;
mod wave_picture;

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// A lower conflict factor is not reported as a conflict.
pub const MIN_CONFLICT_FACTOR: f64 = 1.1;

/// A lower one is shown as mild, and does not fail `kpasses check`.
pub const DEFAULT_THRESHOLD: f64 = 2.0;

/// The fields of a manifest that findings need.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(dead_code, reason = "only the command reads manifests")]
pub struct Report {
    pub source: String,
    pub target: String,
    pub kernels: Vec<Kernel>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kernel {
    pub name: String,
    pub demangled_name: String,
    pub cpu: Option<String>,
    #[serde(default)]
    pub findings: Vec<Finding>,
}

/// One array in one kernel.
#[derive(Clone, Default, PartialEq, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub array: String,
    /// As the source spells it, such as `float tile[N][N]`.
    pub declaration: String,
    pub location: Option<Location>,
    /// `None` if the launch sets the size.
    pub bytes: Option<u64>,
    pub verdict: Verdict,
    /// Wavefronts over ideal wavefronts, for all analysed accesses.
    pub factor: Option<f64>,
    /// The same, without the conflicts that no layout removes.
    pub avoidable_factor: Option<f64>,
    /// The avoidable factor of the loads or of the writes, whichever have half of the ideal wavefronts
    /// or more.
    pub peak_factor: Option<f64>,
    /// Why some or all accesses were not analysed.
    pub not_analysed: Option<String>,
    /// `None` if the kernel was not simulated.
    pub assumptions: Option<Assumptions>,
    /// Those with the most excess wavefronts come first.
    pub accesses: Vec<Access>,
    pub suggestion: Option<Suggestion>,
    /// Why a conflict has no suggestion.
    pub no_suggestion: Option<String>,
    /// Set if `kp-lds-banks` changed the layout in this compile.
    pub rewrite: Option<Rewrite>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// `avoidable_factor` exceeds [`MIN_CONFLICT_FACTOR`].
    Conflict,
    /// Only `factor` does: the indices come from data, and no layout separates them.
    DataDependent,
    /// The array is marked `KP_KEEP_LAYOUT`.
    Silenced,
    /// No conflict was found, but some or all accesses were not analysed.
    #[default]
    NotAnalysed,
    NoConflict,
}

#[derive(Clone, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub struct Location {
    /// Absolute, unless the debug info has no directory.
    pub file: String,
    pub line: u32,
    /// In bytes, from 1; 0 if it is unknown.
    pub column: u32,
    /// The source line, if the file is readable.
    pub text: Option<String>,
}

/// The launch that a finding's figures hold for.
#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Assumptions {
    pub block: [u32; 3],
    pub block_origin: Origin,
    /// The integer arguments that addresses or branches depend on.
    pub arguments: Vec<ArgumentValue>,
    pub dynamic_bytes: Option<u64>,
    /// The `<<<...>>>` of the values whose origin is [`Origin::Launch`].
    pub launch: Option<Location>,
    /// Thread blocks on one compute unit, not counting registers; `None` for an unknown device.
    pub resident_blocks: Option<u32>,
}

#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct ArgumentValue {
    pub name: String,
    pub value: i64,
    pub origin: Origin,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// The kernel requires it.
    Declared,
    Option,
    Launch,
    /// The kernel's indices would be out of bounds in a larger thread block.
    Inferred,
    Guessed,
}

/// The instructions of one kind and width at one source location.
#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Access {
    pub location: Option<Location>,
    /// The inlined calls around `location`, innermost first.
    pub callers: Vec<Location>,
    pub kind: AccessKind,
    /// For each lane.
    pub bytes: u32,
    /// The mean for one request of a wave.
    pub wavefronts: f64,
    pub ideal_wavefronts: f64,
    pub factor: f64,
    /// The estimated number of requests in one thread block.
    pub request_count: f64,
    pub is_data_dependent: bool,
    /// It runs under a condition that depends on data, so fewer lanes may take part and conflict.
    pub is_upper_bound: bool,
    /// `None` if no request has a conflict.
    pub worst_request: Option<Request>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AccessKind {
    Load,
    Store,
    Atomic,
}

/// One execution of an access by one wave.
#[derive(Clone, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub struct Request {
    pub bank_count: u32,
    /// For each lane.
    pub bytes: u32,
    /// Each lane's byte offset in the array; `None` for an inactive lane.
    pub offsets: Vec<Option<u32>>,
    /// Each lane's phase. Only lanes of one phase can conflict.
    pub phases: Vec<u8>,
}

#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Suggestion {
    /// An instruction to the programmer, without the factor and the cost.
    pub text: String,
    pub change: Change,
    /// The declaration afterwards, if it changes.
    pub declaration: Option<String>,
    /// The array's `factor` afterwards.
    pub factor: f64,
    pub extra_bytes: u64,
    /// As in [`Assumptions`], afterwards.
    pub resident_blocks: Option<u32>,
    /// Edits that apply the whole suggestion. Empty if it needs a programmer.
    pub edits: Vec<Edit>,
}

/// `index` is a C expression: the new index of element `i`, counted from the array's start.
#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Change {
    /// The last dimension grows, and so does the stride argument of each WMMA access.
    Dimension {
        length: u32,
        new_length: u32,
        has_stride_arguments: bool,
    },
    /// The rows that the source computes itself get longer.
    Pitch {
        element_bytes: u32,
        pitch: u32,
        new_pitch: u32,
        index: String,
    },
    /// WMMA tiles of one buffer each get a stride of their own.
    Strides {
        tiles: Vec<TileStride>,
    },
    /// Each element, a struct, gets padding.
    Element {
        bytes: u32,
        new_bytes: u32,
    },
    /// The stores in `fill_line` cover the array in any layout, and keep their indices.
    Transposition {
        element_bytes: u32,
        index: String,
        fill_line: Option<u32>,
    },
    Swizzle {
        element_bytes: u32,
        index: String,
    },
}

/// The adjacent tiles from the byte offset `start` that have one stride, in their elements.
#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct TileStride {
    pub start: u32,
    pub stride: u32,
    pub new_stride: u32,
}

/// Replaces `old_text`, which starts at `location` and lies within that line.
#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Edit {
    pub location: Location,
    pub old_text: String,
    pub new_text: String,
}

#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Rewrite {
    pub layout: String,
    pub factor: f64,
    /// The array's worst request, as written and in the new layout.
    pub worst_request: Option<[Request; 2]>,
}

/// To two decimals.
pub fn round(value: f32) -> f64 {
    (f64::from(value) * 100.0).round() / 100.0
}

/// A demangled function name without its result type, template arguments and parameters.
pub fn get_base_name(demangled_name: &str) -> String {
    let (mut name, mut depth) = (String::new(), 0);
    for character in demangled_name.replace("(anonymous namespace)::", "").chars() {
        match character {
            '<' | '(' => depth += 1,
            '>' | ')' => depth -= 1,
            _ if depth == 0 => name.push(character),
            _ => {}
        }
    }
    name.split_whitespace().last().unwrap_or(demangled_name).to_owned()
}

impl Suggestion {
    /// One that changes no declaration and costs nothing.
    pub fn new(text: String, change: Change) -> Self {
        let (declaration, resident_blocks, edits) = Default::default();
        Self { text, change, declaration, factor: 1.0, extra_bytes: 0, resident_blocks, edits }
    }
}

impl Access {
    pub fn has_conflict(&self) -> bool {
        self.factor > MIN_CONFLICT_FACTOR
    }
}

impl Finding {
    /// The finding for an array of which nothing is known.
    pub fn new(array: String, declaration: String) -> Self {
        Self { array, declaration, ..Self::default() }
    }

    /// Whether the whole array, its loads or its writes have an avoidable conflict of `threshold`.
    pub fn reaches_threshold(&self, threshold: f64) -> bool {
        let factors = [self.avoidable_factor, self.peak_factor];
        self.verdict == Verdict::Conflict && factors.iter().any(|&factor| factor >= Some(threshold))
    }

    /// The verdict that follows from the factors and `not_analysed`.
    pub fn derive_verdict(&self) -> Verdict {
        if self.avoidable_factor > Some(MIN_CONFLICT_FACTOR) {
            Verdict::Conflict
        } else if self.factor > Some(MIN_CONFLICT_FACTOR) {
            Verdict::DataDependent
        } else if self.not_analysed.is_some() {
            Verdict::NotAnalysed
        } else {
            Verdict::NoConflict
        }
    }

    /// The suggestion's factor and cost, such as `conflict factor 1.0, 128 more bytes, 8 resident
    /// blocks as before`.
    pub fn format_suggestion_effect(&self) -> Option<String> {
        let suggestion = self.suggestion.as_ref()?;
        let bytes = match suggestion.extra_bytes {
            0 => "no extra bytes".to_owned(),
            count => format!("{count} more bytes"),
        };
        let before = self.assumptions.as_ref().and_then(|assumed| assumed.resident_blocks);
        let blocks = match before.zip(suggestion.resident_blocks) {
            Some((old, new)) if old == new => format!(", resident blocks stay at {old}"),
            Some((old, new)) => format!(", resident blocks {old} -> {new}"),
            None => String::new(),
        };
        Some(format!("conflict factor {:.1}, {bytes}{blocks}", suggestion.factor))
    }
}

impl fmt::Display for AccessKind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Load => "load",
            Self::Store => "store",
            Self::Atomic => "atomic",
        })
    }
}

/// `block 32x8x1 (from the launch at k.cu:9), n = 32 (guessed)`
impl fmt::Display for Assumptions {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let describe = |origin| match (origin, &self.launch) {
            (Origin::Declared, _) => "declared by the kernel".to_owned(),
            (Origin::Option, _) => "given as an option".to_owned(),
            (Origin::Launch, Some(Location { file, line, .. })) => {
                format!("from the launch at {}:{line}", file.rsplit('/').next().unwrap_or(file))
            }
            (Origin::Launch, None) => "from a launch".to_owned(),
            (Origin::Inferred, _) => "inferred from the indices".to_owned(),
            (Origin::Guessed, _) => "guessed".to_owned(),
        };
        let block = (self.block_origin, format!("block {}", self.block.iter().join("x")));
        let arguments =
            self.arguments.iter().map(|a| (a.origin, format!("{} = {}", a.name, a.value)));
        let values =
            [block].into_iter().chain(arguments).sorted_by_key(|&(origin, _)| origin as u8);
        let groups = values.chunk_by(|&(origin, _)| origin);
        let mut parts = groups.into_iter().map(|(origin, values)| {
            format!("{} ({})", values.map(|(_, text)| text).join(", "), describe(origin))
        });
        formatter.write_str(&parts.join("; "))
    }
}
