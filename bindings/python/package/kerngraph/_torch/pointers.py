"""The memory that recorded kernels can reach though no operator was seen to use it.

Triton's kernels, CuPy's and those of extensions bypass PyTorch's dispatcher. Their arguments show
which tensors they have the addresses of, but not whether they write them.
"""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterable

import torch

from .._errors import Hazard
from .._ranges import AddressSet
from . import driver
from .memory import Reached, Storage
from .record import Segment

# Kernels with these names come from operators, whose accesses the warm-up has seen.
_OPERATOR_KERNELS = re.compile(
    r"^_ZN2at|at_cuda_detail|cublas|cudnn|cutlass|nvjet|xmma|gem[mv]|pytorch_flash|fmha_"
    r"|^triton_(poi|red|per|tem|for|spl)_"
)

# Kernels that take a generator's state, by itself or inside the parameters of attention.
_DRAWING_KERNELS = re.compile(r"PhiloxCudaState|fmha_cutlass|pytorch_flash")


def _words(arguments: Iterable[bytes]) -> list[int]:
    """Each aligned 8 bytes of them, sorted."""
    return sorted({word for it in arguments for word in memoryview(it[: len(it) & ~7]).cast("Q")})


def _has_any(words: list[int], start: int, nbytes: int) -> bool:
    return bisect.bisect_left(words, start) < bisect.bisect_left(words, start + nbytes)


class KernelPointers:
    def __init__(self, segments: list[Segment]) -> None:
        found = [
            it.graph.arguments(lambda name: not _OPERATOR_KERNELS.search(name)) for it in segments
        ]
        self._is_unknown = None in found
        self._arguments = [argument for arguments in found for argument in arguments or ()]

    def storages(self, reached: Reached) -> list[Storage]:
        """Those of the reached ones that an argument points into."""
        words = _words(self._arguments)
        return [
            it
            for it in reached.storages.values()
            if self._is_unknown or _has_any(words, it.data_ptr(), it.nbytes())
        ]

    def unknown_tensors(self, known: AddressSet, device: torch.device) -> list[Hazard]:
        """Warns of a pointer to a live tensor that was not found, and so was not guarded.

        Structs are left out, since their padding can hold any old address.
        """
        plain = _words(it for it in self._arguments if len(it) == 8)
        pointers = [word for word in plain if word >> 32 and not known.covers(word)]
        for segment in torch.cuda.memory_snapshot() if pointers else ():
            # The step's own temporaries are in a private pool.
            if segment["device"] != device.index or tuple(segment["segment_pool_id"]) != (0, 0):
                continue
            start = segment["address"]
            for block in segment["blocks"]:
                if block["state"] == "active_allocated" and _has_any(
                    pointers, start, block["size"]
                ):
                    message = (
                        f"gives a kernel a tensor of {block['requested_size']} bytes that is not "
                        "reached through its closure, globals or attributes. If the kernel writes "
                        "it, the warm-up has changed it, and other steps do not wait for it"
                    )
                    return [Hazard(message, "declare it in `uses=`, or name it in the function")]
                start += block["size"]
        return []


def frozen_random_numbers(graph: int) -> list[Hazard]:
    """Warns if a graph of PyTorch's draws, since only its own `replay` advances the generators.

    A recorded generator state is two addresses, an offset, and a flag that is 1.
    """

    def has_state(argument: bytes) -> bool:
        words = memoryview(argument[: len(argument) & ~7]).cast("Q").tolist()
        fours = zip(words, words[1:], words[2:], [*words[3:], 0], strict=False)
        return any(
            seed >> 32 and offset >> 32 and 1 in (rest >> 32 & 0xFF, flag & 0xFF)
            for seed, offset, rest, flag in fours
        )

    arguments = driver.arguments_in(graph, lambda name: bool(_DRAWING_KERNELS.search(name)))
    if arguments is not None and not any(map(has_state, arguments)):
        return []
    message = "may draw random numbers, which would be the same in each run"
    return [Hazard(message, "if it does, pass its function to `g.capture`, which advances them")]
