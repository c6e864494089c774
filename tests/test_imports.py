from graphlib import CycleError, TopologicalSorter

import grimp
import pytest


def test_no_modules_import_each_other():
    """Imports inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph("gazette", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    imports["gazette"] = set()  # Its names are loaded on first use.
    assert "gazette.consumer.shard" in imports["gazette.consumer.transaction"]
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])), pytrace=False)
