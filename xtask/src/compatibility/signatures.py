"""Lists the breaks in the package. It takes two folders: the release's, and today's."""

import sys

import griffe

released, current = (
    griffe.load("kerngraph", search_paths=[folder], try_relative_path=False)
    for folder in sys.argv[1:]
)


def is_private_type(annotation: object) -> bool:
    if not isinstance(annotation, griffe.ExprName | griffe.ExprAttribute):
        return False
    path = annotation.canonical_path
    is_exported = path.rpartition(".")[2] in released.members
    return path.startswith("_kerngraph.") or (
        path.startswith("kerngraph.") and not is_exported
    )


def can_affect_users(found: griffe.Breakage) -> bool:
    # griffe compares the expression that a variable is assigned.
    if found.kind is griffe.BreakageKind.ATTRIBUTE_CHANGED_VALUE:
        return False
    # A constructor that takes a private type is called only by the package itself.
    if found.obj.name == "__init__" and found.obj.parent is not None:
        parameters = released[found.obj.parent.name].parameters
        return not any(is_private_type(one.annotation) for one in parameters)
    return True


breaks = filter(can_affect_users, griffe.find_breaking_changes(released, current))
sys.exit("\n".join(found.explain() for found in breaks) or None)
