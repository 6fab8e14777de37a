"""The code in the manual's pages on deploying."""

import re

import numpy as np
from environments import ROOT

TEXT = "\n".join((ROOT / f"docs/{page}.md").read_text() for page in ("deploy", "opencv", "devices", "bundles"))


def recipe(heading, language="python"):
    (section,) = re.findall(rf"^## {re.escape(heading)}\n(.*?)(?=^## |\Z)", TEXT, re.MULTILINE | re.DOTALL)
    (code,) = re.findall(rf"^```{language}\n(.*?)^```", section, re.MULTILINE | re.DOTALL)
    return code


def decode_raw(model, outputs):
    """The default layout's output0, from a raw model's outputs for several pictures, by the manual's decoder."""
    heads = {}
    exec(recipe("Raw heads"), heads)
    described = list(zip(outputs, heads["read_heads"](model), strict=True))
    rows = [
        np.concatenate([heads["decode"](x[[index]], head) for x, head in described]) for index in range(len(outputs[0]))
    ]
    return np.stack(rows).transpose(0, 2, 1).astype(np.float32)
