//! Writes a second module that holds some variants and only what they need.
//!
//! It must not have its own copy of a variable that can change. So each use of one is replaced by
//! the address that it has in the first module:
//!
//! ```text
//! .global .u32 count;
//! .entry k() {                          .entry k_kg0(.param .b8 _kg0_prologue[56]) {
//!                                           ...the prologue...
//!                                           .reg .b64 _kg0_0; mov.u64 _kg0_0, 0x7f0000000100;
//!     mov.u64 %rd1, count;                  mov.u64 %rd1, 0x7f0000000100;
//!     @%p st.global.u32 [count+0], 1;       @%p st.global.u32 [_kg0_0+0], 1;
//! }                                     }
//! ```
//!
//! If the first module is [someone else's](Generator::for_loaded), its `.const` variables are reached
//! in the same way, as [`constants`](crate::constants) describes.

use std::collections::{BTreeMap, BTreeSet};

use crate::body::{Body, Edit, Role};
use crate::constants;
use crate::epilogue::Epilogue;
use crate::generator::{Generator, Request};
use crate::module::{Kind, Module};
use crate::prologue::Form;
use crate::reach::{VariableLinkage, sharing};

/// Some variants of a module, with the functions and variables that they reach.
#[derive(Debug)]
pub struct Selection<'g> {
    generator: &'g Generator,
    requests: BTreeSet<Request>,
    /// The declarations to copy.
    copied: Vec<usize>,
    /// The declarations of the variables whose addresses are needed.
    bound: Vec<usize>,
    /// The declarations that a waiting variant reaches.
    waiting: BTreeSet<usize>,
    epilogues: BTreeMap<Form, &'g Module<'g>>,
    has_prologues: bool,
}

/// The two ways of writing the address of a variable.
struct Address {
    number: String,
    /// A memory operand takes no 64-bit number, so there the address is in a register.
    register: String,
}

impl<'g> Selection<'g> {
    pub(crate) fn new(generator: &'g Generator, requests: BTreeSet<Request>) -> Self {
        let Generator {
            module,
            dependencies,
            common,
            ..
        } = generator;
        let root = |request: &Request| module.kernels[request.entry].declaration;
        let roots = requests.iter().map(root).chain(common.iter().copied());
        // The node for indirect calls has no declaration, but no kernel that reaches it is selected.
        let (bound, copied) = (dependencies.reached_from(roots).into_iter()).partition(|&at| {
            sharing(module, &module.declarations[at]) == Some(VariableLinkage::Address)
        });
        Self {
            generator,
            waiting: dependencies
                .reached_from(requests.iter().filter(|it| it.form.waits()).map(root)),
            requests,
            copied,
            bound,
            epilogues: BTreeMap::new(),
            has_prologues: true,
        }
    }

    /// Gives the variants of a form that [has an epilogue](Form::has_epilogue) the first kernel of this
    /// module as that. The kernel may call only functions that the driver supplies.
    #[must_use]
    pub fn with_epilogue(mut self, form: Form, module: &'g Module<'g>) -> Self {
        self.epilogues.insert(form, module);
        self
    }

    /// Writes each kernel with its own symbol and parameters, and no prologue.
    pub(crate) fn without_prologues(mut self) -> Self {
        self.has_prologues = false;
        self
    }

