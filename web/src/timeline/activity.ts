// Tracks of amounts over time: threads' states, counters and memory.
import { RUNNING, type Series, STATES, UNKNOWN } from "../data/recording";
import type { Table } from "../data/table";
import * as format from "../ui/format";
import type { Pen } from "../ui/surface";
import { colour, seriesColour } from "../ui/theme";
import type { Scale, Track } from "./track";

const MARGIN = 3;

/** Rows of a series whose keys are states, or else samples. */
export interface Activity {
    series: Series;
    rows: number[];
    /** For samples: whether their weights are time. */
    samples?: "clock" | "other";
}

function columnsOf(scale: Scale, step: number): Float64Array {
    return new Float64Array(Math.ceil(scale.width / step));
}

function greatest(values: Float64Array): number {
    return values.reduce((most, value) => Math.max(most, value), 0);
}

function drawCeiling(pen: Pen, text: string, top: number): void {
    pen.globalAlpha = 0.8;
    pen.fillStyle = colour("panel");
    pen.fillRect(2, top + 2, pen.measureText(text).width + 6, 14);
    pen.globalAlpha = 1;
    pen.fillStyle = colour("faint");
    pen.fillText(text, 5, top + 9.5);
}

/** With `isSum`, of many threads: only running time, scaled to its peak. */
export function activityTrack(label: string, activities: Activity[], isSum: boolean): Track {
    const step = isSum || activities.some(({ samples }) => samples) ? 2 : 1;
    const isTime = activities.every(({ samples }) => samples !== "other");
    let shares: Float64Array[] = [];
    const height = isSum ? 44 : 24;
    const measure = (scale: Scale): void => {
        shares = STATES.map(() => columnsOf(scale, step));
        for (const { series, rows, samples } of activities) {
            for (const row of rows) {
                const state = samples ? RUNNING : series.key[row];
                const span = samples === "clock" ? series.amount[row] : series.span[row];
                if (state === RUNNING || !isSum)
                    scale.spread(shares[state], step, series, row, span);
            }
        }
        shares = shares.map((columns) => columns.map((ns) => (ns * scale.perNs) / step));
    };
    return {
        label,
        height,
        draw(pen, scale, top) {
            measure(scale);
            const peak = greatest(shares[RUNNING]);
            const full = !isTime ? peak : isSum ? Math.max(1, Math.ceil(peak - 0.25)) : 1;
            const room = height - 2 * MARGIN;
            const filled = columnsOf(scale, step);
            for (let state = 0; state < UNKNOWN; state++) {
                pen.fillStyle = colour(STATES[state]);
                shares[state].forEach((share, at) => {
                    if (!share) return;
                    const size = Math.min(room - filled[at], Math.max(0.6, (share / full) * room));
                    filled[at] += size;
                    pen.fillRect(at * step, top + MARGIN + room - filled[at], step, size);
                });
            }
            if (isSum && isTime) drawCeiling(pen, format.plural(full, "CPU"), top);
        },
        hit(_, x) {
            const at = Math.floor(x / step);
            const lines = STATES.flatMap((name, state) => {
                const share = shares[state]?.[at];
                if (!share || !isTime) return [];
                return isSum
                    ? `${share.toFixed(2)} CPUs busy`
                    : `${name} ${format.percent(Math.min(1, share))}`;
            });
            return lines.length ? { lines: [label, ...lines] } : undefined;
        },
    };
}

/** Increases, as a rate. */
export function counterTrack(label: string, series: Series, rows: number[]): Track {
    const [step, height] = [3, 36];
    let rates: Float64Array = new Float64Array();
    const perSecond = (rate: number): string => `${format.quantity(rate, "real")} a second`;
    return {
        label,
        height,
        draw(pen, scale, top) {
            const sums = columnsOf(scale, step);
            for (const row of rows) scale.spread(sums, step, series, row);
            rates = sums.map((sum) => (1e9 * sum * scale.perNs) / step);
            const peak = greatest(rates);
            pen.fillStyle = seriesColour(4);
            rates.forEach((rate, at) => {
                const size = rate && Math.max(1, (rate / peak) * (height - 2 * MARGIN));
                pen.fillRect(at * step, top + height - MARGIN - size, step, size);
            });
            if (peak) drawCeiling(pen, perSecond(peak), top);
        },
        hit: (_, x) => ({ lines: [label, perSecond(rates[Math.floor(x / step)] ?? 0)] }),
    };
}

/** From the heap view's timeline, whose figures are those at each interval's end. */
export function memoryTrack(table: Table): Track {
    const height = 48;
    const column = (name: string): number[] => table.rows.map((row) => table.number(row, name));
    const [begins, live, peak, resident] = [
        "begin_ns",
        "live_bytes",
        "peak_bytes",
        "resident_bytes",
    ].map(column);
    const length = (begins[1] ?? 2 * begins[0]) - begins[0];
    const full = Math.max(1, ...peak.concat(resident).filter(Number.isFinite));
    const trace = (
        pen: Pen,
        scale: Scale,
        top: number,
        values: number[],
        isFilled: boolean,
    ): void => {
        const bottom = top + height - MARGIN;
        pen.beginPath();
        values.forEach((value, i) => {
            if (Number.isNaN(value) || !scale.shows(begins[i], begins[i] + length)) return;
            const [x, width] = scale.box(begins[i], begins[i] + length);
            const y = bottom - (value / full) * (height - 2 * MARGIN);
            if (isFilled) {
                pen.rect(x, y, width, bottom - y);
            } else {
                pen.lineTo(x, y);
                pen.lineTo(x + width, y);
            }
        });
    };
    return {
        label: "Memory",
        detail: "heap, resident",
        height,
        draw(pen, scale, top) {
            trace(pen, scale, top, peak, true);
            pen.fillStyle = seriesColour(3, 0.55);
            pen.fill();
            trace(pen, scale, top, resident, false);
            pen.strokeStyle = seriesColour(3);
            pen.stroke();
            drawCeiling(pen, format.quantity(full, "bytes"), top);
        },
        hit(scale, x) {
            const at = begins.findLastIndex((begin) => begin <= scale.time(x));
            const size = (values: number[]): string => format.quantity(values[at], "bytes");
            return {
                lines: [
                    "Memory",
                    `heap ${size(live)}, at most ${size(peak)}`,
                    `resident ${size(resident)}`,
                ],
            };
        },
    };
}
