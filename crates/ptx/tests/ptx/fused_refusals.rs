//! What cannot be fused, and what can only under a condition.

use kerngraph_ptx::fuse::*;
use kerngraph_ptx::{Generator, Inseparable, Refusal};

use crate::fused_programs::counted;
use crate::toolkit::{LIBRARY, TRITON, VARIABLES, accept, compile};

/// Fuses two calls of each kernel, with parameters of their own.
pub fn fuse_twice(members: &[Member<'_>], block: [u32; 3]) -> Result<String, CannotFuse> {
    let mut kernel = FusedKernel {
        block,
        params: Vec::new(),
        body: Vec::new(),
    };
    for (member, it) in members.iter().enumerate() {
        let (first, own) = (
            kernel.params.len(),
            &it.generator.module().entries()[it.entry].params,
        );
        (kernel.params).extend(own.iter().map(|it| FusedParam {
            bytes: it.bytes,
            align: it.align,
        }));
        for keeps_read_only_loads in [true, false] {
            let args = (first..kernel.params.len()).collect();
            kernel.body.push(Instruction::Call(Call {
                member,
                args,
                block,
                keeps_read_only_loads,
            }));
        }
    }
    kernel.text(members, |_, _| Ok(0x7f00_0000_0000))
}

pub fn fusable_members(generator: &Generator) -> Vec<Member<'_>> {
    let entries =
        (0..generator.module().entries().len()).filter(|&it| generator.fusable(it).is_ok());
    entries.map(|entry| Member { generator, entry }).collect()
}

fn verdict(result: &Result<Fusable, CannotFuse>) -> &'static str {
    match result {
        Ok(it) => match it.one_block_only {
            Some(CannotFuse::BarrierDependsOnMemory) => "memory",
            Some(_) => "waits",
            None if it.needs_whole_warps => "warps",
            None if it.needs_whole_block => "block",
            None => "free",
        },
        Err(CannotFuse::DivergentBarrier) => "barrier",
        Err(CannotFuse::DivergentCollective(_)) => "collective",
        Err(CannotFuse::Clusters) => "clusters",
        Err(CannotFuse::GridSync) => "grid",
        Err(CannotFuse::Textures) => "textures",
        Err(CannotFuse::DriverCall(_)) => "driver",
        Err(CannotFuse::Recursive) => "recursive",
        Err(CannotFuse::Inseparable(Inseparable::SpecialVariable(_))) => "inseparable",
        Err(CannotFuse::NoCopy(Refusal::LaunchControl(_))) => "copy",
        Err(_) => "other",
    }
}

#[test]
fn each_compiled_kernel_gets_the_verdict_in_its_name() {
    let generator = Generator::new(&compile("unfusable.cu", "-arch=sm_90"), true).unwrap();
    let entries = generator.module().entries().iter().enumerate();
    let results = entries.map(|(entry, it)| (&it.name, generator.fusable(entry)));
    let wrong = Vec::from_iter(results.filter(|(name, result)| !name.starts_with(verdict(result))));
    assert!(wrong.is_empty(), "{wrong:#?}");
    accept(&fuse_twice(&fusable_members(&generator), [64, 1, 1]).unwrap()).unwrap();
}

#[test]
fn other_compilers_and_libraries_kernels_are_fused_to_what_the_assembler_takes() {
    for (source, at_least) in [(TRITON, 1), (VARIABLES, 4), (&LIBRARY, 1)] {
        let generator = Generator::new(source, true).unwrap();
        let members = fusable_members(&generator);
        assert!(members.len() >= at_least);
        accept(&fuse_twice(&members, [128, 1, 1]).unwrap()).unwrap();
    }
}

fn module(header: &str, body: &str) -> Generator {
    let source = format!(
        "{header} .address_size 64 .func leave() {{ exit; }}
        .entry k(.param .u64 p) {{ .reg .b32 %r; .reg .b64 %a; .reg .pred %p; {body} }}"
    );
    Generator::new(&source, true).unwrap()
}

#[test]
fn instructions_that_need_a_kernel_of_their_own_are_refused_by_name() {
    for (body, message) in [
        (
            "cp.async.ca.shared.global [%r], [%a], 4;",
            "`cp.async.ca.shared.global`, which is asynchronous",
        ),
        ("mov.u64 %a, %gridid;", "reads `%gridid`"),
        (
            "mov.u32 %r, %dynamic_smem_size;",
            "reads `%dynamic_smem_size`",
        ),
        ("barrier.cluster.wait;", "clusters"),
        ("frobnicate.u32 %r;", "`frobnicate.u32`, which is not known"),
        ("bar.sync 1, 64;", "`bar.sync 1, 64`"),
        ("bar.arrive 1, 64;", "`bar.arrive 1, 64`"),
        ("alloca.u64 %a, 16;", "`alloca.u64`"),
        ("call leave;", "`exit`"),
        ("ld.param.u64 %a, p[0];", "`ld.param.u64 %a, p[0]`"),
        ("bra NOWHERE;", "`bra NOWHERE;`"),
        (".pragma \"enable_smem_spilling\";", "enable_smem_spilling"),
        ("call %a, (), signature;", "through a pointer"),
        ("AGAIN: bar.sync 0; bra AGAIN;", "may skip"),
    ] {
        let refusal = module(".version 8.0 .target sm_90", body)
            .fusable(0)
            .unwrap_err();
        assert!(refusal.to_string().contains(message), "{body}: {refusal}");
    }
    for body in ["ld.volatile.shared.u32 %r, [%r];", "vote.any.pred %p, %p;"] {
        assert_eq!(
            module(".version 6.0 .target sm_60", body).fusable(0),
            Err(CannotFuse::OldTarget(60))
        );
    }
}

