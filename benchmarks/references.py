"""Fixed loops, by which the guard divides a row's count of instructions.

Builds of one Python version differ by up to a fifth in instructions, and not alike for all work:
profile-guided optimization shortens formatting far more than sorting. So each row is divided by the loop
that is most like it.
"""

import json


class _Collector:
    def __init__(self):
        self.values, self.count = [], 0

    def add(self, value, label=None):
        if value >= 0 and label is None:
            self.values.append(value)
        self.count += 1

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


def calls():
    collector = _Collector()
    for number in range(2000):
        with collector:
            collector.add(number / 7)
            collector.add(1.0)
            collector.add(2)


def numbers():
    values = [number * 7919 % 1009 / 7 for number in range(64)]
    for _ in range(400):
        sum(sorted(values))


def text():
    for number in range(500):
        json.dumps({"a": f"u-{number}", "b": number / 7}).encode()


LOOPS = calls, numbers, text
