// A picture of one group of a table's rows at a time.
import type { Row } from "../data/table";
import * as state from "../state";
import { chooser, h, type Part, replace } from "../ui/dom";

export function groupCard(
    title: string,
    key: string,
    groups: Map<string, Row[]>,
    make: (rows: Row[], name: string) => Part,
): Part {
    const names = [...groups.keys()];
    const chosen = (): string => (groups.has(state.get(key)) ? state.get(key) : names[0]);
    const picker = chooser(
        title,
        names.map((name) => [name, name]),
        chosen(),
        (name) => state.go({ [key]: name }),
    );
    const body = h("div");
    const changed = state.changeOf(key);
    return {
        element: h(
            "section",
            "card",
            h(
                "header",
                "",
                h("h2", "", title),
                names.length > 1 ? picker : h("span", "faint", names[0]),
            ),
            body,
        ),
        update() {
            if (!changed()) return;
            const part = make(groups.get(chosen()) ?? [], chosen());
            picker.value = chosen();
            replace(body, part.element);
            part.update?.();
        },
    };
}
