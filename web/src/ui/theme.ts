// Colours for canvases. Those with names come from the style sheet.
import { type Func, LANGUAGES } from "../data/stacks";
import * as state from "../state";

export const FONT = '12px system-ui, "Segoe UI", Roboto, "Liberation Sans", sans-serif';
// Orange is kept for the kernel.
const HUES = [250, 155, 310, 200, 105, 350, 280, 130, 225, 178];
const KERNEL_HUE = 58;
const LANGUAGE_HUES: Record<string, number> = {
    native: 350,
    JIT: 130,
    Python: 270,
    Java: 155,
    Go: 205,
    JavaScript: 100,
};
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const named = new Map<string, string>();

export function isDark(): boolean {
    return state.get("theme") ? state.get("theme") === "dark" : prefersDark.matches;
}

export function applyTheme(): void {
    const theme = isDark() ? "dark" : "light";
    if (document.documentElement.dataset.theme === theme) return;
    document.documentElement.dataset.theme = theme;
    named.clear();
}

export function watchTheme(changed: () => void): void {
    prefersDark.addEventListener("change", changed);
}

export function colour(name: string): string {
    if (!named.has(name))
        named.set(
            name,
            getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim(),
        );
    return named.get(name) ?? "";
}

/** For lines and points: the nth of a set that can be told apart. */
export function seriesColour(index: number, opacity = 1): string {
    const hues = [255, 55, 155, 320, 200, 20, 105, 290];
    return `oklch(${isDark() ? 0.74 : 0.6} 0.15 ${hues[index % hues.length]} / ${opacity})`;
}

function hash(text: string): number {
    let value = 0;
    for (let i = 0; i < text.length; i++) value = Math.imul(value ^ text.charCodeAt(i), 0x01000193);
    return (value >>> 8) / 2 ** 24;
}

/** A fill that text can be read on. */
function fill(hue: number, chroma: number, variation: number): string {
    return `oklch(${((isDark() ? 0.42 : 0.83) + 0.06 * variation).toFixed(3)} ${chroma.toFixed(3)} ${hue})`;
}

export function nameColour(name: string): string {
    return fill(HUES[Math.floor(hash(name) * HUES.length)], 0.085, hash(`${name}.`));
}

/** From -1, all gone, to 1, all new. */
export function changeColour(ratio: number): string {
    const strength = Math.min(1, Math.abs(ratio)) ** 0.7;
    const lightness = isDark() ? 0.36 + 0.14 * strength : 0.92 - 0.17 * strength;
    return `oklch(${lightness.toFixed(3)} ${(0.14 * strength).toFixed(3)} ${ratio > 0 ? 25 : 250})`;
}

/** What a function's colour stands for when that is its language; "" for a marker. */
export function languageGroup(func: Func): string {
    if (func.kind === "marker" || func.kind === "kernel") return Palette.group(func);
    return LANGUAGES[func.kind] ?? (func.kind === "jit" ? "JIT" : "native");
}

/** A name varies the shade. */
export function languageColour(group: string, name?: string): string {
    if (!group) return colour("neutral");
    return fill(LANGUAGE_HUES[group] ?? KERNEL_HUE, 0.1, name ? hash(name) : 0.5);
}

/** Gives each module a hue, in the order in which they are first asked for. */
export class Palette {
    private readonly hues = new Map<string, number>();

    /** What a function's colour stands for; "" where it stands for nothing. */
    static group(func: Func): string {
        return func.kind === "kernel" || func.module === "[kernel]"
            ? "kernel"
            : func.kind === "marker"
              ? ""
              : func.module;
    }

    ofGroup(group: string, variation = 0.5): string {
        if (group === "kernel") return fill(KERNEL_HUE, 0.11, variation);
        if (!this.hues.has(group)) this.hues.set(group, HUES[this.hues.size % HUES.length]);
        return fill(this.hues.get(group) ?? 0, 0.075, variation);
    }

    of(func: Func): string {
        const group = Palette.group(func);
        if (group) return this.ofGroup(group, hash(func.name));
        return func.kind === "marker" ? colour("neutral") : nameColour(func.name);
    }
}
