"""A maximum flow of least cost, from scipy's shortest paths and maximum flows."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra, maximum_flow

Ints = NDArray[np.int64]
SOURCE, SINK = 0, 1


class Network:
    """Costs are non-negative, arcs between the same two nodes differ in cost, and none is opposed.

    Each phase finds the cheapest way to the sink, then fills every path of that cost at once.
    The number of phases is that of the distinct path costs, whatever the size of the network.
    """

    def __init__(self) -> None:
        self._nodes = 2
        self._arcs: list[list[Ints]] = []

    def add_nodes(self, count: int) -> Ints:
        self._nodes += count
        return np.arange(self._nodes - count, self._nodes)

    def add_arcs(
        self, tail: ArrayLike, head: ArrayLike, capacity: ArrayLike, cost: ArrayLike
    ) -> slice:
        """The arguments broadcast. Returns where solve() will put these arcs' flows."""
        start = sum(len(columns[0]) for columns in self._arcs)
        columns = [column.ravel() for column in np.broadcast_arrays(tail, head, capacity, cost)]
        self._arcs.append(columns)
        return slice(start, start + len(columns[0]))

    def solve(self) -> Ints:
        tail, head, capacity, cost = (np.concatenate(c) for c in zip(*self._arcs, strict=True))
        flow = np.zeros_like(capacity)
        potential = np.zeros(self._nodes, np.int64)
        from_source = np.flatnonzero(tail == SOURCE)
        while (flow[from_source] < capacity[from_source]).any():
            # Potentials keep the cost of every arc that has room, either way, at zero or above.
            reduced = cost + potential[tail] - potential[head]
            ahead, back = np.flatnonzero(flow < capacity), np.flatnonzero(flow)
            lengths = self._graph(
                np.concatenate([tail[ahead], head[back]]),
                np.concatenate([head[ahead], tail[back]]),
                np.concatenate([reduced[ahead], -reduced[back]]).astype(np.float64),
            )
            distance = dijkstra(lengths, indices=SOURCE)
            if np.isinf(distance[SINK]):
                break
            potential += np.minimum(distance, distance[SINK]).astype(np.int64)

            tight = np.flatnonzero(cost + potential[tail] == potential[head])
            tails, heads = tail[tight], head[tight]
            room = np.concatenate([capacity[tight] - flow[tight], flow[tight]]).astype(np.int32)
            usable = room > 0
            ends = np.concatenate([tails, heads])[usable], np.concatenate([heads, tails])[usable]
            cheapest = self._graph(*ends, room[usable])
            cheapest.sort_indices()
            flow[tight] += maximum_flow(cheapest, SOURCE, SINK).flow[tails, heads]
        return flow

    def _graph(self, tails: Ints, heads: Ints, weights: NDArray[np.number]) -> csr_array:
        """Built by hand, as scipy's constructors would add up the weights of parallel arcs."""
        order = np.argsort(tails, kind="stable")
        starts = np.zeros(self._nodes + 1, np.int32)
        starts[1:] = np.bincount(tails, minlength=self._nodes).cumsum()
        shape = (self._nodes, self._nodes)
        return csr_array((weights[order], heads[order].astype(np.int32), starts), shape)
