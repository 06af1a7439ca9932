// The events that the page has. src/page/tracks.h says what each series holds.
import {
    cached,
    once,
    type RecordingHead,
    readJson,
    readSection,
    type SeriesName,
    Varints,
} from "./index";
import { loadStacks, type SourceFile } from "./stacks";

export const STATES = ["running", "runnable", "throttled", "blocked", "unknown"] as const;
export const [RUNNING, RUNNABLE, THROTTLED, BLOCKED, UNKNOWN] = STATES.keys();

export interface Range {
    begin: number;
    end: number;
}

/** Whatever is absent is not restricted. */
export interface Selection {
    threads?: Set<number>;
    range?: Range;
}

export class Series {
    readonly end: Float64Array;
    readonly span: Float64Array;
    readonly thread: Int32Array;
    readonly key: Int32Array;
    readonly count: Float64Array;
    readonly amount: Float64Array;

    constructor(
        readonly length: number,
        bytes: Uint8Array,
    ) {
        const input = new Varints(bytes);
        this.end = input.fill(new Float64Array(length));
        for (let row = 0, time = 0; row < length; row++) {
            const half = Math.floor(this.end[row] / 2);
            time += 2 * half === this.end[row] ? half : -half;
            this.end[row] = time;
        }
        this.span = input.fill(new Float64Array(length));
        this.thread = input.fill(new Int32Array(length));
        this.key = input.fill(new Int32Array(length));
        this.count = input.fill(new Float64Array(length));
        this.amount = input.fill(new Float64Array(length));
    }

    /** How much of a row is selected, from 0 to 1. */
    share(row: number, { threads, range }: Selection): number {
        if (threads && !threads.has(this.thread[row])) return 0;
        if (!range) return 1;
        const end = this.end[row];
        const span = this.span[row];
        if (!span) return end >= range.begin && end <= range.end ? 1 : 0;
        return Math.max(0, Math.min(end, range.end) - Math.max(end - span, range.begin)) / span;
    }

    /** The numbers of each thread's rows. */
    readonly byThread = once(() => {
        const rows: number[][] = [];
        for (let row = 0; row < this.length; row++) {
            rows[this.thread[row]] ??= [];
            rows[this.thread[row]].push(row);
        }
        return rows;
    });
}

export interface Step {
    time: number;
    thread: number;
    name: string;
    /** Whether the transaction waited in a queue between the step before and this one. */
    queued: boolean;
}

export interface Transaction extends Range {
    id: number;
    route: string;
    steps: Step[];
}

type TransactionItem = [
    id: number,
    ...steps: [time: number, thread: number, label: number, queued: number][],
];

export class Recording {
    readonly whole: Range;

    constructor(readonly head: RecordingHead) {
        this.whole = { begin: head.begin_ns, end: Math.max(head.end_ns, head.begin_ns + 1) };
    }

    has(name: SeriesName): boolean {
        return name in this.head.series;
    }

    threadName(index: number): string {
        const { comm, tid } = this.head.threads[index];
        return tid ? `${comm} ${tid}` : comm || "no thread";
    }

    /** Empty if the recording has no such events. */
    readonly series = cached(async (name: SeriesName): Promise<Series> => {
        const head = this.head.series[name];
        return head
            ? new Series(head.row_count, await readSection(head.section))
            : new Series(0, new Uint8Array());
    });

    readonly stacks = once(() => loadStacks(this.head.stacks));

    readonly sources = once(() => readJson<SourceFile[]>(this.head.stacks.sources));

    /** In the order of their beginnings. */
    readonly transactions = once(async (): Promise<Transaction[]> => {
        const head = this.head.transactions;
        const items = head ? await readJson<TransactionItem[]>(head.section) : [];
        const transactions = items.map(([id, ...listed]) => {
            const steps = listed.map(([time, thread, label, queued]) => ({
                time,
                thread,
                name: this.head.labels[label],
                queued: queued > 0,
            }));
            const route = steps.map((step) => step.name).join(" → ");
            return { id, route, steps, begin: steps[0].time, end: steps[steps.length - 1].time };
        });
        return transactions.sort((left, right) => left.begin - right.begin);
    });
}
