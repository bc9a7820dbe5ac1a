"""Solves x = cos(x) with PyTorch, in a loop that stays on the GPU."""

import torch

import kerngraph as kg

device = kg.Device.cuda()
x = torch.zeros(256, device="cuda")
change = torch.zeros((), device="cuda")


def step() -> None:
    new = torch.cos(x)
    change.copy_((new - x).abs().max())
    x.copy_(new)


g = kg.Graph(device, "fixed point")
tolerance = g.param("tolerance", "float32", 1e-3)
with g.while_(device.view(change) > tolerance, test_first=False, max_trips=1000):
    g.capture(step)

solve = g.compile()
solve.set(tolerance, 1e-6)
solve.run()  # the whole loop runs on the GPU
assert abs(x[0].item() - 0.739085) < 1e-5
