// The stack views. TREE in test_page.py has the stacks of "tree", in milliseconds.
import assert from "node:assert/strict";
import {
    assertNear,
    check,
    click,
    figure,
    label,
    open,
    page,
    parameter,
    pixels,
    press,
    report,
    sum,
    text,
    texts,
} from "./support.js";

const MS = 1e6;
const ROW_HEIGHT = 19;

const outline = () =>
    page
        .locator(".outline tbody tr")
        .evaluateAll((rows) =>
            rows.map(
                (row) =>
                    `${row.getAttribute("aria-level")} ${row.cells[3].lastChild.textContent} ${Number.parseInt(row.cells[1].textContent, 10)}`,
            ),
        );
const ranking = (name) => texts(`.ranking.${name} button`);

check("a function's costs are those of the cpu view", async () => {
    const { functions } = report("cpu", "shape").tables;
    const heavy = functions.find((row) => row.function === "heavy");
    await open("shape", { view: "stacks", function: "heavy" });
    assert.deepEqual(
        [await figure("all"), await figure("total"), await figure("self")],
        [sum(functions, "self_ns"), heavy.total_ns, heavy.self_ns],
    );
});

check("source lines have the costs of the source table, with recursion too", async () => {
    for (const [name, func] of Object.entries({ shape: "work", recursive: "descend" })) {
        const rows = report("cpu", name, "--function", func).tables.source.filter(
            (row) => row.total_samples,
        );
        await open(name, { view: "stacks", mode: "source", function: func });
        assert.deepEqual(
            await texts(".hot .code"),
            rows.map((row) => row.text),
        );
        const shown = await texts(".hot td:first-child");
        const whole = await figure("all");
        for (const [i, row] of rows.entries())
            assertNear(Number.parseFloat(shown[i]) * MS, row.total_ratio * whole, 0.01);
    }
});

check("a Python program is coloured by language, and found by its modules", async () => {
    const legend = () => texts("button .legend > span");
    await open("python", { view: "stacks" });
    assert.deepEqual(await legend(), ["native", "Python"]);
    await press("c");
    assert.deepEqual(await legend(), ["libz.so", "json", "packing"]);
    await press("c", "c");
    assert.deepEqual(await legend(), ["native", "Python"]);
    for (const [search, found] of Object.entries({ "json.dum": ["dumps"], "<mod": ["<module>"] })) {
        await open("python", { view: "stacks", search });
        assert.deepEqual(
            (await ranking("costliest")).map((row) => found.find((name) => row.includes(name))),
            found,
        );
    }
    await open("python", { view: "stacks", mode: "source", function: "pack" });
    assert.match(await text(".hot .code"), /the hot line/);
});

check("waiting, heap and calls agree with their views", async () => {
    const worker = report("wall", "pipeline").tables.functions.find(
        (row) => row.function === "run_worker",
    );
    await open("pipeline", { view: "stacks", profile: "wall", function: "run_worker" });
    assertNear(await figure("total"), worker.total_ns, 1e-4);
    await press("p");
    assertNear(await figure("total"), worker.blocked_ns + worker.runnable_ns, 1e-4);

    const [totals] = report("heap", "pipeline").tables.totals;
    for (const [profile, name] of [
        ["heap", "allocated_bytes"],
        ["heap.stacks.peak_bytes", "peak_bytes"],
    ]) {
        await open("pipeline", { view: "stacks", profile });
        assert.equal(await figure("all"), totals[name]);
    }

    const work = report("calls", "calls").tables.functions.find((row) => row.function === "work");
    await open("calls", { view: "stacks", function: "work" });
    assert.deepEqual([await figure("total"), await figure("self")], [work.total_ns, work.self_ns]);
});

check("the wait for a CPU after a wake-up goes to the wait, as in the view", async () => {
    const { functions } = report("wall", "woken").tables;
    for (const name of ["computing", "sleeping", "taking_turns"]) {
        await open("woken", { view: "stacks", profile: "wall", function: name });
        const row = functions.find((row) => row.function === name);
        assertNear(await figure("total"), row.total_ns, 1e-4);
    }
});

