"""Sizes that vary from one run of a program to the next, and arithmetic on them."""

import collections
import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from .._errors import invalid
from .._scalars import as_int, as_list, plain, refusal

# A product of factors, in order. Each is a size's name, or a quotient's formula.
_Monomial: TypeAlias = tuple[str, ...]
_Terms: TypeAlias = dict[_Monomial, int]
_Bounds: TypeAlias = tuple[int, int]

_LONGEST_NAME = 64


class Size:
    """From `ProgramBuilder.size`. It goes wherever a number of a shape, a slice or an index does.

    `+`, `-`, `*`, `//` and `%` give others. `==` says whether two are the same formula.
    """

    __array_ufunc__ = None  # Has NumPy leave `np.int64(2) * size` to this.

    def __init__(self, sizes: "Sizes", terms: _Terms) -> None:
        self._sizes = sizes
        self._terms = terms

    @property
    def at_most(self) -> int:
        """No run makes it larger."""
        return self._bounds()[1]

    def __repr__(self) -> str:
        """The formula, as the server reads it."""
        text = ""
        for monomial in sorted(self._terms, key=_rank, reverse=True):
            weight = self._terms[monomial]
            factors = [str(abs(weight))] * (abs(weight) != 1 or not monomial) + list(monomial)
            text += f" {'-' if weight < 0 else '+'} {' * '.join(factors)}"
        return text[3:] if text[1] == "+" else f"-{text[3:]}"

    def __eq__(self, other: object) -> bool:
        same = isinstance(other, Size) and other._sizes is self._sizes
        return same and self._terms == self._terms_of(other)

    def __hash__(self) -> int:
        return hash(frozenset(self._terms.items()))

    def __add__(self, other: object) -> Any:
        if (terms := self._terms_of(other)) is None:
            return NotImplemented
        return self._sum([*self._terms.items(), *terms.items()])

    def __mul__(self, other: object) -> Any:
        if (terms := self._terms_of(other)) is None:
            return NotImplemented
        return self._sum(
            (tuple(sorted(left + right)), a * b)
            for left, a in self._terms.items()
            for right, b in terms.items()
        )

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: object) -> Any:
        return NotImplemented if self._terms_of(other) is None else -(-self + other)

    def __rsub__(self, other: object) -> Any:
        return -self + other

    def __floordiv__(self, other: object) -> Any:
        divisor = other if isinstance(other, Size) else as_int("the divisor", other, low=1)
        if (quotient := exact_quotient(self, divisor)) is not None:
            return quotient
        if isinstance(divisor, Size):
            raise invalid(f"{self} is no multiple of {divisor}; divide by a number instead")
        return self._sizes._quotient(self, divisor)

    def __rfloordiv__(self, other: object) -> Any:
        if other != 0:
            raise invalid(f"{other} is no multiple of {self}; divide by a number instead")
        return 0

    def __mod__(self, other: object) -> Any:
        return self - self // other * other

    def __rmod__(self, other: object) -> Any:
        return other - self.__rfloordiv__(other) * self

    __radd__ = __add__
    __rmul__ = __mul__

    def _terms_of(self, other: object) -> _Terms | None:
        if isinstance(other, Size):
            self._sizes.are_among([other])
            return other._terms
        number = plain(other)
        return {(): number} if type(number) is int else None

    def _sum(self, terms: Iterable[tuple[_Monomial, int]]) -> Any:
        """A plain number if nothing that varies is left."""
        total: _Terms = collections.Counter()
        for monomial, weight in terms:
            total[monomial] += weight
        total = {monomial: weight for monomial, weight in total.items() if weight}
        return Size(self._sizes, total) if any(total) else total.get((), 0)

    def _bounds(self) -> _Bounds:
        least = most = 0
        for monomial, weight in self._terms.items():
            ends = [weight]
            for factor in monomial:
                products = [end * bound for end in ends for bound in self._sizes._bounds[factor]]
                ends = [min(products), max(products)]
            least, most = least + min(ends), most + max(ends)
        return least, most


Extent: TypeAlias = int | Size


