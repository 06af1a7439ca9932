// Any table, sortable and filterable.
import { type Column, once } from "../data/index";
import { stackNames } from "../data/stacks";
import type { Cell, Row, Table } from "../data/table";
import * as state from "../state";
import { button, type Child, h, type Part, replace, searchBox, shade } from "./dom";
import * as format from "./format";

const MORE_ROWS = 200;

export interface TableOptions {
    /** Tells this table's parameters in the state from other tables'. */
    key: string;
    rows?: number;
    /** What a click on the row does, if anything. */
    action?(row: Row): (() => void) | undefined;
}

function isNumeric(column: Column): boolean {
    return !["text", "stack", "list", "bool"].includes(column.type);
}

function cellText(table: Table, column: Column, cell: Cell): string {
    if (cell === null) return isNumeric(column) && !column.flags.includes("sparse") ? "–" : "";
    if (!cell && column.flags.includes("sparse")) return "";
    if (typeof cell === "boolean") return cell ? "yes" : "no";
    if (typeof cell !== "number") return Array.isArray(cell) ? cell.join(", ") : cell;
    if (column.type === "stack") return stackNames(table.stacks, cell).join(" ← ");
    return (column.flags.includes("signed") ? format.change : format.quantity)(cell, column.type);
}

/** Without its unit, unless two columns would then look alike. */
function headingOf(column: Column, columns: Column[]): string {
    const short = format.heading(column.name);
    const alike = columns.filter((other) => format.heading(other.name) === short);
    return alike.length > 1 ? column.name.replaceAll("_", " ") : short;
}

/** Whether the rows came in falling order of this measure. */
function isRankedBy(table: Table, column: Column): boolean {
    const sizes = table.rows.slice(0, 100).map((row) => Math.abs(table.number(row, column.name)));
    return (
        column.flags.includes("measure") &&
        sizes[0] > sizes[sizes.length - 1] &&
        sizes.every((size, i) => !i || size <= sizes[i - 1])
    );
}

export class TableView implements Part {
    readonly element = h("section", "card table");
    private readonly body = h("div", "scroller");
    private readonly foot = h("footer");
    private readonly tools = h("div", "tools");
    private readonly filter: Part;
    private readonly changed: () => boolean;
    private limit: number;

    constructor(
        private readonly table: Table,
        private readonly options: TableOptions,
    ) {
        this.limit = options.rows ?? 12;
        this.filter = searchBox(this.key("filter"), "Filter rows");
        this.changed = state.changeOf(this.key("filter"), this.key("sort"), this.key("details"));
        if (table.head.columns.some((column) => column.flags.includes("detail"))) {
            const key = this.key("details");
            this.tools.append(
                button(
                    "quiet details",
                    () => state.adjust({ [key]: state.get(key) ? "" : 1 }),
                    "All columns",
                ),
            );
        }
        if (table.rows.length > 1) this.tools.append(this.filter.element);
        this.element.dataset.table = table.head.name;
        this.element.append(
            h("header", "", h("h2", "", table.head.title), this.tools),
            this.body,
            this.foot,
        );
    }

    private key(name: string): string {
        return `${name}.${this.options.key}`;
    }

    private readonly searched = once(() =>
        this.table.rows.map((row) =>
            this.table.head.columns
                .map((column, at) => cellText(this.table, column, row[at]))
                .join("\n")
                .toLowerCase(),
        ),
    );

    private chosenRows(): Row[] {
        const words = state.get(this.key("filter")).toLowerCase().split(/\s+/).filter(Boolean);
        const rows = this.table.rows.filter((_, i) =>
            words.every((word) => this.searched()[i].includes(word)),
        );
        const sort = state.get(this.key("sort"));
        const at = this.table.at(sort.replace(/^-/, ""));
        if (at < 0) return rows;
        const column = this.table.head.columns[at];
        const sign = sort.startsWith("-") ? -1 : 1;
        const keyed = rows.map((row) => ({
            row,
            unknown: Number(row[at] === null),
            value: isNumeric(column)
                ? Number(row[at])
                : cellText(this.table, column, row[at]).toLowerCase(),
        }));
        keyed.sort(
            (a, b) =>
                a.unknown - b.unknown ||
                sign * (Number(a.value > b.value) - Number(a.value < b.value)),
        );
        return keyed.map(({ row }) => row);
    }

