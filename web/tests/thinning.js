// Pages of recordings that are past a limit: each says so, and its totals are exact.
// make_large_ones() in test_page.py has their contents.
import assert from "node:assert/strict";
import { check, column, figure, label, open, report, text, texts } from "./support.js";

check("of many transactions, the slowest are all there", async () => {
    const { totals, slowest } = report("txn", "requests").tables;
    const { finished } = totals[0];
    await open("requests", { view: "txn", txn: slowest.at(-1).id });
    assert.match(await text(".explanation h2"), new RegExp(`^Transaction ${slowest.at(-1).id} `));
    assert.deepEqual(await column("totals", "finished"), [String(finished)]);
    const drawn = Number((await label(".chart")).replace(/\D/g, ""));
    assert.ok(drawn > 5000 && drawn <= 10000 && finished > 10000, `${drawn} of ${finished}`);
    assert.match(await text("footer.thinned"), new RegExp(`of ${finished.toLocaleString("en")},`));
    await open("requests", { view: "timeline" });
    assert.match((await texts(".status .thinned")).join(), /Thinned: [\d,]+ of [\d,]+ trans/);
});

check("merged calls keep their count and their time", async () => {
    for (const [profile, each] of [
        ["calls", 2000],
        ["call-count", 1],
    ]) {
        await open("spans", { view: "stacks", profile, function: "f1" });
        assert.match(await text(".stack-pane .thinned"), /times are good to/);
        assert.deepEqual(
            [await figure("all"), await figure("self")],
            [530000 * each, 265000 * each],
        );
    }
});

check("stacks and rows that do not fit are told of", async () => {
    await open("nodes");
    assert.match((await texts(".note")).join(), /too many stacks to embed/);
    await open("nodes", { view: "stacks", function: "f20999" });
    assert.equal(await figure("all"), 42000);
    assert.match(await text(".stack-pane .thinned"), /end in \[thinned\]/);
    await open("nodes", { view: "cpu" });
    assert.match(await text('[data-table="functions"] .thinned'), /only the first rows/);
    assert.equal((await column("functions", "function"))[0], "a");
});

check("a comparison of too many stacks keeps both totals", async () => {
    await open("wide-diff", { view: "stacks", function: "[thinned]" });
    assert.match(await label(".flame canvas"), /402,000 → 603,000/);
    assert.equal(await figure("self"), 3000);
    assert.match(await text(".stack-pane .thinned"), /end in \[thinned\]/);
});

check("past the room for source text, lines keep their costs", async () => {
    await open("source", { view: "stacks", mode: "source", function: "at7" });
    assert.deepEqual(await texts(".hot .code"), ["x".repeat(299)]);
    await open("source", { view: "stacks", mode: "source", function: "at29998" });
    assert.deepEqual(await texts(".hot td"), ["1", "1", "29998", ""]);
    assert.match((await texts(".source .note")).join(), /^Thinned: the page had no room/);
});

check("a chart of a table's first rows says so", async () => {
    await open("points", { view: "models" });
    assert.match(await label(".chart"), /^20,000 points/);
    assert.match((await texts(".note")).join(), /a chart may end early or be missing/);
});
