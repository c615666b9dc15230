//! `!kpasses.usage`: how the source indexes a shared array. It lasts until the end of the optimiser.

use serde::{Deserialize, Serialize};

use super::json::{build_json_node, parse_json_node};
use crate::ir::Variable;

const USAGE: &str = "kpasses.usage";

#[derive(Default, Serialize, Deserialize)]
pub struct SourceUsage {
    /// The file and the line.
    pub first_use: Option<(String, u32)>,
    /// The largest alignment that an access needs; `None` if some accesses were not found.
    pub access_alignment: Option<u32>,
    /// Where an address may move to another row other than by a subscript. A line is in the file of
    /// `first_use`, or 0.
    pub arithmetic_lines: Vec<u32>,
    /// The line and the column of each use like `tile[0][i]`, in which `i` may exceed the row.
    pub constant_row_uses: Vec<(u32, u32)>,
    /// The line and the column of each access through a cast to a vector, with its alignment.
    pub vector_uses: Vec<((u32, u32), u32)>,
}

impl SourceUsage {
    pub fn from_variable(variable: Variable) -> Option<Self> {
        parse_json_node(variable.metadata(USAGE)?)
    }

    pub fn attach(&self, variable: Variable) {
        variable.set_metadata(USAGE, Some(build_json_node(variable.module(), self)));
    }

    pub fn detach(variable: Variable) {
        variable.set_metadata(USAGE, None);
    }
}
