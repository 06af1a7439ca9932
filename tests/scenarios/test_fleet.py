"""A shared store, on a real cluster of two shards."""
import collections
import json
import os
import pathlib
import re
import shutil
import signal
import ssl
import subprocess
import tempfile
import time
import unittest

from cluster import SERVER, Cluster
from harness import (
    AS_ORDINARY,
    IS_SANITIZED,
    PROGRAMS,
    ROOT,
    SHARED,
    SONDE,
    Profile,
    Scenario,
    build,
    needs_perf,
    needs_root,
    run,
    wait_until,
)
from repository import InRepository
from store_relay import as_user, start_relay
from timing import timing

CLUSTER = None
UNIT = ROOT / "scripts/sonde-continuous.service"


def setUpModule():
    global CLUSTER
    if not SERVER:
        raise unittest.SkipTest("needs clickhouse-server")
    CLUSTER = Cluster(pathlib.Path(tempfile.mkdtemp(dir=SHARED)))
    unittest.addModuleCleanup(CLUSTER.kill)
    CLUSTER.start()


class Fleet(Scenario):
    def setUp(self):
        super().setUp()
        CLUSTER.start()
        self.database = self.id().rsplit(".")[-1]
        self.url = CLUSTER.url(self.database)

    def push(self, *arguments, url=None, **options):
        return self.sonde("push", "--store", url or self.url, *arguments, **options)

    def push_text(self, text, *arguments, **options):
        (self.folder / "text.folded").write_text(text)
        return self.push("text.folded", *arguments, **options)

    def fleet(self, *arguments, **options):
        return self.sonde("fleet", *arguments, "--store", self.url, **options)

    def tables(self, *arguments):
        return json.loads(self.fleet("report", "cpu", "--format", "json", *arguments).stdout)[
            "tables"
        ]

    def samples(self, *arguments):
        return {
            row["function"]: row["self_samples"]
            for row in self.tables(*arguments)["functions"]
            if row["self_samples"]
        }

    def relay(self, meddle=lambda: False, context=None, overhear=lambda statement: None):
        """The URL of one before the first shard. `meddle` hears of each insert, before and after
        the shard has it, and may say that the connection is to be dropped there."""

        def after(statement):
            return statement.endswith("FORMAT RowBinary") and "INSERT" in statement and meddle()

        def before(statement):
            return after(statement) or overhear(statement)

        port = start_relay(self, CLUSTER.ports[0], before, after, context)
        return f"http{'s' * bool(context)}://127.0.0.1:{port}/{self.database}"


