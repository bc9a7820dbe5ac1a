"""Random numbers that advance on the device.

A recorded kernel of PyTorch's reads its seed and offset from two cells in device memory. Before
each recording that draws, a kernel of one thread fills those cells from the generator's state on
the device, and advances that state by what the recording draws. So work that is skipped draws
nothing. The state is copied to the device before a run, and its offset comes back afterwards.
"""

from __future__ import annotations

import functools
import threading
import weakref
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._errors import Refusal
from . import driver
from .memory import generator_key
from .operators import Mode

PTX = """
.version 7.0
.target sm_52
.address_size 64
.visible .entry advance_generator(
    .param .u64 state, .param .u64 seed, .param .u64 offset, .param .u64 increment)
{
    .reg .u64 %state, %to, %value, %increment;
    ld.param.u64 %state, [state];
    ld.u64 %value, [%state];
    ld.param.u64 %to, [seed];
    st.u64 [%to], %value;
    ld.u64 %value, [%state+8];
    ld.param.u64 %to, [offset];
    st.u64 [%to], %value;
    ld.param.u64 %increment, [increment];
    add.u64 %value, %value, %increment;
    st.u64 [%state+8], %value;
    ret;
}
"""
# A stand-in's seed is this plus its number, by which its cells are recognised.
_FIRST_SEED = 0x6B67_0000_0001

_STATES: weakref.WeakValueDictionary[int, DeviceState] = weakref.WeakValueDictionary()


@functools.cache
def _kernel(ordinal: int) -> Any:
    return driver.load_kernel(PTX, "advance_generator")


class DeviceState:
    """A generator's seed and offset in device memory. All steps that draw from it share one."""

    def __init__(self, generator: torch.Generator, device: torch.device) -> None:
        self.generator, self.lock = generator, threading.RLock()
        with torch.inference_mode(False):
            self.values = torch.empty(2, dtype=torch.int64, device=device)
        self._uploaded = 0, 0

    @staticmethod
    def of(generator: torch.Generator, device: torch.device) -> DeviceState:
        key = generator_key(generator)
        return _STATES.get(key) or _STATES.setdefault(key, DeviceState(generator, device))

    def _on_host(self) -> tuple[int, int]:
        return self.generator.initial_seed(), self.generator.get_offset()

    def upload(self) -> None:
        self._uploaded = self._on_host()
        signed = [value - (value >> 63 << 64) for value in self._uploaded]
        self.values.copy_(torch.tensor(signed, device="cpu"))

    def download(self) -> bool:
        """Returns whether the host has left the generator alone since the upload."""
        was_idle = self._on_host() == self._uploaded
        self.generator.set_offset(self.values.tolist()[1] % (1 << 64))
        return was_idle


@dataclass(eq=False)
class Draw:
    """What one recording draws from one generator."""

    state: DeviceState
    seed: Tensor
    offset: Tensor
    increment: int

    def add_to_capture(self, stream: int) -> None:
        cells = (it.data_ptr() for it in (self.state.values, self.seed, self.offset))
        driver.launch_one_thread(_kernel(self.seed.device.index), stream, *cells, self.increment)


class _Fills(Mode):
    """Notes each tensor that is filled, with its value."""

    def __init__(self) -> None:
        super().__init__()
        self.fills: list[tuple[Tensor, Any]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten.fill_.Scalar:
            self.fills.append((args[0], args[1]))
        return func(*args, **(kwargs or {}))


class StandIns:
    """Private states that take the place of generators' own while a step is recorded.

    In some versions all graphs that use one state share its cells, and would overwrite ours.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._states: dict[int, tuple[torch.Generator, torch.Generator]] = {}
        self._originals: list[tuple[torch.Generator, torch.Generator]] = []

    def add(self, generator: torch.Generator) -> None:
        if generator_key(generator) not in self._states:
            stand_in = generator.clone_state().manual_seed(_FIRST_SEED + len(self._states))
            self._states[generator_key(generator)] = generator, stand_in

    def install(self, graph: torch.cuda.CUDAGraph) -> None:
        default = torch.cuda.default_generators[self._device.index]
        self.add(default)
        for generator, stand_in in self._states.values():
            self._originals.append((generator, generator.graphsafe_get_state()))
            generator.graphsafe_set_state(stand_in)
            # A capture registers the default generator itself, and from 2.14 all of them.
            is_default = generator_key(generator) == generator_key(default)
            if not is_default and not hasattr(generator, "philox_state"):
                graph.register_generator_state(stand_in)

    def remove(self) -> None:
        while self._originals:
            generator, state = self._originals.pop()
            generator.graphsafe_set_state(state)

    def draws(self, graph: torch.cuda.CUDAGraph) -> list[Draw]:
        """Learns what a capture drew by replaying its graph, which holds none of the step's work.

        A replay fills the seed cell and then the offset cell of each generator that was drawn from,
        and advances that generator.
        """
        for _, stand_in in self._states.values():
            stand_in.set_offset(0)
        with _Fills() as mode:
            graph.replay()
        values, draws = [value for _, value in mode.fills], []
        for generator, stand_in in self._states.values():
            if not (increment := stand_in.get_offset()):
                continue
            if stand_in.initial_seed() not in values[:-1]:
                raise Refusal(
                    f"draws random numbers, and PyTorch {torch.__version__} does not show where "
                    "recorded kernels read their seed",
                    "use PyTorch 2.8 to 2.16, or pass `eager=True`",
                )
            at = values.index(stand_in.initial_seed())
            _kernel(self._device.index)
            state = DeviceState.of(generator, self._device)
            draws.append(Draw(state, mode.fills[at][0], mode.fills[at + 1][0], increment))
        return draws
