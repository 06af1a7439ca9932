// Beside the stacks: the chosen function with its callers and callees, or else the costliest ones.
import { LANGUAGES } from "../data/stacks";
import * as state from "../state";
import { button, type Child, dispatch, h, type Part, replace, shade } from "../ui/dom";
import * as format from "../ui/format";
import type { Transform } from "./call_tree";
import type { Scene } from "./scene";

const LISTED = 30;
export const ACTIONS: [kind: Transform["kind"], key: string, label: string, help: string][] = [
    ["focus", "f", "Focus", "Keep only this function and what it calls"],
    ["merge", "m", "Merge", "Merge this function into its callers"],
    ["hide", "h", "Hide", "Hide the stacks through this function"],
    ["recursion", "r", "Collapse recursion", "Collapse this function's recursion"],
    ["library", "l", "Collapse library", "Collapse this function's library"],
];

function ranking(
    scene: Scene,
    name: string,
    title: string,
    costs: [number, number][],
    signed = false,
): Child {
    const sorted = costs.filter(([, cost]) => cost).sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
    const items = sorted.slice(0, LISTED).map(([func, cost]) =>
        shade(
            button(
                { title: scene.name(func) },
                () => scene.select(func),
                h("span", "name", scene.name(func)),
                h(
                    "span",
                    "figure",
                    signed ? format.change(cost, scene.profile.type) : scene.amount(cost),
                ),
            ),
            Math.abs(cost / sorted[0][1]),
        ),
    );
    return (
        items.length > 0 &&
        h(
            "section",
            `ranking ${name}`,
            h("h3", "", title),
            ...items,
            sorted.length > LISTED &&
                h("p", "faint", `and ${format.count(sorted.length - LISTED)} more`),
        )
    );
}

function costliest(scene: Scene): Child[] {
    const matches = scene.matches();
    const costs = [...scene.tree.byFunction()].filter(([func]) => matches?.[func] ?? true);
    if (scene.isComparison)
        return [
            ranking(
                scene,
                "costliest",
                "Largest changes, without callees",
                costs.map(([func, cost]) => [func, cost.selfChange]),
                true,
            ),
        ];
    return [
        ranking(
            scene,
            "costliest",
            matches ? "Found, with callees" : "Costliest, without callees",
            costs.map(([func, cost]) => [func, matches ? cost.total : cost.self]),
        ),
    ];
}

function about(scene: Scene, func: number): Child[] {
    const { name, module, kind } = scene.tree.functions[func];
    const cost = scene.tree.byFunction().get(func);
    const figure = (label: string, value: number, change: number): Child[] => [
        h("dt", "", label),
        h(
            "dd",
            { "data-figure": label, title: String(Math.round(value + change / 2)) },
            scene.describe(value, change),
        ),
    ];
    const actions = ACTIONS.filter(([action]) => module || action !== "library").map(
        ([action, key, label, help]) =>
            button(
                { title: `${help} (${key.toUpperCase()})` },
                () => scene.transform(action),
                label,
            ),
    );
    const mean = scene.isComparison ? " (mean of old and new)" : "";
    return [
        h(
            "header",
            "",
            h("h2", "", name),
            button({ class: "quiet", "aria-label": "Close" }, () => scene.select(0), "×"),
        ),
        h("p", "faint", [module, LANGUAGES[kind]].filter(Boolean).join(" · ")),
        cost &&
            h(
                "dl",
                "",
                ...figure("total", cost.total, cost.change),
                ...figure("self", cost.self, cost.selfChange),
            ),
        h("div", "actions", ...actions),
        ranking(scene, "callers", `Called by${mean}`, [...scene.tree.neighbours(func, true)]),
        ranking(scene, "callees", `Calls${mean}`, [...scene.tree.neighbours(func, false)]),
    ];
}

export function functionDetails(scene: Scene): Part {
    const element = h("aside", "details scroller");
    const changed = state.changeOf("function", "search");
    return {
        element,
        update() {
            if (!changed()) return;
            const func = scene.selected();
            replace(element, ...(func ? about(scene, func) : costliest(scene)));
            element.scrollTop = 0;
        },
        press: (event) =>
            scene.selected() > 0 &&
            dispatch(event, {
                ...Object.fromEntries(
                    ACTIONS.map(([kind, key]) => [key, () => scene.transform(kind)]),
                ),
                Escape: () => scene.select(0),
            }),
    };
}
