"""Read a scrape strictly, so that a test fails on what a real scraper might refuse or misread."""

from __future__ import annotations

import math
import re
from typing import Any, NoReturn

from ..metrics.custom import Exemplar, Metric, Sample
from ..metrics.model import SUFFIXES, TEXT_GAUGES, names_of
from ..metrics.names import MAX_EXEMPLAR_LENGTH
from ..text import encodable

QUOTED = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_NAME = r"[a-zA-Z_:][a-zA-Z0-9_:]*"
_LABEL_NAME = r"[a-zA-Z_][a-zA-Z0-9_]*"
_METADATA = re.compile(rf"# (HELP|TYPE|UNIT) ({_NAME}|{QUOTED})(?: (.*))?")
_LEADING_NAME = re.compile(rf"({_NAME})|\{{({QUOTED})(?=[,}}])")
_LABEL = re.compile(rf"({_LABEL_NAME}|{QUOTED})=({QUOTED})")
_NUMBER = re.compile(
    r"[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf(?:inity)?)|nan", re.I | re.A
)
# Most samples have no quoted name, escape, time or exemplar. One match reads those at half the cost.
_PLAIN_LABEL = rf'(?!__){_LABEL_NAME}="[^"\\]*"'
_PLAIN_SAMPLE = re.compile(rf"({_NAME})(\{{{_PLAIN_LABEL}(?:,{_PLAIN_LABEL})*\}})? ([0-9]+(?:\.[0-9]+)?)")
_PLAIN_PAIRS = re.compile(r'[{,]([^=]*)="([^"]*)"')
_ESCAPE = re.compile(r"\\(.?)")
_TEXT_SUFFIXES = set(SUFFIXES["histogram"]) - set(TEXT_GAUGES)
_TEXT_TYPES = ("counter", "gauge", "histogram", "summary", "untyped")


