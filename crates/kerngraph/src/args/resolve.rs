//! Turns a plan's spans, sizes and arguments into addresses, numbers and bytes.

use std::cell::RefCell;
use std::collections::hash_map::{Entry, HashMap};
use std::ops::Deref;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use kerngraph_plan::Layout;
use kerngraph_plan::ids::{OriginId, RootId};
use kerngraph_plan::program::{RootKind, Span};
use kerngraph_plan::size::{ParamId, Size};
use kerngraph_plan::step::{Arg, Operand, Test};
use kerngraph_plan::value::{Value, Window};
use smallvec::SmallVec;

use super::kernel::{ArgBuilder, Placed};
use crate::error::{Error, Result, call_user};

/// Something that the owner of an executable can change between runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Input {
    Param(ParamId),
    Slot(RootId),
}

/// The inputs that have changed since some plan was brought up to date. One may be listed twice.
#[derive(Debug, Default)]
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

/// The bytes that the user's builders have made, by the builder's address and what it was given. They
/// let another thread encode a launch without calling the builder.
#[derive(Debug, Default)]
pub(crate) struct BuiltArguments(HashMap<(usize, Vec<Placed>), Vec<u8>>);

impl BuiltArguments {
    /// Adds the built ones among the arguments of the launch at `origin`.
    pub fn add(
        &mut self,
        resolver: &Resolver<'_>,
        origin: OriginId,
        args: &[Arg<Span>],
    ) -> Result<()> {
        for arg in args {
            if let Arg::Built { uses, build, .. } = arg {
                let places = uses.iter().map(|access| resolver.place(&access.at));
                if let Entry::Vacant(entry) =
                    self.0.entry((Arc::as_ptr(build).addr(), places.collect()))
                {
                    let mut arguments = Arguments::default();
                    arguments.extend(resolver, origin, std::slice::from_ref(arg))?;
                    entry.insert(arguments.iter().flatten().copied().collect());
                }
            }
        }
        Ok(())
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

    pub fn with_built_arguments(mut self, built: &'a BuiltArguments) -> Self {
        self.built = Some(built);
        self
    }

    /// The values and the addresses that it was made with.
    pub fn inputs(&self) -> (&'a [Value], &'a [u64]) {
        (self.values, self.addresses)
    }

    /// The inputs that were asked for since the last call.
    pub fn take_seen(&self) -> SmallVec<[Input; 4]> {
        self.seen.take()
    }

    fn note(&self, input: Input) {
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

/// The ranges and the scalars that a closure is given, each in the order declared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Resolved {
    pub places: Vec<Placed>,
    pub scalars: Vec<Value>,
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

    fn push_bytes(&mut self, bytes: &[u8]) {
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
                Arg::Built { bytes, uses, build } => {
                    let places: Vec<_> = uses
                        .iter()
                        .map(|access| resolver.place(&access.at))
                        .collect();
                    let bytes = self.add(*bytes, align_of::<AlignedChunk>());
                    if let Some(BuiltArguments(built)) = resolver.built {
                        let missing = || Error::invalid("it needs an argument to be built again");
                        let key = (Arc::as_ptr(build).addr(), places);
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
