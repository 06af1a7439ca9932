// How far a report can be trusted.
import type { Quality } from "../data/index";
import { type Child, h } from "../ui/dom";
import * as format from "../ui/format";

const TRUSTED_RATIO = 0.9;

export function tile(label: string, text: string, isPoor = false): HTMLElement {
    return h(
        "div",
        { class: isPoor ? "tile poor" : "tile", "data-figure": label },
        h("strong", "", text),
        h("span", "", label),
    );
}

export function qualityTiles(quality: Quality): Child[] {
    const ratio = (label: string, value: number | null): Child =>
        value !== null && tile(label, format.percent(value), value < TRUSTED_RATIO);
    const ifAny = (label: string, value: number | null, isPoor = false): Child =>
        Boolean(value) && tile(label, format.percent(value ?? 0), isPoor);
    const unread = quality.unread_stack_ratio ?? 0;
    return [
        quality.samples > 0 && tile("samples", format.count(quality.samples)),
        ratio("whole stacks", quality.whole_stack_ratio),
        ifAny("joined stacks", quality.joined_stack_ratio),
        ifAny("stacks read late", quality.late_stack_ratio),
        ifAny("stacks not read", unread, unread > 1 - TRUSTED_RATIO),
        ratio("named frames", quality.named_frame_ratio),
        ratio("CPU time covered", quality.cpu_coverage_ratio),
        tile("events lost", format.count(quality.lost_events), quality.lost_events > 0),
        quality.cut_short > 0 && tile("the recording", "cut short", true),
    ];
}

export function notes(texts: string[] = []): Child[] {
    return texts.map((text) => h("p", "note", text));
}
