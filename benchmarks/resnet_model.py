"""Builds the standard ResNet-20 in PyTorch, trains it briefly, and exports it for resnet.py.

python -m benchmarks.resnet_model resnet20.onnx [--steps 150]

The images are scikit-learn's digits, enlarged to CIFAR's 3 x 32 x 32. Needs torch, onnx and scikit-learn.
"""

from __future__ import annotations

import argparse

import torch
from torch import nn

from benchmarks.resnet_images import images

BATCH = 32


def convolution(channels: int, filters: int, side: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(channels, filters, side, stride, side // 2, bias=False), nn.BatchNorm2d(filters))


class Block(nn.Module):
    def __init__(self, channels: int, filters: int) -> None:
        super().__init__()
        stride = filters // channels
        self.body = nn.Sequential(
            convolution(channels, filters, 3, stride), nn.ReLU(), convolution(filters, filters, 3)
        )
        self.shortcut = nn.Identity() if stride == 1 else convolution(channels, filters, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.body(x) + self.shortcut(x))


def resnet20() -> nn.Module:
    widths = [16] * 4 + [32] * 3 + [64] * 3
    blocks = map(Block, widths, widths[1:])
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
    return nn.Sequential(convolution(3, 16, 3), nn.ReLU(), *blocks, *head)


def train(model: nn.Module, x: torch.Tensor, labels: torch.Tensor, steps: int) -> None:
    optimiser = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.1, total_steps=steps)
    for _ in range(steps):
        batch = torch.randint(len(x), (BATCH,))
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x[batch]), labels[batch]).backward()
        optimiser.step()
        schedule.step()
    model.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--steps", type=int, default=150)
    args = parser.parse_args()
    torch.manual_seed(0)
    training, (x, labels) = ([*map(torch.from_numpy, part)] for part in images())
    train(model := resnet20(), *training, args.steps)
    with torch.no_grad():
        print(f"right on {(model(x).argmax(1) == labels).float().mean():.1%} of {len(x)} held-out images")
    torch.onnx.export(model, (x[:1],), args.path, input_names=["image"], output_names=["scores"], dynamo=False)


if __name__ == "__main__":
    main()
