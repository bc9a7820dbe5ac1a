//! Runs a kernel on the emulator, and checks the analysis against what each thread touched.

use std::collections::HashMap;
use std::sync::LazyLock;

use kerngraph_emulator::{self as emulator, Access, ErrorKind, Launch, Memory};
use kerngraph_ptx::Module;
use kerngraph_ptx::access::{Analysis, Footprint, LaunchValues, Sharing};

/// Addresses that are far apart. Nothing is allocated there, so loads give arbitrary values.
pub const A: u64 = 0x0123_4567_8000;
pub const B: u64 = 0x2b97_1c35_4000;
pub const C: u64 = 0x46d1_93a2_c000;

/// The allocation around each of them reaches this far to either side.
const REACH: u64 = 1 << 30;

pub fn extent(address: u64) -> Option<std::ops::Range<u64>> {
    let mut all = [A, B, C].map(|it| it - REACH..it + REACH).into_iter();
    all.find(|it| it.contains(&address))
}

/// A [`Sharing`] without its details, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SharingLevel {
    Disjoint,
    Thread,
    Block,
    Grid,
}

/// The analysis's answer, which must be symmetric.
pub fn level(a: &Footprint, b: &Footprint) -> SharingLevel {
    let [forward, backward] = [a.sharing(b), b.sharing(a)].map(|sharing| match sharing {
        Sharing::None => SharingLevel::Disjoint,
        Sharing::SameThread => SharingLevel::Thread,
        Sharing::SameBlock => SharingLevel::Block,
        Sharing::CrossBlock { .. } => SharingLevel::Grid,
    });
    assert_eq!(forward, backward);
    forward
}

/// A module, read by both the analysis and the emulator.
pub struct CheckedModule<'a> {
    module: Module<'a>,
    emulated: emulator::Module,
}

impl<'a> CheckedModule<'a> {
    pub fn new(text: &'a str) -> Self {
        let emulated = emulator::Module::load(text, &Memory::default());
        Self {
            module: Module::parse(text).unwrap(),
            emulated: emulated.unwrap_or_else(|error| panic!("{error}\n{text}")),
        }
    }

    pub fn analysis(&self, name: &str) -> Analysis {
        analysis(&self.module, name)
    }

    /// Runs a launch, and checks that its footprint and the kernel's uses cover what it touched.
    pub fn observe(&self, name: &str, launch: &Launch) -> ObservedLaunch {
        let mut launch = launch.clone();
        (launch.allows_unallocated, launch.checks_read_only) = (true, false);
        let mut accesses = Vec::new();
        let result = self
            .emulated
            .launch_observed(name, &launch, &mut |it| accesses.push(it));
        // What a launch touched before it was stopped counts too.
        if let Err(error) = &result {
            let is_expected = matches!(error.kind, ErrorKind::StepLimit | ErrorKind::Misaligned);
            assert!(is_expected, "{error}");
        }
        let analysis = self.analysis(name);
        let stays_inside = accesses.iter().all(|it| extent(it.address).is_some());
        let observed = ObservedLaunch {
            footprint: footprint_with(&analysis, &launch, &|it| {
                extent(it).filter(|_| stays_inside)
            }),
            is_complete: result.is_ok(),
            accesses,
        };
        observed.check_uses(&analysis, &launch);
        observed.check_samples(&launch);
        observed
    }
}

pub fn analysis(module: &Module<'_>, name: &str) -> Analysis {
    let names = module.entries().iter().map(|entry| &entry.name[..]);
    let exact = names.clone().position(|it| it == name);
    let entry = exact.or_else(|| names.clone().position(|it| it.contains(name)));
    Analysis::new(
        module,
        entry.unwrap_or_else(|| panic!("no kernel `{name}`")),
    )
}

pub fn footprint(analysis: &Analysis, launch: &Launch) -> Footprint {
    footprint_with(analysis, launch, &extent)
}

pub fn footprint_with(
    analysis: &Analysis,
    launch: &Launch,
    extent: &dyn Fn(u64) -> Option<std::ops::Range<u64>>,
) -> Footprint {
    analysis.footprint(&LaunchValues {
        grid: launch.grid,
        block: launch.block,
        args: &Vec::from_iter(launch.args.iter().map(Vec::as_slice)),
        variable: &|symbol| (symbol == "totals").then_some(C),
        extent,
    })
}

/// The footprint in which one thread touches one byte.
pub fn one_byte(
    launch: &Launch,
    [thread, block]: [[u32; 3]; 2],
    address: u64,
    write: bool,
) -> Footprint {
    static KERNELS: LazyLock<[Analysis; 2]> = LazyLock::new(|| {
        ["ld.global.u8 %a, [%at]", "st.global.u8 [%at], 0"].map(|access| {
            let registers = ["tid.x", "tid.y", "tid.z", "ctaid.x", "ctaid.y", "ctaid.z"];
            let test = |(at, register)| {
                format!("ld.param.u32 %a, [who+{}]; mov.u32 %b, %{register}; setp.ne.u32 %p, %a, %b; @%p ret;", 4 * at)
            };
            let tests = String::from_iter(registers.iter().enumerate().map(test));
            let text = format!(
                ".version 8.0 .target sm_90 .address_size 64 .entry k(.param .u64 at, .param .u32 who[6]) {{
                .reg .b32 %a, %b; .reg .b64 %at; .reg .pred %p; {tests} ld.param.u64 %at, [at]; {access}; }}"
            );
            Analysis::new(&Module::parse(&text).unwrap(), 0)
        })
    });
    let who = [thread, block]
        .concat()
        .into_iter()
        .flat_map(u32::to_le_bytes);
    let probe = Launch::new(launch.grid, launch.block)
        .arg(address.to_le_bytes())
        .arg(Vec::from_iter(who));
    footprint(&KERNELS[usize::from(write)], &probe)
}

