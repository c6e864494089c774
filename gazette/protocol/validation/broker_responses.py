"""Rules for a broker's responses: what Go Gazette's clients insist on."""

from gazette.protocol import broker_pb2 as pb
from gazette.protocol.validation.fields import InvalidField, check_enum, check_only, check_range
from gazette.protocol.validation.journals import check_fragment, check_journal_spec
from gazette.protocol.validation.labels import check_label_set
from gazette.protocol.validation.members import check_header, check_route

_STATUSES = frozenset(pb.Status.values())

_HasHeader = (
    pb.AppendResponse
    | pb.ApplyResponse
    | pb.FragmentsResponse
    | pb.FragmentStoreHealthResponse
    | pb.ListResponse
)


def check_status_and_header(response: _HasHeader, at: str) -> None:
    check_enum(response.status, f"{at}.status", _STATUSES)
    check_header(response.header, f"{at}.header")


def check_read_response(response: pb.ReadResponse, at: str) -> None:
    fields = [field.name for field, _ in response.ListFields()]
    if "content" in fields:
        check_only(fields, at, ("offset", "content"), "beside content")
        return
    check_enum(response.status, f"{at}.status", _STATUSES)
    if "header" in fields:
        check_header(response.header, f"{at}.header")
    if "fragment" in fields:
        fragment = response.fragment
        check_fragment(fragment, f"{at}.fragment")
        check_range(response.offset, f"{at}.offset", fragment.begin, fragment.end - 1)
        check_range(response.write_head, f"{at}.write_head", fragment.end)
    elif response.fragment_url:
        raise InvalidField(f"{at}.fragment_url", "must be unset without a fragment")
    elif response.status == pb.OK and response.offset:
        raise InvalidField(f"{at}.offset", "must be unset without a fragment or content")


def check_append_response(response: pb.AppendResponse, at: str) -> None:
    check_status_and_header(response, at)
    if response.status == pb.OK:
        if not response.HasField("commit"):
            raise InvalidField(f"{at}.commit", "must be present when the status is OK")
        check_fragment(response.commit, f"{at}.commit")
    if response.status in (pb.OK, pb.REGISTER_MISMATCH) and not response.HasField("registers"):
        raise InvalidField(f"{at}.registers", "must be present, even if empty")
    check_label_set(response.registers, f"{at}.registers")


def check_replicate_response(response: pb.ReplicateResponse, at: str) -> None:
    check_enum(response.status, f"{at}.status", _STATUSES)
    if response.HasField("header") or response.status == pb.WRONG_ROUTE:
        check_header(response.header, f"{at}.header")
    if response.HasField("fragment") or response.status == pb.PROPOSAL_MISMATCH:
        check_fragment(response.fragment, f"{at}.fragment")
    check_label_set(response.registers, f"{at}.registers")


def check_list_response(response: pb.ListResponse, at: str) -> None:
    """For the first message of a snapshot; later ones have no header."""
    check_status_and_header(response, at)
    for index, journal in enumerate(response.journals):
        check_listed_journal(journal, f"{at}.journals[{index}]")


def check_listed_journal(journal: pb.ListResponse.Journal, at: str) -> None:
    check_journal_spec(journal.spec, f"{at}.spec")
    check_range(journal.mod_revision, f"{at}.mod_revision", 1)
    check_route(journal.route, f"{at}.route")


def check_fragments_response(response: pb.FragmentsResponse, at: str) -> None:
    check_status_and_header(response, at)
    for index, listed in enumerate(response.fragments):
        check_fragment(listed.spec, f"{at}.fragments[{index}].spec")
    check_range(response.next_page_token, f"{at}.next_page_token", 0)
