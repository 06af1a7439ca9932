// One row of the timeline, and the scale that it is drawn to.
import type { Range, Series } from "../data/recording";
import type { Pen } from "../ui/surface";

export class Scale {
    readonly perNs: number;

    constructor(
        readonly window: Range,
        readonly width: number,
    ) {
        this.perNs = width / (window.end - window.begin);
    }

    x(time: number): number {
        return (time - this.window.begin) * this.perNs;
    }

    time(x: number): number {
        return this.window.begin + x / this.perNs;
    }

    /** The visible part of a stretch of time, at least a pixel wide. */
    box(begin: number, end: number): [x: number, width: number] {
        const x = Math.max(-1, this.x(begin));
        return [x, Math.max(1, Math.min(this.width + 1, this.x(end)) - x)];
    }

    shows(begin: number, end: number): boolean {
        return end >= this.window.begin && begin <= this.window.end;
    }

    /** Adds to each column of `step` pixels the part of the row's amount that falls in it. */
    spread(
        columns: Float64Array,
        step: number,
        series: Series,
        row: number,
        span = series.span[row],
    ): void {
        const right = this.x(series.end[row]) / step;
        const left = right - (span * this.perNs) / step;
        if (right < 0 || left >= columns.length) return;
        if (Math.floor(left) === Math.floor(right)) {
            columns[Math.floor(left)] += series.amount[row];
            return;
        }
        const density = series.amount[row] / (right - left);
        for (let at = Math.max(0, Math.floor(left)); at < Math.min(columns.length, right); at++)
            columns[at] += density * (Math.min(right, at + 1) - Math.max(left, at));
    }
}

export interface Hit {
    lines: string[];
    /** What a click does. */
    choose?(): void;
}

export interface Track {
    label: string;
    /** Fainter, after the label. */
    detail?: string;
    height: number;
    thread?: number;
    /** Whether it is a further row of the thread above. */
    isMinor?: boolean;
    draw(pen: Pen, scale: Scale, top: number): void;
    /** `y` is from the track's top. */
    hit(scale: Scale, x: number, y: number): Hit | undefined;
}
