// The fits of cost to input size, over their points.
import type { Row, Table } from "../data/table";
import { h, legend, type Part } from "../ui/dom";
import * as format from "../ui/format";
import { colour, seriesColour } from "../ui/theme";
import { groupCard } from "./groups";
import { chartPart, drawDot, drawLine, extent, typeOfUnit } from "./plot";

const CURVE_POINTS = 200;
const RIVALS = 2;
const NAME_COLUMNS = ["function", "kind"];

// As in src/analysis/models/fit.h.
const MODELS = new Map<string, (b: number[], n: number) => number>([
    ["constant", (b) => b[0]],
    ["log n", (b, n) => b[0] + b[1] * Math.log(n)],
    ["n", (b, n) => b[0] + b[1] * n],
    ["n log n", (b, n) => b[0] + b[1] * n * Math.log(n)],
    ["n^2", (b, n) => b[0] + b[1] * n + b[2] * n ** 2],
    ["n^3", (b, n) => b[0] + b[1] * n + b[2] * n ** 2 + b[3] * n ** 3],
    ["power", (b, n) => b[0] * n ** b[1]],
    ["exponential", (b, n) => b[0] * b[1] ** n],
]);

function fitChart(table: Table, rows: Row[], fits: Table): Part {
    const type = typeOfUnit(table.text(rows[0], "unit"));
    const points = rows.map((row) => ({
        x: table.number(row, "size"),
        y: table.number(row, "cost"),
    }));
    const [least, greatest] = extent(points.map(({ x }) => x));
    const miss = (row: Row): number =>
        row[fits.at("best")] ? -1 : Number(row[fits.at("error_ratio")] ?? Number.MAX_VALUE);
    const curves = fits.rows
        .filter((row) => row[fits.at("r2")] !== null)
        .sort((a, b) => miss(a) - miss(b))
        .slice(0, 1 + RIVALS)
        .map((row, i) => {
            const model = MODELS.get(fits.text(row, "model"));
            const coefficients = ["b0", "b1", "b2", "b3"].map((name) => fits.number(row, name));
            const sizes = Array.from(
                { length: CURVE_POINTS + 1 },
                (_, step) => least + ((greatest - least) * step) / CURVE_POINTS,
            );
            return {
                name: `${fits.text(row, "model")}${miss(row) < 0 ? ", the best" : ""} (R² ${fits.number(row, "r2").toFixed(3)})`,
                colour: seriesColour(i),
                line: sizes.map((x) => ({ x, y: model?.(coefficients, x) ?? Number.NaN })),
            };
        });
    const chart = chartPart({
        label: `${format.plural(points.length, "point")}, fitted by ${curves[0]?.name ?? "nothing"}`,
        height: 300,
        x: { type: "real", title: "input size", range: extent([least, greatest], 0.02) },
        y: {
            type,
            title: type === "real" ? table.text(rows[0], "unit") || undefined : undefined,
            range: extent([0, ...points.map(({ y }) => y)], 0.06),
        },
        points,
        draw(paper) {
            for (let i = curves.length - 1; i >= 0; i--)
                drawLine(paper, curves[i].line, curves[i].colour, i ? 1 : 2.5);
            paper.pen.globalAlpha = 0.55;
            for (const point of points)
                drawDot(paper, point, colour("text"), points.length > 100 ? 2 : 4);
        },
        describe: ({ x, y }) => [format.quantity(y, type), `at size ${format.quantity(x, "real")}`],
    });
    return {
        ...chart,
        element: h(
            "div",
            "",
            chart.element,
            legend(curves.map((curve) => [curve.name, curve.colour])),
        ),
    };
}

export function modelFits(points: Table, fits: Table): Part {
    const fitsByName = fits.group(NAME_COLUMNS);
    return groupCard("Cost against input size", "model", points.group(NAME_COLUMNS), (rows, name) =>
        fitChart(points, rows, fits.with(fitsByName.get(name) ?? [])),
    );
}
