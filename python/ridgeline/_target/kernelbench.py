"""A KernelBench file as an ordinary target."""

from collections.abc import Callable
from typing import Any

import torch

from .._errors import InputError

_SEED = 42


def adapt(names: dict[str, Any]) -> dict[str, Any]:
    """`names` are the file's globals. The integers among them that its inputs use are the problem."""
    if missing := [name for name in ("Model", "get_inputs") if name not in names]:
        raise InputError(f"the file has ModelNew but no {' or '.join(missing)}; add KernelBench's problem to it.")
    makers: list[Callable[[], Any]] = [names["get_inputs"], names.get("get_init_inputs", lambda: [])]
    used = [name for maker in makers for name in maker.__code__.co_names]
    models: dict[str, torch.nn.Module] = {}
    weights: dict[str, torch.Tensor] = {}

    def inputs(**problem: int) -> list[Any]:
        """The new model's weights come last. As inputs, they count as bytes and start cold in L2."""
        names.update(problem)
        given = list(makers[0]())
        for name in () if models else ("Model", "ModelNew"):
            # With one seed, both models get the same weights.
            torch.manual_seed(_SEED)
            arguments = makers[1]()
            torch.manual_seed(_SEED)
            models[name] = names[name](*arguments).cuda()
        weights.update(models["ModelNew"].named_parameters())
        return [*given, dict(weights)]

    def launch(*given: Any) -> Any:  # noqa: ANN401
        return torch.func.functional_call(models["ModelNew"], given[-1], given[:-1])

    return {
        "PROBLEM": {name: names[name] for name in used if type(names.get(name)) is int},
        "inputs": inputs,
        "launch": launch,
        "reference": lambda *given: models["Model"](*given[:-1]),
    }
