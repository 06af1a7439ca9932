// Tracks of things with a beginning and an end: calls and transactions.
import type { Series, Transaction } from "../data/recording";
import type { Stacks } from "../data/stacks";
import * as state from "../state";
import * as format from "../ui/format";
import { fitText, type Pen } from "../ui/surface";
import { colour, nameColour } from "../ui/theme";
import type { Scale, Track } from "./track";

const ROW_HEIGHT = 16;
const MOST_CALL_LEVELS = 24;
const MOST_OVERLAPS = 4;
const MOST_ARROWS = 300;
/** A request that mostly waits in queues has steps thinner than a pixel, and they lie under the
 * ends of its arrows and the edges of the selection. */
const LEAST_CHOSEN_WIDTH = 12;

interface Box {
    begin: number;
    end: number;
    level: number;
    name: string;
    isFaint?: boolean;
    isChosen?: boolean;
}

/** Draws boxes, but not the many that fall on one pixel. */
function boxPainter(pen: Pen, scale: Scale, top: number): (box: Box) => void {
    const lastPixel: number[] = [];
    return ({ begin, end, level, name, isFaint, isChosen }) => {
        const [x, width] = scale.box(begin, end);
        if (width <= 1 && lastPixel[level] === Math.floor(x) && !isChosen) return;
        lastPixel[level] = Math.floor(x);
        const y = top + level * ROW_HEIGHT;
        pen.globalAlpha = isFaint ? 0.6 : 1;
        pen.fillStyle = isChosen ? colour("found") : nameColour(name);
        const [left, inner] =
            isChosen && width < LEAST_CHOSEN_WIDTH
                ? [Math.round(x + (width - LEAST_CHOSEN_WIDTH) / 2), LEAST_CHOSEN_WIDTH]
                : [width <= 1 ? Math.floor(x) : x, width > 4 ? width - 1 : width];
        pen.fillRect(left, y, inner, ROW_HEIGHT - 1);
        pen.globalAlpha = 1;
        if (width < 24) return;
        pen.fillStyle = colour("text");
        fitText(pen, name, x + 4, y + ROW_HEIGHT / 2, width - 7);
    };
}

function isUnder(scale: Scale, x: number, begin: number, end: number): boolean {
    return scale.x(begin) - 1.5 <= x && x <= scale.x(end) + 1.5;
}

export function callDepths({ parent }: Stacks): Int32Array {
    const depths = new Int32Array(parent.length);
    for (let node = 1; node < parent.length; node++)
        depths[node] = parent[node] ? depths[parent[node]] + 1 : 0;
    return depths;
}

export function callsTrack(
    calls: Series,
    rows: number[],
    stacks: Stacks,
    depths: Int32Array,
): Track {
    const levels = 1 + rows.reduce((most, row) => Math.max(most, depths[calls.key[row]]), 0);
    const shown = Math.min(levels, MOST_CALL_LEVELS);
    const nameOf = (row: number): string => stacks.functions[stacks.func[calls.key[row]]].name;
    return {
        label: "calls",
        detail: levels > shown ? `${shown} of ${levels} levels` : undefined,
        isMinor: true,
        height: shown * ROW_HEIGHT + 3,
        draw(pen, scale, top) {
            const paint = boxPainter(pen, scale, top);
            for (const row of rows) {
                const [begin, end, level] = [
                    calls.end[row] - calls.span[row],
                    calls.end[row],
                    depths[calls.key[row]],
                ];
                if (level < shown && scale.shows(begin, end))
                    paint({ begin, end, level, name: nameOf(row), isFaint: calls.count[row] > 1 });
            }
        },
        hit(scale, x, y) {
            const row = rows.find(
                (each) =>
                    depths[calls.key[each]] === Math.floor(y / ROW_HEIGHT) &&
                    isUnder(scale, x, calls.end[each] - calls.span[each], calls.end[each]),
            );
            if (row === undefined) return undefined;
            const [span, self] = [calls.span[row], calls.amount[row]].map(format.duration);
            const range = state.rangeText({
                begin: calls.end[row] - calls.span[row],
                end: calls.end[row],
            });
            return {
                lines: [
                    nameOf(row),
                    calls.count[row] > 1
                        ? `${format.count(calls.count[row])} calls within ${span}, thinned into one`
                        : span,
                    `self ${self}`,
                ],
                choose: () =>
                    state.go({ range, threads: calls.thread[row], function: nameOf(row) }),
            };
        },
    };
}

