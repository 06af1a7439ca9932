// The only way in which elements are made. Strings become text nodes, never markup.
import * as state from "../state";

export type Child = Node | string | false | undefined;
type Tags = HTMLElementTagNameMap;
type Attributes = Record<string, string | number | boolean | undefined>;

/** A part of the page. `update` is called once it is in place, and after each change of state. */
export interface Part {
    element: HTMLElement;
    update?(): void;
    /** Says whether it used the key. */
    press?(event: KeyboardEvent): boolean;
}

function fill<T extends Element>(element: T, attributes: Attributes, children: Child[]): T {
    for (const [name, value] of Object.entries(attributes)) {
        if (value !== undefined) element.setAttribute(name, String(value));
    }
    for (const child of children) if (child) element.append(child);
    return element;
}

export function h<K extends keyof Tags>(
    tag: K,
    attributes: Attributes | string = {},
    ...children: Child[]
): Tags[K] {
    const all = typeof attributes === "string" ? { class: attributes || undefined } : attributes;
    return fill(document.createElement(tag), all, children);
}

export function svg(tag: string, attributes: Attributes, ...children: Child[]): SVGElement {
    return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function replace(element: Element, ...children: Child[]): void {
    element.replaceChildren();
    fill(element, {}, children);
}

export function button(
    attributes: Attributes | string,
    action: (event: MouseEvent) => void,
    ...children: Child[]
): HTMLButtonElement {
    const element = h("button", attributes, ...children);
    element.addEventListener("click", action);
    return element;
}

export function card(title: string, ...children: Child[]): HTMLElement {
    return h("section", "card", h("header", "", h("h2", "", title)), ...children);
}

export function swatch(colour: string): HTMLElement {
    const element = h("i", "swatch");
    element.style.background = colour;
    return element;
}

export function legend(items: [name: string, colour: string][]): HTMLElement {
    return h(
        "div",
        "legend",
        ...items.map(([name, colour]) => h("span", "", swatch(colour), name)),
    );
}

/** Shades that part of the element's width. */
export function shade<T extends HTMLElement>(element: T, ratio: number): T {
    element.classList.add("shaded");
    element.style.setProperty("--part", `${(100 * Math.min(1, ratio || 0)).toFixed(1)}%`);
    return element;
}

/** A box whose text is a parameter of the state. */
export function searchBox(key: string, label: string): Part {
    const element = h("input", {
        type: "search",
        placeholder: label,
        "aria-label": label,
        spellcheck: false,
    });
    element.addEventListener("input", () => state.adjust({ [key]: element.value }));
    return {
        element,
        update() {
            if (element.value !== state.get(key)) element.value = state.get(key);
        },
    };
}

export function chooser(
    label: string,
    options: [value: string, text: string][],
    chosen: string,
    choose: (value: string) => void,
): HTMLSelectElement {
    const element = h(
        "select",
        { "aria-label": label },
        ...options.map(([value, text]) => h("option", { value }, text)),
    );
    element.value = chosen;
    element.addEventListener("change", () => choose(element.value));
    return element;
}

/** Makes `parts` one. The first that uses a key has it. */
export function together(element: HTMLElement, parts: Part[]): Part {
    return {
        element,
        update() {
            for (const part of parts) part.update?.();
        },
        press: (event) => parts.some((part) => part.press?.(event)),
    };
}

/** Runs the action for the key, if there is one. */
export function dispatch(
    event: KeyboardEvent,
    actions: Record<string, (() => void) | undefined>,
): boolean {
    const action = Object.hasOwn(actions, event.key) ? actions[event.key] : undefined;
    action?.();
    return action !== undefined;
}
