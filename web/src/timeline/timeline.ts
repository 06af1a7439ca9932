// Tracks on one time axis. The reader moves the window, and selects threads and a range of time.
import type { Range, Recording } from "../data/recording";
import * as state from "../state";
import { button, dispatch, h, type Part, replace } from "../ui/dom";
import * as format from "../ui/format";
import { type Pen, Surface, showTip } from "../ui/surface";
import { colour } from "../ui/theme";
import { drawArrows } from "./spans";
import { type Hit, Scale, type Track } from "./track";
import type { Tracks } from "./tracks";

const LABEL_WIDTH = 168;
const AXIS_HEIGHT = 22;
const LEAST_WINDOW_NS = 100;
const DRAG_PIXELS = 4;
const KEY_ZOOM = 1.5;

export class Timeline implements Part {
    private readonly surface = new Surface("Timeline", (pen) => this.draw(pen), LABEL_WIDTH);
    readonly element = this.surface.element;
    private readonly labels = h("div", "labels");
    private readonly tops: number[] = [];
    private readonly changed = state.changeOf("window", "range", "threads", "txn", "theme");
    private readonly transactionChanged = state.changeOf("txn");
    private labelled = "";
    private pointerX?: number;
    private drag?: { from: number; to: number };

    constructor(
        private readonly recording: Recording,
        private readonly content: Tracks,
    ) {
        let height = AXIS_HEIGHT;
        for (const track of content.tracks) {
            this.tops.push(height);
            height += track.height;
        }
        this.element.classList.add("timeline");
        this.surface.setContentHeight(height);
        this.surface.content.append(this.labels);
        this.element.style.height = `${height + 1}px`;
        this.listen(this.surface.canvas);
    }

    private listen(canvas: HTMLCanvasElement): void {
        canvas.addEventListener("wheel", (event) => this.turnWheel(event), { passive: false });
        canvas.addEventListener("pointerdown", (event) => {
            const { x } = this.surface.place(event);
            if (event.button) return;
            this.drag = { from: x, to: x };
            canvas.setPointerCapture(event.pointerId);
        });
        canvas.addEventListener("pointermove", (event) => {
            this.pointerX = this.surface.place(event).x;
            if (this.drag) {
                this.drag.to = Math.max(0, Math.min(this.surface.width, this.pointerX));
                this.surface.paint();
            }
            const dragged = this.dragged();
            showTip(
                event,
                dragged
                    ? [format.duration(Math.round(dragged.end - dragged.begin))]
                    : this.hitAt(event)?.lines,
            );
        });
        canvas.addEventListener("pointerleave", () => {
            this.pointerX = undefined;
        });
        canvas.addEventListener("pointerup", (event) => {
            const [range, wasPressed] = [this.dragged(), this.drag !== undefined];
            this.drag = undefined;
            if (range) state.go({ range: state.rangeText(range) });
            else if (wasPressed) (this.hitAt(event)?.choose ?? (() => state.go({ range: "" })))();
        });
    }

    private scale(): Scale {
        return new Scale(state.range("window") ?? this.recording.whole, this.surface.width);
    }

    private dragged(): Range | undefined {
        if (!this.drag || Math.abs(this.drag.to - this.drag.from) < DRAG_PIXELS) return undefined;
        const [begin, end] = [this.drag.from, this.drag.to]
            .map((x) => this.scale().time(x))
            .sort((a, b) => a - b);
        return { begin, end };
    }

    /** Scales the window about a point, and moves it by a part of its length. */
    private move(factor: number, shift: number): void {
        const { whole } = this.recording;
        const { begin, end } = this.scale().window;
        const anchor = (this.pointerX ?? this.surface.width / 2) / this.surface.width;
        const length = Math.min(
            whole.end - whole.begin,
            Math.max(LEAST_WINDOW_NS, (end - begin) * factor),
        );
        const wanted = begin + anchor * (end - begin - length) + shift * length;
        const first = Math.max(whole.begin, Math.min(whole.end - length, wanted));
        state.adjust({
            window:
                length < whole.end - whole.begin
                    ? state.rangeText({ begin: first, end: first + length })
                    : "",
        });
    }

