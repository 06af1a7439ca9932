// A call tree as its views walk it: from the roots down, or from the leaves up. Branches are made
// only when they are looked at, so the inverted tree is never built whole.
import type { CallTree, Cost } from "./call_tree";

export abstract class Branch implements Cost {
    readonly depth: number;
    self = 0;
    total = 0;
    selfChange = 0;
    change = 0;
    private known?: Branch[];

    constructor(
        protected readonly tree: CallTree,
        readonly func: number,
        readonly parent?: Branch,
    ) {
        this.depth = parent ? parent.depth + 1 : 0;
    }

    protected abstract grow(): Branch[];

    /** Heaviest first. */
    children(): Branch[] {
        this.known ??= this.grow().sort((a, b) => b.total - a.total || a.func - b.func);
        return this.known;
    }

    /** The functions from below the root to this one. */
    path(): number[] {
        const path = [];
        for (let branch: Branch = this; branch.parent; branch = branch.parent)
            path.push(branch.func);
        return path.reverse();
    }

    /** As far along the path as it exists. */
    follow(path: number[]): Branch {
        let branch: Branch = this;
        for (const func of path) {
            const child = branch.children().find((each) => each.func === func);
            if (!child) break;
            branch = child;
        }
        return branch;
    }
}

class Callee extends Branch {
    constructor(
        tree: CallTree,
        private readonly call: number,
        parent?: Branch,
    ) {
        super(tree, tree.func[call], parent);
        this.self = tree.self[call];
        this.total = tree.total[call];
        this.selfChange = tree.selfChange[call];
        this.change = tree.change[call];
    }

    protected grow(): Branch[] {
        const children = [];
        for (let call = this.tree.firstChild[this.call]; call; call = this.tree.nextSibling[call])
            children.push(new Callee(this.tree, call, this));
        return children;
    }
}

class Caller extends Branch {
    /** For each stack in this branch: its leaf, and the next call on the way out. */
    private walks: number[] = [];

    add(leaf: number, next: number): void {
        this.walks.push(leaf, next);
        this.total += this.tree.self[leaf];
        this.change += this.tree.selfChange[leaf];
        if (this.depth === 1) [this.self, this.selfChange] = [this.total, this.change];
    }

    protected grow(): Branch[] {
        const { tree, walks } = this;
        const children = new Map<number, Caller>();
        for (let i = 0; i < walks.length; i += 2) {
            const call = walks[i + 1];
            if (!call) continue;
            let child = children.get(tree.func[call]);
            if (!child) {
                child = new Caller(tree, tree.func[call], this);
                children.set(child.func, child);
            }
            child.add(walks[i], tree.parent[call]);
        }
        this.walks = [];
        return [...children.values()];
    }
}

export function rootOf(tree: CallTree, inverted: boolean): Branch {
    if (!inverted) return new Callee(tree, 0);
    const root = new Caller(tree, 0);
    for (let call = 0; call < tree.count; call++) if (tree.self[call]) root.add(call, call);
    return root;
}
