//! Files that nvcc builds, whole and damaged. `KERNGRAPH_FUZZ_SCALE` multiplies the damaged ones.

use std::collections::BTreeMap;
use std::fs;
use std::io::Cursor;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use fastrand::Rng;
use kerngraph_fatbin::{
    Index, Kind, LARGEST_IMAGE, RunningCode, Sections, Unusable, cubin_kernels, find, is_container,
};

const FIRST: &str = "extern \"C\" __global__ void first(int* x) { *x = 1; }\nint main() {}";
const SECOND: &str = "__device__ __noinline__ int two(int* x) { return *x + 2; }\n\
                      extern \"C\" __global__ void second(int* x) { *x = two(x); }";

/// Each runs in turn in one folder, and the last word names what it makes.
const BUILDS: &str = "\
    nvcc -c -arch=sm_90 -Xcompiler=-fPIC first.cu -o first.o
    nvcc -c -gencode=arch=compute_80,code=[sm_80,compute_80] -Xcompiler=-fPIC second.cu -o second.o
    nvcc -arch=sm_90 first.o second.o -o program
    strip program -o stripped
    nvcc -arch=sm_90 -shared -cudart=none first.o second.o -o shared.so
    strip shared.so -o stripped.so
    nvcc -lib first.o second.o -o static.a
    nvcc -c -arch=sm_90 -rdc=true first.cu -o relocatable.o
    nvcc -arch=sm_90 -rdc=true relocatable.o -o linked
    nvcc -fatbin -arch=sm_90 -rdc=true first.cu -o relocatable.fatbin
    nvcc -fatbin -gencode=arch=compute_90,code=sm_90 first.cu -o real.fatbin
    nvcc -fatbin -gencode=arch=compute_90a,code=[sm_90a,compute_90a] first.cu -o specific.fatbin
    nvcc -fatbin -gencode=arch=compute_100f,code=compute_100f first.cu -o family.fatbin
    nvcc -fatbin -gencode=arch=compute_90,code=lto_90 -rdc=true first.cu -o lto.fatbin
    nvcc -fatbin -arch=sm_90 -Xptxas=-dlcm=cg first.cu -o uncached.fatbin
    nvcc -fatbin -arch=sm_90 -fmad=false -lineinfo first.cu -o unfused.fatbin
    nvcc -fatbin -gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_80,code=compute_80 first.cu -o older.fatbin
    nvcc -fatbin -arch=sm_90 --compress-mode=none second.cu -o plain.fatbin
    nvcc -fatbin -arch=sm_90 --compress-mode=speed -Xfatbin=-compress-all second.cu -o lz4.fatbin
    nvcc -fatbin -arch=sm_90 --compress-mode=size -Xfatbin=-compress-all second.cu -o zstd.fatbin";

static FILES: LazyLock<BTreeMap<&str, Vec<u8>>> = LazyLock::new(|| {
    let home = std::env::var_os("CUDA_HOME")
        .expect("set CUDA_HOME to a CUDA 13 toolkit, or run `cargo xtask test`, which fetches one");
    let (home, folder) = (PathBuf::from(home), tempfile::tempdir().unwrap());
    fs::write(folder.path().join("first.cu"), FIRST).unwrap();
    fs::write(folder.path().join("second.cu"), SECOND).unwrap();
    let build = |line: &'static str| {
        let words: Vec<_> = line.split_whitespace().collect();
        let mut command = match words[0] {
            "nvcc" => Command::new(home.join("bin/nvcc")),
            other => Command::new(other),
        };
        // NVIDIA's wheels have `lib` where nvcc expects `lib64`.
        command.env("LIBRARY_PATH", home.join("lib"));
        let output = command
            .current_dir(&folder)
            .args(&words[1..])
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{line}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        let name = words[words.len() - 1];
        (name, fs::read(folder.path().join(name)).unwrap())
    };
    BUILDS.lines().map(build).collect()
});

/// Each image that has a kernel, as in `first sm_90 ptx`, sorted.
fn contents(name: &str) -> Vec<String> {
    assert!(is_container(&FILES[name][..20]), "{name}");
    let mut found = Vec::new();
    for binary in find(&FILES[name]) {
        let unlinked = if binary.relocatable { " unlinked" } else { "" };
        for image in &binary.images {
            let (bytes, text) = (image.bytes().unwrap(), image.ptx().unwrap_or_default());
            let (kind, kernels) = match image.kind {
                Kind::Cubin => ("cubin", cubin_kernels(&bytes)),
                Kind::Ptx => {
                    assert!(text.contains(&format!(".target {}\n", image.architecture)));
                    let entries = text.split(".entry ").skip(1);
                    (
                        "ptx",
                        entries
                            .map(|rest| rest.split('(').next().unwrap())
                            .collect(),
                    )
                }
            };
            let describe = |kernel| format!("{kernel} {} {kind}{unlinked}", image.architecture);
            found.extend(kernels.into_iter().map(describe));
        }
    }
    found.sort();
    found
}

