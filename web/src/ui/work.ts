// Work that has to wait for data to be unpacked. While there is any, the page is marked as busy.
import { h } from "./dom";

let pending = 0;

function fail(error: unknown): void {
    document.querySelector(".failure")?.remove();
    document.body.prepend(
        h(
            "p",
            { class: "failure", role: "alert" },
            `This report cannot be shown. ${error instanceof Error ? error.message : error}`,
        ),
    );
    console.error(error);
}

export function work(task: () => Promise<void>): void {
    pending++;
    document.body.setAttribute("aria-busy", "true");
    task()
        .catch(fail)
        .finally(() => document.body.setAttribute("aria-busy", String(--pending > 0)));
}

/** Tasks of which only the last one counts. */
export class Latest {
    private turn = 0;

    run(task: (isCurrent: () => boolean) => Promise<void>): void {
        const turn = ++this.turn;
        work(() => task(() => turn === this.turn));
    }
}
