"""Tells whether PTX gives the same bits with and without the assembler's `--fmad=false`."""

import re

_UNROUNDED = re.compile(r"\b(?:add|sub|mul)(?:\.ftz|\.sat)*\.b?f(?:16|32|64)")


def may_contract(ptx: str) -> bool:
    """The assembler may join a product and a sum only if they name no rounding mode."""
    return _UNROUNDED.search(ptx) is not None
