// Wall time by stack for any threads and time, by the rule of src/analysis/wall.c: a thread's totals
// are measured, and its samples and waits say where they went.
import {
    BLOCKED,
    type Recording,
    RUNNABLE,
    RUNNING,
    type Selection,
    type Series,
    STATES,
    THROTTLED,
    UNKNOWN,
} from "../data/recording";
import type { Func, Stacks } from "../data/stacks";
import type { Weighed } from "./profiles";

const ENOUGH_EVIDENCE_RATIO = 0.8;
const MARKERS = [
    "[running, no stack]",
    "[runnable, no stack]",
    "[blocked, no stack]",
    "[unknown]",
    "[waiting for a CPU]",
    "[throttled by CPU quota]",
];
// Places in MARKERS, by state.
const STACKLESS = [0, 1, 1, 2, 3];
const LEAVES = { [RUNNABLE]: 4, [THROTTLED]: 5 };

type Addition = [parent: number, marker: number, ns: number];

function sumByThread(
    series: Series,
    selection: Selection,
    threadCount: number,
    key?: number,
): Float64Array {
    const sums = new Float64Array(threadCount);
    for (let row = 0; row < series.length; row++) {
        if (key === undefined || series.key[row] === key)
            sums[series.thread[row]] += series.amount[row] * series.share(row, selection);
    }
    return sums;
}

function withMarkers(stacks: Stacks, self: Float64Array, additions: Addition[]): Weighed {
    const count = self.length;
    const longer = (values?: Int32Array): Int32Array => {
        const result = new Int32Array(count + additions.length);
        result.set(values ?? []);
        return result;
    };
    const markers = MARKERS.map((name): Func => ({ name, module: "", kind: "marker" }));
    const result = {
        functions: [...stacks.functions, ...markers],
        parent: longer(stacks.parent),
        func: longer(stacks.func),
        file: longer(stacks.file),
        line: longer(stacks.line),
    };
    const weights = new Float64Array(count + additions.length);
    weights.set(self);
    additions.forEach(([parent, marker, ns], i) => {
        result.parent[count + i] = parent;
        result.func[count + i] = stacks.functions.length + marker;
        weights[count + i] = ns;
    });
    return { stacks: result, self: weights };
}

export async function weighWall(
    recording: Recording,
    selection: Selection,
    waitingOnly: boolean,
): Promise<Weighed> {
    const [stacks, times, samples, waits] = await Promise.all([
        recording.stacks(),
        recording.series("thread_time"),
        recording.series("samples"),
        recording.series("waits"),
    ]);
    const { threads, filters_stacks, event_is_clock } = recording.head;
    const parts = STATES.map((_, state) => sumByThread(times, selection, threads.length, state));
    const self = new Float64Array(stacks.parent.length);
    const additions: Addition[] = [];
    for (const state of STATES.keys()) {
        if (waitingOnly && (state === RUNNING || state === UNKNOWN)) continue;
        const evidence = state === BLOCKED ? waits : samples;
        const seen = sumByThread(evidence, selection, threads.length);
        const usable = state === BLOCKED || (state !== UNKNOWN && event_is_clock);
        const explained = parts[state].map((ns, thread) => {
            const ratio = seen[thread] / parts[state === BLOCKED ? BLOCKED : RUNNING][thread];
            if (!usable || !Number.isFinite(ratio)) return 0;
            return ratio >= (filters_stacks ? 1 : ENOUGH_EVIDENCE_RATIO) ? ns : ns * ratio;
        });
        const costs = state in LEAVES ? new Float64Array(self.length) : self;
        for (let row = 0; row < evidence.length; row++) {
            const thread = evidence.thread[row];
            if (explained[thread])
                costs[evidence.key[row]] +=
                    (evidence.amount[row] * evidence.share(row, selection) * explained[thread]) /
                    seen[thread];
        }
        for (let node = 0; costs !== self && node < costs.length; node++) {
            if (costs[node]) additions.push([node, LEAVES[state], costs[node]]);
        }
        const rest = parts[state].reduce((sum, ns, thread) => sum + ns - explained[thread], 0);
        if (rest >= 1 && !filters_stacks) additions.push([0, STACKLESS[state], rest]);
    }
    return withMarkers(stacks, self, additions);
}
