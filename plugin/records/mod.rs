//! The metadata that passes leave for each other and for reports.

pub mod aligned_copies;
pub mod bank_summary;
pub mod entry_points;
pub mod json;
pub mod members;
pub mod source_usage;
pub mod unroll_pragmas;
