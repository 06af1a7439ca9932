// What the stack views show at one moment, and what the reader can do to it.
import { once } from "../data/index";
import type { Recording } from "../data/recording";
import { type Func, LANGUAGES } from "../data/stacks";
import * as state from "../state";
import * as format from "../ui/format";
import {
    changeColour,
    colour,
    languageColour,
    languageGroup,
    nameColour,
    type Palette,
} from "../ui/theme";
import { type Branch, rootOf } from "./branch";
import { type CallTree, TRANSFORMS, type Transform } from "./call_tree";
import type { Profile } from "./profiles";

export type Colouring = "language" | "module" | "function";

/** A function of Python or the like is also found by its language, its module, or module.name. */
function isFoundBy({ name, module, kind }: Func, word: string): boolean {
    if (name.toLowerCase().includes(word)) return true;
    if (!LANGUAGES[kind]) return false;
    const qualified = `${module}.${name}`.toLowerCase();
    return (
        word === kind ||
        word === module.toLowerCase() ||
        (word.includes(".") && qualified.includes(word))
    );
}

export class Scene {
    private readonly down = once(() => rootOf(this.tree, false));
    private readonly up = once(() => rootOf(this.tree, true));
    private searched?: { text: string; matches?: boolean[] };
    private chosen = { key: "", func: 0 };

    constructor(
        readonly profile: Profile,
        readonly tree: CallTree,
        readonly palette: Palette,
        readonly recording?: Recording,
    ) {}

    get isComparison(): boolean {
        return this.tree.weighed.change !== undefined;
    }

    root(): Branch {
        return state.get("inverted") ? this.up() : this.down();
    }

    /** The function whose details are shown, or 0. */
    selected(): number {
        const key = state.get("function");
        if (key !== this.chosen.key) this.chosen = { key, func: this.tree.find(key) };
        return this.chosen.func;
    }

    select(func: number): void {
        state.adjust({ function: func ? this.tree.keyOf(func) : "" });
    }

    /** By function, if there is a search. Commas separate alternatives. */
    matches(): boolean[] | undefined {
        const text = state.get("search").toLowerCase();
        if (text !== this.searched?.text) {
            const words = text
                .split(",")
                .map((word) => word.trim())
                .filter(Boolean);
            const isFound = (func: Func): boolean => words.some((word) => isFoundBy(func, word));
            this.searched = {
                text,
                matches: words.length ? this.tree.functions.map(isFound) : undefined,
            };
        }
        return this.searched.matches;
    }

    name(func: number): string {
        return func ? this.tree.functions[func].name : "all";
    }

    amount(value: number): string {
        return format.quantity(value, this.profile.type);
    }

    share(value: number): string {
        return format.percent(value / this.tree.total[0]);
    }

    /** A cost with its share, or in a comparison from old to new. */
    describe(value: number, change: number): string {
        if (!this.isComparison) return `${this.amount(value)} (${this.share(value)})`;
        const old = value - change / 2;
        const relative = old > 0 ? format.change(change / old, "ratio") : change ? "new" : "none";
        return `${this.amount(old)} → ${this.amount(old + change)} (${relative})`;
    }

    /** The same without a share. */
    brief({ total, change }: Pick<Branch, "total" | "change">): string {
        return this.isComparison ? this.describe(total, change) : this.amount(total);
    }

    /** The ways to colour it, the usual one first. */
    readonly colourings = once((): Colouring[] => {
        const kinds = new Set(this.tree.functions.map(({ kind }) => kind));
        const count = [...kinds].filter((kind) => LANGUAGES[kind]).length;
        const isMixed = count > 1 || (count > 0 && kinds.has("user"));
        return isMixed ? ["language", "module", "function"] : ["module", "function"];
    });

    colouring(): Colouring {
        return (
            this.colourings().find((each) => each === state.get("colours")) ?? this.colourings()[0]
        );
    }

    colourOf({ func, total, change }: Pick<Branch, "func" | "total" | "change">): string {
        if (this.isComparison) return changeColour(change / (total + Math.abs(change) / 2));
        if (!func) return colour("neutral");
        const colouring = this.colouring();
        if (colouring === "language")
            return languageColour(languageGroup(this.tree.functions[func]), this.name(func));
        return colouring === "function"
            ? nameColour(this.name(func))
            : this.palette.of(this.tree.functions[func]);
    }

    transform(kind: Transform["kind"]): void {
        const func = this.selected();
        const subject =
            kind === "library" ? this.tree.functions[func].module : this.tree.keyOf(func);
        if (!func || !subject) return;
        const stays = kind === "focus" || kind === "recursion";
        setTransforms([...transforms(), { kind, subject }], stays ? {} : { function: "" });
    }
}

export function transforms(): Transform[] {
    return state
        .get("transforms")
        .split("\n")
        .flatMap((line) => {
            const kind = TRANSFORMS.find((each) => line.startsWith(`${each} `));
            return kind ? [{ kind, subject: decodeLineEnds(line.slice(kind.length + 1)) }] : [];
        });
}

// A name may itself have a line end in it.
function decodeLineEnds(text: string): string {
    return text.replaceAll("\0", "\n");
}

export function setTransforms(list: Transform[], changes: state.Changes = {}): void {
    const lines = list.map(({ kind, subject }) => `${kind} ${subject.replaceAll("\n", "\0")}`);
    state.go({ transforms: lines.join("\n"), zoom: "", ...changes });
}
