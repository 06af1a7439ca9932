import { type Column, cached, type Report, readJson, type TableHead } from "./index";
import { type FunctionItem, type Stacks, stacksOfTable } from "./stacks";

/** A stack is the number of its leaf in the table's `stacks`. */
export type Cell = string | number | boolean | number[] | null;
export type Row = Cell[];

export class Table {
    constructor(
        readonly head: Omit<TableHead, "section" | "row_count">,
        readonly rows: Row[],
        readonly stacks: Stacks = stacksOfTable([], []),
    ) {}

    /** -1 if there is none. */
    at(name: string): number {
        return this.head.columns.findIndex((column) => column.name === name);
    }

    column(name: string): Column | undefined {
        return this.head.columns[this.at(name)];
    }

    /** NaN where it is unknown. */
    number(row: Row, name: string): number {
        return Number(row[this.at(name)] ?? Number.NaN);
    }

    text(row: Row, name: string): string {
        return String(row[this.at(name)] ?? "");
    }

    /** The same columns with other rows. */
    with(rows: Row[]): Table {
        return new Table({ ...this.head, has_more: 0 }, rows, this.stacks);
    }

    /** Rows by the values of those columns, joined for people to read. */
    group(names: string[]): Map<string, Row[]> {
        const groups = new Map<string, Row[]>();
        for (const row of this.rows) {
            const key = names
                .map((name) => this.text(row, name))
                .filter(Boolean)
                .join(" · ");
            const rows = groups.get(key) ?? [];
            groups.set(key, rows);
            rows.push(row);
        }
        return groups;
    }
}

export const loadTable = cached(async (head: TableHead): Promise<Table> => {
    const body = await readJson<{ rows: Row[]; functions: FunctionItem[]; nodes: number[] }>(
        head.section,
    );
    return new Table(head, body.rows, stacksOfTable(body.functions, body.nodes));
});

/** Only a table that has rows. */
export async function tableOf(
    report: Report | undefined,
    name: string,
): Promise<Table | undefined> {
    const head = report?.tables.find((table) => table.name === name && table.row_count);
    return head && loadTable(head);
}
