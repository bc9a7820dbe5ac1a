//! Seeded mutations of the corpus. `KERNGRAPH_FUZZ_SCALE` multiplies their number.

use fastrand::Rng;
use kerngraph_ptx::{Generator, Module};

use crate::fused_programs::MEMBERS;
use crate::fused_refusals::{fusable_members, fuse_twice};
use crate::generated::{all_requests, generate};
use crate::in_place::Rewrite;
use crate::toolkit::{HOPPER, LEGACY, PLAIN, SEPARATE, TRITON, VARIABLES, accept};

/// Separated by `|`.
const PIECES: &str = "{|}|(|)|[|]|<|>|;|,|=|:|@|%|\"|/*|*/|//|\\|é|\0|\r|\n|\t|.|::|-1|0|0x|4294967296|\
    18446744073709551615| .entry | .func | .extern | .visible | .weak | .alias | .align 0 | call |\
    .param .b8 p[4096]| .global .u32 g; | .section .debug_info { | .pragma \"nounroll\"; | .maxntid 0 |\
    .reqntid 65536, 65536, 65536| .noreturn | .loc 1 2 3\n|_kg0|.nc|{ }|READY:| ret; | exit; |\
    counter|[table+4]|+| .reg .b64 table; |, function_name $str|.source_begin|.source_end";

pub fn rounds(quick: u64) -> std::ops::Range<u64> {
    0..quick * std::env::var("KERNGRAPH_FUZZ_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

/// Replaces some bytes, a word or a line with nothing, a piece, or another of its kind.
pub fn mutate(text: &str, rng: &mut Rng) -> String {
    let mut bytes = text.as_bytes().to_vec();
    let ends: &[u8] = rng.choice([&b""[..], b" \t\n,;()", b"\n"]).unwrap();
    let mut unit = || {
        // Declarations are a small part of the text, and most of what the reader looks at.
        let at = rng.usize(..=bytes.len());
        let declaration = bytes[at..]
            .windows(3)
            .position(|w| w[0] <= b' ' && w[1] == b'.' && w[2] != b'r');
        let at = at + declaration.filter(|_| rng.bool()).map_or(0, |to| to + 1);
        if ends.is_empty() {
            return at..bytes.len().min(at + rng.usize(..30));
        }
        let start = bytes[..at].iter().rposition(|byte| ends.contains(byte));
        let len = bytes[at..].iter().take_while(|byte| !ends.contains(byte));
        start.map_or(0, |start| start + 1)..at + len.count()
    };
    let (old, other) = (unit(), unit());
    let new = match rng.u8(..3) {
        0 => Vec::new(),
        1 => rng
            .choice(Vec::from_iter(PIECES.split('|')))
            .unwrap()
            .into(),
        _ => bytes[other].to_vec(),
    };
    let kept = if rng.bool() {
        old.start..old.start
    } else {
        old
    };
    bytes.splice(kept, new);
    String::from_utf8_lossy(&bytes).into_owned()
}

#[test]
fn mutated_text_is_refused_or_rewritten_with_its_declarations_intact() {
    let (corpus, mut accepted) = ([LEGACY, TRITON, VARIABLES, &HOPPER, &PLAIN, &SEPARATE], 0);
    for seed in rounds(3000) {
        let mut rng = Rng::with_seed(seed);
        let original = String::from(rng.choice(corpus).unwrap());
        let text = (0..rng.u8(1..5)).fold(original, |text, _| mutate(&text, &mut rng));
        let Ok(module) = Module::parse(&text) else {
            continue;
        };
        accepted += 1;
        let rewritten = module.rewrite(rng.bool());
        let result =
            Module::parse(&rewritten.text).unwrap_or_else(|e| panic!("{seed}: {e}\n{text}"));
        assert_eq!(result.variables(), module.variables(), "{seed}");
        let mut entries = result.entries().iter();
        for (entry, variant) in module.entries().iter().zip(&rewritten.variants) {
            assert_eq!(entries.next(), Some(entry), "{seed}");
            if let Ok(variant) = variant {
                let mut copy = entries.next().unwrap().clone();
                assert_eq!(
                    std::mem::replace(&mut copy.name, entry.name.clone()),
                    variant.name
                );
                assert!(copy.params.pop().is_some() && copy == *entry, "{seed}");
            }
        }
        assert_eq!(entries.next(), None, "{seed}");

        let read = [Generator::new, Generator::for_loaded][seed as usize % 2];
        let generator = read(&text, rng.bool()).unwrap();
        let mut requests = all_requests(&generator);
        requests.retain(|_| rng.bool());
        let second = generate(&generator, &requests);
        let second = Module::parse(&second).unwrap_or_else(|e| panic!("{seed}: {e}\n{second}"));
        let symbols = second.entries().iter().map(|entry| entry.name.clone());
        assert!(
            symbols.eq(requests.iter().map(|&it| generator.symbol(it))),
            "{seed}"
        );
    }
    let all = rounds(3000).end;
    println!("{accepted} of {all} mutants were read");
    assert!((all / 10..all * 9 / 10).contains(&accepted));
}

#[test]
fn what_the_assembler_takes_is_read_and_rewritten_to_what_it_takes() {
    let mut valid = 0;
    for seed in rounds(60) {
        let mut rng = Rng::with_seed(seed);
        let text = mutate(rng.choice([LEGACY, TRITON, VARIABLES]).unwrap(), &mut rng);
        // The driver stops at a NUL, where the assembler reads on.
        if text.contains('\0') || accept(&text).is_err() {
            continue;
        }
        valid += 1;
        let module = Module::parse(&text).unwrap_or_else(|e| panic!("{seed}: {e}\n{text}"));
        let generator = Generator::new(&text, rng.bool()).unwrap();
        for result in [
            module.rewrite(rng.bool()).text,
            generate(&generator, &all_requests(&generator)),
        ] {
            accept(&result).unwrap_or_else(|e| panic!("{seed}: {e}\n{text}"));
        }
    }
    println!("{valid} of {} mutants were valid", rounds(60).end);
    assert!(valid >= 10);
}

#[test]
fn mutated_kernels_are_refused_or_fused_to_a_module_of_one_kernel() {
    let (corpus, mut fused) = ([TRITON, VARIABLES, &PLAIN, &MEMBERS[0]], 0);
    for seed in rounds(800) {
        let mut rng = Rng::with_seed(seed);
        let original = String::from(rng.choice(corpus).unwrap());
        let text = (0..rng.u8(1..4)).fold(original, |text, _| mutate(&text, &mut rng));
        let Ok(generator) = Generator::new(&text, true) else {
            continue;
        };
        if let Ok(result) = fuse_twice(&fusable_members(&generator), [32, 1, 1]) {
            let module = Module::parse(&result).unwrap_or_else(|e| panic!("{seed}: {e}\n{result}"));
            assert_eq!(module.entries().len(), 1, "{seed}");
            fused += 1;
        }
    }
    assert!(fused > rounds(800).end / 4, "{fused}");
}
