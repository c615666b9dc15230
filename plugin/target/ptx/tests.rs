use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::MemoryBuiltin::*;
use super::*;

const IF_FIRST: Condition = Condition::Argument { argument: 0, is_zero: false };

/// Every immediate argument is 16.
fn parse(template: &str, constraints: &str) -> Option<AssemblyAccess> {
    parse_access(template, constraints, |_| Some(16))
}

/// A template and its constraints, then its builtin, address argument, offset, `is_generic` and
/// condition.
type Example = (&'static str, &'static str, MemoryBuiltin, u32, i64, bool, Condition);

#[rustfmt::skip]
const EXAMPLES: &[Example] = &[
    ("cp.async.ca.shared.global [$0], [$1], $2, $3;", "r,l,n,n,~{memory}",
     AsyncWrite { bytes: 16 }, 0, 0, false, Condition::Always),
    ("cp.async.ca.shared::cta.global.L2::cache_hint [$0+0x20], [$1+8], 8, $2, $3;", "r,l,r,l",
     AsyncWrite { bytes: 8 }, 0, 32, false, Condition::Always),
    ("{\n .reg .pred p;\n setp.ne.b32 p, $0, 0;\n @p cp.async.cg.shared.global.L2::128B [$1], [$2], $3;\n}\n",
     "r,r,l,n", AsyncWrite { bytes: 16 }, 1, 0, false, IF_FIRST),
    ("{ .reg .pred p; setp.eq.u32 p, $0, 0; @!p cp.async.ca.shared.global [$1], [$2], 16; @p st.shared.v4.u32 [$1], {0,0,0,0}; }",
     "r,r,l", AsyncWrite { bytes: 16 }, 1, 0, false, Condition::Always),
    ("{ .reg .pred p; setp.eq.u32 p, $2, 0; cp.async.ca.shared.global [$0], [$1], 4, p; cp.async.commit_group; }",
     "r,l,r", AsyncWrite { bytes: 4 }, 0, 0, false, Condition::Always),
    ("ldmatrix.sync.aligned.x4.m8n8.shared.b16 {$0, $1, $2, $3}, [$4 + $5*2 + -010];", "=r,=r,=r,=r,r,n",
     MatrixLoad { lane_count: 32 }, 0, 24, false, Condition::Always),
    ("ldmatrix.sync.aligned.m8n8.x2.trans.b16 {$0, $1}, [${2:r}]; // [$2]", "=r,=r,l",
     MatrixLoad { lane_count: 16 }, 0, 0, true, Condition::Always),
    ("stmatrix.sync.aligned.x1.trans.m8n8.shared.b16 [$1], {$0};", "r,r",
     MatrixStore { lane_count: 8 }, 1, 0, false, Condition::Always),
    ("{ .reg .u64 a; .reg .u32 b; cvta.to.shared.u64 a, $2; cvt.u32.u64 b, a; ld.shared.v2.f32 {$0, $1}, [b+8]; }",
     "=f,=f,l", PlainLoad { bytes: 8 }, 0, 8, true, Condition::Always),
    ("{ .reg .pred p; setp.lt.s32 p, $2, $3; @!p mov.b32 $0, 0; @p ld.volatile.shared.f32 $0, [$1]; }",
     "=f,r,r,r,0", PlainLoad { bytes: 4 }, 0, 0, false, Condition::Unknown),
    ("@$0 st.shared.u8 [$1], $2;", "b,r,h", PlainStore { bytes: 1 }, 1, 0, false, IF_FIRST),
];

#[test]
fn common_spellings_are_described() {
    for &(template, constraints, builtin, argument, offset, is_generic, condition) in EXAMPLES {
        let access = parse(template, constraints).expect(template);
        assert_eq!(
            (access.builtin, access.address_argument, access.offset, access.is_generic),
            (builtin, argument, offset, is_generic),
            "{template}"
        );
        assert_eq!(access.condition, condition, "{template}");
    }
}

