// The frame of the page: the list of views, the keys, and showing the view that the URL names.
import "uplot/dist/uPlot.min.css";
import "./styles/page.css";
import "./styles/tables.css";
import "./styles/views.css";
import { loadPage, type Page } from "./data/page";
import { isExplanations } from "./pictures/explanation";
import { profilesOf } from "./stacks/profiles";
import * as state from "./state";
import { button, dispatch, h, type Part, replace } from "./ui/dom";
import { hideTip } from "./ui/surface";
import { applyTheme, isDark, watchTheme } from "./ui/theme";
import { Latest, work } from "./ui/work";
import { hasTimeline, stacksView, timelineView } from "./views/explore";
import { helpDialog } from "./views/help";
import { reportView } from "./views/report";
import { summaryView } from "./views/summary";
import { titleOf } from "./views/titles";

interface View {
    id: string;
    isReport?: boolean;
    make(): Part | Promise<Part>;
}

function viewsOf(page: Page): View[] {
    const {
        recording,
        reports: [first, ...others],
    } = page;
    const stacks: View[] = profilesOf(page).length
        ? [{ id: "stacks", make: () => stacksView(page) }]
        : [];
    if (!recording) return [{ id: first.view, make: () => reportView(page, first) }, ...stacks];
    return [
        { id: "summary", make: () => summaryView(page, first, recording) },
        ...stacks,
        ...(hasTimeline(page) ? [{ id: "timeline", make: () => timelineView(page) }] : []),
        ...others
            .filter((report) => !isExplanations(report))
            .filter(({ failure, tables }) => failure || tables.some(({ row_count }) => row_count))
            .map((report) => ({
                id: report.view,
                isReport: true,
                make: () => reportView(page, report),
            })),
    ];
}

class Frame {
    private readonly views: View[];
    private readonly links: HTMLElement[];
    private readonly main = h("main");
    private readonly help = helpDialog();
    private readonly loading = new Latest();
    private wanted = "";
    private shown?: Part;

    constructor(page: Page) {
        const { subject, view } = page.reports[0];
        document.title = `${subject || titleOf(view)} – sonde`;
        this.views = viewsOf(page);
        this.links = this.views.map(({ id, isReport }) =>
            button(
                { "data-view": id, class: isReport ? "report" : undefined },
                () => state.go({ view: id }),
                titleOf(id),
            ),
        );
        document.body.append(
            h(
                "header",
                "",
                h("strong", { title: `sonde ${page.version}` }, "sonde"),
                h("h1", { title: subject }, subject),
                button(
                    { class: "quiet", title: "Light or dark (T)" },
                    () => this.toggleTheme(),
                    "Theme",
                ),
                button({ class: "quiet", title: "Keys (?)" }, () => this.help.showModal(), "Keys"),
            ),
            h("nav", { "aria-label": "Views" }, ...this.links),
            this.main,
            this.help,
        );
    }

    private current(): number {
        return Math.max(
            0,
            this.views.findIndex(({ id }) => id === state.get("view")),
        );
    }

    private toggleTheme(): void {
        state.adjust({ theme: isDark() ? "light" : "dark" });
    }

    update(): void {
        applyTheme();
        const view = this.views[this.current()];
        const wanted = `${view.id} ${isDark()}`;
        if (wanted === this.wanted) {
            this.shown?.update?.();
            return;
        }
        this.wanted = wanted;
        this.shown = undefined;
        hideTip();
        for (const [i, link] of this.links.entries())
            link.setAttribute("aria-current", String(i === this.current()));
        this.loading.run(async (isCurrent) => {
            const part = await view.make();
            if (!isCurrent()) return;
            this.shown = part;
            replace(this.main, part.element);
            part.update?.();
        });
    }

    press(event: KeyboardEvent): void {
        const { target, key } = event;
        if (event.ctrlKey || event.metaKey || event.altKey || this.help.open) return;
        if (target instanceof HTMLInputElement) {
            if (key === "Escape" || key === "Enter") target.blur();
            return;
        }
        if (target instanceof HTMLSelectElement && key !== "Escape" && key.length > 1) return;
        if (key === "Enter" && target instanceof HTMLElement && target.matches("button, tr"))
            return;
        const step = (by: number) => (): void =>
            state.go({ view: this.views.at((this.current() + by) % this.views.length)?.id });
        const isUsed =
            this.shown?.press?.(event) ||
            dispatch(event, {
                "[": step(-1),
                "]": step(1),
                "/": () => this.main.querySelector("input")?.focus(),
                "?": () => this.help.showModal(),
                t: () => this.toggleTheme(),
            });
        if (!isUsed) return;
        event.preventDefault();
        // So that Enter then goes to what the arrows chose.
        if (key.startsWith("Arrow") && target instanceof HTMLElement) target.blur();
    }
}

addEventListener("DOMContentLoaded", () =>
    work(async () => {
        applyTheme();
        const frame = new Frame(await loadPage());
        state.watch(() => frame.update());
        watchTheme(() => frame.update());
        addEventListener("keydown", (event) => frame.press(event));
        frame.update();
    }),
);
