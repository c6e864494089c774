"""The errors of every package, split by what the caller should do next."""


class GazetteError(Exception):
    """Base of all our errors. The text names the cause and the place."""


class Unavailable(GazetteError):
    """A server is away or not ready. Retry later; a failed write may still have happened."""


class Fenced(GazetteError):
    """Another process owns this shard or journal now. Stop."""


class InvalidInput(GazetteError, ValueError):
    """An argument, spec or file is wrong. Correct it; a retry cannot help."""


class NotFound(GazetteError):
    """A journal, shard or query does not exist. Create it, or correct the name."""


class Conflict(GazetteError):
    """The expected revision or offset was not the current one. Read again, then decide."""


class Unauthorized(GazetteError):
    """The token is missing, expired or too narrow. Present another."""


class DataError(GazetteError):
    """Stored bytes are damaged, missing or undecodable. An operator must choose what to do."""


class QueryFailed(GazetteError):
    """A query's own code raised, or its shard has failed or is disabled. Mend the application."""


class InvariantError(GazetteError):
    """Something that cannot happen did. Stop, and report the bug."""
