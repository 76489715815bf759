"""Times as people type them: "baseline", "d7", "2 weeks", "V3" and dates."""

import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from octa_rt.core.errors import InputError
from octa_rt.study.typed_table import UNKNOWN, letters, meaning_of, plain

_UNITS = {
    "seconds": "sec secs second seconds",
    "minutes": "min mins minute minutes",
    "hours": "h hr hrs hour hours hpi",
    "days": "d day days dpi dpo dps pod pnd",
    "weeks": "w wk wks week weeks wpi",
    "months": "m mo mos mth mths month months",
    "years": "y yr yrs year years",
}
_DAYS = dict(zip(_UNITS, (1 / 86400, 1 / 1440, 1 / 24, 1, 7, 365.25 / 12, 365.25), strict=True))
_COUNTERS = {"visit": "v visit s session t tp time timepoint point fu followup follow up"}
_BASELINE = {"baseline", "bl", "bsl", "base"}
_EARLIER = _BASELINE | {
    "pre",
    "before",
    "preop",
    "pretreatment",
    "prestroke",
    "screening",
    "start",
    "initial",
}
_LAST = {"final", "end", "endpoint", "terminal", "last"}

_SINCE = re.compile(r"(?<=\w )(post|after|since|from)\b.*|(?<=days )(of|on)\b.*|(?<=weeks )(of|on)\b.*")
_QUALIFIED = re.compile(r".+ (?=(day|week|month|visit|session|time ?point) ?$)")
"""Any kind of day is a day, as "Post-op day" is."""
_TIME_WORDS = {
    "time",
    "times",
    "timepoint",
    "timepoints",
    "tp",
    "visit",
    "visits",
    "session",
    "followup",
    "follow",
}
_FILLERS = {
    "label",
    "study",
    "imaging",
    "elapsed",
    "point",
    "up",
    "no",
    "nr",
    "number",
    "id",
    "name",
    "of",
    "in",
    "s",
}

NUMBER = re.compile(r"[+-]?(?:\d+(?:[.,]\d+)?|(?<![\w.])[.,]\d+)(?:[eE][+-]\d+)?")
_CLOCK = re.compile(r"(^|[ T])\d\d?:\d\d[\d:.]* ?([ap]m)?(Z|[+-]\d\d:?\d\d)?$", re.IGNORECASE)
_DATE_ORDERS = ("%d %m", "%m %d")
_PLAIN_DATES = (
    "%Y %m %d",
    "%Y%m%d",
    *(f"{day} {year}" for day in ("%d %b", "%d %B", "%b %d", "%B %d") for year in ("%Y", "%y")),
)
_EXCEL_ZERO = datetime(1899, 12, 30).toordinal()


class Moment(NamedTuple):
    """They sort by time, and are equal for one time however it was spelled."""

    stage: int
    """0 before the numbered times, 1 among them, and 2 after them."""

    number: float
    """In the column's unit. For a word, its place in the table."""

    is_after: bool = True
    """False for "day 0 pre", which comes before "day 0"."""


class CellError(InputError):
    """Completes "Line 3 of groups.csv ..." for the cell of that `index`."""

    def __init__(self, index: int, message: str) -> None:
        super().__init__(message)
        self.index = index


def words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())


def unit_in(text: str) -> str | None:
    return next(filter(None, (meaning_of(_UNITS, word) for word in words(text))), None)


def is_time_heading(heading: str) -> bool:
    """Such as "Day", "Time (weeks)", "days_post_stroke" and "Scan date", but not "Anaesthesia time"."""
    if {"birth", "born"} & {*(said := _SINCE.sub("", " ".join(words(heading)))).split()}:
        return False
    own = set(_QUALIFIED.sub("", said).split()) - _FILLERS
    if "date" in own or letters(heading) in ("scandate", "examdate", "datetime", "timestamp", "t"):
        return True
    own -= set() if "time" in own else {"scan"}
    # A batch's table has "seconds", and a lone letter may be anything.
    is_telling = any(len(word) > 1 and word != "seconds" for word in own)
    return is_telling and all(word in _TIME_WORDS or unit_in(word) for word in own)


def are_dates(heading: str, cells: Sequence[str]) -> bool:
    sample = [without_clock(cell) for cell in cells[:9] if not cell.isdecimal()]
    return "date" in heading.casefold() or any(_day(cell, order) for cell in sample for order in _DATE_ORDERS)


def without_clock(cell: str) -> str:
    """A date counts by its day, since the scans of one visit are minutes apart."""
    return _CLOCK.sub("", cell)


