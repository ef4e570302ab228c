"""Counts the values that building a torch module allocates, before each allocation is made."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# Torch's layers make their parameters and buffers with these. Each takes the shape first.
_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)


class CountedAllocations(TorchFunctionMode):
    """Within this context, `check` gets the running total and may raise. It is per thread."""

    def __init__(self, check: Callable[[int], None]) -> None:
        super().__init__()
        self._check = check
        self._total = 0

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in _FACTORIES:
            shape = args[0] if args and isinstance(args[0], Sequence) else args
            self._total += math.prod(map(int, kwargs.get("size", shape)))
            self._check(self._total)
        return func(*args, **kwargs)
