// Costs by path of functions, after the reader's transforms. It is all in typed arrays, since it is
// built again for each selection. Call 0 is the root, and a parent's number is the lower one.
import { once } from "../data/index";
import type { Func } from "../data/stacks";
import type { Weighed } from "./profiles";

export const TRANSFORMS = ["focus", "merge", "hide", "recursion", "library"] as const;
export const DROPPED = -1;

export interface Transform {
    kind: (typeof TRANSFORMS)[number];
    /** A function's key, or a module. */
    subject: string;
}

export interface Cost {
    self: number;
    total: number;
    selfChange: number;
    change: number;
}

interface Paths {
    count: number;
    parent: Int32Array;
    func: Int32Array;
}

/** Interns pairs of caller and function. */
class PathSet implements Paths {
    count = 1;
    readonly parent: Int32Array;
    readonly func: Int32Array;
    private readonly slots: Int32Array;

    constructor(capacity: number) {
        this.parent = new Int32Array(capacity);
        this.func = new Int32Array(capacity);
        this.slots = new Int32Array(2 ** Math.ceil(Math.log2(2 * capacity)));
    }

    child(parent: number, func: number): number {
        const mask = this.slots.length - 1;
        const mixed = Math.imul(parent, 0x9e3779b1) ^ Math.imul(func, 0x85ebca6b);
        for (let slot = (mixed ^ (mixed >>> 15)) & mask; ; slot = (slot + 1) & mask) {
            const call = this.slots[slot];
            if (!call) {
                this.parent[this.count] = parent;
                this.func[this.count] = func;
                this.slots[slot] = this.count;
                return this.count++;
            }
            if (this.parent[call] === parent && this.func[call] === func) return call;
        }
    }
}

/** Where a call goes, given where its caller went. */
type Rule = (paths: PathSet, caller: number, func: number, call: number) => number;

function rebuild(from: Paths, rule: Rule, root: number): { paths: PathSet; moved: Int32Array } {
    const paths = new PathSet(from.count);
    const moved = new Int32Array(from.count);
    moved[0] = root;
    for (let call = 1; call < from.count; call++)
        moved[call] = rule(paths, moved[from.parent[call]], from.func[call], call);
    return { paths, moved };
}

function addUp({ count, parent }: Paths, self: Float64Array): Float64Array {
    const total = self.slice();
    for (let call = count - 1; call > 0; call--) total[parent[call]] += total[call];
    return total;
}

export class CallTree implements Paths {
    readonly count: number;
    readonly parent: Int32Array;
    readonly func: Int32Array;
    readonly functions: Func[];
    /** By node of the stacks: its call, or DROPPED. */
    readonly callOfNode: Int32Array;
    readonly self: Float64Array;
    readonly total: Float64Array;
    readonly selfChange: Float64Array;
    readonly change: Float64Array;
    /** These link only the calls that cost something; 0 ends a list. */
    readonly firstChild: Int32Array;
    readonly nextSibling: Int32Array;
    private readonly ambiguous = new Set<string>();

    constructor(
        readonly weighed: Weighed,
        transforms: Transform[],
    ) {
        const { stacks } = weighed;
        this.functions = [...stacks.functions];
        const modules = new Map<string, string>();
        for (const { name, module } of this.functions) {
            if ((modules.get(name) ?? module) !== module) this.ambiguous.add(name);
            modules.set(name, module);
        }
        const nodes = { count: stacks.parent.length, parent: stacks.parent, func: stacks.func };
        let { paths, moved } = rebuild(nodes, (into, caller, func) => into.child(caller, func), 0);
        for (const transform of transforms) {
            const next = rebuild(
                paths,
                this.ruleFor(transform, paths),
                transform.kind === "focus" ? DROPPED : 0,
            );
            moved = moved.map((call) => (call === DROPPED ? DROPPED : next.moved[call]));
            paths = next.paths;
        }
        ({ count: this.count, parent: this.parent, func: this.func } = paths);
        this.callOfNode = moved;
        this.self = this.gather(weighed.self);
        this.total = addUp(paths, this.self);
        this.selfChange = this.gather(weighed.change);
        this.change = weighed.change ? addUp(paths, this.selfChange) : this.selfChange;
        this.firstChild = new Int32Array(this.count);
        this.nextSibling = new Int32Array(this.count);
        for (let call = 1; call < this.count; call++) {
            if (!this.total[call]) continue;
            this.nextSibling[call] = this.firstChild[this.parent[call]];
            this.firstChild[this.parent[call]] = call;
        }
    }

