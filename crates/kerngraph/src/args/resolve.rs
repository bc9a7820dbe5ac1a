//! Turns a plan's spans, sizes and arguments into addresses, numbers and bytes.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::ops::Deref;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use kerngraph_plan::Layout;
use kerngraph_plan::fusion::{BuiltArguments, InputValues};
use kerngraph_plan::ids::{OriginId, RootId};
use kerngraph_plan::program::{CONTROL, RootKind, Span, control};
use kerngraph_plan::size::Size;
pub(crate) use kerngraph_plan::step::Input;
use kerngraph_plan::step::{Arg, Callback, Derived, Launch, Operand, Test, TestField};
use kerngraph_plan::value::{Value, Window};
use smallvec::SmallVec;

use super::kernel::{ArgBuilder, Placed};
use crate::error::{Error, Result, call_user};

/// The inputs that have changed since some plan was brought up to date. One may be listed twice.
#[derive(Clone, Debug, Default)]
pub(crate) struct Changes(Vec<Input>);

impl Changes {
    pub fn add(&mut self, input: Input) {
        if self.0.len() == self.0.capacity() {
            self.0.sort_unstable();
            self.0.dedup();
            self.0.reserve(self.0.len());
        }
        self.0.push(input);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

impl Deref for Changes {
    type Target = [Input];

    fn deref(&self) -> &[Input] {
        &self.0
    }
}

/// The values of the parameters and the addresses of the roots. It notes which inputs are asked
/// for, so that a backend learns what to update when one changes.
pub(crate) struct Resolver<'a> {
    pub layout: &'a Layout,
    values: &'a [Value],
    addresses: &'a [u64],
    /// If there are these, no builder is called.
    built: Option<&'a BuiltArguments>,
    seen: RefCell<SmallVec<[Input; 4]>>,
}

impl<'a> Resolver<'a> {
    pub fn new(layout: &'a Layout, values: &'a [Value], addresses: &'a [u64]) -> Self {
        Self {
            layout,
            values,
            addresses,
            built: None,
            seen: RefCell::default(),
        }
    }

    /// One that calls no builder, and so can be used on any thread.
    pub fn of_snapshot(layout: &'a Layout, inputs: &'a InputValues) -> Self {
        Self {
            built: Some(&inputs.built),
            ..Self::new(layout, &inputs.values, &inputs.addresses)
        }
    }

    /// The inputs as they are, with what the builders of these launches' arguments make of them.
    pub fn snapshot<'l>(
        &self,
        launches: impl IntoIterator<Item = (OriginId, &'l Launch<Span>)>,
    ) -> Result<InputValues> {
        let mut built = BuiltArguments::default();
        for (origin, launch) in launches {
            for arg in &launch.args {
                if let Arg::Built { uses, build, .. } = arg {
                    let places = uses.iter().map(|access| self.place(&access.at));
                    if let Entry::Vacant(entry) = built.entry(built_key(build, places)) {
                        let mut arguments = Arguments::default();
                        arguments.extend(self, origin, std::slice::from_ref(arg))?;
                        entry.insert(arguments.iter().flatten().copied().collect());
                    }
                }
            }
        }
        Ok(InputValues {
            values: self.values.to_vec(),
            addresses: self.addresses.to_vec(),
            built,
        })
    }

    /// The inputs that were asked for since the last call.
    pub fn take_seen(&self) -> SmallVec<[Input; 4]> {
        self.seen.take()
    }

    pub fn note(&self, input: Input) {
        let mut seen = self.seen.borrow_mut();
        if !seen.contains(&input) {
            seen.push(input);
        }
    }

    pub fn count(&self, size: &Size) -> u64 {
        size.each_param(&mut |index| self.note(Input::Param(index)));
        size.count(self.values)
    }

    pub fn value(&self, operand: &Operand) -> Value {
        operand.each_param(&mut |index| self.note(Input::Param(index)));
        operand.eval(self.values)
    }

    pub fn window(&self, test: &Test<Span>) -> Window {
        self.value(&test.operand);
        test.window(self.values)
    }

    /// A word of a test that a fused kernel makes: whether an element's key, less `Low`, is at most `Span`.
    fn test_field(&self, test: &Test<Span>, field: TestField) -> u64 {
        let address = self.address(&test.at);
        let words = match self.window(test) {
            Window::Keys { low, span } => [address, low, span],
            Window::All => [address, 0, u64::MAX],
            // A narrower element lies at the top of its key, which is then never 1.
            Window::Nothing if test.operand.ty().bytes < 8 => [address, 1, 0],
            // Every key of eight bytes can occur, so the test is of a counter that never gets so far.
            Window::Nothing => [self.fixed(CONTROL, control::WORK), u64::MAX, 0],
        };
        words[field as usize]
    }

