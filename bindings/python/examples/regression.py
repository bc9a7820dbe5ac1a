"""Fits a line until the loss is low, in a loop that stays on the GPU."""

import torch
from torch import Tensor

import kerngraph.torch as kt

model = torch.nn.Sequential(torch.nn.Dropout(0.1), torch.nn.Linear(8, 1)).cuda()
optimizer = torch.optim.AdamW(model.parameters(), 0.01, fused=True)


def step(steps: Tensor, loss: Tensor) -> tuple[Tensor, Tensor]:
    x = torch.randn(64, 8, device="cuda")
    optimizer.zero_grad()
    loss = (model(x) - x[:, :1]).square().mean()
    loss.backward()
    optimizer.step()
    return steps + 1, loss.detach()


zero = torch.zeros((), device="cuda")
steps, loss = kt.while_loop(lambda n, loss: (n < 1000) & (loss > 0.2), step, (zero, zero + 1))
