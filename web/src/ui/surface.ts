// A canvas that covers the visible part of a scrolling box, however tall the content is.
import { type Child, h, replace } from "./dom";
import { FONT } from "./theme";

export type Pen = CanvasRenderingContext2D;

export class Surface {
    readonly canvas = h("canvas");
    readonly content = h("div", "content", this.canvas);
    readonly element = h("div", "surface", this.content);
    width = 0;
    height = 0;

    /** `draw` works in the content's coordinates. The canvas starts `indent` from the left. */
    constructor(
        label: string,
        private readonly draw: (pen: Pen) => void,
        private readonly indent = 0,
    ) {
        this.canvas.setAttribute("role", "img");
        this.canvas.setAttribute("aria-label", label);
        this.canvas.style.marginLeft = `${indent}px`;
        this.canvas.addEventListener("mouseleave", hideTip);
        this.element.addEventListener("scroll", () => this.paint());
        new ResizeObserver(() => {
            if (
                this.element.clientWidth - indent !== this.width ||
                this.element.clientHeight !== this.height
            )
                this.paint();
        }).observe(this.element);
    }

    get top(): number {
        return this.element.scrollTop;
    }

    setContentHeight(height: number): void {
        this.content.style.height = `${height}px`;
    }

    /** Scrolls as little as shows that stretch. */
    reveal(top: number, height: number): void {
        this.element.scrollTop = Math.min(top, Math.max(this.top, top + height - this.height));
    }

    place(event: MouseEvent): { x: number; y: number } {
        const box = this.canvas.getBoundingClientRect();
        return { x: event.clientX - box.left, y: event.clientY - box.top + this.top };
    }

    paint(): void {
        this.width = this.element.clientWidth - this.indent;
        this.height = this.element.clientHeight;
        const pen = this.canvas.getContext("2d");
        if (!pen || this.width <= 0 || this.height <= 0) return;
        this.canvas.width = Math.round(this.width * devicePixelRatio);
        this.canvas.height = Math.round(this.height * devicePixelRatio);
        this.canvas.style.width = `${this.width}px`;
        this.canvas.style.height = `${this.height}px`;
        pen.scale(devicePixelRatio, devicePixelRatio);
        pen.translate(0, -this.top);
        pen.font = FONT;
        pen.textBaseline = "middle";
        this.draw(pen);
    }
}

/** Draws as much of the text as fits. */
export function fitText(pen: Pen, text: string, x: number, y: number, room: number): void {
    if (room < 18) return;
    let shown = text.slice(0, room / 3);
    for (
        let width = pen.measureText(shown).width;
        width > room;
        width = pen.measureText(shown).width
    ) {
        const length = Math.min(shown.length - 2, Math.floor((shown.length * room) / width) - 1);
        if (length < 2) return;
        shown = `${text.slice(0, length)}…`;
    }
    pen.fillText(shown, x, y);
}

const tip = h("div", { class: "tip", role: "tooltip" });

/** The first line is the title. With no lines, hides the tip. */
export function showTip(
    at: { clientX: number; clientY: number },
    lines: Child[] | undefined,
): void {
    if (!lines) {
        hideTip();
        return;
    }
    replace(tip, ...lines.map((line) => line && h("div", "", line)));
    document.body.append(tip);
    const below = at.clientY + 18 + tip.offsetHeight < innerHeight;
    tip.style.left = `${Math.max(4, Math.min(at.clientX + 12, innerWidth - tip.offsetWidth - 8))}px`;
    tip.style.top = `${Math.max(4, below ? at.clientY + 18 : at.clientY - tip.offsetHeight - 8)}px`;
}

export function hideTip(): void {
    tip.remove();
}
