import asyncio

import pytest

from tests.support.etcd import RealEtcd
from tests.support.outside.browser import chromium
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def etcd():
    with RealEtcd() as server:
        yield server.endpoint


@pytest.fixture(scope="module")
def page():
    with chromium() as browser:
        yield Page(browser)


class Page:
    """Selenium blocks, and the servers run on the test's loop."""

    def __init__(self, browser):
        self.browser = browser

    async def open(self, address, width=1100):
        size = {"width": width, "height": 700, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        await asyncio.to_thread(self.browser.get, f"{address}/debug/status")

    async def run(self, script, *arguments):
        return await asyncio.to_thread(self.browser.execute_script, script, *arguments)

    async def text(self, selector):
        script = """const found = document.querySelector(arguments[0]);
            return found.checkVisibility() ? found.innerText : "" """
        return await self.run(script, selector)

    async def shows(self, selector, *texts):
        async def shown():
            found = await self.text(selector)
            return all(text in found for text in texts) and found

        return await eventually(shown, f"{texts} in {selector}")

    async def find(self, label):
        script = """return [...document.querySelectorAll("a, button")]
            .find((each) => each.textContent === arguments[0])"""
        return await self.run(script, label)

    async def click(self, label):
        await self.run("arguments[0].click()", await self.find(label))

    async def type(self, selector, text):
        await asyncio.to_thread(
            lambda: self.browser.find_element("css selector", selector).send_keys(text)
        )
