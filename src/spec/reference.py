"""Evaluates a spec's NumPy or PyTorch reference. python_reference.cpp sends the job, and reads the results."""

import json
import sys
import traceback
from pathlib import Path
from typing import Any

import numpy as np

SOURCE = "<reference>"


def evaluate(code: str, names: dict[str, Any], outputs: list[str]) -> None:
    """Leave the outputs in `names`. A lone output may be given as an expression."""
    try:
        expression = compile(code.strip(), SOURCE, "eval")
    except SyntaxError:
        exec(compile(code, SOURCE, "exec"), names)
        return
    value = eval(expression, names)
    if value is not None and len(outputs) == 1:
        names[outputs[0]] = value


def run(job: dict[str, Any]) -> None:
    """Read the inputs from the job's folder, and save each output there."""
    folder = Path(job["folder"])
    inputs = {name: np.fromfile(folder / name, dtype).reshape(shape) for name, dtype, shape in job["inputs"]}
    names = {"np": np, "numpy": np, **job["constants"]}
    if job["library"] == "torch":
        import torch

        torch.set_default_dtype(torch.float64)
        names |= {"torch": torch, "F": torch.nn.functional}
        names |= {name: torch.from_numpy(array) for name, array in inputs.items()}
    else:
        names |= inputs
    evaluate(job["code"], names, list(job["outputs"]))
    for name, is_float in job["outputs"].items():
        if name not in names:
            sys.exit(f"it gives no value to {name}; write {name} = ...")
        value = names[name]
        if hasattr(value, "detach"):
            value = value.detach().cpu()
            value = value.double() if value.is_floating_point() else value
        array = np.atleast_1d(np.asarray(value))
        np.save(folder / f"{name}.npy", array.astype(np.float64, casting="same_kind") if is_float else array)


def main() -> None:
    """End standard error with one line that says what went wrong, if anything did."""
    try:
        run(json.load(sys.stdin))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == SOURCE]
        place = f" (in its line {lines[-1]})" if lines else ""
        sys.exit(" ".join(f"{type(error).__name__}: {error}{place}".split()))


if __name__ == "__main__":
    main()
