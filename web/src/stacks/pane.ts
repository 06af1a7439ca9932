// The stack views with their controls. They follow the selected threads and time.
import { type Page, reportOf, sliceOf } from "../data/page";
import * as state from "../state";
import {
    button,
    type Child,
    chooser,
    dispatch,
    h,
    legend,
    type Part,
    replace,
    searchBox,
    together,
} from "../ui/dom";
import * as format from "../ui/format";
import { changeColour, languageColour, languageGroup, Palette } from "../ui/theme";
import { Latest } from "../ui/work";
import { CallTree } from "./call_tree";
import { functionDetails } from "./details";
import { FlameGraph } from "./flame";
import { functionList } from "./function_list";
import { Outline } from "./outline";
import { type Profile, profilesOf } from "./profiles";
import { Scene, setTransforms, transforms } from "./scene";
import { sourceListing } from "./source";

const MODES: [id: string, title: string, make: (scene: Scene) => Part | Promise<Part>][] = [
    ["", "Flame graph", (scene) => new FlameGraph(scene)],
    ["tree", "Call tree", (scene) => new Outline(scene)],
    ["functions", "Functions", functionList],
    ["source", "Source", sourceListing],
];
const TRANSFORM_TITLES = {
    focus: "focus",
    merge: "merged",
    hide: "hidden",
    recursion: "no recursion",
    library: "collapsed",
};
const MODULES_IN_LEGEND = 6;
// As in src/page/stacks.h.
const THINNED = "[thinned]";

// One for the page, so that a module keeps its colour from view to view.
const palette = new Palette();

function groupsOf({ tree }: Scene, groupOf = Palette.group): string[] {
    const costs = new Map<string, number>();
    for (const [func, { self }] of tree.byFunction()) {
        const group = groupOf(tree.functions[func]);
        if (group) costs.set(group, (costs.get(group) ?? 0) + self);
    }
    return [...costs].sort((a, b) => b[1] - a[1]).map(([group]) => group);
}

export async function makeScene(page: Page, profile: Profile, isPlain = false): Promise<Scene> {
    const weighed = await profile.weigh(isPlain ? {} : state.selection());
    const scene = new Scene(
        profile,
        new CallTree(weighed, isPlain ? [] : transforms()),
        palette,
        page.recording,
    );
    for (const group of groupsOf(scene)) palette.ofGroup(group);
    return scene;
}

function chip(kind: string, text: string, remove: () => void): HTMLElement {
    return button(
        { class: "chip", title: `Remove: ${kind} ${text}` },
        remove,
        h("span", "faint", kind),
        h("span", "name", text),
        "×",
    );
}

export class StackPane implements Part {
    readonly element = h("div", "stack-pane");
    private readonly profiles: Profile[];
    private readonly body = h("div", "stack-body");
    private readonly status = h("div", "status");
    private readonly modes = h("div", { class: "segments", role: "group" });
    private readonly inverter = button(
        { title: "From the leaves to their callers (I)" },
        () => this.invert(),
        "Inverted",
    );
    private readonly search = searchBox("search", "Search functions  /");
    private readonly picker: HTMLSelectElement;
    private readonly costsChanged = state.changeOf("profile", "threads", "range", "transforms");
    private readonly modeChanged = state.changeOf("mode");
    private readonly lookChanged = state.changeOf(
        "mode",
        "search",
        "zoom",
        "function",
        "inverted",
        "theme",
        "colours",
    );
    private readonly loading = new Latest();
    private isStale = true;
    private scene?: Scene;
    private shown?: Part;

    constructor(private readonly page: Page) {
        this.profiles = profilesOf(page);
        this.picker = chooser(
            "Cost",
            this.profiles.map(({ id, title }) => [id, title]),
            "",
            (profile) => state.go({ profile, zoom: "" }),
        );
        this.modes.append(
            ...MODES.map(([mode, title]) => button({}, () => state.go({ mode }), title)),
        );
        this.element.append(
            h(
                "div",
                "toolbar",
                this.picker,
                this.modes,
                this.inverter,
                h("span", "spacer"),
                this.search.element,
            ),
            this.body,
            this.status,
        );
    }

    private profile(): Profile {
        return this.profiles.find(({ id }) => id === state.get("profile")) ?? this.profiles[0];
    }

    private mode(): number {
        return Math.max(
            0,
            MODES.findIndex(([id]) => id === state.get("mode")),
        );
    }

    private invert(): void {
        state.go({ inverted: state.get("inverted") ? "" : 1, zoom: "" });
    }

