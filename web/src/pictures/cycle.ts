// A deadlock as a ring of threads, each with an arrow to the one that it waits for.
import type { Report } from "../data/index";
import { stackNames } from "../data/stacks";
import { type Table, tableOf } from "../data/table";
import { card, type Part, svg } from "../ui/dom";

const BOX = { width: 190, height: 48 };
const MOST_CYCLES = 4;
const MOST_THREADS = 12;

type Place = [x: number, y: number];

function shorten(text: string, length: number): string {
    return text.length > length ? `${text.slice(0, length - 1)}…` : text;
}

/** Where a line from a box's centre towards a place leaves the box. */
function edge([x, y]: Place, [toX, toY]: Place): Place {
    const part = Math.min(
        (BOX.width / 2 + 5) / Math.abs(toX - x),
        (BOX.height / 2 + 5) / Math.abs(toY - y),
    );
    return [x + (toX - x) * part, y + (toY - y) * part];
}

function label(
    [x, y]: Place,
    anchor: string,
    lines: [text: string, style: string][],
): SVGElement[] {
    return lines.map(([text, style], i) =>
        svg(
            "text",
            {
                x,
                y: y + 17 * (i - (lines.length - 1) / 2),
                class: style,
                "text-anchor": anchor,
                "dominant-baseline": "central",
            },
            text,
        ),
    );
}

function ring(threads: Table, tids: number[]): SVGElement {
    const members = tids.length > MOST_THREADS ? [...tids.slice(0, MOST_THREADS - 1), 0] : tids;
    const count = members.length;
    const [across, down] =
        count < 3 ? [count < 2 ? 0 : 190, 62] : [150 + 22 * count, 50 + 18 * count];
    const at = (turn: number, reach = 1): Place => {
        const angle = 2 * Math.PI * (turn / count) - (count % 2 ? Math.PI / 2 : Math.PI);
        return [reach * across * Math.cos(angle), reach * down * Math.sin(angle)];
    };
    const parts = members.flatMap((tid, i) => {
        const row = threads.rows.find((each) => threads.number(each, "tid") === tid) ?? [];
        const [here, next] = [at(i), at(i + 1)];
        const bend = at(i + 0.5, count < 3 ? 1.7 : 1 / Math.cos(Math.PI / count) ** 0.8);
        const [from, to] =
            count > 1
                ? [edge(here, bend), edge(next, bend)]
                : [
                      [-40, -33],
                      [40, -33],
                  ];
        const middle = [0, 1].map((axis) => (from[axis] + to[axis]) / 4 + bend[axis] / 2);
        const isAside = Math.abs(middle[0]) > 40;
        const textAt: Place = isAside
            ? [middle[0] + 14 * Math.sign(middle[0]), middle[1] + 12 * Math.sign(middle[1])]
            : [middle[0], middle[1] + 16 * Math.sign(middle[1])];
        return [
            svg("path", { d: `M${from} Q${bend} ${to}`, "marker-end": "url(#arrow)" }),
            ...label(textAt, isAside ? (middle[0] > 0 ? "start" : "end") : "middle", [
                [
                    tid
                        ? `waits for ${shorten(threads.text(row, "waits_on").replace(/, held by .*/, ""), 32)}`
                        : "",
                    "wait",
                ],
            ]),
            svg(
                "g",
                { class: "thread", "data-tid": tid },
                svg(
                    "title",
                    {},
                    stackNames(threads.stacks, threads.number(row, "stack")).join("\n"),
                ),
                svg("rect", {
                    x: here[0] - BOX.width / 2,
                    y: here[1] - BOX.height / 2,
                    ...BOX,
                    rx: 8,
                }),
                ...label(
                    here,
                    "middle",
                    tid
                        ? [
                              [threads.text(row, "comm"), "name"],
                              [`thread ${tid} of process ${threads.text(row, "pid")}`, "faint"],
                          ]
                        : [[`${tids.length - count + 1} more threads`, "faint"]],
                ),
            ),
        ];
    });
    const [width, height] = [2 * across + 620, 2 * down + (count < 3 ? 70 : 110)];
    const head = svg(
        "marker",
        {
            id: "arrow",
            viewBox: "0 0 10 10",
            refX: 8,
            refY: 5,
            markerWidth: 6,
            markerHeight: 6,
            orient: "auto",
        },
        svg("polygon", { points: "0,0 10,5 0,10" }),
    );
    return svg(
        "svg",
        {
            class: "cycle",
            role: "img",
            "aria-label": `A cycle of ${tids.length} threads`,
            viewBox: `${-width / 2} ${-height / 2} ${width} ${height}`,
            width,
        },
        head,
        ...parts,
    );
}

/** The threads of a finding about a cycle are in the order in which they wait for each other. */
export async function waitCycles(hang: Report | undefined, isFirstOnly = false): Promise<Part[]> {
    const [findings, threads] = await Promise.all([
        tableOf(hang, "findings"),
        tableOf(hang, "threads"),
    ]);
    if (!findings || !threads) return [];
    return findings.rows
        .filter((row) => findings.text(row, "text").startsWith("Deadlock"))
        .filter((row) => (row[findings.at("tids")] as number[]).length > 0) // or it is of tasks
        .slice(0, isFirstOnly ? 1 : MOST_CYCLES)
        .map((row) => ({
            element: card(
                "Who waits for whom",
                ring(threads, row[findings.at("tids")] as number[]),
            ),
        }));
}