#[test]
fn the_header_is_the_latest_that_keeps_each_members_meaning() {
    let header = |headers: [&str; 2]| {
        let generators = headers.map(|it| module(it, ""));
        let members = generators.each_ref().map(|generator| Member {
            generator,
            entry: 0,
        });
        let text = fuse_twice(&members, [1; 3])?;
        Ok(Vec::from_iter(text.lines().take(2)).join(" "))
    };
    let [old, ampere, hopper, specific, later] = [
        ".version 5.0 .target sm_52",
        ".version 8.4 .target sm_80",
        ".version 7.8 .target sm_90",
        ".version 8.0 .target sm_90a",
        ".version 8.6 .target sm_100",
    ];
    assert_eq!(header([old, old]), Ok(".version 6.0 .target sm_70".into()));
    assert_eq!(
        header([ampere, hopper]),
        Ok(".version 8.4 .target sm_90".into())
    );
    assert_eq!(header([specific, hopper]), Ok(specific.into()));
    assert_eq!(
        header([specific, later]),
        Err(CannotFuse::Target("sm_90a".into()))
    );
}

#[test]
fn a_description_that_breaks_a_rule_is_an_error() {
    let body = "mov.u32 %r, %tid.x; setp.lt.u32 %p, %r, 32; @%p bar.warp.sync -1;";
    let generator = module(".version 7.8 .target sm_90", body);
    let text = |change: &dyn Fn(&mut FusedKernel, &mut Call)| {
        let block = [64, 1, 1];
        let mut call = Call {
            member: 0,
            args: vec![0],
            block,
            keeps_read_only_loads: true,
        };
        let mut kernel = FusedKernel {
            block,
            params: vec![FusedParam { bytes: 8, align: 8 }],
            body: Vec::new(),
        };
        change(&mut kernel, &mut call);
        kernel.body.push(Instruction::Call(call));
        kernel.text::<CannotFuse>(
            &[Member {
                generator: &generator,
                entry: 0,
            }],
            |_, _| Ok(0),
        )
    };
    assert!(text(&|_, _| {}).is_ok());
    assert_eq!(
        text(&|_, call| call.block[0] = 32),
        Err(CannotFuse::NeedsWholeBlock)
    );
    assert_eq!(
        text(&|kernel, call| [kernel.block, call.block] = [[16, 4, 1]; 2]),
        Err(CannotFuse::NeedsWholeWarps)
    );
    assert_eq!(
        text(&|kernel, _| kernel.params.push(FusedParam {
            bytes: 4040,
            align: 4
        })),
        Err(CannotFuse::ParameterSize {
            bytes: 4048,
            limit: 4040
        })
    );

    let nest = |body, _| vec![Instruction::Loop(counted(0, body))];
    let selector = Selector::Switch {
        address: 0,
        bytes: 3,
    };
    type Change<'c> = &'c dyn Fn(&mut FusedKernel, &mut Call);
    let changes: [Change<'_>; 11] = [
        &|_, call| call.member = 1,
        &|_, call| call.args[0] = 1,
        &|_, call| call.args.clear(),
        &|_, call| call.block[1] = 2,
        &|kernel, _| kernel.block = [u32::MAX; 3],
        &|kernel, _| kernel.params[0].align = 4,
        &|kernel, _| kernel.params.push(FusedParam { bytes: 4, align: 0 }),
        &|kernel, _| kernel.body = (0..100).fold(Vec::new(), nest),
        &|kernel, _| kernel.body.push(Instruction::Loop(counted(1, Vec::new()))),
        &|kernel, _| {
            kernel.body.push(Instruction::Loop(FusedLoop {
                copies: Vec::new(),
                ..counted(0, Vec::new())
            }))
        },
        &|kernel, _| {
            kernel.body.push(Instruction::Branch(FusedBranch {
                selector,
                arms: Vec::new(),
            }))
        },
    ];
    for (number, change) in changes.into_iter().enumerate() {
        assert!(
            matches!(text(change), Err(CannotFuse::Malformed(_))),
            "change {number}"
        );
    }
}
