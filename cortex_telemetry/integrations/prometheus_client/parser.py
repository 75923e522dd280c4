"""prometheus_client's parsers. Its text parser reads other programs' output, so it forgives much."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from ...metrics.custom import Metric, Sample
from ...metrics.formats.exposition import CONTENT_TYPE_OPENMETRICS
from ...testing.exposition import QUOTED, Parser, parse_metrics

_METADATA = re.compile(rf"#\s*(HELP|TYPE)\s+({QUOTED}|\S+)\s*(.*)")
# A quoted text, which stays; a brace, a comma or an equals sign with blanks around it; or blanks.
_LOOSE = re.compile(rf"({QUOTED})|(?:,\s*)?(\}})\s*|([{{,=])\s*|\s+(?=[{{}},=])|(\s)\s*")


class _LenientParser(Parser):
    """Takes any spacing and any escape, and leaves the values and the order of samples unchecked."""

    def feed(self, line: str) -> None:
        line = line.strip()
        if metadata := _METADATA.fullmatch(line):
            line = "# {} {} {}".format(*metadata.groups())
            if self._family is not None or metadata[1] in self._metadata:  # A family may come in parts.
                self._close()
                self._begin("")
        elif not line.startswith("#"):
            line = _LOOSE.sub(
                lambda found: found[1] or found[3] or ("} " if found[2] else " " if found[4] else ""), line
            )
        super().feed(line)

    def _unknown_escape(self, escape: str) -> str:
        return escape

    def _add(self, sample: Sample) -> None:
        if sample.name not in self._suffixes:
            self._close()
            self._begin(sample.name)
        family = self._open()
        family.samples.append(
            sample._replace(name=f"{family.name}_total") if family.type == "counter" else sample
        )

    def _close(self) -> None:
        super()._close()
        self._taken.clear()


def text_fd_to_metric_families(fd: Iterable[str]) -> Iterator[Metric]:
    parser = _LenientParser(openmetrics=False, utf8=True)
    for line in fd:
        parser.feed(line)
    yield from parser.finish("")


def text_string_to_metric_families(text: str) -> Iterator[Metric]:
    return text_fd_to_metric_families(text.split("\n"))


def parse_openmetrics(text: str) -> Iterator[Metric]:
    yield from parse_metrics(text.removesuffix("\n") + "\n", CONTENT_TYPE_OPENMETRICS)


def read_openmetrics(fd: Iterable[str]) -> Iterator[Metric]:
    return parse_openmetrics("".join(fd))
