//! What particular fused kernels do, and the machine code that they become.

use kerngraph_ptx::fuse::*;
use kerngraph_ptx::{CannotWait, Generator};

use crate::fused_programs::{MEMBERS, Program, counted};
use crate::fused_refusals::fuse_twice;
use crate::generated::{all_requests, generate, request};
use crate::toolkit::{accept, assemble};

const BLOCK: [u32; 3] = [64, 1, 1];
const ONE: [u32; 3] = [1; 3];

fn floats(program: &mut Program) -> usize {
    let values: [f32; 256] = std::array::from_fn(|at| 1.0 + at as f32 / 7.0);
    program.buffer(bytemuck::cast_slice(&values))
}

fn machine_code(text: &str) -> Vec<String> {
    assemble(text, "sm_90").remove(FUSED_SYMBOL).unwrap()
}

pub fn count(code: &[String], opcode: &str) -> usize {
    let has = |line: &&String| line.split([' ', '.']).any(|word| word == opcode);
    code.iter().filter(has).count()
}

/// The text of a kernel that runs these members of `members.cu`, in a loop if there are trips.
fn chain(names: &[&str], trips: Option<u64>) -> String {
    let mut program = Program::new(&MEMBERS[1..]);
    let [y, x, z] = [(); 3].map(|()| floats(&mut program));
    let [a, n] = [0.3_f32.to_bits(), 50].map(|it| program.param(it.to_le_bytes()));
    let mut body = Vec::from_iter(names.iter().map(|&name| match name {
        "axpy" => program.call(0, name, &[y, x, a, n], BLOCK),
        "used_twice" => program.call(0, name, &[y, x, z], BLOCK),
        "fill" | "power" => program.call(0, name, &[z], BLOCK),
        _ => program.call(0, name, &[y, x], BLOCK),
    }));
    if let Some(trips) = trips {
        body = vec![Instruction::Loop(counted(program.word(trips), body))];
    }
    program.check(&program.kernel(BLOCK, body))
}

/// The numbers of multiplications, additions and contracted pairs, which are the same for each GPU.
fn arithmetic(text: &str) -> [usize; 3] {
    let [first, others @ ..] = ["sm_75", "sm_90", "sm_120"].map(|arch| {
        let code = &assemble(text, arch)[FUSED_SYMBOL];
        ["FMUL", "FADD", "FFMA"].map(|it| count(code, it))
    });
    assert_eq!(others, [first; 2]);
    first
}

fn ordinary_loads(text: &str) -> usize {
    let is_ordinary = |line: &&String| line.contains("LDG") && !line.contains("CONSTANT");
    machine_code(text).iter().filter(is_ordinary).count()
}

#[test]
fn a_product_is_forwarded_to_the_next_member_and_not_contracted_with_it() {
    let text = chain(&["product", "plus"], None);
    assert_eq!((arithmetic(&text), ordinary_loads(&text)), ([1, 1, 0], 1));
    assert_eq!(arithmetic(&chain(&["quotient", "plus"], None))[2], 0);
}

#[test]
fn a_members_own_contraction_stays() {
    assert!(MEMBERS[1].contains("sub.f32"), "nvcc leaves it to ptxas");
    let text = chain(&["product", "axpy", "plus", "axpy"], Some(3));
    assert_eq!(arithmetic(&text), [1, 1, 2]);
}

#[test]
fn a_product_is_not_contracted_because_its_store_is_overwritten() {
    let own = &assemble(&MEMBERS[1], "sm_90")["used_twice"];
    assert_eq!(
        arithmetic(&chain(&["used_twice", "fill"], None))[2],
        count(own, "FFMA")
    );
}

#[test]
fn neighbours_with_the_same_early_return_forward_their_values() {
    let text = chain(&["axpy"; 3], None);
    assert_eq!((arithmetic(&text), ordinary_loads(&text)), ([0, 0, 3], 1));
}

#[test]
fn the_hardware_still_evaluates_an_approximate_function_of_a_stored_constant() {
    let code = machine_code(&chain(&["fill", "power"], None));
    assert_eq!(["MUFU", "LDG"].map(|it| count(&code, it)), [1, 0]);
}

