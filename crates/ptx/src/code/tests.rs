use std::fmt::Write;

use super::{FunctionCode, OperandKind};
use crate::Module;

const HEADER: &str = ".version 8.0 .target sm_90 .address_size 64\n";

#[test]
fn names_resolve_to_the_innermost_scope() {
    let text = format!(
        "{HEADER}.entry k(.param .u64 p) {{
            .reg .b32 %r<12>; .reg .pred q; .shared .align 4 .b8 tile[64];
            .loc 1 7 2
            mov.u32 %r11, %tid.x;
            {{ .reg .b64 %r11; again: ld.param.u64 %r11, [p+-8]; @!q bra again; }}
            {{ again: st.shared.v2.b32 [tile+4], {{%r11, -1}}; bra again; }}
        }}"
    );
    let module = Module::parse(&text).unwrap();
    let code = FunctionCode::of_entry(&module, 0);
    assert_eq!(code.irregular, None);
    let [mov, load, first, store, second] = &code.insts[..] else {
        panic!("{code:?}");
    };
    assert_eq!(mov.operand(1), Some(&OperandKind::Special("%tid.x")));
    assert_eq!(mov.loc, Some((1, 7)));
    assert_eq!(mov.defs(), store.uses());
    assert_ne!(mov.defs(), load.defs());
    assert_eq!(code.registers[load.defs()[0]].bits, 64);
    assert!(store.defs().is_empty());
    assert!(matches!(load.operand(1),
        Some(OperandKind::Address { base, offset: -8 }) if base.kind == code.params[0]));
    assert_eq!(module.text(&first.span), "@!q bra again;");
    assert_eq!(first.operand(0), Some(&OperandKind::Label(0)));
    assert_eq!(second.operand(0), Some(&OperandKind::Label(1)));
    assert_eq!(code.symbols[1].bytes, Some(64));
}

#[test]
fn dominators_agree_with_removing_each_block() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let count = random.usize(1..14);
        let mut text = format!("{HEADER}.entry k() {{ .reg .pred p;");
        for at in 0..count {
            let guard = if random.u8(..4) == 0 { "" } else { "@p" };
            write!(text, "L{at}: {guard} bra L{};", random.usize(..=count)).unwrap();
        }
        write!(text, "L{count}: ret; }}").unwrap();
        let module = Module::parse(&text).unwrap();
        let cfg = FunctionCode::of_entry(&module, 0).cfg;
        let reaches = |from: usize, to: usize, without: Option<usize>| {
            let (mut seen, mut stack) = (vec![false; cfg.blocks.len()], vec![from]);
            while let Some(at) = stack.pop() {
                if Some(at) != without && !std::mem::replace(&mut seen[at], true) {
                    stack.extend(&cfg.blocks[at].successors);
                }
            }
            seen[to]
        };
        for a in 0..cfg.blocks.len() {
            for b in 0..cfg.blocks.len() {
                let only_through_a =
                    |from, to| reaches(from, to, None) && !reaches(from, to, Some(a));
                assert_eq!(cfg.dominators.dominates(a, b), only_through_a(0, b));
                let expected = only_through_a(b, cfg.exit());
                assert_eq!(cfg.post_dominators.dominates(a, b), expected, "{text}");
            }
        }
    }
}
