//! Which declarations each declaration needs: the functions that it calls, the variables that it
//! names, and so on. A kernel does whatever the functions that it can reach do.
//!
//! Facts spread from callees to callers once for the whole module, since a walk from each kernel
//! would take quadratic time on a library's thousands of them.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::body::{Body, Role};
use crate::known;
use crate::lex::Span;
use crate::module::{Declaration, Kind, Module, Space, Storage};
use crate::support::Inseparable;

/// A node for each of the module's declarations, with the same index. One more comes last: it
/// stands for the target of an indirect call, and leads to every function.
#[derive(Debug)]
pub(crate) struct Dependencies {
    pub nodes: Vec<DeclarationNode>,
    /// Whether the module has `.const` variables that cannot be copied.
    pub has_own_constants: bool,
}

#[derive(Debug, Default)]
pub(crate) struct DeclarationNode {
    needs: Vec<usize>,
    /// Why it would mean something else, or could not be written, in a second module.
    pub tie: Option<Tie>,
    /// Whether it is code that uses the constant space of a module that has `.const` variables of
    /// its own. A second module can reach those only by their global addresses.
    pub uses_own_constants: bool,
    /// Whether it is a function whose code is not in the module.
    pub external: bool,
    /// The uses of variables that a second module must replace with addresses.
    pub bindings: Vec<DeclaredName>,
}

/// [`Inseparable`], with declarations in place of names.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Tie {
    SpecialVariable(usize),
    VariableUse(usize),
    FunctionPointer,
    FunctionVariable,
    ConstantAddress,
}

impl Tie {
    pub fn explain(self, module: &Module<'_>) -> Inseparable {
        let name = |at: usize| module.text(&module.declarations[at].name).to_owned();
        match self {
            Self::SpecialVariable(at) => Inseparable::SpecialVariable(name(at)),
            Self::VariableUse(at) => Inseparable::VariableUse(name(at)),
            Self::FunctionPointer => Inseparable::FunctionPointer,
            Self::FunctionVariable => Inseparable::FunctionVariable,
            Self::ConstantAddress => Inseparable::ConstantAddress,
        }
    }
}

#[derive(Debug)]
pub(crate) struct DeclaredName {
    pub name: Span,
    pub role: Role,
    /// The variable's declaration.
    pub variable: usize,
}

/// How a second module gets a variable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum VariableLinkage {
    /// It declares its own, which holds the same.
    Copy,
    /// It uses the global address of the original.
    Address,
    /// It cannot.
    Impossible,
}

pub(crate) fn sharing(module: &Module<'_>, declaration: &Declaration) -> Option<VariableLinkage> {
    let Kind::Variable(storage) = &declaration.kind else {
        return None;
    };
    let name = module.text(&declaration.name);
    let is_constant = known::is_compiler_constant(name, storage.initializer.is_some());
    Some(match storage.space {
        Space::Shared => VariableLinkage::Copy,
        _ if storage.special || storage.external => VariableLinkage::Impossible,
        _ if storage.private && is_constant => VariableLinkage::Copy,
        Space::Global | Space::Const => VariableLinkage::Address,
    })
}

impl Dependencies {
    pub fn new(module: &Module<'_>) -> Self {
        let resolver = NameResolver::new(module);
        let declarations = module.declarations.iter().enumerate();
        let mut nodes: Vec<_> = declarations.map(|(at, it)| resolver.node(at, it)).collect();
        let is_function = |&at: &usize| resolver.is_function(at);
        nodes.push(DeclarationNode {
            needs: (0..nodes.len()).filter(is_function).collect(),
            tie: Some(Tie::FunctionPointer),
            ..DeclarationNode::default()
        });
        Self {
            nodes,
            has_own_constants: resolver.has_own_constants,
        }
    }

    /// The given nodes and all that they need, in the order of the text.
    pub fn reached_from(&self, roots: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
        let mut reached: BTreeSet<_> = roots.into_iter().collect();
        let mut work: Vec<_> = reached.iter().copied().collect();
        while let Some(from) = work.pop() {
            let needs = self.nodes[from].needs.iter();
            work.extend(needs.filter(|&&to| reached.insert(to)));
        }
        reached
    }

    pub fn reversed(&self) -> NodeUsers {
        let mut users = vec![Vec::new(); self.nodes.len()];
        for (user, node) in self.nodes.iter().enumerate() {
            for &needed in &node.needs {
                users[needed].push(user);
            }
        }
        NodeUsers(users)
    }
}

/// For each node, the nodes that need it.
pub(crate) struct NodeUsers(Vec<Vec<usize>>);

impl NodeUsers {
    /// For each node, the `fact` of itself or of some node that it can reach.
    pub fn inherit<T: Copy>(&self, fact: impl Fn(usize) -> Option<T>) -> Vec<Option<T>> {
        let mut facts: Vec<_> = (0..self.0.len()).map(fact).collect();
        let mut work: Vec<_> = (0..facts.len()).filter(|&i| facts[i].is_some()).collect();
        while let Some(from) = work.pop() {
            for &to in &self.0[from] {
                if facts[to].is_none() {
                    facts[to] = facts[from];
                    work.push(to);
                }
            }
        }
        facts
    }
}

