// What src/page writes: an index of reports and of the recording, and the sections it points to.

export type ColumnType =
    | "text"
    | "id"
    | "count"
    | "ns"
    | "bytes"
    | "ratio"
    | "depth"
    | "stack"
    | "list"
    | "real"
    | "bool";

export interface Column {
    name: string;
    type: ColumnType;
    flags: ("key" | "measure" | "detail" | "weight" | "label" | "heading" | "sparse" | "signed")[];
}

export interface TableHead {
    name: string;
    title: string;
    flags: ("on-request" | "listing" | "prose" | "facts")[];
    columns: Column[];
    row_count: number;
    has_more: number;
    section: number;
}

export interface Quality {
    samples: number;
    whole_stack_ratio: number | null;
    joined_stack_ratio: number | null;
    late_stack_ratio: number | null;
    unread_stack_ratio: number | null;
    named_frame_ratio: number | null;
    cpu_coverage_ratio: number | null;
    lost_events: number;
    cut_short: number;
    notes: string[];
}

export interface Report {
    view: string;
    subject: string;
    quality?: Quality;
    failure?: string;
    tables: TableHead[];
}

export interface Thread {
    pid: number;
    tid: number;
    comm: string;
}

export type SeriesName =
    | "samples"
    | "unsampled"
    | "waits"
    | "woken"
    | "preempted"
    | "allocations"
    | "calls"
    | "cpu_time"
    | "states"
    | "counters"
    | "losses";

export interface SeriesHead {
    row_count: number;
    /** Rows that end within one such slice may have been merged; 0 if none were. */
    slice_ns: number;
    section: number;
}

export interface RecordingHead {
    begin_ns: number;
    end_ns: number;
    event: string;
    event_is_clock: number;
    has_wall: number;
    filters_stacks: number;
    /** The first is no thread. */
    threads: Thread[];
    labels: string[];
    facts: [string, string][];
    series: Partial<Record<SeriesName, SeriesHead>>;
    stacks: {
        site_count: number;
        node_count: number;
        thinned: number;
        section: number;
        functions: number;
        sources: number;
    };
    transactions?: { count: number; kept: number; slowest: number; section: number };
}

export interface Index {
    version: string;
    reports: Report[];
    recording?: RecordingHead;
}

export async function readSection(id: number | "index"): Promise<Uint8Array> {
    const element = document.getElementById(`section-${id}`);
    const text = element?.textContent;
    // Only a whole file ends each section with a line end.
    if (!text || !element.nextSibling) throw new Error("The file is incomplete.");
    const binary = atob(text);
    const packed = new Uint8Array(binary.length);
    for (let i = 0; i < binary.length; i++) packed[i] = binary.charCodeAt(i);
    const stream = new DecompressionStream("deflate");
    const writer = stream.writable.getWriter();
    // A failure shows on the reading side too.
    writer
        .write(packed)
        .then(() => writer.close())
        .catch(() => undefined);
    return new Uint8Array(await new Response(stream.readable).arrayBuffer());
}

export async function readJson<T>(id: number | "index"): Promise<T> {
    return JSON.parse(new TextDecoder().decode(await readSection(id))) as T;
}

/** Reads unsigned LEB128 numbers. */
export class Varints {
    private at = 0;

    constructor(private readonly bytes: Uint8Array) {}

    fill<T extends Float64Array | Int32Array>(values: T): T {
        const bytes = this.bytes;
        let at = this.at;
        for (let i = 0; i < values.length; i++) {
            let byte = bytes[at++];
            let value = byte & 0x7f;
            for (let scale = 0x80; byte >= 0x80; scale *= 0x80) {
                byte = bytes[at++];
                value += (byte & 0x7f) * scale;
            }
            values[i] = value;
        }
        this.at = at;
        return values;
    }
}

/** Makes a function work out its result once for each argument. */
export function cached<K, V>(make: (key: K) => V): (key: K) => V {
    const made = new Map<K, V>();
    return (key) => {
        if (!made.has(key)) made.set(key, make(key));
        return made.get(key) as V;
    };
}

export function once<V>(make: () => V): () => V {
    const get = cached<null, V>(make);
    return () => get(null);
}
