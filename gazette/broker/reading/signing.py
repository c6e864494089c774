"""Signed URLs of stored fragments, with which readers may go straight to the store."""

import logging
import time

from gazette.broker.spool.storage import Storage
from gazette.errors import GazetteError
from gazette.fragment.names import Fragment

log = logging.getLogger(__name__)

READ_URL_SECONDS = 60.0
_REST_SECONDS = 300.0  # After a failure, as signing may wait on a service of its own.


class Signer:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._resting_until: dict[str, float] = {}

    async def urls(self, fragments: list[Fragment], seconds: float) -> list[str]:
        def sign(fragment: Fragment) -> str:
            return fragment.store and self._storage.open(fragment.store).signed_url(
                fragment.path, seconds
            )

        if not seconds:
            return [""] * len(fragments)
        return await self._storage.run(lambda: [sign(fragment) for fragment in fragments])

    async def read_url(self, fragment: Fragment, *, is_needed: bool) -> str:
        """Empty if the store cannot sign, and the reader can take the bytes from us instead."""
        if not is_needed and time.monotonic() < self._resting_until.get(fragment.store, 0.0):
            return ""
        try:
            return (await self.urls([fragment], READ_URL_SECONDS))[0]
        except GazetteError as error:
            if is_needed:
                raise
            log.warning("readers get stored fragments only through this broker: %s", error)
            self._resting_until[fragment.store] = time.monotonic() + _REST_SECONDS
            return ""