pub struct ObservedLaunch {
    pub footprint: Footprint,
    pub accesses: Vec<Access>,
    /// Whether it ran to its end.
    pub is_complete: bool,
}

impl ObservedLaunch {
    /// An access near one of the addresses must be through a parameter that points there.
    fn check_uses(&self, analysis: &Analysis, launch: &Launch) {
        let uses = analysis.uses();
        // A loop that has left its allocation can walk into another.
        let is_inside = |it: &&Access| extent(it.address).is_some();
        for access in self.accesses.iter().take_while(is_inside) {
            let untraced = if access.write {
                &uses.untraced_write
            } else {
                &uses.untraced_read
            };
            let is_listed = uses.pointers.iter().any(|it| {
                let bytes = launch.args[it.param][it.offset as usize..][..8]
                    .try_into()
                    .unwrap();
                let site = if access.write { &it.written } else { &it.read };
                site.is_some() && extent(u64::from_le_bytes(bytes)) == extent(access.address)
            });
            assert!(
                is_listed || untraced.is_some(),
                "{access:x?} is not in {uses:?}"
            );
        }
    }

    /// The footprint must have the bytes of an access, and have them for the thread that made it.
    fn check_samples(&self, launch: &Launch) {
        let mut random = fastrand::Rng::with_seed(launch.seed);
        let ends = [|it: &Access| it.address, |it: &Access| !it.address];
        let extremes = ends.map(|key| self.accesses.iter().max_by_key(|it| key(it)));
        let samples = Vec::from_iter((0..6).map(|_| random.choice(&self.accesses)));
        for access in samples.into_iter().chain(extremes).flatten() {
            let address = access.address + random.u64(..access.bytes);
            let mut other = [access.thread, access.block];
            let (part, axis) = (random.usize(..2), random.usize(..3));
            other[part][axis] = random.u32(..[launch.block, launch.grid][part][axis]);
            let probe = one_byte(launch, other, address, !access.write);
            let least = distance(other, [access.thread, access.block]);
            assert!(self.footprint.conflicts(&probe), "{access:x?} is missing");
            assert!(
                level(&self.footprint, &probe) >= least,
                "{access:x?} has another owner"
            );
        }
    }

    /// How the two launches shared bytes on the emulator.
    fn observed_level(&self, other: &Self) -> SharingLevel {
        // The least and the greatest thread that read each byte, and the same for writes.
        let owners = |launch: &Self| {
            let mut owners = HashMap::new();
            for access in &launch.accesses {
                let who = [access.block, access.thread];
                for byte in (0..access.bytes).map(|it| access.address + it) {
                    let [least, greatest] = owners.entry((byte, access.write)).or_insert([who; 2]);
                    (*least, *greatest) = (who.min(*least), who.max(*greatest));
                }
            }
            owners
        };
        let (own, others) = (owners(self), owners(other));
        let mut worst = SharingLevel::Disjoint;
        for (&(byte, write), a) in &own {
            let conflicting = [Some(true), write.then_some(false)].into_iter().flatten();
            for b in conflicting.filter_map(|write| others.get(&(byte, write))) {
                for ([block, thread], [other_block, other_thread]) in [(a[0], b[1]), (a[1], b[0])] {
                    worst = worst.max(distance([thread, block], [other_thread, other_block]));
                }
            }
        }
        worst
    }

    /// The analysis's answer and the emulator's, after checking that the first is no better.
    pub fn compare(&self, other: &Self) -> [SharingLevel; 2] {
        let (claimed, observed) = (
            level(&self.footprint, &other.footprint),
            self.observed_level(other),
        );
        assert!(
            claimed >= observed,
            "claimed {claimed:?}, but observed {observed:?}"
        );
        assert!(observed == SharingLevel::Disjoint || self.footprint.conflicts(&other.footprint));
        [claimed, observed]
    }
}

fn distance(a: [[u32; 3]; 2], b: [[u32; 3]; 2]) -> SharingLevel {
    match (a[1] == b[1], a[0] == b[0]) {
        (false, _) => SharingLevel::Grid,
        (true, false) => SharingLevel::Block,
        (true, true) => SharingLevel::Thread,
    }
}

/// A launch of a kernel that takes two pointers and two integers.
pub fn launch([grid, block]: [[u32; 3]; 2], [out, input]: [u64; 2], [n, m]: [i32; 2]) -> Launch {
    let pointers = Launch::new(grid, block)
        .arg(out.to_le_bytes())
        .arg(input.to_le_bytes());
    pointers.arg(n.to_le_bytes()).arg(m.to_le_bytes())
}
