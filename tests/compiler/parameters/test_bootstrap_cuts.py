"""Where bootstraps go in a graph, without any IR."""

from hypothesis import given, settings
from hypothesis import strategies as st

from slotwise.compiler.parameters.bootstrap_cuts import CutGraph, Node


def chain(products, start=0):
    return [Node((start + number,), product=True, work=1) for number in range(products)]


def bootstrapped(nodes, levels):
    return sorted(CutGraph(nodes).find_cheapest(100, [1 + level for level in range(levels + 1)]).users)


def test_a_chain_takes_the_fewest_bootstraps_and_runs_low():
    assert bootstrapped([Node(()), *chain(6)], 5) == []
    assert bootstrapped([Node(()), *chain(9)], 7) == [4]
    assert len(bootstrapped([Node(()), *chain(41)], 10)) == 3


def test_a_bootstrap_goes_where_the_graph_is_narrow():
    fans = [Node((3,)), Node((3,)), Node((4, 5), product=True), Node((4, 5), product=True), Node((6, 7), product=True)]
    assert bootstrapped([Node(()), *chain(3), *fans, *chain(2, 8)], 4) == [3]


def test_a_residual_is_bootstrapped_only_if_it_lacks_levels():
    assert bootstrapped([Node(()), *chain(8), Node((3, 8)), *chain(1, 9)], 4) == [4]
    assert len(bootstrapped([Node(()), *chain(5), Node((3, 5)), *chain(4, 6)], 4)) == 2


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.integers(1, 6), st.integers(1, 2), st.booleans()), min_size=1, max_size=40), st.integers(1, 5)
)
def test_no_path_runs_out_of_levels(ops, levels):
    nodes = [Node(())] * 2
    for far, near, product in ops:
        nodes.append(Node((max(len(nodes) - far, 0), len(nodes) - near), product, 1))
    users, left = CutGraph(nodes).find_cheapest(100, range(levels + 1)).users, []
    for number, node in enumerate(nodes):
        own = (levels if number in users.get(operand, ()) else left[operand] for operand in node.operands)
        left.append(min(own, default=levels) - node.product)
    assert min(left) >= -1
    assert all(left[number] >= 0 for number in users)
