// Numbers as the text reports write them.
import type { ColumnType } from "../data/index";

type Units = [suffix: string, scale: number][];

const TIME_UNITS: Units = [
    ["ns", 1],
    ["µs", 1e3],
    ["ms", 1e6],
    ["s", 1e9],
];
const SIZE_UNITS: Units = [
    ["B", 1],
    ["KiB", 2 ** 10],
    ["MiB", 2 ** 20],
    ["GiB", 2 ** 30],
];
const grouped = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

function unitFor(value: number, units: Units): Units[number] {
    return units.findLast(([, scale]) => value >= scale) ?? units[0];
}

function scaled(value: number, units: Units): string {
    const [suffix, scale] = unitFor(value, units);
    const shown = value / scale;
    const whole = scale === 1 && Number.isInteger(value);
    return `${shown.toFixed(whole || shown >= 99.95 ? 0 : shown >= 9.995 ? 1 : 2)} ${suffix}`;
}

export function duration(ns: number): string {
    return scaled(ns, TIME_UNITS);
}

export function count(value: number): string {
    return grouped.format(value);
}

export function plural(value: number, noun: string): string {
    return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/** Never "100.0%" or "0.0%" unless that is exact. */
export function percent(ratio: number): string {
    if (!Number.isFinite(ratio)) return "–";
    if (ratio > 0 && ratio < 0.0005) return "<0.1%";
    return `${(100 * (ratio > 0.999 && ratio < 1 - 1e-9 ? 0.999 : ratio)).toFixed(1)}%`;
}

export function quantity(value: number, type: ColumnType): string {
    if (!Number.isFinite(value)) return "–";
    if (value < 0) return `−${quantity(-value, type)}`;
    switch (type) {
        case "ns":
            return duration(value);
        case "bytes":
            return scaled(Math.round(value), SIZE_UNITS);
        case "ratio":
            return percent(value);
        case "count":
            return count(value);
        case "real":
            if (value >= 1e4 && value < 1e15) return count(value);
            return value && value < 1e-4
                ? value.toExponential(2)
                : String(Number(value.toPrecision(4)));
        default:
            return String(value);
    }
}

export function change(value: number, type: ColumnType): string {
    return `${value > 0 ? "+" : ""}${quantity(value, type)}`;
}

/** For an axis: without zeros after the point. */
export function tick(value: number, type: ColumnType): string {
    return value ? quantity(value, type).replace(/(\.\d*[1-9])0+(?=[ %])|\.0+(?=[ %])/, "$1") : "0";
}

/** A time from the start, in the unit that suits `latest` and with the digits that `step` needs. */
export function moment(ns: number, step: number, latest = ns): string {
    const [suffix, scale] = unitFor(latest, TIME_UNITS);
    const decimals = Math.max(
        0,
        Math.min(9, Math.ceil(Math.log10(scale / Math.max(1, step)) - 1e-9)),
    );
    return `${(ns / scale).toFixed(decimals)} ${suffix}`;
}

/** The least of 1, 2, 5, 10, 20 and so on that is at least `least`. */
export function roundStep(least: number): number {
    const power = 10 ** Math.floor(Math.log10(least));
    return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/** "self_ns" is headed "self", and "self_ratio" "self %". */
export function heading(name: string): string {
    return name
        .replace(/_(ns|bytes)$/, "")
        .replace(/_ratio$/, " %")
        .replaceAll("_", " ");
}

export function capital(text: string): string {
    return text.charAt(0).toUpperCase() + text.slice(1);
}