#[test]
fn constants_are_read_by_address_and_as_read_only_as_the_call_says() {
    for read in [Generator::new, Generator::for_loaded] {
        let generator = read(&MEMBERS[0], true).unwrap();
        let entry = request(&generator, "variables", false).entry;
        let text = fuse_twice(
            &[Member {
                generator: &generator,
                entry,
            }],
            BLOCK,
        )
        .unwrap();
        let (_, coherent) = text.rsplit_once("_start").unwrap();
        assert!(!text.contains(".const") && !text.contains("weights"));
        assert_eq!(
            (text.matches(".nc").count(), coherent.contains(".nc")),
            (1, false)
        );
    }
}

#[test]
fn a_stored_product_gets_a_rounding_mode_or_is_hidden() {
    let edited = |ty: &str, bits: u32, more: &str| {
        let source = format!(
            ".version 7.8 .target sm_90 .address_size 64 .entry k(.param .u64 p) {{
            .reg .b64 %a; .reg .b{bits} %x, %y, %z; ld.param.u64 %a, [p]; ld.global.b{bits} %x, [%a];
            mul.{ty} %y, %x, %x; mov.b{bits} %z, %y; {more} st.global.v2.b{bits} [%a], {{%z, %x}}; }}"
        );
        let mut program = Program::new(&[source]);
        let y = floats(&mut program);
        let body = vec![program.call(0, "k", &[y], ONE)];
        let text = program.check(&program.kernel(ONE, body));
        accept(&text).unwrap();
        (text.contains("mul.rn"), text.matches("xor").count())
    };
    for (ty, bits) in [("f16", 16), ("f32", 32), ("f64", 64)] {
        assert_eq!(edited(ty, bits, ""), (true, 0));
        assert_eq!(
            edited(ty, bits, &format!("add.{ty} %x, %y, %x;")),
            (false, 1)
        );
    }
}

/// `while (*residual > 1) { work; halve(residual); }`
fn while_loop(
    program: &mut Program,
    work: [u32; 3],
    limit: u64,
    cancel: u32,
) -> (FusedKernel, [usize; 2]) {
    let (y, residual) = (floats(program), program.buffer(&1000_f32.to_le_bytes()));
    let above_one = u64::from(1_f32.to_bits() + 1) << 32;
    let condition = Condition {
        address: residual,
        low: program.word(above_one),
        span: program.word((u64::MAX >> 1) - above_one),
        bytes: 4,
        is_float: true,
    };
    let body = vec![
        program.call(0, "variables", &[y], work),
        Instruction::Barrier,
        program.call(0, "halve", &[residual], ONE),
        Instruction::Barrier,
    ];
    let (count, cancel) = (
        program.buffer(&[0; 8]),
        program.buffer(&cancel.to_le_bytes()),
    );
    let repeat = FusedLoop {
        copies: vec![((limit < u64::MAX).then_some(condition), body)],
        count: Some(count),
        cancel: Some(cancel),
        ..counted(program.word(limit), Vec::new())
    };
    (
        program.kernel(BLOCK, vec![Instruction::Loop(repeat)]),
        [count, cancel],
    )
}

#[test]
fn a_trip_takes_two_barriers_or_one_if_only_one_thread_works() {
    for (work, barriers) in [(BLOCK, 2), (ONE, 1)] {
        let mut program = Program::new(&MEMBERS[1..]);
        let (kernel, [trips, _]) = while_loop(&mut program, work, 50, 0);
        let text = program.check(&kernel);
        program.run_fused(&kernel, &text, 0);
        assert_eq!(program.number(trips, 8), 10);
        let code = machine_code(&text);
        // The test before the first trip has one more.
        assert_eq!(count(&code, "BAR"), barriers + 1, "{code:#?}");
        let generator = Generator::new(&text, true).unwrap();
        accept(&generate(&generator, &all_requests(&generator))).unwrap();
    }
}

#[test]
fn a_cancelled_loop_ends_and_says_so() {
    let mut program = Program::new(&MEMBERS[1..]);
    let (kernel, [trips, cancel]) = while_loop(&mut program, BLOCK, u64::MAX, 1);
    program.run_fused(&kernel, &program.text(&kernel).unwrap(), 0);
    assert_eq!(program.number(cancel, 4), 2);
    assert!(program.number(trips, 8) > 0);
}

