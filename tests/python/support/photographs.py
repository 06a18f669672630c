"""Crops of the photographs that scikit-image ships, as an ImageNet classifier takes them."""

import importlib

import numpy as np

# These come inside the package. It would download its others.
NAMES = ("astronaut", "chelsea", "coffee", "rocket", "hubble_deep_field", "immunohistochemistry")
NAMES += ("retina", "camera", "coins", "clock")
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def crops(count, height=224, width=224):
    """Squares of at least half of each photograph's shorter side, from each in turn."""
    data, image = (importlib.import_module(name) for name in ("skimage.data", "PIL.Image"))
    photographs = [image.fromarray(getattr(data, name)()).convert("RGB") for name in NAMES]
    random, found = np.random.default_rng(0), []
    for index in range(count):
        photograph = photographs[index % len(NAMES)]
        side = int(min(photograph.size) * random.uniform(0.5, 1))
        left, top = (int(random.integers(length - side + 1)) for length in photograph.size)
        box = (left, top, left + side, top + side)
        found.append(np.asarray(photograph.resize((width, height), image.BILINEAR, box)))
    normalized = (np.array(found) / 255 - MEAN) / DEVIATION
    return np.ascontiguousarray(normalized.transpose(0, 3, 1, 2), np.float32)
