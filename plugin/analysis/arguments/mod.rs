//! A kernel's arguments: their sizes and offsets from the IR, and their declarations from OpenCL's
//! metadata or from debug info. A fact that these do not determine is `None`.

mod debug_info;
pub mod launches;
mod opencl;

use std::borrow::Cow;

use itertools::Itertools;
use serde::Serialize;

pub use self::opencl::OpenclMetadata;
use super::shared_memory::find_references;
use crate::ir::{AttributeLoc, Error, Function, Type, TypeKind, Value};
use crate::target::Arch;
use crate::target::kernel_abi::{
    AddressSpace, Alignments, HIDDEN_ARGUMENT, compute_argument_alignment, compute_argument_offsets,
};

/// Part of the manifest's format; share/manifest.schema.json describes each field.
#[derive(Hash, Serialize)]
pub struct Argument<'m> {
    pub name: Option<Cow<'m, str>>,
    #[serde(rename = "type")]
    pub type_name: Option<Cow<'m, str>>,
    pub address_space: Option<AddressSpace>,
    pub access: Option<Access>,
    pub qualifiers: Option<Vec<Qualifier>>,
    pub kind: Option<Kind>,
    pub size: u64,
    pub align: u64,
    pub offset: Option<u64>,
    pub pointee_align: Option<u64>,
    pub number: Option<Number>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Value,
    Vector,
    Struct,
    GlobalPointer,
    LocalPointer,
    ConstantPointer,
    Image,
    Sampler,
    Pipe,
    Queue,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    None,
    ReadOnly,
    WriteOnly,
    ReadWrite,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Qualifier {
    Const,
    Restrict,
    Volatile,
    Pipe,
}

/// A scalar, or the elements of a vector.
#[derive(Clone, Copy, Hash, Serialize)]
pub struct Number {
    pub float: bool,
    pub signed: Option<bool>,
    /// The bytes of one element.
    pub size: u64,
    pub lanes: u32,
}

/// What the source says about an argument, as far as it is known.
#[derive(Default)]
struct Declaration<'m> {
    name: Option<Cow<'m, str>>,
    type_name: Option<Cow<'m, str>>,
    address_space: Option<AddressSpace>,
    access: Option<Access>,
    qualifiers: Option<Vec<Qualifier>>,
    /// Set where the IR type does not determine the kind.
    kind: Option<Kind>,
    is_signed: Option<bool>,
}

impl Declaration<'_> {
    fn or(self, other: Self) -> Self {
        Self {
            name: self.name.or(other.name),
            type_name: self.type_name.or(other.type_name),
            address_space: self.address_space.or(other.address_space),
            access: self.access.or(other.access),
            qualifiers: self.qualifiers.or(other.qualifiers),
            kind: self.kind.or(other.kind),
            is_signed: self.is_signed.or(other.is_signed),
        }
    }
}

#[derive(Clone, Copy)]
struct Parameter<'m> {
    kernel: Function<'m>,
    arch: Option<Arch>,
    index: u32,
    value: Value<'m>,
}

/// From debug info, or from the IR, or else `arg0`, `arg1` and so on.
pub fn get_parameter_name(kernel: Function, index: usize) -> String {
    let declared = kernel.debug_parameters().into_iter().nth(index).and_then(|found| found.name);
    let name = declared.or_else(|| Some(kernel.parameters().nth(index)?.name()));
    name.filter(|name| !name.is_empty()).map_or_else(|| format!("arg{index}"), Into::into)
}

pub fn describe_arguments<'m>(
    kernel: Function<'m>,
    arch: Option<Arch>,
    metadata: &OpenclMetadata<'m>,
) -> Result<Vec<Argument<'m>>, Error<'m>> {
    let parameters: Vec<_> = (kernel.parameters().zip(0..))
        .filter(|&(_, index)| !kernel.has_parameter_string_attribute(index, HIDDEN_ARGUMENT))
        .map(|(value, index)| Parameter { kernel, arch, index, value })
        .collect();
    let from_opencl = metadata.read_declarations(kernel, &parameters)?;
    let mut from_debug_info = debug_info::read_declarations(kernel, &parameters).into_iter();
    let is_internal = kernel.is_local() && {
        let references = find_references(*kernel);
        references.instructions.is_empty() && references.holders.is_empty()
    };
    let describe = |(parameter, declaration): (Parameter<'m>, Declaration<'m>)| {
        parameter.describe(declaration.or(from_debug_info.next().unwrap_or_default()), is_internal)
    };
    let mut arguments = parameters.into_iter().zip(from_opencl).map(describe).collect_vec();

    let extents = arguments.iter().map(|argument| (argument.size, argument.align)).collect_vec();
    let cpu = kernel.attribute("target-cpu").unwrap_or_default();
    for (argument, offset) in
        arguments.iter_mut().zip(compute_argument_offsets(arch, &cpu, &extents))
    {
        argument.offset = Some(offset);
    }
    Ok(arguments)
}

/// The offset at which the last argument ends; `None` if it is unknown.
pub fn get_total_size(arguments: &[Argument]) -> Option<u64> {
    arguments.last().map_or(Some(0), |last| Some(last.offset? + last.size))
}

impl<'m> Parameter<'m> {
    fn has_enum_attribute(self, name: &str) -> bool {
        self.kernel.has_enum_attribute_at(AttributeLoc::Param(self.index), name)
    }