#[test]
fn programs_libraries_and_archives_give_the_code_of_each_source_file() {
    let both = [
        "first sm_90 cubin",
        "first sm_90 ptx",
        "second sm_80 cubin",
        "second sm_80 ptx",
    ];
    assert_eq!(contents("first.o"), both[..2]);
    for name in [
        "program",
        "stripped",
        "shared.so",
        "stripped.so",
        "static.a",
    ] {
        assert_eq!(contents(name), both, "{name}");
    }
    let members: Vec<_> = find(&FILES["static.a"])
        .iter()
        .map(|it| it.member)
        .collect();
    assert_eq!(members, [Some(&b"first.o"[..]), Some(b"second.o")]);
}

/// The PTX of the module that has only this kernel, on an H100.
fn search(file: &[u8], kernel: &str, ptx_sm: u32) -> Option<Result<String, Unusable>> {
    let (binaries, running) = (find(file), RunningCode { sm: 90, ptx_sm });
    Index::new(&binaries).search(&binaries, &[kernel.into()], running)
}

#[test]
fn a_modules_ptx_is_found_in_each_kind_of_build() {
    for name in ["program", "stripped", "shared.so", "stripped.so"] {
        let sections = Sections::read(Cursor::new(&FILES[name])).unwrap();
        assert!(!sections.fat_binaries.is_empty() && !sections.has_relocatable);
        for (kernel, sm) in [("first", 90), ("second", 80)] {
            let text = search(&FILES[name], kernel, sm).unwrap().unwrap();
            assert!(text.contains(&format!(".entry {kernel}(")), "{name}");
        }
        assert_eq!(search(&FILES[name], "third", 90), None);
    }
    for name in ["plain.fatbin", "lz4.fatbin", "zstd.fatbin"] {
        assert!(search(&FILES[name], "second", 90).unwrap().is_ok());
    }
    for name in ["specific.fatbin", "unfused.fatbin"] {
        assert!(search(&FILES[name], "first", 90).unwrap().is_ok());
    }
    assert!(
        Sections::read(Cursor::new(&FILES["linked"]))
            .unwrap()
            .has_relocatable
    );
}

#[test]
fn ptx_that_the_running_code_was_not_made_from_is_not_used() {
    for (name, words) in [
        ("real.fatbin", "`90-real`"),
        (
            "older.fatbin",
            "its PTX is for sm_80, and the code that runs is for sm_90",
        ),
        ("uncached.fatbin", "`-dlcm=cg`"),
    ] {
        let why = search(&FILES[name], "first", 90).unwrap().unwrap_err();
        assert!(why.to_string().contains(words), "{why}");
    }
    let both =
        |a: &str, b: &str| search(&[&FILES[a][..], &FILES[b]].concat(), "first", 90).unwrap();
    assert_eq!(
        both("unfused.fatbin", "specific.fatbin"),
        Err(Unusable::Ambiguous)
    );
    assert_eq!(
        both("real.fatbin", "specific.fatbin"),
        Err(Unusable::Ambiguous)
    );
    assert!(both("specific.fatbin", "specific.fatbin").is_ok());
}

#[test]
fn code_that_is_not_linked_is_told_apart() {
    let unlinked = ["first sm_90 cubin unlinked", "first sm_90 ptx unlinked"];
    assert_eq!(contents("relocatable.o"), unlinked);
    assert_eq!(contents("relocatable.fatbin"), unlinked);
    let mut linked = contents("linked");
    linked.retain(|line| line.starts_with("first"));
    assert_eq!(linked, ["first sm_90 cubin", unlinked[0], unlinked[1]]);
}