    /** Bars drawn in text, and columns with nothing in them, are left out. */
    private shownColumns(): Column[] {
        const details = state.get(this.key("details")) !== "";
        this.tools.querySelector(".details")?.setAttribute("aria-pressed", String(details));
        return this.table.head.columns.filter(
            (column, at) =>
                column.type !== "depth" &&
                column.name !== "distribution" &&
                (details ||
                    (!column.flags.includes("detail") &&
                        this.table.rows.some((row) =>
                            column.flags.includes("sparse") ? row[at] : row[at] !== null,
                        ))),
        );
    }

    private head(column: Column, columns: Column[]): HTMLElement {
        const key = this.key("sort");
        const [first, second] = isNumeric(column)
            ? [`-${column.name}`, column.name]
            : [column.name, `-${column.name}`];
        const sort = state.get(key);
        const order =
            sort === column.name
                ? "ascending"
                : sort === `-${column.name}`
                  ? "descending"
                  : undefined;
        const cycle = (): void => {
            state.adjust({ [key]: sort === first ? second : sort === second ? "" : first });
            this.body.querySelectorAll<HTMLElement>("th button")[columns.indexOf(column)]?.focus();
        };
        return h(
            "th",
            { class: isNumeric(column) ? "number" : undefined, "aria-sort": order },
            button({ title: column.name }, cycle, headingOf(column, columns)),
        );
    }

    private line(
        row: Row,
        columns: Column[],
        barred: Column | undefined,
        greatest: number,
    ): HTMLElement {
        const { table } = this;
        const depth = Number(
            row[table.head.columns.findIndex((column) => column.type === "depth")] ?? 0,
        );
        const cells = columns.map((column) => {
            const cell = row[table.at(column.name)];
            const text = cellText(table, column, cell);
            const isLong = column.type === "stack" || column.flags.includes("label");
            const element = h(
                "td",
                {
                    class: isNumeric(column) ? "number" : isLong ? "label" : "text",
                    title:
                        column.type === "stack" ? text.replaceAll(" ← ", "\n") : String(cell ?? ""),
                    "data-column": column.name,
                    "data-verdict": column.name === "verdict" ? text : undefined,
                },
                text,
            );
            if (isLong && depth) element.style.paddingLeft = `${12 + 12 * Math.min(depth, 40)}px`;
            return column === barred ? shade(element, Math.abs(Number(cell)) / greatest) : element;
        });
        const action = this.options.action?.(row);
        const element = h("tr", action ? { class: "active", tabindex: 0 } : {}, ...cells);
        if (action) {
            element.addEventListener("click", action);
            element.addEventListener("keydown", (event) => event.key === "Enter" && action());
        }
        return element;
    }

    private footer(count: number): Child[] {
        const more = (): void => {
            this.limit += MORE_ROWS;
            this.render();
        };
        const { has_more, name } = this.table.head;
        const summed = name === "stacks";
        return [
            !count && "No row matches.",
            count > this.limit &&
                h("span", "", `${format.count(this.limit)} of ${format.count(count)} rows`),
            count > this.limit && button("link", more, "Show more"),
            has_more > 0 &&
                h(
                    "span",
                    "thinned",
                    `Thinned: ${summed ? "the last row sums the rows that did not fit" : "only the first rows fit in the page"}. sonde report has them all.`,
                ),
        ];
    }

    private render(): void {
        const rows = this.chosenRows();
        const columns = this.shownColumns();
        const barred = columns.find((column) => isRankedBy(this.table, column));
        const at = this.table.at(barred?.name ?? "");
        const greatest = rows.reduce(
            (most, row) => Math.max(most, Math.abs(Number(row[at] ?? 0))),
            0,
        );
        replace(
            this.body,
            h(
                "table",
                "",
                h("thead", "", h("tr", "", ...columns.map((column) => this.head(column, columns)))),
                h(
                    "tbody",
                    "",
                    ...rows
                        .slice(0, this.limit)
                        .map((row) => this.line(row, columns, barred, greatest)),
                ),
            ),
        );
        replace(this.foot, ...this.footer(rows.length));
    }

    update(): void {
        this.filter.update?.();
        if (this.changed()) this.render();
    }
}
