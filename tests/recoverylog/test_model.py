"""Any history, with duplicates, forks and hints from any point, plays back to a plain model."""

from hypothesis import given
from hypothesis import strategies as st

from gazette.protocol import broker_pb2 as pb
from gazette.recoverylog.handoff import HandOff
from gazette.recoverylog.hints import hints_from_bytes, hints_to_json
from gazette.recoverylog.memory import MemoryLog
from gazette.recoverylog.recorder import Recorder
from tests.recoverylog.helpers import LOG, Image, overwrite

KINDS = ["create"] * 2 + ["write"] * 3 + ["link", "unlink", "rename"]
KINDS += ["hints", "take_over", "duplicate", "deposed_writes", "lost_claim"]
PATHS = ["/a", "/b", "/c", "/d/e"]
choices = st.integers(0, 255)
steps = st.lists(st.tuples(st.sampled_from(KINDS), choices, choices), min_size=15, max_size=60)


class LaggingSink:
    """As with a broker, the recorder learns late where its appends landed."""

    def __init__(self, log):
        self.log = log
        self.offset_floor = len(log.content)

    def append(self, data):
        if len(self.log.ends) % 3 == 0:
            self.offset_floor = len(self.log.content)
        self.log.append(data)


class World:
    def __init__(self):
        self.log = MemoryLog()
        self.recorder = Recorder.fresh(LOG, LaggingSink(self.log))
        self.deposed = []
        self.files = {}  # Hard links share one bytearray.
        self.all_hints = [self.recorder.hints()]

    def step(self, kind, a, b):
        target = PATHS[b % len(PATHS)]
        if kind == "create":
            self.recorder.create(target)
            self.files[target] = bytearray()
        elif hasattr(self, kind):
            getattr(self, kind)(a, b)
        elif self.files:
            self.change(kind, sorted(self.files)[a % len(self.files)], target, b)

    def change(self, kind, path, target, n):
        if kind == "write":
            self.recorder.write(path, n % 9, data := bytes([n]) * (n % 5))
            overwrite(self.files[path], n % 9, data)
        elif kind == "unlink":
            self.recorder.unlink(path)
            del self.files[path]
        else:
            getattr(self.recorder, kind)(path, target)
            self.files[target] = self.files[path] if kind == "link" else self.files.pop(path)

    def hints(self, *_):
        self.all_hints.append(hints_from_bytes(hints_to_json(self.recorder.hints())))

    def duplicate(self, which, _):
        if ends := self.log.ends:
            index = which % len(ends)
            self.log.append(self.log.content[[0, *ends][index] : ends[index]])

    def deposed_writes(self, which, n):
        # As when brokers have lost their registers: only the chain keeps the fork out.
        if self.deposed:
            recorder = self.deposed[which % len(self.deposed)]
            recorder.create(path := PATHS[n % len(PATHS)])
            recorder.write(path, 0, b"fork")

    def lost_claim(self, which, n):
        _, hand_off = self.standby(which)
        claim = hand_off.claim(pb.LabelSet())
        self.step("create", which, n)
        self.log.append(claim.content)

    def take_over(self, which, _):
        image, hand_off = self.standby(which)
        self.log.append(hand_off.claim(pb.LabelSet()).content)
        image.play(self.log.content)
        won = hand_off.won()
        self.all_hints.append(won.fsm.hints())
        self.deposed.append(self.recorder)
        self.recorder = Recorder(won.fsm, won.author, LaggingSink(self.log))

    def standby(self, which):
        image = Image(self.all_hints[which % len(self.all_hints)]).play(self.log.content)
        assert image.files() == self.files
        return image, HandOff(image.playback)


@given(steps, st.integers(3, 300))
def test_playback_from_any_hints_gives_the_models_files(steps, chunk):
    world = World()
    for step in steps:
        world.step(*step)
    world.hints()
    assert world.recorder.files() == {path: len(data) for path, data in world.files.items()}
    whole = Image().play(world.log.content).playback.fsm
    for hints in world.all_hints:
        image = Image(hints).play(world.log.content, chunk)
        assert image.files() == world.files
        fsm = image.playback.fsm
        assert (fsm.next_seq_no, fsm.next_checksum) == (whole.next_seq_no, whole.next_checksum)
        assert fsm.hints() == whole.hints()
