//! Turns addresses into functions, files and lines, by reading the program and its libraries.

use std::fmt;

use addr2line::Loader;
use rustc_hash::FxHashMap;

use crate::callee;
use crate::record::RawStack;
use crate::stack::Frame;

#[derive(Default)]
pub struct Symbols {
    modules: FxHashMap<String, Option<Loader>>,
    callees: FxHashMap<(String, u64), Option<String>>,
}

impl fmt::Debug for Symbols {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.modules.keys()).finish()
    }
}

impl Symbols {
    /// The frames outside CUDA itself, innermost first, and then Python's.
    pub fn frames(&mut self, stack: &RawStack, program: &str) -> Vec<Frame> {
        if let Some(frames) = &stack.frames {
            return frames.clone();
        }
        let mut frames: Vec<Frame> = Vec::new();
        for (module, offset) in &stack.addresses {
            let module = if module.is_empty() { program } else { module };
            let bare = Frame {
                module: Some(module.to_owned()),
                offset: Some(*offset),
                ..Frame::default()
            };
            if bare.is_cuda() {
                continue;
            }
            let unnamed =
                |inner: &&mut Frame| inner.function.is_none() && inner.module != bare.module;
            if let Some(entry) = frames.last_mut().filter(unnamed) {
                let known = self.callees.entry((module.to_owned(), *offset));
                let name = known.or_insert_with(|| callee::imported(module, *offset));
                entry.function = name.as_deref().map(readable);
            }
            frames.extend(self.look_up(module, *offset, bare));
        }
        frames.retain(|frame| !frame.is_cuda());
        let text = |points: &[u32]| points.iter().copied().filter_map(char::from_u32).collect();
        let python = stack.python.iter().map(|(file, line, function)| Frame {
            function: Some(text(function)),
            file: Some(text(file)),
            line: Some(*line),
            ..Frame::default()
        });
        // CPython 3.12 puts a frame of its own wherever C calls Python.
        frames.extend(python.filter(|frame| frame.file.as_deref() != Some("<shim>")));
        frames
    }

    /// More than one frame, where calls were inlined.
    fn look_up(&mut self, module: &str, offset: u64, bare: Frame) -> Vec<Frame> {
        let loader = self.modules.entry(module.to_owned());
        let Some(loader) = loader.or_insert_with(|| Loader::new(module).ok()) else {
            return vec![bare];
        };
        let mut frames = Vec::new();
        if let Ok(mut found) = loader.find_frames(offset) {
            while let Ok(Some(frame)) = found.next() {
                let name = frame.function.as_ref().and_then(|f| f.raw_name().ok());
                let location = frame.location.as_ref();
                frames.push(Frame {
                    function: name.map(|name| readable(&name)),
                    file: location.and_then(|at| at.file).map(str::to_owned),
                    line: location.and_then(|at| at.line),
                    ..bare.clone()
                });
            }
        }
        if frames.is_empty() {
            frames.push(bare);
        }
        if let Some(outer) = frames.last_mut().filter(|outer| outer.function.is_none()) {
            outer.function = loader.find_symbol(offset).map(readable);
        }
        frames
    }
}

/// A symbol as its author wrote it, without its parameters.
pub fn readable(symbol: &str) -> String {
    name_and_parameters(symbol).0
}

/// There are none if the symbol is not mangled.
pub fn parameter_types(symbol: &str) -> Vec<String> {
    let (list, mut depth) = (name_and_parameters(symbol).1, 0);
    let types = list.split_terminator(|c| {
        depth += i32::from("(<{".contains(c)) - i32::from(")>}".contains(c));
        c == ',' && depth == 0
    });
    types.map(|it| it.trim().to_owned()).collect()
}

fn name_and_parameters(symbol: &str) -> (String, String) {
    // To the demangler a plain `f` is the type `float`.
    if !symbol.starts_with("_Z") && !symbol.starts_with("_R") {
        return (symbol.to_owned(), String::new());
    }
    let name = addr2line::demangle_auto(symbol.into(), None);
    let inner = name.trim_end_matches(" const").strip_suffix(')');
    let mut depth = 1;
    let is_open = |c| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth == 0
    };
    match inner.and_then(|inner| inner.rsplit_once(is_open)) {
        Some((name, list)) => (name.trim_start_matches("void ").into(), list.into()),
        None => (name.into_owned(), String::new()),
    }
}

#[test]
fn names_lose_their_mangling_and_parameters() {
    assert_eq!(readable("_Z4fillIiEvPT_"), "fill<int>");
    assert_eq!(readable("_ZN2ns5applyEPFviE"), "ns::apply");
    assert_eq!(readable("operator()"), "operator()");
    assert_eq!(readable("_ZNK1A3getEv"), "A::get");
    assert_eq!(readable("f"), "f");
}