#[test]
fn other_templates_have_no_description() {
    for (template, constraints) in [
        ("st.shared.u32 [$0], $0;", "r"),
        ("ld.shared.u32 $0, [$0];", "=r,0"),
        ("ld.shared.u32 $1, [$0];", "r,r"),
        ("ld.shared.u32 $0, [$1+$2];", "=r,r,r"),
        ("ld.shared.u32 $0, [$1+1$2];", "=r,r,n"),
        ("ld.shared.u32 $0, [$1];", "=r,n"),
        ("ld.shared.u32 $0, [$1];", "=*m,r"),
        ("ld.shared.u32 $0, [tile];", "=r"),
        ("ld.shared.u32 $0, [$1]", "=r,r"),
        ("ld.shared::cluster.u32 $0, [$1];", "=r,r"),
        ("ld.global.u32 $0, [$1];", "=r,l"),
        ("ld.shared.v4.u64 {$0,$0,$0,$0}, [$1];", "=l,r"),
        ("ld.shared.u32 $0, [$2]; ld.shared.u32 $1, [$2+4];", "=r,=r,r"),
        ("ld.shared.u32 $0, [$2]; mov.u32 $1, $2;", "=r,=r,r"),
        ("ld.shared.u32 $0, [$1]; bar.sync 0;", "=r,r"),
        ("L: ld.shared.u32 $0, [$1];", "=r,r"),
        (".reg .u64 a; cvta.to.shared.u64 a, $1; ld.shared.u32 $0, [a];", "=r,l"),
        ("{ .reg .u64 a; cvta.to.shared.u64 a, $1; ld.u32 $0, [a]; }", "=r,l"),
        ("{ .reg .u64 a; cvta.to.shared.u64 a, $0; st.shared.u64 [a], a; }", "l"),
        ("{ .reg .u32 %r1; ld.shared.u32 $0, [$1]; }", "=r,r"),
        ("{ .reg .pred p; setp.ne.b32 p, $1, 0; @p ld.shared.u32 $0, [$1]; }", "=r,r"),
        ("cp.async.ca.shared.global [$0], [$1], $2;", "r,l,r"),
        ("cp.async.ca.global.shared [$0], [$1], 16;", "l,r"),
        ("cp.async.bulk.shared::cta.global [$0], [$1], 16, [$2];", "r,l,r"),
        ("ldmatrix.sync.aligned.m16n16.x1.trans.shared.b16 {$0,$1}, [$2];", "=r,=r,r"),
        (
            "ldmatrix.sync.aligned.m16n16.x4.trans.shared.b8 {$0,$0,$0,$0,$0,$0,$0,$0}, [$1];",
            "=r,r",
        ),
    ] {
        assert_eq!(parse(template, constraints), None, "{template}");
    }
}

#[test]
fn conversions_only_return_the_shared_address() {
    for (template, constraints, expected) in [
        ("{ .reg .u64 a; cvta.to.shared.u64 a, $1; cvt.u32.u64 $0, a; }", "=r,l", true),
        ("cvta.to.shared.u64 $0, $1;", "=l,l", true),
        ("cvta.to.shared.u64 $0, $1; mov.u64 $0, 0;", "=l,l", false),
        ("cvta.to.shared.u64 $0, $2;", "=l,l,l", false),
        ("cvta.to.global.u64 $0, $1;", "=l,l", false),
    ] {
        assert_eq!(is_address_conversion(template, constraints), expected, "{template}");
    }
}

#[test]
fn only_unconditional_waits_for_all_groups_complete_copies() {
    use Synchronization::*;
    for (template, constraints, expected) in [
        ("cp.async.commit_group;\n", "", Some(CommitCopies)),
        ("cp.async.wait_group $0;", "n,~{memory}", Some(AwaitCommitted)),
        ("cp.async.commit_group; cp.async.wait_group 0;", "", Some(AwaitAllCopies)),
        ("cp.async.wait_group 0; cp.async.commit_group;", "", Some(CommitCopies)),
        ("cp.async.wait_group 1;", "", None),
        ("@$0 cp.async.wait_all;", "b", None),
        ("cp.async.bulk.wait_group 0;", "", None),
        ("cp.async.wait_all; cp.async.ca.shared.global [$0], [$1], 4;", "r,l", None),
    ] {
        let effect = parse_copy_synchronization(template, constraints, |_| Some(0));
        assert_eq!(effect, expected, "{template}");
    }
}

/// The template's `$N` for the address argument.
fn get_address_operand(access: &AssemblyAccess, constraints: &str) -> String {
    format!("${}", access.address_argument as usize + constraints.matches('=').count())
}

