//! Variants in a module of their own.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use kerngraph_ptx::{Form, Generator, Module, NameIndex, Request, display_name};

use crate::compiled::{check_waiting_code, has_read_only_load};
use crate::in_place::Rewrite;
use crate::toolkit::{HOPPER, LEGACY, LIBRARY, PLAIN, TRITON, VARIABLES, assemble};

/// The address of the first variable that is asked for. Each later one is 0x1000 higher.
const BASE: u64 = 0x7f12_3450_0000;

/// The epilogues that the runtime uses.
const ENABLER: &str = include_str!("../../../kerngraph/src/device/builtins/enabling_epilogue.ptx");
const EPILOGUE: &str = include_str!("../../../kerngraph/src/device/builtins/epilogue.ptx");

/// Every variant that can be generated on request.
pub fn all_requests(generator: &Generator) -> Vec<Request> {
    let entries = 0..generator.module().entries().len();
    let requests = entries.flat_map(|entry| Form::ALL.map(|form| Request { entry, form }));
    requests
        .filter(|&request| generator.select([request]).is_ok())
        .collect()
}

pub fn generate(generator: &Generator, requests: &[Request]) -> String {
    let [epilogue, enabler] = [EPILOGUE, ENABLER].map(|text| Module::parse(text).unwrap());
    let selection = generator.select(requests.iter().copied()).unwrap();
    let selection = selection.with_epilogue(Form::WithEpilogue, &epilogue);
    let selection = selection.with_epilogue(Form::WithEnabler, &enabler);
    let mut asked = Vec::new();
    let Ok(text) = selection.text(|symbol| {
        asked.push(symbol.to_owned());
        Ok::<_, Infallible>(BASE + 0x1000 * (asked.len() as u64 - 1))
    });
    assert!(selection.variables().eq(&asked));
    text
}

pub fn request(generator: &Generator, name: &str, waits: bool) -> Request {
    let symbols = generator.module().entries().iter().map(|entry| &entry.name);
    let entry = NameIndex::new(symbols).find(name).unwrap();
    Request {
        entry,
        form: Form::full(waits),
    }
}

fn names_in_place(generator: &Generator) -> Vec<String> {
    let entries = generator.module().entries().iter().enumerate();
    let in_place = entries.filter(|(at, _)| generator.support(*at).is_ok_and(|it| it.in_place));
    in_place
        .map(|(_, entry)| display_name(&entry.name))
        .collect()
}

/// Assembles every variant, checks all that holds for any module, and gives the kernels whose
/// variants are in place.
fn check(ptx: &str) -> Vec<String> {
    let generator = Generator::new(ptx, true).unwrap();
    let requests = all_requests(&generator);
    let text = generate(&generator, &requests);
    let code = assemble(&text, "sm_90a");
    let second = Module::parse(&text).unwrap();
    assert_eq!(second.entries().len(), requests.len());
    for variable in second.variables() {
        let name = &variable.name;
        assert!(name.starts_with("$str") || name.starts_with("__"), "{name}");
    }
    for &request in &requests {
        let symbol = generator.symbol(request);
        match request.form.waits() {
            true => check_waiting_code(&symbol, &code[&symbol], request.form == Form::ShortWaiting),
            false => assert!(!code[&symbol].iter().any(|line| line.contains("ACQBULK"))),
        }
    }

    let in_place = names_in_place(&generator);
    let first = generator.text_to_load();
    assert_eq!(first == ptx, in_place.is_empty());
    let entries = Module::parse(&first).unwrap().entries().len();
    assert_eq!(entries, generator.module().entries().len() + in_place.len());
    if !in_place.is_empty() {
        let code = assemble(&first, "sm_90a");
        for name in &in_place {
            assert!(code.contains_key(&generator.symbol(request(&generator, name, false))));
        }
    }
    in_place
}

#[test]
fn compiled_kernels_are_separated_unless_they_read_the_users_constants() {
    assert_eq!(check(&PLAIN), ["weighted"]);
    for ptx in [&HOPPER, TRITON, LEGACY] {
        assert_eq!(check(ptx), [""; 0]);
    }
}

