"""A call whose arguments may be layers or files, as values and as the code that repeats it."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..regions.outlines import Outline
from .inputs import FileInput, Input, as_anything
from .registry import operation_of
from .tools.learn import LEARN


@dataclass(frozen=True)
class Call:
    """A function with its arguments, which can be run or written as Python code.

    An argument may be an `Input`, such as a layer or a file, or another `Call`. To run it, take
    `resolved` on the GUI's thread, and then `result` on the job's thread.
    """

    function: Callable[..., Any]
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Call:
        """Return a call of `function`, with any `functools.partial` unpacked into its arguments."""
        if isinstance(function, partial):
            return cls.of(function.func, (*function.args, *args), {**function.keywords, **kwargs})
        return cls(function, args, kwargs)

    def computed(self) -> Call:
        """Return a copy in which each argument that is a `Call` is replaced by its result."""
        return self.changed(lambda _, value: value.result() if isinstance(value, Call) else value)

    def result(self) -> Any:
        """Compute any nested calls, call the function, and return what it gives."""
        ready = self.computed()
        return ready.function(*ready.args, **ready.kwargs)

    @property
    def parameters(self) -> list[str]:
        """The names of the function's parameters."""
        return list(inspect.signature(self.function).parameters)

    def _positional(self) -> list[tuple[str, Any]]:
        """Return each positional argument with its parameter's name, or "data" beyond those."""
        names = self.parameters + ["data"] * len(self.args)
        return list(zip(names, self.args, strict=False))

    def changed(self, change: Callable[[str, Any], Any]) -> Call:
        """Return a copy with ``change(parameter_name, value)`` in place of each argument."""
        args = [change(name, value) for name, value in self._positional()]
        return Call(self.function, args, {k: change(k, v) for k, v in self.kwargs.items()})

    @property
    def _worked_on(self) -> str:
        """The name of the parameter that takes the data to work on."""
        return operation_of(self.function).worked_on or next(iter(self.parameters), "data")

    @property
    def first(self) -> Any:
        """The argument that the function works on, which is usually its first; or None."""
        given = (*self._positional(), *self.kwargs.items())
        return next((value for name, value in given if name == self._worked_on), None)

    def _inputs(self, name: str, value: Any) -> list[Input]:
        """Return the `Input`s in the argument for parameter `name`, or [] if it has others.

        A path counts as an input where the parameter is among the `converters` of the function's
        `Operation`, which turn inputs into values.
        """
        items = value if isinstance(value, list | tuple) else [value]
        if name in operation_of(self.function).converters:
            items = [FileInput(Path(x)) if isinstance(x, str | os.PathLike) else x for x in items]
        return list(items) if all(isinstance(item, Input) for item in items) else []

    @property
    def sources(self) -> list[Input]:
        """The layers, files or subjects in the `first` argument; [] for a plain value."""
        return self._inputs(self._worked_on, self.first)

    def resolved(self) -> Call:
        """Return a copy in which each `Input` is replaced by a `Call` that gives its value.

        Layers are taken as they are now. Reading, which takes time, is left for `computed`.
        """
        converters = operation_of(self.function).converters
        sources = self.sources

        def taken(name: str, value: Any) -> Any:
            if given := self._inputs(name, value):
                return Call(converters.get(name, as_anything)(given, sources))
            if isinstance(value, list | tuple) and any(isinstance(x, Input) for x in value):
                items = [taken(name, item) for item in value]
                return Call(lambda *computed: list(computed), items)
            return value

        return self.changed(taken)

    @property
    def distinction(self) -> str:
        """A few words on how the call differs from the defaults, such as "strength 1.5".

        It is "" for a call with the defaults. A keyword that has no control, and is not one of the
        special cases here, goes unmentioned.
        """
        operation = operation_of(self.function)
        words = []
        if operation.worked_on:  # the first argument is then a file to open
            words.append(f"from {Path(self.args[0]).name}")
        for name, value in self.kwargs.items():
            setting = operation.settings.get(name)
            if isinstance(value, Call) and name == "mask":
                # A call of `sampling_mask`, whose last positional argument is the pattern.
                words.append(f"{value.args[-1]} {value.kwargs['acceleration']:g}×")
            elif name == "model" and value is not None:
                words.append("given model")
            elif name in ("remove", "keep") and value:
                kinds = " and ".join(np.atleast_1d(value)).replace("_", " ")
                words.append(f"{kinds} {'removed' if name == 'remove' else 'kept'}")
            elif name == "sigma" and (isinstance(value, Input) or np.ndim(value) > 1):
                words.append("given noise map")
            elif name == "motion" and not (isinstance(value, str) and value == "auto"):
                words.append("motion ignored" if value is None else "given motion")
            elif name == "series_axis" and value != "auto":
                words.append("frames apart" if value is None else f"along {value}")
            elif (
                name in ("maps", "phase", "template")
                and value is not None
                and not isinstance(value, bool)
            ):
                words.append(f"given {name}")
            elif name == "axis_names" and value:
                words.append(f"as {value}")
            elif setting is None or value is None or np.array_equal(value, setting.default):
                continue
            elif name != "method":
                shown = f"{value:g}" if isinstance(value, float) else value
                words.append(f"{setting.label.lower()} {shown}")
            elif operation is not LEARN:  # a learned model's name already has the method
                words.append(value)
        return ", ".join(words)

    @property
    def function_code(self) -> str:
        """The function's name in code, such as "nsp.denoise"; "function" if none would work.

        That is so for a lambda or a decorated function. A function from outside this package gets
        its bare name.
        """
        function = self.function
        is_ours = getattr(function, "__module__", "").startswith("napari_sparsify")
        name = getattr(function, "__qualname__" if is_ours else "__name__", "")
        is_wrapped = hasattr(function, "__wrapped__")
        if is_wrapped or not name.replace(".", "").isidentifier():
            return "function"
        return f"nsp.{name}" if is_ours else name

    @property
    def arguments_code(self) -> str:
        """The arguments as Python code, without `progress`."""
        positional = [as_code(value, name) for name, value in self._positional()]
        named = [f"{k}={as_code(v, k)}" for k, v in self.kwargs.items() if k != "progress"]
        return ", ".join(positional + named)

    @property
    def code(self) -> str:
        """The whole call as a Python expression."""
        return f"{self.function_code}({self.arguments_code})"


def as_code(value: Any, name: str) -> str:
    """Return Python code for an argument's `value`, or its `name` if it has no literal form."""
    if isinstance(value, Input | Call):
        return value.code
    if isinstance(value, Outline):
        named = f", {value.name!r}" if value.name else ""
        return f"nsp.Outline({value.corners!r}, {value.at!r}{named})"
    if isinstance(value, list | tuple):
        items = ", ".join(as_code(item, name) for item in value)
        if isinstance(value, list):
            return f"[{items}]"
        return f"({items},)" if len(value) == 1 else f"({items})"
    if isinstance(value, Path | np.generic):
        value = str(value) if isinstance(value, Path) else value.item()
    literal = value is None or isinstance(value, str | int | float | slice)
    return repr(value) if literal else name
