//! Parses options: `key=value;key`, with sizes as `8x4x2`.

use std::path::PathBuf;

use itertools::Itertools;

use crate::analysis::arguments::launches::is_valid_block;
use crate::plan::frames::Strategy;
use crate::target::Arch;

/// docs/options.md describes each.
#[derive(Clone, PartialEq, Debug)]
pub struct Options {
    pub banks: bool,
    pub overlay: bool,
    pub fold: bool,
    pub promote: bool,
    pub refine: bool,
    pub group_size: Option<[u32; 3]>,
    pub whole_program: bool,
    pub strategy: Strategy,
    pub raise_alignment: bool,
    pub export_all: bool,
    pub target: Option<Arch>,
    pub cpu: Option<String>,
    pub device_out: Option<PathBuf>,
    pub out: Option<PathBuf>,
    pub header: Option<PathBuf>,
    pub html: Option<PathBuf>,
    pub dump_problems: Option<PathBuf>,
    pub check: Check,
    pub launches: Option<PathBuf>,
    pub launches_out: Option<PathBuf>,
    pub assumptions: Vec<Assumption>,
}

/// Whether the compile only describes the code as written.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Check {
    Off,
    On,
    /// It leaves the analysis to a later run on its output.
    Prepare,
}

/// A fact about launches, for findings only.
#[derive(Clone, PartialEq, Debug)]
pub struct Assumption {
    /// `None` stands for every kernel.
    pub kernel: Option<String>,
    pub fact: LaunchFact,
}

#[derive(Clone, PartialEq, Debug)]
pub enum LaunchFact {
    Block([u32; 3]),
    Argument { name: String, value: i64 },
    DynamicBytes(u32),
}

impl Default for Options {
    fn default() -> Self {
        Self {
            banks: true,
            overlay: true,
            fold: true,
            promote: true,
            refine: true,
            group_size: None,
            whole_program: false,
            strategy: Strategy::Auto,
            raise_alignment: true,
            export_all: false,
            target: None,
            cpu: None,
            device_out: None,
            out: None,
            header: None,
            html: None,
            dump_problems: None,
            check: Check::Off,
            launches: None,
            launches_out: None,
            assumptions: Vec::new(),
        }
    }
}

/// Stores a value, or returns a description of the values that the key accepts.
type Setter = fn(&mut Options, Option<&str>) -> Result<(), String>;

const KEYS: [(&str, Setter); 23] = [
    ("banks", |options, value| parse_switch(value).map(|on| options.banks = on)),
    ("overlay", |options, value| parse_switch(value).map(|on| options.overlay = on)),
    ("fold", |options, value| parse_switch(value).map(|on| options.fold = on)),
    ("promote", |options, value| parse_switch(value).map(|on| options.promote = on)),
    ("refine", |options, value| parse_switch(value).map(|on| options.refine = on)),
    ("group-size", |options, value| parse_size(value).map(|size| options.group_size = Some(size))),
    ("whole-program", |options, value| parse_switch(value).map(|on| options.whole_program = on)),
    ("strategy", |options, value| {
        parse_choice(value, &STRATEGIES).map(|strategy| options.strategy = strategy)
    }),
    ("raise-alignment", |options, value| {
        parse_switch(value).map(|on| options.raise_alignment = on)
    }),
    ("export-all", |options, value| parse_switch(value).map(|on| options.export_all = on)),
    ("target", |options, value| {
        parse_choice(value, &TARGETS).map(|arch| options.target = Some(arch))
    }),
    ("cpu", |options, value| {
        parse_text(value, "a name").map(|cpu| options.cpu = Some(cpu.to_ascii_lowercase()))
    }),
    ("device-out", |options, value| parse_path(value).map(|path| options.device_out = Some(path))),
    ("out", |options, value| parse_path(value).map(|path| options.out = Some(path))),
    ("header", |options, value| parse_path(value).map(|path| options.header = Some(path))),
    ("html", |options, value| parse_path(value).map(|path| options.html = Some(path))),
    ("dump-problems", |options, value| {
        parse_path(value).map(|path| options.dump_problems = Some(path))
    }),
    ("check", |options, value| {
        parse_choice(value.or(Some("on")), &CHECKS).map(|check| options.check = check)
    }),
    ("launches", |options, value| parse_path(value).map(|path| options.launches = Some(path))),
    ("launches-out", |options, value| {
        parse_path(value).map(|path| options.launches_out = Some(path))
    }),
    ("assume-block", |options, value| {
        let parse = |text: &str| parse_size(Some(text)).ok().filter(|&size| is_valid_block(size));
        let expected = "a size of 1 to 1024 threads, as in 32x8 or transpose:32x8";
        options.assume(value, |text| parse(text).map(LaunchFact::Block), expected)
    }),
    ("assume-argument", |options, value| {
        let parse = |text: &str| {
            let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty())?;
            Some(LaunchFact::Argument {
                name: name.trim().into(),
                value: value.trim().parse().ok()?,
            })
        };
        options.assume(value, parse, "a name and an integer, as in n=64 or transpose:n=64")
    }),
    ("assume-dynamic-bytes", |options, value| {
        let parse = |text: &str| text.parse().ok().map(LaunchFact::DynamicBytes);
        options.assume(value, parse, "a number, as in 4096 or transpose:4096")
    }),
];

const CHECKS: [(&str, Check); 3] =
    [("on", Check::On), ("off", Check::Off), ("prepare", Check::Prepare)];
const STRATEGIES: [(&str, Strategy); 5] = [
    ("auto", Strategy::Auto),
    ("hybrid", Strategy::Hybrid),
    ("module", Strategy::Module),
    ("table", Strategy::Table),
    ("kernel", Strategy::Kernel),
];
const TARGETS: [(&str, Arch); 3] =
    [("amdgcn", Arch::Amdgcn), ("nvptx64", Arch::Nvptx), ("spirv64", Arch::Spirv)];
