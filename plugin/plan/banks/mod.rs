//! Chooses a layout for one shared array.
//!
//! **Model.** A [`Problem`] lists the array's access instructions (sites), each with a symbolic
//! offset, and the offsets that sampled waves request. A [`Layout`] maps byte offsets to new ones,
//! and keeps each granule (an aligned unit of 4, 8 or 16 bytes) contiguous and aligned. The search
//! minimizes bank cycles plus the cost of instructions and registers; `policy` accepts or refuses
//! the result.
//!
//! **Invariant.** A layout is injective, so it is sound if every access goes through it. Samples
//! only select the layout. Alignment and contiguity are proved from the sites' known bits.
//!
//! **Cost.** Linear in the sites and requests, apart from sorting. The number of candidates is
//! polylogarithmic in the array's size, and each is evaluated on a sample of bounded size.
//!
//! **Example.** A wave reads a column of `float tile[32][32]`. Lane `i` requests offset `128 * i`,
//! so all 32 lanes use bank 0 and the read takes 32 cycles. Padding each row by 4 bytes maps that
//! offset to `132 * i`, in bank `i`: one cycle. If the array may not grow, the swizzle
//! `offset ^ (offset >> 5 & 0x7c)` gives the same banks, for more address arithmetic.

mod address;
mod candidates;
mod clone_budget;
mod cost;
mod growth;
mod layout;
mod matrices;
pub mod measure;
mod policy;
mod problem;
mod ranking;
#[allow(dead_code, reason = "only tools/replay.rs calls it")]
pub mod replay;
mod rewrite;
mod runtime;
mod search;
pub mod suggest;
pub mod suggest_tiles;
#[cfg(test)]
mod tests;
mod vectorize;
mod verify;
mod verify_matrices;

pub use self::address::{Address, Node, NodeId, Operation};
pub use self::clone_budget::{CloneBudget, MAX_CLONE_COUNT};
pub use self::cost::{Conflicts, count_conflicts, get_reported_conflicts};
pub use self::growth::{Allocation, GrowthBudget};
pub use self::layout::Layout;
pub use self::matrices::is_swizzle;
pub use self::policy::Refusal;
pub use self::problem::{Problem, RegisterBudget};
pub use self::rewrite::{AccessPlan, plan_accesses};
pub use self::runtime::solve_problem;
pub use self::search::Plan;
pub use self::vectorize::{RewrittenAccess, vectorize};
pub use self::verify::{Violation, verify_accesses, verify_layout};
