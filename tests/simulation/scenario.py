"""One run: start a cluster, strike it, let it heal, and see that all came out right."""

import logging
from typing import NamedTuple

from gazette.broker.append import body
from gazette.message import catalog
from tests.simulation import planted, probes
from tests.simulation.cluster import BROKERS, CONSUMERS, Cluster
from tests.simulation.faults import Fault, Faults
from tests.simulation.history import History
from tests.simulation.machines import environment
from tests.simulation.machines.disks import Disks
from tests.simulation.machines.network import Network
from tests.simulation.machines.world import World
from tests.simulation.outages import Outages
from tests.simulation.splits import Splits
from tests.simulation.workload import Workload

HEALING_SECONDS = 30  # From the end of the last fault until all input has come out.


class Scenario(NamedTuple):
    seed: int
    replication: int
    faults: list[Fault]
    bug: str = ""
    has_outages: bool = False
    has_disks: bool = False
    has_consumers: bool = True


def simulate(scenario, folder, *, verbose=False):
    """Leaves this process fit for nothing else."""
    world = World(scenario.seed)
    network, history = Network(world, has_links=scenario.seed % 4 != 3), History(world)
    blob_store = environment.BlobStore(world, history)
    network.on_event = print if verbose else None
    environment.install(world, network, blob_store, folder)
    logging.root.handlers, logging.root.level = [_Log(world, verbose)], logging.INFO
    if scenario.seed % 2 == 0:
        body.READ_AHEAD_CHUNKS = 1  # Our small appends then take the path of large ones.
    if scenario.seed % 3:
        catalog._REFRESH_SECONDS = 2  # Brokers then soon give their spools up for the store.
    cluster = Cluster(network, scenario.replication)
    disks = Disks(cluster, history, folder) if scenario.has_disks else None
    if scenario.bug:
        planted.BUGS[scenario.bug]()
    workload = Workload(cluster, history, has_topics=scenario.has_consumers)
    probes.watch_brokers(cluster, history)
    probes.watch_consumers(world, history, workload.start_asking)
    probes.watch_store(blob_store, history)

    def expect(what, condition, seconds=HEALING_SECONDS):
        if not world.run(seconds, condition) and not world.anomalies:
            if holes := history.holes():
                world.anomaly("hole", holes)
            world.anomaly("no progress", f"{what}: {workload.describe()}")

    for host in BROKERS:
        cluster.boot(host)
    world.run(0.2)
    workload.start()
    expect("creating journals", lambda: workload.has_begun)
    splits = None
    if any(fault.kind == "split" for fault in scenario.faults):
        splits = Splits(cluster, history, workload)
    if scenario.has_consumers:
        for host in CONSUMERS:
            cluster.boot(host)
        expect("starting", lambda: any(topic == "seconds" for topic, _ in history.outputs))

    faults = Faults(cluster, blob_store, history, workload)
    if splits:
        splits.faults, faults.split, faults.strike_in_split = (
            faults,
            splits.split,
            splits.strike_in_split,
        )
    if scenario.has_outages:
        outages = Outages(cluster, history, workload, disks, faults, expect)
        outages.run(scenario.faults)
        if history.failed_shards:
            world.anomaly("shard failed", "it needs an operator, though it has lost nothing")
    else:
        for fault in scenario.faults:
            world.after(fault.start_ms / 1000, faults.inject, fault)
        world.run(1 + max((f.start_ms + f.length_ms for f in scenario.faults), default=0) / 1000)
    workload.is_stopping = True
    workload.revive_shards()
    if not scenario.has_outages and not world.run(12, lambda: workload.is_drained):
        workload.reset_heads()  # Every old spool is stored by now.
    expect("healing", lambda: workload.is_drained)
    if splits and not world.anomalies and not world.run(HEALING_SECONDS, splits.have_timers_fired):
        world.anomaly("timer lost", splits.unfired_timers[:5])

    if not world.anomalies:
        first_reading = workload.read_again()
        expect("reading again", lambda: workload.is_drained)
        if not world.anomalies and history.outputs != first_reading:
            world.anomaly("output undone", "a second reader saw other outputs")
        history.check_answers()
        history.reached["outputs rolled back"] = history.count_rolled_back_outputs()
    if scenario.has_outages and not world.anomalies:
        outages.stop_for_good()
    history.reached.update({"broken calls": network.broken, "messages": network.messages})
    return {
        "anomaly": next(iter(world.anomalies), ""),
        "reached": history.reached,
        "seconds": world.now,
        "trace": network.digest.hexdigest(),
    }


class _Log(logging.Handler):
    def __init__(self, world, verbose):
        super().__init__()
        self._world, self._verbose = world, verbose

    def emit(self, record):
        if self._verbose:
            host = self._world.current.name if self._world.current else ""
            print(f"{self._world.now:.6f} {host} {record.levelname} {self.format(record)}")