check("a thinned page says so, and its totals are exact", async () => {
    const {
        totals: [totals],
        sites,
    } = report("heap", "heap").tables;
    await open("heap");
    assert.match(await text("main"), /too large to embed whole/);
    await open("heap", { view: "stacks", profile: "allocations", function: sites[0].function });
    assert.match(await text(".status"), /Thinned/);
    assert.equal(await figure("all"), totals.allocations);
    assert.equal(
        await figure("self"),
        sum(
            sites.filter((row) => row.function === sites[0].function),
            "allocations",
        ),
    );
});

check("the flame graph selects, zooms and inverts, by pointer and by keys", async () => {
    await open("tree", { view: "stacks" });
    const { width } = await page.locator(".flame canvas").boundingBox();
    const position = { x: 0.7 * width, y: 2.5 * ROW_HEIGHT };
    await click(".flame canvas", { position });
    assert.equal(await text("aside h2"), "walk");
    await click(".flame canvas", { position, clickCount: 2 });
    assert.equal(await label(".flame canvas"), "Flame graph of walk: 40.0 ms");
    await press("Escape", "ArrowLeft", "ArrowDown", "Enter");
    assert.equal(await label(".flame canvas"), "Flame graph of inflate: 30.0 ms");
    await press("i");
    await click(".flame canvas", { position: { x: 20, y: 1.5 * ROW_HEIGHT }, clickCount: 2 });
    assert.equal(await label(".flame canvas"), "Flame graph of crc: 30.0 ms");
});

check("a search marks boxes and counts each stack once", async () => {
    await open("tree", { view: "stacks" });
    assert.equal(await pixels(".flame canvas", "found"), 0);
    await press("/");
    await page.keyboard.type("WALK, infl");
    assert.equal(await figure("found"), 70 * MS);
    assert.ok((await pixels(".flame canvas", "found")) > 10000);
});

check("callers and callees count recursion once", async () => {
    await open("tree", { view: "stacks", function: "walk" });
    assert.deepEqual([await figure("total"), await figure("self")], [40 * MS, 25 * MS]);
    assert.deepEqual(await ranking("callers"), ["main40.0 ms", "visit25.0 ms"]);
    assert.deepEqual(await ranking("callees"), ["visit25.0 ms", "inflate15.0 ms"]);
});

check("focus, merge, hide and collapse change the tree, and can be undone", async () => {
    const cases = [
        ["inflate", "f", ["1 inflate 45", "2 crc 30"]],
        [
            "parse",
            "m",
            [
                "1 main 100",
                "2 walk 40",
                "3 visit 25",
                "4 walk 25",
                "5 visit 25",
                "6 walk 25",
                "3 inflate 15",
                "2 inflate 30",
            ],
        ],
        ["walk", "h", ["1 main 60", "2 parse 50", "3 inflate 30", "4 crc 30"]],
        ["crc", "l", ["1 main 100", "2 parse 50", "3 libz.so 30", "2 walk 40"]],
    ];
    for (const [name, key, rows] of cases) {
        await open("tree", { view: "stacks", mode: "tree", function: name });
        await press(key);
        assert.deepEqual(await outline(), rows);
    }
    await open("tree", { view: "stacks", mode: "tree", function: "walk" });
    await press("f", "r");
    assert.deepEqual(await outline(), ["1 walk 40", "2 inflate 15"]);
    assert.equal(await parameter("transforms"), "focus walk\nrecursion walk");
    await click(".chip");
    assert.equal(await figure("all"), 100 * MS);
});

check("the inverted tree starts at the leaves, and opens by keys", async () => {
    await open("tree", { view: "stacks", mode: "tree", inverted: 1 });
    await press("ArrowDown", "ArrowLeft", "ArrowDown", "ArrowRight");
    assert.deepEqual(await outline(), [
        "1 crc 30",
        "1 walk 25",
        "2 visit 25",
        "1 parse 20",
        "1 inflate 15",
        "1 main 10",
    ]);
    await press("v");
    assert.deepEqual((await texts('.function-list [data-column="function"]')).slice(0, 2), [
        "crc",
        "walk",
    ]);
});
