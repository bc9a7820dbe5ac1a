//! Variants of kernels whose first module someone else has loaded.

use std::convert::Infallible;

use kerngraph_emulator::{Launch, Memory, Module};
use kerngraph_ptx::{CannotWait, Form, Generator, Inseparable, Prologue, Refusal, Request};

use crate::generated::{all_requests, generate, request};
use crate::toolkit::{VARIABLES, accept, compile};

const HEADER: &str = ".version 7.8 .target sm_90 .address_size 64\n";

/// Runs each kernel and each of its variants, which must agree for two sets of constants.
fn compare_with_originals(ptx: &str, set_constants: impl Fn(&Module, &Memory, f32)) {
    let (generator, memory) = (Generator::for_loaded(ptx, true).unwrap(), Memory::default());
    assert_eq!(generator.text_to_load(), ptx);
    accept(&generate(&generator, &all_requests(&generator))).unwrap();
    let first = Module::load(ptx, &memory).unwrap();
    let run = |module: &Module, symbol: &str, prologue: Option<Prologue>| {
        let out = memory.allocate(1024);
        let launch = Launch::new([1; 3], [32, 1, 1]).arg(out.to_le_bytes());
        let launch = (prologue.iter()).fold(launch, |it, more| it.arg(bytemuck::bytes_of(more)));
        module.launch(symbol, &launch).unwrap();
        memory.download(out, 1024)
    };
    for (entry, kernel) in generator.module().entries().iter().enumerate() {
        let waits = generator.support(entry).unwrap().wait.is_ok();
        for form in [Form::NonWaiting, Form::full(waits)] {
            let request = Request { entry, form };
            let address_of = |symbol: &str| Ok::<_, Infallible>(first.global(symbol).unwrap().0);
            let Ok(text) = generator.select([request]).unwrap().text(address_of);
            assert!(
                !text.contains(".const") && text.contains(".nc") != form.waits(),
                "{text}"
            );
            let second = Module::load(&text, &memory).unwrap();
            let [before, after] = [1.5, -7.25].map(|seed| {
                set_constants(&first, &memory, seed);
                let result = run(
                    &second,
                    &generator.symbol(request),
                    Some(Prologue::default()),
                );
                assert!(result == run(&first, &kernel.name, None), "{}", kernel.name);
                result
            });
            assert!(before != after, "{}", kernel.name);
        }
    }
}

fn fill(module: &Module, memory: &Memory, symbol: &str, seed: f32) -> u64 {
    let (address, bytes) = module.global(symbol).unwrap();
    let values = Vec::from_iter((0..bytes / 4).map(|at| seed * (at + symbol.len()) as f32));
    memory.write(address, bytemuck::cast_slice(&values));
    address
}

#[test]
fn variants_read_the_first_modules_constants() {
    let ptx = compile("constants.cu", "-arch=sm_80");
    compare_with_originals(&ptx, |module, memory, seed| {
        for symbol in ["offset", "even", "odd"] {
            fill(module, memory, symbol, seed);
        }
        memory.write(fill(module, memory, "filter", seed), &7_u32.to_le_bytes());
    });
    let generator = Generator::for_loaded(&ptx, true).unwrap();
    let support = |name| {
        generator
            .support(request(&generator, name, true).entry)
            .unwrap()
    };
    assert_eq!(support("indexed").wait, Ok(()));
    assert_eq!(support("looping").wait, Err(CannotWait::BatchedLoads));
}

#[test]
fn one_address_may_point_to_the_compilers_table_or_to_the_users() {
    let ptx = format!(
        "{HEADER}.const .align 4 .u32 __cudart_table[2] = {{11, 12}};
        .visible .const .align 4 .u32 own[2];
        .entry mixed(.param .u64 out) {{
            .reg .b64 %a, %b, %out; .reg .b32 %t, %v; .reg .pred %p;
            mov.u32 %t, %tid.x; setp.lt.u32 %p, %t, 9;
            mov.u64 %a, own; mov.u64 %b, __cudart_table; selp.b64 %a, %a, %b, %p;
            ld.const.u32 %v, [%a+4];
            ld.param.u64 %out, [out]; mad.wide.u32 %out, %t, 4, %out; st.global.u32 [%out], %v;
        }}"
    );
    compare_with_originals(&ptx, |module, memory, seed| {
        _ = fill(module, memory, "own", seed)
    });
}

fn cause(generator: &Generator, entry: usize) -> Option<Inseparable> {
    match generator.support(entry) {
        Ok(support) => support
            .in_place
            .then(|| panic!("entry {entry} is in place")),
        Err(Refusal::Inseparable(cause)) => Some(cause.clone()),
        Err(other) => panic!("{other}"),
    }
}

#[test]
fn a_constant_address_that_cannot_be_traced_is_refused() {
    for code in [
        "ld.const.u32 %r, [%b];",
        "st.global.u64 [%b], %a;",
        "cvt.u32.u64 %r, %a; ld.const.u32 %r, [%r];",
        "@%p mov.u64 %a, %b; ld.const.u32 %r, [%a];",
        "selp.b64 %a, %a, 16, %p; ld.const.u32 %r, [%a];",
        "cvta.to.const.u64 %a, %b; ld.const.u32 %r, [%a];",
        "isspacep.const %p, %b;",
        "ld.const.u32 %r, [16];",
    ] {
        let ptx = format!(
            "{HEADER}.const .u32 own; .entry k(.param .u64 p) {{ .reg .b64 %a, %b; .reg .b32 %r;
            .reg .pred %p; ld.param.u64 %b, [p]; mov.u64 %a, own; {code} }}"
        );
        let generator = Generator::for_loaded(&ptx, true).unwrap();
        assert_eq!(
            cause(&generator, 0),
            Some(Inseparable::ConstantAddress),
            "{code}"
        );
    }
}

#[test]
fn a_kernel_that_cannot_leave_its_module_is_told_why() {
    use Inseparable::*;
    let generator = Generator::for_loaded(VARIABLES, true).unwrap();
    assert_eq!(generator.text_to_load(), VARIABLES);
    for (entry, kernel) in generator.module().entries().iter().enumerate() {
        let expected = match &*kernel.name {
            "tied_managed" => Some(SpecialVariable("managed".into())),
            "tied_texture" => Some(SpecialVariable("picture".into())),
            "tied_constant_address" => Some(ConstantAddress),
            "tied_function_address" | "tied_indirect_call" => Some(FunctionPointer),
            "tied_initializer" | "tied_parameter" | "tied_local" => {
                Some(VariableUse("counter".into()))
            }
            "tied_index" => Some(VariableUse("table".into())),
            "tied_register" => Some(VariableUse("r1".into())),
            "tied_static" => Some(FunctionVariable),
            _ => None,
        };
        assert_eq!(cause(&generator, entry), expected, "{}", kernel.name);
    }
    let unknown = Generator::for_loaded(&format!("{HEADER}.novel 1; .entry k() {{}}"), true);
    assert_eq!(cause(&unknown.unwrap(), 0), Some(UnknownDirective));
}
