// Any table with the columns of a histogram of durations.
import type { Row, Table } from "../data/table";
import type { Part } from "../ui/dom";
import * as format from "../ui/format";
import { seriesColour } from "../ui/theme";
import { groupCard } from "./groups";
import { chartPart, extent } from "./plot";

export function isHistogram({ head }: Pick<Table, "head">): boolean {
    return ["from_ns", "below_ns", "count"].every((wanted) =>
        head.columns.some(({ name }) => name === wanted),
    );
}

function bars(table: Table, rows: Row[]): Part {
    const points = rows.map((row) => {
        const below = table.number(row, "below_ns");
        const from = table.number(row, "from_ns");
        const left = from || below / 2;
        return { from, left, below, x: Math.sqrt(left * below), y: table.number(row, "count") };
    });
    const total = points.reduce((sum, { y }) => sum + y, 0);
    return chartPart({
        label: `Histogram of ${format.plural(total, "duration")}`,
        height: 190,
        x: {
            type: "ns",
            isLog: true,
            range: extent(
                points.flatMap(({ left, below }) => [left, below]),
                0.05,
                true,
            ),
        },
        y: { type: "count", range: [0, 1.18 * extent(points.map(({ y }) => y))[1] || 1] },
        points,
        isByColumn: true,
        draw({ pen, x, y }) {
            pen.fillStyle = seriesColour(0);
            pen.textAlign = "center";
            pen.textBaseline = "bottom";
            for (const point of points.filter((each) => each.y)) {
                // The tail matters, so even one duration can be seen.
                const height = Math.max(2, y(0) - y(point.y));
                const width = x(point.below) - x(point.left);
                pen.fillRect(x(point.left) + 1, y(0) - height, Math.max(1, width - 2), height);
                if (pen.measureText(format.count(point.y)).width < width)
                    pen.fillText(format.count(point.y), x(point.x), y(0) - height - 2);
            }
        },
        describe: ({ from, below, y }) => [
            `${format.duration(from)} to ${format.duration(below)}`,
            `${format.count(y)} (${format.percent(y / total)})`,
        ],
    });
}

export function histogram(table: Table, key: string): Part {
    const names = table.head.columns
        .slice(0, table.at("from_ns"))
        .filter(({ flags }) => !flags.includes("detail"))
        .map(({ name }) => name);
    return groupCard(table.head.title, `group.${key}`, table.group(names), (rows) =>
        bars(table, rows),
    );
}
