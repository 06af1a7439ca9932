"""Xpedite's recordings: files written here from its format, and real ones with its own answers."""
import csv
import struct

from harness import CORPUS, Profile, Scenario, needs_corpus

PROBES = {
    0x10: ("Begin", "canBeginTxn"),
    0x20: ("Step", "canStoreData"),
    0x30: ("End", "canEndTxn"),
    0x40: ("Suspend", "canSuspendTxn"),
    0x50: ("Resume", "canStoreData,canResumeTxn"),
}
APP = "pid: 7\nport: 1\nbinary: bin/app\ntscHz: 4000000000\n" + "".join(
    f"Id={site} | RecorderReturnSite={site:#x} | Name={name} | Function=bool operator|(a, b) "
    f"| Attributes={attributes}\n"
    for site, (name, attributes) in PROBES.items()
)
# Ticks of a quarter of a nanosecond, a site, and data. A second begin is a point; so is an end that
# another follows. The suspend at 2010 is resumed twice by the other thread.
FIRST = [(1000, 0x10, None), (1005, 0x10, None), (1010, 0x30, None), (1021, 0x20, 9 << 64 | 8)]
FIRST += [(1043, 0x30, None), (1050, 0x20, 1), (2000, 0x10, None), (2010, 0x40, None)]
LINK = 2010 << 64 | 0x7F01
SECOND = [(2410, 0x50, LINK), (2420, 0x30, None), (2810, 0x50, LINK), (2830, 0x30, None)]
THREADS = {"11-0000000000007f01": FIRST, "12-0000000000007f02": SECOND}


def binary(samples, version):
    body = b""
    for tsc, site, data in samples:
        body += struct.pack("<QQ", tsc | (data is not None) << 62 | 1 << 63, site)
        body += b"" if data is None else data.to_bytes(16, "little")
        body += struct.pack("<QQ", 1, 3 * tsc)
    entry = struct.pack("<Q7I", 0x10, 0, 0, 0, 2, 4, 1, 6) + b"a\0b\0c\0"
    table = bytes(16) if version == 0x200 else struct.pack("<I", len(entry)) + entry
    header = struct.pack("<QQqqQII", 0xC01DC01DC0FFEEEE, version, 1, 0, 4 * 10**9, 1, 1)
    return header + table + struct.pack("<QqqII", 0x5CA1AB1E887A57EF, 1, 0, len(body), 0) + body


class Written(Scenario):
    def write(self, version):
        folder = self.folder / str(version)
        folder.mkdir()
        (folder / "appinfo.txt").write_text(APP)
        for thread, samples in THREADS.items():
            if version != "csv":
                (folder / f"xpedite-my-app-1-{thread}.data").write_bytes(binary(samples, version))
                continue
            rows = [f"{t:x},{site:#x},{f'{d:x}' if d else ''},{3 * t}" for t, site, d in samples]
            (folder / "1" / thread).mkdir(parents=True)
            (folder / "1" / thread / "samples-0000.csv").write_text(
                "\r\n".join(["\ufeffTsc,ReturnSite,Data,Pmc-1", *rows, ""])
            )
        return folder

    def test_each_form(self):
        for version in (0x200, 0x210, "csv"):
            with self.subTest(version):
                profile = Profile(self.write(version), view="txn")
                routes = profile.tables["routes"]
                self.assertEqual(
                    [(row["route"], row["count"], row["min_ns"], row["max_ns"]) for row in routes],
                    [
                        ("Begin > Suspend > Resume > End", 2, 105, 207.5),
                        ("Begin > Begin > End > Step > End", 1, 10.75, 10.75),
                    ],
                )
                (step,) = [row for row in profile.tables["timeline"] if row["probe"] == "Step"]
                self.assertEqual((step["a"], step["b"], step["segment_ns"]), (8, 9, 2.75))
                # What a thread counted while the transaction was in a queue is not its own.
                whole = [
                    row["total"] for row in profile.tables["counters"] if row["segment"] is None
                ]
                self.assertEqual(whole, [3 * (10 + 10) + 3 * (10 + 20), 3 * 43])
                self.assertEqual(profile.quality["notes"], [])

    def test_cut_and_damaged_files(self):
        folder = self.write(0x200)
        path = sorted(folder.glob("*.data"))[1]
        whole = path.read_bytes()
        path.write_bytes(whole[:-5])
        profile = Profile(folder, view="txn")
        self.assertTrue(profile.quality["cut_short"])
        self.assertEqual(profile.tables["totals"][0]["finished"], 2)
        path.write_bytes(whole[:64] + b"x" + whole[65:])
        self.assertIn("is damaged", self.sonde("report", folder, status=2).stderr)
        (folder / "appinfo.txt").unlink()
        self.assertIn("need the appinfo.txt", self.sonde("report", folder, status=2).stderr)


COUNTERS = (
    "IdqUopsNotDelivered.Core,UopsIssued.Any,UopsRetired.RetireSlots,IntMisc.RecoveryCycles,"
    "InstRetired.Any,CpuClkUnhalted.Thread"
)
METRICS = {
    "FrontendBound": ("frontend-bound", 100),
    "BadSpeculation": ("bad-speculation", 100),
    "BackendBound": ("backend-bound", 100),
    "Retiring": ("retiring", 100),
    "IPC": ("ipc", 1),
}
FIGURES = {
    "min": "min",
    "max": "max",
    "median": "p50",
    "mean": "mean",
    "p95": "p95",
    "p99": "p99",
    "stddev": "stddev",
}


@needs_corpus
class Real(Scenario):
    def find(self, tables, expected, route):
        """The row, the suffix of its columns, and what turns its unit into Xpedite's."""
        segment = None if expected["segment"] == "total" else int(expected["segment"])
        if expected["metric"] == "wall time":
            rows = tables["routes" if segment is None else "segments"]
            counter, suffix, scale = None, "_ns", 0.001
        else:
            rows, suffix = tables["counters"], ""
            counter, scale = METRICS.get(expected["metric"], (expected["metric"], 1))
        (row,) = [
            row
            for row in rows
            if (row["route"], row.get("segment"), row.get("counter")) == (route, segment, counter)
        ]
        return row, suffix, scale

    def test_every_row(self):
        checked = 0
        for path in sorted(CORPUS.glob("xpedite/*/expected.tsv")):
            rows = list(csv.DictReader(path.read_text().splitlines(), delimiter="\t"))
            names = ["--counter-names", COUNTERS] if "PMC" in path.parent.name else []
            reports = {
                run: Profile(path.parent / run.replace("current", "."), *names, view="txn")
                for run in {row["run"] for row in rows}
            }
            for expected in rows:
                same = [expected["run"], expected["route_no"], "wall time"]
                steps = [row for row in rows if list(row.values())[:3] == same][:-1]
                route = " > ".join([steps[0]["from"]] + [row["to"] for row in steps])
                row, suffix, scale = self.find(reports[expected["run"]].tables, expected, route)
                self.assertEqual(row["count"], int(expected["n"]))
                for theirs, ours in FIGURES.items():
                    wanted = float(expected[theirs])
                    # Xpedite's clock rate is 0.1% off, and its deviation divides by n.
                    self.assertAlmostEqual(
                        row[ours + suffix] * scale,
                        wanted,
                        delta=0.002 * abs(wanted) + 2e-6,
                        msg=expected,
                    )
                checked += 1
        self.assertEqual(checked, 172 + 11 * 24)