const SWITCHES: [(&str, bool); 6] =
    [("on", true), ("off", false), ("true", true), ("false", false), ("1", true), ("0", false)];

impl Options {
    /// Whether a report will show each array's conflicts.
    pub fn needs_conflict_records(&self) -> bool {
        self.check == Check::Off && (self.out.is_some() || self.html.is_some())
    }

    /// `value` is `[KERNEL:]FACT`.
    fn assume(
        &mut self,
        value: Option<&str>,
        parse_fact: impl Fn(&str) -> Option<LaunchFact>,
        expected: &str,
    ) -> Result<(), String> {
        let text = parse_text(value, expected)?;
        let (kernel, fact) = text.rsplit_once(':').unwrap_or(("", text));
        let kernel = Some(kernel.trim().to_owned()).filter(|name| !name.is_empty());
        self.assumptions
            .push(Assumption { kernel, fact: parse_fact(fact.trim()).ok_or(expected)? });
        Ok(())
    }

    /// Reads each source in turn; a later setting replaces an earlier one.
    pub fn parse(sources: &[&str]) -> Result<Self, String> {
        let mut options = Self::default();
        let settings = sources.iter().flat_map(|source| source.split(';')).map(str::trim);
        for setting in settings.filter(|setting| !setting.is_empty()) {
            let (key, value) = match setting.split_once('=') {
                Some((key, value)) => (key.trim(), Some(value.trim())),
                None => (setting, None),
            };
            let set = parse_choice(Some(key), &KEYS)
                .map_err(|keys| format!("unknown option '{key}'; expected {keys}"))?;
            set(&mut options, value)
                .map_err(|expected| format!("bad option '{setting}'; '{key}' takes {expected}"))?;
        }
        if options.check != Check::Off {
            (options.banks, options.overlay, options.whole_program) = (false, false, false);
        }
        Ok(options)
    }
}

fn parse_choice<T: Copy>(value: Option<&str>, choices: &[(&str, T)]) -> Result<T, String> {
    let chosen =
        choices.iter().find(|(name, _)| value.is_some_and(|v| v.eq_ignore_ascii_case(name)));
    chosen
        .map(|&(_, meaning)| meaning)
        .ok_or_else(|| format!("one of {}", choices.iter().map(|(name, _)| name).join(", ")))
}

fn parse_switch(value: Option<&str>) -> Result<bool, String> {
    parse_choice(value.or(Some("on")), &SWITCHES)
}

fn parse_text<'a>(value: Option<&'a str>, expected: &str) -> Result<&'a str, String> {
    value.filter(|value| !value.is_empty()).ok_or_else(|| expected.to_owned())
}

fn parse_path(value: Option<&str>) -> Result<PathBuf, String> {
    parse_text(value, "a path").map(PathBuf::from)
}

/// Omitted dimensions are 1.
fn parse_size(value: Option<&str>) -> Result<[u32; 3], String> {
    let expected = "one to three numbers, as in 8x4x2";
    let mut size = [1; 3];
    for (dimension, extent) in parse_text(value, expected)?.split(['x', 'X']).enumerate() {
        *size.get_mut(dimension).ok_or(expected)? = extent.trim().parse().map_err(|_| expected)?;
    }
    Ok(size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_sources_override_earlier_ones() {
        let options = Options::parse(&["banks=off;strategy=table", "banks"]).unwrap();
        assert_eq!(options, Options { strategy: Strategy::Table, ..Options::default() });
    }

    #[test]
    fn case_spaces_and_line_ends_do_not_matter() {
        let typed = Options::parse(&[" Group-Size = 8 X 4 ;; OVERLAY=Off; out = Été/a=b.json\r\n"]);
        let plain = Options::parse(&["group-size=8x4x1;overlay=off;out=Été/a=b.json"]).unwrap();
        assert_eq!(typed, Ok(plain.clone()));
        assert_eq!(plain.group_size, Some([8, 4, 1]));
        assert_eq!(plain.out, Some("Été/a=b.json".into()));
    }

    #[test]
    fn dump_problems_requires_a_directory() {
        let options = Options::parse(&["dump-problems=build/problems"]).unwrap();
        assert_eq!(options.dump_problems, Some("build/problems".into()));
        assert!(Options::parse(&["dump-problems"]).unwrap_err().ends_with("takes a path"));
    }

    #[test]
    fn an_assumption_may_name_a_kernel() {
        let options = Options::parse(&["assume-block=geo::k:8x4;assume-argument= n = -3"]).unwrap();
        let argument = LaunchFact::Argument { name: "n".into(), value: -3 };
        let expected = [
            Assumption { kernel: Some("geo::k".into()), fact: LaunchFact::Block([8, 4, 1]) },
            Assumption { kernel: None, fact: argument },
        ];
        assert_eq!(options.assumptions, expected);
        for source in ["assume-block=0", "assume-block=64x32", "assume-argument=k:n"] {
            assert!(Options::parse(&[source]).unwrap_err().contains(", as in "), "{source}");
        }
    }

    #[test]
    fn errors_name_the_cause_and_the_choices() {
        let error = |source| Options::parse(&[source]).unwrap_err();
        assert!(error("bank").starts_with("unknown option 'bank'; expected one of banks, overlay"));
        assert!(error("strategy=fast").ends_with("one of auto, hybrid, module, table, kernel"));
        assert!(error("out=").ends_with("takes a path"));
        for source in ["group-size", "group-size=1x2x3x4", "group-size=-1", "group-size=8x"] {
            assert!(error(source).ends_with("as in 8x4x2"), "{source}");
        }
    }
}
