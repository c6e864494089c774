"""Routes: the members that hold a journal or shard, and which of them is primary."""

from gazette.protocol import broker_pb2 as pb

NO_PRIMARY = -1


def empty_route() -> pb.Route:
    # Not pb.Route(): its primary of 0 would name a member that does not exist.
    return pb.Route(primary=NO_PRIMARY)


def routes_equivalent(a: pb.Route, b: pb.Route) -> bool:
    """Whether members and primary agree. Endpoints do not count."""
    return a.primary == b.primary and a.members == b.members
