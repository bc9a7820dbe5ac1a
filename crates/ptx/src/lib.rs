//! PTX text in, facts and PTX text out. An inner crate of kerngraph, with no stable API.
//!
//! A conditional graph node costs several times what a small kernel does, and an ordinary edge
//! leaves the GPU idle between two kernels. A kernel that begins with a [`Prologue`] needs neither:
//! it decides for itself whether to run, and waits for its producer itself. A copy of a kernel that
//! has a prologue is called a *variant*.
//!
//! # Generating variants
//!
//! A [`Generator`] keeps a module's PTX, and writes only the variants that are asked for.
//!
//! 1. Load [`Generator::text_to_load`]. This *first module* has the original kernels and the variables.
//! 2. [`Generator::support`] tells whether a kernel can have a variant, and whether that can wait.
//! 3. A variant that is [in place](Support::in_place) is in the first module already. For the others,
//!    [`Generator::select`] and [`Selection::text`] give a second module, which uses the first one's
//!    variables by their addresses.
//! 4. Find a variant in its module by [`Generator::symbol`].
//!
//! Keep the first module loaded for as long as a second one is. Keep a second one for as long as the
//! first too, since a kernel may store the address of a string literal, and those are copied.
//!
//! ```
//! use kerngraph_ptx::{Form, Generator, NameIndex, Request};
//!
//! let source = ".version 7.8 .target sm_90 .address_size 64
//!     .global .u32 count;
//!     .entry _Z5clearv() { st.global.u32 [count], 0; }
//!     .entry _Z4idlev() { ret; }";
//! let generator = Generator::new(source, true)?;
//! assert_eq!(generator.text_to_load(), source);
//!
//! let kernels = NameIndex::new(generator.module().entries().iter().map(|entry| &entry.name));
//! let entry = kernels.find("clear")?;
//! let waits = generator.support(entry).is_ok_and(|support| support.wait.is_ok());
//! let request = Request { entry, form: Form::full(waits) };
//!
//! let selection = generator.select([request])?;
//! assert!(selection.variables().eq(["count"]));
//! // On a GPU, `cuModuleGetGlobal` gives the address.
//! let text = selection.text(|_symbol| std::io::Result::Ok(0x7f00_0000_0100))?;
//! assert!(text.contains(&generator.symbol(request)) && !text.contains("idle"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A variant is in place if a second module would change the kernel's meaning or speed. That is so
//! when the kernel, or a function that it can reach, does one of these:
//!
//! - it uses a `.const` variable other than the compiler's own, a managed variable, or a texture,
//!   sampler or surface reference;
//! - it calls through a pointer, or takes a function's address;
//! - it uses a variable that is declared inside a function;
//! - it uses a `.global` variable in a form that cannot take an address instead, or declares a local
//!   name that hides one.
//!
//! All variants are in place if the module has a directive that is not known.
//!
//! [`Generator::for_loaded`] is for a first module that someone else has loaded, where nothing can be
//! in place. Its variants read `.const` variables by their global addresses, and the other kernels of
//! this list get none.
//!
//! # Fusing kernels
//!
//! The module [`fuse`] pastes the bodies of several kernels into one, with loops and branches around
//! them. The result is an ordinary module, which can have variants of its own.
//!
//! # How much is read
//!
//! The input is other compilers' output, in versions that may be newer than this crate. So it is
//! read only as deeply as a variant needs, and all else is copied byte for byte. Whether it is valid
//! is for the driver to say. A kernel with an instruction that is not known gets a variant, but that
//! does not wait.

#![forbid(unsafe_code)]

pub mod access;
mod body;
mod code;
mod conditionals;
mod constants;
mod declaration;
mod epilogue;
mod flow;
pub mod fuse;
mod generator;
mod in_place;
mod known;
mod lex;
mod load_order;
mod module;
mod names;
mod parse;
mod prologue;
mod reach;
mod resize;
mod separate;
mod support;
mod variant;

pub use generator::{Generator, Request, RequestError};
pub use lex::ParseError;
pub use module::{Entry, EntryParam, Module, ParamKind, Variable};
pub use names::{FindError, NameIndex, display_name, find};
pub use prologue::{Form, Prologue};
pub use resize::CannotResize;
pub use separate::Selection;
pub use support::{CannotWait, Inseparable, Refusal, Support};

/// A user's PTX or source with no byte-order mark, and with line feeds for line ends. NVRTC and
/// ptxas take a lone carriage return for none, so the first comment would swallow the file.
pub fn plain_text(text: &str) -> String {
    let text = text.trim_start_matches('\u{feff}');
    text.replace("\r\n", "\n").replace('\r', "\n")
}
