//! Whether PTX inline assembly may appear twice in one function.

/// A declaration or a label outside braces is in the function's scope, where ptxas rejects a second.
pub fn has_unscoped_definition(template: &str) -> bool {
    let mut depth = 0u32;
    let is_outside = |&character: &char| {
        match character {
            '{' => depth += 1,
            '}' => depth = depth.saturating_sub(1),
            _ => return depth == 0,
        }
        false
    };
    let outside: String = template.chars().filter(is_outside).collect();
    let is_directive = |statement: &str| statement.trim_start().starts_with('.');
    outside.split([';', '\n']).any(is_directive) || outside.replace("::", "").contains(':')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_braces_give_a_scope() {
        assert!(has_unscoped_definition(".reg .pred p; setp.lt.s32 p, $0, 0;"));
        assert!(has_unscoped_definition("retry: @p bra retry;"));
        assert!(!has_unscoped_definition("{ .reg .pred p; retry: @p bra retry; }"));
        assert!(!has_unscoped_definition("ld.global.L2::128B.v2.f32 {$0, $1}, [$2];"));
    }
}
