"""Takes a flattened `Dag`, and emits ops on whole tensors that compute its alike elements together, in batches.

Planning goes from the results back to the arguments, so that a batch knows where its users want it. The ops are then
written in the opposite order. A recurrence comes out as one batch for each of its steps, however wide these are.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator

import numpy as np
from xdsl.ir import Attribute, SSAValue

from slotwise.base.arrays import Array, group_by
from slotwise.compiler.vectorize.batch_plans import ONE, BatchPlanner, Plan
from slotwise.compiler.vectorize.dag import Dag, label_components
from slotwise.compiler.vectorize.emitter import Emitter
from slotwise.compiler.vectorize.frames import Anchors, choose_frame
from slotwise.compiler.vectorize.graph import HOLE, PLACE_BITS
from slotwise.compiler.vectorize.rotating_emitter import RotatingEmitter
from slotwise.compiler.vectorize.term_tables import TermSorter
from slotwise.errors import locating


class BatchScheduler:
    """Groups a `Dag`'s elements into *batches*, each of one kind and one depth, and emits ops for each."""

    def __init__(self, dag: Dag, emitter: Emitter) -> None:
        self.dag, self.emitter, self.builder = dag, emitter, emitter.builder
        self.rotates = isinstance(emitter, RotatingEmitter)
        self.levels, self.anchors = dag.levels(), Anchors(dag)
        # Elements of one class can share a batch. The classes of those that are computed already are negative.
        self.classes = (self.levels * len(dag.kinds) + dag.kind) * 2 + dag.restricted
        self.classes[self.levels == 0] -= 2 * len(dag.kinds)
        self.ids = dag.ids.copy()  # where each element is now
        self._requests: dict[int, list[Array]] = {}
        self._pending: list[int] = []
        self._last_request = np.full(dag.size, -1)

    def emit(self) -> Array:
        """Emits the ops, and returns the elements that they compute."""
        dag, graph, plans = self.dag, self.emitter.graph, []
        sorter = TermSorter(dag, self.anchors, self.classes - self.classes.min(), self.rotates)
        planner = BatchPlanner(sorter, self.levels, self.emitter, self._plan_read)
        for root in dag.roots:
            self._request(root)
        while self._pending:
            for elements, requests in self._form_batches(self._requests.pop(-heapq.heappop(self._pending))):
                frame = choose_frame(elements, requests, self.anchors, self.rotates)
                plans.append((elements[0], *planner.plan(frame)))
        for first, frame, plan in reversed(plans):
            recorded = int(dag.ids[first])
            self.builder.location = graph.nodes[max(recorded, HOLE - recorded) >> PLACE_BITS].location
            with locating(self.builder.location):
                ids = graph.tensor(plan(), bool(dag.restricted[first])).reshape(frame.shape)
            self.ids[frame[frame != HOLE]] = ids[frame != HOLE]
        return np.flatnonzero((self.ids != dag.ids) & (dag.ids >= 0))

    def _request(self, table: Array) -> None:
        """Queues the table's elements, each with its class, to be planned later."""
        classes = np.where(table >= 0, self.classes[np.maximum(table, 0)], -1)
        least = int(classes.min())
        for number in (np.flatnonzero(np.bincount(classes.ravel() - least)) + least).tolist():
            if number >= 0:
                if number not in self._requests:
                    heapq.heappush(self._pending, -number)
                self._requests.setdefault(number, []).append(np.where(classes == number, table, HOLE))

    def _plan_read(self, table: Array, element: Attribute) -> Plan:
        """Requests the table's elements now, and returns a plan that reads them once they are computed."""
        self._request(table)

        def read() -> SSAValue:
            ids = np.where(table >= 0, self.ids[np.maximum(table, 0)], HOLE)
            if (table == ONE).any():
                ids = np.where(table == ONE, self.emitter.graph.constant(np.ones(()), element), ids)
            return self.emitter.read(ids, element)

        return read

    def _form_batches(self, requests: list[Array]) -> Iterator[tuple[Array, list[Array]]]:
        """Yields each batch's elements, with the requests that it serves.

        Requests that share an element share a batch. So do many small ones, as from the steps of a recurrence.
        """
        requested = [request[request != HOLE] for request in requests]
        links: list[tuple[int, int]] = []
        for number, elements in enumerate(requested):
            earlier = self._last_request[elements]
            links += [(number, other) for other in np.unique(earlier[earlier >= 0]).tolist()]
            self._last_request[elements] = number
        starts, ends = [a for a, _ in links], [b for _, b in links]
        families = label_components(starts, ends, len(requested)) if links else np.arange(len(requested))
        tensors = self.anchors.tensor[[elements[0] for elements in requested]]
        for group in group_by(tensors):
            count = len(np.unique(families[group]))
            if count > 2 and count**2 > sum(len(requested[number]) for number in group):
                families[np.isin(families, families[group])] = families[group[0]]
        for group in group_by(families):
            elements = np.sort(np.concatenate([requested[number] for number in group]))
            for batch in self._split_by_arity(elements[np.diff(elements, prepend=-1) > 0]):
                yield batch, [requests[number] for number in group]

    def _split_by_arity(self, elements: Array) -> list[Array]:
        """Splits a batch, to keep a few long sums from widening the table of many short ones."""
        lengths = self.dag.arity[elements]
        if lengths.max() * len(lengths) <= 8 * lengths.sum() + (1 << 16):
            return [elements]
        long = lengths > 4 * lengths.mean()
        return [elements[~long], *self._split_by_arity(elements[long])]