/// Finds the declarations that names stand for.
struct NameResolver<'m> {
    module: &'m Module<'m>,
    /// The last declaration of each name. It needs the one before, and so on.
    last: HashMap<&'m str, usize>,
    previous: Vec<Option<usize>>,
    /// The functions that have a body or are an alias.
    defined: HashSet<&'m str>,
    /// Whether the module has `.const` variables that cannot be copied.
    has_own_constants: bool,
}

impl<'m> NameResolver<'m> {
    fn new(module: &'m Module<'m>) -> Self {
        let mut resolver = Self {
            module,
            last: HashMap::new(),
            previous: Vec::new(),
            defined: HashSet::new(),
            has_own_constants: false,
        };
        for (at, declaration) in module.declarations.iter().enumerate() {
            let name = module.text(&declaration.name);
            let previous = resolver.last.insert(name, at);
            resolver
                .previous
                .push(previous.filter(|_| !name.is_empty()));
            match &declaration.kind {
                Kind::Function(Some(_)) | Kind::Alias(_) => _ = resolver.defined.insert(name),
                Kind::Variable(storage) if storage.space == Space::Const => {
                    resolver.has_own_constants |=
                        resolver.sharing(at) != Some(VariableLinkage::Copy);
                }
                _ => {}
            }
        }
        resolver
    }

    fn find(&self, name: &Span) -> Option<usize> {
        self.last.get(self.module.text(name)).copied()
    }

    fn sharing(&self, at: usize) -> Option<VariableLinkage> {
        sharing(self.module, &self.module.declarations[at])
    }

    fn is_function(&self, at: usize) -> bool {
        let kind = &self.module.declarations[at].kind;
        matches!(kind, Kind::Function(_) | Kind::Alias(_))
    }

    fn callee(&self, name: &Span) -> usize {
        let function = self.find(name).filter(|&at| self.is_function(at));
        function.unwrap_or(self.module.declarations.len())
    }

    fn node(&self, at: usize, declaration: &Declaration) -> DeclarationNode {
        let mut node = DeclarationNode::default();
        match &declaration.kind {
            Kind::Function(None) => {
                node.external = !self.defined.contains(self.module.text(&declaration.name));
            }
            Kind::Alias(function) => node.needs.push(self.callee(function)),
            Kind::Variable(storage) => self.add_variable(&mut node, at, storage),
            _ => {}
        }
        if let Some(body) = self.module.body(declaration) {
            self.add_body(&mut node, body);
        }
        if !matches!(declaration.kind, Kind::Kernel(_)) {
            node.needs.extend(self.previous[at]);
        }
        node.needs.sort_unstable();
        node.needs.dedup();
        node
    }

    fn add_variable(&self, node: &mut DeclarationNode, at: usize, storage: &Storage) {
        match self.sharing(at) {
            // The original keeps its initialiser, so what that names is not needed.
            Some(VariableLinkage::Address) => {}
            Some(VariableLinkage::Copy) => {
                let names = storage.initializer.iter().flatten();
                for named in names.filter_map(|name| self.find(name)) {
                    match self.sharing(named) {
                        Some(VariableLinkage::Copy) => node.needs.push(named),
                        Some(_) => node.tie = Some(Tie::VariableUse(named)),
                        None => node.tie = Some(Tie::FunctionPointer),
                    }
                }
            }
            _ => node.tie = Some(Tie::SpecialVariable(at)),
        }
    }

    fn add_body(&self, node: &mut DeclarationNode, body: &Body) {
        node.needs
            .extend(body.callees.iter().map(|name| self.callee(name)));
        node.tie = body.has_statics.then_some(Tie::FunctionVariable);
        // An address in the constant space may have come through memory, with no name to show for it.
        node.uses_own_constants = body.uses_constants() && self.has_own_constants;

        let stem = |name| (self.module.text(name)).trim_end_matches(|c: char| c.is_ascii_digit());
        let numbered: HashSet<_> = body.numbered.iter().map(stem).collect();
        for mention in &body.mentions {
            let Some(at) = self.find(&mention.name) else {
                continue;
            };
            match &self.module.declarations[at].kind {
                Kind::Variable(storage) => {
                    node.uses_own_constants |=
                        storage.space == Space::Const && self.has_own_constants;
                    node.needs.push(at);
                }
                Kind::DebugString => node.needs.push(at),
                // A function's address is valid only with the module that it came from.
                _ => node.tie = Some(Tie::FunctionPointer),
            }
            if self.sharing(at) != Some(VariableLinkage::Address) {
                continue;
            }
            // A parameter, register or label that hides the variable is declared in another role.
            let replaceable = matches!(mention.role, Role::Address | Role::Value);
            if !replaceable || numbered.contains(stem(&mention.name)) {
                node.tie = Some(Tie::VariableUse(at));
            }
            node.bindings.push(DeclaredName {
                name: mention.name.clone(),
                role: mention.role,
                variable: at,
            });
        }
    }
}
