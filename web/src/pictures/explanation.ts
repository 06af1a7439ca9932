// Why the chosen transaction took as long as it did.
import type { Report } from "../data/index";
import type { Page } from "../data/page";
import type { Recording, Transaction } from "../data/recording";
import { Table, tableOf } from "../data/table";
import * as state from "../state";
import { button, type Child, h, type Part, replace, swatch } from "../ui/dom";
import * as format from "../ui/format";
import { TableView } from "../ui/table";
import { seriesColour } from "../ui/theme";
import { Latest } from "../ui/work";

/** The report with the causes of every transaction on the page, which is no view of its own. */
export function isExplanations({ view, tables }: Report): boolean {
    return view === "explain" && tables.some(({ name }) => name === "each");
}

type Piece = [name: string, ns: number, colour: string];

function bar(label: string, pieces: Piece[]): Child[] {
    const boxes = pieces.map(([name, ns, colour]) => {
        const box = h("i", { title: `${name}: ${format.duration(ns)}` });
        box.style.cssText = `flex-grow: ${ns}; background: ${colour}`;
        return box;
    });
    const items = pieces.map(([name, ns, colour]) =>
        h("span", "", swatch(colour), `${name} `, h("b", "", format.duration(ns))),
    );
    return [
        h("dt", "", label),
        h("dd", "", h("div", "bar", ...boxes), h("div", "legend", ...items.slice(0, 12))),
    ];
}

function stepPieces({ steps }: Transaction): Piece[] {
    return steps.slice(1).map((to, i) => {
        const name = `${steps[i].name} → ${to.name}`;
        return [
            name,
            to.time - steps[i].time,
            to.queued ? "var(--queued)" : seriesColour(0, i % 2 ? 0.45 : 0.8),
        ];
    });
}

function kindPieces(causes: Table): Piece[] {
    return [...causes.group(["kind"])].map(([kind, rows]) => [
        kind,
        rows.reduce((sum, row) => sum + causes.number(row, "duration_ns"), 0),
        /^(running|runnable|blocked|queued)$/.test(kind) ? `var(--${kind})` : "var(--neutral)",
    ]);
}

async function rowsOf(page: Page, name: string, id: number): Promise<Table | undefined> {
    const table = await tableOf(page.reports.find(isExplanations), name);
    const rows = table?.rows.filter((row) => table.number(row, "id") === id);
    if (!table || !rows?.length) return undefined;
    const columns = table.head.columns.map((column) =>
        column.name === "id" ? { ...column, flags: ["detail" as const] } : column,
    );
    return new Table({ ...table.head, title: "Causes", columns, has_more: 0 }, rows, table.stacks);
}

async function explain(page: Page, recording: Recording, transaction: Transaction): Promise<Part> {
    const { id, begin, end, steps } = transaction;
    const [verdict, causes] = await Promise.all([
        rowsOf(page, "verdicts", id),
        rowsOf(page, "each", id),
    ]);
    const table = causes && new TableView(causes, { key: "causes", rows: 6 });
    const margin = Math.max(100, (end - begin) / 8);
    const show = (): void =>
        state.go({
            view: "timeline",
            window: state.rangeText({ begin: begin - margin, end: end + margin }),
            range: state.rangeText(transaction),
        });
    const threads = [...new Set(steps.map(({ thread }) => recording.threadName(thread)))];
    const element = h(
        "section",
        "card explanation",
        h(
            "header",
            "",
            h("h2", "", `Transaction ${id} took ${format.duration(end - begin)}`),
            h("span", "faint", `on ${threads.join(", ")}`),
            h(
                "div",
                "tools",
                button("link", show, "Show in the timeline"),
                button({ class: "quiet", "aria-label": "Close" }, () => state.go({ txn: "" }), "×"),
            ),
        ),
        h(
            "p",
            "prose",
            verdict?.text(verdict.rows[0], "text") ??
                `For its causes, run: sonde report explain --txn ${id}`,
        ),
        h(
            "dl",
            "facts",
            ...bar("Its steps", stepPieces(transaction)),
            ...(causes ? bar("Its time", kindPieces(causes)) : []),
        ),
        table?.element,
    );
    return { element, update: () => table?.update() };
}

/** Empty while no transaction is chosen. */
export function explanation(page: Page): Part {
    const element = h("div", "explained");
    const changed = state.changeOf("txn");
    const loading = new Latest();
    let shown: Part | undefined;
    const load = async (isCurrent: () => boolean): Promise<void> => {
        const { recording } = page;
        const id = state.get("txn");
        const transaction =
            id && (await recording?.transactions())?.find((each) => String(each.id) === id);
        const part =
            recording && transaction ? await explain(page, recording, transaction) : undefined;
        if (!isCurrent()) return;
        shown = part;
        replace(
            element,
            part?.element ??
                (id &&
                    h(
                        "p",
                        "note",
                        `Transaction ${id} is not on this page. Run: sonde report explain --txn ${id}`,
                    )),
        );
        part?.update?.();
        if (id) element.scrollIntoView({ block: "nearest" });
    };
    return { element, update: () => (changed() ? loading.run(load) : shown?.update?.()) };
}
