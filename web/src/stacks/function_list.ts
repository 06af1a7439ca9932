// Every function of the stacks, as a table.
import type { Column } from "../data/index";
import { type Row, Table } from "../data/table";
import { h, type Part } from "../ui/dom";
import { TableView } from "../ui/table";
import { languageGroup } from "../ui/theme";
import type { Scene } from "./scene";

export function functionList(scene: Scene): Part {
    const {
        tree,
        profile: { type },
    } = scene;
    const figure = (name: string, ...flags: Column["flags"]): Column => ({
        name,
        type: name.endsWith("_ratio") ? "ratio" : type,
        flags,
    });
    const figures = scene.isComparison
        ? [
              figure("self_change", "measure", "signed"),
              figure("total_change", "signed"),
              figure("old_total"),
              figure("new_total"),
          ]
        : [figure("self_ratio", "measure"), figure("self"), figure("total_ratio"), figure("total")];
    const isMixed = scene.colourings().includes("language");
    const ids = new Map<Row, number>();
    for (const [id, { self, total, selfChange, change }] of tree.byFunction()) {
        const cells = scene.isComparison
            ? [selfChange, change, total - change / 2, total + change / 2]
            : [self / tree.total[0], self, total / tree.total[0], total];
        const func = tree.functions[id];
        const language = isMixed ? [languageGroup(func) || null] : [];
        ids.set([...cells, scene.name(id), func.module || null, ...language], id);
    }
    const columns: Column[] = [
        ...figures,
        { name: "function", type: "text", flags: ["label"] },
        { name: "module", type: "text", flags: [] },
    ];
    if (isMixed) columns.push({ name: "language", type: "text", flags: [] });
    const rows = [...ids.keys()].sort(
        (a, b) => Math.abs(Number(b[0])) - Math.abs(Number(a[0])) || Number(b[3]) - Number(a[3]),
    );
    const table = new Table(
        { name: "by-function", title: "Functions", flags: [], columns, has_more: 0 },
        rows,
    );
    const view = new TableView(table, {
        key: "by-function",
        rows: 100,
        action: (row) => () => scene.select(ids.get(row) ?? 0),
    });
    return {
        element: h("div", "function-list scroller", view.element),
        update: () => view.update(),
    };
}
