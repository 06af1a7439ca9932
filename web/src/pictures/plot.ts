// Charts on uPlot's axes and scales. Each chart draws its own marks, since few are plain lines.
import UPlot from "uplot";
import type { ColumnType } from "../data/index";
import { h, type Part } from "../ui/dom";
import * as format from "../ui/format";
import { hideTip, type Pen, showTip } from "../ui/surface";
import { colour, FONT } from "../ui/theme";

const NEAR_PIXELS = 14;

export interface Axis {
    type: ColumnType;
    range: [number, number];
    isLog?: boolean;
    title?: string;
    /** In place of numbers, at the whole numbers from 0. */
    names?: string[];
}

export interface Point {
    x: number;
    y: number;
}

/** A pen, and where values lie for it. */
export interface Paper {
    pen: Pen;
    x(value: number): number;
    y(value: number): number;
}

export interface Chart<P extends Point> {
    label: string;
    x: Axis;
    y: Axis;
    height?: number;
    /** What the pointer can find. */
    points: P[];
    /** Whether the nearest point is found by x alone. */
    isByColumn?: boolean;
    draw(paper: Paper): void;
    describe(point: P): string[];
    choose?(point: P): void;
}

export function extent(values: number[], margin = 0, isLog = false): [number, number] {
    const known = values.filter((value) => Number.isFinite(value) && (!isLog || value > 0));
    const low = known.reduce((a, b) => Math.min(a, b), known[0] ?? 1);
    const high = known.reduce((a, b) => Math.max(a, b), low);
    if (isLog) {
        const factor = Math.max(high / low, 4) ** margin;
        return [low / factor, high * factor];
    }
    const room = (high - low || Math.abs(high) || 1) * margin;
    return [low >= 0 ? Math.max(0, low - room) : low - room, high + room];
}

function logTicks(low: number, high: number, most: number): number[] {
    const decades = Math.log10(high / low);
    const factors =
        decades < 0.8 ? [1, 1.5, 2, 3, 4, 5, 6, 8] : decades * 3 <= most ? [1, 2, 5] : [1];
    const ticks = [];
    for (
        let power = Math.floor(Math.log10(low));
        10 ** power <= high;
        power += Math.ceil(decades / most)
    )
        ticks.push(...factors.map((factor) => factor * 10 ** power));
    return ticks.filter((value) => value >= low && value <= high);
}

function ticksOf({ type, isLog, names }: Axis, low: number, high: number, most: number): number[] {
    if (isLog) return logTicks(low, high, most);
    const least = Math.max((high - low) / most, names || type === "count" ? 1 : 0);
    const step = type === "bytes" ? 2 ** Math.ceil(Math.log2(least)) : format.roundStep(least);
    const first = Math.ceil(low / step);
    return Array.from(
        { length: Math.floor(high / step) - first + 1 },
        (_, i) => (first + i) * step,
    );
}

function axisOptions(axis: Axis, isX: boolean): UPlot.Axis {
    return {
        stroke: colour("faint"),
        font: FONT,
        label: axis.title,
        labelFont: FONT,
        labelSize: 18,
        size: isX ? 28 : 68,
        grid: { stroke: colour("line"), width: 1 },
        ticks: { show: false },
        splits: (plot, _, low, high) =>
            ticksOf(axis, low, high, Math.max(2, isX ? plot.width / 90 : plot.height / 45)),
        filter: (_, ticks) => ticks,
        values: (_, ticks) =>
            ticks.map((value) =>
                axis.names ? (axis.names[value] ?? "") : format.tick(value, axis.type),
            ),
    };
}

function nearest<P extends Point>(chart: Chart<P>, plot: UPlot, event: MouseEvent): P | undefined {
    const box = plot.over.getBoundingClientRect();
    let best: P | undefined;
    let least = chart.isByColumn ? Number.POSITIVE_INFINITY : NEAR_PIXELS;
    for (const point of chart.points) {
        const across = plot.valToPos(point.x, "x") - (event.clientX - box.left);
        const distance = Math.hypot(
            across,
            chart.isByColumn ? 0 : plot.valToPos(point.y, "y") - (event.clientY - box.top),
        );
        if (distance < least) [best, least] = [point, distance];
    }
    return best;
}

