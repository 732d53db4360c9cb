"""Tells a model's context of plugins and passes, and writes a pipeline as its text."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import os
import re
import sys
import types
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ._bridge import describe_error
from ._definitions import (
    Configured,
    Function,
    Invariant,
    Operator,
    Pass,
    Step,
    required_parameters,
)
from ._diagnostics import IrError, UsageError
from ._loader import native
from ._lowerings import Lowering
from ._rules import Rule

PassLike: TypeAlias = "str | Function | Step | Configured | Repeat"
Passes: TypeAlias = "PassLike | Sequence[PassLike]"
Plugin: TypeAlias = (
    str | os.PathLike[str] | types.ModuleType | Step | Operator | Invariant | Lowering | Function
)
Plugins: TypeAlias = Plugin | Sequence[Plugin]


@dataclass(frozen=True)
class Repeat:
    """What `repeat` gives."""

    passes: tuple[PassLike, ...]
    max_rounds: int


def repeat(*passes: PassLike, max_rounds: int = 10) -> Repeat:
    """A step that runs the passes until they change nothing, or warns after `max_rounds`."""
    return Repeat(passes, max_rounds)


def each_plugin(plugins: Plugins) -> list[Plugin]:
    is_one = isinstance(plugins, str | bytes) or not isinstance(plugins, Iterable)
    return [plugins] if is_one else list(plugins)  # type: ignore[list-item, arg-type]


def spell_option(value: object) -> str:
    if isinstance(value, str):
        encoded = value.encode(errors="surrogateescape")
        return '"' + "".join(f"\\x{byte:02x}" for byte in encoded) + '"'
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spell_option, value))}]"
    if not isinstance(value, int | float) and not hasattr(value, "__float__"):
        raise TypeError(f"an option cannot be {value!r}")
    return str(value).lower()


def run_source(path: str) -> types.ModuleType:
    """Like a script, it can import its neighbours."""
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    stem = os.path.basename(path).removesuffix(".py")
    module = types.ModuleType(f"tenon_plugin_{stem}")
    module.__file__ = path
    sys.modules[module.__name__] = module  # where dataclasses and pickle look
    folder = os.path.dirname(os.path.abspath(path))
    sys.path.insert(0, folder)
    try:
        exec(code, vars(module))
    finally:
        sys.path.remove(folder)
    if folder not in sys.path:
        sys.path.append(folder)  # for imports inside its functions; last, to hide no package
    return module


def definitions_in(module: types.ModuleType) -> Iterator[Plugin]:
    for name, member in vars(module).items():
        if isinstance(member, Step | Operator | Invariant | Lowering):
            yield member
        elif (
            inspect.isfunction(member)
            and member.__module__ == module.__name__
            and not name.startswith("_")
            and not inspect.isgeneratorfunction(member)
            and required_parameters(member)[:1] in (["graph"], ["module"], ["model"])
            and required_parameters(member)[1:] in ([], ["context"])
        ):
            yield Pass(member, name=name)


class Registry:
    """A plugin's names last as long as the model. Those of a pipeline's functions are for a run."""

    def __init__(self, workspace: native.Workspace) -> None:
        self.workspace = workspace
        self.paths: list[bytes] = []
        self._plugged: dict[int, tuple[object, str]] = {}
        self._rule_names: dict[str, set[str]] = {}
        self._invariants: dict[str, Invariant] = {}

    def plug(self, plugin: Plugin) -> None:
        if isinstance(plugin, str | bytes | os.PathLike):
            self._load(os.fsdecode(plugin))
        elif isinstance(plugin, types.ModuleType):
            for definition in definitions_in(plugin):
                self.plug(definition)
        elif id(plugin) not in self._plugged:
            try:
                self._plugged[id(plugin)] = plugin, self._define(plugin)
            except IrError as error:
                raise UsageError(str(error)) from None

    def _load(self, path: str) -> None:
        if not path or "\0" in path:
            raise UsageError(f"plugins cannot be {path!r}")
        self.paths.append(os.fsencode(path))
        if path.endswith(".py"):
            self.plug(run_source(path))
        elif error := self.workspace.load_library(os.fsencode(path)):
            raise UsageError(error)

    def declare(self, path: bytes) -> None:
        if error := self.workspace.declare_operators(path):
            raise UsageError(error)

    def _define(self, plugin: object) -> str:
        """Returns the name that it takes in pipelines, if any."""
        if isinstance(plugin, Operator):
            self.workspace.define_operator(plugin._spec)
            return ""
        if isinstance(plugin, Lowering):
            self.workspace.define_lowering(plugin._spec)
            return ""
        if isinstance(plugin, Invariant):
            self._define_invariant(plugin, self._invariants)
            return ""
        step = step_of(plugin)
        if self._is_taken(step.name):
            raise UsageError(f"the pass {step.name!r} is registered twice")
        self._define_step(step.name, step, self._invariants)
        if isinstance(step, Rule):
            # No stock pass applies "plugins". It lets the command list the rule, and explain it.
            self.workspace.join_rule_group(step.group or "plugins", step._spec.rules)
        return step.name

    def _is_taken(self, name: str) -> bool:
        is_plugged = any(name == taken for _, taken in self._plugged.values())
        return is_plugged or name in ("none", "repeat") or self.workspace.is_name_of_others(name)

    def _define_invariant(self, invariant: Invariant, in_use: dict[str, Invariant]) -> None:
        if in_use.setdefault(invariant.name, invariant)._meaning != invariant._meaning:
            raise UsageError(f"two invariants are named {invariant.name!r}; give one a `name`")
        self.workspace.define_invariant(invariant._spec)

    def _define_step(self, name: str, step: Step, invariants: dict[str, Invariant]) -> None:
        for invariant in step._invariants:
            self._define_invariant(invariant, invariants)
        self.workspace.define_pass(name, step._spec)
        self._rule_names[name] = {each.name for each in step._spec.rules}

    def retire(self, names: list[str]) -> None:
        """Or a function that refers to the model would keep it until the garbage collector runs."""
        with contextlib.suppress(IrError):  # another thread has the model, so they stay
            for name in names:
                self.workspace.retire_pass(name)
                self._rule_names.pop(name, None)

    def pipeline(self, passes: Passes, defined: list[str]) -> str:
        """Defines the functions in it, and notes their names. One that is taken gets a "#2"."""
        named, invariants = dict(self._plugged), dict(self._invariants)

        def name_of(function: object) -> str:
            if id(function) not in named:
                step = step_of(function)
                base = re.sub(r'[\s,(){}\[\]="]', "_", step.name)
                used = {name for _, name in named.values()}
                choices = (f"{base}#{n}" if n > 1 else base for n in itertools.count(1))
                name = next(n for n in choices if n not in used and not self._is_taken(n))
                self._define_step(name, step, invariants)
                named[id(function)] = function, name
                defined.append(name)
            return named[id(function)][1]

        def spell(step: object) -> str:
            if isinstance(step, str | bytes):
                return os.fsdecode(step)
            if isinstance(step, Repeat):
                return f"repeat{{max={int(step.max_rounds)}}}({spell(step.passes)})"
            if isinstance(step, Configured):
                options = (f"{name}={spell_option(value)}" for name, value in step.options.items())
                return f"{name_of(step.step)}{{{','.join(options)}}}"
            if isinstance(step, Iterable) and not callable(step):
                return ",".join(map(spell, step)) or "none"
            return name_of(step)

        try:
            return spell(passes) or "none"
        finally:
            named.clear()  # `spell` is recursive, and so is freed late
            invariants.clear()

    def rule_path(self, name: str) -> str:
        """The library knows a rule that is in no group only by way of its pass."""
        for pass_name, rules in self._rule_names.items():
            if name in rules and not self._is_taken(name):
                return f"{pass_name}/{name}"
        return name


def step_of(what: object) -> Step:
    if isinstance(what, Step):
        return what
    if not callable(what):
        raise TypeError(f"a pass is a name, a function or a rule, not {what!r}")
    return Pass(what)


class CommandPlugins:
    """Loads each Python file that the command is given. Returns what went wrong, or ""."""

    def __init__(self) -> None:
        self._registry: Registry | None = None

    def __call__(self, workspace: native.Workspace, path: str) -> str:
        self._registry = self._registry or Registry(workspace)
        try:
            self._registry.plug(path)
        except (Exception, SystemExit) as error:
            message, file, line, _ = describe_error(error, path, 0)
            return f"{file}:{line}: {message}" if line and file == path else message
        return ""