    fn get_copied_type(self) -> Option<Type<'m>> {
        self.value
            .ty()
            .address_space()
            .and_then(|_| self.kernel.parameter_by_value_type(self.index))
    }

    /// The argument without its offset. `is_internal`: the kernel is local and not address-taken.
    fn describe(self, declaration: Declaration<'m>, is_internal: bool) -> Argument<'m> {
        let Self { kernel, arch, index, value } = self;
        let module = kernel.module();
        let copied = self.get_copied_type();
        let ty = copied.unwrap_or(value.ty());
        let stated = value
            .ty()
            .address_space()
            .and_then(|_| kernel.parameter_attribute_value(index, "align"));
        let alignments = Alignments {
            of_type: module.alignment_of(ty),
            of_copy: copied.and(stated),
            of_slot: kernel.parameter_attribute_value(index, "alignstack"),
            is_internal_aggregate: is_internal
                && (copied.is_some() || is_ptx_byte_array(ty, module.size_of(ty))),
        };
        let align = compute_argument_alignment(arch, alignments);

        let pointee_space = ty.address_space().and_then(|space| AddressSpace::from_ir(arch, space));
        let kind = declaration.kind.or_else(|| classify_type(ty, pointee_space));
        let is_pointer =
            matches!(kind, Some(Kind::GlobalPointer | Kind::LocalPointer | Kind::ConstantPointer));
        let address_space = match kind {
            Some(Kind::Image | Kind::Pipe) => Some(AddressSpace::Global),
            _ if is_pointer || kind.is_none() => pointee_space,
            _ => Some(AddressSpace::Private),
        };
        let address_space = declaration.address_space.or(address_space);
        let has_access = matches!(kind, Some(Kind::Image | Kind::Pipe) | None);

        // As in `clGetKernelArgInfo`, a value has no qualifiers and constant memory is const.
        let qualifiers = declaration.qualifiers.map(|mut qualifiers| {
            if !is_pointer && !has_access {
                qualifiers.clear();
            }
            qualifiers.extend((kind == Some(Kind::ConstantPointer)).then_some(Qualifier::Const));
            qualifiers.sort_unstable();
            qualifiers.dedup();
            qualifiers
        });
        let is_number = matches!(kind, Some(Kind::Value | Kind::Vector));
        Argument {
            name: declaration.name.or_else(|| get_ir_name(value)),
            type_name: declaration.type_name,
            address_space,
            access: declaration.access.or((!has_access).then_some(Access::None)),
            qualifiers,
            kind,
            size: module.size_of(ty),
            align,
            offset: None,
            pointee_align: if is_pointer && copied.is_none() { stated } else { None },
            number: if is_number { self.describe_number(ty, declaration.is_signed) } else { None },
        }
    }

    fn describe_number(self, ty: Type<'m>, declared_signed: Option<bool>) -> Option<Number> {
        let (element, lanes) = match ty.kind() {
            TypeKind::Vector { element, length } => (element, length),
            _ => (ty, 1),
        };
        let extended = || {
            let is_signed = self.has_enum_attribute("signext");
            (is_signed || self.has_enum_attribute("zeroext")).then_some(is_signed)
        };
        let (float, signed) = match element.kind() {
            TypeKind::Float => (true, Some(true)),
            // The elements of a vector are packed bit by bit.
            TypeKind::Integer { bits } if lanes == 1 || (bits >= 8 && bits.is_power_of_two()) => {
                (false, declared_signed.or_else(extended))
            }
            _ => return None,
        };
        Some(Number { float, signed, size: self.kernel.module().size_of(element), lanes })
    }
}

/// Whether PTX declares a parameter of this type and size as an array of bytes.
fn is_ptx_byte_array(ty: Type, size: u64) -> bool {
    match ty.kind() {
        TypeKind::Struct | TypeKind::Array { .. } | TypeKind::Vector { .. } => true,
        TypeKind::Float => !matches!(size, 4 | 8),
        _ => size > 8,
    }
}

fn classify_type(ty: Type, pointee_space: Option<AddressSpace>) -> Option<Kind> {
    const OBJECTS: [(&str, Kind); 5] = [
        ("\"spirv.Image\"", Kind::Image),
        ("\"spirv.SignedImage\"", Kind::Image),
        ("\"spirv.Sampler\"", Kind::Sampler),
        ("\"spirv.Pipe\"", Kind::Pipe),
        ("\"spirv.Queue\"", Kind::Queue),
    ];
    match ty.kind() {
        TypeKind::Integer { .. } | TypeKind::Float => Some(Kind::Value),
        TypeKind::Vector { .. } => Some(Kind::Vector),
        TypeKind::Struct | TypeKind::Array { .. } => Some(Kind::Struct),
        TypeKind::Pointer { .. } => match pointee_space? {
            // A host can pass pointers to global memory only.
            AddressSpace::Global | AddressSpace::Generic => Some(Kind::GlobalPointer),
            AddressSpace::Local => Some(Kind::LocalPointer),
            AddressSpace::Constant => Some(Kind::ConstantPointer),
            AddressSpace::Private => None,
        },
        TypeKind::Target => {
            let spelling = format!("{ty:?}");
            OBJECTS.iter().find(|(name, _)| spelling.contains(name)).map(|&(_, kind)| kind)
        }
        TypeKind::Void | TypeKind::Other => None,
    }
}

/// clang adds `.coerce` where it changes a parameter's type, and calls an unnamed one just that.
fn get_ir_name(parameter: Value<'_>) -> Option<Cow<'_, str>> {
    let name = parameter.name();
    match name.split_once(".coerce") {
        Some((stem, _)) => Some(Cow::Owned(stem.to_owned())),
        None => Some(name),
    }
    .filter(|name| !name.is_empty())
}
