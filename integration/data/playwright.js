// Clicks a button in a sandboxed Chromium, then prints the result and chrome://sandbox.
const { chromium } = require("/opt/playwright/node_modules/playwright-core");

(async () => {
  const browser = await chromium.launch({
    executablePath: "/usr/bin/chromium",
    chromiumSandbox: true,
    args: ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"],
  });
  const page = await browser.newPage();
  await page.setContent(`<button onclick="this.textContent = 'clicked ' + 6 * 7">click</button>`);
  await page.click("button");
  console.log(await page.textContent("button"));
  await page.goto("chrome://sandbox");
  await page.waitForSelector("#evaluation:not(:empty)");
  console.log(await page.innerText("body"));
  await browser.close();
})();