function paint<P extends Point>(chart: Chart<P>, plot: UPlot): void {
    const { ctx: pen, bbox } = plot;
    pen.save();
    pen.beginPath();
    pen.rect(bbox.left, bbox.top, bbox.width, bbox.height);
    pen.clip();
    pen.translate(bbox.left, bbox.top);
    pen.scale(UPlot.pxRatio, UPlot.pxRatio);
    pen.font = FONT;
    pen.textAlign = "left";
    chart.draw({
        pen,
        x: (value) => plot.valToPos(value, "x"),
        y: (value) => plot.valToPos(value, "y"),
    });
    pen.restore();
}

function create<P extends Point>(chart: Chart<P>, element: HTMLElement): UPlot {
    const scale = ({ isLog }: Axis): UPlot.Scale => ({ time: false, distr: isLog ? 3 : 1 });
    const plot = new UPlot(
        {
            width: element.clientWidth,
            height: chart.height ?? 240,
            padding: [10, 24, 0, 0],
            legend: { show: false },
            cursor: { y: false, x: chart.isByColumn ?? false, points: { show: false } },
            scales: {
                x: { ...scale(chart.x), range: (_, low, high) => [low, high] },
                y: { ...scale(chart.y), range: () => chart.y.range },
            },
            axes: [axisOptions(chart.x, true), axisOptions(chart.y, false)],
            series: [{}, { paths: () => null, points: { show: false } }],
            hooks: { draw: [(self) => paint(chart, self)] },
        },
        [chart.x.range, chart.y.range],
        element,
    );
    plot.over.addEventListener("mousemove", (event) => {
        const point = nearest(chart, plot, event);
        plot.over.style.cursor = point && chart.choose ? "pointer" : "";
        showTip(event, point && chart.describe(point));
    });
    plot.over.addEventListener("mouseleave", hideTip);
    plot.over.addEventListener("click", (event) => {
        const point = nearest(chart, plot, event);
        if (point) chart.choose?.(point);
    });
    return plot;
}

/** Dragging zooms in, and a double click out. */
export function chartPart<P extends Point>(chart: Chart<P>): Part {
    const element = h("div", { class: "chart", role: "img", "aria-label": chart.label });
    element.style.height = `${chart.height ?? 240}px`;
    let plot: UPlot | undefined;
    new ResizeObserver(() => {
        if (element.isConnected) {
            plot?.setSize({ width: element.clientWidth, height: plot.height });
        } else {
            plot?.destroy();
            plot = undefined;
        }
    }).observe(element);
    return {
        element,
        update() {
            if (plot) plot.redraw(false);
            else plot = create(chart, element);
        },
    };
}

function trace({ pen, x, y }: Paper, points: Point[]): void {
    for (const point of points) if (Number.isFinite(y(point.y))) pen.lineTo(x(point.x), y(point.y));
}

export function drawLine(paper: Paper, points: Point[], stroke: string, width = 1.5): void {
    paper.pen.beginPath();
    trace(paper, points);
    paper.pen.strokeStyle = stroke;
    paper.pen.lineWidth = width;
    paper.pen.stroke();
}

export function drawBand(paper: Paper, lows: Point[], highs: Point[], fill: string): void {
    paper.pen.beginPath();
    trace(paper, [...lows, ...highs.toReversed()]);
    paper.pen.fillStyle = fill;
    paper.pen.fill();
}

export function drawDot({ pen, x, y }: Paper, point: Point, fill: string, radius: number): void {
    pen.beginPath();
    pen.arc(x(point.x), y(point.y), radius, 0, 2 * Math.PI);
    pen.fillStyle = fill;
    pen.fill();
}

/** From a unit as tables of measurements name it. */
export function typeOfUnit(unit: string): ColumnType {
    return unit === "ns" || unit === "bytes" ? unit : "real";
}
