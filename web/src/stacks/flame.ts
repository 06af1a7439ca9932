// The flame graph, with its root on top. Only boxes that are wide enough to see are visited, so
// drawing takes about the same time however many stacks there are.
import * as state from "../state";
import { dispatch, type Part } from "../ui/dom";
import { fitText, type Pen, Surface, showTip } from "../ui/surface";
import { colour } from "../ui/theme";
import type { Branch } from "./branch";
import type { Scene } from "./scene";

const ROW_HEIGHT = 19;
const LEAST_WIDTH = 1.5;
const ROWS_AHEAD = 40;

interface Box {
    /** Absent for a run of branches that are too narrow to tell apart. */
    branch?: Branch;
    x: number;
    width: number;
}

export class FlameGraph implements Part {
    private readonly surface = new Surface("Flame graph", (pen) => this.draw(pen));
    readonly element = this.surface.element;
    private rows: Box[][] = [];
    private cursor?: Branch;
    private shown?: Branch;

    constructor(private readonly scene: Scene) {
        const { canvas } = this.surface;
        this.element.classList.add("flame");
        canvas.addEventListener("mousemove", (event) => {
            const branch = this.branchAt(event);
            canvas.style.cursor = branch ? "pointer" : "";
            showTip(event, branch && this.describe(branch));
        });
        canvas.addEventListener("click", (event) => this.point(this.branchAt(event)));
        canvas.addEventListener("dblclick", (event) => this.zoom(this.branchAt(event)));
    }

    private describe(branch: Branch): string[] {
        const { scene } = this;
        return [
            scene.name(branch.func),
            scene.tree.functions[branch.func].module,
            `total ${scene.describe(branch.total, branch.change)}`,
            branch.self ? `self ${scene.describe(branch.self, branch.selfChange)}` : "",
        ];
    }

    private branchAt(event: MouseEvent): Branch | undefined {
        const { x, y } = this.surface.place(event);
        return this.rows[Math.floor(y / ROW_HEIGHT)]?.find(
            (box) => x >= box.x && x < box.x + box.width,
        )?.branch;
    }

    private point(branch?: Branch): void {
        this.cursor = branch;
        if (branch) this.surface.reveal(branch.depth * ROW_HEIGHT, ROW_HEIGHT);
        this.scene.select(branch?.func ?? 0);
    }

    private zoom(branch?: Branch): void {
        if (branch) state.go({ zoom: branch.path().join(",") });
    }

    private zoomed(): Branch {
        return this.scene.root().follow(state.numbers("zoom"));
    }

    private layOut(zoomed: Branch): void {
        const { width, top, height } = this.surface;
        const scale = width / zoomed.total;
        this.rows = [];
        for (let branch: Branch | undefined = zoomed; branch; branch = branch.parent)
            this.rows.push([{ branch, x: 0, width }]);
        this.rows.reverse();
        const deepest = Math.max(zoomed.depth, (top + height) / ROW_HEIGHT) + ROWS_AHEAD;
        while (this.rows.length < deepest) {
            const row: Box[] = [];
            for (const box of this.rows[this.rows.length - 1]) {
                let [x, rest] = [box.x, 0];
                for (const branch of box.branch?.children() ?? []) {
                    const size = branch.total * scale;
                    if (size < LEAST_WIDTH) {
                        rest += size;
                    } else {
                        row.push({ branch, x, width: size });
                        x += size;
                    }
                }
                if (rest >= 0.5) row.push({ x, width: rest });
            }
            if (!row.length) break;
            this.rows.push(row);
        }
        this.surface.setContentHeight(this.rows.length * ROW_HEIGHT);
    }

    private drawBox(pen: Pen, { branch, x, width }: Box, y: number, isAbove: boolean): void {
        const { scene } = this;
        const matches = scene.matches();
        const found = branch && matches?.[branch.func];
        const inner = width > 3 ? width - 1 : width - 0.3;
        pen.globalAlpha = found ? 1 : matches ? 0.35 : isAbove || !branch ? 0.55 : 1;
        pen.fillStyle = found
            ? colour("found")
            : branch
              ? scene.colourOf(branch)
              : colour("neutral");
        pen.fillRect(x, y, inner, ROW_HEIGHT - 1);
        if (!branch) return;
        pen.globalAlpha = matches && !found ? 0.6 : 1;
        pen.fillStyle = colour("text");
        const name = branch.parent ? scene.name(branch.func) : `all: ${scene.brief(branch)}`;
        fitText(pen, name, x + 4, y + ROW_HEIGHT / 2, inner - 7);
        if (branch.func && branch.func === scene.selected()) {
            pen.strokeStyle = colour("text");
            pen.lineWidth = branch === this.cursor ? 2 : 1;
            pen.strokeRect(x + 0.5, y + 0.5, inner - 1, ROW_HEIGHT - 2);
        }
    }

    private draw(pen: Pen): void {
        const zoomed = this.zoomed();
        this.layOut(zoomed);
        const first = Math.floor(this.surface.top / ROW_HEIGHT);
        const end = Math.min(this.rows.length, first + this.surface.height / ROW_HEIGHT + 1);
        for (let depth = first; depth < end; depth++) {
            for (const box of this.rows[depth])
                this.drawBox(pen, box, depth * ROW_HEIGHT, depth < zoomed.depth);
        }
        this.surface.canvas.setAttribute(
            "aria-label",
            `Flame graph of ${this.scene.name(zoomed.func)}: ${this.scene.brief(zoomed)}`,
        );
    }

    update(): void {
        this.surface.paint();
        const zoomed = this.zoomed();
        if (zoomed !== this.shown) this.surface.reveal(zoomed.depth * ROW_HEIGHT, 4 * ROW_HEIGHT);
        this.shown = zoomed;
    }

    press(event: KeyboardEvent): boolean {
        const cursor = this.cursor ?? this.zoomed();
        const row = this.rows[cursor.depth]?.flatMap(({ branch }) => branch ?? []) ?? [];
        const move = (branch?: Branch) => (): void => this.point(branch ?? cursor);
        return dispatch(event, {
            ArrowUp: move(cursor.parent),
            ArrowDown: move(cursor.children()[0]),
            ArrowLeft: move(row[row.indexOf(cursor) - 1]),
            ArrowRight: move(row[row.indexOf(cursor) + 1]),
            Enter: () => this.zoom(cursor),
            Escape: state.get("zoom") ? () => state.go({ zoom: "" }) : undefined,
        });
    }
}
