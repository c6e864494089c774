"""Finds out whether the brokers of a cluster see the same folder as their file root.

The first to start leaves an empty file there, and names it in etcd. The others look for it.
"""

import asyncio
import logging
import secrets
from pathlib import Path

from gazette.errors import GazetteError
from gazette.etcd.client import EtcdClient
from gazette.etcd.operations import Get, ModRevisionIs, Put

log = logging.getLogger(__name__)


async def check_shared(etcd: EtcdClient, prefix: str, root: Path) -> None:
    """It only warns, as the folder may be unused, or a copy that lacks nothing but the marker."""
    key = f"/gazette/file-root-v1{prefix}"
    try:
        if (found := await etcd.get(key)) is None:
            own = root / f".shared-{secrets.token_hex(8)}"
            await asyncio.to_thread(own.touch)
            result = await etcd.txn(
                [ModRevisionIs(key, 0)], [Put(key, own.name.encode())], [Get(key)]
            )
            if result.succeeded or (found := result.values[0]) is None:
                return
        marker = root / Path(found.value.decode()).name
        if not await asyncio.to_thread(marker.exists):
            log.error(
                "the file root %s is not the folder that this cluster's first broker used, so "
                "readers may miss the fragments of file:/// stores; give all brokers one shared "
                "folder or, if this one has all those files, create the empty file %s",
                *(root, marker),
            )
    except (GazetteError, OSError) as error:
        log.warning("cannot tell whether the brokers share the file root %s: %s", root, error)
