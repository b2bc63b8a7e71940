"""Makes the files beside it: small untrained networks, as each of PyTorch's exporters writes them.

Needs torch and onnxscript, which the tests do not. The files were made with PyTorch 2.16.
"""

from pathlib import Path

import onnx
import torch
from torch import nn
from torch.nn import functional


class Residual(nn.Module):
    def __init__(self, channels, stride):
        super().__init__()
        self.stride, self.added = stride, channels * (stride - 1) // 2
        self.body = nn.Sequential(
            nn.BatchNorm2d(channels),
            nn.Conv2d(channels, channels * stride, 3, stride, 1, bias=False),
            nn.BatchNorm2d(channels * stride),
            nn.ReLU(),
            nn.Conv2d(channels * stride, channels * stride, 3, padding="same", groups=2),
        )

    def forward(self, x):
        skip = functional.pad(x[:, :, :: self.stride, :: self.stride], (0, 0, 0, 0, self.added, self.added))
        return functional.relu(self.body(x) + skip)


class View(nn.Module):
    def forward(self, x):
        return x.view(x.size(0), -1)


NETWORKS = {
    "residual": (
        (2, 8, 8),
        [Residual(2, 1), nn.MaxPool2d(2), Residual(2, 2), nn.AdaptiveAvgPool2d(1), View(), nn.Linear(4, 3)],
    ),
    "dense": (
        (3, 6),
        [
            *(nn.Linear(6, 8), nn.LayerNorm(8), nn.GELU(), nn.Dropout()),
            *(nn.Linear(8, 4), nn.SiLU(), nn.GELU("tanh"), nn.Flatten(), nn.Linear(12, 3), nn.Softmax(1)),
        ],
    ),
    "signal": (
        (2, 16),
        [
            *(nn.Conv1d(2, 4, 3, 2, 2, 2), nn.GroupNorm(2, 4), nn.PReLU(4), nn.AvgPool1d(2)),
            *(nn.InstanceNorm1d(4), nn.Hardswish(), nn.ELU(), nn.Softplus(), View(), nn.LogSoftmax(1)),
        ],
    ),
}


def main():
    torch.manual_seed(0)
    for name, (shape, layers) in NETWORKS.items():
        network = nn.Sequential(*layers)
        network(torch.randn(8, *shape) * 2 + 1)  # moves the batch norms' statistics off 0 and 1
        for opset, dynamo in ((11, False), (23, True)):
            path = Path(__file__).with_name(f"{name}_{'dynamo' if dynamo else 'torchscript'}.onnx")
            batch = {"dynamic_shapes": [{0: "n"}]} if dynamo else {"dynamic_axes": {"x": {0: "n"}}}
            options = {"dynamo": dynamo, "opset_version": opset, "input_names": ["x"], "external_data": False, **batch}
            torch.onnx.export(network.eval(), (torch.randn(2, *shape),), path, **options)
            model = onnx.load(path)
            for node in model.graph.node:
                node.ClearField("metadata_props")  # stack traces, which hold local paths
            onnx.save(model, path)


if __name__ == "__main__":
    main()