class ExpositionError(ValueError):
    """The text breaks its format. ``line`` counts from 1."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(line, cause)
        self.line = line
        self.cause = cause

    def __str__(self) -> str:
        return f"Line {self.line}: {self.cause}"


class Scrape(list[Metric]):
    """The families of a scrape, in order."""

    def value(self, name: str, labels: dict[str, str] | None = None, /, **more: str) -> float | None:
        """The value of the sample with this name and exactly these labels, or None."""
        wanted = {**(labels or {}), **more}
        return next((each.value for each in self.samples(name) if each.labels == wanted), None)

    def samples(self, name: str) -> list[Sample]:
        return [sample for family in self for sample in family.samples if sample.name == name]


def parse_metrics(text: str | bytes, content_type: str | None = None) -> Scrape:
    """Read text 0.0.4, text 1.0.0 or OpenMetrics 1.0, or raise ExpositionError.

    With no ``content_type``, text that has a ``# EOF`` line is OpenMetrics, and any other is text 1.0.0.
    """
    if isinstance(text, bytes):
        text = text.decode("utf-8", "surrogateescape")
    *lines, unfinished = text.split("\n")
    if content_type is None:
        parser = Parser(openmetrics="# EOF" in (*lines, unfinished), utf8=True)
    elif content_type.lower().startswith(("text/plain", "application/openmetrics-text")):
        parser = Parser(content_type.lower().startswith("application/"), utf8="version=1" in content_type)
    else:
        raise ExpositionError(1, f"{content_type!r} is not a Prometheus or OpenMetrics content type.")
    for line in lines:
        parser.feed(line)
    return parser.finish(unfinished)


class Parser:
    def __init__(self, openmetrics: bool, utf8: bool) -> None:
        self._openmetrics = openmetrics
        self._utf8 = utf8 or openmetrics
        self._number = 0
        self._ended = False
        self._scrape = Scrape()
        self._taken: set[str] = set()
        self._begin("")

    def _begin(self, title: str) -> None:
        self._title = title
        self._first_line = self._number
        self._metadata: dict[str, str] = {}
        self._suffixes = self._sample_names()
        self._family: Metric | None = None
        # The label that tells the samples of one series apart, where they have no suffix.
        self._own_label: str | None = None
        # By the labels of a series, then by time: its samples and their lines.
        self._series: dict[Any, dict[Any, list[tuple[int, Sample]]]] = {}
        self._bounds: dict[str, float] = {}
        self._latest: Any = None
        self._seen: set[Any] = set()

    def _require(self, condition: object, cause: str, line: int = 0) -> None:
        if not condition:
            self._refuse(cause, line)

    def _refuse(self, cause: str, line: int = 0) -> NoReturn:
        raise ExpositionError(line or self._number, cause)

    def feed(self, line: str) -> None:
        self._number += 1
        if self._ended:
            self._refuse("There is text after # EOF.")
        if not line.isascii():
            self._require(encodable(line) == line, "The line is not valid UTF-8.")
        if line and line[0] != "#":
            self._add(self._read_sample(line))
        elif line.startswith(("# HELP ", "# TYPE ")) or (self._openmetrics and line.startswith("# UNIT ")):
            self._read_metadata(line)
        elif self._openmetrics and line == "# EOF":
            self._ended = True
        else:
            self._require(not self._openmetrics, "OpenMetrics allows no blank line and no comment.")

    def finish(self, unfinished: str) -> Scrape:
        self._require(not unfinished, "The last line does not end in a newline.", self._number + 1)
        self._close()
        self._require(
            self._ended or not self._openmetrics, "OpenMetrics must end in # EOF.", self._number + 1
        )
        return self._scrape

    def _read_metadata(self, line: str) -> None:
        match: Any = _METADATA.fullmatch(line)
        self._require(match, f"{line[:6]} needs a metric name, a space and its text.")
        keyword, title, text = match[1], self._name(match[2]), match[3] or ""
        if title != self._title:
            self._close()
            self._begin(title)
        self._require(self._family is None, f"{keyword} of {title!r} comes after its samples.")
        self._require(keyword not in self._metadata, f"{title!r} has a second {keyword}.")
        if keyword == "TYPE":
            types = tuple(SUFFIXES) if self._openmetrics else _TEXT_TYPES
            self._require(text in types, f"The type {text!r} is not one of {', '.join(types)}.")
        elif keyword == "UNIT":
            self._require(
                not text or title.endswith(f"_{text}"), f"{title!r} must end in its unit, {text!r}."
            )
        else:
            text = self._unescaped(text, quotes=self._openmetrics)
        self._metadata[keyword] = text
        self._suffixes = self._sample_names()

    def _name(self, token: str) -> str:
        if not token.startswith('"'):
            return token
        self._require(self._utf8, "Text 0.0.4 has no quoted names.")
        self._require(len(token) > 2, "A name is empty.")
        return self._unescaped(token[1:-1])

    def _unescaped(self, text: str, quotes: bool = True) -> str:
        def meaning(escape: re.Match[str]) -> str:
            character = escape[1]
            known = character in ("n", "\\") or (quotes and character == '"')
            return character.replace("n", "\n") if known else self._unknown_escape(escape[0])

        return _ESCAPE.sub(meaning, text)

    def _unknown_escape(self, escape: str) -> str:
        self._refuse(f"{escape!r} is not an escape. Double the backslash.")

    def _read_sample(self, line: str) -> Sample:
        if plain := _PLAIN_SAMPLE.fullmatch(line):
            pairs = _PLAIN_PAIRS.findall(plain[2] or "")
            if len(distinct := dict(pairs)) == len(pairs):
                return Sample(plain[1], distinct, float(plain[3]))
        match: Any = _LEADING_NAME.match(line)
        self._require(match, "A sample must begin with a metric name.")
        labels: dict[str, str] = {}
        rest = line[match.end() :]
        if match[2] or rest.startswith("{"):
            labels, rest = self._read_labels(line, match.end(), "," if match[2] else "{")
        numbers, hash_mark, tail = rest.partition(" # ")
        exemplar = None
        if hash_mark:
            self._require(self._openmetrics, "Only OpenMetrics has exemplars.")
            self._require(tail.startswith("{"), "An exemplar must begin with its labels.")
            own, tail = self._read_labels(tail, 0, "{")
            length = sum(map(len, [*own, *own.values()]))
            self._require(length <= MAX_EXEMPLAR_LENGTH, "An exemplar's labels are over 128 characters.")
            exemplar = Exemplar(own, *self._read_numbers(tail))
        return Sample(self._name(match[1] or match[2]), labels, *self._read_numbers(numbers), exemplar)

    def _read_labels(self, line: str, position: int, separator: str) -> tuple[dict[str, str], str]:
        """The labels from the ``separator`` at ``position`` to the closing brace, and what follows it."""
        labels: dict[str, str] = {}
        if line.startswith("{}", position) and separator == "{":
            position += 1
        while not line.startswith("}", position):
            match: Any = line.startswith(separator, position) and _LABEL.match(line, position + 1)
            if not match:
                self._refuse(f'Column {position + 1} needs a label like name="value", or a closing brace.')
            name, value = match.groups()
            if name[0] == '"':
                name = self._name(name)
            if name in labels or name.startswith("__"):
                self._refuse(f"The label {name!r} is given twice, or has the reserved prefix __.")
            labels[name] = self._unescaped(value[1:-1]) if "\\" in value else value[1:-1]
            position, separator = match.end(), ","
        return labels, line[position + 1 :]

    def _read_numbers(self, text: str) -> tuple[float, float | None]:
        if text[:1] == " " and _NUMBER.fullmatch(text, 1):
            return float(text), None
        before, *numbers = text.split(" ")
        self._require(
            not before and all(numbers) and 1 <= len(numbers) <= 2,
            "A value must follow, and at most a time, each after one space.",
        )
        value, *times = map(self._float, numbers)
        if not times:
            return value, None
        self._require(math.isfinite(times[0]), "A time must be finite.")
        self._require(
            self._openmetrics or numbers[1].lstrip("-").isdigit(), "A time must be whole milliseconds."
        )
        return value, times[0] if self._openmetrics else times[0] / 1000

    def _float(self, text: str) -> float:
        if not _NUMBER.fullmatch(text):
            self._refuse(f"{text[:40]!r} is not a number.")
        return float(text)

    def _sample_names(self) -> dict[str, str]:
        """The names that the open family's samples may have, each with its suffix."""
        kind = self._metadata.get("TYPE", "unknown")
        suffixes = [each for each in SUFFIXES.get(kind, ()) if self._openmetrics or each in _TEXT_SUFFIXES]
        if kind == "summary" or not suffixes:
            suffixes.append("")
        return {self._title + suffix: suffix for suffix in suffixes}

    def _open(self) -> Metric:
        if self._family is None:
            kind, name = self._metadata.get("TYPE", "unknown"), self._title
            if kind == "counter" and not self._openmetrics:
                name = name.removesuffix("_total") or name
            family = self._family = Metric(
                name, self._metadata.get("HELP", ""), kind, self._metadata.get("UNIT", "")
            )
            line = self._first_line
            self._require(not family.unit or kind not in ("info", "stateset"), f"{kind} has no unit.", line)
            names = {self._title}
            if self._openmetrics or kind in ("histogram", "summary"):
                names = {each for each in names_of(family) if self._openmetrics or each != f"{name}_created"}
            self._require(self._taken.isdisjoint(names), f"{name!r} clashes with an earlier family.", line)
            self._taken |= names
            self._own_label = {"summary": "quantile", "stateset": name}.get(kind)
            self._scrape.append(family)
        return self._family

    def _add(self, sample: Sample) -> None:
        name, labels, moment = sample.name, sample.labels, sample.timestamp
        if name not in self._suffixes:
            self._require(name != self._title, f"A sample of {self._title!r} needs its type's suffix.")
            self._close()
            self._begin(name)
        family, suffix = self._family or self._open(), self._suffixes[name]
        # An empty value is the same as no label.
        series = frozenset(
            [pair for pair in labels.items() if pair[1]] if "" in labels.values() else labels.items()
        )
        identity = name, series, moment
        if identity in self._seen:
            self._refuse("An earlier sample has the same name and labels.")
        self._seen.add(identity)
        own = "le" if suffix == "_bucket" else None if suffix else self._own_label
        if own is not None:
            if own not in labels:
                self._refuse(f"The sample needs the label {own!r}.")
            series -= {(own, labels[own])}
        if self._openmetrics and series != self._latest and series in self._series:
            self._refuse("A series' samples are apart.")
        self._check_value(family.type, suffix, sample)
        self._latest = series
        self._series.setdefault(series, {}).setdefault(moment, []).append((self._number, sample))
        family.samples.append(sample)

    def _check_value(self, kind: str, suffix: str, sample: Sample) -> None:
        value = sample.value
        if suffix in ("_bucket", "_count", "_gcount"):
            if value < 0 or not value.is_integer():
                self._refuse("A count must be a whole number from 0.")
        elif suffix in ("_total", "_sum") and self._openmetrics:
            self._require(value >= 0, "A total or a sum may not be negative or NaN.")
        elif kind in ("info", "stateset"):
            self._require(value == 1 or (value == 0 and kind == "stateset"), f"This is no value for {kind}.")
        elif kind == "summary" and not suffix:
            self._require(0 <= self._float(sample.labels["quantile"]) <= 1, "A quantile lies from 0 to 1.")
        if suffix == "_bucket" and (bound := sample.labels["le"]) not in self._bounds:
            self._bounds[bound] = self._float(bound)
            self._require(not math.isnan(self._bounds[bound]), "A bound may not be NaN.")
        if sample.exemplar and suffix not in ("_total", "_bucket"):
            self._refuse("This sample takes no exemplar.")

    def _close(self) -> None:
        if self._title and self._open().type.endswith("histogram"):
            for moments in self._series.values():
                for samples in moments.values():
                    self._check_histogram(samples)

    def _check_histogram(self, samples: list[tuple[int, Sample]]) -> None:
        bound: float | None = None
        count, negative = 0.0, False
        totals = {}
        for line, sample in samples:
            if not sample.name.endswith("_bucket"):
                totals[self._suffixes[sample.name]] = sample.value
                continue
            below, bound = bound, self._bounds[sample.labels["le"]]
            if below is not None and below >= bound:
                self._refuse("Bounds must rise.", line)
            if sample.value < count:
                self._refuse("Buckets are cumulative, so their counts cannot fall.", line)
            if sample.exemplar:
                inside = sample.exemplar.value <= bound and (below is None or below < sample.exemplar.value)
                self._require(inside, "The exemplar's value is outside its bucket.", line)
            count, negative = sample.value, negative or bound < 0
        self._require(bound == math.inf, "The histogram has no +Inf bucket.", line)
        stated = totals.get("_count", totals.get("_gcount"))
        self._require(stated in (None, count), "The count differs from the +Inf bucket.", line)
        has_sum = "_sum" in totals or "_gsum" in totals
        self._require(
            has_sum == (stated is not None), "A histogram has both sum and count, or neither.", line
        )
        if self._openmetrics:
            self._require(not (negative and "_sum" in totals), "A negative bound forbids a sum.", line)
