// The pictures that lead a report, for the views that have any.
import type { Report } from "../data/index";
import type { Page } from "../data/page";
import { type Table, tableOf } from "../data/table";
import { FlameGraph } from "../stacks/flame";
import { makeScene } from "../stacks/pane";
import { profilesOf } from "../stacks/profiles";
import * as state from "../state";
import { button, h, legend, type Part } from "../ui/dom";
import * as format from "../ui/format";
import { changeColour } from "../ui/theme";
import { waitCycles } from "./cycle";
import { explanation } from "./explanation";
import { heapOverTime } from "./heap";
import { historyCharts, verdictIntervals } from "./history";
import { modelFits } from "./models";
import { transactionScatter } from "./scatter";

async function differentialFlames(page: Page): Promise<Part[]> {
    const [profile] = profilesOf(page);
    if (!profile) return [];
    const flame = new FlameGraph(await makeScene(page, profile, true));
    const element = h(
        "section",
        "card flames",
        h(
            "header",
            "",
            h("h2", "", "What grew and what shrank"),
            button("link", () => state.go({ view: "stacks" }), "Explore →"),
        ),
        flame.element,
        legend([
            ["less", changeColour(-0.8)],
            ["the same", changeColour(0)],
            ["more", changeColour(0.8)],
        ]),
    );
    return [{ element, update: () => flame.update() }];
}

/** A chart of a table's first rows would pass for the whole. */
function thinning({ head, rows }: Table): Part[] {
    const text = `Thinned: only the first ${format.count(rows.length)} rows of the table "${head.name}" are drawn, so a chart may end early or be missing.`;
    return head.has_more ? [{ element: h("p", "note", text) }] : [];
}

export async function picturesOf(page: Page, report: Report): Promise<Part[]> {
    const table = (name: string) => tableOf(report, name);
    switch (report.view) {
        case "hang":
            return waitCycles(report);
        case "heap": {
            const timeline = await table("timeline");
            return timeline ? [heapOverTime(timeline)] : [];
        }
        case "txn":
            return page.recording?.head.transactions?.kept
                ? [await transactionScatter(page.recording), explanation(page)]
                : [];
        case "models": {
            const [points, fits] = await Promise.all([table("points"), table("fits")]);
            return points && fits ? [modelFits(points, fits), ...thinning(points)] : [];
        }
        case "diff":
            return differentialFlames(page);
        case "log": {
            const history = await table("history");
            return history ? [...thinning(history), ...historyCharts(history)] : [];
        }
        case "check":
        case "compare": {
            const verdicts = await table("verdicts");
            return verdicts ? verdictIntervals(verdicts) : [];
        }
        default:
            return [];
    }
}
