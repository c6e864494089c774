"""Rules for processes, routes and headers, which brokers and consumers share."""

from gazette.protocol import broker_pb2 as pb
from gazette.protocol.validation.fields import (
    InvalidField,
    check_endpoint,
    check_range,
    check_token,
)


def check_process_id(process: pb.ProcessSpec.ID, at: str) -> None:
    check_token(process.zone, f"{at}.zone", 1, 32)
    check_token(process.suffix, f"{at}.suffix", 4, 128)


def check_process_spec(spec: pb.ProcessSpec, at: str) -> None:
    check_process_id(spec.id, f"{at}.id")
    check_endpoint(spec.endpoint, f"{at}.endpoint")


def check_route(route: pb.Route, at: str) -> None:
    previous = ("", "")
    for index, member in enumerate(route.members):
        check_process_id(member, f"{at}.members[{index}]")
        if (member.zone, member.suffix) <= previous:
            raise InvalidField(f"{at}.members[{index}]", "is repeated or out of order")
        previous = (member.zone, member.suffix)
    check_range(route.primary, f"{at}.primary", -1, len(route.members) - 1)
    if len(route.endpoints) not in (0, len(route.members)):
        raise InvalidField(f"{at}.endpoints", "must be absent, or one for each member")
    for index, endpoint in enumerate(route.endpoints):
        if endpoint:
            check_endpoint(endpoint, f"{at}.endpoints[{index}]")


def check_header(header: pb.Header, at: str) -> None:
    if header.process_id.zone or header.process_id.suffix:
        check_process_id(header.process_id, f"{at}.process_id")
    check_route(header.route, f"{at}.route")
    check_etcd_header(header.etcd, f"{at}.etcd")


def check_etcd_header(etcd: pb.Header.Etcd, at: str) -> None:
    for name in ("cluster_id", "member_id", "revision", "raft_term"):
        check_range(getattr(etcd, name), f"{at}.{name}", 1)
