// One report: its findings and pictures, then every table.
import type { Report } from "../data/index";
import type { Page } from "../data/page";
import { loadTable, type Row, type Table } from "../data/table";
import { histogram, isHistogram } from "../pictures/histogram";
import { picturesOf } from "../pictures/index";
import { profilesOf } from "../stacks/profiles";
import * as state from "../state";
import { button, type Child, card, h, type Part, together } from "../ui/dom";
import { TableView } from "../ui/table";
import { work } from "../ui/work";
import { notes } from "./quality";

function labelsOf(table: Table): string[] {
    const at = table.head.columns.findIndex(({ flags }) => flags.includes("label"));
    return table.rows.map((row) => String(row[at] ?? ""));
}

export function facts(table: Table): HTMLElement {
    return h(
        "dl",
        "facts",
        ...table.rows.flatMap(([name, value]) => [
            h("dt", "", String(name ?? "")),
            h("dd", "", String(value ?? "")),
        ]),
    );
}

/** The profile that shows a view's costs by stack. */
export function profileOfView(page: Page, view: string): string | undefined {
    return profilesOf(page).find((profile) => profile.view === view)?.id;
}

function rowAction(page: Page, view: string, table: Table): (row: Row) => (() => void) | undefined {
    const profile = profileOfView(page, view);
    return (row) => {
        const [name, id] = [table.text(row, "function"), table.text(row, "id")];
        if (id && page.recording?.head.transactions && ["txn", "explain"].includes(view))
            return () => state.go({ view: "txn", txn: id });
        return profile && name
            ? () => state.go({ view: "stacks", profile, function: name, search: name, zoom: "" })
            : undefined;
    };
}

/** As findings, as a list of facts, as a histogram, or else as it is. */
export function tablePart(page: Page, view: string, table: Table, rows?: number): Part {
    const { head } = table;
    if (head.flags.includes("prose") && table.rows.length < 50)
        return {
            element: card(head.title, ...labelsOf(table).map((text) => h("p", "prose", text))),
        };
    if (head.flags.includes("facts") && head.columns.length === 2)
        return { element: card(head.title, facts(table)) };
    const key = `${view}.${head.name}`;
    if (isHistogram(table)) return histogram(table, key);
    const isShort = head.flags.includes("listing") && table.rows.length <= 40;
    return new TableView(table, {
        key,
        rows: rows ?? (isShort ? 40 : undefined),
        action: rowAction(page, view, table),
    });
}

/** A table that is made only on request is unpacked only on request. */
function folded(page: Page, view: string, head: Report["tables"][number]): Part {
    const key = `open.${view}.${head.name}`;
    const element = h(
        "div",
        "",
        button("fold", () => state.adjust({ [key]: 1 }), head.title),
    );
    let shown: Promise<Part> | undefined;
    return {
        element,
        update() {
            if (!state.get(key)) return;
            shown ??= loadTable(head).then((table) => tablePart(page, view, table));
            const loading = shown;
            work(async () => {
                const part = await loading;
                if (part.element.parentNode !== element) element.replaceChildren(part.element);
                part.update?.();
            });
        },
    };
}

export async function reportView(page: Page, report: Report): Promise<Part> {
    const { view } = report;
    const heads = report.tables.filter((head) => head.row_count);
    // The charts already show the history, so its change points come first.
    if (view === "log") heads.reverse();
    const isLong = (head: (typeof heads)[number]): boolean =>
        head.flags.includes("on-request") && head.row_count > 200 && !isHistogram({ head });
    const tables = await Promise.all(heads.filter((head) => !isLong(head)).map(loadTable));
    const [prose, histograms, others] = [0, 1, 2].map((rank) =>
        tables
            .filter(
                (table) =>
                    rank === (table.head.flags.includes("prose") ? 0 : isHistogram(table) ? 1 : 2),
            )
            .map((table) => tablePart(page, view, table)),
    );
    const parts = [
        ...prose,
        ...(await picturesOf(page, report)),
        ...others.slice(0, 1),
        ...histograms,
        ...others.slice(1),
        ...heads.filter(isLong).map((head) => folded(page, view, head)),
    ];
    const general = page.recording ? (page.reports[0].quality?.notes ?? []) : [];
    const top: Child[] = [
        report.failure && h("p", "note", report.failure),
        ...notes(report.quality?.notes.filter((note) => !general.includes(note))),
        !parts.length && !report.failure && h("p", "empty", "There is nothing to show."),
    ];
    return together(
        h("div", "sheet scroller", ...top, ...parts.map(({ element }) => element)),
        parts,
    );
}