class Sums(Fleet):
    @needs_perf
    def test_a_report_is_the_sum_of_the_local_ones(self):
        commands = [
            [build("shape.c")],
            [build("inlined.c")],
            ["dd", "if=/dev/urandom", "of=/dev/null", "count=100000"],
        ]
        local = []
        for index, command in enumerate(commands):
            self.sonde("record", "-o", index, "--", *command, prefix=AS_ORDINARY * (index == 2))
            local.append(Profile(self.folder / str(index)))
            self.push(index, "--host", f"host{index}")
        self.assertIn("in the store already", self.push(0).stderr)
        together = self.tables("--table", "functions,modules,commands,lines")
        for table, keys, measures in (
            (
                "functions",
                ["function", "module"],
                ["self_samples", "total_samples", "self_ns", "total_ns"],
            ),
            ("modules", ["module"], ["samples"]),
            ("commands", ["comm"], ["samples"]),
            ("lines", ["file", "line"], ["samples"]),
        ):

            def add_up(rows):
                sums = collections.Counter()
                for row in rows:
                    # A file's name is added to a function's only where another has the same name.
                    key = tuple(str(row[name]).split(" (")[0] for name in keys)
                    sums.update({(key, name): row[name] for name in measures})
                return sums

            self.assertEqual(
                add_up(together[table]),
                add_up(row for each in local for row in each.table(table)),
                table,
            )
        self.assertEqual(
            sorted(self.fleet("export", "folded", "--host", "host0").stdout.splitlines()),
            sorted(self.sonde("export", "folded", 0).stdout.splitlines()),
        )
        self.assertIn("heavy", self.fleet("export", "svg").stdout)
        self.assertIn("3 uploads from 3 hosts", self.fleet("report").stdout)
        self.assertIn("</html>", self.fleet("export", "html").stdout)

    @needs_perf
    def test_lost_probes_are_not_lost_samples(self):
        library = str(ROOT / "build/lib/libsonde-probe.a")
        program = build("probes.c", f"-I{ROOT / 'include'}", library)
        words = ["--cpu", "--probes", "--", program, "serve", 0]
        recorder = self.start_recording(*words, stdin=subprocess.PIPE)
        # The ring has no room for the second burst.
        for hits, then in (400, signal.SIGSTOP), (4000000, signal.SIGCONT):
            print(hits, file=recorder.stdin, flush=True)
            recorder.stdout.readline()
            recorder.send_signal(then)
        recorder.communicate(timeout=60)
        local = Profile(self.file, view="txn")
        lost_hits = local.tables["totals"][0]["lost_hits"]
        self.assertGreater(lost_hits, 0)
        self.push()
        report = json.loads(self.fleet("report", "cpu", "--format", "json").stdout)
        self.assertEqual(report["quality"]["lost_events"], local.quality["lost_events"] - lost_hits)

    def test_choosing_and_comparing(self):
        for index in range(12):
            release = "AB"[index % 2]
            self.push_text(
                f"main;steady 1000\nmain;grows {1000 + index % 2 * 2000}\nmain;own{index} 1\n",
                "--label",
                f"release={release}",
                "--host",
                f"h{index % 3}",
                "--commit",
                f"c{index}",
            )
        shards = [
            int(CLUSTER.ask(f"SELECT count() FROM {self.database}.uploads_local", shard))
            for shard in (0, 1)
        ]
        self.assertTrue(all(shards) and sum(shards) == 12, shards)
        self.assertEqual(CLUSTER.ask(f"SELECT count() FROM {self.database}.stacks"), "14")
        self.assertEqual(self.samples()["grows"], 24_000)
        self.assertEqual(self.samples("--commit", "c7"), {"steady": 1000, "grows": 3000, "own7": 1})
        self.assertEqual(
            self.samples("--label", "release=A", "--label", "host=h0", "--label=host=h1")["steady"],
            4000,
        )
        self.assertEqual(self.samples("--since", "1h", "--focus", "steady"), {"steady": 12_000})
        for choice in ["--until", "1h"], ["--since", "2099-01-01"], ["--label", "absent="]:
            self.assertIn(
                "nothing in the store matches", self.fleet("report", *choice, status=2).stderr
            )
        diff = json.loads(
            self.fleet(
                "diff", "--old", "release=A", "--new", "release=B", "--format", "json"
            ).stdout
        )
        self.assertEqual(diff["tables"]["functions"][0]["function"], "grows")

    def test_odd_text_comes_back_unchanged(self):
        odd = "it's \"a\" \\ back\\n\nslash\t{samples}%s') --é"
        events = [{"ph": "X", "name": "x", "ts": 0, "dur": 1, "pid": 1, "tid": 1}]
        trace = {
            "traceEvents": events,
            "stackFrames": {"1": {"name": odd}},
            "samples": [{"ts": 0, "tid": 1, "pid": 1, "sf": "1", "weight": 1}],
        }
        (self.folder / "trace.json").write_text(json.dumps(trace))
        self.push("trace.json", "--label", f"{odd}={odd}")
        self.push_text("other 5\n", "--label", f"{odd}=plain")
        self.assertEqual(self.samples("--label", f"{odd}={odd}"), {odd: 1})

    def test_old_days_are_dropped(self):
        self.push(ROOT / "tests/fixtures/version-1.sonde")
        # An upload of long ago, as its rows would be.
        for table, rest in (
            "uploads",
            "begin_unix_ns, duration_ns, row_count, lost, is_cut_short, "
            "label_keys, label_values, added",
        ), ("samples", "comm, event, stack, ending, samples, weight"):
            name = f"{self.database}.{table}"
            CLUSTER.ask(
                f"INSERT INTO {name}_local SELECT toDate('2020-01-01'), 1, 1, {rest} FROM {name}"
            )
        before = sum(self.samples().values())
        self.push_text(
            "fresh 1\n", url=self.url + f"?retention={int(time.time()) - 1_600_000_000}s"
        )
        self.assertEqual(sum(self.samples().values()), before // 2)

    @needs_perf
    def test_what_is_past_the_retention_is_refused(self):
        self.sonde("record", "-d", "200ms", "--", "sh", "-c", "while :; do :; done", status=None)
        result = self.sonde("push", "--store", self.url + "?retention=1ms", status=2)
        self.assertIn("older than the store's retention of 1.00 ms", result.stderr)


class Languages(Fleet):
    def test_a_frame_keeps_its_language_file_and_line(self):
        # V8's frames are stored as those that sonde reads from a runtime are.
        nodes = [
            {"id": n, "callFrame": {"functionName": "run", "url": "app", "lineNumber": 10 * n}}
            for n in (1, 2)
        ]
        times = {"startTime": 0, "endTime": 3000, "timeDeltas": [0, 1000, 1000]}
        (self.folder / "v8").write_text(json.dumps({"nodes": nodes, "samples": [1, 2, 2], **times}))
        self.push("v8")
        self.assertEqual(
            [
                [row[name] for name in ("function", "language", "file", "line", "samples")]
                for row in self.tables()["lines"]
            ],
            [
                ["run (app:21)", "javascript", "app", 21, 2],
                ["run (app:11)", "javascript", "app", 11, 1],
            ],
        )
        self.assertIn("cannot be used", self.fleet("report", "--all-frames", status=2).stderr)

    @needs_perf
    def test_pythons_lines_are_those_of_the_recording(self):
        def lines(rows):
            names = "file line function language samples with_libraries_samples is_own".split()
            return sorted([row[name] for name in names] for row in rows if row["line"])

        profile = self.record("/usr/bin/python3", PROGRAMS / "packing.py", 100, 0)
        self.push(self.file)
        report = json.loads(self.fleet("report", "cpu", "--format", "json").stdout)
        self.assertIn("python", [row["language"] for row in report["tables"]["lines"]])
        self.assertEqual(lines(report["tables"]["lines"]), lines(profile.tables["lines"]))
        for name in ("whole_stack_ratio", "late_stack_ratio", "unread_stack_ratio"):
            self.assertEqual(report["quality"][name], profile.quality[name])


class History(Fleet, InRepository):
    def test_two_runners_share_their_results(self):
        cost = {"cost": {"pattern": "cost ([0-9]+)"}}
        self.configure(command="cat cost", metrics=cost)
        for amount in 100, 200:
            self.commit(f"Costs {amount}", {"cost": f"cost {amount}\n"})
            self.sonde("bench", "--store", self.url)
        self.assertFalse((self.folder / ".sonde").exists())
        shown = self.sonde("log", "--store", self.url, "--format", "json").stdout
        values = {
            row.get("value")
            for rows in json.loads(shown)["tables"].values()
            for row in rows
            if row.get("metric") == "cost"
        }
        self.assertEqual(values - {None}, {100, 200})

    @unittest.skipUnless(IS_SANITIZED, "needs the build of ./dev test --sanitized")
    def test_the_suite_of_every_store(self):
        run(ROOT / "build/sanitize/bin/unit-history_store", self.url)


class Failures(Fleet):
    def test_an_upload_that_fails_at_any_step_counts_once(self):
        self.push_text("first 1\n")
        expected = {"first": 1}
        for step in range(8):
            heard = iter(range(99))
            url = self.relay(lambda: next(heard) == step)
            text = f"main;step{step} 10\n"
            self.push_text(text, url=url, status=2)
            # Only the answer to the last insert was lost in the last step.
            self.assertEqual(self.samples().get(f"step{step}", 0), 10 * (step == 7))
            self.push_text(text)
            expected[f"step{step}"] = 10
        self.assertEqual(self.samples(), expected)

    def test_a_killed_pusher_or_server_and_two_pushers_at_once(self):
        self.push_text("first 1\n")
        for victim in "pusher", "server", "nobody":
            heard = iter(range(99))
            (self.folder / victim).write_text(f"main;{victim} 10\n")

            def meddle():
                if next(heard) != 5:  # the samples are in, and nothing names them yet
                    return
                if victim == "nobody":
                    self.push(victim)
                else:
                    (pusher.kill if victim == "pusher" else CLUSTER.kill)()

            pusher = self.start(SONDE, "push", victim, "--store", self.relay(meddle))
            self.assertEqual(pusher.wait(60) == 0, victim == "nobody")
            CLUSTER.start()
            self.push(victim)
        self.assertEqual(self.samples(), {"first": 1, "pusher": 10, "server": 10, "nobody": 10})

    def test_half_the_data_is_never_shown(self):
        self.push_text("".join(f"main;f{index} 1\n" for index in range(40)))
        for shard in 1, 0:
            CLUSTER.kill(shard)
            refusal = self.fleet("report", status=2)
            self.assertEqual(refusal.stdout, "")
            self.assertIn("cannot reach one of its shards", refusal.stderr)
            CLUSTER.start()
        for table in "stacks", "samples":
            for shard in (0,) if table == "stacks" else (0, 1):
                CLUSTER.ask(f"TRUNCATE TABLE {self.database}.{table}_local", shard)
            self.assertIn("a shard has lost data", self.fleet("report", status=2).stderr)

    def test_uploads_that_arrive_during_a_query_are_no_loss_of_data(self):
        self.push_text("main 1\n")
        uploads = f"{self.database}.uploads"
        numbers = iter(range(1, 99))

        def copy_an_upload(query):
            """Between the query that counts the uploads and the one that adds them up."""
            if not query.startswith("SELECT comm"):
                return
            new = f"day, {(number := next(numbers))}, {number}"
            for table, rest in (
                ("samples", "comm, event, stack, ending, samples, weight"),
                ("uploads", "begin_unix_ns, duration_ns, row_count, 0, 0, [], [], now()"),
            ):
                name = f"{self.database}.{table}"
                CLUSTER.ask(f"INSERT INTO {name}_local SELECT {new}, {rest} FROM {name} LIMIT 1")

        time.sleep(1 - time.time() % 1)  # the store tells uploads apart by whole seconds
        copy_an_upload("SELECT comm")
        self.url = self.relay(overhear=copy_an_upload)
        self.assertIn(
            self.samples()["main"], range(2, int(CLUSTER.ask(f"SELECT count() FROM {uploads}")) + 1)
        )

    def test_tables_of_a_later_version_are_left_alone(self):
        self.push_text("first 1\n")
        CLUSTER.ask(f"INSERT INTO {self.database}.versions_local VALUES (99)")
        self.assertIn("upgrade sonde", self.push_text("second 1\n", status=2).stderr)

    def test_a_shard_that_was_never_named(self):
        lone = f"http://127.0.0.1:{CLUSTER.ports[0]}/{self.database}"
        self.assertIn("name every server", self.push_text("a 1\n", url=lone, status=2).stderr)
        self.push_text("a 1\n")
        self.push_text("b 1\n", url=lone)
        self.assertEqual(self.samples(), {"a": 1, "b": 1})

    def test_replicas_without_zookeeper_are_refused(self):
        refusal = self.push_text("a 1\n", url=self.url + "?cluster=mirrored", status=2)
        self.assertIn("has no ZooKeeper or Keeper", refusal.stderr)

    def test_the_tables_say_which_cluster_they_are_on(self):
        self.push_text("".join(f"f{at} 1\n" for at in range(20)), url=self.url + "?cluster=other")
        self.url = CLUSTER.url(self.database, 1)
        self.assertEqual(self.samples(), {f"f{at}": 1 for at in range(20)})

    def test_users_with_few_rights(self):
        self.url = CLUSTER.url("confined")
        self.assertIn(
            "run sonde as a user", self.fleet("report", env=as_user("reader"), status=2).stderr
        )
        self.push_text("a 1\n")
        self.push_text("b 2\n", url=self.url + "?retention=30d", env=as_user("writer"))
        self.assertIn("readonly", self.push_text("c 4\n", env=as_user("reader"), status=2).stderr)
        report = self.fleet("export", "folded", env=as_user("reader")).stdout
        self.assertEqual(sorted(line[-3:] for line in report.splitlines()), ["a 1", "b 2"])
        refusal = self.fleet("report", env=as_user("skipper"), status=2)
        self.assertIn("skip_unavailable_shards", refusal.stderr)

    def test_credentials_are_used_and_never_shown(self):
        (self.folder / "secret").write_bytes(b"\xef\xbb\xbfguarded:open sesame\r\n")
        for settings, status in (
            ({"USER": "guarded", "PASSWORD": "open sesame"}, 0),
            ({"CREDENTIALS": "secret"}, 0),
            ({"USER": "guarded", "PASSWORD": "wrong sesame"}, 2),
        ):
            environment = {
                **os.environ,
                **{f"SONDE_STORE_{key}": value for key, value in settings.items()},
            }
            said = self.push_text("a 1\n", env=environment, status=status).stderr
            self.assertNotIn("sesame", said)
        self.assertIn("refused the credentials", said)
        said = self.push_text("a 1\n", url="http://guarded:sesame@127.0.0.1:1/", status=2).stderr
        self.assertTrue("SONDE_STORE_PASSWORD" in said and "sesame" not in said, said)

    def test_certificates_are_verified(self):
        self.push_text("first 1\n")
        run(
            *"openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=store "
            "-addext subjectAltName=IP:127.0.0.1 -keyout key -out certificate".split(),
            cwd=self.folder,
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.folder / "certificate", self.folder / "key")
        url = self.relay(context=context)
        self.assertIn("certificate", self.push_text("a 1\n", url=url, status=2).stderr)
        self.push_text("a 1\n", url=url, env={**os.environ, "SONDE_STORE_CA": "certificate"})
        self.assertEqual(self.samples(), {"first": 1, "a": 1})

    def test_mistakes(self):
        for words, message in (
            (["fleet", "report", "heap", "--store", self.url], "only CPU samples"),
            (["fleet", "diff", "--old", "a=1", "--store", self.url], "both --old"),
            (["fleet", "report", "--begin=1s", "--store", self.url], "--since"),
            (["fleet", "report"], "--store URL"),
            (["push", "--store", "clickhouse://x"], "http://"),
            (["push", "--store", "http://127.0.0.1/a`b"], "only letters"),
            (["push", "--store", self.url, "--label", "api"], "KEY=VALUE"),
        ):
            self.assertIn(message, self.sonde(*words, status=2).stderr)


@needs_perf
class Continuous(Fleet):
    def begin(self, *flags):
        spinner = self.start("sh", "-c", "while :; do :; done")
        return self.start(
            SONDE,
            "record",
            "--continuous",
            "--store",
            self.url,
            "--spool",
            "spool",
            "-F",
            500,
            "--push-interval",
            "300ms",
            "-p",
            spinner.pid,
            *flags,
        )

    def waiting(self):
        return list((self.folder / "spool").glob("*.sonde"))

    def test_every_sample_arrives_once_through_an_outage(self):
        self.push_text("first 1\n")
        recorder = self.begin("--label", "release=A")
        wait_until(
            lambda: self.fleet("report", "--label", "release=A", status=None).returncode == 0,
            "a push",
        )
        CLUSTER.kill()
        wait_until(lambda: len(self.waiting()) >= 3, "the spool to fill")
        recorder.send_signal(signal.SIGINT)
        self.assertEqual(recorder.wait(60), 0)
        self.assertIn("wait in the spool", recorder.stderr.read())
        # The run was short, so its last file still has all of it.
        expected = Profile(max(self.waiting())).quality["samples"]
        CLUSTER.start()
        self.assertEqual(self.begin("--label", "release=B", "-d", "400ms").wait(60), 0)
        self.assertEqual(self.waiting(), [])
        self.assertEqual(sum(self.samples("--label", "release=A").values()), expected)
        with timing():
            self.assertGreater(sum(self.samples("--label", "release=B").values()), 0)

    def test_what_a_killed_recorder_left_arrives_once_at_the_next_start(self):
        self.push_text("first 1\n")
        recorder = self.begin("--label", "release=A", "--push-interval", "3s")
        wait_until(
            lambda: self.fleet("report", "--label", "release=A", status=None).returncode == 0,
            "a push",
        )
        pushed = sum(self.samples("--label", "release=A").values())
        left = self.folder / "spool/recording"
        wait_until(lambda: Profile(left).quality["samples"] > pushed + 10, "more samples")
        recorder.kill()
        recorder.wait()
        expected = Profile(left).quality["samples"]
        self.assertEqual(self.begin("--label", "release=B", "-d", "400ms").wait(60), 0)
        self.assertEqual(sum(self.samples("--label", "release=A").values()), expected)

    def test_the_spool_is_bounded(self):
        CLUSTER.kill()
        recorder = self.begin("--spool-size", "1", "-d", "1500ms")
        self.assertEqual(recorder.wait(60), 0)
        self.assertEqual(len(self.waiting()), 1)
        with timing():
            self.assertIn("oldest interval is lost", recorder.stderr.read())

    @unittest.skipUnless(shutil.which("systemd-analyze"), "needs systemd-analyze")
    def test_systemd_accepts_the_unit(self):
        unit = self.folder / UNIT.name
        unit.write_text(UNIT.read_text().replace("ExecStart=sonde", f"ExecStart={SONDE}"))
        self.assertNotIn(UNIT.name, run("systemd-analyze", "verify", "--man=no", unit).stderr)

    @needs_root
    def test_the_command_of_the_unit_writes_only_its_state_and_stops_cleanly(self):
        spinner = self.start("sh", "-c", "while :; do :; done")
        command = re.search("^ExecStart=sonde (.*)", UNIT.read_text(), re.M)[1]
        script = (
            'mount --bind "$STATE_DIRECTORY" "$STATE_DIRECTORY" && mount -o remount,bind,ro / && '
            f'exec "$0" {command.replace("--all", f"-p {spinner.pid}")}'
        )
        settings = {
            "STATE_DIRECTORY": str(self.folder),
            "SONDE_STORE": self.url,
            "SONDE_OPTIONS": "--label role=web --push-interval 300ms",
            "PATH": os.environ["PATH"],
            "no_proxy": "*",
        }
        service = self.start("unshare", "--mount", "sh", "-c", script, SONDE, env=settings)
        self.push_text("first 1\n")
        wait_until(
            lambda: self.fleet("report", "--label", "role=web", status=None).returncode == 0,
            "a push",
        )
        service.terminate()
        self.assertEqual((service.wait(60), self.waiting()), (0, []), service.stderr.read())