#[test]
fn each_compression_gives_the_same_code() {
    let ptx = |name| {
        find(&FILES[name])[0]
            .best(Kind::Ptx, 90)
            .unwrap()
            .ptx()
            .unwrap()
    };
    for (name, method) in [
        ("plain.fatbin", "None"),
        ("lz4.fatbin", "Lz4"),
        ("zstd.fatbin", "Zstd"),
    ] {
        assert_eq!(contents(name), ["second sm_90 cubin", "second sm_90 ptx"]);
        assert_eq!(ptx(name), ptx("plain.fatbin"));
        let images = &find(&FILES[name])[0].images;
        assert!(
            images
                .iter()
                .all(|image| format!("{image:?}").contains(method)),
            "{images:?}"
        );
    }
}

#[test]
fn an_image_is_offered_only_to_gpus_that_can_run_it() {
    for (name, kind, expected) in [
        ("second.o", Kind::Cubin, &[80, 86][..]),
        ("second.o", Kind::Ptx, &[80, 86, 90, 100, 103, 120]),
        ("real.fatbin", Kind::Cubin, &[90]),
        ("real.fatbin", Kind::Ptx, &[]),
        ("specific.fatbin", Kind::Ptx, &[90]),
        ("family.fatbin", Kind::Ptx, &[100, 103]),
    ] {
        let binary = &find(&FILES[name])[0];
        let mut gpus = vec![75, 80, 86, 90, 100, 103, 120];
        gpus.retain(|&sm| binary.best(kind, sm).is_some());
        assert_eq!(gpus, expected, "{name}");
    }
    assert_eq!(contents("family.fatbin"), ["first sm_100f ptx"]);
}

#[test]
fn what_is_not_recognised_is_left_out() {
    let lto = &find(&FILES["lto.fatbin"])[0];
    assert!(lto.incomplete && lto.images.is_empty());
    let cubin = find(&FILES["real.fatbin"])[0].images[0].bytes().unwrap();
    assert!(!is_container(&cubin));
    let this_test = fs::read(std::env::current_exe().unwrap()).unwrap();
    for file in [
        &cubin[..],
        &this_test,
        b"",
        FIRST.as_bytes(),
        &FILES["zstd.fatbin"][..100],
    ] {
        assert!(find(file).is_empty());
    }
}

#[test]
fn a_wrong_size_is_found_only_when_the_image_is_read() {
    for name in ["lz4.fatbin", "zstd.fatbin"] {
        let right = find(&FILES[name])[0].images[0].size;
        for size in [right - 1, right + 1, LARGEST_IMAGE, usize::MAX] {
            let mut file = FILES[name].clone();
            file[16 + 56..][..8].copy_from_slice(&size.to_le_bytes());
            let images = &find(&file)[0].images;
            assert!(images[0].size == size && images[0].bytes().is_none());
            assert!(images[1].bytes().is_some());
        }
    }
}

#[test]
fn damaged_files_give_images_of_their_stated_size_or_none() {
    let scale = std::env::var("KERNGRAPH_FUZZ_SCALE").map_or(1, |scale| scale.parse().unwrap());
    let small: Vec<_> = FILES.values().filter(|file| file.len() < 100_000).collect();
    let (mut read, mut refused) = (0, 0);
    for seed in 0..5000 * scale {
        let mut rng = Rng::with_seed(seed);
        let mut file = small[rng.usize(..small.len())].clone();
        let first = file
            .windows(4)
            .position(|bytes| bytes == b"\x50\xed\x55\xba")
            .unwrap();
        for _ in 0..rng.u8(1..5) {
            // Headers are at the start of the file and of its fat binary, and at the file's end.
            let starts = [
                0,
                first,
                file.len().saturating_sub(1500),
                rng.usize(..file.len()),
            ];
            let reach = rng.choice([128, 1500]).unwrap();
            let at = (rng.choice(starts).unwrap() + rng.usize(..reach)).min(file.len() - 1);
            let end = file.len().min(at + rng.usize(1..9));
            match rng.u8(..10) {
                0 => file.truncate(at + 1),
                1..4 => file[at..end].fill(rng.choice([0, 0xff]).unwrap()),
                _ => file[at] ^= 1 << rng.u8(..8),
            }
        }
        drop((
            search(&file, "first", 90),
            Sections::read(Cursor::new(&file)),
        ));
        for image in find(&file).iter().flat_map(|binary| &binary.images) {
            let Some(bytes) = image.bytes() else {
                refused += 1;
                continue;
            };
            read += 1;
            assert_eq!(bytes.len(), image.size, "{seed}");
            assert!(cubin_kernels(&bytes).len() <= bytes.len() / 24, "{seed}");
        }
    }
    println!("{read} images were read, and {refused} refused");
    assert!(read > 1000 && refused > 100);
}
