// Usage: firefox.js PROGRAM LINK COMMAND
// Signs in to the console in Firefox, runs a command in its shell, approves that command's request, and prints what it saw.
import { createRequire } from "node:module";

const puppeteer = createRequire(new URL("../../../build/node/", import.meta.url))("puppeteer-core");
const [executablePath, link, command] = process.argv.slice(2);

const extraPrefsFirefox = { "network.dns.disabled": true };
const browser = await puppeteer.launch({ browser: "firefox", executablePath, extraPrefsFirefox, timeout: 0 });
try {
  const page = await browser.newPage();
  const errors = [];
  page.setDefaultTimeout(120_000);
  page.on("pageerror", (error) => errors.push(error.message));
  const find = (tag, text) => page.waitForSelector(`xpath///${tag}[contains(., "${text}")]`);
  const press = async (tag, text) => (await find(tag, text)).click();

  await page.goto(link);
  await press("a", "Terminal");
  await find("div", "user@");
  await page.keyboard.type(`${command}; echo status-$?\n`);
  await press("a", "Approvals");
  await press("button", "Approve");
  await page.goBack();
  const audit = await find("a", "Audit");
  await audit.click();
  await find("td", "/orders");
  console.log(JSON.stringify({ errors, browser: await browser.version() }));
} finally {
  await browser.close();
}