#[test]
fn cub_and_thrust_are_separated() {
    assert_eq!(check(&LIBRARY), [""; 0]);
}

#[test]
fn a_kernel_that_is_tied_to_its_module_keeps_its_variant_there() {
    let module = Module::parse(VARIABLES).unwrap();
    let names = module.entries().iter().map(|entry| &*entry.name);
    let tied: Vec<_> = names.filter(|name| name.starts_with("tied_")).collect();
    assert_eq!(check(VARIABLES), tied);

    for construct in [
        ".global .u32 g<2>;",
        ".global .u32 %g;",
        ".local .u32 l;",
        ".target sm_80",
    ] {
        let text = format!(".version 7.8 .target sm_80 .address_size 64 {construct} .entry k {{}}");
        assert_eq!(names_in_place(&Generator::new(&text, true).unwrap()), ["k"]);
    }
}

#[test]
fn only_the_variables_that_a_kernel_reaches_are_asked_for() {
    for (ptx, kernel, expected) in [
        (VARIABLES, "operands", &["counter", "table", "pointer"][..]),
        (VARIABLES, "aliased", &["counter"]),
        (VARIABLES, "literals", &[]),
        (VARIABLES, "tiles", &[]),
        (&PLAIN, "ns::scale<float>", &["_ZN2ns4biasE"]),
        (&PLAIN, "configured", &["table"]),
        (&PLAIN, "counted", &["_ZZ7countedE5calls"]),
        (&PLAIN, "noisy", &[]),
    ] {
        let generator = Generator::new(ptx, true).unwrap();
        let request = request(&generator, kernel, true);
        let variables: Vec<_> = generator.select([request]).unwrap().variables().collect();
        assert_eq!(variables, expected, "{kernel}");
        let text = generate(&generator, &[request]);
        assert!(!text.contains("unreached"));
        assert_eq!(assemble(&text, "sm_90").len(), 1, "{kernel}");
    }
}

#[test]
fn each_use_of_a_variable_becomes_its_address() {
    let generator = Generator::new(VARIABLES, true).unwrap();
    let request = request(&generator, "operands", false);
    let text = generate(&generator, &[request]);
    for expected in [
        "mov.u64 _kg0_0, 0x7f1234500000;",
        "mov.u64 _kg0_1, 0x7f1234501000;",
        "ld.global.u32 %r0, [_kg0_0];",
        "@%p ld.global.nc.u32 %r0, [ _kg0_1 + 4 ];",
        "@!%p st.u32 [_kg0_1+8], %r0;",
        "mov.b64 %rd2, 0x7f1234501000+16;",
        "@%p cvta.global.u64 %rd3, 0x7f1234501000+24;",
    ] {
        assert!(text.contains(expected), "{expected}\n{text}");
    }
    // The fourth constant bank holds the addresses of a module's own variables.
    let code = assemble(&text, "sm_90")[&generator.symbol(request)].join("\n");
    assert!(
        code.contains("0x7f12") && !code.contains("c[0x4]"),
        "{code}"
    );
}

#[test]
fn a_separated_variant_has_the_machine_code_of_one_in_place() {
    let generator = Generator::new(&PLAIN, true).unwrap();
    let in_place = assemble(&generator.module().rewrite(true).text, "sm_90");
    // Labels are numbered through the whole module.
    let unlabelled = |code: &[String]| -> Vec<String> {
        (code
            .iter()
            .map(|line| line.split(".L_").next().unwrap().to_owned()))
        .collect()
    };
    for name in ["tiled", "braces", "hidden"] {
        let request = request(&generator, name, true);
        let separated = assemble(&generate(&generator, &[request]), "sm_90");
        let symbol = generator.symbol(request);
        assert_eq!(
            unlabelled(&separated[&symbol]),
            unlabelled(&in_place[&symbol])
        );
    }
}

