import { ACTIONS } from "../stacks/details";
import { button, h } from "../ui/dom";

const KEYS: Record<string, [keys: string, action: string][]> = {
    Everywhere: [
        ["[ ]", "Previous and next view"],
        ["/", "Search; commas separate names"],
        ["Esc", "Undo the zoom, then the selection"],
        ["T", "Light or dark"],
        ["?", "This help"],
    ],
    Timeline: [
        ["W S", "Zoom in and out, as does the wheel"],
        ["A D", "Move, as does Shift with the wheel"],
        ["X", "Select the time in view; or drag"],
        ["Z", "Zoom to the selection"],
        ["0", "Show the whole recording"],
    ],
    Stacks: [
        ["← ↑ ↓ →", "Move between functions; or click"],
        ["Enter", "Zoom to the function; or double-click"],
        ["V", "Flame graph, call tree, functions, source"],
        ["I", "Invert: from the leaves to their callers"],
        ["P", "Next cost: CPU, waiting, heap, calls"],
        ["C", "Colour by language, module or function"],
    ],
    "The chosen function": ACTIONS.map(([, key, , help]) => [key.toUpperCase(), help]),
};

export function helpDialog(): HTMLDialogElement {
    const sections = Object.entries(KEYS).map(([title, keys]) =>
        h(
            "section",
            "",
            h("h3", "", title),
            h(
                "dl",
                "",
                ...keys.flatMap(([names, action]) => [
                    h("dt", "", ...names.split(" ").map((name) => h("kbd", "", name))),
                    h("dd", "", action),
                ]),
            ),
        ),
    );
    const dialog: HTMLDialogElement = h(
        "dialog",
        { "aria-label": "Keys" },
        h(
            "header",
            "",
            h("h2", "", "Keys"),
            button({ class: "quiet", "aria-label": "Close" }, () => dialog.close(), "×"),
        ),
        h("div", "keys", ...sections),
        h(
            "p",
            "faint",
            "The address holds all that you have chosen: Back undoes a step, and a copy of it shows the same to anyone with this file.",
        ),
    );
    dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
    return dialog;
}
