import type { Table } from "../data/table";
import { card, legend, type Part } from "../ui/dom";
import * as format from "../ui/format";
import { seriesColour } from "../ui/theme";
import { chartPart, drawBand, drawLine, extent, type Point } from "./plot";

const LINES = [
    ["peak_bytes", "heap, at most", 3],
    ["live_bytes", "heap", 3],
    ["resident_bytes", "resident", 0],
    ["unexplained_bytes", "resident, not explained", 1],
] as const;

/** From the heap view's timeline. */
export function heapOverTime(table: Table): Part {
    const begins = table.rows.map((row) => table.number(row, "begin_ns"));
    const length = begins.length > 1 ? begins[1] - begins[0] : 1;
    const lines = LINES.map(([name]) =>
        table.rows.map((row, i): Point => ({ x: begins[i] + length, y: table.number(row, name) })),
    );
    const [peak] = lines;
    const colours = LINES.map(([, , index], i) => seriesColour(index, i ? 1 : 0.3));
    const highest = peak.reduce((most, { y }) => Math.max(most, y), 0);
    const chart = chartPart({
        label: `The heap over time, at most ${format.quantity(highest, "bytes")}`,
        x: { type: "ns", range: [begins[0], peak[peak.length - 1].x] },
        y: {
            type: "bytes",
            range: [
                0,
                extent(
                    lines.flat().map(({ y }) => y),
                    0.06,
                )[1] || 1,
            ],
        },
        points: peak.map((point, row) => ({ ...point, row })),
        isByColumn: true,
        draw(paper) {
            drawBand(
                paper,
                peak.map(({ x }) => ({ x, y: 0 })),
                peak,
                colours[0],
            );
            for (let i = lines.length - 1; i > 0; i--) drawLine(paper, lines[i], colours[i]);
        },
        describe: ({ x, row }) => [
            format.moment(x, length),
            ...LINES.map(([, name], i) => `${name} ${format.quantity(lines[i][row].y, "bytes")}`),
        ],
    });
    return {
        ...chart,
        element: card(
            "Memory over time",
            chart.element,
            legend(LINES.map(([, name], i) => [name, colours[i]])),
        ),
    };
}
