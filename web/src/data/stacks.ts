// A prefix tree of sites, which are lines of functions. Node 0 is the root, and a parent's number is
// the lower one.
import { type RecordingHead, readJson, readSection, Varints } from "./index";

export type FunctionKind =
    "user" | "kernel" | "jit" | "marker" | "python" | "java" | "go" | "javascript";
export type FunctionItem = [name: string, module: string, kind: FunctionKind];

/** The titles of the kinds that are a language of their own. */
export const LANGUAGES: Partial<Record<FunctionKind, string>> = {
    python: "Python",
    java: "Java",
    go: "Go",
    javascript: "JavaScript",
};

export interface Func {
    name: string;
    module: string;
    kind: FunctionKind;
}

export interface Stacks {
    functions: Func[];
    parent: Int32Array;
    func: Int32Array;
    /** By node, where the stacks have lines. */
    file?: Int32Array;
    line?: Int32Array;
}

export interface SourceFile {
    id: number;
    path: string;
    problem: string;
    changed: number;
    thinned: number;
    lines: [number, string][];
}

function functionsOf(items: FunctionItem[]): Func[] {
    return items.map(([name, module, kind]) => ({ name, module, kind }));
}

/** `nodes` has, for each node, how far back its parent is and its function. */
export function stacksOfTable(functions: FunctionItem[], nodes: number[]): Stacks {
    const length = nodes.length / 2;
    return {
        functions: functionsOf(functions),
        parent: Int32Array.from({ length }, (_, node) => node - nodes[2 * node]),
        func: Int32Array.from({ length }, (_, node) => nodes[2 * node + 1]),
    };
}

export async function loadStacks(head: RecordingHead["stacks"]): Promise<Stacks> {
    const [bytes, functions] = await Promise.all([
        readSection(head.section),
        readJson<FunctionItem[]>(head.functions),
    ]);
    const input = new Varints(bytes);
    const column = (): Int32Array => new Int32Array(head.node_count);
    const sites = input.fill(new Int32Array(3 * head.site_count));
    const parent = input.fill(column());
    const [func, file, line] = [input.fill(column()), column(), column()];
    for (let node = 0; node < parent.length; node++) {
        const site = 3 * func[node];
        parent[node] = node - parent[node];
        func[node] = sites[site];
        file[node] = sites[site + 1];
        line[node] = sites[site + 2];
    }
    return { functions: functionsOf(functions), parent, func, file, line };
}

/** Innermost first. */
export function stackNames(stacks: Stacks, leaf: number): string[] {
    const names = [];
    for (let node = leaf; node > 0; node = stacks.parent[node])
        names.push(stacks.functions[stacks.func[node]].name);
    return names;
}
