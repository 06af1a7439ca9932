// Run by tests/scenarios/test_page.py, which makes the pages in $PAGES.
import { test } from "node:test";
import { browser } from "./support.js";
import "./frame.js";
import "./stacks.js";
import "./timeline.js";
import "./pictures.js";
import "./thinning.js";

test("the browser closes", () => browser.close());
