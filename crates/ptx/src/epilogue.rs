//! Code that is appended to a variant, and runs when its one thread has done the kernel's own work.

use crate::module::{Kind, Module};

/// The pieces of text that add a kernel's body to another's, under names that no user's module has.
#[derive(Debug, Default)]
pub(crate) struct Epilogue {
    /// The prototypes of the functions that it calls.
    pub declarations: String,
    /// Its parameters, each after a comma.
    pub params: String,
    /// The instruction that takes the place of `ret`, and the code that it leads to.
    pub jump: String,
    pub code: String,
}

impl Epilogue {
    /// The first kernel of `module`, which is our own and as nvcc writes it. With none, it does nothing.
    pub fn new(module: Option<&Module<'_>>, tag: &str) -> Self {
        let mut epilogue = Self {
            jump: format!("bra {tag}_end"),
            code: format!("\n{tag}_end:\n"),
            ..Self::default()
        };
        let Some(module) = module.filter(|module| !module.kernels.is_empty()) else {
            epilogue.code.push_str("ret;\n");
            return epilogue;
        };
        let (kernel, name) = (&module.kernels[0], &module.entries[0].name);
        let renamed = |span| {
            let prefixes = [&**name, "$L", "%r", "%p"].into_iter();
            prefixes.fold(module.text(span).to_owned(), |text, prefix| {
                text.replace(prefix, &format!("{}{tag}{}", &prefix[..1], &prefix[1..]))
            })
        };
        epilogue.params = format!(",\n\t{}", renamed(&kernel.params));
        epilogue.code.extend([&renamed(&kernel.body.span), "\n"]);
        for declaration in &module.declarations {
            if let Kind::Function(None) = declaration.kind {
                let prototype = module.text(&declaration.span).trim_end_matches(';');
                epilogue.declarations.extend([prototype, ";\n"]);
            }
        }
        epilogue
    }
}
