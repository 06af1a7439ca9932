// The source lines of one function, with their costs.
import { LANGUAGES, type SourceFile } from "../data/stacks";
import * as state from "../state";
import { h, type Part, replace, shade } from "../ui/dom";
import { DROPPED } from "./call_tree";
import type { Scene } from "./scene";

const CONTEXT_LINES = 6;

type LineCosts = Map<number, { self: number; total: number }>;

/** By file and line. A stack counts once at each of the function's lines that it passes. */
function costsOf(scene: Scene, func: number): Map<number, LineCosts> {
    const {
        weighed: { stacks, self },
        callOfNode,
    } = scene.tree;
    const files = new Map<number, LineCosts>();
    const { parent, file, line } = stacks;
    if (!file || !line) return files;
    // The innermost call of the function, at each node or among its callers.
    const innermost = new Int32Array(self.length);
    for (let node = 1; node < self.length; node++) {
        innermost[node] = stacks.func[node] === func ? node : innermost[parent[node]];
        if (!self[node] || callOfNode[node] === DROPPED) continue;
        const counted = new Set<object>();
        for (let at = innermost[node]; at; at = innermost[parent[at]]) {
            if (!line[at]) continue;
            const lines: LineCosts = files.get(file[at]) ?? new Map();
            const cost = lines.get(line[at]) ?? { self: 0, total: 0 };
            files.set(file[at], lines.set(line[at], cost));
            if (!counted.has(cost)) cost.total += self[node];
            if (at === node) cost.self += self[node];
            counted.add(cost);
        }
    }
    return files;
}

function listing(scene: Scene, file: SourceFile, costs: LineCosts): HTMLElement {
    const texts = new Map(file.lines);
    const numbers = new Set(costs.keys());
    for (const line of costs.keys()) {
        for (let near = line - CONTEXT_LINES; near <= line + CONTEXT_LINES; near++)
            if (texts.has(near)) numbers.add(near);
    }
    const greatest = Math.max(...[...costs.values()].map(({ total }) => total));
    const rows = [...numbers]
        .sort((a, b) => a - b)
        .map((line, i) => {
            const cost = costs.get(line);
            const total = h("td", "number", cost && scene.amount(cost.total));
            return h(
                "tr",
                {
                    class: [cost && "hot", i && !numbers.has(line - 1) && "gap"]
                        .filter(Boolean)
                        .join(" "),
                    "data-line": line,
                },
                cost ? shade(total, cost.total / greatest) : total,
                h("td", "number", cost?.self ? scene.amount(cost.self) : ""),
                h("td", "number faint", String(line)),
                h("td", "code", texts.get(line)),
            );
        });
    return h(
        "div",
        "",
        file.problem && h("p", "note", file.problem),
        file.thinned > 0 &&
            h(
                "p",
                "note",
                "Thinned: the page had no room for all of the source text. sonde report --function has it.",
            ),
        file.changed > 0 &&
            h(
                "p",
                "note",
                "This file has changed since the recording, so its lines may not be those that ran.",
            ),
        h(
            "table",
            "",
            h(
                "thead",
                "",
                h(
                    "tr",
                    "",
                    ...["total", "self", "line"].map((text) => h("th", "number", text)),
                    h("th", "", file.path),
                ),
            ),
            h("tbody", "", ...rows),
        ),
    );
}

export async function sourceListing(scene: Scene): Promise<Part> {
    const files = (await scene.recording?.sources()) ?? [];
    const element = h("div", "source scroller");
    const changed = state.changeOf("function");
    const update = (): void => {
        if (!changed()) return;
        const func = scene.selected();
        const costs = costsOf(scene, func);
        const listings = files.flatMap((file) => {
            const lines = costs.get(file.id);
            return func && lines ? [listing(scene, file, lines)] : [];
        });
        const remedy = LANGUAGES[scene.tree.functions[func]?.kind]
            ? ""
            : " Build with -g, or install its debug symbols.";
        const reason = !func
            ? "Choose a function to see its lines."
            : scene.tree.weighed.stacks.line && !scene.profile.series.includes("calls")
              ? `${scene.name(func)} has no line information.${remedy}`
              : "These stacks have no lines.";
        replace(element, ...(listings.length ? listings : [h("p", "empty", reason)]));
    };
    return { element, update };
}
