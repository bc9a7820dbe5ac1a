"""Data-parallel training that stops on the GPUs when the loss is low.

Start it with `torchrun --nproc-per-node N train_ranks.py`.
"""

import os

import torch
import torch.distributed as dist
from torch import Tensor, nn

import kerngraph.torch as kt

ROWS, BATCH, FEATURES, MOST_STEPS, GOOD_ENOUGH = 1024, 64, 32, 500, 0.1


class Trainer:
    """Each rank has the same weights, and data of its own."""

    def __init__(self) -> None:
        torch.manual_seed(0)
        layers = nn.Linear(FEATURES, 128), nn.GELU(), nn.Dropout(0.1), nn.Linear(128, 4)
        self.model = nn.Sequential(*layers).cuda()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 3e-3, fused=True)
        torch.manual_seed(1 + dist.get_rank())
        self.inputs = torch.randn(ROWS, FEATURES, device="cuda")
        self.targets = self.inputs[:, :4].tanh()

    def step(self) -> Tensor:
        """Returns the mean loss of all ranks, so that they all stop after the same step."""
        rows = torch.randint(ROWS, (BATCH,), device="cuda")
        self.optimizer.zero_grad()
        loss = nn.functional.mse_loss(self.model(self.inputs[rows]), self.targets[rows])
        loss.backward()
        # One all-reduce carries the gradients and the loss.
        parts = [it.grad for it in self.model.parameters() if it.grad is not None]
        parts.append(loss.detach())
        flat = torch.cat([it.flatten() for it in parts])
        dist.all_reduce(flat, dist.ReduceOp.AVG)
        for part, mean in zip(parts, flat.split([it.numel() for it in parts]), strict=True):
            part.copy_(mean.view_as(part))
        self.optimizer.step()
        return parts[-1]


def train(trainer: Trainer, group: kt.ProcessGroup) -> tuple[Tensor, Tensor]:
    """Returns the number of steps, and the last loss."""
    zero = torch.zeros((), device="cuda")
    return kt.while_loop(
        lambda steps, loss: (steps < MOST_STEPS) & (loss > GOOD_ENOUGH),
        lambda steps, loss: (steps + 1, trainer.step()),
        (zero, zero + torch.inf),
        group=group,
    )


def join_ranks() -> None:
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)


if __name__ == "__main__":
    join_ranks()
    with kt.ProcessGroup(timeout=60) as group:
        steps, loss = train(Trainer(), group)
        print(f"rank {dist.get_rank()}: the loss is {loss:.3f} after {steps:.0f} steps")