    /// The address of a byte of a root.
    pub fn fixed(&self, root: RootId, offset: u64) -> u64 {
        if let RootKind::Slot { .. } = self.layout.root(root).kind {
            self.note(Input::Slot(root));
        }
        self.addresses[root.index()] + offset
    }

    pub fn address(&self, span: &Span) -> u64 {
        self.fixed(span.root, self.count(&span.offset))
    }

    pub fn place(&self, span: &Span) -> Placed {
        Placed {
            address: self.address(span),
            bytes: self.count(&span.bytes) as usize,
        }
    }

    /// The arguments of a closure.
    pub fn resolve(&self, args: &[Arg<Span>]) -> Resolved {
        let mut resolved = Resolved::default();
        for arg in args {
            match arg {
                Arg::Scalar(operand) => resolved.scalars.push(self.value(operand)),
                _ => resolved
                    .places
                    .extend(arg.accesses().iter().map(|access| self.place(&access.at))),
            }
        }
        resolved
    }
}

fn built_key(build: &Callback, places: impl Iterator<Item = Placed>) -> (usize, Vec<(u64, usize)>) {
    let places = places.map(|place| (place.address, place.bytes));
    (Arc::as_ptr(build).addr(), places.collect())
}

/// The ranges and the scalars that a closure is given, each in the order declared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Resolved {
    pub places: SmallVec<[Placed; 3]>,
    pub scalars: SmallVec<[Value; 2]>,
}

/// Memory that is aligned for any kernel argument.
#[repr(C, align(128))]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
struct AlignedChunk([u8; 128]);

/// The bytes of a launch's arguments. It is cleared and filled again for each launch.
#[derive(Debug, Default)]
pub(crate) struct Arguments {
    chunks: Vec<AlignedChunk>,
    /// The offset and length of each argument.
    places: Vec<(usize, usize)>,
}

impl Arguments {
    pub fn clear(&mut self) {
        self.chunks.clear();
        self.places.clear();
    }

    /// Adds an argument of zeros, and returns it.
    fn add(&mut self, bytes: usize, align: usize) -> &mut [u8] {
        let start = self
            .places
            .last()
            .map_or(0, |(start, len)| start + len)
            .next_multiple_of(align);
        self.places.push((start, bytes));
        self.chunks.resize(
            (start + bytes).div_ceil(size_of::<AlignedChunk>()),
            AlignedChunk::zeroed(),
        );
        &mut bytemuck::cast_slice_mut(&mut self.chunks)[start..start + bytes]
    }

    pub fn push_bytes(&mut self, bytes: &[u8]) {
        self.add(bytes.len(), 16).copy_from_slice(bytes);
    }

    pub fn push<T: Pod>(&mut self, value: T) -> &mut Self {
        self.push_bytes(bytemuck::bytes_of(&value));
        self
    }

    /// Adds the arguments of the launch at `origin`.
    pub fn extend(
        &mut self,
        resolver: &Resolver<'_>,
        origin: OriginId,
        args: &[Arg<Span>],
    ) -> Result<()> {
        for arg in args {
            match arg {
                Arg::Scalar(operand) => {
                    self.push_bytes(&resolver.value(operand).bits.to_le_bytes()[..arg.bytes()])
                }
                Arg::Bytes(bytes) => self.push_bytes(bytes),
                Arg::Pointer(access) => {
                    self.push_bytes(&resolver.address(&access.at).to_le_bytes())
                }
                Arg::Derived(Derived::Test(test, field)) => {
                    self.push(resolver.test_field(test, *field));
                }
                Arg::Derived(Derived::Bits(operand)) => {
                    self.push(resolver.value(operand).bits);
                }
                Arg::Derived(Derived::Recorded { .. }) => {
                    return Err(Error::invalid("it has not been captured"));
                }
                Arg::Built { bytes, uses, build } => {
                    let places: Vec<_> = uses
                        .iter()
                        .map(|access| resolver.place(&access.at))
                        .collect();
                    let bytes = self.add(*bytes, align_of::<AlignedChunk>());
                    if let Some(built) = resolver.built {
                        let missing = || Error::invalid("it needs an argument to be built again");
                        let key = built_key(build, places.into_iter());
                        bytes.copy_from_slice(built.get(&key).ok_or_else(missing)?);
                        continue;
                    }
                    let ArgBuilder(build) = build
                        .downcast_ref()
                        .expect("a built argument holds a builder");
                    call_user(resolver.layout, origin, "building an argument of", || {
                        build(&places, bytes)
                    })?;
                }
            }
        }
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let bytes: &[u8] = bytemuck::cast_slice(&self.chunks);
        self.places
            .iter()
            .map(move |&(start, len)| &bytes[start..start + len])
    }
}
