"""A block or two of several image architectures, with random weights, as ONNX models."""

import io
import warnings

import onnx
import torch
from torch import nn
from torch.nn import functional


def conv(inputs, outputs, size=1, stride=1, groups=1, activation=nn.ReLU):
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    norm = nn.BatchNorm2d(outputs)
    nn.init.normal_(norm.bias)
    return nn.Sequential(layer, norm, activation())


class Block(nn.Module):
    """A stem of 32 channels at half the image's size, and then `body(self, x)`."""

    def __init__(self, body, **parts):
        super().__init__()
        self.stem, self.body = conv(3, 32, 3, 2), body
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, image):
        return self.body(self, self.stem(image))


def excite(width, gate):
    layers = nn.Conv2d(width, 8, 1), nn.ReLU(), nn.Conv2d(8, width, 1)
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), *layers, gate())


def mobilenet_v3():
    def body(m, x):
        wide = m.filter(m.expand(x))
        return (x + m.project(wide * m.excite(wide))).mean((2, 3))

    return Block(
        body,
        expand=conv(32, 72, activation=nn.Hardswish),
        filter=conv(72, 72, 5, groups=72, activation=nn.ReLU6),
        excite=excite(72, nn.Hardsigmoid),
        project=conv(72, 32, activation=nn.Identity),
    )


def shuffled(x, groups):
    batch, channels, height, width = x.shape
    x = x.view(batch, groups, channels // groups, height, width).transpose(1, 2)
    return x.reshape(batch, channels, height, width)


def shufflenet_v1():
    def body(m, x):
        return (x + m.last(m.filter(shuffled(m.first(x), 4)))).relu().mean((2, 3))

    return Block(
        body,
        first=conv(32, 96, groups=4),
        filter=conv(96, 96, 3, groups=96, activation=nn.Identity),
        last=conv(96, 32, groups=4, activation=nn.Identity),
    )


def shufflenet_v2():
    def body(m, x):
        for branch in (m.first, m.second):
            kept, changed = x.chunk(2, 1)
            x = shuffled(torch.cat([kept, branch(changed)], 1), 2)
        return m.head(x).mean((2, 3))

    def branch():
        return nn.Sequential(conv(16, 16), conv(16, 16, 3, 1, 16, nn.Identity), conv(16, 16))

    return Block(body, first=branch(), second=branch(), head=conv(32, 8))


def squeezenet():
    def body(m, x):
        x = m.squeeze(functional.max_pool2d(x, 3, 2, ceil_mode=True))
        return m.head(torch.cat([m.narrow(x), m.wide(x)], 1)).mean((2, 3))

    parts = {"squeeze": conv(32, 16), "narrow": conv(16, 32), "wide": conv(16, 32, 3)}
    return Block(body, **parts, head=conv(64, 8))


def densenet():
    def body(m, x):
        x = torch.cat([x, m.first(x)], 1)
        x = torch.cat([x, m.second(x)], 1)
        return m.head(functional.avg_pool2d(x, 2)).mean((2, 3))

    def layer(width):
        return nn.Sequential(nn.BatchNorm2d(width), nn.ReLU(), conv(width, 32), conv(32, 32, 3))

    return Block(body, first=layer(32), second=layer(64), head=conv(96, 8))


def convnext():
    def body(m, x):
        y = m.mlp(m.filter(x).permute(0, 2, 3, 1)) * torch.linspace(0.5, 1, 32)
        return (x + y.permute(0, 3, 1, 2)).mean((2, 3))

    mlp = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 128), nn.GELU(), nn.Linear(128, 32))
    return Block(body, filter=nn.Conv2d(32, 32, 7, padding=3, groups=32), mlp=mlp)


def regnet(width=104, groups=13):
    def body(m, x):
        return (x + m.project(m.filter(m.expand(x)))).relu().mean((2, 3))

    return Block(
        body,
        expand=conv(32, width),
        filter=conv(width, width, 3, groups=groups),
        project=conv(width, 32, activation=nn.Identity),
    )


def resnext():
    return regnet(128, 32)


def unet():
    def body(m, x):
        low = m.low(functional.max_pool2d(x, 2))
        x = m.mix(torch.cat([x, m.up(low).relu()], 1))
        return m.head(functional.interpolate(x, scale_factor=2, mode="bilinear"))

    parts = {"low": conv(32, 64, 3), "up": nn.ConvTranspose2d(64, 32, 2, 2), "mix": conv(64, 32, 3)}
    return Block(body, **parts, head=nn.Conv2d(32, 2, 1))


def detector():
    def body(m, x):
        low = m.down(x)
        low = m.pyramid(torch.cat([low, functional.max_pool2d(low, 5, 1, 2)], 1))
        high = m.side(x) + functional.interpolate(low, scale_factor=2)
        boxes = [m.head(level).permute(0, 2, 3, 1).flatten(1, 2) for level in (high, low)]
        return torch.cat(boxes, 1).sigmoid()

    return Block(
        body,
        down=conv(32, 32, 3, 2, activation=nn.SiLU),
        pyramid=conv(64, 32, activation=lambda: nn.LeakyReLU(0.1)),
        side=conv(32, 32, activation=nn.Identity),
        head=nn.Conv2d(32, 6, 3, padding=1),
    )


def patch_embedding():
    def body(m, x):
        tokens = m.patches(x).flatten(2).transpose(1, 2)
        return m.norm(torch.cat([torch.ones(x.shape[0], 1, 48), tokens], 1))

    return Block(body, patches=nn.Conv2d(32, 48, 4, 4), norm=nn.LayerNorm(48))


def exported(make):
    """The batch and the image's size are free axes."""
    torch.manual_seed(0)
    file, axes = io.BytesIO(), {"image": {0: "batch", 2: "height", 3: "width"}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        sample = (torch.zeros(2, 3, 32, 32),)
        torch.onnx.export(
            make().eval(), sample, file, input_names=["image"], dynamic_axes=axes, dynamo=False
        )
    return onnx.load_from_string(file.getvalue())