class Sizes:
    """One program's sizes, and what its views require of them."""

    def __init__(self) -> None:
        self.limits: dict[str, int] = {}
        self.requirements: dict[str, None] = {}  # Formulas that no run may make negative.
        self.formulas: dict[str, Size] = {}  # Of each size that is in a message.
        # Values at which to ask for an op's shapes. The first has each size at its largest, and the
        # second and third each small. Every other differs from the first in one size.
        self.probes: list[dict[str, int]] = [{}, {}, {}]
        # Indices of those with a size doubled, for an op that takes only multiples of something.
        self.spare_probes: list[int] = []
        self._bounds: dict[str, _Bounds] = {}
        self._quotients: dict[str, tuple[Size, int]] = {}

    def declare(self, name: str, at_most: int) -> Size:
        is_name = isinstance(name, str) and name.isidentifier() and name.isascii()
        if not is_name or len(name) > _LONGEST_NAME or name in self.limits:
            raise refusal("name", name, "a short ASCII identifier that no other size has")
        limit = self.limits[name] = as_int("at_most", at_most, low=1)
        for probe in self.probes:
            probe[name] = limit
        self.probes[1][name], self.probes[2][name] = limit * 3 // 11 | 1, 1
        self.probes.append(self.probes[0] | {name: min(limit * 5 // 8 | 1, limit - 1)})
        self.spare_probes.append(len(self.probes))
        self.probes.append(self.probes[0] | {name: 2 * limit})
        return self._factor(name, (0, limit))

    def name_unknown(self, values: Mapping[int, int]) -> Size:
        """For a size of an output that only the server can work out. `values` are by probe."""
        name = f"size.{len(self._bounds)}"
        for index, value in values.items():
            self.probes[index][name] = value
        return self._factor(name, (0, 2**63 - 1))

    def are_among(self, extents: Iterable[Extent]) -> bool:
        """Whether any of `extents` varies. It refuses another program's."""
        found = [extent for extent in extents if isinstance(extent, Size)]
        for size in found:
            if size._sizes is not self:
                raise invalid(f"the size {size} is another program's")
        return bool(found)

    def _quotient(self, dividend: Size, divisor: int) -> Size:
        formula, (least, most) = f"(({dividend}) / {divisor})", dividend._bounds()
        self._quotients[formula] = dividend, divisor
        return self._factor(formula, (least // divisor, most // divisor))

    def _factor(self, text: str, bounds: _Bounds) -> Size:
        self._bounds[text] = bounds
        return Size(self, {(text,): 1})


def _rank(monomial: _Monomial) -> tuple[int, _Monomial]:
    """An order that multiplying by any one monomial keeps."""
    return len(monomial), monomial[::-1]


def varies(extents: Iterable[object]) -> bool:
    return Size in map(type, extents)


def formula_of(extent: Extent) -> str:
    """For a message."""
    if isinstance(extent, Size):
        extent._sizes.formulas[str(extent)] = extent
    return str(extent)


def value_of(extent: Extent, values: Mapping[str, int]) -> int:
    """A KeyError if it depends on a size that `values` lacks."""
    if not isinstance(extent, Size):
        return extent

    def of_factor(factor: str) -> int:
        if quotient := extent._sizes._quotients.get(factor):
            return value_of(quotient[0], values) // quotient[1]
        return values[factor]

    return sum(w * math.prod(map(of_factor, monomial)) for monomial, w in extent._terms.items())


def as_line(extent: Extent) -> tuple[str, int, int] | None:
    """(name, a, b), if it is a * name + b."""
    terms = extent._terms if isinstance(extent, Size) else {}
    match [monomial for monomial in terms if monomial]:
        case [(name,)]:
            return name, terms[name,], terms.get((), 0)
    return None


def bounds_of(extent: Extent) -> _Bounds:
    return extent._bounds() if isinstance(extent, Size) else (extent, extent)


def exact_quotient(dividend: Extent, divisor: Extent) -> Any:
    """None unless one is a multiple of the other in every run."""
    if not isinstance(dividend, Size):
        if isinstance(divisor, Size):
            return 0 if dividend == 0 else None
        return None if dividend % divisor else dividend // divisor
    by = dividend._terms_of(divisor) or {}
    leading, quotient = max(by, key=_rank), 0
    rest: Any = dividend
    while rest != 0:
        terms = dividend._terms_of(rest) or {}
        monomial = max(terms, key=_rank)
        factors = collections.Counter(monomial)
        factors.subtract(leading)
        if min(factors.values(), default=0) < 0 or terms[monomial] % by[leading]:
            return None
        part = dividend._sum([(tuple(sorted(factors.elements())), terms[monomial] // by[leading])])
        quotient, rest = quotient + part, rest - part * divisor
    return quotient


def require(extent: Extent) -> bool:
    """Has the server refuse a run that makes `extent` negative. False if the largest run would."""
    if not isinstance(extent, Size):
        return extent >= 0
    if value_of(extent, extent._sizes.probes[0]) < 0:
        return False
    if extent._bounds()[0] < 0:
        extent._sizes.requirements[str(extent)] = None
    return True


def require_equal(a: Extent, b: Extent) -> bool:
    difference = a - b
    if isinstance(difference, Size) and value_of(difference, difference._sizes.probes[0]):
        return False
    return require(difference) and require(-difference)


def as_extent(name: str, value: object, low: int = 0) -> Any:
    if not isinstance(value, Size):
        return as_int(name, value, low)
    if not require(value):
        raise refusal(name, value, "a size that is not negative")
    return value


def as_extents(value: object) -> tuple[Any, ...]:
    return tuple(as_extent(f"shape[{i}]", size) for i, size in enumerate(as_list(value)))
