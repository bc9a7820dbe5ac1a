"""A compiler and runtime for CUDA graphs.

You write steps in order and say what each reads and writes. kerngraph derives the edges, and turns
loops and branches into the fastest form that the driver can hold.

>>> import kerngraph as kg
>>> device = kg.Device.reference()
>>> x = device.upload([100.0])
>>> def halve(x):
...     x /= 2
>>> g = kg.Graph(device)
>>> with g.while_(x > 10):
...     g.host(halve, kg.update(x))
>>> g.compile().run()
>>> x.item()
6.25
"""

from _kerngraph import native as _native

from ._calls import HostDecision, on_host
from ._communicator import Communicator
from ._device import Device, Residency
from ._device_size import DeviceSize
from ._errors import (
    BusyError,
    CancelledError,
    CaptureError,
    CompileError,
    DriverError,
    Error,
    FileError,
    GraphError,
    GraphWarning,
    InputError,
    Mistake,
    OutOfMemoryError,
    UnavailableError,
)
from ._executable import Decision, Executable, Exported, Run
from ._graph import Graph
from ._kernels import Built, Kernel, Launch, Module
from ._optimize import optimize
from ._pointer import Pointer
from ._probe import Probe, Samples
from ._sizes import Param, Size
from ._streams import Stream
from ._timing import Benchmark, Profile, Statistics, StepProfile, Timings
from ._views import Access, Buffer, Condition, Token, View, read, update, write

__version__: str = _native.VERSION

__all__ = [
    "Access",
    "Benchmark",
    "Buffer",
    "Built",
    "BusyError",
    "CancelledError",
    "CaptureError",
    "Communicator",
    "CompileError",
    "Condition",
    "Decision",
    "Device",
    "DeviceSize",
    "DriverError",
    "Error",
    "Executable",
    "Exported",
    "FileError",
    "Graph",
    "GraphError",
    "GraphWarning",
    "HostDecision",
    "InputError",
    "Kernel",
    "Launch",
    "Mistake",
    "Module",
    "OutOfMemoryError",
    "Param",
    "Pointer",
    "Probe",
    "Profile",
    "Residency",
    "Run",
    "Samples",
    "Size",
    "Statistics",
    "StepProfile",
    "Stream",
    "Timings",
    "Token",
    "UnavailableError",
    "View",
    "on_host",
    "optimize",
    "read",
    "update",
    "write",
]

# Tracebacks, `help` and pickles name the package, and not its private modules.
for _name in __all__:
    globals()[_name].__module__ = __name__
