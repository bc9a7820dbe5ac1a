"""Trains a small network on the GPU until its loss is low, with no return to Python in between."""

import torch
from torch import Tensor, nn

import kerngraph.torch as kt

BATCHES, BATCH, FEATURES, MOST_STEPS, GOOD_ENOUGH = 16, 64, 32, 2000, 0.1


class Trainer:
    """Ordinary training code: dropout, a new fused AdamW, and gradient clipping."""

    def __init__(self, device: str) -> None:
        self.inputs = torch.randn(BATCHES * BATCH, FEATURES, device=device)
        self.targets = self.inputs[:, :4].tanh()
        layers = nn.Linear(FEATURES, 128), nn.GELU(), nn.Dropout(0.1), nn.Linear(128, 4)
        self.model = nn.Sequential(*layers).to(device)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 1e-3, fused=True)

    def step(self) -> Tensor:
        rows = torch.randint(len(self.inputs), (BATCH,), device=self.inputs.device)
        self.optimizer.zero_grad()
        loss = nn.functional.mse_loss(self.model(self.inputs[rows]), self.targets[rows])
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        return loss.detach()


def train(trainer: Trainer) -> tuple[Tensor, Tensor]:
    """Returns the number of steps, and the last loss."""
    zero = torch.zeros((), device=trainer.inputs.device)
    return kt.while_loop(
        lambda steps, loss: (steps < MOST_STEPS) & (loss > GOOD_ENOUGH),
        lambda steps, loss: (steps + 1, trainer.step()),
        (zero, zero + torch.inf),
    )


if __name__ == "__main__":
    steps, loss = train(Trainer("cuda"))
    print(f"the loss is {loss:.3f} after {steps:.0f} steps")
