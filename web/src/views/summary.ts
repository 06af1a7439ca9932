// The first screen of a recording: the main finding, how far it can be trusted, and the machine.
import type { Report } from "../data/index";
import { type Page, reportOf, sliceOf } from "../data/page";
import type { Recording } from "../data/recording";
import { loadTable, Table, tableOf } from "../data/table";
import { waitCycles } from "../pictures/cycle";
import { profilesOf } from "../stacks/profiles";
import * as state from "../state";
import { button, card, h, type Part, together } from "../ui/dom";
import * as format from "../ui/format";
import { TableView } from "../ui/table";
import { notes, qualityTiles, tile } from "./quality";
import { facts, profileOfView, tablePart } from "./report";
import { titleOf } from "./titles";

const SUMMARY_ROWS = 6;

interface Finding {
    view: string;
    text: string;
}

async function findingsOf(page: Page, summary: Report): Promise<Finding[]> {
    const hang = await tableOf(reportOf(page, "hang"), "findings");
    if (hang)
        return hang.rows.slice(0, 3).map((row) => ({ view: "hang", text: hang.text(row, "text") }));
    const pointers = await tableOf(summary, "pointers");
    if (pointers)
        return pointers.rows.map((row) => ({
            view: pointers.text(row, "view"),
            // A link takes the place of the command that shows more.
            text: pointers.text(row, "text").replace(/ See: sonde .*$/, ""),
        }));
    const functions = await tableOf(reportOf(page, "cpu"), "functions");
    const [top] = functions?.rows ?? [];
    if (!functions || !top) return [];
    return [
        {
            view: "cpu",
            text: `${functions.text(top, "function")} is the costliest function, with ${format.percent(functions.number(top, "self_ratio"))} of what was sampled.`,
        },
    ];
}

function findingsCard(page: Page, findings: Finding[]): HTMLElement {
    const items = findings.map(({ view, text }, i) => {
        const profile = ["cpu", "wall"].includes(view) ? profileOfView(page, view) : undefined;
        const target = view === "explain" && !reportOf(page, view) ? "txn" : view;
        const link = profile
            ? button("link", () => state.go({ view: "stacks", profile, zoom: "" }), "Flame graph →")
            : reportOf(page, target) &&
              button("link", () => state.go({ view: target }), `${titleOf(target)} →`);
        return h("p", i ? "prose" : "prose main", text, " ", link);
    });
    return h("section", "card finding", ...items);
}

function thinning(page: Page, { head }: Recording): string[] {
    const slice = sliceOf(
        page,
        profilesOf(page).flatMap(({ series }) => series),
    );
    return [
        slice
            ? `This recording is too large to embed whole, so its detail is thinned: times are good to ${format.duration(slice)}. Totals are exact. For the detail of a part, export it with --begin and --end.`
            : "",
        head.stacks.thinned
            ? "There are too many stacks to embed, so those seen last end in [thinned]. Totals and tables are exact."
            : "",
    ].filter(Boolean);
}

function everyFact({ head }: Recording): Part {
    const columns = ["name", "value"].map((name, i) => ({
        name,
        type: "text" as const,
        flags: i ? ["label" as const] : [],
    }));
    return new TableView(
        new Table(
            { name: "info", title: "Every stored fact", flags: [], columns, has_more: 0 },
            head.facts,
        ),
        { key: "info", rows: 4 },
    );
}

/** The view whose table this is. */
function ownerOf(page: Page, { head }: Table): string {
    const owns = (report: Report): boolean =>
        report.tables.some(({ name, title }) => name === head.name && title === head.title);
    return page.reports.slice(1).find(owns)?.view ?? "summary";
}

export async function summaryView(
    page: Page,
    summary: Report,
    recording: Recording,
): Promise<Part> {
    const tables = await Promise.all(
        summary.tables
            .filter((head) => head.row_count && !head.flags.includes("prose"))
            .map(loadTable),
    );
    const findings = await findingsOf(page, summary);
    const machine = tables.find(({ head }) => head.name === "recording");
    const parts = [
        ...tables
            .filter((table) => table !== machine)
            .map((table) => tablePart(page, ownerOf(page, table), table, SUMMARY_ROWS)),
        everyFact(recording),
    ];
    const cycles = await waitCycles(reportOf(page, "hang"), true);
    const { begin_ns, end_ns } = recording.head;
    const element = h(
        "div",
        "sheet scroller",
        findings.length > 0 && findingsCard(page, findings),
        ...cycles.map((part) => part.element),
        h(
            "div",
            "tiles",
            end_ns > begin_ns && tile("recorded", format.duration(end_ns - begin_ns)),
            ...(summary.quality ? qualityTiles(summary.quality) : []),
        ),
        ...notes([...(summary.quality?.notes ?? []), ...thinning(page, recording)]),
        machine && card("Recording and machine", facts(machine)),
        ...parts.map((part) => part.element),
    );
    return together(element, parts);
}
