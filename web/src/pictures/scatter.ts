// Each transaction by when it began and how long it took.
import type { Recording } from "../data/recording";
import * as state from "../state";
import { card, h, legend, type Part } from "../ui/dom";
import * as format from "../ui/format";
import { colour, seriesColour } from "../ui/theme";
import { chartPart, drawDot, extent } from "./plot";

const COLOURED_ROUTES = 6;

export async function transactionScatter(recording: Recording): Promise<Part> {
    const transactions = await recording.transactions();
    const counts = new Map<string, number>();
    for (const { route } of transactions) counts.set(route, (counts.get(route) ?? 0) + 1);
    const routes = [...counts]
        .sort((a, b) => b[1] - a[1])
        .slice(0, COLOURED_ROUTES)
        .map(([route]) => route);
    const colours = new Map(routes.map((route, i) => [route, seriesColour(i, 0.6)]));
    const points = transactions.map(({ id, route, begin, end }) => ({
        id,
        route,
        x: begin,
        y: Math.max(1, end - begin),
    }));
    const changed = state.changeOf("txn");
    const chart = chartPart({
        label: `Scatter of ${format.plural(points.length, "transaction")}`,
        x: { type: "ns", range: [recording.whole.begin, recording.whole.end] },
        y: {
            type: "ns",
            isLog: true,
            range: extent(
                points.map(({ y }) => y),
                0.05,
                true,
            ),
        },
        points,
        draw(paper) {
            for (const point of points)
                drawDot(paper, point, colours.get(point.route) ?? colour("faint"), 2);
            const chosen = points.find(({ id }) => String(id) === state.get("txn"));
            if (!chosen) return;
            drawDot(paper, chosen, colour("text"), 6);
            drawDot(paper, chosen, colour("found"), 4);
        },
        describe: ({ id, route, y }) => [
            format.duration(y),
            route,
            `transaction ${id}; click to explain`,
        ],
        choose: ({ id }) => state.go({ txn: id }),
    });
    const { count = 0, slowest = 0 } = recording.head.transactions ?? {};
    return {
        element: card(
            "Each transaction, by its beginning and its duration",
            chart.element,
            legend([
                ...colours,
                ...(counts.size > routes.length
                    ? [["other routes", colour("faint")] as [string, string]]
                    : []),
            ]),
            count > points.length &&
                h(
                    "footer",
                    "thinned",
                    `Thinned: of ${format.count(count)}, these are the slowest ${format.count(slowest)} and an even sample of the rest. The tables count them all.`,
                ),
        ),
        update: () => changed() && chart.update?.(),
    };
}
