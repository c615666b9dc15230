//! What is known of an array's bank conflicts, as JSON in metadata: `!kpasses.layout` on an array
//! whose layout changed, and `!kpasses.conflicts` on one that is about to be merged with others.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use super::json::{build_json_node, parse_json_node};
use super::members::{CONFLICTS, LAYOUT, has_members};
use crate::ir::{Module, Node, Value, Variable};
use crate::target::banks::WORD_BYTES;

#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct BankSummary {
    /// `None` if it is as in the source.
    pub layout: Option<String>,
    pub source_bytes: u64,
    /// Bank cycles, over the cycles that the same accesses take if nothing collides.
    pub factor_before: f64,
    pub factor_after: f64,
    /// The width of the worst request, and of the access that replaces it.
    pub access_bytes: [u32; 2],
    pub is_read: bool,
    /// Whether it is an `ldmatrix`, whose lanes form phases by another rule.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_matrix_read: bool,
    /// Each lane's byte offset in the worst request; `None` for an inactive lane.
    pub wave_before: Vec<Option<u32>>,
    pub wave_after: Vec<Option<u32>>,
    /// Why some accesses were not analysed. The other fields then cover only the remaining ones,
    /// and if there are none the factors are 1 and the waves are empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_analysed: Option<String>,
}

impl BankSummary {
    /// The summary of an array of which no access was analysed.
    pub fn from_unanalysed(source_bytes: u64, reason: String) -> Self {
        Self {
            layout: None,
            source_bytes,
            factor_before: 1.0,
            factor_after: 1.0,
            access_bytes: [WORD_BYTES; 2],
            is_read: false,
            is_matrix_read: false,
            wave_before: Vec::new(),
            wave_after: Vec::new(),
            not_analysed: Some(reason),
        }
    }

    pub fn to_node<'m>(&self, module: Module<'m>) -> Node<'m> {
        build_json_node(module, self)
    }

    pub fn from_node(node: Node) -> Option<Self> {
        parse_json_node(node)
    }
}

/// Whether a pass has changed the variable's layout or merged others into it. Such a variable
/// carries its own summaries.
pub fn is_processed(variable: Variable) -> bool {
    variable.metadata(LAYOUT).is_some() || has_members(variable)
}

/// Each unprocessed array's summary in the kernel where it conflicts most. It is recorded before an
/// overlay or a lowering makes the array's accesses indistinguishable from those of others.
#[derive(Default)]
pub struct ConflictRecords<'m>(IndexMap<Variable<'m>, BankSummary, FxBuildHasher>);

impl<'m> ConflictRecords<'m> {
    pub fn add(&mut self, summaries: impl IntoIterator<Item = (Value<'m>, BankSummary)>) {
        for (array, summary) in summaries {
            let Some(variable) = array.as_variable().filter(|&v| !is_processed(v)) else {
                continue;
            };
            let worst = self.0.entry(variable).or_insert_with(|| summary.clone());
            let not_analysed = worst.not_analysed.take().or(summary.not_analysed.clone());
            if worst.factor_after < summary.factor_after {
                *worst = summary;
            }
            worst.not_analysed = not_analysed;
        }
    }

    /// Returns whether any metadata changed.
    pub fn attach(self) -> bool {
        let mut changed = false;
        for (variable, summary) in self.0 {
            let node = Some(summary.to_node(variable.module()));
            changed |= variable.metadata(CONFLICTS) != node;
            variable.set_metadata(CONFLICTS, node);
        }
        changed
    }

    /// Removes the records from the arrays that nothing merged.
    pub fn detach(module: Module) {
        module.variables().for_each(|variable| variable.set_metadata(CONFLICTS, None));
    }
}
