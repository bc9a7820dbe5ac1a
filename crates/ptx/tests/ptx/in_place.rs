//! Gives every kernel of a module its variant in place.

use kerngraph_ptx::{Form, Generator, Module, Request};

pub struct Rewritten {
    pub text: String,
    /// For each entry in order, its variant, or a clause that says why it has none.
    pub variants: Vec<Result<Variant, String>>,
}

#[derive(Debug)]
pub struct Variant {
    pub name: String,
    pub waits: bool,
}

pub trait Rewrite {
    fn rewrite(&self, programmatic_launch: bool) -> Rewritten;
}

impl Rewrite for Module<'_> {
    fn rewrite(&self, programmatic_launch: bool) -> Rewritten {
        let module = Module::parse(self.source()).unwrap();
        let generator = Generator::of(module, programmatic_launch, true);
        let variant = |entry| {
            let support = generator.support(entry).map_err(ToString::to_string)?;
            let waits = support.wait.is_ok();
            let form = Form::full(waits);
            let name = generator.symbol(Request { entry, form });
            Ok(Variant { name, waits })
        };
        Rewritten {
            text: generator.text_to_load().into_owned(),
            variants: (0..self.entries().len()).map(variant).collect(),
        }
    }
}
