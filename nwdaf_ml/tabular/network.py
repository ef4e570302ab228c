"""The tabular task's networks. They take and give values in the file's own units."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from nwdaf_ml.model import Arrays


class Perceptron(nn.Module):
    """A linear model plus a multilayer correction. Untrained, it outputs zero."""

    def __init__(self, inputs: int, hidden: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.linear = _zeroed(nn.Linear(inputs, outputs))
        self.correction = nn.Sequential()
        for before, after in pairwise([inputs, *hidden]):
            self.correction.extend([nn.Linear(before, after), nn.ReLU()])
        if hidden:
            self.correction.append(_zeroed(nn.Linear(hidden[-1], outputs, bias=False)))

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.linear(inputs)
        return outputs + self.correction(inputs) if len(self.correction) else outputs


class Scaled(nn.Module):
    """Holds the federated scaling, in float64 so that a large offset costs no precision."""

    mean: Tensor
    scale: Tensor
    target_mean: Tensor
    target_scale: Tensor

    def __init__(self, fixed: Arrays) -> None:
        super().__init__()
        for name, array in fixed.items():
            self.register_buffer(name, torch.tensor(array), persistent=False)


class RowNetwork(Scaled):
    """(rows, columns) to (rows,) values, or to (rows, classes) logits.

    Numeric columns come first. A text column holds its category's place, or -1 for a new one.
    """

    def __init__(
        self, fixed: Arrays, categories: Sequence[int], classes: int, hidden: Sequence[int]
    ) -> None:
        super().__init__(fixed)
        self.categories, self.classes = list(categories), classes
        self.layers = Perceptron(len(self.mean) + sum(categories), hidden, classes or 1)

    def forward(self, inputs: Tensor) -> Tensor:
        numbers = len(self.mean)
        parts = [((inputs[:, :numbers] - self.mean) / self.scale).float()]
        for at, count in enumerate(self.categories, numbers):
            places = torch.arange(count, device=inputs.device)
            parts.append((inputs[:, at : at + 1].long() == places).float())
        outputs: Tensor = self.layers(torch.cat(parts, dim=1))
        if self.classes:
            return outputs
        return self.target_mean + self.target_scale * outputs[:, 0].double()


class Forecaster(Scaled):
    """(rows, window, columns) to (rows, horizon). The target is the first column.

    It learns the change from the last value, which carries over between NFs of different load.
    """

    def __init__(self, fixed: Arrays, window: int, horizon: int, hidden: Sequence[int]) -> None:
        super().__init__(fixed)
        self.layers = Perceptron(window * len(self.mean), hidden, horizon)

    def forward(self, inputs: Tensor) -> Tensor:
        last = inputs[:, -1, :1]
        scaled = (inputs - self.mean) / self.scale
        changes = (inputs[:, :-1, 0] - last) / self.target_scale
        parts = [changes, scaled[:, -1, :1], scaled[:, :, 1:].flatten(1)]
        outputs: Tensor = self.layers(torch.cat(parts, dim=1).float())
        return last + self.target_scale * outputs.double()


def _zeroed(layer: nn.Linear) -> nn.Linear:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
