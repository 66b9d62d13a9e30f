"""Refuse a column whose type hides what it holds. Nothing is parsed: the user converts it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from posfn._columns.frames import RawColumn

FEW_LABELS = 20  #: so many are a fair category, whatever they look like
MOSTLY = 0.8
_LONGEST, _ENOUGH = 60, 2_000  # characters of an entry, and distinct entries, that are looked at

_MONEY = r"(?:[a-z]{0,3}[$¢-¥₠-⃀]|usd|eur|gbp|chf|jpy|cny|inr|cad|aud|sek|nok|dkk|rs\.?|kr\.?)"
_SIGN = r"[-+−–—(<>≤≥~≈±='\s]*+"
_AMOUNT = r"(?:\d(?:[\d,.'’_ ]*\d)?+\.?|[.,]\d++)(?:e[-+−]?\d++)?"
_LEAD = rf"{_SIGN}{_MONEY}?{_SIGN}"
_WORD = r"[^\W\d_]++"
_MONTH_NAME = (
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:r?uary|ch|il|e|y|ust|t|t?ember|ober)?"
)
_YEAR, _MONTH, _DAY = r"(?:1[89]|2[01])\d\d", r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_CLOCK = r"\d\d?:\d\d"
_GAP = rf"(?:\W*+{_WORD}){{0,3}}\W*+"  # a weekday, a month in any language, "th of", or "Q"

_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?"
    rf"|\d\d?[- ][a-z]{{3,9}}[- ,]+\d{{2,4}}|[a-z]{{3,9}}\.? \d\d?,? \d{{4}})([t ,]+{_CLOCK}.*)?"
)
_LOOSE_DATE = re.compile(
    rf"{_GAP}(\d\d?(?!\d){_GAP}){{1,5}}{_YEAR}(\D.*)?"  # the year comes last
    rf"|(fy ?)?{_YEAR}(?!\d){_GAP}\d\d?(\D.*)?|{_YEAR}{_MONTH}{_DAY}[t _-]\d.*"  # or first
    rf"|{_GAP}{_YEAR}\W*{_MONTH_NAME}|(\w+\W+)?{_MONTH_NAME}\W*\d{{1,4}}(st|nd|rd|th)?(\W.*)?"
    rf"|\d\d?\W*{_MONTH_NAME}\W*(\d\d)?(\W.*)?"
)
_TIME = re.compile(rf"(-?\d+ days?,? \+?)?-?\d*{_CLOCK}.{{0,20}}|pt?(\d[\d.]*+[dhms]t?)+")
_NUMBER = re.compile(rf"{_LEAD}{_AMOUNT}\s*(?:[%‰]|{_MONEY})?[-)]?")
# A dash between numbers makes a band, such as "25-29 years", and bands are labels.
_QUANTITY = re.compile(rf"{_LEAD}(?:{_AMOUNT}(?!\s*(?:[-–]|to )\s*\d)\D{{0,16}}+){{1,4}}")
_UNITS = 4  # as in "k", "m" and "bn", or "h" and "min". Seats such as "12F" have more letters

_PACKED_DATE = re.compile(
    rf"{_YEAR}{_MONTH}({_DAY}(([01]\d|2[0-3])([0-5]\d){{0,2}})?)?"
    rf"|([1-9]|[12]\d|3[01]){_MONTH}{_YEAR}|([1-9]|1[0-2]){_DAY}{_YEAR}"
)
_LEAST_PACKED = 180_001
# Any number may count days or seconds, so the name must say so too. The spans are 1980 to 2040.
_DAY_NAME = re.compile(r"day|(.* )?date( .*)?")
_MOMENT_NAME = re.compile(r"(.* )?(date|time|datetime|timestamp|ts|epoch)( .*)?|.* at")
_COUNTS = (
    ("a spreadsheet's days", _DAY_NAME, 29_221, 51_136),
    ("seconds from 1970", _MOMENT_NAME, 3.2e8, 2.2e9),
    ("milliseconds from 1970", _MOMENT_NAME, 3.2e11, 2.2e12),
)

# What pandas, polars, R and Spark call a column that was saved with no name.
_NAMELESS = re.compile(r"(unnamed: 0(\.\d+)?|\.\.\.1|_c0|__index_level_0__|_duplicated_0)?")
_COUNTER = re.compile(r"index|level_0|id|#|no\.?|row[ _.]?(names?|id|index|n[or]|num(ber)?)?")


def _commonest_units(texts: list[str]) -> list[str]:
    """Return the texts that are amounts, of the few units that most of them share."""
    words = {text: set(re.findall(_WORD, text)) for text in texts if _QUANTITY.fullmatch(text)}
    counts = Counter(word for each in words.values() for word in sorted(each))
    units = {word for word, _ in counts.most_common(_UNITS)}
    return [text for text, each in words.items() if each <= units]


def _matching(pattern: re.Pattern[str]) -> Callable[[list[str]], list[str]]:
    return lambda texts: list(filter(pattern.fullmatch, texts))


# What text may stand for, which entries look so, and how many of those may still be labels.
_DISGUISES = (
    ("dates", _matching(_DATE), 2),
    ("numbers", _matching(_NUMBER), FEW_LABELS // 2),
    ("dates", _matching(_LOOSE_DATE), FEW_LABELS),
    ("times", _matching(_TIME), FEW_LABELS),
    ("quantities", _commonest_units, FEW_LABELS),
)
_CONVERSIONS = {"times": "times of day or durations", "quantities": "numbers in one unit"}


def _spread(items: Any) -> Any:
    return items[:: -(-len(items) // _ENOUGH)]


def are_few(n_labels: int, n_rows: int, most: int = FEW_LABELS) -> bool:
    """Tell whether labels make a category. In a short table any column has few, so they repeat."""
    return n_labels <= min(most, max(n_rows // 2, 4))


def check_text(title: str, distinct: list[str], n_rows: int, way_out: str) -> None:
    """Refuse text that is mostly dates, times or amounts, unless it has few `distinct` values."""
    sample = _spread(distinct)
    # The normal form has plain spaces and digits for no-break and wide ones.
    spelt = {unicodedata.normalize("NFKC", text).strip().lower(): text for text in sample}
    short = [text for text in spelt if len(text) <= _LONGEST]
    for kind, select, most in _DISGUISES:
        alike = select(short)
        if len(alike) > MOSTLY * len(spelt) and not are_few(len(alike), n_rows, most):
            shown = distinct if kind == "numbers" else [spelt[alike[0]]]
            odd = (text for text in shown if not re.fullmatch(r"[-+]?[\d.]+", text))
            raise ValueError(
                f"{title} holds {kind} stored as text, such as {next(odd, spelt[alike[0]])!r}. "
                f"Convert it to {_CONVERSIONS.get(kind, kind)}. {way_out}"
            )


def _whole_numbers(column: RawColumn) -> Any:
    """Return the entries that are present, if they are all whole and not negative."""
    values = column.values[np.isfinite(column.values)]
    are_whole = len(values) and values.min() >= 0 and (values == np.floor(values)).all()
    return values if are_whole else values[:0]


def check_packed_dates(column: RawColumn, way_out: str) -> None:
    """Refuse whole numbers that spell dates, such as 20230819, which jump at each month's end."""
    if not np.any(column.values >= _LEAST_PACKED) or not len(values := _whole_numbers(column)):
        return
    texts = [f"{value:.0f}" for value in _spread(np.unique(values))]
    alike = list(filter(_PACKED_DATE.fullmatch, texts))
    if len(alike) > max(FEW_LABELS // 2, MOSTLY * len(texts)):
        raise ValueError(
            f"{column.title} holds dates stored as whole numbers, such as {alike[0]}. Convert it "
            f"to dates, by way of text. {way_out}"
        )


def check_counted_dates(column: RawColumn, way_out: str) -> None:
    """Refuse dates that are kept as a count of days or seconds, in which no cycle is looked for."""
    name = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+", str(column.name))).lower()
    for unit, pattern, low, high in _COUNTS:
        if not pattern.fullmatch(name):
            continue
        distinct = np.unique(column.values[~column.is_missing])
        if len(distinct) > FEW_LABELS // 2 and low <= distinct[0] and distinct[-1] <= high:
            raise ValueError(
                f"{column.title} holds dates stored as {unit}, such as {distinct[0]:.0f}. Convert "
                f"it to dates, naming that unit. {way_out}"
            )


def check_converted_dates(column: RawColumn, way_out: str) -> None:
    """Refuse what pandas makes of numbers such as 20230819 by default: so many nanoseconds."""
    if column.values.dtype != "M8[ns]":
        return
    ticks = column.values[~column.is_missing].view(np.int64)
    if len(ticks) and ticks.max() < min(2 * int(ticks.min()), 86_400e9) and np.any(ticks % 1_000):
        raise ValueError(
            f"{column.title} holds only moments of 1 January 1970, as if numbers such as "
            f"{ticks[0]} were read as nanoseconds. Convert those to dates again, by way of "
            f"text or naming their unit. {way_out}"
        )


def check_row_counter(column: RawColumn, way_out: str) -> None:
    """Refuse a saved index, which leaks the target of a sorted file and means nothing in the next.

    Only its name tells it from a time step, since the rows may have been shuffled and split.
    """
    name = column.name.strip().lower() if isinstance(column.name, str) else "?"
    is_nameless = bool(_NAMELESS.fullmatch(name))
    if not (is_nameless or _COUNTER.fullmatch(name)):
        return
    count = len(distinct := np.unique(values := _whole_numbers(column)))
    if count <= FEW_LABELS // 2:
        return
    # An "index" may be of prices, and an "id" a patient's. Those have wide gaps, or repeat.
    if is_nameless or (count == len(values) and np.ptp(distinct) < 3 * count):
        raise ValueError(
            f"{column.title} looks like a row counter that was saved with the table. Drop it, or "
            f"read it as the index. {way_out}"
        )