/** The time from one probe of a transaction to its next on the same thread. */
export interface Segment extends Box {
    transaction: Transaction;
    /** The step that it ends at. */
    step: number;
}

export function segmentsByThread(transactions: Transaction[]): Segment[][] {
    const threads: Segment[][] = [];
    for (const transaction of transactions) {
        transaction.steps.forEach((to, step) => {
            const from = transaction.steps[step - 1];
            if (!from || to.queued) return;
            threads[from.thread] ??= [];
            threads[from.thread].push({
                begin: from.time,
                end: to.time,
                level: 0,
                name: `${from.name} → ${to.name}`,
                transaction,
                step,
            });
        });
    }
    for (const segments of threads) {
        const freeAt = new Array<number>(MOST_OVERLAPS).fill(0);
        for (const segment of segments?.sort((a, b) => a.begin - b.begin) ?? []) {
            const free = freeAt.findIndex((time) => time <= segment.begin);
            segment.level = free < 0 ? MOST_OVERLAPS - 1 : free;
            freeAt[segment.level] = segment.end;
        }
    }
    return threads;
}

export function transactionsTrack(segments: Segment[]): Track {
    return {
        label: "transactions",
        isMinor: true,
        height:
            (1 + segments.reduce((most, { level }) => Math.max(most, level), 0)) * ROW_HEIGHT + 3,
        draw(pen, scale, top) {
            const paint = boxPainter(pen, scale, top);
            const [chosen] = state.numbers("txn");
            const visible = segments.filter(({ begin, end }) => scale.shows(begin, end));
            for (const segment of visible) paint(segment);
            for (const segment of visible)
                if (segment.transaction.id === chosen) paint({ ...segment, isChosen: true });
        },
        hit(scale, x, y) {
            const segment = segments.find(
                ({ begin, end, level }) =>
                    level === Math.floor(y / ROW_HEIGHT) && isUnder(scale, x, begin, end),
            );
            if (!segment) return undefined;
            const { id, begin, end } = segment.transaction;
            return {
                lines: [
                    segment.name,
                    `${format.duration(segment.end - segment.begin)} of ${format.duration(end - begin)}`,
                    `transaction ${id}; click to explain`,
                ],
                choose: () => state.go({ txn: id }),
            };
        },
    };
}

function drawArrow(pen: Pen, from: [number, number], to: [number, number]): void {
    const angle = Math.atan2(to[1] - from[1], to[0] - from[0]);
    pen.beginPath();
    pen.moveTo(...from);
    pen.lineTo(...to);
    for (const side of [-0.45, 0.45]) {
        pen.moveTo(...to);
        pen.lineTo(to[0] - 7 * Math.cos(angle + side), to[1] - 7 * Math.sin(angle + side));
    }
    pen.stroke();
}

/** From where a transaction was queued to where it was taken up. Among too many, only the
 * chosen one's. Returns how many it drew. */
export function drawArrows(
    pen: Pen,
    scale: Scale,
    transactions: Transaction[],
    tops: Map<number, number>,
): number {
    let count = 0;
    const [chosen] = state.numbers("txn");
    const visible = transactions.filter(({ begin, end }) => scale.shows(begin, end));
    for (const { id, steps } of visible.length > MOST_ARROWS
        ? visible.filter((each) => each.id === chosen)
        : visible) {
        pen.strokeStyle = colour(id === chosen ? "text" : "faint");
        pen.lineWidth = id === chosen ? 1.6 : 0.7;
        steps.forEach((to, i) => {
            const [fromTop, toTop] = [tops.get(steps[i - 1]?.thread), tops.get(to.thread)];
            if (!to.queued || fromTop === undefined || toTop === undefined) return;
            count++;
            drawArrow(
                pen,
                [scale.x(steps[i - 1].time), fromTop + ROW_HEIGHT / 2],
                [scale.x(to.time), toTop + ROW_HEIGHT / 2],
            );
        });
    }
    pen.lineWidth = 1;
    return count;
}
