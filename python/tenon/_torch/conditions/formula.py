"""Integer formulas over sizes, in a form in which equal ones are mostly written alike.

A truth value is 0 or 1.
"""

from __future__ import annotations

import ast
import functools
import math
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

Bounds: TypeAlias = tuple[float, float]
ANY_SIZE: Bounds = (0, math.inf)
ANY_INTEGER: Bounds = (-math.inf, math.inf)


@dataclass(frozen=True, order=True)
class Atom:
    """A function of formulas, or else a symbol within its limits."""

    name: str
    operands: tuple[Formula, ...] = ()
    limits: Bounds = ANY_SIZE


@dataclass(frozen=True, order=True)
class Formula:
    """A sum of products of atoms, each with a coefficient."""

    terms: tuple[tuple[tuple[Atom, ...], int], ...]

    def __add__(self, other: Formula | int) -> Formula:
        total = Counter(dict(self.terms))
        total.update(dict(formula(other).terms))
        return polynomial(total)

    def __mul__(self, other: Formula | int) -> Formula:
        total: Counter[tuple[Atom, ...]] = Counter()
        for left, a in self.terms:
            for right, b in formula(other).terms:
                total[tuple(sorted(left + right))] += a * b
        return polynomial(total)

    def __neg__(self) -> Formula:
        return self * -1

    def __sub__(self, other: Formula | int) -> Formula:
        return self + -formula(other)

    @property
    def is_number(self) -> bool:
        return not any(atoms for atoms, _ in self.terms)

    @property
    def offset(self) -> int:
        return dict(self.terms).get((), 0)

    def parts(self) -> Iterator[Formula]:
        """Itself, and the operands of its functions at any depth."""
        yield self
        for atoms, _ in self.terms:
            for atom in atoms:
                for operand in atom.operands:
                    yield from operand.parts()

    def symbols(self) -> set[str]:
        atoms = (atom for part in self.parts() for term, _ in part.terms for atom in term)
        return {atom.name for atom in atoms if not atom.operands}

    def bounds(self) -> Bounds:
        low: float = 0
        high: float = 0
        for atoms, coefficient in self.terms:
            start: Bounds = (coefficient, coefficient)
            term = functools.reduce(times, map(bounds_of, atoms), start)
            low, high = low + term[0], high + term[1]
        return low, high

    def given(self, sizes: Mapping[str, Formula]) -> Formula:
        """With other formulas in the place of some symbols."""
        total = formula(0)
        for atoms, coefficient in self.terms:
            term = formula(coefficient)
            for atom in atoms:
                if atom.operands:
                    term *= FUNCTIONS[atom.name](*(each.given(sizes) for each in atom.operands))
                else:
                    term *= sizes.get(atom.name, formula(atom))
            total += term
        return total


def polynomial(terms: Mapping[tuple[Atom, ...], int]) -> Formula:
    return Formula(tuple(sorted(term for term in terms.items() if term[1])))


def formula(value: Formula | Atom | int) -> Formula:
    if isinstance(value, Atom):
        low, high = bounds_of(value)
        return formula(int(low)) if low == high else polynomial({(value,): 1})
    return value if isinstance(value, Formula) else polynomial({(): int(value)})


def symbol(name: str, limits: Bounds = ANY_SIZE) -> Formula:
    return formula(Atom(name, (), limits))


def times(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def bounds_of(atom: Atom) -> Bounds:
    if not atom.operands:
        return atom.limits
    (low, high), *rest = (operand.bounds() for operand in atom.operands)
    if atom.name == "positive":
        return int(low > 0), int(high > 0)
    if atom.name == "zero":
        return int(low == high == 0), int(low <= 0 <= high)
    other_low, other_high = rest[0]
    if atom.name == "min":
        return min(low, other_low), min(high, other_high)
    if atom.name == "max" or (atom.name == "broadcast" and min(low, other_low) > 0):
        return max(low, other_low), max(high, other_high)
    if atom.name == "broadcast":
        return 0, max(high, other_high)
    if other_low <= 0:
        return ANY_INTEGER
    if atom.name == "mod":
        return (low, high) if low >= 0 and high < other_low else (0, other_high - 1)
    corners = [x if math.isinf(x) else x // y for x in (low, high) for y in rest[0]]
    return min(corners), max(corners)


def floordiv(a: Formula, b: Formula) -> Formula:
    if not b.is_number or b.offset <= 0:
        return formula(Atom("floordiv", (a, b)))
    whole = polynomial({t: c // b.offset for t, c in a.terms if not t or c % b.offset == 0})
    return whole + formula(Atom("floordiv", (a - whole * b, b)))


def mod(a: Formula, b: Formula) -> Formula:
    if b.is_number and b.offset > 0:
        a = polynomial({atoms: coefficient % b.offset for atoms, coefficient in a.terms})
    return formula(Atom("mod", (a, b)))


def minimum(a: Formula, b: Formula) -> Formula:
    low, high = (a - b).bounds()
    return a if high <= 0 else b if low >= 0 else formula(Atom("min", tuple(sorted((a, b)))))


def maximum(a: Formula, b: Formula) -> Formula:
    low, high = (a - b).bounds()
    return b if high <= 0 else a if low >= 0 else formula(Atom("max", tuple(sorted((a, b)))))


def broadcast(a: Formula, b: Formula) -> Formula:
    for one, other in ((a, b), (b, a)):
        if one in (other, formula(1)):
            return other
    for one in (a, b):
        if one.is_number:
            return one
    return formula(Atom("broadcast", tuple(sorted((a, b)))))


def negation(truth: Formula) -> Formula:
    return -truth + 1


def starts_negative(a: Formula) -> bool:
    return bool(a.terms) and a.terms[-1][1] < 0


def is_zero(a: Formula) -> Formula:
    low, high = a.bounds()
    if (low, high) == (0, 1):
        return negation(a)
    divisor = math.gcd(*(coefficient for atoms, coefficient in a.terms if atoms)) or 1
    if a.offset % divisor:
        return formula(0)
    divisor *= -1 if starts_negative(a) else 1
    return formula(Atom("zero", (polynomial({t: c // divisor for t, c in a.terms}),)))


def is_positive(a: Formula) -> Formula:
    if not a.is_number and starts_negative(a):
        return negation(is_positive(-a + 1))
    if a.bounds()[0] == 0:
        return negation(is_zero(a))
    return formula(Atom("positive", (a,)))


FUNCTIONS: dict[str, Callable[..., Formula]] = {
    "floordiv": floordiv,
    "mod": mod,
    "min": minimum,
    "max": maximum,
    "broadcast": broadcast,
    "zero": is_zero,
    "positive": is_positive,
}
SIGNS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}


def parse(text: str, named: Callable[[str], Formula]) -> Formula:
    """Reads a size as Tenon prints it."""

    def read(node: ast.expr) -> Formula:
        match node:
            case ast.Constant(value=str(name)):
                return named(name)
            case ast.Constant(value=int(number)):
                return formula(number)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -read(operand)
            case ast.BinOp(left=left, op=sign, right=right):
                result: Formula = SIGNS[type(sign)](read(left), read(right))
                return result
            case ast.Call(func=ast.Name(id=name), args=operands):
                return functools.reduce(FUNCTIONS[name], map(read, operands))
        raise ValueError(f"{text!r} is no size")

    # A symbol may be named like one of Python's keywords.
    quoted = re.sub(r"(?<!\w)[#A-Za-z_]\w*(?![\w(])", lambda name: repr(name[0]), text)
    return read(ast.parse(quoted, mode="eval").body)
