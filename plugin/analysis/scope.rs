//! The code that some kernels can run, and whether they can have their own copy of a variable.

use std::fmt;

use indexmap::IndexSet;
use itertools::Itertools;

use super::call_graph::{CallGraph, Node, is_address_taken};
use super::call_sites::{as_direct_call, list_calls_of_definitions};
use super::pointer::underlying::get_underlying_objects;
use super::shared_memory::{find_references, get_absolute_address, is_dynamic};
use crate::ir::{Call, Function, Opcode, Value, Variable};
use crate::support::command_line::IS_RELOCATABLE;
use crate::support::graph::collect_reachable;

/// Some kernels and all that they can call.
pub struct KernelScope<'g, 'm> {
    pub graph: &'g CallGraph<'m>,
    kernel_count: usize,
    /// The kernels come first.
    nodes: IndexSet<Node, rustc_hash::FxBuildHasher>,
}

/// Why kernels cannot have their own copy of a variable.
pub enum Obstacle<'m> {
    FixedAddress,
    Initialized,
    DefinedElsewhere,
    AddressHeld(Value<'m>),
    KernelIsCalled,
    /// This call may lead to code that still names the original.
    OpaqueCall(Call<'m>),
    Unoptimized(Function<'m>),
}

impl fmt::Display for Obstacle<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::FixedAddress => write!(formatter, "it already has a fixed address"),
            Self::Initialized => write!(formatter, "it has an initializer"),
            Self::DefinedElsewhere => {
                write!(formatter, "it may be defined in another translation unit")
            }
            Self::AddressHeld(holder) => write!(formatter, "'{}' holds its address", holder.name()),
            Self::KernelIsCalled => write!(formatter, "the kernel is also called as a function"),
            Self::OpaqueCall(call) => match call.called_function() {
                Some(f) => write!(
                    formatter,
                    "'{}', which is defined in another translation unit, may use it",
                    f.demangled_name()
                ),
                None => write!(formatter, "a call through a pointer may use it"),
            },
            Self::Unoptimized(f) => write!(formatter, "'{}' is not optimised", f.demangled_name()),
        }
    }
}

impl<'g, 'm> KernelScope<'g, 'm> {
    pub fn new(graph: &'g CallGraph<'m>, kernels: &[Function<'m>]) -> Self {
        Self::through(graph, kernels, |_| true)
    }

    /// The kernels and what they reach through calls to the nodes that `admits` accepts.
    pub fn through(
        graph: &'g CallGraph<'m>,
        kernels: &[Function<'m>],
        admits: impl Fn(Node) -> bool,
    ) -> Self {
        let roots =
            kernels.iter().map(|&kernel| graph.node(kernel).expect("a kernel of the graph"));
        let nodes =
            collect_reachable(roots, |node| graph.callees(node).filter(|&callee| admits(callee)));
        Self { graph, kernel_count: kernels.len(), nodes: nodes.into_iter().collect() }
    }

    pub fn contains(&self, function: Function<'m>) -> bool {
        self.graph.node(function).is_some_and(|node| self.nodes.contains(&node))
    }

    pub fn contains_node(&self, node: Node) -> bool {
        self.nodes.contains(&node)
    }

    /// The kernels, then what they call.
    pub fn functions(&self) -> impl Iterator<Item = Function<'m>> {
        self.nodes.iter().filter_map(|&node| self.graph.function(node))
    }

    pub fn kernels(&self) -> impl Iterator<Item = Function<'m>> {
        self.functions().take(self.kernel_count)
    }

    pub fn has_opaque_call(&self) -> bool {
        self.nodes.iter().any(|&node| self.graph.get_opaque_call(node).is_some())
    }

    /// Each call of a defined function, with that function.
    pub fn list_calls(&self) -> impl Iterator<Item = (Call<'m>, Function<'m>)> {
        self.functions().flat_map(list_calls_of_definitions)
    }

    /// Whether a parameter can be added to every function that the kernels call.
    pub fn can_extend_signatures(&self) -> bool {
        !self.has_opaque_call()
            && self.list_calls().all(|(call, callee)| {
                call.opcode() == Opcode::Call
                    && !call.is_musttail_call()
                    && call.matches_signature_of(callee)
                    && !callee.is_variadic()
                    && !self.graph.kernels().contains(&callee)
            })
    }

    pub fn has_called_kernel(&self) -> bool {
        self.kernels().any(|kernel| kernel.uses().any(|used| as_direct_call(used).is_some()))
    }

    pub fn list_users(&self, variable: Variable<'m>) -> impl Iterator<Item = Function<'m>> {
        let instructions = find_references(*variable).instructions.into_iter();
        instructions
            .map(|instruction| instruction.function())
            .filter(|&f| self.contains(f))
            .unique()
    }

    /// `None` if a private copy of the variable would receive every use that these kernels can make.
    pub fn find_obstacle(&self, variable: Variable<'m>) -> Option<Obstacle<'m>> {
        let alias = variable
            .module()
            .aliases()
            .find(|alias| get_underlying_objects(alias.aliasee()).contains(&variable.value()));
        let holder = find_references(*variable).holders.first().map(|holder| holder.value());
        if get_absolute_address(variable).is_some() {
            return Some(Obstacle::FixedAddress);
        } else if (*IS_RELOCATABLE || !is_dynamic(variable))
            && (variable.is_declaration() || variable.is_interposable())
        {
            return Some(Obstacle::DefinedElsewhere);
        } else if variable.initializer().is_some_and(|initializer| !initializer.is_undefined()) {
            return Some(Obstacle::Initialized);
        } else if let Some(holder) = holder.or(alias.map(|alias| alias.value())) {
            return Some(Obstacle::AddressHeld(holder));
        } else if self.has_called_kernel() {
            return Some(Obstacle::KernelIsCalled);
        } else if let Some(user) =
            self.list_users(variable).find(|user| user.has_enum_attribute("optnone"))
        {
            return Some(Obstacle::Unoptimized(user));
        }
        let opaque_call = self.nodes.iter().find_map(|&node| self.graph.get_opaque_call(node))?;
        self.is_exposed(variable).then_some(Obstacle::OpaqueCall(opaque_call))
    }

    /// Whether another translation unit could name the variable or call a function that uses it.
    fn is_exposed(&self, variable: Variable<'m>) -> bool {
        let users = find_references(*variable).instructions.into_iter();
        let users = users.filter_map(|instruction| self.graph.node(instruction.function()));
        let ancestors = self.graph.ancestors(users).into_iter();
        let mut ancestors = ancestors.filter_map(|node| self.graph.function(node));
        !variable.is_local()
            || ancestors.any(|f| {
                (!f.is_local() || is_address_taken(f)) && !self.graph.kernels().contains(&f)
            })
    }
}
