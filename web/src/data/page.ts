import { type Index, type Report, readJson, type SeriesName } from "./index";
import { Recording } from "./recording";

export interface Page {
    version: string;
    reports: Report[];
    recording?: Recording;
}

export async function loadPage(): Promise<Page> {
    const index = await readJson<Index>("index");
    return {
        version: index.version,
        reports: index.reports,
        recording: index.recording && new Recording(index.recording),
    };
}

export function reportOf(page: Page, view: string): Report | undefined {
    return page.reports.find((report) => report.view === view);
}

/** The coarsest slice of time into which rows of those series were merged, or 0. */
export function sliceOf(page: Page, names: SeriesName[]): number {
    return Math.max(0, ...names.map((name) => page.recording?.head.series[name]?.slice_ns ?? 0));
}