#[test]
fn shared_and_local_memory_are_overlaid() {
    let mut program = Program::new(&*MEMBERS);
    let y = floats(&mut program);
    let names = ["block_mean", "rotate", "waves", "scratch"];
    let body = (0..8)
        .map(|at| program.call(at / 4, names[at % 4], &[y], BLOCK))
        .collect();
    let text = program.check(&program.kernel(BLOCK, body));
    let module = kerngraph_emulator::Module::load(&text, &program.memory).unwrap();
    assert_eq!(module.entry(FUSED_SYMBOL).unwrap().shared_bytes, 512);
    let kernel = text.split(".entry").last().unwrap();
    assert_eq!(kernel.matches(".local .align").count(), 1);
    assert!(count(&machine_code(&text), "CALL") >= 2);
}

#[test]
fn a_failed_assertion_still_ends_the_launch() {
    let mut program = Program::new(&*MEMBERS);
    let y = program.buffer(&f32::NAN.to_le_bytes());
    let body = (0..2)
        .map(|module| program.call(module, "waves", &[y], ONE))
        .collect();
    let text = program.text(&program.kernel(BLOCK, body)).unwrap();
    let module = kerngraph_emulator::Module::load(&text, &program.memory).unwrap();
    let error = module
        .launch(FUSED_SYMBOL, &program.launch(BLOCK, [y]))
        .unwrap_err();
    assert_eq!(error.kind, kerngraph_emulator::ErrorKind::Trap);
}

#[test]
fn parameters_by_address_and_names_like_the_fused_kernels_own_keep_their_meaning() {
    let source = |tag: &str| {
        format!(
        ".version 7.8 .target sm_90 .address_size 64
        .const .align 4 .u32 __cudart_table[2] = {{5, 6}};
        .shared .align 4 .u32 before, tile[2];
        .entry k(.param .align 8 .b8 p[16]) {{
            .reg .b64 %p, {tag}_f_param0; .reg .b32 %v, {tag}_f_thread; .reg .pred %q;
            mov.u64 %p, p; ld.param.u64 {tag}_f_param0, [%p+8];
            {{ .reg .b32 tile; ld.const.u32 tile, [__cudart_table+4]; st.shared.u32 [before], tile; }}
            ld.shared.u32 %v, [before]; st.shared.u32 [tile+4], %v;
            mov.u32 {tag}_f_thread, tile+4; ld.shared.u32 %v, [{tag}_f_thread];
            red.global.add.u32 [{tag}_f_param0], %v;
            setp.eq.u32 %q, %v, 6; @%q exit;
            trap;
        }}"
    )
    };
    let mut program = Program::new(&[source("_kg0"), source("_kg1")]);
    let out = program.buffer(&[0; 4]);
    let pair = program.param(bytemuck::bytes_of(&[0, program.value(out)]));
    let body = (0..2)
        .map(|module| program.call(module, "k", &[pair], ONE))
        .collect();
    let kernel = program.kernel(BLOCK, body);
    let text = program.check(&kernel);
    accept(&text).unwrap();
    program.run_fused(&kernel, &text, 0);
    assert_eq!(program.number(out, 4), 12);
}

#[test]
fn only_a_member_that_batches_its_own_loads_stops_a_variant_from_waiting() {
    let source =
        ".version 7.8 .target sm_90 .address_size 64 .entry k(.param .u64 p, .param .u64 q) {
        .reg .b64 %p, %q; .reg .b32 %v; ld.param.u64 %p, [p]; ld.param.u64 %q, [q];
        ld.global.nc.u32 %v, [%q]; st.global.u32 [%p], %v; MORE }";
    for (more, expected) in [
        ("", Ok(())),
        (
            "ld.global.nc.u32 %v, [%q+4];",
            Err(CannotWait::BatchedLoads),
        ),
    ] {
        let mut program = Program::new(&[source.replace("MORE", more)]);
        assert_eq!(
            program.modules[0].0.fusable(0).unwrap().batches_loads,
            expected.is_err()
        );
        let args = [(); 2].map(|()| floats(&mut program));
        let body = vec![program.call(0, "k", &args, ONE); 2];
        let body = vec![Instruction::Loop(counted(program.word(2), body))];
        let text = program.check(&program.kernel(ONE, body));
        assert_eq!(
            text.matches(".nc").count(),
            if expected.is_ok() { 2 } else { 4 }
        );
        assert_eq!(
            Generator::new(&text, true)
                .unwrap()
                .support(0)
                .unwrap()
                .wait,
            expected
        );
    }
}
