"""A replica like those of Go: it serves what its own index has, and checks and vouches for none."""

import hashlib
import time

import grpc

from gazette.fragment.names import Fragment
from gazette.protocol import broker_pb2 as pb
from tests.journal.scripted_broker import ScriptedBroker

CHUNK = 32 << 10


class GoReplica(ScriptedBroker):
    """It takes no token but one to read, unless it is given the `true_head` for appends."""

    def __init__(self, name):
        super().__init__(name)
        self.held = {}  # Each fragment's bytes, or None if its file has gone.
        self.true_head = None
        self.sent = 0

    def hold(self, begin, data, *, age=None):
        """In the spool, or with an `age` in the store."""
        fragment = Fragment("shop/a", begin, begin + len(data), hashlib.sha1(data).digest())
        if age is not None:
            fragment = fragment._replace(store="file:///", mod_time=int(time.time() - age))
        self.held[fragment] = data
        return fragment

    async def Append(self, requests, context):
        if self.true_head is None:
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "the token may only read")
        self.appends.append([request async for request in requests])
        return pb.AppendResponse(header=self.header, commit=pb.Fragment(end=self.true_head))

    async def List(self, request, context):
        await context.abort(grpc.StatusCode.UNAUTHENTICATED, "the token may only read")

    async def ListFragments(self, request, context):
        later = [each for each in sorted(self.held) if each.begin >= request.next_page_token]
        return pb.FragmentsResponse(fragments=[{"spec": each.to_proto()} for each in later])

    async def Read(self, request, context):
        head = max((each.end for each in self.held), default=0)
        offset, limit = head if request.offset == -1 else request.offset, request.end_offset or 1e18
        while offset < limit:
            told = pb.ReadResponse(header=self.header, offset=offset, write_head=head)
            if (fragment := self._find(offset)) is None:
                told.status = pb.OFFSET_NOT_YET_AVAILABLE
                yield told
                return
            told.offset = offset = max(offset, fragment.begin)
            fragment.fill(told.fragment)
            yield told
            if request.metadata_only:
                return
            if (data := self.held[fragment]) is None:
                await context.abort(grpc.StatusCode.UNKNOWN, "no such file or directory")
            while offset < (end := min(offset + CHUNK, fragment.end, limit)):
                self.sent += end - offset
                content = data[offset - fragment.begin : end - fragment.begin]
                yield pb.ReadResponse(offset=offset, content=content)
                offset = end

    def _find(self, offset):
        for number, each in enumerate(sorted(self.held)):
            if offset < each.end:
                may_jump = each.store and (not number or each.mod_time < time.time() - 6 * 3600)
                return each if each.begin <= offset or may_jump else None
        return None
