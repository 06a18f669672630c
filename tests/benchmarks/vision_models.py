"""Writes the image classifiers that models.py times as ONNX files, for one 3x224x224 image.

EfficientNet-B0 and MobileNet-v1 follow their papers' tables, with random weights.
"""

import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

IMAGE = (1, 3, 224, 224)
# Expansion, channels, repeats, stride and filter size.
EFFICIENTNET_STAGES = (
    (1, 16, 1, 1, 3),
    (6, 24, 2, 2, 3),
    (6, 40, 2, 2, 5),
    (6, 80, 3, 2, 3),
    (6, 112, 3, 1, 5),
    (6, 192, 4, 2, 5),
    (6, 320, 1, 1, 3),
)
MOBILENET_WIDTHS = (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024)


def convolution(
    inputs: int,
    outputs: int,
    activation: Callable[[], nn.Module],
    size: int = 1,
    stride: int = 1,
    groups: int = 1,
) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs, momentum=None), activation())


class InvertedResidual(nn.Module):
    """Expands, filters each channel, weighs the channels by squeeze-and-excite, and projects."""

    def __init__(self, inputs: int, outputs: int, expansion: int, size: int, stride: int) -> None:
        super().__init__()
        wide, squeezed = inputs * expansion, inputs // 4
        self.expand = convolution(inputs, wide, nn.SiLU) if expansion > 1 else nn.Identity()
        self.filter = convolution(wide, wide, nn.SiLU, size, stride, groups=wide)
        self.excite = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(wide, squeezed, 1),
            nn.SiLU(),
            nn.Conv2d(squeezed, wide, 1),
            nn.Sigmoid(),
        )
        self.project = convolution(wide, outputs, nn.Identity)
        self.is_residual = stride == 1 and inputs == outputs

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        wide = self.filter(self.expand(x))
        y: torch.Tensor = self.project(wide * self.excite(wide))
        return x + y if self.is_residual else y


def classifier(layers: list[nn.Module], width: int) -> nn.Module:
    """Adds the head, and passes random images through to give the norms real statistics."""
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000))
    with torch.no_grad():
        model(torch.randn(4, *IMAGE[1:]))
    return model.eval()


def efficientnet_b0() -> nn.Module:
    width, layers = 32, [convolution(3, 32, nn.SiLU, 3, 2)]
    for expansion, channels, repeats, stride, size in EFFICIENTNET_STAGES:
        for repeat in range(repeats):
            layers.append(
                InvertedResidual(width, channels, expansion, size, 1 if repeat else stride)
            )
            width = channels
    return classifier([*layers, convolution(width, 1280, nn.SiLU)], 1280)


def mobilenet_v1() -> nn.Module:
    width, layers = 32, [convolution(3, 32, nn.ReLU6, 3, 2)]
    for channels in MOBILENET_WIDTHS:
        stride = 2 if channels > width > 32 else 1
        layers.append(convolution(width, width, nn.ReLU6, 3, stride, groups=width))
        layers.append(convolution(width, channels, nn.ReLU6))
        width = channels
    return classifier(layers, width)


def resnet_50() -> nn.Module:
    """The trained microsoft/resnet-50, which needs the transformers package."""
    from transformers import ResNetForImageClassification

    model: nn.Module = ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
    return model.eval()


def write(build: Callable[[], nn.Module], path: Path) -> None:
    """The batch and the image's size are free axes."""
    torch.manual_seed(0)
    axes = {"image": {0: "batch", 2: "height", 3: "width"}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            build(),
            (torch.zeros(IMAGE),),
            path,
            input_names=["image"],
            dynamic_axes=axes,
            dynamo=False,
        )
