import { capital } from "../ui/format";

const TITLES = new Map([
    ["cpu", "CPU"],
    ["wall", "Wall time"],
    ["txn", "Transactions"],
    ["usage", "CPU usage"],
    ["sched", "Scheduling"],
    ["syscalls", "System calls"],
    ["io", "I/O"],
    ["irq", "Interrupts"],
    ["diff", "Differences"],
    ["log", "History"],
]);

export function titleOf(view: string): string {
    return TITLES.get(view) ?? capital(view);
}
