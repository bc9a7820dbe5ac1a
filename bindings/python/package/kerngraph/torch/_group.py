"""A process group of `torch.distributed`, tied to the recordings that use it."""

from __future__ import annotations

import time
from typing import Any

import torch
import torch.distributed as dist

from .._communicator import Communicator
from .._errors import CancelledError, InputError
from .._executable import _seconds
from . import _cache


class ProcessGroup(Communicator):
    """Owns a process group, by default the default one. Use it in a `with`, which destroys it.

    Pass it as `group` to a loop or branch whose functions call collectives. Every rank of the group
    must then make that call, and `timeout` is the time limit of each in seconds. It is also a
    `communicator` for `Graph.capture`.
    """

    def __init__(self, group: Any = None, *, timeout: float | None = None) -> None:
        if not dist.is_initialized():
            raise InputError("there is no process group: call `init_process_group` first")
        group = self._group = dist.group.WORLD if group is None else group
        self._timeout = _seconds(timeout)
        super().__init__(lambda: dist.destroy_process_group(group), group.abort)

    def _end(self) -> None:
        try:
            super()._end()
        finally:
            _cache.clear_group(self)

    def _on_any_rank(self, holds: bool, device: torch.device) -> bool:
        """Whether any rank has passed True."""
        self._require_usable()
        flag, reduced = torch.full((1,), int(holds), device=device), torch.cuda.Event()
        dist.all_reduce(flag, dist.ReduceOp.MAX, self._group)
        reduced.record(torch.cuda.current_stream(device))
        start = time.monotonic()
        while self._timeout is not None and not reduced.query():
            waited = time.monotonic() - start
            if waited > self._timeout:
                self.abort()
                raise CancelledError(
                    f"some rank has not made this call within the time limit of {self._timeout} s, "
                    "so the process group has been aborted"
                )
            time.sleep(min(waited / 100, 0.001))
        is_any = bool(flag)
        # An aborted collective leaves any value.
        self._require_usable()
        return is_any
