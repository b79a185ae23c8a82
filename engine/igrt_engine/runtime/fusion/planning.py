"""Which values are stored, and in which launch.

A cheap value is not stored: whatever reads it works it out. Values that do not need each other share a launch, each
with its own blocks. One more block works through all the small ones in order, which is how a 6 × 6 solve is one kernel.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from igrt_engine.runtime.fusion.values import Call, Value

_LONGEST_UNSTORED = 100  # reads and operations for one element
_SPARE_OPERATIONS = 6_000_000  # that may be repeated to save a store: about the time of a launch
_SMALL_SIZE, _SMALL_WORK = 2048, 60_000  # elements, and operations in all, that one block does quickly
_MOST_VALUES = 60  # in a launch, whose addresses must fit in its 4 kB of parameters


@dataclass(eq=False)
class Launch:
    side_by_side: list[Value] = field(default_factory=list)
    in_order: list[Value] = field(default_factory=list)

    @property
    def values(self) -> list[Value]:
        return self.side_by_side + self.in_order


def planned(outputs: Iterable[Value]) -> tuple[list[Launch | Call], set[Value]]:
    """The steps in order, and the values that lie in memory."""
    values = _in_order_of_need(outputs := list(outputs))
    stored, work = _stored(values, outputs)
    needs: dict[Value, set[Value]] = {}
    for value in values:
        needs[value] = set().union(*({each} if each in stored else needs[each] for each in value.needs))
    waiting = [each for each in values if each in stored and (each.formula or each.call)]
    done, steps = stored - set(waiting), list[Launch | Call]()
    while waiting:
        for value in waiting:
            if value.call and value not in done and needs[value] <= done:
                steps.append(value.call)
                done |= {*value.call.results, *value.call.written.values()}
        launch, before = Launch(), set(done)
        for value in waiting:
            if not value.formula or len(launch.values) == _MOST_VALUES:
                continue
            if value.size <= _SMALL_SIZE and work[value] <= _SMALL_WORK and not _by_block(value):
                if needs[value] <= done:
                    launch.in_order.append(value)
                    done.add(value)
            elif needs[value] <= before:
                launch.side_by_side.append(value)
        done |= set(launch.values)
        steps += [launch] if launch.values else []
        waiting = [each for each in waiting if each not in done]
    return steps, stored


def _by_block(value: Value) -> bool:
    return bool(value.formula and value.formula.fold and value.formula.fold.by_block)


def _in_order_of_need(outputs: list[Value]) -> list[Value]:
    """All that the outputs need, each after what it needs. A stage is too deep for recursion."""
    ordered: dict[Value, None] = {}
    seen, stack = set(), [(each, False) for each in reversed(outputs)]
    while stack:
        value, its_needs_are_in = stack.pop()
        if its_needs_are_in:
            ordered[value] = None
        elif value not in seen:
            seen.add(value)
            stack += [(value, True), *((each, False) for each in reversed(value.needs))]
    return list(ordered)


def _stored(values: list[Value], outputs: list[Value]) -> tuple[set[Value], dict[Value, float]]:
    """Those values, and the operations that each formula takes in all."""
    stored = {*outputs, *(each for each in values if not each.formula or _by_block(each))}
    times_read: Counter[Value] = Counter()
    for value in values:
        if value.call:
            stored.update(value.needs)
        elif formula := value.formula:
            elements = formula.count * formula.terms
            for read in set(formula.reads):
                times_read[read.value] += round(elements * read.share)
                if read.dtype != read.value.dtype:
                    stored.add(read.value)
    length, cost, work = dict.fromkeys(values, 1), dict.fromkeys(values, 1.0), {}
    for value in values:
        if formula := value.formula:
            reads = set(formula.reads)
            own_length = formula.terms * (1 + sum(length[read.value] for read in reads))
            own_cost = formula.terms * (1 + sum(cost[read.value] * read.share for read in reads))
            work[value], repeated = own_cost * value.size, (own_cost - 1) * (times_read[value] - value.size)
            costs_no_launch = value.size <= _SMALL_SIZE and times_read[value] <= _SMALL_WORK
            spare = _SMALL_WORK / 4 if costs_no_launch else _SPARE_OPERATIONS
            if value in stored or own_length > _LONGEST_UNSTORED or repeated > spare:
                stored.add(value)
            else:
                length[value], cost[value] = own_length, own_cost
    return stored, work
