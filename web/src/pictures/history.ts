// Benchmarks along history, and the verdicts of one comparison.
import type { Row, Table } from "../data/table";
import { card, h, type Part, together } from "../ui/dom";
import * as format from "../ui/format";
import { colour, seriesColour } from "../ui/theme";
import { groupCard } from "./groups";
import { chartPart, drawBand, drawDot, drawLine, extent, typeOfUnit } from "./plot";

const MOST_VERDICTS = 40;

function historyChart(table: Table, rows: Row[], name: string): Part {
    const type = typeOfUnit(table.text(rows[0], "unit"));
    const along = (column: string) =>
        rows.map((row, x) => ({
            x,
            row,
            y: table.number(row, row[table.at(column)] === null ? "value" : column),
        }));
    const [points, lows, highs] = ["value", "low", "high"].map(along);
    const changes = points.filter(({ row }) => table.text(row, "verdict"));
    const changeOf = (row: Row): string =>
        `${format.change(table.number(row, "change_ratio"), "ratio")} ${table.text(row, "verdict")}`;
    const chart = chartPart({
        label: `${name} over ${format.plural(rows.length, "commit")}, with ${format.plural(changes.length, "change point")}`,
        height: 200,
        x: {
            type: "count",
            range: [-0.5, rows.length - 0.5],
            names: rows.map((row) => table.text(row, "commit")),
        },
        y: { type, range: [0, 1.2 * extent(points.map(({ y }) => y))[1] || 1] },
        points,
        isByColumn: true,
        draw(paper) {
            const { pen } = paper;
            drawBand(paper, lows, highs, seriesColour(0, 0.2));
            drawLine(paper, points, seriesColour(0));
            for (const point of points)
                drawDot(paper, point, seriesColour(0), rows.length > 80 ? 1.5 : 3);
            for (const point of changes) {
                const x = paper.x(point.x - 0.5);
                pen.fillStyle = colour(
                    table.text(point.row, "verdict") === "faster" ? "good" : "bad",
                );
                pen.fillRect(x - 0.75, 0, 1.5, paper.y(0));
                pen.textBaseline = "top";
                pen.textAlign = point.x > rows.length / 2 ? "right" : "left";
                pen.fillText(changeOf(point.row), x + (point.x > rows.length / 2 ? -6 : 6), 2);
                drawDot(paper, point, String(pen.fillStyle), 4.5);
            }
        },
        describe: ({ row, x, y }) => [
            `${table.text(row, "commit")} ${table.text(row, "subject")}`,
            `${format.quantity(y, type)}, from ${format.quantity(lows[x].y, type)} to ${format.quantity(highs[x].y, type)}; ${format.plural(table.number(row, "runs"), "run")}`,
            table.text(row, "verdict") && changeOf(row),
        ],
    });
    return chart;
}

/** A card for each benchmark, with a choice of its metrics. */
export function historyCharts(table: Table): Part[] {
    return [...table.group(["benchmark"])].map(([benchmark, rows]) => {
        const machines = table.with(rows).group(["machine"]).size;
        const metrics = table.with(rows).group(machines > 1 ? ["metric", "machine"] : ["metric"]);
        return groupCard(benchmark, `metric.${benchmark}`, metrics, (chosen, name) =>
            historyChart(table, chosen, name),
        );
    });
}

/** Each change with its confidence interval, on one scale about zero. */
export function verdictIntervals(table: Table): Part[] {
    const isChanged = (row: Row): boolean =>
        ["slower", "faster"].includes(table.text(row, "verdict"));
    const known = table.rows.filter((row) => Number.isFinite(table.number(row, "change_ratio")));
    const rows = [...known.filter(isChanged), ...known.filter((row) => !isChanged(row))].slice(
        0,
        MOST_VERDICTS,
    );
    const logOf = (row: Row, name: string): number => Math.log1p(table.number(row, name));
    const reach =
        1.5 *
        Math.max(
            0.05,
            ...rows.map((row) => Math.abs(logOf(row, "change_ratio"))).filter(Number.isFinite),
        );
    const place = (row: Row, name: string): number =>
        50 + 50 * Math.max(-1, Math.min(1, logOf(row, name) / reach));
    const lines = rows.map((row) => {
        const [interval, dot] = [h("i", "interval"), h("i", "dot")];
        interval.style.cssText = `left: ${place(row, "low_ratio") || 0}%; right: ${100 - place(row, "high_ratio") || 0}%`;
        dot.style.left = `${place(row, "change_ratio")}%`;
        const text = (name: string): string => format.change(table.number(row, name), "ratio");
        return h(
            "div",
            { "data-verdict": table.text(row, "verdict") },
            h(
                "span",
                { class: "name", title: table.text(row, "benchmark") },
                table.text(row, "benchmark"),
            ),
            h("span", "name", table.text(row, "metric")),
            h(
                "span",
                { class: "range", title: `${text("low_ratio")} to ${text("high_ratio")}` },
                interval,
                dot,
            ),
            h("b", "", text("change_ratio")),
            h("b", "", table.text(row, "verdict")),
        );
    });
    return rows.length
        ? [
              together(
                  card("Changes, with their confidence intervals", h("div", "intervals", ...lines)),
                  [],
              ),
          ]
        : [];
}
