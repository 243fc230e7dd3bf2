// Usage: puppeteer.js CDP_URL PAGE_URL GUEST_FILE
// Uploads the file through the page's form, prints what it saw, and closes the browser as most scripts do.
import { createRequire } from "node:module";

const puppeteer = createRequire(new URL("../../../build/node/", import.meta.url))("puppeteer-core");
const [browserWSEndpoint, url, file] = process.argv.slice(2);

const browser = await puppeteer.connect({ browserWSEndpoint, defaultViewport: { width: 640, height: 480 } });
const page = await browser.newPage();
page.setDefaultTimeout(0);
await page.goto(url);
const seen = { title: await page.title(), picture: await page.screenshot({ encoding: "base64" }) };
await (await page.$("input[type=file]")).uploadFile(file);
await Promise.all([page.waitForNavigation(), page.click("button")]);
console.log(JSON.stringify(seen));
await browser.close();