    private turnWheel(event: WheelEvent): void {
        event.preventDefault();
        this.pointerX = this.surface.place(event).x;
        const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
        if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY))
            this.move(1, ((event.deltaX || event.deltaY) * pixels) / this.surface.width);
        else this.move(Math.exp((event.deltaY * pixels) / 400), 0);
    }

    private hitAt(event: MouseEvent): Hit | undefined {
        const { x, y } = this.surface.place(event);
        const scale = this.scale();
        const at =
            y - this.surface.top < AXIS_HEIGHT ? -1 : this.tops.findLastIndex((top) => top <= y);
        const track: Track | undefined = this.content.tracks[at];
        const hit = track?.hit(scale, x, y - this.tops[at]);
        const { losses } = this.content;
        const loss = losses.end.findIndex(
            (end, row) =>
                [0, track?.thread].includes(this.lossThread(row)) &&
                scale.x(end - losses.span[row]) - 2 <= x &&
                x <= scale.x(end) + 2,
        );
        if (loss < 0) return hit;
        const count = losses.count[loss] ? `, ${format.plural(losses.count[loss], "event")}` : "";
        return {
            ...hit,
            lines: [
                ...(hit?.lines ?? []),
                `Missing: ${this.recording.head.labels[losses.key[loss]]}${count}, in ${format.duration(losses.span[loss])}`,
            ],
        };
    }

    /** 0 for a loss that is drawn across all tracks. */
    private lossThread(row: number): number {
        const thread = this.content.losses.thread[row];
        return this.content.tracks.some((track) => track.thread === thread) ? thread : 0;
    }

    private drawLosses(pen: Pen, scale: Scale, thread: number, top: number, height: number): void {
        const { losses } = this.content;
        pen.save();
        pen.beginPath();
        for (let row = 0; row < losses.length; row++) {
            const [begin, end] = [losses.end[row] - losses.span[row], losses.end[row]];
            if (!scale.shows(begin, end) || this.lossThread(row) !== thread) continue;
            const [x, width] = scale.box(begin, end);
            pen.rect(x, top, Math.max(2, width), height);
        }
        pen.clip();
        pen.fillStyle = pen.strokeStyle = colour("bad");
        pen.globalAlpha = 0.14;
        pen.fillRect(0, top, scale.width, height);
        pen.globalAlpha = 0.5;
        pen.beginPath();
        for (let x = -height; x < scale.width; x += 7) {
            pen.moveTo(x, top + height);
            pen.lineTo(x + height, top);
        }
        pen.stroke();
        pen.restore();
    }

    private drawAxis(pen: Pen, scale: Scale): void {
        const { top, width } = this.surface;
        pen.fillStyle = colour("panel");
        pen.fillRect(0, top, width, AXIS_HEIGHT);
        const step = format.roundStep(Math.max(1, 110 / scale.perNs));
        for (
            let time = Math.ceil(scale.window.begin / step) * step;
            time < scale.window.end;
            time += step
        ) {
            const [x, text] = [
                Math.round(scale.x(time)),
                time ? format.moment(time, step, scale.window.end) : "0",
            ];
            pen.fillStyle = colour("line");
            pen.fillRect(x, top + 4, 1, AXIS_HEIGHT - 4);
            pen.fillStyle = colour("faint");
            if (x + 6 + pen.measureText(text).width < width)
                pen.fillText(text, x + 5, top + AXIS_HEIGHT / 2);
        }
        pen.fillStyle = colour("line");
        pen.fillRect(0, top + AXIS_HEIGHT - 1, width, 1);
    }

    private drawSelection(pen: Pen, scale: Scale): void {
        const range = this.dragged() ?? state.range("range");
        if (!range) return;
        const { top, width, height } = this.surface;
        const [left, right] = [range.begin, range.end].map((time) =>
            Math.max(-2, Math.min(width + 2, scale.x(time))),
        );
        pen.globalAlpha = 0.55;
        pen.fillStyle = colour("panel");
        pen.fillRect(0, top + AXIS_HEIGHT, left, height);
        pen.fillRect(right, top + AXIS_HEIGHT, width, height);
        pen.globalAlpha = 0.18;
        pen.fillStyle = colour("accent");
        pen.fillRect(left, top, right - left, AXIS_HEIGHT);
        pen.globalAlpha = 1;
        for (const x of [left, right]) pen.fillRect(Math.round(x), top, 1, height);
    }

    private label(track: Track, top: number, chosen?: Set<number>): HTMLElement {
        const { thread } = track;
        const parts = [h("span", "name", track.label), h("span", "faint", track.detail)];
        const choose = (event: MouseEvent): void => {
            const adds = event.ctrlKey || event.metaKey || event.shiftKey;
            const threads = new Set(
                adds || (chosen?.size === 1 && chosen.has(thread ?? 0)) ? chosen : [],
            );
            if (!threads.delete(thread ?? 0)) threads.add(thread ?? 0);
            state.go({ threads: [...threads].join(",") });
            this.labels.querySelector<HTMLElement>(`[data-thread="${thread}"]`)?.focus();
        };
        const element =
            thread === undefined || track.isMinor
                ? h(
                      "div",
                      { class: track.isMinor ? "minor" : undefined, title: track.label },
                      ...parts,
                  )
                : button(
                      {
                          title: `${track.label}: click to select, with Ctrl to add`,
                          "aria-pressed": chosen?.has(thread) ?? false,
                          "data-thread": thread,
                      },
                      choose,
                      ...parts,
                  );
        element.style.top = `${top}px`;
        element.style.height = `${track.height}px`;
        return element;
    }

    private draw(pen: Pen): void {
        const { tracks, transactions, losses } = this.content;
        const { top, width, height } = this.surface;
        const scale = this.scale();
        const { threads } = state.selection();
        const visible = [...tracks.keys()].filter(
            (i) => this.tops[i] < top + height && this.tops[i] + tracks[i].height > top,
        );
        for (const i of visible) {
            const track = tracks[i];
            pen.fillStyle = colour("line");
            if (i && !track.isMinor) pen.fillRect(0, this.tops[i], width, 1);
            track.draw(pen, scale, this.tops[i]);
            if (track.thread && losses.byThread()[track.thread])
                this.drawLosses(pen, scale, track.thread, this.tops[i], track.height);
            if (threads && track.thread !== undefined && !threads.has(track.thread)) {
                pen.globalAlpha = 0.6;
                pen.fillStyle = colour("panel");
                pen.fillRect(0, this.tops[i] + 1, width, track.height - 1);
                pen.globalAlpha = 1;
            }
        }
        if (losses.length) this.drawLosses(pen, scale, 0, top, height);
        const lanes = tracks.flatMap(({ label, thread, isMinor }, i) =>
            isMinor && label === "transactions" ? [[thread ?? 0, this.tops[i]] as const] : [],
        );
        const arrows = drawArrows(pen, scale, transactions, new Map(lanes));
        const length = format.duration(scale.window.end - scale.window.begin);
        this.surface.canvas.setAttribute(
            "aria-label",
            `Timeline of ${length}, with ${format.plural(arrows, "arrow")} between threads`,
        );
        this.drawAxis(pen, scale);
        this.drawSelection(pen, scale);
        const wanted = `${visible[0]} ${visible.length} ${state.get("threads")}`;
        if (wanted !== this.labelled)
            replace(
                this.labels,
                ...visible.map((i) => this.label(tracks[i], this.tops[i], threads)),
            );
        this.labelled = wanted;
    }

    update(): void {
        if (this.changed()) this.surface.paint();
        if (!this.transactionChanged()) return;
        const { tracks, transactions } = this.content;
        const first = transactions.find(({ id }) => String(id) === state.get("txn"))?.steps[0];
        const at = tracks.findIndex(({ thread }) => first && thread === first.thread);
        if (at >= 0) this.surface.reveal(this.tops[at] - AXIS_HEIGHT, this.surface.height / 2);
    }

    press(event: KeyboardEvent): boolean {
        return dispatch(event, {
            w: () => this.move(1 / KEY_ZOOM, 0),
            s: () => this.move(KEY_ZOOM, 0),
            a: () => this.move(1, -0.15),
            d: () => this.move(1, 0.15),
            z: () => state.go({ window: state.get("range") }),
            "0": () => state.go({ window: "" }),
            x: () => state.go({ range: state.rangeText(this.scale().window) }),
            Escape: () =>
                state.go(
                    state.get("range")
                        ? { range: "" }
                        : state.get("threads")
                          ? { threads: "" }
                          : { window: "" },
                ),
        });
    }
}