    private gather(byNode?: Float64Array): Float64Array {
        const sums = new Float64Array(this.count);
        for (let node = 0; byNode && node < byNode.length; node++) {
            if (this.callOfNode[node] !== DROPPED) sums[this.callOfNode[node]] += byNode[node];
        }
        return sums;
    }

    private ruleFor({ kind, subject }: Transform, from: Paths): Rule {
        const chosen = this.functions.map(
            (func, id) => (kind === "library" ? func.module : this.keyOf(id)) === subject,
        );
        switch (kind) {
            case "focus":
                return (paths, caller, func) =>
                    caller !== DROPPED || chosen[func]
                        ? paths.child(Math.max(0, caller), func)
                        : DROPPED;
            case "merge":
                return (paths, caller, func) => (chosen[func] ? caller : paths.child(caller, func));
            case "hide":
                return (paths, caller, func) =>
                    caller === DROPPED || chosen[func] ? DROPPED : paths.child(caller, func);
            case "recursion": {
                const outermost = new Int32Array(from.count);
                return (paths, caller, func, call) => {
                    outermost[call] = outermost[from.parent[call]];
                    if (!chosen[func]) return paths.child(caller, func);
                    outermost[call] ||= paths.child(caller, func);
                    return outermost[call];
                };
            }
            case "library": {
                const member = this.functions[chosen.indexOf(true)];
                const library =
                    this.functions.push({
                        name: subject,
                        module: subject,
                        kind: member?.kind ?? "user",
                    }) - 1;
                return (paths, caller, func) => {
                    if (!chosen[func]) return paths.child(caller, func);
                    return paths.func[caller] === library ? caller : paths.child(caller, library);
                };
            }
        }
    }

    /** What the URL calls a function. */
    keyOf(id: number): string {
        const { name, module } = this.functions[id];
        return this.ambiguous.has(name) ? `${name} in ${module}` : name;
    }

    /** 0 if it is not in the tree. */
    find(key: string): number {
        if (!key) return 0;
        return Math.max(
            0,
            this.functions.findIndex(
                (_, id) => this.keyOf(id) === key && this.byFunction().has(id),
            ),
        );
    }

    /** The cost of the stacks that pass through any chosen function. */
    through(chosen: boolean[]): number {
        const inside = new Uint8Array(this.count);
        let sum = 0;
        for (let call = 1; call < this.count; call++) {
            inside[call] = inside[this.parent[call]] || Number(chosen[this.func[call]]);
            if (inside[call]) sum += this.self[call];
        }
        return sum;
    }

    /** A recursive function's total counts each stack once. */
    readonly byFunction = once(() => {
        const costs: (Cost | undefined)[] = new Array(this.functions.length);
        const open = new Int32Array(this.functions.length);
        for (let call = this.firstChild[0]; call; ) {
            const func = this.func[call];
            const cost = costs[func] ?? { self: 0, total: 0, selfChange: 0, change: 0 };
            costs[func] = cost;
            cost.self += this.self[call];
            cost.selfChange += this.selfChange[call];
            if (!open[func]++) {
                cost.total += this.total[call];
                cost.change += this.change[call];
            }
            let next = this.firstChild[call];
            for (; call && !next; call = this.parent[call]) {
                open[this.func[call]]--;
                next = this.nextSibling[call];
            }
            call = next;
        }
        return new Map(costs.flatMap((cost, id) => (cost ? [[id, cost] as const] : [])));
    });

    /** Who calls it, or whom it calls. A stack counts once for each, whatever the recursion. */
    neighbours(func: number, callers: boolean): Map<number, number> {
        const costs = new Map<number, number>();
        // By call: the nearest one at or above it that has been counted.
        const counted = new Int32Array(this.count);
        const otherOf = (call: number): number => this.func[callers ? this.parent[call] : call];
        for (let call = 1; call < this.count; call++) {
            const parent = this.parent[call];
            counted[call] = counted[parent];
            if (!parent || !this.total[call] || this.func[callers ? call : parent] !== func)
                continue;
            let above = counted[call];
            while (above && otherOf(above) !== otherOf(call)) above = counted[this.parent[above]];
            if (above) continue;
            counted[call] = call;
            costs.set(otherOf(call), (costs.get(otherOf(call)) ?? 0) + this.total[call]);
        }
        return costs;
    }
}