def read_dates(cells: Sequence[str]) -> list[int]:
    """As `date.toordinal` numbers them."""
    _check_filled(cells)
    readings = [[_day(without_clock(cell), order) for cell in cells] for order in _DATE_ORDERS]
    best = min(readings, key=lambda days: days.count(0))
    if 0 in best:
        raise CellError(
            at := best.index(0), f"has {cells[at]!r} where a date belongs. Write it like 2026-03-31."
        )
    for at, (cell, *days) in enumerate(zip(cells, *readings, strict=True)):
        # Those who write dates with points put the day first.
        if days[0] != days[1] and 0 not in readings[0] + readings[1] and "." not in cell:
            raise CellError(
                at,
                f"has the date {cell!r}, whose day and month could be either way round. Write it like 2026-03-31.",
            )
    return best


def read_moments(heading: str, cells: Sequence[str]) -> tuple[list[Moment], str]:
    """Each cell's time, and the unit of its number, which is empty if none is stated."""
    _check_filled(cells)
    texts = [plain(cell) for cell in cells]
    numbered = [text for text in texts if NUMBER.search(text)]
    worded = [text for text in numbered if not NUMBER.fullmatch(text)]
    if worded and all(re.search(r"[^\W\d_]-\d", text) for text in worded):  # As in day-0 and day-7.
        texts = [re.sub(r"(?<=[^\W\d_])-", " ", text) for text in texts]
    units = [unit_in(text) if NUMBER.search(text) else None for text in texts]
    if {"hours", "minutes"} & {*units, unit_in(heading)} and not {"days", "weeks", "years"} & {*units}:
        units = ["minutes" if "m" in words(text) else unit for text, unit in zip(texts, units, strict=True)]
    stated = [unit for unit in _UNITS if unit in units]
    unit = unit_in(heading) or (stated[0] if stated else "")
    moments, places = [], dict[Hashable, int]()
    spellings, series = dict[Moment, set[str]](), set[str]()
    for at, (text, own) in enumerate(zip(texts, units, strict=True)):
        said, numbers = set(words(NUMBER.sub(" ", text))), NUMBER.findall(text)
        is_earlier = bool(said & _EARLIER) and not said & {"post", "after"}
        if not numbers or (is_earlier and not own):
            stage = 0 if is_earlier else 2 if said & _LAST else 1
            name = "baseline" if letters(text) in _BASELINE else letters(text)
            moments.append(Moment(stage, places.setdefault(name, len(places))))
            is_clear = stage != 1 or not numbered
        else:
            number = float(numbers[0].replace(",", ".")) * (_DAYS[own] / _DAYS[unit] if own else 1)
            moments.append(Moment(1, round(-abs(number) if is_earlier else number, 6), not is_earlier))
            rest = (
                {word for word in said if not unit_in(word)}
                - _EARLIER
                - {"post", "after", "st", "nd", "rd", "th"}
            )
            rest = {word for word in rest if not meaning_of(_COUNTERS, word)}
            series |= set() if own else rest
            # "Day 7 am" is not "day 7 pm", E18 is not after P7, and 7 among hours and days could be either.
            is_clear = (
                len(numbers) == 1 and spellings.setdefault(moments[-1], rest) == rest and len(series) < 2
            )
            is_clear &= bool(said or NUMBER.fullmatch(text.strip("#.")))  # (1) and 1- may be negative.
            if not own and number and stated:
                is_clear &= not said and (len(stated) == 1 or bool(unit_in(heading)))
        if not is_clear:
            raise CellError(
                at,
                f"has the time {cells[at]!r}, whose place among the others is not clear. Write each time as a number "
                "with its unit, such as d7, or as baseline.",
            )
    return moments, unit


def _check_filled(cells: Sequence[str]) -> None:
    for at, cell in enumerate(cells):
        if cell.casefold() in UNKNOWN or re.fullmatch(r"#.+[!?]", cell):  # Or a spreadsheet's error.
            raise CellError(at, "has no time. Fill it in, or remove the line.")


def _day(cell: str, order: str) -> int:
    """The day's number, or 0."""
    if re.fullmatch(r"\d{5}([.,]\d+)?", cell):  # A spreadsheet's date that has lost its format.
        return _EXCEL_ZERO + int(cell[:5])
    parts = " ".join(re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", cell)))
    for form in (*_PLAIN_DATES, f"{order} %Y", f"{order} %y"):
        with suppress(ValueError):
            return datetime.strptime(parts, form).toordinal()
    return 0
