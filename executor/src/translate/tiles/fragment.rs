//! How the elements of a matrix are encoded, and distributed among the lanes of a wave.

use crate::scalar::{Scalar, Word, mask, signed};

/// tf32 ignores the low 13 bits of a float.
const TF32_MASK: Word = !0x1fff;

#[derive(Clone, Copy, PartialEq)]
pub enum ElementType {
    Float(Scalar),
    Tf32,
    Signed(u32),
    Unsigned(u32),
}

impl ElementType {
    pub fn from_name(name: &str) -> Option<Self> {
        Some(match name {
            "f16" => Self::Float(Scalar::Half),
            "bf16" => Self::Float(Scalar::BFloat),
            "f32" => Self::Float(Scalar::Float),
            "tf32" => Self::Tf32,
            "s4" | "s8" | "s32" => Self::Signed(name[1..].parse().ok()?),
            "u4" | "u8" => Self::Unsigned(name[1..].parse().ok()?),
            _ => return None,
        })
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Float(scalar) => scalar.bits(),
            Self::Tf32 => 32,
            Self::Signed(bits) | Self::Unsigned(bits) => bits,
        }
    }

    pub fn decode(self, word: Word) -> f64 {
        match self {
            Self::Float(scalar) => scalar.decode(word),
            Self::Tf32 => Scalar::Float.decode(word & TF32_MASK),
            Self::Signed(bits) => signed(word, bits) as f64,
            Self::Unsigned(_) => word as f64,
        }
    }

    /// Encodes an accumulator: a float, or a 32-bit integer that wraps unless it `saturates`.
    pub fn encode(self, value: f64, saturates: bool) -> Word {
        match self {
            Self::Float(scalar) => scalar.encode(value),
            _ if saturates => value as i32 as Word & mask(32),
            _ => value as i64 as Word & mask(32),
        }
    }
}

pub struct Fragment {
    pub element: ElementType,
    pub row_count: usize,
    pub column_count: usize,
    /// The elements that each lane holds.
    pub lane_length: usize,
    /// For each element of each lane, its row-major position in the matrix.
    pub positions: Vec<usize>,
}

impl Fragment {
    /// `locate` maps a lane and an index in it to a row and a column.
    pub fn new(
        element: ElementType,
        [row_count, column_count]: [usize; 2],
        [lane_count, lane_length]: [usize; 2],
        locate: impl Fn(usize, usize) -> (usize, usize),
    ) -> Self {
        let positions = (0..lane_count * lane_length)
            .map(|slot| locate(slot / lane_length, slot % lane_length))
            .map(|(row, column)| row * column_count + column)
            .collect();
        Self { element, row_count, column_count, lane_length, positions }
    }

    /// For each row-major position, the first lane and index that hold it.
    pub fn list_owners(&self) -> Vec<(usize, usize)> {
        let mut owners = vec![(0, 0); self.row_count * self.column_count];
        for (slot, &position) in self.positions.iter().enumerate().rev() {
            owners[position] = (slot / self.lane_length, slot % self.lane_length);
        }
        owners
    }

    /// The row-major matrix, given the bits at each lane and index.
    pub fn gather_matrix(&self, read: impl Fn(usize, usize) -> Word) -> Vec<f64> {
        let owners = self.list_owners().into_iter();
        owners.map(|(lane, index)| self.element.decode(read(lane, index))).collect()
    }
}
