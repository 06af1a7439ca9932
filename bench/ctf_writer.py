"""Writes small CTF 1.8 traces in the manner of LTTng's, for benchmarks and tests."""
import pathlib
import struct
from collections.abc import Sequence

Value = int | float | str | Sequence[int]
EPOCH_S = 1_700_000_000
PACKET_BYTES = 1 << 18
METADATA = """/* CTF 1.8 */
typealias integer { size = 32; align = 8; signed = false; } := u32;
typealias integer { size = 64; align = 8; signed = false; } := u64;
typealias integer { size = 64; align = 8; signed = true; } := s64;
typealias floating_point { exp_dig = 11; mant_dig = 53; align = 8; } := real;
trace { major = 1; minor = 8; byte_order = le;
    packet.header := struct { u32 magic; u32 stream_id; }; };
env { hostname = "example"; domain = "%s"; tracer_name = "%s";
    tracer_major = 2; tracer_minor = 13; tracer_patchlevel = 0; };
clock { name = monotonic; freq = 1000000000; offset_s = %d; absolute = TRUE; };
typealias integer { size = 64; align = 8; signed = false; map = clock.monotonic.value; } := stamp;
stream { id = 0;
    event.header := struct { u32 id; stamp timestamp; };
    packet.context := struct { stamp timestamp_begin; stamp timestamp_end; u64 content_size;
        u64 packet_size; u64 events_discarded; u32 cpu_id; };
    %s
};
"""


def declare(name: str, value: Value) -> str:
    if isinstance(value, (int, float, str)):
        kind = {int: "s64", float: "real", str: "string"}[type(value)]
        return f"{kind} _{name};"
    return f"s64 _{name}[{len(value)}];"


def encode(value: Value) -> bytes:
    if isinstance(value, str):
        return value.encode() + b"\0"
    if isinstance(value, (int, float)):
        return struct.pack("<q" if isinstance(value, int) else "<d", value)
    return b"".join(encode(item) for item in value)


class Stream:
    def __init__(self, path: pathlib.Path, cpu: int, begin_ns: int) -> None:
        self.path, self.cpu, self.begin_ns, self.end_ns = path, cpu, begin_ns, begin_ns
        self.events = bytearray()
        self.discarded = 0

    def close_packet(self) -> None:
        bits = 8 * (52 + len(self.events))
        context = (self.begin_ns, self.end_ns, bits, bits, self.discarded, self.cpu)
        with open(self.path, "ab") as out:
            out.write(struct.pack("<IIQQQQQI", 0xC1FC1FC1, 0, *context) + self.events)
        self.begin_ns = self.end_ns
        self.events = bytearray()


class Trace:
    """An event's first use fixes its fields. A trace of user space gives each a vtid."""

    def __init__(self, folder: pathlib.Path, domain: str = "kernel") -> None:
        folder.mkdir(parents=True)
        self.folder, self.domain = folder, domain
        self.classes: dict[str, tuple[int, str]] = {}
        self.streams: dict[int, Stream] = {}

    def add(self, time_ns: int, cpu: int, event: str, /, vtid: int = 0, **fields: Value) -> None:
        if event not in self.classes:
            members = " ".join(declare(name, value) for name, value in fields.items())
            self.classes[event] = (len(self.classes), members)
        if cpu not in self.streams:
            self.streams[cpu] = Stream(self.folder / f"channel_{cpu}", cpu, time_ns)
        stream = self.streams[cpu]
        stream.events += struct.pack("<IQ", self.classes[event][0], time_ns)
        stream.events += b"" if self.domain == "kernel" else encode(vtid)
        stream.events += b"".join(encode(value) for value in fields.values())
        stream.end_ns = time_ns
        if len(stream.events) > PACKET_BYTES:
            stream.close_packet()

    def switch(self, time_ns: int, cpu: int, old: int, new: int, state: int = 1) -> None:
        names = [f"t{tid}" if tid else "swapper" for tid in (old, new)]
        fields: dict[str, Value] = {"prev_comm": names[0], "prev_tid": old, "prev_prio": 20}
        fields |= {"prev_state": state, "next_comm": names[1], "next_tid": new, "next_prio": 20}
        self.add(time_ns, cpu, "sched_switch", 0, **fields)

    def wake(self, time_ns: int, cpu: int, tid: int) -> None:
        self.add(time_ns, cpu, "sched_wakeup", comm=f"t{tid}", tid=tid, prio=20, target_cpu=cpu)

    def discard(self, until_ns: int, cpu: int, count: int) -> None:
        """Events are missing from the CPU's last event up to that time."""
        stream = self.streams[cpu]
        stream.close_packet()
        stream.end_ns = until_ns
        stream.discarded += count
        stream.close_packet()

    def close(self) -> pathlib.Path:
        is_kernel = self.domain == "kernel"
        tracer = "lttng-modules" if is_kernel else "lttng-ust"
        context = "" if is_kernel else "event.context := struct { s64 _vtid; };"
        text = METADATA % (self.domain, tracer, EPOCH_S, context)
        for name, (number, members) in self.classes.items():
            text += f'event {{ name = "{name}"; id = {number}; stream_id = 0;\n'
            text += f"    fields := struct {{ {members} }}; }};\n"
        (self.folder / "metadata").write_text(text)
        for stream in self.streams.values():
            stream.close_packet()
        return self.folder
