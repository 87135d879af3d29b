"""Torch modules that cover the supported ops, for the torch reader and for torch's ONNX exporters."""

import math

import torch
from torch import nn
from torch.nn import functional

from pushforward.graph import ops


class Function(nn.Module):
    """`function(x, *parts)` as a module."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def trained(module):
    """The module in evaluation mode, with weights and statistics that are not the trivial initial ones."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for name, tensor in module.state_dict(keep_vars=True).items():
            if tensor.is_floating_point():
                draw = torch.randn(tensor.shape, generator=generator)
                fan_in = math.prod(tensor.shape[1:])
                tensor.copy_(0.5 + draw.abs() if "running_var" in name else draw / fan_in**0.5)
    return module.eval()


def kinds(net):
    """The network's ops by name; a smooth activation by its kind."""
    return [n.op.kind if isinstance(n.op, ops.Smooth) else type(n.op).__name__ for n in net.nodes[1:]]


def side_by_side(*parts):
    """One module that gives the outputs of all `parts`, so that one export covers them."""
    parts = [part if isinstance(part, nn.Module) else Function(part) for part in parts]
    return trained(Function(lambda x, *fs: torch.cat([f(x).flatten(1) for f in fs], 1), *parts))


def residual(x, first, norm, second, head):
    h = functional.relu(norm(first(x)), inplace=True)
    skip = h
    h = second(h)
    h += skip
    h = functional.adaptive_avg_pool2d(functional.max_pool2d(h.relu_(), 3, 2, 1), 1)
    return head(h.view(h.size(0), -1))


def resnet():
    layers = nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 3, padding=1), nn.Linear(4, 3)
    return trained(Function(residual, *layers))


def activations():
    return side_by_side(
        *(
            nn.ReLU(),
            nn.LeakyReLU(0.2),
            nn.PReLU(6),
            nn.ReLU6(),
            nn.Hardtanh(-0.5, 2),
            nn.Tanh(),
            nn.Sigmoid(),
        ),
        *(nn.ELU(0.7), nn.CELU(0.6), nn.SELU(), nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Softplus(2)),
        *(nn.Hardsigmoid(), nn.Hardswish(), nn.Mish(), nn.GLU(), nn.Softmax(1), nn.LogSoftmax(1)),
        *(nn.LayerNorm(6), nn.BatchNorm1d(6), torch.abs, torch.exp),
        lambda x: x.clamp(max=0.3),
        lambda x: torch.maximum(x[:, :3], x[:, 3:]) - torch.minimum(x[:, :3], torch.tensor([0.1, -1, 2])),
        lambda x: (2 - x) / 3 * x.mean(1, keepdim=True) + x**2,
    )


def images():
    return side_by_side(
        nn.Conv2d(4, 6, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2),
        nn.Conv2d(4, 2, 2, padding="same", bias=False),
        nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect"),
        nn.Conv2d(4, 3, (7, 6)),
        nn.ConvTranspose2d(4, 6, 3, stride=2, padding=1, output_padding=1, groups=2),
        nn.MaxPool2d(3, 2, 1),
        nn.MaxPool2d(2, 2, ceil_mode=True),
        nn.MaxPool2d(2, 1, dilation=2),
        nn.AvgPool2d(3, 2, 1),
        nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        nn.AvgPool2d(2, ceil_mode=True),
        nn.AdaptiveAvgPool2d(1),
        nn.AdaptiveAvgPool2d((1, 3)),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm2d(4, affine=True),
        nn.LayerNorm((7, 6)),
        nn.Upsample(scale_factor=2),
        nn.ConstantPad2d((1, 0, 2, -1), 0.5),
        nn.PixelShuffle(2),
        nn.Softmax(1),
        nn.Linear(6, 2),
        nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 2, 3, 2, 1), nn.MaxPool1d(2), nn.AvgPool1d(2)),
        lambda x: x.permute(0, 3, 1, 2)[:, 1:5:2, [2, 0]].flip(1),
        lambda x: x * x.mean((2, 3), keepdim=True).sigmoid() + x.sum(1)[:, None],
        lambda x: x.amax((1, 3)) - x.min(3)[0][:, 0],
        lambda x: torch.stack([x[:, 0], x[:, 1].tanh()], -1),
        lambda x: torch.cat([x.chunk(2, 1)[1], x.relu(), torch.ones_like(x)], 1),
        lambda x: torch.linspace(-1, 1, 14).reshape(2, 7) @ x,
    )


# Each covers many ops: the module, and the shape of one row.
ZOO = {"resnet": (resnet, (2, 9, 8)), "activations": (activations, (6,)), "images": (images, (4, 7, 6))}