/// Statements that use the address, written `#`, or that the parser does not model.
const BLOCKING_STATEMENTS: &[&str] = &[
    "st.shared.u32 [#+64], 0;",
    "st.global.u32 [$0], #;",
    "mov.u32 $0, #;",
    "mov.u32 #, 0;",
    "add.u32 #, #, 16;",
    "atom.shared.add.u32 $0, [#], 1;",
    "st.shared.u32 [0], 0;",
    "bra L;",
    "bar.sync 0;",
    "call helper;",
];

#[rustfmt::skip]
const FRAGMENTS: &[&str] = &[
    "", "$", "$0", "$1", "$2", "$4", "${1}", "${", "$99999999999", "{", "}", "[", "]", ",", ";", "@",
    "!", "+", "-", "*", " ", "\n", ".", ":", "/*", "*/", "//", "0", "16", "0x", "9223372036854775807",
    "p", "a", "b", "é", ".shared", ".global", ".v4", ".x4", ".bulk", ".reg .u64 a;", "mov.b32 $0, a;",
];

proptest! {
    // PROPTEST_CASES and PROPTEST_RNG_SEED override the number of cases and the seed.
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 2000,
        ..ProptestConfig::default()
    })]

    #[test]
    fn qualifier_order_does_not_matter(
        qualifiers in Just(vec!["sync", "aligned", "m8n8", "x2", "trans", "shared", "b16"]).prop_shuffle(),
        offset in any::<i32>(),
        space in "[ \t\n]{0,2}",
    ) {
        let opcode = qualifiers.join(".");
        let template = format!("ldmatrix.{opcode}{space}{{$0,{space}$1}},[$2{space}+{offset}]{space};");
        let access = parse(&template, "=r,=r,r").map(|a| (a.builtin, a.bytes, a.offset));
        prop_assert_eq!(access, Some((MatrixLoad { lane_count: 16 }, 16, offset.into())));
    }

    #[test]
    fn an_unmodelled_statement_removes_the_description(
        (template, constraints, ..) in select(EXAMPLES),
        statement in select(BLOCKING_STATEMENTS),
        position: Index,
    ) {
        let address = get_address_operand(&parse(template, constraints).unwrap(), constraints);
        let ends: Vec<_> = template.match_indices(';').map(|(index, _)| index + 1).collect();
        let mut mutated = template.to_owned();
        mutated.insert_str(*position.get(&ends), &statement.replace('#', &address));
        prop_assert_eq!(parse(&mutated, constraints), None, "{}", mutated);
    }

    /// The oracle reads the text alone: outside comments, the address operand follows only a `[`
    /// or a `cvta`, and every statement has a known mnemonic.
    #[test]
    fn mutated_templates_use_the_address_only_as_an_address(
        (template, constraints, ..) in select(EXAMPLES),
        edits in prop::collection::vec((any::<Index>(), 0..4_usize, select(FRAGMENTS)), 1..4),
    ) {
        let mut characters: Vec<_> = template.chars().collect();
        for (position, length, fragment) in edits {
            let start = position.index(characters.len() + 1);
            characters.splice(start..(start + length).min(characters.len()), fragment.chars());
        }
        let mutated = String::from_iter(characters);
        is_address_conversion(&mutated, constraints);
        crate::target::assembly::trace_addresses(&mutated, crate::target::Arch::Nvptx, |_| true);
        if let Some(access) = parse(&mutated, constraints) {
            prop_assert!(access.bytes.is_power_of_two() && access.bytes <= 16);
            let address = get_address_operand(&access, constraints);
            let code = crate::target::assembly::normalize_template(&mutated, crate::target::Arch::Nvptx);
            for statement in code.split(';') {
                let mnemonics = [".reg", "cvt", "setp.", "mov.", "cp.", "ld", "st"];
                let is_empty = !statement.contains(char::is_alphanumeric);
                prop_assert!(is_empty || mnemonics.iter().any(|m| statement.contains(m)), "{}", mutated);
                for (index, _) in statement.match_indices(&address) {
                    let is_longer = statement[index + address.len()..].starts_with(char::is_numeric);
                    let is_base = statement[..index].trim_end().ends_with('[');
                    prop_assert!(is_longer || is_base || statement.contains("cvta."), "{}", mutated);
                }
            }
        }
    }
}
