"""Memory over many recordings. KERNGRAPH_STRESS_RECORDINGS gives their number."""

import os
from pathlib import Path

import pytest

import kerngraph as kg

MIB = 1 << 20


@pytest.mark.gpu
def test_memory_is_flat_over_many_recordings_of_a_step(gpu, torch):
    count = int(os.environ.get("KERNGRAPH_STRESS_RECORDINGS", 300))
    weights, x = torch.eye(512, device="cuda"), torch.zeros(512, 512, device="cuda")
    g = kg.Graph(gpu)
    amount = g.param("amount", "int32", 0)

    def step(amount):
        x.copy_((x * 0 + amount) @ weights)

    g.capture(step, amount)
    executable = g.compile()

    def memory_after(amounts):
        for value in amounts:
            executable.set(amount, value % 1000)
            executable.run()
            assert x[0, 0] == value % 1000
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE"), torch.cuda.memory_reserved()

    host, device = memory_after(range(100))
    later_host, later_device = memory_after(range(100, 100 + count))
    print(f"{count} recordings: {later_host - host} bytes more on the host")
    assert later_device == device and later_host - host < 8 * MIB
