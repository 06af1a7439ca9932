// The summary, tables, the URL, themes, keys, and names that must stay text.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import {
    check,
    click,
    column,
    HOSTILE,
    open,
    page,
    parameter,
    pathOf,
    press,
    report,
    settle,
    takeProblems,
    text,
    texts,
} from "./support.js";

/** Compares the first rows of each table on the page with the JSON, cell by cell. */
async function assertViews(name, views) {
    await open(name);
    for (const view of views) {
        await click(`[data-view="${view}"]`);
        const { tables } = report(view, name);
        const cells = await page
            .locator("main > * > [data-table] td")
            .evaluateAll((all) =>
                all.map((cell) => [
                    cell.closest("[data-table]").dataset.table,
                    cell.parentNode.sectionRowIndex,
                    cell.dataset.column,
                    cell.title,
                ]),
            );
        const compared = cells.filter(
            ([table, row, key]) => tables[table] && !Array.isArray(tables[table][row][key]),
        );
        assert.ok(compared.length > 0, view);
        for (const [table, row, key, shown] of compared) {
            const value = tables[table][row][key];
            if (typeof value === "number")
                assert.ok(
                    Math.abs(shown - value) <= 1e-5 * Math.abs(value),
                    `${view} ${table} ${key}: ${shown} is not ${value}`,
                );
            else assert.equal(shown, String(value ?? ""), `${view} ${table} ${key}`);
        }
    }
}

check("it opens on the finding, the quality and the machine", async () => {
    await open("shape");
    const { quality, tables } = report("summary", "shape");
    assert.match(await text(".finding .main"), /heavy/);
    assert.equal(await text('[data-figure="samples"] strong'), String(quality.samples));
    assert.ok(
        (await texts(".facts dd")).includes(
            tables.recording.find(({ name }) => name === "machine").value,
        ),
    );
});

check("every view's tables are those of the JSON", async () => {
    await assertViews("pipeline", ["cpu", "wall", "calls", "txn", "explain", "heap"]);
    await assertViews("hang", ["hang"]);
    await assertViews("models", ["models"]);
});

check("so are the kernel's", () => assertViews("kernel", ["usage", "sched", "syscalls", "io"]), {
    page: "kernel",
    reason: "root and BTF",
});

check("a table sorts and filters, and the URL remembers", async () => {
    await open("tree", { view: "cpu" });
    await click('[data-table="functions"] th button[title="total_ns"]');
    assert.deepEqual(await column("functions", "function"), [
        "main",
        "parse",
        "inflate",
        "walk",
        "crc",
        "visit",
    ]);
    await click('[data-table="functions"] th button[title="total_ns"]');
    await page.locator('[data-table="functions"] input').fill("LIBZ");
    await parameter("filter.cpu.functions");
    await page.reload();
    await settle();
    assert.deepEqual(await column("functions", "function"), ["crc", "inflate"]);
});

check("keys change the view and the theme, and Back undoes a step", async () => {
    await open("shape");
    const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    const light = await background();
    await press("]", "]");
    assert.equal(await text('[aria-current="true"]'), "Timeline");
    await page.goBack();
    await page.locator(".overview").waitFor();
    await press("t");
    assert.equal(await parameter("theme"), "dark");
    assert.notEqual(await background(), light);
    await press("?");
    assert.match(await text("dialog[open]"), /Zoom in and out/);
    await press("Escape");
    assert.equal(await page.locator("dialog[open]").count(), 0);
});

check("hostile names stay text in every view", async () => {
    for (const name of ["hostile", "hostile-path", "log"]) {
        await open(name, {
            function: name === "hostile" ? HOSTILE : "heavy",
            mode: name === "hostile" ? "tree" : "source",
        });
        for (const view of await page.locator("nav button").all()) {
            await view.click();
            await settle();
            assert.ok(
                (await text("main")).includes(HOSTILE),
                `${name}: ${await view.textContent()}`,
            );
            assert.equal(await page.locator("img").count(), 0);
        }
    }
    await open("hostile", { view: "stacks", function: HOSTILE });
    await press("f");
    assert.equal(await text(".chip .name"), HOSTILE);
});

check("nonsense in the URL does no harm", async () => {
    const keys = [
        "profile",
        "mode",
        "function",
        "threads",
        "range",
        "window",
        "zoom",
        "transforms",
        "txn",
        "theme",
        "sort.txn.routes",
    ];
    for (const [view, value] of [
        ["timeline", "-5,1e99"],
        ["stacks", `library ${HOSTILE}`],
        ["txn", "__proto__"],
    ]) {
        await open("pipeline", { view, ...Object.fromEntries(keys.map((key) => [key, value])) });
        assert.ok(await text("main"));
    }
});

check("a file that lost its end says so", async () => {
    writeFileSync(pathOf("cut.html"), readFileSync(pathOf("shape.html"), "utf8").slice(0, -300));
    await open("cut");
    assert.match(await text(".failure"), /cannot be shown. The file is incomplete/);
    assert.equal(takeProblems().length, 1);
});