#[test]
fn a_variant_that_does_not_wait_keeps_its_target_and_its_read_only_loads() {
    let generator = Generator::new(&PLAIN, true).unwrap();
    for (name, has_loads) in [("tiled", true), ("configured", true), ("bare", false)] {
        let request = request(&generator, name, false);
        let code = assemble(&generate(&generator, &[request]), "sm_75");
        assert_eq!(
            has_read_only_load(&code[&generator.symbol(request)]),
            has_loads
        );
    }
}

#[test]
fn every_way_out_of_a_kernel_leads_to_its_epilogue() {
    let text = ".version 7.8 .target sm_90 .address_size 64
        .extern .func cudaGraphSetConditional(.param .b64 a, .param .b32 b);
        .func leave() { exit; }
        .func near() { ret; }
        .entry returns(.param .u64 p) { .reg .pred %p<2>; .reg .b64 %rd<2>;
            ld.param.u64 %rd1, [p]; setp.eq.u64 %p1, %rd1, 0; @%p1 ret; call near;
            { .param .b64 a; .param .b32 b; st.param.b64 [a], %rd1; st.param.b32 [b], 1;
              call cudaGraphSetConditional, (a, b); }
            $L__BB0_2: { ret.uni; } }
        .entry exits() { call leave; }
        .entry copies() { cp.async.bulk.commit_group; }";
    let generator = Generator::new(text, true).unwrap();
    let takes = [0, 1, 2].map(|entry| generator.support(entry).unwrap().takes_epilogue);
    assert_eq!(takes, [true, false, false]);
    for (form, call) in [
        (Form::WithEpilogue, "cudaGraphSetConditional"),
        (Form::WithEnabler, "cudaGraphKernelNodeSetEnabled"),
    ] {
        let text = generate(&generator, &[Request { entry: 0, form }]);
        let (_, kernel) = text.split_once(".entry").unwrap();
        let (own, epilogue) = kernel.split_once("_end:").unwrap();
        assert_eq!(own.matches("bra _kg0_end;").count(), 3);
        assert!(!own.contains("ret;") && epilogue.contains(call));
        assert_eq!(text.contains("SetEnabled"), form == Form::WithEnabler);
        assemble(&text, "sm_90");
    }
}

#[test]
fn a_request_that_cannot_be_met_is_an_error() {
    for (ptx, name, waits) in [
        (&HOPPER, "dependent", false),
        (&PLAIN, "weighted", false),
        (&PLAIN, "sampled", true),
    ] {
        let generator = Generator::new(ptx, true).unwrap();
        let error = generator
            .select([request(&generator, name, waits)])
            .unwrap_err();
        assert_eq!(error.symbol, name);
    }
}

#[test]
fn the_text_does_not_depend_on_the_order_of_requests() {
    let [one, two] = [(); 2].map(|()| Generator::new(&PLAIN, true).unwrap());
    let requests = all_requests(&one);
    let shuffled: Vec<_> = requests.iter().rev().chain(&requests).copied().collect();
    assert!(generate(&one, &requests) == generate(&two, &shuffled));
}

#[test]
fn finding_and_generating_each_of_many_kernels_takes_linear_time() {
    fn is_shareable<T: Send + Sync + 'static>(_: &T) {}
    const KERNELS: usize = 10_000;
    let mut text = String::from(".version 7.0 .target sm_70 .address_size 64\n");
    for i in 0..KERNELS {
        text +=
            &format!(".global .u32 g{i}; .entry _Z1kILi{i}EEvv() {{ st.global.u32 [g{i}], 1; }}\n");
    }
    let start = Instant::now();
    let generator = Generator::new(&text, true).unwrap();
    let index = NameIndex::new(generator.module().entries().iter().map(|entry| &entry.name));
    is_shareable(&generator);
    is_shareable(&index);
    for i in 0..KERNELS {
        let entry = index.find(&format!("k<{i}>")).unwrap();
        assert_eq!(entry, i);
        assert!(
            generate(
                &generator,
                &[Request {
                    entry,
                    form: Form::Waiting
                }]
            )
            .len()
                < 8000
        );
    }
    // Demangling every symbol for each name would take minutes.
    assert!(start.elapsed() < Duration::from_secs(60));
}
