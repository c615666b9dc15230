//! Plain data as a metadata node that holds one JSON string.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::ir::{Metadata, Module, Node};

pub fn build_json_node<'m>(module: Module<'m>, record: &impl Serialize) -> Node<'m> {
    let json = serde_json::to_string(record).expect("a record is plain data");
    module.node(&[Metadata::String(json.into())])
}

pub fn parse_json_node<T: DeserializeOwned>(node: Node) -> Option<T> {
    serde_json::from_str(node.operands().first()?.as_str()?).ok()
}
