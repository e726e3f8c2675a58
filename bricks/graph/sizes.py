"""Symbolic sizes: integer polynomials in a normal form, so that equal sizes compare equal.

The unknowns are symbols and three functions of other sizes: ``max(x, 0)``, floor division and a choice. ``min``,
``max`` and ``%`` are written with those, which lets ``n * (i // n) + i % n`` cancel to ``i`` by plain algebra. A size
with no unknowns is an ``int``. The compiler uses the same arithmetic for array indices.

A formula may reach one call by exponentially many paths, so whatever walks it must visit each call once.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

_serial = itertools.count()


class Atom:
    """An unknown in a polynomial. Atoms are ordered by age, which is the same in every process."""

    __slots__ = ("__weakref__", "nonnegative", "serial", "symbols")
    symbols: frozenset[Symbol]

    def __init__(self, nonnegative: bool) -> None:
        self.serial = next(_serial)
        self.nonnegative = nonnegative

    def __hash__(self) -> int:
        return self.serial

    def __lt__(self, other: Atom) -> bool:
        return self.serial < other.serial

    @property
    def size(self) -> Size:
        return Size({(self,): 1})


class Symbol(Atom):
    """An integer that is known only when a function runs."""

    __slots__ = ("name",)

    def __init__(self, name: str, nonnegative: bool = True) -> None:
        super().__init__(nonnegative)
        self.name = name
        self.symbols = frozenset([self])

    def __reduce__(self) -> tuple[Any, ...]:
        return Symbol, (self.name, self.nonnegative)

    def __repr__(self) -> str:
        return self.name


class Call(Atom):
    """``positive(x)``, ``floor_divide(x, y)`` or ``choose(c, x, y)``, where algebra can take it no further."""

    __slots__ = ("arguments", "depth", "function")

    def __init__(self, function: Callable[..., Dim], arguments: tuple[Dim, ...]) -> None:
        super().__init__(function is positive or all(map(is_nonnegative, arguments[-2:])))
        self.function, self.arguments = function, arguments
        self.symbols = symbols_of(*arguments)
        inner = (atom for size in arguments for atoms, _ in terms_of(size) for atom in atoms)
        self.depth: int = 1 + max((atom.depth for atom in inner if isinstance(atom, Call)), default=0)

    def __reduce__(self) -> tuple[Any, ...]:
        return _call, (self.function, *self.arguments)

    def __repr__(self) -> str:
        if self.depth > 3:
            return f"size#{self.serial}"
        spelling = {"positive": "max({}, 0)", "floor_divide": "({}) // ({})", "choose": "({1} if {0} else {2})"}
        return spelling[self.function.__name__].format(*self.arguments)


_calls: weakref.WeakValueDictionary[tuple[Any, ...], Call] = weakref.WeakValueDictionary()


def _call(function: Callable[..., Dim], *arguments: Dim) -> Call:
    return _calls.setdefault((function, *arguments), Call(function, arguments))


Monomial = tuple[Atom, ...]


class Size:
    """A sum of products of atoms with integer coefficients."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = tuple(sorted(terms.items(), key=lambda term: (-len(term[0]), term[0])))
        self._hash = hash(self.terms)

    def __reduce__(self) -> tuple[Any, ...]:
        return from_terms, (self.terms,)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.terms == other.terms

    def __add__(self, other: Dim) -> Dim:
        return self if other == 0 else from_terms(self.terms + terms_of(other))

    def __mul__(self, other: Dim) -> Dim:
        return self if other == 1 else from_terms((a + b, c * d) for a, c in self.terms for b, d in terms_of(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __repr__(self) -> str:
        return render(self, repr)


Dim = int | Size


def terms_of(size: Dim) -> tuple[tuple[Monomial, int], ...]:
    return size.terms if isinstance(size, Size) else (((), size),) if size else ()


def from_terms(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    total: dict[Monomial, int] = {}
    for atoms, coefficient in terms:
        key = tuple(sorted(atoms))
        total[key] = total.get(key, 0) + coefficient
    total = {atoms: coefficient for atoms, coefficient in total.items() if coefficient}
    return Size(total) if any(total) else total.get((), 0)


def render(size: Dim, name: Callable[[Any], str]) -> str:
    """Write a size as an expression, with ``name`` spelling its atoms."""
    text = ""
    for atoms, coefficient in terms_of(size):
        factors = [name(atom) for atom in atoms] + ([str(abs(coefficient))] * (abs(coefficient) != 1 or not atoms))
        text += ((" - " if coefficient < 0 else " + ") if text else "-" * (coefficient < 0)) + " * ".join(factors)
    return text or "0"


def symbols_of(*sizes: Dim) -> frozenset[Symbol]:
    return frozenset().union(*(atom.symbols for size in sizes for atoms, _ in terms_of(size) for atom in atoms))


def as_symbol(size: Dim) -> Symbol | None:
    """The symbol that this size consists of, if it is nothing more."""
    match terms_of(size):
        case [((Symbol() as symbol,), 1)]:
            return symbol
    return None


def is_nonnegative(size: Dim) -> bool:
    """Whether the size is certain to be at least zero."""
    return all(coefficient > 0 and all(atom.nonnegative for atom in atoms) for atoms, coefficient in terms_of(size))


def product(sizes: Iterable[Dim]) -> Dim:
    return math.prod(sizes)


def positive(size: Dim) -> Dim:
    """``max(size, 0)``."""
    if is_nonnegative(size):
        return size
    if is_nonnegative(-size):
        return 0
    match terms_of(size):
        case [((Call() as inner,), 1), ((), less)] if inner.function is positive:  # Here less is negative.
            return positive(inner.arguments[0] + less)
    if terms_of(size)[0][1] < 0:
        return size + _call(positive, -size).size
    return _call(positive, size).size


def choose(condition: Dim, a: Dim, b: Dim) -> Dim:
    """``a if condition else b``."""
    if isinstance(condition, int) or a == b:
        return a if condition else b
    return _call(choose, condition, a, b).size


def maximum(a: Dim, b: Dim) -> Dim:
    return b + positive(a - b)


def minimum(a: Dim, b: Dim) -> Dim:
    return a - positive(a - b)


def divide_terms(size: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    """Split ``size`` into ``quotient * divisor + rest``, moving over the terms that are plainly multiples."""
    if len(terms_of(divisor)) != 1:
        return (1, 0) if size == divisor != 0 else (0, size)
    ((factors, scale),) = terms_of(divisor)
    quotient, rest = [], []
    for atoms, coefficient in terms_of(size):
        if coefficient % scale == 0 and all(atoms.count(factor) >= factors.count(factor) for factor in factors):
            left = list(atoms)
            for factor in factors:
                left.remove(factor)
            quotient.append((tuple(left), coefficient // scale))
        else:
            rest.append((atoms, coefficient))
    return from_terms(quotient), from_terms(rest)


def floor_divide(size: Dim, divisor: Dim) -> Dim:
    """``size // divisor``. The callers rule out a zero divisor wherever the result matters."""
    if isinstance(size, int) and isinstance(divisor, int):
        return size // divisor if divisor else 0
    quotient, rest = divide_terms(size, divisor)
    if isinstance(rest, int) and (rest == 0 or isinstance(divisor, int)):
        return quotient + (rest and floor_divide(rest, divisor))
    return quotient + _call(floor_divide, rest, divisor).size


def ceil_divide(size: Dim, divisor: Dim) -> Dim:
    return floor_divide(size + divisor - 1, divisor)


def substitute(size: Dim, values: Mapping[Symbol, Dim]) -> Dim:
    """Put ``values`` in place of symbols. With a number for each symbol, the result is a number."""
    return _substitute(size, values, {})


def _substitute(size: Dim, values: Mapping[Symbol, Dim], known: dict[Call, Dim]) -> Dim:
    if isinstance(size, int) or not any(symbol in values for symbol in symbols_of(size)):
        return size

    def value(atom: Any) -> Dim:
        if not isinstance(atom, Call):
            return values.get(atom, atom.size)
        if atom not in known:
            known[atom] = atom.function(*[_substitute(argument, values, known) for argument in atom.arguments])
        return known[atom]

    return sum(coefficient * product(map(value, atoms)) for atoms, coefficient in size.terms)


def value_of(size: Dim, values: Mapping[Symbol, Dim]) -> int:
    """The number that a size comes to, given all of its symbols."""
    return size if isinstance(size, int) else _value_of(size, values, {})


def _value_of(size: Dim, values: Mapping[Any, Any], known: dict[Call, Any]) -> int:
    if isinstance(size, int):
        return size
    total = 0
    for atoms, term in size.terms:
        for atom in atoms:
            if isinstance(atom, Call):
                if atom not in known:
                    known[atom] = atom.function(*[_value_of(argument, values, known) for argument in atom.arguments])
                term *= known[atom]
            else:
                term *= values[atom]
        total += term
    return total


def slice_extent(length: Dim, start: Dim | None, stop: Dim | None, step: int) -> tuple[Dim, Dim]:
    """The first position and the number of items that Python's ``[start:stop:step]`` selects."""
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def position(bound: Dim) -> Dim:
        if is_nonnegative(bound):
            return minimum(bound, high)
        if isinstance(bound, int):
            return maximum(length + bound, low)
        return minimum(maximum(choose(positive(-bound), bound + length, bound), low), high)

    first = (low if step > 0 else high) if start is None else position(start)
    last = (high if step > 0 else low) if stop is None else position(stop)
    if step > 0 and (start is None or is_nonnegative(start)) and (stop is None or (isinstance(stop, int) and stop < 0)):
        # Trimming the ends mentions the length once, so a chain of such slices comes to one short formula.
        trimmed = (start or 0) - (stop or 0)
        return first, ceil_divide(length if trimmed == 0 else positive(length - trimmed), step)
    span = last - first if step > 0 else first - last
    # Clamped bounds can cross only if both were given.
    return first, ceil_divide(span if start is None or stop is None else positive(span), abs(step))
