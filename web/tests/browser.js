// Debian's Chromium, or any on the PATH, with no reason to go to the network.
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

export function launch(...args) {
    const executablePath = process.env.PATH.split(delimiter)
        .map((folder) => join(folder, "chromium"))
        .find(existsSync);
    if (!executablePath) throw new Error("chromium is not on the PATH");
    return chromium.launch({ executablePath, args: ["--disable-quic", ...args] });
}
