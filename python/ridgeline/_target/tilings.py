"""A file's tilings, and their form in the workbench: names with numbers, truth values and words."""

import copy
import dataclasses
import itertools
import math
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any
from unittest.mock import patch

from .._errors import InputError
from .._workbench import Message
from .errors import Refusal, users_code

MAX_TILINGS = 100_000
_MAX_INTEGER = 2**62
_MAX_WORD = 60


def _is_triton(value: object, kind: str) -> bool:
    module = sys.modules.get("triton.runtime.autotuner")
    return module is not None and isinstance(value, getattr(module, kind))


def _autotuner_in(kernel: Any) -> Any:  # noqa: ANN401
    while _is_triton(kernel, "Heuristics"):
        kernel = kernel.fn
    return kernel if _is_triton(kernel, "Autotuner") else None


def _fields(tiling: Any) -> dict[str, Any]:  # noqa: ANN401
    if isinstance(tiling, Mapping) and all(isinstance(name, str) and name.isidentifier() for name in tiling):
        return dict(tiling)
    if _is_triton(tiling, "Config"):
        return dict(tiling.all_kwargs())
    if dataclasses.is_dataclass(tiling) and not isinstance(tiling, type):
        return {field.name: getattr(tiling, field.name) for field in dataclasses.fields(tiling) if field.init}
    raise InputError(f"TILINGS holds {tiling!r}; a tiling is a dict with plain names, a triton.Config or a dataclass.")


def _changed(tiling: Any, changes: dict[str, Any]) -> Any:  # noqa: ANN401
    if isinstance(tiling, Mapping):
        return {**tiling, **changes}
    if not _is_triton(tiling, "Config"):
        return dataclasses.replace(tiling, **changes)
    config = copy.copy(tiling)
    config.kwargs = {name: changes.get(name, value) for name, value in tiling.kwargs.items()}
    vars(config).update({name: value for name, value in changes.items() if name not in tiling.kwargs})
    return config


def _enumerate(given: object) -> list[Any]:
    if isinstance(given, Mapping):
        for name, values in given.items():
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise InputError(f"TILINGS gives {name} the value {values!r}; give a list of values.")
        names = list(given)
        given = (dict(zip(names, values, strict=True)) for values in itertools.product(*given.values()))
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(f"TILINGS is {given!r}; give a dict of lists, a list of tilings, or an autotuned kernel.")
    with users_code("TILINGS"):
        listed = list(itertools.islice(given, MAX_TILINGS + 1))
    if not 0 < len(listed) <= MAX_TILINGS:
        raise InputError(f"TILINGS must hold 1 to {MAX_TILINGS:,} tilings.")
    return listed


def _key(flat: Message) -> str:
    return repr(sorted(flat.items()))


class Tilings:
    def __init__(self, given: object) -> None:
        self._autotuner = _autotuner_in(given)
        self._words: dict[str, dict[str, Any]] = {}
        self._by_key: dict[str, Any] = {}
        self.listed: list[Message] = []
        for tiling in _enumerate(self._autotuner.configs if self._autotuner else given):
            flat = self._flatten(_fields(tiling))
            if _key(flat) not in self._by_key:
                self._by_key[_key(flat)] = tiling
                self.listed.append(flat)
        self.names = list(dict.fromkeys(name for flat in self.listed for name in flat))

    @staticmethod
    def of(names: Mapping[str, Any]) -> "Tilings":
        """The file's TILINGS, or else the list of its one autotuned kernel."""
        tuners = {_autotuner_in(value) for value in names.values()} - {None}
        return Tilings(names.get("TILINGS", tuners.pop() if len(tuners) == 1 else [{}]))

    def pin(self, name: str, text: str) -> None:
        spellings = {text, text.capitalize()}
        kept = [flat for flat in self.listed if str(flat.get(name)) in spellings]
        if not kept:
            values = ", ".join(dict.fromkeys(str(flat[name]) for flat in self.listed if name in flat))
            raise InputError(f"--set pins {name} to '{text}', and the tilings have only: {values}.")
        self.listed = kept

    def decode(self, flat: Message) -> Any:  # noqa: ANN401
        """The tiling as the file has it. One that is not listed is made from a listed one with the same names."""
        if _key(flat) in self._by_key:
            return self._by_key[_key(flat)]
        similar = self._by_key[_key(next(one for one in self.listed if one.keys() == flat.keys()))]

        def value_of(name: str, usual: Any) -> object:  # noqa: ANN401
            if self._is_split(usual):
                return type(usual)(value_of(f"{name}_{index}", part) for index, part in enumerate(usual))
            return self._words[name][flat[name]] if isinstance(flat[name], str) else flat[name]

        return _changed(similar, {name: value_of(name, usual) for name, usual in _fields(similar).items()})

    def call(self, launch: Callable[..., Any], values: Sequence[Any], flat: Message) -> Any:  # noqa: ANN401
        tiling = self.decode(flat)
        if self._autotuner:
            with patch.multiple(self._autotuner, configs=[tiling], run=self._pruning_run(tiling)):
                return launch(*values)
        return launch(*values, tiling) if dataclasses.is_dataclass(tiling) else launch(*values, **_fields(tiling))

    def _pruning_run(self, config: object) -> Callable[..., Any]:
        """An autotuner with one config neither times nor prunes, so this does its pruning."""
        tuner = self._autotuner
        configs, run = list(dict.fromkeys([*tuner.configs, config])), tuner.run

        def pruning_run(*arguments: object, **keywords: object) -> Any:  # noqa: ANN401
            named = dict(zip(tuner.arg_names, arguments, strict=False))
            if tuner.early_config_prune and config not in tuner.early_config_prune(configs, named, **keywords):
                raise Refusal("the kernel's early_config_prune drops it")
            return run(*arguments, **keywords)

        return pruning_run

    @staticmethod
    def _is_split(value: object) -> bool:
        return type(value) in (tuple, list) and bool(value)

    def _flatten(self, fields: dict[str, Any]) -> Message:
        """A tuple's parts get names of their own, so that the search sees their sizes."""
        flat: Message = {}
        for name, value in fields.items():
            if self._is_split(value):
                parts = self._flatten({f"{name}_{index}": part for index, part in enumerate(value)})
            else:
                parts = {name: self._literal(name, value)}
            if clash := flat.keys() & parts.keys():
                raise InputError(f"TILINGS has {clash.pop()}, which is also the name of a tuple's part; rename it.")
            flat |= parts
        return flat

    def _literal(self, name: str, value: Any) -> bool | int | float | str:  # noqa: ANN401
        """Any value but a plain number gets a word, which is the same in every process."""
        if type(value) in (bool, int, float) and math.isfinite(value) and abs(value) < _MAX_INTEGER:
            return value
        words = self._words.setdefault(name, {})
        for word, known in words.items():
            if known is value or (type(known) is type(value) and (known == value) is True):
                return word
        text = str(getattr(value, "__name__", value))
        word = type(value).__name__ if " at 0x" in text else re.sub(r"[^\w.+-]+", "_", text, flags=re.ASCII)[:_MAX_WORD]
        while not word or word in words:
            word += f"_{len(words)}"
        words[word] = value
        return word
