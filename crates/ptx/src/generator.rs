//! A module's PTX, kept so that variants can be generated when a plan asks for them.

use std::borrow::Cow;

use crate::lex::ParseError;
use crate::module::{Kind, Module, Space};
use crate::prologue::Form;
use crate::reach::Dependencies;
use crate::separate::Selection;
use crate::support::{self, Refusal, Support, VariantModule};

/// Owns a module's text and all that is known of it. The [crate's documentation](crate) shows its use.
///
/// Entries are given by their index in [`Module::entries`]. A method panics if there is no such entry.
#[derive(Debug)]
pub struct Generator {
    pub(crate) module: Module<'static>,
    pub(crate) dependencies: Dependencies,
    /// The declarations that every generated module gets.
    pub(crate) common: Vec<usize>,
    pub(crate) tag: String,
    pub(crate) programmatic_launch: bool,
    /// Whether second modules have the constant space moved to the global space.
    pub(crate) moves_constants: bool,
    support: Vec<Result<Support, Refusal>>,
}

/// A variant that is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Request {
    /// The kernel's index in [`Module::entries`].
    pub entry: usize,
    /// Its prologue.
    pub form: Form,
}

/// A request that the kernel's [`Support`] does not allow.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the variant of `{symbol}` that was asked for cannot be generated in a module of its own")]
pub struct RequestError {
    /// The kernel's symbol.
    pub symbol: String,
}

impl Generator {
    /// Reads PTX, in time linear in its length. `programmatic_launch` says whether the device has
    /// programmatic dependent launch. Without it no variant waits, and no text is newer than `source`.
    pub fn new(source: &str, programmatic_launch: bool) -> Result<Self, ParseError> {
        Ok(Self::of(Module::parse(source)?, programmatic_launch, false))
    }

    /// As [`new`](Self::new), for a module that someone else has loaded. No variant is in place, and
    /// a kernel that cannot leave its module is [refused](Refusal::Inseparable).
    ///
    /// Variants read the module's `.const` variables by their global addresses. Those are among
    /// [`Selection::variables`], and such reads do not stop a variant from waiting.
    pub fn for_loaded(source: &str, programmatic_launch: bool) -> Result<Self, ParseError> {
        Ok(Self::with_placement(
            Module::parse(source)?,
            programmatic_launch,
            VariantModule::Second,
        ))
    }

    /// With `all_in_place`, every variant is in the first module. That is for tests, which can then
    /// try on any kernel what is otherwise done only for a few.
    #[doc(hidden)]
    pub fn of(module: Module<'_>, programmatic_launch: bool, all_in_place: bool) -> Self {
        let placement = match all_in_place {
            true => VariantModule::First,
            false => VariantModule::Either,
        };
        Self::with_placement(module, programmatic_launch, placement)
    }

    fn with_placement(
        module: Module<'_>,
        programmatic_launch: bool,
        placement: VariantModule,
    ) -> Self {
        let module = module.into_owned();
        let dependencies = Dependencies::new(&module);
        let is_common = |&at: &usize| match &module.declarations[at].kind {
            Kind::Directive => true,
            // All of these start at one address, which the others' alignment can move.
            Kind::Variable(storage) => storage.space == Space::Shared && storage.external,
            _ => false,
        };
        Self {
            support: support::decide(&module, &dependencies, programmatic_launch, placement),
            moves_constants: placement == VariantModule::Second && dependencies.has_own_constants,
            common: (0..module.declarations.len()).filter(is_common).collect(),
            programmatic_launch,
            tag: module.fresh_tag(),
            dependencies,
            module,
        }
    }

    /// The module as it was given.
    pub fn module(&self) -> &Module<'static> {
        &self.module
    }

    /// The variant that an entry can have, or why it can have none.
    pub fn support(&self, entry: usize) -> Result<&Support, &Refusal> {
        self.support[entry].as_ref()
    }

    /// The PTX to load first. It is the source itself, borrowed, unless some variant is
    /// [in place](Support::in_place).
    pub fn text_to_load(&self) -> Cow<'_, str> {
        let module = &self.module;
        match self.support.iter().flatten().any(|it| it.in_place) {
            true => {
                (module.with_variants_in_place(&self.dependencies, &self.support, &self.tag)).into()
            }
            false => module.source().into(),
        }
    }

    /// The symbol of a variant. A kernel has only one variant in place, which serves for every form.
    pub fn symbol(&self, request: Request) -> String {
        let suffix = match (self.support(request.entry), request.form) {
            (Ok(it), Form::NonWaiting) if !it.in_place && it.wait.is_ok() => "_nowait",
            (Ok(it), Form::ShortWaiting) if !it.in_place => "_short",
            (Ok(it), Form::ShortNonWaiting) if !it.in_place => "_short_nowait",
            (_, Form::WithEpilogue) => "_epilogue",
            (_, Form::WithEnabler) => "_enabler",
            _ => "",
        };
        format!(
            "{}{}{suffix}",
            self.module.entries[request.entry].name, self.tag
        )
    }

    /// Selects what a module with these variants needs, in time that depends only on that. Their
    /// order and repeats make no difference.
    ///
    /// # Errors
    /// A kernel has no variant, has it in place, or cannot have the form that is asked for.
    pub fn select(
        &self,
        requests: impl IntoIterator<Item = Request>,
    ) -> Result<Selection<'_>, RequestError> {
        let checked = requests
            .into_iter()
            .map(|request| match self.support(request.entry) {
                Ok(it) if !it.in_place && it.allows(request.form) => Ok(request),
                _ => Err(RequestError {
                    symbol: self.module.entries[request.entry].name.clone(),
                }),
            });
        Ok(Selection::new(self, checked.collect::<Result<_, _>>()?))
    }
}
