//! Turns a program into a graph, through the public API alone.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use kerngraph::{
    Access, Arg, Buffer, Comparand, Condition, DeviceSize, Graph, Param, Read, Region, Selector,
    Shape, Size, Slot, Token, View, Write, read, update, write,
};

use crate::kernels::{self, Kernels};
use crate::library::{Call, Library};
use crate::model::{
    Amount, ByteSize, Choice, Comparison, Entry, Kind, Launch, Loop, Mix, Note, Op, Operand,
    PARAMS, Place, Program, Root, SHARED, Step, TOKENS, Way, from_bits, with_type,
};
use crate::watch::{Watch, name};

/// The device's part of a test: all that is kept from one program to the next.
pub struct Bench {
    pub kernels: Kernels,
    pub library: Library,
    pub buffers: Vec<Buffer<u32>>,
    /// The first of the journals that no other thread uses.
    pub journals: usize,
}

pub struct Built {
    pub main: Routine,
    /// The executable's parameters, by routine and number.
    pub params: BTreeMap<(usize, usize), Param<u32>>,
    pub log: Log,
}

pub struct Routine {
    pub graph: Graph,
    pub slots: Vec<Slot<u32>>,
    params: [Param<u32>; 3],
}

type Log = Arc<Mutex<Vec<Vec<u32>>>>;
type HostArgs = (Write<u32>, Read<u32>, Read<u32>, Param<u32>);
type HostSlices<'a> = (&'a mut [u32], &'a [u32], &'a [u32], u32);

pub fn build(program: &Program, bench: &Bench, watch: Watch) -> Built {
    let mut regions = watch.regions();
    let (mut routines, mut free, log) = (Vec::new(), BTreeMap::new(), Log::default());
    let tokens = [(); TOKENS].map(|()| Token::new());
    for (number, routine) in program.routines.iter().enumerate() {
        let mut graph = Graph::new(&format!("routine {number}"));
        let params = std::array::from_fn(|index| {
            // With no initial value, a plan is built at its first run and not when it is compiled.
            let initial = (number + index != 3).then_some(1);
            graph.param_in(&format!("p{index}"), 0..=PARAMS[index] as u32, initial)
        });
        let slots: Vec<_> = (0..)
            .zip(&routine.slots)
            .map(|(local, &len)| graph.slot(&format!("l{local}"), len))
            .collect();
        let mut builder = Builder {
            bench,
            regions: regions.as_mut(),
            routines: &routines,
            free: &mut free,
            log: &log,
            tokens,
            params,
            locals: slots
                .iter()
                .map(|slot| View::clone(slot))
                .enumerate()
                .collect(),
        };
        if builder.regions.is_some() {
            // So that no program is without one.
            graph.timed("start", |_| {});
        }
        builder.steps(&mut graph, &routine.body);
        routines.push(Routine {
            graph,
            slots,
            params,
        });
    }
    let main = routines.pop().expect("a program has a main routine");
    free.extend((0..3).map(|index| ((routines.len(), index), main.params[index])));
    Built {
        main,
        params: free,
        log,
    }
}

struct Builder<'a> {
    bench: &'a Bench,
    /// What places timed regions, if there are to be any.
    regions: Option<&'a mut fastrand::Rng>,
    routines: &'a [Routine],
    free: &'a mut BTreeMap<(usize, usize), Param<u32>>,
    log: &'a Log,
    tokens: [Token; TOKENS],
    params: [Param<u32>; 3],
    locals: HashMap<usize, View<u32>>,
}

