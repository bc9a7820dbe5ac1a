//! Seeded floating-point kernels, whose machine code must have the same arithmetic when they are fused.

use fastrand::Rng;
use kerngraph_ptx::fuse::{FUSED_SYMBOL, Instruction};

use crate::assemblers::{NEWEST, OLDEST, for_oldest, path_in};
use crate::fused_code::count;
use crate::fused_programs::{Program, counted};
use crate::fuzz::rounds;
use crate::toolkit::{assemble_with, compile_source};

const KERNELS: usize = 18;
const CHAIN: usize = 6;

/// Each sum depends on the element, so members share none.
fn expression(random: &mut Rng, names: &[&str], depth: u32) -> String {
    if depth == 0 {
        return random.choice(names).unwrap().to_string();
    }
    let left = expression(random, names, depth - 1);
    let right = match random.u8(..4) {
        0 => format!("{:.3}f", 0.1 + random.f32()),
        1 => random.choice(["h", "(h * h)"]).unwrap().into(),
        _ => {
            let depth = random.u32(..depth);
            expression(random, names, depth)
        }
    };
    match random.u8(..10) {
        0 | 1 => format!("({left} + {right})"),
        2 => format!("({right} - 0.3f * {left})"),
        3 => format!("({left} * 0.7f - {right})"),
        4 => format!("__expf({left} * {right})"),
        5 => format!("__fdividef({right}, {left} + 2)"),
        _ => format!("({left} * {right})"),
    }
}

fn kernel(random: &mut Rng, number: usize) -> String {
    let ty = random.choice(["float", "float", "double"]).unwrap();
    let guard = random.choice(["", "if (i >= n) return;"]).unwrap();
    let t = expression(random, &["a"], 2);
    let x = expression(random, &["a", "b", "t"], 2);
    let operator = random.choice(["+", "-", "*"]).unwrap();
    let y = random.choice(["t * b", "t - b", "t + b * h"]).unwrap();
    format!(
        "extern \"C\" __global__ void k{number}(float2 *v, float h, int n) {{
            int i = blockIdx.x * blockDim.x + threadIdx.x; {guard}
            {ty} a = v[i].x, b = v[i].y, t = {t}, p = {y};
            v[i] = make_float2({x} {operator} p, p);
        }}\n"
    )
}

#[test]
fn a_chain_has_the_arithmetic_of_its_members() {
    // Members may share a multiplication. A contraction that came or went shows in the others.
    const OPCODES: [&str; 5] = ["FADD", "FFMA", "DADD", "DFMA", "MUFU"];
    let assemblers = [
        (path_in(OLDEST), "sm_86"),
        ("ptxas".into(), "sm_90"),
        (path_in(NEWEST), "sm_120"),
    ];
    for (seed, (ptxas, arch)) in rounds(3).zip(assemblers.iter().cycle()) {
        let assemble = |ptx: &str| assemble_with(ptxas, &for_oldest(ptx), arch);
        let mut random = Rng::with_seed(seed);
        let source: String = (0..KERNELS).map(|it| kernel(&mut random, it)).collect();
        let ptx = compile_source(&source);
        let (members, mut program) = (assemble(&ptx), Program::new(&[&ptx]));
        let args = [
            program.word(0),
            program.param([1; 4]),
            program.param([2; 4]),
        ];
        for first in (0..KERNELS).step_by(CHAIN) {
            let names = Vec::from_iter((first..first + CHAIN).map(|it| format!("k{it}")));
            let mut body = Vec::from_iter(
                names
                    .iter()
                    .map(|it| program.call(0, it, &args, [64, 1, 1])),
            );
            if random.bool() {
                body = vec![Instruction::Loop(counted(program.word(3), body))];
            }
            let text = program.text(&program.kernel([64, 1, 1], body)).unwrap();
            let fused = &assemble(&text)[FUSED_SYMBOL];
            let separate = |opcode| {
                names
                    .iter()
                    .map(|it| count(&members[it], opcode))
                    .sum::<usize>()
            };
            assert_eq!(
                OPCODES.map(|it| count(fused, it)),
                OPCODES.map(separate),
                "seed {seed}, {names:?}"
            );
        }
    }
}
