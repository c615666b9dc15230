//! The files that the plugin writes. The header and the page are views of the manifest.

pub mod bank_conflicts;
mod c_text;
pub mod findings;
pub mod header;
pub mod inspection;
pub mod manifest;
pub mod module_page;
pub mod output;
mod source_terms;
mod suggestion;