impl Builder<'_> {
    fn size(&self, amount: Amount) -> Size {
        match amount.scale {
            0 => amount.base.into(),
            scale => self.params[amount.param] * scale + amount.base,
        }
    }

    fn view(&self, place: &Place) -> View<u32> {
        let whole: &View<u32> = match place.root {
            Root::Buffer(index) => &self.bench.buffers[index],
            Root::Local(local) => &self.locals[&local],
        };
        let start = self.size(place.start);
        whole.slice(start.clone()..start + self.size(place.len))
    }

    fn device_size(&self, size: &ByteSize) -> DeviceSize {
        DeviceSize::new(&self.view(&size.at).cast::<u8>().at(0), 255).div_ceil(size.divisor)
    }

    fn target(&self, mix: &Mix) -> Write<u32> {
        match mix.op {
            Op::Update | Op::Countdown => update(&self.view(&mix.to)),
            Op::Write | Op::Sparse | Op::Below(_) => write(&self.view(&mix.to)),
        }
    }

    /// What a host step declares, and its closure, which returns `verdict` of the first word.
    fn host<T: 'static>(
        &self,
        mix: &Mix,
        verdict: fn(u32) -> T,
    ) -> (HostArgs, impl Fn(HostSlices<'_>) -> T + use<T>) {
        let (log, Mix { op, salt, .. }) = (self.log.clone(), *mix);
        let [a, b] = mix.from.map(|from| read(&self.view(&from)));
        let call = move |(to, a, b, param): HostSlices<'_>| {
            kernels::mix(
                Entry::Plain,
                op.code(),
                to,
                [a, b],
                salt.value(&[param; 3]) as u32,
            );
            log.lock().unwrap().push(to.to_vec());
            verdict(to.first().copied().unwrap_or(0))
        };
        ((self.target(mix), a, b, self.params[salt.param]), call)
    }

    fn condition(&self, choice: &Choice) -> Condition {
        match *choice {
            Choice::Host(mix) => {
                let (args, call) = self.host(&mix, |word| word != 0);
                Condition::host("decide", args, call)
            }
            Choice::Element(place, ty) => {
                with_type!(ty, T => (&self.view(&place).cast::<T>().at(0)).into(), unreachable!())
            }
            Choice::Compare(place, comparison, Operand::Param(index)) => {
                compare(&self.view(&place), comparison, self.params[index])
            }
            Choice::Compare(place, comparison, Operand::Value(ty, bits)) => with_type!(ty, T => {
                compare(&self.view(&place).cast::<T>().at(0), comparison, from_bits::<T>(bits))
            }),
            Choice::Elements(places, comparison, ty) => with_type!(ty, T => {
                let [left, right] = places.map(|place| self.view(&place).cast::<T>().at(0));
                compare(&left, comparison, &right)
            }),
            Choice::Not(ref inner) => !self.condition(inner),
            Choice::And(ref sides) => self.condition(&sides[0]) & self.condition(&sides[1]),
            Choice::Or(ref sides) => self.condition(&sides[0]) | self.condition(&sides[1]),
        }
    }

    fn selector(&self, choice: &Choice) -> Selector {
        match *choice {
            Choice::Host(mix) => {
                let (args, call) = self.host(&mix, |word| word as usize);
                Selector::host("select", args, call)
            }
            Choice::Element(place, ty) => {
                with_type!(ty, T => (&self.view(&place).cast::<T>().at(0)).into(), unreachable!())
            }
            _ => unreachable!("a condition selects no arm"),
        }
    }

    fn steps(&mut self, g: &mut Graph, mut steps: &[Step]) {
        while let Some(first) = steps.first() {
            // A temporary would end with the region that declares it.
            let most = steps
                .iter()
                .take_while(|step| !matches!(step, Step::Temp { .. }))
                .count();
            let rng = self.regions.as_mut().filter(|_| most > 0);
            let timed =
                rng.and_then(|rng| (rng.u8(..3) == 0).then(|| (rng.usize(1..=most), rng.u64(..))));
            let Some((len, tag)) = timed else {
                self.step(g, first);
                steps = &steps[1..];
                continue;
            };
            g.timed(&format!("{} {tag:x}", name(first)), |g| {
                self.steps(g, &steps[..len])
            });
            steps = &steps[len..];
        }
    }

    fn step(&mut self, g: &mut Graph, step: &Step) {
        if !matches!(step, Step::If(..) | Step::Switch(..) | Step::Loop(..)) {
            g.at(&name(step), 1, 1);
        }
        match step {
            Step::Launch(mix, launch) => self.launch(g, mix, launch),
            Step::Host(mix) => {
                let (args, call) = self.host(mix, drop);
                g.host("host", args, call);
            }
            Step::Library(mix, way) => self.library(g, mix, *way),
            Step::Break => _ = g.break_(),
            Step::Note(note) => self.note(g, note),
            Step::Copy { to, from } => _ = g.copy(&self.view(to), &self.view(from)),
            Step::Fill(to, Operand::Param(index)) => {
                _ = g.fill(&self.view(to), self.params[*index])
            }
            Step::Fill(to, Operand::Value(ty, bits)) => {
                with_type!(ty, T => g.fill(&self.view(to).cast::<T>(), from_bits::<T>(*bits)));
            }
            Step::Emit(from) => {
                let log = self.log.clone();
                g.emit("emit", &self.view(from), move |words| {
                    log.lock().unwrap().push(words.to_vec())
                });
            }
            Step::Temp { local, len } => {
                let temp = g.temp(&format!("l{local}"), self.size(*len));
                self.locals.insert(*local, temp);
            }
            Step::If(choice, arms) => self.branch(g, Region::If(self.condition(choice)), arms),
            Step::Switch(choice, arms) => {
                self.branch(g, Region::Switch(self.selector(choice)), arms)
            }
            Step::Loop(how, body) => {
                let repeated = g.repeat(self.repetition(how), |g| {
                    self.locals
                        .extend(how.index.map(|local| (local, g.trip_index().cast())));
                    self.steps(g, body);
                });
                if self.regions.is_some() {
                    repeated.label(&name(step));
                }
            }
            Step::Call {
                routine,
                slots,
                params,
            } => {
                let callee = &self.routines[*routine];
                let slots = callee.slots.iter().zip(slots);
                let mut bindings: Vec<_> =
                    slots.map(|(slot, to)| slot.bind(&self.view(to))).collect();
                for (index, (param, bound)) in callee.params.iter().zip(params).enumerate() {
                    match bound {
                        Some(bound) => bindings.push(param.bind(self.operand(*bound))),
                        None => _ = self.free.insert((*routine, index), *param),
                    }
                }
                g.call(&callee.graph, bindings);
            }
        }
    }

    fn operand(&self, amount: Amount) -> kerngraph::Operand<u32> {
        match amount {
            Amount { base, scale: 0, .. } => (base as u32).into(),
            Amount {
                base: 0,
                scale: 1,
                param,
            } => self.params[param].into(),
            _ => self.size(amount).to(),
        }
    }

    fn branch(&mut self, g: &mut Graph, region: Region, arms: &[Vec<Step>]) {
        g.begin(region);
        for (index, arm) in arms.iter().enumerate() {
            if index > 0 {
                g.next_arm();
            }
            self.steps(g, arm);
        }
        g.end();
    }

    fn repetition(&self, how: &Loop) -> kerngraph::Loop {
        let limit = how.limit.map(|limit| self.size(limit));
        let mut built = match how.condition.as_ref().map(|choice| self.condition(choice)) {
            Some(condition) if how.test_last => kerngraph::Loop::do_while(condition),
            Some(condition) => kerngraph::Loop::while_(condition),
            None => match &how.trips_from {
                Some(size) => self.device_size(size).into(),
                None => kerngraph::Loop::times(limit.clone().expect("a loop ends")),
            },
        };
        if let Some(limit) = limit {
            built = built.max_trips(limit);
        }
        if let Some(trips) = how.expected {
            built = built.expect_trips(trips);
        }
        for ring in &how.rings {
            let members: Vec<_> = ring.iter().map(|member| self.view(member)).collect();
            built = built.rotate(&members.iter().collect::<Vec<_>>());
        }
        if let Some(place) = &how.count_into {
            built = built.count_into(&self.view(place).cast());
        }
        if let Some(place) = &how.hit_limit_into {
            built = built.hit_limit_into(&self.view(place));
        }
        built
    }

    fn launch(&self, g: &mut Graph, mix: &Mix, launch: &Launch) {
        let [a, b] = mix.from.map(|from| read(&self.view(&from)).into());
        let accesses: [Access; 3] = [self.target(mix).into(), a, b];
        let mut args: Vec<Arg> = if launch.entry == Entry::Built {
            vec![Arg::built(40, accesses, |places, bytes| {
                for (index, at) in places.iter().enumerate() {
                    bytes[8 * index..][..8].copy_from_slice(&at.address.to_le_bytes());
                    bytes[24 + 4 * index..][..4]
                        .copy_from_slice(&(at.bytes as u32 / 4).to_le_bytes());
                }
            })]
        } else {
            let lens = [mix.to, mix.from[0], mix.from[1]].map(|place| self.operand(place.len));
            accesses
                .into_iter()
                .zip(lens)
                .flat_map(|(access, len)| [access.into(), len.into()])
                .collect()
        };
        args.extend([mix.op.code().into(), self.operand(mix.salt).into()]);
        let mut kernel = self.bench.kernels.get(launch.entry).clone();
        if launch.unmodified {
            kernel = kernel.unmodified();
        }
        let mut shape = match &launch.blocks_from {
            Some(size) => Shape::blocks_from(self.device_size(size), launch.threads),
            None => Shape::blocks(self.size(launch.blocks), launch.threads),
        };
        if launch.cooperative {
            shape = shape.cooperative();
        }
        // SAFETY: the kernel is given the length of each range, and writes only the first.
        unsafe { g.launch(&kernel, shape, args) };
    }

    fn library(&self, g: &mut Graph, mix: &Mix, way: Way) {
        let (library, Mix { op, salt, .. }) = (self.bench.library.clone(), *mix);
        let (to, [a, b]) = (
            self.target(mix),
            mix.from.map(|from| read(&self.view(&from))),
        );
        // SAFETY: the call touches its three ranges, which are declared, and memory of its lane's.
        unsafe {
            if matches!(way.kind, Kind::Imported | Kind::Adopted) {
                let shared = self.bench.buffers[SHARED].address() as *const u32;
                let range = |at: Place| {
                    std::ptr::slice_from_raw_parts(shared.wrapping_add(at.start.base), at.len.base)
                };
                let call = Call(
                    [mix.to, mix.from[0], mix.from[1]].map(range),
                    op.code(),
                    salt.base as u32,
                );
                if let Some(imported) = library.import(way, call).unwrap() {
                    g.import("imported", &imported).uses(to).uses(a).uses(b);
                    return;
                }
            }
            let (options, args) = (library.options(way), (to, a, b, self.params[salt.param]));
            g.capture_with(
                "library",
                options,
                args,
                move |stream, (to, a, b, param)| {
                    let call = Call(
                        [to.cast_const(), a, b],
                        op.code(),
                        salt.value(&[param; 3]) as u32,
                    );
                    library.enqueue(stream, way, call)
                },
            );
        }
    }

    fn note(&self, g: &mut Graph, note: &Note) {
        let copy: Arg = note
            .copy_to
            .map_or(0_u64.into(), |place| write(&self.view(&place)).into());
        let args = (copy, (self.bench.journals + note.journal) as u32, note.salt);
        // SAFETY: it writes one declared word, and a journal that only this graph's notes touch.
        // Those are kept in order by the journal's token, or by declaring nothing.
        let step = unsafe { g.launch(&self.bench.kernels.note, Shape::single(), args) };
        if note.token {
            step.token(self.tokens[note.journal]);
        }
    }
}

fn compare<T: kerngraph::Scalar>(
    element: &View<T>,
    comparison: Comparison,
    bound: impl Comparand<T>,
) -> Condition {
    match comparison {
        Comparison::Eq => element.eq(bound),
        Comparison::Ne => element.ne(bound),
        Comparison::Lt => element.lt(bound),
        Comparison::Le => element.le(bound),
        Comparison::Gt => element.gt(bound),
        Comparison::Ge => element.ge(bound),
    }
}
