// The call tree as rows that open and close. It starts open along the heaviest path.
import * as state from "../state";
import { dispatch, h, type Part, replace, shade, swatch } from "../ui/dom";
import * as format from "../ui/format";
import type { Branch } from "./branch";
import type { Scene } from "./scene";

const CHILDREN_AT_ONCE = 100;
const MOST_OPENED = 60;

export class Outline implements Part {
    readonly element = h("div", "outline scroller");
    /** How many children each open branch shows. */
    private readonly opened = new Map<Branch, number>();
    private readonly changed = state.changeOf("inverted", "search", "function", "theme", "colours");
    private readonly turned = state.changeOf("inverted");
    private visible: Branch[] = [];
    private cursor?: Branch;

    constructor(private readonly scene: Scene) {}

    private openHeaviest(from: Branch): void {
        const least = from.total / 10;
        for (
            let branch = from;
            branch && branch.total >= least && branch.depth < from.depth + MOST_OPENED;
            branch = branch.children()[0]
        )
            this.opened.set(branch, CHILDREN_AT_ONCE);
    }

    private toggle(branch: Branch): void {
        if (!this.opened.delete(branch)) this.opened.set(branch, CHILDREN_AT_ONCE);
        this.render();
    }

    private point(branch?: Branch): void {
        if (!branch?.parent) return;
        const same = branch.func === this.scene.selected();
        this.cursor = branch;
        this.scene.select(branch.func);
        if (same) this.render();
        this.element.querySelector("[aria-selected=true]")?.scrollIntoView({ block: "nearest" });
    }

    private line(branch: Branch): HTMLElement {
        const { scene } = this;
        const isOpen = branch.children().length ? this.opened.has(branch) : undefined;
        const handle = h("span", "handle", isOpen === undefined ? "" : isOpen ? "▾" : "▸");
        const name = h(
            "td",
            "label",
            handle,
            swatch(scene.colourOf(branch)),
            h(scene.matches()?.[branch.func] ? "mark" : "span", {}, scene.name(branch.func)),
        );
        name.style.paddingLeft = `${12 * branch.depth - 8}px`;
        const figures = scene.isComparison
            ? [
                  format.change(branch.change, scene.profile.type),
                  scene.amount(branch.total - branch.change / 2),
                  scene.amount(branch.total + branch.change / 2),
              ]
            : [
                  scene.share(branch.total),
                  scene.amount(branch.total),
                  branch.self ? scene.amount(branch.self) : "",
              ];
        const cells = figures.map((text) => h("td", "number", text));
        shade(cells[0], branch.total / scene.tree.total[0]);
        const row = h(
            "tr",
            {
                class: "active",
                "aria-level": branch.depth,
                "aria-expanded": isOpen,
                "aria-selected": branch === this.cursor,
            },
            ...cells,
            name,
            h("td", "text faint", scene.tree.functions[branch.func].module),
        );
        row.addEventListener("click", (event) =>
            event.target === handle || event.detail === 2
                ? this.toggle(branch)
                : this.point(branch),
        );
        return row;
    }

    private more(branch: Branch, shown: number): HTMLElement {
        const cell = h(
            "td",
            "label faint",
            `${format.count(branch.children().length - shown)} more…`,
        );
        cell.style.paddingLeft = `${12 * branch.depth + 20}px`;
        const row = h("tr", "active", h("td", { colspan: 3 }), cell, h("td"));
        row.addEventListener("click", () => {
            this.opened.set(branch, shown + CHILDREN_AT_ONCE);
            this.render();
        });
        return row;
    }

    private addRows(branch: Branch, body: HTMLElement): void {
        const shown = this.opened.get(branch) ?? 0;
        for (const child of branch.children().slice(0, shown)) {
            this.visible.push(child);
            body.append(this.line(child));
            this.addRows(child, body);
        }
        if (shown && branch.children().length > shown) body.append(this.more(branch, shown));
    }

    private render(): void {
        const heads = this.scene.isComparison
            ? ["change", "old", "new"]
            : ["total %", "total", "self"];
        const body = h("tbody");
        this.visible = [];
        this.addRows(this.scene.root(), body);
        replace(
            this.element,
            h(
                "table",
                { role: "treegrid" },
                h(
                    "thead",
                    "",
                    h(
                        "tr",
                        "",
                        ...heads.map((text) => h("th", "number", text)),
                        h(
                            "th",
                            "",
                            state.get("inverted") ? "function, and its callers" : "function",
                        ),
                        h("th", "", "module"),
                    ),
                ),
                body,
            ),
        );
    }

    update(): void {
        if (this.turned()) this.openHeaviest(this.scene.root());
        if (this.changed()) this.render();
    }

    press(event: KeyboardEvent): boolean {
        const at = this.cursor ? this.visible.indexOf(this.cursor) : -1;
        const cursor: Branch | undefined = this.visible[at];
        const isOpen = cursor && this.opened.has(cursor) && cursor.children().length > 0;
        return dispatch(event, {
            ArrowUp: () => this.point(this.visible[at - 1]),
            ArrowDown: () => this.point(this.visible[at + 1]),
            ArrowLeft: cursor && (() => (isOpen ? this.toggle(cursor) : this.point(cursor.parent))),
            ArrowRight:
                cursor && (() => (isOpen ? this.point(cursor.children()[0]) : this.toggle(cursor))),
            Enter:
                cursor &&
                (() => {
                    this.openHeaviest(cursor);
                    this.render();
                }),
        });
    }
}
