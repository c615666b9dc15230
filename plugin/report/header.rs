//! The launcher header: a C struct for each kernel's arguments, with assertions of its layout.

use std::io;

use askama::Template;
use itertools::Itertools;

use super::c_text::{NameScope, comment, field_name, identifier, string};
use super::manifest::{Kernel, Manifest};
use super::output::Sink;
use crate::analysis::arguments::{Argument, Kind, Number, Qualifier};

#[derive(Template)]
#[template(path = "launcher.h", escape = "none")]
struct Header<'a> {
    manifest: &'a Manifest<'a>,
    guard: u64,
    launchers: Vec<Launcher<'a>>,
}

struct Launcher<'a> {
    kernel: &'a Kernel<'a>,
    /// Starts each of the kernel's C names.
    prefix: String,
    /// The number of arguments that have any bytes.
    argument_count: usize,
    /// `None` if the offset of an argument is unknown.
    packed: Option<PackedStruct<'a>>,
}

struct PackedStruct<'a> {
    /// One for each argument that has any bytes.
    fields: Vec<Field<'a>>,
    /// The offset at which the last argument ends.
    argument_bytes: u64,
    /// The struct's size, which C rounds up and never lets be zero.
    size: u64,
    tail_padding: u64,
}

struct Field<'a> {
    argument: &'a Argument<'a>,
    name: String,
    offset: u64,
    padding_before: u64,
    /// Ends in a space or a star.
    c_type: String,
    /// The length, if the field is an array.
    length: Option<u64>,
}

pub fn write(manifest: &Manifest, sink: &mut Sink) -> io::Result<()> {
    let plain_names = manifest.kernels.iter().map(get_plain_name).collect_vec();
    let uses = plain_names.iter().flatten().counts();
    let mut prefixes = NameScope::default();
    let launchers = manifest.kernels.iter().zip(&plain_names).map(|(kernel, plain)| {
        let name = plain.as_deref().filter(|_| plain.iter().all(|name| uses[name] == 1));
        Launcher {
            kernel,
            prefix: prefixes.unique(identifier(name.unwrap_or(&kernel.name))),
            argument_count: kernel.args.iter().filter(|argument| argument.size > 0).count(),
            packed: build_packed_struct(kernel),
        }
    });
    Header { manifest, guard: manifest.fingerprint(), launchers: launchers.collect() }
        .write_into(sink)
}

/// `space_blend` for the C++ function `space::blend(float*)`; `None` for a template.
fn get_plain_name(kernel: &Kernel) -> Option<String> {
    let (name, _) = kernel.demangled_name.split_once('(')?;
    let is_plain = !name.is_empty() && !name.contains(['<', ' ']);
    is_plain.then(|| name.replace("::", "_"))
}

fn build_packed_struct<'a>(kernel: &'a Kernel<'a>) -> Option<PackedStruct<'a>> {
    let argument_bytes = kernel.args_size?;
    let (mut names, mut end) = (NameScope::default(), 0);
    let arguments = kernel.args.iter().enumerate().filter(|(_, argument)| argument.size > 0);
    let fields = arguments.map(|(position, argument)| {
        let name = argument.name.as_deref().map_or_else(|| format!("arg{position}"), field_name);
        let (c_type, length) = get_c_type(argument);
        let offset = argument.offset?;
        let padding_before = offset - end;
        end = offset + argument.size;
        Some(Field { argument, name: names.unique(name), offset, padding_before, c_type, length })
    });
    let fields = fields.collect::<Option<_>>()?;
    let size = argument_bytes.max(1).next_multiple_of(kernel.args_align);
    Some(PackedStruct { fields, argument_bytes, size, tail_padding: size - end })
}

/// Bytes stand for whatever has no C type of the same size and no stricter alignment.
fn get_c_type(argument: &Argument) -> (String, Option<u64>) {
    let &Argument { size, align, number, kind, .. } = argument;
    let is_const = argument.qualifiers.iter().flatten().contains(&Qualifier::Const);
    let bytes = || ("unsigned char ".to_owned(), Some(size));
    match (kind, number) {
        (Some(Kind::Value | Kind::Vector), Some(number)) if number.size <= align => {
            let length = (kind == Some(Kind::Vector)).then(|| size / number.size);
            get_number_type(number).map_or_else(bytes, |c_type| (c_type, length))
        }
        (Some(Kind::Value | Kind::Vector | Kind::Struct) | None, _) => bytes(),
        _ if !matches!(size, 4 | 8) || align < size => bytes(),
        _ if kind == Some(Kind::LocalPointer) || size == 4 => {
            (format!("uint{}_t ", size * 8), None)
        }
        _ => (if is_const { "const void *" } else { "void *" }.to_owned(), None),
    }
}

fn get_number_type(number: Number) -> Option<String> {
    let bits = number.size * 8;
    match (number.float, bits) {
        (true, 32) => Some("float ".to_owned()),
        (true, 64) => Some("double ".to_owned()),
        (true, 16) => Some("kpasses_float16 ".to_owned()),
        (false, 8 | 16 | 32 | 64) if number.signed == Some(false) => Some(format!("uint{bits}_t ")),
        (false, 8 | 16 | 32 | 64) => Some(format!("int{bits}_t ")),
        _ => None,
    }
}

impl Field<'_> {
    fn is_local(&self) -> bool {
        self.argument.kind == Some(Kind::LocalPointer)
    }

    /// A vector of three has room for four, but the caller's may not.
    fn copied_bytes(&self) -> u64 {
        let number = self.argument.number;
        number.map_or(self.argument.size, |number| number.size * u64::from(number.lanes))
    }

    /// As the packing function takes it.
    fn parameter(&self) -> String {
        let Self { name, c_type, .. } = self;
        match self.length {
            Some(_) => format!("const void *{name}"),
            None => format!("{c_type}{name}"),
        }
    }
}
