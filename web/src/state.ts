// All that the reader has chosen, as the parameters of the URL's fragment.
import type { Range, Selection } from "./data/recording";

export type Changes = Record<string, string | number | undefined>;

// Browsers refuse to rewrite the URL as often as a wheel turns.
const SETTLE_MS = 150;

let values = new URLSearchParams(location.hash.slice(1));
let listener = (): void => undefined;
let timer = 0;

function fragment(): string {
    return `#${values.toString().replaceAll("%2C", ",")}`;
}

function settle(): void {
    if (timer) history.replaceState(null, "", fragment());
    clearTimeout(timer);
    timer = 0;
}

function apply(changes: Changes): void {
    for (const [key, value] of Object.entries(changes)) {
        if (value === undefined || value === "") values.delete(key);
        else values.set(key, String(value));
    }
}

export function watch(changed: () => void): void {
    listener = changed;
    addEventListener("hashchange", () => {
        values = new URLSearchParams(location.hash.slice(1));
        changed();
    });
}

export function get(key: string): string {
    return values.get(key) ?? "";
}

/** A step that the Back button undoes. */
export function go(changes: Changes): void {
    settle();
    const before = fragment();
    apply(changes);
    if (fragment() !== before) history.pushState(null, "", fragment());
    listener();
}

/** A change too small for the history. */
export function adjust(changes: Changes): void {
    apply(changes);
    clearTimeout(timer);
    timer = setTimeout(settle, SETTLE_MS);
    listener();
}

export function numbers(key: string): number[] {
    return get(key).split(",").filter(Boolean).map(Number).filter(Number.isFinite);
}

export function range(key: string): Range | undefined {
    const [begin, end] = numbers(key);
    return end > begin ? { begin, end } : undefined;
}

export function rangeText({ begin, end }: Range): string {
    return `${Math.round(begin)},${Math.round(end)}`;
}

export function selection(): Selection {
    const threads = numbers("threads");
    return { threads: threads.length ? new Set(threads) : undefined, range: range("range") };
}

/** Makes a test of whether any of these parameters has changed since it was last asked. */
export function changeOf(...keys: string[]): () => boolean {
    let last: string | undefined;
    return () => {
        const before = last;
        last = JSON.stringify(keys.map(get));
        return last !== before;
    };
}
