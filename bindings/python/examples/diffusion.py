"""An ancestral diffusion sampler with random weights, whose steps and noise stay on the GPU."""

import torch
from torch import Tensor, nn

import kerngraph.torch as kt

STEPS, CHANNELS = 50, 16


class Sampler(nn.Module):
    def __init__(self, device: str) -> None:
        super().__init__()
        self.times = nn.Embedding(STEPS, CHANNELS)
        self.first = nn.Conv2d(3, CHANNELS, 3, padding=1)
        self.rest = nn.Sequential(
            nn.GroupNorm(4, CHANNELS), nn.SiLU(), nn.Conv2d(CHANNELS, 3, 3, padding=1)
        )
        self.betas = torch.linspace(1e-4, 0.2, STEPS, device=device)
        self.signal = (1 - self.betas).cumprod(0)
        self.generator = torch.Generator(device)
        self.to(device, memory_format=torch.channels_last)

    def step(self, index: Tensor, x: Tensor) -> Tensor:
        """Removes the predicted noise, and adds fresh noise at each step but the last."""
        time = (STEPS - 1 - index).view(1)
        beta, signal = self.betas[time], self.signal[time]
        predicted = self.rest(self.first(x) + self.times(time)[..., None, None])
        mean = (x - beta / (1 - signal).sqrt() * predicted) / (1 - beta).sqrt()

        def with_noise() -> Tensor:
            noise = torch.randn(x.shape, generator=self.generator, device=x.device)
            return mean + beta.sqrt() * noise

        return kt.cond(time > 0, with_noise, lambda: mean)


@torch.no_grad()
def sample(sampler: Sampler, noise: Tensor) -> Tensor:
    return kt.fori_loop(0, STEPS, sampler.step, noise)


if __name__ == "__main__":
    images = sample(Sampler("cuda"), torch.randn(4, 3, 32, 32, device="cuda"))
    print(f"{len(images)} images with a standard deviation of {images.std():.2f}")
