"""Tables of costs in which one op is dearer or cheaper."""

from dataclasses import replace

from slotwise.fhe.costs import Costs


def with_cost(costs, op, factor):
    return Costs([replace(each, ms={**each.ms, op: each.ms[op] * factor}) for each in costs.measurements])
