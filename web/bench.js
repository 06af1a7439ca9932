// Times pages in Chromium for bench/page.py: bench.js ROUNDS URL... prints, for each URL, the
// milliseconds until its flame graph was drawn, and for the first those of zooming and selecting.
import { launch } from "./tests/browser.js";

const ROW_HEIGHT = 19;
const [rounds, ...urls] = process.argv.slice(2);

// Both viewers write their boxes' names on a 2D canvas. A time is taken after the frame is painted.
function instrument() {
    const afterFrame = () =>
        new Promise((done) =>
            requestAnimationFrame(() => setTimeout(() => done(performance.now()))),
        );
    const { fillText } = CanvasRenderingContext2D.prototype;
    CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
        if (text === "main") {
            window.drawn ??= afterFrame();
            window.redrawn?.(afterFrame());
        }
        return fillText.call(this, text, ...rest);
    };
    for (const type of ["dblclick", "keydown"]) {
        addEventListener(
            type,
            (event) => {
                window.answered = new Promise((done) => {
                    window.redrawn = done;
                }).then((time) => time - event.timeStamp);
            },
            true,
        );
    }
}

async function timeActions(page) {
    const answer = () => page.evaluate(() => window.answered);
    await page.waitForSelector('body[aria-busy="false"]');
    const zooms = [];
    for (const depth of [2, 5, 9]) {
        await page
            .locator(".flame canvas")
            .dblclick({ position: { x: 2, y: (depth + 0.5) * ROW_HEIGHT } });
        zooms.push(await answer());
    }
    await page.keyboard.press("Escape");
    zooms.push(await answer());
    await page.keyboard.press("w");
    await page.keyboard.press("x");
    return { zoom: Math.max(...zooms), select: await answer() };
}

// speedscope draws with WebGL, which needs the software renderer where there is no GPU.
const browser = await launch("--enable-unsafe-swiftshader");
const results = urls.map(() => []);
for (let round = 0; round < Number(rounds); round++) {
    for (const [i, url] of urls.entries()) {
        const page = await browser.newPage({
            viewport: { width: 1366, height: 768 },
            offline: true,
        });
        await page.addInitScript(instrument);
        await page.goto(url, { waitUntil: "commit" });
        await page.waitForFunction(() => window.drawn !== undefined, null, {
            timeout: 300000,
            polling: 250,
        });
        const first = await page.evaluate(() => window.drawn);
        results[i].push({ first, ...(i ? {} : await timeActions(page)) });
        await page.close();
    }
}
await browser.close();
console.log(JSON.stringify(results));