    /// The symbols of the variables whose addresses [`text`](Self::text) asks for.
    pub fn variables(&self) -> impl ExactSizeIterator<Item = &'g str> {
        let module = &self.generator.module;
        (self.bound.iter()).map(|&at| module.text(&module.declarations[at].name))
    }

    /// The PTX of the module. `address_of` is called once for each of [`variables`](Self::variables),
    /// in that order, and gives its address in the first module. The same requests and addresses
    /// always give the same text.
    pub fn text<E>(&self, mut address_of: impl FnMut(&str) -> Result<u64, E>) -> Result<String, E> {
        let Generator { module, tag, .. } = self.generator;
        let mut addresses = BTreeMap::new();
        for (number, (&at, name)) in self.bound.iter().zip(self.variables()).enumerate() {
            let address = Address {
                number: format!("{:#x}", address_of(name)?),
                register: format!("{tag}_{number}"),
            };
            addresses.insert(at, address);
        }

        let mut out = String::new();
        let raised = match self.waiting.is_empty() {
            true => Vec::new(),
            false => module.raised_header(),
        };
        module.splice(&mut out, module.header.span.clone(), raised);
        out.push_str("\n.address_size 64\n");
        let forms = self.requests.iter().map(|it| it.form);
        let mut epilogues = BTreeMap::new();
        for form in forms.filter(|form| form.has_epilogue()) {
            epilogues.entry(form).or_insert_with(|| {
                let epilogue = Epilogue::new(self.epilogues.get(&form).copied(), tag);
                out.push_str(&epilogue.declarations);
                epilogue
            });
        }
        let mut strings = String::new();
        for &at in &self.copied {
            let declaration = &module.declarations[at];
            let text = module.text(&declaration.span);
            match &declaration.kind {
                Kind::Variable(storage) => {
                    let directives =
                        constants::directives(module, storage, self.generator.moves_constants);
                    out.extend([&directives, " ", text, ";\n"]);
                }
                Kind::Function(None) | Kind::Alias(_) => {
                    out.extend([text.trim_end_matches(';'), ";\n"]);
                }
                Kind::Directive => out.extend([text, "\n"]),
                Kind::DebugString => strings.extend([text, "\n"]),
                Kind::Function(Some(body)) => {
                    let registers = self.registers(at, &addresses);
                    let waits = self.waiting.contains(&at);
                    let mut edits = self.edits(at, body, waits, &registers, &addresses);
                    if waits {
                        edits.extend_from_slice(&body.coherent_loads);
                    }
                    module.splice(&mut out, declaration.span.clone(), edits);
                    out.push('\n');
                }
                &Kind::Kernel(Some(entry)) => {
                    self.write_variants(&mut out, entry, &addresses, &epilogues)
                }
                Kind::Kernel(None) => {}
            }
        }
        if !strings.is_empty() {
            out.extend([".section .debug_str\n{\n", &strings, "}\n"]);
        }
        Ok(out)
    }

    fn write_variants(
        &self,
        out: &mut String,
        entry: usize,
        addresses: &BTreeMap<usize, Address>,
        epilogues: &BTreeMap<Form, Epilogue>,
    ) {
        let Generator { module, tag, .. } = self.generator;
        let kernel = &module.kernels[entry];
        let registers = self.registers(kernel.declaration, addresses);
        for form in Form::ALL {
            let request = Request { entry, form };
            if self.requests.contains(&request) {
                let edits = self.edits(
                    kernel.declaration,
                    &kernel.body,
                    form.waits(),
                    &registers,
                    addresses,
                );
                if !self.has_prologues {
                    out.push_str("\n.visible .entry ");
                    module.splice(
                        out,
                        module.declarations[kernel.declaration].span.clone(),
                        edits,
                    );
                    return out.push('\n');
                }
                let name = self.generator.symbol(request);
                let epilogue = epilogues.get(&form);
                module.write_variant(out, entry, (&name, form), (tag, epilogue), edits);
            }
        }
    }

    /// The statements that declare and set the address registers of a function.
    fn registers(&self, at: usize, addresses: &BTreeMap<usize, Address>) -> String {
        let bindings = self.generator.dependencies.nodes[at].bindings.iter();
        let in_operands = bindings.filter(|binding| binding.role == Role::Address);
        let variables: BTreeSet<_> = in_operands.map(|binding| binding.variable).collect();
        let statements = variables.iter().map(|variable| {
            let Address { number, register } = &addresses[variable];
            format!("\n\t.reg .b64 {register};\n\tmov.u64 {register}, {number};\n")
        });
        statements.collect()
    }

    /// What makes a function's body independent of the first module.
    fn edits<'t>(
        &self,
        at: usize,
        body: &Body,
        waits: bool,
        registers: &'t str,
        addresses: &'t BTreeMap<usize, Address>,
    ) -> Vec<Edit<'t>> {
        let inside = body.span.start + 1;
        let mut edits = vec![(inside..inside, registers)];
        for binding in &self.generator.dependencies.nodes[at].bindings {
            let address = &addresses[&binding.variable];
            let text = match binding.role {
                Role::Address => &address.register,
                _ => &address.number,
            };
            edits.push((binding.name.clone(), text));
        }
        if self.generator.moves_constants {
            edits.extend(body.global_constants(!waits));
        }
        edits.extend(
            body.section_references
                .iter()
                .map(|span| (span.clone(), "")),
        );
        edits
    }
}