    private chips(scene: Scene): Child[] {
        const { recording } = this.page;
        const { threads, range } = state.selection();
        const names = [...(threads ?? [])]
            .filter((index) => recording?.head.threads[index])
            .map((index) => recording?.threadName(index));
        const step = range ? (range.end - range.begin) / 100 : 1;
        return [
            threads &&
                chip(threads.size > 1 ? "threads" : "thread", names.join(", "), () =>
                    state.go({ threads: "" }),
                ),
            range &&
                chip(
                    "time",
                    `${format.moment(range.begin, step, range.end)} to ${format.moment(range.end, step)}`,
                    () => state.go({ range: "" }),
                ),
            ...transforms().map(({ kind, subject }, i, all) =>
                chip(TRANSFORM_TITLES[kind], subject, () =>
                    setTransforms(all.filter((_, other) => other !== i)),
                ),
            ),
            state.get("zoom") &&
                !this.mode() &&
                chip("zoom", scene.name(scene.root().follow(state.numbers("zoom")).func), () =>
                    state.go({ zoom: "" }),
                ),
            (threads || range) &&
                !scene.profile.series.length &&
                h("span", "warning", "This cost is of all threads and the whole time."),
        ];
    }

    private key(scene: Scene): Child {
        if (scene.isComparison)
            return legend([
                ["less", changeColour(-0.8)],
                ["the same", changeColour(0)],
                ["more", changeColour(0.8)],
            ]);
        const colouring = scene.colouring();
        const items: [string, string][] =
            colouring === "language"
                ? groupsOf(scene, languageGroup).map((group) => [group, languageColour(group)])
                : groupsOf(scene)
                      .slice(0, MODULES_IN_LEGEND)
                      .map((group) => [group, palette.ofGroup(group)]);
        return (
            (items.length > 0 || scene.colourings().includes("language")) &&
            button(
                { class: "quiet", title: `Colour by ${scene.colourings().join(" or by ")} (C)` },
                () => this.recolour(),
                colouring === "function" || !items.length ? "Coloured by function" : legend(items),
            )
        );
    }

    /** The notes on quality of the view whose cost is shown. */
    private doubts({ profile }: Scene): Child {
        const notes = reportOf(this.page, profile.view)?.quality?.notes ?? [];
        return (
            notes.length > 0 &&
            button(
                { class: "link warning", title: notes.join("\n\n") },
                () => state.go({ view: "" }),
                `${format.plural(notes.length, "note")} on quality`,
            )
        );
    }

    private recolour(): void {
        if (!this.scene) return;
        const all = this.scene.colourings();
        state.adjust({ colours: all[all.indexOf(this.scene.colouring()) + 1] ?? "" });
    }

    private showStatus(scene: Scene): void {
        const matches = scene.matches();
        const found = matches && scene.tree.through(matches);
        const [total, change] = [scene.tree.total[0], scene.tree.change[0]];
        const slice = sliceOf(this.page, scene.profile.series);
        replace(
            this.status,
            h(
                "strong",
                { "data-figure": "all", title: String(Math.round(total + change / 2)) },
                scene.brief({ total, change }),
            ),
            found !== undefined &&
                h(
                    "mark",
                    { "data-figure": "found", title: String(Math.round(found)) },
                    `found ${scene.amount(found)} (${scene.share(found)})`,
                ),
            ...this.chips(scene),
            this.doubts(scene),
            slice > 0 &&
                h(
                    "span",
                    "thinned",
                    `Thinned: times are good to ${format.duration(slice)}; totals are exact.`,
                ),
            scene.tree.find(THINNED) > 0 &&
                h(
                    "span",
                    "thinned",
                    `Thinned: stacks that did not fit end in ${THINNED}, so a function may cost more than is shown.`,
                ),
            h("span", "spacer"),
            this.key(scene),
        );
    }

    private async load(isCurrent: () => boolean): Promise<void> {
        const scene =
            this.isStale || !this.scene ? await makeScene(this.page, this.profile()) : this.scene;
        const view = scene.tree.total[0]
            ? await MODES[this.mode()][2](scene)
            : { element: h("p", "empty", "Nothing here has this cost.") };
        if (!isCurrent()) return;
        const details = functionDetails(scene);
        [this.scene, this.isStale, this.shown] = [
            scene,
            false,
            together(this.body, [view, details]),
        ];
        replace(this.body, view.element, details.element);
        this.showStatus(scene);
        this.shown.update?.();
    }

    update(): void {
        this.picker.value = this.profile().id;
        this.search.update?.();
        this.inverter.setAttribute("aria-pressed", String(state.get("inverted") !== ""));
        this.inverter.disabled = this.mode() > 1;
        for (const [i, each] of [...this.modes.children].entries())
            each.setAttribute("aria-pressed", String(i === this.mode()));
        const [costs, mode, look] = [this.costsChanged(), this.modeChanged(), this.lookChanged()];
        this.isStale ||= costs;
        if (costs || mode) {
            this.loading.run((isCurrent) => this.load(isCurrent));
        } else if (this.scene) {
            if (look) this.showStatus(this.scene);
            if (look || this.mode()) this.shown?.update?.();
        }
    }

    press(event: KeyboardEvent): boolean {
        const { profiles } = this;
        return (
            this.shown?.press?.(event) ||
            dispatch(event, {
                "/": () => this.search.element.focus(),
                i: () => this.invert(),
                c: () => this.recolour(),
                v: () => state.go({ mode: MODES[(this.mode() + 1) % MODES.length][0] }),
                p: () =>
                    state.go({
                        profile:
                            profiles[(profiles.indexOf(this.profile()) + 1) % profiles.length].id,
                        zoom: "",
                    }),
            })
        );
    }
}
